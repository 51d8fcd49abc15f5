"""Connections: run a sensor while one is needed, and say how it is doing."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from onset.api import kinds, labels
from onset.api.kinds import Connection, Deployment
from onset.api.ledger import FORMAT, LedgerSpec, SensorLedger
from onset.api.problems import Invalid
from onset.controllers import index
from onset.controllers.context import Key, World
from onset.controllers.ledgers import ensure_ledger
from onset.controllers.pruning import make_room
from onset.controllers.trigger import REFUSAL_RETRY
from onset.kube.transport import ApiError
from onset.rules import names
from onset.rules.conditions import invalid, not_ready
from onset.rules.files import sensors
from onset.rules.files.entry import address_of
from onset.rules.files.sensors import Duty
from onset.rules.instants import earliest
from onset.rules.manifests import sensor
from onset.rules.runs.attempts import Cause, obstacle
from onset.rules.triggers import readiness
from onset.rules.validation.checks import connection_problems

# Roles and ServiceAccounts aren't watched, so this is how one that was deleted comes back.
_REAPPLY = timedelta(minutes=10)


async def reconcile(world: World, key: Key) -> datetime | None:
    connection = world.cache.get(kinds.CONNECTION, key.namespace, key.name)
    if connection is None or connection.deleted:
        return None
    try:
        if problems := connection_problems(connection.spec):
            raise Invalid(*problems)
        return await _reconcile(world, connection)
    except Invalid as error:
        if deployment := _deployment(world, connection):
            await world.client.delete(deployment)
        await world.report(connection, connection.status.but(sensor=None), invalid(error))
        return None
    except ApiError as error:
        if not error.refused:
            raise
        verdict = not_ready("SensorRefused", f"The API server refuses the sensor: {error}")
        await world.report(connection, connection.status.but(address=address_of(connection.spec)), verdict)
        return world.clock() + REFUSAL_RETRY


async def _reconcile(world: World, connection: Connection) -> datetime | None:
    now = world.clock()
    ledgers = world.cache.find(kinds.LEDGER, connection.namespace, index.of_connection(connection.name))
    duties = sensors.duties_in(ledgers, connection.name)
    state = await _sensor_ledger(world, connection) if duties else SensorLedger()
    resting = sensors.resting_until(connection, duties, state.rest, now) if duties else None
    needed = bool(duties) and not resting
    if duties:
        await _grant_access(world, connection, duties)
    deployment = await _scale(world, connection, int(needed))

    trouble = readiness.sensor_obstacle(deployment, _pod_trouble(world, connection)) if needed and deployment else None
    if trouble and not world.is_done(connection.uid, "room", trouble.message, now - _REAPPLY):
        await make_room(world, connection, trouble.message)
        world.mark_done(connection.uid, "room", trouble.message)
    status = connection.status.but(
        address=address_of(connection.spec),
        triggers=len({duty.ledger.name for duty in duties}),
        sensor=deployment.name if deployment else None,
        next_login_time=state.lockout.retry_at if state.lockout else None,
        next_poll_time=resting,
    )
    await world.report(connection, status, trouble or readiness.connection_verdict(duties, state.lockout, resting))
    return earliest(resting, now + _REAPPLY if duties else None)


async def _sensor_ledger(world: World, connection: Connection) -> SensorLedger:
    fresh = LedgerSpec(format=FORMAT, sensor=SensorLedger())
    ledger = await ensure_ledger(world, connection, fresh, {labels.watched_by(connection.name): ""})
    if ledger and ledger.readable and ledger.spec.sensor:
        return ledger.spec.sensor
    if ledger:
        await world.client.delete(ledger)  # It holds nothing that an event depends on.
    return SensorLedger()


async def _grant_access(world: World, connection: Connection, duties: Sequence[Duty]) -> None:
    for kind, manifest in sensor.access_objects(connection, (duty.ledger.name for duty in duties)):
        digest = names.digest(manifest)
        if not world.is_done(connection.uid, kind.name, digest, world.clock() - _REAPPLY / 2):
            await world.client.apply(kind, manifest)
            world.mark_done(connection.uid, kind.name, digest)


def _deployment(world: World, connection: Connection) -> Deployment | None:
    return world.cache.get(kinds.DEPLOYMENT, connection.namespace, names.sensor(connection.name))


async def _scale(world: World, connection: Connection, replicas: int) -> Deployment | None:
    deployment = _deployment(world, connection)
    if deployment is None and not replicas:
        return None
    manifest = sensor.deployment(connection, world.image, replicas)
    as_wanted = deployment and manifest["metadata"]["annotations"].items() <= deployment.annotations.items()
    if deployment and as_wanted and deployment.spec.replicas == replicas:
        return deployment
    return await world.client.apply(kinds.DEPLOYMENT, manifest)


def _pod_trouble(world: World, connection: Connection) -> Cause | None:
    pods = world.cache.find(kinds.POD, connection.namespace, index.of_connection(connection.name))
    alive = (pod for pod in pods if not pod.deleted and not pod.status.ended)
    return next(filter(None, (obstacle(pod, world.warning_about(pod.namespace, pod.uid)) for pod in alive)), None)
