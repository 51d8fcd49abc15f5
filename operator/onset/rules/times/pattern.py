"""The common type that every form of Schedule is parsed into."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from onset.rules.times.elapsed import Elapsed
from onset.rules.times.wallclock import WallClock


@dataclass(frozen=True, slots=True)
class Pattern:
    """A Schedule's times before start, end and exclude are applied."""

    layers: Sequence[WallClock | Elapsed]
    describe: Callable[[], str]
    ends: bool = False
    """Whether the pattern has a last time. If so, all its times may be in the past."""


NO_PATTERN = Pattern((), str)
"""The placeholder for a pattern that couldn't be parsed."""
