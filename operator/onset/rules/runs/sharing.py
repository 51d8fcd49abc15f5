"""Sharing out a Pipeline's slots: which Runs start, wait, are skipped or are replaced.

A Run needs, in this order: valid inputs, its trigger's conditions, its key, a slot of the Pipeline and one of the Pool.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from onset.api.kinds import Pipeline, Run
from onset.api.pipeline import ConcurrencyPolicy
from onset.api.reasons import Reason
from onset.api.run import Phase
from onset.rules.manifests.job import Inputs
from onset.rules.pools import state as pools
from onset.rules.runs import admission
from onset.rules.runs.admission import GateFacts, RunState, skips, waits
from onset.rules.runs.attempts import Cause
from onset.rules.runs.decision import Decision
from onset.rules.runs.keys import key_of
from onset.rules.runs.order import age, always_queues, came_before, may_be_replaced
from onset.rules.runs.slots import Occupancy, free_slots
from onset.rules.waits import conditions
from onset.text import listed, plural

_LOOK_AGAIN = timedelta(seconds=1)
_WAITS_FOR_A_SLOT = (Reason.QUEUED, Reason.POOL_FULL)
# Such a Run was checked when it joined the line, and is checked again when it leaves.
_CHECKED = (*_WAITS_FOR_A_SLOT, Reason.AWAITING_KEY, Reason.PIPELINE_SUSPENDED, Reason.POOL_CLOSED)
_REPLACING = waits(Reason.REPLACING, "Waiting for the pods of the Run that it replaces to end")
_IN_DOUBT = waits(Reason.AWAITING_KEY, "An earlier request to the API server may still start another Run with its key")
BEHIND_A_REFUSAL = waits(Reason.JOB_REFUSED, "An older Run can't get its Job")


class Sharing:
    def __init__(
        self,
        decision: Decision,
        pipeline: Pipeline,
        taken: Occupancy,
        facts: GateFacts,
        now: datetime,
        unanswered: Collection[str],
    ) -> None:
        self._decision = decision
        self._pipeline = pipeline
        self._taken = taken
        self._facts = facts
        self._now = now
        self._unanswered = unanswered
        self._inputs: dict[str, Inputs] = {}
        suspension = Cause(Reason.PIPELINE_SUSPENDED, f"Pipeline {pipeline.name} is suspended")
        self._hold = suspension if pipeline.spec.suspend else facts.pool.hold
        # While nothing can start, nothing is dropped either.
        self._policy = ConcurrencyPolicy.QUEUE if self._hold else pipeline.spec.concurrency_policy
        self._policy_for_slots = ConcurrencyPolicy.QUEUE if pipeline.spec.concurrency_key else self._policy
        self._free = 0 if self._hold else max(free_slots(pipeline, taken), 0)

    def share_out(self, candidates: Sequence[Run]) -> None:
        """`candidates` are in order."""
        spec, pool = self._pipeline.spec, self._facts.pool
        first = {*self._unanswered, *pool.granted}
        able = self._checked(sorted(candidates, key=lambda run: run.uid not in first))
        if self._decision.new_keys:
            return
        if spec.concurrency_key:
            able = self._one_for_each_key(able)
        elif self._policy is ConcurrencyPolicy.REPLACE:
            able = sorted(self._make_way(able), key=lambda run: run.uid not in pool.granted)
        for run in able[: self._free]:
            if not pool.admits(run):
                self._decision.wants_pool = True
                self._set(run, self._lacking_pool(run))
            elif inputs := self._inputs.get(run.uid):
                self._decision.start.append((run, inputs))
            else:  # A Run ahead of it has left the line just now.
                self._decision.wake(run, self._now)
        for run in able[self._free :]:
            self._set(run, self._lacking_slot(run))

    def _set(self, run: Run, state: RunState) -> None:
        self._decision.next_states.append((run, state))
        if state.cause.reason == Reason.POOL_CLOSED and self._facts.pool.until:
            self._decision.wake(run, self._facts.pool.until)

    def _checked(self, candidates: Iterable[Run]) -> list[Run]:
        able, room = [], self._free
        for run in candidates:
            turn = self._facts.key_turns.get(run.uid)
            has_turn = turn is None or (turn.has_come and not turn.in_doubt_until)
            may_start = has_turn and room > 0 and self._facts.pool.admits(run)
            key_is_unknown = turn is None and self._pipeline.spec.concurrency_key
            needs_check = may_start or key_is_unknown or run.status.reason not in _CHECKED
            if needs_check and (obstacle := self._check(run)):
                self._set(run, obstacle)
                self._decision.in_line.remove(run.uid)
            else:
                able.append(run)
                room -= has_turn
        return able

    def _check(self, run: Run) -> RunState | None:
        decision, facts = self._decision, self._facts
        if isinstance(inputs := admission.inputs_of(run, self._pipeline, decision.grants[run.uid], facts), RunState):
            return inputs
        key, turn = key_of(inputs.variables, self._pipeline.spec), facts.key_turns.get(run.uid)
        if key and key != (turn and turn.key):
            decision.new_keys[run.uid] = key
        verdict = decision.verdicts[run.uid] = conditions.judge(run, facts, self._now)
        if verdict.wake:
            decision.wake(run, verdict.wake)
        self._inputs[run.uid] = replace(inputs, missing=(verdict.status and verdict.status.missing) or ())
        return verdict.state

    def _one_for_each_key(self, able: Sequence[Run]) -> list[Run]:
        groups: dict[str, list[Run]] = {}
        for run in able:
            groups.setdefault(self._facts.key_turns[run.uid].key, []).append(run)
        judge = self._replace_within if self._policy is ConcurrencyPolicy.REPLACE else self._queue_or_skip_within
        chosen = set(map(judge, groups.values()))
        cleared = []
        for run in (run for run in able if run in chosen):
            # This comes after the choice, so that Skip and Replace go on while the key is in doubt.
            if not self._hold and (until := self._facts.key_turns[run.uid].in_doubt_until):
                self._set(run, _IN_DOUBT)
                self._decision.in_line.remove(run.uid)
                self._decision.wake(run, until)
            else:
                cleared.append(run)
        return cleared

    def _queue_or_skip_within(self, group: Sequence[Run]) -> Run | None:
        """For the Runs of one key. Returns the one that may go on."""
        chosen = None
        for run in group:
            turn = self._facts.key_turns[run.uid]
            is_busy = turn.is_taken or not (run is group[0] or self._may_get_a_late_job(run, group[0]))
            if turn.has_come:
                chosen = run
            elif is_busy and self._policy is ConcurrencyPolicy.SKIP and not always_queues(run):
                why = f"Another Run has the same {self._key_names}, and the concurrencyPolicy is Skip"
                self._set(run, skips(Reason.BUSY, why))
            else:
                self._set(run, self._lacking_key(run))
        return chosen

    def _may_get_a_late_job(self, run: Run, first: Run) -> bool:
        """Whether the last leader may have asked for its Job before `first` overtook it."""
        until = self._facts.late_jobs.get(run.uid)
        return until is not None and self._now < until and came_before(run, first)

    def _replace_within(self, group: Sequence[Run]) -> Run | None:
        if not (fresh := sorted((run for run in group if not always_queues(run)), key=age)):
            return self._queue_or_skip_within(group)
        newest, turn = fresh[-1], self._facts.key_turns[fresh[-1].uid]
        others = [run for run in group if run is not newest]
        if any(run.uid in self._unanswered for run in others):
            self._set(newest, _REPLACING)  # It can't be told yet whether that Run has a Job to end.
            self._decision.wake(newest, self._now + _LOOK_AGAIN)
            return self._queue_or_skip_within(others)
        cause = Cause(Reason.REPLACED, f"Replaced by Run {newest.name}")
        if outdated := [run for run in others if run in fresh or (may_be_replaced(run) and age(run) <= age(newest))]:
            for run in outdated:
                self._set(run, RunState(Phase.STOPPED, cause))
            # Once those have ended, it shows who is still ahead, and whether one of them may get a late Job.
            self._set(newest, _REPLACING)
            self._decision.wake(newest, self._now)
            return self._queue_or_skip_within([run for run in others if run not in outdated])
        if turn.ahead:
            return self._queue_or_skip_within(group)
        for run in others:
            self._set(run, self._lacking_key(run))
        self._decision.replace += [(run, cause) for run in turn.replaceable]
        if turn.is_taken:
            self._set(newest, _REPLACING)
        return None if turn.is_taken else newest

    def _make_way(self, able: list[Run]) -> list[Run]:
        """Stop the oldest Runs so that the newest fit. Returns the others, in the order that they get a slot."""
        if all(map(always_queues, able)):
            return able
        # A Run that lacks only the Pool has taken one of the Pipeline's places.
        placed = (run for run in able if run.status.reason == Reason.POOL_FULL and may_be_replaced(run))
        rivals = sorted([*placed, *(run for run in able if not always_queues(run))], key=age)
        slots, going = self._pipeline.spec.max_active, sorted(self._taken.replaceable, key=age)
        cause = Cause(Reason.REPLACED, f"Replaced by Run {rivals[-1].name}")
        for run in rivals[:-slots]:
            self._set(run, RunState(Phase.STOPPED, cause))
        surplus = len(going) + len(rivals[-slots:]) - slots
        self._decision.replace = [(run, cause) for run in going[: max(surplus, 0)]]
        return rivals[-slots:] + [run for run in able if run not in rivals]

    @property
    def _key_names(self) -> str:
        return listed(self._pipeline.spec.concurrency_key)

    def _lacking_key(self, run: Run) -> RunState:
        if self._hold and run.status.reason != Reason.AWAITING_KEY:
            return RunState(Phase.WAITING, self._hold)
        return waits(Reason.AWAITING_KEY, f"Waiting for the Runs before it that have the same {self._key_names}")

    def _lacking_pool(self, run: Run) -> RunState:
        pool, status = self._facts.pool, run.status
        if pool.is_refused and status.reason in (Reason.JOB_REFUSED, Reason.JOB_NAME_TAKEN):
            return waits(status.reason, status.message or "")
        if pool.write_refusal:
            return waits(Reason.POOL_INVALID, pool.write_refusal)
        if pool.is_refused:
            return BEHIND_A_REFUSAL
        return RunState(Phase.WAITING, pools.full(self._pipeline.spec.pool or "", pool.limit or 0))

    def _lacking_slot(self, run: Run) -> RunState:
        if self._hold:
            return RunState(Phase.WAITING, self._hold)
        pipeline = self._pipeline
        full = f"Pipeline {pipeline.name} allows {plural(pipeline.spec.max_active, 'Run')} at a time"
        if self._policy_for_slots is ConcurrencyPolicy.SKIP and not always_queues(run):
            return skips(Reason.BUSY, f"{full}, and its concurrencyPolicy is Skip")
        if self._policy_for_slots is ConcurrencyPolicy.REPLACE and not always_queues(run):
            return _REPLACING
        return (
            self._lacking_pool(run)
            if self._blames_the_pool(run)
            else waits(Reason.QUEUED, f"Waiting for a slot: {full}")
        )

    def _blames_the_pool(self, run: Run) -> bool:
        """Which of the two limits binds can change with each Job, and that isn't worth a write for each waiting Run."""
        if self._facts.pool.limit is None or run.status.reason in _WAITS_FOR_A_SLOT:
            return self._facts.pool.limit is not None and run.status.reason == Reason.POOL_FULL
        # Under Skip and Replace, only the Runs that have one of the Pipeline's places say so.
        has_room = self._free > len(self._decision.start)
        return has_room and self._policy_for_slots is ConcurrencyPolicy.QUEUE
