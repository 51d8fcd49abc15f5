"""From an event to a Run's parameters, and from those to a process."""

from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onset.api.filetrigger import Source
from onset.api.trigger import Binding
from onset.rules.files.sources import BoundSource
from onset.rules.manifests.expansion import escape, expand
from onset.rules.runs import parameters
from onset.rules.triggers.values import EventValues, file_values, resolve
from tests.builders import CONNECTIONS, at, declared, pipeline, source

REGION = {"name": "region", "default": "eu", "enum": ["eu", "us"]}
LOAD = pipeline(parameters=[REGION, {"name": "day"}]).spec


def resolved(event_values, zone="UTC", name="day", **binding):
    return resolve([Binding.model_validate({"name": name, **binding})], event_values, ZoneInfo(zone), LOAD)


def offer(connection, path, **fields):
    bound = BoundSource(Source.model_validate(source("in", connection, **fields)), CONNECTIONS[connection])
    return file_values(bound.describe(path, 7, at("09:30"), "v1"), http=connection == "http")


def test_what_a_file_offers():
    assert offer("sftp", "/in/tx 0301.csv.gz", regex=r"(?P<day>\d+)(?P<unused>x)?") == {
        "file.path": "/in/tx 0301.csv.gz",
        "file.directory": "/in",
        "file.name": "tx 0301.csv.gz",
        "file.stem": "tx 0301.csv",
        "file.extension": "gz",
        "file.url": "sftp://partner.example:22/in/tx%200301.csv.gz",
        "file.localPath": "/onset/files/in/in/tx 0301.csv.gz",
        "file.size": "7",
        "file.modified": "2027-03-01T09:30:00Z",
        "file.groups.day": "0301",
    }


def test_a_file_without_an_extension_has_an_empty_one_and_one_in_s3_has_no_local_path():
    values = offer("s3", "/in/_SUCCESS")
    assert (values["file.stem"], values["file.extension"]) == ("_SUCCESS", "")
    assert "file.localPath" not in values


def test_a_query_is_no_part_of_a_files_name():
    values = offer("http", "/v1/rates.json?since=a/b")
    assert (values["file.directory"], values["file.name"], values["file.extension"]) == ("/v1", "rates.json", "json")


@pytest.mark.parametrize(
    ("binding", "zone", "value"),
    [
        pytest.param({}, "UTC", "2027-03-01T02:30:00Z", id="RFC 3339 by default"),
        pytest.param({}, "Europe/Berlin", "2027-03-01T03:30:00+01:00", id="in the trigger's zone"),
        pytest.param({"offset": "-1d", "format": "%Y-%m-%d"}, "UTC", "2027-02-28", id="yesterday"),
        pytest.param({"format": "%Y-%m-%d"}, "America/New_York", "2027-02-28", id="the local day"),
        pytest.param({"offset": "-1mo", "truncate": "month"}, "UTC", "2027-02-01T00:00:00Z", id="last month"),
    ],
)
@pytest.mark.parametrize("origin", ["time", "file.modified", "upstream.startTime", "upstream.completionTime"])
def test_every_time_can_be_moved_and_formatted(origin, binding, zone, value):
    event_values = EventValues({"in": {origin: "2027-03-01T02:30:00Z"}})
    assert resolved(event_values, zone, **{"from": origin}, **binding) == ({"day": value}, [])


def test_a_value_that_merely_looks_like_a_time_is_left_alone():
    event_values = EventValues({"load": {"upstream.outputs.t": "2027-03-01T02:30:00Z"}})
    assert resolved(event_values, "Asia/Tokyo", **{"from": "upstream.outputs.t"})[0] == {"day": "2027-03-01T02:30:00Z"}


def test_empty_text_is_a_value():
    assert resolved(EventValues.at(at("10:00")), value="") == ({"day": ""}, [])
    assert resolved(EventValues({"in": {"file.extension": ""}}), **{"from": "file.extension"}) == ({"day": ""}, [])


def test_source_says_whose_value_is_meant():
    event_values = EventValues({"tx": {"file.name": "t.csv"}, "rates": {"file.name": "r.csv"}})
    assert resolved(event_values, source="tx", **{"from": "file.name"})[0] == {"day": "t.csv"}


