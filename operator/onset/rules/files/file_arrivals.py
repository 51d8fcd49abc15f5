"""A FileTrigger's side of its Ledger: the orders for the sensors, and the meaning of what they report."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from onset.api import labels
from onset.api.connection import ConnectionSpec
from onset.api.filetrigger import Source, SourceStatus
from onset.api.kinds import FileTrigger, Run
from onset.api.ledger import Arrival, SensorConfig, SourceConfig, SourceState, TriggerLedger
from onset.api.run import EventFile
from onset.api.trigger import Match
from onset.rules.files import handover
from onset.rules.files.coverage import Coverage
from onset.rules.files.sources import BoundSource
from onset.rules.instants import latest
from onset.rules.runs import failures
from onset.rules.times import Window
from onset.rules.triggers import join
from onset.rules.triggers.dispatch import WAITING_BYTES
from onset.rules.triggers.values import file_values

# Each Run rewrites the Ledger, so a Run for each file wants it small. Sets want as much in it as fits.
_QUOTA_FOR_SINGLE_FILES = 500
_QUOTA_FOR_SETS = 10_000
_RETIRED_MEMORIES = 20


class FileArrivals:
    def __init__(self, trigger: FileTrigger, connections: Mapping[str, ConnectionSpec]) -> None:
        self.trigger = trigger
        self.source_names = [source.name for source in trigger.spec.sources]
        self.key_names = trigger.spec.join.key if trigger.spec.join else []
        self.bound = {
            source.name: BoundSource(source, connections[source.connection])
            for source in trigger.spec.sources
            if source.connection in connections
        }
        self.coverage = Coverage(trigger, connections)

    def claim(self, arrival: Arrival) -> Arrival | None:
        if arrival.file is None or arrival.upstream:
            return None
        if (bound := self.coverage.source_of_arrival(arrival)) is None:
            # It waits for its Connection to come back.
            return arrival if self.coverage.missing_connection(arrival.source) else None
        name, spec = bound.source.name, self.trigger.spec
        would_fail_its_set = arrival.gone and not spec.per_file and bound.grant.download
        if would_fail_its_set or (spec.match is Match.ALL and name not in self.source_names):
            return None
        return arrival if name == arrival.source else arrival.but(source=name)

    def group(self, ledger: TriggerLedger, now: datetime) -> join.Grouping:
        spec = self.trigger.spec
        if spec.match is Match.ANY:
            return join.singly(ledger.waiting) if spec.run_per == "File" else join.by_poll(ledger.waiting)
        if len(self.bound) < len(spec.sources):
            return join.Grouping()
        reports = {name: ledger.memories[name].report for name in self.source_names if name in ledger.memories}

        def wait_for(key: join.Key, arrivals: Sequence[Arrival], completed: datetime) -> join.Wait:
            return handover.wait_for(ledger, dict(zip(self.key_names, key, strict=True)), arrivals, completed)

        rules = join.JoinRules(
            self.source_names,
            self.key_of,
            spec.join.within if spec.join else None,
            reuse=frozenset(source.name for source in spec.sources if source.reuse),
            backlogged=frozenset(name for name, report in reports.items() if report.held_back),
            wait_for=wait_for,
        )
        return join.join(ledger.waiting, rules, now)

    def waits(self, ledger: TriggerLedger, now: datetime) -> list[join.Wait]:
        """What the complete sets wait for."""
        if self.trigger.spec.match is Match.ANY:
            return []
        claimed = [arrival for arrival in map(self.claim, ledger.waiting) if arrival]
        return self.group(ledger.but(waiting=claimed), now).waits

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


def sources_to_keep(arrival_source: FileArrivals, ledger: TriggerLedger, runs: Sequence[Run]) -> list[Source]:
    """Those that have files in the Ledger, in an unfinished Run, or in an open failure."""
    arrivals = [*ledger.waiting, *(arrival for dispatch in ledger.outbox for arrival in dispatch.arrivals)]
    unfinished = (run for run in runs if not run.status.finished or failures.is_unsettled(run))
    return arrival_source.coverage.still_needed(
        arrivals, (file for run in unfinished for file in run.spec.event.files or ())
    )


def times_out_at(trigger: FileTrigger, ledger: TriggerLedger, window: Window) -> datetime | None:
    if trigger.spec.poll.timeout is None or ledger.orders is None:
        return None
    since = latest(ledger.orders.awake_since, ledger.last_run_time, window.start)
    return since + trigger.spec.poll.timeout if since else None


def with_sensor_config(
    ledger: TriggerLedger, arrival_source: FileArrivals, window: Window, now: datetime
) -> TriggerLedger:
    """The Ledger with orders that match the trigger's spec, a memory for each source, and requests to list again."""
    trigger, before = arrival_source.trigger, ledger.orders
    spec = trigger.spec
    old = before.watches if before else {}
    scopes = {name: bound.scope for name, bound in arrival_source.bound.items()}
    changed = {name for name, scope in scopes.items() if name not in old or old[name].scope != scope}
    epoch = (before.epoch if before else 0) + bool(changed)
    watches = {
        name: SourceConfig(
            scope=scopes[name],
            epoch=epoch if name in changed else old[name].epoch,
            changes=bound.source.changes,
            settle=bound.settle,
        )
        for name, bound in arrival_source.bound.items()
    }
    # A Connection that is gone for a while is no edit.
    watches |= {name: old[name] for name in arrival_source.source_names if name in old and name not in watches}
    request = trigger.annotations.get(labels.POLL_REQUESTED)
    request = request and request[:64]
    undisturbed = before is not None and (before.generation, before.poll_request) == (trigger.generation, request)
    orders = SensorConfig(
        watches=watches,
        epoch=epoch,
        poll=spec.poll,
        active=not spec.suspend and (window.start is None or now >= window.start),
        existing_before=(window.start or ledger.born) if spec.existing_files == "Ignore" else None,
        end=window.end,
        quota_files=_QUOTA_FOR_SINGLE_FILES if spec.per_file else _QUOTA_FOR_SETS,
        quota_bytes=WAITING_BYTES // len(spec.sources),
        generation=trigger.generation,
        poll_request=request,
        awake_since=before.awake_since if before and undisturbed else now.replace(microsecond=0),
        join_key=arrival_source.key_names if spec.match is Match.ALL else None,
    )
    rank = max((memory.rank + 1 for memory in ledger.memories.values()), default=0)
    memories = {name: SourceState(rank=rank) for name in arrival_source.source_names} | ledger.memories
    ledger = ledger.but(orders=orders, memories=_without_oldest_retired(memories, arrival_source.source_names))
    waits = arrival_source.waits(ledger, now)
    ledger = handover.with_requests(ledger, waits)
    deadline = times_out_at(trigger, ledger, window)
    backlog = ledger.outbox or any(each.report.held_back for name, each in ledger.memories.items() if name in watches)
    if (deadline and now >= deadline and not backlog and not waits) or has_ended(ledger):
        ledger = ledger.but(orders=orders.but(active=False))
    return ledger


