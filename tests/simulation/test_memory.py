"""A trigger's memory through a deletion, a rename, a reset, a move of its store and a restore."""

import asyncio
from contextlib import nullcontext

import pytest

from onset.api import kinds, labels
from onset.cli import overview, resetting
from onset.kube.events import Events
from onset.rules.files.entry import Entry
from tests.simulation.apiserver import copy
from tests.simulation.scenes import simulated, source, times_of, watch
from tests.simulation.test_edits import succeed, upload

WEEK = 7 * 86400
SPEC = {"pipeline": "load", "sources": [source("in")], "existingFiles": "Process"}
EVERY_MINUTE = {"pipeline": "load", "cron": "* * * * *", "catchUp": "All"}


def inbox(world, **spec):
    world.apply(kinds.PIPELINE, "load", maxActive=50)
    world.apply(kinds.FILE_TRIGGER, "inbox", **SPEC | spec)
    succeed(world)


def ready(world, kind, name):
    return world.status(kind, name)["conditions"][0]


def all_files(world):
    runs = {run["metadata"]["name"]: run for run in world.runs()}
    return sorted(file["path"] for run in runs.values() for file in run["spec"]["event"].get("files", ()))


@pytest.mark.parametrize("days", [0, 6])
@simulated
async def test_a_trigger_of_the_same_name_takes_over_what_was_seen_and_what_waits(world, days, monkeypatch):
    monkeypatch.setattr("onset.api.limits.UNFINISHED_RUNS", 5)
    watch(world, existingFiles="Process")
    succeed(world)
    async with world.running():
        paths = await upload(world, 20)
        world.delete(kinds.FILE_TRIGGER, "inbox")
        world.bucket.put("/in/meanwhile")
        await asyncio.sleep(5 if days else 0)
    await asyncio.sleep(days * 86400)
    async with world.running():
        await asyncio.sleep(30)
        world.apply(kinds.FILE_TRIGGER, "inbox", **SPEC)
        world.edit(kinds.PIPELINE, "load", suspend=False)
        await asyncio.sleep(200)

    assert all_files(world) == [*paths, "/in/meanwhile"]


@simulated
async def test_status_shows_a_deleted_trigger_until_its_memory_is_erased_after_a_week(world):
    inbox(world)
    world.node.fails = lambda _: True
    async with world.running():
        await upload(world, 2)
        world.delete(kinds.FILE_TRIGGER, "inbox")
        await asyncio.sleep(60)
        listings = len(world.bucket.listings)
        await asyncio.sleep(600)
    assert len(world.bucket.listings) == listings

    async def deleted(cluster):
        return [
            (kept.name, len(kept.runs)) for kept in await overview.deleted_triggers(cluster, await cluster.snapshot())
        ]

    assert await world.onset(deleted) == [("inbox", 2)]
    await asyncio.sleep(WEEK)
    async with world.running():
        await asyncio.sleep(60)

    assert await world.onset(deleted) == []
    assert (world.all(kinds.LEDGER), len(world.all(kinds.REPORT))) == ([], 1)
    assert [run["status"]["failure"] for run in world.runs()] == ["Dismissed"] * 2


@simulated
async def test_a_renamed_trigger_waits_for_the_old_one_to_go_and_then_has_its_open_failures(world):
    inbox(world)
    world.node.fails = lambda _: True
    async with world.running():
        paths = await upload(world, 2)
        succeed(world)
        world.apply(kinds.FILE_TRIGGER, "uploads", {labels.RENAMED_FROM: "inbox"}, **SPEC)
        await asyncio.sleep(100)
        assert ready(world, kinds.FILE_TRIGGER, "uploads")["reason"] == "Renaming"
        world.delete(kinds.FILE_TRIGGER, "inbox")
        await asyncio.sleep(100)
        assert all_files(world) == paths
        await world.rerun_failed("load")
        await asyncio.sleep(30)
        assert world.status(kinds.PIPELINE, "load")["openFailures"] == 0
        world.apply(kinds.FILE_TRIGGER, "inbox", **SPEC)  # The old name is free for a trigger of its own.
        await asyncio.sleep(100)

    assert all_files(world) == sorted(paths * 3)


