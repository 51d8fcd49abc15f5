"""The files that a trigger has handed to Runs, and that afterSuccess has yet to take.

Anyone can write a Run's event, so afterSuccess takes only the files that the Ledger lists here. Each has a record of
ten bytes: a digest of its Connection and path, and one of its store and version. The oldest comes first.
"""

from base64 import b64decode, b64encode
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import lru_cache
from hashlib import blake2b
from itertools import islice

from onset.api import limits
from onset.api.kinds import Run
from onset.api.ledger import TriggerLedger
from onset.rules.files.file_arrivals import FileArrivals

_PLACE_BYTES, _VERSION_BYTES = 6, 4

Record = tuple[bytes, bytes]


def place_of(connection: str, path: str) -> bytes:
    return _digest(connection, path, _PLACE_BYTES)


def record_of(connection: str, location: str, path: str, version: str) -> Record:
    return place_of(connection, path), _digest(location, version, _VERSION_BYTES)


def connections_with_files_of(run: Run, ledger: TriggerLedger) -> list[str]:
    known, files = versions_in(ledger), list(run.spec.event.files or ())
    connections = {source.scope.connection for source in ledger.config.sources.values()} if ledger.config else ()
    return sorted(name for name in connections if any(place_of(name, file.path) in known for file in files))


def versions_in(ledger: TriggerLedger) -> Mapping[bytes, bytes]:
    """By place."""
    return _decoded(ledger.handed or "")


def is_behind(in_flight: Collection[bytes]) -> bool:
    """Whether new Runs must wait, so that no file that is being worked on is forgotten."""
    return len(in_flight) >= limits.FILES_BEFORE_AFTER_SUCCESS


def with_outbox(ledger: TriggerLedger, files: FileArrivals, in_flight: Collection[bytes]) -> TriggerLedger:
    """Past the limit, the oldest files whose Runs didn't succeed are forgotten. Those stay at their source."""
    if not any(source.after_success for source in files.trigger.spec.sources):
        return ledger.but(handed=None) if ledger.handed else ledger
    if not (new := dict(_records_in_outbox(ledger, files))):
        return ledger
    versions = {place: version for place, version in versions_in(ledger).items() if place not in new}
    surplus = max(len(versions) + len(new) - limits.HANDED_FILES, 0)
    for place in list(islice((place for place in versions if place not in in_flight), surplus)):
        del versions[place]
    return ledger.but(handed=_encoded((versions | new).items()))


def without(ledger: TriggerLedger, records: Collection[Record]) -> TriggerLedger:
    return ledger.but(handed=_encoded(record for record in versions_in(ledger).items() if record not in records))


def _records_in_outbox(ledger: TriggerLedger, files: FileArrivals) -> Iterator[Record]:
    for arrival in (arrival for dispatch in ledger.outbox for arrival in dispatch.arrivals):
        bound, file = files.coverage.source_of_arrival(arrival), arrival.file
        if bound and file and bound.source.after_success and not arrival.reused:
            covered = ((path, version) for path, _, _, version in (file.covered.files if file.covered else ()))
            for path, version in (*covered, (file.path, file.version)):
                yield record_of(bound.source.connection, bound.store.location, path, version)


def _digest(scope: str, text: str, size: int) -> bytes:
    return blake2b(f"{scope}\0{text}".encode(errors="replace"), digest_size=size).digest()


@lru_cache(maxsize=8)
def _decoded(text: str) -> Mapping[bytes, bytes]:
    data, size = b64decode(text), _PLACE_BYTES + _VERSION_BYTES
    return {data[at : at + _PLACE_BYTES]: data[at + _PLACE_BYTES : at + size] for at in range(0, len(data), size)}


def _encoded(records: Iterable[Record]) -> str | None:
    return b64encode(b"".join(place + version for place, version in records)).decode() or None
