"""The Lua scripts, on states that are hard to catch on a cluster. e2e/tests/test_gitops.py has the live ones."""

from datetime import datetime

import pytest

from onset.api import kinds, labels
from onset.api.reasons import Reason
from onset.api.run import Event
from onset.rules.conditions import Readiness, not_ready, stalled, summarise
from onset.rules.manifests.run import run_manifest
from onset.rules.triggers import summaries
from tests.builders import at, body, declared, template
from tests.gitops import argocd

pytestmark = pytest.mark.servers

WORKING = Readiness("Watching", "Waiting for a file")
OWNED = {"ownerReferences": [{"kind": "Pipeline", "name": "load"}]}


def live(kind, spec=None, status=None, **metadata):
    return {"apiVersion": kind.api_version, "kind": kind.name, **body("load", spec or {}, status, **metadata)}


def judged(readiness, overdue=None):
    return summarise(kinds.FILE_TRIGGER.status(), readiness, 1, at("10:00"), overdue)


def pipeline(*parameters):
    return live(kinds.PIPELINE, {"jobTemplate": template(), "parameters": list(parameters)}, labels={"team": "a"})


@pytest.mark.parametrize("kind", kinds.USER_KINDS, ids=str)
@pytest.mark.parametrize("status", [None, {"observedGeneration": -1}], ids=["no status", "the CRD's default"])
def test_what_the_operator_has_not_seen_is_progressing(kind, status):
    assert argocd.health(live(kind, status=status))["status"] == "Progressing"


@pytest.mark.parametrize("readiness", [WORKING, stalled("InvalidSpec", "Bad")], ids=["was healthy", "was degraded"])
def test_an_unobserved_edit_is_progressing(readiness):
    assert argocd.health(live(kinds.FILE_TRIGGER, status=judged(readiness), generation=2))["status"] == "Progressing"


@pytest.mark.parametrize(
    ("suspend", "readiness", "expected"),
    [
        pytest.param(False, WORKING, "Healthy", id="ready"),
        pytest.param(True, summaries.SUSPENDED, "Suspended", id="suspended"),
        pytest.param(False, not_ready(Reason.SENSOR_STARTING, "Soon"), "Progressing", id="sensor starting"),
        pytest.param(False, not_ready(Reason.LOGIN_REJECTED, 'No "feed"'), "Degraded", id="login rejected"),
        pytest.param(True, stalled("InvalidSpec", "Bad"), "Degraded", id="suspension hides no mistake"),
    ],
)
def test_health_follows_the_ready_condition(suspend, readiness, expected):
    found = argocd.health(live(kinds.FILE_TRIGGER, {"suspend": suspend}, judged(readiness)))
    assert found == {"status": expected, "message": readiness.message}


def test_an_overdue_trigger_is_healthy_and_says_that_it_is_overdue():
    found = argocd.health(live(kinds.FILE_TRIGGER, status=judged(WORKING, overdue="No Run by 06:00")))
    assert found == {"status": "Healthy", "message": "No Run by 06:00"}


@pytest.mark.parametrize(
    ("status", "metadata", "expected"),
    [
        pytest.param({"phase": "Waiting", "reason": "Queued"}, {}, "Progressing", id="queued"),
        pytest.param({"phase": "Running"}, {}, "Progressing", id="running"),
        pytest.param({"phase": "Succeeded"}, {"generation": 2}, "Healthy", id="told to stop after it succeeded"),
        pytest.param({"phase": "Failed"}, OWNED, "Degraded", id="failed"),
        pytest.param({"phase": "Skipped"}, OWNED, "Suspended", id="a trigger's, skipped by policy"),
        pytest.param({"phase": "Skipped"}, {}, "Degraded", id="from Git, and never ran"),
    ],
)
def test_a_runs_health_follows_its_phase(status, metadata, expected):
    run = live(kinds.RUN, status=status | {"observedGeneration": 1}, **metadata)
    assert argocd.health(run)["status"] == expected


@pytest.mark.parametrize("given", [{}, {"day": 'it\'s "$(x)"\n'}], ids=["no values", "an awkward value"])
def test_run_now_makes_the_run_that_the_command_line_would(given):
    source = pipeline(*declared(*given, region="eu"))
    expected = run_manifest(kinds.PIPELINE.read(source), None, given, Event())
    assert argocd.created_by("run-now", source, given or None) == expected


def test_run_now_is_offered_only_if_every_required_parameter_can_be_had():
    assert argocd.offers(pipeline(*declared("day", region="eu")))["run-now"] == ["day"]
    assert "run-now" not in argocd.offers(pipeline(*declared("day")), can_ask=False)
    assert argocd.offers(pipeline(*declared(note="")), can_ask=False)["run-now"] == []


@pytest.mark.parametrize("values", [None, {}, {"day": ""}])
def test_run_now_refuses_a_missing_value(values):
    with pytest.raises(argocd.ScriptError, match="the parameter day needs a value"):
        argocd.created_by("run-now", pipeline(*declared("day")), values)


def test_suspending_leaves_empty_objects_as_they_are():
    trigger = live(kinds.PIPELINE_TRIGGER, {"upstreams": [{"selector": {}}], "parameters": []})
    assert argocd.patch_of("suspend", trigger) == {"spec": {"suspend": True}}


def test_poll_annotates_a_trigger_that_has_no_annotations():
    annotations = argocd.patch_of("poll", live(kinds.FILE_TRIGGER))["metadata"]["annotations"]
    assert datetime.fromisoformat(annotations[labels.POLL_REQUESTED]).tzinfo
