"""Finding, counting and creating the Runs of any kind of trigger."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from onset.api import kinds, limits
from onset.api.base import Json
from onset.api.kinds import Pipeline, Run, Trigger
from onset.api.reasons import Reason
from onset.controllers import index
from onset.controllers.context import Context
from onset.controllers.pruning import make_room
from onset.kube.concurrency import each_of
from onset.kube.transport import AlreadyExists, ApiError
from onset.rules.conditions import Readiness, not_ready, stalled
from onset.rules.runs import moves
from onset.rules.runs.properties import identity_of, is_own_run, names_of
from onset.rules.runs.slots import free_slots
from onset.rules.triggers.summaries import run_limit, trigger_blocker
from onset.rules.waits.cycles import ENDLESS_WAIT
from onset.text import listed

OwnTerm = Callable[[str, str, str], str]

# With more, a backlog drains little faster, and the namespace's other Runs wait longer for the API server.
_AT_ONCE = 4


@dataclass(frozen=True)
class TriggerTarget:
    """The Pipeline that a trigger names."""

    pipeline: Pipeline | None
    """None while there is a blocker."""
    blocker: Readiness | None
    room: int
    """How many more unfinished Runs the trigger may have."""


def runs_of(context: Context, trigger: Trigger, term: index.Term) -> list[Run]:
    return context.runs_of_trigger(trigger.kind.name, trigger.namespace, trigger.name, term)


def own_runs_of(context: Context, trigger: Trigger, term: OwnTerm) -> list[Run]:
    return [run for each in _own_terms(trigger, term) for run in context.cache.find(kinds.RUN, trigger.namespace, each)]


def count_own_runs(context: Context, trigger: Trigger, term: OwnTerm) -> int:
    return sum(context.cache.count(kinds.RUN, trigger.namespace, each) for each in _own_terms(trigger, term))


def _own_terms(trigger: Trigger, term: OwnTerm) -> list[str]:
    ids = dict.fromkeys((trigger.uid, identity_of(trigger)))
    return [term(trigger.kind.name, name, each) for name in dict.fromkeys(names_of(trigger)) for each in ids]


def reserve_of(context: Context, trigger: Trigger) -> list[Run]:
    return list(filter(context.is_in_reserve, runs_of(context, trigger, index.reserved_by)))


def target_of(context: Context, trigger: Trigger) -> TriggerTarget:
    pipeline = context.cache.get(kinds.PIPELINE, trigger.namespace, trigger.spec.pipeline)
    blocker = (
        trigger_blocker(trigger, pipeline)
        or _endless_wait(context, trigger)
        or _move_under_way(context, trigger)
        or _failure_limit(context, trigger)
    )
    if blocker or pipeline is None:
        return TriggerTarget(None, blocker, 0)
    in_reserve = sum(is_own_run(run, trigger) for run in reserve_of(context, trigger))
    unfinished = count_own_runs(context, trigger, index.unfinished_by) - in_reserve - count_held_runs(context, trigger)
    return TriggerTarget(pipeline, None, run_limit(pipeline) - unfinished)


def count_held_runs(context: Context, trigger: Trigger) -> int:
    """These Runs keep no other from starting, so they mustn't keep others from being made."""
    return min(count_own_runs(context, trigger, index.held_by), limits.HELD_RUNS)


def _endless_wait(context: Context, trigger: Trigger) -> Readiness | None:
    if (cycle := context.waiting_triggers.cycle_of(trigger)) is None:
        return None
    pipelines = context.cycle_in_words(trigger.namespace, cycle)
    return stalled(
        Reason.CYCLE,
        f"{ENDLESS_WAIT}, because each of these Pipelines must succeed before the next: {pipelines}",
    )


def _failure_limit(context: Context, trigger: Trigger) -> Readiness | None:
    if context.compact.counts[trigger.namespace, trigger.spec.pipeline] < limits.COMPACT_FAILURES:
        return None
    message = f"Pipeline {trigger.spec.pipeline} has over {limits.COMPACT_FAILURES:,} open failures"
    return not_ready(Reason.TOO_MANY_FAILURES, f"{message}, so further events wait until some are rerun or dismissed")


def _move_under_way(context: Context, trigger: Trigger) -> Readiness | None:
    """Newer events wait for the older ones that are on their way from another Pipeline."""
    here = partial(index.unstarted_by, pipeline=trigger.spec.pipeline)
    if count_own_runs(context, trigger, here) == count_own_runs(context, trigger, index.unstarted_by):
        return None
    unstarted = own_runs_of(context, trigger, index.unstarted_by)
    elsewhere = (run for run in unstarted if run.spec.pipeline != trigger.spec.pipeline)
    to_move = [run for run in elsewhere if not (context.job_of(run) or context.is_in_reserve(run))]
    return moves.trigger_readiness(trigger, to_move)


async def create_runs(
    context: Context, trigger: Trigger, manifests: Sequence[Json], *, in_groups: bool = False
) -> Readiness | None:
    """Returns the API server's refusal, if it made one.

    They are created in order, so that they start in order. With `in_groups`, those that can all start go together.
    """
    made = []

    async def create(manifest: Json) -> None:
        name = manifest["metadata"]["name"]
        try:
            await context.client.create(kinds.RUN, manifest)
            made.append(name)
        except AlreadyExists:
            await context.client.get(kinds.RUN, trigger.namespace, name)  # So that the cache counts it.

    exists = partial(context.cache.get, kinds.RUN, trigger.namespace)
    left = [manifest for manifest in manifests if not exists(manifest["metadata"]["name"])]
    try:
        while left:
            count = max(min(_spare_slots(context, trigger), _AT_ONCE), 1) if in_groups else 1
            together, left = left[:count], left[count:]
            await each_of(together, create, _AT_ONCE)
    except ApiError as error:
        if not error.refused:
            raise
        await make_room(context, trigger, str(error), wanted=len(manifests) - len(made))
        return not_ready(Reason.RUN_REFUSED, f"The API server refuses the Run: {error}")
    finally:
        if made:
            context.events.post(trigger, "RunCreated", f"Created Run {listed(made, most=3)}")
    return None


def _spare_slots(context: Context, trigger: Trigger) -> int:
    """How many new Runs are sure to start at once."""
    where = (trigger.namespace, trigger.spec.pipeline)
    if (pipeline := context.cache.get(kinds.PIPELINE, *where)) is None or not pipeline.readable:
        return 0
    if pipeline.spec.concurrency_key or pipeline.spec.pool:
        return 0
    taken = context.gates.slots(*where).occupancy(replaces=False)
    return free_slots(pipeline, taken) - len(context.gates.queue(*where))
