"""The matchers that were used last. All namespaces share them, so they are limited by size and not by number."""

from collections import OrderedDict
from collections.abc import Hashable, Sequence
from threading import Lock

from onset.api.problems import FieldError, Invalid
from onset.rules.files.covers import for_any_marker
from onset.rules.files.matching import PathMatcher

_BYTES_OF_A_REFUSAL = 16 * 1024

_Outcome = PathMatcher | tuple[FieldError, ...]


class MatcherCache:
    def __init__(self, capacity: int) -> None:
        """`capacity` is in bytes."""
        self._room = capacity
        self._kept: OrderedDict[Hashable, tuple[_Outcome, int]] = OrderedDict()
        self._lock = Lock()  # Not held while a matcher is built, because other namespaces would have to wait.

    def get(
        self,
        path: str,
        regex: str | None,
        ignore: Sequence[str] | None,
        *,
        literal: bool,
        covers: Sequence[str] | None = None,
    ) -> PathMatcher:
        """Raises Invalid. A refusal is kept too, because it can cost as much as a matcher."""
        key = (path, regex, None if ignore is None else tuple(ignore), literal, covers and tuple(covers))
        with self._lock:
            if kept := self._kept.get(key):
                self._kept.move_to_end(key)
        outcome = kept[0] if kept else self._keep(key, *_built(path, regex, ignore, covers, literal=literal))
        if isinstance(outcome, tuple):
            raise Invalid(*outcome)
        return outcome

    def _keep(self, key: Hashable, outcome: _Outcome, weight: int) -> _Outcome:
        with self._lock:
            if key not in self._kept:
                self._room -= weight
                while self._room < 0 and self._kept:
                    _, (_, freed) = self._kept.popitem(last=False)
                    self._room += freed
                self._kept[key] = outcome, weight
            return self._kept[key][0]


def _built(
    path: str, regex: str | None, ignore: Sequence[str] | None, covers: Sequence[str] | None, *, literal: bool
) -> tuple[_Outcome, int]:
    """With its weight."""
    of_the_key = 4 * sum(map(len, [*(ignore or ()), *(covers or ())]))
    try:
        matcher = PathMatcher(path, regex, ignore, literal=literal, beside=for_any_marker(covers) if covers else None)
    except Invalid as invalid:
        return invalid.problems, _BYTES_OF_A_REFUSAL + of_the_key
    return matcher, matcher.weight + of_the_key
