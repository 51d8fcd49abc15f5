"""Carrying a Schedule's status over to the Schedule that takes its place, after a deletion, a rename or a restore."""

from contextlib import suppress
from dataclasses import replace

from onset.api import kinds
from onset.api.kinds import Schedule
from onset.api.ledger import LedgerSpec
from onset.api.problems import Invalid, parse
from onset.api.schedule import ScheduleStatus
from onset.api.stored import FORMAT
from onset.controllers.blocked import await_predecessor, await_restore
from onset.controllers.context import Context
from onset.kube.transport import ApiError
from onset.rules import names
from onset.rules.runs.properties import is_from_a_restore
from onset.rules.schedules import memory
from onset.rules.triggers.memory import renamed_from, reset_request, with_former_name


async def with_memory(context: Context, schedule: Schedule) -> Schedule:
    """A Schedule that has yet to begin continues where the last one stopped. One that is reset begins again."""
    if schedule.status.handled_through:
        status = memory.after_reset(schedule, context.clock())
    else:
        await_restore(context, schedule)
        status = _inherited_status(context, schedule, schedule.name)
        if is_from_a_restore(schedule) and (checkpoint := await _read_checkpoint(context, schedule)):
            status = memory.from_checkpoint(schedule, checkpoint, status, context.clock())
        if memory.may_yield_to(schedule, status, renamed_from(schedule)) and (
            old := await_predecessor(context, schedule)
        ):
            status = memory.last_in_use(
                (_inherited_status(context, schedule, old), context.schedule_deleted_at(schedule.namespace, old)),
                (status, context.schedule_deleted_at(schedule.namespace, schedule.name)),
            )
        if status is None:
            # Noted even if there was no such Schedule, so that a later one of that name isn't taken for it.
            former = with_former_name(None, renamed_from(schedule) or schedule.name, schedule.name)
            return replace(
                schedule, status=schedule.status.but(reset=reset_request(schedule, None), former_names=former)
            )
    # Written first, because the names of its Runs and their owner come from status.id.
    return await context.client.replace_status(schedule, status, urgent=True) if status else schedule


def _inherited_status(context: Context, schedule: Schedule, name: str) -> ScheduleStatus | None:
    if status := context.status_of_deleted_schedule(schedule.namespace, name):
        return memory.from_status(schedule, name, status, context.clock())
    runs = context.runs_of_trigger(kinds.SCHEDULE.name, schedule.namespace, name)
    return memory.from_runs(schedule, name, [run for run in runs if not context.is_in_reserve(run)], context.clock())


async def _read_checkpoint(context: Context, schedule: Schedule) -> ScheduleStatus | None:
    ledger = await context.client.get(kinds.LEDGER, schedule.namespace, names.checkpoint(schedule.name))
    with suppress(Invalid):
        # A restored one has no owner. One that has is about to be deleted with it.
        if ledger and ledger.readable and ledger.owner is None and ledger.spec.checkpoint:
            return parse(ScheduleStatus, ledger.spec.checkpoint, "status")
    return None


async def with_checkpoint(
    context: Context, schedule: Schedule, status: ScheduleStatus, *, has_runs: bool
) -> ScheduleStatus:
    """Copy the status to a Ledger if the Schedule's Runs no longer tell where it is. Such Ledgers aren't watched."""
    if not memory.needs_checkpoint(schedule, status, has_runs=has_runs):
        return status
    name, kept = names.checkpoint(schedule.name), memory.to_keep(schedule, status).to_json()
    owned = {"ownerReferences": schedule.as_owner()}
    try:
        if (ledger := await context.client.get(kinds.LEDGER, schedule.namespace, name)) is None:
            metadata = {"name": name, "namespace": schedule.namespace, **owned}
            spec = LedgerSpec(format=FORMAT, checkpoint=kept)
            await context.client.create(
                kinds.LEDGER, kinds.LEDGER.manifest(metadata, spec=spec.to_json()), urgent=False
            )
        elif ledger.readable:  # Otherwise a newer release has written it.
            await context.client.replace(ledger, ledger.spec.but(checkpoint=kept), owned)
    except ApiError as error:
        if not error.refused:  # A quota on Ledgers must not stop the Schedule.
            raise
    return status.but(checkpoint=status.handled_through)
