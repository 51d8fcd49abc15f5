"""Whether a Run could start if a slot were free."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

from onset.api import kinds, labels, limits
from onset.api.connection import ConnectionSpec
from onset.api.kinds import Pipeline, Run, Trigger
from onset.api.problems import Invalid
from onset.api.reasons import Reason
from onset.api.run import Event, Grant, OversizeEvent, Phase, TriggerRef
from onset.api.scalars import format_time
from onset.rules.files import access, lockout
from onset.rules.manifests.job import Inputs, event_json
from onset.rules.pools.state import PoolFacts
from onset.rules.runs import parameters
from onset.rules.runs.attempts import Cause
from onset.rules.runs.keys import KeyTurn
from onset.rules.runs.outcome import STOP_REQUESTED
from onset.rules.runs.properties import is_from_a_restore, is_from_onset, time_in, trigger_of
from onset.rules.triggers import refit
from onset.rules.triggers.values import EventValues
from onset.rules.validation.checks import parameter_mismatches, value_problems
from onset.rules.validation.template import pipeline_problems
from onset.rules.waits.successes import IndexKey, Known
from onset.text import quoted

AWAITS_ACCOUNT = "The Job waits for its ServiceAccount"
"""Starts the status message. The API server's refusals have the same reason, and need other advice."""


@dataclass(frozen=True)
class RunState:
    """Why a Run gets no Job, for now or permanently."""

    phase: Phase
    cause: Cause


def waits(reason: str, message: str) -> RunState:
    return RunState(Phase.WAITING, Cause(reason, message))


def fails(reason: str, message: str) -> RunState:
    return RunState(Phase.FAILED, Cause(reason, message))


def skips(reason: str, message: str) -> RunState:
    return RunState(Phase.SKIPPED, Cause(reason, message))


@dataclass(frozen=True)
class GateFacts:
    pipeline: Pipeline | None
    triggers: Mapping[TriggerRef | str, Trigger] = field(default_factory=dict)
    """The Runs' triggers, if they can be read. Each is under the id that its own Runs have, or under its name."""
    connections: Mapping[str, ConnectionSpec] = field(default_factory=dict)
    locked_out: frozenset[tuple[str, lockout.Download]] = frozenset()
    """The downloads whose login is being rejected, each with its Connection."""
    other_pipelines: Mapping[str, Pipeline] = field(default_factory=dict)
    """The Pipelines that the triggers name."""
    find_run: refit.FindRun = lambda _: None
    late_jobs: Mapping[str, datetime] = field(default_factory=dict)
    """By Run UID, until when an unanswered request may still give the Run a Job."""
    successes: Mapping[str, Mapping[IndexKey, Known]] = field(default_factory=dict)
    """By the UID of a trigger whose `waitFor` is valid."""
    key_turns: Mapping[str, KeyTurn] = field(default_factory=dict)
    """By Run UID, if its key is known."""
    pool: PoolFacts = field(default_factory=PoolFacts)
    read_at: datetime | None = None
    """If the specs were read from the API server, when that began. The answers may have been slow to come."""

    def trigger_of(self, run: Run) -> Trigger | None:
        cause = trigger_of(run)
        by_id = self.triggers.get(run.annotations.get(labels.TRIGGER_UID, ""))
        return (by_id or self.triggers.get(cause)) if cause else None

    def event_values_of(self, run: Run, trigger: Trigger) -> EventValues:
        return refit.event_values_of(run, trigger, self.connections, self.find_run)


def pipeline_blocker(name: str, pipeline: Pipeline | None) -> Cause | None:
    """Why nothing can run under this Pipeline now, not counting suspension."""
    if pipeline is None or pipeline.deleted:
        return Cause(Reason.PIPELINE_NOT_FOUND, f"Pipeline {name} doesn't exist in this namespace")
    if pipeline.status.observed_generation == pipeline.generation and pipeline.readable:
        stall = pipeline.status.condition("Stalled")
        mistakes = stall.message if stall else ""
    else:
        try:
            mistakes = "; ".join(map(str, pipeline_problems(pipeline.spec)))
        except Invalid as error:
            mistakes = str(error)
    return Cause(Reason.PIPELINE_INVALID, f"Pipeline {name} is invalid: {mistakes}") if mistakes else None


