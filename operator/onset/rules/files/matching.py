"""Which files a source sees, and where a store has to look for them.

Entering a directory keeps the globs whose first segment matches its name, and removes that segment. The remaining globs
tell both whether a file matches and whether a directory is worth listing.
"""

import os.path
import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import unquote

from onset.api.problems import FieldError, Invalid
from onset.rules.files.automaton import Automaton, NameTest
from onset.rules.files.entry import SURELY_WITHIN_LIMITS, past_limits, without_query
from onset.rules.files.globs import (
    EXPANDED_LENGTH,
    EXPANSIONS,
    Glob,
    below,
    is_plain,
    meanings,
    read_ignore,
    read_path,
    refuse_url,
    shared_names,
    stem,
)
from onset.rules.files.path_regex import PathRegex
from onset.text import quoted

__all__ = ["DirectoryPlan", "Glob", "PathMatcher", "directory_plan"]

_REMEMBERED_DIRECTORIES = 64
_REMEMBERED_CHARACTERS = 8 * 1024
_BYTES_OF_ANY_MATCHER = 32 * 1024

_UNWRITABLE = re.compile("[\0\ud800-\udfff]")


class _DirectoryMatch(NamedTuple):
    """The state of the path's automaton inside one directory, and the test for its file names."""

    state: int
    accepts: NameTest


_NOWHERE = _DirectoryMatch(0, lambda name: None)


class PathMatcher:
    """Matches paths against a source's path, regex and ignore. Raises Invalid.

    A literal matcher, used for HTTP, matches one path exactly as it is written. No matcher takes a path that is past
    the limits. With `beside`, it matches those globs in the directories of the path's files, and not the path itself.
    """

    def __init__(
        self,
        path: str,
        regex: str | None,
        ignore: Sequence[str] | None,
        *,
        literal: bool = False,
        beside: Sequence[Glob] | None = None,
    ) -> None:
        problems: list[FieldError] = []

        def read(field: str, reader: Callable[[str], Any], text: str) -> Any:
            try:
                if _UNWRITABLE.search(text):
                    raise ValueError("contains a NUL or a character that isn't Unicode")
                return reader(text)
            except ValueError as error:
                problems.append(FieldError(field, f"{quoted(text)} {error}"))
                return []

        alternatives: list[Glob] = read("path", _read_address if literal else read_path, path)
        wanted = [glob for alternative in alternatives for glob in meanings(alternative)]
        if beside is not None and len(wanted) * len(beside) > EXPANSIONS:
            problems.append(FieldError("covers", f"with the path, it expands to more than {EXPANSIONS} globs"))
        elif beside is not None:
            wanted = [below(glob[:-1], rest) for glob in wanted for rest in beside]
        if not problems:
            self._wanted: Automaton = read("path", lambda _: Automaton(wanted, by_default=ignore is None), path)
        self._regex: PathRegex | None = read("regex", PathRegex, regex) if regex else None
        ignored: list[Glob] = []
        try:
            for index, text in enumerate(() if literal else ignore or ()):
                ignored += read(f"ignore[{index}]", read_ignore, text)
                _check_total(ignored)
            self._ignored = Automaton(ignored, by_default=False)
        except ValueError as error:
            problems.append(FieldError("ignore", str(error)))
        if problems:
            raise Invalid(*problems)

        self.path = path
        self.group_names = self._regex.group_names if self._regex else frozenset[str]()
        self._literal = literal
        self._directories: dict[str, _DirectoryMatch] = {}
        self._remembered = 0

        fixed = shared_names(alternative[:-1] for alternative in alternatives)
        self._spelled_out = len(shared_names(alternatives))
        self.root = "/" + "".join(f"{name}/" for name in fixed)
        """The directory before the glob's first wildcard, with a leading and a trailing slash."""
        self.listing_key: Hashable = ("address", path) if literal else _listing_key(self.root, alternatives, len(fixed))
        """Matchers of one Connection that have the same key can share a scan."""
        self.weight = _BYTES_OF_ANY_MATCHER + sum(
            part.weight for part in (self._wanted, self._ignored, self._regex) if part
        )
        """About how many bytes it can come to hold."""

    def matches(self, path: str) -> bool:
        if len(path) > SURELY_WITHIN_LIMITS and past_limits(path):
            return False
        if self._literal:
            if path != self.path:
                return False
        else:
            cut = path.rfind("/") + 1
            match = self._directories.get(path[:cut]) or self._enter(path[:cut])
            name = path[cut:]
            if not match.accepts(name) or name in {"", ".", ".."} or "\0" in path:
                return False
        return self._regex is None or self._regex.is_in(path)

    def groups(self, path: str) -> dict[str, str]:
        return self._regex.groups(path) if self._regex else {}

    def reaches(self, path: str) -> bool:
        """Whether `path` could be a matching file, or a directory that holds one. A Gap elsewhere can be ignored."""
        return self.matches(path) or bool(self._state_in(path.removesuffix("/") + "/"))

    def takes_files_in(self, directory: str) -> bool:
        """Whether a file with some name would match in `directory`, which ends in a slash. The regex isn't asked."""
        return self._wanted.file_test(self._state_in(directory)) is not None

    def globs_in(self, directory: str) -> frozenset[Glob]:
        """What is left to match inside `directory`, which ends in a slash."""
        return self._wanted.globs_at(self._state_in(directory))

    def _state_in(self, directory: str) -> int:
        return (self._directories.get(directory) or self._enter(directory)).state

    def _enter(self, directory: str) -> _DirectoryMatch:
        if len(self._directories) >= _REMEMBERED_DIRECTORIES or self._remembered > _REMEMBERED_CHARACTERS:
            self._directories, self._remembered = {}, 0
        self._remembered += len(directory)
        match = self._directories[directory] = self._descend(directory) if directory.startswith("/") else _NOWHERE
        return match

    def _descend(self, directory: str) -> _DirectoryMatch:
        wanted, ignored = self._wanted.start, self._ignored.start
        for depth, name in enumerate(directory.split("/")[1:-1]):
            wanted, _ = self._wanted.enter(wanted, name)
            if not wanted or name in (".", ".."):
                return _NOWHERE
            if ignored:
                ignored, is_ignored = self._ignored.enter(ignored, name)
                if is_ignored and depth >= self._spelled_out:
                    return _NOWHERE
        accepts, ignores = self._wanted.file_test(wanted), self._ignored.file_test(ignored)
        if accepts and ignores:
            return _DirectoryMatch(wanted, lambda name: accepts(name) and not ignores(name))
        return _DirectoryMatch(wanted, accepts or _NOWHERE.accepts)


