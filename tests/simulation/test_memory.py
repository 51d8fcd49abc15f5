"""A trigger's memory through a deletion, a rename, a reset, a move of its store and a restore."""

import asyncio
from contextlib import nullcontext
from functools import partial

import pytest

from onset.api import kinds, labels
from onset.api.scalars import format_time
from onset.cli import overview, resetting
from onset.kube.events import Events
from onset.rules.files.entry import Entry
from tests.simulation.apiserver import copy
from tests.simulation.scenes import refuse, simulated, source, times_of, watch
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
    assert not world.get(kinds.LEDGER, "often.times")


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


def plant(world, path, noticed=None):
    """Add a batch to the Report, as a compromised sensor could."""
    batch = {"sequence": 99, "source": "in", "connection": "store", "revision": 9, "files": [[path, 1, None, "v"]]}
    report = world.get(kinds.LEDGER, "inbox.files")["spec"]["trigger"]["report"]
    world.server.patch(
        "reports", report, {"spec": {"batches": [batch | {"noticed": noticed or format_time(world.clock())}]}}
    )


@pytest.mark.parametrize("sensors", [0, 1], ids=["it never takes the edit", "it has taken the edit"])
@simulated
async def test_a_sensor_cannot_report_a_path_that_an_edit_has_removed(world, sensors):
    inbox(world)
    world.node.fails = lambda _: True  # So that an open failure keeps the old source on record.
    async with world.running():
        paths = await upload(world, 1)
    async with world.running(sensors=sensors):
        await asyncio.sleep(30)
        world.edit(kinds.FILE_TRIGGER, "inbox", sources=[source("in") | {"path": "/public/"}])
        await asyncio.sleep(1)
        plant(world, "/in/secret")
        await asyncio.sleep(30)

    assert (all_files(world), world.status(kinds.FILE_TRIGGER, "inbox")["skipped"]) == (paths, 1)


@simulated
async def test_a_file_that_was_reported_before_an_edit_removed_its_path_still_runs(world):
    inbox(world)
    async with world.running():
        await asyncio.sleep(10)
    plant(world, "/in/early")
    world.edit(kinds.FILE_TRIGGER, "inbox", sources=[source("in") | {"path": "/public/"}])
    async with world.running():
        await asyncio.sleep(30)

    assert [(run["spec"]["event"]["files"][0]["path"], run["status"]["phase"]) for run in world.runs()] == [
        ("/in/early", "Succeeded")
    ]


@simulated
async def test_a_sensor_cannot_date_a_file_in_the_future(world):
    inbox(world, sources=[source("in"), source("b")], match="All", join={"within": "1h"})
    async with world.running(sensors=0):
        await asyncio.sleep(10)
        plant(world, "/in/a", "9999-12-31T23:59:59Z")
        await asyncio.sleep(30)

    assert world.status(kinds.FILE_TRIGGER, "inbox")["joins"][0]["since"] == "2027-03-01T09:00:10Z"


@pytest.mark.parametrize(("hours_later", "runs"), [(72, 20), (1.5, 40)], ids=["too old for a rewrite", "it may be one"])
@simulated
async def test_a_new_sensor_knows_a_shift_of_files_that_were_fresh_at_the_last_change(world, hours_later, runs):
    inbox(world)
    written = int(world.clock().timestamp()) * 10**9
    for shift in (0, 3600 * 10**9):
        world.bucket.files = {f"/in/{number}": Entry(f"/in/{number}", 1, written + shift) for number in range(20)}
        async with world.running():
            await asyncio.sleep(60)
        await asyncio.sleep(hours_later * 3600)

    assert len(world.runs()) == runs


@simulated
async def test_a_rename_to_the_name_of_a_deleted_trigger_takes_the_renamed_triggers_memory(world):
    inbox(world)
    world.apply(kinds.FILE_TRIGGER, "uploads", **SPEC)
    async with world.running():
        await asyncio.sleep(20)
        world.delete(kinds.FILE_TRIGGER, "uploads")
        paths = await upload(world, 3)
        world.delete(kinds.FILE_TRIGGER, "inbox")
        world.apply(kinds.FILE_TRIGGER, "uploads", {labels.RENAMED_FROM: "inbox"}, **SPEC)
        await asyncio.sleep(100)

    assert (all_files(world), ready(world, kinds.FILE_TRIGGER, "uploads")["reason"]) == (paths, "Watching")


