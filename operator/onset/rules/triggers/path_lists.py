"""The value of `upstream.files`: a JSON list of paths, which is cut to fit into a parameter.

A list that was cut ends in an entry such as "... 940 more", so that nobody takes it for the whole.
"""

import json
import re
from collections.abc import Sequence

_MORE = re.compile(r"\.\.\. ([0-9]{1,9}) more")


def path_list(paths: Sequence[str], room: int, left_out: int = 0) -> str:
    """In at most `room` bytes, if that is enough for the last entry. `left_out` counts paths that were cut before."""
    if not left_out and _size(whole := _json(paths)) <= room:
        return whole
    total = len(paths) + left_out
    room -= _size(_json([_more(total)]))
    kept = []
    for path in paths:
        room -= _size(_json(path)) + len(",")
        if room < 0:
            break
        kept.append(path)
    return _json([*kept, _more(total - len(kept))])


def shortened(text: str, room: int) -> str:
    """Cuts a result of `path_list` further."""
    paths = json.loads(text)
    if not paths or _size(text) <= room:
        return text
    if more := _MORE.fullmatch(paths[-1]):
        return path_list(paths[:-1], room, int(more[1]))
    return path_list(paths, room)


def _more(count: int) -> str:
    return f"... {count} more"


def _json(value: Sequence[str]) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _size(text: str) -> int:
    return len(text.encode(errors="replace"))
