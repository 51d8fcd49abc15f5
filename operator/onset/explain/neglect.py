"""Work that a healthy operator would have done by now. It shows that the statuses are stale."""

from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta

from onset.api import kinds, labels
from onset.api.reasons import Reason
from onset.api.resource import AnyResource
from onset.api.scalars import format_time
from onset.explain.snapshot import Snapshot
from onset.rules import names
from onset.rules.files.sensors import unacknowledged
from onset.rules.runs.properties import time_in
from onset.rules.schedules.firing import delay_of
from onset.text import relative

# Much longer than a busy operator needs, or than a standby needs to take over.
_GRACE = timedelta(seconds=60)
# In its other states, a FileTrigger may have a reason to leave files in its Report.
_READY_FOR_FILES = (Reason.WATCHING, Reason.NO_MATCH, Reason.SETTLING, Reason.JOINING)

# Since when some work has been due, and a sentence about it with {} for that time.
_Due = tuple[datetime | None, str]


def is_seen(resource: AnyResource) -> bool:
    """Whether the status is for the spec as it is now."""
    status = resource.status
    if resource.kind is not kinds.RUN:
        return bool(status.observed_generation == resource.generation)
    is_ending = status.finished or status.reason in (Reason.STOPPING, Reason.POD_STUCK)
    return status.phase is not None and (is_ending or not (resource.readable and resource.spec.stop))


def neglected_work(seen: Snapshot, now: datetime) -> Iterator[str]:
    for since, text in (*_edits_and_times(seen), *_files(seen), *_ended_jobs(seen)):
        if since and now - since > _GRACE:
            yield text.format(relative(since, now))


def _edits_and_times(seen: Snapshot) -> Iterator[_Due]:
    for resource in seen:
        title, status = f"{resource.kind.name} {resource.name}", resource.status
        if resource.kind is kinds.RUN and not status.phase and (due := time_in(resource, labels.NOT_BEFORE)):
            yield max(due, resource.created), f"{title} was due {{}}, and nothing has happened"
        elif not is_seen(resource) and not resource.deleted:
            # If the time of an edit isn't recorded, the edit may have happened a moment ago.
            has_status = status.conditions or (resource.kind is kinds.RUN and status.phase)
            since = resource.edited if has_status else resource.edited or resource.created
            yield since, f"{title} was written {{}}, and the operator hasn't seen it"
        elif resource.kind is kinds.SCHEDULE and resource.readable and status.ready_reason == Reason.SCHEDULED:
            for time in (status.next_times or ())[:1]:
                yield (
                    time + delay_of(resource),
                    f"{title} was due at {format_time(time)}, {{}}, and nothing has happened",
                )


def _files(seen: Snapshot) -> Iterator[_Due]:
    states = {ledger.name: ledger.spec.trigger for ledger in seen.evidence.ledgers if ledger.readable}
    reports = {report.name: report.spec for report in seen.evidence.reports if report.readable}
    triggers: Iterable[AnyResource] = seen.of(kinds.FILE_TRIGGER).values()
    for trigger in triggers:
        state, title = states.get(names.ledger(trigger.kind.name, trigger.name)), f"FileTrigger {trigger.name}"
        if state is None or trigger.status.ready_reason not in _READY_FOR_FILES:
            continue
        if state.config and state.config.poll_request != trigger.annotations.get(labels.POLL_REQUESTED):
            asked = time_in(trigger, labels.POLL_REQUESTED)
            yield asked, f"{title} was asked to poll {{}}, and the operator hasn't told its sensor"
        is_full = any(source.held_back for source in trigger.status.sources or ())
        if (report := reports.get(state.report or "")) and not is_full:
            found = min((batch.noticed for batch in unacknowledged(state, report) if batch.files), default=None)
            yield found, f"{title}'s sensor found files {{}}, and the operator hasn't taken them"


def _ended_jobs(seen: Snapshot) -> Iterator[_Due]:
    jobs = {job.name: job for job in seen.evidence.jobs}
    for run in seen.of(kinds.RUN).values():
        job = jobs.get(run.status.job or "")
        if job and job.status.ending and run.status.reason in (Reason.STARTED, Reason.POD_PENDING):
            text = f"The Job of Run {run.name} ended {{}}, and the operator hasn't recorded that"
            yield job.status.ending.last_transition_time, text
