"""Rewrites a CronJob's `schedule` so that it gives the same times in a Schedule."""

import re
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from itertools import pairwise
from zoneinfo import ZoneInfo

from onset.rules.times import cron_timetable, zone_named
from onset.rules.times.cron import read_cron
from onset.rules.times.cron_fields import UNIX, CronField
from onset.rules.times.units import DAY, datetime_of, floor_seconds
from onset.rules.times.zones import stretches
from onset.text import quoted

_ZONE_PREFIX = re.compile(r"(?:CRON_)?TZ=(\S*)\s+(.*)", re.DOTALL)
_GO_TERM = r"([0-9]{1,12}\.?[0-9]*|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h)"
_GO_UNITS = {"ns": "1e-9", "us": "1e-6", "µs": "1e-6", "μs": "1e-6", "ms": "1e-3", "s": "1", "m": "60", "h": "3600"}
_FIELDS = (UNIX.minute, UNIX.hour, UNIX.day, UNIX.month, UNIX.weekday)
_YEARS_COMPARED = 8


@dataclass
class Times:
    """With neither `cron` nor `every`, it never fires."""

    zone: str | None
    cron: str | None = None
    every: timedelta | None = None
    notes: list[str] = field(default_factory=list)


def read_schedule(schedule: str) -> Times:
    """Raises ValueError."""
    prefixed = _ZONE_PREFIX.fullmatch(schedule.strip())
    zone, text = (prefixed[1] or "UTC", prefixed[2]) if prefixed else (None, schedule.strip())
    if text.startswith("@every"):
        return Times(zone, every=_go_duration(text.removeprefix("@every").strip()))
    fields = text.split()
    if not text.startswith("@"):
        if len(fields) != len(_FIELDS):
            raise ValueError(f"{quoted(text)} has {len(fields)} fields, and a CronJob's schedule has 5")
        fields = list(map(_tidied, fields, _FIELDS))
    cron = " ".join(fields)
    read_cron(cron, zone_named("UTC"))
    try:
        cron_timetable(cron, zone_named("UTC"))
    except ValueError:
        return Times(zone)
    rewritten = f"The schedule {quoted(text)} is now {quoted(cron)}, which is how the CronJob read it"
    return Times(zone, cron, notes=[rewritten] if fields != text.split() else [])


def _go_duration(text: str) -> timedelta:
    if not re.fullmatch(rf"[-+]?(0|({_GO_TERM})+)", text):
        raise ValueError(f"{quoted(text)} is not a duration such as 90m or 1h30m")
    seconds = sum(Decimal(number) * Decimal(_GO_UNITS[unit]) for number, unit in re.findall(_GO_TERM, text))
    # A CronJob rounds anything under a second up, even a negative duration.
    return timedelta(seconds=1 if text.startswith("-") else min(max(int(seconds), 1), timedelta.max.days))


def _tidied(text: str, cron_field: CronField) -> str:
    """Removes oddities that only a CronJob accepts: stray commas and plus signs, `*-5`, and steps that are too big."""
    items = []
    for item in filter(None, text.replace("+", "").split(",")):
        span, slash, step = item.partition("/")
        first = span.partition("-")[0]
        is_star = first in ("*", "?")
        if step.isascii() and step.isdigit() and int(step) > len(cron_field.values):
            items.append(str(cron_field.values[0]) if is_star else first)
        else:
            items.append((first if is_star else span) + slash + step)
    return ",".join(items) or text


def daylight_saving_notes(cron: str, zone: ZoneInfo, now: datetime) -> list[str]:
    """Notes on the first forward and the first backward clock change at which the CronJob and the Schedule differ.

    A CronJob fires whenever the wall clock shows one of its times: never in a gap, and twice in a repeated hour.
    """
    ours, on_the_wall = cron_timetable(cron, zone), cron_timetable(cron, zone_named("UTC"))
    begin = floor_seconds(now)
    notes: dict[str, str] = {}
    for before, after in pairwise(stretches(begin, begin + _YEARS_COMPARED * 366 * DAY, zone)):
        change = after.begin
        theirs = sum(
            on_the_wall.count(datetime_of(start + offset - 1), datetime_of(start + offset + DAY - 1))
            for start, offset in ((change - DAY, before.offset), (change, after.offset))
        )
        if theirs != ours.count(datetime_of(change - DAY - 1), datetime_of(change + DAY - 1)):
            day = f"Daylight saving: on {datetime.fromtimestamp(change, UTC).astimezone(zone):%Y-%m-%d} the clocks"
            if after.offset > before.offset:
                note = f"{day} skip its time. The CronJob doesn't run then; the Schedule runs when the gap ends"
                notes.setdefault("forward", note)
            else:
                note = f"{day} repeat its time. The CronJob runs twice; the Schedule runs once"
                notes.setdefault("backward", note)
    return list(notes.values())
