"""The commands on Pools, and on triggers that wait or follow work outside the namespace's Pipelines."""

import json

import pytest

from onset.api import labels
from onset.explain import installations
from tests.builders import condition, declared, stamp, template

EXPORT = {"cronJob": "export", "namespace": "sales"}


def ready(reason, message="", holds=True, **status):
    return {"observedGeneration": 1, "conditions": [condition("Ready", str(holds), reason, message)], **status}


@pytest.fixture(autouse=True)
def _workload(api, monkeypatch):
    monkeypatch.setattr(installations, "_SECOND_LOOK_SECONDS", 0)
    api.add("pools", "db", {"maxActive": 2}, ready("Full", "It is full", active=2, waiting=5, pipelines=1))
    api.add("pipelines", "load", {"jobTemplate": template()}, ready("Valid"))
    api.add(
        "pipelines", "report", {"jobTemplate": template(), "pool": "db", "parameters": declared(day="")}, ready("Valid")
    )
    api.add("runs", "load-1", {"pipeline": "load"}, {"phase": "Succeeded", "completionTime": stamp("03:00")})


def follow(api, *upstreams, status=None, **spec):
    spec = {"pipeline": "report", "upstreams": upstreams, "parameters": [{"name": "day", "from": "time"}], **spec}
    api.add("pipelinetriggers", "after", spec, status or ready("Watching"))


def test_status_has_the_pools(onset):
    rows = [line.split() for line in onset("status").stdout.splitlines()]
    header = rows.index(["POOL", "STATE", "ACTIVE", "LIMIT", "WAITING", "PIPELINES", "MESSAGE"])
    assert rows[header + 1] == ["db", "Full", "2", "2", "5", "1", "It", "is", "full"]

    data = json.loads(onset("status", "-o", "json").stdout)
    assert [(each["name"], each["maxActive"], each["status"]["waiting"]) for each in data["pools"]] == [("db", 2, 5)]
    assert [each.get("pool") for each in data["pipelines"]] == [None, "db"]


@pytest.mark.parametrize(
    "words", [["status"], ["why", "db"], ["graph"], ["suspend", "db"], ["run", "report"], ["runs"]]
)
@pytest.mark.parametrize(
    "spec", [{}, {"maxActive": "two"}, {"timeZone": "Mars"}], ids=["empty", "unreadable", "invalid"]
)
def test_any_pool_can_be_handled(onset, api, words, spec):
    api.add("pools", "db", spec)
    assert onset(*words).exit_code == 0


@pytest.mark.parametrize(("code", "warning"), [(403, True), (404, False)])
def test_the_role_or_the_crds_may_lack_pools(onset, api, code, warning):
    api.refusals["/pools"] = (code, "no")
    result = onset("status")
    assert (result.exit_code, "can't read Pools" in result.stderr, "report" in result.stdout) == (0, warning, True)
    assert "report" in onset("status", "-A").stdout
    assert onset("suspend", "report").stdout == "pipeline/report suspended\n"


def test_a_suspended_pool_is_pointed_out_until_it_is_resumed(onset, api):
    warning = "Pool db is suspended, so its Runs wait until you run: onset resume pool/db"
    assert onset("suspend", "db").stdout == "pool/db suspended\n"
    assert warning in onset("run", "report").stderr
    assert warning in onset("resume", "report").stderr

    assert onset("resume", "pool/db").stdout == "pool/db resumed\n"
    assert api.all("pools")[0]["spec"] == {"maxActive": 2}
    assert onset("run", "report").stderr == ""


def test_a_missing_pool_is_pointed_out(onset, api):
    api.objects["pools"].clear()
    assert "Pool db doesn't exist in this namespace, so its Runs wait" in onset("run", "report").stderr


def test_a_pool_and_a_pipeline_of_one_name_need_the_kind(onset, api):
    api.add("pools", "load", {})
    assert "say pipeline/load or pool/load" in onset("suspend", "load").stderr


@pytest.mark.parametrize("options", [[], ["--upstream", "load-1"]])
def test_a_trigger_fires_by_hand_for_its_local_upstream(onset, api, options):
    follow(api, EXPORT, {"pipeline": "load", "namespace": "data"}, priority=3)
    assert onset("run", "--trigger", "after", *options).exit_code == 0
    spec = api.all("runs")[-1]["spec"]
    assert (spec["event"]["upstreams"][0]["run"], spec["priority"]) == ("load-1", 3)


@pytest.mark.parametrize(
    ("upstreams", "match", "options"),
    [
        ([{"cronJob": "load"}], "Any", []),
        ([{"pipeline": "load", "namespace": "sales"}], "Any", ["--upstream", "load-1"]),
        ([EXPORT, {"pipeline": "load"}], "All", []),
        ([EXPORT, {"pipeline": "load"}], "Any", ["--upstream", "export-123"]),
    ],
)
def test_other_upstreams_are_refused_with_a_command_that_works(onset, api, upstreams, match, options):
    follow(api, *upstreams, match=match)
    refusal = onset("run", "--trigger", "after", *options)
    assert (refusal.exit_code, len(api.all("runs"))) == (1, 1)
    assert "can use only Runs in this namespace" in refusal.stderr

    command = refusal.stderr.partition("by hand: onset ")[2].splitlines()[0]
    assert onset(*command.split()).exit_code == 0
    assert api.all("runs")[-1]["spec"] == {"pipeline": "report", "parameters": {"day": "VALUE"}}


@pytest.mark.parametrize("words", [["why", "after"], ["graph"], ["status"]])
def test_another_namespace_is_never_read(onset, api, words):
    follow(api, EXPORT, {"pipeline": "load", "namespace": "sales"})
    api.refusals["namespaces/sales"] = (500, "It was read")
    result = onset(*words)
    assert result.exit_code == 0
    assert "not found" not in result.stdout


def test_the_graph_shows_a_cycle_that_only_the_operator_sees(onset, api):
    follow(api, {"pipeline": "load", "namespace": "sales"}, status=ready("Cycle", holds=False))
    assert "pipelinetrigger/after (stalled: in a cycle)" in onset("graph").stdout


def test_a_rerun_says_when_it_would_wait_for_a_trigger_that_is_gone(onset, api):
    event = {"trigger": {"kind": "Schedule", "name": "tick"}, "time": stamp("02:00")}
    status = {"phase": "Failed", "reason": "WaitTimeout", "completionTime": stamp("03:00")}
    api.add("runs", "r", {"pipeline": "load", "event": event}, status, annotations={labels.WAIT_FOR: "{}"})
    assert "Schedule tick is gone or invalid" in onset("rerun", "r", "--dry-run").stderr
    assert onset("rerun", "r", "--no-wait-for").stderr == ""
    assert labels.WAIT_FOR not in api.all("runs")[-1]["metadata"]["annotations"]
