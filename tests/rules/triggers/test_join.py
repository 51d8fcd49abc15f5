"""From files that wait in a Ledger to Runs."""

from collections import Counter
from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onset.api import limits
from onset.api.report import Batch, ListingSummary, SettlingKey, SourceState
from onset.rules.files import handover, source_status
from onset.rules.files.file_arrivals import FileArrivals
from onset.rules.manifests.job import event_json
from onset.rules.triggers import dispatch
from onset.rules.triggers.incomplete_sets import awaiting, missing_sources
from tests.builders import CONNECTIONS, arrival, at, file_trigger, ledger, source
from tests.rules.files.support import report
from tests.rules.support import Desk, configured

DAYS = r"/(?P<day>\d+)"


def arrival_source(*sources, connections=CONNECTIONS, **spec):
    return FileArrivals(file_trigger(*(sources or (source("a"), source("b"))), **spec), connections)


def both(reuse=(), *, parameters=(), **join):
    sources = (source(name, regex=DAYS, reuse=name in reuse) for name in "ab")
    return Desk(arrival_source(*sources, match="All", join=join, parameters=parameters))


def paths(runs):
    return [sorted(file.path for file in run.spec.event.files) for run in runs]


def test_under_any_each_file_has_its_own_run():
    desk = Desk(arrival_source(parameters=[{"name": "table", "from": "file.stem"}, {"name": "at", "from": "time"}]))
    first, second = desk.advance(arrival("/a/x.csv", "09:59", modified="08:00"), arrival("/b/y.csv"))
    assert (first.spec.parameters, second.spec.parameters["table"]) == (
        {"table": "x", "at": "2027-03-01T09:59:00Z"},
        "y",
    )
    assert first.spec.event.to_json() == {
        "trigger": {"kind": "FileTrigger", "name": "files"},
        "time": "2027-03-01T09:59:00Z",
        "files": [
            {
                "source": "a",
                "path": "/a/x.csv",
                "url": "s3://finance/a/x.csv",
                "size": 7,
                "modified": "2027-03-01T08:00:00Z",
                "version": "v1",
            }
        ],
    }
    assert (desk.ledger.waiting, desk.ledger.last_run) == ([], second.name)


def test_a_batch_is_what_one_poll_of_one_source_found():
    found = [arrival("/a/1"), arrival("/a/2"), arrival("/b/1"), arrival("/a/3", revision=2)]
    runs = Desk(arrival_source(runPer="Batch")).advance(*found)
    assert paths(runs) == [["/a/1", "/a/2"], ["/b/1"], ["/a/3"]]
    assert all(run.spec.event.batch for run in runs)


def test_a_runs_name_follows_from_its_event_alone():
    def name(now="10:00", **file):
        return Desk(arrival_source()).advance(arrival("/a/1", **file), now=now)[0].name

    assert name() == name(now="11:00")
    assert len({name(), name(version="v2"), name(revision=9)}) == 3


def test_files_wait_for_room_oldest_first():
    desk = Desk(arrival_source())
    assert paths(desk.advance(*(arrival(f"/a/{n}") for n in (3, 1, 2)), room=2)) == [["/a/3"], ["/a/1"]]
    assert (desk.step.held, desk.advance(room=0), desk.advance(room=-5)) == (1, [], [])
    assert paths(desk.advance()) == [["/a/2"]]


def test_the_outbox_takes_nothing_more_until_it_is_delivered():
    first = dispatch.advance(ledger(arrival("/a/1"), arrival("/a/2")), arrival_source(), 1, at("10:00")).ledger
    assert dispatch.advance(first, arrival_source(), 200, at("10:01")).ledger == first


def test_all_waits_for_every_source_and_hands_over_all_that_waits():
    desk = both(parameters=[{"name": "newest", "from": "file.name", "source": "a"}])
    assert (
        desk.advance(arrival("/a/1", modified="09:00"), arrival("/a/2", modified="08:00"), now="2030-01-01T00:00") == []
    )
    (run,) = desk.advance(arrival("/b/1", "10:30"), now="2030-01-01T00:00")
    assert paths([run]) == [["/a/1", "/a/2", "/b/1"]]
    assert (run.spec.parameters, run.spec.event.time, run.spec.event.batch) == ({"newest": "1"}, at("10:30"), True)
    assert desk.advance(arrival("/b/2")) == []


