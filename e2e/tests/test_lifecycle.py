"""Failover, upgrades, outages and restores of the installed chart, with work going on."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from itertools import pairwise

import pytest

from e2e.support.kube import ROOT, Cluster, Refused, Space, instant, name_of, now, path_of, until

pytestmark = pytest.mark.disruptive

KEEP_ALL = {"history": {"succeeded": 1000, "skipped": 1000}}


class Load:
    """A time every 3 seconds, whose Runs wait, and files that each start a Job with another after it."""

    def __init__(self, space, minio):
        self.space, self.minio, self.sent = space, minio, []
        space.connect("s3", minio)
        space.pipeline("tick", suspend=True)
        space.pipeline("load", **KEEP_ALL)
        space.pipeline("report", **KEEP_ALL)
        space.put("Schedule", "often", {"pipeline": "tick", "interval": {"every": "3s"}, "catchUp": "All"})
        sources = [{"name": "inbox", "connection": "s3", "path": "/in/"}]
        poll = {"interval": "1s", "backoff": False}
        space.put(
            "FileTrigger", "inbox", {"pipeline": "load", "sources": sources, "poll": poll, "existingFiles": "Process"}
        )
        space.put("PipelineTrigger", "after", {"pipeline": "report", "upstreams": [{"pipeline": "load"}]})
        space.await_ready("FileTrigger", "inbox")

    def send(self):
        self.sent.append(f"/in/{len(self.sent)}")
        self.minio.put(self.sent[-1], "")

    def assert_exactly_once(self):
        space, from_now = self.space, now()
        reports = space.await_runs("report", len(self.sent), "Succeeded")
        loads = space.runs("load")
        assert sorted(run["spec"]["event"]["files"][0]["path"] for run in loads) == self.sent
        assert sorted(run["spec"]["event"]["upstreams"][0]["run"] for run in reports) == sorted(map(name_of, loads))
        assert sorted(map(name_of, space.list("Job"))) == sorted(map(name_of, loads + reports))
        until(lambda: instant(space.get("Schedule", "often")["status"]["lastScheduleTime"]) > from_now)
        times = [instant(run["spec"]["event"]["time"]) for run in space.runs("tick")]
        assert {later - earlier for earlier, later in pairwise(times)} == {timedelta(seconds=3)}


def lease_of(chart):
    return chart.space.get("Lease", "onset")["spec"]


def await_successor(chart, old):
    """The Lease as it last stood under the old leader, and as it first stands under the new."""
    states = []

    def changed():
        states.append(lease_of(chart))
        return states[-1].get("holderIdentity") not in (old["holderIdentity"], "", None)

    until(changed, "another leader")
    return [old, *states][-2], states[-1]


def test_a_standby_takes_over_from_a_leader_that_is_stopped_or_killed(space, chart, minio, local_cluster):
    load = Load(space, minio)
    assert chart.space.get("PodDisruptionBudget", "onset")["spec"]["minAvailable"] == 1

    load.send()
    old = lease_of(chart)
    chart.space.evict(chart.leader())
    _, new = await_successor(chart, old)
    # Sooner than the Lease could have run out, so it was handed over.
    assert instant(new["acquireTime"]) - instant(old["renewTime"]) < timedelta(seconds=old["leaseDurationSeconds"])
    chart.await_rollout()

    load.send()
    old = lease_of(chart)
    chart.kill(chart.leader())
    last, new = await_successor(chart, old)
    assert (
        timedelta(seconds=15)
        <= instant(new["acquireTime"]) - instant(last["renewTime"])
        < timedelta(seconds=last["leaseDurationSeconds"] + 15)
    )

    load.send()
    load.assert_exactly_once()


def test_a_leader_that_gets_its_lease_back_goes_on_while_pods_and_deployments_change(space, chart, minio):
    load = Load(space, minio)
    leader, identity = chart.leader(), lease_of(chart)["holderIdentity"]
    busy = {"Deployment": "onset-sensor-s3", "Pod": name_of(space.sensor_pods("s3")[0])}

    def times_logged(message):
        return chart.space.log(leader).count(f'"message": "{message}"')

    def keep_changing():
        """So that the leader's lists are ahead of the cache that it kept, and it has to fetch these by name."""
        while not back.is_set():
            for kind, name in busy.items():
                space.patch(kind, name, {"metadata": {"annotations": {"touched": now().isoformat()}}})

    losses, returns, back = times_logged("no longer leading"), times_logged("caught up"), threading.Event()
    chart.space.edit("Lease", "onset", holderIdentity="another")
    until(lambda: times_logged("no longer leading") > losses, "the leader to step down")
    load.send()
    with ThreadPoolExecutor() as threads:
        changing = threads.submit(keep_changing)
        try:
            chart.space.edit("Lease", "onset", holderIdentity=identity)
            until(lambda: times_logged("caught up") > returns, "the leader to catch up")
        finally:
            back.set()
    changing.result()

    load.assert_exactly_once()


def test_a_restart_of_the_api_server_loses_and_repeats_nothing(space, chart, minio, local_cluster):
    load = Load(space, minio)
    restarts = [pod["status"]["containerStatuses"][0]["restartCount"] for pod in chart.pods()]
    load.send()

    space.cluster.command(str(ROOT / "e2e/cluster"), "restart-apiserver")

    load.send()
    load.assert_exactly_once()
    assert [pod["status"]["containerStatuses"][0]["restartCount"] for pod in chart.pods()] == restarts


def test_an_upgrade_an_uninstall_and_a_reinstall_lose_and_repeat_nothing(new_space, chart, minio):
    load, doomed = Load(new_space(), minio), new_space()
    doomed.connect("s3", minio)
    doomed.pipeline("load", suspend=True)
    doomed.put(
        "FileTrigger", "inbox", {"pipeline": "load", "sources": [{"name": "inbox", "connection": "s3", "path": "/in/"}]}
    )
    doomed.await_ready("FileTrigger", "inbox")
    doomed.start("load")
    sensor = name_of(load.space.sensor_pods("s3")[0])

    load.send()
    chart.install(sensor={"resources": {"requests": {"cpu": "21m"}}})
    load.send()
    until(lambda: sensor not in map(name_of, load.space.sensor_pods("s3")), "the sensor to be upgraded too")
    try:
        chart.uninstall()
        load.send()
        doomed.remove()
        until(
            lambda: not Space(doomed.cluster, None).get("Namespace", doomed.name),
            "the namespace to go with no operator",
        )
    finally:
        chart.install()

    load.assert_exactly_once()


def test_an_install_for_some_namespaces_needs_no_cluster_wide_role(new_space, chart, minio):
    served, other = new_space(), new_space()
    try:
        chart.install(watchNamespaces=[served.name], rbac={"aggregate": False})
        other.pipeline("load")
        load = Load(served, minio)
        load.send()
        load.assert_exactly_once()

        ours = {"labelSelector": "app.kubernetes.io/name=onset"}
        assert not [
            each
            for kind in ("ClusterRole", "ClusterRoleBinding")
            for each in Space(chart.cluster, None).list(kind, **ours)
        ]
        with pytest.raises(Refused, match="forbidden"):
            Cluster(chart.space.token_of("onset")).request("GET", path_of("Pipeline", other.name))
        assert "conditions" not in other.get("Pipeline", "load")["status"]
        assert "forbidden" not in chart.logs().lower()
    finally:
        chart.install()
