"""Reads a response's body to its end, and undoes the compression that was only for the transfer."""

import time
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from email.message import Message
from functools import partial
from itertools import chain
from typing import BinaryIO, NamedTuple
from urllib.parse import parse_qsl, quote, urlsplit

from onset.api.reasons import Reason
from onset.stores.base import StoreError
from onset.stores.headers import stated_length, whole_range
from onset.stores.http.addresses import file_name, names_data
from onset.stores.network import BLOCK_BYTES, connection_lost
from onset.stores.web import Reply

Blocks = Iterator[bytes]
Sink = Callable[[bytes], object]

_GZIP = b"\x1f\x8b"
_ZLIB = (b"x\x01", b"x\x9c", b"x\xda")
_GZIP_NAMES = (".gz", ".tgz", ".gzip", ".bgz", ".svgz")
_GZIP_TYPES = ("application/gzip", "application/x-gzip", "application/x-tgz", "application/x-compressed-tar")
# With these, a gzip label that wasn't asked for describes the file, as Apache's AddEncoding does.
_ARCHIVE_TYPES = (
    "",
    "binary/octet-stream",
    *(f"application/{name}" for name in ("tar", "x-tar", "x-gtar", "octet-stream")),
)
_INFLATED = ("gzip", "x-gzip", "deflate")
_UNSUPPORTED = {"br": ".br", "zstd": ".zst", "compress": ".z", "x-compress": ".z"}
"""Each with the extension of a file that is published in that form."""


class Limit(NamedTuple):
    """Limits for a whole response body, before and after decoding."""

    size: int
    seconds: float
    advice: str = ""


def encoding_for_download(url: str) -> str:
    """gzip saves time, and shows when a body is cut short. On a gzip file, its label could mean two things."""
    return "identity" if file_name(url).endswith(_GZIP_NAMES) else "gzip"


def is_labelled_gzip(reply: Reply) -> bool:
    return "gzip" in reply.headers.get("Content-Encoding", "").lower()


def has_ambiguous_label(url: str, reply: Reply) -> bool:
    """Whether only a request that doesn't ask for gzip can show if the label describes the file or the transfer."""
    is_named = any(name.endswith(_GZIP_NAMES) or names_data(f"/{quote(name)}") for name in _names(url, reply))
    is_binary = reply.headers.get("Content-Type", "").partition(";")[0].strip().lower() in _ARCHIVE_TYPES
    return is_labelled_gzip(reply) and is_binary and not is_named


