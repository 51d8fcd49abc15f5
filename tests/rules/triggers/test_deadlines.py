"""`overdue.exclude` and `overdue.where`. 2027-03-01 is a Monday."""

from datetime import timedelta

import pytest

from onset.api import kinds
from onset.api.scalars import format_time
from onset.rules.conditions import Readiness
from onset.rules.files.file_arrivals import FileArrivals
from onset.rules.runs.history import is_recorded
from onset.rules.triggers import overdue, wanted_runs, where
from onset.rules.triggers.incomplete_sets import missing_sources
from tests.builders import (
    CONNECTIONS,
    arrival,
    at,
    condition,
    declared,
    file_trigger,
    finished,
    pipeline,
    schedule,
    source,
    stamp,
    stored,
)
from tests.rules.support import Desk

DAY = {"name": "day", "from": "time", "format": "%Y%m%d"}
DAILY = {"cron": "0 7 * * *", "within": "12h"}
MONDAY, TUESDAY, WEDNESDAY = (f"2027-03-0{day}T07:00" for day in (1, 2, 3))
EDITED = {"generation": 2, "edited": "2027-03-02T06:00"}


def checked(through=MONDAY, **state):
    return {"observedGeneration": 1, "overdue": {"checkedThrough": stamp(through), **state}}


def files(status=None, *, entries=(DAY,), check=None, **fields):
    return file_trigger(overdue=DAILY | {"where": list(entries)} | (check or {}), status=status or checked(), **fields)


def digest(day):
    return where.digest_of_wanted({"day": f"202703{day:02}"})


def successes(*pairs):
    """Each is a day in March and the time at which its Run succeeded."""
    return {digest(day): [at(time) for other, time in pairs if other == day] for day, _ in pairs}


EASTER = checked("2027-03-24T12:00")
GERMAN = {"holidays": ["DE"], "weekends": True}


def nightly(own, **check):
    return schedule(daily={}, exclude=own, overdue=DAILY | check, status=EASTER)


def inbox(exclude, zone="UTC", **check):
    return file_trigger(overdue=DAILY | check | {"exclude": exclude}, timeZone=zone, status=EASTER)


# From Thursday the 25th to Tuesday the 30th. Friday and Monday are holidays.
DAYS_CHECKED = {
    "nothing excluded": (inbox(None), [25, 26, 27, 28, 29, 30]),
    "holidays": (inbox({"holidays": ["DE"]}), [25, 27, 28, 30]),
    "dates": (inbox({"dates": ["2027-03-25..2027-03-27"]}), [28, 29, 30]),
    "moved to the next open day": (inbox(GERMAN | {"shift": "Next"}, cron="0 7 * * FRI"), [30]),
    "moved to the previous one": (inbox(GERMAN | {"shift": "Previous"}, cron="0 7 * * MON"), [25]),
    "checks that move to one day are one": (inbox(GERMAN | {"shift": "Next"}), [25, 30]),
    "the day is the trigger's own": (inbox({"weekends": True}, "Pacific/Auckland"), [24, 25, 28, 29]),
    "a Schedule's own by default": (nightly(GERMAN), [25, 30]),
    "with its shift": (nightly(GERMAN | {"shift": "Next"}, cron="0 7 26 * *"), [30]),
    "the default switched off": (nightly(GERMAN, exclude={}), [25, 26, 27, 28, 29, 30]),
    "the default replaced": (nightly(GERMAN, exclude={"weekends": True}), [25, 26, 29, 30]),
    "a default that leaves no check": (nightly(GERMAN, cron="0 7 * * SAT"), [27]),
    "what can be read of a broken default": (nightly({"holidays": ["Narnia", "DE"]}), [25, 27, 28, 30]),
}


@pytest.mark.parametrize(("trigger", "days"), DAYS_CHECKED.values(), ids=DAYS_CHECKED)
def test_excluded_days_have_no_check(trigger, days):
    assert [time.day for time in overdue.check(trigger, {}, at("2027-03-30T12:00")).missed] == days


EARLY = "2027-03-02T05:00"
MET = {
    "the right day": (files(), [(2, EARLY)], True),
    "a correction of the day before": (files(), [(1, EARLY)], False),
    "tomorrow's file": (files(), [(3, EARLY)], False),
    "the right day before the period": (files(), [(2, "18:59:59")], False),
    "the right day after the deadline": (files(), [(2, "2027-03-02T07:00:01")], False),
    "in time, and again too late": (files(), [(2, EARLY), (2, "2027-03-02T07:30")], True),
    "the day before, by an offset": (files(entries=[DAY | {"offset": "-1d"}]), [(1, EARLY)], True),
    "only one of two values": (files(entries=[DAY, {"name": "region", "value": "eu"}]), [(2, EARLY)], False),
}