def test_a_missing_value_is_named_with_the_likely_cause():
    event_values = EventValues({"load": {}}, {"load": "it was cut off"})
    assert resolved(event_values, **{"from": "upstream.outputs.day"}) == (
        {},
        ["parameter 'day' has no value: upstream.outputs.day of load is missing (it was cut off)"],
    )


@pytest.mark.parametrize(
    ("name", "values"),
    [pytest.param("region", {}, id="leaves the default"), pytest.param("day", {"day": ""}, id="or else is empty")],
)
def test_an_optional_value_that_is_missing(name, values):
    assert resolved(EventValues({"load": {}}), name=name, optional=True, **{"from": "upstream.outputs.x"}) == (
        values,
        [],
    )


def test_a_time_that_is_moved_off_the_calendar_is_missing():
    values, errors = resolved(EventValues.at(at("10:00")), offset="-9999y", **{"from": "time"})
    assert (values, errors) == ({}, ["parameter 'day' has no value: time is missing"])


@pytest.mark.parametrize(
    ("value", "said"),
    [
        pytest.param("a\0b", "holds a NUL, which an environment variable can't contain", id="a NUL"),
        pytest.param("é" * 16385, "is 32770 bytes long, over the limit of 32768", id="too many bytes"),
    ],
)
def test_a_value_that_no_process_could_get_is_refused_even_if_optional(value, said):
    event_values = EventValues({"load": {"upstream.outputs.x": value}})
    assert resolved(event_values, optional=True, **{"from": "upstream.outputs.x"}) == (
        {},
        [f"parameter 'day': upstream.outputs.x {said}"],
    )
    assert parameters.mistakes(LOAD, {"day": value}) == [f"the value of 'day' {said}"]


GIVEN = {
    "just the required one": ({"day": "x" * 32768}, []),
    "nothing": ({}, ["the required parameter 'day' has no value"]),
    "a near miss": (
        {"day": "", "Region": "us"},
        ["the Pipeline declares no parameter 'Region'; did you mean 'region'?"],
    ),
    "outside the enum": ({"day": "", "region": "US"}, ["'region' must be 'eu' or 'us', not 'US'; did you mean 'us'?"]),
    "any other variable": ({"day": "", "LD_PRELOAD": "x"}, ["the Pipeline declares no parameter 'LD_PRELOAD'"]),
}


@pytest.mark.parametrize(("values", "mistakes"), GIVEN.values(), ids=GIVEN)
def test_a_run_can_set_only_what_is_declared(values, mistakes):
    assert parameters.mistakes(LOAD, values) == mistakes


def test_given_values_override_defaults():
    assert parameters.values_for(LOAD, {"day": "1"}) == {"region": "eu", "day": "1"}
    assert parameters.values_for(LOAD, {"region": "us"}) == {"region": "us"}


def test_defaults_count_towards_the_size_of_all_values():
    spec = pipeline(parameters=declared("a", "b", c="x" * 30_000)).spec
    assert parameters.mistakes(spec, {"a": "x" * 30_000, "b": "x" * 30_000}) == [
        "the parameters take 90000 bytes together, over the limit of 65536"
    ]


@pytest.mark.parametrize(
    ("text", "expanded"),
    [
        ("--day=$(day)", "--day=1"),
        ("$$(day)", "$(day)"),
        ("$$$(day)", "$1"),
        ("$(unknown) $day ${day} $() $", "$(unknown) $day ${day} $() $"),
        ("$(day $$", "$(day $"),
        ("$(basename $(day))", "$(basename $(day))"),
        ("$(again)", "$(day)"),
    ],
)
def test_references_are_expanded_as_the_kubelet_does_it(text, expanded):
    assert expand(text, {"day": "1", "again": "$(day)"}) == expanded


@settings(derandomize=True, deadline=None, database=None, max_examples=100)
@given(st.lists(st.sampled_from(["$", "(", ")", "DEMO", "$(DEMO)", "\n"])).map("".join))
def test_an_escaped_value_arrives_unchanged(value):
    assert expand(escape(value), {"DEMO": "secret"}) == value
