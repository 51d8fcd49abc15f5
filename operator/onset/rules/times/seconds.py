"""Sets of the seconds of one day, as integers in which bit n stands for second n.

Merging, cutting and counting then take microseconds whether a day has one time or 86,400.
"""

from functools import lru_cache

from onset.rules.times.units import DAY, HOUR, MINUTE

WHOLE_DAY = (1 << DAY) - 1

# A set takes up to 11 kB. So timetables don't store sets: they compute them, and share this small cache.
_SETS_KEPT = 256


@lru_cache(maxsize=_SETS_KEPT)
def combinations(hours: tuple[int, ...], minutes: tuple[int, ...], seconds: tuple[int, ...]) -> int:
    in_minute = sum(1 << second for second in seconds)
    in_hour = sum(in_minute << minute * MINUTE for minute in minutes)
    return sum(in_hour << hour * HOUR for hour in hours)


def evenly_spaced(times: range) -> int:
    """The times of day that these seconds fall on, however many days they span."""
    return _rotated(_spaced_from_midnight(times.step, len(times)), times.start) if times else 0


@lru_cache(maxsize=_SETS_KEPT)
def _spaced_from_midnight(step: int, count: int) -> int:
    seconds, done = 1, 1
    while done < count:
        more = min(done, count - done)
        seconds |= _rotated(seconds, more * step)
        done += more
    return seconds


def _rotated(seconds: int, by: int) -> int:
    moved = seconds << by % DAY
    return moved if moved.bit_length() <= DAY else moved & WHOLE_DAY | moved >> DAY


def between(seconds: int, begin: int, end: int) -> int:
    """The seconds from `begin` up to `end`, renumbered so that `begin` is 0."""
    if begin > 0:
        seconds >>= begin
    return seconds if seconds.bit_length() <= end - begin else seconds & (WHOLE_DAY >> DAY - (end - begin))


def earliest(seconds: int) -> int:
    return (seconds ^ (seconds - 1)).bit_length() - 1


def latest(seconds: int) -> int:
    return seconds.bit_length() - 1
