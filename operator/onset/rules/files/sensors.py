"""A Connection's sensor: the objects that make it, and when its pod should exist."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime

from onset.api.base import Json
from onset.api.kinds import Connection, Ledger
from onset.api.ledger import Memory, Orders, Rest, TriggerLedger, Watch
from onset.rules import names
from onset.rules.manifests import pods


@dataclass(frozen=True)
class Duty:
    """One source that a Connection's sensor is to poll."""

    ledger: Ledger
    source: str
    orders: Orders
    watch: Watch
    memory: Memory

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


def is_closed(duty: Duty) -> bool:
    """Whether the trigger has ended, and the source has been listed a last time."""
    return duty.orders.end is not None and duty.memory.closed_at == duty.orders.end


def duties_in(ledgers: Iterable[Ledger], connection: str) -> list[Duty]:
    duties = []
    for ledger in ledgers:
        state = ledger.spec.trigger if ledger.readable else None
        if state and state.orders and state.orders.active and ledger.owner:
            duties += [
                Duty(ledger, source, state.orders, watch, state.memories[source])
                for source, watch in state.orders.watches.items()
                if watch.scope.connection == connection and source in state.memories
            ]
    return [duty for duty in duties if not is_closed(duty)]


def orders_digest(duties: Sequence[Duty], store: Json) -> str:
    """A rest ends when this changes."""
    orders = {duty.ledger.uid: duty.orders.to_json() for duty in duties}
    requests = {duty.key: sequence for duty in duties if (sequence := (duty.state.relist or {}).get(duty.source))}
    return names.digest(store, orders | requests)


def may_rest(duties: Sequence[Duty]) -> bool:
    return all(duty.orders.poll.mode == "Reschedule" for duty in duties)


def resting_until(connection: Connection, duties: Sequence[Duty], rest: Rest | None, now: datetime) -> datetime | None:
    if not rest or now >= rest.until or not may_rest(duties):
        return None
    return rest.until if rest.orders == orders_digest(duties, pods.store_settings(connection.spec)) else None
