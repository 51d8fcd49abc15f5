import json

import pytest

from onset.api import kinds, labels
from onset.api.native import WarningBody
from onset.api.run import Event
from onset.rules.manifests.job import Inputs, job_for
from onset.rules.manifests.pods import Image
from onset.rules.runs import outcome
from onset.rules.runs.attempts import interruption_in, last_pod_in, observe
from tests.builders import at, condition, declared, ended, pipeline, pod, run, stamp, stored

RUNNING = {"running": {}}


def job(status=None, *, values=None, ended_for=None, **spec):
    manifest = job_for(run(), pipeline(**spec), Inputs(values or {}, Event()), Image("onset:1"))
    if ended_for:
        manifest["metadata"]["annotations"] |= {labels.ENDED_FOR: ended_for, labels.ENDED_MESSAGE: "It was time"}
    return stored(kinds.JOB, manifest, status, created="10:00")


def complete(failed=0, **spec):
    return job({"conditions": [condition("Complete", time="10:06")], "succeeded": 1, "failed": failed}, **spec)


def failed(reason="BackoffLimitExceeded", pods=1, **spec):
    conditions = [
        condition("FailureTarget", reason=reason, time="10:05"),
        condition("Failed", reason=reason, time="10:06"),
    ]
    return job({"conditions": conditions, "failed": pods}, **spec)


def exited(code, message="", *, why=None, **fields):
    return pod("Failed" if code else "Succeeded", {"main": ended(code, message=message, reason=why)}, **fields)


def evicted(time):
    return {"conditions": [condition("DisruptionTarget", reason="EvictionByEvictionAPI", time=time)], "deleted": time}


def waiting(reason, message=""):
    return {"waiting": {"reason": reason, "message": message}}


def progress(subject, *sightings, now="10:10", of=None, warnings=None):
    """`sightings` are the pods' states in the order that the watch brought them."""
    attempts = {}
    for each in sightings:
        attempts[each.uid] = observe(attempts.get(each.uid), each)
    seen = outcome.Observation(subject, list(attempts.values()), warnings or {})
    return outcome.progress(of or run(), seen, at(now))


def warning(reason, message, time="10:00:01"):
    return WarningBody(involved_object={}, reason=reason, message=message, last_timestamp=stamp(time))


def download(code, message):
    return pod("Failed", {"main": waiting("PodInitializing")}, init={"onset-fetch-0": ended(code, message=message)})


ENDINGS = {
    "success": (complete(), [exited(0)], "Succeeded", "Completed"),
    "success on a retry": (complete(failed=1), [exited(1), exited(0, name="pod-2")], "Succeeded", "Completed"),
    "a crash": (failed(), [exited(2)], "Failed", "Error"),
    "out of memory": (failed(), [exited(137, why="OOMKilled")], "Failed", "OOMKilled"),
    "a timeout": (failed(), [exited(143, reason="DeadlineExceeded")], "Failed", "Timeout"),
    "a timeout with exit 0": (
        failed(),
        [pod("Failed", {"main": ended(0)}, reason="DeadlineExceeded")],
        "Failed",
        "Timeout",
    ),
    "a timeout, then a crash": (
        failed(pods=2),
        [exited(143, reason="DeadlineExceeded"), exited(1, name="pod-2")],
        "Failed",
        "Error",
    ),
    "the template's own deadline": (failed("DeadlineExceeded"), [], "Failed", "Timeout"),
    "an eviction": (failed(), [exited(143, **evicted("10:04"))], "Failed", "Evicted"),
    "an eviction with exit 0": (
        complete(),
        [pod(**evicted("10:04")), exited(0, **evicted("10:04"))],
        "Failed",
        "Evicted",
    ),
    "an eviction with exit 0, seen late": (complete(), [exited(0, **evicted("10:04"))], "Failed", "Evicted"),
    "a deletion with exit 0": (complete(redeliver=True), [exited(0, deleted="10:04")], "Failed", "PodDeleted"),
    "an eviction after the end": (complete(), [exited(0), exited(0, **evicted("10:05"))], "Succeeded", "Completed"),
    "an eviction after the end, seen late": (complete(), [exited(0, **evicted("10:07"))], "Succeeded", "Completed"),
    "an eviction after a crash": (failed(), [exited(1), exited(1, **evicted("10:07"))], "Failed", "Error"),
    "an eviction that was called off": (
        complete(),
        [pod(conditions=evicted("10:01")["conditions"]), pod(), exited(0)],
        "Succeeded",
        "Completed",
    ),
    "an eviction that Kubernetes redelivered": (
        complete(redeliver=True),
        [pod(**evicted("10:04")), exited(143, **evicted("10:04")), exited(0, name="pod-2")],
        "Succeeded",
        "Completed",
    ),
    "a stop": (failed("DeadlineExceeded", ended_for="Stopped"), [exited(0, deleted="10:05")], "Stopped", "Stopped"),
    "a stop that came too late": (complete(ended_for="Stopped"), [exited(0)], "Succeeded", "Completed"),
    "being replaced": (failed("DeadlineExceeded", ended_for="Replaced"), [], "Stopped", "Replaced"),
    "never starting": (failed("DeadlineExceeded", ended_for="StartTimeout"), [], "Failed", "StartTimeout"),
    "a file that was overwritten": (failed("PodFailurePolicy"), [download(3, "changed")], "Failed", "FileChanged"),
    "a download that failed": (failed(), [download(1, "no route")], "Failed", "DownloadFailed"),
    "a failure whose pods are gone": (failed(), [], "Failed", "BackoffLimitExceeded"),
}


