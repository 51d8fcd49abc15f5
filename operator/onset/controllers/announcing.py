"""Recording in a finished Run which of the PipelineTriggers that follow it have taken it in."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime

from onset.api import kinds
from onset.api.kinds import Run
from onset.api.run import RunStatus
from onset.controllers.context import Context
from onset.rules.runs.properties import end_of
from onset.rules.upstreams import announcing, receiving
from onset.rules.upstreams.graph import takes_runs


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
        restore_ends=context.restores.quiet_from(run),
    )
    run = replace(run, status=announcing.with_new_name(run, facts))
    return announcing.announce(run, list(_receipts(context, run)), facts, context.clock())


def _receipts(context: Context, run: Run) -> Iterator[str | None]:
    """For each trigger that follows the Run, its Ledger's id if that has the Run, and otherwise None."""
    graph, kind = context.graphs.of(run.namespace), kinds.PIPELINE_TRIGGER
    for name in receiving.followers_of(run, graph):
        trigger = context.cache.get(kind, run.namespace, name)
        ledger = context.ledger_state(kind.name, run.namespace, name)
        born = ledger.born if ledger else trigger and trigger.created
        if trigger and born and takes_runs(trigger) and receiving.is_interested(graph.follows(name), born, run):
            yield ledger.id if ledger and receiving.has_taken(ledger, run) else None
    # The Runs that a deleted trigger had yet to take wait for the trigger that takes its place.
    for state in context.graphs.ledgers_without_a_trigger(run.namespace):
        follows_it = any(entry in (state.upstreams or ()) for entry in receiving.upstream_entries(run))
        if follows_it and state.born <= end_of(run) <= (state.deleted_at or end_of(run)):
            yield state.id if receiving.has_taken(state, run) else None
