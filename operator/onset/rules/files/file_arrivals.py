"""What a FileTrigger makes of the files that wait in its Ledger."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from onset.api.connection import ConnectionSpec
from onset.api.kinds import FileTrigger
from onset.api.ledger import Arrival, TriggerLedger
from onset.api.report import ReportSpec
from onset.api.run import EventFile
from onset.api.stored import FORMAT
from onset.api.trigger import Match
from onset.rules.files import handover
from onset.rules.files.coverage import Coverage
from onset.rules.files.restored_files import RestoredFiles
from onset.rules.files.sensors import source_states
from onset.rules.files.sources import BoundSource
from onset.rules.triggers import join
from onset.rules.triggers.values import file_values

_NO_REPORT = ReportSpec(format=FORMAT)
_NOTHING_RESTORED = RestoredFiles()


class FileArrivals:
    keeps_newest = False

    def __init__(
        self,
        trigger: FileTrigger,
        connections: Mapping[str, ConnectionSpec],
        report: ReportSpec = _NO_REPORT,
        restored: RestoredFiles = _NOTHING_RESTORED,
    ) -> None:
        self._restored = restored
        self.trigger = trigger
        self.report = report
        self.source_names = [source.name for source in trigger.spec.sources]
        self.key_names = trigger.spec.join.key if trigger.spec.join else []
        self.bound = {
            source.name: BoundSource(source, connections[source.connection])
            for source in trigger.spec.sources
            if source.connection in connections
        }
        self.coverage = Coverage(trigger, connections)
        self.version = (trigger.uid, trigger.generation, trigger.status.accepted_sources, dict(connections))

    def needs_every_file(self, bound: BoundSource) -> bool:
        """Whether one deleted file would fail the download of a whole set."""
        return not self.trigger.spec.per_file and bound.grant.download

    def after_restore(self, ledger: TriggerLedger, arrival: Arrival) -> Arrival | None:
        if arrival.reused or not self._restored.has_run(ledger, arrival):
            return arrival
        bound = self.bound.get(arrival.source)
        return arrival.but(reused=True) if bound and bound.source.reuse else None

    def claim(self, arrival: Arrival) -> Arrival | None:
        if arrival.file is None or arrival.upstream:
            return None
        if (bound := self.coverage.source_of_arrival(arrival)) is None:
            # It waits for its Connection to come back.
            return arrival if self.coverage.missing_connection(arrival.source) else None
        name = bound.source.name
        has_no_partners = self.trigger.spec.match is Match.ALL and name not in self.source_names
        if has_no_partners or (arrival.gone and self.needs_every_file(bound)):
            return None
        return arrival if name == arrival.source else arrival.but(source=name)

    def group(self, ledger: TriggerLedger, backlogged: join.Backlogged, now: datetime) -> join.Grouping:
        spec = self.trigger.spec
        if spec.match is Match.ANY:
            return join.singly(ledger.waiting) if spec.run_per == "File" else join.by_poll(ledger.waiting)
        if len(self.bound) < len(spec.sources):
            return join.Grouping()
        states, listings = source_states(ledger, self.report), handover.Listings.of(ledger, self.report)
        held_back = {name for name in self.source_names if name in states and states[name].summary.held_back}

        def wait_for(key: join.Key, arrivals: Sequence[Arrival], completed: datetime) -> join.Wait:
            return handover.wait_for(listings, dict(zip(self.key_names, key, strict=True)), arrivals, completed)

        rules = join.JoinRules(
            self.source_names,
            self.key_of,
            spec.join.within if spec.join else None,
            reuse=frozenset(source.name for source in spec.sources if source.reuse),
            backlogged=lambda key: held_back | listings.full | backlogged.get(key, frozenset()),
            wait_for=wait_for,
        )
        return join.join(ledger.waiting, rules, now)

    def key_of(self, arrival: Arrival) -> join.Key | None:
        names = self.key_names
        bound = self.coverage.source_of_arrival(arrival) if names else None
        groups = bound.matcher.groups(arrival.file.path) if bound and arrival.file else {}
        return tuple(groups[name] for name in names) if all(name in groups for name in names) else None

    def describe(self, arrival: Arrival) -> EventFile | None:
        bound, file = self.coverage.source_of_arrival(arrival), arrival.file
        return bound.describe(file.path, file.size, file.modified, file.version) if bound and file else None

    def offer(self, arrival: Arrival) -> Mapping[str, str]:
        bound, file = self.coverage.source_of_arrival(arrival), self.describe(arrival)
        return file_values(file, http=bound.store.paths_are_urls) if bound and file else {}
