"""Reading the directories and files of a mounted volume."""

import errno
import math
import os
from collections.abc import Generator, Iterator
from stat import S_ISREG

from onset.rules.files.entry import Entry
from onset.stores.base import CHUNK_ENTRIES, deleted, overwritten
from onset.stores.removal import TEMPORARY_PREFIX
from onset.stores.walk import ABSENT, Batch, Outside, Stat, is_utf8, unreadable

_BLOCK_BYTES = 256 * 1024


class Mount:
    most_probes = math.inf

    def __init__(self, mount_path: str) -> None:
        self._mount_path = mount_path
        self.position: object = None
        """The path or name that was read last. As long as it keeps changing, the volume is responding."""

    def read(self, directory: str) -> Iterator[Batch]:
        self.position = directory
        # With a descriptor, the kernel doesn't walk the whole path again for each file.
        descriptor = os.open(self._mount_path + directory, os.O_RDONLY | os.O_DIRECTORY)
        try:
            with os.scandir(descriptor) as children:
                yield from self._sort(directory, children)
        except OSError as error:
            raise unreadable(directory, error) from error
        finally:
            os.close(descriptor)

    def _sort(self, directory: str, children: Iterator[os.DirEntry[str]]) -> Iterator[Batch]:
        files, directories, unclear = batch = Batch([], [], [])
        new = tuple.__new__  # Entry() itself would cost a Python call for each file.
        for child in children:
            self.position = name = child.name
            if name.startswith(TEMPORARY_PREFIX):
                continue
            try:
                if not (name.isascii() or is_utf8(name)):
                    unclear.append(name)
                elif child.is_file(follow_symlinks=False):
                    stat = child.stat(follow_symlinks=False)
                    files.append(new(Entry, (directory + name, stat.st_size, stat.st_mtime_ns, "", "")))
                elif child.is_dir(follow_symlinks=False):
                    directories.append(name)
                elif child.is_symlink():
                    unclear.append(name)
            except FileNotFoundError:
                continue
            except OSError:
                unclear.append(name)
            if len(files) == CHUNK_ENTRIES:
                yield batch
                files, directories, unclear = batch = Batch([], [], [])
        yield batch

    def stat(self, path: str) -> Stat:
        return _summary(os.lstat(self.resolve(path)))

    def resolve(self, path: str) -> str:
        self.position = path
        real = os.path.realpath(self._mount_path + path, strict=True)
        if not f"{real}/".startswith(os.path.realpath(self._mount_path) + "/"):
            raise Outside(errno.EXDEV, "It leads out of the volume")
        return real

    def hint(self, missing: str) -> str:
        if not missing.startswith(self._mount_path + "/"):
            return ""
        return f"Paths are relative to the mountPath, so leave {self._mount_path} out."

    def content(self, path: str, version: str | None) -> Generator[bytes, None, None]:
        try:
            # Without O_NONBLOCK, open would wait for a writer if a FIFO has replaced the file.
            descriptor = os.open(self.resolve(path), os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            try:
                before = _summary(os.fstat(descriptor))
                if not S_ISREG(before.mode) or version not in (None, before.entry(path).version):
                    raise overwritten(path)
                # Read to the real end, because a mounted object store may state another size than the content's.
                while block := os.read(descriptor, _BLOCK_BYTES):
                    yield block
                    if os.lseek(descriptor, 0, os.SEEK_CUR) > before.size and _has_changed(descriptor, before):
                        raise overwritten(path)
                if _has_changed(descriptor, before) or self._is_replaced(path, before):
                    raise overwritten(path)
            finally:
                os.close(descriptor)
        except ABSENT:
            raise deleted(path) from None
        except OSError as error:
            raise unreadable(path, error) from error

    def _is_replaced(self, path: str, before: Stat) -> bool:
        """A file that was only moved or deleted during its download has still been read whole."""
        try:
            return self.stat(path).differs_from(before)
        except ABSENT:
            return False


def _has_changed(descriptor: int, before: Stat) -> bool:
    return _summary(os.fstat(descriptor)).differs_from(before)


def _summary(stat: os.stat_result) -> Stat:
    return Stat(stat.st_mode, stat.st_size, stat.st_mtime_ns)
