"""Following many globs through a path at once, one name at a time.

The globs are laid end to end, with one bit for each segment. A state is an integer that has the bits of the segments
that may match next. So a step costs one shift, however many globs are under way and however often they have `**`.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import product

from onset.rules.files import default_ignores
from onset.rules.files.globs import Glob, is_plain, stem
from onset.rules.files.products import products
from onset.rules.files.wildcards import expression_of, sets_in

_SEGMENTS = 4096
_TESTS = 128
_REGEX_SIZE = 16 * 1024
_SETS = _REGEX_SIZE // 8  # No more fit in the regex, and translating them all to find that out is slow.
_COMPARISONS = 2048
_COMPARISONS_OF_DEFAULT_IGNORES = 32
_REMEMBERED_STATES = 64
_TOO_INTRICATE = "is too intricate to match quickly; use fewer braces and wildcards, or several sources"

_RANGE = re.compile(r"([^\\])-(.)", re.DOTALL)
_ANY_DEPTH = frozenset(["**"])

NameTest = Callable[[str], object]


class Automaton:
    """Raises ValueError. With `by_default`, a wildcard doesn't match the names that are ignored by default."""

    def __init__(self, globs: Iterable[Glob], *, by_default: bool) -> None:
        self._segments: list[frozenset[str]] = []
        self._first = self._last = self._of_files = self._any_depth = 0
        for row, only_directories in _merged(globs):
            self._first |= 1 << len(self._segments)
            self._segments += row
            self._last |= (last := 1 << len(self._segments) - 1)
            self._of_files |= 0 if only_directories else last
        if len(self._segments) > _SEGMENTS:
            raise ValueError(_TOO_INTRICATE)

        places: dict[tuple[frozenset[str], bool], int] = defaultdict(int)
        for index, choices in enumerate(self._segments):
            places[choices, by_default and not self._last >> index & 1] |= 1 << index
        self._by_name: dict[str, int] = {}
        self._by_regex: dict[str, int] = defaultdict(int)
        self._size = self._comparisons = 0
        for (choices, is_directory), bits in places.items():
            self._add(choices, bits, by_default=by_default, is_directory=is_directory)

        self._of_names = 0
        for bits in self._by_name.values():
            self._of_names |= bits
        self.start = self._spread(self._first)
        self._globs: dict[int, frozenset[Glob]] = {}
        texts = [text for choices, _ in places for text in choices]
        self.weight = 16 * self._size + sum(4 * len(text) + 256 + len(self._segments) // 4 for text in texts)
        self.weight += 256 * len(self._segments)
        """About how many bytes it holds."""

    def enter(self, state: int, name: str) -> tuple[int, bool]:
        """The state inside a directory, and whether a glob ends at that directory."""
        matched = self._matched(state, name) if name else state & (self._by_name.get("", 0) | self._any_depth)
        ended, staying = matched & self._last, matched & self._any_depth
        return self._spread(staying | (matched ^ ended) << 1), bool(ended)

    def file_test(self, state: int) -> NameTest | None:
        """None if no glob can end at a file here."""
        state &= self._of_files
        if not state:
            return None
        tests = [test for test, bits in self._tests if bits & state]
        if not tests:
            return lambda name: self._by_name.get(name, 0) & state
        if len(tests) == 1 and not state & self._of_names:
            return tests[0]
        return lambda name: self._matched(state, name)

    def globs_at(self, state: int) -> frozenset[Glob]:
        """What is left of the globs, with their braces expanded. Only a store needs this, to plan a listing."""
        if (globs := self._globs.get(state)) is None:
            if len(self._globs) >= _REMEMBERED_STATES:
                self._globs = {}
            rests = (rest for index, rest in enumerate(self._rests) if state >> index & 1)
            globs = self._globs[state] = frozenset[Glob]().union(*rests)
        return globs

    def _matched(self, state: int, name: str) -> int:
        matched = self._by_name.get(name, 0)
        for test, bits in self._tests:
            if bits & state and test(name):
                matched |= bits
        return matched & state

    def _spread(self, state: int) -> int:
        """`**` may stand for no directory at all."""
        return state | (state & self._any_depth) << 1

    @cached_property
    def _tests(self) -> list[tuple[NameTest, int]]:
        return [(re.compile(regex, re.DOTALL).match, bits) for regex, bits in self._by_regex.items()]

    @cached_property
    def _rests(self) -> list[frozenset[Glob]]:
        rests, end = [], 0
        for index in reversed(range(len(self._segments))):
            end = index + 1 if self._last >> index & 1 else end
            rests.append(frozenset(product(*self._segments[index:end])))
        return rests[::-1]

    def _add(self, choices: frozenset[str], bits: int, *, by_default: bool, is_directory: bool) -> None:
        self._any_depth |= bits if choices == _ANY_DEPTH else 0
        by_refusal = defaultdict(list)
        for segment in choices:
            if is_plain(segment):
                self._by_name[stem(segment)] = self._by_name.get(stem(segment), 0) | bits
            else:
                refusal = default_ignores.lookaheads(segment, is_directory=is_directory) if by_default else ""
                by_refusal[refusal].append(segment)
        if not by_refusal:
            return
        if len(sets_in(choices)) > _SETS:
            raise ValueError(_TOO_INTRICATE)
        expressions = {refusal: expression_of(segments) for refusal, segments in by_refusal.items()}
        regex = "|".join(f"(?={each.regex}){refusal}" for refusal, each in sorted(expressions.items()))
        if regex not in self._by_regex:
            self._size += _size_of(regex)
            self._comparisons += sum(each.comparisons for each in expressions.values())
            self._comparisons += by_default * len(expressions) * _COMPARISONS_OF_DEFAULT_IGNORES
        self._by_regex[regex] |= bits
        if len(self._by_regex) > _TESTS or self._size > _REGEX_SIZE or self._comparisons > _COMPARISONS:
            raise ValueError(_TOO_INTRICATE)


def _merged(globs: Iterable[Glob]) -> list[tuple[tuple[frozenset[str], ...], bool]]:
    """Rows of choices, each with whether it matches only directories."""
    alike = defaultdict(list)
    for glob in dict.fromkeys(globs):
        only_directories = len(glob) > 1 and not glob[-1]
        segments = glob[:-1] if only_directories else glob
        alike[only_directories, tuple(map("**".__eq__, segments))].append(segments)
    return [(row, only_directories) for (only_directories, _), rows in alike.items() for row in products(rows)]


def _size_of(regex: str) -> int:
    """Python compiles a range in a set character by character, up to U+FFFF."""
    spans = (min(ord(last), 0xFFFF) - ord(first) for first, last in _RANGE.findall(regex))
    return len(regex) + sum(max(span, 0) for span in spans) // 64
