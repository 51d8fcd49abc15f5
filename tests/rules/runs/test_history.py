import pytest

from onset.api import labels
from onset.api.ledger import Dispatch
from onset.api.run import FINAL_PHASES
from onset.rules.runs import history
from onset.rules.runs.history import end_order, is_prunable, is_recorded
from tests.builders import condition, file_trigger, finished, ledger, pipeline, schedule, stamp

LOAD = pipeline(history={"succeeded": 2, "failed": 1, "stopped": 0, "skipped": 0})
KEPT = LOAD.spec.history
OUTBOX = ledger(outbox=[Dispatch(runs=["made"], sizes=[1], arrivals=[])])
STALLED = {"conditions": [condition("Stalled")]}


def owned(name, ended, phase):
    return finished(name, ended, phase, meta={"owner": LOAD})


def made_by(trigger, phase="Failed", **event):
    notes = {labels.TRIGGER_UID: f"uid-{trigger}"}
    return finished("made", "10:05", phase, time="10:00", event=event, meta={"annotations": notes})


def hourly(**status):
    return schedule(cron="@hourly", status=status)


def surplus(kept, runs):
    runs, over = sorted(filter(is_prunable, runs), key=end_order), []
    for phase in FINAL_PHASES:
        in_phase = [run for run in runs if run.status.phase is phase]
        over += history.surplus(kept, phase, list(map(end_order, in_phase)), in_phase)
    return sorted(over, key=end_order)


def test_each_outcome_keeps_its_own_newest():
    runs = [
        *(owned(f"ok-{hour}", f"0{hour}:00", "Succeeded") for hour in (4, 1, 5, 3)),
        *(owned(f"bad-{hour}", f"0{hour}:00", "Failed") for hour in (0, 2)),
        owned("stopped", "06:00", "Stopped"),
        owned("skipped", "07:00", "Skipped"),
    ]
    assert [run.name for run in surplus(KEPT, runs)] == ["bad-0", "ok-1", "ok-3", "stopped", "skipped"]


def test_a_run_applied_from_git_stays_and_takes_no_place():
    assert (
        surplus(
            KEPT,
            [
                finished("git", "09:00", "Failed"),
                finished("git-2", "09:01", "Stopped"),
                owned("own", "08:00", "Failed"),
            ],
        )
        == []
    )


@pytest.mark.parametrize(
    ("meta", "is_pruned"),
    [
        pytest.param({"annotations": {labels.PIPELINE_UID: "uid-earlier"}}, True, id="a trigger made it"),
        pytest.param({"labels": {labels.PRUNE: "true"}}, True, id="a program opted in"),
        pytest.param({"labels": {labels.PRUNE: "false"}}, False, id="a program opted out"),
    ],
)
def test_a_run_without_an_owner(meta, is_pruned):
    assert bool(surplus(KEPT, [finished("r", "09:00", "Skipped", meta=meta)])) is is_pruned


THROUGH, BEFORE = stamp("10:00"), stamp("09:00")
ALERT = made_by("none", "Succeeded", overdue={"message": "late"})
RECORDS = {
    "the trigger is gone": (made_by("tick"), None, None, True),
    "the trigger was made anew": (made_by("earlier"), hourly(), None, True),
    "its time is recorded": (made_by("tick"), hourly(handledThrough=THROUGH), None, True),
    "its time is not recorded": (made_by("tick"), hourly(handledThrough=BEFORE), None, False),
    "its skipping is not counted": (made_by("tick", "Skipped"), hourly(handledThrough=THROUGH), None, False),
    "its skipping is counted": (made_by("tick", "Skipped"), hourly(settledThrough=THROUGH), None, True),
    "its stopping is not counted": (made_by("tick", "Stopped"), hourly(handledThrough=THROUGH), None, False),
    "its stopping is counted": (
        made_by("tick", "Stopped"),
        hourly(handledThrough=THROUGH, counted=["made"]),
        None,
        True,
    ),
    "its Ledger has not counted it": (made_by("files", "Stopped"), file_trigger(), ledger(), False),
    "its Ledger has counted it": (made_by("files", "Stopped"), file_trigger(), ledger(counted=["made"]), True),
    "its success is not noted": (made_by("tick", "Succeeded"), hourly(handledThrough=THROUGH), None, False),
    "its success is noted": (
        made_by("tick", "Succeeded"),
        hourly(handledThrough=THROUGH, lastSuccessTime=stamp("10:05")),
        None,
        True,
    ),
    "it is still in the outbox": (made_by("files"), file_trigger(), OUTBOX, False),
    "it has left the outbox": (made_by("files"), file_trigger(), ledger(), True),
    "its alert is not noted": (ALERT, hourly(overdue={"checkedThrough": BEFORE}), None, False),
    "its alert is noted": (ALERT, hourly(overdue={"checkedThrough": THROUGH}), None, True),
    "a stalled trigger will note no success": (
        made_by("files", "Succeeded"),
        file_trigger(status=STALLED),
        ledger(),
        True,
    ),
}


@pytest.mark.parametrize(("run", "trigger", "state", "may_go"), RECORDS.values(), ids=RECORDS)
def test_a_run_may_go_only_when_its_trigger_can_do_without_it(run, trigger, state, may_go):
    assert is_recorded(run, trigger, [state] if state else []) is may_go


@pytest.mark.parametrize(
    ("trigger", "state"),
    [(file_trigger(status=STALLED), OUTBOX), (hourly(handledThrough=BEFORE, **STALLED), None)],
    ids=["in the outbox", "after the recorded time"],
)
def test_a_stalled_trigger_still_needs_what_it_would_make_again(trigger, state):
    assert not is_recorded(made_by(trigger.name), trigger, [state] if state else [])
