"""Gathering the files that new markers cover.

A listing can pass a file's place before the file is written, and still reach the marker that follows it. So one
listing only notices a marker, and the next ones gather its set.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import NamedTuple

from onset.api.problems import Invalid
from onset.api.sensor_config import Scope
from onset.rules.files import covers, placeholders
from onset.rules.files.entry import Entry
from onset.rules.files.globs import escaped, is_plain, stem
from onset.rules.files.matching import PathMatcher
from onset.rules.files.sources import cover_matcher_of, matcher_of

# How many markers one listing gathers for. One with wildcards counts as several, since it must look at every name.
_MARKERS = 1000
_WEIGHT_WITH_WILDCARDS = 10
_MOST_FILES = 10_000


@dataclass(frozen=True)
class PendingMarker:
    marker: Entry
    paths: frozenset[str]
    """The files that it names in full."""
    wildcards: PathMatcher | None
    unchanged_since: Mapping[tuple[str, str], datetime] = field(default_factory=dict)
    """By path and version, for the files that the last listing found."""

    def reaches(self, place: str) -> bool:
        is_named = any(f"{path}/".startswith(place.removesuffix("/") + "/") for path in self.paths)
        return is_named or bool(self.wildcards and self.wildcards.reaches(place))


@dataclass
class Gathered:
    files: list[Entry] = field(default_factory=list)
    count: int = 0
    """It can be more than were kept."""


class Progress(NamedTuple):
    gathered: Gathered | None
    """Set once the set is whole and has settled."""
    look_again: datetime | None = None


class MarkerSets:
    """For one listing of one source."""

    def __init__(self, scope: Scope, pending: Sequence[PendingMarker], requested: str | None = None) -> None:
        """`requested` is a marker that should fire although it isn't new."""
        coverable = cover_matcher_of(scope)
        assert scope.covers and coverable
        self._markers, self._coverable = matcher_of(scope), coverable
        self._globs = covers.read_covers(scope.covers)
        self._requested = requested
        self._pending = {each.marker: each for each in pending}
        self._gathered = {each.marker: Gathered() for each in pending}
        self._by_path: dict[str, list[Entry]] = defaultdict(list)
        self._by_directory: dict[str, list[PendingMarker]] = defaultdict(list)
        for each in pending:
            for path in each.paths:
                self._by_path[path].append(each.marker)
            if each.wildcards:
                self._by_directory[_directory_of(each.marker.path)].append(each)
        self._room = _MARKERS
        self.requested_marker: Entry | None = None
        self.still_pending: dict[Entry, PendingMarker] = {}
        """For the next listing."""

    def may_cover(self, path: str) -> bool:
        return self._coverable.matches(path) and not self._markers.matches(path)

    def take(self, chunk: Sequence[Entry]) -> None:
        if self._requested and self._markers.matches(self._requested):
            found = (entry for entry in chunk if entry.path == self._requested)
            self.requested_marker = next(found, self.requested_marker)
        for entry in chunk if self._pending else ():
            if (markers := self._markers_of(entry.path)) and self.may_cover(entry.path):
                for gathered in map(self._gathered.__getitem__, markers):
                    gathered.count += 1
                    if gathered.count <= _MOST_FILES:
                        gathered.files.append(entry)

    def _markers_of(self, path: str) -> set[Entry]:
        markers, directory = set(self._by_path.get(path, ())), path
        while self._by_directory and len(directory) > 1:
            directory = _directory_of(directory.removesuffix("/"))
            nearby = self._by_directory.get(directory, ())
            markers.update(each.marker for each in nearby if each.wildcards and each.wildcards.matches(path))
        return markers

    def progress(
        self,
        marker: Entry,
        settle: timedelta,
        listing: tuple[datetime, datetime],
        unreadable: Sequence[str],
        is_known: Callable[[Entry], bool],
    ) -> Progress:
        """Call it after the listing for each marker that is to fire, oldest first."""
        began, ended = listing
        if self._room <= 0:
            return Progress(None)
        pending = self._pending.get(marker) or self._new(marker)
        if any(map(pending.reaches, unreadable)):
            return Progress(None)
        gathered = self._gathered.get(marker)
        new = ((entry.path, entry.version) for entry in (gathered.files if gathered else ()) if not is_known(entry))
        since = {file: pending.unchanged_since.get(file, ended) for file in new}
        self.still_pending[marker] = replace(pending, unchanged_since=since)
        self._room -= _weight(pending)
        if gathered is None:
            return Progress(None, ended)
        if settle and since and began - max(since.values()) < settle:
            return Progress(None, max(since.values()) + settle)
        return Progress(gathered)

    def note_reported(self, marker: Entry) -> None:
        self._room += _weight(self.still_pending.pop(marker))

    def _new(self, marker: Entry) -> PendingMarker:
        directory = _directory_of(marker.path)
        values = placeholders.values_of(marker.path, self._markers.groups(marker.path))
        globs = list(covers.for_marker(self._globs, values))
        plain = [glob for glob in globs if all(map(is_plain, glob))]
        paths = frozenset(directory + "/".join(map(stem, glob)) for glob in plain)
        if not (wild := [glob for glob in globs if glob not in plain]):
            return PendingMarker(marker, paths, None)
        try:
            return PendingMarker(marker, paths, PathMatcher(escaped(directory), None, (), beside=wild))
        except Invalid:  # Its name makes the globs too intricate. It then covers nothing, and its Run says so.
            return PendingMarker(marker, frozenset(), None)


def _weight(pending: PendingMarker) -> int:
    return _WEIGHT_WITH_WILDCARDS if pending.wildcards else 1


def _directory_of(path: str) -> str:
    return path[: path.rfind("/") + 1]
