"""Two releases may use a Ledger or a Report at once."""

import json
import zlib
from base64 import b64decode, b64encode
from typing import get_args

import pytest
from pydantic import BaseModel

from onset.api import kinds
from onset.api.stored import FORMAT, Stored
from tests.builders import read, stamp

stored_kinds = pytest.mark.parametrize("kind", [kinds.LEDGER, kinds.REPORT], ids=repr)

NEW = {"novelty": {"inner_name": [1, None]}}
TIME = stamp("10:00")
SOURCE = {"scope": {"connection": "s3", "path": "/in/*"}, "epoch": 1, "changes": ["Created"], "settle": "0s"}
STATE = {
    "listed": SOURCE,
    "pages": [{"name": "page", "records": 1}],
    "timeShift": {"noticed": TIME, "seconds": 3600, "files": 5},
    "summary": {"settlingKeys": [{"key": {}, "since": TIME}], "error": {"reason": "Unreachable", "message": "down"}},
}
SENSOR = {
    "lockout": {"rejections": 1, "retryAt": TIME, "message": "no", "credentials": "abc"},
    "notifications": {"settings": "abc", "working": True},
    "rest": {"config": "abc", "until": TIME},
}
CALL = {"key": "0123456789abcdef", "time": TIME}
INBOX = {"calls": [CALL], "pages": [{"name": "page"}], "secret": {"name": "hook", "auth": "Bearer"}}
ARRIVAL = {
    "call": CALL,
    "source": "in",
    "noticed": TIME,
    "file": {"connection": "s3", "path": "/in/a", "size": 1, "version": "v1", "revision": 1, "covered": {}},
    "upstream": {
        "uid": "uid",
        "summary": {"pipeline": "load", "run": "r", "outcome": "Succeeded", "time": TIME, "completionTime": TIME},
    },
}
TRIGGER = {
    "receiver": {"trigger": "hook", "auth": "Bearer", "secret": "hook"},
    "restoredReport": {"uid": "uid", "sequence": 1, "changedAt": TIME, "takenInAt": TIME},
    **{"id": "id", "born": TIME, "since": TIME, "waiting": [ARRIVAL], "inherited": {"in": STATE}},
    "pages": [{"name": "page", "count": 1}],
    "setRequests": [{"time": TIME, "action": "Release"}],
    "outbox": [{"runs": ["r"], "sizes": [1], "arrivals": [ARRIVAL]}],
    "upstreams": {"load/Succeeded": {"first": TIME, "last": TIME}},
    "earlierGaps": {"load/Succeeded": [{"first": TIME, "last": TIME}]},
    "jobs": {"CronJob/export": {"since": TIME}},
    "config": {
        **{"sources": {"in": SOURCE}, "epoch": 1, "poll": {"interval": "1m"}, "active": True},
        **{"quotaFiles": 1, "quotaBytes": 1, "generation": 1, "awakeSince": TIME},
        "markerRequest": {"time": TIME, "source": "in", "path": "/in/a"},
    },
}
BATCH = {"sequence": 1, "source": "in", "connection": "s3", "revision": 1, "noticed": TIME, "covered": {"/in/a": {}}}
FULL = {
    kinds.LEDGER: {
        "trigger": TRIGGER,
        "schedule": {"deletedAt": TIME, "status": {}},
        "sensor": SENSOR,
        "successes": {"upstream": "load", "entries": ""},
    },
    kinds.REPORT: {"sources": {"in": STATE}, "batches": [BATCH], "sensor": SENSOR, "inbox": INBOX},
}


def models_in(annotation):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return {annotation}.union(*(models_in(field.annotation) for field in annotation.model_fields.values()))
    return set().union(*map(models_in, get_args(annotation)))


def with_new_fields(value, met):
    """As JSON, with a further field in every model."""
    if isinstance(value, BaseModel):
        met.add(type(value))
        fields = type(value).model_fields.items()
        inner = {field.alias: getattr(value, name) for name, field in fields if models_in(field.annotation)}
        return value.to_json() | with_new_fields(inner, met) | NEW
    if isinstance(value, dict):
        return {key: with_new_fields(each, met) for key, each in value.items() if each is not None}
    return [with_new_fields(each, met) for each in value]


@stored_kinds
def test_unknown_fields_survive_a_read_and_a_write_at_every_level(kind):
    met = set()
    newer = with_new_fields(read(kind, "old", {"format": FORMAT, **FULL[kind]}).spec, met)
    assert met == models_in(kind.spec)
    written = read(kind, "new", newer).spec.but(format=FORMAT).to_json()
    if inbox := written.get("inbox"):
        inbox["calls"] = json.loads(zlib.decompress(b64decode(inbox["calls"])))
    assert written == newer


@stored_kinds
@pytest.mark.parametrize(("format", "readable"), [(FORMAT, True), (FORMAT + 1, False), (0, False), (None, False)])
def test_a_newer_format_is_unreadable(kind, format, readable):
    assert read(kind, "stored", {"format": format}).readable is readable


@stored_kinds
def test_no_stored_model_embeds_one_that_users_write(kind):
    assert [model for model in models_in(kind.spec) if not issubclass(model, Stored)] == []


@pytest.mark.parametrize(
    "packed",
    [zlib.compress(b"[" + b" " * 2_000_000 + b"]"), zlib.compress(b"[" * 5000), b"plain"],
    ids=["huge", "deep", "plain"],
)
def test_forged_calls_make_their_report_unreadable(packed):
    assert not read(kinds.REPORT, "hook", {"format": FORMAT, "inbox": {"calls": b64encode(packed).decode()}}).readable