def has_ended(ledger: TriggerLedger) -> bool:
    orders = ledger.orders
    if orders is None or orders.end is None or not orders.watches:
        return False
    return all(ledger.memories[name].closed_at == orders.end for name in orders.watches)


def _without_oldest_retired(memories: dict[str, SourceState], current: Sequence[str]) -> dict[str, SourceState]:
    retired = sorted((name for name in memories if name not in current), key=lambda name: memories[name].rank)
    return {name: memory for name, memory in memories.items() if name not in retired[:-_RETIRED_MEMORIES]}


def ledger_labels(ledger: TriggerLedger) -> dict[str, str]:
    watches = ledger.orders.watches.values() if ledger.orders else ()
    return {labels.watched_by(watch.scope.connection): "" for watch in watches}


def source_statuses(ledger: TriggerLedger, names: Sequence[str]) -> list[SourceStatus]:
    statuses = []
    for name in names:
        memory = ledger.memories.get(name) or SourceState(rank=0)
        report = memory.report
        statuses.append(
            SourceStatus(
                name=name,
                matched=report.matched,
                settling=report.settling,
                waiting=sum(arrival.source == name and not arrival.reused for arrival in ledger.waiting),
                held_back=report.held_back or None,
                passed_over=report.passed_over or None,
                last_change_time=memory.changed_at,
                error=report.fault.message if report.fault else None,
            )
        )
    return statuses
