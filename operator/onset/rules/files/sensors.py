"""Which sources a Connection's sensor polls, and when its pod should exist."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from onset.api.base import Json
from onset.api.kinds import Connection, Ledger, Report
from onset.api.ledger import TriggerLedger
from onset.api.report import Batch, ReportSpec, Rest, SourceState
from onset.api.requests import MarkerRequest
from onset.api.sensor_config import Scope, SensorConfig, SourceConfig
from onset.rules import names
from onset.rules.manifests import pods


def source_states(ledger: TriggerLedger, report: ReportSpec) -> Mapping[str, SourceState]:
    return report.sources or ledger.inherited or {}


def unacknowledged(ledger: TriggerLedger, report: ReportSpec) -> list[Batch]:
    return [batch for batch in report.batches if batch.sequence > ledger.acknowledged.get(batch.source, 0)]


def sequence_of(ledger: TriggerLedger, report: ReportSpec) -> int:
    """The Ledger is ahead while the Report's watch lags, after the migration, and if a backup has an older Report."""
    return max(report.sequence, ledger.sequence)


@dataclass(frozen=True)
class PolledSource:
    """One source that a Connection's sensor is to poll."""

    ledger: Ledger
    report: Report
    source: str
    config: SensorConfig

    @property
    def key(self) -> str:
        return f"{self.ledger.uid}/{self.source}"

    @property
    def subject(self) -> str:
        """For the log."""
        return f"FileTrigger {self.ledger.namespace}/{names.trigger_of_ledger(self.ledger)[1]}"

    @property
    def trigger(self) -> TriggerLedger:
        assert self.ledger.spec.trigger is not None
        return self.ledger.spec.trigger

    @property
    def source_config(self) -> SourceConfig:
        return self.config.sources[self.source]

    @property
    def scope(self) -> Scope:
        return self.source_config.scope

    @property
    def states(self) -> Mapping[str, SourceState]:
        return source_states(self.trigger, self.report.spec)

    @property
    def state(self) -> SourceState:
        return self.states.get(self.source) or SourceState(rank=self.config.ranks.get(self.source, 0))

    @property
    def is_new_scope(self) -> bool:
        listed = self.state.listed
        return listed is None or listed.epoch != self.source_config.epoch

    @property
    def is_held(self) -> bool:
        """Whether the operator has yet to finish an edit, or to take in a restored Report."""
        return self.report.spec.epoch > self.config.epoch or not self.ledger.owns(self.report)

    @property
    def is_failing(self) -> bool:
        fault = self.state.summary.error
        return fault is not None and fault.fatal

    @property
    def is_closed(self) -> bool:
        """Whether the trigger has ended, and the source has been listed a last time."""
        return self.config.end is not None and self.state.closed_at == self.config.end

    @property
    def relist_request(self) -> int | None:
        """The sequence number of the operator's request for a listing, until a listing has met it."""
        requested = (self.trigger.relist or {}).get(self.source, 0)
        return requested if requested > (self.state.sequence or 0) else None

    def times_to_list(self, state: SourceState | None = None) -> frozenset[datetime]:
        """The operator's requests for a listing at a certain time, until `state`, or else the Report, has met them."""
        ledger, state = self.trigger, state or self.state
        taken_in_at = ledger.restored_report.taken_in_at if ledger.restored_report else None
        requests = (
            (ledger.list_at, state.listed_at),
            (taken_in_at, state.listed_at),
            (ledger.catch_up_to, state.complete_through),
        )
        return frozenset(wanted for wanted, reached in requests if wanted and (reached is None or reached < wanted))

    @property
    def marker_request(self) -> MarkerRequest | None:
        """Until it has been answered."""
        request, answered = self.config.marker_request, self.state.answered
        is_open = request and request.source == self.source and (answered is None or answered < request.time)
        return request if is_open else None


def sources_to_poll(
    ledgers: Iterable[Ledger], find_report: Callable[[str], Report | None], connection: str
) -> list[PolledSource]:
    polled_sources = []
    for ledger in ledgers:
        state = ledger.spec.trigger if ledger.readable else None
        report = find_report(state.report) if state and state.report else None
        if state and state.config and state.config.active and report and report.readable:
            polled_sources += [
                PolledSource(ledger, report, name, state.config)
                for name, source in state.config.sources.items()
                if source.scope.connection == connection
            ]
    return [polled for polled in polled_sources if not polled.is_closed]


def awaits_its_report(ledger: Ledger) -> bool:
    """Whether it is a Ledger of format 1 whose sources are about to be polled again."""
    state = ledger.spec.trigger if ledger.readable else None
    return bool(state and state.config and state.config.active and not state.report)


def config_digest(polled_sources: Sequence[PolledSource], store: Json) -> str:
    """A rest ends when this changes."""
    configs = {polled.ledger.uid: polled.config.to_json() for polled in polled_sources}
    requests = {
        polled.key: (
            (polled.trigger.relist or {}).get(polled.source),
            polled.trigger.list_at,
            polled.trigger.catch_up_to,
        )
        for polled in polled_sources
    }
    return names.digest(store, configs, requests)


def may_rest(polled_sources: Sequence[PolledSource]) -> bool:
    return all(polled.config.poll.mode == "Reschedule" for polled in polled_sources)


def resting_until(
    connection: Connection, polled_sources: Sequence[PolledSource], rest: Rest | None, now: datetime
) -> datetime | None:
    if not rest or now >= rest.until or not may_rest(polled_sources):
        return None
    return rest.until if rest.config == config_digest(polled_sources, pods.store_settings(connection.spec)) else None
