"""A trigger's Ledger: opening it, working it off into Runs, and removing the pages that it no longer needs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import TypeVar

from onset.api import kinds, labels
from onset.api.base import Json
from onset.api.kinds import FileTrigger, Ledger, PipelineTrigger
from onset.api.ledger import FORMAT, LedgerSpec, TriggerLedger
from onset.api.reasons import Reason
from onset.api.resource import AnyResource
from onset.api.trigger import JoiningStatus
from onset.controllers.context import Context
from onset.controllers.trigger import TriggerTarget, create_runs, target_of
from onset.kube.concurrency import each_of
from onset.kube.transport import ApiError, Conflict
from onset.rules import names
from onset.rules.conditions import Readiness, not_ready, stalled
from onset.rules.files.file_arrivals import ledger_labels
from onset.rules.triggers import dispatch, summaries
from onset.rules.triggers.dispatch import ArrivalSource, Step
from onset.text import plural

S = TypeVar("S", bound=JoiningStatus)

_REFILL = 25
_REFILL_DELAY = timedelta(seconds=10)
_STATUS_DELAY = timedelta(seconds=5)
_SWEEP_EVERY = timedelta(hours=1)


class Blocked(Exception):
    def __init__(self, readiness: Readiness) -> None:
        self.readiness = readiness


async def ensure_ledger(
    context: Context, owner: AnyResource, fresh: LedgerSpec | None, marks: Mapping[str, str]
) -> Ledger | None:
    """The owner's Ledger, adopted if a restore left it without an owner. It is made from `fresh`, if that is given."""
    name = names.ledger(owner.kind.name, owner.name)
    ledger = context.cache.get(kinds.LEDGER, owner.namespace, name)
    if ledger is None and fresh is None:
        ledger = await context.client.get(kinds.LEDGER, owner.namespace, name)
    if ledger and ledger.owner and not owner.owns(ledger):
        # Its owner was deleted and made again, unless it is the cache that is out of date.
        current = await context.client.get(owner.kind, owner.namespace, owner.name)
        if current is None or current.uid != owner.uid:
            context.cache.forget(owner)
            raise Conflict(409, f"{owner} is gone")
        await context.client.delete(ledger)
        ledger = None
    if ledger is None:
        if fresh is None:
            return None
        metadata = {"name": name, "namespace": owner.namespace, "ownerReferences": owner.as_owner()}
        manifest = kinds.LEDGER.manifest(metadata | {"labels": {labels.ROLE: "ledger", **marks}}, spec=fresh.to_json())
        await context.client.create_or_get(kinds.LEDGER, manifest)
        return await ensure_ledger(context, owner, None, marks)
    if ledger.owner is None or labels.ROLE not in ledger.labels:
        adoption = {"ownerReferences": owner.as_owner(), "labels": {labels.ROLE: "ledger"}}
        return await context.client.patch(ledger, {"metadata": adoption})
    return ledger


async def open_ledger(
    context: Context, trigger: FileTrigger | PipelineTrigger, prepare: Callable[[TriggerLedger], TriggerLedger]
) -> Ledger:
    """Raises Halted if the trigger had a Ledger and it is lost: a new one could repeat or skip events."""
    first = prepare(TriggerLedger(id=trigger.uid, born=trigger.created, since=context.clock().replace(microsecond=0)))
    fresh = None if trigger.status.ledger else LedgerSpec(format=FORMAT, trigger=first)
    try:
        ledger = await ensure_ledger(context, trigger, fresh, ledger_labels(first))
    except ApiError as error:
        if error.refused:
            raise Blocked(not_ready(Reason.LEDGER_REFUSED, f"The API server refuses the Ledger: {error}")) from error
        raise
    advice = summaries.begin_again(trigger.kind.name)
    if ledger is None:
        name = names.ledger(trigger.kind.name, trigger.name)
        raise Blocked(
            stalled(Reason.LEDGER_LOST, f"Its Ledger {name} is gone, and with it what the trigger has seen. {advice}")
        )
    if not ledger.readable or ledger.spec.trigger is None:
        why = "it is empty" if ledger.readable else ledger.parsed
        message = f"Its Ledger {ledger.name} is damaged, or from a newer release ({why}). {advice}"
        raise Blocked(stalled(Reason.LEDGER_UNREADABLE, message))
    return ledger


def state_of(ledger: Ledger) -> TriggerLedger:
    assert ledger.spec.trigger is not None
    return ledger.spec.trigger


async def store(context: Context, ledger: Ledger, state: TriggerLedger) -> Ledger:
    """Raises Conflict if a sensor wrote first."""
    marks = {labels.ROLE: "ledger", **ledger_labels(state)}
    if state == state_of(ledger) and marks.items() <= ledger.labels.items():
        return ledger
    theirs = {key: value for key, value in ledger.labels.items() if not key.startswith(labels.watched_by(""))}
    return await context.client.replace(ledger, LedgerSpec(format=FORMAT, trigger=state), {"labels": theirs | marks})


@dataclass
class Dispatched:
    ledger: Ledger
    step: Step
    target: TriggerTarget
    blocker: Readiness | None
    refill_at: datetime | None


