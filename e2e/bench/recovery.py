"""A large backlog whose sensor is killed partway. Every file must get one Run, and no object may grow with it."""

import json
import tempfile
from datetime import timedelta
from pathlib import Path

from e2e.bench.polls import poll_now
from e2e.bench.tools import Row, new_space
from e2e.support.kube import now, phase, until
from e2e.support.proxy import Fault
from e2e.support.rig import Rig

KNOWN = 100_000
NEW = 5000
LARGEST_WRITE = 500_000  # A full page of seen files is 16,384 records of 22 bytes, or 481 kB in base64.
MOST_WITHOUT_STATUS = 200


def measure(chart, _runs):
    chart.ensure_installed(replicas=0)  # The rig runs an operator of its own, behind a proxy that sees each write.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder, Rig(new_space(chart.cluster), Path(folder)) as rig:
        try:
            paths = _deliver_backlog(rig)
        except TimeoutError:
            print(rig.log[-6000:])
            raise
        runs = rig.runs_of("inbox")
        writes = [
            len(json.dumps(call.body))
            for call in rig.proxy.calls
            if call.resource in ("ledgers", "reports") and call.body
        ]
        assert not rig.bugs, rig.bugs

    # These are promises and not goals, so a miss fails the benchmark.
    assert sorted([file["path"] for file in run["spec"]["event"]["files"]] for run in runs) == [[p] for p in paths]
    assert max(writes) < LARGEST_WRITE, max(writes)
    assert sum(phase(run) is None for run in runs) <= MOST_WITHOUT_STATUS
    work = f"{NEW:,} new files among {KNOWN:,} known, with the sensor killed: Runs"
    yield Row(work, f"{len(runs):,}", "", "", "one for each file", True)
    yield Row(
        "The same: largest Ledger or Report write", f"{max(writes):,} bytes", "", "", f"under {LARGEST_WRITE:,}", True
    )


def _deliver_backlog(rig):
    """Returns the new files' paths, once all have Runs."""
    space = rig.space
    for number in range(KNOWN):
        rig.put(f"/in/known-{number}")
    # Each Run fails for want of a value, at once and with no Job, which keeps this about the Ledger.
    rig.pipeline("load", parameters=[{"name": "absent"}], history={"failed": 2 * NEW})
    source = {"name": "in", "connection": "store", "path": "/in/", "settle": "0s", "regex": "(?P<absent>none)?"}
    trigger = {
        "pipeline": "load",
        "sources": [source],
        "parameters": [{"name": "absent", "from": "file.groups.absent"}],
        "start": (now() + timedelta(seconds=2)).isoformat(timespec="seconds"),
    }
    space.put("FileTrigger", "inbox", trigger)
    rig.proxy.meddle = lambda call: Fault(status=403) if call.resource == "events" and call.method == "POST" else None
    rig.lone_operator()
    sensor = rig.sensor()
    until(lambda: space.get("FileTrigger", "inbox")["status"].get("sources", [{}])[0].get("passedOver") == KNOWN)

    paths = [f"/in/new-{number:04}" for number in range(NEW)]
    for path in paths:
        rig.put(path)
    poll_now(space)
    until(lambda: len(rig.runs_of("inbox")) > NEW // 5, "a fifth of the Runs", seconds=400)
    sensor.kill()
    until(lambda: len(rig.runs_of("inbox")) >= NEW, "every Run", seconds=900)
    space.await_status("FileTrigger", "inbox", waiting=0)
    return paths
