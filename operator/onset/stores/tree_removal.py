"""Moving or deleting one version of a file, on a volume or over SFTP.

Neither can remove a file on the condition that it is unchanged. So the file is first set aside under a temporary name,
where no upload can replace it, and is checked there. Then it is deleted, given its new name, or put back. The temporary
name comes from the path and the version, so a retry finds the file and goes on from there.
"""

import errno
import posixpath
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from stat import S_IFLNK, S_ISREG
from typing import Protocol

from onset.api.reasons import Reason
from onset.stores.base import Outcome, Removed, StoreError, shown
from onset.stores.removal import TEMPORARY_PREFIX, WRITE_FAILED, removal_id, with_suffixes
from onset.stores.walk import ABSENT, Outside, Stat

CLOCK_TICK = 1.1
"""After this many seconds, a server's clock shows another time."""


class Files(Protocol):
    """Only `stat` follows a symlink at the end of a path."""

    renames_keep_times: bool
    """False if that isn't known."""
    renames_links: bool
    """Whether a symlink is known to be renamed itself. ProFTPD renames its target."""

    def kind(self, path: str) -> int | None:
        """The type bits of the mode, or None if the name is free."""

    def stat(self, path: str, version: str) -> Stat | None:
        """None if there is no such file. If the store describes it in two ways, the one that has `version` wins."""

    def make_directories(self, directory: str) -> None: ...

    def set_aside(self, path: str, temporary: str) -> None:
        """Renames in one step if possible. Nothing has the new name."""

    def rename(self, path: str, to: str) -> None:
        """Raises FileExistsError if the new name is taken."""

    def delete(self, path: str) -> None: ...


def is_version(found: Stat | None, version: str) -> bool:
    return found is not None and S_ISREG(found.mode) and found.entry("").version == version


def is_replaced(files: Files, path: str, version: str) -> bool:
    found = files.stat(path, version)
    return found is not None and not is_version(found, version)


def crosses_mounts(error: OSError) -> bool:
    return error.errno == errno.EXDEV and not isinstance(error, Outside)


def temporary_name(directory: str, path: str, version: str, role: str) -> str:
    return posixpath.join(directory, f"{TEMPORARY_PREFIX}{removal_id(path, version)}-{role}")


@contextmanager
def explained(path: str, to: str | None) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        is_denied = isinstance(error, PermissionError | Outside) or error.errno == errno.EROFS
        action = f"moved to {shown(to)}" if to else "deleted"
        message = f"{shown(path)} can't be {action}: {error.strerror}."
        raise StoreError(Reason.ACCESS_DENIED if is_denied else WRITE_FAILED, message) from error


