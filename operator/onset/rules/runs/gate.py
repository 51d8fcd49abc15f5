"""The concurrency gate: which of a Pipeline's Runs start, wait, are skipped or are replaced."""

import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from onset.api import labels
from onset.api.kinds import Pipeline, Run
from onset.api.pipeline import ConcurrencyPolicy
from onset.api.reasons import Reason
from onset.api.run import Grant, Phase
from onset.api.scalars import format_time
from onset.rules import names
from onset.rules.manifests.job import Inputs
from onset.rules.runs import admission, moves
from onset.rules.runs.admission import GateFacts, RunState, skips, waits
from onset.rules.runs.attempts import Cause
from onset.rules.runs.properties import event_time, is_from_onset
from onset.rules.runs.slots import Occupancy
from onset.text import plural

# One `kubectl apply` or one sync may create a Run first, and then edit the Pipeline or the trigger that it needs.
_APPLY_TIME = timedelta(seconds=5)

Age = tuple[datetime, datetime, str]


@dataclass
class Decision:
    start: list[tuple[Run, Inputs]] = field(default_factory=list)
    replace: list[tuple[Run, Cause]] = field(default_factory=list)
    next_states: list[tuple[Run, RunState]] = field(default_factory=list)
    grants: dict[str, Mapping[str, Grant]] = field(default_factory=dict)
    """By Run UID."""
    successors: dict[str, str] = field(default_factory=dict)
    """By Run UID, the successor's name. Recording it is the first step of a Run's move."""
    moving: list[Run] = field(default_factory=list)
    """The Runs that have recorded a successor."""
    in_line: set[str] = field(default_factory=set)
    """The UIDs of the Runs that only the Pipeline or its slots can hold back."""
    wakes: dict[str, datetime] = field(default_factory=dict)
    """By Run UID, when the decision may change by itself."""

    @property
    def needs_current_specs(self) -> bool:
        """Whether the decision can't be undone, or starts a Run that someone may have made right after an edit."""
        ends_one = any(
            next_state.phase is not Phase.WAITING and not run.spec.stop for run, next_state in self.next_states
        )
        by_hand = any(not run.status.phase and labels.TRIGGER_UID not in run.annotations for run, _ in self.start)
        return ends_one or by_hand or bool(self.replace or self.successors)


def age(run: Run) -> Age:
    time, files = event_time(run), run.spec.event.files
    return (time, files[0].modified or time, files[0].path) if files and not run.spec.event.part else (time, time, "")


def in_order(runs: Sequence[Run]) -> list[Run]:
    """Oldest event first. Times are whole seconds, so ties keep the order in which the Runs came."""
    return sorted(runs, key=age)


def free_slots(pipeline: Pipeline, taken: Occupancy) -> int:
    spec = pipeline.spec
    if spec.suspend:
        return 0
    return sys.maxsize if spec.concurrency_policy is ConcurrencyPolicy.ALLOW else spec.max_active - taken.total


def decide(
    waiting: Sequence[Run], taken: Occupancy, facts: GateFacts, now: datetime, first: Collection[str] = ()
) -> Decision:
    """`waiting` are Runs of one Pipeline that have no Job. Those with a UID in `first` get a slot first."""
    decision = Decision()
    decision.moving = [run for run in waiting if run.status.successor]
    runs = in_order([run for run in waiting if not run.status.successor])
    if not runs:
        return decision
    pipeline = facts.pipeline
    blocker = admission.pipeline_blocker(runs[0].spec.pipeline, pipeline)
    newest = {run.annotations.get(labels.TRIGGER_UID): run for run in runs if is_latest_only(run)}
    candidates: list[Run] = []
    for run in runs:
        next_state = admission.dismissal(run, facts, now) or _superseded(run, newest)
        if next_state is None and moves.must_move(run, facts.trigger_of(run)):
            next_state = _begin_move(decision, run, facts, now)
        if next_state is None:
            if deadline := admission.start_by(run):
                decision.wakes[run.uid] = deadline + timedelta(milliseconds=1)
            if isinstance(grants := admission.grants_of(run, facts), RunState):
                next_state = grants
            else:
                decision.grants[run.uid] = grants
                decision.in_line.add(run.uid)
                next_state = RunState(Phase.WAITING, blocker) if blocker else None
        if next_state:
            decision.next_states.append((run, next_state))
        else:
            candidates.append(run)
    if pipeline and candidates:
        _share_out(decision, pipeline, sorted(candidates, key=lambda run: run.uid not in first), taken, facts)
    _delay_early_failures(decision, facts.read_at or now)
    return decision