@pytest.mark.parametrize(("subject", "sightings", "phase", "reason"), ENDINGS.values(), ids=ENDINGS)
def test_how_a_run_ends(subject, sightings, phase, reason):
    status = progress(subject, *sightings).status
    assert (status.phase, status.reason, status.completion_time) == (phase, reason, at("10:06"))
    conditions = {each.type: each.status for each in status.conditions}
    assert conditions == ({"Ready": "True"} if phase == "Succeeded" else {"Ready": "False", "Stalled": "True"})


def test_a_crash_is_told_in_the_containers_words_and_not_blamed_on_a_sidecar():
    crashed = pod("Failed", {"main": ended(2, message="no such\ntable\n")}, init={"proxy": ended(137)})
    assert progress(failed(), crashed).status.message == "Container main exited with code 2: no such table"


def restarting(phase, state, **fields):
    return pod(phase, containerStatuses=[{"name": "main", "state": state, "lastState": ended(3)}], **fields)


@pytest.mark.parametrize(
    "sightings",
    [
        pytest.param(
            [restarting("Running", waiting("CrashLoopBackOff")), restarting("Failed", ended(3), deleted="10:05")],
            id="restartPolicy OnFailure",
        ),
        pytest.param([exited(3), exited(143, name="pod-2", deleted="10:05")], id="a pod beside the one that crashed"),
        pytest.param(
            [
                pod("Failed", {"main": ended(3, time="10:04:59")}),
                pod("Failed", {"main": ended(143, time="10:06")}, name="pod-2", created="10:05", deleted="10:05"),
            ],
            id="a pod made before the crash was noticed",
        ),
    ],
)
def test_pods_that_a_failing_job_deletes_are_not_blamed(sightings):
    assert "code 3" in progress(failed(), *sightings).status.message


@pytest.mark.parametrize("earlier", [{}, evicted("10:01")], ids=["a crash", "an eviction"])
def test_a_pod_that_is_deleted_in_the_second_that_its_job_fails_is_blamed_over_the_one_that_it_replaced(earlier):
    replaced = pod("Failed", {"main": ended(1, time="10:01")}, **earlier)
    deleted = exited(143, name="pod-2", created="10:02", deleted="10:05")

    assert progress(failed(), replaced, deleted).status.reason == "PodDeleted"


def test_outputs_come_from_the_attempt_that_succeeded():
    status = progress(complete(failed=1), exited(1, "a=old\nb=old"), exited(0, "a=new", name="pod-2")).status
    assert (status.outputs, status.attempts, status.start_time) == ({"a": "new"}, 2, at("10:00"))


def test_a_failed_run_has_outputs_but_an_interrupted_one_has_none():
    assert progress(failed(), exited(1, "rejected=3")).status.outputs == {"rejected": "3"}
    assert progress(complete(), exited(0, "rows=half", **evicted("10:04"))).status.outputs is None


