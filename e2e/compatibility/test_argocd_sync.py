"""A real Argo CD keeps the chart and the example in sync. Each scenario goes on from where the last one ended."""

import copy
import json
import secrets
import threading
from contextlib import contextmanager
from datetime import timedelta
from itertools import pairwise

import pytest

from e2e.support.chart import Chart
from e2e.support.kube import STORED_KINDS, Cluster, instant, name_of, paths, phase, until

pytestmark = pytest.mark.timeout(1200)

RENAMED_FROM = "onset.dev/renamed-from"
TICK = timedelta(seconds=15)


@contextmanager
def recording(kind, space):
    """Every state that objects of this kind have from now on."""

    def record():
        for _, each in Cluster().watch(kind, space.name, over):
            states.append(each)

    states, over = [], threading.Event()
    watcher = threading.Thread(target=record, daemon=True)
    watcher.start()
    try:
        yield states
        assert watcher.is_alive()
    finally:
        over.set()


def upload(minio, word="plain"):
    minio.put(path := f"/transactions/{word}-{secrets.token_hex(3)}.csv", "1")
    return path


def event_of(run):
    return run["spec"].get("event", {})


def await_run_for(space, path, *phases):
    def found():
        runs = [run for run in space.list("Run") if "files" in event_of(run) and paths([run]) == [path]]
        return next((name_of(run) for run in runs if phase(run) in phases), None)

    return until(found, f"the Run for {path} to be {' or '.join(phases)}")


def followers_of(runs, upstream):
    return [run for run in runs if upstream in [each["run"] for each in event_of(run).get("upstreams", ())]]


def find(documents, kind):
    return next(each for each in documents if each["kind"] == kind)


def rename(manifest):
    """Returns the new name as the cluster will have it."""
    metadata = manifest["metadata"]
    if manifest["kind"] != "Pipeline":
        metadata["annotations"] = {RENAMED_FROM: metadata["name"]}
    metadata["name"] += "-new"
    return f"prod-{metadata['name']}"


def test_the_chart_and_the_example_become_synced_and_healthy(application):
    status = application.refresh()

    health = {(each["kind"], each["name"]): each.get("health", {}).get("status") for each in status["resources"]}
    assert {key for key, found in health.items() if found == "Healthy"} >= {
        ("Deployment", "onset"),
        ("Pipeline", "prod-load"),
        ("Pipeline", "prod-report"),
        ("Connection", "prod-bucket"),
        ("FileTrigger", "prod-transactions"),
        ("PipelineTrigger", "prod-after-load"),
        ("Schedule", "prod-nightly"),
    }
    assert ("CustomResourceDefinition", "runs.onset.dev") in health
    assert "conditions" not in status
    assert len(status["history"]) == 1


@pytest.fixture(params=["annotation", "label"])
def tracking(request, application, argocd, space):
    """How Argo CD marks what it has applied. The annotation is the default from 3.0, and the label before that."""

    def is_labelled():
        application.refresh()
        return "app.kubernetes.io/instance" in space.get("Pipeline", "prod-load")["metadata"].get("labels", {})

    if request.param == "label":
        argocd.configure({"application.resourceTrackingMethod": "label"})
        until(is_labelled, "Argo CD to label its objects")
    application.await_synced()
    yield
    argocd.configure({"application.resourceTrackingMethod": None})


def test_it_stays_synced_while_runs_come_and_go_and_pruning_leaves_them(application, argocd, space, minio, tracking):
    def made_by_onset():
        kinds = ("Run", "Job", "Deployment", "Role", "RoleBinding", "ServiceAccount", *STORED_KINDS)
        return {(kind, each["metadata"]["uid"]) for kind in kinds for each in space.list(kind)}

    from_git = application.resources()

    with recording("Application", argocd.space) as states:
        passed, failed = upload(minio), upload(minio, "bad")
        gone = await_run_for(space, passed, "Succeeded")
        await_run_for(space, failed, "Failed")
        until(lambda: followers_of(space.runs("prod-report"), gone), "the report")
        until(lambda: all(phase(run) in ("Succeeded", "Failed") for run in space.list("Run")), "the Runs to end")
        space.delete("Run", gone)
        until(lambda: not space.get("Job", gone), "the Job to go with its Run")
        before = made_by_onset()
        application.refresh()
        argocd.ask("POST", f"applications/{application.name}/sync", {"prune": True})
        result = application.await_synced()["operationState"]["syncResult"]

    seen = {(each["status"]["sync"]["status"], each["status"]["health"]["status"]) for each in states}
    assert seen == {("Synced", "Healthy")}
    assert {(each["kind"], each["name"]) for each in result["resources"]} == application.resources() == from_git
    assert made_by_onset() == before


