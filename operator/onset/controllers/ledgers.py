"""A trigger's Ledger: opening it, working it off into Runs, and removing the pages that it no longer needs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import TypeVar

from onset.api import kinds, labels
from onset.api.base import Json
from onset.api.kinds import FileTrigger, Ledger, PipelineTrigger
from onset.api.ledger import FORMAT, LedgerSpec, TriggerLedger
from onset.api.resource import AnyResource
from onset.api.trigger import JoiningStatus
from onset.controllers.context import World
from onset.controllers.trigger import Target, create_runs, target_of
from onset.kube.concurrency import each_of
from onset.kube.transport import ApiError, Conflict
from onset.rules import names
from onset.rules.conditions import Verdict, not_ready, stalled
from onset.rules.files.file_arrivals import ledger_labels
from onset.rules.triggers import dispatch, readiness
from onset.rules.triggers.dispatch import Intake, Step
from onset.text import plural

S = TypeVar("S", bound=JoiningStatus)

_REFILL = 25
_REFILL_DELAY = timedelta(seconds=10)
_STATUS_DELAY = timedelta(seconds=5)
_SWEEP_EVERY = timedelta(hours=1)


class Halted(Exception):
    def __init__(self, verdict: Verdict) -> None:
        self.verdict = verdict


async def ensure_ledger(
    world: World, owner: AnyResource, fresh: LedgerSpec | None, marks: Mapping[str, str]
) -> Ledger | None:
    """The owner's Ledger, adopted if a restore left it without an owner. It is made from `fresh`, if that is given."""
    name = names.ledger(owner.kind.name, owner.name)
    ledger = world.cache.get(kinds.LEDGER, owner.namespace, name)
    if ledger is None and fresh is None:
        ledger = await world.client.get(kinds.LEDGER, owner.namespace, name)
    if ledger and ledger.owner and not owner.owns(ledger):
        # Its owner was deleted and made again, unless it is the cache that is out of date.
        current = await world.client.get(owner.kind, owner.namespace, owner.name)
        if current is None or current.uid != owner.uid:
            world.cache.forget(owner)
            raise Conflict(409, f"{owner} is gone")
        await world.client.delete(ledger)
        ledger = None
    if ledger is None:
        if fresh is None:
            return None
        metadata = {"name": name, "namespace": owner.namespace, "ownerReferences": owner.as_owner()}
        manifest = kinds.LEDGER.manifest(metadata | {"labels": {labels.ROLE: "ledger", **marks}}, spec=fresh.to_json())
        await world.client.create_or_get(kinds.LEDGER, manifest)
        return await ensure_ledger(world, owner, None, marks)
    if ledger.owner is None or labels.ROLE not in ledger.labels:
        adoption = {"ownerReferences": owner.as_owner(), "labels": {labels.ROLE: "ledger"}}
        return await world.client.patch(ledger, {"metadata": adoption})
    return ledger


async def open_ledger(
    world: World, trigger: FileTrigger | PipelineTrigger, prepare: Callable[[TriggerLedger], TriggerLedger]
) -> Ledger:
    """Raises Halted if the trigger had a Ledger and it is lost: a new one could repeat or skip events."""
    first = prepare(TriggerLedger(id=trigger.uid, born=trigger.created, since=world.clock().replace(microsecond=0)))
    fresh = None if trigger.status.ledger else LedgerSpec(format=FORMAT, trigger=first)
    try:
        ledger = await ensure_ledger(world, trigger, fresh, ledger_labels(first))
    except ApiError as error:
        if error.refused:
            raise Halted(not_ready("LedgerRefused", f"The API server refuses the Ledger: {error}")) from error
        raise
    advice = readiness.begin_again(trigger.kind.name)
    if ledger is None:
        name = names.ledger(trigger.kind.name, trigger.name)
        raise Halted(
            stalled("LedgerLost", f"Its Ledger {name} is gone, and with it what the trigger has seen. {advice}")
        )
    if not ledger.readable or ledger.spec.trigger is None:
        why = "it is empty" if ledger.readable else ledger.parsed
        message = f"Its Ledger {ledger.name} is damaged, or from a newer release ({why}). {advice}"
        raise Halted(stalled(readiness.LEDGER_UNREADABLE, message))
    return ledger


def state_of(ledger: Ledger) -> TriggerLedger:
    assert ledger.spec.trigger is not None
    return ledger.spec.trigger


async def store(world: World, ledger: Ledger, state: TriggerLedger) -> Ledger:
    """Raises Conflict if a sensor wrote first."""
    marks = {labels.ROLE: "ledger", **ledger_labels(state)}
    if state == state_of(ledger) and marks.items() <= ledger.labels.items():
        return ledger
    theirs = {key: value for key, value in ledger.labels.items() if not key.startswith(labels.watched_by(""))}
    return await world.client.replace(ledger, LedgerSpec(format=FORMAT, trigger=state), {"labels": theirs | marks})


@dataclass
class Worked:
    ledger: Ledger
    step: Step
    target: Target
    obstacle: Verdict | None
    refill_at: datetime | None


