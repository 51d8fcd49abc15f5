"""Which files a Run's Job may access. Anyone can write a Run's event, so the FileTrigger decides."""

from collections.abc import Mapping

from onset.api.connection import ConnectionSpec
from onset.api.kinds import FileTrigger
from onset.api.run import Event, Grant, RunSpec
from onset.rules.files.coverage import Coverage
from onset.rules.files.entry import past_limits
from onset.rules.files.sources import local_path
from onset.rules.files.traits import traits_of
from onset.text import quoted


class NotCovered(Exception):
    pass


class ConnectionMissing(Exception):
    pass


def grants_for(
    run: RunSpec, trigger: FileTrigger | None, connections: Mapping[str, ConnectionSpec]
) -> dict[str, Grant]:
    """The grants, by source. The gate keeps them in the Run's status, so the Run survives its trigger's deletion."""
    name = run.event.trigger.name if run.event.trigger else None
    if trigger is None:
        which = f"FileTrigger {name}, which doesn't exist" if name else "no FileTrigger"
        raise NotCovered(f"The event has files, but names {which}")
    if trigger.spec.pipeline != run.pipeline:
        raise NotCovered(f"FileTrigger {name} is for Pipeline {trigger.spec.pipeline}, not {run.pipeline}")
    coverage = Coverage(trigger, connections)
    grants = {}
    for file in run.event.files or ():
        if problem := past_limits(file.path):
            raise NotCovered(f"The path {quoted(file.path)} {problem}")
        if bound := coverage.source_of_entry(file):
            grants[file.source] = bound.grant
        elif connection := coverage.missing_connection(file.source):
            raise ConnectionMissing(connection)
        elif coverage.has_source(file.source):
            raise NotCovered(f"Source {file.source} of FileTrigger {name} doesn't cover {quoted(file.path)}")
        else:
            raise NotCovered(f"FileTrigger {name} has no source {quoted(file.source)}")
    return grants


def located(event: Event, grants: Mapping[str, Grant], connections: Mapping[str, ConnectionSpec]) -> Event:
    """The event with each file's URL and local path computed again. The event's own values aren't trusted."""
    if not event.files:
        return event
    files = []
    for file in event.files:
        grant = grants[file.source]
        if (connection := connections.get(grant.connection)) is None:
            raise ConnectionMissing(grant.connection)
        place = local_path(connection, grant.download, file.source, file.path)
        files.append(file.but(url=traits_of(connection).url_of(file.path), local_path=place))
    return event.but(files=files)


def trigger_file(event: Event, grants: Mapping[str, Grant], connections: Mapping[str, ConnectionSpec]) -> str | None:
    if (file := event.single_file) is None:
        return None
    return file.local_path or traits_of(connections[grants[file.source].connection]).remote_name(file.path)
