"""What is left to move or delete for one successful Run."""

import posixpath
from collections.abc import Collection, Iterable, Iterator, Sequence

from onset.api.after_success import FileVersion, Removal, Task
from onset.api.kinds import Run
from onset.api.ledger import TriggerLedger
from onset.api.run import EventFile
from onset.rules.after_success import destinations, handed
from onset.rules.files import placeholders
from onset.rules.files.coverage import Coverage
from onset.rules.files.sources import BoundSource, matchers_of
from onset.text import quoted


class Impossible(Exception):
    """The files can't be moved until the trigger is edited."""


def tasks_of(
    run: Run, connection: str, coverage: Coverage, ledger: TriggerLedger, shared_markers: Collection[str] = ()
) -> list[Task]:
    """One for each marker, and one for the other files. Raises Impossible.

    `shared_markers` stay for now, because another part of the set has yet to be dealt with.
    """
    known = handed.records_in(ledger)

    def source_if_handed(file: EventFile) -> BoundSource | None:
        bound = coverage.source_of_entry(file)
        if not (bound and file.version and bound.source.connection == connection):
            return None
        record = handed.record_of(connection, bound.store.location, file.path, file.version)
        return bound if bound.source.after_success and record in known else None

    tasks, alone = [], []
    for marker, files in _sets_in(run.spec.event.files or ()):
        if marker is None:
            alone += [_removal(file, file, bound) for file in files if (bound := source_if_handed(file))]
        elif bound := source_if_handed(marker):
            last = [] if marker.path in shared_markers else [marker]
            removals = [_removal(file, marker, bound) for file in (*filter(source_if_handed, files), *last)]
            guard = FileVersion(path=marker.path, version=marker.version or "")
            tasks.append(Task(run=run.uid, markers=[guard], files=removals))
    return [task for task in (Task(run=run.uid, files=alone), *tasks) if task.files]


def _sets_in(files: Iterable[EventFile]) -> Iterator[tuple[EventFile | None, list[EventFile]]]:
    """Each marker with the files that it covers, and None with the others."""
    before: list[EventFile] = []
    for file in files:
        if before and before[-1].source != file.source:
            yield None, before
            before = []
        if file.marker:
            yield file, before
            before = []
        else:
            before.append(file)
    yield None, before


def _removal(file: EventFile, fired: EventFile, bound: BoundSource) -> Removal:
    """`fired` is the file itself, or its marker. A covered file keeps its path below the marker's directory."""
    action, version = bound.source.after_success, file.version or ""
    assert action is not None
    if action.move_to is None:
        return Removal(path=file.path, version=version)
    try:
        directory = destinations.directory_for(
            action.move_to, placeholders.values_of(fired.path, bound.matcher.groups(fired.path))
        )
    except KeyError as error:
        raise Impossible(f"{quoted(fired.path)} has no value for $({error.args[0]}) in moveTo") from None
    here = fired.path[: fired.path.rfind("/") + 1]
    to = directory + (file.path.removeprefix(here) if file.path.startswith(here) else posixpath.basename(file.path))
    if destinations.would_fire_again(to[: to.rindex("/") + 1], matchers_of(bound.scope)):
        raise Impossible(f"Source {bound.source.name} would find {quoted(to)} again. Choose another moveTo")
    return Removal(path=file.path, version=version, to=to)


def records_of(files: Sequence[FileVersion], connection: str, location: str) -> set[bytes]:
    return {handed.record_of(connection, location, file.path, file.version) for file in files}


def still_handed(run: Run, connection: str, location: str, ledger: TriggerLedger | None) -> int:
    """How many of its files afterSuccess has yet to take, markers aside."""
    known, files = handed.records_in(ledger) if ledger else (), run.spec.event.files or ()
    return sum(
        handed.record_of(connection, location, file.path, file.version or "") in known
        for file in files
        if not file.marker
    )


def clearing_up(run: Run, unfinished: Sequence[Removal], wanted: Sequence[Task]) -> Task | None:
    """The task that must come first, if the `wanted` ones wouldn't finish what a failed try may have begun."""
    if set(unfinished) <= {file for task in wanted for file in task.files}:
        return None
    return Task(run=run.uid, files=list(unfinished), only_clear_up=True)
