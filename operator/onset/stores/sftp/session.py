"""A read-only client for SFTP version 3 (draft-ietf-secsh-filexfer-02).

paramiko's own client fails a whole directory on one name that isn't UTF-8, can't be shared between threads, and
spends most of a listing on fields that we don't read.
"""

import contextlib
import errno
import os
import struct
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing
from stat import S_IFDIR, S_IFMT, S_IFREG
from typing import NamedTuple

import paramiko
from paramiko import sftp

from onset.api.reasons import Reason
from onset.stores.base import StoreError
from onset.stores.network import BLOCK_BYTES, Watchdog, connection_lost, timed_out
from onset.stores.sftp.ssh import FAULTS, Transport
from onset.stores.walk import Stat

_PACKET_BYTES = 16 * 2**20
_LISTINGS_IN_FLIGHT = 4
_READS_IN_FLIGHT = 48

_HAS_SIZE, _HAS_OWNER, _HAS_MODE, _HAS_TIMES, _HAS_EXTENSIONS = 1, 2, 4, 8, 0x80000000
_USUAL_FIELDS = _HAS_SIZE | _HAS_OWNER | _HAS_MODE | _HAS_TIMES
_usual_fields = struct.Struct(">Q8xI4xI").unpack_from
_uint32 = struct.Struct(">I").unpack_from

_NO_SUCH_PATH = 10  # From version 4, but some servers send it to any client.
_ERRNO = {sftp.SFTP_NO_SUCH_FILE: errno.ENOENT, _NO_SUCH_PATH: errno.ENOENT, sftp.SFTP_PERMISSION_DENIED: errno.EACCES}


class _Packet(NamedTuple):
    kind: int
    body: bytes


class Session:
    """One channel, which threads may share. An OSError affects only one path. A StoreError makes it unusable."""

    def __init__(self, transport: Transport, server: str, patience: float) -> None:
        """Raises paramiko.ChannelException if the server allows no further session."""
        self._server = server
        self._patience = patience
        self._lock = threading.Lock()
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
            if self._receive()[0] != sftp.CMD_VERSION:
                raise self._not_sftp()

    @property
    def usable(self) -> bool:
        return self._failure is None and not self._channel.closed

    def flush(self) -> None:
        """Closes the handles that are waiting for the next request, unless another is under way."""
        if self._unclosed and self.usable and not self._lock.locked():
            with contextlib.suppress(StoreError):
                self._exchange([])

    def close(self) -> None:
        self._watchdog.close()
        self._hang_up()

    def stat(self, path: str) -> Stat:
        body = self._ask(sftp.CMD_STAT, _path(path), sftp.CMD_ATTRS)
        with self._parsing():
            mode, size, modified_ns, _ = _attributes(body, 0)
        # If the server gives no type, assume a file, unless the path ends in a slash.
        return Stat(mode if S_IFMT(mode) else S_IFDIR if path.endswith("/") else S_IFREG, size, modified_ns)

    def resolve(self, path: str) -> str:
        body = self._ask(sftp.CMD_REALPATH, _path(path), sftp.CMD_NAME)
        with self._parsing():
            return _string_at(body, 4).decode(errors="surrogateescape")

    def open_directory(self, path: str) -> contextlib.AbstractContextManager[bytes]:
        return self._opened(sftp.CMD_OPENDIR, _path(path))

    def open_file(self, path: str) -> contextlib.AbstractContextManager[bytes]:
        return self._opened(sftp.CMD_OPEN, _path(path) + struct.pack(">II", sftp.SFTP_FLAG_READ, 0))

    def children(self, handle: bytes) -> Iterator[list[tuple[str, int, int, int | None]]]:
        """The name, mode, size and time of each entry. The mode is 0 where the server gives none."""
        while True:
            for reply in self._exchange([_Packet(sftp.CMD_READDIR, handle)] * _LISTINGS_IN_FLIGHT):
                if _is_end(reply):
                    return
                body = self._expect(reply, sftp.CMD_NAME)
                with self._parsing():
                    children = _children(body)
                if not children:
                    return  # OpenSSH's client also treats an empty reply as the end.
                yield children

    def content(self, handle: bytes, size: int) -> Iterator[bytes]:
        """The first `size` bytes, or fewer if the file ends sooner."""
        position, step = 0, BLOCK_BYTES
        while position < size:
            offsets = range(position, size, step)[:_READS_IN_FLIGHT]
            reads = [_Packet(sftp.CMD_READ, handle + struct.pack(">QI", at, min(step, size - at))) for at in offsets]
            for reply in self._exchange(reads):
                if _is_end(reply) or not (block := self._expect(reply, sftp.CMD_DATA)[4:]):
                    return
                position += len(block)
                yield block
                if len(block) != step:
                    # A server may return fewer bytes than requested. The later reads then have wrong offsets.
                    step = min(step, max(len(block), 1024))
                    break

    @contextlib.contextmanager
    def _opened(self, kind: int, request: bytes) -> Iterator[bytes]:
        body = self._ask(kind, request, sftp.CMD_HANDLE)
        with self._parsing():
            handle = _string(_string_at(body, 0))
        try:
            yield handle
        finally:
            # Closed along with the next request, which saves a round trip for each directory.
            self._unclosed.append(handle)

    def _ask(self, kind: int, request: bytes, expected: int) -> bytes:
        return self._expect(self._exchange([_Packet(kind, request)])[0], expected)

    def _exchange(self, requests: Sequence[_Packet]) -> list[_Packet]:
        """Sends the requests together, and returns their replies in the same order."""
        with self._lock, self._talking():
            closes = [_Packet(sftp.CMD_CLOSE, self._unclosed.pop()) for _ in range(len(self._unclosed))]
            packets = {}
            for kind, body in [*closes, *requests]:
                self._last_id = (self._last_id + 1) % 2**32
                packets[self._last_id] = struct.pack(">IBI", len(body) + 5, kind, self._last_id) + body
            with self._watchdog:
                self._channel.sendall(b"".join(packets.values()))
            replies = {}
            for _ in packets:
                with self._watchdog:
                    packet = self._receive()
                replies[_uint32(packet, 1)[0]] = _Packet(packet[0], packet[5:])
            if replies.keys() != packets.keys():
                raise self._not_sftp()
            return [replies[number] for number in packets][len(closes) :]

    def _receive(self) -> bytes:
        (size,) = _uint32(self._read(4))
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
        if reply.kind != sftp.CMD_STATUS or len(reply.body) < 4:
            raise self._not_sftp()
        # Use only the status code, because the server's text may differ from one poll to the next.
        if number := _ERRNO.get(_uint32(reply.body)[0]):
            raise OSError(number, os.strerror(number))
        raise OSError(errno.EIO, "The server reported a failure")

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
    return reply.kind == sftp.CMD_STATUS and reply.body[:4] == struct.pack(">I", sftp.SFTP_EOF)


