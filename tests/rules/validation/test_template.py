import pytest

from onset.api import kinds
from onset.rules.validation.template import pipeline_problems
from tests.builders import POD_SPEC, declared, pipeline, read, template

JOB_SPEC = "spec.jobTemplate.spec"
MAIN = f"{POD_SPEC}.containers[0]"


def problems(**fields):
    found = pipeline_problems(pipeline(**{"parameters": declared("day"), **fields}).spec)
    return {problem.field: problem.message for problem in found}


def on_disruption(action):
    return {"podFailurePolicy": {"rules": [{"action": action, "onPodConditions": [{"type": "DisruptionTarget"}]}]}}


# The policy, the template's fields, and which of them is blamed.
CONTRADICTIONS = {
    "another deadline for the pod": (
        {"timeout": "2m"},
        {"pod": {"activeDeadlineSeconds": 60}},
        f"{POD_SPEC}.activeDeadlineSeconds",
    ),
    "a Job that ends before one attempt may": (
        {"timeout": "2m"},
        {"job": {"activeDeadlineSeconds": 60}},
        f"{JOB_SPEC}.activeDeadlineSeconds",
    ),
    "attempts that share one pod's deadline": (
        {"timeout": "2m", "retries": 1},
        {"pod": {"restartPolicy": "OnFailure"}},
        f"{POD_SPEC}.restartPolicy",
    ),
    "another backoffLimit": ({"retries": 2}, {"job": {"backoffLimit": 6}}, f"{JOB_SPEC}.backoffLimit"),
    "a backoffLimit against no retries": ({"retries": 0}, {"job": {"backoffLimit": 6}}, f"{JOB_SPEC}.backoffLimit"),
    "retries for each index": (
        {"retries": 2},
        {"job": {"backoffLimitPerIndex": 1}},
        f"{JOB_SPEC}.backoffLimitPerIndex",
    ),
    "failing on eviction": (
        {"redeliver": True},
        {"job": on_disruption("FailJob")},
        f"{JOB_SPEC}.podFailurePolicy.rules[0]",
    ),
    "ignoring eviction": (
        {"redeliver": False},
        {"job": on_disruption("Ignore")},
        f"{JOB_SPEC}.podFailurePolicy.rules[0]",
    ),
    "restarts in place": ({"redeliver": True}, {"pod": {"restartPolicy": "OnFailure"}}, f"{POD_SPEC}.restartPolicy"),
    "early replacement": (
        {"redeliver": True},
        {"job": {"podReplacementPolicy": "TerminatingOrFailed"}},
        f"{JOB_SPEC}.podReplacementPolicy",
    ),
}


@pytest.mark.parametrize(("policy", "fields", "blamed"), CONTRADICTIONS.values(), ids=CONTRADICTIONS)
def test_a_field_is_an_error_against_the_policy_and_fine_alone(policy, fields, blamed):
    found = problems(**policy, **fields)
    assert list(found) == [blamed]
    assert f"contradicts {next(iter(policy))}: " in found[blamed]
    assert problems(**fields) == {}


def test_fields_that_agree_with_the_policy_are_fine():
    job = {"backoffLimit": 2, "activeDeadlineSeconds": 600, **on_disruption("Ignore")}
    assert problems(timeout="2m", retries=2, redeliver=True, pod={"activeDeadlineSeconds": 120}, job=job) == {}


