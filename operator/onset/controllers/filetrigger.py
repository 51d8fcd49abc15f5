"""FileTriggers: give the sensors their orders, and turn what they report into Runs."""

from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial

from onset.api import kinds
from onset.api.kinds import FileTrigger
from onset.api.ledger import TriggerLedger
from onset.api.problems import Invalid
from onset.controllers import ledgers
from onset.controllers.context import Context, Key
from onset.controllers.trigger import report_blocked, runs_of, write_trigger_status
from onset.rules import names
from onset.rules.conditions import invalid
from onset.rules.files import file_arrivals
from onset.rules.files.coverage import accepted_sources, record_of
from onset.rules.instants import earliest
from onset.rules.times import window_of
from onset.rules.triggers import dispatch, summaries
from onset.rules.validation.checks import file_trigger_problems


async def reconcile(context: Context, key: Key) -> datetime | None:
    trigger = context.cache.get(kinds.FILE_TRIGGER, key.namespace, key.name)
    if trigger is None or trigger.deleted:
        return None
    try:
        return await _reconcile(context, trigger)
    except Invalid as error:
        await _call_off_sensors(context, trigger)
        return await report_blocked(context, trigger, trigger.status, invalid(error))
    except ledgers.Blocked as blocked:
        return await report_blocked(context, trigger, trigger.status, blocked.readiness)


async def _reconcile(context: Context, trigger: FileTrigger) -> datetime | None:
    spec = trigger.spec
    wanted = [source.connection for source in spec.sources]
    usable = context.usable_connections(trigger.namespace, (each.connection for each in accepted_sources(trigger)))
    if problems := file_trigger_problems(spec, usable):
        raise Invalid(*problems)
    trigger = await _record_sources(context, trigger)
    window, arrival_source, now = window_of(spec), file_arrivals.FileArrivals(trigger, usable), context.clock()

    def prepare(state: TriggerLedger) -> TriggerLedger:
        return file_arrivals.with_sensor_config(state, arrival_source, window, now)

    dispatched = await ledgers.dispatch_arrivals(
        context, await ledgers.open_ledger(context, trigger, prepare), arrival_source, prepare
    )
    state = ledgers.state_of(dispatched.ledger)
    if ledgers.has_more_urgent_work(context, trigger, dispatched):
        return now

    connections = {
        name: each for name in wanted if (each := context.cache.get(kinds.CONNECTION, trigger.namespace, name))
    }
    sources = summaries.with_connection_errors(
        file_arrivals.source_statuses(state, arrival_source.source_names), trigger, connections
    )
    held_back = sum(source.held_back or 0 for source in sources)
    accepted = record_of(file_arrivals.sources_to_keep(arrival_source, state, runs_of(context, trigger)))
    status = trigger.status.but(sources=sources, accepted_sources=accepted)
    status = ledgers.joining_status(status, dispatched, arrival_source, held_back)
    watching = summaries.file_readiness(trigger, state, status, window, now, dispatched.step.grouping.waits)
    readiness = (
        dispatched.blocker
        or (summaries.SUSPENDED if spec.suspend else None)
        or summaries.connection_blocker(trigger, connections)
        or (ledgers.backlog_readiness(dispatched, status.waiting or 0) if watching.ready else None)
        or watching
    )
    missing = partial(dispatch.missing_sources, state, status.joins or [], arrival_source.source_names)
    wake = await write_trigger_status(context, trigger, status, readiness, dispatched.target.runs, missing=missing)
    await ledgers.sweep_pages(context, dispatched.ledger)
    after_end = window.end and window.end + timedelta(seconds=1)
    changes = (
        window.start,
        after_end,
        file_arrivals.times_out_at(trigger, state, window),
        dispatched.step.grouping.next_expiry,
    )
    return earliest(wake, dispatched.refill_at, *(time for time in changes if time and time > now))


async def _record_sources(context: Context, trigger: FileTrigger) -> FileTrigger:
    """Before a sensor hears of a source, so that no later edit can leave its files without one."""
    record = record_of(accepted_sources(trigger))
    if all(source in (trigger.status.accepted_sources or ()) for source in record):
        return trigger
    written = await context.client.replace_status(trigger, trigger.status.but(accepted_sources=record), urgent=True)
    return replace(written, edited=trigger.edited)


async def _call_off_sensors(context: Context, trigger: FileTrigger) -> None:
    """Files stay unseen at the source until the spec is mended."""
    ledger = context.cache.get(kinds.LEDGER, trigger.namespace, names.ledger(trigger.kind.name, trigger.name))
    state = ledger.spec.trigger if ledger and ledger.readable and trigger.owns(ledger) else None
    if ledger and state and state.orders:
        await ledgers.store(context, ledger, state.but(orders=state.orders.but(active=False)))
