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
from onset.rules.after_success import handed, tasks
from onset.rules.instants import earliest, latest
from onset.rules.manifests import after_success as manifests
from onset.rules.runs.attempts import start_blocker
from onset.rules.runs.properties import end_of
from onset.rules.triggers import memory

_RUNS_IN_A_PASS = 100
# A Run that must wait is looked at again after a quarter of the time that it has waited, within these bounds.
_SOONEST_LOOK, _LATEST_LOOK = timedelta(seconds=2), timedelta(minutes=1)
_TIME_TO_START = timedelta(minutes=1)


async def reconcile(context: Context, key: Key) -> datetime | None:
    connection = context.cache.get(kinds.CONNECTION, key.namespace, key.name)
    is_usable = connection and not connection.deleted and context.usable_connections(key.namespace, [key.name])
    job = context.cache.get(kinds.JOB, key.namespace, names.after_success(key.name))
    if job and connection and is_usable:
        if not job.status.ending:
            return await _watch(context, connection, job)
        await _take_result(context, connection, job)
        await context.client.delete(job)

    due, wake = _due_runs(context, key)
    if not due:
        return wake
    if connection is None or not is_usable:
        await _hold_all(context, key.name, due, f"Connection {key.name} doesn't exist, or is invalid")
    elif _is_locked_out(context, connection):
        await _hold_all(context, key.name, due, f"Connection {key.name} can't log in")
    else:
        await _start(context, connection, due)
    return context.clock()


def _due_runs(context: Context, key: Key) -> tuple[list[Run], datetime | None]:
    """The oldest of those that are worth a look, and when the next of the others is."""
    now, due, wake = context.clock(), [], None
    for run in _pending(context, key.namespace, key.name):
        retry = None if labels.DISMISSED in run.annotations else tasks.pending_in(run)[key.name].retry_time
        look = (context.after_success_looks.get(run) or {}).get(key.name)
        if (time := latest(retry, look)) and time > now:
            wake = earliest(wake, time)
        else:
            due.append(run)
    return sorted(due, key=end_of)[:_RUNS_IN_A_PASS], wake


def _pending(context: Context, namespace: str, connection: str) -> list[Run]:
    runs = context.cache.find(kinds.RUN, namespace, index.after_success_in(connection))
    return [run for run in runs if not run.deleted]


def _is_locked_out(context: Context, connection: Connection) -> bool:
    ready, rejected = connection.status.condition("Ready"), context.after_success_rejections.get(connection)
    is_recent = rejected is not None and context.clock() < rejected + tasks.LONGEST_RETRY
    return is_recent or (ready is not None and ready.reason == Reason.LOGIN_REJECTED)


async def _hold_all(context: Context, connection: str, runs: Sequence[Run], message: str) -> None:
    def status_of(run: Run) -> AfterSuccessStatus:
        if labels.DISMISSED in run.annotations:
            return tasks.left("It was dismissed")
        if after_success_runs.ledger_state_of(context, run) is None:
            return tasks.left("Its FileTrigger is gone")
        return tasks.waiting(tasks.pending_in(run)[connection], message)

    await _write(context, connection, {run: status_of(run) for run in runs})


async def _start(context: Context, connection: Connection, runs: Sequence[Run]) -> None:
    planner = Planner(context, connection)
    choice = await planner.choose(runs)
    await planner.ask_for_listings()
    if choice.tasks:
        manifest = manifests.job_for(connection, Plan(tasks=choice.tasks), context.image)
        try:
            await context.client.create(kinds.JOB, manifest)
        except AlreadyExists:
            await context.client.refresh(kinds.JOB, connection.namespace, manifest["metadata"]["name"])
        except ApiError as error:
            if not error.refused:
                raise
            await make_room(context, connection, str(error))
            planned, message = {task.run for task in choice.tasks}, f"The API server refuses the Job: {error}"
            choice.statuses |= {run: _failed(context, connection, run, message) for run in runs if run.uid in planned}
    await _write(context, connection.name, choice.statuses)


