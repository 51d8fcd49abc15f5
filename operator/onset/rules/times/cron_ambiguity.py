"""Weekday numbers in an expression of six or seven fields, which Quartz and Spring count differently."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise

from onset.rules.times.cron_days import read_days_of_week
from onset.rules.times.cron_fields import QUARTZ, UNIX, items_of
from onset.rules.times.reading import WEEKDAYS
from onset.text import quoted

# A step from the start of the week, such as */2, depends on the numbering too.
_NUMBERED = re.compile(r"(?:^|[,-])\d|(?:^|[,*])/\d", re.ASCII)
_SPAN_AND_SUFFIX = re.compile(r"(?P<span>\w+)(?P<suffix>L|#\d+)", re.ASCII)
_NUMBERING = "weekday 1 is Sunday in Quartz, but Monday in Spring"


@dataclass(frozen=True)
class _Item:
    weekdays: tuple[int, ...]
    """Monday is 0."""
    suffix: str = ""
    """L, or # and a number."""

    def with_names(self) -> str:
        names = [WEEKDAYS[weekday][:3].upper() + self.suffix for weekday in self.weekdays]
        consecutive = all(later == (earlier + 1) % 7 for earlier, later in pairwise(self.weekdays))
        return f"{names[0]}-{names[-1]}" if consecutive and len(names) > 2 else ",".join(names)


@dataclass(frozen=True)
class Ambiguity:
    typed: str
    readings: dict[str, str]
    """The day of week with names, for each of Quartz and Spring that can read it."""

    def explain_field(self) -> str:
        """Explains the day of week only. Used when other fields are invalid too, so no full fix can be suggested."""
        return f"{quoted(self.typed)} needs day names, because {_NUMBERING}: write {self._choices(str)}"

    def explain_expression(self, fields: list[str]) -> str:
        choices = self._choices(lambda named: " ".join([*fields[:5], named, *fields[6:]]))
        problem = "is ambiguous" if len(self.readings) > 1 else "depends on how weekdays are numbered"
        text = f"{quoted(' '.join(fields))} {problem}: {_NUMBERING}. Use day names: {choices}"
        if "Quartz" not in self.readings:
            return f"{text}. {quoted(self.typed)} is not valid in Quartz"
        if "Spring" not in self.readings:
            text += f". {quoted(self.typed)} is not valid in Spring"
        return f"{text}. Or write ? for the day of month, which keeps Quartz's numbering"

    def _choices(self, complete: Callable[[str], str]) -> str:
        # Not `quoted`, which would cut a long expression that is meant to be pasted.
        return ", or ".join(f"{complete(named)!r} for {program}" for program, named in self.readings.items())


def find_ambiguity(weekday: str) -> Ambiguity | None:
    """Returns None if the field has no weekday number, means the same days in both dialects, or is invalid in both."""
    if not _NUMBERED.search(weekday):
        return None
    readings: dict[str, list[_Item]] = {}
    for program, read_span in (("Quartz", _quartz_weekdays), ("Spring", _spring_weekdays)):
        with suppress(ValueError):
            items = [_read_item(item, read_span) for item in items_of(weekday)]
            read_days_of_week(_with_names(items), QUARTZ)  # It checks the number after #.
            readings[program] = items
    if not readings or (len(readings) == 2 and _days(readings["Quartz"]) == _days(readings["Spring"])):
        return None
    return Ambiguity(weekday, {program: _with_names(items) for program, items in readings.items()})


def _read_item(item: str, read_span: Callable[[str], list[int]]) -> _Item:
    if match := _SPAN_AND_SUFFIX.fullmatch(item):
        return _Item(tuple(read_span(match["span"])), match["suffix"])
    return _Item(tuple(dict.fromkeys(read_span(item))))


def _quartz_weekdays(span: str) -> list[int]:
    values = QUARTZ.weekday.read_item("SAT" if span == "L" else span)
    return [QUARTZ.weekday_meant_by(value) for value in values]


def _spring_weekdays(item: str) -> list[int]:
    """Spring has Unix's numbers, but its week runs from 1 to 7. That matters to a step with no start or no end."""
    span, slash, step = item.partition("/")
    first_text, dash, last_text = ("1-7" if span == "*" else span).partition("-")
    first = _spring_number(first_text)
    if dash:
        first, last = first % 7, _spring_number(last_text)
    else:
        last = 7 if slash else first
    return [UNIX.weekday_meant_by(value) for value in UNIX.weekday.read_item(f"{first}-{last}{slash}{step}")]


def _spring_number(text: str) -> int:
    number = UNIX.weekday.read_value(text)
    return 7 if text.isalpha() and number == 0 else number


def _with_names(items: list[_Item]) -> str:
    return ",".join(item.with_names() for item in items)


def _days(items: list[_Item]) -> set[tuple[int, str]]:
    """The days that the items select. Redundant items, such as FRIL next to FRI, make no difference."""
    weekly = {weekday for item in items if not item.suffix for weekday in item.weekdays}
    return {(weekday, "" if weekday in weekly else item.suffix) for item in items for weekday in item.weekdays}
