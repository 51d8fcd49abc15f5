"""Which files a Run's Job may reach. Anyone may write a Run's event, so the FileTrigger's spec decides, not that."""

from collections.abc import Mapping

from onset.api.connection import ConnectionSpec
from onset.api.filetrigger import FileTriggerSpec
from onset.api.problems import Invalid, quoted
from onset.api.run import Event, Grant, RunSpec
from onset.rules.entry import url_of
from onset.rules.sources import BoundSource, local_path


class NotCovered(Exception):
    pass


class ConnectionMissing(Exception):
    pass


def grants_for(
    run: RunSpec, trigger: FileTriggerSpec | None, connections: Mapping[str, ConnectionSpec]
) -> dict[str, Grant]:
    """By source. The gate keeps these in the Run's status, so that a later edit doesn't fail a Run that waits."""
    name = run.event.trigger.name if run.event.trigger else None
    if trigger is None:
        which = f"FileTrigger {name}, which doesn't exist" if name else "no FileTrigger"
        raise NotCovered(f"The event has files, but names {which}")
    if trigger.pipeline != run.pipeline:
        raise NotCovered(f"FileTrigger {name} is for Pipeline {trigger.pipeline}, not {run.pipeline}")
    sources = {source.name: source for source in trigger.sources}
    grants = {}
    for file in run.event.files or ():
        if (source := sources.get(file.source)) is None:
            raise NotCovered(f"FileTrigger {name} has no source {quoted(file.source)}")
        if source.connection not in connections:
            raise ConnectionMissing(source.connection)
        bound = BoundSource(source, connections[source.connection])
        try:
            covered = bound.view.matches(file.path)
        except Invalid:
            covered = False
        if not covered:
            raise NotCovered(f"Source {source.name} of FileTrigger {name} doesn't cover {quoted(file.path)}")
        grants[source.name] = bound.grant
    return grants


def located(event: Event, grants: Mapping[str, Grant], connections: Mapping[str, ConnectionSpec]) -> Event:
    """The event with each file's places worked out anew, whatever it claimed."""
    if not event.files:
        return event
    files = []
    for file in event.files:
        grant = grants[file.source]
        if (connection := connections.get(grant.connection)) is None:
            raise ConnectionMissing(grant.connection)
        place = local_path(connection, grant.download, file.source, file.path)
        files.append(file.but(url=url_of(connection, file.path), local_path=place))
    return event.but(files=files)


def trigger_file(event: Event, grants: Mapping[str, Grant], connections: Mapping[str, ConnectionSpec]) -> str | None:
    if not event.files or len(event.files) > 1 or event.batch:
        return None
    (file,) = event.files
    on_sftp = connections[grants[file.source].connection].sftp is not None
    return file.local_path or (file.path if on_sftp else file.url)