@simulated
async def test_a_schedule_does_not_wait_for_an_unrelated_one_that_has_its_former_name(world):
    world.apply(kinds.PIPELINE, "load")
    world.apply(kinds.SCHEDULE, "new", {labels.RENAMED_FROM: "old"}, **EVERY_MINUTE)
    async with world.running(sensors=0):
        await asyncio.sleep(90)
        world.apply(kinds.SCHEDULE, "old", pipeline="load", cron="@yearly")
        world.delete(kinds.SCHEDULE, "new")
        world.apply(kinds.SCHEDULE, "new", {labels.RENAMED_FROM: "old"}, **EVERY_MINUTE)
        await asyncio.sleep(100)

    assert len(times_of(world, "new")) == 3


def stored_now(world):
    return {
        (kind, each["metadata"]["name"]): copy(each["spec"]) for kind in kinds.STORED_KINDS for each in world.all(kind)
    }


async def restore_with(world, older, arriving=()):
    """A backup takes time, so its Ledgers and Reports are older than its Runs."""
    backup = world.back_up_and_destroy()
    for path in arriving:
        world.bucket.put(path)
    for kind, manifest in backup:
        manifest["spec"] = older.get((kind, manifest["metadata"]["name"]), manifest["spec"])
    await world.restore(backup, lambda: 1)
    await asyncio.sleep(200)


@simulated
async def test_an_upstream_run_that_ended_during_the_backup_still_meets_its_partner(world):
    succeed(world)
    for name in ("a", "b", "report"):
        world.apply(kinds.PIPELINE, name)
    upstreams = [{"pipeline": "a"}, {"pipeline": "b"}]
    world.apply(kinds.PIPELINE_TRIGGER, "both", pipeline="report", match="All", upstreams=upstreams)
    world.apply(kinds.SCHEDULE, "once", pipeline="a", once="2027-03-01 09:01")
    async with world.running(sensors=0):
        await asyncio.sleep(58)
        older = stored_now(world)
        await asyncio.sleep(20)
        await restore_with(world, older)
        world.apply(kinds.RUN, "partner", pipeline="b")
        await asyncio.sleep(30)

    assert len(world.runs_of("both")) == 1


@pytest.mark.parametrize(
    "first", [kinds.STORED_KINDS, [kinds.LEDGER], [kinds.REPORT]], ids=["both", "Ledger", "Report"]
)
@simulated
async def test_files_that_ran_during_the_backup_do_not_run_again(world, first):
    inbox(world, poll={"interval": "5s", "backoff": False})
    async with world.running():
        paths = await upload(world, 1)
        older = {key: spec for key, spec in stored_now(world).items() if key[0] in first}
        for name in ("second", "third"):
            world.bucket.put(f"/in/{name}")
            await asyncio.sleep(12)
        await restore_with(world, older)

    assert (all_files(world), len(world.ever_made(kinds.JOB))) == ([*paths, "/in/second", "/in/third"], 3)


@pytest.mark.parametrize("before", ["A", "AB", "ABA"])
@simulated
async def test_content_that_ran_during_the_backup_fires_again_when_it_returns_after_a_change(world, before):
    async def publish(contents):
        for content in contents:
            world.bucket.files["/in/rates"] = Entry("/in/rates", ord(content), 10**18)
            await asyncio.sleep(12)

    inbox(world, poll={"interval": "5s", "backoff": False})
    async with world.running():
        await asyncio.sleep(10)
        older = stored_now(world)
        await publish(before)
        await restore_with(world, older)
        await publish("ABABA"[len(before) :])

    runs = {run["metadata"]["name"]: run["spec"]["event"] for run in world.runs()}.values()
    assert "".join(chr(event["files"][0]["size"]) for event in sorted(runs, key=lambda event: event["time"])) == "ABABA"