def template_passed(pipeline: Pipeline) -> bool:
    status = pipeline.status
    return status.observed_generation == pipeline.generation and not status.unchecked


def start_by(run: Run) -> datetime | None:
    return time_in(run, labels.START_BY)


def is_restored(run: Run, facts: GateFacts) -> bool:
    """Whether the Run is a copy from a backup.

    It is if it has the restore label, or if its Pipeline and its trigger have both been replaced. This is decided when
    the gate first sees the Run, because a Run that has waited is known not to have run.
    """
    if run.status.phase or run.made_by_onset:
        return False
    if is_from_a_restore(run) or not is_from_onset(run):
        return is_from_a_restore(run)
    pipeline, trigger = facts.pipeline, facts.trigger_of(run)
    same_pipeline = pipeline is not None and pipeline.uid == run.annotations[labels.PIPELINE_UID]
    return not same_pipeline and not (trigger and trigger.uid == run.annotations.get(labels.TRIGGER_UID))


def dismissal(run: Run, facts: GateFacts, now: datetime) -> RunState | None:
    """The state that ends a waiting Run, whatever state its Pipeline is in."""
    if is_restored(run, facts):
        return skips(Reason.RESTORED, "It was restored from a backup that doesn't have its outcome, so it may have run")
    if run.spec.stop:
        return RunState(Phase.STOPPED, STOP_REQUESTED)
    if (deadline := start_by(run)) and now > deadline:
        return skips(Reason.STARTING_DEADLINE, f"It could not start by {format_time(deadline)}")
    if isinstance(run.spec.event, OversizeEvent):
        return oversize(run.spec.event)
    return unusable_marker(run.spec.event) or _missing_value(run, facts)


def unusable_marker(event: Event) -> RunState | None:
    for marker in (file for file in event.files or () if file.marker):
        if marker.too_large:
            message = (
                f"The marker {quoted(marker.path)} covers {marker.covered} files, too many to hand over as one set"
            )
            return fails(Reason.EVENT_TOO_LARGE, message)
        if marker.covered == 0:
            return fails(Reason.MISSING_VALUE, f"The marker {quoted(marker.path)} covers no files")
    return None


def foreseen_failures(run: Run, facts: GateFacts) -> list[Cause]:
    """Why the gate would fail a new Run. This includes what it would find after waiting for a missing object."""
    grants = grants_of(run, facts)
    states: list[object] = [unusable_marker(run.spec.event), _missing_value(run, facts), grants]
    if facts.pipeline and not isinstance(grants, RunState):
        states.append(inputs_of(run, facts.pipeline, grants, facts))
    else:
        states += [facts.pipeline and _parameters_of(run, facts.pipeline, facts), oversize(run.spec.event)]
    return [state.cause for state in states if isinstance(state, RunState) and state.phase is Phase.FAILED]


def oversize(event: Event) -> RunState | None:
    size = event.size if isinstance(event, OversizeEvent) else len(event_json(event).encode())
    if size > limits.EVENT_BYTES:
        return fails(Reason.EVENT_TOO_LARGE, f"The event takes {size} bytes, over the limit of {limits.EVENT_BYTES}")
    return None


def _missing_value(run: Run, facts: GateFacts) -> RunState | None:
    if (call := run.spec.event.call) and call.error and labels.TRIGGER_UID in run.annotations:
        return fails(Reason.MISSING_VALUE, call.error)
    if run.spec.event.errors and not (is_from_onset(run) and refit.may_supply_values(run, facts.trigger_of(run))):
        return fails(Reason.MISSING_VALUE, "; ".join(run.spec.event.errors))
    return None


