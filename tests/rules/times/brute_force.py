"""A slow and obvious reading of the rules, which shares no code with the package: look at the clock at every tick."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

ONE_DAY = timedelta(days=1)


@dataclass(frozen=True)
class Clock:
    zone: ZoneInfo
    begin: datetime
    end: datetime
    tick: timedelta

    def readings(self):
        instant = self.begin
        while instant <= self.end:
            yield instant, instant.astimezone(self.zone).replace(tzinfo=None, fold=0)
            instant += self.tick

    def real_times(self, shows: Callable[[datetime], bool]) -> set[datetime]:
        return {instant for instant, wall in self.readings() if shows(wall)}

    def fixed_times(self, shows: Callable[[datetime], bool]) -> set[datetime]:
        """Each reading is due once: when the clock first reaches or passes it."""
        times, due = set(), None
        for instant, wall in self.readings():
            due = due or wall
            while due <= wall:
                if shows(due):
                    times.add(instant)
                due += self.tick
        return times


@dataclass(frozen=True)
class Closures:
    is_closed: Callable[[date], bool]
    shift: int

    def origins(self, wall: datetime) -> list[datetime]:
        """The readings whose times fire at this one: itself, and those shifted to it."""
        if self.is_closed(wall.date()):
            return []
        origins = [wall]
        while self.shift and self.is_closed((origin := origins[-1] - self.shift * ONE_DAY).date()):
            origins.append(origin)
        return origins


def wall_clock_times(clock: Clock, closures: Closures, matches: Callable[[datetime], bool], *, fixed: bool):
    walk = clock.fixed_times if fixed else clock.real_times
    return walk(lambda wall: any(map(matches, closures.origins(wall))))


def elapsed_times(clock: Clock, closures: Closures, first: datetime, step: timedelta):
    due = {instant: wall for instant, wall in clock.readings() if instant >= first and not (instant - first) % step}
    walls = set(due.values())
    moved = clock.fixed_times(lambda wall: not walls.isdisjoint(closures.origins(wall)[1:]))
    return moved | {instant for instant, wall in due.items() if not closures.is_closed(wall.date())}


def days_of_month(day: date) -> list[date]:
    return [other for n in range(31) if (other := day.replace(day=1) + n * ONE_DAY).month == day.month]


def nearest_weekday(target: date) -> date:
    return min((day for day in days_of_month(target) if day.weekday() < 5), key=lambda day: abs(day - target))
