"""`where`: the values that a Run must have in order to count."""

import re
from collections.abc import Iterable, Mapping, Sequence
from zoneinfo import ZoneInfo

from onset.api.kinds import Run
from onset.api.trigger import WantedValue
from onset.rules import names
from onset.rules.triggers.values import EventValues, read_value
from onset.text import listed, quoted

_PLAIN = re.compile(r"[!-~]{1,100}")


def wanted_values(where: Sequence[WantedValue], event_values: EventValues, zone: ZoneInfo) -> dict[str, str | None]:
    """What `where` asks for, given an event. A value that the event can't supply is None, which no Run has."""
    return {entry.name: read_value(entry.as_binding(), event_values, zone) for entry in where}


def parameters_of(run: Run) -> dict[str, str]:
    """Once the Run has had a Job, these include the Pipeline's defaults."""
    return run.spec.parameters | (run.status.parameters or {})


def digest_of_wanted(wanted: Mapping[str, str | None]) -> str:
    return names.digest(wanted, length=16)


def digest_of_actual(actual: Mapping[str, str], compared: Iterable[str]) -> str:
    """It equals `digest_of_wanted` if `actual` has the wanted value for each of the `compared` names."""
    # False stands for a value that the Run lacks, because None would equal one that the event lacks.
    return names.digest({name: actual.get(name, False) for name in compared}, length=16)


def in_words(wanted: Mapping[str, str | None]) -> str:
    """Such as `day=20270301 and region=eu`."""
    return listed(f"{name}={_shown(value)}" for name, value in wanted.items())


def _shown(value: str | None) -> str:
    return value if value and _PLAIN.fullmatch(value) else quoted(value)
