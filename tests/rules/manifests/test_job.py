"""The Job of a Run, and which files a Run's event can give it."""

import copy
import json

import pytest

from onset.api import kinds, labels
from onset.api.run import TriggerRef
from onset.rules import names
from onset.rules.files.lockout import ANY_DOWNLOAD, download_of
from onset.rules.manifests.job import JobPolicy, job_for, successor
from onset.rules.manifests.pods import Image
from onset.rules.runs import admission
from onset.rules.runs.admission import GateFacts, RunState
from tests.builders import CONNECTIONS, at, declared, file_trigger, pipeline, run, source, stored, template

FILES = file_trigger(
    source("s3", "s3", "/in/*.csv"),
    source("fetched", "s3", "/in/*.csv", download=True),
    source("sftp", "sftp", "/in/**"),
    source("left", "sftp", "/in/*.csv", download=False),
    source("volume", "volume", "/in/**"),
    source("http", "http", "/rates.json"),
)
CAUSE = {"kind": "FileTrigger", "name": "files"}
FIRST = {"initContainers": [{"name": "first", "image": "i"}]}


def admitted(subject, target=None, **facts):
    """The Job, or why there is none."""
    target = target or pipeline()
    facts = GateFacts(target, **{"triggers": {TriggerRef(**CAUSE): FILES}, "connections": CONNECTIONS, **facts})
    if isinstance(grants := admission.grants_of(subject, facts), RunState):
        return grants
    inputs = admission.inputs_of(subject, target, grants, facts)
    return inputs if isinstance(inputs, RunState) else job_for(subject, target, inputs, Image("onset:1"))


def for_files(*sources, path="/in/a.csv", claims=None, status=None, **event):
    files = [{"source": name, "path": path, **(claims or {})} for name in sources]
    return run(event={"trigger": CAUSE, "files": files, **event}, status=status)


def pod_of(job):
    return job["spec"]["template"]["spec"]


def env_of(container):
    return {each["name"]: each.get("value") for each in container["env"]}


def mounts_of(job, container):
    """The volume at each path."""
    volumes = {each["name"]: {k: v for k, v in each.items() if k != "name"} for each in pod_of(job)["volumes"]}
    return {each["mountPath"]: volumes[each["name"]] for each in container["volumeMounts"]}


def event_of(job):
    return json.loads(job["spec"]["template"]["metadata"]["annotations"][labels.EVENT])


def test_a_job_is_named_after_its_run_and_inherits_no_tracking_labels():
    tracking = {
        "labels": {"app.kubernetes.io/instance": "finance", "argocd.argoproj.io/instance": "finance"},
        "annotations": {"argocd.argoproj.io/tracking-id": "finance:onset.dev/Pipeline:data/load"},
    }
    subject = run(event={"trigger": {"kind": "Schedule", "name": "tick"}}, meta=tracking)
    job = admitted(subject, pipeline(meta=tracking))
    assert (job["metadata"]["name"], job["metadata"]["ownerReferences"][0]["uid"]) == ("load-1", subject.uid)
    for marks in (job["metadata"]["labels"], job["spec"]["template"]["metadata"]["labels"]):
        assert (marks["onset.dev/pipeline"], marks["onset.dev/trigger"]) == ("load", "tick")
    assert "finance" not in json.dumps(job)


def test_the_templates_labels_are_kept_but_cannot_replace_ours():
    labelled = template() | {"metadata": {"name": "mine", "labels": {"team": "a", labels.PIPELINE: "other"}}}
    metadata = admitted(run(), pipeline(jobTemplate=labelled))["metadata"]
    assert (metadata["name"], metadata["labels"]["team"], metadata["labels"][labels.PIPELINE]) == (
        "load-1",
        "a",
        "load",
    )
    assert labels.TRIGGER not in metadata["labels"]