@pytest.mark.parametrize("state", ["live", "deleted", "lost"])
@simulated
async def test_a_reset_processes_everything_again_once(world, state):
    inbox(world)
    async with world.running():
        paths = await upload(world, 3)
        if state != "live":
            world.delete(*((kinds.FILE_TRIGGER, "inbox") if state == "deleted" else (kinds.LEDGER, "inbox.files")))
        await asyncio.sleep(10)
        await world.onset(resetting.reset, ["inbox"])
        if state == "deleted":
            world.apply(kinds.FILE_TRIGGER, "inbox", **SPEC)
        await asyncio.sleep(100)
        saved = world.get(kinds.FILE_TRIGGER, "inbox")["metadata"].get("annotations")
        world.delete(kinds.FILE_TRIGGER, "inbox")
        world.apply(kinds.FILE_TRIGGER, "inbox", saved, **SPEC)
        await asyncio.sleep(100)

    assert all_files(world) == sorted(paths * 2)


@pytest.mark.parametrize("is_watched", [True, False], ids=["operator up", "operator down"])
@simulated
async def test_a_schedule_that_is_applied_again_runs_the_times_in_between(world, is_watched):
    world.apply(kinds.PIPELINE, "load")
    world.apply(kinds.SCHEDULE, "often", **EVERY_MINUTE)
    async with world.running(sensors=0):
        await asyncio.sleep(150)
    async with world.running(sensors=0) if is_watched else nullcontext():
        await asyncio.sleep(20)
        world.delete(kinds.SCHEDULE, "often")
        await asyncio.sleep(200)
    world.apply(kinds.SCHEDULE, "often", **EVERY_MINUTE)
    async with world.running(sensors=0):
        await asyncio.sleep(40)

    assert times_of(world, "often") == [f"2027-03-01T09:0{minute}:00Z" for minute in range(1, 7)]
    assert world.all(kinds.LEDGER) == []


@simulated
async def test_a_deleted_schedule_that_is_reset_leaves_no_times_to_the_next(world):
    world.apply(kinds.PIPELINE, "load")
    world.apply(kinds.SCHEDULE, "often", **EVERY_MINUTE)
    async with world.running(sensors=0):
        await asyncio.sleep(90)
        world.delete(kinds.SCHEDULE, "often")
        await asyncio.sleep(180)
        await world.onset(resetting.reset, ["often"])
        await asyncio.sleep(5)
        world.apply(kinds.SCHEDULE, "often", **EVERY_MINUTE)
        await asyncio.sleep(60)

    assert times_of(world, "often") == ["2027-03-01T09:01:00Z", "2027-03-01T09:05:00Z"]


@simulated
async def test_a_schedule_that_is_reset_gives_up_its_backlog(world):
    world.apply(kinds.SCHEDULE, "often", **EVERY_MINUTE)
    async with world.running(sensors=0):
        await asyncio.sleep(200)
        await world.onset(resetting.reset, ["often"])
        await asyncio.sleep(5)
        world.apply(kinds.PIPELINE, "load")
        await asyncio.sleep(60)

    assert times_of(world, "often") == ["2027-03-01T09:04:00Z"]


@simulated
async def test_a_moved_store_fires_only_new_and_changed_files(world):
    inbox(world)
    async with world.running():
        paths = await upload(world, 6)
        world.move_store()
        world.bucket.put(paths[0], size=2)
        world.bucket.put("/in/new")
        late = world.bucket.files.pop(paths[1])
        await asyncio.sleep(600)
        world.bucket.put(late.path)  # The copy was still running.
        await asyncio.sleep(600)

    assert all_files(world) == sorted([*paths, paths[0], "/in/new"])
    assert world.status(kinds.FILE_TRIGGER, "inbox")["sources"][0]["passedOver"] == 5


