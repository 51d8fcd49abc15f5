"""`onset next`."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from onset.actions import given_times
from onset.api import kinds
from onset.api.problems import Invalid
from onset.api.scalars import format_duration, format_time
from onset.api.schedule import ScheduleSpec
from onset.cli.manifests.inputs import is_file, read_manifests
from onset.cli.manifests.validation import errors_within, own_objects
from onset.cli.output import Format, paragraph, print_data, remark, say
from onset.explain.errors import CommandError
from onset.explain.references import read_references
from onset.explain.target import Target
from onset.rules.schedules.firing import upcoming
from onset.rules.times import timetable_of, zone_named
from onset.text import local_time


@dataclass(frozen=True)
class _Found:
    namespace: str
    name: str
    spec: ScheduleSpec


def show_next(target: Target, words: Sequence[str], after: str, count: int, output: Format | None) -> int:
    files, names = [word for word in words if is_file(word)], [word for word in words if not is_file(word)]
    schedules, errors = _from_files(files)
    if names or not files:
        stored, more_errors = _from_cluster(target, names)
        schedules, errors = schedules + stored, errors + more_errors
    for error in errors:
        remark(error)
    if not schedules and not errors:
        raise CommandError(f"there is no Schedule in {', '.join(files) or 'this namespace'}")

    by_title = _by_title(schedules)
    times = {
        title: upcoming(timetable_of(spec), given_times.read_time("--after", after, zone_named(spec.time_zone)), count)
        for title, spec in by_title.items()
    }
    if output:
        print_data({title: list(map(format_time, instants)) for title, instants in times.items()}, output)
    else:
        for title, spec in by_title.items():
            _print(title, spec, times[title], count)
    return bool(errors)


def _from_files(paths: Sequence[str]) -> tuple[list[_Found], list[str]]:
    reading = read_manifests(paths)
    found, errors = [], [complaint for complaint in reading.complaints if complaint.severity == "error"]
    for checked in own_objects(reading.manifests):
        if checked.kind in (kinds.SCHEDULE, None):  # An unknown kind may be a misspelled Schedule.
            errors += (own := errors_within(checked))
            if not own:
                found.append(_Found(checked.manifest.namespace, checked.manifest.name, checked.spec))
    return found, list(map(str, errors))


def _from_cluster(target: Target, names: Sequence[str]) -> tuple[list[_Found], list[str]]:
    from onset.cli.connecting import on_cluster
    from onset.explain.cluster import Cluster

    references = read_references(names, [kinds.SCHEDULE])

    async def fetch(cluster: Cluster) -> list[kinds.Schedule]:
        return [await cluster.find(reference) for reference in references] or await cluster.all(kinds.SCHEDULE)

    found, errors = [], []
    for schedule in on_cluster(target, fetch):
        try:
            timetable_of(schedule.spec)
            found.append(_Found(schedule.namespace, schedule.name, schedule.spec))
        except Invalid as error:
            errors += [f"error: Schedule/{schedule.name}: {problem}" for problem in error.problems]
    return found, errors


def _by_title(schedules: Sequence[_Found]) -> dict[str, ScheduleSpec]:
    """Keys the specs by name, or by namespace/name if several namespaces use the name."""
    namespaces: dict[str, set[str]] = {}
    for schedule in schedules:
        namespaces.setdefault(schedule.name, set()).add(schedule.namespace)
    specs = {}
    for schedule in schedules:
        needs_namespace = schedule.namespace and len(namespaces[schedule.name]) > 1
        specs[f"{schedule.namespace}/{schedule.name}" if needs_namespace else schedule.name] = schedule.spec
    return specs


def _print(title: str, spec: ScheduleSpec, times: Sequence[datetime], wanted: int) -> None:
    zone = zone_named(spec.time_zone)
    paragraph(f"{title}: {timetable_of(spec).description}", colour="cyan")
    for time in times:
        say(f"  {format_time(time)}   {local_time(time, zone)}")
    if len(times) < wanted:
        say("  No more times.")
    if spec.jitter:
        say(f"  Jitter delays each Run by up to {format_duration(spec.jitter)}.")
    if spec.suspend:
        say("  The Schedule is suspended. It won't fire until you resume it.")
