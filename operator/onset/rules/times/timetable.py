"""The times at which something fires."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timedelta
from functools import cached_property
from typing import Protocol

from onset.rules.times import seconds
from onset.rules.times.days import Days
from onset.rules.times.units import DAY, datetime_of, days_between, floor_seconds

# All layers are searched this far at a time. Otherwise a layer with no days left would be searched to the last year.
_LOOK_AHEAD_DAYS = 366
_COUNTED_EXACTLY = timedelta(days=3 * 366)


class Layer(Protocol):
    """Some of a timetable's times."""

    @property
    def days(self) -> Days:
        """The local days on which it may fire."""

    def seconds_of(self, utc_day: int) -> int:
        """The seconds at which it fires on a UTC day. Unlike local days, UTC days have one length and never overlap."""


class Timetable:
    """Times are whole seconds in UTC. An instant at which several layers fire is one time."""

    def __init__(
        self,
        layers: Sequence[Layer],
        bounds: range,
        describe: Callable[[], str],
        limits: Sequence[tuple["Timetable", int]] = (),
    ) -> None:
        self._layers = layers
        self._bounds = bounds
        self._describe = describe
        self._limits = limits

    @cached_property
    def description(self) -> str:
        return self._describe()

    def shared_with(self, other: "Timetable", through: datetime) -> "Timetable":
        """A copy that, up to `through`, keeps only the times that `other` also has."""
        limits = [*self._limits, (other, floor_seconds(through) + 1)]
        return Timetable(self._layers, self._bounds, self._describe, limits)

    def next_after(self, instant: datetime) -> datetime | None:
        begin = floor_seconds(instant) + 1
        for origin, firing in self._walk(begin, self._bounds.stop, direction=1):
            return datetime_of(origin + seconds.earliest(firing))
        # There are no more times. Shrink the bounds so that later calls don't search again.
        self._bounds = range(self._bounds.start, min(begin, self._bounds.stop))
        return None

    def count(self, after: datetime, through: datetime) -> int:
        """How many times there are with after < time <= through."""
        walk = self._walk(floor_seconds(after) + 1, floor_seconds(through) + 1, direction=1)
        return sum(firing.bit_count() for _, firing in walk)

    def rough_count(self, after: datetime, through: datetime) -> int:
        """Like `count`, which visits every day, but times more than three years after the first are estimated.

        It is 0 only if there are none.
        """
        if through - after <= _COUNTED_EXACTLY:
            return self.count(after, through)
        if (last := self.last(after, through)) is None:
            return 0
        first = self.next_after(after) or last
        if last - first <= _COUNTED_EXACTLY:
            return 1 + self.count(first, last)
        return 1 + round(self.count(first, first + _COUNTED_EXACTLY) * ((last - first) / _COUNTED_EXACTLY))

    def last(self, after: datetime, through: datetime) -> datetime | None:
        """The latest time with after < time <= through."""
        for origin, firing in self._walk(floor_seconds(after) + 1, floor_seconds(through) + 1, direction=-1):
            return datetime_of(origin + seconds.latest(firing))
        return None

    def _walk(self, begin: int, end: int, direction: int) -> Iterator[tuple[int, int]]:
        """For each UTC day with times from `begin` up to `end`, yields an origin and the times as seconds after it."""
        begin, end = max(begin, self._bounds.start), min(end, self._bounds.stop)
        if begin >= end:
            return
        for utc_day in self._candidate_days(days_between(begin // DAY, (end - 1) // DAY, direction)):
            midnight, firing = utc_day * DAY, 0
            for layer in self._layers:
                firing |= layer.seconds_of(utc_day)
            origin = max(begin, midnight)
            firing = seconds.between(firing, origin - midnight, min(end - midnight, DAY))
            for other, until in self._limits:
                if origin < until:
                    span = min(until, midnight + DAY) - origin
                    shared = sum(times << (start - origin) for start, times in other._walk(origin, origin + span, 1))
                    firing = firing >> span << span | firing & shared
            if firing:
                yield origin, firing

    def _candidate_days(self, utc_days: range) -> Iterator[int]:
        """The UTC days that are within one day of a local day on which some layer may fire."""
        step = utc_days.step
        while utc_days:
            ahead = utc_days[:_LOOK_AHEAD_DAYS]
            local_days = range(ahead.start - step, ahead.stop + step, step)
            found = (layer.days.first_in(local_days) for layer in self._layers)
            nearest = min((local_days.index(day) for day in found if day is not None), default=None)
            if nearest is None:
                utc_days = utc_days[len(ahead) :]
            else:
                yield from utc_days[max(nearest - 2, 0) : nearest + 1]
                utc_days = utc_days[nearest + 1 :]
