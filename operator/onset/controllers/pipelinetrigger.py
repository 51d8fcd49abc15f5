"""PipelineTriggers: take in the upstream Runs that have ended, and turn them into Runs."""

from datetime import datetime, timedelta
from functools import partial
from itertools import chain

from onset.api import kinds
from onset.api.kinds import PipelineTrigger, Run
from onset.api.ledger import TriggerLedger
from onset.api.problems import Invalid
from onset.api.reasons import Reason
from onset.controllers import arrivals, ledgers
from onset.controllers.blocked import Blocked
from onset.controllers.context import OUTCOME_WAIT, Context, Key
from onset.controllers.index import unannounced_in
from onset.controllers.pages import sweep_pages
from onset.controllers.timelines import announced_in
from onset.controllers.trigger_status import report_blocked
from onset.rules.conditions import Readiness, invalid, stalled
from onset.rules.instants import earliest
from onset.rules.runs.properties import first_uid
from onset.rules.times import window_of
from onset.rules.triggers import summaries
from onset.rules.triggers.pages import PageIndex
from onset.rules.triggers.waiting import Received
from onset.rules.upstreams import receiving
from onset.rules.upstreams.graph import Follows
from onset.rules.upstreams.upstream_arrivals import Renames, UpstreamArrivals, rename_deadline
from onset.rules.validation.checks import pipeline_trigger_problems
from onset.text import listed

_WATCH_LAG = timedelta(minutes=10)


async def reconcile(context: Context, key: Key) -> datetime | None:
    trigger = context.cache.get(kinds.PIPELINE_TRIGGER, key.namespace, key.name)
    if trigger is None or trigger.deleted:
        return None
    try:
        if problems := pipeline_trigger_problems(trigger.spec):
            raise Invalid(*problems)
        return await _reconcile(context, trigger)
    except Invalid as error:
        return await report_blocked(context, trigger, trigger.status, Blocked(invalid(error)))
    except Blocked as blocked:
        trigger = context.cache.get(kinds.PIPELINE_TRIGGER, key.namespace, key.name) or trigger
        return await report_blocked(context, trigger, trigger.status, blocked)


async def _reconcile(context: Context, trigger: PipelineTrigger) -> datetime | None:
    spec, namespace = trigger.spec, trigger.namespace
    window, graph = window_of(spec), context.graphs.of(namespace)
    follows, cycle = graph.follows(trigger.name), _cycle_readiness(graph.cycle(trigger.name))
    ledger = await ledgers.open_ledger(context, trigger)
    trigger, now = await ledgers.with_memory(context, trigger, ledgers.state_of(ledger)), context.clock()
    state = receiving.with_spec(ledgers.state_of(ledger), trigger, now)

    ended = _ended_upstream(context, trigger, state, follows)
    noted = (context.cache.get(kinds.RUN, namespace, name) for name in state.noted.values())
    rename_ends = rename_deadline(state)
    renames = Renames(partial(_pipeline_of, context, namespace), bool(rename_ends and now < rename_ends))
    runs = {first_uid(run): run for run in (*ended, *noted) if run and run.readable}
    upstreams = UpstreamArrivals(trigger, runs, renames, partial(context.cache.get, kinds.RUN, namespace))
    followed = [run for run in ended if receiving.is_interested(follows, state.born, run)]
    refusal = "the trigger is suspended" if spec.suspend else "the trigger closes a cycle" if cycle else None

    def receive(state: TriggerLedger, pages: PageIndex) -> Received:
        return receiving.receive(receiving.with_spec(state, trigger, now), pages, upstreams, followed, window, refusal)

    # After an outage, the other half of a join may have ended in time and not be recorded yet.
    going = (run for name in follows for run in context.gates.slots(namespace, name).started)
    may_expire = not (spec.join and spec.join.within and context.outcomes_pending(going))
    dispatched = await arrivals.dispatch_arrivals(context, ledger, upstreams, receive, may_expire=may_expire)
    if arrivals.has_more_urgent_work(context, dispatched):
        return now

    status = trigger.status.but(follows=listed(sorted(follows)) or None)
    status = await arrivals.joining_status(context, status, dispatched)
    absent = [name for name in upstreams.source_names if not context.cache.get(kinds.PIPELINE, namespace, name)]
    readiness = (
        cycle
        or dispatched.blocker
        or (summaries.SUSPENDED if spec.suspend else None)
        or arrivals.backlog_readiness(dispatched, status)
        or summaries.upstream_readiness(status, sorted(follows), absent, window, now)
    )
    wake = await arrivals.report_dispatched(context, dispatched, status, readiness)
    await sweep_pages(context, dispatched.ledger, {})
    expiry = dispatched.step.grouping.next_expiry if may_expire else now + OUTCOME_WAIT
    next_pass = now + OUTCOME_WAIT if dispatched.received.is_behind else None
    changes = (window.start, window.end and window.end + timedelta(seconds=1), expiry, next_pass, rename_ends)
    return earliest(wake, *(time for time in changes if time and time > now))


def _ended_upstream(context: Context, trigger: PipelineTrigger, state: TriggerLedger, follows: Follows) -> list[Run]:
    """Runs that have been announced already matter only for a while after the trigger's creation, edit or restore."""
    asked, now = (state.id, state.since, state.upstreams, follows), context.clock()
    runs = [run for name in follows for run in context.cache.find(kinds.RUN, trigger.namespace, unannounced_in(name))]
    if not context.announced_checks.is_done(trigger, asked, since=receiving.last_gap(state) + _WATCH_LAG):
        in_gaps = (
            context.timelines.between(trigger.namespace, announced_in(name), first, last)
            for first, last in {(gap.first, gap.last) for gap in receiving.gaps(state)}
            for name in follows
        )
        announced = [run for run in chain(*in_gaps) if receiving.is_interested(follows, state.born, run)]
        is_over = now >= receiving.last_gap(state) + _WATCH_LAG
        if is_over and not any(receiving.is_due(state, run) for run in announced):
            context.announced_checks.mark_done(trigger, asked)
        runs += announced
    return list(dict.fromkeys(runs))


def _pipeline_of(context: Context, namespace: str, cause: str) -> str | None:
    kind, _, name = cause.partition("/")
    trigger = context.find_trigger(kind, namespace, name)
    return trigger.spec.pipeline if trigger and trigger.readable else None


def _cycle_readiness(cycle: list[str] | None) -> Readiness | None:
    return stalled(Reason.CYCLE, f"It would close a cycle of Pipelines: {' -> '.join(cycle)}") if cycle else None
