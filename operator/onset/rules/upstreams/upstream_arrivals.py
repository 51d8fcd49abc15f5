"""A PipelineTrigger's side of its Ledger: taking in the Runs that have ended."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from onset.api.kinds import PipelineTrigger, Run
from onset.api.ledger import Arrival, EndedRun, Span, TriggerLedger
from onset.api.run import EventUpstream
from onset.api.scalars import format_time
from onset.api.trigger import Match
from onset.rules.runs.properties import end_of, event_time, trigger_of
from onset.rules.times import Window
from onset.rules.triggers import join
from onset.rules.triggers.dispatch import WAITING_BYTES, count_skipped, label, size_of
from onset.rules.upstreams.graph import Graph
from onset.text import listed

_QUOTA_RUNS = 500
# A Run stays noted only until its own status says that the Ledger has it.
_NOTED_RUNS = 2000
_TIME_FOR_A_RENAME = timedelta(minutes=10)


def upstream_values(run: Run) -> dict[str, str]:
    """All that a downstream trigger may map, by `from` expression."""
    status = run.status
    parameters = run.spec.parameters | (status.parameters or {})
    values = {
        "run": run.name,
        "pipeline": run.spec.pipeline,
        "outcome": status.phase,
        "reason": status.reason,
        "message": status.message,
        "startTime": format_time(status.start_time) if status.start_time else None,
        "completionTime": format_time(end_of(run)),
        **{f"parameters.{name}": value for name, value in parameters.items()},
        **{f"outputs.{name}": value for name, value in (status.outputs or {}).items()},
    }
    for name, container in (status.containers or {}).items():
        values[f"containers.{name}.image"] = container.image
        values |= {f"containers.{name}.env.{key}": value for key, value in (parameters | (container.env or {})).items()}
        values |= {f"containers.{name}.args.{index}": value for index, value in (container.args or {}).items()}
    return {f"upstream.{key}": str(value) for key, value in values.items() if value is not None}


def _pipelines_of(run: Run) -> list[str]:
    """A Run that outlasts a rename counts for both names, since its followers may have been edited already."""
    return list(filter(None, (run.spec.pipeline, run.status.renamed_to))) if run.readable else []


def followers_of(run: Run, graph: Graph) -> list[str]:
    return list(dict.fromkeys(name for pipeline in _pipelines_of(run) for name in graph.followers.get(pipeline, ())))


def is_interested(trigger: PipelineTrigger, follows: Mapping[str, set[str]], run: Run) -> bool:
    is_followed = any(run.status.phase in follows.get(pipeline, ()) for pipeline in _pipelines_of(run))
    return is_followed and end_of(run) >= trigger.created


def is_owed(trigger: PipelineTrigger, ledger: TriggerLedger, run: Run) -> bool:
    """Of a Run that the trigger is interested in."""
    return run.uid not in ledger.noted and not run.deleted and _may_be_owed(trigger, ledger, run)


def _may_be_owed(trigger: PipelineTrigger, ledger: TriggerLedger, run: Run) -> bool:
    if ledger.id in (run.status.announced_to or ()):
        return False
    if not run.status.announced:
        return True
    # A Run can have been announced after the trigger was created or edited, and before the operator saw that.
    spans = ((ledger.upstreams or {}).get(f"{name}/{run.status.phase}") for name in _pipelines_of(run))
    unseen = [Span(first=trigger.created, last=ledger.since), *filter(None, spans)]
    return any(span.first < end_of(run) <= span.last for span in unseen)


def with_upstreams(ledger: TriggerLedger, trigger: PipelineTrigger, now: datetime) -> TriggerLedger:
    """Notes when each named upstream was added."""
    now = now.replace(microsecond=0)
    is_edit = ledger.upstreams is not None and trigger.edited is not None
    added = Span(first=min(trigger.edited or now, now) if is_edit else now, last=now)
    named = (
        f"{each.pipeline}/{outcome}" for each in trigger.spec.upstreams if each.pipeline for outcome in each.outcomes
    )
    return ledger.but(upstreams={name: (ledger.upstreams or {}).get(name, added) for name in named})


def with_suspension(ledger: TriggerLedger, trigger: PipelineTrigger, now: datetime) -> TriggerLedger:
    began = trigger.created if trigger.generation == 1 else trigger.edited or now.replace(microsecond=0)
    return ledger.but(suspended_since=(ledger.suspended_since or began) if trigger.spec.suspend else None)


@dataclass(frozen=True)
class Received:
    ledger: TriggerLedger
    drops: list[str]
    left_over: int
    """Runs for which there was no room. They stay unannounced, and so unpruned, until there is."""
    is_behind: bool = False
    """Some of those wait only for a later pass. A join must wait for them, or it would take an outdated Run."""


class _Pool:
    """The arrivals that share one quota in the Ledger, oldest first."""

    def __init__(self, size: int, set_of: Callable[[Arrival], Hashable | None]) -> None:
        """A set takes its values from its newest arrival. `set_of` gives None for an arrival that runs by itself."""
        self._free = size
        self._set_of = set_of
        self._entries: list[tuple[Arrival, int, Hashable | None]] = []
        self._set_sizes: Counter[Hashable | None] = Counter()

    def add(self, arrival: Arrival) -> None:
        size, its_set = size_of(arrival), self._set_of(arrival)
        self._entries.append((arrival, size, its_set))
        self._set_sizes[its_set] += 1
        self._free -= size

    def admit(self, arrival: Arrival) -> list[Arrival] | None:
        """Add it if it fits, or if outdated arrivals can make way. Returns those, or None if there is no room."""
        size, its_set = size_of(arrival), self._set_of(arrival)
        leaving: list[int] = []
        left: Counter[Hashable | None] = Counter({its_set: 1})
        free = self._free - size
        for position, (_, other_size, other_set) in enumerate(self._entries):
            if free >= 0 and len(self._entries) - len(leaving) < _QUOTA_RUNS:
                break
            if other_set is not None and self._set_sizes[other_set] + left[other_set] > 1:
                leaving.append(position)
                left[other_set] -= 1
                free += other_size
        staying = len(self._entries) - len(leaving)
        if staying and (free < 0 or staying >= _QUOTA_RUNS):
            return None
        outdated = [self._remove(position) for position in reversed(leaving)]
        self.add(arrival)
        return outdated

    def _remove(self, position: int) -> Arrival:
        arrival, size, its_set = self._entries.pop(position)
        self._set_sizes[its_set] -= 1
        self._free += size
        return arrival


@dataclass(frozen=True)
class Renames:
    """How a join recognises the Runs of an upstream whose Pipeline has been renamed."""

    pipeline_of: Callable[[str], str | None] = lambda _: None
    """The Pipeline that a trigger, given as KIND/NAME, names now."""
    is_under_way: bool = False
    """An upstream was added just now, so the other edits of a rename may follow."""


_NO_RENAMES = Renames()


def rename_deadline(ledger: TriggerLedger) -> datetime | None:
    """Until when the Runs of an upstream that was replaced are kept."""
    added = (span.last for span in (ledger.upstreams or {}).values() if span.last > ledger.since)
    return max((time + _TIME_FOR_A_RENAME for time in added), default=None)


class UpstreamArrivals:
    def __init__(self, trigger: PipelineTrigger, runs: Mapping[str, Run], renames: Renames = _NO_RENAMES) -> None:
        """`runs` are the finished Runs that the trigger follows or has noted, by UID."""
        self._renames = renames
        self.trigger = trigger
        self.source_names = [upstream.pipeline for upstream in trigger.spec.upstreams if upstream.pipeline]
        self._runs = runs
        self._is_behind = False
        self._key_names = trigger.spec.join.key if trigger.spec.join else []
        self._wanted = {binding.from_ for binding in trigger.spec.parameters if binding.from_}
        self._wanted |= {f"upstream.{part}.{name}" for name in self._key_names for part in ("parameters", "outputs")}

    def receive(self, ledger: TriggerLedger, owed: Sequence[Run], window: Window, refusal: str | None) -> Received:
        """Note each Run and add its arrival, in one write. With a `refusal`, count the Runs as skipped instead."""
        if not owed:
            return Received(ledger, [], 0)
        refused_from = ledger.suspended_since or self.trigger.created
        noted = {
            uid: name
            for uid, name in ledger.noted.items()
            if uid in self._runs and _may_be_owed(self.trigger, ledger, self._runs[uid])
        }
        pools, waiting = self._pools(ledger.waiting), list(ledger.waiting)
        refused: list[str] = []
        outdated: list[Arrival] = []
        left_over, is_behind = 0, False
        for run in sorted(owed, key=lambda run: (end_of(run), event_time(run))):
            if len(noted) >= _NOTED_RUNS:
                left_over, is_behind = left_over + 1, True
                continue
            if end_of(run) in window and refusal and end_of(run) >= refused_from:
                refused.append(run.name)
            elif end_of(run) in window:
                arrival = self.arrival_of(run)
                if (displaced := pools[self._pool_name(arrival)].admit(arrival)) is None:
                    left_over += 1
                    continue
                waiting.append(arrival)
                outdated += displaced
            noted[run.uid] = run.name
        self._is_behind = is_behind
        if left_over == len(owed):
            return Received(ledger, [], left_over, is_behind)
        gone = {arrival.upstream.uid for arrival in outdated if arrival.upstream}
        waiting = [arrival for arrival in waiting if not arrival.upstream or arrival.upstream.uid not in gone]
        ledger = ledger.but(noted=noted, waiting=waiting)
        if outdated:  # No Event: where a frequent upstream meets a rare one, this happens all day.
            sentence = f"Dropped {listed(map(label, outdated), most=3)}: its set is full, and has newer Runs"
            ledger = count_skipped(ledger, len(outdated), sentence)
        if not refused:
            return Received(ledger, [], left_over, is_behind)
        sentence = f"Skipped upstream Run {listed(refused, most=3)}: {refusal}"
        return Received(count_skipped(ledger, len(refused), sentence), [sentence], left_over, is_behind)

    def _pools(self, waiting: Sequence[Arrival]) -> Mapping[str, _Pool]:
        """A join has one for each upstream, so that a busy one can't keep the others out."""
        is_join = self.trigger.spec.match is Match.ALL
        size = WAITING_BYTES // len(self.source_names) if is_join else WAITING_BYTES
        pools: dict[str, _Pool] = defaultdict(lambda: _Pool(size, self.key_of if is_join else lambda _: None))
        for arrival in waiting:
            pools[self._pool_name(arrival)].add(arrival)
        return pools

    def _pool_name(self, arrival: Arrival) -> str:
        return arrival.source if self.trigger.spec.match is Match.ALL else ""

    def arrival_of(self, run: Run) -> Arrival:
        summary = EventUpstream(
            pipeline=run.spec.pipeline,
            run=run.name,
            outcome=str(run.status.phase),
            reason=run.status.reason,
            time=event_time(run),
            completion_time=end_of(run),
        )
        values = {key: value for key, value in upstream_values(run).items() if key in self._wanted}
        cause = trigger_of(run)
        ended = EndedRun(
            uid=run.uid,
            summary=summary,
            values=values,
            outputs_error=run.status.outputs_error,
            trigger=f"{cause.kind}/{cause.name}" if cause else None,
        )
        source = next((name for name in _pipelines_of(run) if name in self.source_names), run.spec.pipeline)
        return Arrival(source=source, noticed=end_of(run), upstream=ended)

    def claim(self, arrival: Arrival) -> Arrival | None:
        if arrival.upstream is None or arrival.file:
            return None
        if self.trigger.spec.match is Match.ANY or arrival.source in self.source_names:
            return arrival
        cause = arrival.upstream.trigger
        if cause and (new_name := self._renames.pipeline_of(cause)) in self.source_names:
            return arrival.but(source=new_name)
        return arrival if cause and self._renames.is_under_way else None

    def group(self, ledger: TriggerLedger, now: datetime) -> join.Grouping:
        spec = self.trigger.spec
        if spec.match is Match.ANY:
            return join.singly(ledger.waiting)
        rules = join.JoinRules(self.source_names, self.key_of, spec.join.within if spec.join else None)
        followed = [arrival for arrival in ledger.waiting if arrival.source in self.source_names]
        return join.Grouping() if self._is_behind else join.join(followed, rules, now)

    def key_of(self, arrival: Arrival) -> join.Key | None:
        values = self.offer(arrival) if self._key_names else {}
        key = [values.get(f"upstream.parameters.{n}", values.get(f"upstream.outputs.{n}")) for n in self._key_names]
        return None if None in key else tuple(map(str, key))

    def describe(self, arrival: Arrival) -> EventUpstream | None:
        return arrival.upstream.summary if arrival.upstream else None

    def offer(self, arrival: Arrival) -> Mapping[str, str]:
        if arrival.upstream is None:
            return {}
        # The Run itself serves an edit that maps more than was kept.
        run = self._runs.get(arrival.upstream.uid)
        return (upstream_values(run) if run else {}) | arrival.upstream.values
