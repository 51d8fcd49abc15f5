"""Closing compact open failures, and finishing each Run's move into a page."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from onset.api import kinds, labels
from onset.api.kinds import Record, Run
from onset.api.ledger import LedgerSpec
from onset.api.resource import AnyResource
from onset.api.run import FailureState
from onset.controllers import recording
from onset.controllers.compact_state import Owner
from onset.controllers.context import Context
from onset.controllers.failures import sharing_an_item
from onset.kube.concurrency import each_of, with_pauses
from onset.kube.transport import ApiError
from onset.rules import names
from onset.rules.runs import compact, failures, record
from onset.rules.runs.properties import trigger_of
from onset.rules.triggers import dispatch, memory

log = logging.getLogger(__name__)

_COUNTED_KEPT = 2 * compact.RUNS_IN_A_PAGE
_AFTER_A_REFUSAL = timedelta(minutes=1)


async def review(context: Context, namespace: str) -> datetime | None:
    """Each trigger on its own, so that an error holds only that trigger's Runs. Returns when to try again."""
    state = context.compact
    unreviewed = state.unreviewed_by_owner(namespace)
    refused = {owner: due for owner, due in state.refused_until.pop(namespace, {}).items() if owner in unreviewed}

    async def review_one(owner: Owner) -> None:
        if owner in refused and context.clock() < refused[owner]:
            return
        try:
            with state.review(namespace, unreviewed[owner]) as subjects:
                await _review_trigger(context, namespace, owner, subjects)
        except ApiError as error:
            if not error.refused:
                raise
            if owner not in refused:
                _tell_of_refusal(context, namespace, owner, error)
            refused[owner] = context.clock() + _AFTER_A_REFUSAL
        else:
            refused.pop(owner, None)

    try:
        await each_of(unreviewed, review_one, at_once=1)
    finally:
        if refused:
            state.refused_until[namespace] = refused
    return min(refused.values(), default=None)


def _tell_of_refusal(context: Context, namespace: str, owner: Owner, error: ApiError) -> None:
    kind, name = owner
    message = f"The compact open failures of {kind} {name} can't be updated, so its Runs aren't pruned: {error}"
    pages = {context.compact.home_of(page): page for page in context.compact.pages_of(kind, namespace, name)}
    for home, page in pages.items():
        about = context.cache.get(kinds.PIPELINE, namespace, home) or page
        context.events.post(about, "RecordRefused", message, warning=True)


async def _review_trigger(context: Context, namespace: str, owner: Owner, changed: Sequence[AnyResource]) -> None:
    """It reads only the pages that a changed Run, or a request to dismiss, may affect."""
    where = (owner[0], namespace, owner[1])
    pages = context.compact.pages_of(*where)
    new_pages = {subject.uid for subject in changed if subject.kind is kinds.RECORD}
    of_changed = compact.Reach(run for run in changed if pages and run.kind is kinds.RUN)
    of_all = compact.Reach(())
    named: set[str] = set()
    if new_pages:
        await _drop_copies(context, pages)
        ended = filter(failures.can_close_a_failure, context.runs_of_trigger(*where))
        of_all = compact.Reach(ended)
        named = {word.partition("/")[0] for word in _requests(context, pages)}
    async for page in with_pauses(pages):
        is_dismissed = labels.DISMISSED in page.annotations or compact.page_id(page.name) in named
        reach = of_all if page.uid in new_pages else of_changed
        if is_dismissed or reach.includes(page):
            await _review_page(context, page, owner)


def _requests(context: Context, pages: Sequence[Record]) -> set[str]:
    """Users ask on the trigger, or on the Pipeline if the trigger is gone."""
    if not pages:
        return set()
    homes = {name for page in pages for name in (compact.failures_in(page).pipeline, context.compact.home_of(page))}
    pipelines = (context.cache.get(kinds.PIPELINE, pages[0].namespace, name) for name in homes)
    return compact.requests_on(context.compact.trigger_of(pages[0]), *pipelines)