def test_only_equal_keys_meet_and_the_status_says_what_is_awaited():
    desk = both(key=["day"], parameters=[{"name": "day", "from": "file.groups.day"}])
    assert desk.advance(arrival("/a/01", "09:00"), arrival("/b/02", "09:30"), arrival("/b/02x", "09:40")) == []
    assert [each.to_json() for each in desk.joins()] == [
        {"key": {"day": "01"}, "arrived": {"a": 1}, "awaited": ["b"], "since": "2027-03-01T09:00:00Z"},
        {"key": {"day": "02"}, "arrived": {"b": 2}, "awaited": ["a"], "since": "2027-03-01T09:30:00Z"},
    ]
    assert all(part in awaiting(desk.joins(), desk.incomplete()) for part in ("for 'a'", "day=02", "2 sets"))
    assert missing_sources(desk.ledger, desk.joins(), "ab", desk.counts(), at("10:00"), timedelta(minutes=45)) == ["a"]
    (run,) = desk.advance(arrival("/b/01"))
    assert (paths([run]), run.spec.event.key, run.spec.parameters) == (
        [["/a/01", "/b/01"]],
        {"day": "01"},
        {"day": "01"},
    )


def test_the_status_shows_the_oldest_and_newest_of_very_many_sets():
    desk = both(key=["day"])
    desk.advance(*(arrival(f"/a/{n}") for n in range(80)))
    assert [int(each.key["day"]) for each in desk.joins()] == [*range(25), *range(55, 80)]


def test_a_file_without_a_key_gets_a_run_that_fails_and_says_so():
    desk = Desk(arrival_source(*(source(name, regex=f"{DAYS}?") for name in "ab"), match="All", join={"key": ["day"]}))
    (run,) = desk.advance(arrival("/a/notes"))
    assert run.spec.event.errors == ["'/a/notes' of a has no value for join.key day"]


def test_a_half_that_expired_during_an_outage_does_not_meet_the_other():
    desk = both(within="1h")
    assert desk.advance(arrival("/a/1", "10:00")) == []
    assert at("11:00") < desk.step.grouping.next_expiry <= at("11:00:01")
    assert desk.advance(arrival("/b/1", "12:00"), now="12:00") == []
    assert (desk.ledger.skipped, desk.step.drops) == (1, ["Dropped '/a/1' of a: it waited longer than join.within"])
    assert [(each.arrived, each.awaited) for each in desk.joins()] == [({"b": 1}, ["a"])]
    assert paths(desk.advance(arrival("/a/2", "12:30"), now="12:30")) == [["/a/2", "/b/1"]]


def test_a_set_that_was_complete_in_time_outlasts_an_outage_or_a_queue():
    desk = both(within="1h")
    assert desk.advance(arrival("/a/1", "10:00"), arrival("/b/1", "11:00"), now="20:00", room=0) == []
    assert (paths(desk.advance(now="23:00")), desk.ledger.skipped) == ([["/a/1", "/b/1"]], 0)


def test_nothing_expires_while_the_other_half_may_be_unrecorded():
    desk = both(within="1h")
    desk.advance(arrival("/a/1", "10:00"), now="20:00", may_expire=False)
    assert paths(desk.advance(arrival("/b/1", "10:30"), now="20:00")) == [["/a/1", "/b/1"]]


def test_a_set_gets_only_the_current_version_of_a_file_and_counts_the_other():
    desk = both()
    (run,) = desk.advance(arrival("/a/1", "09:00"), arrival("/a/1", version="v2", revision=2), arrival("/b/1"))
    assert ([file.version for file in run.spec.event.files], desk.ledger.skipped) == (["v2", "v1"], 1)


def test_a_reused_sources_newest_file_keeps_counting_but_starts_nothing_by_itself():
    desk = both(reuse="b", within="1h")
    found = [arrival("/b/2", modified="09:00"), arrival("/b/1", modified="08:00"), arrival("/a/1")]
    assert paths(desk.advance(*found)) == [["/a/1", "/b/1", "/b/2"]]
    assert (desk.advance(now="15:00"), desk.joins()) == ([], [])
    (run,) = desk.advance(arrival("/a/2", "16:00"), now="16:00")
    assert (paths([run]), run.spec.event.time) == ([["/a/2", "/b/2"]], at("16:00"))
    assert desk.advance(arrival("/b/3", "17:00"), now="17:00") == []
    assert paths(desk.advance(arrival("/a/3", "17:30"), now="17:30")) == [["/a/3", "/b/3"]]
    assert ([each.file.path for each in desk.ledger.waiting], desk.ledger.skipped) == (["/b/3"], 0)


