"""Recording in a finished Run which of the PipelineTriggers that follow it have taken it in."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import timedelta

from onset.api import kinds
from onset.api.kinds import Run
from onset.api.reasons import Reason
from onset.api.run import Phase, RunStatus
from onset.controllers.context import Context
from onset.rules.runs.properties import end_of
from onset.rules.upstreams import upstream_arrivals

SLOW_FOLLOWER = timedelta(minutes=1)


def with_announcement(context: Context, run: Run) -> RunStatus:
    """The finished Run's status, saying how far the triggers that follow it have come."""
    status = run.status
    if status.announced or not run.readable:
        return status.but(announced=True)
    home, lacks_pipeline = context.home_of(run), _lacks_its_pipeline(context, run)
    can_be_followed = status.phase is not Phase.SKIPPED
    if can_be_followed and lacks_pipeline and home != run.spec.pipeline:
        status = status.but(renamed_to=home)
    receipts = list(_receipts(context, replace(run, status=status)))
    if context.clock() >= end_of(run) + SLOW_FOLLOWER:
        if all(receipts):
            return status.but(announced=True)
        # So that the Ledgers that have it needn't remember it for as long as the last trigger takes.
        return status.but(announced_to=_takers(status, receipts))
    # A rename or a replacement is several edits. Between them, the Run may seem to have no followers.
    edited = context.scratch.followers_edited.get(run.namespace)
    is_changing = lacks_pipeline or home != run.spec.pipeline or (edited and edited > end_of(run) - SLOW_FOLLOWER)
    return status.but(announced=(all(receipts) and not (is_changing and can_be_followed)) or None)


def _takers(status: RunStatus, receipts: Iterable[str | None]) -> list[str] | None:
    """The list only grows, since a trigger that stops following the Run's Pipeline may follow it again."""
    return sorted({*(status.announced_to or ()), *filter(None, receipts)}) or None


def _lacks_its_pipeline(context: Context, run: Run) -> bool:
    pipeline = context.cache.get(kinds.PIPELINE, run.namespace, run.spec.pipeline)
    return pipeline is None or pipeline.deleted is not None


def _receipts(context: Context, run: Run) -> Iterator[str | None]:
    """For each trigger that follows the Run, its Ledger's id if that has the Run, and otherwise None."""
    graph = context.graph(run.namespace)
    for name in upstream_arrivals.followers_of(run, graph):
        trigger = context.cache.get(kinds.PIPELINE_TRIGGER, run.namespace, name)
        # One that has lost its Ledger can only begin again, and will then want nothing from before.
        able = trigger and not trigger.deleted and trigger.status.ready_reason != Reason.LEDGER_LOST
        if trigger and able and upstream_arrivals.is_interested(trigger, graph.follows[name], run):
            ledger = context.ledger_state(kinds.PIPELINE_TRIGGER.name, run.namespace, name)
            has_it = ledger and (run.uid in ledger.noted or ledger.id in (run.status.announced_to or ()))
            yield ledger.id if ledger and has_it else None
