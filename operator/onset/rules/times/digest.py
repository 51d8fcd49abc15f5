"""A digest that detects edits to a Schedule's times. It is stored, so it must not change between releases."""

import json
from collections.abc import Callable
from functools import lru_cache
from hashlib import sha256
from typing import Any

from onset.api.base import Json
from onset.api.schedule import ScheduleSpec
from onset.rules.times.reading import read_month, read_time_of_day, read_weekday
from onset.rules.times.time_fields import SCHEDULES_KEPT, TimeFields
from onset.rules.times.units import DAY, HOUR

_READERS: dict[str, Callable[[str], int]] = {
    "at": read_time_of_day,
    "from": read_time_of_day,
    "until": read_time_of_day,
    "days": read_weekday,
    "weekday": read_weekday,
    "month": read_month,
}
# The defaults in parsed form, so that `at: "2:00 AM"` is recognised as the default too.
_DEFAULTS: dict[str, Json] = {
    "interval": {"from": 0, "until": DAY - 1, "days": list(range(7))},
    "daily": {"at": 2 * HOUR},
    "weekly": {"days": [6], "at": 0},
    "monthly": {"days": [1], "at": 0},
    "yearly": {"month": 1, "at": 0},
    "exclude": {"shift": "Skip"},
}


def times_digest(spec: ScheduleSpec) -> str:
    """Also works on an invalid spec."""
    return _digest(TimeFields.of(spec).json)


@lru_cache(maxsize=SCHEDULES_KEPT)
def _digest(time_fields: str) -> str:
    fields = json.loads(time_fields)
    restarts_daily = len(fields.get("interval", ())) > 1
    for name in _DEFAULTS.keys() & fields.keys():
        read = {key: _meaning(key, value) for key, value in fields[name].items()}
        fields[name] = {key: value for key, value in read.items() if value != _DEFAULTS[name].get(key)}
    if restarts_daily:
        fields["interval"].setdefault("from", 0)
    if not fields.get("exclude", {}).keys() - {"shift"}:
        fields.pop("exclude", None)
    return sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()[:16]


def _meaning(key: str, value: Any) -> Any:
    if isinstance(value, list):
        return sorted({_meaning(key, item) for item in value}, key=repr)
    try:
        return _READERS[key](value) if key in _READERS and isinstance(value, str) else value
    except ValueError:
        return value
