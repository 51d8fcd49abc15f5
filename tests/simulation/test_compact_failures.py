"""Compact open failures when a move is slow, a write is refused, or the pages are many."""

import asyncio

import pytest

from onset.actions.dismiss import dismiss
from onset.actions.reset import reset_trigger
from onset.api import kinds, labels, limits
from onset.cli import rerunning
from onset.kube.transport import ApiError
from onset.rules.runs import compact
from tests.simulation.records import compact_names, recorded
from tests.simulation.scenes import loading, send, simulated, source
from tests.simulation.test_after_success import BANK, QUICK
from tests.simulation.test_record import (
    KEEP_NONE,
    POLL,
    fates,
    inbox,
    name_for,
    note_requests,
    open_failures,
    upload,
)

MARKED = {key: value for key, value in BANK.items() if key != "afterSuccess"}
SPLIT_SET = [*(f"/in/{n}_1.csv" for n in range(2500)), "/in/all_1.done"]


@pytest.fixture(autouse=True)
def _few_failures_as_runs(monkeypatch):
    monkeypatch.setattr(limits, "FAILURES_AS_RUNS", 2)


async def four_failures_of_which_two_will_share_a_page(world, monkeypatch):
    monkeypatch.setattr(limits, "FAILURES_AS_RUNS", 100)
    await upload(world, *"abcd")
    monkeypatch.setattr(limits, "FAILURES_AS_RUNS", 2)
    world.processes[0].kill()


def add_a_healthy_pipeline(world):
    world.node.fails = lambda job: job["metadata"]["labels"][labels.PIPELINE] == "load"
    world.apply(kinds.PIPELINE, "other", history=KEEP_NONE | {"records": {"maxSize": 0}})
    world.apply(kinds.FILE_TRIGGER, "others", pipeline="other", sources=[source("o")], poll=POLL)


def phases(world):
    return sorted(run["status"]["phase"] for run in world.all(kinds.RUN))


@simulated
async def test_dismissing_one_failure_during_a_move_dismisses_only_that_one(monkeypatch):
    world, busy = inbox(failing=True), []

    def admit(plural, request):
        if plural == "runs" and request.method == "DELETE" and request.path.rpartition("/")[2] in busy:
            raise ApiError(503, "busy")

    world.server.admit = admit
    async with world.running():
        await four_failures_of_which_two_will_share_a_page(world, monkeypatch)
        busy.append(name_for(world, "/in/b"))
        await asyncio.sleep(200)
        assert (len(compact_names(world)), len(world.all(kinds.RUN))) == (2, 3)
        await world.onset(rerunning.dismiss, [name_for(world, "/in/a")], None)
        busy.clear()
        await asyncio.sleep(200)

    assert [fate for _, _, fate in await fates(world)] == ["Dismissed", "Open", "Open", "Open"]


@simulated
async def test_a_refused_page_update_shows_and_holds_only_its_own_trigger(monkeypatch):
    def admit(plural, request):
        if plural == "events":
            events.append(request.body)
        elif plural == "records" and request.method == "PUT" and "failures" in request.body["spec"]:
            raise ApiError(403, "denied by a policy")

    world, events = inbox(), []
    add_a_healthy_pipeline(world)
    async with world.running():
        await four_failures_of_which_two_will_share_a_page(world, monkeypatch)
        await asyncio.sleep(200)
        world.server.admit = admit
        await world.onset(rerunning.dismiss, [name_for(world, "/in/a")], None)
        await send(world, "/o/x", "/o/y", then=900)
        assert phases(world) == ["Failed", "Failed"] and len(compact_names(world)) == 2
        (event,) = (event for event in events if "can't be updated" in event["message"])
        assert (event["reason"], event["involvedObject"]["name"]) == ("RecordRefused", "load")

        world.server.admit = lambda *_: None
        await asyncio.sleep(90)

    assert compact_names(world) == [name_for(world, "/in/b")]
    assert [entry["name"] for entry in recorded(world)] == [name_for(world, "/in/a")]


@simulated
async def test_a_page_that_never_gets_an_answer_does_not_stop_pruning():
    def admit(plural, request):
        if plural == "records" and request.method == "POST" and "failures" in request.body["spec"]:
            raise ApiError(504, "timeout")

    world = inbox(failing=True)
    world.server.admit = admit
    async with world.running():
        await upload(world, *"abc")
        world.node.fails = lambda job: False
        await upload(world, "d", then=400)

    assert phases(world) == ["Failed"] * 3


@simulated
async def test_a_further_failure_of_one_path_reads_few_pages_and_a_success_supersedes_them_all():
    world = inbox(failing=True)
    async with world.running():
        await upload(world, *["latest.csv"] * 12)
        requests = note_requests(world)
        await upload(world, "latest.csv")
        assert len(world.all(kinds.RECORD)) > 8
        assert sum(request.method == "GET" and ".failures." in request.path for request in requests) <= 2

        world.node.fails = lambda job: False
        await upload(world, "latest.csv")

    assert [fate for _, _, fate in await fates(world)] == ["Superseded"] * 13 + [""]


