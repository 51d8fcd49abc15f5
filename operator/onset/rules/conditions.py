"""The only code that builds conditions from a Readiness, so that they can't contradict one another."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal, TypeVar

from onset.api.problems import Invalid
from onset.api.reasons import Reason
from onset.api.status import Condition, Status
from onset.text import one_line

S = TypeVar("S", bound=Status)


@dataclass(frozen=True)
class Readiness:
    reason: str
    message: str
    ready: bool = True
    stalled: bool = False


def not_ready(reason: str, message: str) -> Readiness:
    return Readiness(reason, message, ready=False)


def stalled(reason: str, message: str) -> Readiness:
    return Readiness(reason, message, ready=False, stalled=True)


def invalid(error: Invalid) -> Readiness:
    return stalled(Reason.INVALID_SPEC, str(error))


def summarise(status: S, readiness: Readiness, generation: int, now: datetime, overdue: str | None = None) -> S:
    """`status` with its conditions brought up to date."""

    def condition(type: str, holds: bool, reason: str, message: str) -> Condition:
        value: Literal["True", "False"] = "True" if holds else "False"
        before = status.condition(type)
        return Condition(
            type=type,
            status=value,
            reason=reason,
            message=one_line(message),
            last_transition_time=before.last_transition_time if before and before.status == value else now,
            observed_generation=generation,
        )

    conditions = [condition("Ready", readiness.ready, readiness.reason, readiness.message)]
    if readiness.stalled:
        conditions.append(condition("Stalled", True, readiness.reason, readiness.message))
    if overdue:
        conditions.append(condition("Overdue", True, "Overdue", overdue))
    return status.but(conditions=conditions, observed_generation=generation)
