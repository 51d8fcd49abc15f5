"""Downloading one file over SFTP.

A mailbox server withdraws a file when it is opened or closed, or when anything but a read follows the open. So nothing
else is asked until the file has been read. After that, the download fails only on evidence that it is wrong.
"""

import errno
import re
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from functools import partial
from hashlib import sha256
from stat import S_IFLNK, S_IFMT, S_IFREG

from onset.stores.base import StoreError, deleted, overwritten
from onset.stores.network import BLOCK_BYTES
from onset.stores.sftp.attributes import Attributes
from onset.stores.sftp.evidence import Verdict, confirms, weigh
from onset.stores.sftp.session import Session
from onset.stores.sftp.tree import find_in_parent
from onset.stores.walk import ABSENT, unreadable

_SHORTEST_READ = 1024
_FIRST_GROWTH_CHECK = 256
"""After this many reads past the stated size, check that the file isn't growing as fast as we read it."""
_UNKNOWN = Attributes(0, None, None)
_VERSION = re.compile(r"(\d+)-(\d+)")
"""The size and time in Entry.version."""


def download(session: Session, path: str, version: str | None, reads_in_flight: int) -> Generator[bytes, None, None]:
    try:
        stated, look_again = _find(session, path, version)
        with session.open_file(path) as handle:
            look_at_handle = partial(session.fstat, handle)
            new_reader = partial(_Reader, session, handle, stated.size or 0, reads_in_flight)
            reader, extra_reads, next_check = new_reader(), 0, _FIRST_GROWTH_CHECK
            for block in reader:
                yield block
                extra_reads += 0 < (stated.size or 0) < reader.position
                if extra_reads == next_check:
                    next_check *= 2
                    has_another_version = confirms(stated, _if_known(look_again)) is False
                    if has_another_version and not confirms(stated, _if_known(look_at_handle)):
                        raise overwritten(path)
            by_handle, by_name = _if_known(look_at_handle), _if_known(look_again)
            verdict = weigh(stated, reader.position, by_name, by_handle, trusts_handle=session.describes_open_files)
            if _has_changed(verdict, reader, new_reader()):
                raise overwritten(path)
            if _was_cut(session, path, reader, stated, by_name, by_handle):
                raise OSError(errno.EIO, "The server ended it too soon")
    except ABSENT:
        raise deleted(path) from None
    except OSError as error:
        raise unreadable(path, error) from error


def _find(session: Session, path: str, version: str | None) -> tuple[Attributes, Callable[[], Attributes]]:
    """What the server says about the file, and how to ask the same way again. Raises FileChanged."""
    stat, look_in_parent = partial(session.stat, path), partial(find_in_parent, session, path)
    by_stat = _unless_refused(stat)
    if by_stat and _is_version(by_stat, path, version):
        return by_stat, stat
    # The version usually came from a listing. A server may refuse stat, or give another size or time there.
    listed = _unless_refused(look_in_parent)
    if listed and _is_version(listed, path, version):
        return (by_stat, stat) if by_stat and by_stat.modified_ns else (listed, look_in_parent)
    if by_stat or (listed and S_IFMT(listed.mode) != S_IFLNK):
        raise overwritten(path)
    # Opening the file will show whether it exists.
    known = _VERSION.fullmatch(version or "")
    return Attributes(0, int(known[1]), int(known[2])) if known else _UNKNOWN, stat


def _is_version(found: Attributes, path: str, version: str | None) -> bool:
    return S_IFMT(found.mode) in (0, S_IFREG) and version in (None, found.as_stat(S_IFREG).entry(path).version)


def _unless_refused(look: Callable[[], Attributes]) -> Attributes | None:
    with suppress(OSError):
        return look()
    return None


def _if_known(look: Callable[[], Attributes]) -> Attributes:
    """Even a lost connection is no reason to give up the bytes that have been read."""
    with suppress(OSError, StoreError):
        return look()
    return _UNKNOWN