@pytest.mark.parametrize("during_backup", [False, True], ids=["it ran before", "it ran during the backup"])
@simulated
async def test_a_file_that_is_deleted_and_returns_after_a_restore_fires_again(world, during_backup):
    inbox(world)
    file = Entry("/in/a", 1, 10**18)
    async with world.running():
        await asyncio.sleep(10)
        older = stored_now(world) if during_backup else {}
        world.bucket.files[file.path] = file
        await asyncio.sleep(100)
        await restore_with(world, older)
        del world.bucket.files[file.path]
        await asyncio.sleep(1800)
        world.bucket.files[file.path] = file
        await asyncio.sleep(600)

    assert all_files(world) == ["/in/a"] * 2


def all_sets(world):
    runs = {run["metadata"]["name"]: run["spec"]["event"] for run in world.runs()}
    return [" ".join(sorted(file["path"] for file in event["files"])) for event in runs.values()]


async def deliver(world, *paths, size=1):
    for path in paths:
        world.bucket.put(path, size)
    await asyncio.sleep(20)


@pytest.mark.parametrize("first", [kinds.STORED_KINDS, [kinds.LEDGER]], ids=["both", "Ledger"])
@pytest.mark.parametrize("reuse", [False, True], ids=["once", "reused"])
@simulated
async def test_a_set_that_ran_during_the_backup_does_not_join_the_next_one(world, first, reuse):
    inbox(world, poll={"interval": "5s"}, match="All", sources=[source("a"), source("b") | {"reuse": reuse}])
    async with world.running():
        await asyncio.sleep(10)
        older = {key: spec for key, spec in stored_now(world).items() if key[0] in first}
        await deliver(world, "/a/1", "/b/1")
        await restore_with(world, older, arriving=["/a/2"])
        await deliver(world, *([] if reuse else ["/b/2"]))
        await asyncio.sleep(200)

    assert all_sets(world) == ["/a/1 /b/1", "/a/2 /b/1" if reuse else "/a/2 /b/2"]


@simulated
async def test_a_correction_that_waits_in_the_backup_does_not_let_another_set_run_again(world):
    halves = [source(name) | {"regex": r"(?P<day>\d+)"} for name in "ab"]
    inbox(world, poll={"interval": "5s", "backoff": False}, match="All", join={"key": ["day"]}, sources=halves)
    async with world.running():
        await deliver(world, "/a/1", "/b/1")
        await deliver(world, "/a/1", size=2)
        older = stored_now(world)
        await deliver(world, "/a/2", "/b/2")
        await restore_with(world, older)

    assert all_sets(world) == ["/a/1 /b/1", "/a/2 /b/2"]


@simulated
async def test_a_sensor_does_not_poll_while_the_operator_cannot_finish_an_edit(world):
    inbox(world)
    async with world.running():
        await asyncio.sleep(100)
        allow = refuse(world, "ledgers", "PUT", "PATCH")
        world.edit(kinds.FILE_TRIGGER, "inbox", sources=[source("in") | {"path": "/in/*.csv"}])
        await deliver(world, "/in/a.csv")
        listings = len(world.bucket.listings)
        await asyncio.sleep(600)
        assert len(world.bucket.listings) == listings
        allow()
        await asyncio.sleep(100)

    assert all_files(world) == ["/in/a.csv"]


@simulated
async def test_an_edit_of_a_path_holds_while_its_connection_is_missing(world):
    inbox(world)
    world.node.fails = lambda _: True
    async with world.running():
        paths = await upload(world, 1)
        world.delete(kinds.CONNECTION, "store")
        world.edit(kinds.FILE_TRIGGER, "inbox", sources=[source("in") | {"path": "/public/"}])
        await asyncio.sleep(10)
        plant(world, "/in/secret")
    async with world.running():  # This applies the Connection again.
        await asyncio.sleep(60)

    assert all_files(world) == paths


# What happens before the backup, for how long in all, and the minutes that have run once a long outage is over.
BEFORE_A_BACKUP = {
    "it has had no Run": ({}, 30, [5, 10, 15, 20, 25]),
    "it was suspended": ({330: True, 930: False}, 940, [5, 20, 25]),
    "its Runs have been pruned": ({}, 800, [5, 10, 15, 20, 25]),
}


