"""Arrivals that wait in pages."""

import random
from datetime import timedelta

import pytest

from onset.api import limits
from onset.rules.files.file_arrivals import FileArrivals
from onset.rules.triggers import pages, selection, waiting
from onset.rules.triggers.pages import PageIndex
from tests.builders import CONNECTIONS, arrival, at, file_trigger, ledger, source
from tests.rules.support import Desk


def files(names="ab", reuse=(), **spec):
    sources = (source(name, regex=r"/(?P<day>\d+)", reuse=name in reuse) for name in names)
    return FileArrivals(file_trigger(*sources, **spec), CONNECTIONS)


def by_day(**join):
    return Desk(files(match="All", join={"key": ["day"], **join}))


def paths(runs):
    return sorted(sorted(file.path for file in run.spec.event.files) for run in runs)


def use_tiny_pages(patch, inline=0):
    patch.setattr(pages, "_PAGE_BYTES", 600)
    patch.setattr(waiting, "_INLINE_BYTES", inline)
    patch.setattr(waiting, "_INLINE_BYTES_OF_SETS", inline)


def play(seed):
    """What can be seen from outside after each step of a random history, and whether it used pages."""
    chance = random.Random(seed)
    join = {name: value for name, value in (("key", ["day"]), ("within", "1h")) if chance.random() < 0.7}
    reuse = [name for name in "abc" if chance.random() < 0.25]
    subject = (
        files("abc", reuse, match="All", join=join)
        if seed % 6
        else files("abc", runPer=chance.choice(["File", "Batch"]))
    )
    desk, now, sent, history = Desk(subject), at("00:00"), 0, []
    for revision in range(14):
        now += timedelta(minutes=chance.choice([1, 1, 40, 70]))
        names = (f"/{chance.choice('abc')}/{chance.choice(['1', '1x', '2', '3'])}" for _ in range(chance.randrange(6)))
        found = [arrival(path, now, version=f"{path}@{revision}", revision=revision) for path in dict.fromkeys(names)]
        sent += len(found)
        if chance.random() < 0.2:
            desk.restart()
        runs = desk.drain(*found, now=now, room=chance.choice([0, 200]))

        handed = [each.file.version for entry in desk.dispatches for each in entry.arrivals if not each.reused]
        left = [each.file.version for each in desk.waiting() if not each.reused]
        assert len({*handed, *left}) == len(handed) + len(left) == sent - desk.ledger.skipped
        assert pages.waiting_in(desk.ledger) == desk.counts().total() == len(left)
        made = {run.name: sorted(file.version for file in run.spec.event.files) for run in runs}
        joins = sorted(each.model_dump_json() for each in desk.joins())
        history.append((made, sorted(left), desk.ledger.skipped, desk.incomplete(), joins))
    return history, bool(desk.pages)


@pytest.mark.parametrize("seed", range(60))
def test_pages_change_neither_the_runs_nor_the_counts(monkeypatch, seed):
    plain, _ = play(seed)
    use_tiny_pages(monkeypatch, inline=seed % 4 * 150)
    monkeypatch.setattr(selection, "_SETS_IN_A_PASS", 1 + seed % 5)
    assert play(seed) == (plain, True)


def test_a_complete_set_behind_100_000_that_wait_runs_in_one_pass():
    desk, first = by_day(), arrival("/a/0", "09:00")
    desk.store(ledger().but(waiting=[first.but(file=first.file.but(path=f"/a/{n}")) for n in range(100_000)]))

    assert paths(desk.advance(arrival("/a/100000"), arrival("/b/100000"))) == [["/a/100000", "/b/100000"]]
    assert (desk.incomplete(), desk.counts(), len(desk.joins())) == (100_000, {"a": 100_000}, 50)
    assert paths(desk.advance(arrival("/b/54321"))) == [["/a/54321", "/b/54321"]]
    assert (desk.incomplete(), pages.waiting_in(desk.ledger), desk.ledger.skipped) == (99_999, 99_999, 0)
    assert desk.size < 64 * 1024
    assert max(map(len, desk.pages.values())) < 512 * 1024


def test_2500_pairs_that_come_in_opposite_orders_all_meet_and_none_expires():
    desk, runs = by_day(within="1h"), []
    for start in range(0, 2500, 500):
        found = [arrival(path) for n in range(start, start + 500) for path in (f"/a/{n}", f"/b/{2499 - n}")]
        runs += desk.advance(*found)
    runs += desk.drain(now="20:00")
    assert paths(runs) == sorted([f"/a/{n}", f"/b/{n}"] for n in range(2500))
    assert (desk.ledger.waiting, desk.ledger.pages, desk.ledger.skipped) == ([], [], 0)


def test_an_arrival_in_a_page_expires_on_time(monkeypatch):
    use_tiny_pages(monkeypatch)
    desk = by_day(within="1h")
    desk.drain(arrival("/a/1", "09:30"), arrival("/a/2", "10:00"))
    assert (desk.ledger.waiting, desk.step.grouping.next_expiry) == ([], at("10:30:00.001"))
    desk.drain(now="10:30:00.001")
    assert (desk.ledger.skipped, desk.step.grouping.next_expiry) == (1, at("11:00:00.001"))


def test_an_edit_of_the_key_regroups_what_is_in_pages(monkeypatch):
    use_tiny_pages(monkeypatch)
    desk = by_day()
    assert desk.drain(arrival("/a/1"), arrival("/b/2")) == []
    desk.arrival_source = files(match="All", meta={"generation": 2})
    assert paths(desk.drain()) == [["/a/1", "/b/2"]]


def test_a_set_too_large_for_one_step_becomes_several_runs_that_each_have_the_other_source(monkeypatch):
    use_tiny_pages(monkeypatch)
    monkeypatch.setattr(limits, "DISPATCH_BYTES", 1000)
    desk = by_day()
    made = paths(desk.drain(*(arrival(f"/a/1-{n}") for n in range(10)), arrival("/b/1")))
    assert (len(made) > 1, {each.pop() for each in made}, desk.waiting()) == (True, {"/b/1"}, [])
    assert [path for each in made for path in each] == [f"/a/1-{n}" for n in range(10)]


@pytest.mark.parametrize(
    "text", ["AAAA", "not base64!", "eJyrrgUAAXUA+Q=="], ids=["not compressed", "garbled", "no arrival"]
)
def test_a_damaged_page_is_refused(text):
    with pytest.raises(ValueError, match=r"decompress|base64|validation"):
        PageIndex().add("page", text)


# Waiting arrivals, room, Runs that are queued, the time, and until when to make no Runs. The last was made at 10:00.
REFILLS = {
    "little room, and plenty queued": (100, 3, 190, "10:00:05", "10:00:10"),
    "the delay is over": (100, 3, 190, "10:00:10", None),
    "room for many": (100, 25, 170, "10:00:05", None),
    "room for all": (3, 3, 190, "10:00:05", None),
    "no room": (100, 0, 190, "10:00:05", None),
    "few are queued": (100, 3, 24, "10:00:05", None),
}


@pytest.mark.parametrize(("count", "room", "queued", "now", "until"), REFILLS.values(), ids=REFILLS)
def test_a_full_queue_is_refilled_with_several_runs_at_once(count, room, queued, now, until):
    state = ledger(*[arrival("/a/1")] * count, last_run_time=at("10:00"))
    assert waiting.refill_time(state, room, queued, at(now)) == (until and at(until))
