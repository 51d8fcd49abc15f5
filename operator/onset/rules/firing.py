"""Which of a Schedule's times get a Run now, and which are dropped."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from onset.api import labels
from onset.api.base import Json
from onset.api.kinds import Pipeline, Run, Schedule
from onset.api.run import Event, Phase, TriggerRef
from onset.api.scalars import format_duration, format_time
from onset.api.schedule import CatchUp, Pause, ScheduleSpec, ScheduleStatus
from onset.rules import names
from onset.rules.conditions import plural
from onset.rules.runs import event_time, run_manifest
from onset.rules.times import Timetable, jitter_delay, times_digest, zone_named
from onset.rules.values import Occasion, reads_time, resolve

_RUNS_IN_A_PASS = 50
_PAUSES = 20
_SUSPENDED = "the Schedule was suspended"
_SECOND = timedelta(seconds=1)


@dataclass(frozen=True)
class Plan:
    times: list[datetime]
    status: ScheduleStatus
    """As it will be once those times have their Runs."""
    drops: list[str]
    """What is newly counted as skipped, in sentences."""
    next_due: datetime | None
    """In the past while the Schedule is behind."""


def catch_up(spec: ScheduleSpec) -> CatchUp:
    return spec.catch_up or (CatchUp.ALL if reads_time(spec.parameters) else CatchUp.LATEST)


def delay_of(schedule: Schedule) -> timedelta:
    return jitter_delay(schedule.spec.jitter, schedule.namespace, schedule.name)


class _Cursor:
    """Moves through a Schedule's times, so that each is either given a Run or counted."""

    def __init__(self, timetable: Timetable, position: datetime) -> None:
        self._timetable = timetable
        self.position = position
        self.pauses: list[Pause] = []
        self.dropped = 0
        self.drops: list[str] = []

    def drop_through(self, end: datetime, why: str, except_for: int = 0) -> None:
        if end <= self.position:
            return
        if (count := self._timetable.count(self.position, end) - except_for) > 0:
            first = self._timetable.next_after(self.position) or end
            self.note(count, f"Skipped {plural(count, 'time')} from {format_time(first)}: {why}")
        self.position = end

    def pass_pauses(self) -> None:
        """Step over each suspension that has no time left to run before it."""
        while self.pauses and (end := self.pauses[0].through):
            if (owed := self._timetable.next_after(self.position)) and owed <= self.pauses[0].after:
                return
            self.drop_through(end, _SUSPENDED)
            del self.pauses[0]

    def note(self, count: int, sentence: str) -> None:
        self.dropped += count
        self.drops.append(sentence)


def plan(schedule: Schedule, timetable: Timetable, own_runs: Sequence[Run], room: int, now: datetime) -> Plan:
    """`room` is how many more Runs it may have: none while its Pipeline can't take any."""
    spec, status = schedule.spec, schedule.status
    delay = delay_of(schedule)
    cursor = _resume(schedule, timetable, now)

    # Runs whose status write was lost.
    made = [time for time in map(event_time, own_runs) if cursor.position < time <= now]
    if made:
        cursor.drop_through(max(made), "the Schedule was behind", except_for=len(made))
        cursor.pass_pauses()

    times: list[datetime] = []
    if not spec.suspend and room > 0:
        times = _take_due(cursor, spec, timetable, now - delay, min(room, _RUNS_IN_A_PASS))

    settled = status.settled_through
    for run in _newly_skipped(own_runs, settled):
        settled = event_time(run)
        cursor.note(1, f"Skipped {format_time(settled)}: {run.status.message}")

    following = None if spec.suspend else timetable.next_after(cursor.position)
    status = status.but(
        description=timetable.description,
        next_times=None if spec.suspend else upcoming(timetable, max(now - delay, cursor.position), 3) or None,
        last_schedule_time=max([*made, *times], default=status.last_schedule_time),
        handled_through=cursor.position,
        settled_through=settled,
        times_digest=times_digest(spec),
        suspended=spec.suspend or None,
        pauses=cursor.pauses or None,
        skipped=(status.skipped or 0) + cursor.dropped,
    )
    return Plan(times, status, cursor.drops, following + delay if following else None)


