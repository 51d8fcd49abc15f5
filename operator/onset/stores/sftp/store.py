"""An SFTP server."""

from collections.abc import Iterator, Sequence
from stat import S_IFDIR, S_IFLNK, S_IFMT, S_IFREG, S_ISREG
from typing import BinaryIO

from onset.api.connection import Sftp
from onset.api.filetrigger import Compare
from onset.rules.files.entry import Entry
from onset.rules.files.matching import PathMatcher
from onset.stores.base import Gap, deleted, in_chunks, overwritten, shown
from onset.stores.secret import Secret
from onset.stores.sftp.pool import SessionPool
from onset.stores.sftp.session import Session
from onset.stores.sftp.ssh import Login
from onset.stores.walk import ABSENT, Batch, Stat, Walk, is_utf8, unreadable


class SftpStore:
    def __init__(self, spec: Sftp, secret: Secret, patience: float) -> None:
        self._pool = SessionPool(Login(spec, secret, patience), patience)

    def scan(self, matchers: Sequence[PathMatcher], compare: Compare = Compare.AUTO) -> Iterator[list[Entry] | Gap]:
        with self._pool.session() as session:
            yield from in_chunks(Walk(_Remote(session), matchers))

    def fetch(self, path: str, version: str | None, into: BinaryIO) -> None:
        with self._pool.session() as session:
            for block in _Remote(session).content(path, version):
                into.write(block)

    def close(self) -> None:
        self._pool.close()


class _Remote:
    most_probes: float = 16

    def __init__(self, session: Session) -> None:
        self._session = session

    def read(self, directory: str) -> Iterator[Batch]:
        empty = True
        with self._session.open_directory(directory) as handle:
            try:
                for children in self._session.children(handle):
                    empty = False
                    yield _sort(directory, children)
            except OSError as error:
                if empty and isinstance(error, PermissionError):
                    raise
                raise unreadable(directory, error) from error
        if empty:
            # OpenSSH leaves out whatever it can't stat, so a directory that may be read but not entered looks empty.
            try:
                self._session.stat(directory + ".")
            except OSError as error:
                if isinstance(error, PermissionError):
                    raise

    def stat(self, path: str) -> Stat:
        return self._session.stat(path)

    def resolve(self, path: str) -> str:
        try:
            return self._session.resolve(path)
        except OSError:
            return path

    def hint(self, missing: str) -> str:
        home = self.resolve(".").rstrip("/")
        if not home.startswith("/") or missing.startswith(home + "/"):
            return ""
        return f"Paths begin at the server's root, and the account's home is {shown(home)}."

    def content(self, path: str, version: str | None) -> Iterator[bytes]:
        try:
            before = self.stat(path)
            if not S_ISREG(before.mode) or version not in (None, before.entry(path).version):
                raise overwritten(path)
            with self._session.open_file(path) as handle:
                size = 0
                # One byte more, to notice a file that is longer than the server said.
                for block in self._session.content(handle, before.size + 1):
                    size += len(block)
                    yield block
                # Check before closing, because some servers delete a file after it has been downloaded.
                if size != before.size or self.stat(path).entry(path) != before.entry(path):
                    raise overwritten(path)
        except ABSENT:
            raise deleted(path) from None
        except OSError as error:
            raise unreadable(path, error) from error


def _sort(directory: str, children: list[tuple[str, int, int, int | None]]) -> Batch:
    batch = Batch([], [], [])
    for name, mode, size, modified_ns in children:
        # A server can send any name, including one that leads out of the directory.
        if name in ("", ".", "..") or "/" in name or "\0" in name:
            continue
        kind = S_IFMT(mode)
        if kind in (0, S_IFLNK) or not (name.isascii() or is_utf8(name)):
            batch.unclear.append(name)
        elif kind == S_IFREG:
            batch.files.append(Entry(directory + name, size, modified_ns))
        elif kind == S_IFDIR:
            batch.directories.append(name)
    return batch
