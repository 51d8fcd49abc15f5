"""YAML and JSON as kubectl reads them, with the line of every field.

libyaml does the parsing, and kubectl uses a port of it. PyYAML's loader differs from kubectl in scalars (`9:00`,
dates), merges and anchors, and it has no limit on aliases. So this module builds the values from the parser's events.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

_SEPARATOR = re.compile(r"^---[ \t]*(?:#.*)?\r?$", re.MULTILINE)
_TEMPLATE_ACTION = re.compile(r"(^|[:-] ) *\{[{%]", re.MULTILINE)
_WORDS: dict[str, bool | None] = {
    spelling: value
    for value, words in ((True, "y yes true on"), (False, "n no false off"), (None, "null ~"))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
} | {"": None}
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]+|0[bB][01]+|0[oO][0-7]+|(?P<octal>0[0-7]*)|[1-9][0-9]*)")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_LONGEST_NUMBER = 300
_TYPED_TAGS = tuple(f"tag:yaml.org,2002:{name}" for name in ("int", "float", "bool", "null"))

_DEPTH = 150
_NODE_BYTES = 8
_ALIASED_BYTES = 4 * 1024 * 1024


class Unreadable(Exception):
    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


@dataclass
class Node:
    value: Any
    line: int
    children: dict[str, "Node"] = field(default_factory=dict)
    """Keyed by the step in a field's path: `.name` or `[0]`."""
    overridden: list[tuple[str, int]] = field(default_factory=list)
    """The keys that are set more than once, each with the line that sets it again."""
    size: int = _NODE_BYTES
    height: int = 0

    def descend(self, path: str) -> list[tuple[str, "Node"]]:
        """The steps along a path such as `.spec.sources[0].path`, as far as they exist."""
        fitting = [step for step in self.children if path == step or path.startswith((f"{step}.", f"{step}["))]
        if not fitting:
            return []
        step = max(fitting, key=len)  # A label's key has dots of its own.
        return [(step, self.children[step]), *self.children[step].descend(path[len(step) :])]

    def overrides(self, path: str = "") -> Iterator[tuple[str, int]]:
        yield from ((f"{path}.{key}", line) for key, line in self.overridden)
        for step, child in self.children.items():
            yield from child.overrides(path + step)


def read_documents(data: bytes) -> Iterator[Node | Unreadable]:
    """Yields each document, or an Unreadable for it. An error in one document doesn't affect the others."""
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        yield Unreadable(data.count(b"\n", 0, error.start) + 1, "is not UTF-8; save the file in that encoding")
        return
    builder, first_line = _Builder(), 1
    for chunk in _SEPARATOR.split(text):
        try:
            yield from builder.documents(chunk, first_line)
        except Unreadable as error:
            yield error
        except yaml.YAMLError as error:
            yield from _json_documents(chunk, first_line) or [_explain(error, chunk, first_line)]
        first_line += chunk.count("\n")


def plain_value(text: str) -> Any:
    """What a scalar without quotes stands for."""
    if text in _WORDS:
        return _WORDS[text]
    digits = text.replace("_", "")
    if text[0] == "_" or len(digits) > _LONGEST_NUMBER:
        return text
    if match := _INTEGER.fullmatch(digits):
        return int(digits, 8 if match["octal"] else 0)
    if _FLOAT.fullmatch(digits):
        return int(number) if (number := float(digits)).is_integer() else number  # JSON has one kind of number.
    return text