class Body:
    """The body that `url` led to. Call `read` once."""

    def __init__(self, url: str, reply: Reply, limit: Limit, *, is_gzip_file: bool = False) -> None:
        if stated_length(reply.headers) > limit.size:
            raise reply.too_large(limit.size, limit.advice)
        self._reply = reply
        self._limit = limit
        self._deadline = time.monotonic() + limit.seconds
        # Anything else in this header, such as "none" or "UTF-8", is a mistake that leaves the body as it is.
        labels = [label.strip() for label in reply.headers.get("Content-Encoding", "").lower().split(",")]
        names = _names(url, reply)
        for label in labels:
            if label in _UNSUPPORTED and not any(name.endswith(_UNSUPPORTED[label]) for name in names):
                message = f"{reply.server} sent Content-Encoding: {label} unasked. Onset reads only gzip and deflate."
                raise StoreError(Reason.BAD_RESPONSE, message)
        self._codings = [label for label in labels if label in _INFLATED]
        self._asked_for_gzip = reply.request.headers.get("accept-encoding") == "gzip"
        self._is_gzip_file = (
            is_gzip_file
            or any(name.endswith(_GZIP_NAMES) for name in names)
            or (not names_data(url) and reply.headers.get("Content-Type", "").lower().startswith(_GZIP_TYPES))
        )
        blocks = self._received()
        for coding in reversed(self._codings[1:]):
            blocks = self._decoded(blocks, coding)
        self._start, self._blocks = _peek(blocks)
        self.size = 0
        """Of the published file, as far as it has been read."""
        self.is_left_compressed = False
        """Whether `read` took the Content-Encoding to describe the file."""

    @property
    def start(self) -> bytes:
        """The first part of the content."""
        window = _window(self._start, self._codings[0]) if self._codings else None
        try:
            return zlib.decompressobj(window).decompress(self._start, 8 * BLOCK_BYTES) if window else self._start
        except zlib.error:
            raise self._damaged() from None

    def read(self, *, file: Sink | None = None, content: Sink | None = None) -> None:
        """Gives `file` the published bytes, and `content` the bytes without any Content-Encoding.

        They differ when the server labels a gzip file as gzip-encoded. Raises StoreError unless the body is whole.
        """

        def publish(blocks: Blocks) -> Blocks:
            for block in self._bounded(blocks):
                self.size += len(block)
                if file:
                    file(block)
                yield block

        is_gzip = self._is_gzip_file and self._start.startswith(_GZIP)
        if not self._codings:
            blocks = publish(self._blocks)
        elif is_gzip and not (self._asked_for_gzip and self.start.startswith(_GZIP)):
            self.is_left_compressed = True
            blocks = self._decoded(publish(self._blocks), "gzip")
        else:
            blocks = publish(self._decoded(self._blocks, self._codings[0]))
        if content:
            blocks = _tapped(self._bounded(blocks), content)
        if is_gzip and not self._codings and not self._reply.marks_its_end:
            blocks = self._decoded(blocks, "gzip")  # Only the file itself can show that it is whole.
        deque(blocks, maxlen=0)

    def inflate(self, saved: BinaryIO, file: Sink) -> None:
        """For a body that was left compressed, if its label turns out to be for the transfer."""
        for block in self._bounded(self._decoded(iter(partial(saved.read, BLOCK_BYTES), b""), "gzip")):
            file(block)

    def _received(self) -> Blocks:
        reply, size = self._reply, 0
        while block := reply.read():
            size += len(block)
            yield block
        if reply.status == 206 and size != whole_range(reply.headers.get("Content-Range", "")):
            raise connection_lost(reply.server)
        if self._codings and not size and not reply.marks_its_end:
            raise connection_lost(reply.server)

    def _bounded(self, blocks: Blocks) -> Blocks:
        size = 0
        for block in blocks:
            size += len(block)
            if size > self._limit.size:
                raise self._reply.too_large(self._limit.size, self._limit.advice)
            if time.monotonic() > self._deadline:
                message = f"{self._reply.server} was still sending after {self._limit.seconds:g}s."
                raise StoreError(Reason.TIMED_OUT, message + self._limit.advice)
            yield block

    def _decoded(self, blocks: Blocks, coding: str) -> Blocks:
        start, blocks = _peek(self._bounded(blocks))
        if (window := _window(start, coding)) is None:
            yield from blocks
            return
        try:
            yield from _inflated(blocks, window)
        except zlib.error:
            raise self._damaged() from None
        except EOFError:
            raise connection_lost(self._reply.server) from None

    def _damaged(self) -> StoreError:
        return StoreError(Reason.BAD_RESPONSE, f"{self._reply.server} sent a compressed body that is damaged.")


def _names(url: str, reply: Reply) -> list[str]:
    """What the file is called, in lower case. The address of a script or a redirect leaves that to the server."""
    if names_data(url):
        return [file_name(url)]
    disposition = Message()
    disposition["Content-Disposition"] = reply.headers.get("Content-Disposition", "")
    in_query = [value for _, value in parse_qsl(urlsplit(url).query.lower())]
    return [file_name(url), file_name(reply.request.url), disposition.get_filename("").lower(), *in_query]


def _window(start: bytes, coding: str) -> int | None:
    """zlib's name for the format that begins like this. None if the body isn't compressed, whatever its label says."""
    if not start:
        return None
    if _GZIP.startswith(start[:2]):
        return zlib.MAX_WBITS + 16
    if coding != "deflate":
        return zlib.MAX_WBITS if start.startswith(_ZLIB) else None
    has_header = start[0] & 15 == zlib.DEFLATED and int.from_bytes(start[:2]) % 31 == 0
    return zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS


def _inflated(blocks: Blocks, window: int) -> Blocks:
    """Raises EOFError if the stream stops halfway, which urllib3's decoder would accept."""
    data = b""
    while True:
        inflater = zlib.decompressobj(window)
        while not inflater.eof:
            data = data or next(blocks, b"")
            block = inflater.decompress(data, BLOCK_BYTES)
            if not (data or block or inflater.eof):
                raise EOFError
            data = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
            if block:
                yield block
        if len(data) < len(_GZIP):
            data += next(blocks, b"")
        # A gzip stream may have several members. As gzip does, ignore anything else that follows.
        if not (data and _GZIP.startswith(data[:2])):
            deque(blocks, maxlen=0)
            return


def _peek(blocks: Blocks) -> tuple[bytes, Blocks]:
    """The first two blocks or so, and all the blocks."""
    start = b""
    while len(start) < 2 * BLOCK_BYTES and (block := next(blocks, b"")):
        start += block
    return start, chain([start] if start else [], blocks)


def _tapped(blocks: Blocks, tap: Sink) -> Blocks:
    for block in blocks:
        tap(block)
        yield block
