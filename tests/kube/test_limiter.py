import asyncio
from dataclasses import replace

import pytest

from onset.kube.events import Events
from onset.kube.lease import NotLeader
from onset.kube.limiter import LimitedTransport
from onset.kube.transport import ApiError, Reply, Request
from tests.builders import run
from tests.kube.support import Scripted, clock, elapsed, in_virtual_time, start

CONNECTIONS = 16


def send(paced, count=1, path="routine", method="PUT"):
    return [start(paced.send(Request(method, path, urgent=path == "urgent"))) for _ in range(count)]


def sent_at(server, path):
    return [time for time, request in zip(server.times, server.requests, strict=True) if request.path == path]


def throttled(seconds=None):
    return ApiError(429, "slow down", seconds)


@in_virtual_time
async def test_a_few_requests_go_at_once_and_urgent_ones_first():
    server = Scripted(latency=1)
    paced = LimitedTransport(server)
    await asyncio.gather(*send(paced, 2 * CONNECTIONS), *send(paced, 1, "urgent"))
    assert (sent_at(server, "routine"), sent_at(server, "urgent")) == ([0] * 16 + [1] * 15 + [2], [1])


@in_virtual_time
async def test_a_routine_write_gives_way_to_a_chain_of_urgent_ones_and_to_nothing_else():
    server = Scripted(latency=0.03)
    paced = LimitedTransport(server)
    await asyncio.gather(*send(paced, 1, "urgent"))
    await asyncio.gather(*send(paced), *send(paced, 1, "urgent"))
    await asyncio.gather(*send(paced, 1, "urgent", "GET"), *send(paced))
    assert sent_at(server, "urgent")[:2] == pytest.approx([0, 0.03])
    assert sent_at(server, "routine") == pytest.approx([0.13, 0.16])


@in_virtual_time
async def test_a_flood_of_urgent_requests_does_not_starve_a_routine_one():
    server = Scripted(latency=1)
    paced = LimitedTransport(server)
    send(paced, 2 * CONNECTIONS, "urgent")
    send(paced)
    for _ in range(30):
        await asyncio.sleep(1)
        send(paced, CONNECTIONS, "urgent")
    assert 10 < sent_at(server, "routine")[0] < 20


@in_virtual_time
async def test_throttling_is_waited_out_as_the_server_asks_within_reason():
    server = Scripted(throttled(3), throttled(), throttled(3600), {"done": True})
    (reply,) = await asyncio.gather(*send(LimitedTransport(server)))
    assert (reply.body, server.times) == ({"done": True}, [0, 3, 4, 34])


@pytest.mark.parametrize(
    ("error", "tries"),
    [(throttled(), 5), (ApiError(500, "broken"), 1), (ApiError(0, "no answer"), 1)],
    ids=["throttling that goes on", "a server error", "a write that may have landed"],
)
@in_virtual_time
async def test_other_failures_reach_the_caller(error, tries):
    server = Scripted(*[error] * 10)
    assert await asyncio.gather(*send(LimitedTransport(server)), return_exceptions=True) == [error]
    assert len(server.requests) == tries


@pytest.mark.parametrize("after", [0.5, 1], ids=["while they wait", "as their turn comes"])
@in_virtual_time
async def test_requests_that_fail_or_are_cancelled_give_their_connections_back(after):
    server = Scripted(*[ApiError(500, "broken")] * 8, latency=1)
    paced = LimitedTransport(server)
    first, waiting = send(paced, CONNECTIONS), send(paced, CONNECTIONS)
    first[0].add_done_callback(lambda _: [task.cancel() for task in waiting])
    asyncio.get_running_loop().call_later(after, first[0].cancel)
    await asyncio.gather(*first, *waiting, return_exceptions=True)
    await asyncio.gather(*send(paced, CONNECTIONS + 1, "later"))
    assert sent_at(server, "later") == [1] * CONNECTIONS + [2]


@in_virtual_time
async def test_the_lease_is_checked_just_before_each_write_however_long_it_waited():
    def check():
        if elapsed() > 0.5:
            raise NotLeader

    server = Scripted(throttled(), latency=1)
    paced = LimitedTransport(server, check)
    results = await asyncio.gather(*send(paced, CONNECTIONS + 1), *send(paced, method="GET"), return_exceptions=True)
    assert [n for n, each in enumerate(results) if isinstance(each, NotLeader)] == [0, CONNECTIONS]
    assert [each.method for each in server.requests] == ["PUT"] * CONNECTIONS + ["GET"]


@in_virtual_time
async def test_a_flood_of_events_is_bounded_leaves_room_for_warnings_and_outlasts_a_refusal():
    server, subject = Scripted(ApiError(403, "quota")), run()
    events = Events(server, clock)
    for _ in range(2500):
        events.post(subject, "Routine", "")
    events.post(subject, "Overdue", "x" * 5000, warning=True)
    start(events.run())
    await asyncio.sleep(1)
    last = server.requests[-1].body
    assert (len(server.requests), last["type"], len(last["message"])) == (1001, "Warning", 1024)


class Neighbourhood(Scripted):
    """Answers in a second, except in the namespaces whose names begin with `bad`."""

    def __init__(self, trouble="silence"):
        super().__init__(latency=1)
        self.trouble = trouble

    async def send(self, request):
        if "/bad" not in request.path:
            return await super().send(request)
        if self.trouble == "throttling":
            raise throttled(30)
        await asyncio.sleep(30)
        return Reply({})


def jobs_in(namespace):
    return f"/apis/batch/v1/namespaces/{namespace}/jobs"


@pytest.mark.parametrize(("trouble", "method"), [("silence", "POST"), ("throttling", "POST"), ("silence", "GET")])
@pytest.mark.parametrize(("neighbours", "at_once"), [(1, 16), (3, 6), (100, 1)])
@in_virtual_time
async def test_namespaces_whose_requests_hang_add_no_wait_for_a_quiet_one(trouble, method, neighbours, at_once):
    server = Neighbourhood(trouble)
    paced = LimitedTransport(server)
    for number in range(neighbours):
        for _ in range(40):
            start(paced.send(Request(method, jobs_in(f"bad-{number}"), urgent=True)))
    await asyncio.sleep(5)
    await asyncio.gather(*send(paced, at_once, jobs_in("quiet")))
    assert server.times == [5] * at_once


@in_virtual_time
async def test_very_many_namespaces_take_turns_on_a_bounded_number_of_connections():
    server = Scripted(latency=1)
    paced = LimitedTransport(server)
    await asyncio.gather(*(task for number in range(300) for task in send(paced, 5, jobs_in(number))))
    assert max(map(server.times.count, set(server.times))) == 192
    assert max(sent_at(server, jobs_in(number))[0] for number in range(300)) == 1


@in_virtual_time
async def test_a_flood_of_events_that_hang_neither_delays_nor_displaces_those_of_another_namespace():
    server = Neighbourhood()
    events = Events(server, clock)
    start(events.run())
    for _ in range(2500):
        events.post(replace(run(), namespace="bad"), "Overdue", "", warning=True)
    for _ in range(2):
        await asyncio.sleep(5)
        events.post(run(), "Routine", "")
    await asyncio.sleep(1)
    assert server.times == [5, 10]
