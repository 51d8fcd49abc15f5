"""Which successes `overdue.where` wants, and what a trigger's status remembers of them.

`history` may prune a Run long before the deadline that it meets. So the status keeps the time of the last success for
each set of values that a coming deadline wants. Successes with other values take no room, however many there are.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

from onset.api import limits
from onset.api.kinds import Run, Trigger
from onset.api.problems import Invalid
from onset.api.trigger import TriggerSpec, WantedValue
from onset.rules.runs.properties import end_of
from onset.rules.times import Deadlines, deadlines_of, zone_named
from onset.rules.times.time_fields import SCHEDULES_KEPT
from onset.rules.triggers import where
from onset.rules.triggers.values import EventValues

Successes = Mapping[str, Sequence[datetime]]
"""When Runs succeeded, by the digest of their values."""

ANY_VALUES = where.digest_of_wanted({})
"""Without `where`, every Run has this digest and every deadline wants it."""

# Validation counts the checks in only one period, and another period may have more.
_LOOK_AHEAD = 2 * limits.CHECKS_IN_A_PERIOD


def values_at(spec: TriggerSpec, deadline: datetime) -> dict[str, str | None]:
    assert spec.overdue is not None
    return where.wanted_values(spec.overdue.where, EventValues.at(deadline), zone_named(spec.time_zone))


def digest_at(spec: TriggerSpec, deadline: datetime) -> str:
    return where.digest_of_wanted(values_at(spec, deadline))


def compared_names(spec: TriggerSpec) -> tuple[str, ...]:
    return tuple(entry.name for entry in spec.overdue.where) if spec.overdue else ()


def digest_of(run: Run, compared: Sequence[str]) -> str:
    return where.digest_of_actual(where.parameters_of(run), compared)


def digests_after(spec: TriggerSpec, checked_through: datetime) -> frozenset[str]:
    """What is wanted by the deadlines that a success can meet if it comes before the next check."""
    assert spec.overdue is not None
    zone = zone_named(spec.time_zone)
    deadlines = deadlines_of(spec, zone)
    if (following := deadlines.timetable.next_after(checked_through)) is None:
        return frozenset()
    return _digests(deadlines, following, spec.overdue.within, tuple(spec.overdue.where), zone)


@lru_cache(maxsize=SCHEDULES_KEPT)
def _digests(
    deadlines: Deadlines, following: datetime, within: timedelta, entries: tuple[WantedValue, ...], zone: ZoneInfo
) -> frozenset[str]:
    times = [following]
    if any(entry.from_ for entry in entries):
        times += deadlines.first(_LOOK_AHEAD, following, within)
    return frozenset(where.digest_of_wanted(where.wanted_values(entries, EventValues.at(time), zone)) for time in times)


def to_remember(spec: TriggerSpec, checked_through: datetime, successes: Successes) -> dict[str, datetime] | None:
    """The deadlines that remain are all in the future. So of the successes with equal values, the last one will do."""
    if not compared_names(spec):
        return None
    wanted = sorted(digests_after(spec, checked_through))
    return {digest: max(successes[digest]) for digest in wanted if successes.get(digest)} or None


def has_yet_to_note(trigger: Trigger, success: Run) -> bool:
    """Whether pruning this Run could cause a false alert, or keep the trigger overdue."""
    if not trigger.readable or not (compared := compared_names(trigger.spec)):
        return False
    spec, state, end = trigger.spec, trigger.status.overdue, end_of(success)
    try:
        timetable = deadlines_of(spec, zone_named(spec.time_zone)).timetable
    except (Invalid, ValueError):
        return False
    if state is None or trigger.generation != trigger.status.observed_generation:
        return True
    if timetable.last(state.checked_through, end):
        return True  # A check is due, after which other values are wanted.
    digest = digest_of(success, compared)
    if state.missed and end > state.missed and digest == digest_at(spec, state.missed):
        return True
    noted = (state.successes or {}).get(digest)
    return digest in digests_after(spec, state.checked_through) and (noted is None or noted < end)
