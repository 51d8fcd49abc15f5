"""Batches, and releasing or dismissing the sets that wait."""

import asyncio

import pytest

from onset.api import kinds
from onset.cli import sets
from onset.explain.errors import CommandError
from onset.rules.triggers import waiting
from tests.simulation.scenes import loading, send, sets_of, simulated, source, state_of

KEYED = {"regex": r"/(?P<customer>[a-z]+)\d+$"}
UPLOADS = source("in") | KEYED
QUICK = {"interval": "5s", "backoff": False}


@pytest.fixture(params=["in the Ledger", "in pages"])
def _wherever_they_wait(request, monkeypatch):
    if request.param == "in pages":
        monkeypatch.setattr(waiting, "_INLINE_BYTES_OF_SETS", 0)


pytestmark = pytest.mark.usefixtures("_wherever_they_wait")


@simulated
async def test_each_customer_and_burst_gets_one_run(world):
    loading(world, UPLOADS, poll=QUICK, batch={"quiet": "30s", "key": ["customer"]})
    async with world.running():
        await send(world, "/in/a1", "/in/b1", then=20)
        for number in (2, 3, 4):
            await send(world, f"/in/a{number}", then=20)
        assert sets_of(world) == [["b1"]]
        assert state_of(world).startswith("Batching: The batch for customer=a has 4 files. It ends after 30s without")
        await asyncio.sleep(40)
        await send(world, "/in/a5", then=60)
    assert sets_of(world) == [["b1"], ["a1", "a2", "a3", "a4"], ["a5"]]
    assert [run["spec"]["event"]["key"] for run in world.runs()] == [{"customer": name} for name in "baa"]


@simulated
async def test_a_batch_ends_at_max_files_and_at_max_wait(world):
    loading(world, UPLOADS, poll=QUICK, batch={"quiet": "30s", "maxFiles": 10, "maxWait": "100s"})
    async with world.running():
        await send(world, *(f"/in/a{n:02}" for n in range(23)), then=15)
        assert list(map(len, sets_of(world))) == [10, 10]
        for number in range(6):
            await send(world, f"/in/b{number}", then=19)
    assert list(map(len, sets_of(world))) == [10, 10, 8]


@pytest.mark.parametrize("mode", ["Poke", "Reschedule"])
@simulated
async def test_a_slow_poll_neither_ends_a_batch_nor_delays_it(world, mode):
    world.bucket.put("/in/a1")
    loading(world, UPLOADS, poll={"interval": "1h", "mode": mode}, batch={"quiet": "30s"})
    async with world.running():
        await asyncio.sleep(25)
        await send(world, "/in/a2", then=75)
        assert sets_of(world) == [["a1", "a2"]]
        listings = len(world.bucket.listings)
        await asyncio.sleep(600)
    assert len(world.bucket.listings) == listings <= 4


@simulated
async def test_neither_an_outage_nor_a_growing_file_is_quiet(world):
    loading(
        world, UPLOADS | {"settle": "10s"}, poll=QUICK, batch={"quiet": "30s", "maxWait": "1h", "key": ["customer"]}
    )
    async with world.running():
        await send(world, "/in/a1", "/in/b1", then=30)
        world.bucket.down = True
        await send(world, "/in/a2", then=300)
        world.bucket.down = False
        assert not world.runs()
        for _ in range(20):
            await send(world, "/in/a2", then=4)
        assert sets_of(world) == [["b1"]]
        await asyncio.sleep(70)
    assert sets_of(world) == [["b1"], ["a1", "a2"]]


@simulated
async def test_a_batch_has_only_the_newest_version_of_a_file(world):
    loading(world, UPLOADS, poll=QUICK, batch={})
    async with world.running():
        await send(world, "/in/a1", then=20)
        await send(world, "/in/a1", then=60)
    (file,) = world.runs()[0]["spec"]["event"]["files"]
    assert file["version"] == world.bucket.files["/in/a1"].version
    assert world.status(kinds.FILE_TRIGGER, "inbox")["skipped"] == 1


@simulated
async def test_thousands_of_files_and_hundreds_of_open_batches_hold_up_no_other(world):
    loading(world, UPLOADS, poll=QUICK, batch={"quiet": "1h", "key": ["customer"]})
    names = [first + second for first in "abcdefghijklmnopqrstuvwxy" for second in "abcdefghijkl"]
    async with world.running():
        await send(world, *(f"/in/{name}1" for name in names), then=20)
        await send(world, *(f"/in/z{n}" for n in range(3000)), then=60)
    files = [name for run in sets_of(world) for name in run]
    assert len(set(files)) == len(files) == 3000
    assert world.status(kinds.FILE_TRIGGER, "inbox")["openBatches"] == 300


