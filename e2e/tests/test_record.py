"""Long after its Run was pruned, one command says what became of a file."""

import json
import time

import pytest

from e2e.support.kube import name_of, until

POLL = {"interval": "1s", "maxInterval": "2s"}


def story(space, path):
    (finding,) = json.loads(space.onset("why", "inbox", "--file", path, "-o", "json").stdout)
    return finding


@pytest.mark.long
def test_a_file_is_found_after_its_run_was_pruned_and_one_that_never_ran_says_why(space, minio):
    minio.put("/in/old.csv", "rows")
    time.sleep(2)  # Dates are whole seconds.
    space.pipeline("load", history={"succeeded": 0, "records": {"maxSize": "1Mi"}})
    space.connect("store", minio)
    sources = [{"name": "in", "connection": "store", "path": "/in/*.csv"}]
    space.put("FileTrigger", "inbox", {"pipeline": "load", "sources": sources, "poll": POLL})
    space.await_status("FileTrigger", "inbox", reason="Watching")
    minio.put("/in/orders.csv", "rows")
    (run,) = space.await_runs("load", 1, "Succeeded")

    until(lambda: not space.runs("load"), "the Run to be pruned", seconds=400)

    assert f"Run {name_of(run)} of Pipeline load had it (4 bytes)" in story(space, "/in/orders.csv")["message"]
    reasons = [story(space, f"/in/{name}")["reason"] for name in ("old.csv", "orders.CSV", "never.csv")]
    assert reasons == ["OlderThanTrigger", "OutsidePath", "NotSeen"]

    space.delete("FileTrigger", "inbox")
    space.delete("Pipeline", "load")
    (found,) = json.loads(space.onset("runs", "load", "--file", "orders*", "-o", "json").stdout)
    assert (found["name"], found["files"], found["keptAs"]) == (name_of(run), ["/in/orders.csv"], "Record")
    assert story(space, "/in/orders.csv")["reason"] == "Succeeded"
