"""A client for SFTP version 3 (draft-ietf-secsh-filexfer-02).

paramiko's own client fails a whole directory on one name that isn't UTF-8, can't be shared between threads, and
spends most of a listing on fields that we don't read.
"""

import contextlib
import errno
import os
import struct
import threading
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from functools import cached_property
from typing import NamedTuple

import paramiko
from paramiko import sftp

from onset.api.reasons import Reason
from onset.rules.files.traits import below_home
from onset.stores.base import StoreError
from onset.stores.network import Watchdog, connection_lost, timed_out
from onset.stores.sftp.attributes import Attributes, Child, parse_attributes, parse_children, string_at, uint32
from onset.stores.sftp.ssh import FAULTS, Transport

_PACKET_BYTES = 16 * 2**20
_LISTINGS_IN_FLIGHT = 4
_POSIX_RENAME = b"posix-rename@openssh.com"

_NO_SUCH_PATH = 10  # From version 4, but some servers send it to any client.
_ERRNO = {sftp.SFTP_NO_SUCH_FILE: errno.ENOENT, _NO_SUCH_PATH: errno.ENOENT, sftp.SFTP_PERMISSION_DENIED: errno.EACCES}


class _Packet(NamedTuple):
    kind: int
    body: bytes


class Session:
    """One channel, which threads may share. An OSError affects only one path. A StoreError makes it unusable.

    In every path, a first segment `~` stands for the account's home.
    """

    def __init__(self, transport: Transport, server: str, patience: float) -> None:
        """Raises paramiko.ChannelException if the server allows no further session."""
        self._server = server
        self._patience = patience
        self._lock = threading.Lock()
        # OpenSSH answers requests in order. Other servers get the requests of a listing one at a time.
        self._lists_ahead = transport.is_openssh
        self.is_openssh = transport.is_openssh
        self.describes_open_files = transport.describes_open_files
        self._last_id = 0
        self._unclosed: list[bytes] = []
        self._failure: StoreError | None = None
        with closing(Watchdog(patience, transport.abort)) as opening, opening:
            try:
                self._channel = transport.open_session(timeout=patience * 2 + 1)
            except paramiko.ChannelException:
                raise
            except FAULTS:
                raise timed_out(server, patience) if opening.expired else connection_lost(server) from None
        self._watchdog = Watchdog(patience, self._hang_up)
        with self._talking(), self._watchdog:
            try:
                self._channel.invoke_subsystem("sftp")
            except paramiko.SSHException:
                if self._watchdog.expired or not transport.is_active():
                    raise
                raise self._not_sftp() from None
            self._channel.sendall(struct.pack(">IBI", 5, sftp.CMD_INIT, 3))
            greeting = self._receive()
            if greeting[0] != sftp.CMD_VERSION:
                raise self._not_sftp()
        self._has_posix_rename = self.is_openssh and _string(_POSIX_RENAME) in greeting

    @property
    def usable(self) -> bool:
        return self._failure is None and not self._channel.closed

    def is_stalled(self, seconds: float) -> bool:
        """Whether another thread's request stays unanswered for that long."""
        last_id = self._last_id
        if not self._lock.acquire(timeout=seconds):
            return self._last_id == last_id
        self._lock.release()
        return False

    def flush(self) -> None:
        """Closes the handles that are waiting for the next request, unless another is under way."""
        if self._unclosed and self.usable and not self._lock.locked():
            with contextlib.suppress(StoreError):
                self._exchange([])

    def close(self) -> None:
        self._watchdog.close()
        self._hang_up()

    def stat(self, path: str) -> Attributes:
        return self._attributes(sftp.CMD_STAT, self._path(path))

    def lstat(self, path: str) -> Attributes:
        return self._attributes(sftp.CMD_LSTAT, self._path(path))

    def fstat(self, handle: bytes) -> Attributes:
        return self._attributes(sftp.CMD_FSTAT, handle)

    def reads_as_link(self, path: str) -> bool:
        with contextlib.suppress(OSError):
            self._ask(sftp.CMD_READLINK, self._path(path), sftp.CMD_NAME)
            return True
        return False

    def resolve(self, path: str) -> str:
        body = self._ask(sftp.CMD_REALPATH, self._path(path), sftp.CMD_NAME)
        with self._parsing():
            return string_at(body, 4).decode(errors="surrogateescape")

    @cached_property
    def home(self) -> str:
        """Without a trailing slash. It is "." if the server won't say, because relative paths start at the home."""
        with contextlib.suppress(OSError):
            if (home := self.resolve(".")).startswith("/"):
                return home.rstrip("/")
        return "."

    def make_directory(self, path: str) -> None:
        no_attributes = struct.pack(">I", 0)
        self._change(sftp.CMD_MKDIR, self._path(path) + no_attributes)

    def rename(self, path: str, to: str, *, in_one_step: bool = False) -> None:
        """OpenSSH's plain rename is a link and an unlink. `in_one_step` avoids that, but overwrites."""
        paths = self._path(path) + self._path(to)
        if in_one_step and self._has_posix_rename:
            self._change(sftp.CMD_EXTENDED, _string(_POSIX_RENAME) + paths)
        else:
            self._change(sftp.CMD_RENAME, paths)

    def delete(self, path: str) -> None:
        self._change(sftp.CMD_REMOVE, self._path(path))

    @contextlib.contextmanager
    def open_directory(self, path: str) -> Iterator[bytes]:
        handle = self._open(sftp.CMD_OPENDIR, self._path(path))
        try:
            yield handle
        finally:
            # Closed along with the next request, which saves a round trip for each directory.
            self._unclosed.append(handle)

    @contextlib.contextmanager
    def open_file(self, path: str) -> Iterator[bytes]:
        handle = self._open(sftp.CMD_OPEN, self._path(path) + struct.pack(">II", sftp.SFTP_FLAG_READ, 0))
        try:
            yield handle
        except BaseException:
            # A mailbox server takes a close as proof of delivery, and deletes the file. So end the session instead.
            self.close()
            raise
        self._unclosed.append(handle)

    def children(self, handle: bytes) -> Generator[list[Child], None, None]:
        requests = [_Packet(sftp.CMD_READDIR, handle)] * (_LISTINGS_IN_FLIGHT if self._lists_ahead else 1)
        while True:
            for reply in self._exchange(requests):
                if _is_end(reply):
                    return
                body = self._expect(reply, sftp.CMD_NAME)
                with self._parsing():
                    children = parse_children(body)
                if not children:
                    return  # OpenSSH's client also treats an empty reply as the end.
                yield children

    def read(self, handle: bytes, offsets: Sequence[int], length: int) -> list[bytes | OSError | None]:
        """For each offset, up to `length` bytes, an error, or None at the end of the file."""
        reads = [_Packet(sftp.CMD_READ, handle + struct.pack(">QI", offset, length)) for offset in offsets]
        return [self._block(reply, length) for reply in self._exchange(reads)]

    def _block(self, reply: _Packet, length: int) -> bytes | OSError | None:
        if _is_end(reply):
            return None
        try:
            body = self._expect(reply, sftp.CMD_DATA)
        except OSError as error:
            return error
        with self._parsing():
            block = string_at(body, 0)
        if len(block) > length:
            raise self._not_sftp()
        return block

    def _path(self, path: str) -> bytes:
        if (rest := below_home(path)) is not None:
            path = f"{self.home}/{rest}"
        return _string((path.rstrip("/") or "/").encode(errors="surrogateescape"))

    def _change(self, kind: int, request: bytes) -> None:
        (reply,) = self._exchange([_Packet(kind, request)])
        if not _has_status(reply, sftp.SFTP_OK):
            raise self._error_in(reply)

    def _attributes(self, kind: int, request: bytes) -> Attributes:
        body = self._ask(kind, request, sftp.CMD_ATTRS)
        with self._parsing():
            return parse_attributes(body)

    def _open(self, kind: int, request: bytes) -> bytes:
        body = self._ask(kind, request, sftp.CMD_HANDLE)
        with self._parsing():
            return _string(string_at(body, 0))

    def _ask(self, kind: int, request: bytes, expected: int) -> bytes:
        return self._expect(self._exchange([_Packet(kind, request)])[0], expected)

    def _exchange(self, requests: Sequence[_Packet]) -> list[_Packet]:
        """Sends the requests together, and returns their replies in the same order."""
        with self._lock, self._talking():
            closes = [_Packet(sftp.CMD_CLOSE, self._unclosed.pop()) for _ in range(len(self._unclosed))]
            if self._lists_ahead:
                return self._send_together([*closes, *requests])[len(closes) :]
            for close in closes:
                self._send_together([close])
            return self._send_together(requests)

    def _send_together(self, requests: Sequence[_Packet]) -> list[_Packet]:
        packets = {}
        for kind, body in requests:
            self._last_id = (self._last_id + 1) % 2**32
            packets[self._last_id] = struct.pack(">IBI", len(body) + 5, kind, self._last_id) + body
        with self._watchdog:
            self._channel.sendall(b"".join(packets.values()))
        replies = {}
        for _ in packets:
            with self._watchdog:
                packet = self._receive()
            replies[uint32(packet, 1)[0]] = _Packet(packet[0], packet[5:])
        if replies.keys() != packets.keys():
            raise self._not_sftp()
        return [replies[number] for number in packets]

    def _receive(self) -> bytes:
        (size,) = uint32(self._read(4))
        if not 5 <= size <= _PACKET_BYTES:
            raise self._not_sftp()
        return self._read(size)

    def _read(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (more := self._channel.recv(size - len(data))):
                raise EOFError
            data += more
        return data

    def _expect(self, reply: _Packet, kind: int) -> bytes:
        if reply.kind == kind:
            return reply.body
        raise self._error_in(reply)

    def _error_in(self, reply: _Packet) -> OSError | StoreError:
        if reply.kind != sftp.CMD_STATUS or len(reply.body) < 4:
            return self._not_sftp()
        # Use only the status code, because the server's text may differ from one poll to the next.
        if number := _ERRNO.get(uint32(reply.body)[0]):
            return OSError(number, os.strerror(number))
        return OSError(errno.EIO, "The server reported a failure")

    @contextlib.contextmanager
    def _talking(self) -> Iterator[None]:
        if self._failure:
            raise StoreError(self._failure.reason, self._failure.message)
        try:
            yield
        except (StoreError, *FAULTS) as error:
            lost = timed_out(self._server, self._patience) if self._watchdog.expired else connection_lost(self._server)
            self._failure = error if isinstance(error, StoreError) else lost
            self.close()
            raise StoreError(self._failure.reason, self._failure.message) from None

    @contextlib.contextmanager
    def _parsing(self) -> Iterator[None]:
        try:
            yield
        except struct.error:
            raise self._not_sftp() from None

    def _hang_up(self) -> None:
        with contextlib.suppress(*FAULTS):
            self._channel.close()

    def _not_sftp(self) -> StoreError:
        return StoreError(Reason.BAD_RESPONSE, f"{self._server} accepted the login, but doesn't answer in SFTP.")


def _is_end(reply: _Packet) -> bool:
    return _has_status(reply, sftp.SFTP_EOF)


def _has_status(reply: _Packet, code: int) -> bool:
    return reply.kind == sftp.CMD_STATUS and reply.body[:4] == struct.pack(">I", code)


def _string(data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + data
