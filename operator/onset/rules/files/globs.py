"""Reading a source's path or ignore into globs. A glob is a tuple of path segments, with the braces expanded."""

import re
from collections.abc import Iterable

import bracex

EXPANSIONS = 1000
EXPANDED_LENGTH = 64 * 1024
_BRACE_DEPTH = 8

_URL = re.compile(r"/?[A-Za-z][-+.A-Za-z0-9]+://")
# An escaped character, a whole [set], or any other character.
_TOKEN = re.compile(r"\\[^/]|\[[!^]?+\]?+(?:\[:[a-z]+:\]|\\[^/]|[^\]/])*+\]|.", re.DOTALL)
_BEFORE_A_WILDCARD = re.compile(r"(?:[^*?\[\\]+|\\.?)*", re.DOTALL)
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_NOT_A_WORD = re.compile(r"[^\w/]")
_HERE = {".", r"\."}
_PARENT = {first + second for first in _HERE for second in _HERE}

Glob = tuple[str, ...]


def stem(segment: str) -> str:
    """The unescaped text before the first wildcard."""
    text = _before_a_wildcard(segment)
    return "".join(_ESCAPE.split(text)) if "\\" in text else text


def escaped(text: str) -> str:
    """The glob that matches only this text."""
    return _NOT_A_WORD.sub(r"\\\g<0>", text)


def is_plain(segment: str) -> bool:
    return _before_a_wildcard(segment) == segment


def _before_a_wildcard(segment: str) -> str:
    found = _BEFORE_A_WILDCARD.match(segment)
    return found[0] if found else ""


def shared_names(globs: Iterable[Glob]) -> list[str]:
    names = []
    for segment, *others in zip(*globs, strict=False):
        if not is_plain(segment) or any(other != segment for other in others):
            break
        names.append(stem(segment))
    return names


def below(directory: Glob, rest: Glob) -> Glob:
    """Matching expects no `**` right after another."""
    return directory + (rest[1:] if directory[-1:] == rest[:1] == ("**",) else rest)


def meanings(glob: Glob) -> list[Glob]:
    """A path without a wildcard can name either a file or a directory, so it gets a glob for each."""
    return [glob, (*glob, "*")] if all(map(is_plain, glob)) else [glob]


def read_path(text: str) -> list[Glob]:
    refuse_url(text)
    globs = [_segments(alternative.removeprefix("/")) for alternative in _expand(text)]
    return [_ending_in_a_name((*glob[:-1], glob[-1] or "*")) for glob in globs]


def read_ignore(text: str) -> list[Glob]:
    """An empty last segment marks a glob that matches only directories."""
    if not text.strip("/."):
        raise ValueError("names nothing to ignore")
    anchored = (glob[1:] if glob.startswith("/") else f"**/{glob}" for glob in _expand(text) if glob.strip("/"))
    globs = map(_segments, anchored)
    return [(*glob[:-1], "*", "") if glob[-2:] == ("**", "") else _ending_in_a_name(glob) for glob in globs]


def refuse_url(text: str) -> None:
    if _URL.match(text):
        raise ValueError("is a URL; the Connection says where to look, so give only the path within it")


def _ending_in_a_name(glob: Glob) -> Glob:
    return (*glob, "*") if glob[-1] == "**" else glob


def _segments(text: str) -> Glob:
    segments: list[str] = []
    for segment in (text + "/" if text.rpartition("/")[2] == "." else text).split("/"):
        if segment in _PARENT:
            raise ValueError("has a '..' segment; write the full path from the Connection's root")
        if segment not in _HERE and not (segment == "**" and segments[-1:] == ["**"]):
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
    if "{" not in guarded:
        return [guarded]
    try:
        alternatives = bracex.expand(guarded, keep_escapes=True, limit=EXPANSIONS) or [""]
    except bracex.ExpansionLimitException:
        raise ValueError(f"expands to more than {EXPANSIONS} globs; use * or [0-9] in place of some braces") from None
    if sum(map(len, alternatives)) > EXPANDED_LENGTH:
        raise ValueError(f"expands to more than {EXPANDED_LENGTH} characters; use * in place of some braces")
    return alternatives
