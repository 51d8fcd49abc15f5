"""The operator's side of a Ledger, with every step stored and read back."""

import sys

from onset.api import kinds
from onset.api.ledger import TriggerLedger
from onset.rules.files import configuring
from onset.rules.times import window_of
from onset.rules.triggers import dispatch, waiting
from onset.rules.triggers.incomplete_sets import incomplete_sets
from tests.builders import at, ledger, pipeline, stored

TARGET = pipeline()


def calls_of(action):
    events = []
    sys.setprofile(lambda _frame, event, _argument: events.append(event))
    try:
        action()
    finally:
        sys.setprofile(None)
    return sum(event.endswith("call") for event in events)


def configured(files, state=None, now="10:00", waits=()):
    """The Ledger with what the operator asks of the sensors."""
    window = window_of(files.trigger.spec)
    state = configuring.with_config(state or ledger(), files, window, at(now))
    return configuring.with_requests(state, files, waits, window, at(now))


class Desk:
    def __init__(self, arrival_source, state=None):
        self.arrival_source = arrival_source
        self.ledger = state or ledger()
        self.dispatches = []
        self.pages = {}
        self.restart()

    def restart(self):
        self._index = self._version = None

    @property
    def index(self):
        if self._version != self.arrival_source.version:
            self._index, self._version = waiting.new_index(self.arrival_source), self.arrival_source.version
        self._index.classify = waiting.classifier(self.arrival_source)
        for name in self._index.lacks(self.ledger):
            self._index.add(name, self.pages[name])
        return self._index

    def add(self, *arrivals):
        self.ledger = self.ledger.but(waiting=[*self.ledger.waiting, *arrivals])

    def store(self, state):
        state, new_pages = waiting.repacked(
            state, "ledger", self.index, forms_sets=self.arrival_source.trigger.spec.forms_sets
        )
        self.pages |= {page.name: page.text for page in new_pages}
        self.ledger = TriggerLedger.model_validate(state.to_json())

    def advance(self, *arrivals, now="10:00", room=200, **options):
        """The Runs that one step makes."""
        now = at(now) if isinstance(now, str) else now
        self.add(*arrivals)
        self.step = waiting.advance(self.ledger, self.index, self.arrival_source, room, now, **options)
        self.store(self.step.ledger)
        outbox = self.ledger.outbox
        self.dispatches += outbox
        self.ledger = dispatch.delivered(self.ledger, now)
        return [
            stored(kinds.RUN, run) for each in outbox for run in dispatch.runs_of(each, self.arrival_source, TARGET)
        ]

    def drain(self, *arrivals, **options):
        """The Runs of as many steps as change the Ledger."""
        self.add(*arrivals)
        runs = []
        for _ in range(1000):
            before = self.ledger
            runs += self.advance(**options)
            if self.ledger == before:
                return runs
        raise AssertionError("the Ledger never comes to rest")

    def waiting(self):
        """The arrivals in the pages and in the Ledger itself."""
        index = self.index
        index.follow(self.ledger)
        return [*index.read([slot for slots in index.sets.values() for slot in slots]), *self.ledger.waiting]

    def counts(self):
        return +waiting.Usage(self.ledger, self.index).counts

    def incomplete(self):
        return incomplete_sets(self.ledger, self.index, self.arrival_source)[0]

    def joins(self):
        return incomplete_sets(self.ledger, self.index, self.arrival_source)[1]

    @property
    def size(self):
        return len(self.ledger.model_dump_json(by_alias=True, exclude_none=True))
