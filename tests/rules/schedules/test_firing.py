from dataclasses import replace
from datetime import timedelta

import pytest

from onset.api import kinds, labels
from onset.rules.schedules import firing
from onset.rules.times import timetable_of
from tests.builders import at, declared, pipeline, schedule, stored

HOURLY = {"cron": "0 * * * *"}
READS_TIME = [{"name": "day", "from": "time", "format": "%F %R"}]
LOAD = pipeline(parameters=declared(day=""))


def plan(subject, now, runs=(), room=200):
    return firing.plan(subject, timetable_of(subject.spec), firing.catch_up(subject.spec, LOAD), runs, room, at(now))


def after(subject, now, runs=(), room=200):
    """The Schedule once a pass has written its status."""
    return replace(subject, status=plan(subject, now, runs, room).status.but(observed_generation=subject.generation))


def edited(subject, when, edits=1, **spec):
    return schedule(status=subject.status, meta={"generation": subject.generation + edits, "edited": when}, **spec)


def run_for(subject, time, phase=None):
    manifest = firing.scheduled_run(subject, LOAD, at(time))
    return stored(kinds.RUN, manifest, phase and {"phase": phase, "message": "Busy"})


def times(*texts):
    return [at(text) for text in texts]


def test_nothing_fires_for_a_time_before_the_schedule_was_made():
    result = plan(schedule(**HOURLY, meta={"created": "09:30"}), "09:45")
    assert (result.times, result.status.skipped, result.next_due) == ([], 0, at("10:00"))
    assert result.status.next_times == times("10:00", "11:00", "12:00")


def test_a_time_fires_when_it_comes_and_only_once():
    subject = after(schedule(**HOURLY), "00:30")
    assert plan(subject, "00:59:59.999").times == []
    assert plan(subject, "01:00").times == times("01:00")
    again = plan(after(subject, "01:00"), "01:00:01")
    assert (again.times, again.status.last_schedule_time) == ([], at("01:00"))


def test_a_clock_that_steps_back_repeats_nothing():
    subject = after(after(schedule(**HOURLY), "01:00"), "00:30")
    assert (plan(subject, "01:00").times, subject.status.next_times[0]) == ([], at("02:00"))


OUTAGES = {
    "Latest by default": ({}, ["04:00"], 3),
    "All when asked": ({"catchUp": "All"}, ["01:00", "02:00", "03:00", "04:00"], 0),
    "All when a parameter reads the time": ({"parameters": READS_TIME}, ["01:00", "02:00", "03:00", "04:00"], 0),
    "Latest even then when asked": ({"parameters": READS_TIME, "catchUp": "Latest"}, ["04:00"], 3),
    "All within the deadline, to the second": ({"catchUp": "All", "startingDeadline": "90m"}, ["03:00", "04:00"], 2),
    "none past the deadline": ({"startingDeadline": "10m"}, [], 4),
    "none after the end": ({"catchUp": "All", "end": "2027-03-01 02:00"}, ["01:00", "02:00"], 0),
    "none before the start": ({"catchUp": "All", "start": "2027-03-01 03:00"}, ["03:00", "04:00"], 0),
}


@pytest.mark.parametrize(("spec", "fired", "skipped"), OUTAGES.values(), ids=OUTAGES)
def test_catching_up(spec, fired, skipped):
    result = plan(after(schedule(**HOURLY, **spec), "00:10"), "04:30")
    assert (result.times, result.status.skipped, len(result.drops)) == (times(*fired), skipped, bool(skipped))


def test_times_wait_for_room_and_none_is_lost():
    subject = after(schedule(**HOURLY, catchUp="All"), "04:30", room=0)
    first = plan(subject, "04:30", room=3)
    assert (first.times, first.next_due) == (times("01:00", "02:00", "03:00"), at("04:00"))
    assert plan(after(subject, "04:30", room=3), "04:31").times == times("04:00")


@pytest.mark.parametrize(
    ("spec", "fired", "skipped"),
    [
        pytest.param({}, 1, 31_535_999, id="Latest"),
        pytest.param({"catchUp": "All"}, 50, 0, id="All, a few at a time"),
        pytest.param({"catchUp": "All", "startingDeadline": "9s"}, 10, 31_535_990, id="All with a deadline"),
    ],
)
@pytest.mark.parametrize("form", [{"cron": "* * * * * ?"}, {"interval": {"every": "1s"}}], ids=["cron", "interval"])
def test_a_years_outage_of_a_one_second_schedule(form, spec, fired, skipped):
    result = plan(schedule(**form, **spec, timeZone="Europe/Berlin"), "2028-02-29T00:00")
    assert (len(result.times), result.status.skipped) == (fired, skipped)


def test_three_days_of_downtime_are_counted_and_scheduling_goes_on():
    result = plan(after(schedule(cron="* * * * *"), "00:00"), "2027-03-04T00:00:30")
    assert (result.times, result.next_due) == (times("2027-03-04T00:00"), at("2027-03-04T00:01"))
    assert result.drops == [
        "Skipped 4319 times from 2027-03-01T00:01:00Z: the Schedule was behind, and catchUp is Latest"
    ]


