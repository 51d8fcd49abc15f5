"""The interface that every store implements, and its errors."""

import logging
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import BinaryIO, Protocol

from onset.api.filetrigger import Compare
from onset.api.reasons import Reason
from onset.rules.files.entry import Entry
from onset.rules.files.matching import PathMatcher
from onset.text import printable

CHUNK_ENTRIES = 1000

_MESSAGE_LENGTH = 600
_SHOWN_LENGTH = 200


PASSING_FAULTS = (
    Reason.UNREACHABLE,
    Reason.TIMED_OUT,
    Reason.CONNECTION_LOST,
    Reason.SERVER_ERROR,
    Reason.READ_FAILED,
    Reason.NO_IDENTITY,
)
"""The reasons of the errors that are worth a retry."""


class GapKind(StrEnum):
    MISSING = "Missing"
    """The directory at the fixed prefix, or the HTTP resource, doesn't exist."""
    UNREADABLE = "Unreadable"
    """There may be files here that the listing lacks."""
    PASSED_OVER = "PassedOver"
    """An entry that can't be delivered, such as a broken symlink. No usable file is missing because of it."""


@dataclass(frozen=True)
class Gap:
    """A path that could not be listed. The rest of the listing continued."""

    kind: GapKind
    path: str
    message: str


class Outcome(StrEnum):
    MOVED = "Moved"
    DELETED = "Deleted"
    GONE = "Gone"
    """There was no such file. An earlier attempt may have removed it."""
    NEWER = "Newer"
    """The path has another version, which stays."""


@dataclass(frozen=True)
class Removed:
    """What became of a file that was to be moved or deleted."""

    outcome: Outcome
    to: str | None = None
    """Where a moved file is now. It has a suffix if the path that was asked for was taken."""


class StoreError(Exception):
    """The message is safe to put in a status. It has no credentials, and the same cause gives the same message."""

    def __init__(self, reason: str, message: str, *, retry_after: float = 0) -> None:
        """`retry_after` is how many seconds the server asked us to wait."""
        self.reason = reason
        self.retry_after = retry_after
        self.message = printable(message)[:_MESSAGE_LENGTH]
        super().__init__(self.message)


class LoginRejected(StoreError):
    """The server rejected the credentials. Trying again soon may lock the account."""

    def __init__(self, reason: str = Reason.LOGIN_REJECTED, message: str = "The server rejected the login.") -> None:
        super().__init__(reason, message)


class LoginRejectedForPath(LoginRejected):
    """A web server rejected the credentials for one path. It may accept them for others."""


class LoginRejectedRepeatedly(LoginRejected):
    """The store has already tried again, so the caller shouldn't do so soon."""


class FileChanged(StoreError):
    """The version that was asked for is gone."""

    def __init__(self, reason: str = Reason.FILE_CHANGED, message: str = "The file has changed.") -> None:
        super().__init__(reason, message)


class Store(Protocol):
    """Synchronous, and safe to call from several threads."""

    def scan(self, matchers: Sequence[PathMatcher], compare: Compare = Compare.AUTO) -> Iterator[list[Entry] | Gap]:
        """Lists the regular files that the matchers match, and possibly others. The matchers share a listing_key.

        The same files always come in the same chunks. Raises StoreError if the listing can't be finished.
        """

    def fetch(self, path: str, version: str | None, into: BinaryIO) -> None:
        """Writes that version of the file, or raises FileChanged.

        If `version` is None, writes the current version. The HTTP store always does that.
        """

    def is_replaced(self, path: str, version: str) -> bool:
        """Whether the file exists with another version."""

    def remove(self, path: str, version: str, to: str | None = None) -> Removed:
        """Moves that version of the file to `to`, or deletes it. It overwrites nothing, and leaves any other version.

        If a call fails or is killed at any point, the same call finishes its work.
        """

    def finish_removal(self, path: str, version: str, to: str | None = None) -> None:
        """Clears up after a `remove` that was interrupted and won't be repeated. A file at `path` stays there."""

    def close(self) -> None: ...


class FileGone(FileChanged):
    """No other version has taken its place."""


def overwritten(path: str) -> FileChanged:
    return FileChanged(message=f"{shown(path)} has changed since it was found.")


def deleted(path: str) -> FileChanged:
    return FileGone(message=f"{shown(path)} no longer exists.")


def shown(path: str) -> str:
    """A path as it goes into a message."""
    text, half = printable(path), _SHOWN_LENGTH // 2
    return text if len(text) <= _SHOWN_LENGTH else f"{text[:half]}...{text[-half:]}"


def in_chunks(found: Iterable[list[Entry] | Gap]) -> Generator[list[Entry] | Gap, None, None]:
    """Splits a listing into chunks. The paths decide where chunks end, so a new file doesn't change later chunks."""
    chunk: list[Entry] = []
    for batch in found:
        if isinstance(batch, Gap):
            yield batch
            continue
        for entry in batch:
            chunk.append(entry)
            if not hash(entry[0]) & 511 or len(chunk) == CHUNK_ENTRIES:
                yield chunk
                chunk = []
    if chunk:
        yield chunk


def silence(*libraries: str) -> None:
    """Turns off these libraries' logs, which contain tokens and full URLs. Errors that matter are raised anyway."""
    for library in libraries:
        logging.getLogger(library).setLevel(logging.CRITICAL + 1)