async def _watch(context: Context, connection: Connection, job: Job) -> datetime | None:
    """Say why a Job can't start. It is made again if an edit of the Connection may have fixed that."""
    if context.clock() < job.created + _TIME_TO_START:
        return job.created + _TIME_TO_START
    pods = await _pods_of(context, job)
    if any(pod.status.phase != "Pending" for pod in pods):
        return None
    if job.annotations.get(labels.APPLIED) != manifests.settings_digest(connection):
        await context.client.delete(job)
        return context.clock()
    causes = (start_blocker(pod, context.warning_about(pod.namespace, pod.uid)) for pod in pods)
    if cause := next(filter(None, causes), None) or context.warning_about(job.namespace, job.uid):
        await make_room(context, connection, cause.message)
        message = f"Job {job.name} can't start. {cause.message}"
        due, _ = _due_runs(context, Key(kinds.CONNECTION.name, connection.namespace, connection.name))
        await _write(context, connection.name, {run: _failed(context, connection, run, message) for run in due})
    return context.clock() + _TIME_TO_START


async def _pods_of(context: Context, job: Job) -> list[Pod]:
    return await context.client.list(kinds.POD, job.namespace, labels=f"batch.kubernetes.io/controller-uid={job.uid}")


async def _take_result(context: Context, connection: Connection, job: Job) -> None:
    body = await context.client.get_json(kinds.JOB, job.namespace, job.name)
    if body is None or body["metadata"]["uid"] != job.uid or not connection.owns(job):
        return
    plan, result = manifests.plan_in(body), _result_of(job, await _pods_of(context, job))
    if result.login_rejected:
        context.after_success_rejections.set(connection, context.clock())
    positions: dict[str, list[int]] = {}
    for position, task in enumerate(plan.tasks):
        positions.setdefault(task.run, []).append(position)
    runs = [run for run in _pending(context, job.namespace, connection.name) if run.uid in positions]
    await _forget_taken(context, connection.name, job.annotations.get(labels.LOCATION, ""), runs, plan, result)

    statuses = {}
    for run in runs:
        own = positions[run.uid]
        if unfinished := [each for each in own if each not in result.done and each not in result.replaced]:
            why = (
                result.errors.get(unfinished[0]) or result.error or "It failed, and the reason didn't fit in its result"
            )
            statuses[run] = _failed(context, connection, run, why)
            continue
        with suppress(NotNow, tasks.Impossible):
            if not await tasks_left(context, connection, run):
                changed = sum(result.done.get(each, 0) for each in own)
                statuses[run] = tasks.done(changed, marker_replaced=all(each in result.replaced for each in own))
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
        if taken and (cause := causes.get(task.run)):
            by_trigger.setdefault(cause.name, set()).update(tasks.records_of(taken, connection, location))
    for name, records in by_trigger.items():
        ledger = memory.in_use(context.ledgers_of(kinds.FILE_TRIGGER.name, runs[0].namespace, name))
        if ledger and ledger.readable and ledger.spec.trigger:
            await ledgers.store(context, ledger, handed.without(ledger.spec.trigger, records))


def _failed(context: Context, connection: Connection, run: Run, message: str) -> AfterSuccessStatus:
    return tasks.failed(tasks.pending_in(run)[connection.name], message, context.clock())


async def _write(context: Context, connection: str, statuses: Mapping[Run, AfterSuccessStatus]) -> None:
    async def write(seen: Run) -> None:
        run, status, now = context.cache.get(kinds.RUN, seen.namespace, seen.name), statuses[seen], context.clock()
        if run is None or run.uid != seen.uid or (before := tasks.pending_in(run).get(connection)) is None:
            return
        if status != before:
            changed = run.status.but(after_success={**(run.status.after_success or {}), connection: status})
            await context.client.replace_status(run, changed)
        if status.state is not AfterSuccessState.PENDING:
            context.after_success_looks.discard(run)
        else:
            look = now + min(max((now - end_of(run)) / 4, _SOONEST_LOOK), _LATEST_LOOK)
            context.after_success_looks.setdefault(run, {})[connection] = look
        if (
            status.message
            and status.message != before.message
            and (status.retry_time or status.state is AfterSuccessState.LEFT)
        ):
            context.events.post(
                run, Reason.AFTER_SUCCESS_FAILED if status.retry_time else "FilesLeft", status.message, warning=True
            )

    await each_of(list(statuses), write)
