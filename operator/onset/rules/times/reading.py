"""Dates, times and names, read as people type them. Every reader raises a ValueError that names the value."""

import re
from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

from onset.rules.times.units import DAY, HOUR, MINUTE, datetime_of, day_of, floor_seconds
from onset.rules.times.zones import instant_at
from onset.text import did_you_mean, quoted

# Not the calendar module's names, which follow the locale.
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
MONTHS = (
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
)

_FLAGS = re.ASCII | re.IGNORECASE
_TIME = re.compile(r"(\d{1,2})(?::(\d\d)(?::(\d\d))?)?(?: ?([ap])\.?m\.?)?", _FLAGS)
_NAMED_TIMES = {"midnight": 0, "noon": 12 * HOUR}
_DATES = (
    re.compile(r"(?P<year>\d{4})[-/](?P<month>\d{1,2})[-/](?P<day>\d{1,2})(?!\d)", _FLAGS),
    re.compile(r"(?P<day>\d{1,2})(?:st|nd|rd|th)? (?P<month>[a-z]+),? (?P<year>\d{4})(?!\d)", _FLAGS),
    re.compile(r"(?P<month>[a-z]+) (?P<day>\d{1,2})(?:st|nd|rd|th)?,? (?P<year>\d{4})(?!\d)", _FLAGS),
)
_YEAR_LAST = re.compile(r"\d{1,2}[-/.]\d{1,2}[-/.]\d{2,4}(?!\d)", _FLAGS)
_AFTER_DATE = re.compile(
    r"(?:t|,? (?:at )?)(?P<time>.+?)(?:(?<=:\d\d:\d\d)[.,](?P<fraction>\d+))?"
    r" ?(?P<offset>z|utc|(?P<sign>[-+])(?P<hours>[01]\d|2[0-3])(?::?(?P<minutes>[0-5]\d))?)?",
    _FLAGS,
)
_EARLIEST = floor_seconds(datetime.min.replace(tzinfo=UTC))
_LATEST = floor_seconds(datetime.max.replace(tzinfo=UTC))


def read_weekday(text: str) -> int:
    """Monday is 0."""
    return _read_name(text, WEEKDAYS, "a day of the week")


def read_month(text: str) -> int:
    """January is 1."""
    if re.fullmatch(r"0?[1-9]|1[0-2]", text.strip()):
        return int(text)
    return _read_name(text, MONTHS, "a month") + 1


def _read_name(text: str, names: Sequence[str], what: str) -> int:
    typed = text.strip().casefold()
    for index, name in enumerate(names):
        if len(typed) >= 3 and name.casefold().startswith(typed):
            return index
    hint = did_you_mean(typed, [*names, *(name[:3] for name in names)]) or f" such as {names[0][:3]} or {names[0]}"
    raise ValueError(f"{quoted(text)} is not {what}{hint}")


def read_time_of_day(text: str) -> int:
    """Seconds since midnight."""
    typed = " ".join(text.split()).casefold()
    if typed in _NAMED_TIMES:
        return _NAMED_TIMES[typed]
    if (match := _TIME.fullmatch(typed)) and (match[2] or match[4]):
        hour, minute, second = (int(part or 0) for part in match.group(1, 2, 3))
        if hour in (range(1, 13) if match[4] else range(24)) and minute < 60 and second < 60:
            if match[4]:
                hour = hour % 12 + (12 if match[4] == "p" else 0)
            return hour * HOUR + minute * MINUTE + second
    hint = "; midnight is 00:00" if typed.startswith("24:") else ""
    raise ValueError(f"{quoted(text)} is not a time of day such as 9:00, 21:30:15 or 9:00 PM{hint}")


def read_date(text: str) -> date:
    calendar_date, rest = _split_date(text, "a date such as 2027-12-24")
    if rest:
        raise ValueError(f"{quoted(text)} is not a date such as 2027-12-24")
    return calendar_date


def read_instant(text: str, zone: ZoneInfo, *, end_of_day: bool = False) -> datetime:
    """Parses RFC 3339, or a local date with an optional time.

    A date alone means its first second, or its last second with `end_of_day`.
    """
    expected = "a date or time such as 2027-06-30, 2027-06-30 18:00 or 2027-06-30T18:00:00Z"
    calendar_date, rest = _split_date(text, expected)
    if not rest:
        return _clamped(_last_instant(calendar_date, zone) if end_of_day else instant_at(calendar_date, 0, zone))
    if not (match := _AFTER_DATE.fullmatch(rest)):
        raise ValueError(f"{quoted(text)} is not {expected}")
    try:
        second = read_time_of_day(match["time"])
    except ValueError as error:
        raise ValueError(f"in {quoted(text)}, {error}") from None
    if match["offset"]:
        offset = int(match["hours"] or 0) * HOUR + int(match["minutes"] or 0) * MINUTE
        instant = day_of(calendar_date) * DAY + second - (-offset if match["sign"] == "-" else offset)
    else:
        instant = instant_at(calendar_date, second, zone)
    return _clamped(instant) + timedelta(microseconds=int((match["fraction"] or "").ljust(6, "0")[:6]))


def _split_date(text: str, expected: str) -> tuple[date, str]:
    typed = " ".join(text.split())
    if _YEAR_LAST.match(typed):
        raise ValueError(
            f"{quoted(text)} is ambiguous, since countries order the day and the month differently; "
            "write year-month-day, such as 2027-06-30"
        )
    for form in _DATES:
        if match := form.match(typed):
            try:
                return date(int(match["year"]), read_month(match["month"]), int(match["day"])), typed[match.end() :]
            except ValueError as error:
                raise ValueError(f"{quoted(text)} is not a real date: {error}") from None
    raise ValueError(f"{quoted(text)} is not {expected}")


def _last_instant(calendar_date: date, zone: ZoneInfo) -> int:
    # Not 23:59:59, which a clock change may skip or repeat.
    return _LATEST if calendar_date == date.max else instant_at(calendar_date + timedelta(days=1), 0, zone) - 1


def _clamped(instant: int) -> datetime:
    # People write 9999-12-31 for "never". In zones west of Greenwich, that overflows a datetime.
    return datetime_of(min(max(instant, _EARLIEST), _LATEST))
