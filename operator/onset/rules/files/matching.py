"""Which files a source sees, and where a store has to look for them.

A glob is stored as a tuple of path segments. Entering a directory keeps the globs whose first segment matches its name,
and removes that segment. The remaining globs tell both whether a file matches and whether a directory is worth listing.
"""

import os.path
import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import unquote

import bracex
import re2
from wcmatch import fnmatch

from onset.api.problems import FieldError, Invalid
from onset.rules.files import default_ignores
from onset.rules.files.entry import without_query
from onset.text import quoted

EXPANSIONS = 1000
_EXPANDED_LENGTH = 64 * 1024
_BRACE_DEPTH = 8
_REMEMBERED_DIRECTORIES = 64

_URL = re.compile(r"/?[A-Za-z][-+.A-Za-z0-9]+://")
_UNWRITABLE = re.compile("[\0\ud800-\udfff]")
# An escaped character, a whole [set], or any other character.
_TOKEN = re.compile(r"\\[^/]|\[[!^]?+\]?+(?:\[:[a-z]+:\]|\\[^/]|[^\]/])*+\]|.", re.DOTALL)

Glob = tuple[str, ...]


class _DirectoryMatch(NamedTuple):
    """The globs that remain inside one directory, and the test for its file names."""

    globs: frozenset[Glob]
    accepts: Callable[[str], object]


_NOWHERE = _DirectoryMatch(frozenset(), lambda name: None)


class PathMatcher:
    """Matches paths against a source's path, regex and ignore. Raises Invalid.

    A literal matcher, used for HTTP, matches one path exactly as it is written.
    """

    def __init__(self, path: str, regex: str | None, ignore: Sequence[str] | None, *, literal: bool = False) -> None:
        problems: list[FieldError] = []

        def read(field: str, reader: Callable[[str], Any], text: str) -> Any:
            try:
                if _UNWRITABLE.search(text):
                    raise ValueError("contains a NUL or a character that isn't Unicode")
                return reader(text)
            except ValueError as error:
                problems.append(FieldError(field, f"{quoted(text)} {error}"))
                return []

        alternatives: list[Glob] = read("path", _read_address if literal else _read_path, path)
        self._regex = read("regex", _read_regex, regex) if regex else None
        ignored = [] if literal else [read(f"ignore[{n}]", _read_ignore, text) for n, text in enumerate(ignore or ())]
        if sum(map(len, ignored)) > EXPANSIONS:
            problems.append(FieldError("ignore", f"expands to more than {EXPANSIONS} globs in all"))
        if problems:
            raise Invalid(*problems)

        self.path = path
        self.group_names: frozenset[str] = frozenset(self._regex.groupindex if self._regex else ())
        self._literal = literal
        self._by_default = ignore is None
        self._globs = _spread(glob for alternative in alternatives for glob in _meanings(alternative))
        self._ignored = _spread(glob for globs in ignored for glob in globs)
        self._directories: dict[str, _DirectoryMatch] = {}

        fixed = _shared_names(alternative[:-1] for alternative in alternatives)
        self._spelled_out = len(_shared_names(alternatives))
        self.root = "/" + "".join(f"{name}/" for name in fixed)
        """The directory before the glob's first wildcard, with a leading and a trailing slash."""
        self.listing_key: Hashable = ("address", path) if literal else _listing_key(self.root, alternatives, len(fixed))
        """Matchers of one Connection that have the same key can share a scan."""

    def matches(self, path: str) -> bool:
        if self._literal:
            if path != self.path:
                return False
        else:
            cut = path.rfind("/") + 1
            match = self._directories.get(path[:cut]) or self._enter(path[:cut])
            if not match.accepts(path[cut:]) or "\0" in path:
                return False
        return self._regex is None or self._search(path) is not None

    def groups(self, path: str) -> dict[str, str]:
        found = self._search(path) if self.group_names else None
        return {name: text for name, text in found.groupdict().items() if text is not None} if found else {}

    def reaches(self, path: str) -> bool:
        """Whether `path` could be a matching file, or a directory that holds one. A Gap elsewhere can be ignored."""
        return self.matches(path) or bool(self.globs_in(path.removesuffix("/") + "/"))

    def globs_in(self, directory: str) -> frozenset[Glob]:
        """What is left to match inside `directory`, which ends in a slash."""
        return (self._directories.get(directory) or self._enter(directory)).globs

    def _search(self, path: str) -> Any:
        try:
            return self._regex.search(path) if self._regex else None
        except UnicodeError:
            return None

    def _enter(self, directory: str) -> _DirectoryMatch:
        if len(self._directories) >= _REMEMBERED_DIRECTORIES:
            self._directories.clear()
        match = self._directories[directory] = self._descend(directory) if directory.startswith("/") else _NOWHERE
        return match

    def _descend(self, directory: str) -> _DirectoryMatch:
        globs, ignored = self._globs, self._ignored
        for depth, name in enumerate(directory.split("/")[1:-1]):
            globs = _step(globs, name, self._by_default)
            if not globs or name in (".", ".."):
                return _NOWHERE
            if depth >= self._spelled_out and _ignores_directory(ignored, name):
                return _NOWHERE
            ignored = _step(ignored, name, False)
        return _DirectoryMatch(globs, _file_test(globs, ignored, self._by_default))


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
    stems = sorted({_stem(head) for head in heads})
    return DirectoryPlan(
        globs,
        names=tuple(stems) if all(map(_is_plain, heads)) else None,
        stem=os.path.commonprefix(stems),  # noqa: RUF071 (these are names, not paths)
        fans_out=any(len(glob) > 1 and not _is_plain(glob[0]) for glob in globs),
    )


