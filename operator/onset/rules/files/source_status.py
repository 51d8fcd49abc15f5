"""What a FileTrigger's status says about its sources."""

from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta

from onset.api.filetrigger import Source, SourceStatus
from onset.api.kinds import Run
from onset.api.ledger import TriggerLedger
from onset.api.report import SourceState
from onset.api.scalars import format_duration
from onset.rules.files.coverage import accepted_sources
from onset.rules.files.file_arrivals import FileArrivals
from onset.rules.files.receiving import arrivals_of
from onset.rules.files.sensors import source_states, unacknowledged
from onset.rules.runs import failures
from onset.text import plural, quoted


def source_statuses(
    names: Sequence[str], states: Mapping[str, SourceState], waiting: Mapping[str, int]
) -> list[SourceStatus]:
    statuses = []
    for name in names:
        state = states.get(name) or SourceState()
        summary = state.summary
        statuses.append(
            SourceStatus(
                name=name,
                matched=summary.matched,
                settling=summary.settling,
                waiting=waiting.get(name, 0),
                held_back=summary.held_back or None,
                passed_over=summary.passed_over or None,
                last_change_time=state.changed_at,
                last_time_shift=state.time_shift.noticed if state.time_shift else None,
                error=summary.error.message[:1000] if summary.error else None,
            )
        )
    return statuses


def new_time_shifts(ledger: TriggerLedger, arrivals: FileArrivals) -> list[str]:
    """A sentence for each shift that the trigger's status doesn't show yet."""
    shown = {source.name: source.last_time_shift for source in arrivals.trigger.status.sources or ()}
    sentences = []
    for name, state in source_states(ledger, arrivals.report).items():
        if name in shown and (shift := state.time_shift) and shift.noticed != shown[name]:
            amount = format_duration(timedelta(seconds=min(abs(shift.seconds), 10**6)))
            sentences.append(
                f"The store moved the times of {plural(shift.files, 'file')} in source {quoted(name)} "
                f"{'forward' if shift.seconds > 0 else 'back'} by {amount}. They have the same sizes, and don't fire"
            )
    return sentences


def sources_to_keep(arrivals: FileArrivals, ledger: TriggerLedger, runs: Callable[[], Sequence[Run]]) -> list[Source]:
    """Those that have files in the Report, in the Ledger, in an unfinished Run or in an open failure."""
    accepted = accepted_sources(arrivals.trigger)
    if ledger.pages or len(accepted) == len(arrivals.trigger.spec.sources):  # Reading every page would cost too much.
        return accepted
    reported = (arrival for batch in unacknowledged(ledger, arrivals.report) for arrival in arrivals_of(batch))
    dispatched = (arrival for dispatch in ledger.outbox for arrival in dispatch.arrivals)
    unfinished = (run for run in runs() if not run.status.finished or failures.is_unsettled(run))
    return arrivals.coverage.still_needed(
        (arrival for group in (reported, ledger.waiting, dispatched) for arrival in group),
        (file for run in unfinished for file in run.spec.event.files or ()),
    )
