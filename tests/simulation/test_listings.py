"""What listings show over time: sets that are still arriving, files that return, and directories that can't be read."""

import asyncio
from datetime import timedelta

import pytest

from onset.api import kinds
from onset.api.scalars import format_time
from onset.stores import Gap, GapKind
from tests.simulation.scenes import simulated, source, watch
from tests.simulation.world import BEGINNING

DAY = {"regex": r"/(?P<day>\d+)"}


def ready(world):
    condition = world.status(kinds.FILE_TRIGGER, "inbox")["conditions"][0]
    return f"{condition['reason']}: {condition['message']}"


def sets(world):
    return [sorted(file["path"] for file in run["spec"]["event"]["files"]) for run in world.runs_of("inbox")]


def ledger_version(world):
    return [each["metadata"]["resourceVersion"] for kind in kinds.STORED_KINDS for each in world.all(kind)]


def sensor_replicas(world):
    (deployment,) = world.server.objects["deployments"].values()
    return deployment["spec"]["replicas"]


def join_data_with_marker(world, both=None, **spec):
    sources = [source("data") | {"settle": "30s"} | (both or {}), source("done") | (both or {})]
    watch(world, sources=sources, match="All", **spec)


async def upload(world, path, seconds):
    for size in range(seconds // 5):
        world.bucket.put(path, size)
        await asyncio.sleep(5)


@pytest.mark.parametrize("pause", [10, 50, 70, 100, 200, 1000])
@pytest.mark.parametrize("start", [5, 45, 900])
@simulated
async def test_a_marker_never_overtakes_the_files_written_before_it(world, start, pause):
    join_data_with_marker(world)
    async with world.running():
        await asyncio.sleep(start)
        world.bucket.put("/data/1")
        world.bucket.put("/data/2")
        await asyncio.sleep(pause)
        world.bucket.put("/data/3")
        world.bucket.put("/done/1")
        await asyncio.sleep(600)

    assert sets(world) == [["/data/1", "/data/2", "/data/3", "/done/1"]]


@pytest.mark.parametrize(
    "spec",
    [{}, {"join": {"within": "4m"}}, {"poll": {"timeout": "4m"}}],
    ids=["by default", "past join.within", "past poll.timeout"],
)
@simulated
async def test_a_set_waits_for_long_uploads_through_a_restart_and_says_so(world, spec):
    join_data_with_marker(world, **spec)
    async with world.running():
        await asyncio.sleep(5)
        world.bucket.put("/data/1")
        world.bucket.put("/done/1")
        uploads = asyncio.gather(upload(world, "/data/2", 600), upload(world, "/data/3", 1200))
        await asyncio.sleep(900)
        world.processes[1].kill()
        await uploads
        assert ready(world) == (
            "Settling: The set has files from every source. Waiting for files of 'data' to stop changing"
        )
        await asyncio.sleep(70)

    assert sets(world) == [["/data/1", "/data/2", "/data/3", "/done/1"]]


@simulated
async def test_an_upload_for_another_key_holds_no_set(world):
    join_data_with_marker(world, DAY, join={"key": ["day"]})
    async with world.running():
        await asyncio.sleep(5)
        for path in ("/data/1", "/done/1", "/data/2", "/done/2"):
            world.bucket.put(path)
        await upload(world, "/data/2-big", 120)

        assert sets(world) == [["/data/1", "/done/1"]]
        assert "The set for day=2 has" in ready(world)


@simulated
async def test_a_source_that_never_goes_quiet_holds_a_set_for_about_five_minutes(world):
    join_data_with_marker(world)
    async with world.running():
        await asyncio.sleep(5)
        world.bucket.put("/done/1")
        for number in range(48):
            assert number > 36 or not sets(world)
            world.bucket.put(f"/data/{number}")
            await asyncio.sleep(10)

    assert len(sets(world)) == 1


@simulated
async def test_a_backlog_drains_into_sets_through_a_restart(world):
    join_data_with_marker(world)
    paths = [f"/data/{number}{'x' * 500}" for number in range(900)]
    async with world.running():
        await asyncio.sleep(5)
        for path in (*paths, "/done/1"):
            world.bucket.put(path)
        while not sets(world):
            await asyncio.sleep(0.01)
        world.processes[1].kill()
        await asyncio.sleep(120)

    assert sorted(path for path in world.files_of("inbox") if path != "/done/1") == sorted(paths)


@simulated
async def test_the_last_set_before_the_end_is_handed_over(world):
    join_data_with_marker(world, end=format_time(BEGINNING + timedelta(seconds=20)))
    async with world.running():
        await asyncio.sleep(5)
        world.bucket.put("/data/1")
        world.bucket.put("/done/1")
        await asyncio.sleep(60)

    assert (sets(world), ready(world)[:5]) == ([["/data/1", "/done/1"]], "Ended")


@simulated
async def test_quiet_polls_write_nothing_while_a_set_is_incomplete_or_after_it_has_run(world):
    join_data_with_marker(world)
    async with world.running():
        for path in ("/data/1", "/done/1"):
            world.bucket.put(path)
            await asyncio.sleep(60 if path == "/data/1" else 500)
            version, listings = ledger_version(world), len(world.bucket.listings)
            await asyncio.sleep(1500)
            assert ledger_version(world) == version
            assert 0 < len(world.bucket.listings) - listings < 15

    assert len(sets(world)) == 1


@simulated
async def test_a_set_wakes_a_resting_sensor_which_then_rests_again(world):
    join_data_with_marker(world, poll={"mode": "Reschedule", "interval": "1h"})
    world.bucket.put("/data/1")
    world.bucket.put("/done/1")
    async with world.running():
        await asyncio.sleep(15)
    async with world.running(operators=0):
        await asyncio.sleep(60)
    async with world.running(sensors=0):
        await asyncio.sleep(60)
        assert (sensor_replicas(world), sets(world)) == (1, [])
        assert ready(world).endswith("Waiting for one more listing of 'done'")
    async with world.running():
        await asyncio.sleep(60)

    assert (sensor_replicas(world), sets(world)) == (0, [["/data/1", "/done/1"]])


def with_gaps(world):
    """Makes the bucket report the gaps in the returned list, and leave out the files under them."""
    gaps, scan = [], world.bucket.scan

    def scan_with_gaps(password):
        yield from gaps
        hidden = tuple(f"{gap.path}/" for gap in gaps)
        for chunk in scan(password):
            yield [entry for entry in chunk if not entry.path.startswith(hidden)]

    world.bucket.scan = scan_with_gaps
    return gaps


def locked(path):
    return Gap(GapKind.UNREADABLE, path, f"{path} can't be read: Permission denied.")


def watch_tree(world, fields=None, **spec):
    watch(world, sources=[source("in") | {"path": "/in/**"} | (fields or {})], poll={"backoff": False}, **spec)


@pytest.mark.parametrize(
    ("count", "seconds", "missing"),
    [(1, 60, False), (120, 3600, False), (1, 600, True)],
    ids=["missed once", "a mass loss", "the directory is missing"],
)
@simulated
async def test_files_that_return_changed_are_created_even_if_the_sensor_restarts_as_they_settle(
    world, count, seconds, missing
):
    gaps, paths = with_gaps(world), [f"/in/{number}" for number in range(count)]
    watch_tree(world, {"changes": ["Created"], "settle": "30s"}, runPer="Batch")
    for path in paths:
        world.bucket.put(path)
    async with world.running():
        await asyncio.sleep(50)
        world.bucket.files.clear()
        gaps[:] = [Gap(GapKind.MISSING, "/in", "The directory /in doesn't exist.")] if missing else []
        await asyncio.sleep(seconds)
        gaps.clear()
        for path in paths:
            world.bucket.put(path, size=2)
        while not world.status(kinds.FILE_TRIGGER, "inbox")["sources"][0]["settling"]:
            await asyncio.sleep(1)
        world.processes[1].kill()
        await asyncio.sleep(300)

    assert world.files_of("inbox") == sorted(paths * 2)


LINKS = [Gap(GapKind.PASSED_OVER, f"/in/link-{number}", "The symlink leads nowhere.") for number in range(1000)]
OTHER_GAPS = {
    "none": ([], 2),
    "very many broken links": (LINKS, 2),
    "too many unreadable directories to tell": ([locked(f"/in/other-{number}") for number in range(1000)], 1),
}


@pytest.mark.parametrize(("others", "times"), OTHER_GAPS.values(), ids=OTHER_GAPS)
@pytest.mark.parametrize("delay", [0, 300], ids=["deleted at once", "deleted later"])
@simulated
async def test_a_directory_that_becomes_unreadable_hides_only_its_own_files(world, delay, others, times):
    gaps = with_gaps(world)
    gaps.append(locked("/in/lost+found"))
    watch_tree(world)
    world.bucket.put("/in/private/a")
    world.bucket.put("/in/b")
    async with world.running():
        await asyncio.sleep(30)
        gaps += [*others, locked("/in/private")]
        await asyncio.sleep(delay)
        deleted = world.bucket.files.pop("/in/b")
        for _ in range(4):
            await asyncio.sleep(60)
            world.processes[1].kill()
        version = ledger_version(world)
        await asyncio.sleep(300)
        assert ledger_version(world) == version
        world.bucket.files["/in/b"] = deleted
        await asyncio.sleep(120)
        del gaps[1:]
        await asyncio.sleep(120)

    assert world.files_of("inbox") == ["/in/b"] * times + ["/in/private/a"]


@simulated
async def test_a_file_put_back_beside_lost_and_found_fires_again(world):
    with_gaps(world).append(locked("/in/lost+found"))
    watch_tree(world)
    world.bucket.put("/in/a")
    async with world.running():
        await asyncio.sleep(30)
        deleted = world.bucket.files.pop("/in/a")
        await asyncio.sleep(120)
        world.bucket.files["/in/a"] = deleted
        await asyncio.sleep(60)

    assert world.files_of("inbox") == ["/in/a", "/in/a"]


@pytest.mark.parametrize(("remedy", "fired"), [("unlock", ["/in/private/a"]), ("ignore", [])])
@simulated
async def test_a_trigger_does_not_end_over_an_unreadable_directory(world, remedy, fired):
    gaps = with_gaps(world)
    gaps.append(locked("/in/private"))
    watch_tree(world, end=format_time(BEGINNING + timedelta(seconds=100)))
    world.bucket.put("/in/private/a")
    async with world.running():
        await asyncio.sleep(600)
        assert "It can't end until all of source 'in' has been listed. /in/private can't be read" in ready(world)
        if remedy == "unlock":
            gaps.clear()
        else:
            world.edit(kinds.FILE_TRIGGER, "inbox", sources=[source("in") | {"path": "/in/**", "ignore": ["private"]}])
        await asyncio.sleep(120)

    assert (world.files_of("inbox"), ready(world)[:5]) == (fired, "Ended")


@pytest.mark.parametrize(
    ("path", "words"),
    [("/in/" + "a" * 8189, "is longer than 8,192 bytes"), ("/in" + "/a" * 1025, "is more than 1,024 directories deep")],
    ids=["long", "deep"],
)
@simulated
async def test_a_file_whose_path_is_past_the_limits_does_not_fire_and_the_status_names_it(world, path, words):
    watch(world, sources=[source("in") | {"path": "/in/**"}])
    async with world.running():
        await asyncio.sleep(5)
        world.bucket.put(path)
        world.bucket.put("/in/short")
        await asyncio.sleep(600)

    assert sets(world) == [["/in/short"]]
    (status,) = world.status(kinds.FILE_TRIGGER, "inbox")["sources"]
    assert status["error"].startswith(f"The path '{path[:100]}")
    assert status["error"].endswith(f"{words}, so the file can't fire.")
