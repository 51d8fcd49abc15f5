"""A source's regex, with limits on the time and the memory that RE2 may spend on it."""

import re
from typing import Any

import re2

# RE2 never backtracks, but each character of a path may be compared with every place in the expression.
_PLACES = 1280
_BYTES_TO_COMPILE = 1024 * 1024
# RE2 builds its automaton as it matches, and starts again when this is used up.
_BYTES_TO_MATCH = 96 * 1024
_BYTES_FOR_AN_INSTRUCTION = 256

# A count, or else one of: quoted text, an escape, a whole [set], and any other character.
_TOKEN = re.compile(
    r"\{(?:\d+,)?(\d+),?\}|(\\Q.*?(?:\\E|\Z)|\\[pPx]\{.*?\}|\\.|\[\^?+\]?+(?:\[:\^?[a-z]+:\]|\\.|[^\]])*+\]|.)",
    re.DOTALL,
)


class PathRegex:
    """Raises ValueError."""

    def __init__(self, text: str) -> None:
        try:
            checked = re2.compile(text, _options(_BYTES_TO_COMPILE))
            if _places(text) > _PLACES:
                raise ValueError(f"is longer than {_PLACES} characters with its counts written out; use + or * instead")
            # The size of the program leaves out a literal prefix.
            memory = _BYTES_TO_MATCH + _BYTES_FOR_AN_INSTRUCTION * (checked.programsize + len(text.encode()))
            # A set doesn't work out where the groups are, which is the slow part of a search.
            self._test = re2.Set.SearchSet(_options(memory))
            self._test.Add(text)
            self._test.Compile()
            self._with_groups = re2.compile(text, _options(memory)) if checked.groupindex else None
        except re2.error as error:
            raise ValueError(_explained(text, error)) from None
        self.group_names: frozenset[str] = frozenset(checked.groupindex)
        self.weight: int = memory * (2 if self.group_names else 1)
        """At most how many bytes it can come to hold."""

    def is_in(self, path: str) -> bool:
        try:
            return bool(self._test.Match(path))
        except UnicodeError:
            return False

    def groups(self, path: str) -> dict[str, str]:
        try:
            found = self._with_groups and self._with_groups.search(path)
        except UnicodeError:
            return {}
        return {name: text for name, text in found.groupdict().items() if text is not None} if found else {}


def _options(memory: int) -> Any:
    options = re2.Options()
    options.log_errors = False
    options.max_mem = memory
    return options


def _explained(text: str, error: Exception) -> str:
    (cause,) = error.args
    cause = cause.decode(errors="replace") if isinstance(cause, bytes) else cause
    if "too large" in cause or "Set" in cause:
        return "is too large for RE2; use + or * in place of some counts"
    hint = "; RE2 has no lookaround or backreferences" if re.search(r"\(\?<?[=!]|\\[1-9]", text) else ""
    return f"is not an RE2 expression: {cause.partition(':')[0]}{hint}"


def _places(text: str) -> int:
    """About how many characters a valid expression compares when each count, such as {8}, is written out."""
    open_groups, last = [0], 0
    for count, token in _TOKEN.findall(text):
        if token == "(":
            open_groups.append(0)
            continue
        if count:
            open_groups[-1] -= last
            last *= max(int(count), 1)
        elif token == ")" and len(open_groups) > 1:
            last = open_groups.pop()
        else:
            last = len(token) if token.startswith(r"\Q") else 1
        open_groups[-1] += last
    return sum(open_groups)