def test_the_actions_work_through_argocds_api_and_self_heal_leaves_them(application, git, space):
    with git.editing("pipelines.yaml") as pipelines:
        manual = copy.deepcopy(pipelines[1]) | {"metadata": {"name": "manual"}}
        manual["spec"]["parameters"] = [{"name": "day"}, {"name": "region", "default": "eu"}]
        pipelines.append(manual)
    git.commit()
    application.await_synced()
    pipeline = (space, "Pipeline", "prod-manual")
    assert application.offers(*pipeline) == {"run-now": ["day"], "suspend": []}

    application.act(*pipeline, "suspend")
    application.await_synced("Suspended")
    application.act(*pipeline, "run-now", day="stopped")
    (stopped,) = map(name_of, space.runs("prod-manual"))
    until(lambda: ("Run", stopped) in application.tree(), "the Run to show under its Pipeline")
    application.act(space, "Run", stopped, "stop")
    assert space.await_end(stopped)["phase"] == "Stopped"
    application.act(*pipeline, "resume")
    application.act(*pipeline, "run-now", day="Monday")

    (run,) = space.await_runs("prod-manual", 1, "Succeeded")
    assert run["spec"]["parameters"] == {"day": "Monday"}
    until(lambda: application.tree().get(("Run", name_of(run))) == "Healthy", "the Run to show as Healthy")
    application.await_synced()
    assert "Run" not in {kind for kind, _ in application.resources()}


def test_a_job_can_still_replace_its_pod_after_a_change_of_the_generated_settings(application, git, space, minio):
    with git.editing("pipelines.yaml") as pipelines:
        pipelines[0]["spec"]["redeliver"] = True
    git.commit()
    application.await_synced()
    run = await_run_for(space, upload(minio, "slow"), "Running")
    first = space.await_pod(run)

    with git.editing("kustomization.yaml") as (kustomization,):
        kustomization["configMapGenerator"][0]["literals"] = ["WAREHOUSE=moved"]
    git.commit()
    application.await_synced()

    try:
        (container,) = space.get("Job", run)["spec"]["template"]["spec"]["containers"]
        assert space.get("ConfigMap", container["envFrom"][0]["configMapRef"]["name"])
        space.evict(first)
        space.await_pod(run, other_than=[first])
    finally:
        space.edit("Run", run, stop=True)
    assert space.output_of(await_run_for(space, upload(minio), "Succeeded")) == "moved\n"


@pytest.fixture(scope="module")
def busy_triggers(application, git):
    """Triggers that would show a lost memory: a Schedule that fires often, and a FileTrigger that takes old files."""
    with git.editing("pipelines.yaml") as pipelines, git.editing("triggers.yaml") as triggers:
        held = copy.deepcopy(pipelines[1]) | {"metadata": {"name": "held"}}
        held["spec"]["jobTemplate"]["spec"]["suspend"] = True  # So its Runs cost no pods.
        pipelines.append(held)
        often = {"pipeline": "held", "interval": {"every": f"{TICK.seconds}s"}, "catchUp": "All"}
        find(triggers, "Schedule")["spec"] = often
        find(triggers, "FileTrigger")["spec"]["existingFiles"] = "Process"
    git.commit()
    application.await_synced()


@pytest.fixture(params=[[], ["PruneLast=true", "ServerSideApply=true"]], ids=["as shipped", "prune last"])
def sync_options(request, application, argocd):
    shipped = application.manifest["spec"]["syncPolicy"]["syncOptions"]
    argocd.space.edit("Application", application.name, syncPolicy={"syncOptions": shipped + request.param})
    yield
    argocd.space.edit("Application", application.name, syncPolicy={"syncOptions": shipped})


