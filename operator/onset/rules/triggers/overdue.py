"""Deadlines by which a trigger must have had a successful Run."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from onset.api import limits
from onset.api.base import Json
from onset.api.kinds import Pipeline, Run, Trigger
from onset.api.reasons import Reason
from onset.api.run import Event, Lateness, TriggerRef
from onset.api.scalars import format_duration, format_time
from onset.api.trigger import ALERT_PARAMETERS, Overdue, OverdueStatus
from onset.rules import names
from onset.rules.conditions import Readiness, not_ready
from onset.rules.manifests.run import run_manifest
from onset.rules.runs.admission import pipeline_blocker
from onset.rules.runs.properties import identity_of, trigger_of
from onset.rules.times import deadlines_of, window_of
from onset.rules.triggers import wanted_runs, where
from onset.rules.triggers.late_sources import WantedSet, wanted_key
from onset.rules.triggers.wanted_runs import Successes
from onset.rules.validation.checks import alert_mismatches
from onset.rules.validation.deadlines import where_mismatches
from onset.text import one_line

# After a long outage, older deadlines would only bury the alerts that matter.
_LOOK_BACK = 10

Missing = Callable[[datetime, timedelta, WantedSet | None], Sequence[str]]
"""Names the sources that are late, given a deadline, `within`, and what `where` wants."""


@dataclass(frozen=True)
class Checks:
    missed: list[datetime]
    through: datetime
    next: datetime | None
    last_met: datetime | None = None


def check(trigger: Trigger, successes: Successes, now: datetime) -> Checks:
    spec, state = trigger.spec, trigger.status.overdue
    assert spec.overdue is not None
    window = window_of(spec)
    timetable = deadlines_of(spec, window.zone).timetable
    if state is None:
        through = trigger.created if trigger.generation == 1 else trigger.edited or now.replace(microsecond=0)
    elif trigger.generation != trigger.status.observed_generation:
        # An edited cron, or the end of a suspension, must not raise an alert for the past.
        through = max(state.checked_through, trigger.edited or now.replace(microsecond=0))
    else:
        through = state.checked_through
    if spec.suspend:
        return Checks([], timetable.last(through, now) or through, None)
    due: list[datetime] = []
    while len(due) < _LOOK_BACK and (time := timetable.last(through, due[-1] - timedelta(seconds=1) if due else now)):
        due.append(time)
    within = spec.overdue.within

    def is_met(deadline: datetime) -> bool:
        times = successes.get(wanted_runs.digest_at(spec, deadline), ())
        return any(deadline - within <= success <= deadline for success in times)

    met = [time for time in due if time in window and is_met(time)]
    missed = [time for time in due if time in window and time not in met]
    through = max(due, default=through)
    return Checks(missed[::-1], through, timetable.next_after(through), max(met, default=None))


def lateness(trigger: Trigger, deadline: datetime, missing: Sequence[str], state: str) -> Lateness:
    assert trigger.spec.overdue is not None
    within, wanted = format_duration(trigger.spec.overdue.within), wanted_runs.values_at(trigger.spec, deadline)
    subject = f"{trigger.kind.name} {trigger.name}" + (f" with {where.in_words(wanted)}" if wanted else "")
    message = f"No Run of {subject} succeeded in the {within} to {format_time(deadline)}"
    return Lateness(missing=list(missing), message=f"{message}. {state}"[: limits.MESSAGE_LENGTH])


def successes_matter_from(trigger: Trigger, now: datetime) -> datetime | None:
    """None while no deadline is due, because then only the latest success matters."""
    due = check(trigger, {}, now).missed if trigger.spec.overdue else None
    return due[0] - trigger.spec.overdue.within if due else None


def digests_that_matter(trigger: Trigger, now: datetime) -> set[str]:
    """What `where` wants for the missed deadline, for those that are due, and for the coming ones."""
    checks, state = check(trigger, {}, now), trigger.status.overdue
    past = [*checks.missed, *([state.missed] if state and state.missed else [])]
    coming = wanted_runs.digests_after(trigger.spec, checks.through)
    return {*coming, *(wanted_runs.digest_at(trigger.spec, deadline) for deadline in past)}


def alert_blocker(overdue: Overdue, pipeline: Pipeline | None) -> str | None:
    """Why the Pipeline that `overdue` names can't run."""
    if (name := overdue.pipeline) is None:
        return None
    if (blocker := pipeline_blocker(name, pipeline)) or pipeline is None:
        return f"spec.overdue.pipeline: {blocker and blocker.message}"
    mismatches = alert_mismatches(pipeline.spec, overdue.where)
    return f"spec.overdue.pipeline: with Pipeline {name}, {'; '.join(mismatches)}" if mismatches else None


