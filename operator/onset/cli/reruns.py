"""Which Runs are worth running again, and what to do about those that aren't."""

import json
from collections.abc import Sequence

from onset.api import labels
from onset.api.kinds import Run
from onset.api.run import Phase
from onset.api.scalars import format_time
from onset.cli.target import Target
from onset.rules.runs import event_time

_FILES_SHOWN = 20


def still_failed(runs: Sequence[Run]) -> list[Run]:
    """Of one Pipeline's Runs, the last failure of each event that has neither succeeded since nor is under way."""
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
        is_seen_to = any(not run.status.finished for run in tries) or any(
            run.status.phase is Phase.SUCCEEDED for run in later
        )
        was_handed_on = successor and (
            successor not in present or phases[successor] not in (Phase.STOPPED, Phase.SKIPPED)
        )
        if not is_seen_to and not was_handed_on:
            chosen.append(last)
    return sorted(chosen, key=event_time)


def _identity(run: Run) -> str:
    event = run.spec.event
    # Runs made by hand have no time of their own, so the same parameters are the same work.
    cause = event.to_json() if event.trigger else {}
    return json.dumps([cause, run.spec.parameters], sort_keys=True)


def obstacle(run: Run, target: Target) -> str | None:
    """Why the same event and parameters can't help, and what can."""
    if not run.status.finished:
        return f"Run {run.name} hasn't ended. Wait for it, or stop it first: {target.onset('stop', run.name)}"
    if run.status.reason == "FileChanged":
        return (
            f"Run {run.name} is for a version of its file that is gone. To use what is there now: {anew(run, target)}"
        )
    if run.spec.event.errors:
        return (
            f"Run {run.name} would fail again: {'; '.join(run.spec.event.errors)}. "
            f"Mend the trigger's parameters, or add -p NAME=VALUE, and run: {anew(run, target)}"
        )
    return None


def anew(run: Run, target: Target) -> str:
    """The command that makes the Run afresh from its trigger as that is now."""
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