SCRIPT = "load $(day)"
UNSAFE = {
    "sh -c": (["sh", "-c", SCRIPT], [], "command[2]"),
    "the script in args": (["/bin/bash", "-c"], [SCRIPT], "args[0]"),
    "the option in args": (["/bin/sh"], ["-c", SCRIPT], "args[1]"),
    "all in args": ([], ["/bin/sh", "-c", SCRIPT], "args[2]"),
    "joined options": (["sh", "-euxc", SCRIPT], [], "command[2]"),
    "c first": (["dash", "-ce", SCRIPT], [], "command[2]"),
    "options after -c": (["bash", "-c", "-e", "--", SCRIPT], [], "command[4]"),
    "long options": (["bash", "--noprofile", "--login", "-c", SCRIPT], [], "command[4]"),
    "pipefail": (["bash", "-euo", "pipefail", "-c", SCRIPT], [], "command[4]"),
    "pipefail with a capital": (["bash", "-Eeuo", "pipefail", "-c", SCRIPT], [], "command[4]"),
    "pipefail after -c": (["bash", "-ceo", "pipefail", SCRIPT], [], "command[3]"),
    "an rcfile": (["bash", "--rcfile", "/etc/rc", "-c", SCRIPT], [], "command[4]"),
    "through env": (["/usr/bin/env", "A=1", "zsh", "-c", SCRIPT], [], "command[4]"),
    "through tini and busybox": (["tini", "--", "busybox", "ash", "-c", SCRIPT], [], "command[5]"),
    "through flock": (["flock", "/lock", "-c", SCRIPT], [], "command[3]"),
    "through su": (["su", "app", "-c", SCRIPT], [], "command[3]"),
    "an entrypoint that is a shell": ([], ["-c", SCRIPT], "args[1]"),
    "an entrypoint that is a login shell": ([], ["-lc", SCRIPT], "args[1]"),
    "in quotes": (["sh", "-c", "load '$(day)' \"$(day)\""], [], "command[2]"),
    "after an escaped dollar": (["sh", "-c", "echo $$$(day)"], [], "command[2]"),
    "python": (["python3.12", "-u", "-c", "print('$(day)')"], [], "command[3]"),
    "python with a filter": (["python", "-W", "ignore", "-c", "print('$(day)')"], [], "command[4]"),
}
SAFE = {
    "the variable": (["sh", "-c", 'load "$day" "${day}"'], []),
    "an argument to the script": (["sh", "-c", 'load "$1"', "sh"], ["$(day)"]),
    "an escaped reference": (["sh", "-c", "echo $$(day)"], []),
    "the shell's own substitution": (["sh", "-c", 'echo $(date) $(basename "$triggerfile")'], []),
    "a name that Onset makes": (["sh", "-c", "echo $(ONSET_RUN)"], []),
    "no shell": (["loader"], ["--day=$(day)", "$(triggerfile)"]),
    "another program's -c": (["gzip", "-c"], ["$(triggerfile)"]),
    "the -c of a program under a lock": (["flock", "/lock", "gzip", "-c"], ["$(triggerfile)"]),
    "the -c of a program under another user": (["runuser", "-u", "app", "--", "gzip", "-c"], ["$(triggerfile)"]),
    "a program whose name ends in sh": (["publish", "-c"], ["$(day)"]),
    "a script file's -c": (["bash", "load.sh", "-c"], ["$(day)"]),
    "a python module's -c": (["python", "-m", "loader", "-c"], ["$(day)"]),
    "an entrypoint's other options": ([], ["--day", "$(day)", "-c", "$(day)"]),
}


@pytest.mark.parametrize(("command", "args", "place"), UNSAFE.values(), ids=UNSAFE)
def test_a_parameter_in_a_script_is_refused(command, args, place):
    assert list(problems(container={"command": command, "args": args})) == [f"{MAIN}.{place}"]


@pytest.mark.parametrize(("command", "args"), SAFE.values(), ids=SAFE)
def test_a_parameter_as_data_is_fine(command, args):
    assert problems(container={"command": command, "args": args}) == {}


def test_the_refusal_shows_the_safe_form_and_covers_init_containers():
    first = {"name": "first", "image": "i", "command": ["sh", "-c", "cat $(triggerfile)"]}
    assert '"$triggerfile"' in problems(pod={"initContainers": [first]})[f"{POD_SPEC}.initContainers[0].command[2]"]


def test_python_is_told_its_own_safe_form():
    assert "os.environ" in problems(container={"command": ["python", "-c", "print('$(day)')"]})[f"{MAIN}.command[2]"]


def test_a_probes_script_is_checked_since_the_kubelet_expands_it_too():
    probe = {"exec": {"command": ["sh", "-c", "test -f $(triggerfile)"]}}
    assert list(problems(container={"livenessProbe": probe})) == [f"{MAIN}.livenessProbe.exec.command[2]"]


