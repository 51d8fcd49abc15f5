"""Listing a tree of directories, on a volume or over SFTP."""

import errno
from collections import deque
from collections.abc import Iterator, Sequence
from stat import S_ISDIR, S_ISREG
from typing import NamedTuple, Protocol

from onset.api.reasons import Reason
from onset.rules.files.entry import Entry
from onset.rules.files.matching import DirectoryPlan, Glob, PathMatcher, directory_plan
from onset.stores.base import Gap, GapKind, StoreError, shown
from onset.text import printable

DEPTH = 100
"""Some servers show a symlink as a directory, so a symlink loop looks like an endless tree."""

ABSENT = (FileNotFoundError, NotADirectoryError)


class Stat(NamedTuple):
    mode: int
    size: int
    modified_ns: int | None

    def entry(self, path: str) -> Entry:
        return Entry(path, self.size, self.modified_ns)

    def differs_from(self, other: "Stat") -> bool:
        return (self.size, self.modified_ns) != (other.size, other.modified_ns)


class Batch(NamedTuple):
    """Part of one directory."""

    files: list[Entry]
    directories: list[str]
    unclear: list[str]
    """The names of symlinks, and of other entries that need a separate check."""


class Outside(OSError):
    """A symlink leads out of the tree."""


class Tree(Protocol):
    """An OSError affects only one path. A StoreError ends the listing. A directory's path ends in a slash."""

    most_probes: float
    """For up to this many known names, a stat of each is cheaper than listing their directory."""

    def read(self, directory: str) -> Iterator[Batch]:
        """Raises OSError only before its first Batch."""

    def stat(self, path: str) -> Stat:
        """Follows symlinks."""

    def resolve(self, path: str) -> str:
        """The path without symlinks."""

    def hint(self, missing: str) -> str:
        """Advice about a common mistake that could explain the missing directory, or "" if there is none."""


def is_utf8(name: str) -> bool:
    try:
        name.encode()
    except UnicodeEncodeError:
        return False
    return True


def unreadable(path: str, error: OSError) -> StoreError:
    reason = Reason.ACCESS_DENIED if isinstance(error, PermissionError | Outside) else Reason.READ_FAILED
    return StoreError(reason, f"{shown(path)} can't be read: {error.strerror}.")


class _Directory(NamedTuple):
    path: str
    real: str


class Walk:
    """One listing. Symlinked directories come last, so that files are found under their real names where possible."""

    def __init__(self, tree: Tree, matchers: Sequence[PathMatcher]) -> None:
        self._tree = tree
        self._matchers = matchers
        self._root = matchers[0].root
        self._ahead: list[_Directory] = []
        self._linked: deque[_Directory] = deque()
        self._searched_for: dict[str, frozenset[Glob]] = {}

    def __iter__(self) -> Iterator[list[Entry] | Gap]:
        try:
            if not S_ISDIR(self._tree.stat(self._root).mode):
                raise NotADirectoryError
            self._ahead.append(_Directory(self._root, self._real(self._root)))
        except ABSENT:
            message = f"The directory {shown(self._root)} doesn't exist. {self._tree.hint(self._root)}"
            yield _gap(GapKind.MISSING, self._root, message.strip())
        except OSError as error:
            raise unreadable(self._root, error) from error
        while self._ahead or self._linked:
            yield from self._visit(self._ahead.pop() if self._ahead else self._linked.popleft())

    def _visit(self, directory: _Directory) -> Iterator[list[Entry] | Gap]:
        wanted = directory_plan(self._matchers, directory.path)
        before = self._searched_for.get(directory.real)
        if not wanted or (before and wanted.globs <= before):
            return
        self._searched_for[directory.real] = before | wanted.globs if before else wanted.globs
        if directory.path.count("/") > DEPTH:
            message = f"{shown(directory.path)} is more than {DEPTH} directories deep."
            yield _gap(GapKind.UNREADABLE, directory.path, message)
            return
        try:
            yield from self._search(directory, wanted)
        except OSError as error:
            if directory.path == self._root:
                raise unreadable(directory.path, error) from error
            if not isinstance(error, ABSENT):
                yield _gap(GapKind.UNREADABLE, directory.path, unreadable(directory.path, error).message)

    def _search(self, directory: _Directory, wanted: DirectoryPlan) -> Iterator[list[Entry] | Gap]:
        # Asking by name also works where the account may pass through a directory but not list it.
        if wanted.names is not None and len(wanted.names) <= self._tree.most_probes:
            for name in filter(None, wanted.names):
                yield from self._examine(directory, name, listed=False)
            return
        descends = any(len(glob) > 1 for glob in wanted.globs)
        for batch in self._tree.read(directory.path):
            yield batch.files
            if descends:
                self._ahead += (_Directory(f"{directory.path}{n}/", f"{directory.real}{n}/") for n in batch.directories)
            for name in batch.unclear:
                path = directory.path + name
                if not is_utf8(name):
                    yield _gap(GapKind.PASSED_OVER, path, f"The name of {shown(path)} is not UTF-8.")
                elif any(matcher.reaches(path) for matcher in self._matchers):
                    yield from self._examine(directory, name, listed=True)

    def _examine(self, parent: _Directory, name: str, *, listed: bool) -> Iterator[list[Entry] | Gap]:
        path = parent.path + name
        try:
            stat = self._tree.stat(path)
            if S_ISREG(stat.mode):
                yield [stat.entry(path)]
            elif S_ISDIR(stat.mode):
                directory = _Directory(path + "/", self._real(path))
                if directory.real == f"{parent.real}{name}/":
                    self._ahead.append(directory)
                elif listed and parent.real.startswith(directory.real):
                    yield _skipped_link(path, "makes a loop")
                else:
                    self._linked.append(directory)
        except Outside:
            yield _skipped_link(path, "leads out of the volume")
        except ABSENT:
            if listed:
                yield _skipped_link(path, "leads nowhere")
        except OSError as error:
            if error.errno == errno.ELOOP:
                yield _skipped_link(path, "makes a loop")
            else:
                yield _gap(GapKind.UNREADABLE, path, unreadable(path, error).message)

    def _real(self, path: str) -> str:
        return self._tree.resolve(path).rstrip("/") + "/"


def _skipped_link(path: str, problem: str) -> Gap:
    return _gap(GapKind.PASSED_OVER, path, f"The symlink {shown(path)} {problem}.")


def _gap(kind: GapKind, path: str, message: str) -> Gap:
    return Gap(kind, printable(path.removesuffix("/") or "/"), message)