@simulated
async def test_times_that_move_by_an_hour_fire_nothing_and_an_event_says_so(world, monkeypatch):
    posted = []
    monkeypatch.setattr(Events, "post", lambda _, __, reason, message, **___: posted.append(f"{reason}: {message}"))
    world.bucket.files = {f"/in/{number}": Entry(f"/in/{number}", 1, 10**18) for number in range(20)}
    inbox(world)
    async with world.running():
        await asyncio.sleep(60)
        world.bucket.files = {path: Entry(path, 1, 10**18 + 3600 * 10**9) for path in world.bucket.files}
        await asyncio.sleep(600)

    (event,) = (each for each in posted if each.startswith("TimesShifted"))
    assert (len(world.runs()), "20 files in source 'in' forward by 1h" in event) == (20, True)


@pytest.mark.parametrize("existing", ["Ignore", "Process"])
@pytest.mark.parametrize("pause", [1, 200], ids=["quick", "slow"])
@simulated
async def test_a_restore_in_alphabetical_order_repeats_and_loses_nothing(world, existing, pause):
    inbox(world, existingFiles=existing)
    world.apply(kinds.PIPELINE, "report")
    world.apply(kinds.PIPELINE_TRIGGER, "after", pipeline="report", upstreams=[{"pipeline": "load"}])
    async with world.running():
        paths = await upload(world, 5)
        world.edit(kinds.PIPELINE, "load", suspend=True)
        world.bucket.put("/in/waiting")
        await asyncio.sleep(200)
        backup = world.back_up_and_destroy()
        world.bucket.put("/in/outage")
        await asyncio.sleep(60)
        await world.restore(backup, lambda: pause)
        world.edit(kinds.PIPELINE, "load", suspend=False)
        await asyncio.sleep(300)

    assert all_files(world) == sorted([*paths, "/in/waiting", "/in/outage"])
    assert (len(world.ever_made(kinds.JOB)), world.status(kinds.PIPELINE, "load")["openFailures"]) == (12, 1)


@simulated
async def test_a_backup_whose_ledger_is_older_than_its_report_loses_nothing(world):
    inbox(world, poll={"interval": "5s", "backoff": False})
    async with world.running():
        paths = await upload(world, 1)
        older = copy(world.get(kinds.LEDGER, "inbox.files")["spec"])
        world.delete(kinds.PIPELINE, "load")
        for name in ("second", "third"):
            world.bucket.put(f"/in/{name}")
            await asyncio.sleep(10)
        backup = world.back_up_and_destroy()
        for kind, manifest in backup:
            if kind is kinds.LEDGER:
                manifest["spec"] = older
        await world.restore(backup, lambda: 1)
        world.apply(kinds.PIPELINE, "load")
        await asyncio.sleep(200)

    assert all_files(world) == [*paths, "/in/second", "/in/third"]


@simulated
async def test_a_ledger_of_a_newer_format_is_left_alone_and_unknown_fields_are_kept(world):
    inbox(world)
    async with world.running():
        await asyncio.sleep(5)
        world.server.patch("ledgers", "inbox.files", {"spec": {"novelty": 1, "trigger": {"novelty": 2}}})
        await upload(world, 1)
        spec = world.get(kinds.LEDGER, "inbox.files")["spec"]
        assert (spec["novelty"], spec["trigger"]["novelty"], len(world.runs())) == (1, 2, 1)

        newer = world.server.patch("ledgers", "inbox.files", {"spec": {"format": 3}})
        await asyncio.sleep(10)
        assert "upgrade Onset" in ready(world, kinds.FILE_TRIGGER, "inbox")["message"]
        world.delete(kinds.FILE_TRIGGER, "inbox")
        await asyncio.sleep(60)

    assert world.get(kinds.LEDGER, "inbox.files") is newer
