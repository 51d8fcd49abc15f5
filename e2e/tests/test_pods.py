"""Onset's containers among the claims, users, pull secrets, quotas and queues that people have."""

import gzip
import os
import tempfile
from pathlib import Path

import pytest

from e2e.support.kube import Space, name_of, until
from e2e.support.local import LocalOperator

QUICK = {"interval": "1s", "maxInterval": "2s"}
RESTRICTED = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}


def watch(space, **source):
    sources = [{"name": "inbox", "connection": "store", "path": "/in/", "settle": "0s", **source}]
    space.put(
        "FileTrigger", "inbox", {"pipeline": "load", "sources": sources, "poll": QUICK, "existingFiles": "Process"}
    )


@pytest.fixture
def claim(space, local_cluster):
    """The claim `inbox`, and the folder on the node that is behind it."""
    whole_cluster = Space(space.cluster, None)
    terms = {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        Path(folder).chmod(0o777)
        size = {"storage": "1Mi"}
        whole_cluster.put("PersistentVolume", space.name, terms | {"capacity": size, "hostPath": {"path": folder}})
        space.put("PersistentVolumeClaim", "inbox", terms | {"resources": {"requests": size}, "volumeName": space.name})
        yield Path(folder)
        whole_cluster.delete("PersistentVolume", space.name)


def test_a_job_unpacks_a_download_that_only_the_sensors_group_can_read_onto_the_same_claim(space, claim):
    file = claim / "in/rates.csv.gz"
    file.parent.mkdir(0o755)
    file.write_bytes(gzip.compress(b"1,2\n"))
    os.chown(file, 0, 2000)
    file.chmod(0o640)
    source = {"persistentVolumeClaim": {"claimName": "inbox"}}
    store = {"volume": {"mountPath": "/share", "source": source}}
    space.put("Connection", "store", store | {"sensor": {"securityContext": {"supplementalGroups": [2000]}}})
    space.pipeline(
        "load",
        'gunzip "$triggerfile" && cp "${triggerfile%.gz}" /mine/out.csv',
        container={
            "securityContext": RESTRICTED | {"runAsUser": 4321},
            "volumeMounts": [{"name": "mine", "mountPath": "/mine"}],
        },
        pod={"volumes": [{"name": "mine", **source}]},
    )
    watch(space, download=True)

    (run,) = space.await_runs("load", 1, "Succeeded", "Failed")

    assert (run["status"]["reason"], (claim / "out.csv").read_text()) == ("Completed", "1,2\n")
    (pod,) = space.pods(name_of(run))
    assert [volume["name"] for volume in pod["spec"]["volumes"] if "persistentVolumeClaim" in volume] == ["mine"]


def test_a_quota_on_limits_is_met_by_the_one_setting_that_the_status_names(space, sshd):
    space.put("ResourceQuota", "limits", {"hard": {"limits.cpu": "4", "limits.memory": "4Gi"}})
    until(lambda: space.get("ResourceQuota", "limits").get("status", {}).get("used"), "the quota to take effect")
    sshd.put("/in/a.csv", "data")
    space.connect("store", sshd)
    space.pipeline("load", container={"resources": {"limits": {"cpu": "100m", "memory": "32Mi"}}})
    watch(space)
    refused = space.await_status("Connection", "store", reason="SensorNotRunning")
    assert "Set sensor.resources.limits.cpu in the Connection" in refused["message"]

    space.edit("Connection", "store", sensor={"resources": {"limits": {"cpu": "1"}}})

    space.await_runs("load", 1, "Succeeded")
    (sensor,) = space.sensor_pods("store")[0]["spec"]["containers"]
    assert sensor["resources"]["limits"] == {"cpu": "1", "memory": "768Mi"}


@pytest.mark.parametrize("job", [{"managedBy": "example.com/queue"}, {"suspend": True}], ids=["managed", "suspended"])
def test_a_job_that_kubernetes_does_not_run_can_be_stopped(space, job):
    space.pipeline("load", "sleep 600", job=job)
    first = space.start("load")
    space.await_status("Run", first, phase="Running")
    if not job.items() <= space.get("Job", first)["spec"].items():
        pytest.skip("this Kubernetes drops managedBy, as 1.31 does by default")
    second = space.start("load")

    space.edit("Run", first, stop=True)

    assert space.await_end(first)["reason"] == "Stopped"
    space.await_status("Run", second, phase="Running")


@pytest.mark.standalone
def test_a_job_that_downloads_has_the_pull_secrets_of_its_account_and_of_onset(space, sshd):
    sshd.put("/in/a.csv", "data")
    space.connect("store", sshd)
    space.pipeline("load", pod={"serviceAccountName": "loader"})
    with LocalOperator(space, "--image-pull-secret=ours"):
        watch(space)
        (run,) = space.await_runs("load", 1, "Waiting")
        space.await_status("Run", name_of(run), reason="JobRefused")
        space.put("ServiceAccount", "loader", imagePullSecrets=[{"name": "theirs"}])
        space.await_runs("load", 1, "Succeeded")

    (pod,) = space.pods(name_of(run))
    assert pod["spec"]["imagePullSecrets"] == [{"name": "theirs"}, {"name": "ours"}]