class TreeRemoval:
    """`retiming` remembers the pairs of directories between which a rename changes a file's time."""

    def __init__(
        self, files: Files, path: str, version: str, to: str | None, retiming: set[tuple[str, str]] | None = None
    ) -> None:
        self._files = files
        self._path = path
        self._version = version
        self._to = to
        self._retiming = set() if retiming is None else retiming
        self._directories = posixpath.dirname(path), posixpath.dirname(to or path)
        self._at_source = temporary_name(self._directories[0], path, version, "from")
        self._at_destination = temporary_name(self._directories[1], path, version, "to")

    def run(self) -> Removed:
        earlier = self.finish()
        if untouched := self._reason_to_leave():
            return earlier or untouched
        is_link = self._files.kind(self._path) == S_IFLNK
        if is_link and not self._files.renames_links:
            if self._to:
                raise OSError(errno.EOPNOTSUPP, "It is a symlink, and this server may move its target instead")
            return self._remove_directly()
        if self._to:
            self._files.make_directories(self._directories[1])
        # Going straight to the destination's directory leaves the file in place if that directory is closed to us.
        # But a relative symlink can only be checked in its own directory.
        aside = self._at_destination if self._to and not is_link else self._at_source
        try:
            self._files.set_aside(self._path, aside)
        except OSError as error:
            if crosses_mounts(error):
                raise
            return self.finish() or self._remove_directly()
        if self._files.kind(aside) is None:  # The server hides such names.
            self._files.rename(aside, self._path)
            return self._remove_directly()
        return self._conclude(aside)

    def finish(self) -> Removed | None:
        """Deals with a file that an earlier attempt has set aside. None if there is no such file."""
        removed = None
        for aside in (self._at_source, self._at_destination):
            if self._files.kind(aside) is not None:
                removed = self._conclude(aside)
        return removed

    def _reason_to_leave(self) -> Removed | None:
        found = self._files.stat(self._path, self._version)
        if found is None:
            return Removed(Outcome.GONE)
        return None if is_version(found, self._version) else Removed(Outcome.NEWER)

    def _conclude(self, aside: str) -> Removed:
        try:
            found = self._files.stat(aside, self._version)
        except Outside:
            found = None
        is_wanted = is_version(found, self._version)
        if found and not is_wanted and self._may_be_retimed(aside, found):
            if self._directories not in self._retiming:
                aside = self._learn_whether_renames_retime(aside, found)
            is_wanted = self._directories in self._retiming
        if not is_wanted:
            return self._put_back(aside)
        try:
            return self._dispose_of(aside)
        except OSError:
            with suppress(OSError):
                self._files.rename(aside, self._path)
            raise

    def _may_be_retimed(self, aside: str, found: Stat) -> bool:
        return (
            not self._files.renames_keep_times and self._has_listed_size(found) and self._files.kind(aside) != S_IFLNK
        )

    def _has_listed_size(self, found: Stat) -> bool:
        return S_ISREG(found.mode) and self._version.startswith(f"{found.size}-")

    def _learn_whether_renames_retime(self, aside: str, found: Stat) -> str:
        """Renames the file once more, and returns where it is then.

        A server that renames by copying gives the file a new time. If we took that for a newer version, the file
        would be put back and would fire again after every Run.
        """
        other = self._at_source if aside == self._at_destination else self._at_destination
        time.sleep(CLOCK_TICK)
        if self._files.stat(aside, self._version) != found:
            return aside  # An upload is still writing to it.
        try:
            self._files.set_aside(aside, other)
        except OSError:
            return aside
        after = self._files.stat(other, self._version)
        if after and after.size == found.size and after.modified_ns != found.modified_ns:
            self._retiming.add(self._directories)
        return other

    def _remove_directly(self) -> Removed:
        """For a file that can't be set aside. An overwrite just after the check can go unnoticed."""
        if untouched := self._reason_to_leave():
            return untouched
        try:
            removed = self._dispose_of(self._path)
        except OSError as error:
            # A mailbox server may still describe a file that it has withdrawn.
            if (isinstance(error, ABSENT) and not self._to) or self._files.kind(self._path) is None:
                return Removed(Outcome.GONE)
            raise
        if removed.to and (moved := self._files.stat(removed.to, self._version)) and not self._has_listed_size(moved):
            return self._put_back(removed.to)
        return removed

    def _dispose_of(self, current: str) -> Removed:
        if self._to:
            return Removed(Outcome.MOVED, self._rename_to_free_name(current, self._to))
        self._files.delete(current)
        return Removed(Outcome.DELETED)

    def _put_back(self, current: str) -> Removed:
        try:
            self._rename_to_free_name(current, self._path)
        except OSError as error:
            message = f"A newer version of {shown(self._path)} is at {shown(current)}, and can't be put back"
            raise StoreError(WRITE_FAILED, f"{message}: {error.strerror}.") from error
        return Removed(Outcome.NEWER)

    def _rename_to_free_name(self, current: str, wanted: str) -> str:
        names = with_suffixes(wanted)
        while True:
            name = next(names)
            # The file's own name is free while it is set aside, but it is no place to move the file to.
            if name == wanted or name != self._path:
                with suppress(FileExistsError):
                    self._files.rename(current, name)
                    return name
