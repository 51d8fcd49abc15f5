"""Where a Schedule without a status begins, if it takes the place of one that was deleted, renamed or backed up."""

from collections.abc import Sequence
from datetime import UTC, datetime

from onset.api import labels
from onset.api.kinds import Run, Schedule
from onset.api.schedule import CatchUp, ScheduleStatus
from onset.rules.instants import latest
from onset.rules.runs.properties import event_time, identity_of, is_from_a_restore
from onset.rules.times import times_digest, times_json
from onset.rules.triggers import memory

_NEVER = datetime.min.replace(tzinfo=UTC)


def worth_keeping(schedule: Schedule) -> ScheduleStatus | None:
    """What a deleted Schedule leaves to the next."""
    return to_keep(schedule, schedule.status) if schedule.status.handled_through else None


def to_keep(schedule: Schedule, status: ScheduleStatus) -> ScheduleStatus:
    return status.but(id=identity_of(schedule), conditions=[], observed_generation=None)


def needs_checkpoint(schedule: Schedule, status: ScheduleStatus, *, has_runs: bool) -> bool:
    """After its start, an edit or a suspension, and when its last Run is gone. Under Latest the next time makes up."""
    if status.catch_up is not CatchUp.ALL and status.checkpoint is None:
        return False
    if status.checkpoint is None or schedule.generation != status.observed_generation:
        return True
    return not has_runs and status.last_schedule_time is not None and status.last_schedule_time > status.checkpoint


def from_checkpoint(
    schedule: Schedule, checkpoint: ScheduleStatus, other: ScheduleStatus | None, now: datetime
) -> ScheduleStatus:
    """`other` is what the Schedule's Runs tell. They know the times that have run since the checkpoint."""
    # A generation that is yet to be observed has the checkpoint written again, with this Schedule as its owner.
    status = from_status(schedule, schedule.name, checkpoint, now)
    status = status.but(checkpoint=checkpoint.handled_through, observed_generation=None)
    if other is None or other.last_schedule_time is None:
        return status
    newest = other.last_schedule_time
    return status.but(handled_through=latest(status.handled_through, newest), last_schedule_time=newest)


def may_yield_to(schedule: Schedule, own: ScheduleStatus | None, old_name: str | None) -> bool:
    """Whether the memory under the Schedule's own name may be a leftover that the renamed Schedule's should replace."""
    return own is None or not (is_from_a_restore(schedule) or old_name in (own.former_names or ()))


def last_in_use(*candidates: tuple[ScheduleStatus | None, datetime | None]) -> ScheduleStatus | None:
    """Each status comes with the time of its Schedule's deletion, if that is known."""
    known = [(status, deleted_at or status.handled_through or _NEVER) for status, deleted_at in candidates if status]
    return max(known, key=lambda candidate: candidate[1])[0] if known else None


def from_status(schedule: Schedule, last_name: str, kept: ScheduleStatus, now: datetime) -> ScheduleStatus:
    if last_name != schedule.name:
        kept = kept.but(renamed_at=now.replace(microsecond=0))
    former_names = memory.with_former_name(kept.former_names, last_name, schedule.name)
    reset = memory.reset_request(schedule, kept.reset) or kept.reset  # A request that came with the manifest is old.
    generation = schedule.status.observed_generation
    return kept.but(former_names=former_names, reset=reset, observed_generation=generation, checkpoint=None)


def from_runs(schedule: Schedule, last_name: str, runs: Sequence[Run], now: datetime) -> ScheduleStatus | None:
    """A restore drops the status, and so does a deletion that no operator saw. The newest Run then tells the most."""
    made = [run for run in runs if labels.TRIGGER_UID in run.annotations and event_time(run) <= now]
    newest = max(made, key=event_time, default=None)
    if newest is None or newest.annotations[labels.TRIGGER_UID] == schedule.uid:
        return None
    time = event_time(newest)
    if labels.FORGOTTEN in newest.annotations or (now - time > memory.KEPT_FOR and not is_from_a_restore(schedule)):
        return None
    return schedule.status.but(
        id=newest.annotations[labels.TRIGGER_UID],
        former_names=memory.with_former_name(None, last_name, schedule.name),
        renamed_at=now.replace(microsecond=0) if last_name != schedule.name else None,
        # Nothing tells since when it has been suspended.
        handled_through=max(time, schedule.created) if schedule.spec.suspend else time,
        last_schedule_time=time,
        times=times_json(schedule.spec),
        times_digest=times_digest(schedule.spec),
        reset=memory.reset_request(schedule, None),
    )


def after_reset(schedule: Schedule, now: datetime) -> ScheduleStatus | None:
    """The status once a new request to reset the Schedule has been carried out."""
    status = schedule.status
    if (request := memory.reset_request(schedule, status.reset)) is None:
        return None
    now = now.replace(microsecond=0)
    kept = {"id", "former_names", "counted", "conditions", "checkpoint", "times", "times_digest"}
    forgotten = dict.fromkeys(ScheduleStatus.model_fields.keys() - kept)
    return status.but(**forgotten).but(reset=request, handled_through=now, settled_through=now)
