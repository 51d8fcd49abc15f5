"""`onset run`, and creating the Runs that a command has asked for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from onset.actions import replay
from onset.actions.start import Occasion, Order, as_triggered, create, usable
from onset.api import kinds
from onset.api.problems import Invalid
from onset.cli.output import Format, print_objects, remark, say
from onset.cli.pacing import await_room, drops_runs
from onset.cli.waiting import await_outcome, exit_code
from onset.explain.cluster import Cluster
from onset.explain.errors import Failure
from onset.explain.references import TRIGGERS, read_reference, reference_to


@dataclass(frozen=True)
class Manner:
    wait: bool = False
    logs: bool = False
    dry_run: bool = False
    output: Format | None = None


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
        manifests = await as_triggered(cluster, replay.with_values(trigger, values), pipeline, occasion)
    except Invalid as error:
        raise Failure(f"{trigger.kind.name} {trigger.name} is invalid: {error}") from error
    return await start(cluster, [Order(pipeline, manifest) for manifest in manifests], manner)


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
        runs.append(await create(cluster, order))
        if not manner.output:
            # With --logs, standard output is the containers' alone.
            (remark if manner.logs else say)(f"{reference_to(runs[-1])} created")
    waits = manner.wait or manner.logs
    outcomes = [await await_outcome(cluster, run, logs=manner.logs) for run in runs] if waits else []
    if manner.output:
        bodies = [await cluster.client.get_json(kinds.RUN, run.namespace, run.name) for run in runs]
        print_objects(list(filter(None, bodies)), manner.output)
    return exit_code(outcomes)