def _begin_move(decision: Decision, run: Run, facts: GateFacts, now: datetime) -> RunState:
    if isinstance(destination := moves.destination(run, facts), RunState):
        return destination
    if (until := facts.late_jobs.get(run.uid)) and now < until:
        # Wait, or a late Job for this Run and the successor's Job would both do the work.
        decision.wakes[run.uid] = until
    else:
        decision.successors[run.uid] = moves.successor_name(run)
    return moves.moving(destination.name)


def _delay_early_failures(decision: Decision, now: datetime) -> None:
    """Don't fail a Run that a user has just applied. The objects that were applied with it may still be arriving."""
    next_states, decision.next_states = decision.next_states, []
    for run, next_state in next_states:
        if next_state.phase is Phase.FAILED and not is_from_onset(run) and now < run.created + _APPLY_TIME:
            decision.wakes[run.uid] = run.created + _APPLY_TIME
        else:
            decision.next_states.append((run, next_state))


def is_latest_only(run: Run) -> bool:
    trigger, uid = run.spec.event.trigger, run.annotations.get(labels.TRIGGER_UID, "")
    if trigger is None or labels.LATEST_ONLY not in run.annotations:
        return False
    is_original = run.name.endswith(names.time_suffix(uid, event_time(run)))  # A copy keeps the annotations.
    return is_original or (labels.MOVED_FROM in run.annotations and bool(uid))


def _superseded(run: Run, newest: Mapping[str | None, Run]) -> RunState | None:
    successor = newest[run.annotations.get(labels.TRIGGER_UID)] if is_latest_only(run) else run
    if successor is run:
        return None
    return skips(
        Reason.SUPERSEDED, f"It had not started by {format_time(event_time(successor))}, and catchUp is Latest"
    )


def _share_out(
    decision: Decision, pipeline: Pipeline, candidates: list[Run], taken: Occupancy, facts: GateFacts
) -> None:
    spec = pipeline.spec
    policy = spec.concurrency_policy
    free = free_slots(pipeline, taken)
    full = f"Pipeline {pipeline.name} allows {plural(spec.max_active, 'Run')} at a time"
    queued = waits(Reason.QUEUED, f"Waiting for a slot: {full}")
    if spec.suspend:
        queued = waits(Reason.PIPELINE_SUSPENDED, f"Pipeline {pipeline.name} is suspended")

    able: list[tuple[Run, Inputs]] = []
    for run in candidates:
        if len(able) >= free and always_queues(run) and run.status.reason == queued.cause.reason:
            decision.next_states.append((run, queued))  # Checked when it joined the queue, and again when it leaves.
        elif isinstance(inputs := admission.inputs_of(run, pipeline, decision.grants[run.uid], facts), RunState):
            decision.next_states.append((run, inputs))
            decision.in_line.remove(run.uid)
        else:
            able.append((run, inputs))

    if policy is ConcurrencyPolicy.REPLACE and not spec.suspend:
        able = _make_way(decision, able, taken, spec.max_active)
    free = max(free, 0)
    decision.start = able[:free]
    for run, _ in able[free:]:
        # Skip and Replace apply only when a Run arrives. A Run that has waited for another reason is queued.
        if spec.suspend or policy is ConcurrencyPolicy.QUEUE or always_queues(run):
            decision.next_states.append((run, queued))
        elif policy is ConcurrencyPolicy.SKIP:
            decision.next_states.append((run, skips(Reason.BUSY, f"{full}, and its concurrencyPolicy is Skip")))
        else:
            decision.next_states.append(
                (run, waits(Reason.REPLACING, "Waiting for the pods of the Run that it replaces to end"))
            )


def _make_way(
    decision: Decision, able: list[tuple[Run, Inputs]], taken: Occupancy, slots: int
) -> list[tuple[Run, Inputs]]:
    """Stop the oldest Runs so that the newest fit. Returns the remaining Runs, in the order that they get a slot."""
    fresh = [(run, inputs) for run, inputs in able if not always_queues(run)]
    if not fresh:
        return able
    cause = Cause(Reason.REPLACED, f"Replaced by Run {fresh[-1][0].name}")
    decision.next_states += [(run, RunState(Phase.STOPPED, cause)) for run, _ in fresh[:-slots]]
    surplus = len(taken.replaceable) + len(fresh[-slots:]) - slots
    decision.replace = [(run, cause) for run in in_order(taken.replaceable)[: max(surplus, 0)]]
    return fresh[-slots:] + [(run, inputs) for run, inputs in able if always_queues(run)]


def always_queues(run: Run) -> bool:
    """Whether the Run has waited for another reason, or is one part of a set that Onset split."""
    was_held = run.status.phase is Phase.WAITING and run.status.reason != Reason.REPLACING
    return was_held or labels.MOVED_FROM in run.annotations or run.spec.event.part is not None
