"""Restoring from a backup."""

import time
from datetime import timedelta
from itertools import pairwise

import pytest

from e2e.support.kube import (
    STORED_KINDS,
    USER_KINDS,
    Refused,
    api_version,
    instant,
    name_of,
    now,
    path_of,
    paths,
    phase,
    until,
)
from e2e.support.local import LocalOperator

KINDS = (*USER_KINDS, *STORED_KINDS, "Deployment", "Job", "Role", "RoleBinding", "Secret")
VELERO = {"velero.io/backup-name": "nightly", "velero.io/restore-name": "nightly-1"}
STEP = timedelta(seconds=15)


def build_up(space, minio):
    """Two files and a user's Run have succeeded. The Runs that follow them are waiting, and so are the Schedules'."""
    minio.put_many({f"/new/old-{n}": b"" for n in range(300)} | {"/all/before": b""})
    time.sleep(1)  # Dates are whole seconds.
    space.connect("s3", minio)
    space.put("Pool", "warehouse", {"maxActive": 2})
    space.pipeline("load", concurrencyPolicy="Allow", pool="warehouse")
    for name in ("report", "tick"):
        space.pipeline(name, suspend=True)
    for name, spec in (("all", {"existingFiles": "Process"}), ("new", {})):
        sources, poll = [{"name": "in", "connection": "s3", "path": f"/{name}/"}], {"interval": "2s", "backoff": False}
        space.put("FileTrigger", name, {"pipeline": "load", "sources": sources, "poll": poll, **spec})
    upstream = {"pipeline": "load", "outcomes": ["Succeeded", "Failed", "Stopped"]}
    space.put("PipelineTrigger", "after", {"pipeline": "report", "upstreams": [upstream]})
    space.put("Schedule", "often", {"pipeline": "tick", "interval": {"every": f"{STEP.seconds}s"}, "catchUp": "All"})
    once = (now() + timedelta(seconds=10)).isoformat(timespec="seconds")
    space.put("Schedule", "once", {"pipeline": "tick", "once": once})
    with LocalOperator(space):
        space.await_ready("PipelineTrigger", "after")
        space.start("load", "from-git")
        until(lambda: space.get("FileTrigger", "new")["status"].get("sources", [{}])[0].get("passedOver") == 300)
        minio.put("/new/before", "")
        space.await_runs("report", 3, "Waiting")
        for trigger in ("often", "once"):
            until(lambda trigger=trigger: "Waiting" in map(phase, space.runs_of(trigger)), f"a Run of {trigger}")
        loads = ("all", "new")
        until(lambda: all("onset.dev/outcome" in space.runs_of(each)[0]["metadata"]["annotations"] for each in loads))


def back_up(space):
    """By kind, in alphabetical order."""
    return {kind: space.list(kind, labelSelector="velero.io/exclude-from-backup!=true") for kind in sorted(KINDS)}


def restore(space, backup, labels, pause=0):
    """With new UIDs, and with no status, owners or managedFields."""
    for kind, objects in backup.items():
        for each in objects:
            metadata = {key: each["metadata"].get(key, {}) for key in ("name", "labels", "annotations")}
            metadata["labels"] = metadata["labels"] | labels
            content = {key: value for key, value in each.items() if key != "status"}
            manifest = content | {"apiVersion": api_version(kind), "kind": kind, "metadata": metadata}
            try:
                space.cluster.request("POST", path_of(kind, space.name), manifest)
            except Refused as refusal:
                # Velero leaves what exists. The operator may have made a sensor's Report again, which no event needs.
                if "already exists" not in str(refusal) or not metadata["name"].endswith(".sensor"):
                    raise
        time.sleep(pause if objects else 0)