def waiting_for_partners(world, form):
    if form == "batch":
        loading(world, UPLOADS, poll=QUICK, batch={"quiet": "1h", "key": ["customer"]})
    else:
        other = {
            "parameters": [{"name": "p", "from": "file.name", "source": "done"}],
            "declared": [{"name": "p", "default": "none"}],
        }
        loading(world, UPLOADS, source("done") | KEYED, poll=QUICK, match="All", join={"key": ["customer"]}, **other)


@pytest.mark.parametrize("form", ["batch", "join"])
@simulated
async def test_release_and_dismiss_reach_their_sets_once_also_when_the_operator_is_away(world, form):
    waiting_for_partners(world, form)
    async with world.running():
        await send(world, "/in/a1", "/in/a2", "/in/b1", "/in/c1", then=30)
        with pytest.raises(CommandError, match="has no key 'custmer'; did you mean"):
            await world.onset(sets.release, "inbox", {"custmer": "a"}, None)
        with pytest.raises(CommandError, match="has no such set waiting"):
            await world.onset(sets.dismiss, ["inbox"], {"customer": "d"}, None)
        world.processes[0].link.freeze(60)
        await world.onset(sets.release, "inbox", {"customer": "a"}, None)
        await world.onset(sets.dismiss, ["filetrigger/inbox"], {"customer": "b"}, None)
        await asyncio.sleep(150)
        await send(world, "/in/a3", "/in/b2", then=30)
        world.processes[0].kill()
        await asyncio.sleep(100)
    (run,), status = world.runs(), world.status(kinds.FILE_TRIGGER, "inbox")
    assert (sets_of(world), run["status"]["phase"]) == ([["a1", "a2"]], "Succeeded")
    assert (status["waiting"], status["skipped"]) == (3, 1)
    assert status["lastSkip"] == "Dropped '/in/b1' of in: its set was dismissed"
    if form == "join":
        assert (run["spec"]["event"]["missing"], run["status"]["parameters"]) == (["done"], {"p": "none"})


@simulated
async def test_a_release_waits_for_its_pipeline_and_a_dismissal_spares_a_complete_set(world):
    waiting_for_partners(world, "join")
    async with world.running():
        await send(world, "/in/a1", "/in/b1", then=30)
        world.delete(kinds.PIPELINE, "inbox")
        await send(world, "/in/c1", "/done/c1", then=30)
        await world.onset(sets.release, "inbox", {"customer": "a"}, None)
        await world.onset(sets.dismiss, ["inbox"], {}, None)
        await asyncio.sleep(60)
        world.apply(kinds.PIPELINE, "inbox", parameters=[{"name": "p", "default": ""}])
        await asyncio.sleep(60)
    assert sorted(sets_of(world)) == [["a1"], ["c1", "c1"]]
    assert world.status(kinds.FILE_TRIGGER, "inbox")["skipped"] == 1


@simulated
async def test_a_join_of_upstreams_can_be_released(world):
    world.node.fails = lambda job: False
    for name in ("one", "two", "report"):
        world.apply(kinds.PIPELINE, name)
    world.apply(
        kinds.PIPELINE_TRIGGER,
        "both",
        pipeline="report",
        match="All",
        upstreams=[{"pipeline": "one"}, {"pipeline": "two"}],
    )
    async with world.running():
        await asyncio.sleep(30)
        world.apply(kinds.RUN, "first", pipeline="one")
        await asyncio.sleep(30)
        await world.onset(sets.release, "both", {}, None)
        await asyncio.sleep(30)
    (run,) = world.runs_of("both")
    assert ([each["run"] for each in run["spec"]["event"]["upstreams"]], run["spec"]["event"]["missing"]) == (
        ["first"],
        ["two"],
    )


@simulated
async def test_an_unreadable_directory_is_not_quiet(world):
    loading(world, UPLOADS, poll=QUICK, batch={"quiet": "30s", "maxWait": "1h"})
    async with world.running():
        await send(world, "/in/a0", then=15)
        world.bucket.unreadable.add("/in/")
        for number in range(1, 6):
            await send(world, f"/in/a{number}", then=10)
        world.bucket.unreadable.clear()
        await asyncio.sleep(100)
    assert sets_of(world) == [[f"a{number}" for number in range(6)]]


@simulated
async def test_a_dismissal_that_is_carried_out_late_spares_what_arrived_after_it(world):
    loading(world, UPLOADS, poll=QUICK, batch={"quiet": "60s"})
    async with world.running():
        await send(world, "/in/bad1", then=30)
    async with world.running(operators=0):
        await world.onset(sets.dismiss, ["inbox"], {}, None)
        await send(world, "/in/good1", then=30)
    async with world.running():
        await asyncio.sleep(200)
    assert sets_of(world) == [["good1"]]
