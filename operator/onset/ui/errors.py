"""What a visitor is told when a view or an action fails."""

from collections.abc import Sequence
from dataclasses import dataclass

from onset.api.problems import Invalid
from onset.explain.errors import CommandError
from onset.kube.transport import ApiError, NotServed
from onset.ui import prose
from onset.ui.visit import NotFound


@dataclass(frozen=True)
class Mishap:
    status: int
    title: str
    lines: Sequence[str]


def mishap_of(error: CommandError | ApiError | Invalid) -> Mishap:
    if isinstance(error, NotFound):
        return Mishap(404, "Not found", _sentences(*error.args))
    if isinstance(error, CommandError):
        return Mishap(400, "That can't be done", _sentences(*map(prose.without_options, error.args)))
    if isinstance(error, Invalid):
        return Mishap(400, "The object's spec is invalid", [str(error)])
    if error.status == 403 and " cannot " in str(error):
        advice = "Ask for the namespace's view role to read, or for onset-on-call to act."
        return Mishap(403, "Your role doesn't allow this", [str(error), advice])
    if isinstance(error, NotServed):
        advice = "If the API server has just started, try again. If Onset is not installed, install its chart."
        return Mishap(503, "The cluster doesn't serve this", [*_sentences(str(error)), advice])
    if error.status == 409:
        return Mishap(409, "It has changed meanwhile", [*_sentences(str(error)), "Look at it again, and retry."])
    if 0 < error.status < 500:
        return Mishap(error.status, "The cluster refused this", [str(error)])
    return Mishap(502, "The cluster doesn't answer", _sentences(str(error)))


def _sentences(*lines: str) -> list[str]:
    """The command line's errors follow a prefix, so they begin in lower case. So may the name of a field."""
    return [line if line.partition(" ")[0].endswith(":") else line[:1].upper() + line[1:] for line in lines]
