"""A sensor's write to a Report. It marks files as seen and hands them to the operator, both at once."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import islice

from onset.api.report import Batch, ReportSpec, SourceState
from onset.api.requests import MarkerRequest
from onset.rules.files import first_listing, seen
from onset.rules.files.markers import MarkerSets
from onset.rules.files.polling import AcceptedFiles
from onset.rules.files.sensors import PolledSource, sequence_of

_RETIRED_SOURCES = 20
# A backup may copy Ledgers before Reports. Its Report should still have what its Ledger hasn't acknowledged.
_KEEP_ACKNOWLEDGED = timedelta(minutes=10)
_ACKNOWLEDGED_BYTES = 128 * 1024


def batch_of(
    polled: PolledSource, state: SourceState, accepted: AcceptedFiles, most_losses: int, now: datetime
) -> Batch | None:
    """What the operator must hear of. It gets its sequence number when it is written."""
    files, changes = accepted.files, accepted.changes
    gone: list[str] = []
    hidden: list[str] = []
    if polled.source_config.report_losses:
        gone = list(islice((f"{key:x}" for key, value in changes.records() if value == seen.FORGOTTEN), most_losses))
        absent = (f"{key:x}" for key, value in changes.records() if seen.state_of(value) == seen.HIDDEN)
        hidden = list(islice(absent, most_losses - len(gone))) if state.unreadable else []
    if not (files or gone or hidden):
        return None
    return Batch(
        sequence=0,
        source=polled.source,
        connection=polled.scope.connection,
        revision=polled.state.revision + 1,
        noticed=now.replace(microsecond=0),
        files=files,
        covered=accepted.covered or None,
        gone=gone or None,
        hidden=hidden or None,
        unreadable=state.unreadable if hidden else None,
    )


def with_answer(
    state: SourceState, request: MarkerRequest | None, sets: MarkerSets | None, accepted: AcceptedFiles
) -> SourceState:
    """A request for a marker is answered in the write that reports its set, or that finds no such marker."""
    is_found = sets is not None and sets.requested_marker is not None
    if request is None or (is_found and request.path not in accepted.covered):
        return state
    return state.but(answered=request.time, marker_not_found=None if is_found else request.path)


def with_listing(
    report: ReportSpec, polled: PolledSource, state: SourceState, batch: Batch | None
) -> ReportSpec | None:
    """The Report with one source's new state, or None if the listing is out of date and must be done again."""
    current = replace(polled, report=replace(polled.report, parsed=report))
    if current.is_held or _revisions_compared_with(current) != _revisions_compared_with(polled):
        return None
    states = current.states
    sequence = sequence_of(polled.trigger, report) + (batch is not None)
    batches = _still_needed(report.batches, polled.trigger.acknowledged, state.changed_at)
    return report.but(
        sources=_without_oldest_retired({**states, polled.source: state}, polled.config.ranks),
        batches=[*batches, batch.but(sequence=sequence)] if batch else batches,
        sequence=sequence,
        epoch=polled.config.epoch,
    )


def _revisions_compared_with(polled: PolledSource) -> dict[str, int]:
    """Of the sources whose seen files decide what a listing finds, and that another write may have changed."""
    relatives = first_listing.relatives_of(polled).items()
    revisions = {name: each.revision for name, each in relatives if first_listing.may_still_report(polled, name)}
    return revisions | {polled.source: polled.state.revision}


def _still_needed(batches: Sequence[Batch], acknowledged: Mapping[str, int], now: datetime | None) -> list[Batch]:
    kept, room = [], _ACKNOWLEDGED_BYTES
    for batch in reversed(batches):
        if batch.sequence <= acknowledged.get(batch.source, 0):
            room -= len(batch.model_dump_json(exclude_none=True))
            if room < 0 or (now and now - batch.noticed > _KEEP_ACKNOWLEDGED):
                continue
        kept.append(batch)
    return kept[::-1]


def _without_oldest_retired(states: dict[str, SourceState], current: Mapping[str, int]) -> dict[str, SourceState]:
    retired = sorted((name for name in states if name not in current), key=lambda name: states[name].rank)
    return {name: state for name, state in states.items() if name not in retired[:-_RETIRED_SOURCES]}
