"""`onset runs` as data: the Runs that exist, the compact open failures and the record, with each Run once."""

import asyncio
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from fnmatch import fnmatchcase
from itertools import zip_longest
from urllib.parse import unquote

from onset.api import kinds, labels
from onset.api.base import Json
from onset.api.kinds import Record, Run
from onset.api.problems import Invalid
from onset.api.reasons import Reason
from onset.api.record import RecordedRun
from onset.api.run import FailureState, Phase
from onset.explain.cluster import OBJECT_NAME, Cluster
from onset.explain.references import Reference
from onset.explain.snapshot import Snapshot
from onset.kube.concurrency import each_of
from onset.kube.transport import ApiError
from onset.rules.files.shown_paths import shown_path
from onset.rules.runs import compact, failures, record
from onset.rules.runs.properties import names_of

_WILDCARDS = re.compile(r"[*?]|\[!?\]?[^\]]*\]")


@dataclass(frozen=True)
class RunFile:
    path: str
    source: str | None = None
    store: str | None = None
    """What stands before the path in its URL."""
    size: int | None = None
    is_literal: bool = False
    """Whether a ? or # in the path is known to be part of the name."""

    @property
    def shown(self) -> str:
        return self.path if self.is_literal else shown_path(self.path, self.store)


@dataclass(frozen=True)
class RunRow:
    namespace: str
    pipeline: str
    entry: RecordedRun
    files: list[str]
    kept_as: str
    """Run, Compact or Record."""
    is_open: bool = False
    page_start: datetime | None = None
    """Of its page in the record. A Run that was kept for long is in a page from after its end."""

    @property
    def all_files(self) -> list[RunFile]:
        entry = self.entry
        facts = zip_longest(self.files, entry.sources or (), entry.stores or (), entry.sizes or ())
        literal = set(entry.literal_path_indexes or ())
        return [RunFile(*each, index in literal) for index, each in enumerate(facts) if each[0] is not None]

    def files_that(self, test: "FileTest") -> list[RunFile]:
        return list(filter(test.accepts, self.all_files))

    @property
    def has_ended(self) -> bool:
        return self.entry.phase not in (Phase.WAITING, Phase.RUNNING)

    @property
    def failure(self) -> str | None:
        if self.is_open or self.entry.failure != FailureState.OPEN:
            return FailureState.OPEN.value if self.is_open else self.entry.failure
        return "Deleted" if self.kept_as == "Record" else FailureState.DISMISSED.value

    def to_json(self) -> Json:
        entry = self.entry.to_json()
        return entry | {
            "namespace": self.namespace,
            "pipeline": self.pipeline,
            "files": self.files,
            "parameters": self.entry.parameters or {},
            "completionTime": entry["completionTime"] if self.has_ended else None,
            "failure": self.failure,
            "keptAs": self.kept_as,
        }


@dataclass(frozen=True)
class FileTest:
    accepts: Callable[[RunFile], bool]
    pieces: Sequence[str]
    """Every path that it accepts contains one of these. That lets a search skip most of the record."""


def matching(glob: str) -> FileTest:
    """A glob without a slash is compared with the file's name. `*` also matches slashes."""
    if "://" in glob:
        return _matching_url(glob)

    def accepts(file: RunFile) -> bool:
        subject = file.path.removeprefix("/") if "/" in glob else file.path.rpartition("/")[2]
        return subject == wanted or fnmatchcase(subject, wanted)

    wanted = glob.removeprefix("/")
    return FileTest(accepts, [max(_WILDCARDS.split(wanted), key=len)])


def _matching_url(glob: str) -> FileTest:
    def accepts(file: RunFile) -> bool:
        if file.store is None:  # Its Run had no URL for it.
            return fnmatchcase(file.path, path_in(glob))
        return any(file.store + file.path == form or fnmatchcase(file.store + file.path, form) for form in forms)

    forms = {glob, unquote(glob)}
    # Only what follows the last slash and the last wildcard is sure to be in the path, and not in the store's address.
    return FileTest(accepts, [_WILDCARDS.split(form)[-1].rpartition("/")[2] for form in forms])


def path_in(url: str) -> str:
    """What follows the host or the bucket."""
    return "/" + url.partition("://")[2].partition("/")[2]


@dataclass(frozen=True)
class RunFilter:
    file: FileTest | None = None
    parameters: Mapping[str, str] = field(default_factory=dict)
    phase: Phase | None = None
    only_open: bool = False
    since: datetime | None = None

    def accepts(self, row: RunRow) -> bool:
        values = row.entry.parameters or {}
        as_kept = record.cut if row.kept_as == "Record" else str
        return (
            (self.file is None or bool(row.files_that(self.file)))
            and all(values.get(name) == as_kept(value) for name, value in self.parameters.items())
            and self.phase in (None, row.entry.phase)
            and (row.is_open or not self.only_open)
            and (self.since is None or not row.has_ended or row.entry.completion_time >= self.since)
        )


