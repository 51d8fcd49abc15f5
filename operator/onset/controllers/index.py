"""The kinds that the operator watches, and the terms by which it finds them in its cache."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain

from onset.api import kinds, labels
from onset.api.kinds import FileTrigger, Job, Ledger, Pipeline, Pod, Record, Report, Run, Trigger
from onset.api.native import WarningBody
from onset.api.resource import AnyKind, Nothing, Resource
from onset.api.run import Phase
from onset.kube.cache import Cache, Indexer
from onset.rules import names
from onset.rules.after_success.progress import pending_in
from onset.rules.files.coverage import accepted_sources
from onset.rules.pools.state import pool_of
from onset.rules.runs import failures
from onset.rules.runs.history import may_count_as_skipped, upstreams_in_use
from onset.rules.runs.order import is_held
from onset.rules.runs.properties import first_uid, is_from_a_restore, maker_of, names_of
from onset.rules.schedules.reserve import may_be_in_reserve
from onset.rules.triggers import memory
from onset.rules.upstreams.upstream_arrivals import pipelines_of

Term = Callable[[str, str], str]

UNANNOUNCED = "unannounced"
NEEDS_CONNECTION = "needs-connection"
COMPACT = "compact"
RECEIVING = "receiving"
"""The receiver's pods, and the Ledgers that it watches."""
TAKING_CALLS = "taking-calls"
"""Of those Ledgers, the ones whose trigger exists."""


def of_pipeline(name: str) -> str:
    """Its triggers."""
    return f"pipeline/{name}"


def in_pool(name: str) -> str:
    """Its Pipelines."""
    return f"pool/{name}"


def unstarted(pipeline: str) -> str:
    """Its unfinished Runs that have recorded no Job."""
    return f"unstarted/{pipeline}"


def started(pipeline: str) -> str:
    """Its unfinished Runs that have."""
    return f"started/{pipeline}"


def of_trigger(kind: str, name: str) -> str:
    """Its Runs, its Ledger and its pages of open failures."""
    return f"trigger/{kind}/{name}"


def unstarted_of(kind: str, name: str) -> str:
    """A trigger's unfinished Runs that have recorded no Job."""
    return f"unstarted-of/{kind}/{name}"


def started_of(kind: str, name: str) -> str:
    """Its unfinished Runs that have."""
    return f"started-of/{kind}/{name}"


def reserved_by(kind: str, name: str) -> str:
    """Its Runs that may be in reserve."""
    return f"reserved-by/{kind}/{name}"


def unfinished_by(kind: str, name: str, trigger_id: str) -> str:
    """The unfinished Runs that a trigger made by itself, unlike reruns and backfills."""
    return f"unfinished-by/{kind}/{name}/{trigger_id}"


def unstarted_by(kind: str, name: str, trigger_id: str, pipeline: str = "") -> str:
    """Of those, the ones that have recorded no Job: in one Pipeline, or in any."""
    return f"unstarted-by/{kind}/{name}/{trigger_id}/{pipeline}"


def held_by(kind: str, name: str, trigger_id: str) -> str:
    """Of those, the ones that wait for an upstream or for their key."""
    return f"held-by/{kind}/{name}/{trigger_id}"


def dropped_by(kind: str, name: str) -> str:
    """The Runs that a trigger may have to count as skipped. A Schedule's Skipped Runs have a timeline instead."""
    return f"dropped/{kind}/{name}"


def restored_of(kind: str, name: str) -> str:
    """A trigger's Runs that came from a backup."""
    return f"restored/{kind}/{name}"


def formerly(kind: str, name: str) -> str:
    """The trigger that had this name before a rename, and its Ledger."""
    return f"formerly/{kind}/{name}"


def renamed_from(name: str) -> str:
    """The triggers that ask to take over the memory of that one."""
    return f"renamed-from/{name}"


def failed_by_trigger(kind: str, name: str) -> str:
    """Its failures whose status doesn't say that they are closed."""
    return f"failed/{kind}/{name}"


def with_item(kind: str, name: str, key: int | None) -> str:
    """A trigger's successes and failures that have just the item with this key. With None, those that have several."""
    return f"item/{kind}/{name}/{key}"


def unfinished_with_item(kind: str, name: str, key: int | None) -> str:
    """The same for its unfinished Runs."""
    return f"unfinished-item/{kind}/{name}/{key}"


def moving_to(successor: str) -> str:
    """The unfinished Run that hands its event over to the Run of that name."""
    return f"moving-to/{successor}"


def unannounced_in(pipeline: str) -> str:
    """The finished Runs that count for it, and that a follower may still have to take."""
    return f"unannounced/{pipeline}"


def unannounced_as(uid: str) -> str:
    """That Run, if a follower may still have to take it. Other namespaces know a Run only by its first UID."""
    return f"unannounced-as/{uid}"