@pytest.mark.parametrize(("suspensions", "seconds", "minutes"), BEFORE_A_BACKUP.values(), ids=BEFORE_A_BACKUP)
@simulated
async def test_a_restored_schedule_runs_just_the_times_that_it_missed(world, suspensions, seconds, minutes):
    succeed(world)
    world.apply(kinds.PIPELINE, "load", history={"succeeded": int(bool(suspensions))})
    world.apply(kinds.SCHEDULE, "often", **EVERY_MINUTE | {"cron": "*/5 * * * *"})
    for second, suspend in suspensions.items():
        asyncio.get_running_loop().call_later(second, partial(world.edit, kinds.SCHEDULE, "often", suspend=suspend))
    async with world.running(sensors=0):
        await asyncio.sleep(seconds)
    backup = world.back_up_and_destroy()
    await asyncio.sleep(1520 - seconds)
    async with world.running(sensors=0):
        await world.restore(backup, lambda: 1)
        await asyncio.sleep(100)

    jobs = [job["metadata"]["name"] for job in world.ever_made(kinds.JOB)]
    assert [int(name.split("-")[2][2:4]) for name in sorted(jobs)] == minutes


@pytest.mark.parametrize("upheaval", ["restore", "reset"])
@simulated
async def test_a_schedule_that_has_changed_to_latest_keeps_its_checkpoint_current(world, upheaval):
    world.apply(kinds.PIPELINE, "load")
    world.apply(kinds.SCHEDULE, "often", **EVERY_MINUTE)
    async with world.running(sensors=0):
        await asyncio.sleep(90)
        world.edit(kinds.SCHEDULE, "often", catchUp="Latest")
        await asyncio.sleep(10)
        await (restore_with(world, {}) if upheaval == "restore" else world.onset(resetting.reset, ["often"]))
        await asyncio.sleep(10)
        world.edit(kinds.SCHEDULE, "often", cron="@hourly")
        await asyncio.sleep(10)
        checkpoint = world.get(kinds.LEDGER, "often.checkpoint")["spec"]["checkpoint"]
        assert checkpoint["times"] == world.status(kinds.SCHEDULE, "often")["times"]
        world.delete(kinds.SCHEDULE, "often")
        await asyncio.sleep(10)

    assert not world.get(kinds.LEDGER, "often.checkpoint")


@simulated
async def test_a_checkpoint_of_a_newer_format_is_left_alone(world):
    world.apply(kinds.PIPELINE, "load")
    world.apply(kinds.SCHEDULE, "often", **EVERY_MINUTE)
    async with world.running(sensors=0):
        await asyncio.sleep(10)
        newer = world.server.patch("ledgers", "often.checkpoint", {"spec": {"format": 3}})
        world.edit(kinds.SCHEDULE, "often", cron="*/2 * * * *")
        await asyncio.sleep(120)

    assert (world.get(kinds.LEDGER, "often.checkpoint") is newer, len(world.runs())) == (True, 1)


@simulated
async def test_a_connections_report_of_a_newer_format_is_left_alone(world):
    inbox(world)
    async with world.running():
        await asyncio.sleep(10)
        newer = world.server.patch("reports", "store.sensor", {"spec": {"format": 3}})
        await asyncio.sleep(30)

    assert world.get(kinds.REPORT, "store.sensor") is newer
    assert "Upgrade Onset" in ready(world, kinds.FILE_TRIGGER, "inbox")["message"]


@simulated
async def test_waiting_runs_stay_with_their_renamed_trigger_when_another_takes_its_old_name(world):
    watch(world)
    world.apply(kinds.PIPELINE, "other")
    succeed(world)
    async with world.running():
        paths = await upload(world, 3)
        world.delete(kinds.FILE_TRIGGER, "inbox")
        world.apply(kinds.FILE_TRIGGER, "uploads", {labels.RENAMED_FROM: "inbox"}, **SPEC)
        await asyncio.sleep(10)
        world.apply(kinds.FILE_TRIGGER, "inbox", pipeline="other", sources=[source("elsewhere")])
        await asyncio.sleep(200)
        world.edit(kinds.PIPELINE, "load", suspend=False)
        await asyncio.sleep(30)

    assert [(run["spec"]["pipeline"], run["status"]["phase"]) for run in world.runs()] == [("load", "Succeeded")] * 3
    assert all_files(world) == paths


