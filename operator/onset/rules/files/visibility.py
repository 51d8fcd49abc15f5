"""What a listing couldn't read, and so which of the missing files may still exist.

A seen file is stored as a digest, so its path is unknown while it is absent. A file that may be under an unreadable
directory is therefore kept as hidden. When it is listed again, its path tells whether it was hidden or really gone.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from hashlib import blake2b

from onset.api.report import SourceState
from onset.text import printable

_DIGEST_BYTES = 6


@dataclass(frozen=True)
class Visibility:
    missing: bool = False
    """The source's own directory, or its HTTP resource, doesn't exist."""
    unreadable: frozenset[str] = frozenset()
    """Digests of the unreadable directories that may hold seen files."""
    newly_unreadable: bool = False
    """One of those directories was readable in the previous listing."""


def last_visibility(state: SourceState) -> Visibility:
    return Visibility(unreadable=frozenset(state.unreadable or ()), newly_unreadable=bool(state.newly_unreadable))


def visibility_of(state: SourceState, unreadable: Sequence[str], *, missing: bool) -> Visibility:
    """For a listing that couldn't read these paths. "/" stands for too many to name."""
    before = last_visibility(state).unreadable
    # A directory that has never been readable, such as lost+found, holds no seen file.
    never_read = tuple(directory for directory in state.unlisted if directory != "/")
    hiding = [path for path in unreadable if is_under(path, before) or not f"{path}/".startswith(never_read)]
    any_may_be_new = "/" in hiding or is_under("/", before)
    newly_unreadable = any(any_may_be_new or not is_under(path, before) for path in hiding)
    return Visibility(missing, frozenset(map(_digest, hiding)), newly_unreadable)


def is_under(path: str, digests: Collection[str]) -> bool:
    """Whether the path, or a directory above it, has one of these digests."""
    return bool(digests) and any(digest in digests for digest in digests_along(path))


def digests_along(path: str) -> Iterator[str]:
    """The digests of the directories above the path, and then its own."""
    first, *names = printable(path).encode().split(b"/")  # Stores report unreadable paths in this form.
    so_far = blake2b(first, digest_size=_DIGEST_BYTES)
    yield so_far.hexdigest()
    for name in names:
        before = so_far.hexdigest() if not name else None  # A digest leaves out one slash at the end.
        so_far.update(b"/" + name)
        yield before or so_far.hexdigest()


def _digest(path: str) -> str:
    return blake2b(path.removesuffix("/").encode(), digest_size=_DIGEST_BYTES).hexdigest()