def reads_from(upstream_run: str) -> str:
    """The waiting Runs and open failures that take values from that Run."""
    return f"reads-from/{upstream_run}"


def read_by(run: Run | None) -> set[str]:
    """The names of the upstream Runs that it may still take values from."""
    if run and run.readable and (failures.is_unsettled(run) or not (run.status.job or run.status.finished)):
        return {upstream.run for upstream in upstreams_in_use(run)}
    return set()


def needing_file(key: int | None) -> str:
    """The unfinished Runs and open failures whose one file has this key. With None, those that have several."""
    return f"needs-file/{key}"


def parts_of(set_id: str) -> str:
    return f"part/{set_id}"


def awaiting_after_success(uid: str) -> str:
    """That Run, if its files have yet to be moved or deleted."""
    return f"after-success/{uid}"


def after_success_of(kind: str, name: str) -> str:
    """A trigger's Runs whose files have yet to be moved or deleted."""
    return f"after-success/{kind}/{name}"


def after_success_failed(kind: str, name: str) -> str:
    """Of those, the ones for which the last try has failed."""
    return f"after-success-failed/{kind}/{name}"


def ended_jobs_of(run_uid: str) -> str:
    return f"ended/{run_uid}"


def unused_indexes_of(upstream: str) -> str:
    return f"unused-index/{upstream}"


def of_connection(name: str) -> str:
    return f"connection/{name}"


def about(uid: str) -> str:
    return f"about/{uid}"


def find_trigger(cache: Cache, kind: str, namespace: str, name: str) -> Trigger | None:
    """The trigger that has this name, or else the one that had it before a rename."""
    if trigger := cache.get(kinds.TRIGGERS[kind], namespace, name):
        return trigger
    return next(iter(cache.find(kinds.TRIGGERS[kind], namespace, formerly(kind, name))), None)


def find_trigger_of(cache: Cache, run: Run) -> Trigger | None:
    """The trigger that the Run's event names. If that name has passed to another trigger, the one that made the Run."""
    if not run.readable or (cause := run.spec.event.trigger) is None:
        return None
    renamed = cache.find(kinds.TRIGGERS[cause.kind], run.namespace, formerly(cause.kind, cause.name))
    return maker_of(run, cache.get(kinds.TRIGGERS[cause.kind], run.namespace, cause.name), renamed)


def runs_of_trigger(cache: Cache, kind: str, namespace: str, name: str, term: Term = of_trigger) -> list[Run]:
    """Under all the names that it has had."""

    def find(each_name: str) -> list[Run]:
        return cache.find(kinds.RUN, namespace, term(kind, each_name))

    return list(chain.from_iterable(under_each_name(cache, kind, namespace, name, find)))


def under_each_name(
    cache: Cache, kind: str, namespace: str, name: str, find: Callable[[str], Iterable[Run]]
) -> Iterator[Iterable[Run]]:
    """What `find` gives for each name that the trigger has had, without the Runs of another trigger that had it too."""
    trigger = find_trigger(cache, kind, namespace, name)
    for each in names_of(trigger) if trigger else [name]:
        was_renamed = cache.count(kinds.TRIGGERS[kind], namespace, formerly(kind, each))
        yield (run for run in find(each) if find_trigger_of(cache, run) is trigger) if was_renamed else find(each)


def job_of(cache: Cache, run: Run) -> Job | None:
    job = cache.get(kinds.JOB, run.namespace, run.status.job or names.job(run))
    return job if job and run.owns(job) else None


def noted_run(cache: Cache, namespace: str, uid: str, note: str) -> Run | None:
    """The Run that an entry of a Ledger's `noted` is for."""
    if note.endswith("/"):
        return cache.find_one(kinds.RUN, note.removesuffix("/"), unannounced_as(uid))
    return cache.get(kinds.RUN, namespace, note)


def _pipeline_terms(pipeline: Pipeline) -> list[str]:
    return [in_pool(pool)] if (pool := pool_of(pipeline)) else []


def _run_terms(run: Run) -> Iterator[str]:
    if not run.readable:
        return
    if not run.status.finished:
        yield (started if run.status.job else unstarted)(run.spec.pipeline)
    if trigger := run.spec.event.trigger:
        yield from _terms_for_its_trigger(run, trigger.kind, trigger.name)
    yield from map(reads_from, read_by(run))
    if run.status.finished and not run.status.announced:
        yield from (UNANNOUNCED, unannounced_as(first_uid(run)), *map(unannounced_in, pipelines_of(run)))
    if run.status.successor and not run.status.finished:
        yield moving_to(run.status.successor)
    if run.spec.event.files and not run.status.job and not run.status.finished:
        yield NEEDS_CONNECTION
    yield from _terms_for_after_success(run)


