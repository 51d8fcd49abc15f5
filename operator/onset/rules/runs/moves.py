"""Moving a waiting Run's event to the Pipeline that its trigger now names.

A Run's spec can't change, so a successor takes over. The Run first records the successor's name, and from then on
never gets a Job. Then the successor is created, and only then does the Run end as Moved.
"""

from onset.api import labels
from onset.api.base import Json
from onset.api.kinds import Pipeline, Run, Trigger
from onset.rules import names
from onset.rules.manifests.run import run_manifest
from onset.rules.runs import failures
from onset.rules.runs.admission import Ruling, Surroundings, pipeline_trouble, skips, trigger_misfit, waits
from onset.rules.runs.properties import MOVED, is_from_onset, is_own_run
from onset.rules.triggers.refit import refit

MOVING = "Moving"

_HANDED_ON = (labels.TRIGGER_UID, labels.START_BY, labels.LATEST_ONLY)


def must_move(run: Run, trigger: Trigger | None) -> bool:
    return is_from_onset(run) and failures.home_of(run, trigger) != run.spec.pipeline


def destination(run: Run, around: Surroundings) -> Pipeline | Ruling:
    """The Pipeline that takes the event, or why it can't yet."""
    trigger = around.trigger_of(run)
    name = failures.home_of(run, trigger)
    pipeline = around.other_pipelines.get(name)
    if trouble := pipeline_trouble(name, pipeline):
        return waits(trouble.reason, f"Its trigger now names another Pipeline. {trouble.message}")
    assert pipeline is not None
    return (trigger and trigger_misfit(trigger, pipeline)) or pipeline


def successor_name(run: Run) -> str:
    assert run.spec.event.trigger is not None
    return names.event_run(run.spec.event.trigger.name, run.uid, "successor")


def successor_of(run: Run, pipeline: Pipeline, around: Surroundings) -> Json:
    values, errors = run.spec.parameters, run.spec.event.errors
    if trigger := around.trigger_of(run):
        occasion = around.occasion_of(run, trigger)
        anew = is_own_run(run, trigger) and run.spec.event.part is None  # The parts of a set must agree.
        values, errors = refit(values, occasion, trigger, pipeline.spec, anew=anew)
    notes = {key: run.annotations[key] for key in _HANDED_ON if key in run.annotations} | {labels.MOVED_FROM: run.name}
    return run_manifest(pipeline, successor_name(run), values, run.spec.event.but(errors=errors or None), notes)


def moving(pipeline: str) -> Ruling:
    return waits(MOVING, f"Its trigger now names Pipeline {pipeline}, so its event is moving there")


def moved(successor: Run) -> Ruling:
    return skips(MOVED, f"Run {successor.name} has taken over its event in Pipeline {successor.spec.pipeline}")
