"""Restoring from a backup."""

from datetime import timedelta

import pytest

from e2e.support.kube import name_of, now, phase, until
from e2e.support.local import LocalOperator


@pytest.mark.standalone
def test_a_backup_restored_with_new_uids_and_no_status_repeats_no_triggered_run(new_space, minio):
    minio.put_many({f"/in/old-{n}": b"" for n in range(300)})
    original, restored = new_space(), new_space()
    original.connect("s3", minio)
    original.pipeline("load")
    original.pipeline("report")
    start = (now() + timedelta(seconds=2)).isoformat(timespec="seconds")
    sources, poll = [{"name": "inbox", "connection": "s3", "path": "/in/"}], {"interval": "1s", "backoff": False}
    original.put("FileTrigger", "inbox", {"pipeline": "load", "sources": sources, "poll": poll, "start": start})
    original.put(
        "PipelineTrigger",
        "after",
        {"pipeline": "report", "upstreams": [{"pipeline": "load", "outcomes": ["Succeeded", "Failed", "Stopped"]}]},
    )
    once = (now() + timedelta(seconds=10)).isoformat(timespec="seconds")
    original.put("Schedule", "once", {"pipeline": "report", "once": once})
    with LocalOperator(original):
        until(lambda: original.get("FileTrigger", "inbox")["status"].get("sources", [{}])[0].get("passedOver") == 300)
        minio.put("/in/before", "")
        original.await_runs("report", 2, "Succeeded")
    kinds = ("Secret", "Connection", "FileTrigger", "Ledger", "PipelineTrigger", "Pipeline", "Run", "Schedule")
    backup = [(kind, each) for kind in kinds for each in original.list(kind)]
    original.remove()
    minio.put("/in/since", "", modified=1e9)

    for kind, each in backup:
        kept = {key: each["metadata"][key] for key in ("labels", "annotations") if key in each["metadata"]}
        restored.put(kind, name_of(each), metadata=kept, **{key: each[key] for key in ("spec", "data") if key in each})

    with LocalOperator(restored):
        restored.await_runs("report", 1, "Succeeded")

    old = {name_of(each) for kind, each in backup if kind == "Run"}
    runs = restored.list("Run")
    assert {(phase(run), run["status"]["reason"]) for run in runs if name_of(run) in old} == {("Skipped", "Restored")}
    (load,) = (run for run in restored.runs("load") if name_of(run) not in old)
    assert load["spec"]["event"]["files"][0]["path"] == "/in/since"
    assert (len(old), len(runs), len(restored.list("Job"))) == (3, 5, 2)
    assert len(restored.list("Ledger")) == 4
    assert all("ownerReferences" in each["metadata"] for each in restored.list("Ledger"))
