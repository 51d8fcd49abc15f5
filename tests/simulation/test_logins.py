"""How often a sensor asks a server that rejects its login, or that tells it to wait."""

import asyncio
from itertools import pairwise
from types import SimpleNamespace

import pytest

from onset.api import kinds
from onset.stores import LoginRejectedForPath, StoreError
from tests.simulation.scenes import simulated, source, watch

MINUTE, HOUR = 60, 3600


def reason(world, kind=kinds.CONNECTION, name="store"):
    return world.status(kind, name)["conditions"][0]["reason"]


def minutes_between(times):
    return [round((later - earlier).total_seconds() / MINUTE) for earlier, later in pairwise(times)]


def watch_web_server(world, names, **poll):
    """Its bucket rejects the login for one path at a time: for any with a wrong password, and always for a typo."""
    bucket = world.bucket

    def scan(matchers, compare):
        if "typo" in matchers[0].path or bucket.secret["password"] != bucket.password:
            bucket.rejections.append(world.clock())
            raise LoginRejectedForPath(message=f"{matchers[0].path} rejected the login.")
        return bucket.scan(bucket.password)

    bucket.open = lambda secret: SimpleNamespace(scan=scan, close=lambda: None)
    watch(world, sources=[source(name) for name in names], poll={"backoff": False} | poll)


@pytest.mark.parametrize("mode", ["Poke", "Reschedule"])
@pytest.mark.parametrize("names", [["a-typo", "in"], ["in", "z-typo"], ["a-typo", "b-typo", "in"]])
@simulated
async def test_a_mistyped_path_fails_alone_and_is_tried_slowly(world, names, mode):
    watch_web_server(world, names, mode=mode)
    async with world.running():
        await asyncio.sleep(10)
        for number in range(20):
            world.bucket.put(f"/in/{number}")
            await asyncio.sleep(4 * MINUTE)
            assert (len(world.files_of("inbox")), reason(world)) == (number + 1, "Polling")

    assert reason(world, kinds.FILE_TRIGGER, "inbox") == "AccessDenied"
    assert len(world.bucket.rejections) == 3 * (len(names) - 1)


@simulated
async def test_many_mistyped_paths_cannot_keep_a_good_one_locked_out(world):
    watch_web_server(world, ["a-typo", "b-typo", "c-typo", "in"])
    async with world.running():
        await asyncio.sleep(20 * MINUTE)
        for _ in range(30):
            assert reason(world) == "Polling"
            await asyncio.sleep(5 * MINUTE)


@pytest.mark.parametrize(("count", "at_first"), [(1, 1), (2, 2), (12, 3)])
@simulated
async def test_a_wrong_password_is_not_tried_on_every_path(world, count, at_first):
    watch_web_server(world, [f"in-{number}" for number in range(count)])
    world.bucket.password = b"changed"
    async with world.running():
        await asyncio.sleep(10 * MINUTE)
        assert (reason(world), len(world.bucket.rejections)) == ("LoginRejected", at_first)
        world.processes[1].kill()
        await asyncio.sleep(3 * HOUR)

    assert minutes_between(world.bucket.rejections[at_first - 1 :]) == [15, 60, 60]


@simulated
async def test_a_mistyped_path_does_not_use_up_every_try_after_the_account_is_fixed(world):
    watch_web_server(world, ["a-typo", "in"])
    world.bucket.password = b"changed"
    async with world.running():
        await asyncio.sleep(10 * MINUTE)
        world.bucket.password = b"right"
        await asyncio.sleep(70 * MINUTE)

    assert reason(world) == "Polling"


@simulated
async def test_a_login_that_worked_is_soon_tried_again_but_only_once(world):
    watch(world, poll={"backoff": False})
    async with world.running():
        await asyncio.sleep(30)
        world.bucket.password = b"at its limit"
        await asyncio.sleep(MINUTE)
        world.bucket.password = b"right"
        await asyncio.sleep(MINUTE)
        assert (reason(world), len(world.bucket.rejections)) == ("Polling", 1)
        world.bucket.password = b"changed"
        await asyncio.sleep(2 * HOUR)

    assert minutes_between(world.bucket.rejections[1:]) == [1, 15, 60]


@pytest.mark.parametrize("mode", ["Poke", "Reschedule"])
@simulated
async def test_a_poll_waits_for_as_long_as_the_server_asks(world, mode):
    def busy(password):
        asked.append(world.clock())
        raise StoreError("ServerError", "It answered 429.", retry_after=10 * MINUTE if len(asked) < 3 else 0)

    asked, world.bucket.scan = [], busy
    watch(world, poll={"backoff": False, "mode": mode})
    async with world.running():
        await asyncio.sleep(21.5 * MINUTE)

    assert minutes_between(asked) == [10, 10, 1]