@pytest.mark.parametrize(("trigger", "runs", "is_met"), MET.values(), ids=MET)
def test_only_a_success_with_the_wanted_values_counts(trigger, runs, is_met):
    assert overdue.check(trigger, successes(*runs), at("2027-03-02T08:00")).missed == ([] if is_met else [at(TUESDAY)])


CLOCKS = {
    "a skipped time": ("30 2 * * *", {}, "2027-03-27T12:00", [("2027-03-28T01:00", "20270328")]),
    "a repeated time": ("30 2 * * *", {}, "2027-10-30T12:00", [("2027-10-31T00:30", "20271031")]),
    "the local date": ("30 0 * * *", {}, "2027-03-28T12:00", [("2027-03-28T22:30", "20270329")]),
    "a short day ago": ("30 0 * * *", {"offset": "-1d"}, "2027-03-28T12:00", [("2027-03-28T22:30", "20270328")]),
}


@pytest.mark.parametrize(("cron", "entry", "start", "expected"), CLOCKS.values(), ids=CLOCKS)
def test_the_wanted_day_around_a_clock_change(cron, entry, start, expected):
    trigger = files(checked(start), entries=[DAY | entry], check={"cron": cron}, timeZone="Europe/Berlin")
    missed = overdue.check(trigger, {}, at(start) + timedelta(days=1)).missed
    assert [(time, wanted_runs.values_at(trigger.spec, time)["day"]) for time in missed] == [
        (at(time), day) for time, day in expected
    ]


def status_after(trigger, runs, now, *, can_start=True):
    checks = overdue.check(trigger, runs, at(now))
    alerts = overdue.alerts(trigger, checks, "Watching", lambda *_: [], can_start=can_start)
    return overdue.next_status(trigger, checks, alerts, runs, is_blocked=not can_start)


LATE = checked(TUESDAY, missed=stamp(TUESDAY))
NOON = "2027-03-02T12:00"
NEXT_DAY = [(3, "2027-03-03T05:00")]
STILL_MISSED = {
    "a correction of the day before": (files(LATE), [(1, NOON)], NOON, TUESDAY),
    "the missing day, late": (files(LATE), [(2, NOON)], NOON, None),
    "the next day, before its check": (files(LATE), NEXT_DAY, "2027-03-03T06:00", TUESDAY),
    "the next check passes": (files(LATE), NEXT_DAY, WEDNESDAY, None),
    "the next check fails too": (files(LATE), [], WEDNESDAY, WEDNESDAY),
    "an outage whose first check passes": (files(), [(2, EARLY)], WEDNESDAY, WEDNESDAY),
    "an unrelated edit": (files(LATE, meta={"generation": 2}), [(1, NOON)], NOON, TUESDAY),
}


@pytest.mark.parametrize(("trigger", "runs", "now", "missed"), STILL_MISSED.values(), ids=STILL_MISSED)
def test_what_ends_the_warning(trigger, runs, now, missed):
    assert status_after(trigger, successes(*runs), now).missed == (missed and at(missed))


def test_a_later_check_does_not_drop_an_alert_that_could_not_start():
    trigger = files(checked(TUESDAY, missed=stamp(TUESDAY), alertOwed=True))
    status = status_after(trigger, successes(*NEXT_DAY), WEDNESDAY, can_start=False)
    assert (status.missed, status.alert_owed) == (at(TUESDAY), True)


MONTH = [(day, EARLY) for day in range(1, 32)]
REMEMBERED = {
    "only the next day": (files(), EARLY, [2]),
    "each day that a long period reaches": (files(check={"within": "3d"}), EARLY, [2, 3, 4, 5]),
    "not a day that has been checked": (files(), NOON, [3]),
    "not an excluded day": (files(check={"exclude": {"dates": ["2027-03-02"]}}), EARLY, [3]),
    "after an edit of the time": (files(check={"cron": "0 9 * * *"}, meta=EDITED), "2027-03-02T06:00", [2]),
    "while suspended": (files(suspend=True), "2027-03-09T12:00", [10]),
    "nothing without where": (files(entries=[]), EARLY, []),
}


@pytest.mark.parametrize(("trigger", "now", "days"), REMEMBERED.values(), ids=REMEMBERED)
def test_the_status_remembers_only_what_a_coming_check_wants(trigger, now, days):
    assert (status_after(trigger, successes(*MONTH), now).successes or {}) == {digest(day): at(EARLY) for day in days}


def success(day, ended=EARLY):
    return finished("done", ended, status={"parameters": {"day": f"202703{day:02}"}})


def noticed(status=None, **fields):
    return files((status or checked()) | {"lastSuccessTime": stamp("2027-03-09T00:00")}, **fields)


