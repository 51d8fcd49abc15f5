"""A Pipeline's record of ended Runs: its entries, how they are packed into pages, and which pages must go.

A crash or a restore can put a Run into the record twice. Readers take each Run once (explain/runs.py).
"""

import gzip
import json
import zlib
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import islice
from urllib.parse import unquote

from onset.api import kinds, labels
from onset.api.base import Json
from onset.api.kinds import Run
from onset.api.pipeline import RecordLimits
from onset.api.record import RecordedRun, RecordSpec
from onset.api.run import EventFile
from onset.api.scalars import format_duration, format_time
from onset.api.stored import FORMAT
from onset.rules import names
from onset.rules.files.entry import without_query
from onset.rules.files.shown_paths import shown_path
from onset.rules.runs.properties import end_of, event_time

_VALUE_CHARACTERS = 256
_VALUES = 100
# A page is written again for each batch, and it is dropped whole. So it is small, also compared with the limits.
_PAGE_BYTES = 64 * 1024
_PAGE_TEXT_BYTES = 512 * 1024
_PAGES_AT_LEAST = 8


@dataclass(frozen=True, slots=True)
class Line:
    """One Run as a page stores it."""

    run: bytes
    paths: bytes
    ended: datetime
    """Its age in the record counts from here. See `to_append`."""
    trigger: str | None
    was_open: bool = False


def cut(value: str) -> str:
    return value if len(value) <= _VALUE_CHARACTERS else f"{value[: _VALUE_CHARACTERS - 3]}..."


def _cut_values(values: Mapping[str, str] | None) -> dict[str, str] | None:
    return {cut(name): cut(value) for name, value in islice((values or {}).items(), _VALUES)} or None


def store_in(url: str, path: str) -> str:
    """What stands before the path in a file's URL."""
    plain = url if url.endswith(path) else unquote(url)
    return cut(without_query(plain.removesuffix(path)))


def _has_literal_path(file: EventFile) -> bool:
    """Whether it has a ? or # that is part of its name."""
    return without_query(file.path) != file.path and shown_path(file.path, file.url) == file.path


def entry_of(run: Run) -> RecordedRun:
    event, status = run.spec.event, run.status
    return RecordedRun(
        name=run.name,
        trigger=f"{event.trigger.kind}/{event.trigger.name}" if event.trigger else None,
        phase=str(status.phase),
        reason=status.reason,
        failure=status.failure and str(status.failure),
        closed_by=status.closed_by,
        time=event_time(run),
        creation_time=run.created,
        start_time=status.start_time,
        completion_time=end_of(run),
        sizes=[file.size for file in event.files or ()] or None,
        sources=[file.source for file in event.files or ()] or None,
        stores=[file.url and store_in(file.url, file.path) for file in event.files or ()] or None,
        literal_path_indexes=[i for i, file in enumerate(event.files or ()) if _has_literal_path(file)] or None,
        upstreams=[upstream.run for upstream in event.upstreams or ()] or None,
        call=event.call and event.call.id,
        parameters=_cut_values(status.parameters or run.spec.parameters),
        outputs=_cut_values(status.outputs),
    )


def paths_of(run: Run) -> list[str]:
    return [file.path for file in run.spec.event.files or ()]


def line_of(run: Run) -> Line:
    text = entry_of(run).model_dump_json(by_alias=True, exclude_none=True).encode()
    paths = json.dumps(paths_of(run), separators=(",", ":")).encode()
    trigger = run.spec.event.trigger
    return Line(text, paths, end_of(run), trigger.name if trigger else None, was_open=run.status.failure is not None)


def packed(lines: Iterable[bytes]) -> str:
    return b64encode(gzip.compress(b"\n".join(lines), compresslevel=6, mtime=0)).decode()


def unpacked(text: str | None) -> bytes:
    """Raises ValueError if the page is damaged."""
    try:
        return zlib.decompress(b64decode(text or ""), wbits=31)
    except zlib.error as error:
        raise ValueError(f"it is damaged: {error}") from error


def entries_in(spec: RecordSpec, pieces: Sequence[str] = ("",)) -> Iterator[tuple[RecordedRun, list[str]]]:
    """A page's Runs with their paths. It skips, without parsing them, those with none of `pieces` in any path."""
    all_paths = unpacked(spec.paths)
    needles = [json.dumps(piece)[1:-1].encode() for piece in pieces]
    if not any(needle in all_paths for needle in needles):
        return
    for run, paths in zip(unpacked(spec.runs).split(b"\n"), all_paths.split(b"\n"), strict=True):
        if any(needle in paths for needle in needles):
            yield RecordedRun.model_validate_json(run), json.loads(paths)


@dataclass(frozen=True, slots=True)
class PageInfo:
    """What a page's metadata says about it."""

    name: str
    uid: str
    first: datetime
    """No earlier page has a Run that ended after this."""
    last: datetime
    """None of its Runs ended after this."""
    size: int
    limits: str
    """The Pipeline's limits when it was written. They still apply after the Pipeline is deleted."""
    triggers: frozenset[str] = frozenset()


def info_of(metadata: Json) -> PageInfo | None:
    """None if the metadata is damaged. Such a page is left alone."""
    notes = metadata.get("annotations") or {}
    try:
        first, last = (datetime.fromisoformat(notes[key]) for key in (labels.RECORD_FROM, labels.RECORD_THROUGH))
        size, limits = int(notes[labels.RECORD_BYTES]), notes[labels.RECORD_LIMITS]
    except (KeyError, ValueError):
        return None
    names_in_labels = {key: key.partition("/")[2] for key in metadata.get("labels") or ()}
    triggers = frozenset(name for key, name in names_in_labels.items() if key == labels.has_runs_of(name))
    return PageInfo(metadata["name"], metadata["uid"], first, last, size, limits, triggers) if first.tzinfo else None