def _listing_key(root: str, alternatives: Sequence[Glob], fixed: int) -> Hashable:
    rests = frozenset(alternative[fixed:] for alternative in alternatives)
    # Sibling directories get separate scans, so that a slow or forbidden one doesn't delay the others.
    # We can only guess here whether a plain name is a directory, but a wrong guess costs only time.
    if any(_is_plain(rest[0]) and (len(rest) > 1 or "." not in rest[0]) for rest in rests):
        return root, frozenset(rest[0] for rest in rests)
    return root, any(len(rest) > 1 for rest in rests)


def _spread(globs: Iterable[Glob]) -> frozenset[Glob]:
    """The globs, and what each becomes when a leading ** stands for no directory at all."""
    given = frozenset(globs)
    return given | {glob[1:] for glob in given if glob[0] == "**"}


@lru_cache(maxsize=1024)
def _step(globs: frozenset[Glob], name: str, by_default: bool) -> frozenset[Glob]:
    fitting = (glob for glob in globs if len(glob) > 1 and _directory_test(glob[0], by_default)(name))
    return _spread(glob if glob[0] == "**" else glob[1:] for glob in fitting if glob[1:] != ("",))


def _ignores_directory(ignored: frozenset[Glob], name: str) -> bool:
    return any(glob[1:] in ((), ("",)) and _directory_test(glob[0], False)(name) for glob in ignored)


@lru_cache(maxsize=4096)
def _directory_test(segment: str, by_default: bool) -> Callable[[str], object]:
    if _is_plain(segment):
        return _stem(segment).__eq__
    expression = "" if segment == "**" else "(?=.)" + _expression(segment)
    if by_default:
        expression = default_ignores.lookaheads(segment, is_directory=True) + expression
    return re.compile(expression, re.DOTALL).match


@lru_cache(maxsize=4096)
def _file_test(globs: frozenset[Glob], ignored: frozenset[Glob], by_default: bool) -> Callable[[str], object]:
    wanted = [(_default_ignores(g[0]) if by_default else "") + _expression(g[0]) for g in globs if len(g) == 1]
    unwanted = [r"\.{0,2}\Z", *(_expression(glob[0]) for glob in ignored if len(glob) == 1)]
    return re.compile(f"(?!{'|'.join(unwanted)})(?:{'|'.join(wanted) or '(?!)'})", re.DOTALL).match


def _default_ignores(segment: str) -> str:
    return "" if _is_plain(segment) else default_ignores.lookaheads(segment, is_directory=False)


def _expression(segment: str) -> str:
    if _is_plain(segment):
        return re.escape(_stem(segment)) + r"\Z"
    (expression,), _ = fnmatch.translate(segment, flags=fnmatch.DOTMATCH | fnmatch.FORCEUNIX)
    return str(expression)


@lru_cache(maxsize=4096)
def _fixed_part(segment: str) -> tuple[str, bool]:
    """The unescaped text before the first wildcard, and whether that is the whole segment."""
    text = ""
    for token in _TOKEN.findall(segment):
        if token[0] in "*?[":
            return text, False
        text += token[-1]
    return text, True


