"""An event is remembered until its work has succeeded, through failures, pruning, renames and quotas."""

from collections import Counter

import pytest

from e2e.support.kube import ONSET, condition, name_of, path_of, phase, until

POLL = {"interval": "1s", "maxInterval": "2s"}
# The script waits until the ConfigMap `gate` exists.
GATED = {
    "script": 'until [ -s /gate/open ]; do sleep 0.5; done; echo "$triggerfile"',
    "container": {"volumeMounts": [{"name": "gate", "mountPath": "/gate"}]},
    "pod": {"volumes": [{"name": "gate", "configMap": {"name": "gate", "optional": True}}]},
}


def inbox(space, minio, count):
    """Returns the paths of the files that it uploads."""
    space.connect("store", minio)
    sources = [{"name": "in", "connection": "store", "path": "/in/"}]
    space.put("FileTrigger", "inbox", {"pipeline": "load", "sources": sources, "poll": POLL})
    space.await_ready("FileTrigger", "inbox")
    paths = [f"/in/{number:02}.csv" for number in range(count)]
    minio.put_many(dict.fromkeys(paths, b"rows"))
    return paths


def path_of_file(run):
    return run["spec"]["event"]["files"][0]["path"]


def triggered(space, **query):
    return space.list("Run", labelSelector="onset.dev/trigger=inbox", **query)


def await_loads(space, count):
    def loads():
        runs = triggered(space)
        succeeded = sorted(path_of_file(run) for run in runs if phase(run) == "Succeeded")
        return len(succeeded) >= count and all("completionTime" in run.get("status", {}) for run in runs) and succeeded

    return until(loads, f"{count} files to be loaded", seconds=400)


@pytest.mark.long
def test_more_files_fail_than_history_keeps_and_after_pruning_a_rerun_loads_every_one(space, minio):
    policy = {"maxActive": 3, "history": {"failed": 2}}
    space.pipeline("load", "exit 1", **policy)
    paths = inbox(space, minio, 7)
    space.await_status("Pipeline", "load", openFailures=7)

    until(lambda: len(space.list("Job")) == 2, "the Jobs past history.failed to go", seconds=400)

    assert sorted(map(path_of_file, triggered(space, fieldSelector="status.failure=Open"))) == paths
    assert space.table("Pipeline")["load"]["Open Failures"] == 7
    assert "Pipeline load has 7 open failures" in space.onset("status").stderr
    space.pipeline("load", "true", **policy)
    dismissed, superseded = (next(run for run in triggered(space) if path_of_file(run) == path) for path in paths[:2])
    space.onset("dismiss", name_of(dismissed))
    minio.put(paths[1], "corrected rows")
    space.await_status("Pipeline", "load", openFailures=5)
    assert name_of(superseded) in space.await_status("FileTrigger", "inbox", skipped=1)["lastSkip"]

    assert len(space.onset("rerun", "--failed", "load", "--wait").stdout.splitlines()) == 5

    assert await_loads(space, 6) == paths[1:]
    space.await_status("Pipeline", "load", openFailures=0)
    until(lambda: len(triggered(space, fieldSelector="status.phase=Failed")) == 2, "closed failures to be pruned")
    assert "no failures to rerun" in space.onset("rerun", "--failed", "load").stderr


@pytest.mark.long
def test_a_pipeline_is_deleted_and_renamed_with_runs_queued_and_running_and_every_file_is_loaded_once(space, minio):
    space.pipeline("load", maxActive=2, **GATED)
    space.pipeline("report", suspend=True)
    space.put("PipelineTrigger", "after", {"pipeline": "report", "upstreams": [{"pipeline": "load"}]})
    paths = inbox(space, minio, 6)
    space.await_runs("load", 2, "Running")
    space.await_runs("load", 4, "Waiting")

    # In the foreground, as Argo CD prunes.
    space.cluster.request("DELETE", path_of("Pipeline", space.name, "load"), {"propagationPolicy": "Foreground"})
    until(lambda: not space.get("Pipeline", "load"), "the Pipeline to go")
    space.await_status("FileTrigger", "inbox", reason="PipelineNotFound")
    space.pipeline("load", maxActive=3, **GATED)
    running = [name_of(run) for run in space.await_runs("load", 3, "Running")]

    space.pipeline("ingest", 'echo "$name"', maxActive=2, parameters=[{"name": "name"}])
    renamed = [{"name": "in-renamed", "connection": "store", "path": "/in/"}]
    space.edit(
        "FileTrigger", "inbox", pipeline="ingest", sources=renamed, parameters=[{"name": "name", "from": "file.name"}]
    )
    space.edit("PipelineTrigger", "after", upstreams=[{"pipeline": "ingest"}])
    space.delete("Pipeline", "load")
    moved = space.await_runs("load", 3, "Skipped")
    space.put("ConfigMap", "gate", data={"open": "yes"})

    assert await_loads(space, 6) == paths
    assert Counter(job["metadata"]["labels"]["onset.dev/pipeline"] for job in space.list("Job")) == {
        "load": 3,
        "ingest": 3,
    }
    assert [space.await_end(run)["phase"] for run in running] == ["Succeeded"] * 3
    for run in moved:
        assert run["status"]["reason"] == "Moved"
        assert space.output_of(run["status"]["successor"]) == path_of_file(run).removeprefix("/in/") + "\n"
    assert len(space.await_runs("report", 6)) == 6
    assert space.await_status("FileTrigger", "inbox", reason="Watching")["skipped"] == 0


