"""FileTriggers: tell the sensors what to look for, and turn what they report into Runs."""

from datetime import datetime, timedelta
from functools import partial

from onset.api import kinds, labels
from onset.api.filetrigger import AcceptedSource
from onset.api.kinds import FileTrigger, Ledger, Report
from onset.api.ledger import TriggerLedger
from onset.api.problems import Invalid
from onset.api.sensor_config import SensorConfig
from onset.controllers import after_success_runs, arrivals, ledgers, reports
from onset.controllers.blocked import Blocked
from onset.controllers.context import Context, Key
from onset.controllers.index import of_trigger, restored_of
from onset.controllers.pages import load_index, sweep_pages
from onset.controllers.trigger_runs import runs_of
from onset.controllers.trigger_status import report_blocked
from onset.rules.after_success import handed
from onset.rules.conditions import invalid
from onset.rules.files import configuring, coverage, receiving, restored_report, source_status
from onset.rules.files.file_arrivals import FileArrivals
from onset.rules.files.restored_files import RestoredFiles
from onset.rules.files.sensors import source_states
from onset.rules.instants import earliest
from onset.rules.times import window_of
from onset.rules.triggers import summaries
from onset.rules.triggers.dispatch import Step
from onset.rules.triggers.pages import PageIndex
from onset.rules.triggers.selection import fresh_sets
from onset.rules.triggers.waiting import Received
from onset.rules.validation.checks import file_trigger_problems


async def reconcile(context: Context, key: Key) -> datetime | None:
    trigger = context.cache.get(kinds.FILE_TRIGGER, key.namespace, key.name)
    if trigger is None or trigger.deleted:
        return None
    try:
        connections = context.usable_connections(key.namespace, (source.connection for source in trigger.spec.sources))
        check = partial(file_trigger_problems, trigger.spec, connections)
        if problems := await context.threads.run(key.namespace, check):
            raise Invalid(*problems)
        return await _reconcile(context, trigger)
    except Invalid as error:
        await _stop_sensors(context, trigger)
        return await report_blocked(context, trigger, trigger.status, Blocked(invalid(error)))
    except Blocked as blocked:
        trigger = context.cache.get(kinds.FILE_TRIGGER, key.namespace, key.name) or trigger
        return await report_blocked(context, trigger, trigger.status, blocked)


