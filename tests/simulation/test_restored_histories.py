"""Every short history of a file across a backup that isn't a snapshot, all side by side in one source."""

import asyncio
from collections import defaultdict
from itertools import groupby, product

import pytest

from onset.api import kinds
from onset.rules.files.entry import Entry
from tests.simulation.queues import NOTIFIED
from tests.simulation.scenes import refuse, simulated, source
from tests.simulation.test_memory import inbox, restore_with, stored_now

# A history has a letter for the content that is written in each phase, or a dash. The Runs are copied after WAITS.
BEFORE, RUNS, WAITS, OUTAGE, AFTER = range(5)
HISTORIES = list(map("".join, product("-A", "-AB", "-AB", "-ABC", "-AB")))
CONTENTS = {Entry("", ord(content), 10**18).version: content for content in "ABC"}


def content_after(history, phase):
    return history[: phase + 1].rstrip("-")[-1:]


def changes(history, last_copy):
    """Those that the backup has, and those that the source shows after the restore."""
    phases = [phase for phase in range(5) if phase != WAITS or last_copy == WAITS]
    return "".join(content for content, _ in groupby(content_after(history, phase) for phase in phases))


def is_rolled_back_unseen(history, report_copy, last_copy):
    """A known gap: the sensor finds what its Report has, although the backup has a later version."""
    in_the_backup = content_after(history, max(last_copy, RUNS))
    return content_after(history, report_copy) == content_after(history, OUTAGE) != in_the_backup


def contents_that_ran(world):
    ran = defaultdict(str)
    events = {run["metadata"]["name"]: run["spec"]["event"] for run in world.runs()}.values()
    for event in sorted(events, key=lambda event: event["time"]):
        for file in event["files"]:
            ran[file["path"]] += CONTENTS[file["version"]]
    return ran


@pytest.mark.parametrize("found", ["by polls", "by notifications", "late"])
@pytest.mark.parametrize("ledger_copy", [BEFORE, RUNS, WAITS], ids=lambda phase: f"Ledger {phase}")
@pytest.mark.parametrize("report_copy", [BEFORE, RUNS, WAITS], ids=lambda phase: f"Report {phase}")
@simulated
async def test_each_change_runs_once(world, report_copy, ledger_copy, found):
    last_copy, is_notified, copies = max(report_copy, ledger_copy), found == "by notifications", {}
    histories = [history for history in HISTORIES if not is_rolled_back_unseen(history, report_copy, last_copy)]
    paths = {f"/in/{place}/{history}": history for place in ("early", "late") for history in histories}

    def write(phase):
        for path, history in paths.items():
            if history[phase] != "-":
                world.bucket.files[path] = Entry(path, ord(history[phase]), 10**18)
                world.bucket.queue.notify(path)

    if is_notified:
        world.bucket.queue.is_subscribed = True
        world.apply(kinds.CONNECTION, "store", **NOTIFIED)
    poll = {"interval": "1h" if is_notified else "5s", "backoff": False}
    inbox(world, poll=poll, sources=[source("in") | {"path": "/in/**"}], runPer="Batch")
    async with world.running():
        for phase in (BEFORE, RUNS, WAITS):
            if phase == WAITS:
                allow = refuse(world, "runs", "POST")
            write(phase)
            await asyncio.sleep(30)
            due = [kind for kind, copy in ((kinds.REPORT, report_copy), (kinds.LEDGER, ledger_copy)) if copy == phase]
            copies |= {key: spec for key, spec in stored_now(world).items() if key[0] in due}
    allow()
    write(OUTAGE)
    world.bucket.unreadable = {"/in/late"} if found == "late" else set()
    async with world.running():
        await restore_with(world, copies)
        world.bucket.unreadable.clear()
        await asyncio.sleep(30)
        write(AFTER)
        await asyncio.sleep(30)

    ran = contents_that_ran(world)
    wrong = {path: ran[path] for path, history in paths.items() if ran[path] != changes(history, last_copy)}
    assert wrong == {}
