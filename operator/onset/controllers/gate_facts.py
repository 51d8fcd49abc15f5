"""Gathering what the gate needs to know besides a Pipeline's waiting Runs."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from functools import cache, partial

from onset.api import kinds, labels
from onset.api.kinds import Run, Trigger
from onset.api.resource import AnyKind
from onset.api.run import TriggerRef
from onset.controllers.context import Context, Key
from onset.controllers.success_ledgers import known_to
from onset.kube.concurrency import each_of
from onset.rules import names
from onset.rules.files import lockout
from onset.rules.files.coverage import accepted_sources
from onset.rules.instants import latest
from onset.rules.pools.state import pool_of
from onset.rules.runs.admission import GateFacts
from onset.rules.runs.history import KEEP_AT_LEAST
from onset.rules.runs.keys import KeyTurn, key_in_use
from onset.rules.runs.properties import is_own_run, trigger_of
from onset.rules.runs.run_queue import RunQueue
from onset.rules.waits.conditions import deadline_of
from onset.rules.waits.successes import IndexKey, Known


def gate_facts_of(context: Context, key: Key, waiting: Sequence[Run]) -> GateFacts:
    namespace, triggers = key.namespace, _triggers(context, waiting)
    connections = context.usable_connections(namespace, _connection_names(triggers, waiting))
    named = (context.cache.get(kinds.PIPELINE, namespace, name) for name in _pipeline_names(key, triggers))
    pipelines = {pipeline.name: pipeline for pipeline in named if pipeline}
    return GateFacts(
        pipeline=pipelines.get(key.name),
        triggers=triggers,
        connections=connections,
        locked_out=locked_out(context, namespace, connections),
        other_pipelines=pipelines,
        find_run=partial(context.cache.get, kinds.RUN, namespace),
        late_jobs=context.job_requests.may_land_until,
        successes=_successes(context, triggers.values(), waiting),
        key_turns=_key_turns(context, key, waiting),
        pool=context.pools.facts_for(pipelines.get(key.name)),
    )


def _successes(
    context: Context, triggers: Iterable[Trigger], waiting: Sequence[Run]
) -> dict[str, dict[IndexKey, Known]]:
    found = {}
    for trigger in (each for each in triggers if each.spec.wait_for):
        times_out = any(context.clock() >= deadline_of(run, trigger.spec.wait_for) for run in waiting)
        if (known := known_to(context, trigger, times_out=times_out)) is not None:
            found[trigger.uid] = known
    return found


def _key_turns(context: Context, key: Key, waiting: Sequence[Run]) -> dict[str, KeyTurn]:
    queue, slots = context.gates.queue(key.namespace, key.name), context.gates.slots(key.namespace, key.name)
    turns, abandoned = {}, cache(partial(_abandoned_keys, context, key))
    for run in waiting:
        if place := queue.place_by_key(run.uid):
            its_key, ahead = place
            is_taken, replaceable = slots.has_key(its_key), slots.replaceable_with(its_key)
            rivals = {} if is_taken else abandoned().get(its_key, {})
            landings = (until for uid, until in rivals.items() if uid != run.uid)
            doubt = latest(_doubt_about(context, queue, run), *landings)
            turns[run.uid] = KeyTurn(its_key, ahead, is_taken, replaceable, doubt)
    return turns


def _abandoned_keys(context: Context, key: Key) -> dict[str | None, dict[str, datetime]]:
    """By key and Run UID. A request for a Job can't be called back, so its key isn't free while it may still land."""
    pipeline = context.cache.get(kinds.PIPELINE, key.namespace, key.name)
    found: dict[str | None, dict[str, datetime]] = {}
    for run, until in context.job_requests.abandoned(key.namespace, key.name):
        found.setdefault(key_in_use(run, pipeline), {})[run.uid] = until
    return found


def _doubt_about(context: Context, queue: RunQueue, run: Run) -> datetime | None:
    if context.clock() >= context.began + KEEP_AT_LEAST:
        return None
    until = latest(*map(context.job_requests.may_land_until.get, queue.overtaken_by(run.uid)))
    return until if until and until > context.clock() else None


async def refresh(context: Context, key: Key, runs: Sequence[Run]) -> None:
    """Refresh the cached objects that decide what happens to these Runs, because a watch can lag behind an edit."""

    async def read(subject: tuple[AnyKind, str]) -> None:
        await context.client.refresh(subject[0], key.namespace, subject[1])

    named = {(kinds.TRIGGERS[cause.kind], cause.name) for cause in _causes(runs)}
    cached = {(trigger.kind, trigger.name) for trigger in _triggers(context, runs).values()}
    await each_of(list(named | cached), read)
    triggers = _triggers(context, runs)
    subjects: list[tuple[AnyKind, str]] = [(kinds.PIPELINE, name) for name in _pipeline_names(key, triggers)]
    await each_of([*subjects, *((kinds.CONNECTION, name) for name in _connection_names(triggers, runs))], read)
    if pool := pool_of(context.cache.get(kinds.PIPELINE, key.namespace, key.name)):
        await read((kinds.POOL, pool))


def _causes(runs: Sequence[Run]) -> set[TriggerRef]:
    return {cause for run in runs if (cause := trigger_of(run))}


def _triggers(context: Context, runs: Sequence[Run]) -> dict[TriggerRef | str, Trigger]:
    found: dict[TriggerRef | str, Trigger] = {}
    for run in runs:
        if (cause := trigger_of(run)) and (trigger := context.trigger_of(run)) and trigger.readable:
            found[run.annotations[labels.TRIGGER_UID] if is_own_run(run, trigger) else cause] = trigger
    return found


def _pipeline_names(key: Key, triggers: dict[TriggerRef | str, Trigger]) -> set[str]:
    return {key.name, *(trigger.spec.pipeline for trigger in triggers.values())}


def _connection_names(triggers: dict[TriggerRef | str, Trigger], runs: Sequence[Run]) -> set[str]:
    file_triggers = (trigger for trigger in triggers.values() if trigger.kind is kinds.FILE_TRIGGER)
    wanted = {source.connection for trigger in file_triggers for source in accepted_sources(trigger)}
    return wanted | {grant.connection for run in runs for grant in (run.status.grants or {}).values()}


def locked_out(context: Context, namespace: str, connections: Iterable[str]) -> frozenset[tuple[str, lockout.Download]]:
    """Each download is a login, and a queue of them would soon lock the account."""
    return frozenset((name, download) for name in connections for download in _held_downloads(context, namespace, name))


def _held_downloads(context: Context, namespace: str, name: str) -> set[lockout.Download]:
    connection = context.cache.get(kinds.CONNECTION, namespace, name)
    report = context.cache.get(kinds.REPORT, namespace, names.sensor_report(name))
    on_record = report.spec.sensor.lockout if report and report.readable and report.spec.sensor else None
    ready = connection.status.condition("Ready") if connection else None
    rejections = context.rejected_downloads.get(connection) if connection else None
    return lockout.held_downloads(ready, on_record, rejections or {}, context.clock())
