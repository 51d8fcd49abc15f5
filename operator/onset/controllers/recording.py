"""Writing each Pipeline's record of Runs, and dropping its oldest pages."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import islice

from onset.api import kinds, labels
from onset.api.kinds import Run
from onset.api.ledger import LedgerSpec
from onset.api.pipeline import RecordLimits
from onset.api.problems import Invalid
from onset.api.run import FINAL_PHASES
from onset.controllers import index, timelines
from onset.controllers.context import Context, Key
from onset.controllers.record_state import Refusal, Where
from onset.kube.transport import ApiError, Request
from onset.rules.runs import failures, record
from onset.rules.runs.record import Line, PageInfo
from onset.text import listed, one_line, plural

PATIENCE = timedelta(minutes=10)
"""After the API server has refused a record for this long, Runs are pruned without it. They could fill a quota."""
SWEEP_SECONDS = 6 * 3600

_AHEAD = 500
_RETRY = timedelta(seconds=30)


async def record_runs(context: Context, runs: Sequence[Run]) -> list[Run]:
    """Put these Runs into their records, and return those that may now be deleted."""
    missing: dict[Where, list[Run]] = {}
    for run in runs:
        if not context.records.has(run):
            missing.setdefault((run.namespace, run.spec.pipeline), []).append(run)
    for where, due in missing.items():
        batch = list(dict.fromkeys([*due, *_due_later(context, where)]))
        if await append(context, where, list(map(record.line_of, batch))):
            done = batch
        else:
            done = due if gives_up(context, where, due) else []
        for run in done:
            if context.cache.get(kinds.RUN, run.namespace, run.name):
                context.records.mark(run)
    return list(filter(context.records.has, runs))


def _due_later(context: Context, where: Where) -> list[Run]:
    """The Runs that will be pruned next. One write takes them too, so that most Runs need none of their own."""
    namespace, pipeline = where
    lines = (context.timelines.oldest_first(namespace, timelines.removable_in(pipeline, p)) for p in FINAL_PHASES)
    runs = (run for line in lines for run in islice(line, _AHEAD))
    return [run for run in runs if not failures.is_unsettled(run) and not context.records.has(run)]


def gives_up(context: Context, where: Where, runs: Sequence[Run]) -> bool:
    """After a refusal: whether these Runs go without an entry. If so, an Event names them."""
    if (refusal := _lasting_refusal(context, where)) is None:
        return False
    message = f"Removing Run {listed((run.name for run in runs), most=3)} without a record. {refusal.message}"
    context.events.post(context.cache.get(kinds.PIPELINE, *where) or runs[0], "NotRecorded", message, warning=True)
    return True


def _lasting_refusal(context: Context, where: Where) -> Refusal | None:
    refusal = context.records.refusals.get(where)
    return refusal if refusal and context.clock() >= refusal.since + PATIENCE else None


async def append(context: Context, where: Where, lines: Sequence[Line]) -> bool:
    """False if the API server refuses. Without lines, it only drops the pages that are past the limits."""
    state = context.records
    async with state.lock(where):
        try:
            # After any error, the pages are listed again.
            pages = state.pages.pop(where) if where in state.pages else await _list_pages(context, where)
            state.pages[where] = await _write(context, where, pages, lines)
        except ApiError as error:
            if not (error.refused or error.gone):
                raise
            if lines:
                _note_refusal(context, where, error)
                await _note_gap(context, where[0], (line.trigger for line in lines))
            return False
    if lines:
        state.refusals.pop(where, None)
    return True


def _note_refusal(context: Context, where: Where, error: ApiError) -> None:
    earlier = context.records.refusals.get(where)
    message = one_line(f"The API server refuses the record of its Runs: {error}")
    context.records.refusals[where] = Refusal(earlier.since if earlier else context.clock(), message)
    if not earlier and (pipeline := context.cache.get(kinds.PIPELINE, *where)):
        context.events.post(pipeline, "RecordRefused", message, warning=True)


async def _note_gap(context: Context, namespace: str, triggers: Iterable[str | None]) -> None:
    """Comes before these triggers lose an entry, so that `why --file` never takes a missing Run as proof."""

    def with_gap(spec: LedgerSpec) -> LedgerSpec | None:
        return spec.but(trigger=spec.trigger.but(all_on_record=None)) if spec.trigger else None

    for name in set(filter(None, triggers)):
        trigger = (kinds.FILE_TRIGGER.name, namespace, name)
        for ledger in [*context.ledgers_of(*trigger), *context.ledgers_of(*trigger, term=index.formerly)]:
            if ledger.readable and ledger.spec.trigger and ledger.spec.trigger.all_on_record:
                try:
                    await context.client.swap(ledger, with_gap)
                except ApiError as error:
                    if not error.refused:  # A refusal must not stop pruning for good.
                        raise


async def _list_pages(context: Context, where: Where) -> list[PageInfo]:
    lists = context.client.pages(kinds.RECORD, where[0], labels=f"{labels.PIPELINE}={where[1]}", metadata_only=True)
    found = [record.info_of(item["metadata"]) async for part in lists for item in part["items"]]
    return record.oldest_first(filter(None, found))


def _limits(context: Context, where: Where, pages: Sequence[PageInfo]) -> RecordLimits | None:
    """None while the Pipeline can't be read."""
    if (pipeline := context.cache.get(kinds.PIPELINE, *where)) is None:
        return context.records.last_limits.get(where) or record.last_limits(pages)
    return pipeline.spec.history.records if pipeline.readable else None


