"""What every form of Schedule is read into."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from onset.rules.times.elapsed import Elapsed
from onset.rules.times.wallclock import WallClock


@dataclass(frozen=True, slots=True)
class Pattern:
    """A Schedule's times before start, end and exclude have their say."""

    layers: Sequence[WallClock | Elapsed]
    describe: Callable[[], str]
    ends: bool = False
    """Whether it runs out by itself, so that all its times may be in the past."""


NO_PATTERN = Pattern((), str)
"""Stands in for one that couldn't be read."""