def test_a_run_that_its_pipeline_owned_in_stored_format_1_outlives_it(space):
    pipeline = space.pipeline("load", "exit 1")["metadata"]
    owner = {"apiVersion": ONSET, "kind": "Pipeline", "name": "load", "uid": pipeline["uid"], "controller": True}
    metadata = {"ownerReferences": [owner], "annotations": {"onset.dev/pipeline-uid": pipeline["uid"]}}
    event = {"trigger": {"kind": "Schedule", "name": "nightly"}, "time": "2026-01-01T02:00:00Z"}
    space.put("Run", "old", {"pipeline": "load", "event": event}, metadata)
    manual = space.put("Run", "manual", {"pipeline": "load"}, metadata)
    space.await_status("Pipeline", "load", openFailures=1)

    space.delete("Pipeline", "load")

    until(lambda: not space.get("Run", name_of(manual)), "the garbage collector")
    space.pipeline("load")
    space.await_status("Pipeline", "load", openFailures=1)


@pytest.mark.parametrize("resource", ["count/jobs.batch", "count/pods"])
def test_finished_jobs_make_room_in_a_quota(space, resource):
    space.put("ResourceQuota", "team", {"hard": {resource: "2"}})
    until(lambda: space.get("ResourceQuota", "team").get("status"))
    space.pipeline("load")

    runs = [space.start("load") for _ in range(4)]

    assert [space.await_end(run)["phase"] for run in runs] == ["Succeeded"] * 4


def test_one_apply_may_list_a_run_before_the_parameter_that_it_sets(space):
    pipeline = space.pipeline("load", 'echo "$day"')
    space.await_ready("Pipeline", "load")

    space.start("load", "first", day="1")
    space.put("Pipeline", "load", pipeline["spec"] | {"parameters": [{"name": "day"}]})

    assert (space.await_end("first")["phase"], space.output_of("first")) == ("Succeeded", "1\n")


def test_a_marker_waits_for_the_file_that_was_written_just_before_it(space, minio):
    space.connect("store", minio)
    space.pipeline("load", suspend=True)
    data = {"name": "data", "connection": "store", "path": "/in/*.csv", "settle": "8s"}
    done = {"name": "done", "connection": "store", "path": "/in/*.done"}
    space.put("FileTrigger", "inbox", {"pipeline": "load", "sources": [data, done], "match": "All", "poll": POLL})
    space.await_ready("FileTrigger", "inbox")
    minio.put("/in/1.csv", "")
    space.await_status("FileTrigger", "inbox", reason="Joining")

    minio.put("/in/2.csv", "")
    minio.put("/in/set.done", "")

    (run,) = space.await_runs("load", 1)
    assert sorted(file["path"] for file in run["spec"]["event"]["files"]) == ["/in/1.csv", "/in/2.csv", "/in/set.done"]


@pytest.mark.standalone
def test_an_eviction_that_no_operator_saw_is_not_taken_for_a_success(space, operator):
    space.pipeline("load", concurrencyPolicy="Allow", **GATED | {"script": f"trap 'exit 0' TERM; {GATED['script']}"})
    evicted, finished = (space.await_pod(space.start("load", name)) for name in ("evicted", "finished"))

    with operator.stopped():
        space.evict(evicted)
        until(lambda: condition(space.get("Job", "evicted"), "Complete"), "the evicted pod's Job to complete")
        space.put("ConfigMap", "gate", data={"open": "yes"})
        until(lambda: condition(space.get("Job", "finished"), "Complete"), "the other Job to complete")
        space.delete("Pod", finished)
        until(lambda: not space.list("Pod"), "both pods to go")

    assert [space.await_end(run)["reason"] for run in ("evicted", "finished")] == ["Evicted", "Completed"]
