"""The CRD limits every part of a Run's event, above all that Onset writes."""

from zoneinfo import ZoneInfo

import pytest

from onset.api import kinds, limits
from onset.api.connection import ConnectionSpec
from onset.api.run import Event
from onset.api.trigger import Binding
from onset.rules.files.sources import BoundSource
from onset.rules.triggers.overdue import lateness
from onset.rules.triggers.values import EventValues, resolve
from tests.api.test_crds import nodes, root
from tests.builders import at, file_trigger, pipeline, run, source

SCHEMA = root(kinds.RUN)["properties"]["spec"]["properties"]["event"]


def too_large(value, schema, path=""):
    if any(len(value) > schema[limit] for limit in ("maxLength", "maxItems", "maxProperties") if limit in schema):
        yield path
    elif isinstance(value, list):
        for item in value:
            yield from too_large(item, schema["items"], f"{path}[]")
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from too_large(item, schema.get("additionalProperties") or schema["properties"][key], f"{path}.{key}")


def test_every_string_list_and_map_has_a_limit():
    for path, node in nodes(SCHEMA):
        if node["type"] in ("string", "array") or "additionalProperties" in node:
            assert node.keys() & {"maxLength", "maxItems", "maxProperties", "enum", "format"}, path


def test_an_event_that_the_schema_refuses_is_still_read_if_it_was_stored():
    event = {"files": [{"source": "in", "path": "/" + "a" * 1_400_000}], "errors": ["no"] * 200}
    assert list(too_large(event, SCHEMA)) == [".files[].path", ".errors"]
    assert run(event=event).spec.event.to_json() == event


@pytest.mark.parametrize(
    "connection",
    [
        {"sftp": {"host": "h" * 253, "username": "u", "secretName": "s"}},
        {"volume": {"mountPath": "/" + "é" * 1023, "source": {}}},
    ],
    ids=["sftp", "volume"],
)
def test_the_longest_file_fits(connection):
    (wide,) = file_trigger(source(path="/**", regex="(?P<all>.*)")).spec.sources
    bound = BoundSource(wide, ConnectionSpec.model_validate(connection))
    file = bound.describe("/" + "%" * (limits.PATH_BYTES - 1), version="v" * 100_000)
    assert list(too_large(Event(files=[file]).to_json(), SCHEMA)) == []


def test_the_longest_messages_fit():
    bindings = [Binding(name=f"p{n}", from_="upstream.outputs.rows") for n in range(limits.PARAMETERS)]
    offered = EventValues({"up": {}}, hints={"up": "why " * 10_000})
    _, errors = resolve(bindings, offered, ZoneInfo("UTC"), pipeline().spec)
    trigger = file_trigger(overdue={"cron": "@daily", "within": "1h"})
    late = lateness(trigger, at("10:00"), ["s" * 63] * limits.SOURCES, "state " * 10_000)
    assert len(errors) == limits.PARAMETERS
    assert list(too_large(Event(errors=errors, overdue=late).to_json(), SCHEMA)) == []
