"""What the stores share for moving and deleting files."""

import posixpath
from collections.abc import Iterator
from hashlib import sha256

from onset.stores.base import StoreError, shown

WRITE_FAILED = "WriteFailed"
TEMPORARY_PREFIX = ".onset-removing-"
"""Listings leave out these names, so that a file doesn't fire while it is being moved."""

_BAD_PATH = "BadPath"
_MOST_SUFFIXES = 10_000


def check_paths(path: str, to: str | None = None) -> None:
    """Refuses a path that a server could take for another one."""
    for checked in (path, path if to is None else to):
        names = checked.split("/")
        if "." in names or ".." in names:
            raise StoreError(_BAD_PATH, f"The path {shown(checked)} has a '.' or '..' segment.")
        if names[0] or not names[-1] or "\0" in checked:
            raise StoreError(_BAD_PATH, f"'{shown(checked)}' is not the full path of a file.")
    if to is not None and "//" in to:
        raise StoreError(_BAD_PATH, f"The path {shown(to)} has an empty segment.")
    if to == path:
        raise StoreError(_BAD_PATH, f"{shown(path)} can't be moved onto itself.")


def removal_id(path: str, version: str) -> str:
    """The same in every attempt, so that a retry can find what an earlier attempt left."""
    return sha256(f"{path}\0{version}".encode(errors="surrogatepass")).hexdigest()[:32]


def with_suffixes(path: str) -> Iterator[str]:
    """x.csv.gz, x-1.csv.gz, x-2.csv.gz and so on. Raises StoreError after the last."""
    yield path
    directory, name = posixpath.split(path)
    stem, dot, extensions = name[1:].partition(".")  # A leading dot doesn't start an extension.
    for number in range(1, _MOST_SUFFIXES + 1):
        yield posixpath.join(directory, f"{name[0]}{stem}-{number}{dot}{extensions}")
    raise StoreError(WRITE_FAILED, f"{shown(path)} is taken, and so are its {_MOST_SUFFIXES:,} suffixes.")