def _path(path: str) -> bytes:
    return _string((path.rstrip("/") or "/").encode(errors="surrogateescape"))


def _string(data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + data


def _string_at(body: bytes, at: int) -> bytes:
    return body[at + 4 : at + 4 + _uint32(body, at)[0]]


def _children(body: bytes) -> list[tuple[str, int, int, int | None]]:
    children, at = [], 4
    for _ in range(_uint32(body)[0]):
        name = _string_at(body, at)
        at += 4 + len(name)
        at += 4 + _uint32(body, at)[0]  # The line that `ls -l` would print.
        mode, size, modified_ns, at = _attributes(body, at)
        children.append((name.decode(errors="surrogateescape"), mode, size, modified_ns))
    return children


def _attributes(body: bytes, at: int) -> tuple[int, int, int | None, int]:
    """The mode, size and time, and where the next field begins."""
    (present,) = _uint32(body, at)
    at += 4
    if present == _USUAL_FIELDS:
        size, mode, seconds = _usual_fields(body, at)
        return mode, size, seconds * 10**9, at + 28
    mode, size, modified_ns = 0, 0, None
    if present & _HAS_SIZE:
        (size,), at = struct.unpack_from(">Q", body, at), at + 8
    if present & _HAS_OWNER:
        at += 8
    if present & _HAS_MODE:
        (mode,), at = _uint32(body, at), at + 4
    if present & _HAS_TIMES:
        modified_ns, at = _uint32(body, at + 4)[0] * 10**9, at + 8
    if present & _HAS_EXTENSIONS:
        (count,), at = _uint32(body, at), at + 4
        for _ in range(2 * count):
            at += 4 + _uint32(body, at)[0]
    return mode, size, modified_ns, at
