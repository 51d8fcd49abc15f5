"""Gathering what the gate needs to know besides a Pipeline's waiting Runs."""

from collections.abc import Sequence
from functools import partial

from onset.api import kinds
from onset.api.kinds import Run, Trigger
from onset.api.resource import AnyKind
from onset.api.run import TriggerRef
from onset.controllers.context import Key, World
from onset.kube.concurrency import each_of
from onset.rules import names
from onset.rules.files import lockout
from onset.rules.files.coverage import accepted_sources
from onset.rules.runs.admission import Surroundings
from onset.rules.runs.properties import trigger_of


def surroundings_of(world: World, key: Key, waiting: Sequence[Run]) -> Surroundings:
    namespace, triggers = key.namespace, _triggers(world, key, waiting)
    connections = world.usable_connections(namespace, _connection_names(triggers, waiting))
    named = (world.cache.get(kinds.PIPELINE, namespace, name) for name in _pipeline_names(key, triggers))
    pipelines = {pipeline.name: pipeline for pipeline in named if pipeline}
    return Surroundings(
        pipeline=pipelines.get(key.name),
        triggers=triggers,
        connections=connections,
        locked_out=frozenset(name for name in connections if _is_locked_out(world, namespace, name)),
        other_pipelines=pipelines,
        find_run=partial(world.cache.get, kinds.RUN, namespace),
        late_jobs=world.scratch.late_jobs,
    )


async def refresh(world: World, key: Key, runs: Sequence[Run]) -> None:
    """Bring all that decides these Runs' fate up to date in the cache, since a watch can lag behind an edit."""

    async def read(subject: tuple[AnyKind, str]) -> None:
        await world.client.refresh(subject[0], key.namespace, subject[1])

    await each_of([(kinds.TRIGGERS[cause.kind], cause.name) for cause in _causes(runs)], read)
    triggers = _triggers(world, key, runs)
    subjects: list[tuple[AnyKind, str]] = [(kinds.PIPELINE, name) for name in _pipeline_names(key, triggers)]
    await each_of([*subjects, *((kinds.CONNECTION, name) for name in _connection_names(triggers, runs))], read)


def _causes(runs: Sequence[Run]) -> set[TriggerRef]:
    return {cause for run in runs if (cause := trigger_of(run))}


def _triggers(world: World, key: Key, runs: Sequence[Run]) -> dict[TriggerRef, Trigger]:
    found = {cause: world.cache.get(kinds.TRIGGERS[cause.kind], key.namespace, cause.name) for cause in _causes(runs)}
    return {cause: trigger for cause, trigger in found.items() if trigger and trigger.readable}


def _pipeline_names(key: Key, triggers: dict[TriggerRef, Trigger]) -> set[str]:
    return {key.name, *(trigger.spec.pipeline for trigger in triggers.values())}


def _connection_names(triggers: dict[TriggerRef, Trigger], runs: Sequence[Run]) -> set[str]:
    file_triggers = (trigger for trigger in triggers.values() if trigger.kind is kinds.FILE_TRIGGER)
    wanted = {source.connection for trigger in file_triggers for source in accepted_sources(trigger)}
    return wanted | {grant.connection for run in runs for grant in (run.status.grants or {}).values()}


def _is_locked_out(world: World, namespace: str, name: str) -> bool:
    """Each download is a login, and a queue of them would soon lock the account."""
    connection = world.cache.get(kinds.CONNECTION, namespace, name)
    ledger = world.cache.get(kinds.LEDGER, namespace, names.ledger(kinds.CONNECTION.name, name))
    on_record = ledger.spec.sensor.lockout if ledger and ledger.readable and ledger.spec.sensor else None
    ready = connection.status.condition("Ready") if connection else None
    rejected_at = world.scratch.rejected_downloads.get((namespace, name))
    return lockout.holds_downloads(ready, on_record, rejected_at, world.clock())