async def dispatch_arrivals(
    context: Context,
    ledger: Ledger,
    arrival_source: ArrivalSource,
    prepare: Callable[[TriggerLedger], TriggerLedger],
    *,
    may_expire: bool = True,
) -> Dispatched:
    """Create the outbox's Runs; then, in one write, clear it and fill it with the next."""
    trigger, state = arrival_source.trigger, state_of(ledger)
    target = target_of(context, trigger)
    blocker = target.blocker
    if state.outbox and (pipeline := target.pipeline):
        manifests = [run for each in state.outbox for run in dispatch.runs_of(each, arrival_source, pipeline)]
        blocker = await create_runs(context, trigger, manifests)
        target = target_of(context, trigger)
        # A sensor has probably written meanwhile. Only this reconciler changes the outbox.
        newer = context.cache.get(kinds.LEDGER, ledger.namespace, ledger.name)
        if newer and newer.uid == ledger.uid and newer.readable and state_of(newer).outbox == state.outbox:
            ledger, state = newer, state_of(newer)
        # After a refusal too, or the Runs that were made could never be pruned to make room in a quota.
        made = {run.name for run in target.runs}
        state = dispatch.delivered(state, context.clock(), lambda name: blocker is None or name in made)
    state = dispatch.count_skipped_runs(state, trigger, target.runs)
    refill_at = _refill_time(state, target, context.clock())
    room = 0 if trigger.spec.suspend or refill_at else target.room
    step = dispatch.advance(prepare(state), arrival_source, room, context.clock(), may_expire=may_expire)
    ledger = await store(context, ledger, step.ledger)
    for sentence in step.drops:
        context.events.post(trigger, "Dropped", sentence, warning=True)
    return Dispatched(ledger, step, target, blocker, refill_at)


def _refill_time(state: TriggerLedger, target: TriggerTarget, now: datetime) -> datetime | None:
    """A backlog makes the Ledger large. While plenty of Runs wait anyway, rewrite it for several places at a time."""
    if not state.last_run_time or not 0 < target.room < min(len(state.waiting), _REFILL):
        return None
    plenty = sum(not run.status.job and not run.status.finished for run in target.own_runs) >= _REFILL
    return state.last_run_time + _REFILL_DELAY if plenty and now < state.last_run_time + _REFILL_DELAY else None


def has_more_urgent_work(context: Context, trigger: FileTrigger | PipelineTrigger, dispatched: Dispatched) -> bool:
    """Runs come before the status, but a backlog mustn't keep it, and the deadlines, waiting for long."""
    busy = state_of(dispatched.ledger).outbox and not dispatched.blocker
    if busy and context.clock() < context.busy_since.setdefault(trigger, context.clock()) + _STATUS_DELAY:
        return True
    context.busy_since.discard(trigger)
    return False


def joining_status(status: S, dispatched: Dispatched, arrival_source: ArrivalSource, elsewhere: int = 0) -> S:
    """`elsewhere` counts the events that wait outside the Ledger."""
    state = state_of(dispatched.ledger)
    return status.but(
        ledger=state.id,
        last_run=state.last_run,
        last_run_time=state.last_run_time,
        skipped=state.skipped,
        last_skip=state.last_skip,
        waiting=sum(not arrival.reused for arrival in state.waiting) + elsewhere,
        joins=dispatch.join_statuses(dispatched.step.grouping, arrival_source) or None,
    )


def backlog_readiness(dispatched: Dispatched, waiting: int) -> Readiness | None:
    if dispatched.step.held and dispatched.target.pipeline and not state_of(dispatched.ledger).outbox:
        return summaries.queue_full(dispatched.target.pipeline, f"{plural(waiting, 'arrival')} must wait")
    return None


async def sweep_pages(context: Context, ledger: Ledger) -> None:
    """Delete pages that the Ledger has left behind, and adopt those that a restore brought back."""
    state = state_of(ledger)
    in_use = frozenset(page.name for memory in state.memories.values() for page in memory.pages)
    never_had_any = not in_use and not context.page_sweeps.was_ever_done(ledger)
    if never_had_any or context.page_sweeps.is_done(ledger, in_use, since=context.clock() - _SWEEP_EVERY):
        return

    async def sweep(item: Json) -> None:
        page = kinds.LEDGER.read(item)
        memory = state.memories.get(page.annotations.get(labels.PAGE_SOURCE, ""))
        revision = page.annotations.get(labels.PAGE_REVISION, "")
        # A page for a revision that is yet to be written may be on its way into the Ledger.
        pending = memory is not None and revision.isdigit() and int(revision) > memory.revision
        if page.name not in in_use and not pending:
            await context.client.delete(page)
        elif page.owner is None:
            await context.client.patch(page, {"metadata": {"ownerReferences": ledger.as_owner()}})

    selector = f"{labels.PAGE_OF}={state.id}"
    async for listed in context.client.pages(kinds.LEDGER, ledger.namespace, labels=selector, metadata_only=True):
        await each_of(listed["items"], sweep)
    context.page_sweeps.mark_done(ledger, in_use)
