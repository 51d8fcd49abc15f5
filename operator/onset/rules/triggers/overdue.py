"""Deadlines by which a trigger must have had a successful Run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from onset.api import limits
from onset.api.base import Json
from onset.api.kinds import Pipeline, Trigger
from onset.api.run import Event, Lateness, TriggerRef
from onset.api.scalars import format_duration, format_time
from onset.api.trigger import ALERT_PARAMETERS, OverdueStatus
from onset.rules import names
from onset.rules.manifests.run import run_manifest
from onset.rules.runs.admission import pipeline_blocker
from onset.rules.runs.properties import identity_of
from onset.rules.times import cron_timetable, window_of
from onset.rules.validation.checks import alert_mismatches
from onset.text import one_line

# After a long outage, older deadlines would only bury the alerts that matter.
_LOOK_BACK = 10


@dataclass(frozen=True)
class Checks:
    missed: list[datetime]
    through: datetime
    next: datetime | None


def check(trigger: Trigger, successes: Sequence[datetime], now: datetime) -> Checks:
    spec, state = trigger.spec, trigger.status.overdue
    assert spec.overdue is not None
    window = window_of(spec)
    timetable = cron_timetable(spec.overdue.cron, window.zone)
    if state is None:
        through = trigger.created if trigger.generation == 1 else trigger.edited or now.replace(microsecond=0)
    elif trigger.generation != trigger.status.observed_generation:
        # An edited cron, or the end of a suspension, must not raise an alert for the past.
        through = max(state.checked_through, trigger.edited or now.replace(microsecond=0))
    else:
        through = state.checked_through
    if spec.suspend:
        return Checks([], through, None)
    due: list[datetime] = []
    while len(due) < _LOOK_BACK and (time := timetable.last(through, due[-1] - timedelta(seconds=1) if due else now)):
        due.append(time)
    within = spec.overdue.within

    def is_met(deadline: datetime) -> bool:
        return any(deadline - within <= success <= deadline for success in successes)

    missed = [time for time in due if time in window and not is_met(time)]
    through = max(due, default=through)
    return Checks(missed[::-1], through, timetable.next_after(through))


def lateness(trigger: Trigger, deadline: datetime, missing: Sequence[str], state: str) -> Lateness:
    assert trigger.spec.overdue is not None
    within = format_duration(trigger.spec.overdue.within)
    message = f"No Run of {trigger.kind.name} {trigger.name} succeeded in the {within} to {format_time(deadline)}"
    return Lateness(missing=list(missing), message=f"{message}. {state}"[: limits.MESSAGE_LENGTH])


def successes_matter_from(trigger: Trigger, now: datetime) -> datetime | None:
    """None while no deadline is due, because then only the latest success matters."""
    due = check(trigger, [], now).missed if trigger.spec.overdue else None
    return due[0] - trigger.spec.overdue.within if due else None


def alert_blocker(name: str, pipeline: Pipeline | None) -> str | None:
    """Why the Pipeline that `overdue` names can't run."""
    if (blocker := pipeline_blocker(name, pipeline)) or pipeline is None:
        return f"spec.overdue.pipeline: {blocker and blocker.message}"
    mismatches = alert_mismatches(pipeline.spec)
    return f"spec.overdue.pipeline: with Pipeline {name}, {'; '.join(mismatches)}" if mismatches else None


def alerts(
    trigger: Trigger,
    checks: Checks,
    state: str,
    missing: Callable[[datetime, timedelta], Sequence[str]],
    *,
    can_start: bool,
) -> list[tuple[datetime, Lateness]]:
    """For each newly missed deadline, and for an earlier one whose alert could not be started until now."""
    before, within = trigger.status.overdue, trigger.spec.overdue.within
    pending = [before.missed] if can_start and before and before.alert_owed and before.missed else []
    return [(time, lateness(trigger, time, missing(time, within), state)) for time in (*pending, *checks.missed)]


def next_status(
    trigger: Trigger,
    checks: Checks,
    raised: Sequence[tuple[datetime, Lateness]],
    successes: Sequence[datetime],
    *,
    is_blocked: bool,
) -> OverdueStatus:
    """`is_blocked` says that the Runs for the `raised` alerts could not be started."""
    status: OverdueStatus = trigger.status.overdue or OverdueStatus(checked_through=checks.through)
    if raised:
        deadline, late = raised[-1]
        status = status.but(missed=deadline, message=one_line(late.message), alert_owed=is_blocked or None)
    if status.missed and any(success > status.missed for success in successes):
        return OverdueStatus(checked_through=checks.through)
    return status.but(checked_through=checks.through)


def alert_run(trigger: Trigger, pipeline: Pipeline, deadline: datetime, late: Lateness) -> Json:
    """The alert Pipeline gets those of ALERT_PARAMETERS that it declares."""
    facts = (trigger.name, format_time(deadline), ",".join(late.missing), late.message)
    offered = dict(zip(ALERT_PARAMETERS, facts, strict=True))
    values = {param.name: offered[param.name] for param in pipeline.spec.parameters if param.name in offered}
    cause = TriggerRef.model_validate({"kind": trigger.kind.name, "name": trigger.name})
    name = names.timed_run(f"{trigger.name}-overdue", identity_of(trigger), deadline, "overdue")
    return run_manifest(pipeline, name, values, Event(trigger=cause, time=deadline, overdue=late))
