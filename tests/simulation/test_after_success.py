"""Which files afterSuccess takes, and when."""

import asyncio
from unittest.mock import patch

import pytest

from onset.api import kinds, labels, limits
from onset.cli import sets
from onset.controllers.context import Context
from onset.rules.files import configuring
from onset.rules.files.entry import Entry
from tests.simulation.apiserver import copy
from tests.simulation.records import few_failures_as_runs
from tests.simulation.scenes import loading, send, sets_of, simulated, source, state_of
from tests.simulation.world import TEMPLATE

ARCHIVED = source("in") | {"afterSuccess": {"moveTo": "/archive/"}}
DELETED = source("in") | {"afterSuccess": {"delete": True}}
BANK = source("in") | {
    "path": "/in/*.done",
    "regex": r"_(?P<day>\d+)",
    "covers": ["**/*_$(day).csv"],
    "afterSuccess": {"moveTo": "/archive/$(day)/"},
}
QUICK = {"interval": "5s", "backoff": False}


def files(world):
    return sorted(world.bucket.files)


def progress(world, trigger="inbox"):
    return [run["status"].get("afterSuccess", {}).get("store") for run in world.runs_of(trigger)]


@simulated
async def test_a_set_moves_with_its_marker_last(world):
    loading(world, BANK, poll=QUICK)
    async with world.running():
        await send(world, "/in/z_1.csv", "/in/eu/b_1.csv", "/in/a_2.csv", "/in/all_1.done", then=90)
    moved = ["/archive/1/eu/b_1.csv", "/archive/1/z_1.csv", "/archive/1/all_1.done"]
    assert [to for _, _, to in world.bucket.removals] == moved
    assert progress(world) == [{"state": "Done"}]
    assert "afterSuccess" not in world.status(kinds.FILE_TRIGGER, "inbox")
    assert len(world.all(kinds.JOB)) == 1 and "handed" not in world.get(kinds.LEDGER, "inbox.files")["spec"]["trigger"]


@simulated
async def test_a_failed_runs_file_stays_until_its_rerun_succeeds(world):
    loading(world, DELETED, poll=QUICK)
    async with world.running():
        world.node.fails = lambda job: True
        await send(world, "/in/a", then=100)
        await world.rerun_failed("inbox")
        await asyncio.sleep(300)
        assert files(world) == ["/in/a"]
        world.node.fails = lambda job: False
        await world.rerun_failed("inbox")
        await asyncio.sleep(60)
    assert files(world) == []


@pytest.mark.parametrize("claim", ["an ignored file", "another version", "no version", "a restored success"])
@simulated
async def test_creating_a_run_gives_no_right_to_delete(world, claim):
    world.bucket.files["/in/old"] = old = Entry("/in/old", 1, 0)
    loading(world, DELETED, poll=QUICK)
    async with world.running():
        world.node.fails = lambda job: job["metadata"]["name"] != "forged"
        await send(world, "/in/failed", then=60)
        world.edit(kinds.FILE_TRIGGER, "inbox", suspend=claim == "another version")
        await send(world, *(["/in/failed"] if claim == "another version" else []), then=10)
        entry = old if claim == "an ignored file" else world.bucket.files["/in/failed"]
        file = {"source": "in", "path": entry.path} | ({} if claim == "no version" else {"version": entry.version})
        event = {"trigger": {"kind": "FileTrigger", "name": "inbox"}, "files": [file]}
        metadata = {"name": "forged", "namespace": world.name}
        if claim == "a restored success":
            status = '{"phase":"Succeeded","afterSuccess":{"store":{"state":"Pending"}}}'
            outcome = f'{{"run":"forged","uid":"1","status":{status}}}'
            metadata |= {"labels": {labels.RESTORE_NAME: "x"}, "annotations": {labels.OUTCOME: outcome}}
        world.server.create("runs", copy(kinds.RUN.manifest(metadata, spec={"pipeline": "inbox", "event": event})))
        await asyncio.sleep(200)
    status = world.status(kinds.RUN, "forged")
    assert (status["phase"], files(world)) == ("Succeeded", ["/in/failed", "/in/old"])
    assert "Pending" not in str(status.get("afterSuccess"))


