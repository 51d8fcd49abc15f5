import pytest

from onset.explain.diagnosis import diagnose
from onset.explain.snapshot import Snapshot
from onset.explain.target import Target
from onset.rules.triggers.where import digest_of_wanted
from tests.builders import at, condition, pipeline, schedule, stamp

GOOD_FRIDAY = "2027-03-26T05:00"
DAY = [{"name": "day", "from": "time", "format": "%Y%m%d"}]
NEXT = "The next deadline is Fri 2027-03-26 07:00:00 UTC, in 2h"


def trigger(check=None, status=None, **spec):
    status = {"observedGeneration": 1, "conditions": [condition("Ready", reason="Scheduled")], **(status or {})}
    overdue = {"cron": "0 7 * * MON-FRI", "within": "12h", **(check or {})}
    return schedule(daily={}, overdue=overdue, status=status, **spec)


def noted(time):
    successes = {digest_of_wanted({"day": "20270326"}): stamp(time)}
    return {"overdue": {"checkedThrough": stamp("2027-03-25T07:00"), "successes": successes}}


RECENT = {"lastSuccessTime": stamp("2027-03-26T02:00")}
WANTS = "To meet it, a Run with day=20270326 must succeed in the 12h before it"
ANSWERS = {
    "any success": (trigger(status=RECENT), [NEXT, "That deadline is met: a Run succeeded 3h ago"]),
    "another day's success": (trigger({"where": DAY}, RECENT), [NEXT, WANTS]),
    "the right day's success": (
        trigger({"where": DAY}, noted("2027-03-26T02:00")),
        [NEXT, "That deadline is met: a Run with day=20270326 succeeded 3h ago"],
    ),
    "too early": (
        trigger({"where": DAY}, noted("2027-03-25T12:00")),
        [NEXT, f"{WANTS}. The last one succeeded 17h ago, which is too early"],
    ),
    "holidays": (
        trigger(exclude={"holidays": ["DE"]}),
        [
            "The next deadline is Tue 2027-03-30 07:00:00 UTC, in 4d",
            "To meet it, a Run must succeed in the 12h before it",
            "Friday 2027-03-26 has no deadline because of the Schedule's exclude: Good Friday in DE",
            "Monday 2027-03-29 has no deadline because of the Schedule's exclude: Easter Monday in DE",
        ],
    ),
    "a moved check": (
        trigger({"exclude": {"dates": ["2027-03-26"], "shift": "Next"}}),
        [
            "The next deadline is Sat 2027-03-27 07:00:00 UTC, in 26h",
            "To meet it, a Run must succeed in the 12h before it",
            "Friday 2027-03-26 has no deadline because of overdue.exclude: it is in exclude.dates. "
            "Its check moves to Saturday 2027-03-27",
        ],
    ),
    "suspended": (trigger(suspend=True), []),
    "ended": (trigger(end="2027-03-25"), []),
    "invalid": (trigger({"exclude": {"holidays": ["Narnia"]}}), []),
}


@pytest.mark.parametrize(("subject", "lines"), ANSWERS.values(), ids=ANSWERS)
def test_why_says_what_the_next_deadline_wants(subject, lines):
    finding = diagnose(subject, Snapshot([subject, pipeline()]), at(GOOD_FRIDAY), Target("data"))
    assert [line for line in finding.details if "deadline" in line or line.startswith("To meet")] == lines
