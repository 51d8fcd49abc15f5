"""No next step must fail or repeat work, and a stale status gives none."""

import pytest

from onset.api import kinds, labels
from onset.explain.diagnosis import diagnose
from onset.explain.neglect import neglected_work
from onset.explain.snapshot import Evidence, Snapshot
from onset.explain.target import Target
from onset.rules.runs.admission import AWAITS_ACCOUNT
from onset.rules.waits.cycles import ENDLESS_WAIT
from onset.stores.base import deleted, overwritten
from tests.builders import (
    at,
    condition,
    connection,
    declared,
    file_trigger,
    finished,
    pipeline,
    pipeline_trigger,
    read,
    run,
    schedule,
    source,
    stamp,
    template,
)

NOW = at("12:00")
TICK = {"trigger": {"kind": "Schedule", "name": "tick"}, "time": stamp("02:00")}
RUNNING = {"phase": "Running", "reason": "Started", "job": "j"}


def ready(reason):
    return {"observedGeneration": 1, "conditions": [condition("Ready", reason=reason)]}


def load(**spec):
    return pipeline(status=ready("Valid"), **spec)


def failed(name="r", phase="Failed", reason="Error", message="", changed=None, **rest):
    return finished(name, "03:00", phase, status={"reason": reason, "message": message, "changedFile": changed}, **rest)


def why(resource, *others):
    return diagnose(resource, Snapshot([resource, *others]), NOW, Target())


def story(finding):
    return "\n".join([*finding.details, finding.advice or "", *map(story, finding.causes)])


@pytest.mark.parametrize(
    ("first", "event"),
    [
        pytest.param({}, {}, id="by hand"),
        pytest.param({}, TICK, id="an open failure"),
        pytest.param({"meta": {"annotations": {labels.LATEST_ONLY: "true"}}}, TICK, id="catchUp: Latest"),
        pytest.param({"phase": "Skipped", "reason": "Busy"}, TICK, id="skipped"),
        pytest.param({"phase": "Stopped", "reason": "Stopped"}, TICK, id="stopped"),
    ],
)
@pytest.mark.parametrize("status", [RUNNING, {"phase": "Succeeded", "reason": "Completed"}], ids=["going", "done"])
def test_work_that_a_later_run_has_taken_up_is_not_rerun(first, event, status):
    original, later = failed(event=event, **first), run("later", event=event, status=status, meta={"created": "04:00"})
    assert "onset rerun r" in story(why(original, load()))
    assert "onset rerun" not in story(why(original, load(), later))
    assert "onset rerun" not in story(why(load(), original, later))


def test_a_manual_run_for_another_time_is_other_work():
    first = failed(event={"time": stamp("01:00")})
    assert "onset rerun r" in why(first, load(), finished("later", "04:00", event={"time": stamp("02:00")})).advice


def test_a_run_whose_rerun_was_pruned_is_not_rerun_unless_it_is_still_an_open_failure():
    meta = {"annotations": {labels.RERUN_AS: "pruned"}}
    assert why(failed(meta=meta), load()).advice is None
    still_open = finished("r", "03:00", "Failed", status={"reason": "Error", "failure": "Open"}, event=TICK, meta=meta)
    assert "onset rerun r" in why(still_open, load()).advice


def for_files(*paths, **event):
    files = [{"source": path.split("/")[1], "path": path, "version": "v1"} for path in paths]
    return {"trigger": {"kind": "FileTrigger", "name": "files"}, "time": stamp("02:00"), "files": files, **event}


JOIN = file_trigger(source(), source("done"), match="All")


