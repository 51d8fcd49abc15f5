"""What an edit of a Schedule's times does to its pending times.

A time that was already due stays pending if the new times include it. Otherwise it is dropped and counted. A past time
that is only in the new times never fires.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from onset.api.kinds import Schedule
from onset.api.problems import Invalid
from onset.api.schedule import FormerTimes
from onset.rules.times import Timetable, times_digest, timetable_of, with_times

# Each kept edit slows every pass a little. Beyond this number, the oldest edit no longer limits the pending times.
_EDITS_KEPT = 10


@dataclass(frozen=True)
class PendingTimes:
    timetable: Timetable
    position: datetime
    """Only the times after this."""
    former: list[FormerTimes]
    dropped: int = 0


def pending_times(schedule: Schedule, timetable: Timetable, position: datetime, edited: datetime) -> PendingTimes:
    """`timetable` comes from the spec, and `edited` is when the spec was written."""
    status = schedule.status
    former = [edit for edit in status.former_times or () if edit.through > position]
    is_new = (status.observed_generation or -1) < 0 and status.times_digest is None
    if is_new or status.times_digest == times_digest(schedule.spec) or edited <= position:
        return PendingTimes(_narrowed(timetable, former), position, former)
    if status.times is None:
        # It had no valid times until now, or its status is from before they were kept there.
        announced = sum(position < time <= edited for time in status.next_times or ())
        return PendingTimes(timetable, edited, [], announced)
    try:
        pending_before = _narrowed(timetable_of(with_times(status.times)), former).rough_count(position, edited)
    except Invalid:  # An upgrade has made them invalid, so the new times are the best guess at what was meant.
        return PendingTimes(_narrowed(timetable, former), position, former)
    former = [*former, FormerTimes(times=status.times, through=edited)][-_EDITS_KEPT:]
    narrowed = _narrowed(timetable, former)
    if pending := narrowed.rough_count(position, edited):
        return PendingTimes(narrowed, position, former, max(pending_before - pending, 0))
    return PendingTimes(timetable, edited, [], pending_before)


def times_before_edit(schedule: Schedule, timetable: Timetable) -> Timetable:
    """The times as the status last knew them, or else `timetable`, which is that of the spec."""
    status = schedule.status
    if status.times and status.times_digest != times_digest(schedule.spec):
        with suppress(Invalid):
            timetable = timetable_of(with_times(status.times))
    return _narrowed(timetable, status.former_times or ())


def _narrowed(timetable: Timetable, former: Sequence[FormerTimes]) -> Timetable:
    for edit in former[-_EDITS_KEPT:]:
        with suppress(Invalid):
            timetable = timetable.shared_with(timetable_of(with_times(edit.times)), edit.through)
    return timetable