def _stem(segment: str) -> str:
    return _fixed_part(segment)[0]


def _is_plain(segment: str) -> bool:
    return _fixed_part(segment)[1]


def _shared_names(globs: Iterable[Glob]) -> list[str]:
    names = []
    for segment, *others in zip(*globs, strict=False):
        if not _is_plain(segment) or any(other != segment for other in others):
            break
        names.append(_stem(segment))
    return names


def _meanings(glob: Glob) -> list[Glob]:
    """A path without a wildcard can name either a file or a directory, so it gets a glob for each."""
    return [glob, (*glob, "*")] if all(map(_is_plain, glob)) else [glob]


def _read_path(text: str) -> list[Glob]:
    _refuse_url(text)
    globs = [_segments(alternative.removeprefix("/")) for alternative in _expand(text)]
    return [_ending_in_a_name((*glob[:-1], glob[-1] or "*")) for glob in globs]


def _read_ignore(text: str) -> list[Glob]:
    """An empty last segment marks a glob that matches only directories."""
    if not text.strip("/."):
        raise ValueError("names nothing to ignore")
    anchored = (glob[1:] if glob.startswith("/") else f"**/{glob}" for glob in _expand(text) if glob.strip("/"))
    globs = map(_segments, anchored)
    return [(*glob[:-1], "*", "") if glob[-2:] == ("**", "") else _ending_in_a_name(glob) for glob in globs]


def _read_address(text: str) -> list[Glob]:
    _refuse_url(text)
    if {".", ".."} & {*text.split("/"), *unquote(without_query(text)).split("/")}:
        raise ValueError("has a '.' or '..' segment; write the full path below the Connection's url")
    return []


def _read_regex(text: str) -> Any:
    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(text, options)
    except re2.error as error:
        (cause,) = error.args
        cause = cause.decode(errors="replace") if isinstance(cause, bytes) else cause
        hint = "; RE2 has no lookaround or backreferences" if re.search(r"\(\?<?[=!]|\\[1-9]", text) else ""
        raise ValueError(f"is not an RE2 expression: {cause.partition(':')[0]}{hint}") from None


def _refuse_url(text: str) -> None:
    if _URL.match(text):
        raise ValueError("is a URL; the Connection says where to look, so give only the path within it")


def _ending_in_a_name(glob: Glob) -> Glob:
    return (*glob, "*") if glob[-1] == "**" else glob


def _segments(text: str) -> Glob:
    segments: list[str] = []
    for segment in (text + "/" if text.rpartition("/")[2] == "." else text).split("/"):
        if _fixed_part(segment) == ("..", True):
            raise ValueError("has a '..' segment; write the full path from the Connection's root")
        if _fixed_part(segment) != (".", True) and not (segment == "**" and segments[-1:] == ["**"]):
            segments.append(segment)
    return tuple(segments) or ("",)


def _expand(text: str) -> list[str]:
    guarded, depth = "", 0
    for token in _TOKEN.findall(text):
        if token == "[":
            raise ValueError(r"has a [ that is never closed; write \[ for the character itself")
        if token == "\\":
            raise ValueError(r"has a backslash that escapes nothing; directories are separated by /")
        depth = max(0, depth + (token == "{") - (token == "}"))
        if depth > _BRACE_DEPTH:
            raise ValueError(f"nests braces more than {_BRACE_DEPTH} deep")
        # bracex follows the shell, which expands braces inside a [set] and leaves ${...} alone.
        guarded += re.sub(r"(\\.)|[{},$]", lambda m: m[1] or "\\" + m[0], token) if token[0] in "[$" else token
    if depth:
        raise ValueError(r"has a { that is never closed; write \{ for the character itself")
    try:
        alternatives = bracex.expand(guarded, keep_escapes=True, limit=EXPANSIONS) or [""]
    except bracex.ExpansionLimitException:
        raise ValueError(f"expands to more than {EXPANSIONS} globs; use * or [0-9] in place of some braces") from None
    if sum(map(len, alternatives)) > _EXPANDED_LENGTH:
        raise ValueError(f"expands to more than {_EXPANDED_LENGTH} characters; use * in place of some braces")
    return alternatives
