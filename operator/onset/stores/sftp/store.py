"""An SFTP server."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import BinaryIO

from onset.api.connection import Sftp
from onset.api.filetrigger import Compare
from onset.rules.files.entry import Entry
from onset.rules.files.matching import PathMatcher
from onset.stores.base import FileChanged, Gap, Removed, StoreError, in_chunks
from onset.stores.removal import check_paths
from onset.stores.secret import Secret
from onset.stores.sftp.download import download
from onset.stores.sftp.files import RemoteFiles
from onset.stores.sftp.pool import SessionPool
from onset.stores.sftp.ssh import Login
from onset.stores.sftp.tree import RemoteTree
from onset.stores.tree_removal import TreeRemoval, explained, is_replaced
from onset.stores.walk import Walk, unreadable

_READS_IN_FLIGHT = 48
_FAILURES_BEFORE_SINGLE_READS = 2
"""One broken download is usually the network's fault. A server that can't take parallel reads breaks them all."""


class SftpStore:
    def __init__(self, spec: Sftp, secret: Secret, patience: float) -> None:
        self._pool = SessionPool(Login(spec, secret, patience), patience)
        self._failed_downloads = 0
        self._retiming: set[tuple[str, str]] = set()

    def scan(self, matchers: Sequence[PathMatcher], compare: Compare = Compare.AUTO) -> Iterator[list[Entry] | Gap]:
        with self._pool.session() as session:
            yield from in_chunks(Walk(RemoteTree(session), matchers))

    def fetch(self, path: str, version: str | None, into: BinaryIO) -> None:
        reads_in_flight = _READS_IN_FLIGHT if self._failed_downloads < _FAILURES_BEFORE_SINGLE_READS else 1
        with self._pool.session(for_download=True) as session:
            try:
                with closing(download(session, path, version, reads_in_flight)) as blocks:
                    for block in blocks:
                        into.write(block)
            except StoreError as error:
                self._failed_downloads += not isinstance(error, FileChanged)
                raise

    def is_replaced(self, path: str, version: str) -> bool:
        check_paths(path)
        with self._pool.session() as session:
            try:
                return is_replaced(RemoteFiles(session), path, version)
            except OSError as error:
                raise unreadable(path, error) from error

    def remove(self, path: str, version: str, to: str | None = None) -> Removed:
        check_paths(path, to)
        with self._pool.session() as session, explained(path, to):
            return TreeRemoval(RemoteFiles(session), path, version, to, self._retiming).run()

    def finish_removal(self, path: str, version: str, to: str | None = None) -> None:
        check_paths(path, to)
        with self._pool.session() as session, explained(path, to):
            TreeRemoval(RemoteFiles(session), path, version, to, self._retiming).finish()

    def close(self) -> None:
        self._pool.close()
