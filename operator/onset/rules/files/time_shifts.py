"""Recognising a store that has moved the times of its files, as some SFTP servers do when the clocks change."""

from collections import defaultdict
from datetime import datetime, timedelta

from onset.api.report import TimeShift
from onset.rules.files import seen
from onset.rules.files.entry import Entry
from onset.rules.files.table import Table

_FEWEST_FILES = 5
_QUARTER_HOUR = 900
# Time zones are up to 26 hours apart. The usual shift, an hour, comes early in this order.
_SHIFTS = [sign * quarters * _QUARTER_HOUR for quarters in range(1, 26 * 4 + 1) for sign in (1, -1)]
_SEARCHES = 50
_SAME_SHIFT_AGAIN = timedelta(days=30)


class ShiftDetector:
    """Collects the changed files of one listing whose old version was the same size at another time."""

    def __init__(self, last_listing: datetime, last_shift: TimeShift | None, now: datetime | None = None) -> None:
        """A new sensor knows only when a listing last found a change. It passes that as `last_listing`, with `now`."""
        self._now_ns = int(now.timestamp()) * 10**9 if now else None
        self._last_listing_ns = int(last_listing.timestamp()) * 10**9
        self._last_shift = last_shift
        self._searches_left = _SEARCHES
        self._by_shift: dict[int, Table] = defaultdict(Table)

    def consider(self, entry: Entry, key: int, value: int, before: int) -> None:
        if entry.tag or entry.modified_ns is None:
            return
        shift = _shift_among(list(self._by_shift), entry, before)
        if shift is None and self._searches_left and (self._now_ns or entry.modified_ns < self._last_listing_ns):
            self._searches_left -= 1
            shift = _shift_among(_SHIFTS, entry, before)
        if shift is not None and self._is_too_old_for_a_rewrite(entry.modified_ns, shift):
            self._by_shift[shift][key] = value

    def _is_too_old_for_a_rewrite(self, modified_ns: int, seconds: int) -> bool:
        if modified_ns < self._last_listing_ns:
            return True
        # A program that rewrites the file at this interval would have done so again by now.
        return self._now_ns is not None and self._now_ns - modified_ns > 2 * abs(seconds) * 10**9

    def result(self, known_files: int, now: datetime) -> tuple[TimeShift, Table] | None:
        """The shift and the new records of its files, if it affects most of the listed files that were known."""
        for seconds, files in self._by_shift.items():
            if len(files) >= _FEWEST_FILES and 2 * len(files) > known_files and not self._repeats(seconds, now):
                return TimeShift(noticed=now.replace(microsecond=0), seconds=seconds, files=len(files)), files
        return None

    def _repeats(self, seconds: int, now: datetime) -> bool:
        """Clocks don't go forward twice in a row. Files that are rewritten on a server with a slow clock seem to."""
        last = self._last_shift
        return last is not None and last.seconds > 0 and seconds > 0 and now - last.noticed < _SAME_SHIFT_AGAIN


def _shift_among(shifts: list[int], entry: Entry, before: int) -> int | None:
    """A record has only a digest of the old time, so each possible old time is tried."""
    for seconds in shifts:
        earlier = entry._replace(modified_ns=(entry.modified_ns or 0) - seconds * 10**9)
        if seen.is_same_version(seen.value_of(earlier), before):
            return seconds
    return None