def oldest_first(pages: Iterable[PageInfo]) -> list[PageInfo]:
    return sorted(pages, key=lambda page: (page.last, page.first, page.name))


def last_limits(pages: Sequence[PageInfo]) -> RecordLimits:
    """The limits of a deleted Pipeline."""
    with suppress(IndexError, ValueError):
        age, size = pages[-1].limits.split()
        return RecordLimits.model_validate({"maxAge": age, "maxSize": int(size)})
    return RecordLimits()


def limits_note(limits: RecordLimits) -> str:
    return f"{format_duration(limits.max_age)} {limits.max_bytes}"


def has_old_limits(pages: Sequence[PageInfo], limits: RecordLimits) -> bool:
    return bool(pages) and pages[-1].limits != limits_note(limits)


def is_wanted(line: Line, limits: RecordLimits, now: datetime) -> bool:
    return limits.max_bytes > 0 and (line.was_open or now - line.ended <= limits.max_age)


def to_append(line: Line, pages: Sequence[PageInfo], now: datetime) -> Line:
    """A failure ages from now, however long it was open.

    No entry is dated before those that are there. So pages don't overlap, and dropping the oldest leaves no gap.
    """
    own = max(line.ended, now.replace(microsecond=0)) if line.was_open else line.ended
    return replace(line, ended=max(own, pages[-1].last) if pages else own)


def surplus(pages: Sequence[PageInfo], limits: RecordLimits, now: datetime) -> list[PageInfo]:
    """The pages that must go. Both lists are oldest first. The newest stays even if it alone is too large."""
    excess, doomed = sum(page.size for page in pages) - limits.max_bytes, []
    for page in pages:
        is_too_much = excess > 0 and (page is not pages[-1] or not limits.max_bytes)
        if not is_too_much and now - page.last <= limits.max_age:
            break
        doomed.append(page)
        excess -= page.size
    return doomed


def _page_bytes(limits: RecordLimits) -> int:
    return min(_PAGE_BYTES, limits.max_bytes // _PAGES_AT_LEAST)


def _page_span(limits: RecordLimits) -> timedelta:
    return limits.max_age / _PAGES_AT_LEAST


def has_room(page: PageInfo, lines: Sequence[Line], limits: RecordLimits) -> bool:
    ends = [line.ended for line in lines]
    span = max(page.last, *ends) - min(page.first, *ends)
    return page.size < _page_bytes(limits) and span <= _page_span(limits)


def in_batches(lines: Iterable[Line], limits: RecordLimits) -> Iterator[list[Line]]:
    """Oldest first. Each batch is one write, and fits in a page."""
    most = min(_PAGE_TEXT_BYTES, 8 * _page_bytes(limits))  # Lines compress to about an eighth.
    batch: list[Line] = []
    size = 0
    for line in sorted(lines, key=lambda line: line.ended):
        size += len(line.run) + len(line.paths)
        if batch and (size > most or line.ended - batch[0].ended > _page_span(limits)):
            yield batch
            batch, size = [], len(line.run) + len(line.paths)
        batch.append(line)
    if batch:
        yield batch


def new_page(namespace: str, pipeline: str, lines: Sequence[Line], limits: RecordLimits, now: datetime) -> Json:
    """The time is in its name so that it can't take the name of a page that a restore is about to bring."""
    spec = RecordSpec(
        format=FORMAT, runs=packed(line.run for line in lines), paths=packed(line.paths for line in lines)
    )
    metadata = {"name": names.page(pipeline, spec.runs, now), "namespace": namespace}
    marks = _marks(spec, lines, limits, [])
    marks["labels"][labels.PIPELINE] = pipeline
    return kinds.RECORD.manifest(metadata | marks, spec=spec.to_json())


def extended(
    page: kinds.Record, info: PageInfo, lines: Sequence[Line], limits: RecordLimits
) -> tuple[RecordSpec, Json] | None:
    """The spec and metadata with these lines too. None if the page has them all. Raises ValueError if damaged."""
    runs, paths = unpacked(page.spec.runs), unpacked(page.spec.paths)
    present = set(runs.split(b"\n"))
    if not (lines := [line for line in lines if line.run not in present]):
        return None
    spec = page.spec.but(
        runs=packed([runs, *(line.run for line in lines)]), paths=packed([paths, *(line.paths for line in lines)])
    )
    marks = _marks(spec, lines, limits, [info.first, info.last])
    return spec, {"labels": page.labels | marks["labels"], "annotations": page.annotations | marks["annotations"]}


def _marks(spec: RecordSpec, lines: Sequence[Line], limits: RecordLimits, span: Sequence[datetime]) -> Json:
    times = [*span, *(line.ended for line in lines)]
    notes = {
        labels.RECORD_FROM: format_time(min(times)),
        labels.RECORD_THROUGH: format_time(max(times)),
        labels.RECORD_BYTES: str(len(spec.runs or "") + len(spec.paths or "")),
        labels.RECORD_LIMITS: limits_note(limits),
    }
    return {"labels": {labels.has_runs_of(line.trigger): "" for line in lines if line.trigger}, "annotations": notes}