@simulated
async def test_a_newer_version_is_left_to_fire(world):
    loading(world, ARCHIVED, poll={"interval": "5m", "backoff": False})
    world.node.seconds = lambda job: 60
    world.bucket.put("/in/a")
    async with world.running():
        await asyncio.sleep(40)
        await send(world, "/in/a", then=100)
        assert (files(world), progress(world)[0]["message"]) == (
            ["/in/a"],
            "1 file changed after the Run, and stayed at the source",
        )
        await asyncio.sleep(400)
    assert (files(world), len(world.runs())) == (["/archive/a"], 2)


@simulated
async def test_a_set_stays_whole_for_a_marker_that_is_sent_again_at_the_last_moment(world):
    loading(world, BANK, poll={"interval": "5m", "backoff": False})
    start = world.node._remove_files

    def send_again_and_start(job):
        world.node._remove_files = start
        world.bucket.put("/in/all_1.done")
        start(job)

    world.node._remove_files = send_again_and_start
    for path in ("/in/a_1.csv", "/in/b_1.csv", "/in/all_1.done"):
        world.bucket.put(path)
    async with world.running():
        await asyncio.sleep(100)
        assert (world.bucket.removals, progress(world)[0]["state"]) == ([], "Left")
        await asyncio.sleep(400)
    assert len(world.runs()[1]["spec"]["event"]["files"]) == len(world.bucket.removals) == 3


@pytest.mark.parametrize("other", ["polls slowly", "is suspended", "has failed", "awaits a partner", "awaits a marker"])
@simulated
async def test_a_file_stays_for_another_trigger(world, other):
    loading(world, DELETED | {"path": "/in/*.csv"}, poll=QUICK)
    watching = {
        "awaits a partner": [source("in") | {"path": "/in/*.csv"}, source("done") | {"path": "/in/*.done"}],
        "awaits a marker": [source("in") | {"path": "/in/*.done", "covers": ["*.csv"]}],
    }.get(other, [source("in") | {"path": "/in/**/*.csv", "settle": "100s"}])
    poll = {"interval": "1h"} if other == "polls slowly" else QUICK
    loading(world, *watching, name="other", poll=poll, match="All" if other == "awaits a partner" else "Any")
    async with world.running():
        await asyncio.sleep(30)
        world.edit(kinds.FILE_TRIGGER, "other", suspend=other == "is suspended")
        world.node.fails = lambda job: other == "has failed" and job["metadata"]["name"].startswith("other")
        await send(world, "/in/a.csv", then=90 if other == "polls slowly" else 400)
        assert files(world) == ["/in/a.csv"]
        assert "other" in world.status(kinds.FILE_TRIGGER, "inbox")["afterSuccess"]["message"]
        world.node.fails = lambda job: False
        world.edit(kinds.FILE_TRIGGER, "other", suspend=False)
        await world.rerun_failed("other")
        await send(world, "/in/all.done", then=300)
    ((removed_at, _, _),) = world.bucket.removals
    last = world.runs_of("other")[-1]["status"]
    assert last["phase"] == "Succeeded" and last["completionTime"] < removed_at.isoformat()


@simulated
async def test_a_steady_stream_for_another_trigger_holds_no_file_for_long(world):
    loading(world, DELETED, poll=QUICK)
    loading(world, source("in") | {"settle": "30s"}, name="other", poll=QUICK)
    async with world.running():
        for number in range(40):
            await send(world, f"/in/{number:02}", then=9)
    assert "/in/25" < files(world)[0] < "/in/38"


@simulated
async def test_a_split_set_moves_when_every_part_has_succeeded(world):
    loading(world, BANK, poll=QUICK)
    world.edit(kinds.PIPELINE, "inbox", history={"succeeded": 0})
    async with world.running():
        failures = iter([False, True])
        world.node.fails = lambda job: next(failures, False)
        await send(world, *(f"/in/{n}_1.csv" for n in range(2500)), "/in/all_1.done", then=600)
        assert world.bucket.removals == []
        assert "of its set hasn't succeeded yet" in world.status(kinds.FILE_TRIGGER, "inbox")["afterSuccess"]["message"]
        await world.rerun_failed("inbox")
        await asyncio.sleep(600)
    assert len(world.bucket.removals) == 2501 and world.bucket.removals[-1][2] == "/archive/1/all_1.done"
    assert [run["status"]["phase"] for run in world.all(kinds.RUN)] == ["Failed"]


