"""The part of a status that kstatus, Argo CD and `kubectl wait` read."""

from typing import Literal

from onset.api.base import Model
from onset.api.scalars import Timestamp


class Condition(Model):
    type: str
    """Ready, Stalled (only an edit can help) or Overdue."""
    status: Literal["True", "False", "Unknown"]
    """Whether the condition holds."""
    reason: str
    """The cause, as one word."""
    message: str
    """The cause, in a sentence."""
    last_transition_time: Timestamp
    """When the condition's status last changed."""
    observed_generation: int | None = None
    """The generation of the spec that this condition describes."""


class Status(Model):
    observed_generation: int | None = None
    """The generation of the spec that this status describes."""
    conditions: list[Condition] = []
    """Ready, and Stalled when only an edit can help."""

    def condition(self, type: str) -> Condition | None:
        return next((condition for condition in self.conditions if condition.type == type), None)

    @property
    def ready_reason(self) -> str | None:
        ready = self.condition("Ready")
        return ready.reason if ready else None