async def _load(context: Context, cached: Record) -> tuple[Record, list[Run]]:
    """A page that is gone or can't be read has no Runs, and is left alone."""
    body = await context.client.get_json(kinds.RECORD, cached.namespace, cached.name)
    if body is None or not compact.is_page(page := kinds.RECORD.read(body)):
        return cached, []
    try:
        return page, [run async for run in with_pauses(compact.runs_in(page, _requests(context, [page])))]
    except ValueError as error:
        log.warning("can't read its open failures: %s", error, extra={"object": str(page)})
        return cached, []


async def _store(context: Context, page: Record, before: Sequence[Run], after: Sequence[Run]) -> None:
    if list(after) == list(before):
        return
    if after:
        await context.client.replace(page, compact.with_only(page, after))
    else:
        await context.client.delete(page)


async def _drop_copies(context: Context, pages: Sequence[Record]) -> None:
    keys = Counter(key for page in pages for key in compact.keys_in(compact.failures_in(page).names))
    repeated = {key for key, count in keys.items() if count > 1}
    suspects = [page for page in pages if compact.may_have_any(compact.failures_in(page).names, repeated)]
    loaded = [await _load(context, page) for page in suspects]
    kept = set(compact.without_copies(run for _, runs in loaded for run in runs))
    for page, runs in loaded:
        await _store(context, page, runs, [run for run in runs if run in kept])


async def _review_page(context: Context, cached: Record, owner: Owner) -> None:
    page, before = await _load(context, cached)
    kept = await _finish_moves(context, before)
    where = (owner[0], page.namespace, owner[1])
    others = [run for run in dict.fromkeys(sharing_an_item(context, *where, kept)) if trigger_of(run)]
    statuses = dict(failures.updates([*kept, *others], context.find_trigger(*where)))
    for run in others:  # A restore can bring back a Run whose place a compact failure has taken.
        if run in statuses and run.status.failure is FailureState.OPEN:
            await context.client.replace_status(run, statuses[run])
    after = [replace(run, status=statuses[run]) if run in statuses else run for run in kept]
    if closed := [run for run in after if not failures.is_unsettled(run)]:
        await _record(context, closed)
        await _count_superseded(context, where, closed)
    await _store(context, page, before, list(filter(failures.is_unsettled, after)))


async def _finish_moves(context: Context, stored: Sequence[Run]) -> list[Run]:
    """Delete each Run that is unchanged since it was stored. One that has changed stays, and leaves the page instead.

    The version decides for both. So a deletion that lands late can't take a Run that has left the page.
    """
    stays: set[Run] = set()

    async def finish(copy: Run) -> None:
        run = context.cache.get(kinds.RUN, copy.namespace, copy.name)
        if run and run.uid == copy.uid and run.version <= copy.version:
            context.records.mark(run)
            await context.client.delete_unchanged(copy)
        elif compact.stays_a_run(copy, run):
            stays.add(copy)
        elif run and compact.is_same_run(copy, run):
            context.records.mark(run)  # A finalizer holds it. Its end must not be recorded as a user's deletion.

    await each_of(stored, finish)
    return [run for run in stored if run not in stays]


async def _record(context: Context, closed: Sequence[Run]) -> None:
    where = (closed[0].namespace, closed[0].spec.pipeline)
    is_recorded = await recording.append(context, where, list(map(record.line_of, closed)))
    if not is_recorded and not recording.gives_up(context, where, closed):
        raise ApiError(403, f"the record of Pipeline {where[1]} is refused")


async def _count_superseded(context: Context, where: tuple[str, str, str], closed: Sequence[Run]) -> None:
    """The Ledger notes their names, because a crash before the page is written brings them here again."""
    superseded = [run for run in closed if run.status.failure is FailureState.SUPERSEDED]

    def counted(spec: LedgerSpec) -> LedgerSpec | None:
        known = (spec.trigger and spec.trigger.counted_compact) or []
        if spec.trigger is None or not (new := [run for run in superseded if names.tail(run.name) not in known]):
            return None
        sentence = f"{FailureState.SUPERSEDED} Run {new[-1].name}: {failures.closure(new[-1].status)}"
        tails = [*known, *(names.tail(run.name) for run in new)][-_COUNTED_KEPT:]
        return spec.but(trigger=dispatch.count_skipped(spec.trigger, len(new), sentence).but(counted_compact=tails))

    if (ledger := memory.in_use(context.ledgers_of(*where))) and ledger.readable:
        await context.client.swap(ledger, counted)