@pytest.mark.parametrize(
    ("trigger", "paths", "error", "offered"),
    [
        pytest.param(file_trigger(), ["/in/a"], deleted, None, id="gone"),
        pytest.param(file_trigger(), ["/in/a"], overwritten, None, id="the new version fires by itself"),
        pytest.param(file_trigger(source(changes=["Created"])), ["/in/a"], overwritten, "--file /in/a", id="Created"),
        pytest.param(file_trigger(status=ready("Ended")), ["/in/a"], overwritten, "--file /in/a", id="ended"),
        pytest.param(file_trigger(name="other"), ["/in/a"], overwritten, None, id="no trigger"),
        pytest.param(file_trigger(), ["/in/ab", "/in/a"], deleted, "--file /in/a", id="the rest of a batch"),
        pytest.param(file_trigger(), ["/in/a", "/in/*"], overwritten, "--file '/in/*' --literal", id="an odd name"),
        pytest.param(JOIN, ["/in/a", "/done/a"], deleted, None, id="half a set"),
        pytest.param(JOIN, ["/in/a", "/done/a"], overwritten, "--file /in/a --file /done/a", id="a whole set"),
    ],
)
def test_after_a_file_has_changed_only_files_that_nothing_else_loads_are_offered(trigger, paths, error, offered):
    first = {"position": 0, "gone": error is deleted}
    changed = failed(reason="FileChanged", changed=first, event=for_files(*paths))
    text = story(why(load(), changed, trigger, connection()))
    assert "onset rerun" not in text
    assert "onset dismiss r" in text
    assert (f"filetrigger/files {offered} --time" in text) if offered else ("onset run --trigger" not in text)


@pytest.mark.parametrize(
    ("subject", "others", "expected"),
    [
        (failed(), [], "`onset rerun r`. Apply Pipeline load first."),
        (failed(), [pipeline(container={"name": "onset-x"})], "Fix Pipeline load first."),
        (failed(), [load(parameters=declared("day"))], "`onset rerun r -p day=VALUE`."),
        (failed(parameters={"day": "1"}), [load()], "start a new Run: `onset run load -p NAME=VALUE`."),
        (failed(event=for_files("/in/a")), [load()], "names FileTrigger files, which doesn't exist."),
        (
            failed(phase="Skipped", reason="Busy", event=TICK),
            [load(concurrencyPolicy="Skip"), run("holder", status=RUNNING)],
            "Wait until Run holder has ended first, or the new Run will be skipped.",
        ),
        (
            schedule(daily={}, status=ready("Scheduled")),
            [load(concurrencyPolicy="Replace"), run("holder", status=RUNNING)],
            "or the new Run will stop it.",
        ),
        (load(parameters=declared("day", region="eu")), [], "`onset run load -p day=VALUE`."),
        (pipeline_trigger(status=ready("Watching")), [pipeline("report")], "It fires when an upstream Run ends."),
        (
            pipeline_trigger(status=ready("Watching")),
            [pipeline("report"), finished("load-1", "03:00")],
            "--upstream RUN`.",
        ),
        (
            file_trigger(source(), source("done"), match="All", status=ready("Watching")),
            [load()],
            "--file PATH --file PATH`.",
        ),
    ],
)
def test_the_next_step_fits_the_other_objects(subject, others, expected):
    assert why(subject, *others).advice.endswith(expected)


def test_the_commands_for_one_triggers_failures_leave_the_others_alone():
    others = failed("other", event=TICK | {"trigger": {"kind": "Schedule", "name": "tock"}})
    text = story(why(schedule(daily={}, status=ready("Scheduled")), load(), failed(event=TICK), others))
    assert "To run them again: `onset rerun r`. To dismiss them: `onset dismiss r`." in text


def ahead_of(time):
    notes = {labels.RESERVED: "uid-tick/1", labels.NOT_BEFORE: stamp(time)}
    return run("early", event=TICK, meta={"annotations": notes, "created": "11:50"})


def test_a_run_that_was_made_ahead_of_its_time_is_not_waiting():
    early, queued = ahead_of("12:00:10"), run(time="11:00", status={"phase": "Waiting", "reason": "Queued"})
    assert (why(early, load()).reason, why(early, load()).health) == ("Reserved", "Fine")
    assert "waiting" not in story(why(load(), early))
    assert "It is next in line" in why(queued, load(), early).details


