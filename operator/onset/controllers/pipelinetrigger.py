"""PipelineTriggers: take in the upstream Runs that have ended, and turn them into Runs."""

from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from functools import partial

from onset.api import kinds
from onset.api.kinds import PipelineTrigger, Run
from onset.api.ledger import TriggerLedger
from onset.api.problems import Invalid
from onset.controllers import index, ledgers
from onset.controllers.context import OUTCOME_WAIT, Key, World
from onset.controllers.trigger import conclude, report_halted
from onset.rules.conditions import Verdict, invalid, stalled
from onset.rules.instants import earliest
from onset.rules.times import window_of
from onset.rules.triggers import dispatch, readiness
from onset.rules.upstreams import upstream_arrivals
from onset.rules.upstreams.graph import CYCLE
from onset.rules.validation.checks import pipeline_trigger_problems
from onset.text import listed


async def reconcile(world: World, key: Key) -> datetime | None:
    trigger = world.cache.get(kinds.PIPELINE_TRIGGER, key.namespace, key.name)
    if trigger is None or trigger.deleted:
        return None
    try:
        if problems := pipeline_trigger_problems(trigger.spec):
            raise Invalid(*problems)
        return await _reconcile(world, trigger)
    except Invalid as error:
        return await report_halted(world, trigger, trigger.status, invalid(error))
    except ledgers.Halted as halt:
        return await report_halted(world, trigger, trigger.status, halt.verdict)


async def _reconcile(world: World, trigger: PipelineTrigger) -> datetime | None:
    spec, namespace, now = trigger.spec, trigger.namespace, world.clock()
    window, graph = window_of(spec), world.graph(namespace)
    follows, cycle = graph.follows[trigger.name], _cycle_verdict(graph.cycles.get(trigger.name))
    ledger = await ledgers.open_ledger(
        world, trigger, lambda state: upstream_arrivals.with_upstreams(state, trigger, now)
    )

    ended = _runs_under(world, namespace, follows, index.of_pipeline, index.renamed_to)
    noted = (world.cache.get(kinds.RUN, namespace, name) for name in ledgers.state_of(ledger).noted.values())
    intake = upstream_arrivals.UpstreamIntake(
        trigger, {run.uid: run for run in (*ended, *noted) if run and run.readable}
    )
    followed = [run for run in ended if upstream_arrivals.is_interested(trigger, follows, run)]
    refusal = "the trigger is suspended" if spec.suspend else "the trigger closes a cycle" if cycle else None
    receptions = []

    def receive(state: TriggerLedger) -> TriggerLedger:
        state = upstream_arrivals.with_upstreams(state, trigger, now)
        owed = [run for run in followed if upstream_arrivals.is_owed(trigger, state, run)]
        receptions.append(intake.receive(upstream_arrivals.with_suspension(state, trigger, now), owed, window, refusal))
        return receptions[-1].ledger

    # After an outage, the other half of a join may have ended in time and not be recorded yet.
    going = _runs_under(world, namespace, follows, index.started, index.unstarted) if spec.join else []
    may_expire = not (spec.join and spec.join.within and world.outcomes_pending(going))
    worked = await ledgers.work_off(world, ledger, intake, receive, may_expire=may_expire)
    for sentence in receptions[-1].drops:
        world.events.post(trigger, "Skipped", sentence, warning=True)
    if ledgers.has_more_urgent_work(world, trigger, worked):
        return now

    status = trigger.status.but(follows=listed(sorted(follows)) or None)
    status = ledgers.joining_status(status, worked, intake, receptions[-1].left_over)
    absent = [name for name in intake.source_names if not world.cache.get(kinds.PIPELINE, namespace, name)]
    verdict = (
        cycle
        or worked.obstacle
        or (readiness.SUSPENDED if spec.suspend else None)
        or ledgers.backlog_verdict(worked, status.waiting or 0)
        or readiness.upstream_verdict(status, sorted(follows), absent, window, now)
    )
    missing = partial(
        dispatch.missing_sources, ledgers.state_of(worked.ledger), status.joins or [], intake.source_names
    )
    wake = await conclude(world, trigger, status, verdict, worked.target.runs, missing=missing)
    expiry = worked.step.grouping.next_expiry if may_expire else now + OUTCOME_WAIT
    next_pass = now + OUTCOME_WAIT if receptions[-1].is_behind else None
    changes = (window.start, window.end and window.end + timedelta(seconds=1), expiry, next_pass)
    return earliest(wake, worked.refill_at, *(time for time in changes if time and time > now))


def _runs_under(world: World, namespace: str, pipelines: Iterable[str], *terms: Callable[[str], str]) -> list[Run]:
    found = (world.cache.find(kinds.RUN, namespace, term(name)) for name in pipelines for term in terms)
    return list({run.uid: run for runs in found for run in runs}.values())


def _cycle_verdict(cycle: list[str] | None) -> Verdict | None:
    return stalled(CYCLE, f"It would close a cycle of Pipelines: {' -> '.join(cycle)}") if cycle else None
