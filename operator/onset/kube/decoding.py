"""Reads the API server's JSON, which can be nested 10,000 deep wherever a field has no schema."""

import json
import re
from typing import Any

from pydantic_core import from_json

# Far deeper than any object that Onset accepts, so that one that is cut off is still refused for its depth.
_DEPTH = 100
_STRING_OR_BRACKETS = re.compile(rb'"(?:[^"\\]++|\\.)*+"|[\[{]|[\]}]')


def decode(content: bytes | bytearray | str) -> Any:
    """Raises ValueError. Python's own parser would raise RecursionError, and one such object would stop every list."""
    try:
        return from_json(content)
    except ValueError:
        return json.loads(_without_the_depths(content.encode() if isinstance(content, str) else bytes(content)))


def _without_the_depths(content: bytes) -> bytes:
    kept, start, depth = [], 0, 0
    for token in _STRING_OR_BRACKETS.finditer(content):
        if token[0] in b"[{":
            depth += 1
            if depth == _DEPTH:
                kept.append(content[start : token.start()] + b"null")
        elif token[0] in b"]}":
            if depth == _DEPTH:
                start = token.end()
            depth -= 1
    return b"".join([*kept, content[start:] if depth < _DEPTH else b"..."])
