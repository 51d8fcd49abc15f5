"""The Runs that triggers and the command line make."""

from collections.abc import Mapping
from datetime import datetime

from onset.api import labels
from onset.api.base import Json
from onset.api.kinds import PIPELINE, RUN, Pipeline, Run, Trigger
from onset.api.run import Event, Phase, TriggerRef

JOB_DELETED = "JobDeleted"
MOVED = "Moved"


def run_manifest(
    pipeline: Pipeline,
    name: str | None,
    parameters: Mapping[str, str],
    event: Event,
    annotations: Mapping[str, str] | None = None,
) -> Json:
    """Without a name, the API server makes one up."""
    marks = {labels.PIPELINE: pipeline.name} | ({labels.TRIGGER: event.trigger.name} if event.trigger else {})
    identity = {"name": name} if name else {"generateName": f"{pipeline.name[:51].replace('.', '-').rstrip('-')}-"}
    metadata: Json = {
        "namespace": pipeline.namespace,
        "labels": marks,
        "annotations": {labels.PIPELINE_UID: pipeline.uid, **(annotations or {})},
    }
    # A trigger's event must outlive the Pipeline, so its Run has no owner.
    if event.trigger is None or event.overdue:
        metadata["ownerReferences"] = pipeline.as_owner()
    spec = {"pipeline": pipeline.name, "parameters": dict(parameters), "event": event.to_json()}
    return RUN.manifest(metadata | identity, spec={key: value for key, value in spec.items() if value})


def event_time(run: Run) -> datetime:
    return run.spec.event.time or run.created


def end_of(run: Run) -> datetime:
    return run.status.completion_time or run.created


def trigger_of(run: Run) -> TriggerRef | None:
    """The trigger whose event the Run is for. An alert that a trigger is overdue is for none."""
    return run.spec.event.trigger if run.readable and not run.spec.event.overdue else None


def is_from_onset(run: Run) -> bool:
    """Whether a trigger or the command line made it. The others are users' own."""
    return labels.PIPELINE_UID in run.annotations


def is_own_run(run: Run, trigger: Trigger) -> bool:
    """Whether the trigger made it by itself, unlike a rerun or a backfill."""
    return run.annotations.get(labels.TRIGGER_UID) == trigger.uid


def is_dropped(run: Run) -> bool:
    """Whether a policy or a person chose not to let it do its work."""
    return run.status.phase in (Phase.SKIPPED, Phase.STOPPED) and run.status.reason not in (MOVED, JOB_DELETED)


def would_go_with_its_pipeline(run: Run) -> bool:
    """Stored format 1 made a Pipeline the owner of its triggers' Runs."""
    is_owned = run.owner is not None and run.owner.kind == PIPELINE.name
    return is_owned and is_from_onset(run) and trigger_of(run) is not None
