"""From the segments of globs to a regex for one name, which never backtracks over a star.

Stars cut a segment into pieces of fixed length. The first piece is at the start of the name, and the last at its end.
Each piece between them is searched for once, because its earliest place is always the best.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import NamedTuple

from wcmatch import fnmatch

from onset.rules.files.products import products

_CLASSES = "alnum|alpha|ascii|blank|cntrl|digit|graph|lower|print|punct|space|upper|word|xdigit"
# An escaped character, a whole [set], a run of stars, or any other character.
_TOKEN = re.compile(rf"\\.|\[[!^]?+\]?+(?:\[:(?:{_CLASSES}):\]|\\.|[^\]])*+\]|\*+|.", re.DOTALL)

_Piece = tuple[str, ...]


class Expression(NamedTuple):
    regex: str
    comparisons: int
    """At most how many it makes for each character of a name."""


def expression_of(segments: Iterable[str]) -> Expression:
    """For the names that match any of the segments."""
    by_lengths = defaultdict(list)
    for pieces in map(_pieces, sorted(segments)):
        by_lengths[tuple(map(len, pieces))].append(pieces)
    parts = [_of_pieces(choices) for rows in by_lengths.values() for choices in products(rows)]
    return Expression("|".join(part.regex for part in parts), sum(part.comparisons for part in parts))


def sets_in(segments: Iterable[str]) -> set[str]:
    return {token for segment in segments if "[" in segment for token in _TOKEN.findall(segment) if token[0] == "["}


def _pieces(segment: str) -> tuple[_Piece, ...]:
    pieces: list[list[str]] = [[]]
    for token in _TOKEN.findall(segment):
        if token[0] == "*":
            pieces.append([])
        else:
            pieces[-1].append(token)
    return tuple(map(tuple, pieces))


def _of_pieces(choices: tuple[frozenset[_Piece], ...]) -> Expression:
    first, *others = map(_any_piece, choices)
    if not others:
        return Expression(rf"{first.regex}\Z", 0)
    *between, last = others
    searches = "".join(f"(?>.*?{piece.regex})" for piece in between)
    length = len(min(choices[-1]))
    ending = f".{{{length},}}+(?<={last.regex})" if length else ""
    return Expression(first.regex + searches + ending, max((piece.comparisons for piece in between), default=0))


def _any_piece(pieces: Collection[_Piece]) -> Expression:
    """The pieces have one length, so it doesn't matter which of them matches."""
    if len(pieces) == 1:
        (piece,) = pieces
        return Expression("".join(map(_token, piece)), len(piece))
    rows = products(sorted(pieces))
    if len(rows) == 1:
        return Expression(_row(rows[0]), _comparisons(rows[0]))
    differing = [index for index, column in enumerate(zip(*rows, strict=True)) if len(set(column)) > 1]
    start, end = differing[0], differing[-1] + 1
    before, after, middles = rows[0][:start], rows[0][end:], [row[start:end] for row in rows]
    regex = f"{_row(before)}(?>{'|'.join(map(_row, middles))}){_row(after)}"
    return Expression(regex, sum(map(_comparisons, [before, *middles, after])))


def _row(row: Iterable[frozenset[str]]) -> str:
    return "".join(map(_any_token, row))


def _comparisons(row: Iterable[frozenset[str]]) -> int:
    """Plain characters become one set, and any other choice is tried in turn."""
    return sum(len(tokens) if len(tokens) > 1 and any(token[0] in "?[" for token in tokens) else 1 for tokens in row)


def _any_token(tokens: frozenset[str]) -> str:
    return _token(*tokens) if len(tokens) == 1 else f"(?>{'|'.join(sorted(map(_token, tokens)))})"


@lru_cache(maxsize=1024)
def _token(token: str) -> str:
    if token[0] == "[" and len(token) > 1:
        (regex,), _ = fnmatch.translate(token, flags=fnmatch.DOTMATCH | fnmatch.FORCEUNIX)
        regex = regex.removeprefix("^").removesuffix(r"\Z")
        return r"[^\s\S]" if regex == "(?s:(?!))" else regex  # An empty set must still count as one character.
    return "." if token == "?" else re.escape(token[-1])