@pytest.mark.parametrize(
    ("sightings", "said"), [([exited(0, "a=" + "x" * 4094)], "cut off"), ([], "removed")], ids=["cut off", "gone"]
)
def test_outputs_that_cannot_be_read_are_reported_on_a_run_that_still_succeeds(sightings, said):
    status = progress(complete(), *sightings).status
    assert (status.phase, status.outputs) == ("Succeeded", None)
    assert said in status.outputs_error
    assert said in status.message


def test_an_evicted_pod_that_exits_0_is_redelivered_unless_the_run_is_stopped():
    sighting = exited(0, **evicted("10:04"))
    again = progress(complete(redeliver=True), sighting)
    assert (again.redeliver, again.status.finished) == (True, False)
    stopped = progress(complete(redeliver=True), sighting, of=run(stop=True))
    assert (stopped.redeliver, stopped.status.finished) == (False, True)


def test_an_eviction_is_remembered_through_a_restart_of_the_operator():
    recorded = progress(job(), pod(**evicted("10:04"))).status
    assert progress(complete(), of=run(status=recorded)).status.reason == "Evicted"


def test_a_job_that_vanished_is_never_a_success():
    status = outcome.job_vanished(run(status={"phase": "Running"}), at("10:10"))
    assert (status.phase, status.reason, status.completion_time) == ("Stopped", "JobDeleted", at("10:10"))


def test_a_job_that_has_ended_waits_to_hear_of_its_pods():
    heard = [outcome.Observation(complete(), [observe(None, each)]) for each in (pod(), exited(0))]
    assert [outcome.lacks_pods(each) for each in heard] == [True, False]


def test_a_stop_ends_the_job_once_and_the_run_only_when_the_pods_are_gone():
    assert progress(job(), pod(), of=run(stop=True)).end_job.reason == "Stopped"
    stopping = progress(job(ended_for="Stopped"), pod(deleted="10:09"), of=run(stop=True))
    assert (stopping.end_job, stopping.status.phase, stopping.status.reason) == (None, "Running", "Stopping")


def test_a_stop_leaves_alone_a_job_that_is_already_failing():
    assert progress(job({"conditions": [condition("FailureTarget")]}), of=run(stop=True)).end_job is None


UNSCHEDULED = condition("PodScheduled", "False", "Unschedulable", "0/3 nodes")
CREATING = pod("Pending", {"main": waiting("ContainerCreating")})
STUCK = {
    "no node": ([pod("Pending", {}, conditions=[UNSCHEDULED])], {}, "Unschedulable", "0/3 nodes"),
    "no image": ([pod("Pending", {"main": waiting("ErrImagePull", "not found")})], {}, "ImagePullBackOff", "not found"),
    "no image, beside a running sidecar": (
        [pod("Pending", {"main": waiting("ImagePullBackOff", "not found")}, init={"proxy": RUNNING})],
        {},
        "ImagePullBackOff",
        "not found",
    ),
    "no volume": ([CREATING], {"uid-pod-1": warning("FailedMount", "no such claim")}, "FailedMount", "no such claim"),
    "a refused pod": ([], {"uid-load-1": warning("FailedCreate", "violates PodSecurity")}, "PodRefused", "PodSecurity"),
    "a slow pull": ([CREATING], {}, "PodPending", "pod-1"),
    "no pod and no word": ([], {}, "NoPod", "load-1"),
}


@pytest.mark.parametrize(("sightings", "warnings", "reason", "said"), STUCK.values(), ids=STUCK)
def test_a_pod_that_cannot_start_says_why_and_is_ended_at_the_start_timeout(sightings, warnings, reason, said):
    before = progress(job(startTimeout="20m"), *sightings, warnings=warnings, now="10:19:59")
    assert (before.status.phase, before.status.reason) == ("Running", reason)
    assert (before.end_job, before.wake) == (None, at("10:20"))
    end = progress(job(startTimeout="20m"), *sightings, warnings=warnings, now="10:20").end_job
    assert end.reason == "StartTimeout"
    assert said in before.status.message
    assert said in end.message


ELSEWHERE = {"managedBy": "kueue.x-k8s.io/multikueue"}


def test_a_job_that_its_manager_never_starts_names_it_and_times_out():
    assert progress(job(job=ELSEWHERE), now="10:00").status.reason == "AwaitingManager"
    assert "multikueue" in progress(job(job=ELSEWHERE), now="11:00").end_job.message


