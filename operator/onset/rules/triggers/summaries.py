"""The plain answer to "why hasn't it run?", for triggers and Connections."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from onset.api import limits
from onset.api.filetrigger import FileTriggerStatus, SourceStatus
from onset.api.kinds import Connection, Deployment, FileTrigger, Pipeline, Trigger
from onset.api.ledger import Lockout, TriggerLedger
from onset.api.reasons import Reason
from onset.api.scalars import format_duration, format_time
from onset.api.status import Condition
from onset.api.trigger import JoiningStatus
from onset.rules.conditions import Readiness, not_ready, stalled
from onset.rules.files.file_arrivals import has_ended
from onset.rules.files.sensors import PolledSource
from onset.rules.runs.admission import pipeline_blocker
from onset.rules.runs.attempts import Cause
from onset.rules.times import Window
from onset.rules.triggers.dispatch import awaiting
from onset.rules.triggers.join import Wait
from onset.rules.validation.checks import parameter_mismatches
from onset.text import listed, plural, quoted

SUSPENDED = Readiness(Reason.SUSPENDED, "Suspended: set spec.suspend to false to go on")
# A trigger's own sources may work even when the Connection's others don't.
_CONNECTION_WIDE = (Reason.LOGIN_REJECTED, Reason.SENSOR_NOT_RUNNING, Reason.INVALID_SPEC, Reason.SENSOR_REFUSED)


def begin_again(trigger_kind: str) -> str:
    advice = " (existingFiles decides what then happens to the files that are there)"
    return f"To begin again, delete the {trigger_kind} and apply it anew{advice * (trigger_kind == 'FileTrigger')}"


def trigger_blocker(trigger: Trigger, pipeline: Pipeline | None) -> Readiness | None:
    """Why the trigger can make no Runs. Its events wait meanwhile."""
    if blocker := pipeline_blocker(trigger.spec.pipeline, pipeline):
        return not_ready(blocker.reason, blocker.message)
    assert pipeline is not None
    if mismatches := parameter_mismatches(trigger.spec, pipeline.spec):
        return not_ready(Reason.PARAMETER_MISMATCH, f"With Pipeline {pipeline.name}: {'; '.join(mismatches)}")
    return None


def run_limit(pipeline: Pipeline) -> int:
    """How many unfinished Runs one trigger may have."""
    return max(limits.UNFINISHED_RUNS, pipeline.spec.max_active)


def queue_full(pipeline: Pipeline | None, what: str) -> Readiness:
    assert pipeline is not None
    why = "is suspended" if pipeline.spec.suspend else "is behind"
    return Readiness(
        Reason.QUEUE_FULL, f"Pipeline {pipeline.name} {why}: {run_limit(pipeline)} Runs are unfinished, so {what}"
    )


def _outside(window: Window, now: datetime) -> Readiness | None:
    if window.start and now < window.start:
        return Readiness(Reason.NOT_STARTED, f"Waiting for its start at {format_time(window.start)}")
    if window.end and now > window.end:
        return Readiness(Reason.ENDED, f"Ended at {format_time(window.end)}")
    return None


def schedule_readiness(next_time: datetime | None, due: datetime | None) -> Readiness:
    if next_time is None or due is None:
        return Readiness(Reason.ENDED, "It has no more times")
    jitter = f", started {format_duration(due - next_time)} later for jitter" if due > next_time else ""
    return Readiness(Reason.SCHEDULED, f"Next at {format_time(next_time)}{jitter}")


def upstream_readiness(
    status: JoiningStatus, follows: Sequence[str], absent: Sequence[str], window: Window, now: datetime
) -> Readiness:
    if outside := _outside(window, now):
        return outside
    if absent:
        return not_ready(
            Reason.UPSTREAM_NOT_FOUND, f"Upstream Pipeline {listed(absent)} doesn't exist in this namespace"
        )
    if status.joins:
        return Readiness(Reason.JOINING, awaiting(status.joins))
    if not follows:
        return Readiness(Reason.WATCHING, "No Pipeline matches the selector yet")
    return Readiness(Reason.WATCHING, f"Waiting for a Run of {listed(follows, 'or')} to end")


def connection_blocker(trigger: FileTrigger, connections: Mapping[str, Connection]) -> Readiness | None:
    for source in trigger.spec.sources:
        connection = connections.get(source.connection)
        if connection is None:
            message = f"Source {source.name}: Connection {source.connection} doesn't exist in this namespace"
            return not_ready(Reason.CONNECTION_NOT_FOUND, message)
        if ready := _connection_wide_error(connection):
            reason = Reason.CONNECTION_INVALID if ready.reason == Reason.INVALID_SPEC else ready.reason
            return not_ready(reason, f"Connection {connection.name}: {ready.message}")
    return None


def with_connection_errors(
    statuses: Sequence[SourceStatus], trigger: FileTrigger, connections: Mapping[str, Connection]
) -> list[SourceStatus]:
    """While no listing can even be tried, what the last one met is out of date."""
    blockers = (_connection_wide_error(connections.get(source.connection)) for source in trigger.spec.sources)
    return [
        each.but(error=blocker.message) if blocker else each for each, blocker in zip(statuses, blockers, strict=True)
    ]


def _connection_wide_error(connection: Connection | None) -> Condition | None:
    ready = connection.status.condition("Ready") if connection else None
    return ready if ready and ready.reason in _CONNECTION_WIDE else None


def file_readiness(
    trigger: FileTrigger,
    ledger: TriggerLedger,
    status: FileTriggerStatus,
    window: Window,
    now: datetime,
    waits: Sequence[Wait] = (),
) -> Readiness:
    spec, orders = trigger.spec, ledger.orders
    outside = _outside(window, now)
    if outside and (outside.reason == Reason.NOT_STARTED or has_ended(ledger)):
        return outside
    if orders and not orders.active and spec.poll.timeout:
        message = f"No Run in {format_duration(spec.poll.timeout)}, so it stopped checking"
        return not_ready(Reason.TIMED_OUT, f"{message}. Edit it, or run: onset poll {trigger.name}")
    memories = {source.name: ledger.memories[source.name] for source in spec.sources}
    faults = {name: memory.report.fault for name, memory in memories.items() if memory.report.fault}
    for name, fault in faults.items():
        if fault.reason == Reason.LEDGER_UNREADABLE:
            return stalled(fault.reason, f"Source {name}: {fault.message}. {begin_again('FileTrigger')}")
        if fault.fatal:
            # TimedOut, of a trigger, means poll.timeout.
            reason = Reason.LISTING_TIMED_OUT if fault.reason == Reason.TIMED_OUT else fault.reason
            return not_ready(reason, f"Source {name}: {fault.message}")
    watches = orders.watches if orders else {}
    unlisted = [
        name
        for name, each in memories.items()
        if not each.listed or name not in watches or each.listed.epoch != watches[name].epoch
    ]
    if unlisted:
        return not_ready(Reason.SENSOR_STARTING, f"Waiting for the first listing of {listed(unlisted)}")
    for name, fault in faults.items():
        if outside and fault.reason == "Unreadable":
            advice = "Make it readable, or add it to the source's ignore"
            message = f"It can't end until all of source {quoted(name)} has been listed. {fault.message} {advice}"
            return Readiness(Reason.WATCHING, message)
    caveat = "".join(f". Source {name}: {fault.message}" for name, fault in list(faults.items())[:1])
    readiness = _set_waiting(waits) if waits else _file_activity(trigger, status)
    return Readiness(readiness.reason, readiness.message + caveat)


def _set_waiting(waits: Sequence[Wait]) -> Readiness:
    wait = waits[0]
    key = ", ".join(f"{name}={value[:200]}" for name, value in wait.key.items())
    subject = f"The set for {key}" if key else "The set"
    if wait.settling:
        awaited = f"files of {listed(map(quoted, wait.settling))} to stop changing"
    else:
        awaited = f"one more listing of {listed(map(quoted, wait.listings))}"
    others = f" ({len(waits)} sets are waiting)" if len(waits) > 1 else ""
    return Readiness(Reason.SETTLING, f"{subject} has files from every source. Waiting for {awaited}{others}")


def _file_activity(trigger: FileTrigger, status: FileTriggerStatus) -> Readiness:
    sources = status.sources or []
    if status.joins:
        full = [source.name for source in sources if source.held_back]
        note = f". The Ledger is full for {listed(full)}, whose further files stay unseen" if full else ""
        return Readiness(Reason.JOINING, awaiting(status.joins) + note)
    if settling := sum(source.settling or 0 for source in sources):
        return Readiness(Reason.SETTLING, f"Waiting for {plural(settling, 'file')} to stop changing")
    if matched := sum(source.matched or 0 for source in sources):
        old = sum(source.passed_over or 0 for source in sources)
        note = f"; {old} there before the trigger passed over" if old else ""
        return Readiness(Reason.WATCHING, f"Waiting for a new or changed file ({matched} matched{note})")
    return Readiness(
        Reason.NO_MATCH, f"No file matches {listed((quoted(each.path) for each in trigger.spec.sources), 'or', 3)}"
    )


def sensor_blocker(deployment: Deployment, pod_blocker: Cause | None) -> Readiness | None:
    if refusal := deployment.status.condition("ReplicaFailure"):
        return not_ready(Reason.SENSOR_NOT_RUNNING, f"The sensor pod was refused: {refusal.message}")
    return (
        not_ready(Reason.SENSOR_NOT_RUNNING, f"The sensor isn't running. {pod_blocker.message}")
        if pod_blocker
        else None
    )


def connection_readiness(
    polled_sources: Sequence[PolledSource], lockout: Lockout | None, resting: datetime | None
) -> Readiness:
    if not polled_sources:
        return Readiness(Reason.IDLE, "No FileTrigger is polling it, so it hasn't been tried")
    if lockout:
        retry = f"Next try at {format_time(lockout.retry_at)}, or as soon as the Secret or the Connection changes"
        return not_ready(Reason.LOGIN_REJECTED, f"{lockout.message.rstrip('.')}. {retry}")
    reports = [polled.memory.report for polled in polled_sources]
    faults = [
        each.fault
        for each in reports
        if each.fault and each.fault.fatal and each.fault.reason != Reason.LEDGER_UNREADABLE
    ]
    if any(each.matched is not None and each.fault not in faults for each in reports):
        if resting:
            return Readiness(Reason.RESTING, f"The sensor pod returns for the next poll at {format_time(resting)}")
        return Readiness(Reason.POLLING, f"Polling {plural(len(polled_sources), 'source')}")
    if faults:
        return not_ready(faults[0].reason, faults[0].message)
    return not_ready(Reason.SENSOR_STARTING, "Waiting for the sensor's first listing")
