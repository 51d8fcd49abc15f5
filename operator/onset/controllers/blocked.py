"""What stops a trigger's pass before it can do anything."""

from datetime import datetime, timedelta

from onset.api.kinds import Trigger
from onset.api.reasons import Reason
from onset.api.resource import AnyResource
from onset.controllers.context import Context
from onset.controllers.trackers import RESTORE_PAUSE
from onset.rules.conditions import Readiness
from onset.rules.instants import latest
from onset.rules.triggers import memory

REFUSAL_RETRY = timedelta(seconds=15)


class Blocked(Exception):
    """The trigger can do nothing for now."""

    def __init__(self, readiness: Readiness, until: datetime | None = None) -> None:
        self.readiness = readiness
        self.until = until


def await_restore(context: Context, *restored: AnyResource, patience: timedelta = RESTORE_PAUSE) -> None:
    """Raises Blocked while the restore that brought one of these may still bring the trigger's memory or its Runs."""
    until = latest(*(context.restores.quiet_from(resource, patience) for resource in restored))
    if until and context.clock() < until:
        raise Blocked(Readiness(Reason.RESTORING, "Waiting for the rest of the restore that brought it back"), until)


def await_predecessor(context: Context, trigger: Trigger) -> str | None:
    """The name of the trigger that this one was renamed from, if any. Raises Blocked while that one exists."""
    name = memory.renamed_from(trigger)
    if name and context.cache.get(trigger.kind, trigger.namespace, name):
        message = f"It takes over from {trigger.kind.name} {name} when that is deleted. Until then, that one fires"
        raise Blocked(Readiness(Reason.RENAMING, message))
    return name
