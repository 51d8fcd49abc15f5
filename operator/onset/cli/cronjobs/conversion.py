"""Converts a CronJob to a Pipeline and a Schedule that behave the same way, with a note on each difference."""

from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Literal

from pydantic import Field

from onset.actions import given_times
from onset.api import kinds, limits
from onset.api.base import Json, Model, Spec
from onset.api.problems import FieldError, Invalid, parse
from onset.api.scalars import Flag, Integer, Name, Timestamp, format_duration, format_time
from onset.cli.cronjobs.cleaning import as_stored, cleaned_template, own_marks
from onset.cli.cronjobs.times import Times, daylight_saving_notes, read_schedule
from onset.cli.manifests.inputs import Manifest
from onset.cli.manifests.object_checks import check_object
from onset.cli.manifests.validation import errors_within
from onset.cli.manifests.yaml_reader import node_of
from onset.explain.errors import CommandError
from onset.explain.target import Target
from onset.rules.times import timetable_of, zone_named

# These apply to every CronJob, so they are printed once.
COMMON_DIFFERENCES = (
    "Jobs are named after their Runs and owned by them, so update any alerts that use kube_cronjob_* metrics or Job "
    "names. The scheduled time is in $ONSET_TIME",
    "If a pod can't start within an hour (startTimeout), its Run fails. A CronJob's Job waits forever",
    "If an evicted pod exits 0, its Run still fails. A pod is replaced only after it has ended",
    "When you resume a Schedule, it waits for its next time. A CronJob runs the last time that it missed",
    "A finished Run and its Job stay for at least two minutes, even if history or ttlSecondsAfterFinished is lower",
)

_BACKOFF_LIMIT = 6
_MOST_RETRIES = 1000
_SECOND = timedelta(seconds=1)


class _Metadata(Model):
    name: Name
    namespace: Name | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    creation_timestamp: Timestamp | None = None
    owner_references: list[Json] = []


class _CronJobSpec(Spec):
    schedule: str
    time_zone: str | None = None
    concurrency_policy: Literal["Allow", "Forbid", "Replace"] = "Allow"
    starting_deadline_seconds: Integer | None = Field(None, ge=0)
    suspend: Flag = False
    successful_jobs_history_limit: Integer = Field(3, ge=0)
    failed_jobs_history_limit: Integer = Field(1, ge=0)
    job_template: Json


class _CronJobStatus(Model):
    last_schedule_time: Timestamp | None = None


class _CronJob(Model):
    metadata: _Metadata
    spec: _CronJobSpec
    status: _CronJobStatus = _CronJobStatus()


@dataclass(frozen=True)
class Settings:
    now: datetime
    cutover: str | None = None
    default_zone: str | None = None
    """The zone of the cluster's controller manager, which a CronJob without a timeZone follows."""
    target: Target = field(default_factory=Target)


@dataclass
class Conversion:
    manifests: list[Json] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def convert(body: Json, settings: Settings) -> Conversion:
    """Raises Invalid. The errors name the CronJob's fields."""
    cronjob = _parse_cronjob(body)
    try:
        times = read_schedule(cronjob.spec.schedule)
    except ValueError as error:
        raise Invalid(FieldError("spec.schedule", str(error))) from error
    result = Conversion(notes=list(times.notes))
    result.manifests.append(
        kinds.PIPELINE.manifest(_metadata(cronjob), spec=_pipeline_spec(cronjob.spec, result.notes))
    )
    if times.cron or times.every:
        spec = _schedule_spec(cronjob, times, settings, result.notes)
        result.manifests.append(kinds.SCHEDULE.manifest(_metadata(cronjob), spec=spec))
    else:
        command = settings.target.onset("run", cronjob.metadata.name)
        result.notes.append(f"{cronjob.spec.schedule!r} never fires, so it needs no Schedule. Start it with: {command}")
    for owner in cronjob.metadata.owner_references[:1]:
        result.notes.append(f"It is owned by {owner.get('kind')} {owner.get('name')}, which may recreate it")
    for manifest in result.manifests:
        _check(manifest)
    if len(result.manifests) > 1:
        result.notes += _handover(cronjob, result.manifests[-1]["spec"], settings)
    return result


def _parse_cronjob(body: Json) -> _CronJob:
    metadata = body.get("metadata")
    if isinstance(metadata, dict) and metadata.get("generateName") and not metadata.get("name"):
        message = "is required in place of generateName, because the Schedule refers to its Pipeline by name"
        raise Invalid(FieldError("metadata.name", message))
    try:
        return parse(_CronJob, as_stored(body), "")
    except Invalid as error:
        problems = (FieldError(problem.field.removeprefix("."), problem.message) for problem in error.problems)
        raise Invalid(*problems) from error


def _check(manifest: Json) -> None:
    checked = check_object(Manifest("", node_of(manifest)))
    if errors := errors_within(checked) if checked else []:
        raise Invalid(*(FieldError(error.field or "spec", error.message) for error in errors))


def _metadata(cronjob: _CronJob) -> Json:
    given = cronjob.metadata
    return (
        {"name": given.name} | ({"namespace": given.namespace} if given.namespace else {}) | own_marks(given.to_json())
    )


