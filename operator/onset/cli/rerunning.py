"""`onset rerun` and `onset dismiss`."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from onset.api import kinds, labels
from onset.api.base import Json
from onset.api.kinds import Pipeline, Run
from onset.api.scalars import format_time
from onset.cli import instants, replay, reruns
from onset.cli.cluster import Cluster
from onset.cli.control import print_current, tell
from onset.cli.failure import Failure
from onset.cli.output import Format, remark
from onset.cli.references import Reference, read_reference, read_references
from onset.cli.snapshot import Snapshot
from onset.cli.starting import Manner, Order, start, usable
from onset.rules import access, failures, refit
from onset.rules.checks import value_problems
from onset.rules.runs import event_time, run_manifest


async def rerun(cluster: Cluster, words: Sequence[str], values: Mapping[str, str], manner: Manner) -> int:
    runs = [await cluster.find(reference) for reference in read_references(words, [kinds.RUN])]
    seen = await cluster.snapshot()
    return await start(cluster, [await _order(cluster, run, values, seen) for run in runs], manner)


async def rerun_failed(cluster: Cluster, word: str, values: Mapping[str, str], manner: Manner) -> int:
    name, seen = await _pipeline_or_its_remains(cluster, word)
    if not (runs := reruns.still_failed(seen, name)):
        going = " Its open failures are being rerun already." if seen.open_failures_of(name) else ""
        remark(f"Pipeline {name} has no failures to rerun.{going}")
    orders = []
    for run in runs:
        try:
            orders.append(await _order(cluster, run, values, seen))
        except Failure as failure:
            remark(f"warning: Run {run.name} was not rerun. {' '.join(failure.args)}")
    return await start(cluster, orders, manner) or int(len(orders) < len(runs))


async def _pipeline_or_its_remains(cluster: Cluster, word: str) -> tuple[str, Snapshot]:
    """Open failures outlive their Pipeline, so its name still stands for them."""
    reference, seen = read_reference(word, [kinds.PIPELINE]), await cluster.snapshot()
    if reference.name not in seen.of(kinds.PIPELINE) and not seen.open_failures_of(reference.name):
        raise await cluster.not_found(reference)
    return reference.name, seen


async def _order(cluster: Cluster, run: Run, values: Mapping[str, str], seen: Snapshot) -> Order:
    """The same event again, in the Pipeline that its trigger names now. Raises Failure if that can't work."""
    if not run.readable:
        raise Failure(f"Run {run.name} is invalid: {run.parsed}")
    if obstacle := reruns.obstacle(run, seen.trigger_of(run), cluster.target):
        raise Failure(obstacle)
    if (pipeline := seen.of(kinds.PIPELINE).get(seen.home_of(run))) is None:
        raise await cluster.not_found(Reference(seen.home_of(run), [kinds.PIPELINE]))
    manifest = _repeated(run, usable(cluster, pipeline), values, seen)
    if run.spec.event.files:
        trigger = seen.trigger_of(run)
        try:
            with suppress(access.ConnectionMissing):  # The Run waits for it.
                file_trigger = trigger if trigger and trigger.kind is kinds.FILE_TRIGGER else None
                access.grants_for(run.spec.but(pipeline=pipeline.name), file_trigger, seen.usable_connections)
        except access.NotCovered as error:
            raise Failure(f"Run {run.name} can no longer reach its files. {error}") from error
    return Order(pipeline, replay.checked(manifest, pipeline), run)


def _repeated(run: Run, pipeline: Pipeline, overrides: Mapping[str, str], seen: Snapshot) -> Json:
    given, errors = run.spec.parameters, run.spec.event.errors
    if (trigger := seen.trigger_of(run)) and not value_problems(trigger):
        occasion = refit.occasion_of(run, trigger, seen.usable_connections, seen.of(kinds.RUN).get)
        given, errors = refit.refit(given, occasion, replay.with_values(trigger, overrides), pipeline.spec)
    # A manual Run's time is that of its creation, which the new one must not take for its own.
    event = run.spec.event.but(time=event_time(run), errors=errors or None)
    notes = {key: value for key, value in run.annotations.items() if key == labels.LATEST_ONLY}
    return run_manifest(pipeline, None, {**given, **overrides}, event, notes)


async def dismiss(cluster: Cluster, words: Sequence[str], output: Format | None) -> None:
    runs: list[Run] = [await cluster.find(reference) for reference in read_references(words, [kinds.RUN])]
    for run in runs:
        if not run.status.finished:
            raise Failure(f"Run {run.name} hasn't ended", f"To stop it: {cluster.target.onset('stop', run.name)}")
        if not failures.is_failure(run):
            kinds_of_event = "a failed Run for a file, an upstream Run, or a time under catchUp: All"
            raise Failure(f"Run {run.name} is not an open failure, which is {kinds_of_event}")
    await _dismiss(cluster, runs, output)


async def dismiss_failed(cluster: Cluster, word: str, output: Format | None) -> None:
    name, seen = await _pipeline_or_its_remains(cluster, word)
    if not (runs := seen.open_failures_of(name)):
        remark(f"Pipeline {name} has no open failures.")
    await _dismiss(cluster, runs, output)


async def _dismiss(cluster: Cluster, runs: Sequence[Run], output: Format | None) -> None:
    request = {"metadata": {"annotations": {labels.DISMISSED: format_time(instants.now())}}}
    for run in runs:
        if failures.is_open(run):
            await cluster.client.patch(run, request, urgent=True)
        tell(run, "dismissed" if failures.is_open(run) else "was closed already", output)
    await print_current(cluster, runs, output)
