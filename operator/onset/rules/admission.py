"""Whether a Run could start if there were a place for it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

from onset.api import labels, limits
from onset.api.connection import ConnectionSpec
from onset.api.filetrigger import FileTriggerSpec
from onset.api.kinds import Pipeline, Run
from onset.api.problems import Invalid
from onset.api.run import Grant, Phase
from onset.api.scalars import format_time
from onset.rules import access, parameters
from onset.rules.attempts import Cause
from onset.rules.job import Inputs, event_json
from onset.rules.outcome import STOP_REQUESTED
from onset.rules.template import pipeline_problems

UNCHECKED = "The template could not be checked: "


@dataclass(frozen=True)
class Ruling:
    """Why a Run gets no Job, for now or for good."""

    phase: Phase
    cause: Cause


def waits(reason: str, message: str) -> Ruling:
    return Ruling(Phase.WAITING, Cause(reason, message))


def fails(reason: str, message: str) -> Ruling:
    return Ruling(Phase.FAILED, Cause(reason, message))


def skips(reason: str, message: str) -> Ruling:
    return Ruling(Phase.SKIPPED, Cause(reason, message))


@dataclass(frozen=True)
class Surroundings:
    pipeline: Pipeline | None
    triggers: Mapping[str, FileTriggerSpec] = field(default_factory=dict)
    connections: Mapping[str, ConnectionSpec] = field(default_factory=dict)
    locked_out: frozenset[str] = frozenset()
    """Connections whose login is being rejected."""


def pipeline_trouble(name: str, pipeline: Pipeline | None) -> Cause | None:
    """Why nothing can run under this Pipeline now, suspension aside."""
    if pipeline is None or pipeline.deleted:
        return Cause("PipelineNotFound", f"Pipeline {name} doesn't exist in this namespace")
    if pipeline.status.observed_generation == pipeline.generation and pipeline.readable:
        stall = pipeline.status.condition("Stalled")
        mistakes = stall.message if stall else ""
    else:
        try:
            mistakes = "; ".join(map(str, pipeline_problems(pipeline.spec)))
        except Invalid as error:
            mistakes = str(error)
    return Cause("PipelineInvalid", f"Pipeline {name} is invalid: {mistakes}") if mistakes else None


def is_unchecked(warnings: Sequence[str]) -> bool:
    return any(warning.startswith(UNCHECKED) for warning in warnings)


def template_passed(pipeline: Pipeline) -> bool:
    status = pipeline.status
    return status.observed_generation == pipeline.generation and not is_unchecked(status.warnings or ())


def start_by(run: Run) -> datetime | None:
    try:
        return datetime.fromisoformat(run.annotations[labels.START_BY]).astimezone(UTC).replace(microsecond=0)
    except (KeyError, ValueError, OverflowError):
        return None


def belongs_to_another(run: Run, pipeline: Pipeline) -> bool:
    return run.annotations.get(labels.PIPELINE_UID, pipeline.uid) != pipeline.uid


def dismissal(run: Run, pipeline: Pipeline | None, now: datetime) -> Ruling | None:
    """What ends a waiting Run whatever state its Pipeline is in."""
    if run.spec.stop:
        return Ruling(Phase.STOPPED, STOP_REQUESTED)
    if pipeline and belongs_to_another(run, pipeline):
        return skips("Restored", f"Made for an earlier Pipeline {pipeline.name}, so it may have run already")
    if (deadline := start_by(run)) and now > deadline:
        return skips("StartingDeadline", f"It could not start by {format_time(deadline)}")
    if run.spec.event.errors:
        return fails("MissingValue", "; ".join(run.spec.event.errors))
    return None


def grants_of(run: Run, around: Surroundings) -> Mapping[str, Grant] | Ruling:
    event = run.spec.event
    if not event.files or run.status.grants:
        return run.status.grants or {}
    named = event.trigger and event.trigger.kind == "FileTrigger" and around.triggers.get(event.trigger.name)
    try:
        return access.grants_for(run.spec, named or None, around.connections)
    except access.NotCovered as error:
        return fails("FileNotCovered", str(error))
    except access.ConnectionMissing as error:
        return _no_connection(str(error))


def inputs_of(run: Run, pipeline: Pipeline, grants: Mapping[str, Grant], around: Surroundings) -> Inputs | Ruling:
    try:
        event = access.located(run.spec.event, grants, around.connections)
    except access.ConnectionMissing as error:
        return _no_connection(str(error))
    file = access.trigger_file(event, grants, around.connections)
    if mistakes := parameters.mistakes(pipeline.spec, run.spec.parameters, one_file=file is not None):
        return fails("InvalidParameters", "; ".join(mistakes))
    if (size := len(event_json(event).encode())) > limits.EVENT_BYTES:
        return fails("EventTooLarge", f"The event takes {size} bytes, over the limit of {limits.EVENT_BYTES}")
    for grant in grants.values():
        if grant.download and grant.connection in around.locked_out:
            return waits("LoginRejected", f"Connection {grant.connection} can't log in, so a download would fail")
    values = parameters.values_for(pipeline.spec, run.spec.parameters)
    return Inputs(values, event, file, grants, around.connections)


def _no_connection(name: str) -> Ruling:
    return waits("ConnectionNotFound", f"Connection {name} doesn't exist in this namespace, or is invalid")