@pytest.mark.usefixtures("busy_triggers", "sync_options")
def test_renaming_every_trigger_in_git_repeats_and_loses_nothing(application, git, space, minio):
    def new_runs(kind):
        runs = {run["metadata"]["uid"]: run for run in list(states) if name_of(run) not in earlier}
        return [run for run in runs.values() if event_of(run)["trigger"]["kind"] == kind]

    earlier = set(map(name_of, space.list("Run")))
    with recording("Run", space) as states:
        await_run_for(space, before := upload(minio), "Succeeded")
        until(lambda: new_runs("Schedule"), "the Schedule to fire")
        with git.editing("triggers.yaml") as triggers:
            names = {kind: rename(find(triggers, kind)) for kind in ("FileTrigger", "PipelineTrigger", "Schedule")}
        old = name_of(space.list("FileTrigger")[0])
        git.commit()
        application.refresh()
        until(lambda: list(map(name_of, space.list("FileTrigger"))) != [old], "the sync to reach the triggers", 480)
        during = upload(minio)
        application.await_synced()
        files = [before, during, upload(minio)]
        loads = [await_run_for(space, path, "Succeeded") for path in files]
        until(lambda: all(followers_of(list(states), load) for load in loads), "a report for each load")
        until(lambda: names["Schedule"] in [event_of(run)["trigger"]["name"] for run in new_runs("Schedule")])

    assert {kind: list(map(name_of, space.list(kind))) for kind in names} == {k: [v] for k, v in names.items()}
    assert paths(new_runs("FileTrigger")) == sorted(files)
    assert [len(followers_of(new_runs("PipelineTrigger"), load)) for load in loads] == [1, 1, 1]
    times = sorted(instant(event_of(run)["time"]) for run in new_runs("Schedule"))
    assert {later - sooner for sooner, later in pairwise(times)} == {TICK}


def test_renaming_a_pipeline_in_git_keeps_its_running_waiting_and_failed_work(application, git, space, minio):
    failed = await_run_for(space, upload(minio, "bad"), "Failed")
    running = await_run_for(space, upload(minio, "slow"), "Running")
    pod = space.await_pod(running)
    files = [upload(minio), upload(minio)]
    waiting = [await_run_for(space, path, "Waiting") for path in files]

    with recording("Job", space) as jobs:
        earlier = set(map(name_of, space.list("Job")))
        with git.editing("pipelines.yaml") as pipelines, git.editing("triggers.yaml") as triggers:
            renamed = rename(pipelines[0])
            find(triggers, "FileTrigger")["spec"]["pipeline"] = name_of(pipelines[0])
            find(triggers, "PipelineTrigger")["spec"]["upstreams"] = [{"pipeline": name_of(pipelines[0])}]
        git.commit()
        application.await_synced()
        moved = space.await_runs(renamed, len(files), "Succeeded")
        until(lambda: all(followers_of(space.runs("prod-report"), name_of(run)) for run in moved), "their reports")

    assert space.get("Pipeline", "prod-load") is None
    assert paths(space.runs(renamed)) == sorted(files)
    assert {space.await_end(run)["successor"] for run in waiting} == set(map(name_of, moved))
    started = {job["metadata"]["uid"]: name_of(job) for job in jobs if name_of(job) not in earlier}
    assert sorted(name for name in started.values() if "transactions" in name) == sorted(map(name_of, moved))
    assert space.await_pod(running) == pod
    assert space.get("Run", failed)["status"]["failure"] == "Open"
    space.edit("Run", running, stop=True)


@pytest.mark.parametrize("mode", [["--server-side=false"], ["--server-side", "--force-conflicts"]], ids=" ".join)
def test_the_operator_has_no_fixed_user_whether_or_not_nulls_survive(application, cluster, mode):
    """OpenShift refuses a fixed user. Release 0.1.0 had one, and its manual said to remove it with these nulls."""
    helm = application.manifest["spec"]["sources"][0]["helm"]
    helm["valuesObject"] |= {"podSecurityContext": {"runAsUser": None, "runAsGroup": None}}
    helm["valuesObject"] |= {"podAnnotations": {"mode": mode[0]}}

    application.apply(*mode)
    application.await_synced()

    template = Chart(cluster).space.get("Deployment", "onset")["spec"]["template"]
    assert template["metadata"]["annotations"] == {"mode": mode[0]}
    assert not template["spec"]["securityContext"].keys() & {"runAsUser", "runAsGroup"}


def test_a_null_in_the_text_of_values_removes_a_default(application, cluster):
    helm = application.manifest["spec"]["sources"][0]["helm"]
    helm["values"] = json.dumps(helm.pop("valuesObject") | {"resources": {"limits": None}})

    application.apply()
    application.await_synced()

    (container,) = Chart(cluster).space.get("Deployment", "onset")["spec"]["template"]["spec"]["containers"]
    assert container["resources"].keys() == {"requests"}
