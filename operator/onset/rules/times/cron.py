"""Cron expressions: Unix with five fields, Quartz with six or seven."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar
from zoneinfo import ZoneInfo

from onset.rules.times import days, wording
from onset.rules.times.cron_ambiguity import find_ambiguity
from onset.rules.times.cron_days import DayField, read_days_of_month, read_days_of_week
from onset.rules.times.cron_fields import QUARTZ, UNIX, CronField, Dialect
from onset.rules.times.cron_wording import describe_times
from onset.rules.times.pattern import Pattern
from onset.rules.times.seconds import combinations
from onset.rules.times.wallclock import WallClock
from onset.text import did_you_mean, quoted

Read = TypeVar("Read")

_MACROS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}


@dataclass(frozen=True, slots=True)
class _Cron:
    seconds: tuple[int, ...]
    minutes: tuple[int, ...]
    hours: tuple[int, ...]
    day_fields: tuple[DayField, ...]
    """The fields that restrict the days. A day has to match only one of them."""
    months: tuple[int, ...]
    years: tuple[int, ...] | None
    fixed: bool

    def times_on(self, _day: int) -> int:
        return combinations(self.hours, self.minutes, self.seconds)

    def picked_days(self) -> days.Days:
        pickers = tuple(pick for field in self.day_fields for pick in field.pickers)
        if not pickers and len(self.months) == 12 and self.years is None:
            return days.EveryDay()
        return days.PickedDays(pickers or (days.every_day,), self.months, self.years)

    def describe(self) -> str:
        text = describe_times(self.hours, self.minutes, self.seconds)
        match self.day_fields:
            case [of_month, of_week]:
                text += f" {of_month.words}, or {of_week.words} (either is enough)"
            case [only]:
                text += f" {only.words}"
            case _ if len(self.hours) < 24:
                text += " every day"
        if len(self.months) < 12:
            text += f", in {wording.months(self.months)}"
        if self.years:
            text += f", in {_describe_years(self.years)}"
        return text


def read_cron(text: str, zone: ZoneInfo) -> Pattern:
    """Parses a cron expression. Raises one ValueError that lists every invalid field."""
    fields = _split(text)
    cron = _read_fields(text, UNIX, "0", *fields) if len(fields) == 5 else _read_fields(text, QUARTZ, *fields)
    layer = WallClock(zone, cron.picked_days(), cron.times_on, cron.fixed)
    return Pattern([layer], cron.describe, ends=cron.years is not None)


def _split(text: str) -> list[str]:
    fields = text.split()
    first = fields[0] if fields else ""
    if first.upper().startswith(("TZ=", "CRON_TZ=")):
        raise ValueError(f"{quoted(first)} doesn't belong in the expression; put the zone in timeZone")
    if first.lower() == "@every":
        raise ValueError(f"{quoted(text)} is not cron; use interval, such as interval: {{every: 90m}}")
    if first.startswith("@"):
        if macro := _MACROS.get(text.strip().lower()):
            return macro.split()
        raise ValueError(f"{quoted(text)} is not one of {', '.join(_MACROS)}{did_you_mean(text, _MACROS)}")
    if len(fields) not in (5, 6, 7):
        raise ValueError(
            f"{quoted(text)} has {len(fields)} field{'' if len(fields) == 1 else 's'}; write 5 (minute, hour, day of "
            "month, month, day of week) or, for Quartz, 6 or 7 (seconds first, and the year last)"
        )
    return [field.upper() for field in fields]


def _read_fields(text: str, dialect: Dialect, *fields: str) -> _Cron:
    second, minute, hour, day, month, weekday, year = (*fields, "*")[:7]
    errors = []

    def attempt(field: CronField, reader: Callable[[], Read], instead: Read) -> Read:
        try:
            return reader()
        except ValueError as error:
            errors.append(f"{field.name}: {error}")
            return instead

    def values(field: CronField, typed: str) -> tuple[int, ...]:
        return attempt(field, lambda: field.read_list(typed), ())

    seconds, minutes, hours = values(dialect.second, second), values(dialect.minute, minute), values(dialect.hour, hour)
    of_month = attempt(dialect.day, lambda: read_days_of_month(day, dialect), None)
    months = values(dialect.month, month)
    # Quartz requires a ?, so an expression without one may have been written for Spring.
    ambiguity = find_ambiguity(weekday) if dialect.quartz and day != "?" else None
    of_week = None if ambiguity else attempt(dialect.weekday, lambda: read_days_of_week(weekday, dialect), None)
    years = None if year == "*" else values(dialect.year, year)
    if dialect.quartz and of_month and (of_week or ambiguity):
        errors.append("the day of month and the day of week can't both be given; write ? for one of them")
    if dialect.quartz and day == weekday == "?":
        errors.append("only one of the day of month and the day of week can be ?; write * for the other")
    if ambiguity:
        if not errors:
            raise ValueError(ambiguity.explain_expression(list(fields)))
        errors.append(f"{dialect.weekday.name}: {ambiguity.explain_field()}")
    if errors:
        read_as = " (Quartz, seconds first)" if dialect.quartz else ""
        raise ValueError(f"in {quoted(text)}{read_as}, {'; '.join(errors)}")
    follows_real_clock = minute[0] in "*?" or hour[0] in "*?" or len(hours) == 24
    day_fields = tuple(field for field in (of_month, of_week) if field)
    return _Cron(seconds, minutes, hours, day_fields, months, years, fixed=not follows_real_clock)


def _describe_years(years: tuple[int, ...]) -> str:
    step = years[1] - years[0] if len(years) > 4 else 1
    if step > 1 and years == tuple(range(years[0], years[-1] + 1, step)):
        return f"{years[0]}, {years[1]} and so on to {years[-1]}"
    return wording.listed(wording.spans(years))
