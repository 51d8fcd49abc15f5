"""A Run's outcome survives a restore, which drops its status."""

import pytest

from onset.api import labels
from onset.rules.runs.restoring import record_of, record_time, recorded_status
from tests.builders import at, finished, run

OURS = {labels.PIPELINE_UID: "uid-load"}


def ended(notes=OURS, phase="Failed", **status):
    return finished("load-1", "10:00", phase, status=status, meta={"annotations": notes})


def restored(record, name="load-1"):
    return run(name, meta={"uid": "new", "annotations": OURS | {labels.OUTCOME: record}})


def test_the_outcome_and_the_first_uid_survive_two_restores():
    first = ended(reason="Error", failure="Open", announced=True, announcedTo=["ledger"])
    status = recorded_status(restored(record_of(first)))
    assert status == first.status.but(restored_from=first.uid)
    assert recorded_status(restored(record_of(run(status=status, meta={"uid": "second"})))) == status


@pytest.mark.parametrize(
    ("announced", "output", "is_kept"),
    [(None, "x", True), (True, "x", False), (None, "x" * 70_000, False)],
    ids=["followers still need them", "followers have them", "too large"],
)
def test_outputs_in_the_record(announced, output, is_kept):
    status = recorded_status(restored(record_of(ended(announced=announced, outputs={"dir": output}))))
    assert (status.phase, status.outputs) == ("Failed", {"dir": output} if is_kept else None)


NO_OUTCOME = {
    "no record": run(),
    "a copy under another name": restored(record_of(ended()), "copy"),
    "an unfinished Run": restored(record_of(run(status={"phase": "Running"}))),
    "no JSON": restored("{"),
    "other JSON": restored("[]"),
}


@pytest.mark.parametrize("subject", NO_OUTCOME.values(), ids=NO_OUTCOME)
def test_what_tells_no_outcome(subject):
    assert recorded_status(subject) is None


RECORDED = OURS | {labels.OUTCOME: record_of(ended(announced=True))}
DUE = {
    "announced": (ended(announced=True), "10:00"),
    "about to be announced": (ended(), "10:00:10"),
    "recorded": (ended(RECORDED, announced=True), None),
    "changed since": (ended(RECORDED, announced=True, failure="Dismissed"), "10:00"),
    "applied by a user": (ended({}, announced=True), None),
}


@pytest.mark.parametrize(("subject", "due"), DUE.values(), ids=DUE)
def test_when_the_record_is_due(subject, due):
    assert record_time(subject) == (due and at(due))
