"""The package, installed away from the checkout, as an operator outside the cluster."""

import os
import subprocess
import sys

import pytest

from e2e.support.kube import ROOT, name_of


def install(source, into):
    """The cluster's network has no route to a package index, so the dependencies come from this environment."""
    pip = [sys.executable, "-m", "pip", "--quiet"]
    offline = ["--no-index", "--no-deps", "--no-build-isolation"]
    if source == "wheel":
        subprocess.run([*pip, "wheel", *offline, "--wheel-dir", into, ROOT], check=True)
    (package,) = into.glob("*.whl") if source == "wheel" else [f"git+file://{ROOT}"]
    subprocess.run([*pip, "install", *offline, "--target", into / "site", package], check=True)
    return into / "site"


@pytest.mark.standalone
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_onset_operator_runs_a_schedule_against_the_cluster_in_kubeconfig(space, source, tmp_path):
    site = install(source, tmp_path)
    away = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site), "KUBECONFIG": space.cluster.kubeconfig}}
    origin = subprocess.check_output([sys.executable, "-c", "import onset; print(onset.__file__)"], text=True, **away)
    assert origin.startswith(str(site))
    space.pipeline("tick", "echo tock")
    space.put("Schedule", "often", {"pipeline": "tick", "interval": {"every": "5s"}})

    # Other scenarios' operators are running too, so this one keeps to its namespace.
    command = [site / "bin/onset", "operator", "--namespace", space.name, "--lease-namespace", space.name]
    with subprocess.Popen(command, **away) as operator:
        try:
            run = space.await_runs("tick", 1, "Succeeded")[0]
        finally:
            operator.terminate()

    assert (space.output_of(name_of(run)), operator.returncode) == ("tock\n", 0)
