"""A trigger's memory outlives the trigger. A trigger of the same name takes it over, and so does a renamed one."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from onset.api import labels
from onset.api.kinds import Ledger, Trigger
from onset.api.ledger import Span, TriggerLedger
from onset.rules import names

KEPT_FOR = timedelta(days=7)
_FORMER_NAMES = 20


def renamed_from(trigger: Trigger) -> str | None:
    name = trigger.annotations.get(labels.RENAMED_FROM, "").strip()
    return name if name and name != trigger.name else None


def with_former_name(former_names: Sequence[str] | None, old: str, new: str) -> list[str] | None:
    return [name for name in dict.fromkeys([*(former_names or ()), old]) if name != new][-_FORMER_NAMES:] or None


def reset_request(trigger: Trigger, done: str | None) -> str | None:
    """The request, if it is newer than the one that was `done`. So applying a saved manifest resets nothing."""
    request = trigger.annotations.get(labels.RESET_REQUESTED, "")[:64]
    return request if request > (done or "") else None


def oldest(ledgers: Sequence[Ledger]) -> Ledger | None:
    """A trigger has two only if a restore brought its Ledger after it had begun a new one."""

    def age(ledger: Ledger) -> tuple[datetime, str]:
        state = ledger.spec.trigger if ledger.readable else None
        return state.born if state else ledger.created, ledger.name

    return min(ledgers, key=age, default=None)


def first_state(trigger: Trigger, now: datetime) -> TriggerLedger:
    now, request = now.replace(microsecond=0), reset_request(trigger, None)
    is_reset = trigger.status.ledger is not None
    return TriggerLedger(
        id=names.digest(trigger.uid, request, length=32) if request else trigger.uid,
        born=now if is_reset else trigger.created,
        since=now,
        trigger_uid=trigger.uid,
        reset=request,
    )


def retired(state: TriggerLedger, now: datetime) -> TriggerLedger:
    config = state.config and state.config.but(active=False)
    return state.but(deleted_at=state.deleted_at or now.replace(microsecond=0), config=config)


def taken_over(state: TriggerLedger, last_name: str, trigger: Trigger, now: datetime) -> TriggerLedger:
    if state.deleted_at and state.upstreams:  # Runs that ended in between were announced without it.
        absence = Span(first=state.deleted_at, last=now.replace(microsecond=0))
        state = state.but(upstreams=dict.fromkeys(state.upstreams, absence))
    if state.config and state.trigger_uid not in (None, trigger.uid):  # So that poll.timeout counts from now.
        state = state.but(config=state.config.but(generation=0))
    former_names = with_former_name(state.former_names, last_name, trigger.name)
    return state.but(trigger_uid=trigger.uid, deleted_at=None, former_names=former_names)


def _deletion_time(ledger: Ledger) -> datetime | None:
    """When the Ledger's trigger was found to be gone."""
    kept = (ledger.spec.schedule or ledger.spec.trigger) if ledger.readable else None
    return kept.deleted_at if kept else None


def kept_until(ledger: Ledger) -> datetime | None:
    """Counted from a restore too, because a backup may be older than a week, and its trigger may come after it."""
    deleted_at = _deletion_time(ledger)
    return max(deleted_at, ledger.created) + KEPT_FOR if deleted_at else None
