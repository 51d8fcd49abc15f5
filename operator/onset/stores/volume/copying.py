"""Copying a file to another file system that is mounted inside the volume."""

import os
import posixpath
from contextlib import suppress
from hashlib import sha256
from stat import S_IFREG

from onset.stores.removal import with_suffixes
from onset.stores.tree_removal import temporary_name
from onset.stores.volume.files import MountedFiles

_COARSEST_TIME_NS = 2 * 10**9
"""A copy's file system may round its time by this much."""


class Copy:
    """The copy of one version of the file at `path`."""

    def __init__(self, files: MountedFiles, path: str, version: str, to: str) -> None:
        self._files = files
        self._path = path
        self._version = version
        self._to = to
        self._partial = temporary_name(posixpath.dirname(to), path, version, "copy")

    def discard_partial(self) -> None:
        if self._files.kind(self._partial) is not None:
            self._files.delete(self._partial)

    def make(self, current: str) -> str:
        """Returns the copy's path. `current` is where the file is now. Raises FileChanged."""
        original = os.lstat(self._files.mount.resolve(current))
        try:
            digest = self._write_partial(current, original)
            names = (name for name in with_suffixes(self._to) if name != self._path)
            while not self._takes(name := next(names), original, digest):
                pass
        finally:
            with suppress(OSError):
                self.discard_partial()
        self._sync_directory()
        return name

    def _write_partial(self, current: str, original: os.stat_result) -> bytes:
        digest = sha256()
        with self._files.name_of(self._partial) as name:
            descriptor = os.open(name.name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=name.directory)
        with os.fdopen(descriptor, "wb") as copy:
            for block in self._files.mount.content(current, self._version):
                copy.write(block)
                digest.update(block)
                self._files.mount.position = object()
            copy.flush()
            with suppress(PermissionError):  # Some file systems have no modes.
                os.fchmod(descriptor, original.st_mode & 0o777)
            os.utime(descriptor, ns=(original.st_atime_ns, original.st_mtime_ns))
            os.fsync(descriptor)
        return digest.digest()

    def _takes(self, name: str, original: os.stat_result, digest: bytes) -> bool:
        """Gives the copy this name, unless another file has it. An earlier attempt's copy is as good as this one."""
        try:
            self._files.rename(self._partial, name)
        except FileExistsError:
            return self._is_copy(name, original, digest)
        return True

    def _is_copy(self, name: str, original: os.stat_result, digest: bytes) -> bool:
        if self._files.kind(name) != S_IFREG:
            return False
        found = os.lstat(self._files.mount.resolve(name))
        # A second mount of the source's directory shows the original itself.
        if os.path.samestat(found, original) or found.st_size != original.st_size:
            return False
        if abs(found.st_mtime_ns - original.st_mtime_ns) > _COARSEST_TIME_NS:
            return False
        found_digest = sha256()
        for block in self._files.mount.content(name, None):
            found_digest.update(block)
            self._files.mount.position = object()
        return found_digest.digest() == digest

    def _sync_directory(self) -> None:
        """The copy's name must be on disk before the original is deleted."""
        with suppress(PermissionError):  # We may be allowed to write to the directory, but not to read it.
            descriptor = os.open(self._files.mount.resolve(posixpath.dirname(self._to)), os.O_RDONLY | os.O_DIRECTORY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
