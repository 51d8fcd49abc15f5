"""Reads the CronJobs, and prints the converted manifests."""

from collections.abc import Sequence

from onset.api.base import Json
from onset.api.problems import Invalid
from onset.api.resource import Kind, Nothing
from onset.cli.cronjobs.conversion import COMMON_DIFFERENCES, Settings, convert
from onset.cli.cronjobs.finding import RENDER_FIRST, is_cronjob, out_of_reach
from onset.cli.manifests.inputs import Manifest, is_file, read_manifests
from onset.cli.manifests.yaml_reader import node_of
from onset.cli.output import Format, as_list, print_data, print_documents, remark
from onset.explain.errors import CommandError
from onset.explain.target import Target
from onset.rules.times import zone_named
from onset.text import did_you_mean, listed, quoted

_CRON_JOB = Kind("batch/v1", "CronJob", "cronjobs", Nothing, Nothing)
_PREFIXES = ("cj", "cronjob", "cronjobs", "cronjob.batch", "cronjobs.batch")


def import_cronjobs(words: Sequence[str], settings: Settings, output: Format | None) -> int:
    try:
        zone_named(settings.default_zone or "UTC")
    except ValueError as error:
        raise CommandError(f"--time-zone: {error}") from error
    files, names = [word for word in words if is_file(word)], [word for word in words if not is_file(word)]
    reading = read_manifests(files)
    errors = [complaint for complaint in reading.complaints if complaint.severity == "error"]
    errors += filter(None, map(out_of_reach, reading.manifests))
    cronjobs = list(filter(is_cronjob, reading.manifests))
    if names or not files:
        cronjobs += _from_cluster(settings.target, names)
    if not cronjobs and not errors:
        found = listed(sorted({manifest.kind for manifest in reading.manifests} - {""}))
        hints = [f"Found only {found}.", RENDER_FIRST] if found else [RENDER_FIRST] if files else []
        raise CommandError(f"there is no CronJob in {', '.join(files) or 'this namespace'}", *hints)

    manifests: list[Json] = []
    notes: dict[str, Sequence[str]] = {}
    for cronjob in cronjobs:
        try:
            conversion = convert(cronjob.body, settings)
        except Invalid as error:
            errors += map(cronjob.complaint, error.problems)
        else:
            manifests += conversion.manifests
            notes[f"CronJob {cronjob.namespace}/{cronjob.name}".replace(" /", " ")] = conversion.notes
    if output == "json":
        print_data(as_list(manifests), output)
    else:
        print_documents(manifests)
    for title, lines in (notes | {"For every CronJob": COMMON_DIFFERENCES} if notes else {}).items():
        for line in (f"{title}:", *(f"  - {note}" for note in lines)):
            remark(line)
    for complaint in errors:
        remark(str(complaint))
    return bool(errors)


def _from_cluster(target: Target, words: Sequence[str]) -> list[Manifest]:
    from onset.cli.connecting import on_cluster

    bodies = {body["metadata"]["name"]: body for body in on_cluster(target, lambda cluster: cluster.bodies(_CRON_JOB))}
    names = [
        name if prefix.lower() in _PREFIXES else word for word in words for prefix, _, name in [word.partition("/")]
    ]
    if unknown := [name for name in names if name and name not in bodies]:
        raise CommandError(f"there is no file or CronJob named {quoted(unknown[0])}{did_you_mean(unknown[0], bodies)}")
    chosen = dict.fromkeys(filter(None, names)) or bodies
    return [Manifest("", node_of(bodies[name] | {"kind": "CronJob"}, line=0)) for name in chosen]
