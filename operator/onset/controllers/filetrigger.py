"""FileTriggers: give the sensors their orders, and turn what they report into Runs."""

from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial

from onset.api import kinds
from onset.api.kinds import FileTrigger
from onset.api.ledger import TriggerLedger
from onset.api.problems import Invalid
from onset.controllers import ledgers
from onset.controllers.context import Key, World
from onset.controllers.trigger import conclude, report_halted, runs_of
from onset.rules import names
from onset.rules.conditions import invalid
from onset.rules.files import file_arrivals
from onset.rules.files.coverage import accepted_sources, record_of
from onset.rules.instants import earliest
from onset.rules.times import window_of
from onset.rules.triggers import dispatch, readiness
from onset.rules.validation.checks import file_trigger_problems


async def reconcile(world: World, key: Key) -> datetime | None:
    trigger = world.cache.get(kinds.FILE_TRIGGER, key.namespace, key.name)
    if trigger is None or trigger.deleted:
        return None
    try:
        return await _reconcile(world, trigger)
    except Invalid as error:
        await _call_off_sensors(world, trigger)
        return await report_halted(world, trigger, trigger.status, invalid(error))
    except ledgers.Halted as halt:
        return await report_halted(world, trigger, trigger.status, halt.verdict)


async def _reconcile(world: World, trigger: FileTrigger) -> datetime | None:
    spec = trigger.spec
    wanted = [source.connection for source in spec.sources]
    usable = world.usable_connections(trigger.namespace, (each.connection for each in accepted_sources(trigger)))
    if problems := file_trigger_problems(spec, usable):
        raise Invalid(*problems)
    trigger = await _record_sources(world, trigger)
    window, intake, now = window_of(spec), file_arrivals.FileIntake(trigger, usable), world.clock()

    def prepare(state: TriggerLedger) -> TriggerLedger:
        return file_arrivals.with_orders(state, intake, window, now)

    worked = await ledgers.work_off(world, await ledgers.open_ledger(world, trigger, prepare), intake, prepare)
    state = ledgers.state_of(worked.ledger)
    if ledgers.has_more_urgent_work(world, trigger, worked):
        return now

    connections = {
        name: each for name in wanted if (each := world.cache.get(kinds.CONNECTION, trigger.namespace, name))
    }
    sources = readiness.with_connection_errors(
        file_arrivals.source_statuses(state, intake.source_names), trigger, connections
    )
    held_back = sum(source.held_back or 0 for source in sources)
    accepted = record_of(file_arrivals.sources_to_keep(intake, state, runs_of(world, trigger)))
    status = trigger.status.but(sources=sources, accepted_sources=accepted)
    status = ledgers.joining_status(status, worked, intake, held_back)
    watching = readiness.file_verdict(trigger, state, status, window, now, worked.step.grouping.waits)
    verdict = (
        worked.obstacle
        or (readiness.SUSPENDED if spec.suspend else None)
        or readiness.connection_obstacle(trigger, connections)
        or (ledgers.backlog_verdict(worked, status.waiting or 0) if watching.ready else None)
        or watching
    )
    missing = partial(dispatch.missing_sources, state, status.joins or [], intake.source_names)
    wake = await conclude(world, trigger, status, verdict, worked.target.runs, missing=missing)
    await ledgers.sweep_pages(world, worked.ledger)
    after_end = window.end and window.end + timedelta(seconds=1)
    changes = (
        window.start,
        after_end,
        file_arrivals.times_out_at(trigger, state, window),
        worked.step.grouping.next_expiry,
    )
    return earliest(wake, worked.refill_at, *(time for time in changes if time and time > now))


async def _record_sources(world: World, trigger: FileTrigger) -> FileTrigger:
    """Before a sensor hears of a source, so that no later edit can leave its files without one."""
    record = record_of(accepted_sources(trigger))
    if all(source in (trigger.status.accepted_sources or ()) for source in record):
        return trigger
    written = await world.client.replace_status(trigger, trigger.status.but(accepted_sources=record), urgent=True)
    return replace(written, edited=trigger.edited)


async def _call_off_sensors(world: World, trigger: FileTrigger) -> None:
    """Files stay unseen at the source until the spec is mended."""
    ledger = world.cache.get(kinds.LEDGER, trigger.namespace, names.ledger(trigger.kind.name, trigger.name))
    state = ledger.spec.trigger if ledger and ledger.readable and trigger.owns(ledger) else None
    if ledger and state and state.orders:
        await ledgers.store(world, ledger, state.but(orders=state.orders.but(active=False)))
