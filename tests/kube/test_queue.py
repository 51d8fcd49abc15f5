import asyncio
from datetime import timedelta

import pytest

from onset.kube.concurrency import each_of
from onset.kube.queue import WorkQueue
from onset.kube.transport import ApiError, Conflict
from tests.builders import at
from tests.kube.support import clock, compute, elapsed, in_virtual_time, start


def namespace_of(key):
    return key.rpartition("/")[0]


class Worker:
    """Each pass of a key returns or raises the next of its results."""

    def __init__(self, seconds=0, now=clock, **results):
        self.seconds, self.results, self.began = seconds, results, {}
        self.queue = WorkQueue(self.work, now, namespace_of)
        self.task = start(self.queue.run())
        for key in results:
            self.queue.add(key)

    async def work(self, key):
        self.began.setdefault(key, []).append(elapsed())
        await asyncio.sleep(self.seconds)
        result = self.results[key].pop(0) if self.results.get(key) else None
        if isinstance(result, Exception):
            raise result
        return result


@in_virtual_time
async def test_changes_during_a_pass_make_one_more_pass_after_it_and_other_keys_do_not_wait():
    worker = Worker(seconds=10, a=[])
    for key in "aaab":
        await asyncio.sleep(1)
        worker.queue.add(key)
    await asyncio.sleep(60)
    assert (worker.began, worker.queue.depth) == ({"a": [0, 10], "b": [4]}, 0)


@in_virtual_time
async def test_a_burst_of_delayed_additions_makes_one_pass():
    worker = Worker()
    for _ in range(4):
        worker.queue.add_after("a", 5)
        await asyncio.sleep(1)
    await asyncio.sleep(60)
    assert worker.began == {"a": [5]}


@in_virtual_time
async def test_a_key_comes_back_at_the_due_time_that_its_last_pass_gave():
    worker = Worker(kept=[at("10:00:30")], moved=[at("10:00:20"), at("10:00:40")], dropped=[at("10:00:20")])
    await asyncio.sleep(5)
    worker.queue.add("moved")
    worker.queue.add("dropped")
    await asyncio.sleep(60)
    assert worker.began == {"kept": [0, 30], "moved": [0, 5, 40], "dropped": [0, 5]}


@in_virtual_time
async def test_a_step_of_the_wall_clock_is_noticed_within_a_second():
    worker = Worker(now=lambda: clock() + timedelta(hours=elapsed() > 10.5), a=[at("10:30")])
    await asyncio.sleep(20)
    assert worker.began == {"a": [0, 11]}


@in_virtual_time
async def test_a_failing_key_backs_off_to_a_ceiling_and_a_success_resets_it():
    worker = Worker(a=[*[ApiError(500, "down")] * 11, at("10:03"), KeyError("a fault of ours")])
    await asyncio.sleep(200)
    times = worker.began["a"]
    pauses = [round(times[n + 1] - times[n], 1) for n in range(11)]
    assert (pauses, times[12:]) == ([0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.4, 12.8, 25.6, 30, 30], [180, 180.1])


@in_virtual_time
async def test_changes_do_not_hurry_a_failing_key():
    worker = Worker(a=[ApiError(500, "down")] * 100)
    for _ in range(100):
        await asyncio.sleep(0.1)
        worker.queue.add("a")
    assert len(worker.began["a"]) == 7


@in_virtual_time
async def test_a_conflict_is_tried_again_at_once_unless_it_keeps_happening():
    worker = Worker(a=[Conflict(409, "changed")] * 5)
    await asyncio.sleep(10)
    assert worker.began["a"] == [0, 0, 0, 0, 0.8, 1.8]


@in_virtual_time
async def test_a_pass_that_hangs_shows_and_an_idle_queue_does_not():
    idle, hung = Worker(), Worker(seconds=1000, a=[])
    await asyncio.sleep(100)
    assert idle.queue.stuck_for() <= 1
    assert hung.queue.stuck_for() == 100


@in_virtual_time
async def test_stopping_the_queue_leaves_nothing_running():
    worker = Worker(seconds=1000, a=[], b=[])
    await asyncio.sleep(1)
    worker.task.cancel()
    await asyncio.wait([worker.task])
    assert asyncio.all_tasks() == {asyncio.current_task()}


@pytest.mark.parametrize("turns", [0, 1], ids=["before it began", "midway"])
@in_virtual_time
async def test_a_pass_that_is_cancelled_from_outside_is_made_again(turns):
    worker = Worker(seconds=5, a=[])
    older = asyncio.all_tasks()
    while not (younger := asyncio.all_tasks() - older):
        await asyncio.sleep(0)
    for _ in range(turns):
        await asyncio.sleep(0)
    younger.pop().cancel()
    await asyncio.sleep(60)
    assert (len(worker.began.get("a", ())), worker.queue.depth) == (turns + 1, 0)


@in_virtual_time
async def test_each_of_acts_on_every_item_a_few_at_a_time_and_then_raises_the_first_failure():
    began = []

    async def act(item):
        began.append(elapsed())
        await asyncio.sleep(1)
        if item in (1, 4):
            raise ValueError(item)

    with pytest.raises(ValueError, match="1"):
        await each_of(range(5), act, at_once=2)
    assert began == [0, 0, 1, 1, 2]


def queue_with(work, **backlogs):
    queue = WorkQueue(work, clock, namespace_of)
    for namespace, count in backlogs.items():
        for number in range(count):
            queue.add(f"{namespace}/{number}")
    start(queue.run())
    return queue


@pytest.mark.parametrize("where", ["at once", "after a wait", "in tasks of its own"])
@in_virtual_time
async def test_namespaces_share_the_time_equally_however_costly_their_passes_are(where):
    used = {"heavy": 0, "light": 0}

    async def spend(namespace):
        seconds = 0.02 if namespace == "heavy" else 0.001
        compute(seconds)
        used[namespace] += seconds

    async def work(key):
        if where == "after a wait":
            await asyncio.sleep(0)
        await each_of([namespace_of(key)] * (2 if where == "in tasks of its own" else 1), spend)

    queue_with(work, heavy=1000, light=10_000)
    await asyncio.sleep(10)
    assert used["light"] == pytest.approx(used["heavy"], rel=0.25)


@pytest.mark.parametrize("cost", [0.001, 0.3])
@in_virtual_time
async def test_a_due_key_and_its_request_do_not_wait_for_the_backlog_of_another_namespace(cost):
    ended = []

    async def work(key):
        if namespace_of(key) == "busy":
            return compute(cost)
        for _ in range(20):  # A request takes many rounds of the event loop.
            await asyncio.sleep(0)
        ended.append(elapsed())
        return at("10:00:05") if len(ended) == 1 else None

    queue_with(work, quiet=1, busy=20_000)
    await asyncio.sleep(10)
    assert 5 <= ended[1] < 5.7


@in_virtual_time
async def test_passes_that_hang_leave_places_for_another_namespace():
    began = []

    async def work(key):
        began.append(namespace_of(key))
        await asyncio.sleep(1000)

    queue = queue_with(work, hung=9000)
    await asyncio.sleep(1)
    for number in range(100):
        queue.add(f"quiet/{number}")
    await asyncio.sleep(1)
    assert (began.count("hung"), began.count("quiet")) == (4000, 100)


@in_virtual_time
async def test_passes_that_wait_in_a_line_that_moves_are_not_stuck():
    connection = asyncio.Lock()

    async def work(_):
        async with connection:
            await asyncio.sleep(30)

    queue = queue_with(work, slow=100)
    await asyncio.sleep(1000)
    assert queue.stuck_for() <= 30
