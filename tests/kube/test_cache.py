"""The cache, and the client that feeds it."""

import asyncio
import itertools
import json

import pytest

from onset.api import kinds, labels
from onset.kube.cache import Cache
from onset.kube.client import Client
from onset.kube.informer import Informer
from onset.kube.transport import ApiError, Conflict
from tests.builders import body
from tests.kube.support import Scripted, in_virtual_time, start

RUN = kinds.RUN


def run(version, name="a", pipeline="load", **metadata):
    return body(name, {"pipeline": pipeline}, version=version, **{"generation": version} | metadata)


def cache_of(*bodies):
    cache = Cache({RUN: lambda each: [each.spec.pipeline], kinds.JOB: lambda _: [], kinds.EVENT: lambda _: []})
    for each in bodies:
        cache.observe(RUN, each)
    return cache


def held(cache):
    return {each.name: each.version for each in cache.all(RUN)}


def changes_to(cache):
    changes = []
    cache.listen(lambda *pair: changes.append(tuple(each and (each.uid, each.version) for each in pair)))
    return changes


def page(version, *items, more=""):
    return {"metadata": {"resourceVersion": str(version), "continue": more}, "items": list(items) or None}


def line(type, subject):
    return json.dumps({"type": type, "object": subject}).encode() + b"\n"


PUT, DELETE = Cache.observe, Cache.observe_deletion
STORIES = {
    "edits": ([(PUT, run(2)), (PUT, run(9)), (PUT, run(10))], {"a": 10}),
    "a deletion": ([(PUT, run(1)), (PUT, run(2)), (DELETE, run(3))], {}),
    "a label lost and put back": ([(PUT, run(1)), (DELETE, run(2)), (PUT, run(3))], {"a": 3}),
    "made anew": ([(PUT, run(1)), (DELETE, run(2)), (PUT, run(3, uid="new")), (PUT, run(4, uid="new"))], {"a": 4}),
    "made anew and deleted again": (
        [(PUT, run(1)), (DELETE, run(2)), (PUT, run(3, uid="new")), (DELETE, run(4, uid="new"))],
        {},
    ),
}


@pytest.mark.parametrize(("events", "expected"), STORIES.values(), ids=STORIES)
def test_events_in_any_order_and_repeated_end_in_the_same_state(events, expected):
    for order in itertools.permutations(events):
        cache = cache_of()
        for take, subject in order * 2:
            take(cache, RUN, subject)
        assert held(cache) == expected
        assert cache.find(RUN, "data", "load") == cache.all(RUN)


def test_listeners_hear_each_change_once_and_a_successor_as_a_deletion_and_a_creation():
    cache = cache_of(run(1))
    changes = changes_to(cache)
    for subject in (run(2), run(2), run(5, uid="new")):
        cache.observe(RUN, subject)
    cache.observe_deletion(RUN, run(6, uid="new"))
    assert changes == [(("uid-a", 1), ("uid-a", 2)), (("uid-a", 2), None), (None, ("new", 5)), (("new", 6), None)]


def test_the_index_follows_edits_keeps_the_order_of_arrival_and_stays_in_its_namespace():
    cache = cache_of(
        run(1, "c"), run(2, "b"), run(3, "a"), run(4, "c"), run(5, "b", "report"), run(6, "z", namespace="other")
    )
    assert [[each.name for each in cache.find(RUN, "data", term)] for term in ("load", "report")] == [["c", "a"], ["b"]]


def test_a_list_finds_a_deletion_in_a_gap_and_spares_what_is_newer_or_elsewhere():
    cache = cache_of(run(1, "kept"), run(2, "deleted"), run(3, "elsewhere", namespace="other"), run(11, "newer"))
    cache.finish_list(RUN, "data", {"uid-kept"}, 10)
    cache.observe(RUN, run(4, "deleted"))
    cache.remember(RUN.read(run(5, "never-seen")))
    assert held(cache) == {"kept": 1, "elsewhere": 3, "newer": 11}


def test_only_what_a_watch_would_later_remove_is_cached():
    cache = cache_of()
    for name, marks in (("ours", {labels.ROLE: "job"}), ("theirs", {})):
        cache.remember(kinds.JOB.read(body(name, {}, labels=marks)))
    for reason in ("FailedMount", "BackOff"):
        cache.observe(kinds.EVENT, body(reason, {}) | {"reason": reason, "involvedObject": {"kind": "Pod"}})
    assert [each.name for kind in (kinds.JOB, kinds.EVENT) for each in cache.all(kind)] == ["ours", "FailedMount"]


@in_virtual_time
async def test_a_relist_reads_every_page_and_one_that_fails_midway_forgets_nothing():
    cache, first = cache_of(run(1, "a"), run(2, "gone"), run(3, "z")), page(9, run(7, "a"), more="next")
    server = Scripted(first, ApiError(410, "expired"), first, page(9, run(3, "z")))
    with pytest.raises(ApiError):
        await Client(server, cache).relist(RUN, None)
    assert held(cache) == {"a": 7, "gone": 2, "z": 3}
    assert (await Client(server, cache).relist(RUN, None), held(cache)) == (9, {"a": 7, "z": 3})
    assert server.requests[-1].query["continue"] == "next"