@simulated
async def test_a_read_only_account_shows_is_retried_and_can_be_given_up(world):
    loading(world, ARCHIVED, poll=QUICK)
    world.edit(kinds.PIPELINE, "inbox", history={"succeeded": 0})
    world.bucket.read_only = True
    async with world.running():
        await send(world, "/in/a", "/in/b", then=3600)
        assert state_of(world).startswith("AfterSuccessFailed: afterSuccess is failing for 2 Runs. Run inbox-")
        assert "The account may not remove /in/" in state_of(world)
        assert len(world.ever_made(kinds.JOB)) < 2 + 2 * 12
        await world.onset(sets.dismiss, [world.runs()[sets_of(world).index(["a"])]["metadata"]["name"]], {}, None)
        await asyncio.sleep(30)
        world.bucket.read_only = False
        await asyncio.sleep(1000)
    assert (files(world), world.all(kinds.RUN)) == (["/archive/b", "/in/a"], [])
    assert state_of(world).startswith("Watching")


@pytest.mark.parametrize("edit", ["afterSuccess is added", "afterSuccess is removed", "the store is another"])
@simulated
async def test_an_edit_during_the_run_deletes_nothing(world, edit):
    loading(world, source("in") if edit == "afterSuccess is added" else DELETED, poll=QUICK)
    world.node.seconds = lambda job: 60
    async with world.running():
        await send(world, "/in/a", then=40)
        if edit == "the store is another":
            world.edit(kinds.CONNECTION, "store", s3={"bucket": "other"})
        else:
            world.edit(
                kinds.FILE_TRIGGER, "inbox", sources=[DELETED if edit == "afterSuccess is added" else source("in")]
            )
        await asyncio.sleep(200)
    assert (files(world), [run["status"]["phase"] for run in world.runs()]) == (["/in/a"], ["Succeeded"])


@simulated
async def test_files_wait_at_the_limit_and_none_is_forgotten(world, monkeypatch):
    monkeypatch.setattr(limits, "FILES_BEFORE_AFTER_SUCCESS", 3)
    loading(world, DELETED, poll=QUICK)
    world.bucket.read_only = True
    async with world.running():
        for number in range(8):
            await send(world, f"/in/{number}", then=20)
        assert len(world.runs()) == 3 and "and new files wait" in state_of(world)
        world.bucket.read_only = False
        await asyncio.sleep(600)
    assert (files(world), len(world.runs())) == ([], 8)


@simulated
async def test_past_its_limit_the_ledger_forgets_only_the_oldest_failed_files(world, monkeypatch):
    monkeypatch.setattr(limits, "FILES_BEFORE_AFTER_SUCCESS", 2)
    monkeypatch.setattr(limits, "HANDED_FILES", 3)
    loading(world, DELETED, poll=QUICK)
    seconds = iter([400])
    world.node.seconds = lambda job: next(seconds, 1)
    async with world.running():
        await send(world, "/in/slow", then=30)
        world.node.fails = lambda job: True
        for number in range(4):
            await send(world, f"/in/{number}", then=30)
        world.node.fails = lambda job: False
        await asyncio.sleep(400)
        await world.rerun_failed("inbox")
        await asyncio.sleep(100)
    assert files(world) == ["/in/0", "/in/1"]


