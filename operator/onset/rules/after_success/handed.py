"""The files that a trigger has handed to Runs, and that afterSuccess has yet to take.

Anyone can write a Run's event, so afterSuccess takes only the files that the Ledger lists here, oldest first. A record
has ten bytes: a digest of the file's *place*, which is its Connection and path, and one of its store and version.
"""

from base64 import b64decode, b64encode
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from hashlib import blake2b
from itertools import islice

from onset.api import limits
from onset.api.kinds import Run
from onset.api.ledger import TriggerLedger
from onset.rules.files.file_arrivals import FileArrivals

_PLACE_BYTES, _VERSION_BYTES = 6, 4


def place_of(connection: str, path: str) -> bytes:
    return _digest(connection, path, _PLACE_BYTES)


def record_of(connection: str, location: str, path: str, version: str) -> bytes:
    return place_of(connection, path) + _digest(location, version, _VERSION_BYTES)


def connections_with_files_of(run: Run, ledger: TriggerLedger) -> list[str]:
    known, files = places_in(ledger), list(run.spec.event.files or ())
    connections = {source.scope.connection for source in ledger.config.sources.values()} if ledger.config else ()
    return sorted(name for name in connections if any(place_of(name, file.path) in known for file in files))


def records_in(ledger: TriggerLedger) -> Collection[bytes]:
    return _decoded(ledger.handed or "")[0]


def places_in(ledger: TriggerLedger) -> frozenset[bytes]:
    return _decoded(ledger.handed or "")[1]


def is_behind(in_flight: Collection[bytes]) -> bool:
    """Whether new Runs must wait, so that no file that is being worked on is forgotten."""
    return len(in_flight) >= limits.FILES_BEFORE_AFTER_SUCCESS


def with_outbox(ledger: TriggerLedger, files: FileArrivals, in_flight: Collection[bytes]) -> TriggerLedger:
    """Past the limit, the oldest files that aren't `in_flight` are forgotten. Those stay at their source."""
    if not any(source.after_success for source in files.trigger.spec.sources):
        return ledger.but(handed=None) if ledger.handed else ledger
    if not (new := dict.fromkeys(_records_in_outbox(ledger, files))):
        return ledger
    old = [record for record in records_in(ledger) if record not in new]
    surplus = max(len(old) + len(new) - limits.HANDED_FILES, 0)
    forgotten = set(islice((record for record in old if record[:_PLACE_BYTES] not in in_flight), surplus))
    return ledger.but(handed=_encoded(record for record in (*old, *new) if record not in forgotten))


def without(ledger: TriggerLedger, records: Collection[bytes]) -> TriggerLedger:
    return ledger.but(handed=_encoded(record for record in records_in(ledger) if record not in records))


def _records_in_outbox(ledger: TriggerLedger, files: FileArrivals) -> Iterator[bytes]:
    for arrival in (arrival for dispatch in ledger.outbox for arrival in dispatch.arrivals):
        bound, file = files.coverage.source_of_arrival(arrival), arrival.file
        if bound and file and bound.source.after_success and not arrival.reused:
            covered = ((path, version) for path, _, _, version in (file.covered.files if file.covered else ()))
            for path, version in (*covered, (file.path, file.version)):
                yield record_of(bound.source.connection, bound.store.location, path, version)


def _digest(scope: str, text: str, size: int) -> bytes:
    return blake2b(f"{scope}\0{text}".encode(errors="replace"), digest_size=size).digest()


@lru_cache(maxsize=8)
def _decoded(text: str) -> tuple[dict[bytes, None], frozenset[bytes]]:
    data, size = b64decode(text), _PLACE_BYTES + _VERSION_BYTES
    records = dict.fromkeys(data[start : start + size] for start in range(0, len(data), size))
    return records, frozenset(record[:_PLACE_BYTES] for record in records)


def _encoded(records: Iterable[bytes]) -> str | None:
    return b64encode(b"".join(records)).decode() or None
