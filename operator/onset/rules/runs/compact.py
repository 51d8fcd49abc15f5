"""The compact form of open failures: whole Runs, compressed together in pages.

A Run that is read back from a page is an ordinary Resource, so rules/runs/failures.py closes it like any other.
"""

import json
from base64 import b64decode, b64encode
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from hashlib import blake2b
from typing import NamedTuple

from onset.api import kinds, labels
from onset.api.base import Json
from onset.api.kinds import Record, Run
from onset.api.record import FailurePage, RecordSpec
from onset.api.resource import AnyResource
from onset.api.run import OversizeEvent, Phase
from onset.api.scalars import format_time
from onset.api.stored import FORMAT
from onset.rules import names
from onset.rules.runs.properties import end_of, event_time, trigger_of
from onset.rules.runs.record import packed, unpacked

RUNS_IN_A_PAGE = 200
_PAGE_TEXT_BYTES = 512 * 1024
_KEY_BYTES = 8
_FEW_KEYS = 16
_KEPT_ANNOTATIONS = (
    labels.PIPELINE_UID,
    labels.TRIGGER_UID,
    labels.LATEST_ONLY,
    labels.MOVED_FROM,
    labels.BACKFILL,
    labels.WAIT_FOR,
    labels.REPLAY,
)


class Origin(NamedTuple):
    """What the Runs of one page share."""

    kind: str
    trigger: str
    trigger_id: str | None
    pipeline: str


def key_of(text: str) -> bytes:
    return blake2b(text.encode(errors="replace"), digest_size=_KEY_BYTES).digest()


def item_keys(run: Run) -> list[bytes]:
    """As failures.item_keys, but the same in every process."""
    event = run.spec.event
    subjects = [file.path for file in event.files or ()] or [upstream.run for upstream in event.upstreams or ()]
    call = f" {event.call.number}" if event.call else ""
    return list(map(key_of, subjects or [format_time(event_time(run)) + call]))


def _version_key(path: str, version: str | None) -> bytes:
    return key_of(f"{path}\0{version or ''}")


def _version_keys(run: Run) -> list[bytes]:
    done, files = set(run.status.done_elsewhere or ()), run.spec.event.files or ()
    return [_version_key(file.path, file.version) for position, file in enumerate(files) if position not in done]


def keys_in(text: str) -> list[bytes]:
    keys = b64decode(text)
    return [keys[start : start + _KEY_BYTES] for start in range(0, len(keys), _KEY_BYTES)]


def may_have_any(text: str, wanted: set[bytes]) -> bool:
    """Whether a page's `names`, `items` or `versions` may have one of these keys."""
    if len(wanted) > _FEW_KEYS:
        return not wanted.isdisjoint(keys_in(text))
    keys = b64decode(text)
    return any(key in keys for key in wanted)


def paths_in(pages: Iterable[Record], paths: Iterable[str]) -> list[str]:
    """Those of the paths that a failure in these pages may have."""
    wanted = {key_of(path): path for path in paths}
    found = {key for page in pages for key in keys_in(failures_in(page).items) if key in wanted}
    return [path for key, path in wanted.items() if key in found]


class Reach:
    """Tells from a page's digests whether some ended Runs may affect it.

    A success can supersede any version of its file. A failure only replaces one with the same version, or with none.
    """

    def __init__(self, ended: Iterable[Run]) -> None:
        self._items: set[bytes] = set()
        self._in_any_version: set[bytes] = set()
        self._versions: set[bytes] = set()
        for run in ended:
            keys, files = item_keys(run), run.spec.event.files or ()
            self._items.update(keys)
            if run.status.phase is not Phase.SUCCEEDED and files and all(file.version for file in files):
                self._versions.update(_version_key(file.path, each) for file in files for each in (file.version, None))
            else:
                self._in_any_version.update(keys)

    def includes(self, page: Record) -> bool:
        held = failures_in(page)
        if held.versions is None:
            return may_have_any(held.items, self._items)
        return may_have_any(held.items, self._in_any_version) or may_have_any(held.versions, self._versions)


def can_be_stored(run: Run) -> bool:
    """The cache doesn't have all of an oversize event."""
    return not isinstance(run.spec.event, OversizeEvent)


def origin_of(run: Run) -> Origin:
    cause = trigger_of(run)
    assert cause is not None
    return Origin(cause.kind, cause.name, run.annotations.get(labels.TRIGGER_UID), run.spec.pipeline)


def failures_in(page: Record) -> FailurePage:
    assert page.spec.failures is not None
    return page.spec.failures


def is_page(resource: AnyResource) -> bool:
    return resource.kind is kinds.RECORD and resource.readable and resource.spec.failures is not None


def page_id(page_name: str) -> str:
    return page_name.rpartition(".")[2]


