"""Under match: All, whether a complete set of files must still wait before a Run gets it.

Each source is listed on its own, so a marker file can be noticed before the data that was written ahead of it. A set
therefore waits until none of its files is settling, and every source has been listed since the others' last arrival.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from onset.api.ledger import Arrival, TriggerLedger
from onset.api.report import SETTLING_KEYS, ListingSummary, ReportSpec, SettlingKey, SourceState
from onset.api.sensor_config import SensorConfig
from onset.rules.files.sensors import source_states, unacknowledged
from onset.rules.triggers.join import Wait

PATIENCE = timedelta(minutes=5)
"""After a set has been complete for this long, a source that keeps delivering can't hold it with further files."""

_VALUE_LENGTH = 64


@dataclass(frozen=True)
class Listings:
    """How far the sensors have come."""

    config: SensorConfig | None
    states: Mapping[str, SourceState]
    full: frozenset[str] = frozenset()
    """The sources whose reported files the Ledger has no room for."""

    @classmethod
    def of(cls, ledger: TriggerLedger, report: ReportSpec) -> "Listings":
        full = frozenset(batch.source for batch in unacknowledged(ledger, report))
        return cls(ledger.config, source_states(ledger, report), full)


def wait_for(listings: Listings, key: Mapping[str, str], arrivals: Sequence[Arrival], completed: datetime) -> Wait:
    """What the set of these arrivals still waits for."""
    wait, config = Wait(key), listings.config
    if config is None:
        return wait
    cutoff = completed + PATIENCE
    last_arrivals = _last_arrivals(arrivals, cutoff)
    still_delivering = {arrival.source for arrival in arrivals if arrival.noticed > cutoff}
    for source, source_config in config.sources.items():
        state = listings.states.get(source) or SourceState()
        # A full source can add nothing until a set leaves. Its other files follow in later Runs.
        if source in listings.full or (config.end and state.closed_at == config.end):
            continue
        since = settling_since(state.summary, key, completed)
        has_more_to_report = state.summary.held_back and (state.changed_at or completed) <= cutoff
        if has_more_to_report or (since and (since <= cutoff or source not in still_delivering)):
            wait.settling.append(source)
        # A source's own arrivals need no further listing: the listing that found them counts.
        needed = max((sequence for other, sequence in last_arrivals.items() if other != source), default=0)
        if (state.sequence or 0) < needed or state.listed is None or state.listed.epoch != source_config.epoch:
            wait.listings[source] = needed
    return wait


def _last_arrivals(arrivals: Sequence[Arrival], cutoff: datetime) -> dict[str, int]:
    """Each source's highest sequence number, counting only its first arrival after the cutoff."""
    last: dict[str, int] = {}
    past_cutoff = set()
    for arrival in sorted(arrivals, key=lambda arrival: arrival.sequence or 0):
        if arrival.source not in past_cutoff:
            last[arrival.source] = arrival.sequence or 0
        if arrival.noticed > cutoff:
            past_cutoff.add(arrival.source)
    return last


def settling_since(summary: ListingSummary, key: Mapping[str, str], default: datetime) -> datetime | None:
    """When the oldest file that is settling for this key was first seen. `default` is for a report without keys."""
    if summary.settling_keys is None:
        return default if summary.settling else None
    # After an edit of join.key, the report has other names until the next listing. Those may match any key.
    times = (
        settling.since
        for settling in summary.settling_keys
        if all(name not in key or key[name][:_VALUE_LENGTH] == value for name, value in settling.key.items())
    )
    return min(times, default=None)


def settling_keys(
    names: Sequence[str], files: Iterable[tuple[Mapping[str, str], datetime]], *, partial: bool
) -> list[SettlingKey]:
    """For the report. `files` has each settling file's regex groups and when it was first seen, or only some files."""
    oldest: dict[tuple[str, ...], datetime] = {}
    for groups, since in files:
        if all(name in groups for name in names):
            values = tuple(groups[name][:_VALUE_LENGTH] for name in names)
            oldest[values] = min(since, oldest.get(values, since))
    if oldest and (partial or len(oldest) > SETTLING_KEYS):
        return [SettlingKey(key={}, since=min(oldest.values()))]
    return [SettlingKey(key=dict(zip(names, values, strict=True)), since=oldest[values]) for values in sorted(oldest)]


def with_requests(ledger: TriggerLedger, waits: Iterable[Wait]) -> TriggerLedger:
    """The Ledger with requests for the listings that these sets wait for."""
    # A request stays after it is met, because removing it would wake a resting sensor.
    sources = ledger.config.sources if ledger.config else {}
    requests = {source: sequence for source, sequence in (ledger.relist or {}).items() if source in sources}
    for wait in waits:
        if wait.settling:
            continue  # The settling files will arrive later, and then need listings of their own.
        for source, sequence in wait.listings.items():
            requests[source] = max(sequence, requests.get(source, 0))
    return ledger.but(relist=requests or None)
