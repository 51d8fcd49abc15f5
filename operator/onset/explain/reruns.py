"""Which Runs are worth running again, and what to do about those that aren't."""

import json
from collections.abc import Sequence

from onset.api import kinds, labels
from onset.api.kinds import Run, Trigger
from onset.api.reasons import Reason
from onset.api.run import Phase
from onset.api.scalars import format_time
from onset.explain.snapshot import Snapshot
from onset.explain.target import Target
from onset.rules.runs import failures
from onset.rules.runs.properties import event_time
from onset.rules.triggers import refit

_FILES_SHOWN = 20


def still_failed(seen: Snapshot, pipeline: str) -> list[Run]:
    """The Pipeline's open failures that need a rerun, and its other failed Runs that no later Run has redone."""
    open_failures, chosen = seen.open_failures_of(pipeline), []
    for cause in dict.fromkeys(map(seen.cause_of, open_failures)):
        runs = [run for run in seen.of(kinds.RUN).values() if seen.cause_of(run) == cause]
        chosen += failures.worth_rerunning(runs, seen.trigger_of(runs[0]))
    others = [run for run in _last_failures(seen.runs_of(pipeline)) if not failures.is_failure(run)]
    return sorted([*set(chosen).intersection(open_failures), *others], key=lambda run: (event_time(run), run.name))


def _last_failures(runs: Sequence[Run]) -> list[Run]:
    """The last failed Run of each event in one Pipeline, unless the event has since succeeded or is running."""
    present = {run.name for run in runs}
    by_event: dict[str, list[Run]] = {}
    for run in sorted(runs, key=lambda run: (run.created, labels.RERUN_AS not in run.annotations)):
        by_event.setdefault(_identity(run), []).append(run)
    phases = {run.name: run.status.phase for run in runs}
    chosen = []
    for tries in by_event.values():
        failures = [run for run in tries if run.status.phase is Phase.FAILED]
        if not failures:
            continue
        last, successor = failures[-1], failures[-1].annotations.get(labels.RERUN_AS)
        later = tries[tries.index(last) :]
        is_handled = any(not run.status.finished for run in tries) or any(
            run.status.phase is Phase.SUCCEEDED for run in later
        )
        was_handed_on = successor and (
            successor not in present or phases[successor] not in (Phase.STOPPED, Phase.SKIPPED)
        )
        if not is_handled and not was_handed_on:
            chosen.append(last)
    return chosen


def _identity(run: Run) -> str:
    event = run.spec.event
    # Runs made by hand have no time of their own, so the same parameters are the same work.
    cause = event.to_json() if event.trigger else {}
    return json.dumps([cause, run.spec.parameters], sort_keys=True)


def blocker(run: Run, trigger: Trigger | None, target: Target) -> str | None:
    """Why a rerun with the same event and parameters can't work, and what to do instead."""
    if not run.status.finished:
        return f"Run {run.name} hasn't ended. Wait for it, or stop it first: {target.onset('stop', run.name)}"
    if run.status.reason == Reason.MOVED:
        return f"Run {run.status.successor} has taken over the event of Run {run.name}. Rerun that one instead."
    dismiss = f". To dismiss it: {target.onset('dismiss', run.name)}" if failures.is_open(run) else ""
    if run.status.reason == Reason.FILE_CHANGED:
        gone = f"Run {run.name} is for a version of its file that is gone"
        return f"{gone}. To use the file as it is now: {run_from_trigger(run, target)}{dismiss}"
    if run.spec.event.errors and not refit.may_supply_values(run, trigger):
        errors = "; ".join(run.spec.event.errors)
        command = run_from_trigger(run, target)
        return f"Run {run.name} would fail again: {errors}. After you fix the trigger, run: {command}{dismiss}"
    return None


def run_from_trigger(run: Run, target: Target) -> str:
    """The command that creates the Run again from its trigger's current spec."""
    event = run.spec.event
    if event.trigger is None or event.overdue:
        return target.onset("run", run.spec.pipeline)
    words = ["run", "--trigger", f"{event.trigger.kind.lower()}/{event.trigger.name}"]
    if len(event.files or ()) > _FILES_SHOWN:
        words += ["--file", "PATH", "--file", "PATH..."]
    else:
        words += [word for file in event.files or () for word in ("--file", file.path)]
    words += [word for upstream in event.upstreams or () for word in ("--upstream", upstream.run)]
    return target.onset(*words, *([] if event.upstreams else ["--time", format_time(event_time(run))]))
