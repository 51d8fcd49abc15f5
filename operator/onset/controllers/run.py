"""Runs that have a Job: following it to its end, and ending it early."""

import logging
from dataclasses import replace
from datetime import datetime, timedelta

from onset.api import kinds, labels
from onset.api.kinds import Job, Run
from onset.api.native import WarningBody
from onset.api.problems import Invalid
from onset.api.reasons import Reason
from onset.api.run import FailureState, Phase, RunStatus
from onset.controllers.after_success_runs import with_pending
from onset.controllers.announcing import with_announcement
from onset.controllers.context import Context, Key
from onset.controllers.pruning import end_shortage, make_room
from onset.kube.transport import ApiError
from onset.rules import names
from onset.rules.files import lockout
from onset.rules.files.shown_paths import shown_path
from onset.rules.instants import earliest
from onset.rules.manifests.job import JobPolicy, successor
from onset.rules.runs import failures, outcome, record, restoring
from onset.rules.runs.attempts import Cause, interruption_in, last_pod_in
from onset.rules.runs.history import KEEP_AT_LEAST
from onset.rules.runs.properties import would_go_with_its_pipeline
from onset.rules.runs.quota import RUNS, Shortage, shortage_in

log = logging.getLogger(__name__)

# How long the pod watch gets to catch up with the Job watch, when the pods themselves are gone.
_POD_WATCH_LAG = timedelta(seconds=5)
_RECHECK = timedelta(seconds=10)


async def reconcile(context: Context, key: Key) -> datetime | None:
    run = context.cache.get(kinds.RUN, key.namespace, key.name)
    if run is None or run.deleted:
        return None
    has_work_left = not (run.status.finished and run.status.announced) or failures.is_unsettled(run)
    if would_go_with_its_pipeline(run) and has_work_left:
        run = await context.client.patch(run, {"metadata": {"ownerReferences": None}})
    if labels.ROOM_REQUESTED in run.annotations:
        await end_shortage(context, run, Shortage(RUNS, 1))
        run = await context.client.patch(run, {"metadata": {"annotations": {labels.ROOM_REQUESTED: None}}})
    if run.status.finished:
        return await _wrap_up(context, run)
    if isinstance(run.parsed, Invalid):
        cause = Cause(Reason.INVALID_SPEC, str(run.parsed))
        await write_status(context, run, outcome.with_phase(run, run.status, Phase.FAILED, cause, context.clock()))
        return None
    watched = context.job_of(run)
    if not watched and not run.status.job and not context.job_requests.has_vanished(run):
        return None  # The gate's business.
    job = watched or await context.client.get(kinds.JOB, run.namespace, run.status.job or names.job(run))
    if job is None or not run.owns(job) or (job.deleted and not job.status.ending):
        await write_status(context, run, outcome.job_vanished(run, context.clock()))
        return None
    wake = await _follow(context, run, job)
    return wake if watched else context.clock() + _RECHECK  # Someone may have taken our label off it.


async def _follow(context: Context, run: Run, job: Job) -> datetime | None:
    seen = _observe(context, job)
    if outcome.lacks_pods(seen):
        await context.client.list(kinds.POD, job.namespace, labels=f"batch.kubernetes.io/controller-uid={job.uid}")
        seen = _observe(context, job)
        patience = context.pods_missed_since.setdefault(job, context.clock()) + _POD_WATCH_LAG
        if outcome.lacks_pods(seen) and job.status.succeeded and context.clock() < patience:
            return patience
        if outcome.lacks_pods(seen) and job.status.succeeded:
            seen = replace(seen, missed_interruption=await _missed_interruption(context, seen))
    progress = outcome.progress(run, seen, context.clock())
    if progress.end_job:
        await end_job(context, job, progress.end_job)
        return None
    status = await _redeliver(context, run, job, progress.status) if progress.redeliver else progress.status
    if status.reason == Reason.LOGIN_REJECTED:
        _note_rejected_login(context, run, job)
    await write_status(context, run, status)
    if status.reason == Reason.POD_REFUSED and await _lacks_room_for_pod(context, run, job):
        return earliest(progress.wake, context.clock() + _RECHECK)
    return context.clock() + _RECHECK if status.reason == Reason.JOB_REFUSED else progress.wake


def _note_rejected_login(context: Context, run: Run, job: Job) -> None:
    for name in JobPolicy.of(job).downloads_from or ():
        if (connection := context.cache.get(kinds.CONNECTION, run.namespace, name)) and connection.readable:
            download = lockout.download_of(run.spec.event.files or (), connection.spec)
            earlier = context.rejected_downloads.get(connection) or {}
            context.rejected_downloads.set(connection, lockout.with_rejection(earlier, download, context.clock()))


async def _lacks_room_for_pod(context: Context, run: Run, job: Job) -> bool:
    """Makes room in a quota once for each refusal, since the Job controller takes its time to try again."""
    refusal = context.warning_about(job.namespace, job.uid)
    if refusal is None or not shortage_in(refusal.message):
        return False
    if context.room_for_pods.is_done(job, refusal, since=job.created):
        return False
    if made_room := await make_room(context, run, refusal.message):
        context.room_for_pods.mark_done(job, refusal)
    return not made_room


def _observe(context: Context, job: Job) -> outcome.Observation:
    attempts = context.pod_history.of(job)
    subjects = (job.uid, *(each.pod.uid for each in attempts))
    warnings = {uid: warning for uid in subjects if (warning := context.warning_about(job.namespace, uid))}
    return outcome.Observation(job, attempts, warnings)


