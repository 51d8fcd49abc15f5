"""Running a marker's set again. Only the sensor can list it, so the trigger makes this Run itself."""

import asyncio
from datetime import datetime, timedelta

from onset.actions import given_times
from onset.api import kinds, labels
from onset.api.filetrigger import SourceStatus
from onset.api.kinds import FileTrigger, Run
from onset.api.reasons import Reason
from onset.api.requests import MarkerRequest, marker_request_in
from onset.explain.cluster import Cluster
from onset.explain.errors import CommandError
from onset.explain.references import reference_to
from onset.text import quoted

_SECONDS_BETWEEN_LOOKS = 1
_LOOKS = 300
_LOOKS_FOR_THE_RUN = 15


async def hand_over_again(cluster: Cluster, trigger: FileTrigger, source: str, path: str) -> list[Run]:
    """The Runs for the marker's set. There are none yet if it waits for a batch, a join or room in the queue."""
    if trigger.spec.suspend or trigger.status.ready_reason in (Reason.NOT_STARTED, Reason.ENDED):
        raise CommandError(
            f"FileTrigger {trigger.name} isn't polling, so nothing can list the marker's set", _see(cluster, trigger)
        )
    before = {run.uid for run in await _runs_with(cluster, trigger, path)}
    request = MarkerRequest(time=_time_for(trigger), source=source, path=path)
    notes = {labels.MARKER_REQUESTED: request.model_dump_json(), labels.POLL_REQUESTED: request.time.isoformat()}
    await cluster.client.patch(trigger, {"metadata": {"annotations": notes}}, urgent=True)
    if (await _answer(cluster, trigger, request)).marker_not_found:
        raise CommandError(f"source {source} has no file {quoted(path)}")
    for _ in range(1 if trigger.spec.forms_sets else _LOOKS_FOR_THE_RUN):
        new = [run for run in await _runs_with(cluster, trigger, path) if run.uid not in before]
        if new and len(new) >= (new[0].spec.event.part.of if new[0].spec.event.part else 1):
            return new
        await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
    return []


def _time_for(trigger: FileTrigger) -> datetime:
    """Later than the last request and than the trigger's memory, even if this clock is behind."""
    last = marker_request_in(trigger.annotations)
    return max(given_times.now(), (last.time if last else trigger.created) + timedelta(seconds=1))


async def _answer(cluster: Cluster, trigger: FileTrigger, request: MarkerRequest) -> SourceStatus:
    for _ in range(_LOOKS):
        await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
        current = await cluster.client.get(kinds.FILE_TRIGGER, trigger.namespace, trigger.name)
        if current is None or marker_request_in(current.annotations) != request:
            raise CommandError(f"FileTrigger {trigger.name} was deleted, or got another request, before it answered")
        for source in current.status.sources or ():
            if source.name == request.source and source.marker_request == request.time.isoformat():
                return source
    raise CommandError(
        "the sensor hasn't listed the set yet. It will when it can, so don't ask again", _see(cluster, trigger)
    )


async def _runs_with(cluster: Cluster, trigger: FileTrigger, path: str) -> list[Run]:
    runs = await cluster.all(kinds.RUN, f"{labels.TRIGGER}={trigger.name}")
    return [
        run
        for run in runs
        if run.readable and any(file.marker and file.path == path for file in run.spec.event.files or ())
    ]


def _see(cluster: Cluster, trigger: FileTrigger) -> str:
    return f"See: {cluster.target.onset('why', reference_to(trigger))}"
