"""What `why` has to say about one object."""

from dataclasses import dataclass, field
from typing import Literal

Health = Literal["Fine", "Waiting", "Broken"]


@dataclass
class Finding:
    subject: str
    health: Health
    reason: str
    message: str
    details: list[str] = field(default_factory=list)
    advice: str | None = None
    """The next step. None when a cause below has it."""
    causes: list["Finding"] = field(default_factory=list)
    """The objects that it waits for."""
    stale: bool = False
    """Whether the status may no longer be true. A stale status gives no next step."""

    def leads_to_a_fault(self) -> bool:
        return any(cause.health == "Broken" or cause.leads_to_a_fault() for cause in self.causes)

    def mentions(self, subject: str) -> bool:
        return self.subject == subject or any(cause.mentions(subject) for cause in self.causes)
