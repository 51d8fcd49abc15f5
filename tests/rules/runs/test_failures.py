"""Which Runs are open failures, and what closes them."""

from dataclasses import replace

import pytest

from onset.api import labels
from onset.rules.runs import failures
from tests.builders import file_trigger, finished, run, source, stamp

TRIGGER = file_trigger(source("in"), source("other"))
FILES, TICK, AFTER = ({"kind": kind, "name": "t"} for kind in ("FileTrigger", "Schedule", "PipelineTrigger"))


def entry(text):
    """`source:path@version`, where the source and the version may be left out."""
    name, _, rest = text.rpartition(":")
    path, _, version = rest.partition("@")
    return {"source": name or "in", "path": f"/{path}", "url": f"s3://b/{path}", "version": version or None}


def had(name, phase, at, *files, noticed="09:00", notes=None, **status):
    """A Run that was made at `at`, and ended then too."""
    event = {"trigger": FILES, "files": list(map(entry, files))}
    meta = {"created": at, "annotations": notes or {}}
    if phase == "Failed":
        status = {"failure": "Open", **status}
    return finished(name, at, phase, time=noticed, event=event, meta=meta, status=status)


def outcome(*runs):
    changed = dict(failures.updates(runs, TRIGGER))
    status = changed.get(runs[0], runs[0].status)
    return status.failure, status.closed_by or status.done_elsewhere


OPEN_OR_NOT = {
    "a file": ({"trigger": FILES, "files": [entry("a@1")]}, "Failed", "Error", {}, True),
    "a time": ({"trigger": TICK}, "Failed", "Timeout", {}, True),
    "a deleted Job": ({"trigger": TICK}, "Stopped", "JobDeleted", {}, True),
    "a time under Latest": ({"trigger": TICK}, "Failed", "Error", {labels.LATEST_ONLY: "true"}, False),
    "a manual Run": ({}, "Failed", "Error", {}, False),
    "an alert": ({"trigger": TICK, "overdue": {"message": "late"}}, "Failed", "Error", {}, False),
    "a stopped Run": ({"trigger": TICK}, "Stopped", "Stopped", {}, False),
    "a dismissed one": ({"trigger": TICK}, "Failed", "Error", {labels.DISMISSED: ""}, False),
}


@pytest.mark.parametrize(("event", "phase", "reason", "notes", "is_open"), OPEN_OR_NOT.values(), ids=OPEN_OR_NOT)
def test_what_is_an_open_failure(event, phase, reason, notes, is_open):
    subject = finished("r", "10:00", phase, event=event, status={"reason": reason}, meta={"annotations": notes})
    assert failures.is_open(subject) is is_open


STAYS = ("Open", None)
# The other Run, and what becomes of a failure at 10:00 for version 1 of the file a.
OTHERS = {
    "a rerun succeeds": (had("x", "Succeeded", "11:00", "a@1"), ("Resolved", "x")),
    "a Run for whatever is there succeeds": (had("x", "Succeeded", "11:00", "a"), ("Resolved", "x")),
    "a newer version succeeds": (had("x", "Succeeded", "11:00", "a@2", noticed="10:30"), ("Superseded", "x")),
    "a set that has it succeeds": (had("x", "Succeeded", "11:00", "b@1", "a@1"), ("Resolved", "x")),
    "its source was renamed": (had("x", "Succeeded", "11:00", "gone:a@1"), ("Resolved", "x")),
    "a rerun fails": (had("x", "Failed", "11:00", "a@1"), ("FailedAgain", "x")),
    "an older version succeeds": (had("x", "Succeeded", "11:00", "a@0", noticed="08:00"), STAYS),
    "a newer version fails": (had("x", "Failed", "11:00", "a@2", noticed="10:30"), STAYS),
    "another file succeeds": (had("x", "Succeeded", "11:00", "b@1"), STAYS),
    "another source's Run for it succeeds": (had("x", "Succeeded", "11:00", "other:a@1"), STAYS),
    "it had succeeded before it was asked for again": (had("x", "Succeeded", "09:30", "a@1"), STAYS),
    "an earlier Run for whatever was there succeeded": (had("x", "Succeeded", "09:30", "a"), STAYS),
    "a rerun is stopped": (had("x", "Stopped", "11:00", "a@1"), STAYS),
    "it failed before too": (had("x", "Failed", "09:30", "a@1"), STAYS),
}