async def _missed_interruption(context: Context, seen: outcome.Observation) -> Cause | None:
    """An evicted pod that exits 0 completes its Job and is removed. Only its Events remain, for an hour by default."""

    async def events(selector: str) -> list[WarningBody]:
        found = await context.client.list(kinds.EVENT, seen.job.namespace, fields=selector)
        return [event.spec for event in sorted(found, key=lambda event: event.version) if event.readable]

    pod = last_pod_in(await events(f"involvedObject.uid={seen.job.uid}"))
    if pod is None or any(attempt.pod.name == pod for attempt in seen.attempts):
        return None
    return interruption_in(await events(f"involvedObject.kind=Pod,involvedObject.name={pod}"))


async def _redeliver(context: Context, run: Run, job: Job, status: RunStatus) -> RunStatus:
    """Kubernetes takes an evicted pod's exit 0 for success and completes the Job. Only another Job can run it again."""
    count = (status.redeliveries or 0) + 1
    if (original := await context.client.get_json(kinds.JOB, job.namespace, job.name)) is None:
        return outcome.job_vanished(run, context.clock())
    try:
        again = await context.client.create_or_get(kinds.JOB, successor(original, names.job(run, count)))
    except ApiError as error:
        if not error.refused:
            raise
        await make_room(context, run, str(error))
        cause = Cause(Reason.JOB_REFUSED, f"The API server refuses the Job that would redeliver it: {error}")
    else:
        status = status.but(job=again.name, redeliveries=count, interruption=None, interruption_reason=None)
        cause = Cause(Reason.REDELIVERED, f"An evicted pod exited 0, so Job {again.name} runs it again")
    return outcome.with_phase(run, status, Phase.RUNNING, cause, context.clock())


async def end_job(context: Context, job: Job, cause: Cause) -> None:
    """Unlike deleting the Job, this keeps it on record, and it turns Failed only once its pods have ended."""
    notes = {labels.ENDED_FOR: cause.reason, labels.ENDED_MESSAGE: cause.message}
    changes = {"metadata": {"annotations": notes}, "spec": {"activeDeadlineSeconds": 0}}
    await context.client.patch(job, changes, urgent=True)


async def write_status(context: Context, run: Run, status: RunStatus) -> None:
    if status.finished:
        if status.failure is None and failures.is_failure(replace(run, status=status)):
            status = status.but(failure=FailureState.OPEN)
        status = with_pending(context, replace(run, status=status))
        status, _ = with_announcement(context, replace(run, status=status))
    if status.to_json() == run.status.to_json():
        return
    # Downstream Runs and the next in the queue wait for an outcome.
    written = await context.client.replace_status(run, status, urgent=status.finished and status.job is not None)
    if status.restored_from:
        return
    if status.finished and run.readable:
        context.metrics.run_ended(written)
        _log_end(written)
    if status.reason != run.status.reason and not Reason.is_routine(status.reason):
        untoward = status.phase is Phase.FAILED or not status.finished
        context.events.post(run, status.reason or "", status.message or "", warning=untoward)


def _log_end(run: Run) -> None:
    """For keeping elsewhere, longer than the record does."""
    if log.isEnabledFor(logging.INFO):
        files = [{"path": shown_path(file.path, file.url), "size": file.size} for file in run.spec.event.files or ()]
        entry = record.entry_of(run).but(sizes=None, literal_path_indexes=None, parameters=None, outputs=None).to_json()
        details = entry | {"namespace": run.namespace, "pipeline": run.spec.pipeline, "files": files}
        log.info("Run ended", extra={"object": str(run), "run": details})


async def _wrap_up(context: Context, run: Run) -> datetime | None:
    job = context.job_of(run)
    if job and outcome.must_be_deleted(job):
        await context.client.delete(job)  # Only now, so that the Run has recorded why.
        context.pod_history.forget(job)
        job = None
    if job and not outcome.is_ending(job) and not job.deleted:
        # A late write can make a Job for a Run that was skipped or stopped meanwhile.
        await end_job(context, job, Cause(Reason.STOPPED, "Its Run had already ended"))
    if job and job.spec.ttl_seconds_after_finished is None and (ttl := JobPolicy.of(job).ttl_seconds) is not None:
        seconds = max(ttl, int(KEEP_AT_LEAST.total_seconds()))
        await context.client.patch(job, {"spec": {"ttlSecondsAfterFinished": seconds}})
    if job:
        context.pod_history.forget(job)
    status = run.status
    if status.observed_generation != run.generation and status.phase:  # Someone set `stop` too late.
        cause = Cause(status.reason or "", status.message or "")
        status = outcome.with_phase(run, status, status.phase, cause, context.clock())
    status, wake = with_announcement(context, replace(run, status=status))
    if status != run.status:
        run = await context.client.replace_status(run, status)
    return earliest(wake, await _prepare_for_backups(context, run, job))


async def _prepare_for_backups(context: Context, run: Run, job: Job | None) -> datetime | None:
    if job and not labels.NOT_IN_BACKUPS.items() <= job.labels.items():  # An earlier release made it.
        await context.client.patch(job, {"metadata": {"labels": labels.NOT_IN_BACKUPS}})
    if (due := restoring.record_time(run)) is None or context.clock() < due:
        return due
    await context.client.patch(run, {"metadata": {"annotations": {labels.OUTCOME: restoring.record_of(run)}}})
    return None
