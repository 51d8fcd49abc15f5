"""The one place where a verdict becomes conditions, so that they can't contradict one another."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, TypeVar

from onset.api.problems import Invalid, printable
from onset.api.status import Condition, Status

S = TypeVar("S", bound=Status)

_LONGEST_MESSAGE = 2000


@dataclass(frozen=True)
class Verdict:
    reason: str
    message: str
    ready: bool = True
    stalled: bool = False


def not_ready(reason: str, message: str) -> Verdict:
    return Verdict(reason, message, ready=False)


def stalled(reason: str, message: str) -> Verdict:
    return Verdict(reason, message, ready=False, stalled=True)


def invalid(error: Invalid) -> Verdict:
    return stalled("InvalidSpec", str(error))


def summarise(status: S, verdict: Verdict, generation: int, now: datetime, overdue: str | None = None) -> S:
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

    conditions = [condition("Ready", verdict.ready, verdict.reason, verdict.message)]
    if verdict.stalled:
        conditions.append(condition("Stalled", True, verdict.reason, verdict.message))
    if overdue:
        conditions.append(condition("Overdue", True, "Overdue", overdue))
    return status.but(conditions=conditions, observed_generation=generation)


def one_line(text: str) -> str:
    """Text from anywhere, made safe for a table or a terminal."""
    short = " ".join(text.split()) if "\n" in text else text
    if len(short) > _LONGEST_MESSAGE:
        short = short[:_LONGEST_MESSAGE] + "..."
    return printable(short)


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def listed(words: Iterable[str], last: str = "and", most: int = 10) -> str:
    items = list(words)
    if len(items) > most:
        items[most:] = [f"{len(items) - most} more"]
    return f"{', '.join(items[:-1])} {last} {items[-1]}" if len(items) > 1 else "".join(items)


def earliest(*times: datetime | None) -> datetime | None:
    return min(filter(None, times), default=None)


def latest(*times: datetime | None) -> datetime | None:
    return max(filter(None, times), default=None)
