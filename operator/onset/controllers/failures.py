"""Closing one trigger's open failures, as its other Runs end and as people dismiss them."""

from onset.api import kinds
from onset.api.kinds import Run
from onset.api.run import FailureState, RunStatus, TriggerRef
from onset.controllers import index
from onset.controllers.context import FAILURES, Context, Key
from onset.kube.concurrency import each_of
from onset.rules.runs import failures


def key_for(namespace: str, trigger: TriggerRef) -> Key:
    return Key(FAILURES, namespace, f"{trigger.kind}/{trigger.name}")


def pending(context: Context, namespace: str, kind: str, name: str) -> list[tuple[Run, RunStatus]]:
    """The statuses that are yet to be written."""
    if not context.cache.count(kinds.RUN, namespace, index.failed_by_trigger(kind, name)):
        return []
    runs = context.cache.find(kinds.RUN, namespace, index.of_trigger(kind, name))
    return failures.updates(runs, context.cache.get(kinds.TRIGGERS[kind], namespace, name))


async def reconcile(context: Context, key: Key) -> None:
    async def write(update: tuple[Run, RunStatus]) -> None:
        run, status = update
        await context.client.replace_status(run, status)
        if status.failure is not FailureState.OPEN:
            context.events.post(run, "FailureClosed", failures.closure(status))

    await each_of(pending(context, key.namespace, *key.name.split("/")), write)
