"""Short ways to write a Schedule and read its times."""

from datetime import datetime

import pytest

from onset.api.problems import Invalid
from onset.api.scalars import format_time
from onset.api.schedule import ScheduleSpec
from onset.rules.times import Timetable, timetable_of

at = datetime.fromisoformat


def spec(**fields) -> ScheduleSpec:
    return ScheduleSpec.model_validate({"pipeline": "load", **fields})


def timetable(**fields) -> Timetable:
    return timetable_of(spec(**fields))


def coming(table: Timetable, after: str, count: int) -> list[str]:
    """Up to `count` times, in UTC."""
    times, instant = [], at(after)
    while len(times) < count and (instant := table.next_after(instant)):
        times.append(format_time(instant))
    return times


def coming_days(table: Timetable, after: str, count: int) -> list[str]:
    return [time[:10] for time in coming(table, f"{after}T00:00:00Z", count)]


def problems(**fields) -> dict[str, str]:
    with pytest.raises(Invalid) as raised:
        timetable(**fields)
    return {problem.field: problem.message for problem in raised.value.problems}
