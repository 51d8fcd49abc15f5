"""Printing. Names and messages come from users and servers, so they are never treated as markup or escape sequences."""

import json
import os
import re
import shutil
import sys
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import typer

from onset.text import printable

Format = Literal["json", "yaml"]

_GUTTER = 3


def say(line: str = "", colour: str | None = None) -> None:
    is_plain = colour is None or os.environ.get("NO_COLOR")
    typer.echo(printable(line) if is_plain else typer.style(printable(line), fg=colour))


def remark(line: str) -> None:
    """Prints to standard error, so that a pipe gets only the result."""
    typer.echo(printable(line), err=True)


def paragraph(text: str, indent: str = "", colour: str | None = None) -> None:
    """Prints text wrapped in a terminal, and on one line in a pipe."""
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    wrapper = textwrap.TextWrapper(width, indent, indent + "  ", break_long_words=False, break_on_hyphens=False)
    # A command between backticks stays on one line, so that it can be pasted.
    glued = re.sub("`[^`]+`", lambda command: command[0].replace(" ", "\0"), printable(text))
    for line in wrapper.wrap(glued):
        say(line.replace("\0", " "), colour)


def print_data(data: Any, format: Format) -> None:
    if format == "json":
        typer.echo(json.dumps(data, indent=2))
    else:
        print_documents([data])


def print_documents(documents: Sequence[Any]) -> None:
    from onset.cli.manifests.yaml_writer import to_yaml

    typer.echo(to_yaml(documents), nl=False)


def print_objects(objects: Sequence[Any], format: Format) -> None:
    """Prints a single object by itself, and any other number of objects as a List, as kubectl does."""
    print_data(objects[0] if len(objects) == 1 else as_list(objects), format)


def as_list(objects: Sequence[Any]) -> dict[str, Any]:
    return {"apiVersion": "v1", "kind": "List", "items": list(objects)}


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]], colours: Mapping[str, str] | None = None) -> None:
    """`colours` maps the text of a cell to its colour."""
    cells = [[printable(cell) or "-" for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    if sys.stdout.isatty():
        _print_fitted(cells, widths, colours or {})
        return
    for row in cells:
        say((" " * _GUTTER).join(map(str.ljust, row, widths)).rstrip())


def _print_fitted(cells: Sequence[Sequence[str]], widths: Sequence[int], colours: Mapping[str, str]) -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    console = Console()
    # The last column holds sentences, so it wraps first. The others wrap only if it would have no room.
    roomy = sum(widths[:-1]) + _GUTTER * len(widths) + min(widths[-1], 20) <= console.width
    columns = [Column(title, overflow="fold", no_wrap=roomy) for title in cells[0][:-1]]
    table = Table(*columns, Column(cells[0][-1], overflow="fold"), box=None, pad_edge=False)
    for row in cells[1:]:
        table.add_row(*(Text(cell, colours.get(cell, "")) for cell in row))
    console.print(table)
