"""Checks and creates the Runs that a user asks for."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from onset.actions import replay
from onset.api import kinds, labels
from onset.api.base import Json
from onset.api.kinds import Pipeline, Run, Trigger
from onset.api.problems import FieldError, Invalid
from onset.explain.cluster import Cluster
from onset.explain.errors import CommandError
from onset.explain.references import read_reference, reference_to
from onset.kube.transport import ApiError
from onset.rules.runs import quota
from onset.rules.runs.admission import pipeline_blocker
from onset.rules.validation import checks

_ROOM_REQUESTS = 3
_SECONDS_TO_MAKE_ROOM = 4


@dataclass(frozen=True)
class GivenEvent:
    """The values that the user gives in place of a trigger's event."""

    time: str | None = None
    files: Sequence[str] = ()
    upstreams: Sequence[str] = ()
    literal: bool = False
    """Whether `files` are real names even if they look like globs."""


async def as_triggered(cluster: Cluster, trigger: Trigger, pipeline: Pipeline, given_event: GivenEvent) -> list[Json]:
    if trigger.kind is kinds.SCHEDULE:
        _raise_any(checks.schedule_problems(trigger.spec))
        return [replay.scheduled_run(trigger, pipeline, given_event.time)]
    if trigger.kind is kinds.FILE_TRIGGER:
        connections = (await cluster.snapshot(kinds.CONNECTION)).usable_connections
        _raise_any(checks.file_trigger_problems(trigger.spec, connections))
        return replay.file_runs(
            trigger, pipeline, connections, given_event.files, given_event.time, literal=given_event.literal
        )
    _raise_any(checks.pipeline_trigger_problems(trigger.spec))
    seen = await cluster.snapshot(kinds.PIPELINE, kinds.PIPELINE_TRIGGER, kinds.RUN)
    named = [read_reference(word, [kinds.RUN]).name for word in given_event.upstreams]
    follows = seen.graph.follows(trigger.name)
    return replay.upstream_runs(trigger, pipeline, follows, seen.of(kinds.RUN), named, given_event.time)


def _raise_any(problems: Sequence[FieldError]) -> None:
    if problems:
        raise Invalid(*problems)


def usable(cluster: Cluster, pipeline: Pipeline) -> Pipeline:
    if blocker := pipeline_blocker(pipeline.name, pipeline):
        raise CommandError(blocker.message, f"See: {cluster.target.onset('why', reference_to(pipeline))}")
    return pipeline


@dataclass(frozen=True)
class RunRequest:
    pipeline: Pipeline
    manifest: Json
    original: Run | None = None


async def create(cluster: Cluster, request: RunRequest) -> Run:
    run = await _create_within_quota(cluster, request)
    if request.original:
        with suppress(ApiError):  # The Run exists, which is what counts.
            note = {"metadata": {"annotations": {labels.RERUN_AS: run.name}}}
            await cluster.client.patch(request.original, note, urgent=True)
    return run


async def _create_within_quota(cluster: Cluster, request: RunRequest) -> Run:
    """If finished Runs fill a quota, a rerun asks the operator to delete one. Only the operator knows which can go."""
    for _ in range(_ROOM_REQUESTS):
        try:
            return await cluster.client.create(kinds.RUN, request.manifest)
        except ApiError as error:
            if request.original is None or quota.shortage_in(str(error)) is None:
                raise
        note = {"metadata": {"annotations": {labels.ROOM_REQUESTED: "true"}}}
        await cluster.client.patch(request.original, note, urgent=True)
        await asyncio.sleep(_SECONDS_TO_MAKE_ROOM)
    return await cluster.client.create(kinds.RUN, request.manifest)
