"""Restores from a backup whose Report is older than its Ledger and its Runs."""

import asyncio
from datetime import timedelta

import pytest

from onset.api import kinds, labels
from onset.rules.files.entry import Entry
from tests.simulation.queues import NOTIFIED
from tests.simulation.scenes import refuse, simulated, source
from tests.simulation.test_listings import sensor_replicas
from tests.simulation.test_markers import BANK
from tests.simulation.test_memory import all_files, all_sets, deliver, inbox, restore_with, stored_now


def report_now(world):
    return {key: spec for key, spec in stored_now(world).items() if key[0] is kinds.REPORT}


@pytest.mark.parametrize("is_interrupted", [False, True], ids=["at once", "the Report gets its owner late"])
@simulated
async def test_files_that_waited_in_the_backup_run_once(world, is_interrupted):
    inbox(world, poll={"interval": "5s", "backoff": False})
    async with world.running():
        await deliver(world, "/in/before")
        older, allow = report_now(world), refuse(world, "runs", "POST")
        await deliver(world, "/in/bound")
        await deliver(world, "/in/waiting")
        allow()
        allow = refuse(world, "reports", "PATCH") if is_interrupted else lambda: None
        await restore_with(world, older, arriving=["/in/after"])
        allow()
        await asyncio.sleep(600)

    assert all_files(world) == ["/in/after", "/in/before", "/in/bound", "/in/waiting"]
    assert "waiting" not in world.get(kinds.LEDGER, "inbox.files")["spec"]["trigger"]["restoredReport"]


@pytest.mark.parametrize("in_pages", [False, True], ids=["in the Ledger", "in pages"])
@simulated
async def test_batches_that_waited_in_the_backup_run_once(world, in_pages, monkeypatch):
    if in_pages:
        monkeypatch.setattr("onset.rules.triggers.waiting._INLINE_BYTES_OF_SETS", 100)
    inbox(world, poll={"interval": "5s", "backoff": False}, batch={"maxFiles": 2})
    async with world.running():
        await asyncio.sleep(10)
        older = report_now(world)
        world.edit(kinds.FILE_TRIGGER, "inbox", pipeline="not-yet")
        await deliver(world, "/in/1", "/in/2", "/in/3")
        assert bool(world.get(kinds.LEDGER, "inbox.files")["spec"]["trigger"]["pages"]) == in_pages
        world.apply(kinds.PIPELINE, "not-yet")
        await restore_with(world, older)
        await asyncio.sleep(200)

    assert all_sets(world) == ["/in/1 /in/2", "/in/3"]


@simulated
async def test_a_reusable_file_that_waited_in_the_backup_still_starts_a_run(world):
    inbox(world, poll={"interval": "5s"}, match="All", sources=[source(name) | {"reuse": True} for name in "ab"])
    async with world.running():
        await deliver(world, "/a/1", "/b/1")
        older = report_now(world)
        world.edit(kinds.FILE_TRIGGER, "inbox", pipeline="not-yet")
        await deliver(world, "/a/2")
        await restore_with(world, older)
        world.apply(kinds.PIPELINE, "not-yet")
        await asyncio.sleep(200)

    assert all_sets(world) == ["/a/1 /b/1", "/a/2 /b/1"]


@simulated
async def test_content_that_waited_in_the_backup_fires_again_if_other_content_has_run_since(world):
    async def publish(content):
        world.bucket.files["/in/rates"] = Entry("/in/rates", ord(content), 10**18)
        await asyncio.sleep(12)

    inbox(world, poll={"interval": "5s", "backoff": False})
    async with world.running():
        await asyncio.sleep(10)
        older, allow = report_now(world), refuse(world, "runs", "POST")
        await publish("A")
        older = stored_now(world) | older
        allow()
        await asyncio.sleep(120)
        await publish("B")
        world.bucket.files["/in/rates"] = Entry("/in/rates", ord("A"), 10**18)
        await restore_with(world, older)

    runs = {run["metadata"]["name"]: run["spec"]["event"] for run in world.runs()}.values()
    assert "".join(chr(event["files"][0]["size"]) for event in sorted(runs, key=lambda event: event["time"])) == "ABA"


