"""What users ask of a trigger through its annotations. A request counts once, if its time is later than the last."""

from contextlib import suppress
from enum import StrEnum
from typing import Annotated

from pydantic import AwareDatetime, Field, TypeAdapter, ValidationError

from onset.api import labels, limits
from onset.api.stored import Stored

_KeyValue = Annotated[str, Field(max_length=limits.KEY_IN_A_REQUEST)]


class SetAction(StrEnum):
    RELEASE = "Release"
    DISMISS = "Dismiss"


class SetRequest(Stored):
    time: AwareDatetime
    """It applies to the sets that had begun by then, and drops nothing that arrived later."""
    action: SetAction
    key: Annotated[dict[str, _KeyValue], Field(max_length=limits.JOIN_KEYS)] = {}
    """It applies to the sets whose key has these values."""


class MarkerRequest(Stored):
    time: AwareDatetime
    source: Annotated[str, Field(max_length=63)]
    path: Annotated[str, Field(max_length=limits.PATH_BYTES)]


_SET_REQUESTS = TypeAdapter[list[SetRequest]](
    Annotated[list[SetRequest], Field(max_length=limits.SET_REQUESTS, fail_fast=True)]
)


def set_requests_in(annotations: dict[str, str]) -> list[SetRequest]:
    with suppress(KeyError, ValidationError):
        return _SET_REQUESTS.validate_json(annotations[labels.SET_REQUESTS])
    return []


def marker_request_in(annotations: dict[str, str]) -> MarkerRequest | None:
    with suppress(KeyError, ValidationError):
        return MarkerRequest.model_validate_json(annotations[labels.MARKER_REQUESTED])
    return None