def with_where_checked(readiness: Readiness, trigger: Trigger, pipeline: Pipeline | None) -> Readiness:
    """`pipeline` is the trigger's own. A `where` that doesn't fit it must be reported, but must not stop the work."""
    if not readiness.ready or pipeline is None or not pipeline.readable:
        return readiness
    if mismatches := "; ".join(map(str, where_mismatches(trigger.spec, pipeline.spec))):
        return not_ready(Reason.PARAMETER_MISMATCH, f"{mismatches}. The trigger still fires. {readiness.message}")
    return readiness


def alerts(
    trigger: Trigger,
    checks: Checks,
    state: str,
    missing: Missing,
    runs: Callable[[], Iterable[Run]] = tuple,
    *,
    can_start: bool,
) -> list[tuple[datetime, Lateness]]:
    """For each newly missed deadline, and for an earlier one whose alert could not be started until now.

    `runs` gives all of the trigger's Runs. It is called only for an alert.
    """
    before, within = trigger.status.overdue, trigger.spec.overdue.within
    pending = [before.missed] if can_start and before and before.alert_owed and before.missed else []
    return [
        (time, lateness(trigger, time, missing(time, within, _wanted_set(trigger, time, runs)), state))
        for time in (*pending, *checks.missed)
    ]


def _wanted_set(trigger: Trigger, deadline: datetime, runs: Callable[[], Iterable[Run]]) -> WantedSet | None:
    if not (wanted := wanted_runs.values_at(trigger.spec, deadline)):
        return None
    # With fixed values only, an old Run has them too.
    since = None if any(entry.from_ for entry in trigger.spec.overdue.where) else deadline - trigger.spec.overdue.within
    recent = (run for run in runs() if trigger_of(run) and (since is None or run.created >= since))
    has_run = any(wanted.items() <= where.parameters_of(run).items() for run in recent)
    return WantedSet(wanted_key(trigger.spec, wanted), has_run)


def next_status(
    trigger: Trigger,
    checks: Checks,
    raised: Sequence[tuple[datetime, Lateness]],
    successes: Successes,
    *,
    is_blocked: bool,
) -> OverdueStatus:
    """`is_blocked` says that the Runs for the `raised` alerts could not be started."""
    status: OverdueStatus = trigger.status.overdue or OverdueStatus(checked_through=checks.through)
    if raised:
        deadline, late = raised[-1]
        status = status.but(missed=deadline, message=one_line(late.message), alert_owed=is_blocked or None)
    if _is_over(trigger, status, checks, successes):
        status = OverdueStatus(checked_through=checks.through)
    remembered = wanted_runs.to_remember(trigger.spec, checks.through, successes)
    return status.but(checked_through=checks.through, successes=remembered)


def _is_over(trigger: Trigger, status: OverdueStatus, checks: Checks, successes: Successes) -> bool:
    if status.missed is None:
        return False
    if any(time > status.missed for time in successes.get(wanted_runs.digest_at(trigger.spec, status.missed), ())):
        return True
    # The data of the missed day may never come. But someone must have been told of it first.
    return checks.last_met is not None and checks.last_met > status.missed and not status.alert_owed


def alert_run(trigger: Trigger, pipeline: Pipeline, deadline: datetime, late: Lateness) -> Json:
    """The alert Pipeline gets those of ALERT_PARAMETERS and of the wanted values that it declares."""
    facts = (trigger.name, format_time(deadline), ",".join(late.missing), late.message)
    offered = {name: value or "" for name, value in wanted_runs.values_at(trigger.spec, deadline).items()}
    offered |= zip(ALERT_PARAMETERS, facts, strict=True)
    values = {param.name: offered[param.name] for param in pipeline.spec.parameters if param.name in offered}
    cause = TriggerRef.model_validate({"kind": trigger.kind.name, "name": trigger.name})
    name = names.timed_run(f"{trigger.name}-overdue", identity_of(trigger), deadline, "overdue")
    return run_manifest(pipeline, name, values, Event(trigger=cause, time=deadline, overdue=late))