async def _reconcile(context: Context, trigger: FileTrigger) -> datetime | None:
    ledger = await ledgers.open_ledger(context, trigger)
    # Before a sensor hears of a source, so that no later edit can leave its files without one.
    record = coverage.record_with(trigger, ledgers.state_of(ledger).accepted_sources)
    trigger = await ledgers.with_memory(context, trigger, ledgers.state_of(ledger), accepted_sources=record)
    watchers = {labels.watched_by(source.connection): "" for source in trigger.spec.sources}
    report = await reports.open_report(context, trigger, ledger, watchers)
    spec, window, now = trigger.spec, window_of(trigger.spec), context.clock()
    wanted = (source.connection for source in coverage.accepted_sources(trigger))
    stores = context.usable_connections(trigger.namespace, wanted)
    if not ledger.owns(report):
        ledger = await _take_in_restored_report(context, ledger, report, FileArrivals(trigger, stores))
    replaced = configuring.replaced_config(ledgers.state_of(ledger), FileArrivals(trigger, stores))
    if replaced:
        report = await _close_report(context, report, replaced)
    restored = RestoredFiles.of(ledgers.state_of(ledger), partial(runs_of, context, trigger, restored_of), now)
    files = FileArrivals(trigger, stores, report.spec, restored)

    def receive(state: TriggerLedger, index: PageIndex) -> Received:
        state = configuring.with_config(state.but(report=report.name), files, window, now)
        state = restored.with_progress(state, report.spec)
        received = receiving.receive(state, index, trigger, report.spec, now, replaced)
        return restored_report.without_repeats(received, report.spec, now)

    in_flight = after_success_runs.files_in_flight(context, trigger, ledgers.state_of(ledger))
    is_behind = handed.is_behind(in_flight)

    def after_step(step: Step, index: PageIndex) -> TriggerLedger:
        state = configuring.with_requests(step.ledger, files, step.grouping.waits, window, now)
        if batches := files.batches(state):
            state = state.but(list_at=batches.next_listing(fresh_sets(state, index)) or state.list_at)
        state = handed.with_outbox(state, files, in_flight)
        runs = partial(runs_of, context, trigger, of_trigger)
        kept = coverage.record_of(source_status.sources_to_keep(files, state, runs))
        if context.compact.pages_of(trigger.kind.name, trigger.namespace, trigger.name):
            kept = record  # Its compact open failures may need any of them.
        return state.but(accepted_sources=[source.to_json() for source in kept])

    dispatched = await arrivals.dispatch_arrivals(context, ledger, files, receive, after_step, must_wait=is_behind)
    state = ledgers.state_of(dispatched.ledger)
    await reports.label_report(context, report, dispatched.ledger)
    if arrivals.has_more_urgent_work(context, dispatched):
        return now

    found = (context.cache.get(kinds.CONNECTION, trigger.namespace, source.connection) for source in spec.sources)
    connections = {connection.name: connection for connection in found if connection}
    states = source_states(state, report.spec)
    sources = source_status.source_statuses(files.source_names, states, dispatched.waiting)
    status = trigger.status.but(
        sources=summaries.with_connection_errors(sources, trigger, connections),
        accepted_sources=list(map(AcceptedSource.model_validate, state.accepted_sources or ())),
        after_success=after_success_runs.backlog_of(context, trigger),
    )
    summarise = partial(source_status.with_batches, status, files.batches(state), state, dispatched.index, now)
    status, batch_deadline = await context.threads.run(trigger.namespace, summarise) if spec.batch else summarise()
    status = await arrivals.joining_status(context, status, dispatched, sum(each.held_back or 0 for each in sources))
    watching = summaries.file_readiness(
        trigger, state, report.spec, status, window, now, dispatched.step.grouping.waits
    )
    readiness = (
        dispatched.blocker
        or (summaries.SUSPENDED if spec.suspend else None)
        or summaries.connection_blocker(trigger, connections)
        or (after_success_runs.readiness_of(context, trigger, status, is_behind=is_behind) if watching.ready else None)
        or (arrivals.backlog_readiness(dispatched, status) if watching.ready else None)
        or watching
    )
    wake = await arrivals.report_dispatched(context, dispatched, status, readiness)
    for sentence in source_status.new_time_shifts(state, files):
        context.events.post(trigger, "TimesShifted", sentence, warning=True)
    await sweep_pages(context, dispatched.ledger, states)
    after_end = window.end and window.end + timedelta(seconds=1)
    timeout = configuring.times_out_at(trigger, state, window)
    changes = (window.start, after_end, timeout, dispatched.step.grouping.next_expiry, batch_deadline)
    return earliest(wake, *(time for time in changes if time and time > now))


async def _take_in_restored_report(context: Context, ledger: Ledger, report: Report, files: FileArrivals) -> Ledger:
    index, runs = await load_index(context, ledger, files), runs_of(context, files.trigger, of_trigger)
    take_in = partial(restored_report.take_in, ledgers.state_of(ledger), report, index, runs, context.clock())
    return await ledgers.store(context, ledger, await context.threads.run(ledger.namespace, take_in))


async def _close_report(context: Context, report: Report, replaced: SensorConfig) -> Report:
    """After this write no sensor adds a batch for the replaced config, so the Report has all that there will be."""
    if report.spec.epoch > replaced.epoch:
        return report
    return await context.client.replace(report, report.spec.but(epoch=replaced.epoch + 1))


async def _stop_sensors(context: Context, trigger: FileTrigger) -> None:
    """Files stay unseen at the source until the spec is fixed."""
    for ledger in context.ledgers_of(trigger.kind.name, trigger.namespace, trigger.name):
        state = ledger.spec.trigger if ledger.readable else None
        if state and state.config:
            await ledgers.store(context, ledger, state.but(config=state.config.but(active=False)))
