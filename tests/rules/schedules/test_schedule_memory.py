"""Where a Schedule begins that takes the place of another."""

import pytest

from onset.api import labels
from onset.rules.schedules import memory
from tests.builders import at, condition, run, schedule, stamp

NEXT_MONTH = "2027-04-01T00:00"
RESET = {"annotations": {labels.RESET_REQUESTED: "1"}}


def hourly(name="tick", **rest):
    return schedule(name, cron="@hourly", **rest)


def made(time, uid="uid-before", **notes):
    return run(time=time, meta={"annotations": {labels.TRIGGER_UID: uid, **notes}})


def test_a_renamed_schedule_goes_on_from_the_status_of_the_old_one_and_is_not_reset_by_its_manifest():
    status = {
        "handledThrough": stamp("09:00"),
        "skipped": 3,
        "observedGeneration": 7,
        "conditions": [condition("Ready")],
    }
    kept, new = memory.worth_keeping(hourly("old", status=status)), hourly("new", meta=RESET)
    after = memory.from_status(new, "old", kept, at("12:00"))
    assert (after.id, after.handled_through, after.skipped, after.former_names) == ("uid-old", at("09:00"), 3, ["old"])
    assert (after.conditions, after.observed_generation) == ([], new.status.observed_generation)
    assert memory.after_reset(hourly("new", status=after, meta=RESET), at("10:00")) is None


def test_a_schedule_that_never_began_leaves_nothing():
    assert memory.worth_keeping(hourly()) is None


POSITIONS = {
    "the newest Run": (hourly(), [made("08:00"), made("07:00")], "10:00", "08:00"),
    "no Runs": (hourly(), [], "10:00", None),
    "a backfill": (hourly(), [made("07:00"), run(time="09:00")], "10:00", "07:00"),
    "a Run for the future": (hourly(), [made("07:00"), made("11:00")], "10:00", "07:00"),
    "its own Run": (hourly(), [made("07:00"), made("08:00", "uid-tick")], "10:00", None),
    "a memory that was erased": (hourly(), [made("07:00"), made("08:00", **{labels.FORGOTTEN: "true"})], "10:00", None),
    "over a week ago": (hourly(), [made("08:00")], NEXT_MONTH, None),
    "an old backup": (hourly(meta={"labels": {labels.RESTORE_NAME: "r"}}), [made("08:00")], NEXT_MONTH, "08:00"),
    "suspended": (hourly(suspend=True, meta={"created": "09:30"}), [made("08:00")], "10:00", "09:30"),
}


@pytest.mark.parametrize(("subject", "runs", "now", "through"), POSITIONS.values(), ids=POSITIONS)
def test_without_a_status_the_runs_tell_the_position(subject, runs, now, through):
    status = memory.from_runs(subject, "tick", runs, at(now))
    assert (status and (status.id, status.handled_through)) == (through and ("uid-before", at(through)))


def test_a_reset_forgets_missed_times_and_counts_once():
    status = {"id": "first", "handledThrough": stamp("01:00"), "skipped": 3, "lastRun": "tick-1"}
    after = memory.after_reset(hourly(status=status, meta=RESET), at("10:00"))
    assert (after.id, after.handled_through, after.skipped, after.last_run) == ("first", at("10:00"), None, None)
    assert memory.after_reset(hourly(status=after, meta=RESET), at("11:00")) is None