@simulated
async def test_a_listing_that_could_not_read_the_directory_is_no_proof_that_another_trigger_has_the_file(world):
    loading(world, DELETED, poll=QUICK)
    loading(
        world,
        source("in") | {"path": "/in/**", "settle": "100s"},
        name="other",
        poll={"interval": "10m", "backoff": False},
    )
    world.node.seconds = lambda job: 60
    async with world.running():
        await asyncio.sleep(30)
        await send(world, "/in/a", then=30)
        world.bucket.unreadable.add("/in/")
        await asyncio.sleep(200)
        assert "can't read its directory" in progress(world)[0]["message"]
        world.bucket.unreadable.clear()
        await asyncio.sleep(1500)
    assert (sets_of(world, "other"), files(world)) == ([["a"]], [])


@pytest.mark.parametrize("change", ["none", "dismiss", "remove afterSuccess", "another Run"])
@simulated
async def test_a_job_that_has_not_started_is_called_off_if_its_plan_no_longer_holds(world, change):
    loading(world, DELETED, poll=QUICK)
    start, loop = world.node._remove_files, asyncio.get_running_loop()
    world.node._remove_files = lambda job: loop.call_later(300, start, job)
    async with world.running():
        await send(world, "/in/a", then=100)
        (run,) = world.runs()
        if change == "dismiss":
            await world.onset(sets.dismiss, [run["metadata"]["name"]], {}, None)
        elif change == "another Run":
            world.node.seconds = lambda job: 5000
            world.apply(kinds.RUN, "again", **run["spec"])
        elif change == "remove afterSuccess":
            world.edit(kinds.FILE_TRIGGER, "inbox", sources=[source("in")])
        await asyncio.sleep(700)
    assert files(world) == ([] if change == "none" else ["/in/a"])


@pytest.mark.parametrize("change", ["dismiss", "another moveTo", "no afterSuccess"])
@simulated
async def test_what_a_failed_try_may_have_begun_is_cleared_up_whatever_changes(world, change):
    loading(world, ARCHIVED, poll=QUICK)
    world.bucket.read_only = True
    async with world.running():
        await send(world, "/in/a", then=100)
        assert world.bucket.cleared_up == []
        if change == "dismiss":
            await world.onset(sets.dismiss, [world.runs()[0]["metadata"]["name"]], {}, None)
        else:
            action = {"afterSuccess": {"moveTo": "/other/"}} if change == "another moveTo" else {}
            world.edit(kinds.FILE_TRIGGER, "inbox", sources=[source("in") | action])
        world.bucket.read_only = False
        await asyncio.sleep(300)
    assert world.bucket.cleared_up == [("/in/a", "/archive/a")]
    assert (files(world), progress(world)[0]["state"]) == (
        (["/other/a"], "Done") if change == "another moveTo" else (["/in/a"], "Left")
    )
    assert "unfinished" not in progress(world)[0]


@pytest.mark.parametrize("cause", ["an overwritten file", "a backlog of sets", "two triggers that both delete"])
@simulated
async def test_the_limit_causes_no_deadlock(world, monkeypatch, cause):
    monkeypatch.setattr(limits, "FILES_BEFORE_AFTER_SUCCESS", 3)
    monkeypatch.setattr(configuring, "_QUOTA_FOR_SINGLE_FILES", 2)
    loading(world, BANK if cause == "a backlog of sets" else DELETED, poll=QUICK)
    if cause == "two triggers that both delete":
        loading(world, DELETED, name="other", poll=QUICK)
    world.bucket.read_only = True
    async with world.running():
        await send(world, *(f"/in/a_{day}.{ending}" for day in range(8) for ending in ("csv", "done")), then=100)
        await send(world, *(["/in/a_0.csv"] if cause == "an overwritten file" else []), then=30)
        world.bucket.read_only = False
        await asyncio.sleep(900)
    assert [path for path in files(world) if path.startswith("/in/")] == []


@simulated
async def test_a_part_whose_set_was_sent_again_does_not_wait_for_ever(world, monkeypatch):
    monkeypatch.setattr(limits, "FILES_IN_A_RUN", 3)
    loading(world, BANK, poll=QUICK)
    world.edit(kinds.PIPELINE, "inbox", history={"failed": 0})
    async with world.running():
        failures = iter([False, True])
        world.node.fails = lambda job: next(failures, False)
        await send(world, *(f"/in/{n}_1.csv" for n in range(4)), "/in/all_1.done", then=600)
        await send(world, "/in/3_1.csv", "/in/all_1.done", then=600)
    assert len(world.bucket.removals) == 5 and "afterSuccess" not in world.status(kinds.FILE_TRIGGER, "inbox")


