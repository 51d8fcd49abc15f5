"""Days on which a Schedule doesn't fire or a deadline isn't checked, and the days to which their times are moved."""

from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter

from onset.api.exclude import Exclude
from onset.rules.times.days import SATURDAY, Days, Month
from onset.rules.times.holiday_calendars import HolidayCalendar, holidays_in, read_holiday_calendar
from onset.rules.times.mistakes import Mistakes
from onset.rules.times.reading import read_date
from onset.rules.times.units import ALL_DAYS, date_of, day_of, days_between, weekday_of
from onset.text import quoted

_DIRECTIONS = {"Next": 1, "Previous": -1}
_START = attrgetter("start")


@dataclass(frozen=True)
class Exclusions:
    """A day that isn't excluded is called open."""

    dates: tuple[range, ...] = ()
    """Sorted, and not overlapping or touching."""
    calendars: tuple[HolidayCalendar, ...] = ()
    weekends: bool = False
    shift: int = 0
    """The direction in which the times of an excluded day move: 1, -1, or 0 if they are skipped."""

    def __bool__(self) -> bool:
        return bool(self.dates or self.calendars or self.weekends)

    def applied_to(self, days: Days) -> Days:
        return ShiftedDays(days, self) if self.shift else OpenDays(days, self)

    def is_open(self, day: int) -> bool:
        if (self.weekends and weekday_of(day) >= SATURDAY) or self._dates_around(day):
            return False
        year, calendars = date_of(day).year, self._likeliest_first
        for position, calendar in enumerate(calendars):
            if day in holidays_in(calendar, year):
                calendars.insert(0, calendars.pop(position))
                return False
        return True

    @cached_property
    def _likeliest_first(self) -> list[HolidayCalendar]:
        """A search that meets the same holiday every year then doesn't compute those years for the other calendars."""
        return list(self.calendars)

    def business_days(self, month: Month, *, needed: int) -> list[int]:
        """The numbers of the month's open weekdays. Empty if there are fewer than `needed`."""
        whole_month = range(month.first_day, month.first_day + month.length)
        days = {day for day in whole_month if weekday_of(day) < SATURDAY and not self._dates_around(day)}
        for calendar in self.calendars:
            # Computing a year of holidays is slow, and a search that finds nothing visits every year.
            if len(days) >= needed:
                days -= holidays_in(calendar, month.year)
        return [day - month.first_day + 1 for day in days] if len(days) >= needed else []

    def beyond(self, excluded_day: int, span: range) -> range:
        """The rest of the span after an excluded day. If the day is in a range of dates, skips the whole range."""
        dates = self._dates_around(excluded_day) or days_between(excluded_day, excluded_day)
        return range(dates.stop if span.step > 0 else dates.start - 1, span.stop, span.step)

    def first_open_in(self, span: range) -> int | None:
        while span and not self.is_open(span[0]):
            span = self.beyond(span[0], span)
        return span[0] if span else None

    def landing_day(self, day: int) -> int | None:
        """The day to which the shift moves this day's times."""
        return self.first_open_in(_onward(day, self.shift))

    def days_shifted_to(self, open_day: int) -> range:
        """The excluded days whose times move to `open_day`, nearest first."""
        behind = _onward(open_day - self.shift, -self.shift)
        previous_open = self.first_open_in(behind)
        return behind if previous_open is None else range(behind.start, previous_open, behind.step)

    def _dates_around(self, day: int) -> range | None:
        index = bisect_right(self.dates, day, key=_START) - 1
        return self.dates[index] if index >= 0 and day in self.dates[index] else None


def _onward(day: int, direction: int) -> range:
    return range(day, ALL_DAYS.stop if direction > 0 else ALL_DAYS.start - 1, direction)


@dataclass(frozen=True, slots=True)
class OpenDays:
    wanted: Days
    exclusions: Exclusions

    def first_in(self, span: range) -> int | None:
        while (day := self.wanted.first_in(span)) is not None and not self.exclusions.is_open(day):
            span = self.exclusions.beyond(day, span)
        return day


@dataclass(frozen=True, slots=True)
class ShiftedDays:
    wanted: Days
    exclusions: Exclusions

    def first_in(self, span: range) -> int | None:
        # A shift keeps days in order. So find the days that can land in the span, and shift the first wanted one.
        shift = self.exclusions.shift
        with_shift = span[:: span.step * shift]
        first_open = self.exclusions.first_open_in(with_shift)
        last_open = self.exclusions.first_open_in(with_shift[::-1])
        if first_open is None or last_open is None:
            return None
        furthest = first_open - shift * len(self.exclusions.days_shifted_to(first_open))
        origins = range(furthest, last_open + shift, shift)
        day = self.wanted.first_in(origins[:: span.step * shift])
        return None if day is None else self.exclusions.landing_day(day)


def read_exclusions(exclude: Exclude | None, mistakes: Mistakes, field: str = "spec.exclude") -> Exclusions:
    if exclude is None:
        return Exclusions()
    dates = mistakes.read_each(f"{field}.dates", _read_dates, exclude.dates)
    calendars = mistakes.read_each(f"{field}.holidays", read_holiday_calendar, exclude.holidays)
    shift = _DIRECTIONS.get(exclude.shift or "Skip", 0)
    return Exclusions(_merged(dates), tuple(dict.fromkeys(calendars)), exclude.weekends, shift)


def _read_dates(text: str) -> range:
    first, dots, last = text.partition("..")
    try:
        dates = days_between(day_of(read_date(first)), day_of(read_date(last if dots else first)))
    except ValueError as error:
        if dots:
            raise ValueError(f"in the range {quoted(text)}, {error}") from None
        raise
    if not dates:
        raise ValueError(f"the range {quoted(text)} ends before it begins")
    return dates


def _merged(ranges: Iterable[range]) -> tuple[range, ...]:
    merged: list[range] = []
    for dates in sorted(ranges, key=_START):
        if merged and dates.start <= merged[-1].stop:
            merged[-1] = range(merged[-1].start, max(merged[-1].stop, dates.stop))
        else:
            merged.append(dates)
    return tuple(merged)