def _pipeline_spec(spec: _CronJobSpec, notes: list[str]) -> Json:
    _check(kinds.PIPELINE.manifest({"name": "as-given"}, spec={"jobTemplate": spec.job_template}))
    template = cleaned_template(spec.job_template)
    job = template["spec"]
    pipeline: Json = {"concurrencyPolicy": "Queue" if spec.concurrency_policy == "Forbid" else spec.concurrency_policy}
    if "backoffLimitPerIndex" not in job and job.get("backoffLimit", 0) <= _MOST_RETRIES:
        pipeline["retries"] = job.pop("backoffLimit", _BACKOFF_LIMIT)
    if spec.concurrency_policy == "Forbid":
        notes.append(
            "Forbid is now Queue with catchUp: Latest. Like the CronJob, this starts the newest missed time as soon as "
            "the last Job ends. To drop that time instead, use Skip"
        )
    if spec.concurrency_policy == "Replace":
        notes.append("With Replace, the new Run starts only after the old Run's pods have ended, so they never overlap")
    history = {"succeeded": spec.successful_jobs_history_limit, "failed": spec.failed_jobs_history_limit}
    for outcome, limit in history.items():
        if limit > limits.HISTORY:
            history[outcome] = limits.HISTORY
            notes.append(f"history.{outcome} is {limits.HISTORY}, the most that a Pipeline keeps, instead of {limit}")
    return pipeline | {"history": history, "jobTemplate": template}


def _schedule_spec(cronjob: _CronJob, times: Times, settings: Settings, notes: list[str]) -> Json:
    given = cronjob.spec
    zone_name = times.zone or given.time_zone or settings.default_zone or "UTC"
    try:
        zone = zone_named(zone_name)
    except ValueError as error:
        raise Invalid(FieldError("spec.schedule" if times.zone else "spec.timeZone", str(error))) from error
    start = given_times.read_time("--cutover", settings.cutover, zone) if settings.cutover else None
    if start and start < settings.now:
        raise CommandError(f"--cutover {format_time(start)} is in the past")
    spec: Json = {"pipeline": cronjob.metadata.name}
    if times.every:
        spec["interval"] = {"every": format_duration(times.every)}
        start = _in_step(cronjob, times.every, start, notes)
    elif times.cron:
        spec["cron"] = times.cron
        notes += daylight_saving_notes(times.cron, zone, settings.now)
        if not (times.zone or given.time_zone or settings.default_zone):
            notes.append(
                "It has no timeZone, so it follows the control plane's clock. If that isn't UTC, use --time-zone"
            )
    spec |= {"timeZone": zone_name, "catchUp": "Latest"}
    if (deadline := given.starting_deadline_seconds) is not None:
        spec["startingDeadline"] = format_duration(timedelta(seconds=min(max(deadline, 1), 3650 * 86400)))
        if deadline == 0:
            notes.append("startingDeadlineSeconds: 0 is now 1s, which is the minimum. Few Runs will start that quickly")
    return spec | ({"start": format_time(start)} if start else {}) | ({"suspend": True} if given.suspend else {})


def _in_step(cronjob: _CronJob, every: timedelta, cutover: datetime | None, notes: list[str]) -> datetime | None:
    """The `start` that keeps the timing of an @every. A CronJob counts from its last time, or from its creation."""
    if every < timedelta(minutes=1):
        notes.append(
            "A CronJob creates at most one Job a minute, even with a shorter @every. A Schedule has no such limit"
        )
    origin = cronjob.status.last_schedule_time or cronjob.metadata.creation_timestamp
    if origin is None:
        notes.append("@every counts from the CronJob's creation. To keep its timing, import it from the cluster")
        return cutover
    return origin - (origin - cutover) // every * every if cutover else origin


def _handover(cronjob: _CronJob, spec: Json, settings: Settings) -> list[str]:
    if cronjob.spec.suspend:
        return ["The CronJob is suspended, so the Schedule is suspended too"]
    target = replace(settings.target, namespace=cronjob.metadata.namespace or settings.target.namespace)
    command = target.kubectl("patch", f"cronjob/{cronjob.metadata.name}", "-p", '{"spec":{"suspend":true}}')
    if not settings.cutover:
        advice = f"Use --cutover TIME, or run this when you apply the Schedule: {command}"
        return [f"Both will run until the CronJob is suspended. {advice}"]
    schedule = parse(kinds.SCHEDULE.spec, spec, "spec")
    first = timetable_of(schedule).next_after(settings.now - _SECOND)
    assert first is not None
    if schedule.interval:
        last = first - schedule.interval.every
    else:
        last = timetable_of(schedule.but(start=None)).last(settings.now, first - _SECOND) or settings.now
    after = f"after its Job of {format_time(last)} has started and" if last > settings.now else "at any time"
    notes = [f"The Schedule takes over at {format_time(first)}. Suspend the CronJob {after} before then: {command}"]
    if cronjob.spec.concurrency_policy != "Allow":
        notes.append("The first Run neither waits for nor replaces the CronJob's last Job")
    return notes
