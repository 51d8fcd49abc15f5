"""Phrases for describing a Schedule in words."""

from collections.abc import Callable, Iterable, Sequence
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from onset.rules.times.exclusions import Exclusions
from onset.rules.times.reading import MONTHS, WEEKDAYS
from onset.rules.times.units import DAY, HOUR, MINUTE, date_of, floor_seconds
from onset.rules.times.window import Window

_UNITS = {"day": DAY, "hour": HOUR, "minute": MINUTE, "second": 1}
_MOST_DATES_LISTED = 3
_SHIFTS = {1: "next", -1: "previous"}


def listed(phrases: Iterable[str]) -> str:
    *others, last = list(phrases) or [""]
    return f"{', '.join(others)} and {last}" if others else last


def runs(numbers: Iterable[int], shortest: int = 3) -> list[range]:
    """Groups consecutive numbers into sorted ranges. A run shorter than `shortest` is split into single numbers."""
    found: list[range] = []
    for number in sorted(set(numbers)):
        if found and found[-1].stop == number:
            found[-1] = range(found[-1].start, number + 1)
        else:
            found.append(range(number, number + 1))
    return [part for run in found for part in ([run] if len(run) >= shortest else [range(n, n + 1) for n in run])]


def spans(numbers: Iterable[int], name: Callable[[int], str] = str) -> list[str]:
    return [name(run[0]) if len(run) == 1 else f"{name(run[0])} to {name(run[-1])}" for run in runs(numbers)]


def weekdays(numbers: Iterable[int]) -> list[str]:
    return spans(numbers, WEEKDAYS.__getitem__)


def months(numbers: Iterable[int]) -> str:
    return listed(spans(numbers, lambda number: MONTHS[number - 1]))


def ordinal(number: int) -> str:
    """1st, 22nd; and, counting from the end, last, 2nd-to-last."""
    if number < 0:
        return "last" if number == -1 else f"{ordinal(-number)}-to-last"
    return f"{number}{'th' if number in (11, 12, 13) else {1: 'st', 2: 'nd', 3: 'rd'}.get(number % 10, 'th')}"


def time_of_day(second: int) -> str:
    return f"{second // HOUR:02}:{second // MINUTE % 60:02}" + (f":{second % 60:02}" if second % 60 else "")


def moment(instant: datetime, zone: ZoneInfo) -> str:
    try:
        local = instant.astimezone(zone)
    except OverflowError:
        local = instant
    return f"{local.date()} {time_of_day(floor_seconds(local.replace(tzinfo=instant.tzinfo)) % DAY)}"


def every(step: timedelta) -> str:
    parts, rest = [], int(step.total_seconds())
    for unit, size in _UNITS.items():
        count, rest = divmod(rest, size)
        if count:
            parts.append(f"{count} {unit}{'s' if count > 1 else ''}")
    return "Every " + (parts[0].removeprefix("1 ") if len(parts) == 1 else " ".join(parts))


def description(times: str, window: Window, exclusions: Exclusions) -> str:
    text = f"{times} ({window.zone})"
    if window.start:
        text += f", starting {moment(window.start, window.zone)}"
    if window.end:
        text += f", ending {moment(window.end, window.zone)}"
    if exclusions:
        text += f", except on {listed(_excluded(exclusions))}"
        if exclusions.shift:
            text += f", when it moves to the {_SHIFTS[exclusions.shift]} day that isn't excluded"
    return text


def _excluded(exclusions: Exclusions) -> list[str]:
    phrases = ["weekends"] if exclusions.weekends else []
    if exclusions.calendars:
        phrases.append(f"{listed(map(str, exclusions.calendars))} holidays")
    return phrases + _dates(exclusions.dates)


def _dates(ranges: Sequence[range]) -> list[str]:
    if len(ranges) > _MOST_DATES_LISTED:
        return [f"{sum(map(len, ranges))} listed dates"]
    return [str(date_of(days[0])) + (f" to {date_of(days[-1])}" if len(days) > 1 else "") for days in ranges]