@simulated
async def test_files_that_another_trigger_has_no_marker_for_hold_no_other_set(world):
    loading(world, BANK, poll=QUICK)
    loading(world, BANK | {"afterSuccess": None}, name="other", poll=QUICK)
    async with world.running():
        await send(world, *(f"/in/{n}_9.csv" for n in range(30)), "/in/a_1.csv", "/in/all_1.done", then=200)
    assert progress(world) == [{"state": "Done"}]


@simulated
async def test_a_set_stays_for_a_second_marker_that_is_still_settling(world):
    loading(world, BANK | {"settle": "60s"}, poll=QUICK)
    async with world.running():
        await send(world, "/in/a_1.csv", "/in/eu_1.done", then=50)
        await send(world, "/in/us_1.done", then=400)
    assert sets_of(world) == [["a_1.csv", "eu_1.done"], ["a_1.csv", "us_1.done"]]
    assert len(world.bucket.removals) == 3


@simulated
async def test_the_status_counts_the_files_that_an_edit_has_left(world):
    loading(world, DELETED, poll=QUICK, runPer="Batch")
    world.node.seconds = lambda job: 60
    async with world.running():
        await send(world, "/in/a.csv", "/in/b.txt", then=30)
        world.edit(kinds.FILE_TRIGGER, "inbox", sources=[DELETED | {"path": "/in/*.csv"}])
        await asyncio.sleep(100)
    assert files(world) == ["/in/b.txt"]
    assert progress(world) == [
        {"state": "Left", "message": "1 file stayed at the source, because the trigger was edited"}
    ]


@simulated
async def test_a_job_of_that_name_that_is_not_ours_is_waited_for(world):
    loading(world, DELETED, poll=QUICK)
    metadata = {"name": "onset-after-success-store", "namespace": world.name}
    world.server.create("jobs", {"metadata": metadata, "spec": TEMPLATE["spec"] | {"suspend": True}})
    async with world.running():
        await send(world, "/in/a", then=200)
        assert progress(world)[0]["message"] == "An earlier Job onset-after-success-store hasn't gone yet"
        world.delete(kinds.JOB, metadata["name"])
        await asyncio.sleep(100)
    assert files(world) == []


@simulated
async def test_a_compact_open_failure_holds_its_file(world):
    loading(world, DELETED, poll=QUICK)
    loading(world, source("in"), name="other", poll=QUICK)
    world.node.fails = lambda job: job["metadata"]["name"].startswith("other")
    with few_failures_as_runs(world.name):
        async with world.running():
            await send(world, *(f"/in/{n}" for n in range(8)), then=900)
            assert len(files(world)) == 8 and world.all(kinds.RECORD)
            assert any("An open failure of FileTrigger other" in each["message"] for each in progress(world))


@simulated
async def test_earlier_failures_do_not_end_the_wait_for_a_further_marker(world, monkeypatch):
    monkeypatch.setattr(limits, "FILES_BEFORE_AFTER_SUCCESS", 6)
    loading(world, BANK | {"settle": "60s", "afterSuccess": {"delete": True}}, poll=QUICK)
    async with world.running():
        for day in range(5, 9):
            world.node.fails = lambda job: True
            await send(world, f"/in/a_{day}.csv", f"/in/all_{day}.done", then=200)
            world.node.fails = lambda job: False
            await send(world, f"/in/a_{day}.csv", f"/in/all_{day}.done", then=300)
        await send(world, "/in/a_1.csv", "/in/eu_1.done", then=50)
        await send(world, "/in/us_1.done", then=400)
    assert (sets_of(world)[-1], files(world)) == (["a_1.csv", "us_1.done"], [])