def test_three_days_of_suspension_are_counted_and_never_caught_up():
    spec = {"cron": "* * * * *", "catchUp": "All"}
    suspended = after(edited(after(schedule(**spec), "00:00"), "00:00:30", suspend=True, **spec), "00:00:30")
    meanwhile = plan(suspended, "2027-03-03T00:00")
    assert (meanwhile.times, meanwhile.next_due, meanwhile.status.next_times) == ([], None, None)
    # The operator learns of the resumption a minute late.
    result = plan(edited(suspended, "2027-03-04T00:00:30", **spec), "2027-03-04T00:01:30")
    assert (result.times, result.status.skipped) == (times("2027-03-04T00:01"), 4320)
    assert result.drops == ["Skipped 4320 times from 2027-03-01T00:01:00Z: the Schedule was suspended"]


@pytest.mark.parametrize(
    ("spec", "first"),
    [
        pytest.param({"daily": {"at": "05:00"}}, "2027-03-02T05:00", id="another hour"),
        pytest.param({"daily": {"at": "23:00"}, "timeZone": "Pacific/Auckland"}, "2027-03-02T10:00", id="another zone"),
    ],
)
@pytest.mark.parametrize("when", ["12:00", None], ids=["at a known time", "at an unknown time"])
def test_an_edit_at_noon_fires_neither_the_new_past_time_nor_the_old_one(spec, first, when):
    subject = edited(after(schedule(daily={"at": "23:00"}), "00:00"), when, **spec)
    assert (plan(subject, "12:00").times, plan(subject, "12:00").next_due) == ([], at(first))
    subject = after(subject, "12:00")
    assert plan(subject, "23:00").times == []
    assert plan(subject, first).times == times(first)


@pytest.mark.parametrize("edits", [1, 2])
def test_times_edited_during_an_outage_fire_only_from_the_edit(edits):
    subject = edited(after(schedule(**HOURLY), "00:00"), "03:00", edits, cron="30 * * * *", catchUp="All")
    assert plan(subject, "04:00").times == times("03:30")


ALL = {**HOURLY, "catchUp": "All"}
HOURS = [f"{hour:02}:00" for hour in range(1, 11)]
# Ten times are owed at 10:15. Each: the edits, the times that then run, and how many are counted as skipped.
EDITS = {
    "end is moved later": ([{"end": "2027-04-01"}], HOURS, 0),
    "end is moved earlier": ([{"end": "2027-03-01 04:00"}], HOURS[:4], 6),
    "start is moved later": ([{"start": "2027-03-01 08:00"}], HOURS[7:], 7),
    "another day is excluded": ([{"exclude": {"dates": ["2027-12-24"]}}], HOURS, 0),
    "that day is excluded": ([{"exclude": {"dates": ["2027-03-01"]}}], [], 10),
    "the same times in other words": ([{"cron": None, "interval": {"every": "1h"}}], HOURS, 0),
    "more times": ([{"cron": "*/10 * * * *"}], HOURS, 0),
    "fewer times": ([{"cron": "0 */2 * * *"}], HOURS[1::2], 5),
    "other times": ([{"cron": "30 * * * *"}], [], 10),
    "fewer times, and back": ([{"cron": "0 */2 * * *"}, {}], HOURS[1::2], 5),
    "more edits than are remembered": ([{"end": f"2027-04-{day:02}"} for day in range(1, 15)], HOURS, 0),
}


@pytest.mark.parametrize(("edits", "fired", "skipped"), EDITS.values(), ids=EDITS)
def test_an_edit_keeps_the_owed_times_that_it_leaves_and_counts_the_others(edits, fired, skipped):
    subject = after(schedule(**ALL, end="2027-03-02"), "10:10", room=0)
    for second, changes in enumerate(edits):
        subject = after(edited(subject, f"10:15:{second:02}", **ALL | changes), "10:15:30", room=0)

    result = plan(subject, "10:16")

    assert (result.times, result.status.skipped) == (times(*fired), skipped)


def test_owed_times_run_before_the_new_ones_and_then_the_edit_is_forgotten():
    subject = edited(after(schedule(**ALL), "02:10", room=0), "02:15", cron="*/20 * * * *", catchUp="All")
    result = plan(after(subject, "02:15", room=0), "02:45")
    assert (result.times, result.status.former_times) == (times("01:00", "02:00", "02:20", "02:40"), None)


@pytest.mark.parametrize(
    ("container", "policy"),
    [
        ({}, "Latest"),
        ({"args": ["--day=$(ONSET_TIME)"]}, "All"),
        ({"command": ["sh", "-c", 'load "${ONSET_TIME%T*}"']}, "All"),
        ({"command": ["sh", "-c", 'jq .time "$ONSET_EVENT"']}, "All"),
    ],
)
def test_a_job_that_is_seen_to_read_its_time_gets_every_time(container, policy):
    assert firing.catch_up(schedule(**HOURLY).spec, pipeline(container=container)) == policy
    assert firing.catch_up(schedule(**HOURLY, catchUp="Latest").spec, pipeline(container=container)) == "Latest"