@simulated
async def test_asking_about_many_paths_decodes_each_page_once(monkeypatch):
    world = inbox(failing=True)
    async with world.running():
        await upload(world, *"abcde")
    pages, decoded, decode = list(map(kinds.RECORD.read, world.all(kinds.RECORD))), [], compact.b64decode
    monkeypatch.setattr(compact, "b64decode", lambda text: decoded.append(text) or decode(text))

    assert compact.paths_in(pages, [*(f"/in/{n}" for n in range(1000)), "/in/b", "/in/e"]) == ["/in/b"]
    assert len(decoded) == len(pages)


def hold_deleted_runs(world):
    """As a finalizer does. Returns their names."""
    handle, held = world.server.handle, []

    def handle_or_hold(request):
        if request.method != "DELETE" or "/runs/" not in request.path:
            return handle(request)
        held.append(name := request.path.rpartition("/")[2])
        marks = {"deletionTimestamp": f"{world.clock():%Y-%m-%dT%H:%M:%SZ}", "finalizers": ["example.com/audit"]}
        world.server.patch("runs", name, {"metadata": marks})
        return handle(type(request)("GET", request.path))

    world.server.handle = handle_or_hold
    return held


@simulated
async def test_a_run_with_a_finalizer_keeps_its_open_failure():
    world, all_open = inbox(failing=True), [(f"/in/{name}", "Failed", "Open") for name in "abc"]
    held = hold_deleted_runs(world)
    async with world.running():
        await upload(world, *"abc", then=100)
        world.processes[0].kill()
        await asyncio.sleep(100)
        assert (open_failures(world), await fates(world)) == (3, all_open)
        world.delete(kinds.RUN, held[0])  # Its owner removes the finalizer.
        await asyncio.sleep(60)

    assert (open_failures(world), await fates(world)) == (3, all_open)


@pytest.mark.parametrize("how", ["dismiss", "dismiss with a finalizer", "reset"])
@simulated
async def test_a_dismissal_that_meets_a_move_is_not_lost(how):
    world = inbox(failing=True)
    if "finalizer" in how:
        hold_deleted_runs(world)

    async def slow_command(cluster):
        seen = await cluster.snapshot()
        await asyncio.sleep(200)
        assert compact_names(world) and not seen.compact_runs
        if how == "reset":
            await reset_trigger(cluster, seen.triggers[0], seen, world.clock())
        else:
            await dismiss(cluster, seen.open_failures, seen, world.clock())

    async with world.running():
        await upload(world, *"abc", then=30)
        await world.onset(slow_command)
        world.node.fails = lambda job: False
        await asyncio.sleep(60)

    assert (open_failures(world), compact_names(world)) == (0, [])


@simulated
async def test_a_marker_that_is_sent_again_closes_the_compact_failure_of_its_set(world):
    loading(world, MARKED, poll=QUICK)
    world.node.fails = lambda job: True
    async with world.running():
        await send(world, "/in/a_1.csv", "/in/bad_1.csv", "/in/all_1.done", then=60)
        await send(world, "/in/a_2.csv", "/in/all_2.done", "/in/a_3.csv", "/in/all_3.done", then=300)
        assert compact_names(world) == [name_for(world, "/in/a_1.csv")]
        world.node.fails = lambda job: False
        del world.bucket.files["/in/bad_1.csv"]
        await send(world, "/in/all_1.done", then=100)

    assert (open_failures(world, "inbox"), compact_names(world)) == (2, [])


@simulated
async def test_the_failed_parts_of_a_set_become_compact_and_their_reruns_move_it(world, monkeypatch):
    monkeypatch.setattr(limits, "FAILURES_AS_RUNS", 0)
    loading(world, BANK, poll=QUICK)
    world.node.fails = lambda job: True
    async with world.running():
        await send(world, *SPLIT_SET, then=300)
        assert len(compact_names(world)) > 1 and phases(world) == []
        world.node.fails = lambda job: False
        await world.rerun_failed("inbox")
        await asyncio.sleep(600)

    assert (compact_names(world), len(world.bucket.removals)) == ([], len(SPLIT_SET))


@pytest.mark.parametrize(("watched", "compacted"), [(MARKED, 1), (BANK, 0)], ids=["plain", "afterSuccess"])
@simulated
async def test_a_failed_part_stays_a_run_only_while_another_waits_for_it(world, monkeypatch, watched, compacted):
    monkeypatch.setattr(limits, "FAILURES_AS_RUNS", 0)
    loading(world, watched, poll=QUICK)
    outcomes = iter([False, True])
    world.node.fails = lambda job: next(outcomes, False)
    async with world.running():
        await send(world, *SPLIT_SET, then=300)

    assert (open_failures(world, "inbox"), len(compact_names(world))) == (1, compacted)