async def _write(context: Context, where: Where, pages: list[PageInfo], lines: Sequence[Line]) -> list[PageInfo]:
    known_limits, now = _limits(context, where, pages), context.clock()
    limits = known_limits or record.last_limits(pages)
    wanted = [record.to_append(line, pages, now) for line in lines if record.is_wanted(line, limits, now)]
    for batch in record.in_batches(wanted, limits):
        page = await _extend(context, where[0], pages[-1], batch, limits) if pages else None
        page = page or await context.client.create_or_get(kinds.RECORD, record.new_page(*where, batch, limits, now))
        others = (other for other in pages if other.name != page.name)
        pages = record.oldest_first(filter(None, [*others, _info(page)]))
    doomed = record.surplus(pages, known_limits, now) if known_limits else []
    unwanted = [line.trigger for line in lines if not record.is_wanted(line, limits, now)]
    await _note_gap(context, where[0], [*unwanted, *(name for old in doomed for name in old.triggers)])
    for old in doomed:
        await _delete(context, where[0], old)
    pages = pages[len(doomed) :]
    if known_limits and record.has_old_limits(pages, known_limits):
        pages[-1] = await _note_limits(context, where[0], pages[-1], known_limits)
    return pages


def _info(page: kinds.Record) -> PageInfo | None:
    return record.info_of({"name": page.name, "uid": page.uid, "labels": page.labels, "annotations": page.annotations})


async def _note_limits(context: Context, namespace: str, newest: PageInfo, limits: RecordLimits) -> PageInfo:
    """Once the Pipeline is deleted, only its newest page has its limits."""
    body = await context.client.get_json(kinds.RECORD, namespace, newest.name)  # `get` would leave out its Runs.
    if body is None or not (page := kinds.RECORD.read(body)).readable:
        return newest
    notes = page.annotations | {labels.RECORD_LIMITS: record.limits_note(limits)}
    return _info(await context.client.replace(page, page.spec, {"annotations": notes})) or newest


async def _extend(
    context: Context, namespace: str, newest: PageInfo, lines: Sequence[Line], limits: RecordLimits
) -> kinds.Record | None:
    """None if the lines need a new page."""
    if not record.has_room(newest, lines, limits):
        return None
    if (body := await context.client.get_json(kinds.RECORD, namespace, newest.name)) is None:
        return None
    page = kinds.RECORD.read(body)
    try:
        change = record.extended(page, _info(page) or newest, lines, limits)
    except (Invalid, ValueError):  # It is damaged, or a newer release wrote it.
        return None
    return await context.client.replace(page, *change) if change else page


async def _delete(context: Context, namespace: str, page: PageInfo) -> None:
    request = Request("DELETE", kinds.RECORD.path(namespace, page.name), body={"preconditions": {"uid": page.uid}})
    try:
        await context.client.transport.send(request)
    except ApiError as error:
        if not error.gone and error.status != 409:
            raise


async def reconcile(context: Context, key: Key) -> datetime | None:
    """Apply a Pipeline's new limits, and record the Runs that others have deleted."""
    where = (key.namespace, key.name)
    lines = list(context.records.deleted.get(where, ()))
    if not await append(context, where, lines) and lines:
        if (refusal := _lasting_refusal(context, where)) is None:
            return context.clock() + _RETRY
        if pipeline := context.cache.get(kinds.PIPELINE, *where):
            message = f"Giving up on recording {plural(len(lines), 'deleted Run')}. {refusal.message}"
            context.events.post(pipeline, "NotRecorded", message, warning=True)
    if later := context.records.deleted.pop(where, [])[len(lines) :]:
        context.records.deleted[where] = later
    return None


def next_sweep(now: datetime) -> datetime:
    """At fixed times, so that a restart neither brings on a sweep nor puts it off."""
    return now + timedelta(seconds=SWEEP_SECONDS - now.timestamp() % SWEEP_SECONDS)


async def sweep(context: Context, key: Key) -> datetime:
    """Drop the old pages of Pipelines that are idle or gone. A key without a namespace stands for all of them."""
    found: dict[Where, list[PageInfo]] = {}
    lists = context.client.pages(kinds.RECORD, key.namespace or None, labels=labels.PIPELINE, metadata_only=True)
    async for part in lists:
        for metadata in (item["metadata"] for item in part["items"]):
            if page := record.info_of(metadata):
                found.setdefault((metadata["namespace"], metadata["labels"][labels.PIPELINE]), []).append(page)
    context.records.pages.clear()
    for where, unsorted in found.items():
        pages = record.oldest_first(unsorted)
        limits = _limits(context, where, pages)
        if limits and (record.surplus(pages, limits, context.clock()) or record.has_old_limits(pages, limits)):
            with suppress(ApiError):  # The next sweep tries again.
                await append(context, where, [])
    context.records.forget_deleted_pipelines()
    return next_sweep(context.clock())