def _line(run: Run) -> bytes:
    metadata = {
        "name": run.name,
        "uid": run.uid,
        "resourceVersion": str(run.version),
        "creationTimestamp": format_time(run.created),
        "annotations": {key: run.annotations[key] for key in _KEPT_ANNOTATIONS if key in run.annotations},
    }
    status = run.status.but(containers=None, conditions=[], observed_generation=None)
    body = {"metadata": metadata, "spec": run.spec.to_json(), "status": status.to_json()}
    return json.dumps(body, separators=(",", ":")).encode()


def _contents(runs: Sequence[Run], lines: Iterable[bytes]) -> Json:
    return {
        "count": len(runs),
        "names": b64encode(b"".join(key_of(run.name) for run in runs)).decode(),
        "items": b64encode(b"".join(key for run in runs for key in item_keys(run))).decode(),
        "versions": b64encode(b"".join(key for run in runs for key in _version_keys(run))).decode(),
        "runs": packed(lines),
    }


def new_page(runs: Sequence[Run]) -> Json:
    """A page with the first of these Runs, and as many of the others from the same origin as fit."""
    origin, room = origin_of(runs[0]), _PAGE_TEXT_BYTES
    lines: dict[Run, bytes] = {}
    for run in runs:
        if origin_of(run) == origin and room > 0 and len(lines) < RUNS_IN_A_PAGE:
            lines[run] = _line(run)
            room -= len(lines[run])
    failures = FailurePage(
        trigger_kind=origin.kind,
        trigger=origin.trigger,
        trigger_id=origin.trigger_id,
        pipeline=origin.pipeline,
        **_contents(list(lines), lines.values()),
    )
    metadata = {
        "name": f"{origin.trigger}.failures.{names.digest(runs[0].uid, runs[0].version)}",
        "namespace": runs[0].namespace,
        "labels": {labels.ROLE: "failures", labels.TRIGGER: origin.trigger, labels.has_runs_of(origin.trigger): ""},
    }
    return kinds.RECORD.manifest(metadata, spec=RecordSpec(format=FORMAT, failures=failures).to_json())


def with_only(page: Record, runs: Sequence[Run]) -> RecordSpec:
    return page.spec.but(failures=failures_in(page).but(**_contents(runs, map(_line, runs))))


def runs_in(page: Record, requests: Collection[str] = ()) -> Iterator[Run]:
    """Those that `requests` dismiss have the annotation for that. Raises ValueError if the page is damaged."""
    own_id = page_id(page.name)
    all_dismissed = own_id in requests or labels.DISMISSED in page.annotations
    for line in unpacked(failures_in(page).runs).split(b"\n"):
        body = json.loads(line)
        try:
            run = kinds.RUN.read(body | {"metadata": body["metadata"] | {"namespace": page.namespace}})
        except (KeyError, TypeError) as error:
            raise ValueError("a line in it is not a Run") from error
        if not run.readable or not run.status.finished:
            raise ValueError(f"Run {run.name} in it can't be read")
        notes = {labels.COMPACT: own_id}
        if all_dismissed or f"{own_id}/{run.name}" in requests:
            notes[labels.DISMISSED] = "true"
        yield replace(run, annotations=run.annotations | notes)


def is_compact(run: Run) -> bool:
    """Whether the Run was read from a page. Such a Run has no labels and no generation."""
    return labels.COMPACT in run.annotations and not run.generation


def is_same_run(one: Run, other: Run) -> bool:
    """A restore changes the UID, and a name can be used again."""
    return one.name == other.name and other.status.finished and end_of(one) == end_of(other)


def stays_a_run(copy: Run, run: Run | None) -> bool:
    """Whether `run` holds this failure. One that only a finalizer keeps doesn't, because it can go at any moment."""
    return run is not None and not run.deleted and is_same_run(copy, run)


def without_copies(runs: Iterable[Run]) -> list[Run]:
    """A retried write can put a Run into two pages. The later version counts."""
    ordered = sorted(runs, key=lambda run: (run.version, run.annotations[labels.COMPACT]))
    return list({(run.name, end_of(run)): run for run in ordered}.values())


def requests_on(*resources: AnyResource | None) -> set[str]:
    """What users ask to dismiss: PAGE for a whole page, or PAGE/RUN."""
    notes = (resource.annotations.get(labels.DISMISS_REQUESTED, "") for resource in resources if resource)
    return {word for note in notes for word in note.split()}


def request_for(chosen: Collection[Run], stored: Iterable[Run]) -> str:
    """The annotation that dismisses `chosen`, given all that the pages hold, whether or not it still has a Run."""
    pages: dict[str, list[Run]] = {}
    for run in stored:
        pages.setdefault(run.annotations[labels.COMPACT], []).append(run)
    words = []
    for page, runs in pages.items():
        named = [f"{page}/{run.name}" for run in runs if run in chosen]
        words += [page] if len(named) == len(runs) else named
    return " ".join(words)
