"""A FileTrigger's source together with its Connection: what it sees, and how a Job reaches what it finds."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property, lru_cache

from onset.api.connection import ConnectionSpec
from onset.api.filetrigger import Source
from onset.api.run import EventFile, Grant
from onset.api.sensor_config import Scope
from onset.rules.files.entry import DOWNLOADS, download_path
from onset.rules.files.matching import PathMatcher
from onset.rules.files.traits import StoreTraits, traits_of


def matcher_of(scope: Scope) -> PathMatcher:
    return _matcher(scope.path, scope.regex, None if scope.ignore is None else tuple(scope.ignore), scope.literal)


@lru_cache(maxsize=4096)
def _matcher(path: str, regex: str | None, ignore: tuple[str, ...] | None, literal: bool) -> PathMatcher:
    return PathMatcher(path, regex, ignore, literal=literal)


def local_path(connection: ConnectionSpec, download: bool, source: str, path: str) -> str | None:
    store = traits_of(connection)
    if download:
        return download_path(DOWNLOADS, source, path, http=store.paths_are_urls)
    return store.volume.mount_path.rstrip("/") + path if store.volume else None


@dataclass(frozen=True)
class BoundSource:
    source: Source
    connection: ConnectionSpec

    @cached_property
    def store(self) -> StoreTraits:
        return traits_of(self.connection)

    @property
    def scope(self) -> Scope:
        source = self.source
        return Scope(
            connection=source.connection,
            location=self.store.location,
            path=source.path,
            regex=source.regex,
            ignore=source.ignore,
            literal=self.store.paths_are_urls,
            compare=source.compare,
        )

    @cached_property
    def matcher(self) -> PathMatcher:
        return matcher_of(self.scope)

    @property
    def settle(self) -> timedelta:
        return self.store.settle if self.source.settle is None else self.source.settle

    @property
    def grant(self) -> Grant:
        download = self.store.download if self.source.download is None else self.source.download
        return Grant(connection=self.source.connection, download=download)

    def describe(
        self, path: str, size: int | None = None, modified: datetime | None = None, version: str | None = None
    ) -> EventFile:
        return EventFile(
            source=self.source.name,
            path=path,
            url=self.store.url_of(path),
            local_path=local_path(self.connection, self.grant.download, self.source.name, path),
            size=size,
            modified=modified,
            version=version,
            groups=self.matcher.groups(path) or None,
        )
