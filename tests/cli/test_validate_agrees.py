"""`onset validate` reports an error exactly when the operator would refuse the same manifests."""

import json
from itertools import product

import pytest

from onset.api import kinds
from onset.api.run import Phase, TriggerRef
from onset.cli.manifests.inputs import Manifest
from onset.cli.manifests.validation import complaints_about, own_objects
from onset.cli.manifests.yaml_reader import node_of
from onset.rules.runs import gate
from onset.rules.runs.admission import GateFacts, pipeline_blocker
from onset.rules.runs.slots import Occupancy
from onset.rules.triggers.summaries import trigger_blocker
from tests.builders import CONNECTION_SPECS, CONNECTIONS, at, declared, stored
from tests.cli.support import file_trigger, follower, manifest, pipeline, schedule, text_of

BIG = "x" * 32 * 1024
S3 = manifest("Connection", "s3", **CONNECTION_SPECS["s3"])
CAUSE = {"kind": "FileTrigger", "name": "files"}

PIPELINES = {
    "plain": pipeline(),
    "needs a file": pipeline(parameters=declared("triggerfile")),
    "needs a day": pipeline(parameters=declared("day")),
    "enum": pipeline(parameters=[{"name": "day", "enum": ["mon"], "default": "mon"}]),
    "defaults at the limit": pipeline(parameters=declared(a=BIG, b=BIG, day="")),
    "defaults past the limit": pipeline(parameters=declared(a=BIG, b=BIG, c=BIG)),
}


def files(*paths, source="in", **event):
    return {"trigger": CAUSE, "files": [{"source": source, "path": path} for path in paths], **event}


EVENTS = {
    "none": {},
    "one file": files("/in/a.csv"),
    "two files": files("/in/a.csv", "/in/b.csv"),
    "a batch of one": files("/in/a.csv", batch=True),
    "not covered": files("/out/a.csv"),
    "unknown source": files("/in/a.csv", source="out"),
    "no trigger": files("/in/a.csv", trigger=None),
    "a Schedule's files": files("/in/a.csv", trigger={"kind": "Schedule", "name": "tick"}),
    "errors": {"errors": ["no day"]},
    "large": {"key": {"day": BIG * 7}},
    "large once located": files(*(f"/in/{n}{'x' * 300}.csv" for n in range(400))),
}
VALUES = [{}, {"day": "tue"}, {"day": "\0"}, {"triggerfile": "x"}]


def errors_in(subject, *others):
    objects = own_objects([Manifest("", node_of(each)) for each in (subject, *others)])
    title = f"{subject['kind']}/{subject['metadata']['name']}"
    return [each for each in complaints_about(objects) if each.severity == "error" and each.object == title]


@pytest.mark.parametrize("name", PIPELINES)
def test_pipelines(name):
    is_refused = pipeline_blocker("load", stored(kinds.PIPELINE, PIPELINES[name])) is not None
    assert bool(errors_in(PIPELINES[name])) == is_refused == (name == "defaults past the limit")


@pytest.mark.parametrize("event", EVENTS)
def test_runs(event):
    outcomes = set()
    for load, values, target in product(list(PIPELINES.values())[:-1], VALUES, ["load", "other"]):
        trigger = file_trigger(pipeline=target)
        run = manifest("Run", "r", pipeline="load", parameters=values, event=EVENTS[event])
        triggers = {TriggerRef(**CAUSE): stored(kinds.FILE_TRIGGER, trigger)}
        facts = GateFacts(stored(kinds.PIPELINE, load), triggers, CONNECTIONS)
        decision = gate.decide([stored(kinds.RUN, run)], Occupancy(), facts, at("12:00"))
        fails = any(state.phase is Phase.FAILED for _, state in decision.next_states)
        assert bool(errors_in(run, load, trigger, S3)) == fails != bool(decision.start)
        outcomes.add(fails)
    assert outcomes == ({True, False} if event in list(EVENTS)[:4] else {True})


def test_triggers():
    bindings = [[], [{"name": "day", "value": "tue"}], [{"name": "day", "from": "time"}]]
    outcomes = set()
    for load, parameters in product(list(PIPELINES.values())[:-1], bindings):
        for trigger in (
            schedule(parameters=parameters),
            file_trigger(parameters=parameters),
            file_trigger(parameters=parameters, runPer="Batch"),
            follower("after", "up", "load", parameters=parameters),
        ):
            blocker = trigger_blocker(stored(kinds.TRIGGERS[trigger["kind"]], trigger), stored(kinds.PIPELINE, load))
            assert bool(errors_in(trigger, load, S3)) == bool(blocker)
            outcomes.add(bool(blocker))
    assert outcomes == {True, False}


@pytest.mark.parametrize(
    ("event", "others", "fails"),
    [
        ("two files", [PIPELINES["needs a file"]], True),
        ("one file", [PIPELINES["needs a file"]], False),
        ("not covered", [pipeline()], False),
        ("not covered", [file_trigger()], False),
        ("not covered", [file_trigger(), S3], True),
        ("no trigger", [], True),
        ("large", [], True),
    ],
)
def test_a_run_is_judged_only_by_what_is_in_the_files(event, others, fails):
    assert bool(errors_in(manifest("Run", "r", pipeline="load", event=EVENTS[event]), *others)) == fails


@pytest.mark.parametrize(
    "trigger",
    [schedule(cron=None, monthly={"nth": 1}), schedule(cron=None, yearly={"weekday": "MON"}), file_trigger(join={})],
)
def test_the_rules_in_the_crds_hold_offline_too(trigger):
    assert errors_in(trigger)


def test_a_value_that_no_upstream_run_can_have_is_a_warning(onset):
    after = follower("after", "up", "load", parameters=[{"name": "day", "from": "upstream.parameters.dya"}])
    text = text_of(after, PIPELINES["needs a day"], pipeline("up", parameters=declared("day")))
    (problem,) = json.loads(onset("validate", "-", "-o", "json", stdin=text).stdout)["problems"]
    assert problem["severity"] == "warning"
    assert problem["message"] == "Pipeline up declares no parameter 'dya'; did you mean 'day'?"