def assert_nothing_repeated_or_lost(space, backup):
    before, from_now = {name_of(run): run for run in backup["Run"]}, now()

    def new(pipeline):
        return [run for run in space.runs(pipeline) if name_of(run) not in before]

    until(lambda: len(new("report")) >= 2, "the files from the outage to be loaded and followed")
    for trigger, count in (("all", 2), ("new", 302)):
        source = space.await_status("FileTrigger", trigger, reason="Watching", waiting=0)["sources"][0]
        assert source["matched"] == count
    until(lambda: instant(space.await_ready("Schedule", "often")["lastScheduleTime"]) > from_now - STEP)

    loads = new("load")
    assert paths(loads) == ["/all/since", "/new/since"]
    assert sorted(map(name_of, space.list("Job"))) == sorted(map(name_of, loads))
    assert sorted(run["spec"]["event"]["upstreams"][0]["run"] for run in new("report")) == sorted(map(name_of, loads))
    assert len(space.runs_of("once")) == 1
    times = sorted(instant(run["spec"]["event"]["time"]) for run in space.runs_of("often"))
    assert {later - earlier for earlier, later in pairwise(times)} == {STEP}

    for name, run in before.items():
        status = space.get("Run", name)["status"]
        if name == "from-git":
            assert (status["phase"], status["reason"], status.get("failure")) == ("Skipped", "Restored", None)
        elif phase(run) == "Succeeded":
            assert status["phase"] == "Succeeded"
        else:
            assert (status["reason"], status.get("failure")) == ("Restored", "Open"), name
    space.await_status("Pipeline", "report", openFailures=3)
    space.await_status("Pool", "warehouse", reason="Open", pipelines=1, active=0, waiting=0)
    assert sorted(map(name_of, space.list("Ledger"))) == [
        "after.upstreams",
        "all.files",
        "new.files",
        "often.checkpoint",
    ]
    assert any("records" in report["spec"] for report in space.list("Report"))
    until(lambda: all("ownerReferences" in report["metadata"] for report in space.list("Report")), "owners")


@pytest.mark.long
@pytest.mark.standalone
def test_a_restore_repeats_and_loses_nothing_by_velero_or_by_hand(new_space, minio):
    """One backup serves both, and the restore by hand fills the minute for which the other must be quiet."""
    original, by_velero, by_hand = new_space(), new_space(), new_space()
    build_up(original, minio)
    backup = back_up(original)
    original.remove()
    assert not [kind for kind in ("Deployment", "Job", "Role", "RoleBinding") if backup[kind]]
    minio.put("/all/since", "")
    minio.put("/new/since", "", modified=1e9)

    with LocalOperator(by_velero):
        restore(by_velero, backup, VELERO, pause=1)

        # Without Velero's labels, the operator must be stopped, and a user's Run can't be told from a new one.
        triggered = backup | {"Run": [run for run in backup["Run"] if name_of(run) != "from-git"]}
        restore(by_hand, triggered, {})
        with LocalOperator(by_hand):
            assert_nothing_repeated_or_lost(by_hand, triggered)

        assert_nothing_repeated_or_lost(by_velero, backup)


@pytest.mark.standalone
def test_a_file_that_waited_runs_once_although_the_reports_were_copied_before_it_came(new_space, minio):
    original, restored = new_space(), new_space()
    original.connect("s3", minio)
    sources, poll = [{"name": "in", "connection": "s3", "path": "/in/"}], {"interval": "2s", "backoff": False}
    spec = {"pipeline": "load", "sources": sources, "poll": poll, "existingFiles": "Process"}
    original.put("FileTrigger", "inbox", spec)
    with LocalOperator(original):
        until(lambda: any(each["spec"].get("sources") for each in original.list("Report")), "the first listing")
        reports = original.list("Report")
        minio.put("/in/waited", "")  # The Pipeline is missing.
        until(lambda: "/in/waited" in str(original.get("Ledger", "inbox.files")), "the file to reach the Ledger")
    backup = back_up(original) | {"Report": reports}
    original.remove()
    minio.put("/in/since", "")

    restore(restored, backup, {})
    restored.pipeline("load", suspend=True)
    with LocalOperator(restored):
        until(lambda: "/in/since" in paths(restored.runs("load")), "the file from the outage")
        restored.await_status("FileTrigger", "inbox", reason="Watching", waiting=0)

    assert paths(restored.runs("load")) == ["/in/since", "/in/waited"]
    assert "/in/waited" in restored.get("FileTrigger", "inbox")["status"]["lastSkip"]
