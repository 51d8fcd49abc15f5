"""A PipelineTrigger's side of its Ledger: taking in the Runs that have ended."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from onset.api.kinds import PipelineTrigger, Run
from onset.api.ledger import Arrival, EndedRun, TriggerLedger
from onset.api.run import EventUpstream
from onset.api.scalars import format_time
from onset.api.trigger import Match
from onset.rules import join
from onset.rules.conditions import listed
from onset.rules.dispatch import WAITING_BYTES, count_skipped, size_of
from onset.rules.history import end_of
from onset.rules.runs import event_time
from onset.rules.times import Window

_QUOTA_RUNS = 500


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


def is_interested(trigger: PipelineTrigger, follows: Mapping[str, set[str]], run: Run) -> bool:
    return run.status.phase in follows.get(run.spec.pipeline, ()) and end_of(run) >= trigger.created


def is_owed(trigger: PipelineTrigger, ledger: TriggerLedger, run: Run) -> bool:
    """Of a Run that the trigger is interested in."""
    return run.uid not in ledger.noted and not run.deleted and _may_be_owed(trigger, ledger, run)


def _may_be_owed(trigger: PipelineTrigger, ledger: TriggerLedger, run: Run) -> bool:
    if ledger.id in (run.status.announced_to or ()):
        return False
    # A Run can have been announced in the moment when the trigger existed and the operator had yet to see it.
    return not run.status.announced or trigger.created < end_of(run) <= ledger.since


def with_suspension(ledger: TriggerLedger, trigger: PipelineTrigger, now: datetime) -> TriggerLedger:
    began = trigger.created if trigger.generation == 1 else trigger.edited or now.replace(microsecond=0)
    return ledger.but(suspended_since=(ledger.suspended_since or began) if trigger.spec.suspend else None)


@dataclass(frozen=True)
class Reception:
    ledger: TriggerLedger
    drops: list[str]
    left_over: int
    """Runs for which there was no room. They stay unannounced, and so unpruned, until there is."""


class UpstreamIntake:
    def __init__(self, trigger: PipelineTrigger, runs: Mapping[str, Run]) -> None:
        """`runs` are the finished Runs that the trigger follows or has noted, by UID."""
        self.trigger = trigger
        self.source_names = [upstream.pipeline for upstream in trigger.spec.upstreams if upstream.pipeline]
        self._runs = runs
        self._key_names = trigger.spec.join.key if trigger.spec.join else []
        self._wanted = {binding.from_ for binding in trigger.spec.parameters if binding.from_}
        self._wanted |= {f"upstream.{part}.{name}" for name in self._key_names for part in ("parameters", "outputs")}

    def receive(self, ledger: TriggerLedger, owed: Sequence[Run], window: Window, refusal: str | None) -> Reception:
        """Note each Run and add its arrival, in one write. With a `refusal`, count the Runs as skipped instead."""
        if not owed:
            return Reception(ledger, [], 0)
        refused_from = ledger.suspended_since or self.trigger.created
        noted = {
            uid: name
            for uid, name in ledger.noted.items()
            if uid in self._runs and _may_be_owed(self.trigger, ledger, self._runs[uid])
        }
        waiting, refused = list(ledger.waiting), []
        pools = len(self.source_names) if self.trigger.spec.match is Match.ALL else 1
        used: dict[str, tuple[int, int]] = {}

        def fits(arrival: Arrival) -> bool:
            pool = arrival.source if pools > 1 else ""
            count, size = used.get(pool, (0, 0))
            used[pool] = (count + 1, size + size_of(arrival))
            return not count or (count < _QUOTA_RUNS and used[pool][1] <= WAITING_BYTES // pools)

        for arrival in waiting:
            fits(arrival)
        left_over = 0
        for run in sorted(owed, key=lambda run: (end_of(run), event_time(run))):
            if end_of(run) in window and refusal and end_of(run) >= refused_from:
                refused.append(run.name)
            elif end_of(run) in window:
                if not fits(arrival := self.arrival_of(run)):
                    left_over += 1
                    continue
                waiting.append(arrival)
            noted[run.uid] = run.name
        if left_over == len(owed):
            return Reception(ledger, [], left_over)
        ledger = ledger.but(noted=noted, waiting=waiting)
        if not refused:
            return Reception(ledger, [], left_over)
        sentence = f"Skipped upstream Run {listed(refused, most=3)}: {refusal}"
        return Reception(count_skipped(ledger, len(refused), sentence), [sentence], left_over)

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
        ended = EndedRun(uid=run.uid, summary=summary, values=values, outputs_error=run.status.outputs_error)
        return Arrival(source=run.spec.pipeline, noticed=end_of(run), upstream=ended)

    def claim(self, arrival: Arrival) -> Arrival | None:
        wanted = self.trigger.spec.match is Match.ANY or arrival.source in self.source_names
        return arrival if arrival.upstream and not arrival.file and wanted else None

    def group(self, ledger: TriggerLedger, now: datetime) -> join.Grouping:
        spec = self.trigger.spec
        if spec.match is Match.ANY:
            return join.singly(ledger.waiting)
        rules = join.JoinRules(self.source_names, self.key_of, spec.join.within if spec.join else None)
        return join.join(ledger.waiting, rules, now)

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
