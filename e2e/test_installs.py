"""The package, installed away from the checkout, as an operator outside the cluster."""

import os
import subprocess
import sys

import pytest

from e2e.kube import ROOT, name_of


def install(source, into):
    """The cluster's network has no route to a package index, so the dependencies come from this environment."""
    pip = [sys.executable, "-m", "pip", "--quiet"]
    offline = ["--no-index", "--no-deps", "--no-build-isolation"]
    if source == "wheel":
        subprocess.run([*pip, "wheel", *offline, "--wheel-dir", into, ROOT], check=True)
    (package,) = into.glob("*.whl") if source == "wheel" else [f"git+file://{ROOT}"]
    subprocess.run([*pip, "install", *offline, "--target", into / "site", package], check=True)
    return into / "site"


@pytest.mark.disruptive
def test_onset_operator_runs_a_schedule_from_a_wheel_and_from_git(new_space, chart, tmp_path):
    with chart.stopped():
        for source in ("wheel", "git"):
            (folder := tmp_path / source).mkdir()
            site, space = install(source, folder), new_space()
            away = {
                "cwd": folder,
                "env": os.environ | {"PYTHONPATH": str(site), "KUBECONFIG": space.cluster.kubeconfig},
            }
            origin = subprocess.check_output(
                [sys.executable, "-c", "import onset; print(onset.__file__)"], text=True, **away
            )
            assert origin.startswith(str(site))
            space.pipeline("tick", "echo tock")
            space.put("Schedule", "often", {"pipeline": "tick", "interval": {"every": "5s"}})

            with subprocess.Popen([site / "bin/onset", "operator"], **away) as operator:
                try:
                    run = space.await_runs("tick", 1, "Succeeded")[0]
                finally:
                    operator.terminate()

            assert (space.output_of(name_of(run)), operator.returncode) == ("tock\n", 0)
