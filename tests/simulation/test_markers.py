"""A marker hands its whole set to one Run."""

import asyncio

import pytest

from onset.actions.start import GivenEvent
from onset.api import kinds
from onset.cli import starting
from onset.explain.errors import CommandError
from tests.simulation.scenes import loading, send, sets_of, simulated, source, state_of

BANK = source("in") | {"path": "/in/*.done", "regex": r"_(?P<day>\d+)", "covers": ["*_$(day).csv"]}
QUICK = {"interval": "5s", "backoff": False}


def statuses(world):
    return [(run["status"]["phase"], run["status"].get("failure")) for run in world.runs_of("inbox")]


def run_marker(world, path, values=None):
    return world.onset(starting.run_trigger, "inbox", values or {}, GivenEvent(files=[path]), starting.StartOptions())


@simulated
async def test_a_run_gets_the_settled_set_and_the_values_of_its_marker(world):
    name = {"parameters": [{"name": "name", "from": "file.name"}], "declared": [{"name": "name"}]}
    loading(world, BANK | {"settle": "30s"}, poll=QUICK, **name)
    async with world.running():
        await send(world, "/in/a_1.csv", "/in/a_2.csv", then=100)
        assert state_of(world) == "AwaitingMarker: Waiting for a marker to hand over 2 files: '/in/a_1.csv' and others"
        await send(world, "/in/all_1.done")
        for _ in range(5):
            await send(world, "/in/b_1.csv", then=20)
            assert not world.runs()
        await asyncio.sleep(60)
    (run,) = world.runs()
    assert sets_of(world) == [["a_1.csv", "b_1.csv", "all_1.done"]]
    assert [file.get("marker") for file in run["spec"]["event"]["files"]] == [None, None, True]
    assert run["spec"]["event"]["files"][1]["version"] == world.bucket.files["/in/b_1.csv"].version
    assert run["status"]["parameters"] == {"name": "all_1.done", "triggerfile": "s3://files/in/all_1.done"}
    assert world.status(kinds.FILE_TRIGGER, "inbox")["sources"][0]["awaitingMarkerPaths"] == ["/in/a_2.csv"]


@simulated
async def test_a_marker_that_is_sent_again_hands_over_the_set_as_it_is_and_closes_the_failure(world):
    loading(world, BANK, poll=QUICK)
    async with world.running():
        world.node.fails = lambda job: True
        await send(world, "/in/a_1.csv", "/in/b_1.csv", "/in/wrong_1.csv", "/in/all_1.done", then=60)
        assert statuses(world) == [("Failed", "Open")]
        world.node.fails = lambda job: False
        del world.bucket.files["/in/wrong_1.csv"]
        await send(world, "/in/b_1.csv", then=60)
        assert state_of(world).startswith("AwaitingMarker")
        await send(world, "/in/all_1.done", then=60)
    assert sets_of(world)[1:] == [["a_1.csv", "b_1.csv", "all_1.done"]]
    assert statuses(world) == [("Failed", "Superseded"), ("Succeeded", None)]
    assert state_of(world).startswith("Watching")


@simulated
async def test_a_late_file_shows_until_a_run_that_was_asked_for_has_had_it(world):
    loading(world, BANK | {"settle": "10s"})
    async with world.running():
        await send(world, "/in/a_1.csv", "/in/all_1.done", then=200)
        await send(world, "/in/late_1.csv", then=600)
        assert "'/in/late_1.csv'" in state_of(world)
        with pytest.raises(CommandError, match="has no file '/in/all_2"):
            await run_marker(world, "/in/all_2.done")
        with pytest.raises(CommandError, match="don't work with a marker"):
            await run_marker(world, "/in/all_1.done", {"day": "2"})
        assert await run_marker(world, "s3://files/in/all_1.done") == 0
        assert len(world.runs()) == 2
        for process in world.processes:
            process.kill()
        await asyncio.sleep(600)
    assert sets_of(world) == [["a_1.csv", "all_1.done"], ["a_1.csv", "late_1.csv", "all_1.done"]]
    assert state_of(world).startswith("Watching")


@pytest.mark.parametrize(("count", "reason"), [(0, "MissingValue"), (9000, "EventTooLarge")])
@simulated
async def test_a_marker_without_a_usable_set_is_an_open_failure_that_no_rerun_loads(world, count, reason):
    loading(world, BANK, poll=QUICK)
    async with world.running():
        await send(world, *(f"/in/{n}_1.csv" for n in range(count)), "/in/all_1.done", then=60)
        assert await world.rerun_failed("inbox") == 1
    (run,) = world.runs()
    assert (run["status"]["reason"], run["status"]["failure"], world.ever_made(kinds.JOB)) == (reason, "Open", [])


@simulated
async def test_each_part_of_a_large_set_has_the_marker(world):
    loading(world, BANK, poll=QUICK)
    async with world.running():
        await send(world, *(f"/in/{n}_1.csv" for n in range(2500)), "/in/all_1.done", then=60)
    parts = sets_of(world)
    assert len(parts) > 2 and {part[-1] for part in parts} == {"all_1.done"}
    assert sorted(name for part in parts for name in part[:-1]) == sorted(f"{n}_1.csv" for n in range(2500))
    assert set(statuses(world)) == {("Succeeded", None)}


@simulated
async def test_a_set_waits_while_a_directory_that_it_reaches_is_unreadable(world):
    loading(world, source("in") | {"path": "/in/*/_SUCCESS", "covers": ["**/*.parquet"]}, poll=QUICK)
    world.bucket.unreadable.add("/in/a/eu")
    async with world.running():
        await send(
            world,
            *(f"/in/{job}/{name}" for job in "ab" for name in ("eu/1.parquet", "2.parquet", "_SUCCESS")),
            then=100,
        )
        assert len(world.runs()) == 1
        world.bucket.unreadable.clear()
        await asyncio.sleep(30)
    assert sets_of(world) == [["2.parquet", "1.parquet", "_SUCCESS"]] * 2


@simulated
async def test_more_markers_than_one_listing_gathers_for_all_get_their_sets(world):
    loading(world, BANK, poll=QUICK)
    async with world.running():
        await send(
            world, *(f"/in/{name}" for day in range(130) for name in (f"a_{day}.csv", f"all_{day}.done")), then=100
        )
    assert sorted(sets_of(world)) == sorted([f"a_{day}.csv", f"all_{day}.done"] for day in range(130))


@simulated
async def test_a_batch_of_markers_has_a_file_that_two_of_them_cover_once(world):
    loading(world, BANK, poll=QUICK, batch={"quiet": "10s"})
    async with world.running():
        await send(world, "/in/a_1.csv", "/in/x_1.done", "/in/y_1.done", then=60)
    assert sets_of(world) == [["x_1.done", "a_1.csv", "y_1.done"]]
    assert statuses(world) == [("Succeeded", None)]


@pytest.mark.parametrize(
    ("count", "unreadable"), [(101, {"/in/lost+found/"}), (650, set())], ids=["unreadable", "no room"]
)
@simulated
async def test_many_markers_that_must_wait_cause_no_endless_listings(world, count, unreadable):
    loading(world, BANK | {"covers": ["**/*_$(day).csv"]}, poll={"interval": "5m", "backoff": False})
    async with world.running():
        await asyncio.sleep(30)
    world.bucket.unreadable = unreadable
    await send(world, *(f"/in/a_{day}.{ending}" for day in range(count) for ending in ("csv", "done")))
    async with world.running(operators=0):
        for _ in range(100):
            await asyncio.sleep(0.05)
            assert len(world.bucket.listings) < 15