def test_stopped_runs_are_counted_once():
    subject = after(schedule(**ALL), "03:00")
    runs = [run_for(subject, "01:00", "Running"), run_for(subject, "02:00", "Stopped")]
    assert after(after(subject, "03:10", runs), "03:11", runs).status.skipped == 1


def test_old_times_that_were_owed_when_the_edit_came_are_counted():
    subject = edited(after(schedule(**HOURLY), "00:00"), "02:10", cron="30 * * * *")
    assert plan(subject, "02:20").status.skipped == 2


def test_an_edit_that_leaves_the_times_alone_loses_none():
    subject = edited(after(schedule(**HOURLY), "00:00"), "02:30", **HOURLY, catchUp="All")
    assert plan(subject, "02:30").times == times("01:00", "02:00")


@pytest.mark.parametrize(
    "broken",
    [{**HOURLY, "parameters": [{"name": "day", "from": "tim"}]}, {"cron": "nonsense"}],
    ids=["a parameter", "the times"],
)
@pytest.mark.parametrize(("cron", "fired", "skipped"), [("0 * * * *", ["01:00", "02:00"], 0), ("5 * * * *", [], 2)])
def test_times_that_pass_while_a_schedule_is_invalid_run_or_are_counted(broken, cron, fired, skipped):
    subject = edited(after(schedule(**HOURLY), "00:00"), "00:30", **broken)
    subject = replace(subject, status=firing.while_invalid(subject, at("00:30")).but(observed_generation=2))
    result = plan(edited(subject, "02:30", cron=cron, catchUp="All"), "02:30")
    assert (result.times, result.status.skipped) == (times(*fired), skipped)


def test_times_that_an_upgrade_made_invalid_run_once_they_are_fixed():
    subject = after(schedule(**ALL), "00:00")
    subject = replace(subject, status=subject.status.but(times='{"cron": "no longer valid"}', times_digest="old"))
    assert plan(edited(subject, "02:30", **ALL), "02:30").times == times("01:00", "02:00")


@pytest.mark.parametrize(
    ("catch_up", "made", "fired", "skipped"),
    [("All", ["01:00", "02:00"], ["03:00"], 0), ("Latest", ["02:00"], ["03:00"], 1), ("Latest", ["03:00"], [], 2)],
    ids=["All", "Latest, and another time has come", "Latest, and none has"],
)
def test_runs_whose_status_write_was_lost_are_neither_repeated_nor_counted_as_skipped(catch_up, made, fired, skipped):
    subject = after(schedule(**HOURLY, catchUp=catch_up), "00:00")
    result = plan(subject, "03:10", [run_for(subject, time) for time in made])
    assert (result.times, result.status.skipped, result.status.last_schedule_time) == (
        times(*fired),
        skipped,
        at("03:00"),
    )


def test_runs_that_the_gate_skipped_are_counted_once_whatever_order_it_skips_them_in():
    subject = after(schedule(**HOURLY, catchUp="All"), "03:00")
    counts = []
    for phases in (["Skipped", "Waiting", "Skipped"], ["Skipped"] * 3, ["Skipped"] * 3):
        subject = after(subject, "03:10", [run_for(subject, f"0{n}:00", phase) for n, phase in enumerate(phases, 1)])
        counts.append(subject.status.skipped)
    assert counts == [1, 3, 3]


def test_jitter_delays_the_start_and_the_deadline_but_not_the_time():
    subject = schedule(**HOURLY, jitter="5m", startingDeadline="1s")
    due = plan(subject, "01:00").next_due
    assert at("01:00") < due <= at("01:05")
    assert plan(subject, due.time().isoformat()).times == times("01:00")
    assert run_for(subject, "01:00").annotations[labels.START_BY] == f"{due + timedelta(seconds=1):%FT%TZ}"


def test_once_fires_once_even_late():
    subject = schedule(once="2027-03-01 09:00")
    result = plan(subject, "2027-03-05T00:00")
    assert (result.times, result.next_due, result.status.next_times) == (times("09:00"), None, None)


def test_a_scheduled_run_has_no_owner_and_is_named_by_its_schedule_and_time():
    subject = schedule(**HOURLY, parameters=READS_TIME, timeZone="Europe/Berlin", meta={"labels": {"tracked": "yes"}})
    made = run_for(subject, "01:00")
    assert made.spec.parameters == {"day": "2027-03-01 02:00"}
    assert made.spec.event.to_json() == {
        "trigger": {"kind": "Schedule", "name": "tick"},
        "time": "2027-03-01T01:00:00Z",
    }
    assert made.labels == {"onset.dev/pipeline": "load", "onset.dev/trigger": "tick"}
    assert made.owner is None
    assert labels.LATEST_ONLY not in made.annotations
    assert made.name.startswith("tick-20270301-010000-")
    assert made.name == run_for(edited(subject, "00:30", **HOURLY), "01:00").name
    assert made.name != run_for(replace(subject, uid="made-anew"), "01:00").name