def test_every_container_gets_our_variables_before_its_own():
    own = {"name": "TARGET", "value": "/out/$(day)"}
    target = pipeline(parameters=declared("day", region="eu"), container={"env": [own]}, pod=FIRST)
    pod = pod_of(admitted(run(time="09:00", parameters={"day": "1"}), target))
    assert env_of(pod["initContainers"][0]) == {
        "day": "1",
        "region": "eu",
        "ONSET_RUN": "load-1",
        "ONSET_PIPELINE": "load",
        "ONSET_TRIGGER": "",
        "ONSET_TIME": "2027-03-01T09:00:00Z",
        "ONSET_EVENT": "/onset/event/event.json",
    }
    assert pod["containers"][0]["env"] == [*pod["initContainers"][0]["env"], own]


def test_values_are_escaped_and_never_pasted_into_the_template():
    target = pipeline(parameters=declared("day"), container={"args": ["--day=$(day)", "{{day}}"]})
    before = copy.deepcopy(target.spec.job_template)
    (main,) = pod_of(admitted(run(parameters={"day": "a$$b $(DEMO) it's; \"}"}), target))["containers"]
    assert env_of(main)["day"] == "a$$$$b $$(DEMO) it's; \"}"
    assert main["args"] == ["--day=$(day)", "{{day}}"]
    assert target.spec.job_template == before


def test_the_whole_event_is_in_a_file():
    job = admitted(run(time="09:00", event={"key": {"day": "$(x)"}}))
    (item,) = mounts_of(job, pod_of(job)["containers"][0])["/onset/event"]["downwardAPI"]["items"]
    assert item == {"path": "event.json", "fieldRef": {"fieldPath": "metadata.annotations['onset.dev/event']"}}
    assert event_of(job) == {"time": "2027-03-01T09:00:00Z", "key": {"day": "$(x)"}}


def test_by_default_a_job_has_one_attempt_and_never_two_pods_at_once():
    job = admitted(run())
    assert (job["spec"]["backoffLimit"], job["spec"]["podReplacementPolicy"]) == (0, "Failed")
    assert pod_of(job)["restartPolicy"] == "Never"


def test_the_policy_goes_into_the_job_with_the_timeout_on_each_pod():
    own = {"action": "FailJob", "onExitCodes": {"operator": "In", "values": [143]}}
    job = admitted(run(), pipeline(timeout="2m", retries=3, redeliver=True, job={"podFailurePolicy": {"rules": [own]}}))
    assert (pod_of(job)["activeDeadlineSeconds"], job["spec"]["backoffLimit"]) == (120, 3)
    assert "activeDeadlineSeconds" not in job["spec"]
    ignore = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}
    assert job["spec"]["podFailurePolicy"]["rules"] == [ignore, own]


def test_fields_that_stand_alone_are_honoured():
    pod = {"restartPolicy": "OnFailure", "activeDeadlineSeconds": 60}
    spec = {"backoffLimit": 6, "activeDeadlineSeconds": 600, "podReplacementPolicy": "TerminatingOrFailed"}
    job = admitted(run(), pipeline(pod=pod, job=spec))
    assert spec.items() <= job["spec"].items()
    assert pod.items() <= pod_of(job).items()
    assert "backoffLimit" not in admitted(run(), pipeline(job={"backoffLimitPerIndex": 1}))["spec"]


def test_the_time_to_live_is_held_back_until_the_outcome_is_recorded():
    job = admitted(run(), pipeline(job={"ttlSecondsAfterFinished": 0}))
    assert "ttlSecondsAfterFinished" not in job["spec"]
    assert JobPolicy.of(stored(kinds.JOB, job)).ttl_seconds == 0


