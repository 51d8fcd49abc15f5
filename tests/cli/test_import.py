import json
from pathlib import Path

import pytest
import yaml

from onset.api.problems import Invalid
from onset.cli.cronjobs.conversion import Settings, convert
from onset.explain.errors import CommandError
from tests.builders import at, template
from tests.cli.support import text_of

NOW = at("2027-03-01T12:00")


def cronjob(schedule="0 2 * * *", *, name="nightly", metadata=None, status=None, job=None, container=None, **spec):
    job_template = template(container, {"restartPolicy": "OnFailure"}, job)
    return {
        "apiVersion": "batch/v1",
        "kind": "CronJob",
        "metadata": {"name": name, **(metadata or {})},
        "spec": {"schedule": schedule, "jobTemplate": job_template, **spec},
        "status": status,
    }


def converted(body, **settings):
    result = convert(body, Settings(NOW, **settings))
    return *(each["spec"] for each in result.manifests), "\n".join(result.notes)


def test_the_defaults_of_a_cronjob_are_spelled_out():
    pipeline, schedule, notes = converted(cronjob())
    assert pipeline == {
        "concurrencyPolicy": "Allow",
        "retries": 6,
        "history": {"succeeded": 3, "failed": 1},
        "jobTemplate": cronjob()["spec"]["jobTemplate"],
    }
    assert schedule == {"pipeline": "nightly", "cron": "0 2 * * *", "timeZone": "UTC", "catchUp": "Latest"}
    assert "no timeZone" in notes
    assert "Both will run" in notes


def test_what_a_cronjob_states_is_kept():
    stated = {"concurrencyPolicy": "Forbid", "startingDeadlineSeconds": 200, "suspend": True}
    pipeline, schedule, notes = converted(cronjob(job={"backoffLimit": 0}, failedJobsHistoryLimit=0, **stated))
    assert (pipeline["concurrencyPolicy"], pipeline["retries"], pipeline["history"]["failed"]) == ("Queue", 0, 0)
    assert (schedule["startingDeadline"], schedule["suspend"], schedule["catchUp"]) == ("3m20s", True, "Latest")
    assert "Forbid is now Queue" in notes


def test_a_limit_for_each_index_gets_no_retries_beside_it():
    indexed = {"completionMode": "Indexed", "completions": 2, "backoffLimitPerIndex": 1}
    assert "retries" not in converted(cronjob(job=indexed))[0]


@pytest.mark.parametrize(
    ("given", "cron"),
    [
        ("*/90 * * * *", "0 * * * *"),
        ("5-20/61 */25 * * *", "5 0 * * *"),
        ("0 0 */40 * MON/8", "0 0 1 * MON"),
        (",0,,30, +4 * * *", "0,30 4 * * *"),
        ("0 *-5/2 ? * *", "0 */2 ? * *"),
        ("0 0 31 2 MON", "0 0 31 2 MON"),
        ("@weekly", "@weekly"),
    ],
)
def test_a_schedule_is_rewritten_to_mean_the_same(given, cron):
    _, schedule, notes = converted(cronjob(given))
    assert schedule["cron"] == cron
    assert ("how the CronJob read it" in notes) == (given != cron)


def test_a_cronjob_that_never_fires_is_a_pipeline_alone():
    _, notes = converted(cronjob("0 0 31 2 *"))
    assert "onset run nightly" in notes


def test_a_zone_in_the_schedule_wins():
    _, schedule, _ = converted(cronjob("CRON_TZ=Asia/Tokyo 0 2 * * *", timeZone="UTC"), default_zone="Europe/Paris")
    assert (schedule["cron"], schedule["timeZone"]) == ("0 2 * * *", "Asia/Tokyo")


@pytest.mark.parametrize(
    ("cron", "days"),
    [("30 2 * * *", ["2027-03-28", "2027-10-31"]), ("30 2 * * MON", []), ("0 9 * * *", []), ("*/30 * * * *", [])],
)
def test_daylight_saving_is_named_only_where_it_matters(cron, days):
    notes = converted(cronjob(cron, timeZone="Europe/Berlin"))[-1]
    assert [line.split()[3] for line in notes.splitlines() if line.startswith("Daylight")] == days


@pytest.mark.parametrize(
    ("cutover", "start"), [(None, "2027-03-01T11:10:07Z"), ("2027-03-01 13:00", "2027-03-01T14:10:07Z")]
)
def test_every_keeps_its_beat(cutover, start):
    body = cronjob("@every 1.5h", status={"lastScheduleTime": "2027-03-01T11:10:07Z"})
    _, schedule, _ = converted(body, cutover=cutover)
    assert (schedule["interval"], schedule["start"]) == ({"every": "1h30m"}, start)