@dataclass(frozen=True)
class Subject:
    """Whose Runs to list. A name that means nothing now may be that of a deleted Pipeline or trigger."""

    pipeline: str | None = None
    triggers: Collection[str] = ()
    """As KIND/NAME, under every name that they have had."""

    def has(self, row: RunRow) -> bool:
        return row.pipeline == self.pipeline or row.entry.trigger in self.triggers

    @property
    def selectors(self) -> list[str]:
        """Together they find every page of the record that has one of its Runs."""
        of_triggers = sorted({labels.has_runs_of(trigger.partition("/")[2]) for trigger in self.triggers})
        return [*([f"{labels.PIPELINE}={self.pipeline}"] if self.pipeline else []), *of_triggers]


def subject_of(reference: Reference, seen: Snapshot) -> Subject:
    if not OBJECT_NAME.fullmatch(reference.name) or not reference.name[-1].isalnum() or len(reference.name) > 63:
        return Subject()
    trigger_kinds = [kind.name for kind in reference.kinds if kind is not kinds.PIPELINE]
    found = filter(None, (seen.find_trigger(kind, reference.name) for kind in trigger_kinds))
    triggers = {f"{trigger.kind.name}/{name}" for trigger in found for name in names_of(trigger)}
    pipeline = reference.name if kinds.PIPELINE in reference.kinds else None
    if not triggers and pipeline not in seen.of(kinds.PIPELINE):
        triggers = {f"{kind}/{reference.name}" for kind in trigger_kinds}
    return Subject(pipeline, triggers)


@dataclass(frozen=True)
class RunList:
    rows: list[RunRow]
    """Newest first."""
    reaches_back_to: datetime | None
    """No Run that ended after this has been dropped from the record. None if the record is empty."""
    warnings: list[str]
    """About parts of the record that could not be read."""


@dataclass
class Pages:
    bodies: list[Json] = field(default_factory=list)
    reaches_back_to: datetime | None = None
    warnings: list[str] = field(default_factory=list)
    of_failures: list[Record] = field(default_factory=list)
    """The pages of compact open failures that came with a trigger's whole record."""


async def list_runs(cluster: Cluster, seen: Snapshot, subject: Subject | None, wanted: RunFilter) -> RunList:
    """`seen` must be read first. A Run is in the record before it is deleted, so then none is missed."""
    pages = Pages() if wanted.only_open else await read_pages(cluster, subject, wanted.since)
    return run_list(seen, pages, subject, wanted)


def run_list(seen: Snapshot, pages: Pages, subject: Subject | None, wanted: RunFilter) -> RunList:
    present = [(run, row_of(run)) for run in seen.all_runs if run.readable]
    rows = {_identity(row): row for _, row in present}
    for row in recorded_rows(pages, wanted):
        earlier = rows.get(_identity(row))
        if earlier is None or (earlier.kept_as == "Record" and row.entry.failure != FailureState.OPEN):
            rows[_identity(row)] = row
    # An open failure belongs to the Pipeline in which it would be rerun, too.
    moved = {run.name for run, row in present if row.is_open and subject and seen.home_of(run) == subject.pipeline}
    chosen = (row for row in _without_restored_copies(rows.values()) if wanted.accepts(row))
    own = [row for row in chosen if subject is None or subject.has(row) or (row.is_open and row.entry.name in moved)]
    return RunList(newest_first(own), pages.reaches_back_to, pages.warnings)


async def is_known(cluster: Cluster, seen: Snapshot, reference: Reference, found: RunList) -> bool:
    """Whether the name is, or was, that of a Pipeline or trigger."""
    if found.rows or found.reaches_back_to or any(reference.name in seen.of(kind) for kind in reference.kinds):
        return True
    subject = subject_of(reference, seen)
    if any(subject.has(row_of(run)) for run in seen.all_runs if run.readable):
        return True
    return any([await cluster.bodies(kinds.RECORD, selector, names_only=True) for selector in subject.selectors])


def newest_first(rows: Iterable[RunRow]) -> list[RunRow]:
    return sorted(rows, key=lambda row: (not row.has_ended, row.entry.completion_time, row.entry.name), reverse=True)


def _identity(row: RunRow) -> tuple[str, datetime]:
    """A restore changes a Run's UID and its creation time, and a name can be used again."""
    return row.entry.name, row.entry.completion_time