NOTED = checked(successes={digest(2): stamp(EARLY)})
MAY_GO = {
    "wanted, and not yet noted": (success(2), noticed(), False),
    "wanted and noted": (success(2), noticed(NOTED), True),
    "later than the one that is noted": (success(2, "2027-03-02T06:00"), noticed(NOTED), False),
    "another day": (success(1), noticed(), True),
    "after a check that is still due": (success(3, NOON), noticed(), False),
    "it ends the warning": (success(2, NOON), noticed(LATE), False),
    "it doesn't end the warning": (success(1, NOON), noticed(LATE), True),
    "an edit has yet to be seen": (success(1), noticed(meta=EDITED), False),
    "the trigger is stalled": (success(2), noticed(checked() | {"conditions": [condition("Stalled")]}), True),
    "its deadlines can't be read": (success(2), noticed(timeZone="Mars"), True),
}


@pytest.mark.parametrize(("run", "trigger", "may_go"), MAY_GO.values(), ids=MAY_GO)
def test_a_success_is_pruned_only_when_the_status_has_what_it_needs(run, trigger, may_go):
    assert is_recorded(run, trigger, []) is may_go


def test_a_value_that_is_absent_on_both_sides_does_not_match():
    assert where.digest_of_actual({}, ["day"]) != where.digest_of_wanted({"day": None})


def test_the_alert_names_the_wanted_values():
    trigger = files(entries=[DAY, {"name": "region", "value": "eu west"}, {"name": "trigger", "value": "x"}])
    late = overdue.lateness(trigger, at(TUESDAY), [], "Watching")
    pager = pipeline("page", parameters=declared("day", "trigger"))
    alert = stored(kinds.RUN, overdue.alert_run(trigger, pager, at(TUESDAY), late))
    assert alert.spec.parameters == {"day": "20270302", "trigger": "files"}
    assert late.message == (
        "No Run of FileTrigger files with day=20270302, region='eu west' and trigger=x succeeded in the 12h to "
        f"{format_time(at(TUESDAY))}. Watching"
    )


def test_a_name_that_the_pipeline_lacks_makes_the_trigger_not_ready():
    readiness = overdue.with_where_checked(Readiness("Watching", "Watching"), files(), pipeline())
    assert (readiness.ready, readiness.reason) == (False, "ParameterMismatch")
    assert "declares no parameter 'day'. The trigger still fires" in readiness.message


OTHER_DAYS = [f"/b/2026{number:04}" for number in range(1500)]
# Each: the files that came, in order, and whether there is room for Runs; then the sources that are late.
MISSING = {
    "nothing came": ([], True, ["a", "b"]),
    "one source came": (["/a/20270302"], True, ["b"]),
    "another day is incomplete": (["/a/20270301"], True, ["a", "b"]),
    "two days lack different sources": (["/b/20270301", "/a/20270302"], True, ["b"]),
    "another day has just run": (["/a/20270301", "/b/20270301"], True, ["a", "b"]),
    "the day has a Run": (["/a/20270302", "/b/20270302", "/a/20270301"], True, []),
    "the day waits for room": (["/a/20270302", "/b/20270302"], False, []),
    "among many other sets": ([*OTHER_DAYS[:750], "/a/20270302", *OTHER_DAYS[750:]], True, ["b"]),
}


def late_sources(trigger, paths, *, has_room=True):
    desk = Desk(FileArrivals(trigger, CONNECTIONS))
    runs = desk.drain(*(arrival(path, EARLY) for path in paths), now=EARLY, room=200 if has_room else 0)

    def missing(*arguments):
        return missing_sources(desk.ledger, desk.joins(), "ab", desk.counts(), *arguments, index=desk.index)

    checks = overdue.check(trigger, {}, at(TUESDAY))
    ((_, late),) = overdue.alerts(trigger, checks, "", missing, lambda: runs, can_start=True)
    return late.missing


def two_sources(**spec):
    sources = [source(name, regex=r"/(?P<date>\d+)") for name in "ab"]
    return files(sources=sources, parameters=[{"name": "day", "from": "file.groups.date"}], **spec)


@pytest.mark.parametrize(("paths", "has_room", "expected"), MISSING.values(), ids=MISSING)
def test_missing_is_about_the_wanted_key(paths, has_room, expected):
    assert late_sources(two_sources(match="All", join={"key": ["date"]}), paths, has_room=has_room) == expected


@pytest.mark.parametrize(("path", "expected"), [("/a/20270301", ["a", "b"]), ("/a/20270302", [])])
def test_without_a_join_only_a_run_with_the_wanted_values_means_that_nothing_is_missing(path, expected):
    assert late_sources(two_sources(), [path]) == expected