@simulated
async def test_a_new_schedule_with_the_old_name_of_a_renamed_one_begins_at_its_own_creation(world):
    world.apply(kinds.PIPELINE, "load")
    world.apply(kinds.SCHEDULE, "old", **EVERY_MINUTE)
    async with world.running(sensors=0):
        await asyncio.sleep(90)
        world.delete(kinds.SCHEDULE, "old")
        world.apply(kinds.SCHEDULE, "new", {labels.RENAMED_FROM: "old"}, **EVERY_MINUTE)
        await asyncio.sleep(180)
        world.apply(kinds.SCHEDULE, "old", **EVERY_MINUTE)
        await asyncio.sleep(60)

    assert times_of(world, "old") == ["2027-03-01T09:01:00Z", "2027-03-01T09:05:00Z"]


@simulated
async def test_a_schedule_renamed_to_the_name_of_a_deleted_one_keeps_its_own_pending_times(world):
    world.apply(kinds.SCHEDULE, "old", **EVERY_MINUTE)
    async with world.running(sensors=0):
        await asyncio.sleep(130)
        world.apply(kinds.SCHEDULE, "new", **EVERY_MINUTE)
        for name in ("new", "old"):
            await asyncio.sleep(10)
            world.delete(kinds.SCHEDULE, name)
        world.apply(kinds.SCHEDULE, "new", {labels.RENAMED_FROM: "old"}, **EVERY_MINUTE)
        await asyncio.sleep(1)
        world.apply(kinds.PIPELINE, "load")
        await asyncio.sleep(10)

    assert times_of(world, "new") == ["2027-03-01T09:01:00Z", "2027-03-01T09:02:00Z"]


@simulated
async def test_a_source_that_is_pointed_at_a_missing_connection_stops_taking_its_old_files(world):
    inbox(world)
    async with world.running():
        paths = await upload(world, 1)
        world.edit(kinds.FILE_TRIGGER, "inbox", sources=[source("in") | {"connection": "misspelt"}])
        await asyncio.sleep(10)
        world.bucket.put("/in/later")
        await asyncio.sleep(600)
        assert (all_files(world), world.status(kinds.FILE_TRIGGER, "inbox")["waiting"]) == (paths, 0)
        world.edit(kinds.FILE_TRIGGER, "inbox", sources=[source("in")])
        await asyncio.sleep(60)

    assert all_files(world) == [*paths, "/in/later"]


@simulated
async def test_a_source_that_was_edited_during_the_backup_is_polled_after_the_restore(world):
    inbox(world)
    async with world.running():
        paths = await upload(world, 1)
        older = {key: spec for key, spec in stored_now(world).items() if key[0] is kinds.LEDGER}
        world.edit(kinds.FILE_TRIGGER, "inbox", sources=[source("in") | {"path": "/in/*"}])
        await asyncio.sleep(10)
        world.bucket.put("/in/later")
        await restore_with(world, older | {(kinds.FILE_TRIGGER, "inbox"): SPEC})

    assert all_files(world) == [*paths, "/in/later"]


@simulated
async def test_restored_runs_outlast_their_history_until_a_late_sensor_has_found_their_files(world):
    inbox(world, poll={"interval": "5s", "backoff": False})
    world.edit(kinds.PIPELINE, "load", history={"succeeded": 0})
    async with world.running():
        await asyncio.sleep(10)
        older = stored_now(world)
        for name in ("first", "second"):
            world.bucket.put(f"/in/{name}")
            await asyncio.sleep(12)
    async with world.running(sensors=0):
        await restore_with(world, older)
        await asyncio.sleep(600)
    async with world.running():
        await asyncio.sleep(60)

    assert len(world.ever_made(kinds.JOB)) == 2