@pytest.mark.parametrize("late", [[], ["/in/late_1.csv"]], ids=["nothing is late", "a file is late"])
@simulated
async def test_a_restore_without_the_labels_of_velero_tells_a_repeat_from_news(world, late):
    inbox(world, poll={"interval": "5s", "backoff": False}, sources=[BANK])
    async with world.running():
        await asyncio.sleep(10)
        older, allow = report_now(world), refuse(world, "runs", "POST")
        await deliver(world, "/in/a_1.csv", "/in/all_1.done")
        allow()
        backup = world.back_up_and_destroy()
    for kind, manifest in backup:
        manifest["spec"] = older.get((kind, manifest["metadata"]["name"]), manifest["spec"])
        del manifest["metadata"]["labels"][labels.RESTORE_NAME]
    await deliver(world, *late)
    await world.restore(backup, lambda: 1)
    async with world.running():
        await asyncio.sleep(200)

    assert all_sets(world) == ["/in/a_1.csv /in/all_1.done", *(f"/in/a_1.csv /in/all_1.done {path}" for path in late)]


@simulated
async def test_a_backlog_from_the_backup_runs_once_however_long_it_waits(world):
    inbox(world, poll={"interval": "5s"})
    paths = sorted(f"/in/{number}" for number in range(110))
    async with world.running():
        await asyncio.sleep(10)
        older = report_now(world)
        world.edit(kinds.FILE_TRIGGER, "inbox", pipeline="not-yet")
        await deliver(world, *paths)
        await restore_with(world, older)
        world.clock_error += timedelta(days=2)
        await asyncio.sleep(30)
        world.apply(kinds.PIPELINE, "not-yet", maxActive=50)
        await asyncio.sleep(300)

    assert all_files(world) == paths


@pytest.mark.parametrize("has_run", [False, True], ids=["it waited", "it ran"])
@simulated
async def test_a_file_of_the_backup_that_is_missing_at_the_restore_fires_again_when_it_returns(world, has_run):
    inbox(world, poll={"interval": "5s", "backoff": False})
    file = Entry("/in/a", 1, 10**18)
    async with world.running():
        await asyncio.sleep(10)
        older, allow = report_now(world), (lambda: None) if has_run else refuse(world, "runs", "POST")
        world.bucket.files[file.path] = file
        await asyncio.sleep(30)
        allow()
        del world.bucket.files[file.path]
        await restore_with(world, older)
        world.bucket.files[file.path] = file
        await asyncio.sleep(60)

    assert all_files(world) == ["/in/a"] * 2


@pytest.mark.parametrize("has_run", [False, True], ids=["it waited", "it ran"])
@pytest.mark.parametrize("late", [[], ["/in/late_1.csv"], ["/in/a_1.csv"]], ids=["nothing", "a file", "a correction"])
@simulated
async def test_a_marker_of_the_backup_runs_again_only_if_something_came_late(world, has_run, late):
    inbox(world, poll={"interval": "5s", "backoff": False}, sources=[BANK])
    async with world.running():
        await asyncio.sleep(10)
        older, allow = report_now(world), (lambda: None) if has_run else refuse(world, "runs", "POST")
        await deliver(world, "/in/a_1.csv", "/in/all_1.done")
        await asyncio.sleep(30)
        allow()
        await restore_with(world, older, arriving=late)

    first = {"/in/a_1.csv", "/in/all_1.done"}
    assert all_sets(world) == [" ".join(sorted(paths)) for paths in (first, *(first | {path} for path in late))]


@simulated
async def test_a_source_that_is_never_listed_whole_drops_each_repeat_and_nothing_else(world):
    inbox(world, poll={"interval": "5s", "backoff": False}, sources=[source("in") | {"path": "/in/**"}])
    world.bucket.unreadable.add("/in/lost+found")
    file = Entry("/in/returns", 1, 10**18)
    async with world.running():
        await asyncio.sleep(10)
        older, allow = report_now(world), refuse(world, "runs", "POST")
        world.bucket.files[file.path] = file
        await deliver(world, "/in/changed", "/in/hidden/a")
        allow()
        world.bucket.unreadable.add("/in/hidden")
        await restore_with(world, older, arriving=["/in/changed"])
        world.bucket.unreadable.remove("/in/hidden")
        del world.bucket.files[file.path]
        await asyncio.sleep(1800)
        world.bucket.files[file.path] = file
        await asyncio.sleep(60)

    assert all_files(world) == ["/in/changed", "/in/changed", "/in/hidden/a", "/in/returns", "/in/returns"]