def _without_restored_copies(rows: Collection[RunRow]) -> Iterator[RunRow]:
    """A backup that lacked a Run's outcome brings it back as Restored, but the record may know how it really ended.

    A copy that is an open failure stays beside that outcome, which tells its owner whether to rerun or dismiss it.
    """

    def event_of(entry: RecordedRun) -> tuple[str, datetime | None]:
        # A Run by hand may have no time but that of its creation, which the restore has changed.
        return entry.name, None if entry.trigger is None and entry.time == entry.creation_time else entry.time

    real = {event_of(row.entry) for row in rows if row.entry.reason != Reason.RESTORED}
    for row in rows:
        if row.entry.reason != Reason.RESTORED or row.is_open or event_of(row.entry) not in real:
            yield row


def row_of(run: Run) -> RunRow:
    entry = record.entry_of(run).but(
        phase=str(run.status.phase or Phase.WAITING),
        parameters=run.status.parameters or run.spec.parameters or None,
        outputs=run.status.outputs or None,
    )
    kept_as = "Compact" if compact.is_compact(run) else "Run"
    return RunRow(run.namespace, run.spec.pipeline, entry, record.paths_of(run), kept_as, failures.is_open(run))


async def read_pages(cluster: Cluster, subject: Subject | None, since: datetime | None) -> Pages:
    """With `since`, it lists the pages' metadata and fetches only the pages that are new enough."""
    pages = await list_pages(cluster, subject.selectors if subject else [labels.PIPELINE], names_only=bool(since))
    return replace(pages, bodies=await fetch_pages(cluster, not_before(pages.bodies, since))) if since else pages


async def list_pages(cluster: Cluster, selectors: Sequence[str], *, names_only: bool) -> Pages:
    """Oldest first."""
    try:
        lists = await asyncio.gather(*(cluster.bodies(kinds.RECORD, each, names_only=names_only) for each in selectors))
    except ApiError as error:
        if error.status != 403:
            raise
        return Pages(warnings=["Your role can't read Records, so Runs that have been pruned are missing"])
    bodies = {body["metadata"]["name"]: body for found in lists for body in found}
    infos = record.oldest_first(filter(None, (record.info_of(body["metadata"]) for body in bodies.values())))
    # Each Pipeline drops its own pages, so only the shortest reach holds for all of them.
    reaches = {bodies[info.name]["metadata"]["labels"].get(labels.PIPELINE): info.first for info in reversed(infos)}
    return Pages(
        [bodies[info.name] for info in infos],
        max(reaches.values(), default=None),
        of_failures=[kinds.RECORD.read(body) for body in bodies.values() if "failures" in body.get("spec", {})],
    )


def start_of_page(body: Json) -> datetime:
    """No earlier page has a Run that ended after this. For a page from `list_pages`."""
    return datetime.fromisoformat(body["metadata"]["annotations"][labels.RECORD_FROM])


def end_of_page(body: Json) -> datetime:
    """None of its Runs ended later. For a page from `list_pages`."""
    return datetime.fromisoformat(body["metadata"]["annotations"][labels.RECORD_THROUGH])


def not_before(listed: Sequence[Json], since: datetime | None) -> list[Json]:
    return [body for body in listed if since is None or end_of_page(body) >= since]


async def fetch_pages(cluster: Cluster, listed: Sequence[Json]) -> list[Json]:
    """The whole pages for these metadata, in the same order. A page that has been dropped since is left out."""
    bodies: dict[str, Json | None] = dict.fromkeys(body["metadata"]["name"] for body in listed)

    async def fetch(name: str) -> None:
        bodies[name] = await cluster.client.get_json(kinds.RECORD, cluster.namespace, name)

    await each_of(list(bodies), fetch)
    return list(filter(None, bodies.values()))


def recorded_rows(pages: Pages, wanted: RunFilter) -> Iterator[RunRow]:
    for body in pages.bodies:
        page, start = kinds.RECORD.read(body), start_of_page(body)
        pipeline = page.labels.get(labels.PIPELINE, "")
        try:
            for entry, paths in record.entries_in(page.spec, wanted.file.pieces if wanted.file else [""]):
                yield RunRow(page.namespace, pipeline, entry, paths, "Record", page_start=start)
        except (Invalid, ValueError):
            pages.warnings.append(f"Record {page.name} can't be read, so some Runs are missing")


async def namespaces_with_runs(cluster: Cluster) -> list[str]:
    found: set[str] = set()
    for kind in (kinds.RUN, kinds.RECORD):
        async for page in cluster.client.pages(kind, None, metadata_only=True):
            found |= {item["metadata"]["namespace"] for item in page["items"]}
    return sorted(found)
