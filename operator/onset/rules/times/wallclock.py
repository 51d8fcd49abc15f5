"""Times that are read off the wall clock, and what daylight saving does to them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from zoneinfo import ZoneInfo

from onset.rules.times import seconds
from onset.rules.times.days import Days
from onset.rules.times.exclusions import Exclusions
from onset.rules.times.timetable import Layer
from onset.rules.times.units import DAY, days_between
from onset.rules.times.zones import stretches


@dataclass(frozen=True, slots=True)
class WallClock:
    zone: ZoneInfo
    days: Days
    times_on: Callable[[int], int]
    """Given a day, returns the wall-clock seconds at which the layer fires."""
    fixed: bool = True
    """A fixed time fires exactly once: at the end of the gap if the clocks skip it, and the first time if they repeat
    it. Other times follow the real clock, and fire as often as the clock shows them."""

    def seconds_of(self, utc_day: int) -> int:
        midnight, firing = utc_day * DAY, 0
        shown_until = None
        # Start at the day before, because a repeated hour may have begun on that day.
        for begin, end, offset in stretches(midnight - DAY, midnight + DAY, self.zone):
            if self.fixed and shown_until is not None:
                if begin >= midnight and self._between(shown_until, begin + offset):
                    firing |= 1 << begin - midnight
                begin = max(begin, shown_until - offset)
            begin = max(begin, midnight)
            firing |= self._between(begin + offset, end + offset) << begin - midnight
            shown_until = end + offset
        return firing

    def excluding(self, exclusions: Exclusions) -> Sequence[Layer]:
        return [replace(self, days=exclusions.applied_to(self.days))]

    def _between(self, begin: int, end: int) -> int:
        """The times between two wall-clock readings, as seconds after `begin`."""
        found = 0
        for day in days_between(begin // DAY, (end - 1) // DAY) if begin < end else ():
            if self.days.first_in(days_between(day, day)) is not None:
                midnight = day * DAY
                start = max(begin, midnight)
                times = seconds.between(self.times_on(day), start - midnight, min(end - midnight, DAY))
                found |= times << start - begin
        return found
