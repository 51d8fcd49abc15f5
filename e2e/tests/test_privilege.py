"""Least privilege, tried with the real service accounts."""

import pytest

from e2e.support.kube import Cluster, Refused, Space, name_of, path_of, until


def may(cluster, verb, resource, namespace, group="", name=""):
    resource, _, subresource = resource.partition("/")
    asked = {
        "verb": verb,
        "group": group,
        "resource": resource,
        "subresource": subresource,
        "namespace": namespace,
        "name": name,
    }
    review = {"spec": {"resourceAttributes": asked}}
    return cluster.request("POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", review)["status"][
        "allowed"
    ]


def account_with(space, name, role, kind="ClusterRole"):
    space.put("ServiceAccount", name)
    reference = {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": role}
    space.put("RoleBinding", name, roleRef=reference, subjects=[{"kind": "ServiceAccount", "name": name}])
    return Cluster(space.token_of(name))


def inbox(space, minio, **source):
    space.connect("s3", minio)
    sources = [{"name": "inbox", "connection": "s3", "path": "/in/*.csv", **source}]
    space.put("FileTrigger", "inbox", {"pipeline": "load", "sources": sources, "poll": {"interval": "1s"}})
    space.await_ready("FileTrigger", "inbox")


def test_the_operator_can_read_no_secret_and_change_nothing_that_users_apply(space, chart):
    space.secret("login", {"password": "hush"})
    space.pipeline("load")
    operator = Space(Cluster(chart.space.token_of("onset")), space.name)

    assert operator.get("Pipeline", "load")
    with pytest.raises(Refused, match="forbidden"):
        operator.get("Secret", "login")
    with pytest.raises(Refused, match="forbidden"):
        operator.list("Secret")
    with pytest.raises(Refused, match="not currently held"):
        operator.put("Role", "more", rules=[{"apiGroups": [""], "resources": ["secrets"], "verbs": ["get"]}])
    for plural in ("pipelines", "schedules", "filetriggers", "pipelinetriggers", "connections"):
        assert not any(may(operator.cluster, verb, plural, space.name, "onset.dev") for verb in ("update", "patch"))
    assert not may(operator.cluster, "update", "runs", space.name, "onset.dev")
    for verb, resource in (("create", "pods/exec"), ("get", "pods/log"), ("create", "serviceaccounts/token")):
        assert not may(operator.cluster, verb, resource, space.name)


def test_a_sensor_can_only_report_files_that_the_trigger_covers(space, minio):
    space.pipeline("load", suspend=True)
    space.put("PipelineTrigger", "other", {"pipeline": "load", "upstreams": [{"pipeline": "first"}]})
    inbox(space, minio)
    sensor = Space(Cluster(space.token_of("onset-sensor-s3")), space.name)

    for verb, resource, group in (
        ("get", "secrets", ""),
        ("create", "runs", "onset.dev"),
        ("create", "jobs", "batch"),
        ("update", "filetriggers/status", "onset.dev"),
        ("delete", "ledgers", "onset.dev"),
    ):
        assert not may(sensor.cluster, verb, resource, space.name, group)
    assert not may(sensor.cluster, "update", "ledgers", space.name, "onset.dev", "other.upstreams")
    assert not may(sensor.cluster, "list", "ledgers", "default", "onset.dev")

    ledger = sensor.get("Ledger", "inbox.files")
    found = {"connection": "s3", "size": 1, "version": "1", "revision": 99}
    ledger["spec"]["trigger"]["waiting"] = [
        {"source": "inbox", "noticed": "2027-01-01T00:00:00Z", "file": found | {"path": path}}
        for path in ("/private/pay.csv", "/in/a.csv")
    ]
    sensor.cluster.request("PUT", path_of("Ledger", space.name, "inbox.files"), ledger)

    space.await_status("FileTrigger", "inbox", skipped=1)
    assert [run["spec"]["event"]["files"][0]["path"] for run in space.await_runs("load", 1)] == ["/in/a.csv"]


def test_the_built_in_roles_cover_onsets_kinds(space):
    viewer, editor, admin = (account_with(space, role, role) for role in ("view", "edit", "admin"))

    until(lambda: may(viewer, "list", "schedules", space.name, "onset.dev"))
    assert not may(viewer, "create", "runs", space.name, "onset.dev")
    for user in (editor, admin):
        until(lambda user=user: may(user, "create", "runs", space.name, "onset.dev"))
        assert may(user, "patch", "filetriggers", space.name, "onset.dev")
        assert not may(user, "update", "runs/status", space.name, "onset.dev")
        assert not may(user, "update", "ledgers", space.name, "onset.dev")


def test_whoever_may_only_create_runs_reaches_no_file_beyond_the_triggers_spec(space, minio):
    minio.put("/private/pay.csv", "confidential")
    minio.put("/in/a.csv", "public", modified=1e9)
    for name in ("load", "unrelated"):
        space.pipeline(name, 'echo "$triggerfile"; cat "$triggerfile"', concurrencyPolicy="Allow")
    inbox(space, minio, download=True)
    space.put("Role", "starter", rules=[{"apiGroups": ["onset.dev"], "resources": ["runs"], "verbs": ["create"]}])
    starter = account_with(space, "starter", "starter", kind="Role")
    until(lambda: may(starter, "create", "runs", space.name, "onset.dev"))

    def attempt(path, pipeline="load", source="inbox", trigger="inbox", parameters=None, **claims):
        event = {
            "trigger": {"kind": "FileTrigger", "name": trigger},
            "files": [{"source": source, "path": path, **claims}],
        }
        run = {
            "apiVersion": "onset.dev/v1alpha1",
            "kind": "Run",
            "metadata": {"generateName": "by-hand-"},
            "spec": {"pipeline": pipeline, "event": event, "parameters": parameters or {}},
            "status": {"grants": {source: {"connection": "s3", "download": True}}},
        }
        return name_of(starter.request("POST", path_of("Run", space.name), run))

    refused = [
        attempt("/private/pay.csv"),
        attempt("/in/../private/pay.csv"),
        attempt("/in/a.csv", pipeline="unrelated"),
        attempt("/in/a.csv", source="other"),
        attempt("/in/a.csv", trigger="other"),
    ]
    assert {space.await_end(run)["reason"] for run in refused} == {"FileNotCovered"}
    assert space.await_end(attempt("/in/a.csv", parameters={"LD_PRELOAD": "x"}))["reason"] == "InvalidParameters"
    assert not space.list("Job")

    covered = attempt("/in/a.csv", localPath="/etc/passwd", url="s3://elsewhere/pay.csv")
    assert space.await_end(covered)["phase"] == "Succeeded"
    assert space.output_of(covered) == "/onset/files/inbox/in/a.csv\npublic"