def grants_of(run: Run, facts: GateFacts) -> Mapping[str, Grant] | RunState:
    granted = run.status.grants or {}
    missing = [grant.connection for grant in granted.values() if grant.connection not in facts.connections]
    if not run.spec.event.files or (granted and not missing):
        return granted
    trigger = facts.trigger_of(run)
    if trigger is None and labels.TRIGGER_UID in run.annotations and not granted:
        return waits(
            Reason.TRIGGER_NOT_FOUND, "Its FileTrigger is gone or invalid, so the Run can't get access to its files"
        )
    try:
        file_trigger = trigger if trigger and trigger.kind is kinds.FILE_TRIGGER else None
        return access.grants_for(run.spec, file_trigger, facts.connections)
    except access.NotCovered as error:
        if file_trigger and file_trigger.status.accepted_sources is None and is_from_onset(run):
            return waits(Reason.TRIGGER_NOT_FOUND, "Its FileTrigger hasn't taken over the old trigger's memory yet")
        return _no_connection(missing[0]) if missing else fails(Reason.FILE_NOT_COVERED, str(error))
    except access.ConnectionMissing as error:
        return _no_connection(str(error))


def inputs_of(run: Run, pipeline: Pipeline, grants: Mapping[str, Grant], facts: GateFacts) -> Inputs | RunState:
    try:
        event = access.located(run.spec.event.but(errors=None), grants, facts.connections)
    except access.ConnectionMissing as error:
        return _no_connection(str(error))
    file = access.trigger_file(event, grants, facts.connections)
    if isinstance(given := _parameters_of(run, pipeline, facts), RunState):
        return given
    if refusal := oversize(event):
        return refusal
    for name in (grant.connection for grant in grants.values() if grant.download and facts.locked_out):
        if (name, lockout.ANY_DOWNLOAD) in facts.locked_out:
            return waits(Reason.LOGIN_REJECTED, f"Connection {name} can't log in, so a download would fail")
        if (name, lockout.download_of(event.files or (), facts.connections[name])) in facts.locked_out:
            message = f"The server of Connection {name} rejected the login for this path, so it waits up to 15 minutes"
            return waits(Reason.LOGIN_REJECTED, message)
    return Inputs(parameters.values_for(pipeline.spec, given), event, file, grants, facts.connections)


def _parameters_of(run: Run, pipeline: Pipeline, facts: GateFacts) -> Mapping[str, str] | RunState:
    """After an edit of the Pipeline or the trigger, the trigger brings a waiting Run's parameters up to date."""
    given, trigger = run.spec.parameters, facts.trigger_of(run)
    mistakes = parameters.run_mistakes(pipeline.spec, run.spec)
    if trigger is None or not is_from_onset(run):
        return fails(Reason.INVALID_PARAMETERS, "; ".join(mistakes)) if mistakes else given
    if mistakes or run.spec.event.errors:
        if misfit := trigger_misfit(trigger, pipeline):
            return misfit
        given, errors = refit.refit(given, facts.event_values_of(run, trigger), trigger, pipeline.spec)
        if errors:
            return fails(Reason.MISSING_VALUE, "; ".join(run.spec.event.errors or errors))
        mistakes = parameters.run_mistakes(pipeline.spec, run.spec.but(parameters=given))
    elif refit.maps_more_than(trigger, run) and not trigger_misfit(trigger, pipeline):
        # The Run is already valid, so a new parameter whose value can't be read keeps its default.
        more, _ = refit.refit(given, facts.event_values_of(run, trigger), trigger, pipeline.spec)
        given = given if parameters.run_mistakes(pipeline.spec, run.spec.but(parameters=more)) else more
    return fails(Reason.INVALID_PARAMETERS, "; ".join(mistakes)) if mistakes else given


def trigger_misfit(trigger: Trigger, pipeline: Pipeline) -> RunState | None:
    """Why the trigger can't supply this Pipeline's parameters. For example, only one of the two has been edited."""
    mistakes = [*map(str, value_problems(trigger)), *parameter_mismatches(trigger.spec, pipeline.spec)]
    subject = f"{trigger.kind.name} {trigger.name} doesn't fit Pipeline {pipeline.name}"
    return waits(Reason.PARAMETER_MISMATCH, f"{subject}: {'; '.join(mistakes)}") if mistakes else None


def _no_connection(name: str) -> RunState:
    return waits(Reason.CONNECTION_NOT_FOUND, f"Connection {name} doesn't exist in this namespace, or is invalid")