@simulated
async def test_a_copy_of_a_failed_event_for_another_pipeline_frees_no_file(world):
    loading(world, DELETED, poll=QUICK)
    loading(world, source("in"), name="other", poll=QUICK)
    world.apply(kinds.PIPELINE, "preview")
    async with world.running():
        world.node.fails = lambda job: job["metadata"]["name"].startswith("other")
        await send(world, "/in/a", then=100)
        (run,) = world.runs_of("other")
        world.apply(kinds.RUN, "try", pipeline="preview", event=run["spec"]["event"])
        await asyncio.sleep(60)
        world.delete(kinds.RUN, "try")
        await asyncio.sleep(300)
    assert (files(world), world.status(kinds.PIPELINE, "other")["openFailures"]) == (["/in/a"], 1)


@pytest.mark.parametrize("restart", [False, True])
@simulated
async def test_what_a_deleted_job_may_have_begun_is_cleared_up(world, restart):
    loading(world, ARCHIVED, poll=QUICK)
    usual, world.node._remove_files = world.node._remove_files, world.node._start
    async with world.running():
        await send(world, "/in/a", then=100)
        if restart:
            world.processes[0].kill()
        await world.onset(sets.dismiss, [world.runs()[0]["metadata"]["name"]], {}, None)
        await asyncio.sleep(90)
        world.node._remove_files = usual
        world.delete(kinds.JOB, "onset-after-success-store")
        await asyncio.sleep(300)
    assert (world.bucket.cleared_up, progress(world)[0]["state"]) == ([("/in/a", "/archive/a")], "Left")


@simulated
async def test_the_next_job_waits_for_the_pod_of_one_that_was_called_off(world):
    loading(world, DELETED, poll=QUICK)
    changes = []

    def note(plural, change, job):
        if plural == "jobs" and job["metadata"]["name"].startswith("onset-after") and change != "MODIFIED":
            changes.append(asyncio.get_running_loop().time())

    world.node._remove_files = lambda job: None
    world.server.listeners.append(note)
    async with world.running():
        await send(world, "/in/a", then=100)
        world.edit(kinds.FILE_TRIGGER, "inbox", sources=[ARCHIVED])
        await asyncio.sleep(40)
    _, deleted, added = changes
    assert added - deleted >= 10


@pytest.mark.parametrize("action", [DELETED, source("in")], ids=["afterSuccess", "none"])
@simulated
async def test_a_volume_with_after_success_is_read_only_for_the_load_and_the_sensor(world, action):
    volume = {"mountPath": "/mnt/in", "source": {"persistentVolumeClaim": {"claimName": "share"}}}
    world.apply(kinds.CONNECTION, "share", volume=volume)
    loading(world, action | {"connection": "share"}, poll=QUICK)
    async with world.running():
        await asyncio.sleep(20)
        event = {"trigger": {"kind": "FileTrigger", "name": "inbox"}, "files": [{"source": "in", "path": "/in/a"}]}
        world.apply(kinds.RUN, "one", pipeline="inbox", event=event)
        await asyncio.sleep(30)

    def is_read_only(kind, name):
        pod = world.get(kind, name)["spec"]["template"]["spec"]
        (claim,) = (each["persistentVolumeClaim"] for each in pod["volumes"] if "persistentVolumeClaim" in each)
        (mount,) = (each for each in pod["containers"][0]["volumeMounts"] if each["mountPath"] == "/mnt/in")
        return {claim.get("readOnly", False), mount.get("readOnly", False)}

    assert is_read_only(kinds.DEPLOYMENT, "onset-sensor-share") == {True}
    assert is_read_only(kinds.JOB, "one") == {action is DELETED}


@simulated
async def test_a_job_whose_connection_is_invalid_for_a_while_has_not_failed(world):
    loading(world, ARCHIVED, poll=QUICK)
    finish, world.node._remove_files = world.node._remove_files, world.node._start
    async with world.running():
        await send(world, "/in/a", then=100)
        with patch.object(Context, "usable_connections", lambda *_: {}):
            world.node._start = lambda job: None
            finish(world.get(kinds.JOB, "onset-after-success-store"))
            await asyncio.sleep(100)
            (status,) = progress(world)
    assert "is invalid" in status["message"] and not {"failures", "unfinished"} & set(status)
