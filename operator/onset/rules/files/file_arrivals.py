"""What a FileTrigger makes of the files that wait in its Ledger."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from onset.api import limits
from onset.api.connection import ConnectionSpec
from onset.api.kinds import FileTrigger
from onset.api.ledger import Arrival, TriggerLedger
from onset.api.report import ReportSpec
from onset.api.requests import SetAction
from onset.api.run import EventFile
from onset.api.stored import FORMAT
from onset.api.trigger import Match
from onset.rules.files import handover
from onset.rules.files.batches import Batches
from onset.rules.files.coverage import Coverage
from onset.rules.files.restored_files import RestoredFiles
from onset.rules.files.sensors import source_states
from onset.rules.files.sources import BoundSource
from onset.rules.triggers import join, set_requests
from onset.rules.triggers.dispatch import BatchTest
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
        self.key_names = trigger.spec.key_names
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
        if batches := self.batches(ledger):
            return self._in_batches(batches, ledger, backlogged, now)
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
            requested=set_requests.asked_of(ledger, self.trigger),
        )
        return join.join(ledger.waiting, rules, now)

    def batches(self, ledger: TriggerLedger) -> Batches | None:
        policy = self.trigger.spec.batch
        return Batches(policy, handover.Listings.of(ledger, self.report)) if policy else None

    def end_of_batches(self, ledger: TriggerLedger) -> BatchTest | None:
        return batches.is_over if (batches := self.batches(ledger)) else None

    def _in_batches(
        self, batches: Batches, ledger: TriggerLedger, backlogged: join.Backlogged, now: datetime
    ) -> join.Grouping:
        grouping = join.Grouping(spent=[arrival for arrival in ledger.waiting if arrival.reused])
        fresh = sorted((arrival for arrival in ledger.waiting if not arrival.reused), key=lambda each: each.noticed)
        for key, arrivals in join.partition(fresh, self.key_of).items():
            if key is None:  # Each goes into a Run that fails, and says why.
                grouping.ready += join.singly(arrivals).ready
                continue
            request = set_requests.request_for(ledger, self.trigger, key, arrivals[0].noticed, is_complete=False)
            if request and request.action is SetAction.DISMISS:
                grouping.dismissed += [arrival for arrival in arrivals if arrival.noticed <= request.time]
            else:
                grouping.ready += batches.ready(key, arrivals, now, must_end=bool(request), has_more=key in backlogged)
        return grouping

    def key_of(self, arrival: Arrival) -> join.Key | None:
        names = self.key_names
        bound = self.coverage.source_of_arrival(arrival) if names else None
        groups = bound.matcher.groups(arrival.file.path) if bound and arrival.file else {}
        return tuple(groups[name] for name in names) if all(name in groups for name in names) else None

    def describe(self, arrival: Arrival) -> EventFile | None:
        bound, file = self.coverage.source_of_arrival(arrival), arrival.file
        if not (bound and file):
            return None
        entry = bound.describe(file.path, file.size, file.modified, file.version)
        if (covered := file.covered) is None:
            return entry
        count = covered.too_many or len(covered.files)
        return entry.but(marker=True, covered=count, too_large=True if covered.too_many else None)

    def covered_by(self, arrival: Arrival) -> list[EventFile]:
        if not (arrival.file and arrival.file.covered):
            return []
        if bound := self.coverage.source_of_arrival(arrival):
            return [bound.describe(*file).but(groups=None) for file in arrival.file.covered.files]
        return [
            EventFile(source=arrival.source, path=path, version=version[: limits.VERSION_LENGTH])
            for path, _, _, version in arrival.file.covered.files
        ]

    def offer(self, arrival: Arrival) -> Mapping[str, str]:
        bound, file = self.coverage.source_of_arrival(arrival), self.describe(arrival)
        return file_values(file, http=bound.store.paths_are_urls) if bound and file else {}
