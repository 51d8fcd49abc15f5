"""The directories of an SFTP server. If the server won't say what a path is, its listings are asked instead."""

import errno
import os
import posixpath
from collections.abc import Iterator
from contextlib import closing, suppress
from stat import S_IFDIR, S_IFLNK, S_IFMT, S_IFREG, S_IXUSR

from onset.rules.files.entry import Entry
from onset.rules.files.traits import below_home
from onset.stores.base import shown
from onset.stores.removal import TEMPORARY_PREFIX
from onset.stores.sftp.attributes import Attributes, Child
from onset.stores.sftp.session import Session
from onset.stores.walk import ABSENT, Batch, Stat, is_utf8, unreadable

_DIRECTORY = Stat(S_IFDIR, 0, None)
_UNLIKELY_NAME = "no-such-directory"
"""A server that lists this in an empty directory lists any path."""


class RemoteTree:
    most_probes: float = 16

    def __init__(self, session: Session) -> None:
        self._session = session
        self._unclear: dict[str, Attributes] = {}
        """By path, the entries of the last directory that need a separate check."""
        self._stat_misses_paths = False
        """Whether stat has said that a directory doesn't exist, although it does."""

    def read(self, directory: str) -> Iterator[Batch]:
        empty, self._unclear = True, {}
        with self._session.open_directory(directory) as handle:
            try:
                for children in self._session.children(handle):
                    empty = False
                    yield self._sort(directory, children)
            except OSError as error:
                if empty and isinstance(error, PermissionError):
                    raise
                raise unreadable(directory, error) from error
        if empty:
            self._check_searchable(directory)
        # These come last, because checking one may open it, and some servers allow only one open handle.
        yield Batch([], [], [path.removeprefix(directory) for path in self._unclear])

    def stat(self, path: str) -> Stat:
        listed = self._unclear.get(path)
        try:
            found = self._session.stat(path)
        except OSError as error:
            return self._without_stat(path, listed, error)
        if kind := S_IFMT(found.mode):
            return found.as_stat(kind)
        if path.endswith("/"):
            return _DIRECTORY
        with suppress(OSError):
            listed = listed or find_in_parent(self._session, path)  # For its letter.
        return found.as_stat(self._kind_of(path, listed or found))

    def resolve(self, path: str) -> str:
        try:
            return self._session.resolve(path)
        except OSError:
            return path

    def hint(self, missing: str) -> str:
        home = self._session.home
        if below_home(missing) is not None:
            return "" if home == "." else f"The account's home is {shown(home or '/')}."
        if not home.startswith("/") or missing.startswith(home + "/"):
            return ""
        return f"Paths begin at the server's root. For the account's home, which is {shown(home)}, begin with ~/."

    def _sort(self, directory: str, children: list[Child]) -> Batch:
        batch = Batch([], [], [])
        for name, mode, size, modified_ns, letter in children:
            # A server can send any name, including one that leads out of the directory.
            if name in ("", ".", "..") or "/" in name or "\0" in name:
                continue
            # The path /~ stands for the home, so it can't also name an entry of the root.
            if name.startswith(TEMPORARY_PREFIX) or (name == "~" and directory == "/"):
                continue
            kind = S_IFMT(mode)
            if kind in (0, S_IFLNK) or not (name.isascii() or is_utf8(name)):
                self._unclear[directory + name] = Attributes(mode, size, modified_ns, letter)
            elif kind == S_IFREG:
                batch.files.append(Entry(directory + name, size or 0, modified_ns))
            elif kind == S_IFDIR:
                batch.directories.append(name)
        return batch

    def _check_searchable(self, directory: str) -> None:
        """OpenSSH leaves out whatever it can't stat, so a directory that may be read but not entered looks empty."""
        if self._stat_fails(directory + ".", PermissionError) and not self._stat_fails(directory, PermissionError):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))

    def _stat_fails(self, path: str, how: type[OSError]) -> bool:
        try:
            self._session.stat(path)
        except OSError as error:
            return isinstance(error, how)
        return False

    def _without_stat(self, path: str, listed: Attributes | None, error: OSError) -> Stat:
        """Raises `error` unless something else shows that the path exists."""
        is_absent = isinstance(error, ABSENT)
        if path.endswith("/") and not is_absent:
            return self._root_unless_absent(path)
        if is_absent and not self._stat_misses_paths:
            # A server that is backed by an object store has no object for a directory.
            if not self._has_entries(path):
                raise error
            self._stat_misses_paths = True
            return _DIRECTORY
        try:
            listed = listed or find_in_parent(self._session, path)
        except ABSENT as absent:
            self._check_searchable(path.rpartition("/")[0] + "/")
            error = absent
        except OSError:
            pass
        if listed and S_IFMT(listed.mode) != S_IFLNK:
            return listed.as_stat(S_IFMT(listed.mode) or self._kind_of(path, listed))
        if self._has_entries(path):
            return _DIRECTORY
        raise error

    def _root_unless_absent(self, path: str) -> Stat:
        """A root that refuses both stat and listing may still let us ask for a name in it."""
        try:
            with self._session.open_directory(path):
                pass
        except OSError as error:
            if isinstance(error, ABSENT):
                raise
        return _DIRECTORY

    def _kind_of(self, path: str, untyped: Attributes) -> int:
        """Tells a directory from a file by trying to list it."""
        if untyped.letter == b"d":
            return S_IFDIR
        shown_as_file = untyped.letter == b"-"
        try:
            names = self._first_names(path)
        except PermissionError:
            return S_IFDIR if untyped.mode & S_IXUSR and not shown_as_file else S_IFREG
        except OSError:
            return S_IFREG
        # Some servers list a file as a directory that holds only that file, or as an empty one.
        if names == [name := posixpath.basename(path)]:
            return S_IFREG if self._stat_fails(f"{path}/{name}", FileNotFoundError) else S_IFDIR
        if not names and (shown_as_file or self._opens(f"{path}/{_UNLIKELY_NAME}")):
            return S_IFREG
        return S_IFDIR

    def _opens(self, directory: str) -> bool:
        with suppress(OSError), self._session.open_directory(directory):
            return True
        return False

    def _has_entries(self, path: str) -> bool:
        with suppress(OSError):
            return bool(self._first_names(path))
        return False

    def _first_names(self, directory: str) -> list[str]:
        with self._session.open_directory(directory) as handle, closing(self._session.children(handle)) as pages:
            return [child[0] for child in next(pages, [])]


def find_in_parent(session: Session, path: str) -> Attributes:
    """What the listing of the parent directory says about this path."""
    parent, name = posixpath.split(path)
    with session.open_directory(parent) as handle:
        for children in session.children(handle):
            for child in children:
                if child[0] == name:
                    return Attributes(*child[1:])
    raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
