"""One CronJob as a Pipeline and a Schedule that behave as it did, and a note on each way that they can't."""

from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Literal

from pydantic import Field

from onset.actions import given_times
from onset.api import kinds
from onset.api.base import Json, Model, Spec
from onset.api.problems import FieldError, Invalid, parse
from onset.api.scalars import Flag, Integer, Name, Timestamp, format_duration, format_time
from onset.cli.cronjobs.cleaning import cleaned_template, own_marks
from onset.cli.cronjobs.times import Times, daylight_saving_notes, read_schedule
from onset.cli.manifests.files import Manifest
from onset.cli.manifests.object_checks import check_object
from onset.cli.manifests.validation import errors_within
from onset.cli.manifests.yaml_reader import node_of
from onset.explain.errors import CommandError
from onset.explain.target import Target
from onset.rules.times import timetable_of, zone_named
from onset.rules.validation.template import without_nulls

# What holds for every CronJob, and so is said once.
COMMON_DIFFERENCES = (
    "Jobs are named after their Runs and belong to them, so alerts on kube_cronjob_* metrics or on Job names need a "
    "new source. The scheduled time is in $ONSET_TIME",
    "A pod that can't start within an hour fails its Run (startTimeout), where a CronJob's Job waits for ever",
    "An evicted pod that exits 0 fails its Run, and a pod is replaced only once it has ended",
    "A Schedule that is resumed waits for its next time, where a CronJob runs the last one that it missed",
    "A finished Run and its Job stay for at least two minutes, whatever history or ttlSecondsAfterFinished say",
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
    successful_jobs_history_limit: Integer = 3
    failed_jobs_history_limit: Integer = 1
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
    """Raises Invalid, with the CronJob's own fields."""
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
        result.notes.append(f"{cronjob.spec.schedule!r} never comes, so it needs no Schedule. Start it with: {command}")
    for owner in cronjob.metadata.owner_references[:1]:
        result.notes.append(f"It belongs to {owner.get('kind')} {owner.get('name')}, which may bring it back")
    for manifest in result.manifests:
        _check(manifest)
    if len(result.manifests) > 1:
        result.notes += _handover(cronjob, result.manifests[-1]["spec"], settings)
    return result


def _parse_cronjob(body: Json) -> _CronJob:
    try:
        return parse(_CronJob, without_nulls(body), "")
    except Invalid as error:
        raise Invalid(*(FieldError(each.field.removeprefix("."), each.message) for each in error.problems)) from error


def _check(manifest: Json) -> None:
    checked = check_object(Manifest("", node_of(manifest)))
    if errors := errors_within(checked) if checked else []:
        raise Invalid(*(FieldError(each.field or "spec", each.message) for each in errors))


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
            "Forbid is now Queue with catchUp: Latest, since a CronJob starts the newest time that it missed as soon "
            "as the last Job ends. To drop that time instead, use Skip"
        )
    if spec.concurrency_policy == "Replace":
        notes.append("Under Replace, the new Run starts once the old one's pods have ended, not beside them")
    history = {"succeeded": spec.successful_jobs_history_limit, "failed": spec.failed_jobs_history_limit}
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
            notes.append("startingDeadlineSeconds: 0 is now 1s, the shortest there is. Few Runs will make it")
    return spec | ({"start": format_time(start)} if start else {}) | ({"suspend": True} if given.suspend else {})


def _in_step(cronjob: _CronJob, every: timedelta, cutover: datetime | None, notes: list[str]) -> datetime | None:
    """The start that keeps an @every on its beat, which a CronJob counts from its last time or its creation."""
    if every < timedelta(minutes=1):
        notes.append("A CronJob makes at most one Job a minute, whatever @every says; the Schedule makes them all")
    beat = cronjob.status.last_schedule_time or cronjob.metadata.creation_timestamp
    if beat is None:
        notes.append("@every counts from the CronJob's creation. To keep its beat, import it from the cluster")
        return cutover
    return beat - (beat - cutover) // every * every if cutover else beat


def _handover(cronjob: _CronJob, spec: Json, settings: Settings) -> list[str]:
    if cronjob.spec.suspend:
        return ["It is suspended, and so is the Schedule"]
    target = replace(settings.target, namespace=cronjob.metadata.namespace or settings.target.namespace)
    command = target.kubectl("patch", f"cronjob/{cronjob.metadata.name}", "-p", '{"spec":{"suspend":true}}')
    if not settings.cutover:
        return [f"Both will run until the CronJob is suspended. Use --cutover TIME, or when you apply this: {command}"]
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
