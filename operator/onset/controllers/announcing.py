"""Recording in a finished Run which of the PipelineTriggers that follow it have taken it in."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime

from onset.api import kinds
from onset.api.kinds import Run
from onset.api.reasons import Reason
from onset.api.run import RunStatus
from onset.controllers.context import Context
from onset.rules.upstreams import announcing, upstream_arrivals


def with_announcement(context: Context, run: Run) -> tuple[RunStatus, datetime | None]:
    """The finished Run's status, saying which of its followers have it, and when to look again."""
    if run.status.announced or not run.readable:
        return run.status.but(announced=True), None
    pipeline = context.cache.get(kinds.PIPELINE, run.namespace, run.spec.pipeline)
    facts = announcing.FollowerFacts(
        home=context.home_of(run),
        has_pipeline=pipeline is not None and not pipeline.deleted,
        has_selectors=context.graphs.of(run.namespace).has_selectors,
        last_edit=context.graphs.last_edit(run.namespace),
    )
    run = replace(run, status=announcing.with_new_name(run, facts))
    return announcing.announce(run, list(_receipts(context, run)), facts, context.clock())


def _receipts(context: Context, run: Run) -> Iterator[str | None]:
    """For each trigger that follows the Run, its Ledger's id if that has the Run, and otherwise None."""
    graph = context.graphs.of(run.namespace)
    for name in upstream_arrivals.followers_of(run, graph):
        trigger = context.cache.get(kinds.PIPELINE_TRIGGER, run.namespace, name)
        # One that has lost its Ledger can only begin again, and will then want nothing from before.
        able = trigger and not trigger.deleted and trigger.status.ready_reason != Reason.LEDGER_LOST
        if trigger and able and upstream_arrivals.is_interested(trigger, graph.follows[name], run):
            ledger = context.ledger_state(kinds.PIPELINE_TRIGGER.name, run.namespace, name)
            has_it = ledger and (run.uid in ledger.noted or ledger.id in (run.status.announced_to or ()))
            yield ledger.id if ledger and has_it else None
