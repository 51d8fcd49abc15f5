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
    """Runs that are no open failures are left alone."""
    asked: dict[AnyResource, set[Run]] = {}
    for run in runs:
        if compact.is_compact(run) and failures.is_open(run):
            asked.setdefault(_whom_to_ask(run, seen), set()).add(run)
    for resource, chosen in asked.items():
        await _ask(cluster, resource, compact.request_for(chosen, seen.compact_runs), seen)
    objects = [run for run in runs if not compact.is_compact(run) and failures.is_open(run)]
    await each_of(objects, lambda run: cluster.client.patch(run, failures.dismissal(now), urgent=True))


def _whom_to_ask(run: Run, seen: Snapshot) -> AnyResource:
    if resource := seen.trigger_of(run) or seen.of(kinds.PIPELINE).get(run.spec.pipeline):
        return resource
    raise CommandError(
        f"Run {run.name} is a compact open failure, and both its trigger and its Pipeline are gone",
        f"Apply Pipeline {run.spec.pipeline} again and repeat this, or wait until the trigger's memory is erased.",
    )


async def _ask(cluster: Cluster, resource: AnyResource, request: str, seen: Snapshot) -> None:
    """Earlier requests stay in the annotation until the operator has carried them out."""
    pages = {run.annotations[labels.COMPACT] for run in seen.compact_runs}
    existing = pages | {f"{run.annotations[labels.COMPACT]}/{run.name}" for run in seen.compact_runs}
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