def test_an_alert_names_no_source_that_has_brought_its_file():
    def missing(deadline):
        return missing_sources(desk.ledger, desk.joins(), "ab", desk.counts(), at(deadline), timedelta(hours=1))

    desk = both(reuse="b")
    desk.advance()
    assert missing("09:00") == ["a", "b"]
    desk.advance(arrival("/a/1"), arrival("/b/1"))
    assert (missing("10:30"), missing("12:00")) == ([], ["a"])


def test_reuse_is_for_each_key():
    desk = both(reuse="b", key=["day"])
    desk.advance(arrival("/a/01"), arrival("/b/01"))
    assert paths(desk.advance(arrival("/a/01-late"), arrival("/a/02"))) == [["/a/01-late", "/b/01"]]


def test_an_older_file_is_not_reused_once_a_newer_has_come():
    desk = both(reuse="b", within="1h")
    desk.advance(arrival("/a/1"), arrival("/b/1", version="old"))
    desk.advance(arrival("/b/1", "11:00", version="new", revision=2), now="11:00")
    desk.advance(now="13:00")
    runs = desk.advance(arrival("/a/2", "14:00"), now="14:00")
    assert "old" not in [file.version for run in runs for file in run.spec.event.files]


def test_reuse_ends_quietly_when_it_is_turned_off():
    desk = both(reuse="b")
    desk.advance(arrival("/a/1"), arrival("/b/1"))
    desk = Desk(both().arrival_source, desk.ledger)
    assert (desk.advance(), desk.ledger.waiting, desk.ledger.skipped) == ([], [], 0)


def test_files_that_the_report_had_no_room_for_still_meet_the_other_source():
    desk, made = both(), []
    for held_back, found in ((2, ["/a/1", "/b/1"]), (1, ["/a/2"]), (0, ["/a/3"]), (0, ["/a/4"])):
        desk.arrival_source.report = report(sources={"a": SourceState(summary=ListingSummary(held_back=held_back))})
        made += paths(desk.advance(*map(arrival, found)))
    assert made == [["/a/1", "/b/1"], ["/a/2", "/b/1"], ["/a/3", "/b/1"]]


@pytest.mark.parametrize(("count", "padding"), [(1001, ""), (200, "é" * 450)], ids=["too many files", "too many bytes"])
def test_a_set_too_large_for_one_run_becomes_parts_with_none_left_over(count, padding):
    found = [arrival(f"/a/{n:04}{padding}") for n in range(count)]
    desk = Desk(arrival_source(runPer="Batch", parameters=[{"name": "newest", "from": "file.path"}]))
    assert desk.advance(*found, room=1) == []
    runs = desk.advance()
    assert [(run.spec.event.part.number, run.spec.event.part.of) for run in runs] == [
        (n + 1, len(runs)) for n in range(len(runs))
    ]
    assert [path for part in paths(runs) for path in part] == [each.file.path for each in found]
    assert all(len(event_json(run.spec.event).encode()) <= limits.EVENT_BYTES for run in runs)
    assert len({run.name for run in runs}) == len(runs)
    assert {run.spec.parameters["newest"] for run in runs} == {found[-1].file.path}


def test_a_waiting_file_follows_its_source_through_a_renaming():
    (run,) = Desk(arrival_source(source("renamed", path="/a/*"))).advance(arrival("/a/1"))
    assert run.spec.event.files[0].source == "renamed"


@pytest.mark.parametrize(
    "now_is",
    [source("a", path="/a/*.csv"), source("a", "sftp"), source("b"), source("a", ignore=["1"])],
    ids=["path", "connection", "source", "ignore"],
)
def test_a_waiting_file_keeps_the_source_that_accepted_it_until_its_work_is_done(now_is):
    edited = arrival_source(now_is, status={"acceptedSources": [source("a")]})
    desk = Desk(edited, ledger(arrival("/a/1")))
    assert len(source_status.sources_to_keep(edited, desk.ledger, list)) == 2

    (run,) = desk.advance()

    assert (run.spec.event.files[0].url, desk.ledger.skipped) == ("s3://finance/a/1", 0)
    assert [len(source_status.sources_to_keep(edited, desk.ledger, runs.copy)) for runs in ([run], [])] == [2, 1]


