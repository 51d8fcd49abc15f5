"""The two day fields of a cron expression, with L, W and #."""

import re
from dataclasses import dataclass

from onset.rules.times import days, wording
from onset.rules.times.cron_fields import Dialect, items_of
from onset.rules.times.reading import WEEKDAYS
from onset.text import quoted

_LAST_OR_NEAREST = re.compile(r"L(?:-(?P<before_last>\d+))?W?|(?P<number>\d+)W", re.ASCII)
_NTH_WEEKDAY = re.compile(r"(?P<weekday>\w+)(?:L|#(?P<nth>\d+))", re.ASCII)
_UNRESTRICTED = re.compile(r"[*?](/0*1)?")


@dataclass(frozen=True)
class DayField:
    pickers: tuple[days.Picker, ...]
    words: str


def read_days_of_month(text: str, dialect: Dialect) -> DayField | None:
    """None if the field doesn't restrict the days."""
    numbers: set[int] = set()
    special: dict[str, days.Picker] = {}
    for item in _items(text):
        if match := _LAST_OR_NEAREST.fullmatch(item):
            number = dialect.day.read_value(match["number"]) if match["number"] else -1 - int(match["before_last"] or 0)
            if number < -31:
                raise ValueError(f"{quoted(item)} is before the start of every month; the limit is L-30")
            pick, words = days.exactly(number), wording.ordinal(number) + (" day" if number < 0 else "")
            if item.endswith("W"):
                pick = days.nearest_weekday(pick)
                words = "last weekday" if number == -1 else f"weekday nearest the {words}"
            special[words] = pick
        else:
            numbers.update(dialect.day.read_item(item))
    if _is_unrestricted(text):
        return None
    pickers = [days.numbered(numbers)] if numbers else []
    plain = ["odd days"] if numbers == set(range(1, 32, 2)) else wording.spans(numbers, wording.ordinal)
    words = wording.listed([*plain, *special])
    return DayField((*pickers, *special.values()), f"on the {words} of the month")


def read_days_of_week(text: str, dialect: Dialect) -> DayField | None:
    """None if the field doesn't restrict the days."""
    weekdays: set[int] = set()
    special: dict[str, days.Picker] = {}
    for item in _items(text):
        if item == "L":
            if not dialect.quartz:
                raise ValueError("L needs its day, such as 5L for the last Friday")
            weekdays.add(days.SATURDAY)
        elif match := _NTH_WEEKDAY.fullmatch(item):
            weekday = dialect.weekday_meant_by(dialect.weekday.read_value(match["weekday"]))
            nth = int(match["nth"] or -1)
            if nth == 0 or nth > 5:
                raise ValueError(f"the number after # in {quoted(item)} must be from 1 to 5")
            words = f"the {wording.ordinal(nth)} {WEEKDAYS[weekday]} of the month"
            special[words] = days.nth_of(days.on_weekdays([weekday]), nth)
        else:
            weekdays.update(map(dialect.weekday_meant_by, dialect.weekday.read_item(item)))
    if _is_unrestricted(text):
        return None
    pickers = [days.on_weekdays(weekdays)] if weekdays else []
    return DayField((*pickers, *special.values()), f"on {wording.listed([*wording.weekdays(weekdays), *special])}")


def _items(text: str) -> list[str]:
    return [] if text == "?" else items_of(text)


def _is_unrestricted(text: str) -> bool:
    # As in a CronJob, a * anywhere in the list makes the field unrestricted. */2 and 1-31 don't.
    return any(map(_UNRESTRICTED.fullmatch, items_of(text)))