def test_a_parameter_is_followed_through_other_variables():
    env = [{"name": "A", "value": "/in/$(day)"}, {"name": "B", "value": "$(A).csv"}, {"name": "FIXED", "value": "x"}]
    assert problems(container={"env": env, "command": ["sh", "-c", "cat $(FIXED)"]}) == {}
    assert '"$B"' in problems(container={"env": env, "command": ["sh", "-c", "cat $(B)"]})[f"{MAIN}.command[2]"]


def nested(depth):
    return {"a": nested(depth - 1)} if depth else 1


MISTAKES = {
    "a variable that hides a parameter": (
        {"container": {"env": [{"name": "day"}]}},
        f"{MAIN}.env[0]",
        "Onset sets day",
    ),
    "a variable that Onset sets": ({"container": {"env": [{"name": "ONSET_RUN"}]}}, f"{MAIN}.env[0]", "Onset sets"),
    "a parameter that Onset sets": ({"parameters": declared("ONSET_TIME")}, "spec.parameters[0].name", "Onset sets"),
    "a default outside its enum": (
        {"parameters": [{"name": "region", "default": "asia", "enum": ["eu"]}]},
        "spec.parameters[0].default",
        "must be 'eu'",
    ),
    "a container with our prefix": ({"container": {"name": "onset-fetch-0"}}, f"{MAIN}.name", "reserved for Onset"),
    "a volume with our prefix": (
        {"pod": {"volumes": [{"name": "onset-event"}]}},
        f"{POD_SPEC}.volumes[0].name",
        "reserved for Onset",
    ),
    "a shared volume where downloads go": (
        {
            "pod": {"volumes": [{"name": "big", "persistentVolumeClaim": {"claimName": "big"}}]},
            "container": {"volumeMounts": [{"name": "big", "mountPath": "/onset/files/"}]},
        },
        f"{MAIN}.volumeMounts[0]",
        "one emptyDir or ephemeral",
    ),
    "a part of a volume where downloads go": (
        {
            "pod": {"volumes": [{"name": "big"}]},
            "container": {"volumeMounts": [{"name": "big", "mountPath": "/onset/files", "subPathExpr": "$(POD)"}]},
        },
        f"{MAIN}.volumeMounts[0]",
        "the whole of one",
    ),
    "restarting always": ({"pod": {"restartPolicy": "Always"}}, f"{POD_SPEC}.restartPolicy", "Never or OnFailure"),
    "no image": ({"container": {"image": None}}, f"{MAIN}.image", "is required"),
    "no containers": ({"pod": {"containers": []}}, f"{POD_SPEC}.containers", "at least 1"),
    "a number among the args": ({"container": {"args": [5]}}, f"{MAIN}.args[0]", "put it in quotes"),
    "env as a mapping": ({"container": {"env": {"A": "1"}}}, f"{MAIN}.env", "valid list"),
    "a Job's spec in place of its template": ({"jobTemplate": template()["spec"]}, JOB_SPEC, "is required"),
    "a stray field": ({"jobTemplate": template() | {"kind": "Job"}}, "spec.jobTemplate.kind", "unknown field"),
    "too deep": ({"pod": {"affinity": nested(40)}}, "spec.jobTemplate", "more than 32 levels"),
    "too large": ({"container": {"args": ["x" * 300_000]}}, "spec.jobTemplate", "over the limit of 262144"),
}


@pytest.mark.parametrize(("fields", "blamed", "said"), MISTAKES.values(), ids=MISTAKES)
def test_other_mistakes(fields, blamed, said):
    found = problems(**fields)
    assert list(found) == [blamed]
    assert said in found[blamed]


def test_the_nulls_that_kubectl_prints_are_fine():
    printed = template({"env": None}, {"volumes": None}) | {"metadata": {"creationTimestamp": None}}
    assert pipeline_problems(read(kinds.PIPELINE, "load", {"jobTemplate": printed}).spec) == []
