"""A FileTrigger's source together with its Connection: what it sees, and how a Job reaches what it finds."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property, lru_cache

from onset.api.connection import ConnectionSpec
from onset.api.filetrigger import Source
from onset.api.ledger import Scope
from onset.api.run import EventFile, Grant
from onset.rules.files.entry import download_path, url_of
from onset.rules.files.matching import PathMatcher

DOWNLOADS = "/onset/files"

_SETTLE = timedelta(seconds=30)


def matcher_of(scope: Scope) -> PathMatcher:
    return _matcher(scope.path, scope.regex, None if scope.ignore is None else tuple(scope.ignore), scope.literal)


@lru_cache(maxsize=4096)
def _matcher(path: str, regex: str | None, ignore: tuple[str, ...] | None, literal: bool) -> PathMatcher:
    return PathMatcher(path, regex, ignore, literal=literal)


def local_path(connection: ConnectionSpec, download: bool, source: str, path: str) -> str | None:
    if download:
        return download_path(DOWNLOADS, source, path, http=connection.http is not None)
    return connection.volume.mount_path.rstrip("/") + path if connection.volume else None


@dataclass(frozen=True)
class BoundSource:
    source: Source
    connection: ConnectionSpec

    @property
    def scope(self) -> Scope:
        source = self.source
        return Scope(
            connection=source.connection,
            path=source.path,
            regex=source.regex,
            ignore=source.ignore,
            literal=self.connection.http is not None,
            compare=source.compare,
        )

    @cached_property
    def matcher(self) -> PathMatcher:
        return matcher_of(self.scope)

    @property
    def settle(self) -> timedelta:
        if self.source.settle is not None:
            return self.source.settle
        # S3 and HTTP show a file only once it is whole.
        return _SETTLE if self.connection.sftp or self.connection.volume else timedelta(0)

    @property
    def grant(self) -> Grant:
        by_default = bool(self.connection.sftp or self.connection.http)
        download = by_default if self.source.download is None else self.source.download
        return Grant(connection=self.source.connection, download=download)

    def describe(
        self, path: str, size: int | None = None, modified: datetime | None = None, version: str | None = None
    ) -> EventFile:
        return EventFile(
            source=self.source.name,
            path=path,
            url=url_of(self.connection, path),
            local_path=local_path(self.connection, self.grant.download, self.source.name, path),
            size=size,
            modified=modified,
            version=version,
            groups=self.matcher.groups(path) or None,
        )
