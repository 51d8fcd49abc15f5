"""`onset run`, and creating the Runs that a command has asked for."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from onset.api import kinds, labels
from onset.api.base import Json
from onset.api.kinds import Pipeline, Run, Trigger
from onset.api.problems import Invalid, Problem
from onset.cli import replay
from onset.cli.cluster import Cluster
from onset.cli.failure import Failure
from onset.cli.output import Format, print_objects, remark, say
from onset.cli.pacing import await_room, drops_runs
from onset.cli.references import TRIGGERS, read_reference, reference_to
from onset.cli.waiting import await_outcome, exit_code
from onset.kube.transport import ApiError
from onset.rules import checks
from onset.rules.admission import pipeline_trouble


@dataclass(frozen=True)
class Manner:
    wait: bool = False
    logs: bool = False
    dry_run: bool = False
    output: Format | None = None


@dataclass(frozen=True)
class Occasion:
    """What stands in for a trigger's event."""

    time: str | None = None
    files: Sequence[str] = ()
    upstreams: Sequence[str] = ()


async def run_pipeline(cluster: Cluster, word: str, values: Mapping[str, str], time: str | None, manner: Manner) -> int:
    found = (await cluster.matches(read_reference(word, [kinds.PIPELINE, *TRIGGERS])))[0]
    if found.kind is not kinds.PIPELINE:
        command = cluster.target.onset("run", "--trigger", reference_to(found))
        raise Failure(f"{found.name} is a {found.kind.name}, not a Pipeline", f"To run it as it would fire: {command}")
    pipeline = usable(cluster, found)
    return await start(cluster, [Order(pipeline, replay.manual_run(pipeline, values, time))], manner)


async def run_trigger(
    cluster: Cluster, word: str, values: Mapping[str, str], occasion: Occasion, manner: Manner
) -> int:
    trigger = await cluster.find(read_reference(word, TRIGGERS))
    for option, given, kind in (
        ("--file", occasion.files, kinds.FILE_TRIGGER),
        ("--upstream", occasion.upstreams, kinds.PIPELINE_TRIGGER),
    ):
        if given and trigger.kind is not kind:
            raise Failure(f"{option} is for a {kind.name}, and {trigger.name} is a {trigger.kind.name}")
    try:
        pipeline = usable(cluster, await cluster.pipeline(trigger.spec.pipeline))
        manifests = await _as_triggered(cluster, replay.with_values(trigger, values), pipeline, occasion)
    except Invalid as error:
        raise Failure(f"{trigger.kind.name} {trigger.name} is invalid: {error}") from error
    return await start(cluster, [Order(pipeline, manifest) for manifest in manifests], manner)


async def _as_triggered(cluster: Cluster, trigger: Trigger, pipeline: Pipeline, occasion: Occasion) -> list[Json]:
    if trigger.kind is kinds.SCHEDULE:
        _raise_any(checks.schedule_problems(trigger.spec))
        return [replay.scheduled_run(trigger, pipeline, occasion.time)]
    if trigger.kind is kinds.FILE_TRIGGER:
        connections = (await cluster.snapshot(kinds.CONNECTION)).usable_connections
        _raise_any(checks.file_trigger_problems(trigger.spec, connections))
        return replay.file_runs(trigger, pipeline, connections, occasion.files, occasion.time)
    _raise_any(checks.pipeline_trigger_problems(trigger.spec))
    seen = await cluster.snapshot(kinds.PIPELINE, kinds.PIPELINE_TRIGGER, kinds.RUN)
    named = [read_reference(word, [kinds.RUN]).name for word in occasion.upstreams]
    follows = seen.graph.follows.get(trigger.name, {})
    return replay.upstream_runs(trigger, pipeline, follows, seen.of(kinds.RUN), named, occasion.time)


def _raise_any(problems: Sequence[Problem]) -> None:
    if problems:
        raise Invalid(*problems)


def usable(cluster: Cluster, pipeline: Pipeline) -> Pipeline:
    if trouble := pipeline_trouble(pipeline.name, pipeline):
        raise Failure(trouble.message, f"See: {cluster.target.onset('why', reference_to(pipeline))}")
    return pipeline


@dataclass(frozen=True)
class Order:
    pipeline: Pipeline
    manifest: Json
    original: Run | None = None


async def start(cluster: Cluster, orders: Sequence[Order], manner: Manner) -> int:
    for order in orders:
        replay.checked(order.manifest, order.pipeline)
    if manner.dry_run:
        print_objects([order.manifest for order in orders], manner.output or "yaml")
        return 0
    for name in dict.fromkeys(order.pipeline.name for order in orders if order.pipeline.spec.suspend):
        command = cluster.target.onset("resume", f"pipeline/{name}")
        remark(f"warning: Pipeline {name} is suspended, so its Runs wait until: {command}")
    runs = []
    for order in orders:
        if len(orders) > 1 and drops_runs(order.pipeline):
            await await_room(cluster, order.pipeline)
        runs.append(await _create(cluster, order))
        if not manner.output:
            # With --logs, standard output is the containers' alone.
            (remark if manner.logs else say)(f"{reference_to(runs[-1])} created")
    waits = manner.wait or manner.logs
    outcomes = [await await_outcome(cluster, run, logs=manner.logs) for run in runs] if waits else []
    if manner.output:
        bodies = [await cluster.client.get_json(kinds.RUN, run.namespace, run.name) for run in runs]
        print_objects(list(filter(None, bodies)), manner.output)
    return exit_code(outcomes)


async def _create(cluster: Cluster, order: Order) -> Run:
    run = await cluster.client.create(kinds.RUN, order.manifest)
    if order.original:
        with suppress(ApiError):  # The Run exists, which is what counts.
            note = {"metadata": {"annotations": {labels.RERUN_AS: run.name}}}
            await cluster.client.patch(order.original, note, urgent=True)
    return run