def test_a_cutover_says_when_to_suspend_the_cronjob():
    _, schedule, notes = converted(cronjob(timeZone="Asia/Tokyo", metadata={"namespace": "data"}), cutover="2027-03-05")
    assert schedule["start"] == "2027-03-04T15:00:00Z"
    assert "takes over at 2027-03-04T17:00:00Z. Suspend the CronJob after its Job of 2027-03-03T17:00:00Z" in notes
    assert """kubectl patch cronjob/nightly -p '{"spec":{"suspend":true}}' -n data""" in notes
    with pytest.raises(CommandError, match="in the past"):
        converted(cronjob(), cutover="2027-02-01")


def test_what_servers_and_deployment_tools_added_is_dropped():
    metadata = {
        "uid": "1",
        "namespace": "data",
        "creationTimestamp": "2026-01-01T00:00:00Z",
        "labels": {"team": "finance", "app.kubernetes.io/instance": "app", "helm.sh/chart": "app-1"},
        "annotations": {"argocd.argoproj.io/tracking-id": "x", "meta.helm.sh/release-name": "app"},
    }
    body = cronjob(metadata=metadata, container={"resources": {}, "terminationMessagePolicy": "File"})
    body["spec"]["jobTemplate"]["metadata"] = {"creationTimestamp": None, "name": "nightly"}
    pipeline, schedule = convert(body, Settings(NOW)).manifests
    assert (
        pipeline["metadata"]
        == schedule["metadata"]
        == {"name": "nightly", "namespace": "data", "labels": {"team": "finance"}}
    )
    assert pipeline["spec"]["jobTemplate"] == cronjob()["spec"]["jobTemplate"]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (cronjob("0 0 0 * * ?"), "spec.schedule: .* has 5"),
        (cronjob("0 0 9 * * 1-5"), "spec.schedule: .* has 5"),
        (cronjob("0 25 * * *"), "spec.schedule: .*'25'"),
        (cronjob("@every 1d"), "not a duration"),
        (cronjob(timezone="UTC"), "did you mean 'timeZone'"),
        (cronjob(timeZone="Europe/Berln"), "spec.timeZone"),
        (cronjob(failedJobsHistoryLimit=-1), "spec.failedJobsHistoryLimit"),
        (cronjob(name="", metadata={"generateName": "a-"}), "in place of generateName"),
        (cronjob(container={"env": [None]}), r"env\[0\].name: is required"),
        (cronjob(jobTemplate={}), "spec.jobTemplate.spec: is required"),
        (cronjob(container={"name": "onset-main"}), "reserved for Onset"),
    ],
)
def test_what_cannot_be_converted_names_its_field(body, cause):
    with pytest.raises(Invalid, match=cause):
        converted(body)


def test_the_output_passes_validate_and_a_bad_cronjob_spoils_no_other(onset):
    result = onset("import", "-", stdin=text_of(cronjob(container={"args": ["no", "1.0"]}), cronjob("x", name="bad")))
    assert result.exit_code == 1
    assert "error: CronJob/bad: spec.schedule" in result.stderr
    assert "For every CronJob" in result.stderr
    assert onset("validate", "-", stdin=result.stdout).stdout.endswith("no mistakes\n")


def test_cronjobs_come_from_the_cluster_by_name(onset, api):
    for name in ("nightly", "hourly"):
        api.add("cronjobs", name, cronjob()["spec"])
    assert len(list(yaml.safe_load_all(onset("import").stdout))) == 4
    items = json.loads(onset("import", "cj/hourly", "-o", "json").stdout)["items"]
    assert [(each["kind"], each["metadata"]["name"]) for each in items] == [
        ("Pipeline", "hourly"),
        ("Schedule", "hourly"),
    ]
    assert "did you mean 'hourly'" in onset("import", "hourli").stderr


def test_blanks_and_nulls_mean_what_they_mean_to_kubernetes():
    container = {"args": ["-v", None], "command": None, "imagePullPolicy": "", "resources": {"limits": {"cpu": None}}}
    body = cronjob(metadata={"namespace": "", "labels": None}, container=container, concurrencyPolicy="", suspend=None)
    body["spec"]["jobTemplate"]["spec"]["template"]["spec"]["nodeSelector"] = {"example.com/batch": None}
    pipeline, _, _ = converted(body)
    pod = pipeline["jobTemplate"]["spec"]["template"]["spec"]
    assert pipeline["concurrencyPolicy"] == "Allow"
    assert (pod["containers"][0]["args"], pod["nodeSelector"]) == (["-v", ""], {"example.com/batch": ""})
    assert pod["containers"][0]["resources"] == {"limits": {}}