class _Builder:
    def __init__(self) -> None:
        self._aliased = 0
        self._anchors: dict[str, Node] = {}
        self._events: Iterator[Any] = iter(())
        self._first_line = 1

    def documents(self, text: str, first_line: int) -> list[Node]:
        self._events = yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        self._anchors, self._first_line = {}, first_line
        starts = (event for event in self._events if isinstance(event, yaml.DocumentStartEvent))
        return [self._node(next(self._events), 0) for _ in starts]

    def _node(self, event: Any, depth: int) -> Node:
        line = self._first_line + event.start_mark.line
        if isinstance(event, yaml.AliasEvent):
            return self._alias(str(event.anchor), line, depth)
        _check_depth(depth, line)
        if isinstance(event, yaml.ScalarEvent):
            typed = event.tag in _TYPED_TAGS or (event.tag is None and not event.style)
            node = Node(plain_value(event.value) if typed else event.value, line, size=_NODE_BYTES + len(event.value))
        elif isinstance(event, yaml.SequenceStartEvent):
            node = _sequence([self._node(item, depth + 1) for item in self._until_end()], line)
        else:
            node = self._mapping(line, depth)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _until_end(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _alias(self, anchor: str, line: int, depth: int) -> Node:
        if (node := self._anchors.get(anchor)) is None:
            raise Unreadable(line, f"*{anchor} names no anchor above it; if it is text, put it in quotes")
        self._aliased += node.size
        if self._aliased > _ALIASED_BYTES:
            raise Unreadable(line, f"the file's aliases expand to more than {_ALIASED_BYTES // 2**20} MiB")
        _check_depth(depth + node.height, line)
        return node

    def _mapping(self, line: int, depth: int) -> Node:
        entries: dict[str, Node] = {}
        written: set[str] = set()
        overridden = []
        for event in self._until_end():
            key, value = self._node(event, depth + 1), self._node(next(self._events), depth + 1)
            if isinstance(key.value, dict | list):
                raise Unreadable(key.line, "a key must be text; if this is a template, render it first")
            is_merge = key.value == "<<" and not getattr(event, "style", None)
            name = key.value if isinstance(key.value, str) else json.dumps(key.value)
            # Whichever comes later wins, even a merge.
            added = _merged(value, key.line) if is_merge else {name: _at_line(value, key.line)}
            overridden += [(added_key, key.line) for added_key in added if added_key in written]
            entries |= added
            written |= set() if is_merge else {name}
        return _mapping(entries, line, overridden)


def _check_depth(depth: int, line: int) -> None:
    if depth > _DEPTH:
        raise Unreadable(line, f"is nested more than {_DEPTH} levels deep")


def _at_line(node: Node, line: int) -> Node:
    return Node(node.value, line, node.children, node.overridden, node.size, node.height)


def _merged(node: Node, line: int) -> dict[str, Node]:
    mappings = list(node.children.values()) if isinstance(node.value, list) else [node]
    if not all(isinstance(mapping.value, dict) for mapping in mappings):
        raise Unreadable(line, "<< needs a mapping, or a list of mappings")
    return {step[1:]: child for mapping in reversed(mappings) for step, child in mapping.children.items()}


def _sequence(items: list[Node], line: int) -> Node:
    return _parent([item.value for item in items], line, {f"[{n}]": item for n, item in enumerate(items)}, [])


def _mapping(entries: dict[str, Node], line: int, overridden: list[tuple[str, int]]) -> Node:
    value = {key: entry.value for key, entry in entries.items()}
    return _parent(value, line, {f".{key}": entry for key, entry in entries.items()}, overridden)


def _parent(value: Any, line: int, children: dict[str, Node], overridden: list[tuple[str, int]]) -> Node:
    size = _NODE_BYTES + sum(len(step) + child.size for step, child in children.items())
    return Node(value, line, children, overridden, size, 1 + max((c.height for c in children.values()), default=0))


def node_of(value: Any, line: int = 1, depth: int = 0) -> Node:
    """Builds a Node from a plain value. All its fields get the same line."""
    _check_depth(depth, line)
    if isinstance(value, dict):
        return _mapping({key: node_of(item, line, depth + 1) for key, item in value.items()}, line, [])
    if isinstance(value, list):
        return _sequence([node_of(item, line, depth + 1) for item in value], line)
    return Node(value, line)


def _json_documents(text: str, first_line: int) -> list[Node | Unreadable]:
    """Reads JSON that isn't valid YAML: several objects in a row, as jq prints them, or escaped surrogate pairs."""
    documents: list[Node | Unreadable] = []
    rest = text.lstrip()
    try:
        while rest.startswith("{"):
            value, end = json.JSONDecoder().raw_decode(rest)
            documents.append(node_of(value, first_line + text.count("\n", 0, len(text) - len(rest))))
            rest = rest[end:].lstrip()
    except (ValueError, RecursionError, Unreadable):
        return []
    return [] if rest else documents


def _explain(error: yaml.YAMLError, text: str, first_line: int) -> Unreadable:
    if isinstance(error, yaml.reader.ReaderError):
        line = first_line + text.encode().count(b"\n", 0, error.position)
        return Unreadable(line, f"is not valid YAML: {error.reason}")
    assert isinstance(error, yaml.MarkedYAMLError)
    index = error.problem_mark.line if error.problem_mark else 0
    source = "".join(text.split("\n")[index : index + 1])
    message = f"is not valid YAML: {error.problem}"
    if error.context_mark and error.context_mark.line != index:
        message += f", {error.context} that begins on line {first_line + error.context_mark.line}"
    if re.match(r"\s*\t", source):
        message += "; indent with spaces, not tabs"
    elif source.startswith("```"):
        message += "; remove the Markdown fence"
    elif "\N{NO-BREAK SPACE}" in "".join(text.split("\n")[max(index - 1, 0) : index + 1]):
        message += "; this line or the one above has a no-break space, which only looks like a space"
    elif re.search(r"[:-]\s+[*@`%]", source):
        message += "; put a value that begins with * or @ in quotes"
    elif _TEMPLATE_ACTION.search(text):
        message += "; if this is a template, such as a Helm chart's, render it first"
    return Unreadable(first_line + index, message)
