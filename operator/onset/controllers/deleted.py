"""The memory of deleted triggers: keeping it for the next trigger, and erasing it when none has come."""

from datetime import datetime

from onset.api import kinds, labels
from onset.api.kinds import Ledger
from onset.api.ledger import DeletedSchedule, LedgerSpec
from onset.api.reasons import Reason
from onset.api.stored import FORMAT
from onset.controllers import index, ledgers
from onset.controllers.context import Context, Key
from onset.kube.transport import ApiError
from onset.rules import names
from onset.rules.runs import failures
from onset.rules.triggers import memory


async def reconcile(context: Context, key: Key) -> datetime | None:
    """The key is a Ledger's. One that can't be read is left alone, because a newer release may have written it."""
    ledger = context.cache.get(kinds.LEDGER, key.namespace, key.name)
    kind, name = names.trigger_of_ledger(ledger) if ledger else names.ledger_owner(key.name)
    if kind == kinds.SCHEDULE.name:
        ledger = await _keep_schedule(context, key.namespace, name, ledger)
    elif ledger and ledger.readable and (state := ledger.spec.trigger) and kind in kinds.TRIGGERS:
        trigger = context.cache.get(kinds.TRIGGERS[kind], key.namespace, name)
        if trigger and not trigger.deleted and ledger is memory.in_use(context.ledgers_of(kind, key.namespace, name)):
            if ledger.owner and trigger.status.condition("Stalled"):
                await ledgers.store(context, ledger, state)  # A trigger that can't run hasn't disowned it.
            return None
        ledger = await ledgers.store(context, ledger, memory.retired(state, context.clock()))
    if ledger is None or (end := memory.kept_until(ledger)) is None:
        return None
    if context.clock() < end:
        return end
    former_names = ledger.spec.trigger.former_names if ledger.spec.trigger else None
    for each_name in (name, *(former_names or ())):
        await _give_up_runs(context, key.namespace, kind, each_name)
    await context.client.delete(ledger)
    return None


async def _keep_schedule(context: Context, namespace: str, name: str, ledger: Ledger | None) -> Ledger | None:
    """A Schedule's memory is its status, so that is stored in a Ledger from its deletion until another has it."""
    successor = context.find_trigger(kinds.SCHEDULE.name, namespace, name)
    status = context.deleted_schedules.get(namespace, name)
    if successor and successor.status.handled_through:
        context.deleted_schedules.forget(namespace, name, status)
        if ledger and ledger.readable:
            await context.client.delete(ledger)
        return None
    if status is None or (ledger and not ledger.readable):
        return ledger
    kept = DeletedSchedule(deleted_at=context.clock().replace(microsecond=0), status=status.to_json())
    spec = LedgerSpec(format=FORMAT, schedule=kept)
    marks = {labels.ROLE: "ledger", labels.TRIGGER: name, labels.DELETED: "true"}
    metadata = {"name": names.ledger(kinds.SCHEDULE.name, name), "namespace": namespace, "labels": marks}
    try:
        if ledger:
            ledger = await context.client.replace(ledger, spec)
        else:
            manifest = kinds.LEDGER.manifest(metadata, spec=spec.to_json())
            ledger = await context.client.create(kinds.LEDGER, manifest, urgent=False)
    except ApiError as error:
        # Most likely the whole namespace is being deleted. If not, the Schedule's newest Run tells where it was.
        if not (error.refused or error.gone):
            raise
    context.deleted_schedules.forget(namespace, name, status)
    return ledger


async def _give_up_runs(context: Context, namespace: str, kind: str, name: str) -> None:
    if context.find_trigger(kind, namespace, name):
        return
    dismissal = failures.dismissal(context.clock())
    for page in context.compact.pages_of(kind, namespace, name):
        await context.client.patch(page, dismissal)
    for run in context.cache.find(kinds.RUN, namespace, index.of_trigger(kind, name)):
        if failures.is_open(run):
            await context.client.patch(run, dismissal)
        elif run.status.reason == Reason.TRIGGER_NOT_FOUND:
            await context.client.patch(run, {"spec": {"stop": True}})