PATIENT = {
    "a running pod": (job(), [pod()]),
    "a long init container": (job(), [pod("Pending", {"main": waiting("PodInitializing")}, init={"first": RUNNING})]),
    "a Job that another controller runs": (job({"startTime": stamp("10:00")}, job=ELSEWHERE), []),
    "the pause between attempts": (job({"failed": 1}), [exited(1)]),
    "a retry that has only just been made": (job(), [exited(1), pod("Pending", {}, name="pod-2", created="22:59")]),
    "the moment after a long download": (
        job(),
        [pod("Pending", {"main": waiting("PodInitializing")}, init={"first": ended(time="22:59")})],
    ),
    "a Job that a queueing system holds": (job(job={"suspend": True}), []),
}


@pytest.mark.parametrize(("subject", "sightings"), PATIENT.values(), ids=PATIENT)
def test_the_start_timeout_spares(subject, sightings):
    result = progress(subject, *sightings, now="23:00")
    assert (result.status.phase, result.end_job) == ("Running", None)


def test_an_ordinary_start_is_not_remarked_on_at_first():
    result = progress(job(), CREATING, now="10:00:05")
    assert (result.status.reason, result.wake) == ("Started", at("10:00:30"))


def test_the_configuration_is_recorded_as_it_ran_without_secrets():
    env = [
        {"name": "TARGET", "value": "/out/$(day)"},
        {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}},
        {"name": "URL", "value": "https://$(TOKEN)@db"},
    ]
    container = {"env": env, "args": ["--to=$(TARGET)", "$(TOKEN)"]}
    status = progress(job(parameters=declared("day"), values={"day": "a$$b"}, container=container)).status
    assert status.parameters == {"day": "a$$b"}
    assert status.containers["main"].to_json() == {
        "image": "loader:1",
        "env": {"TARGET": "/out/a$$b"},
        "args": {"0": "--to=/out/a$$b"},
    }


DOUBLING = [{"name": "A0", "value": "x"}] + [{"name": f"A{n + 1}", "value": f"$(A{n})$(A{n})"} for n in range(21)]


@pytest.mark.parametrize(
    "container",
    [{"env": DOUBLING}, {"args": ["$(day)"] * 60}],
    ids=["variables that double", "a long value many times"],
)
def test_the_record_of_a_job_is_bounded(container):
    status = progress(job(parameters=declared("day"), values={"day": "x" * 32_000}, container=container)).status
    size = len(json.dumps(status.to_json()))
    assert size < 1_000_000  # etcd takes 1.5 MiB for the whole Run.


def test_a_pod_that_never_ends_after_its_eviction_is_named():
    seen = outcome.Observation(job(), [observe(None, pod(states={"main": RUNNING}, **evicted("10:01")))])

    early, late = (outcome.progress(run(), seen, at(time)) for time in ("10:02", "10:06"))

    assert (early.status.reason, early.wake) == ("Started", at("10:06"))
    assert (late.status.phase, late.status.reason) == ("Running", "PodStuck")


def event(reason, message, field_path=""):
    return WarningBody(involvedObject={"name": "pod-2", "fieldPath": field_path}, reason=reason, message=message)


@pytest.mark.parametrize(
    ("pod_event", "reason"),
    [
        (event("Killing", "Stopping container main", "spec.containers{main}"), "Evicted"),
        (event("Killing", "Stopping container proxy", "spec.initContainers{proxy}"), "Completed"),
        (event("Killing", "Container main failed liveness probe", "spec.containers{main}"), "Completed"),
        (event("Started", "Started container main", "spec.containers{main}"), "Completed"),
    ],
)
def test_the_events_of_a_pod_that_is_gone_tell_whether_it_was_interrupted(pod_event, reason):
    seen = outcome.Observation(complete(), missed_interruption=interruption_in([pod_event]))
    assert outcome.progress(run(), seen, at("10:10")).status.reason == reason


def test_only_a_jobs_last_pod_can_have_completed_it():
    created = [event("SuccessfulCreate", f"Created pod: pod-{number}") for number in (1, 2)]
    assert (last_pod_in([*created, event("Completed", "Job completed")]), last_pod_in([])) == ("pod-2", None)
