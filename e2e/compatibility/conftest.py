"""One Argo CD installs Onset and the example once, on a cluster that has neither, for all of these scenarios."""

import pytest
import yaml

from e2e.support.argocd import Application, ArgoCd
from e2e.support.kube import ROOT, Cluster, Space, name_of, setting
from e2e.support.repository import Repository
from tests.servers import Minio

# The example's image has no real counterpart. A file's name tells this stand-in what to do.
LOADER = 'echo "$WAREHOUSE"; case $1 in *bad*) exit 3 ;; *slow*) trap "exit 143" TERM; sleep 3600 & wait ;; esac'


@pytest.fixture(scope="session")
def cluster():
    cluster = Cluster()
    if Space(cluster, None).get("CustomResourceDefinition", "runs.onset.dev"):
        pytest.exit("Argo CD must be the one to install Onset, so these scenarios need a new cluster")
    return cluster


@pytest.fixture(scope="session")
def space(cluster):
    """The example's namespace."""
    return Space(cluster, "finance")


@pytest.fixture(scope="session")
def minio():
    with Minio(setting("HOST"), bucket="finance") as server:
        yield server


@pytest.fixture(scope="session")
def git(tmp_path_factory, minio):
    """The example, with this machine's store and image, and with polls that don't keep a test waiting."""
    git = Repository(tmp_path_factory.mktemp("git"))
    image, _, tag = setting("JOB_IMAGE").rpartition(":")
    changes = {
        "Connection": ("/spec/s3/endpoint", minio.endpoint),
        "FileTrigger": ("/spec/poll", {"interval": "3s", "backoff": False}),
        "Pipeline": ("/spec/jobTemplate/spec/template/spec/containers/0/command", ["sh", "-c", LOADER]),
    }
    with git.editing("kustomization.yaml") as (kustomization,):
        kustomization["images"][0] |= {"newName": image, "newTag": tag}
        for kind, (path, value) in changes.items():
            patch = yaml.safe_dump([{"op": "add", "path": path, "value": value}])
            kustomization["patches"].append({"target": {"kind": kind}, "patch": patch})
    git.commit()
    return git


@pytest.fixture(scope="session")
def argocd(cluster, tmp_path_factory):
    with ArgoCd(cluster, tmp_path_factory.mktemp("argocd")) as argocd:
        yield argocd


@pytest.fixture(scope="session")
def application(argocd, git, space, minio):
    """gitops/application.yaml, pointed at our repository and image. It is Synced and Healthy."""
    manifest = yaml.safe_load((ROOT / "gitops/application.yaml").read_text())
    for source in manifest["spec"]["sources"]:
        source["repoURL"] = git.url
    image, _, tag = setting("IMAGE").rpartition(":")
    manifest["spec"]["sources"][0]["helm"]["valuesObject"]["image"] = {"repository": image, "tag": tag}
    application = Application(argocd, manifest)
    application.apply()
    application.await_synced("Degraded")
    space.await_status("Connection", "prod-bucket", reason="SecretInvalid")
    space.secret("s3-login", minio.secret())
    application.await_synced()
    return application


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed and (argocd := item.funcargs.get("argocd")):
        for each in argocd.space.list("Application"):
            report.sections.append((f"Application {name_of(each)}", Application(argocd, each).dump()))
        report.sections += [(f"argocd-{part.name}", part.log[-3000:]) for part in argocd.parts]
    return report
