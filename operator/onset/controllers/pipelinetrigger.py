"""PipelineTriggers: take in the upstream Runs that have ended, and turn them into Runs."""

from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from functools import partial

from onset.api import kinds
from onset.api.kinds import PipelineTrigger, Run
from onset.api.ledger import TriggerLedger
from onset.api.problems import Invalid
from onset.api.reasons import Reason
from onset.controllers import index, ledgers
from onset.controllers.context import OUTCOME_WAIT, Context, Key
from onset.controllers.trigger import report_blocked, write_trigger_status
from onset.rules.conditions import Readiness, invalid, stalled
from onset.rules.instants import earliest
from onset.rules.times import window_of
from onset.rules.triggers import dispatch, summaries
from onset.rules.upstreams import upstream_arrivals
from onset.rules.validation.checks import pipeline_trigger_problems
from onset.text import listed


async def reconcile(context: Context, key: Key) -> datetime | None:
    trigger = context.cache.get(kinds.PIPELINE_TRIGGER, key.namespace, key.name)
    if trigger is None or trigger.deleted:
        return None
    try:
        if problems := pipeline_trigger_problems(trigger.spec):
            raise Invalid(*problems)
        return await _reconcile(context, trigger)
    except Invalid as error:
        return await report_blocked(context, trigger, trigger.status, invalid(error))
    except ledgers.Blocked as blocked:
        return await report_blocked(context, trigger, trigger.status, blocked.readiness)


async def _reconcile(context: Context, trigger: PipelineTrigger) -> datetime | None:
    spec, namespace, now = trigger.spec, trigger.namespace, context.clock()
    window, graph = window_of(spec), context.graphs.of(namespace)
    follows, cycle = graph.follows[trigger.name], _cycle_readiness(graph.cycles.get(trigger.name))
    ledger = await ledgers.open_ledger(
        context, trigger, lambda state: upstream_arrivals.with_upstreams(state, trigger, now)
    )

    ended = _runs_under(context, namespace, follows, index.of_pipeline, index.renamed_to)
    noted = (context.cache.get(kinds.RUN, namespace, name) for name in ledgers.state_of(ledger).noted.values())
    rename_ends = upstream_arrivals.rename_deadline(
        upstream_arrivals.with_upstreams(ledgers.state_of(ledger), trigger, now)
    )
    renames = upstream_arrivals.Renames(
        partial(_pipeline_of, context, namespace), bool(rename_ends and now < rename_ends)
    )
    arrival_source = upstream_arrivals.UpstreamArrivals(
        trigger, {run.uid: run for run in (*ended, *noted) if run and run.readable}, renames
    )
    followed = [run for run in ended if upstream_arrivals.is_interested(trigger, follows, run)]
    refusal = "the trigger is suspended" if spec.suspend else "the trigger closes a cycle" if cycle else None
    received_so_far = []

    def receive(state: TriggerLedger) -> TriggerLedger:
        state = upstream_arrivals.with_upstreams(state, trigger, now)
        owed = [run for run in followed if upstream_arrivals.is_owed(trigger, state, run)]
        received_so_far.append(
            arrival_source.receive(upstream_arrivals.with_suspension(state, trigger, now), owed, window, refusal)
        )
        return received_so_far[-1].ledger

    # After an outage, the other half of a join may have ended in time and not be recorded yet.
    going = _runs_under(context, namespace, follows, index.started, index.unstarted) if spec.join else []
    may_expire = not (spec.join and spec.join.within and context.outcomes_pending(going))
    dispatched = await ledgers.dispatch_arrivals(context, ledger, arrival_source, receive, may_expire=may_expire)
    for sentence in received_so_far[-1].drops:
        context.events.post(trigger, "Skipped", sentence, warning=True)
    if ledgers.has_more_urgent_work(context, trigger, dispatched):
        return now

    status = trigger.status.but(follows=listed(sorted(follows)) or None)
    status = ledgers.joining_status(status, dispatched, arrival_source, received_so_far[-1].left_over)
    absent = [name for name in arrival_source.source_names if not context.cache.get(kinds.PIPELINE, namespace, name)]
    readiness = (
        cycle
        or dispatched.blocker
        or (summaries.SUSPENDED if spec.suspend else None)
        or ledgers.backlog_readiness(dispatched, status.waiting or 0)
        or summaries.upstream_readiness(status, sorted(follows), absent, window, now)
    )
    missing = partial(
        dispatch.missing_sources, ledgers.state_of(dispatched.ledger), status.joins or [], arrival_source.source_names
    )
    wake = await write_trigger_status(context, trigger, status, readiness, dispatched.target.runs, missing=missing)
    expiry = dispatched.step.grouping.next_expiry if may_expire else now + OUTCOME_WAIT
    next_pass = now + OUTCOME_WAIT if received_so_far[-1].is_behind else None
    changes = (window.start, window.end and window.end + timedelta(seconds=1), expiry, next_pass, rename_ends)
    return earliest(wake, dispatched.refill_at, *(time for time in changes if time and time > now))


def _pipeline_of(context: Context, namespace: str, cause: str) -> str | None:
    kind, _, name = cause.partition("/")
    trigger = context.cache.get(kinds.TRIGGERS[kind], namespace, name)
    return trigger.spec.pipeline if trigger and trigger.readable else None


def _runs_under(context: Context, namespace: str, pipelines: Iterable[str], *terms: Callable[[str], str]) -> list[Run]:
    found = (context.cache.find(kinds.RUN, namespace, term(name)) for name in pipelines for term in terms)
    return list({run.uid: run for runs in found for run in runs}.values())


def _cycle_readiness(cycle: list[str] | None) -> Readiness | None:
    return stalled(Reason.CYCLE, f"It would close a cycle of Pipelines: {' -> '.join(cycle)}") if cycle else None
