"""One Connection's afterSuccess Jobs, one at a time. Doing a task twice does no harm, so any step can be repeated."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta

from pydantic import ValidationError

from onset.api import kinds, labels
from onset.api.after_success import Plan, Result
from onset.api.kinds import Connection, Job, Pod, Run
from onset.api.reasons import Reason
from onset.api.run import AfterSuccessState, AfterSuccessStatus
from onset.controllers import after_success_runs, index, ledgers
from onset.controllers.after_success_plan import NotNow, Planner, tasks_left
from onset.controllers.context import Context, Key
from onset.controllers.pruning import make_room
from onset.kube.concurrency import each_of
from onset.kube.transport import AlreadyExists, ApiError
from onset.rules import names
from onset.rules.after_success import handed, progress, tasks
from onset.rules.after_success.progress import pending_in
from onset.rules.manifests import after_success as manifests
from onset.rules.runs.attempts import start_blocker
from onset.rules.triggers import memory

_RUNS_IN_A_PASS = 100
_REVIEW = timedelta(seconds=10)
_TIME_TO_START = timedelta(minutes=1)


async def reconcile(context: Context, key: Key) -> datetime | None:
    connection = context.cache.get(kinds.CONNECTION, key.namespace, key.name)
    if connection and (connection.deleted or not context.usable_connections(key.namespace, [key.name])):
        connection = None
    job = context.cache.get(kinds.JOB, key.namespace, names.after_success(key.name))
    if connection and job and connection.owns(job) and not job.deleted:
        if not job.status.ending:
            return await _watch(context, connection, job)
        await _take_result(context, connection, job)
        context.after_success_plans.pop((key.namespace, key.name), None)
        await context.client.delete(job)
    elif (plan := context.after_success_plans.get((key.namespace, key.name))) and (job is None or job.deleted):
        await _take_as_failed(context, key, plan)
        del context.after_success_plans[key.namespace, key.name]
        if connection:
            context.after_success_pauses.set(connection, context.clock() + _REVIEW)
    if connection and (pause := context.after_success_pauses.get(connection)) and context.clock() < pause:
        return pause

    first = context.after_success_queue.first(key.namespace, key.name, _RUNS_IN_A_PASS)
    if not (due := [run for time, run in first if time <= context.clock()]):
        return first[0][0] if first else None
    if connection is None:
        await _hold_all(context, key.name, due, f"Connection {key.name} doesn't exist, or is invalid")
    elif _is_locked_out(context, connection):
        await _hold_all(context, key.name, due, f"Connection {key.name} can't log in")
    else:
        await _start(context, connection, due)
    return context.clock()


def _is_locked_out(context: Context, connection: Connection) -> bool:
    ready, rejected = connection.status.condition("Ready"), context.after_success_rejections.get(connection)
    is_recent = rejected is not None and context.clock() < rejected + progress.LONGEST_RETRY
    return is_recent or (ready is not None and ready.reason == Reason.LOGIN_REJECTED)


async def _hold_all(context: Context, connection: str, runs: Sequence[Run], message: str) -> None:
    def status_of(run: Run) -> AfterSuccessStatus:
        before = pending_in(run)[connection]
        if labels.DISMISSED in run.annotations:
            return progress.left(before, "It was dismissed")
        if after_success_runs.ledger_state_of(context, run) is None:
            return progress.left(before, "Its FileTrigger is gone")
        return progress.waiting(before, message)

    await _write(context, connection, {run: status_of(run) for run in runs})


async def _start(context: Context, connection: Connection, runs: Sequence[Run]) -> None:
    planner = Planner(context, connection)
    choice = await planner.choose(runs)
    await planner.ask_for_listings()
    if choice.tasks:
        plan = Plan(tasks=choice.tasks)
        manifest = manifests.job_for(connection, plan, context.image)
        planned = [run for run in runs if _positions(plan, run)]
        try:
            await context.client.create(kinds.JOB, manifest)
            context.after_success_plans[connection.namespace, connection.name] = plan
        except AlreadyExists:
            await context.client.refresh(kinds.JOB, connection.namespace, name := manifest["metadata"]["name"])
            await _hold_all(context, connection.name, planned, f"An earlier Job {name} hasn't gone yet")
        except ApiError as error:
            if not error.refused:
                raise
            await make_room(context, connection, str(error))
            await _fail_all(context, connection.name, planned, f"The API server refuses the Job: {error}")
    await _write(context, connection.name, choice.statuses)


async def _watch(context: Context, connection: Connection, job: Job) -> datetime | None:
    """Until its pod starts, a Job is called off if its plan no longer holds, and its Runs say why it is late."""
    where = connection.namespace, connection.name
    if where not in context.after_success_plans:
        context.after_success_plans[where], _ = await _plan_of(context, connection, job)
    last_review = context.after_success_reviews.setdefault(job, job.created)
    if _has_started([attempt.pod for attempt in context.pod_history.of(job)]):
        return None
    if context.clock() < last_review + _REVIEW:
        return last_review + _REVIEW
    context.after_success_reviews.set(job, context.clock())
    plan, runs = await _plan_of(context, connection, job)
    is_current = job.annotations.get(labels.APPLIED) == manifests.settings_digest(connection)
    is_current = is_current and (await Planner(context, connection).choose(runs)).tasks == plan.tasks
    if _has_started(pods := await _pods_of(context, job)):
        return context.clock() + _TIME_TO_START
    if not is_current:
        await context.client.delete(job)
        context.after_success_pauses.set(connection, context.clock() + _REVIEW)
        if not _has_started(await _pods_of(context, job)):
            del context.after_success_plans[where]
        return context.clock()
    causes = (start_blocker(pod, context.warning_about(pod.namespace, pod.uid)) for pod in pods)
    cause = next(filter(None, causes), None) or context.warning_about(job.namespace, job.uid)
    if cause and context.clock() > job.created + _TIME_TO_START:
        await make_room(context, connection, cause.message)
        message = f"Job {job.name} can't start. {cause.message}"
        due = [run for run in runs if (pending_in(run)[connection.name].retry_time or job.created) <= context.clock()]
        await _fail_all(context, connection.name, due, message)
    return context.clock() + _REVIEW


def _has_started(pods: Sequence[Pod]) -> bool:
    return any(pod.status.phase != "Pending" for pod in pods)


async def _pods_of(context: Context, job: Job) -> list[Pod]:
    return await context.client.list(kinds.POD, job.namespace, labels=f"batch.kubernetes.io/controller-uid={job.uid}")


async def _plan_of(context: Context, connection: Connection, job: Job) -> tuple[Plan, list[Run]]:
    """With those of its Runs that are still pending, in its order."""
    body = await context.client.get_json(kinds.JOB, job.namespace, job.name)
    plan = manifests.plan_in(body) if body and body["metadata"]["uid"] == job.uid else Plan(tasks=[])
    return plan, _pending_runs(context, job.namespace, connection.name, plan)


def _pending_runs(context: Context, namespace: str, connection: str, plan: Plan) -> list[Run]:
    found = (context.cache.find(kinds.RUN, namespace, index.awaiting_after_success(task.run)) for task in plan.tasks)
    return [run for run in dict.fromkeys(run for runs in found for run in runs) if connection in pending_in(run)]


async def _take_as_failed(context: Context, key: Key, plan: Plan) -> None:
    """A Job that has gone without a result may have stopped halfway through any task."""
    result = Result(error=f"Job {names.after_success(key.name)} was deleted before it ended")
    statuses = {
        run: progress.after_job(pending_in(run)[key.name], _positions(plan, run), plan, result, context.clock())
        for run in _pending_runs(context, key.namespace, key.name, plan)
    }
    await _write(context, key.name, statuses)


def _positions(plan: Plan, run: Run) -> list[int]:
    return [position for position, task in enumerate(plan.tasks) if task.run == run.uid]


async def _take_result(context: Context, connection: Connection, job: Job) -> None:
    plan, runs = await _plan_of(context, connection, job)
    result, location = _result_of(job, await _pods_of(context, job)), job.annotations.get(labels.LOCATION, "")
    if result.login_rejected:
        context.after_success_rejections.set(connection, context.clock())
    await _forget_taken(context, connection.name, location, runs, plan, result)
    statuses = {}
    for run in runs:
        positions = _positions(plan, run)
        status = progress.after_job(pending_in(run)[connection.name], positions, plan, result, context.clock())
        if plan.tasks[positions[0]].only_clear_up:
            if status.retry_time and labels.DISMISSED in run.annotations:
                status = progress.left(status, "It was dismissed")
        elif status.retry_time and labels.DISMISSED in run.annotations:
            status = status.but(retry_time=None)
        elif not status.retry_time:
            with suppress(NotNow, tasks.Impossible):
                if not await tasks_left(context, connection, run):
                    ledger = after_success_runs.ledger_state_of(context, run)
                    status = progress.done(
                        positions, result, tasks.still_handed(run, connection.name, location, ledger)
                    )
        statuses[run] = status
    await _write(context, connection.name, statuses)


def _result_of(job: Job, pods: Sequence[Pod]) -> Result:
    endings = [status.state.terminated for pod in pods for status in pod.status.containers if status.state.terminated]
    for ending in endings:
        with suppress(ValidationError):
            return Result.model_validate_json(ending.message)
    why = (
        f"{endings[0].reason} {endings[0].message[-500:]}"
        if endings
        else job.status.ending and job.status.ending.message
    )
    return Result(error=f"Job {job.name} ended without a result. {why or ''}".strip())


async def _forget_taken(
    context: Context, connection: str, location: str, runs: Sequence[Run], plan: Plan, result: Result
) -> None:
    """A marker that has been replaced is forgotten too, which leaves its set to the next Run."""
    by_trigger: dict[str, set[bytes]] = {}
    causes = {run.uid: (context.trigger_of(run) or run.spec.event.trigger) for run in runs}
    for position, task in enumerate(plan.tasks):
        taken = task.files if position in result.done else task.markers if position in result.replaced else []
        if taken and not task.only_clear_up and (cause := causes.get(task.run)):
            by_trigger.setdefault(cause.name, set()).update(tasks.records_of(taken, connection, location))
    for name, records in by_trigger.items():
        ledger = memory.in_use(context.ledgers_of(kinds.FILE_TRIGGER.name, runs[0].namespace, name))
        if ledger and ledger.readable and ledger.spec.trigger:
            await ledgers.store(context, ledger, handed.without(ledger.spec.trigger, records))


async def _fail_all(context: Context, connection: str, runs: Sequence[Run], message: str) -> None:
    def status_of(run: Run) -> AfterSuccessStatus:
        before = pending_in(run)[connection]
        if labels.DISMISSED in run.annotations:
            return progress.left(before, "It was dismissed")
        return progress.failed(before, message, context.clock())

    await _write(context, connection, {run: status_of(run) for run in runs})


async def _write(context: Context, connection: str, statuses: Mapping[Run, AfterSuccessStatus]) -> None:
    async def write(seen: Run) -> None:
        run, status = context.cache.get(kinds.RUN, seen.namespace, seen.name), statuses[seen]
        if run is None or run.uid != seen.uid or (before := pending_in(run).get(connection)) is None:
            return
        if status != before:
            changed = run.status.but(after_success={**(run.status.after_success or {}), connection: status})
            await context.client.replace_status(run, changed)
        was_just_dismissed = labels.DISMISSED in run.annotations and labels.DISMISSED not in seen.annotations
        if not was_just_dismissed:
            context.after_success_queue.look_at(run, connection, progress.next_look(run, status, context.clock()))
        if status.message and status.message != before.message:
            if status.state is AfterSuccessState.LEFT:
                context.events.post(run, "FilesLeft", status.message, warning=True)
            elif status.retry_time:
                context.events.post(run, Reason.AFTER_SUCCESS_FAILED, status.message, warning=True)

    await each_of(list(statuses), write)