def _terms_for_after_success(run: Run) -> Iterator[str]:
    event, pending = run.spec.event, pending_in(run)
    if event.files and (not run.status.finished or failures.is_unsettled(run)):
        yield needing_file(failures.item_keys(run)[0] if len(event.files) == 1 else None)
    if event.part and event.part.set:
        yield parts_of(event.part.set)
    if pending and event.trigger:
        yield awaiting_after_success(run.uid)
        yield after_success_of(event.trigger.kind, event.trigger.name)
        if any(status.retry_time for status in pending.values()):
            yield after_success_failed(event.trigger.kind, event.trigger.name)


def _terms_for_its_trigger(run: Run, kind: str, name: str) -> Iterator[str]:
    status, trigger_id = run.status, run.annotations.get(labels.TRIGGER_UID)
    yield of_trigger(kind, name)
    if not status.finished or failures.can_close_a_failure(run):
        keys = failures.item_keys(run)
        yield (with_item if status.finished else unfinished_with_item)(kind, name, keys[0] if len(keys) == 1 else None)
    if not status.finished and trigger_id:
        yield unfinished_by(kind, name, trigger_id)
    if status.job and not status.finished:
        yield started_of(kind, name)
    if not (status.finished or status.job):
        yield unstarted_of(kind, name)
        if trigger_id:
            yield from (unstarted_by(kind, name, trigger_id, pipeline) for pipeline in ("", run.spec.pipeline))
        if trigger_id and is_held(run):
            yield held_by(kind, name, trigger_id)
    if may_be_in_reserve(run):
        yield reserved_by(kind, name)
    if failures.is_unsettled(run):
        yield failed_by_trigger(kind, name)
    if may_count_as_skipped(run) and not (kind == kinds.SCHEDULE.name and status.phase is Phase.SKIPPED):
        yield dropped_by(kind, name)
    if is_from_a_restore(run):
        yield restored_of(kind, name)


def _trigger_terms(trigger: Trigger) -> Iterator[str]:
    yield from (formerly(trigger.kind.name, name) for name in trigger.status.former_names or ())
    if old_name := memory.renamed_from(trigger):
        yield renamed_from(old_name)
    if trigger.readable:
        yield of_pipeline(trigger.spec.pipeline)
        if trigger.spec.overdue and trigger.spec.overdue.pipeline:
            yield of_pipeline(trigger.spec.overdue.pipeline)


def _file_trigger_terms(trigger: FileTrigger) -> Iterator[str]:
    yield from _trigger_terms(trigger)
    if trigger.readable:
        yield from (of_connection(source.connection) for source in accepted_sources(trigger))


def _ledger_terms(ledger: Ledger) -> Iterator[str]:
    kind, name = names.trigger_of_ledger(ledger)
    yield of_trigger(kind, name)
    yield from map(of_connection, connections_of(ledger))
    if ledger.readable and (state := ledger.spec.trigger):
        yield from (formerly(kind, former) for former in state.former_names or ())
        if state.receiver:
            yield from (RECEIVING,) if state.deleted_at else (RECEIVING, TAKING_CALLS)
    if ledger.readable and (stored := ledger.spec.successes) and stored.unused_since:
        yield unused_indexes_of(stored.upstream)


def connections_of(ledger: Ledger | Report) -> list[str]:
    prefix = labels.watched_by("")
    return [label.removeprefix(prefix) for label in ledger.labels if label.startswith(prefix)]


def _record_terms(page: Record) -> Iterator[str]:
    if page.readable and (held := page.spec.failures):
        yield from (COMPACT, of_trigger(held.trigger_kind, held.trigger))


def _job_terms(job: Job) -> Iterator[str]:
    if job.status.ending and job.owner:
        yield ended_jobs_of(job.owner.uid)


def _pod_terms(pod: Pod) -> Iterator[str]:
    if labels.SENSOR in pod.labels:
        yield of_connection(pod.labels[labels.SENSOR])
    elif labels.RECEIVER in pod.labels:
        yield RECEIVING


def _event_terms(event: Resource[WarningBody, Nothing]) -> list[str]:
    return [about(event.spec.involved_object.uid)] if event.readable else []


INDEXERS: dict[AnyKind, Indexer] = {
    kinds.PIPELINE: _pipeline_terms,
    kinds.RUN: _run_terms,
    kinds.SCHEDULE: _trigger_terms,
    kinds.FILE_TRIGGER: _file_trigger_terms,
    kinds.PIPELINE_TRIGGER: _trigger_terms,
    kinds.WEBHOOK_TRIGGER: _trigger_terms,
    kinds.CONNECTION: lambda _: (),
    kinds.POOL: lambda _: (),
    kinds.LEDGER: _ledger_terms,
    kinds.REPORT: lambda _: (),
    kinds.RECORD: _record_terms,
    kinds.JOB: _job_terms,
    kinds.CRON_JOB: lambda _: (),
    kinds.POD: _pod_terms,
    kinds.DEPLOYMENT: lambda _: (),
    kinds.EVENT: _event_terms,
}
