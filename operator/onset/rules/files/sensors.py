"""A Connection's sensor: the objects that make it, and when its pod should exist."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime

from onset.api.base import Json
from onset.api.kinds import Connection, Ledger
from onset.api.ledger import Rest, SensorConfig, SourceConfig, SourceState, TriggerLedger
from onset.rules import names
from onset.rules.manifests import pods


@dataclass(frozen=True)
class PolledSource:
    """One source that a Connection's sensor is to poll."""

    ledger: Ledger
    source: str
    orders: SensorConfig
    watch: SourceConfig
    memory: SourceState

    @property
    def key(self) -> str:
        return f"{self.ledger.uid}/{self.source}"

    @property
    def subject(self) -> str:
        """For the log."""
        return f"FileTrigger {self.ledger.namespace}/{self.ledger.owner and self.ledger.owner.name}"

    @property
    def state(self) -> TriggerLedger:
        assert self.ledger.spec.trigger is not None
        return self.ledger.spec.trigger

    @property
    def is_new_scope(self) -> bool:
        return self.memory.listed is None or self.memory.listed.epoch != self.watch.epoch

    @property
    def relist_request(self) -> int | None:
        """The sequence number of the operator's request for a listing, until a listing has met it."""
        requested = (self.state.relist or {}).get(self.source, 0)
        return requested if requested > (self.memory.sequence or 0) else None


def is_closed(polled: PolledSource) -> bool:
    """Whether the trigger has ended, and the source has been listed a last time."""
    return polled.orders.end is not None and polled.memory.closed_at == polled.orders.end


def sources_to_poll(ledgers: Iterable[Ledger], connection: str) -> list[PolledSource]:
    polled_sources = []
    for ledger in ledgers:
        state = ledger.spec.trigger if ledger.readable else None
        if state and state.orders and state.orders.active and ledger.owner:
            polled_sources += [
                PolledSource(ledger, source, state.orders, watch, state.memories[source])
                for source, watch in state.orders.watches.items()
                if watch.scope.connection == connection and source in state.memories
            ]
    return [polled for polled in polled_sources if not is_closed(polled)]


def config_digest(polled_sources: Sequence[PolledSource], store: Json) -> str:
    """A rest ends when this changes."""
    orders = {polled.ledger.uid: polled.orders.to_json() for polled in polled_sources}
    requests = {
        polled.key: sequence
        for polled in polled_sources
        if (sequence := (polled.state.relist or {}).get(polled.source))
    }
    return names.digest(store, orders | requests)


def may_rest(polled_sources: Sequence[PolledSource]) -> bool:
    return all(polled.orders.poll.mode == "Reschedule" for polled in polled_sources)


def resting_until(
    connection: Connection, polled_sources: Sequence[PolledSource], rest: Rest | None, now: datetime
) -> datetime | None:
    if not rest or now >= rest.until or not may_rest(polled_sources):
        return None
    return rest.until if rest.orders == config_digest(polled_sources, pods.store_settings(connection.spec)) else None
