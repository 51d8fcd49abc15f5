"""The matchers that were used last. All namespaces share them, so they are limited by size and not by number."""

from collections import OrderedDict
from collections.abc import Hashable, Sequence
from threading import Lock

from onset.api.problems import FieldError, Invalid
from onset.rules.files.matching import PathMatcher

_BYTES_OF_A_REFUSAL = 16 * 1024


class MatcherCache:
    def __init__(self, capacity: int) -> None:
        """`capacity` is in bytes."""
        self._room = capacity
        self._kept: OrderedDict[Hashable, tuple[PathMatcher | tuple[FieldError, ...], int]] = OrderedDict()
        self._lock = Lock()  # A sensor lists in threads.

    def get(self, path: str, regex: str | None, ignore: Sequence[str] | None, *, literal: bool) -> PathMatcher:
        """Raises Invalid. A refusal is kept too, because it can cost as much as a matcher."""
        key = (path, regex, None if ignore is None else tuple(ignore), literal)
        with self._lock:
            if key not in self._kept:
                outcome: PathMatcher | tuple[FieldError, ...]
                try:
                    outcome = PathMatcher(path, regex, ignore, literal=literal)
                    weight = outcome.weight
                except Invalid as invalid:
                    outcome, weight = invalid.problems, _BYTES_OF_A_REFUSAL
                weight += 4 * sum(map(len, ignore or ()))
                self._room -= weight
                while self._room < 0 and self._kept:
                    _, (_, freed) = self._kept.popitem(last=False)
                    self._room += freed
                self._kept[key] = outcome, weight
            self._kept.move_to_end(key)
            outcome, _ = self._kept[key]
        if isinstance(outcome, tuple):
            raise Invalid(*outcome)
        return outcome
