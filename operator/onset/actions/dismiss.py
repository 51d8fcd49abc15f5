"""Dismissing open failures. Users can't write Records, so for compact ones they ask the operator."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime

from onset.api import kinds, labels
from onset.api.kinds import Run
from onset.api.resource import AnyResource
from onset.explain.cluster import Cluster
from onset.explain.errors import CommandError
from onset.explain.snapshot import Snapshot
from onset.kube.concurrency import each_of
from onset.kube.transport import Conflict
from onset.rules.runs import compact, failures

# All of an object's annotations must fit in 256 KiB.
_REQUEST_CHARACTERS = 128 * 1024
_TRIES = 8


async def dismiss(cluster: Cluster, runs: Sequence[Run], seen: Snapshot, now: datetime) -> None:
    """Runs that are no open failures are left alone. One that has become compact since `seen` is dismissed as that."""
    for _ in range(_TRIES):
        await _dismiss_compact(cluster, runs, seen)
        if not (missed := await _dismiss_objects(cluster, runs, now)):
            return
        seen = await cluster.snapshot()
        runs = [run for run in seen.open_failures if run.name in missed and compact.is_same_run(missed[run.name], run)]
    raise CommandError("the open failures changed meanwhile", "Try again.")


async def _dismiss_objects(cluster: Cluster, runs: Sequence[Run], now: datetime) -> dict[str, Run]:
    """Returns by name the Runs that were gone, or on their way out."""
    missed: dict[str, Run] = {}

    async def annotate(run: Run) -> None:
        with suppress(Conflict):
            if not (await cluster.client.patch(run, failures.dismissal(now), urgent=True)).deleted:
                return
        missed[run.name] = run

    await each_of((run for run in runs if not compact.is_compact(run) and failures.is_open(run)), annotate)
    return missed


async def _dismiss_compact(cluster: Cluster, runs: Sequence[Run], seen: Snapshot) -> None:
    asked: dict[AnyResource, set[Run]] = {}
    for run in runs:
        if compact.is_compact(run) and failures.is_open(run):
            asked.setdefault(_whom_to_ask(run, seen), set()).add(run)
    for resource, chosen in asked.items():
        await _ask(cluster, resource, compact.request_for(chosen, seen.page_members), seen)


def _whom_to_ask(run: Run, seen: Snapshot) -> AnyResource:
    if resource := seen.trigger_of(run) or seen.of(kinds.PIPELINE).get(run.spec.pipeline):
        return resource
    raise CommandError(
        f"Run {run.name} is a compact open failure, and both its trigger and its Pipeline are gone",
        f"Apply Pipeline {run.spec.pipeline} again and repeat this, or wait until the trigger's memory is erased.",
    )


async def _ask(cluster: Cluster, resource: AnyResource, request: str, seen: Snapshot) -> None:
    """Earlier requests stay in the annotation until the operator has carried them out."""
    pages = {run.annotations[labels.COMPACT] for run in seen.page_members}
    existing = pages | {f"{run.annotations[labels.COMPACT]}/{run.name}" for run in seen.page_members}
    current: AnyResource | None = resource
    for _ in range(_TRIES):
        if current is None:
            break
        done = compact.requests_on(resource) - existing
        text = " ".join(sorted({*compact.requests_on(current), *request.split()} - done))
        if len(text) > _REQUEST_CHARACTERS:
            raise CommandError("too many compact open failures are named at once", "Name fewer, or use --failed.")
        metadata = {"resourceVersion": str(current.version), "annotations": {labels.DISMISS_REQUESTED: text}}
        with suppress(Conflict):
            await cluster.client.patch(current, {"metadata": metadata}, urgent=True)
            return
        current = await cluster.client.get(resource.kind, resource.namespace, resource.name)
    raise CommandError(f"{resource.kind.name} {resource.name} changed meanwhile", "Try again.")
