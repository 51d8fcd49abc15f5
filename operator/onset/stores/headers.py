"""Reads the status and headers of an HTTP response, and says what they mean."""

import io
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from http.client import HTTPException, HTTPResponse, IncompleteRead

LONGEST_WAIT = 3600
"""The most seconds that a Retry-After counts for."""

_HEAD_BYTES = 2**20
_INTERIM = re.compile(rb"HTTP/\S+ +1\d\d\b")
_FIELD = re.compile(rb"[!-9;-~]+:|[ \t]+\S")
_REPEATED_LENGTH = re.compile(rb"(?i)^(content-length:\s*(\d+))(?:\s*,\s*\2)+$")
_NEEDLESS_IDENTITY = re.compile(rb"(?i)^(transfer-encoding:)\s*identity\s*,")


class UnknownFraming(HTTPException):
    pass


class Response(HTTPResponse):
    """Corrects http.client where it would give a wrong body and no error.

    It takes a 103 for the final answer, and a broken connection for the end of the headers. It also ignores every
    header after a malformed one, including those that say where the body ends.
    """

    def begin(self) -> None:
        while _INTERIM.match(head := self._read_head()):
            pass
        stream, self.fp = self.fp, io.BufferedReader(io.BytesIO(head))
        try:
            super().begin()
        finally:
            self.fp = stream
        if self.length != 0 and not self.chunked and self.headers.get("Transfer-Encoding", "identity") != "identity":
            raise UnknownFraming

    def _read_head(self) -> bytes:
        head = self.fp.readline(_HEAD_BYTES)
        if not head.startswith(b"HTTP/"):
            return head
        while (line := self.fp.readline(max(_HEAD_BYTES - len(head), 0))) not in (b"\r\n", b"\n"):
            if not line.endswith(b"\n"):
                raise IncompleteRead(b"")
            if _FIELD.match(line):
                head += _NEEDLESS_IDENTITY.sub(rb"\1", _REPEATED_LENGTH.sub(rb"\1", line.rstrip())) + b"\r\n"
        return head


def time_in(headers: Mapping[str, str], name: str) -> int | None:
    """In seconds since 1970."""
    try:
        instant = parsedate_to_datetime(headers.get(name, ""))
    except (ValueError, OverflowError):
        return None
    return int(instant.replace(tzinfo=instant.tzinfo or UTC).timestamp())


def stated_length(headers: Mapping[str, str]) -> int:
    length = headers.get("Content-Length", "")
    return int(length) if re.fullmatch("[0-9]{1,18}", length) else 0


def whole_range(content_range: str) -> int | None:
    """The length of the resource, if this Content-Range covers all of it."""
    found = re.fullmatch(r"bytes[ =]0-([0-9]{1,18})/([0-9]{1,18})", content_range)
    return int(found[2]) if found and int(found[1]) + 1 == int(found[2]) else None


def is_temporary(status: int) -> bool:
    """Whether the same request may succeed later. A 202 says that the resource is still being made."""
    return status in (202, 408, 425, 429) or status >= 500


def retry_after(headers: Mapping[str, str]) -> float:
    """The seconds that the server asks us to wait, or 0."""
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", seconds := headers.get("Retry-After", "")):
        return min(float(seconds), LONGEST_WAIT)
    if (until := time_in(headers, "Retry-After")) is None:
        return 0
    now = time_in(headers, "Date") or datetime.now(UTC).timestamp()  # The server's clock may differ from ours.
    return min(max(until - now, 0), LONGEST_WAIT)
