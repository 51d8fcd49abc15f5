"""A FileTrigger's source together with its Connection: what it sees, and how a Job reaches what it finds."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property

from onset.api import limits
from onset.api.connection import ConnectionSpec
from onset.api.filetrigger import Source
from onset.api.run import EventFile, Grant
from onset.api.sensor_config import Scope
from onset.rules.files.entry import DOWNLOADS, download_path
from onset.rules.files.matcher_cache import MatcherCache
from onset.rules.files.matching import PathMatcher
from onset.rules.files.traits import StoreTraits, traits_of

_MATCHERS = MatcherCache(capacity=128 * 1024 * 1024)


def matcher_of(scope: Scope) -> PathMatcher:
    return _MATCHERS.get(scope.path, scope.regex, scope.ignore, literal=scope.literal)


def cover_matcher_of(scope: Scope) -> PathMatcher | None:
    """For the files that some marker of this source could cover."""
    if not scope.covers or scope.literal:
        return None
    return _MATCHERS.get(scope.path, None, scope.ignore, literal=False, covers=scope.covers)


def matchers_of(scope: Scope) -> list[PathMatcher]:
    """For all that a listing of this source must find."""
    return list(filter(None, (matcher_of(scope), cover_matcher_of(scope))))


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
            covers=source.covers,
        )

    @cached_property
    def matcher(self) -> PathMatcher:
        return matcher_of(self.scope)

    @cached_property
    def cover_matcher(self) -> PathMatcher | None:
        return cover_matcher_of(self.scope)

    @property
    def settle(self) -> timedelta:
        return self.store.settle if self.source.settle is None else self.source.settle

    @property
    def grant(self) -> Grant:
        download = self.store.download if self.source.download is None else self.source.download
        is_protected = self.source.after_success is not None and self.store.volume is not None
        return Grant(connection=self.source.connection, download=download, read_only=is_protected or None)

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
            version=version if len(version or "") <= limits.VERSION_LENGTH else None,
            groups=self.matcher.groups(path) or None,
        )