@dataclass(frozen=True)
class DirectoryPlan:
    """What a set of matchers needs from one directory."""

    globs: frozenset[Glob]
    names: tuple[str, ...] | None
    """The only names that can match, sorted. None if a wildcard applies in this directory."""
    stem: str
    """The prefix that all matching names share."""
    fans_out: bool
    """Whether a wildcard stands for subdirectories."""


def directory_plan(matchers: Iterable[PathMatcher], directory: str) -> DirectoryPlan | None:
    """None when nothing in or under `directory`, which ends in a slash, can match."""
    globs = frozenset[Glob]().union(*(matcher.globs_in(directory) for matcher in matchers))
    return _directory_plan(globs) if globs else None


@lru_cache(maxsize=256)
def _directory_plan(globs: frozenset[Glob]) -> DirectoryPlan:
    heads = {glob[0] for glob in globs}
    stems = sorted({stem(head) for head in heads})
    return DirectoryPlan(
        globs,
        names=tuple(stems) if all(map(is_plain, heads)) else None,
        stem=os.path.commonprefix(stems),  # noqa: RUF071 (these are names, not paths)
        fans_out=any(len(glob) > 1 and not is_plain(glob[0]) for glob in globs),
    )


def _listing_key(root: str, alternatives: Sequence[Glob], fixed: int) -> Hashable:
    rests = frozenset(alternative[fixed:] for alternative in alternatives)
    # Sibling directories get separate scans, so that a slow or forbidden one doesn't delay the others.
    # We can only guess here whether a plain name is a directory, but a wrong guess costs only time.
    if any(is_plain(rest[0]) and (len(rest) > 1 or "." not in rest[0]) for rest in rests):
        return root, frozenset(rest[0] for rest in rests)
    return root, any(len(rest) > 1 for rest in rests)


def _read_address(text: str) -> list[Glob]:
    refuse_url(text)
    if {".", ".."} & {*text.split("/"), *unquote(without_query(text)).split("/")}:
        raise ValueError("has a '.' or '..' segment; write the full path below the Connection's url")
    return []


def _check_total(ignored: Sequence[Glob]) -> None:
    if len(ignored) > EXPANSIONS:
        raise ValueError(f"expands to more than {EXPANSIONS} globs in all")
    if sum(len("/".join(glob)) for glob in ignored) > EXPANDED_LENGTH:
        raise ValueError(f"expands to more than {EXPANDED_LENGTH} characters in all")