def _resume(schedule: Schedule, timetable: Timetable, now: datetime) -> _Cursor:
    status = schedule.status
    cursor = _Cursor(timetable, status.handled_through or schedule.created)
    unseen_edits = schedule.generation - max(status.observed_generation or 1, 1)
    # After several edits, the time on record may be that of an earlier one.
    known = schedule.edited if unseen_edits == 1 else None
    edited = min(known, now) if known else now.replace(microsecond=0)
    if status.times_digest != times_digest(schedule.spec):
        if schedule.generation > 1:
            # The old times can no longer be worked out, apart from the few that the status had announced.
            if owed := [time for time in status.next_times or () if cursor.position < time <= edited]:
                cursor.note(
                    len(owed), f"Skipped the times from {format_time(owed[0])}: they were edited before they ran"
                )
            cursor.position = max(cursor.position, edited)
        return cursor
    cursor.pauses = list(status.pauses or ())
    if known and schedule.spec.suspend and not status.suspended and catch_up(schedule.spec) is CatchUp.ALL:
        # What was due before the suspension is still owed after it.
        cursor.pauses.append(Pause(after=cursor.pauses.pop().after if len(cursor.pauses) == _PAUSES else edited))
    elif status.suspended and not schedule.spec.suspend:
        if cursor.pauses and cursor.pauses[-1].through is None:
            cursor.pauses[-1] = cursor.pauses[-1].but(through=edited)
        else:
            cursor.drop_through(edited, _SUSPENDED)
    cursor.pass_pauses()
    return cursor


def _take_due(
    cursor: _Cursor, spec: ScheduleSpec, timetable: Timetable, horizon: datetime, most: int
) -> list[datetime]:
    first = timetable.next_after(cursor.position)
    if first is None or first > horizon:
        return []
    if (deadline := spec.starting_deadline) and first < horizon - deadline:
        too_old = (horizon - deadline - timedelta(microseconds=1)).replace(microsecond=0)
        cursor.drop_through(too_old, f"past the startingDeadline of {format_duration(deadline)}")
    if catch_up(spec) is CatchUp.LATEST and (newest := timetable.last(cursor.position, horizon)):
        cursor.drop_through(newest - _SECOND, "the Schedule was behind, and catchUp is Latest")
    times: list[datetime] = []
    cursor.pass_pauses()
    while len(times) < most and (time := timetable.next_after(cursor.position)) and time <= horizon:
        times.append(time)
        cursor.position = time
        cursor.pass_pauses()
    return times


def _newly_skipped(own_runs: Sequence[Run], settled: datetime | None) -> list[Run]:
    """Those that the gate has skipped, up to the first that still waits, so that one time can mark the count."""
    unstarted = (None, Phase.WAITING, Phase.SKIPPED)
    open_ = [run for run in own_runs if run.status.phase in unstarted and (not settled or event_time(run) > settled)]
    skipped = []
    for run in sorted(open_, key=event_time):
        if run.status.phase is not Phase.SKIPPED:
            break
        skipped.append(run)
    return skipped


def while_invalid(schedule: Schedule) -> ScheduleStatus:
    """Keeps just enough to tell, once the spec is mended, whether the times in between were due."""
    status = schedule.status.but(next_times=None)
    if not schedule.readable or status.times_digest != times_digest(schedule.spec):
        return status.but(times_digest=None, description=None)
    return status.but(suspended=status.suspended or schedule.spec.suspend or None)


def upcoming(timetable: Timetable, after: datetime, count: int) -> list[datetime]:
    times: list[datetime] = []
    while len(times) < count and (time := timetable.next_after(times[-1] if times else after)):
        times.append(time)
    return times


def run_at(schedule: Schedule, pipeline: Pipeline, time: datetime, name: str | None, notes: Json | None = None) -> Json:
    spec = schedule.spec
    values, errors = resolve(spec.parameters, Occasion.at(time), zone_named(spec.time_zone), pipeline.spec)
    event = Event(trigger=TriggerRef(kind="Schedule", name=schedule.name), time=time, errors=errors or None)
    return run_manifest(pipeline, name, values, event, notes)


def scheduled_run(schedule: Schedule, pipeline: Pipeline, time: datetime) -> Json:
    spec = schedule.spec
    notes = {labels.TRIGGER_UID: schedule.uid}
    if spec.starting_deadline:
        notes[labels.START_BY] = format_time(time + delay_of(schedule) + spec.starting_deadline)
    if catch_up(spec) is CatchUp.LATEST:
        notes[labels.LATEST_ONLY] = "true"
    return run_at(schedule, pipeline, time, names.timed_run(schedule.name, schedule.uid, time), notes)