def test_a_redelivering_job_is_the_same_but_for_what_kubernetes_added_and_the_retries_used():
    made = admitted(run(), pipeline(retries=3))
    live = copy.deepcopy(made) | {"status": {"failed": 1}}
    live["spec"]["selector"] = {"matchLabels": {"batch.kubernetes.io/controller-uid": "u"}}
    live["metadata"] |= {"uid": "u", "resourceVersion": "9"}
    live["spec"]["template"]["metadata"]["labels"] |= {"job-name": "load-1", "batch.kubernetes.io/controller-uid": "u"}
    made["metadata"]["name"], made["spec"]["backoffLimit"] = "again", 2
    assert successor(live, "again") == made


@pytest.mark.parametrize(
    ("name", "value"),
    [
        pytest.param("s3", "s3://finance/in/a.csv", id="in a bucket"),
        pytest.param("fetched", "/onset/files/fetched/in/a.csv", id="downloaded from a bucket"),
        pytest.param("sftp", "/onset/files/sftp/in/a.csv", id="downloaded from a server"),
        pytest.param("left", "/in/a.csv", id="left on the server"),
        pytest.param("volume", "/data/in/a.csv", id="on a volume"),
    ],
)
def test_triggerfile(name, value):
    assert env_of(pod_of(admitted(for_files(name)))["containers"][0])["triggerfile"] == value


@pytest.mark.parametrize(
    "subject", [for_files("s3", batch=True), for_files("s3", "left")], ids=["a batch", "two files"]
)
def test_a_run_for_a_set_has_no_triggerfile(subject):
    assert "triggerfile" not in env_of(pod_of(admitted(subject))["containers"][0])


def test_a_volume_is_mounted_once_in_every_container():
    job = admitted(for_files("volume", "volume"), pipeline(pod=FIRST))
    for container in pod_of(job)["initContainers"] + pod_of(job)["containers"]:
        assert len(container["volumeMounts"]) == 2
        assert mounts_of(job, container)["/data"] == {"persistentVolumeClaim": {"claimName": "inbox"}}


def test_a_templates_own_mount_at_that_path_is_left_alone():
    mount, volume = {"name": "inbox", "mountPath": "/data/"}, {"name": "inbox", "nfs": {}}
    job = admitted(for_files("volume"), pipeline(container={"volumeMounts": [mount]}, pod={"volumes": [volume]}))
    assert list(mounts_of(job, pod_of(job)["containers"][0])) == ["/data/", "/onset/event"]
    assert "persistentVolumeClaim" not in json.dumps(job)


def test_each_download_comes_first_and_alone_gets_its_secret():
    job = admitted(for_files("sftp", "fetched"), pipeline(pod=FIRST))
    containers = pod_of(job)["initContainers"] + pod_of(job)["containers"]
    mounts = [mounts_of(job, each) for each in containers]
    secrets = [[volume["secret"]["secretName"] for volume in each.values() if "secret" in volume] for each in mounts]
    assert [each["image"] for each in containers] == ["onset:1", "onset:1", "i", "loader:1"]
    assert secrets == [["sftp-login"], ["s3-login"], [], []]
    assert all(each["/onset/files"] == {"emptyDir": {}} for each in mounts)


def test_a_file_that_is_not_downloaded_brings_no_secret():
    assert "login" not in json.dumps(admitted(for_files("s3", "left")))


def test_a_download_is_not_root_even_in_a_pod_that_is_and_is_not_retried_in_vain():
    job = admitted(for_files("sftp"), pipeline(retries=3, pod={"securityContext": {"runAsUser": 0}}))
    (fetch,) = pod_of(job)["initContainers"]
    assert {"runAsNonRoot": True, "runAsUser": 65532}.items() <= fetch["securityContext"].items()
    hopeless = {"containerName": fetch["name"], "operator": "In", "values": [3, 4]}
    assert job["spec"]["podFailurePolicy"]["rules"] == [{"action": "FailJob", "onExitCodes": hopeless}]


