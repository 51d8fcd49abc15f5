"""The operator's side of a Ledger, with every step stored and read back."""

from onset.api import kinds
from onset.api.ledger import TriggerLedger
from onset.rules.triggers import dispatch
from tests.builders import at, ledger, pipeline, stored

TARGET = pipeline()


class Desk:
    def __init__(self, arrival_source, state=None):
        self.arrival_source = arrival_source
        self.ledger = state or ledger()
        self.dispatches = []

    def add(self, *arrivals):
        self.ledger = self.ledger.but(waiting=[*self.ledger.waiting, *arrivals])

    def advance(self, *arrivals, now="10:00", room=200, **options):
        """The Runs that one step makes."""
        now = at(now) if isinstance(now, str) else now
        self.add(*arrivals)
        self.step = dispatch.advance(self.ledger, self.arrival_source, room, now, **options)
        state = TriggerLedger.model_validate(self.step.ledger.to_json())
        self.dispatches += state.outbox
        self.ledger = dispatch.delivered(state, now)
        return [
            stored(kinds.RUN, run)
            for each in state.outbox
            for run in dispatch.runs_of(each, self.arrival_source, TARGET)
        ]

    def joins(self):
        return dispatch.join_statuses(self.step.grouping, self.arrival_source)
