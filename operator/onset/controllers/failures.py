"""Closing one trigger's open failures, as its other Runs end and as people dismiss them."""

from onset.api.kinds import Run
from onset.api.run import FailureState, RunStatus
from onset.controllers import index
from onset.controllers.context import FAILURES, Context, Key
from onset.kube.concurrency import each_of
from onset.rules.runs import failures


def key_for(namespace: str, kind: str, name: str) -> Key:
    return Key(FAILURES, namespace, f"{kind}/{name}")


def pending(context: Context, kind: str, namespace: str, name: str) -> list[tuple[Run, RunStatus]]:
    """The statuses that are yet to be written."""
    if not context.runs_of_trigger(kind, namespace, name, index.failed_by_trigger):
        return []
    return failures.updates(context.runs_of_trigger(kind, namespace, name), context.find_trigger(kind, namespace, name))


async def reconcile(context: Context, key: Key) -> None:
    async def write(update: tuple[Run, RunStatus]) -> None:
        run, status = update
        await context.client.replace_status(run, status)
        if status.failure is not FailureState.OPEN:
            context.events.post(run, "FailureClosed", failures.closure(status))

    kind, _, name = key.name.partition("/")
    await each_of(pending(context, kind, key.namespace, name), write)