@in_virtual_time
async def test_a_store_that_was_restored_to_an_earlier_state_is_believed():
    cache = cache_of(run(50, "a"), run(60, "b"))
    cache.observe_deletion(RUN, run(70, "c"))
    await Client(Scripted(page(9, run(5, "a"), run(6, "c"))), cache).relist(RUN, None)
    assert held(cache) == {"a": 5, "c": 6}


@in_virtual_time
async def test_a_follower_resumes_from_the_last_whole_line_and_lists_again_when_it_cannot():
    cache = cache_of()
    server = Scripted(
        page(5, run(1, "a"), run(2, "b")),
        [line("DELETED", run(6, "a")), line("BOOKMARK", page(8)), line("ADDED", run(9, "c"))[:-9]],
        [line("ERROR", {"code": 410})],
        page(20, run(9, "c")),
    )
    start(Informer(Client(server, cache), RUN, "data").run())
    await asyncio.sleep(10)
    assert [each.query.get("resourceVersion") for each in server.requests] == [None, "5", "8", None, "20"]
    assert held(cache) == {"c": 9}


@in_virtual_time
async def test_a_name_that_is_taken_gives_the_object_that_has_it():
    cache = cache_of()
    found = await Client(Scripted(Conflict(409, "exists"), run(3)), cache).create_or_get(RUN, run(0))
    assert (found.version, held(cache)) == (3, {"a": 3})


@in_virtual_time
async def test_a_swap_starts_again_from_what_the_other_writer_left():
    cache, server = cache_of(run(1)), Scripted(Conflict(409, "changed"), run(2, pipeline="theirs"), run(3))
    await Client(server, cache).swap(
        cache.get(RUN, "data", "a"), lambda spec: spec.but(pipeline=f"{spec.pipeline}-ours")
    )
    written = [each.body for each in server.requests if each.method == "PUT"]
    assert [(each["metadata"]["resourceVersion"], each["spec"]["pipeline"]) for each in written] == [
        ("1", "load-ours"),
        ("2", "theirs-ours"),
    ]


@pytest.mark.parametrize(
    ("now_is", "cached"), [(ApiError(404, "gone"), {}), (run(5, uid="new"), {"a": 5})], ids=["gone", "made anew"]
)
@in_virtual_time
async def test_a_swap_gives_up_on_an_object_that_is(now_is, cached):
    cache, server = cache_of(run(1)), Scripted(Conflict(409, "changed"), now_is)
    assert await Client(server, cache).swap(cache.get(RUN, "data", "a"), lambda spec: spec) is None
    assert (held(cache), len(server.requests)) == (cached, 2)


@in_virtual_time
async def test_a_patch_that_meets_a_successor_is_a_conflict():
    cache, server = cache_of(run(1)), Scripted(ApiError(422, "metadata.uid: field is immutable"), run(5, uid="new"))
    with pytest.raises(Conflict):
        await Client(server, cache).patch(cache.get(RUN, "data", "a"), {"spec": {"stop": True}})
    assert held(cache) == {"a": 5}


@in_virtual_time
async def test_a_deletion_names_the_very_object_and_a_late_event_does_not_bring_it_back():
    cache, server = cache_of(run(1)), Scripted(ApiError(404, "gone already"))
    await Client(server, cache).delete(cache.get(RUN, "data", "a"))
    cache.observe(RUN, run(2))
    assert (held(cache), server.requests[0].body["preconditions"]) == ({}, {"uid": "uid-a"})


def metadata(subject):
    return {"metadata": subject["metadata"]}


@in_virtual_time
async def test_a_new_cache_takes_what_is_unchanged_from_an_earlier_one_and_fetches_the_rest():
    earlier, cache = cache_of(run(1, "same"), run(2, "edited"), run(3, "deleted")), cache_of()
    now = [run(1, "same"), run(7, "edited", "other"), run(8, "new")]
    server = Scripted(page(9, *map(metadata, now)), *now[1:])
    await Client(server, cache).relist_from(earlier, RUN, None)
    cache.observe(RUN, run(4, "deleted"))  # From a watch that lags.
    assert (held(cache), len(server.requests)) == ({"same": 1, "edited": 7, "new": 8}, 3)
    assert [each.name for each in cache.find(RUN, "data", "other")] == ["edited"]


@in_virtual_time
async def test_a_new_cache_is_listed_in_full_if_much_has_changed():
    cache, now = cache_of(), [run(1, f"run-{number}") for number in range(100)]
    server = Scripted(page(9, *map(metadata, now)), page(9, *now))
    await Client(server, cache).relist_from(cache_of(), RUN, None)
    assert (len(held(cache)), len(server.requests)) == (100, 2)