def test_numbers_past_onsets_limits_are_kept_as_far_as_they_can_be():
    most = 2**31 - 1
    body = cronjob(job={"backoffLimit": most}, successfulJobsHistoryLimit=99999, startingDeadlineSeconds=2**63 - 1)
    pipeline, schedule, notes = converted(body)
    assert (pipeline["history"], schedule["startingDeadline"]) == ({"succeeded": 10000, "failed": 1}, "3650d")
    assert pipeline["jobTemplate"]["spec"]["backoffLimit"] == most
    assert "history.succeeded is 10000" in notes


@pytest.mark.parametrize("duration", ["0", "-5m", "10ms"])
def test_every_is_at_least_a_second(duration):
    assert converted(cronjob(f"@every {duration}"))[1]["interval"] == {"every": "1s"}


def test_lists_and_helms_output_are_read(onset):
    item = {key: value for key, value in cronjob(name="typed").items() if key not in ("apiVersion", "kind")}
    typed = {"apiVersion": "batch/v1beta1", "kind": "CronJobList", "items": [item]}
    scaler = {"apiVersion": "autoscaling.k8s.io/v1", "kind": "Other", "spec": {"targetRef": {"kind": "CronJob"}}}
    listed = text_of({"apiVersion": "v1", "kind": "List", "items": [cronjob(), typed, scaler]})
    result = onset("import", "-", "-o", "json", stdin=f"---\n# Source: a/empty.yaml\n---\n# Source: a/b.yaml\n{listed}")
    names = [each["metadata"]["name"] for each in json.loads(result.stdout)["items"]]
    assert (result.exit_code, names) == (0, ["nightly", "nightly", "typed", "typed"])


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        (
            text_of({"apiVersion": "template.openshift.io/v1", "kind": "Template", "objects": [cronjob("${WHEN}")]}),
            "oc process --local -f other.yaml | onset import -",
        ),
        (
            text_of({"kind": "ManifestWork", "spec": {"workload": {"manifests": [cronjob()]}}}),
            "spec.workload.manifests[0]: is a CronJob inside another object",
        ),
        (text_of(cronjob() | {"apiVersion": "v1"}), "apiVersion: batch/v1"),
        (text_of(cronjob() | {"kind": "Cronjob"}), "kind: a CronJob has"),
        ("{{- if .Values.enabled }}\nkind: CronJob\n{{- end }}\n", "render it first"),
        ("kind: CronJob\nmetadata:\n  name: {{ .Release.Name }}-job\n", "render it first"),
    ],
    ids=["Template", "wrapped", "apiVersion", "kind", "Helm block", "Helm value"],
)
def test_a_cronjob_that_is_left_behind_gets_a_hint(onset, text, hint):
    Path("plain.yaml").write_text(text_of(cronjob()))
    Path("other.yaml").write_text(text)
    result = onset("import", ".")
    assert (result.exit_code, result.stdout.count("kind: Schedule")) == (1, 1)
    assert hint in result.stderr


def test_files_without_a_cronjob_get_a_hint(onset):
    result = onset("import", "-", stdin="kind: Kustomization\nresources: [../base]\n")
    assert "Found only Kustomization.\nIf Helm, Kustomize" in result.stderr


def test_the_plain_name_works_after_an_import(onset, api):
    pipeline, schedule = (
        api.add(f"{each['kind'].lower()}s", "nightly", each["spec"])
        for each in yaml.safe_load_all(onset("import", "-", stdin=text_of(cronjob())).stdout)
    )
    assert onset("suspend", "nightly").stdout == "schedule/nightly suspended\n"
    assert (schedule["spec"]["suspend"], "suspend" in pipeline["spec"]) == (True, False)
    onset("suspend", "pipeline/nightly")
    resumed = onset("resume", "nightly")
    assert (resumed.stdout, "suspend" in schedule["spec"]) == ("schedule/nightly resumed\n", False)
    assert "onset resume pipeline/nightly" in resumed.stderr
    for command in (
        "why nightly",
        "next nightly",
        "run nightly",
        "run --trigger nightly",
        "backfill nightly --from 2020-01-01 --to 2020-01-02 --dry-run",
        "rerun --failed nightly",
        "dismiss --failed nightly",
        "reset nightly",
    ):
        assert onset(*command.split()).exit_code == 0, command
    assert "Run nightly-1 has no log yet" in onset("logs", "nightly").stderr
    for command in ("stop", "rerun", "dismiss"):
        assert "That is a Pipeline. Name one of its Runs, newest first: nightly-" in onset(command, "nightly").stderr
