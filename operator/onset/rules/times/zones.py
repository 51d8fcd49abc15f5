"""Time zones, and conversion from wall-clock times to instants."""

from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from functools import cache
from importlib import resources
from typing import NamedTuple
from zoneinfo import ZoneInfo

from onset.rules.times.units import DAY, day_of
from onset.text import did_you_mean, quoted

_SECOND = timedelta(seconds=1)
# No zone has changed its clocks twice within this period, so checking at this step finds every change.
_PROBE_STEP = 2 * DAY


class Stretch(NamedTuple):
    """The instants from begin up to end, during which the wall clock is `offset` seconds ahead of UTC."""

    begin: int
    end: int
    offset: int


def zone_named(name: str) -> ZoneInfo:
    """Loads the zone from the tzdata package, never from the host, so that the operator and the CLI agree."""
    if name in _zone_names():
        return _load(name)
    if name.casefold() in ("local", "localtime"):
        raise ValueError(f"{quoted(name)} differs from machine to machine; name an IANA zone such as Europe/Berlin")
    raise ValueError(f"{quoted(name)} is not an IANA time zone{_suggestion(name)}")


@cache
def _zone_names() -> frozenset[str]:
    return frozenset(resources.files("tzdata").joinpath("zones").read_text(encoding="utf-8").split()) - {"Factory"}


@cache
def _load(name: str) -> ZoneInfo:
    with resources.files("tzdata").joinpath(f"zoneinfo/{name}").open("rb") as file:
        return ZoneInfo.from_file(file, key=name)


def _suggestion(name: str) -> str:
    example = " such as Europe/Berlin or UTC"
    if "+" in name or name[-1:].isdigit():
        # The nearest name would mislead: Etc/GMT+2 is two hours behind UTC.
        return example
    city = name.strip().rpartition("/")[2].replace(" ", "_").casefold()
    same_city = [known for known in _zone_names() if known.rpartition("/")[2].casefold() == city]
    if same_city:
        return did_you_mean(name, sorted(same_city)) or f"; did you mean {min(same_city)!r}?"
    return did_you_mean(name, sorted(_zone_names())) or example


def offset_at(instant: int, zone: ZoneInfo) -> int:
    return _offset_of(datetime.fromtimestamp(instant, zone))


def _offset_of(local: datetime) -> int:
    return (local.utcoffset() or timedelta()) // _SECOND


def local_day(instant: int, zone: ZoneInfo) -> int:
    return (instant + offset_at(instant, zone)) // DAY


def stretches(begin: int, end: int, zone: ZoneInfo) -> Iterator[Stretch]:
    """The instants from begin up to end, cut wherever the clocks change."""
    offset, checked = offset_at(begin, zone), begin
    while checked < end - 1:
        probe = min(checked + _PROBE_STEP, end - 1)
        if (new_offset := offset_at(probe, zone)) != offset:
            change = _change_between(checked, probe, zone)
            yield Stretch(begin, change, offset)
            begin, offset = change, new_offset
        checked = probe
    yield Stretch(begin, end, offset)


def _change_between(before: int, after: int, zone: ZoneInfo) -> int:
    old_offset = offset_at(before, zone)
    while after - before > 1:
        middle = (before + after) // 2
        before, after = (middle, after) if offset_at(middle, zone) == old_offset else (before, middle)
    return after


def instant_at(calendar_date: date, second: int, zone: ZoneInfo) -> int:
    """The instant at which the wall clock shows this second of the day.

    For a repeated time, that is the first occurrence. For a skipped time, it is the end of the gap.
    """
    local = datetime.combine(calendar_date, time(), zone) + second * _SECOND
    wall = day_of(calendar_date) * DAY + second
    old_offset, new_offset = _offset_of(local), _offset_of(local.replace(fold=1))
    if new_offset > old_offset:
        return _change_between(wall - new_offset, wall - old_offset, zone)
    return wall - old_offset
