import pytest

from onset.api import kinds, labels
from onset.rules.schedules import reserve
from tests.builders import at, pipeline, schedule, stored

HOURLY = schedule(cron="@hourly", catchUp="All")
LATEST = schedule(cron="@hourly", catchUp="Latest")
EDITED = schedule(cron="@hourly", catchUp="All", meta={"generation": 2})
RECREATED = schedule(cron="@hourly", catchUp="All", meta={"uid": "another"})

# Each: the Schedule that made the Run for 10:00, the Schedule now, its handledThrough, the time, and the answer.
CASES = {
    "before its time": (HOURLY, HOURLY, "09:00", "09:59:59", True),
    "at its time": (HOURLY, HOURLY, "09:00", "10:00", False),
    "long after its time": (HOURLY, HOURLY, "09:00", "12:00", False),
    "under Latest, before the next time": (LATEST, LATEST, "09:00", "10:59", False),
    "under Latest, when the next time has come": (LATEST, LATEST, "09:00", "11:00", True),
    "its Schedule was edited": (HOURLY, EDITED, "09:00", "10:00", True),
    "its Schedule was re-created": (HOURLY, RECREATED, "09:00", "10:00", True),
    "its Schedule was deleted": (HOURLY, None, "09:00", "10:00", True),
    "its Schedule recorded it before the edit": (HOURLY, EDITED, "10:00", "10:01", False),
    "its Schedule recorded it before the deletion": (HOURLY, None, "10:00", "10:01", False),
}


@pytest.mark.parametrize(("maker", "current", "handled", "now", "expected"), CASES.values(), ids=CASES)
def test_whether_a_run_that_was_made_ahead_is_still_in_reserve(maker, current, handled, now, expected):
    run = stored(kinds.RUN, reserve.reserved_run(maker, pipeline(), at("10:00")))

    assert reserve.is_in_reserve(run, current, at(handled), at(now)) is expected


def test_a_restored_run_whose_time_has_passed_is_not_taken_for_one_in_reserve():
    run = stored(kinds.RUN, reserve.reserved_run(HOURLY, pipeline(), at("10:00")), labels={labels.RESTORE_NAME: "r"})

    assert [reserve.is_in_reserve(run, None, None, at(now)) for now in ("09:59", "10:00")] == [True, False]
