"""Undoing the expansion of braces, so that what the alternatives share is matched only once."""

from collections import defaultdict
from collections.abc import Collection, Hashable
from typing import TypeVar

Item = TypeVar("Item", bound=Hashable)

# Each column takes a pass over all rows. The braces of a real glob make fewer than this many differ.
_MERGED_COLUMNS = 16


def products(rows: Collection[tuple[Item, ...]]) -> list[tuple[frozenset[Item], ...]]:
    """Writes rows of one length as fewer rows of choices: ax, ay, bx and by become {a,b}{x,y}."""
    columns = [frozenset(column) for column in zip(*rows, strict=True)]
    differing = [index for index, column in enumerate(columns) if len(column) > 1]
    alone = {item: frozenset([item]) for index in differing for item in columns[index]}
    merged = [tuple([alone[row[index]] for index in differing]) for row in rows]
    for at in range(len(differing))[: -_MERGED_COLUMNS - 1 : -1]:
        choices = defaultdict(list)
        for row in merged:
            choices[row[:at], row[at + 1 :]].append(row[at])
        merged = [(*before, frozenset().union(*items), *after) for (before, after), items in choices.items()]
    whole = []
    for row in merged:
        for index, choice in zip(differing, row, strict=True):
            columns[index] = choice
        whole.append(tuple(columns))
    return whole
