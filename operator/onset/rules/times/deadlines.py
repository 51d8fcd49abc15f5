"""The times at which `overdue` checks a trigger."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import lru_cache, partial
from zoneinfo import ZoneInfo

from onset.api.exclude import Exclude
from onset.api.problems import FieldError, Invalid
from onset.api.schedule import ScheduleSpec
from onset.api.trigger import TriggerSpec
from onset.rules.times.exclusions import Exclusions, read_exclusions
from onset.rules.times.mistakes import Mistakes
from onset.rules.times.schedules import cron_timetable, cron_timetable_without
from onset.rules.times.time_fields import SCHEDULES_KEPT
from onset.rules.times.timetable import Timetable


@dataclass(frozen=True, eq=False)
class Deadlines:
    timetable: Timetable
    exclusions: Exclusions
    """Those that are in effect."""

    def first(self, count: int, start: datetime, period: timedelta) -> list[datetime]:
        """The earliest times after `start` that are at most `period` later."""
        times: list[datetime] = []
        time = self.timetable.next_after(start)
        while time and time - start <= period and len(times) < count:
            times.append(time)
            time = self.timetable.next_after(time)
        return times


def deadlines_of(spec: TriggerSpec, zone: ZoneInfo) -> Deadlines:
    """Raises Invalid with every mistake in `overdue.cron` and `overdue.exclude`."""
    overdue = spec.overdue
    assert overdue is not None
    is_default = overdue.exclude is None
    exclude = spec.exclude if is_default and isinstance(spec, ScheduleSpec) else overdue.exclude
    outcome = _deadlines_or_problems(overdue.cron, zone, exclude.model_dump_json() if exclude else "{}", is_default)
    if isinstance(outcome, Deadlines):
        return outcome
    raise Invalid(*outcome)


@lru_cache(maxsize=SCHEDULES_KEPT)
def _deadlines_or_problems(
    cron: str, zone: ZoneInfo, exclude_json: str, is_default: bool
) -> Deadlines | tuple[FieldError, ...]:
    try:
        return _read(cron, zone, Exclude.model_validate_json(exclude_json), is_default=is_default)
    except Invalid as invalid:
        return invalid.problems


def _read(cron: str, zone: ZoneInfo, exclude: Exclude, *, is_default: bool) -> Deadlines:
    mistakes = Mistakes()
    mistakes.read("spec.overdue.cron", partial(cron_timetable, zone=zone), cron, instead=None)
    # A mistake in a Schedule's own `exclude` stalls it. Its deadlines are there to catch that, so they must go on.
    exclusions = read_exclusions(exclude, Mistakes() if is_default else mistakes, "spec.overdue.exclude")
    mistakes.raise_any()
    if exclusions and (timetable := cron_timetable_without(cron, zone, exclusions)):
        return Deadlines(timetable, exclusions)
    if exclusions and not is_default:
        message = "excludes every day of overdue.cron, so nothing would ever be checked"
        raise Invalid(FieldError("spec.overdue.exclude", message, depends_on=("spec.overdue.exclude.shift",)))
    # A default that leaves no check doesn't apply. A Schedule that runs on weekdays may well be checked on Saturdays.
    return Deadlines(cron_timetable(cron, zone), Exclusions())