async def work_off(
    world: World,
    ledger: Ledger,
    intake: Intake,
    prepare: Callable[[TriggerLedger], TriggerLedger],
    *,
    may_expire: bool = True,
) -> Worked:
    """Create the outbox's Runs; then, in one write, clear it and fill it with the next."""
    trigger, state = intake.trigger, state_of(ledger)
    target = target_of(world, trigger)
    obstacle = target.obstacle
    if state.outbox and (pipeline := target.pipeline):
        manifests = [run for each in state.outbox for run in dispatch.runs_of(each, intake, pipeline)]
        obstacle = await create_runs(world, trigger, manifests)
        target = target_of(world, trigger)
        # A sensor has probably written meanwhile. Only this reconciler changes the outbox.
        newer = world.cache.get(kinds.LEDGER, ledger.namespace, ledger.name)
        if newer and newer.uid == ledger.uid and newer.readable and state_of(newer).outbox == state.outbox:
            ledger, state = newer, state_of(newer)
        # After a refusal too, or the Runs that were made could never be pruned to make room in a quota.
        made = {run.name for run in target.runs}
        state = dispatch.delivered(state, world.clock(), lambda name: obstacle is None or name in made)
    state = dispatch.count_skipped_runs(state, trigger, target.runs)
    refill_at = _refill_time(state, target, world.clock())
    room = 0 if trigger.spec.suspend or refill_at else target.room
    step = dispatch.advance(prepare(state), intake, room, world.clock(), may_expire=may_expire)
    ledger = await store(world, ledger, step.ledger)
    for sentence in step.drops:
        world.events.post(trigger, "Dropped", sentence, warning=True)
    return Worked(ledger, step, target, obstacle, refill_at)


def _refill_time(state: TriggerLedger, target: Target, now: datetime) -> datetime | None:
    """A backlog makes the Ledger large. While plenty of Runs wait anyway, rewrite it for several places at a time."""
    if not state.last_run_time or not 0 < target.room < min(len(state.waiting), _REFILL):
        return None
    plenty = sum(not run.status.job and not run.status.finished for run in target.own_runs) >= _REFILL
    return state.last_run_time + _REFILL_DELAY if plenty and now < state.last_run_time + _REFILL_DELAY else None


def has_more_urgent_work(world: World, trigger: FileTrigger | PipelineTrigger, worked: Worked) -> bool:
    """Runs come before the status, but a backlog mustn't keep it, and the deadlines, waiting for long."""
    busy = state_of(worked.ledger).outbox and not worked.obstacle
    if busy and world.clock() < world.first_noticed(trigger.uid, "busy") + _STATUS_DELAY:
        return True
    world.scratch.done.get(trigger.uid, {}).pop("busy", None)
    return False


def joining_status(status: S, worked: Worked, intake: Intake, elsewhere: int = 0) -> S:
    """`elsewhere` counts the events that wait outside the Ledger."""
    state = state_of(worked.ledger)
    return status.but(
        ledger=state.id,
        last_run=state.last_run,
        last_run_time=state.last_run_time,
        skipped=state.skipped,
        last_skip=state.last_skip,
        waiting=sum(not arrival.reused for arrival in state.waiting) + elsewhere,
        joins=dispatch.join_statuses(worked.step.grouping, intake) or None,
    )


def backlog_verdict(worked: Worked, waiting: int) -> Verdict | None:
    if worked.step.held and worked.target.pipeline and not state_of(worked.ledger).outbox:
        return readiness.queue_full(worked.target.pipeline, f"{plural(waiting, 'arrival')} must wait")
    return None


async def sweep_pages(world: World, ledger: Ledger) -> None:
    """Delete pages that the Ledger has left behind, and adopt those that a restore brought back."""
    state = state_of(ledger)
    in_use = frozenset(page.name for memory in state.memories.values() for page in memory.pages)
    never_had_any = not in_use and "sweep" not in world.scratch.done.get(ledger.uid, {})
    if never_had_any or world.is_done(ledger.uid, "sweep", in_use, world.clock() - _SWEEP_EVERY):
        return

    async def sweep(item: Json) -> None:
        page = kinds.LEDGER.read(item)
        memory = state.memories.get(page.annotations.get(labels.PAGE_SOURCE, ""))
        revision = page.annotations.get(labels.PAGE_REVISION, "")
        # A page for a revision that is yet to be written may be on its way into the Ledger.
        pending = memory is not None and revision.isdigit() and int(revision) > memory.revision
        if page.name not in in_use and not pending:
            await world.client.delete(page)
        elif page.owner is None:
            await world.client.patch(page, {"metadata": {"ownerReferences": ledger.as_owner()}})

    selector = f"{labels.PAGE_OF}={state.id}"
    async for listed in world.client.pages(kinds.LEDGER, ledger.namespace, labels=selector, metadata_only=True):
        await each_of(listed["items"], sweep)
    world.mark_done(ledger.uid, "sweep", in_use)
