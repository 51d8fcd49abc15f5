"""Which of a FileTrigger's sources a file belongs to, also after an edit.

A file that was accepted keeps its source, whatever happens to the spec. The trigger's status lists those sources,
because only the operator can write there: a sensor writes the Report, and anyone can write a Run.
"""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from itertools import accumulate

from onset.api.base import Json
from onset.api.connection import ConnectionSpec
from onset.api.filetrigger import AcceptedSource, Source
from onset.api.kinds import FileTrigger
from onset.api.ledger import Arrival
from onset.api.problems import Invalid
from onset.api.run import EventFile
from onset.rules.files.matching import PathMatcher
from onset.rules.files.sources import BoundSource

# The spec and the status together must fit in one object.
_RECORD_BYTES = 256 * 1024
_REMEMBERED = 10_000

_Candidate = tuple[BoundSource, PathMatcher, PathMatcher | None]


def accepted_sources(trigger: FileTrigger) -> list[Source]:
    """Those of the spec, and then the earlier ones that are still on record."""
    current = record_of(trigger.spec.sources)
    earlier = (each for each in trigger.status.accepted_sources or () if each not in current)
    return [*trigger.spec.sources, *(Source.model_construct(**each.model_dump()) for each in earlier)]


def record_with(trigger: FileTrigger, in_ledger: Iterable[Json] | None) -> list[AcceptedSource]:
    """What the status must list before the trigger acts: the sources of its spec, of its status and of its Ledger."""
    known = [*record_of(accepted_sources(trigger)), *map(AcceptedSource.model_validate, in_ledger or ())]
    if all(source in (trigger.status.accepted_sources or ()) for source in known):
        return trigger.status.accepted_sources or []
    return record_of(source for position, source in enumerate(known) if source not in known[:position])


def record_of(sources: Iterable[Source | AcceptedSource]) -> list[AcceptedSource]:
    """As the status keeps them."""
    records = [AcceptedSource.model_validate(source, from_attributes=True) for source in sources]
    sizes = accumulate(len(record.model_dump_json().encode()) for record in records)
    return [record for record, size in zip(records, sizes, strict=True) if size <= _RECORD_BYTES]


class Coverage:
    def __init__(self, trigger: FileTrigger, connections: Mapping[str, ConnectionSpec]) -> None:
        self._current = trigger.spec.sources
        self._connections = connections
        self._sources = accepted_sources(trigger)
        self._found: dict[tuple[str, str, str], BoundSource | None] = {}
        self._bound = [
            BoundSource(each, connections[each.connection]) for each in self._sources if each.connection in connections
        ]
        self._candidates: dict[str | None, list[_Candidate]] = {}
        self._current_names = {source.name for source in self._current}

    def source_of_arrival(self, arrival: Arrival) -> BoundSource | None:
        if (file := arrival.file) is None:
            return None
        # One pass asks several times for each arrival.
        if (key := (arrival.source, file.path, file.connection)) not in self._found:
            if len(self._found) == _REMEMBERED:
                self._found.clear()
            self._found[key] = self._find(*key[:2], lambda bound: bound.source.connection == file.connection)
        return self._found[key]

    def source_of_entry(self, file: EventFile) -> BoundSource | None:
        """For a file in a Run's event."""
        return self._find(
            file.source, file.path, lambda bound: bound.store.url_of(file.path) == file.url, may_be_covered=True
        )

    def _source_of_covered(self, marker: Arrival, path: str) -> BoundSource | None:
        connection = marker.file and marker.file.connection
        return self._find(marker.source, path, lambda bound: bound.source.connection == connection, may_be_covered=True)

    def has_source(self, name: str) -> bool:
        return any(source.name == name for source in self._sources)

    def missing_connection(self, name: str) -> str | None:
        """The Connection without which nothing can be said about that source's files."""
        wanted = (source.connection for source in self._sources if source.name == name)
        return next((connection for connection in wanted if connection not in self._connections), None)

    def still_needed(self, arrivals: Iterable[Arrival], entries: Iterable[EventFile]) -> list[Source]:
        """The sources to keep on record, given the files whose work is unfinished."""
        earlier = self._sources[len(self._current) :]
        if not earlier:
            return self._current
        found = [(entry.source, self.source_of_entry(entry)) for entry in entries]
        for arrival in arrivals:
            found.append((arrival.source, self.source_of_arrival(arrival)))
            covered = arrival.file.covered.files if arrival.file and arrival.file.covered else ()
            found += [(arrival.source, self._source_of_covered(arrival, path)) for path, *_ in covered]
        undecided = {name for name, bound in found if bound is None}

        def is_needed(source: Source) -> bool:
            if source.connection not in self._connections:
                return source.name in undecided
            return any(bound and bound.source is source for _, bound in found)

        return [*self._current, *filter(is_needed, earlier)]

    def _find(
        self, name: str, path: str, is_same_store: Callable[[BoundSource], bool], *, may_be_covered: bool = False
    ) -> BoundSource | None:
        """Its own source as it is or was, or that source renamed, or else that source where it points now."""
        pointed_elsewhere = None
        for bound, matcher, covers in self._usable(name if name in self._current_names else None):
            if matcher.matches(path) or (may_be_covered and covers and covers.matches(path)):
                if is_same_store(bound):
                    return bound
                if bound.source.name == name:
                    pointed_elsewhere = pointed_elsewhere or bound
        return pointed_elsewhere

    def _usable(self, name: str | None) -> list[_Candidate]:
        """The sources of that name, or all of them. A matcher is built only when a file needs it."""
        if name not in self._candidates:
            usable = []
            for bound in self._bound:
                if name in (None, bound.source.name):
                    with suppress(Invalid):  # A source with a mistake in it covers nothing.
                        usable.append((bound, bound.matcher, bound.cover_matcher))
            self._candidates[name] = usable
        return self._candidates[name]
