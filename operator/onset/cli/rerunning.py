"""`onset rerun` and `onset dismiss`."""

from collections.abc import Mapping, Sequence

from onset.actions import given_times
from onset.actions.rerun import pipeline_or_its_remains, rerun_request
from onset.api import kinds
from onset.api.kinds import Run
from onset.cli.control import print_current, tell
from onset.cli.output import Format, remark
from onset.cli.starting import StartOptions, start
from onset.explain import reruns
from onset.explain.cluster import Cluster
from onset.explain.errors import CommandError
from onset.explain.references import read_references
from onset.rules.after_success.tasks import pending_in
from onset.rules.runs import failures


async def rerun(cluster: Cluster, words: Sequence[str], values: Mapping[str, str], options: StartOptions) -> int:
    runs = [await cluster.find(reference) for reference in read_references(words, [kinds.RUN])]
    seen = await cluster.snapshot()
    return await start(cluster, [await rerun_request(cluster, run, values, seen) for run in runs], options)


async def rerun_failed(cluster: Cluster, word: str, values: Mapping[str, str], options: StartOptions) -> int:
    name, seen = await pipeline_or_its_remains(cluster, word)
    if not (runs := reruns.still_failed(seen, name)):
        going = " Its open failures are being rerun already." if seen.open_failures_of(name) else ""
        remark(f"Pipeline {name} has no failures to rerun.{going}")
    requests = []
    for run in runs:
        try:
            requests.append(await rerun_request(cluster, run, values, seen))
        except CommandError as failure:
            remark(f"warning: Run {run.name} was not rerun. {' '.join(failure.args)}")
    return await start(cluster, requests, options) or int(len(requests) < len(runs))


async def dismiss(cluster: Cluster, words: Sequence[str], output: Format | None) -> None:
    runs: list[Run] = [await cluster.find(reference) for reference in read_references(words, [kinds.RUN])]
    for run in runs:
        if not run.status.finished:
            raise CommandError(f"Run {run.name} hasn't ended", f"To stop it: {cluster.target.onset('stop', run.name)}")
        if not failures.is_failure(run) and not pending_in(run):
            definition = "An open failure is a failed Run for a file, an upstream Run, or a time under catchUp: All."
            raise CommandError(f"Run {run.name} is not an open failure", definition)
    await _dismiss(cluster, runs, output)


async def dismiss_failed(cluster: Cluster, word: str, output: Format | None) -> None:
    name, seen = await pipeline_or_its_remains(cluster, word)
    if not (runs := seen.open_failures_of(name)):
        remark(f"Pipeline {name} has no open failures.")
    await _dismiss(cluster, runs, output)


async def _dismiss(cluster: Cluster, runs: Sequence[Run], output: Format | None) -> None:
    request = failures.dismissal(given_times.now())
    for run in runs:
        if failures.is_open(run) or pending_in(run):
            await cluster.client.patch(run, request, urgent=True)
            tell(run, "dismissed, so its files stay where they are" if pending_in(run) else "dismissed", output)
        else:
            tell(run, "was closed already", output)
    await print_current(cluster, runs, output)
