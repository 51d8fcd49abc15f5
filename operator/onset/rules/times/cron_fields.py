"""The grammar of one cron field: lists of values, ranges and steps."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from onset.rules.times.reading import read_month, read_weekday
from onset.rules.times.units import YEARS
from onset.text import quoted

_ITEM = re.compile(r"(?:(?P<star>[*?])|(?P<first>\w+)(?:-(?P<last>\w+))?)?(?:/(?P<step>\d+))?", re.ASCII)


@dataclass(frozen=True)
class CronField:
    name: str
    values: range
    quartz: bool = False
    read_name: Callable[[str], int] | None = None
    sunday_is_also_7: bool = False
    numbering: str = ""

    def read_list(self, text: str) -> tuple[int, ...]:
        return tuple(sorted({value for item in items_of(text) for value in self.read_item(item)}))

    def read_item(self, item: str) -> list[int]:
        match = _ITEM.fullmatch(item)
        if not match or not (match["star"] or match["first"] or self.quartz):
            raise ValueError(f"{quoted(item)} is not a value, a range (1-5), a step (*/15) or *")
        if match["star"] == "?" and self.quartz:
            raise ValueError("? can only stand alone, in the day of month or the day of week")
        step = self._read_step(match["step"]) if match["step"] else 1
        if not match["first"]:
            return list(self.values[::step])
        first = self.read_value(match["first"])
        if match["last"]:
            return self._read_range(first, match["last"], item)[::step]
        return list(range(first, max(first + 1, self.values.stop), step)) if match["step"] else [first]

    def read_value(self, text: str) -> int:
        if self.read_name and text.isalpha():
            return self.read_name(text)
        highest = 7 if self.sunday_is_also_7 else self.values[-1]
        if not (text.isascii() and text.isdigit() and self.values[0] <= int(text) <= highest):
            raise ValueError(f"{quoted(text)} is not a number from {self.values[0]} to {highest}{self.numbering}")
        return int(text)

    def _read_step(self, text: str) -> int:
        if int(text) == 0:
            raise ValueError("a step must be at least 1")
        if int(text) > len(self.values):
            raise ValueError(
                f"a step of {quoted(int(text))} is more than the field's {len(self.values)} values, and steps don't "
                "carry into the next field; for even spacing use interval, such as interval: {every: 90m}"
            )
        return int(text)

    def _read_range(self, first: int, last_text: str, item: str) -> list[int]:
        last = self.read_value(last_text)
        if self.sunday_is_also_7 and last_text.isalpha() and last == 0 < first:
            last = 7
        if first <= last:
            return list(range(first, last + 1))
        if self.values == YEARS:
            raise ValueError(f"the range {quoted(item)} runs backwards")
        if not self.quartz:
            highest = max(first, self.values[-1])
            raise ValueError(
                f"the range {quoted(item)} runs backwards; to wrap around, write {first}-{highest},"
                f"{self.values[0]}-{last}"
            )
        return [*range(first, self.values.stop), *range(self.values.start, last + 1)]


def items_of(text: str) -> list[str]:
    items = text.split(",")
    # Otherwise "0, 30 * * * *" would be read as six fields, which means something else.
    if "" in items:
        raise ValueError("a comma needs a value on each side, and no space")
    return items


@dataclass(frozen=True)
class Dialect:
    second: CronField
    minute: CronField
    hour: CronField
    day: CronField
    month: CronField
    weekday: CronField
    year: CronField
    quartz: bool

    def weekday_meant_by(self, value: int) -> int:
        """Monday is 0."""
        return (value - self.weekday.values.start - 1) % 7


def _dialect(weekday: CronField) -> Dialect:
    quartz = weekday.quartz
    return Dialect(
        CronField("second", range(60), quartz),
        CronField("minute", range(60), quartz),
        CronField("hour", range(24), quartz),
        CronField("day of month", range(1, 32), quartz),
        CronField("month", range(1, 13), quartz, read_month),
        weekday,
        CronField("year", YEARS, quartz),
        quartz,
    )


UNIX = _dialect(
    CronField(
        "day of week",
        range(7),
        read_name=lambda name: (read_weekday(name) + 1) % 7,
        sunday_is_also_7=True,
        numbering=" (0 and 7 are Sunday)",
    )
)
QUARTZ = _dialect(
    CronField(
        "day of week",
        range(1, 8),
        quartz=True,
        read_name=lambda name: (read_weekday(name) + 1) % 7 + 1,
        numbering=" (1 is Sunday)",
    )
)
