"""The steps of moving and deleting files on a volume. No symlink can lead one of them out of the volume."""

import os
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from stat import S_IFMT

from onset.stores.removal import TEMPORARY_PREFIX
from onset.stores.volume.mount import Mount
from onset.stores.volume.renaming import Name, rename, rename_to_free_name
from onset.stores.walk import ABSENT, Stat

# O_PATH needs no right to list the directory.
_OPEN_DIRECTORY = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW


class MountedFiles:
    renames_keep_times = True
    renames_links = True

    def __init__(self, mount: Mount) -> None:
        self.mount = mount

    def kind(self, path: str) -> int | None:
        with suppress(*ABSENT), self.name_of(path) as name:
            return S_IFMT(name.lstat().st_mode)
        return None

    def stat(self, path: str, version: str) -> Stat | None:
        with suppress(*ABSENT):
            return self.mount.stat(path)
        return None

    def make_directories(self, directory: str) -> None:
        if directory == "/" or self.kind(directory) is not None:
            return
        self.make_directories(posixpath.dirname(directory))
        with self.name_of(directory) as name, suppress(FileExistsError):
            os.mkdir(name.name, dir_fd=name.directory)

    def set_aside(self, path: str, temporary: str) -> None:
        with self.name_of(path) as old, self.name_of(temporary) as new:
            rename(old, new)

    def rename(self, path: str, to: str) -> None:
        with self.name_of(path) as old, self.name_of(to) as new:
            try:
                rename_to_free_name(old, new)
            except FileExistsError:
                if not (old.name.startswith(TEMPORARY_PREFIX) and _are_links_to_one_file(old, new)):
                    raise
                os.unlink(old.name, dir_fd=old.directory)  # An earlier attempt stopped between link and unlink.

    def delete(self, path: str) -> None:
        with self.name_of(path) as name:
            os.unlink(name.name, dir_fd=name.directory)

    @contextmanager
    def name_of(self, path: str) -> Iterator[Name]:
        """Opens the path's directory one name at a time, in case a symlink has appeared since it was resolved."""
        directory, name = posixpath.split(path)
        root = self.mount.resolve("/")
        steps = self.mount.resolve(directory).removeprefix(root).split("/")
        descriptor = os.open(root, _OPEN_DIRECTORY)
        try:
            for step in filter(None, steps):
                parent, descriptor = descriptor, os.open(step, _OPEN_DIRECTORY, dir_fd=descriptor)
                os.close(parent)
            yield Name(descriptor, name)
        finally:
            os.close(descriptor)


def _are_links_to_one_file(first: Name, second: Name) -> bool:
    found = first.lstat()
    return found.st_nlink > 1 and os.path.samestat(found, second.lstat())
