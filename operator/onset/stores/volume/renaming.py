"""A rename that never overwrites. Python has none."""

import ctypes
import errno
import os
from typing import NamedTuple

_RENAME_NOREPLACE = 1
_UNSUPPORTED = (errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP)


class Name(NamedTuple):
    """A name in an open directory."""

    directory: int
    name: str

    def lstat(self) -> os.stat_result:
        return os.lstat(self.name, dir_fd=self.directory)


def rename(old: Name, new: Name) -> None:
    """Overwrites."""
    os.rename(old.name, new.name, src_dir_fd=old.directory, dst_dir_fd=new.directory)


def rename_to_free_name(old: Name, new: Name) -> None:
    """Raises FileExistsError if the name is taken."""
    try:
        _renameat2(old, new)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:  # NFS doesn't support it.
            raise
        _link_and_unlink(old, new)


def _renameat2(old: Name, new: Name) -> None:
    call = getattr(ctypes.CDLL(None, use_errno=True), "renameat2", None)
    if call is None:
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
    if call(old.directory, os.fsencode(old.name), new.directory, os.fsencode(new.name), _RENAME_NOREPLACE):
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))


def _link_and_unlink(old: Name, new: Name) -> None:
    try:
        os.link(old.name, new.name, src_dir_fd=old.directory, dst_dir_fd=new.directory, follow_symlinks=False)
    except OSError as error:
        # Linux answers EPERM for a file system without hard links, and for another user's file.
        if error.errno not in (errno.EPERM, *_UNSUPPORTED):
            raise
        _look_and_rename(old, new)
    else:
        os.unlink(old.name, dir_fd=old.directory)


def _look_and_rename(old: Name, new: Name) -> None:
    try:
        new.lstat()
    except FileNotFoundError:
        rename(old, new)
    else:
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST))
