"""Times that are evenly spaced in elapsed time, whatever the wall clock does."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from zoneinfo import ZoneInfo

from onset.rules.times import seconds
from onset.rules.times.days import Days, EveryDay
from onset.rules.times.exclusions import Exclusions, OpenDays
from onset.rules.times.timetable import Layer
from onset.rules.times.units import DAY, date_of
from onset.rules.times.wallclock import WallClock
from onset.rules.times.zones import instant_at, local_day, stretches


@dataclass(frozen=True, slots=True)
class Elapsed:
    zone: ZoneInfo
    instants: range

    @property
    def days(self) -> Days:
        return self

    def first_in(self, span: range) -> int | None:
        if not span or not (instants := self.between(*self.edges(span))):
            return None
        day = local_day(instants[0 if span.step > 0 else -1], self.zone)
        # If the clocks go back just after midnight, the local date returns to the day before for a while.
        return day if day in span else day + 1

    def seconds_of(self, utc_day: int) -> int:
        return seconds.evenly_spaced(self.between(utc_day * DAY, (utc_day + 1) * DAY))

    def excluding(self, exclusions: Exclusions) -> Sequence[Layer]:
        open_hours = WallClock(self.zone, OpenDays(EveryDay(), exclusions), lambda _: seconds.WHOLE_DAY, fixed=False)
        staying = _Overlap(OpenDays(self, exclusions), self, open_hours)
        if not exclusions.shift:
            return [staying]
        landing_days = exclusions.applied_to(self)
        moved = WallClock(self.zone, landing_days, lambda day: _times_of_day(self, exclusions.days_shifted_to(day)))
        return [staying, moved]

    def edges(self, days: range) -> tuple[int, int]:
        """The first instant of these local days, and the first instant after them."""
        first, last = sorted((days[0], days[-1]))
        return instant_at(date_of(first), 0, self.zone), instant_at(date_of(last + 1), 0, self.zone)

    def between(self, begin: int, end: int) -> range:
        start, step = self.instants.start, self.instants.step
        return self.instants[max(-((start - begin) // step), 0) : max(-((start - end) // step), 0)]


# Cached because one search asks about the same days several times, and they can span years.
@lru_cache(maxsize=64)
def _times_of_day(elapsed: Elapsed, days: range) -> int:
    """All the wall-clock times at which the layer fires on these days."""
    shown = 0
    for begin, end, offset in stretches(*elapsed.edges(days), elapsed.zone) if days else ():
        instants = elapsed.between(begin, end)
        shown |= seconds.evenly_spaced(range(instants.start + offset, instants.stop + offset, instants.step))
    return shown


@dataclass(frozen=True, slots=True)
class _Overlap:
    days: Days
    times: Layer
    allowed: Layer

    def seconds_of(self, utc_day: int) -> int:
        firing = self.times.seconds_of(utc_day)
        return firing and firing & self.allowed.seconds_of(utc_day)
