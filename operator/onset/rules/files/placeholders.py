"""$(NAME) in `covers` and `moveTo`: a regex group, or the stem or name of the file that fired."""

import posixpath
import re
from collections.abc import Collection, Iterator, Mapping

from onset.text import did_you_mean, listed, quoted

PLACEHOLDER = re.compile(r"\$\((\w+)\)")

_OF_ANY_FILE = ("stem", "name")
_LOOKALIKE = re.compile(r"\$\((?!\w+\))[^)]*\)?|\$\{[^}]*\}|\{\{[^}]*\}\}")


def values_of(path: str, groups: Mapping[str, str]) -> dict[str, str]:
    name = posixpath.basename(path)
    return {"stem": posixpath.splitext(name)[0], "name": name, **groups}


def mistakes(text: str, groups: Collection[str]) -> Iterator[str]:
    known = [*sorted(groups), *_OF_ANY_FILE]
    if unknown := [name for name in PLACEHOLDER.findall(text) if name not in known]:
        advice = did_you_mean(unknown[0], known) or f"; use {listed(known, 'or')}"
        yield f"{quoted(unknown[0])} is not a group of the source's regex{advice}"
    elif lookalike := _LOOKALIKE.search(text):
        yield f"{quoted(lookalike[0])} would not be replaced; write $(NAME)"