def test_a_reported_file_that_no_source_has_covered_is_dropped_and_counted():
    desk = Desk(
        arrival_source(source("a", path="/a/*.csv"), status={"acceptedSources": [source("a", path="/a/*.txt")]})
    )
    assert (desk.advance(arrival("/a/1")), desk.ledger.waiting, desk.ledger.skipped) == ([], [], 1)
    assert desk.ledger.last_skip == "Dropped '/a/1' of a: the edited trigger no longer covers it"


@pytest.mark.parametrize("spec", [{}, {"match": "All", "join": {"within": "1m"}}], ids=["Any", "All"])
def test_files_wait_while_their_connection_is_gone(spec):
    desk = Desk(arrival_source(connections={}, **spec))
    assert desk.advance(arrival("/a/1"), arrival("/b/1"), now="20:00") == []
    assert (len(desk.ledger.waiting), desk.ledger.skipped) == (2, 0)


FILES = st.tuples(st.sampled_from("abc"), st.sampled_from(["1", "1x", "2"]))
STEPS = st.tuples(st.lists(FILES, max_size=4), st.sampled_from([0, 1, 40, 70]), st.integers(0, 2))


@st.composite
def triggers(draw):
    if draw(st.integers(0, 4)) == 0:
        return arrival_source(*map(source, "abc"), runPer=draw(st.sampled_from(["File", "Batch"])))
    join = draw(st.fixed_dictionaries({}, optional={"key": st.just(["day"]), "within": st.just("1h")}))
    return arrival_source(
        *(source(name, regex=DAYS, reuse=draw(st.booleans())) for name in "abc"), match="All", join=join
    )


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(triggers(), st.lists(STEPS, min_size=4, max_size=12))
def test_each_arrival_is_handed_over_once_or_still_waits_or_was_dropped_and_counted(subject, steps):
    desk, spec, now = Desk(subject), subject.trigger.spec, at("00:00")
    sent, made = {}, []
    for revision, (names, minutes, room) in enumerate([*steps, ([], 0, 200)]):
        now += timedelta(minutes=minutes)
        found = [
            arrival(f"/{a}/{b}", now, version=f"{a}{b}@{revision}", revision=revision) for a, b in dict.fromkeys(names)
        ]
        sent |= {each.file.version: each for each in found}
        runs = desk.advance(*found, now=now, room=room)
        assert len(runs) <= room
        made += runs

    handed = [each.file.version for entry in desk.dispatches for each in entry.arrivals if not each.reused]
    waiting = [each.file.version for each in desk.ledger.waiting if not each.reused]
    assert len({*handed, *waiting}) == len(handed) + len(waiting) == len(sent) - desk.ledger.skipped
    for dropped in (sent[version] for version in sent.keys() - {*handed, *waiting}):
        overwritten = any(
            each.file.path == dropped.file.path and each.file.revision > dropped.file.revision for each in sent.values()
        )
        assert spec.match == "All"
        assert overwritten or now - dropped.noticed > spec.join.within

    given_to_runs = Counter(file.version for run in made for file in run.spec.event.files)
    reusing = {each.name for each in spec.sources if each.reuse}
    assert set(given_to_runs) == set(handed)
    assert all(count == 1 or sent[version].source in reusing for version, count in given_to_runs.items())
    assert len({run.name for run in made}) == len(made)
    if spec.match == "All":
        assert all({file.source for file in run.spec.event.files} == set("abc") for run in made)
        assert all(file.groups == run.spec.event.key for run in made if spec.join.key for file in run.spec.event.files)
        assert all(each.awaited for each in desk.joins())
    else:
        assert not waiting


def numbered(path, sequence, noticed="10:00"):
    return arrival(path, noticed).but(sequence=sequence)


def settling(since="10:00", **key):
    return ListingSummary(settling=1, settling_keys=[SettlingKey(key=key, since=at(since))])


