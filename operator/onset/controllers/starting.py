"""Creating the Jobs of the Runs that the gate lets through."""

from collections.abc import Collection
from contextlib import suppress
from datetime import datetime, timedelta

from onset.api import kinds, labels
from onset.api.base import Json
from onset.api.kinds import Pipeline, Run
from onset.api.reasons import Reason
from onset.api.run import Phase
from onset.controllers.context import Context
from onset.controllers.pruning import QUOTA_RECOUNT, make_room
from onset.kube.concurrency import each_of
from onset.kube.transport import ApiError, Withdrawn
from onset.rules.manifests import download
from onset.rules.manifests.job import Inputs, job_for
from onset.rules.runs import admission
from onset.rules.runs.admission import AWAITS_ACCOUNT, RunState, fails, waits
from onset.rules.runs.decision import Decision
from onset.rules.runs.run_queue import STARTS_IN_A_PASS, RunQueue
from onset.rules.runs.sharing import BEHIND_A_REFUSAL

JOB_RETRY = timedelta(seconds=10)
REVIEW_ANYWAY = timedelta(minutes=5)
"""Changes bring a Run that waits for something else up for review. This is in case one is overlooked."""


async def start_jobs(
    context: Context, queue: RunQueue, pipeline: Pipeline, decision: Decision, may_start: Collection[str]
) -> tuple[list[tuple[Run, RunState]], datetime | None]:
    """The Runs that got no Job after all, and when to try again. One refusal answers for the Runs behind it."""
    refusals: list[tuple[Run, RunState]] = []
    untried = {run.uid: run for run, _ in decision.start}

    def is_blocked() -> bool:
        return any(next_state.cause.reason == Reason.JOB_REFUSED for _, next_state in refusals)

    async def start(starter: tuple[Run, Inputs]) -> None:
        run, inputs = starter
        if is_blocked():
            return
        manifest = job_for(run, pipeline, inputs, context.image)
        with suppress(Withdrawn):
            next_state = await _add_pull_secrets(context, run, manifest)
            if next_state := next_state or await _create_job(context, queue, run, manifest, pipeline):
                refusals.append((run, next_state))
            del untried[run.uid]

    was_refused = any(run.status.reason == Reason.JOB_REFUSED for run in untried.values())
    in_turn = [starter for starter in decision.start if starter[0].uid in may_start]
    known = queue.refusal if queue.refusal and queue.refusal[0] in untried else None
    if known:
        refusals.append((untried.pop(known[0]), known[1]))
    await each_of(in_turn[:STARTS_IN_A_PASS], start, at_once=1 if was_refused else 8)
    if not is_blocked():
        retry = context.clock() + JOB_RETRY if refusals else None
        if retry and (held := next((run for run, state in refusals if state.phase is Phase.WAITING), None)):
            queue.last_refused = held.uid, retry
        for uid in untried:
            queue.review_at(uid, retry or context.clock())
        return refusals, retry
    refused, next_state = next(refusal for refusal in refusals if refusal[1].cause.reason == Reason.JOB_REFUSED)
    wanted, queue.refusal = len(refusals) + len(untried), (refused.uid, next_state)
    made_room = not known and await make_room(context, refused, next_state.cause.message, wanted=wanted)
    retry = context.clock() + (QUOTA_RECOUNT if made_room else JOB_RETRY)
    queue.review_at(refused.uid, retry)
    queue.last_refused = refused.uid, retry
    for uid in untried:
        queue.review_at(uid, context.clock() + REVIEW_ANYWAY)
    refusals += [(run, BEHIND_A_REFUSAL) for run in untried.values()]
    return refusals, retry


async def _add_pull_secrets(context: Context, run: Run, manifest: Json) -> RunState | None:
    pod = manifest["spec"]["template"]["spec"]
    if name := download.account_to_pull_as(pod, context.image):
        # A Job's template can't change, so it would never get the pull secrets of an account that comes later.
        account = await context.client.get_json(kinds.SERVICE_ACCOUNT, run.namespace, name)
        if account is None and not context.job_requests.is_unanswered(run):
            return waits(Reason.JOB_REFUSED, f"{AWAITS_ACCOUNT} {name}, which doesn't exist")
        download.add_pull_secrets(pod, (account or {}).get("imagePullSecrets") or [], context.image)
    return None


async def _create_job(
    context: Context, queue: RunQueue, run: Run, manifest: Json, pipeline: Pipeline
) -> RunState | None:
    """Raises Withdrawn if the Pool has closed, or has taken its slot back, before the request could be sent."""

    def is_wanted() -> bool:
        return context.pools.facts_for(pipeline).admits(run)

    if not is_wanted():
        raise Withdrawn
    was_unanswered = context.job_requests.is_unanswered(run)
    context.job_requests.sent(run)
    queue.claim_key(run.uid)
    try:
        job = await context.client.create_or_get(kinds.JOB, manifest, is_wanted=is_wanted)
    except Withdrawn:
        if not was_unanswered:
            context.job_requests.answered(run)
            queue.release_key(run.uid)
        raise
    except ApiError as error:
        if not error.refused:
            context.job_requests.timed_out(run)
            raise
        # Admission comes before the check for a taken name, so a refusal doesn't mean that an earlier try failed.
        existing = await context.client.get(kinds.JOB, run.namespace, manifest["metadata"]["name"])
        context.job_requests.refused(run)
        queue.release_key(run.uid)
        if existing and run.owns(existing):
            return None
        if not error.invalid or not admission.template_passed(pipeline):
            return waits(Reason.JOB_REFUSED, f"The API server refuses the Job: {error}")
        return fails(Reason.JOB_INVALID, f"The API server refuses the Job: {error}")
    context.job_requests.answered(run)
    queue.release_key(run.uid)
    if run.owns(job):
        queue.last_refused = None
        context.metrics.run_started(run, context.clock().timestamp())
        return None
    if job.owner and labels.RUN in job.labels:
        return waits(Reason.JOB_NAME_TAKEN, f"Job {job.name} of an earlier Run of this name is still being removed")
    return fails(Reason.JOB_NAME_TAKEN, f"A Job named {job.name} exists, and isn't this Run's")
