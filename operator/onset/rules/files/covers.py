"""From a source's `covers` to globs below a marker's directory."""

import re
from collections.abc import Iterator, Mapping, Sequence

from onset.api.problems import FieldError, Invalid
from onset.rules.files.globs import Glob, escaped, read_path
from onset.rules.files.wildcards import sets_in
from onset.text import quoted

# Reading a glob escapes its dollar signs. Values are put in after that, so that their braces are never expanded.
_PLACEHOLDER = re.compile(r"\\\$\((\w+)\)")


def read_covers(covers: Sequence[str]) -> list[Glob]:
    """With their placeholders. Raises Invalid."""
    globs, problems = [], []
    for index, text in enumerate(covers):
        try:
            globs += _read(text)
        except ValueError as error:
            problems.append(FieldError(f"covers[{index}]", f"{quoted(text)} {error}"))
    if problems:
        raise Invalid(*problems)
    return globs


def _read(text: str) -> list[Glob]:
    if not text or text.startswith(("/", "~/")):
        raise ValueError("must be relative to the marker's directory, such as *.csv")
    if ".." in text.split("/"):
        raise ValueError("leaves the marker's directory")
    globs = read_path(text)
    if any(_PLACEHOLDER.search(token) for glob in globs for token in sets_in(glob)):
        raise ValueError("has a $(NAME) inside [ ]")
    return globs


def for_any_marker(covers: Sequence[str]) -> list[Glob]:
    return [tuple(map(_with_wildcards, glob)) for glob in read_covers(covers)]


def _with_wildcards(segment: str) -> str:
    return _within_one_name(segment, _PLACEHOLDER.sub("*", segment))


def _within_one_name(segment: str, filled: str) -> str:
    """Two stars that meet only after the placeholders are filled in don't stand for subdirectories."""
    return "*" if filled == "**" and segment != "**" else filled


def for_marker(globs: Sequence[Glob], values: Mapping[str, str]) -> Iterator[Glob]:
    """A glob is left out if a value is missing, or would lead to another directory."""
    for glob in globs:
        names = [name for segment in glob for name in _PLACEHOLDER.findall(segment)]
        if all(name in values and "/" not in values[name] for name in names):
            filled = tuple(_with_values(segment, values) for segment in glob)
            if {"", escaped("."), escaped("..")}.isdisjoint(filled):
                yield filled


def _with_values(segment: str, values: Mapping[str, str]) -> str:
    return _within_one_name(segment, _PLACEHOLDER.sub(lambda found: escaped(values[found[1]]), segment))
