"""`from: upstream.files`."""

import json
from zoneinfo import ZoneInfo

import pytest

from onset.api import limits
from onset.rules.runs.parameters import mistakes
from onset.rules.triggers.path_lists import path_list, shortened
from onset.rules.triggers.refit import event_values_of
from onset.rules.triggers.values import EventValues, resolve
from onset.rules.upstreams.upstream_arrivals import UpstreamArrivals, upstream_values
from onset.rules.validation.checks import pipeline_trigger_problems
from tests.builders import declared, finished, pipeline, pipeline_trigger, run
from tests.rules.support import Desk

FILES = {"name": "files", "from": "upstream.files"}
TRIGGER = pipeline_trigger(parameters=[FILES])
MANY = [f"/in/{number:04}-{'ü' * 60}.csv" for number in range(limits.FILES_IN_A_RUN)]


def failed(*paths):
    event = {"files": [{"source": "in", "path": path} for path in paths]} if paths else {}
    return finished("load-1", "10:00", "Failed", event=event)


def alert_for(upstream):
    """The upstream Run is gone by the time that the alert is made."""
    arrivals = UpstreamArrivals(TRIGGER, {})
    (alert,) = Desk(arrivals).advance(arrivals.arrival_of(upstream))
    return alert


def test_it_is_a_valid_source_of_a_value():
    assert pipeline_trigger_problems(TRIGGER.spec) == []


@pytest.mark.parametrize("paths", [[], ["/in/a.csv"], ['/in/"a",\nb\\.csv', "/in/\0", "/in/März.csv"], MANY[:100]])
def test_the_paths_come_as_a_json_list(paths):
    assert json.loads(alert_for(failed(*paths)).spec.parameters["files"]) == paths


def test_a_long_list_is_cut_and_says_how_many_are_left_out():
    alert = alert_for(failed(*MANY))
    *kept, last = json.loads(alert.spec.parameters["files"])
    assert (kept, last, alert.spec.event.errors) == (MANY[: len(kept)], f"... {1000 - len(kept)} more", None)
    assert limits.VALUE_BYTES - 200 < len(alert.spec.parameters["files"].encode()) <= limits.VALUE_BYTES


@pytest.mark.parametrize("room", range(16, 60, 4))
def test_a_list_fits_any_room_and_keeps_its_count_when_it_is_cut_twice(room):
    paths = [f"/é{number}" for number in range(12)]
    for text in (path_list(paths, room), shortened(path_list(paths, 60), room)):
        *kept, last = json.loads(text)
        assert len(text.encode()) <= room
        assert (kept, last) == (paths[: len(kept)], f"... {12 - len(kept)} more")


def test_lists_share_the_room_that_other_values_leave():
    bindings = [FILES | {"name": name} for name in "abc"]
    spec = pipeline_trigger(parameters=bindings).spec
    target = pipeline(parameters=declared(*"abc", note="x" * 30_000)).spec
    offers = EventValues({"load": upstream_values(failed(*MANY), ["upstream.files"])})
    values, errors = resolve(spec.parameters, offers, ZoneInfo("UTC"), target)
    assert (errors, mistakes(target, values)) == ([], [])
    assert json.loads(values["c"])[0] == MANY[0]


def test_an_edit_can_add_it_to_what_already_waits():
    upstream = failed("/in/a.csv")
    arrival = UpstreamArrivals(pipeline_trigger(), {}).arrival_of(upstream)
    arrivals = UpstreamArrivals(TRIGGER, {upstream.uid: upstream})
    waiting = run(event={"upstreams": [arrivals.describe(arrival).to_json()]})
    offered = event_values_of(waiting, TRIGGER, {}, lambda _: upstream).offers["load"]
    assert arrivals.offer(arrival)["upstream.files"] == offered["upstream.files"] == '["/in/a.csv"]'
