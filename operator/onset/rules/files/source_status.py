"""What a FileTrigger's status says about its sources."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta

from onset.api.filetrigger import FileTriggerStatus, Source, SourceStatus
from onset.api.kinds import Run
from onset.api.ledger import TriggerLedger
from onset.api.report import SourceState
from onset.api.scalars import format_duration
from onset.rules.files.batches import Batches
from onset.rules.files.coverage import accepted_sources
from onset.rules.files.file_arrivals import FileArrivals
from onset.rules.files.receiving import arrivals_of
from onset.rules.files.sensors import source_states, unacknowledged
from onset.rules.runs import failures
from onset.rules.triggers.pages import PageIndex
from onset.rules.triggers.selection import fresh_sets
from onset.text import plural, quoted

_PATH_LENGTH = 1024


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
                awaiting_marker=summary.awaiting_marker,
                awaiting_marker_paths=[path[:_PATH_LENGTH] for path in summary.awaiting_marker_paths or ()] or None,
                marker_not_found=state.marker_not_found and state.marker_not_found[:_PATH_LENGTH],
                marker_request=state.answered and state.answered.isoformat(),
                last_change_time=state.changed_at,
                last_time_shift=state.time_shift.noticed if state.time_shift else None,
                error=summary.error.message[:1000] if summary.error else None,
            )
        )
    return statuses


def with_batches(
    status: FileTriggerStatus, batches: Batches | None, ledger: TriggerLedger, index: PageIndex, now: datetime
) -> tuple[FileTriggerStatus, datetime | None]:
    """Also returns when the next batch will have waited for `maxWait`."""
    if batches is None or not (sets := fresh_sets(ledger, index)):
        return status.but(batches=None, open_batches=None), None
    return status.but(batches=batches.statuses(sets), open_batches=len(sets)), batches.next_deadline(sets, now)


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
