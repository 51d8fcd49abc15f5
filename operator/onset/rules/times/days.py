"""Sets of days, and the ways to pick days from a month."""

from calendar import monthrange
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from functools import cache, lru_cache
from typing import NamedTuple, Protocol

from croniter import croniter

from onset.rules.times.units import date_of, day_of, weekday_of

SATURDAY, SUNDAY = 5, 6


class Days(Protocol):
    def first_in(self, span: range) -> int | None:
        """The first day of the span that is in this set. The span may run backwards."""


class Month(NamedTuple):
    year: int
    number: int
    first_day: int
    length: int

    def day(self, number: int) -> int:
        return self.first_day + number - 1


@cache
def _month(year: int, number: int) -> Month:
    return Month(year, number, day_of(date(year, number, 1)), monthrange(year, number)[1])


Picker = Callable[[Month], Iterable[int]]
"""Picks days of a month, by number. Numbers that the month doesn't have are ignored."""


@dataclass(frozen=True, slots=True)
class PickedDays:
    """The days that any of the pickers picks, in certain months and years."""

    pickers: tuple[Picker, ...]
    months: Collection[int] = range(1, 13)
    years: Collection[int] | None = None

    def first_in(self, span: range) -> int | None:
        while span:
            reached = date_of(span[0])
            month = _month(reached.year, reached.month)
            if month.number in self.months and (self.years is None or month.year in self.years):
                numbers = {number for pick in self.pickers for number in pick(month)}
                for number in sorted(numbers, reverse=span.step < 0):
                    if 1 <= number <= month.length and month.day(number) in span:
                        return month.day(number)
            span = range(month.day(month.length + 1 if span.step > 0 else 0), span.stop, span.step)
        return None


class EveryDay:
    def first_in(self, span: range) -> int | None:
        return span[0] if span else None


def every_day(month: Month) -> Iterable[int]:
    return range(1, month.length + 1)


def numbered(numbers: Iterable[int]) -> Picker:
    """Picks these days of the month, if the month has them."""
    return _matching(f"0 0 {','.join(map(str, sorted(numbers)))} * *")


def on_weekdays(weekdays: Iterable[int]) -> Picker:
    return _matching(f"0 0 * * {','.join(map(str, sorted((weekday + 1) % 7 for weekday in weekdays)))}")


def _matching(expression: str) -> Picker:
    # croniter is reliable for a plain list in one field, with no zone. We handle steps, ranges, L, W, # and OR.
    return lambda month: _croniter_days(expression, _first_month_like(weekday_of(month.first_day), month.length))


@cache
def _first_month_like(first_weekday: int, length: int) -> Month:
    """A month with this first weekday and length. There are only 28 combinations, so results can be shared."""
    months = (_month(year, number) for year in range(2000, 2028) for number in range(1, 13))
    return next(month for month in months if (weekday_of(month.first_day), month.length) == (first_weekday, length))


@lru_cache(maxsize=8192)
def _croniter_days(expression: str, month: Month) -> tuple[int, ...]:
    matches = croniter(expression, datetime.combine(date_of(month.first_day), time()) - timedelta(minutes=1))
    numbers = []
    while (match := matches.get_next(datetime)).month == month.number:
        numbers.append(match.day)
    return tuple(numbers)


def clamped(number: int) -> Picker:
    """Picks that day, or the nearest day if the month is too short. -1 is the last day."""
    return lambda month: [min(number, month.length) if number > 0 else max(month.length + 1 + number, 1)]


def exactly(number: int) -> Picker:
    """Picks that day, or nothing if the month is too short. -1 is the last day."""
    return lambda month: [number if number > 0 else month.length + 1 + number]


def nth_of(pick: Picker, nth: int) -> Picker:
    """Picks the nth of the days that `pick` gives, if there are enough. 1 is the first and -1 is the last."""

    def pick_nth(month: Month) -> Iterable[int]:
        numbers = sorted(pick(month), reverse=nth < 0)
        return numbers[abs(nth) - 1 : abs(nth)]

    return pick_nth


def nearest_weekday(pick: Picker) -> Picker:
    """Moves each picked day that is on a weekend to the nearest weekday in the same month."""

    def move(number: int, month: Month) -> int:
        weekday = weekday_of(month.day(number))
        if weekday == SATURDAY:
            return number - 1 if number > 1 else number + 2
        if weekday == SUNDAY:
            return number + 1 if number < month.length else number - 2
        return number

    return lambda month: [move(number, month) for number in pick(month) if 1 <= number <= month.length]