def test_a_status_from_before_an_edit_gives_no_next_step():
    edited = {"generation": 2, "edited": "11:59:50"}
    for resource in (schedule(daily={}, status=ready("Suspended"), meta=edited), run(status=RUNNING, stop=True)):
        finding = why(resource, load())
        assert (finding.stale, finding.advice) == (True, None)


def job_ended(time):
    return Evidence(jobs=[read(kinds.JOB, "j", template()["spec"], {"conditions": [condition("Complete", time=time)]})])


@pytest.mark.parametrize(
    ("resource", "evidence", "sign"),
    [
        (ahead_of("12:00:10"), None, None),
        (ahead_of("11:57"), None, "Run early was due 3m ago"),
        (run(status=RUNNING), job_ended("11:59:50"), None),
        (run(status=RUNNING), job_ended("11:57"), "The Job of Run load-1 ended 3m ago"),
        (run(status=RUNNING, stop=True), None, None),
        (run(status=RUNNING, stop=True, meta={"edited": "11:57"}), None, "Run load-1 was written 3m ago"),
        (run(status=RUNNING | {"reason": "Stopping"}, stop=True, meta={"edited": "11:57"}), None, None),
    ],
)
def test_signs_of_a_stalled_operator(resource, evidence, sign):
    found = [text.partition(", and")[0] for text in neglected_work(Snapshot([resource], evidence), NOW)]
    assert found == ([sign] if sign else [])


def test_a_rerun_that_would_wait_for_a_deleted_trigger_is_offered_without_the_wait():
    waited = failed(event=TICK, meta={"annotations": {labels.WAIT_FOR: "{}"}})
    assert "until Schedule tick is applied or fixed, unless you add --no-wait-for" in why(waited, load()).advice
    assert "--no-wait-for" not in why(waited, load(), schedule(daily={})).advice


@pytest.mark.parametrize(
    ("upstream", "words"),
    [
        ({"cronJob": "export"}, "for Job x1 of CronJob export"),
        ({"pipeline": "export", "namespace": "sales"}, "for a Run of Pipeline export in namespace sales"),
    ],
)
def test_an_upstream_that_is_no_local_run_is_not_offered_as_one(upstream, words):
    ended = upstream | {"run": "x1", "outcome": "Succeeded", "time": stamp("01:00"), "completionTime": stamp("02:00")}
    event = {"trigger": {"kind": "PipelineTrigger", "name": "gone"}, "upstreams": [ended], "errors": ["no day"]}
    finding = why(failed(reason="MissingValue", event=event), load())
    assert words in finding.details[0]
    assert finding.advice.endswith("`onset run load -p NAME=VALUE`.")


@pytest.mark.parametrize(
    ("message", "is_about_the_wait"),
    [
        (f"{ENDLESS_WAIT}, because each of these Pipelines must succeed before the next: load -> load", True),
        ("It would close a cycle of Pipelines: other/x -> load -> other/x", False),
    ],
)
def test_the_advice_for_a_cycle_follows_what_the_operator_found(message, is_about_the_wait):
    status = {"observedGeneration": 1, "conditions": [condition("Ready", "False", "Cycle", message)]}
    trigger = pipeline_trigger("x", pipeline="load", waitFor={"upstreams": [{"pipeline": "prices"}]}, status=status)
    assert ("entry of waitFor" in why(trigger, load()).advice) == is_about_the_wait


def test_the_last_run_to_end_need_not_be_the_last_that_was_made():
    slow = finished("slow", "11:00", meta={"created": "09:00"})
    quick = finished("quick", "09:40", meta={"created": "09:30"})
    assert "Its last Run to end, slow, succeeded" in story(why(load(), slow, quick))


@pytest.mark.parametrize(
    ("message", "step"),
    [
        (f"{AWAITS_ACCOUNT} loader, which doesn't exist", "Create that ServiceAccount"),
        ("admission webhook denied the request: a pod must not mount its ServiceAccount token", "admission policy"),
    ],
)
def test_only_a_missing_service_account_is_to_be_created(message, step):
    refused = run(status={"phase": "Waiting", "reason": "JobRefused", "message": message})
    assert step in why(refused, load()).advice