def listed_desk(subject, **states):
    """Every source has been listed since every arrival, unless `states` says otherwise. `full` leaves a batch."""
    state = configured(subject, now="09:00")
    fields = {
        name: {"listed": each, "sequence": 99, **states.get(name, {})} for name, each in state.config.sources.items()
    }
    full = [name for name in fields if fields[name].pop("full", False)]
    batches = [Batch(sequence=9, source=name, connection="s3", revision=9, noticed=at("10:00")) for name in full]
    subject.report = report(sources={name: SourceState(**fields[name]) for name in fields}, batches=batches)
    return Desk(subject, state)


PAIR = [numbered("/a/1", 1), numbered("/b/1", 2)]
STREAM = [*PAIR, numbered("/a/1x", 3, "10:06"), numbered("/a/1y", 4, "10:07")]
# The arrivals, what differs in the states, and the sources that the set waits for: to settle, and to be listed.
WAITS = {
    "not listed since the other's arrival": (PAIR, {"a": {"sequence": 1}}, ([], {"a": 2})),
    "listed since": (PAIR, {"a": {"sequence": 2}, "b": {"sequence": 1}}, None),
    "two listings that overlapped": (PAIR, {"a": {"sequence": 0}, "b": {"sequence": 0}}, ([], {"a": 2, "b": 1})),
    "a new or renamed source": (PAIR, {"a": {"listed": None}}, ([], {"a": 2})),
    "arrivals without numbers": ([arrival("/a/1"), arrival("/b/1")], {"a": {"sequence": None}}, None),
    "its key is settling": (PAIR, {"a": {"summary": settling(day="1")}}, (["a"], {})),
    "another key is settling": (PAIR, {"a": {"summary": settling(day="2")}}, None),
    "every key is settling": (PAIR, {"a": {"summary": settling()}}, (["a"], {})),
    "a report from before join.key was edited": (PAIR, {"a": {"summary": settling(hour="2")}}, (["a"], {})),
    "a report without keys": (PAIR, {"a": {"summary": ListingSummary(settling=1)}}, (["a"], {})),
    "settling behind a full Ledger": (PAIR, {"a": {"summary": settling().but(held_back=1), "full": True}}, None),
    "files that the Report had no room for": (PAIR, {"a": {"summary": ListingSummary(held_back=1)}}, (["a"], {})),
    "one late upload": (PAIR, {"a": {"summary": settling("10:30")}}, (["a"], {})),
    "a stream": (STREAM, {"a": {"summary": settling("10:06")}, "b": {"sequence": 3}}, None),
    "a stream, and an early upload": (STREAM, {"a": {"summary": settling("10:05")}}, (["a"], {})),
    "a stream, and a source not listed for long": (STREAM, {"b": {"sequence": 2}}, ([], {"b": 3})),
}


@pytest.mark.parametrize(("found", "states", "expected"), WAITS.values(), ids=WAITS)
def test_what_a_complete_set_waits_for(found, states, expected):
    desk = listed_desk(both(key=["day"], within="1h").arrival_source, **states)
    runs = desk.advance(*found, now="20:00")
    assert [(wait.settling, wait.listings) for wait in desk.step.grouping.waits] == ([expected] if expected else [])
    assert (len(runs), desk.ledger.skipped) == (0 if expected else 1, 0)


def test_a_set_asks_for_listings_under_the_new_name_of_a_source_and_leaves_the_config_alone():
    subject = arrival_source(source("renamed", path="/a/*"), source("b"), match="All")
    desk = listed_desk(subject, renamed={"sequence": 1})
    desk.advance(*PAIR)
    after = configured(subject, desk.ledger, waits=desk.step.grouping.waits)
    assert (after.relist, after.config) == ({"renamed": 2}, desk.ledger.config)


@pytest.mark.parametrize(("days", "partial", "reported"), [(100, False, 100), (101, False, 0), (1, True, 0)])
def test_settling_keys_are_reported_up_to_a_bound_and_then_stand_for_every_key(days, partial, reported):
    found = [({"day": str(day), "part": part}, at("10:00")) for day in range(days) for part in "xy"]
    keys = handover.settling_keys(["day"], [*found, ({}, at("09:00"))], partial=partial)
    assert [each.key for each in keys] == ([{"day": day} for day in sorted(map(str, range(reported)))] or [{}])