UNCOVERED = {
    "a file outside the glob": (for_files("s3", path="/payroll/a.csv"), "doesn't cover '/payroll/a.csv'"),
    "a way up and out": (for_files("volume", path="/in/../payroll/a.csv"), "doesn't cover"),
    "an ignored file": (for_files("sftp", path="/in/.ssh/id"), "doesn't cover"),
    "another address": (for_files("http", path="/admin"), "doesn't cover"),
    "an unknown source": (for_files("s3", "payroll"), "has no source 'payroll'"),
    "no trigger": (for_files("s3", trigger=None), "names no FileTrigger"),
    "a trigger that doesn't exist": (for_files("s3", trigger=CAUSE | {"name": "gone"}), "gone, which doesn't exist"),
    "a trigger of another kind": (for_files("s3", trigger=CAUSE | {"kind": "Schedule"}), "doesn't exist"),
    "another Pipeline's trigger": (run(pipeline="mine", event=for_files("s3").spec.event.to_json()), "load, not mine"),
}


@pytest.mark.parametrize(("subject", "said"), UNCOVERED.values(), ids=UNCOVERED)
def test_a_hand_written_event_reaches_only_what_the_trigger_covers(subject, said):
    next_state = admitted(subject)
    assert (next_state.phase, next_state.cause.reason) == ("Failed", "FileNotCovered")
    assert said in next_state.cause.message


def test_the_places_that_an_event_claims_are_worked_out_anew():
    job = admitted(for_files("s3", claims={"url": "s3://payroll/a.csv", "localPath": "/etc/passwd"}))
    assert event_of(job)["files"] == [{"source": "s3", "path": "/in/a.csv", "url": "s3://finance/in/a.csv"}]


def test_a_waiting_run_keeps_its_access_when_the_trigger_goes():
    granted = for_files("s3", status={"grants": {"s3": {"connection": "s3", "download": False}}})
    assert admitted(granted, triggers={})["kind"] == "Job"


def test_a_run_waits_for_its_connection_and_a_download_for_a_working_login():
    next_states = [
        admitted(for_files("s3"), connections={}),
        admitted(for_files("sftp"), locked_out=frozenset({("sftp", ANY_DOWNLOAD)})),
    ]
    assert [(each.phase, each.cause.reason) for each in next_states] == [
        ("Waiting", "ConnectionNotFound"),
        ("Waiting", "LoginRejected"),
    ]
    assert admitted(for_files("left"), locked_out=frozenset({("sftp", ANY_DOWNLOAD)}))["kind"] == "Job"


def test_an_event_too_large_for_an_annotation_fails_the_run():
    assert admitted(run(event={"key": {"k": "x" * 200_000}})).cause.reason == "EventTooLarge"


@pytest.mark.parametrize(
    "stem", ["a", "a" * 62, "a." * 31, "a" * 30 + "-" * 30], ids=["short", "long", "dots", "dashes"]
)
def test_names_are_valid_host_names_and_differ_with_their_cause(stem):
    made = []
    for owner in (f"{stem}1", f"{stem}2"):
        made += [names.timed_run(owner, owner, at(time)) for time in ("10:00:00", "10:00:01")]
        made += [names.event_run(owner, owner), names.job(run(owner), 1), names.sensor(owner)]
    assert len(set(made)) == len(made)
    assert all(len(name) <= 57 and name.replace("-", "").isalnum() and name[-1] != "-" for name in made)


def test_a_web_server_that_rejects_one_path_holds_only_the_runs_for_that_path():
    paths = ("/bad.csv", "/good.csv")
    trigger = file_trigger(*(source(path[1:-4], connection="http", path=path) for path in paths))
    bad, good = (for_files(path[1:-4], path=path) for path in paths)
    rejected = download_of(bad.spec.event.files, CONNECTIONS["http"])
    facts = {"triggers": {TriggerRef(**CAUSE): trigger}, "locked_out": frozenset({("http", rejected)})}

    assert "for this path" in admitted(bad, **facts).cause.message
    assert admitted(good, **facts)["kind"] == "Job"