@simulated
async def test_a_notification_that_comes_before_the_first_listing_lets_no_file_run_again(world):
    world.bucket.queue.is_subscribed = True
    world.apply(kinds.CONNECTION, "store", **NOTIFIED)
    inbox(world, poll={"interval": "1h", "backoff": False})
    async with world.running():
        await asyncio.sleep(10)
        older, allow = report_now(world), refuse(world, "runs", "POST")
        await deliver(world, "/in/a")
        allow()
        await restore_with(world, older, arriving=["/in/new"])
        await asyncio.sleep(3700)

    assert all_files(world) == ["/in/a", "/in/new"]


@simulated
async def test_a_marker_runs_again_if_the_backup_lacks_a_part_of_its_run(world):
    inbox(world, poll={"interval": "30s", "backoff": False}, sources=[BANK])
    paths = [f"/in/{number}_1.csv" for number in range(1200)]
    async with world.running():
        await deliver(world, *paths)
        await asyncio.sleep(40)
        older, world.server.quotas["default", "runs"] = stored_now(world), 1
        await deliver(world, "/in/all_1.done")
        await asyncio.sleep(60)
        assert len(all_sets(world)) == 1
        world.server.quotas.clear()
        await restore_with(world, older)

    assert set(all_files(world)) == {*paths, "/in/all_1.done"}


@simulated
async def test_a_reusable_file_that_waited_in_the_backup_still_expires(world):
    sources = [source("a") | {"reuse": True}, source("b")]
    inbox(world, poll={"interval": "5s"}, match="All", join={"within": "10m"}, sources=sources)
    async with world.running():
        await asyncio.sleep(10)
        older = report_now(world)
        await deliver(world, "/a/1")
        await restore_with(world, older)
        await asyncio.sleep(1200)
        await deliver(world, "/b/1")
        await asyncio.sleep(200)

    assert all_sets(world) == []
    assert "/a/1" in world.status(kinds.FILE_TRIGGER, "inbox")["lastSkip"]


@simulated
async def test_a_waiting_file_runs_once_although_a_file_that_ran_during_the_backup_changed_first(world):
    inbox(world, poll={"interval": "5s", "backoff": False}, sources=[source("in") | {"path": "/in/**"}])
    async with world.running():
        await asyncio.sleep(10)
        older = report_now(world)
        await deliver(world, "/in/ran")
        allow = refuse(world, "runs", "POST")
        await deliver(world, "/in/hidden/waited")
        allow()
        world.bucket.unreadable.add("/in/hidden")
        await restore_with(world, older, arriving=["/in/ran"])
        world.bucket.unreadable.clear()
        await asyncio.sleep(60)

    assert all_files(world) == ["/in/hidden/waited", "/in/ran", "/in/ran"]


@simulated
async def test_a_restore_ends_the_rest_of_a_sensor(world):
    inbox(world, poll={"mode": "Reschedule", "interval": "1h"})
    async with world.running():
        await asyncio.sleep(60)
        assert sensor_replicas(world) == 0
        backup = world.back_up_and_destroy()
    world.bucket.put("/in/new")
    await world.restore(backup, lambda: 1)
    async with world.running(sensors=0):
        await asyncio.sleep(60)
        assert sensor_replicas(world) == 1
    async with world.running():
        await asyncio.sleep(60)

    assert (sensor_replicas(world), all_files(world)) == (0, ["/in/new"])


@pytest.mark.parametrize(("limit", "repeats"), [(3, []), (1, ["/in/late/same"])], ids=["within it", "past it"])
@simulated
async def test_past_the_limit_on_replaced_files_only_what_is_reported_later_repeats(world, monkeypatch, limit, repeats):
    def replaced():
        return world.get(kinds.LEDGER, "inbox.files")["spec"]["trigger"]["restoredReport"]["replaced"]

    monkeypatch.setattr("onset.rules.files.restored_files._REPLACED_FILES", limit)
    sources = [source(name) | {"path": f"/{name}/**"} for name in ("in", "other")]
    inbox(world, poll={"interval": "5s", "backoff": False}, sources=sources)
    changed, unchanged = ["/in/a", "/in/b", "/in/c"], ["/in/same", "/in/late/same", "/other/late/same"]
    async with world.running():
        await asyncio.sleep(10)
        older = report_now(world)
        await deliver(world, *changed, *unchanged)
        world.bucket.unreadable |= {"/in/late", "/other/late"}
        await restore_with(world, older, arriving=changed)
        world.bucket.unreadable.clear()
        await asyncio.sleep(30)
        assert all_files(world) == sorted(changed * 2 + unchanged + repeats)
        assert len(replaced()) == min(len(changed), limit + 1)
        world.clock_error += timedelta(days=2)
        await deliver(world, "/in/next")

    assert replaced() == {}
