import pytest

from onset.api import kinds
from onset.rules.triggers import overdue
from onset.rules.triggers.wanted_runs import ANY_VALUES
from tests.builders import at, declared, file_trigger, pipeline, stamp, stored

SIX = "2027-03-02T06:00"


def trigger(checked="06:00", **fields):
    status = checked and {"observedGeneration": 1, "overdue": {"checkedThrough": stamp(checked)}}
    return file_trigger(overdue={"cron": "0 6 * * MON-FRI", "within": "8h"}, status=status, **fields)


CHECKS = {
    "no success": (trigger(), [], SIX, [SIX]),
    "not yet": (trigger(), [], "2027-03-02T05:59:59", []),
    "a success at the start of the period": (trigger(), ["22:00"], SIX, []),
    "a success just before it": (trigger(), ["21:59:59"], SIX, [SIX]),
    "a success that came too late": (trigger(), ["2027-03-02T06:30"], "2027-03-02T07:00", [SIX]),
    "already checked": (trigger(checked=SIX), [], "2027-03-02T07:00", []),
    "each deadline of an outage": (trigger(), ["2027-03-03T05:00"], "2027-03-04T12:00", [SIX, "2027-03-04T06:00"]),
    "in the trigger's zone": (trigger(timeZone="Europe/Berlin"), [], SIX, ["2027-03-02T05:00"]),
    "none before the trigger was made": (trigger(checked=None, meta={"created": "06:01"}), [], SIX, [SIX]),
    "none before an edit": (trigger(meta={"generation": 2, "edited": "2027-03-02T06:30"}), [], "2027-03-02T07:00", []),
    "none before overdue was added": (trigger(checked=None, meta={"generation": 2}), [], "2027-03-02T07:00", []),
    "none while suspended": (trigger(suspend=True), [], SIX, []),
    "none before the start": (trigger(start="2027-03-03"), [], SIX, []),
    "none after the end": (trigger(end="2027-03-01"), [], SIX, []),
}


@pytest.mark.parametrize(("subject", "successes", "now", "missed"), CHECKS.values(), ids=CHECKS)
def test_missed_deadlines(subject, successes, now, missed):
    times = {ANY_VALUES: list(map(at, successes))}
    assert overdue.check(subject, times, at(now)).missed == [at(each) for each in missed]


def test_after_a_long_outage_only_the_last_ten_deadlines_raise_an_alert():
    checks = overdue.check(trigger(), {}, at("2028-03-03T12:00"))
    assert (len(checks.missed), checks.missed[0]) == (10, at("2028-02-21T06:00"))
    assert (checks.through, checks.next) == (at("2028-03-03T06:00"), at("2028-03-06T06:00"))


def test_the_alert_says_what_is_missing_in_the_parameters_that_its_pipeline_declares():
    late = overdue.lateness(trigger(), at(SIX), ["rates", "fees"], "Waiting for rates")
    pager = pipeline("page", parameters=declared("missing", "deadline", team="ops"))
    alert = stored(kinds.RUN, overdue.alert_run(trigger(), pager, at(SIX), late))
    assert (alert.spec.pipeline, alert.spec.parameters) == ("page", {"missing": "rates,fees", "deadline": stamp(SIX)})
    assert alert.spec.event.overdue.message == (
        "No Run of FileTrigger files succeeded in the 8h to 2027-03-02T06:00:00Z. Waiting for rates"
    )
    assert alert.name.startswith("files-overdue-20270302-060000-")


def late_trigger(**overdue_status):
    status = {"observedGeneration": 1, "overdue": {"checkedThrough": stamp(SIX), **overdue_status}}
    return file_trigger(overdue={"cron": "0 6 * * MON-FRI", "within": "8h"}, status=status)


UNSTARTED = late_trigger(missed=stamp(SIX), alertOwed=True)
# Each: the trigger, its successes and whether its alert can start; then the alerts, `missed` and `alertOwed`.
ALERTS = {
    "a missed deadline": (trigger(), [], True, [SIX], SIX, None),
    "its alert can't start": (trigger(), [], False, [SIX], SIX, True),
    "it still can't": (UNSTARTED, [], False, [], SIX, True),
    "now it can": (UNSTARTED, [], True, [SIX], SIX, None),
    "it was started before": (late_trigger(missed=stamp(SIX)), [], True, [], SIX, None),
    "a success ends the warning": (UNSTARTED, ["2027-03-02T06:30"], False, [], None, None),
}


@pytest.mark.parametrize(
    ("subject", "successes", "can_start", "raised", "missed", "pending"), ALERTS.values(), ids=ALERTS
)
def test_alerts_and_the_status_that_follows(subject, successes, can_start, raised, missed, pending):
    times = {ANY_VALUES: list(map(at, successes))}
    checks = overdue.check(subject, times, at("2027-03-02T07:00"))

    alerts = overdue.alerts(subject, checks, "Watching", lambda *_: [], can_start=can_start)
    status = overdue.next_status(subject, checks, alerts, times, is_blocked=not can_start)

    assert [deadline for deadline, _ in alerts] == list(map(at, raised))
    assert (status.missed, status.alert_owed, status.checked_through) == (missed and at(missed), pending, at(SIX))
