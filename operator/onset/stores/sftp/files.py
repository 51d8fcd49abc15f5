"""The steps of moving and deleting files over SFTP."""

import errno
import os
import posixpath
from contextlib import suppress
from stat import S_IFDIR, S_IFMT, S_IFREG

from onset.stores.sftp.session import Session
from onset.stores.sftp.tree import RemoteTree, find_in_parent
from onset.stores.tree_removal import is_version
from onset.stores.walk import ABSENT, Stat


class RemoteFiles:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._tree = RemoteTree(session)
        self._described: set[str] = set()
        """The directories that the server has described when asked."""
        self.renames_keep_times = self.renames_links = session.is_openssh

    def kind(self, path: str) -> int | None:
        try:
            kind = S_IFMT(self._session.lstat(path).mode)
            # ProFTPD's lstat follows symlinks.
            if self._session.is_openssh or not self._session.reads_as_link(path):
                return kind
        except OSError as error:
            if isinstance(error, ABSENT) and self._describes(posixpath.dirname(path)):
                return None
        with suppress(OSError):  # A listing shows a symlink as what it is.
            if kind := S_IFMT(find_in_parent(self._session, path).mode):
                return kind
        found = self._as_a_listing_would(path)
        return found.mode if found else None

    def stat(self, path: str, version: str) -> Stat | None:
        found = self._as_a_listing_would(path)
        if found and not is_version(found, version):
            # The version usually came from the directory's listing, where a server may give another size or time.
            with suppress(OSError):
                listed = find_in_parent(self._session, path)
                if S_IFMT(listed.mode) in (0, S_IFREG) and is_version(listed.as_stat(S_IFREG), version):
                    return listed.as_stat(S_IFREG)
        return found

    def make_directories(self, directory: str) -> None:
        if directory in ("/", "/~") or self._describes(directory):
            return
        self.make_directories(posixpath.dirname(directory))
        # A server may refuse because the directory exists. If it doesn't, the rename will fail too.
        try:
            self._session.make_directory(directory)
        except PermissionError:
            found = self._as_a_listing_would(directory)
            if not found or found.mode != S_IFDIR:
                raise
        except OSError:
            pass

    def set_aside(self, path: str, temporary: str) -> None:
        self._session.rename(path, temporary, in_one_step=True)

    def rename(self, path: str, to: str) -> None:
        # Look first, because some servers overwrite. Look again after a failure, because SFTP has no code for "taken".
        if self.kind(to) is None:
            try:
                return self._session.rename(path, to)
            except OSError:
                if self.kind(to) is None:
                    raise
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST))

    def delete(self, path: str) -> None:
        self._session.delete(path)

    def _describes(self, directory: str) -> bool:
        """Some servers say of every path that it doesn't exist. One that describes the directory can be believed."""
        if directory not in self._described:
            with suppress(OSError):
                self._session.stat(directory)
                self._described.add(directory)
        return directory in self._described

    def _as_a_listing_would(self, path: str) -> Stat | None:
        directory = posixpath.dirname(path)
        if not self._describes(directory):
            with suppress(OSError):
                self._tree.stat(directory.rstrip("/") + "/")  # From this, the tree learns whether to believe stat.
        try:
            return self._tree.stat(path)
        except ABSENT:
            return None
