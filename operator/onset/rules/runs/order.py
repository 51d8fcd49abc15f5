"""The order in which waiting Runs start."""

from collections.abc import Iterable
from datetime import datetime

from onset.api import labels
from onset.api.kinds import Run
from onset.api.reasons import Reason
from onset.api.run import Phase
from onset.rules.runs.properties import event_time

Age = tuple[datetime, datetime, str, datetime, int]
Place = tuple[int, Age, int, str]
"""A Run's rank, a number that keeps ties in the order in which they came, and its UID."""


def age(run: Run) -> Age:
    """All of it is in the Run, so that a new leader finds the same order."""
    time, event = event_time(run), run.spec.event
    if event.part:
        return time, time, "", run.created, event.part.number
    if event.call:
        return time, time, "", time, event.call.number
    if event.files:
        return time, event.files[0].modified or time, event.files[0].path, run.created, 0
    return time, event.upstreams[0].completion_time if event.upstreams else time, "", run.created, 0


def rank(run: Run) -> tuple[int, Age]:
    return -run.spec.priority, age(run)


def in_order(runs: Iterable[Run]) -> list[Run]:
    """By priority, and then oldest event first. Times are whole seconds, so ties keep the order in which they came."""
    return sorted(runs, key=rank)


def came_before(run: Run, other: Run) -> bool:
    """Times are whole seconds. In a tie, the Run that `other` overtakes may have come first."""
    return (run.created, run.spec.priority) < (other.created, other.spec.priority)


def always_queues(run: Run) -> bool:
    """Whether the Run has waited for another reason, or is one part of a set that Onset split.

    Skip and Replace apply only to the others, which have just arrived.
    """
    was_held = run.status.phase is Phase.WAITING and run.status.reason != Reason.REPLACING
    return was_held or labels.MOVED_FROM in run.annotations or run.spec.event.part is not None


def may_be_replaced(run: Run) -> bool:
    """Whether it waits only for its turn. The parts of a set, and Runs that have moved, never replace one another."""
    is_spared = run.spec.event.part is not None or labels.MOVED_FROM in run.annotations
    return run.status.reason in (Reason.QUEUED, Reason.POOL_FULL, Reason.AWAITING_KEY) and not is_spared


def is_held(run: Run) -> bool:
    """Whether it waits for an upstream or for its key, so that later Runs may pass it."""
    return run.status.reason in (Reason.AWAITING_UPSTREAM, Reason.AWAITING_KEY)