@pytest.mark.parametrize(("other", "expected"), OTHERS.values(), ids=OTHERS)
def test_what_closes_a_failure(other, expected):
    assert outcome(had("failure", "Failed", "10:00", "a@1"), other) == expected


def test_of_two_failures_in_one_second_one_stays_open():
    twins = [had(name, "Failed", "10:00", "a@1") for name in "xy"]
    assert (outcome(*twins), outcome(*twins[::-1])) == (("FailedAgain", "y"), STAYS)


def test_a_set_closes_only_when_each_file_is_done_even_if_the_first_success_is_pruned():
    failure, first = had("set", "Failed", "10:00", "a@1", "b@1"), had("x", "Succeeded", "11:00", "b@1")
    assert outcome(failure, first) == ("Open", [1])

    ((_, status),) = failures.updates([failure, first], TRIGGER)

    assert outcome(replace(failure, status=status), had("y", "Succeeded", "12:00", "a")) == ("Resolved", "y")


@pytest.mark.parametrize(("time", "expected"), [("02:00", ("Resolved", "x")), ("03:00", STAYS)])
def test_a_time_is_closed_by_a_run_for_that_time(time, expected):
    failure = finished("r", "02:10", "Failed", time="02:00", event={"trigger": TICK})
    assert outcome(failure, finished("x", "09:00", time=time, event={"trigger": TICK})) == expected


@pytest.mark.parametrize(("ended", "expected"), [("01:00", ("Resolved", "x")), ("05:00", STAYS)])
def test_an_upstream_run_is_told_from_a_later_one_of_its_name(ended, expected):
    def after(time):
        upstream = {"pipeline": "up", "run": "up", "outcome": "Succeeded", "time": stamp("00:00")}
        return {"trigger": AFTER, "upstreams": [upstream | {"completionTime": stamp(time)}]}

    assert (
        outcome(finished("r", "02:00", "Failed", event=after("01:00")), finished("x", "09:00", event=after(ended)))
        == expected
    )


@pytest.mark.parametrize(("stored", "expected"), [(None, ("Resolved", "gone")), ("Open", STAYS)])
def test_a_rerun_that_is_gone_closes_only_a_failure_from_before_there_were_open_ones(stored, expected):
    assert outcome(had("r", "Failed", "10:00", "a@1", notes={labels.RERUN_AS: "gone"}, failure=stored)) == expected


def test_of_one_files_failures_only_the_newest_version_is_rerun_and_none_while_one_is_under_way():
    old, new = had("old", "Failed", "10:00", "a@1"), had("new", "Failed", "11:00", "a@2", noticed="10:30")
    going = run("going", time="10:30", event={"trigger": FILES, "files": [entry("a@2")]})
    assert (failures.worth_rerunning([old, new], TRIGGER), failures.worth_rerunning([old, new, going], TRIGGER)) == (
        [new],
        [],
    )


def test_a_success_is_kept_for_an_older_run_of_its_file_that_may_still_fail():
    success = had("x", "Succeeded", "11:00", "a@2")

    def is_needed(file, noticed):
        unfinished = run(time=noticed, event={"trigger": FILES, "files": [entry(file)]}, meta={"created": "12:00"})
        return failures.Undecided([unfinished]).may_need(success)

    assert (is_needed("a@1", "08:00"), is_needed("b@1", "08:00"), is_needed("a@3", "11:30")) == (True, False, False)
