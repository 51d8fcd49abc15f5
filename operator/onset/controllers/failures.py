"""Closing one trigger's open failures, as its other Runs end and as people dismiss them."""

from collections.abc import Iterable
from functools import partial

from onset.api import kinds, labels
from onset.api.kinds import Run
from onset.api.run import FailureState, RunStatus
from onset.controllers import index
from onset.controllers.context import FAILURES, Context, Key
from onset.kube.concurrency import each_of
from onset.rules.runs import failures
from onset.rules.runs.properties import names_of

# With more changed Runs than this, as at a start, it is cheaper to begin from the failures.
_FEW = 20


def key_for(namespace: str, kind: str, name: str) -> Key:
    return Key(FAILURES, namespace, f"{kind}/{name}")


def sharing_an_item(context: Context, kind: str, namespace: str, name: str, runs: Iterable[Run]) -> list[Run]:
    """The trigger's successes and failures that have an item of one of these Runs."""

    def with_item(key: int | None) -> list[Run]:
        return context.runs_of_trigger(kind, namespace, name, partial(index.with_item, key=key))

    keys = {key for run in runs for key in failures.item_keys(run)}
    sets = (run for run in with_item(None) if not keys.isdisjoint(failures.item_keys(run)))
    return [*sets, *(run for key in keys for run in with_item(key))]


def pending(context: Context, kind: str, namespace: str, name: str) -> list[tuple[Run, RunStatus]]:
    """The statuses that are yet to be written. Only Runs that have changed since there were none can cause any."""
    trigger = context.find_trigger(kind, namespace, name)
    all_names = names_of(trigger) if trigger else [name]
    changed = [run for each in all_names for run in context.unreviewed_ends.of(kind, namespace, each)]

    def found(term: index.Term) -> list[Run]:
        return context.runs_of_trigger(kind, namespace, name, term)

    sharing = partial(sharing_an_item, context, kind, namespace, name)
    updates = []
    if changed and any(
        context.cache.count(kinds.RUN, namespace, index.failed_by_trigger(kind, each)) for each in all_names
    ):
        suspects = found(index.failed_by_trigger) if len(changed) > _FEW else sharing(changed)
        touched = dict.fromkeys(filter(failures.is_unsettled, suspects))
        reruns = (context.cache.get(kinds.RUN, namespace, run.annotations.get(labels.RERUN_AS, "")) for run in touched)
        runs = list(dict.fromkeys([*sharing(touched), *filter(None, reruns)]))
        updates = [update for update in failures.updates(runs, trigger) if update[0] in touched]
    if not updates:
        context.unreviewed_ends.clear(run for run in changed if context.trigger_of(run) is trigger)
    return updates


async def reconcile(context: Context, key: Key) -> None:
    async def write(update: tuple[Run, RunStatus]) -> None:
        run, status = update
        await context.client.replace_status(run, status)
        if status.failure is not FailureState.OPEN:
            context.events.post(run, "FailureClosed", failures.closure(status))

    kind, _, name = key.name.partition("/")
    await each_of(pending(context, kind, key.namespace, name), write)