def _has_changed(verdict: Verdict, first: "_Reader", second: "_Reader") -> bool:
    """Where the attributes leave a doubt, reads the open file a second time."""
    if verdict in (Verdict.SAME, Verdict.CHANGED):
        return verdict == Verdict.CHANGED
    with suppress(OSError, StoreError):
        if sum(map(len, second)) or not first.position:
            return second.digest.digest() != first.digest.digest()
    return verdict == Verdict.CHANGED_UNLESS_IT_READS_THE_SAME


def _was_cut(
    session: Session, path: str, reader: "_Reader", stated: Attributes, by_name: Attributes, by_handle: Attributes
) -> bool:
    """Whether the file ended before its stated size, and that size wasn't the fault."""
    if reader.position >= (stated.size or 0):
        return False
    if not reader.position:
        return True
    if confirms(stated, by_name) is not False:  # Opening the next file of a mailbox could withdraw it.
        with suppress(OSError, StoreError), session.open_file(path) as handle:
            (block,) = session.read(handle, [reader.position], len(reader.first_block))
            # A server that ignores offsets starts again from the beginning.
            return isinstance(block, bytes) and not reader.first_block.startswith(block)
    # A server that loses a file stops between two reads. A real end nearly always falls inside one.
    return stated.size not in (by_name.size, by_handle.size) or not reader.last_block_was_short


class _Reader:
    """Reads to the real end of a file. `size` is what the server stated, or 0 if it stated nothing."""

    def __init__(self, session: Session, handle: bytes, size: int, most_in_flight: int) -> None:
        self._read = partial(session.read, handle)
        self._size = size
        self._most_in_flight = most_in_flight
        self.position = 0
        self._step = BLOCK_BYTES
        self._discarded = 0
        self.digest = sha256()
        self.first_block = b""
        self.last_block_was_short = False

    def __iter__(self) -> Iterator[bytes]:
        in_flight = 1  # The first read goes alone, to learn how much the server returns at a time.
        asked = self._step
        while blocks := self._next_blocks(in_flight):
            self.first_block = self.first_block or blocks[0]
            self.last_block_was_short, asked = len(blocks[-1]) < asked, self._step
            for block in blocks:
                self.position += len(block)
                self.digest.update(block)
                yield block
            in_flight = min(in_flight * 2, self._most_in_flight)
        if self._discarded and self.position + self._discarded == self._size:
            # The server ignores offsets, so the blocks that were asked for again never came.
            raise OSError(errno.EIO, "The server skipped a part of it")

    def _next_blocks(self, in_flight: int) -> list[bytes]:
        """The blocks that follow the position, or none at the end of the file."""
        end = self._size or self.position + in_flight * self._step
        offsets = range(self.position, end, self._step)[:in_flight] or [self.position]
        try:
            replies = self._read(offsets, self._step)
        except StoreError:
            if self._is_at_stated_end:
                return []
            raise
        blocks = []
        for reply in replies:
            if not isinstance(reply, bytes) or not reply:
                break
            blocks.append(reply)
            if len(reply) < self._step:
                # The later reads then have wrong offsets.
                self._step = min(self._step, max(len(reply), _SHORTEST_READ))
                break
        self._discarded += sum(len(reply) for reply in replies[len(blocks) :] if isinstance(reply, bytes))
        if any(isinstance(reply, OSError) for reply in replies):
            self._most_in_flight = 1  # The server may refuse reads that overlap in time.
        if blocks or (replies[0] is None and self.position >= self._size):
            return blocks
        return self._read_alone(after_end=replies[0] is None)

    def _read_alone(self, *, after_end: bool) -> list[bytes]:
        """Asks again after an error or an early end, for nothing beyond the stated size."""
        if self._is_at_stated_end:
            return []  # Some servers answer a read past the end with an error.
        left = self._size - self.position
        (reply,) = self._read([self.position], min(self._step, left) if left > 0 else self._step)
        if isinstance(reply, bytes) and reply:
            return [reply]
        if after_end or (reply == b"" and left <= 0):
            return []
        raise reply if isinstance(reply, OSError) else OSError(errno.EIO, "The server stopped sending it")

    @property
    def _is_at_stated_end(self) -> bool:
        return 0 < self._size == self.position
