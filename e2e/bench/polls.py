"""Real sensor pods, polling stores in which nothing has changed."""

import json
import os
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from e2e.bench.tools import (
    Row,
    api_writes,
    await_quiet,
    cpu_seconds,
    create_all,
    limit_row,
    manifest,
    new_space,
    peak_mebibytes,
    podless_template,
    ratio_row,
    scrape,
    scratch_space,
)
from e2e.support.kube import phase, setting, until
from tests.servers import Minio, OpenSsh

POLLS = "onset_poll_duration_seconds_count"
_FAILED_POLLS = "onset_poll_errors_total"
_POLL_SECONDS = "onset_poll_duration_seconds_sum"


def stores(chart, runs):
    yield from _s3(chart, runs)
    yield from _sftp(chart, runs)


def _s3(chart, runs):
    with scratch_space(chart.cluster) as space, Minio(setting("HOST")) as minio:
        for batch in range(20):
            minio.put_many({f"/in/{batch:02}-{n:03}.csv": b"" for n in range(1000)})
        space.connect("store", minio)
        ours = _quiet_polls(space, "/in/*.csv", 20_000, runs)
        theirs = _baseline(space, 20_000, runs, minio.secret())
    work = "A quiet poll of 20,000 objects in MinIO"
    yield ratio_row(work, ours["wall"], "boto3 paginator", theirs["wall"], 1)
    yield ratio_row("The same: CPU", ours["cpu"], "boto3 paginator", theirs["cpu"], 0.6)


def _sftp(chart, runs):
    with scratch_space(chart.cluster) as space, OpenSsh(setting("HOST")) as sshd:
        fill(sshd.root, 200, 100)
        space.connect("store", sshd)
        ours = _quiet_polls(space, "/in/*/*.csv", 20_000, runs)
        theirs = _baseline(space, 20_000, runs, {"SFTP_PASSWORD": sshd.password})
    yield ratio_row(
        "A quiet poll of 20,000 files in 200 directories over SFTP", ours["wall"], "paramiko walk", theirs["wall"], 1
    )


def volume(chart, runs):
    polls, writes = {}, {}
    for thousands in (1, 100, 1000):
        with volume_space(chart.cluster) as (space, root):
            fill(root, thousands, 1000)
            polls[thousands] = _quiet_polls(space, "/in/*/*.csv", thousands * 1000, runs)["wall"]
            writes[thousands] = _writes_for_a_new_file(space, root)
            if thousands == 1000:
                theirs = _baseline(space, 1_000_001, runs)["wall"]
                peak = peak_mebibytes(space.sensor_pods("store")[0])
                stored = sum(len(json.dumps(each, separators=(",", ":"))) for each in space.stored())
    yield ratio_row("A quiet poll of 1,000,000 files on a volume", polls[1000], "scandir with stat", theirs, 2)
    yield ratio_row("The same", polls[1000], "100,000 files", polls[100], 12)
    yield limit_row("The same: the sensor's peak memory", peak, "MiB", 300)
    work = "One new file among 1,000,000 known: Ledger and Report writes"
    yield Row(work, f"{writes[1000]}", f"among 1,000: {writes[1]}", "", "the same", writes[1000] == writes[1])
    yield limit_row("The same: stored for each file", stored / 1_000_000, "bytes", 32)


def triggers(chart, _runs):
    results = {}
    with volume_space(chart.cluster) as (space, root):
        fill(root, 1, 10_000)
        space.put("Pipeline", "load", {"jobTemplate": podless_template()})
        for first, count in ((0, 10), (10, 1000)):
            create_all(space, [_trigger(f"t{n}", f"/in/0/*{n:03}.csv", "10s") for n in range(first, count)])
            space.await_status("Connection", "store", triggers=count, reason="Polling")
            await_quiet(space.cluster)
            time.sleep(30)  # For their turns to fall into step.
            pods = space.sensor_pods("store")
            before = scrape(pods[0])[POLLS]
            time.sleep(30)
            after = scrape(pods[0])
            assert not after[_FAILED_POLLS]
            results[count] = (len(pods), after[POLLS] - before, peak_mebibytes(pods[0]))
    (pods, listings, peak), (few_pods, few_listings, few_peak) = results[1000], results[10]
    work = "1,000 FileTriggers on one prefix of one Connection"
    yield Row(f"{work}: pods", f"{pods}", f"10: {few_pods}", "", "one", pods == 1)
    yield Row("The same: peak memory", f"{peak:.0f} MiB", f"10: {few_peak:.0f} MiB", "", "under 200 MiB", peak < 200)
    yield Row(
        "The same: listings in three intervals",
        f"{listings:.0f}",
        f"10: {few_listings:.0f}",
        "",
        "shared",
        1 <= listings <= 6,
    )


@contextmanager
def volume_space(cluster):
    space = new_space(cluster)
    with host_volume() as (connection, root):
        space.put("Connection", "store", connection)
        yield space, root


@contextmanager
def host_volume():
    """A Connection's spec, and the folder that it reads."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        Path(folder).chmod(0o755)
        yield {"volume": {"mountPath": "/data", "source": {"hostPath": {"path": folder}}}}, Path(folder)


def fill(root, directories, files_in_each):
    for directory in range(directories):
        folder = root / f"in/{directory}"
        folder.mkdir(parents=True)
        for number in range(files_in_each):
            os.mknod(f"{folder}/{number}.csv", 0o644)
    time.sleep(1)  # So that all are older than the trigger.


def _trigger(name, path, interval):
    sources = [{"name": "in", "connection": "store", "path": path, "settle": "0s"}]
    return manifest(
        "FileTrigger", name, {"pipeline": "load", "sources": sources, "poll": {"interval": interval, "backoff": False}}
    )


def poll_now(space):
    space.patch("FileTrigger", "inbox", {"metadata": {"annotations": {"onset.dev/poll-requested": str(time.time())}}})


def watch(space, path, count, **pipeline):
    """A trigger that polls only when asked, once it has passed over the files that are there."""
    time.sleep(1)
    space.put("Pipeline", "load", {"jobTemplate": podless_template(), **pipeline})
    space.apply(_trigger("inbox", path, "1d"))
    until(
        lambda: space.get("FileTrigger", "inbox")["status"].get("sources", [{}])[0].get("matched") == count, seconds=900
    )
    await_quiet(space.cluster)


def _quiet_polls(space, path, count, runs):
    watch(space, path, count)
    (pod,) = space.sensor_pods("store")
    results = {"wall": [], "cpu": []}
    for _ in range(runs + 1):
        before, cpu = scrape(pod), cpu_seconds(pod)
        poll_now(space)
        # Seldom, since each scrape costs the sensor something.
        while (after := scrape(pod))[POLLS] == before[POLLS]:
            time.sleep(2)
        assert not after[_FAILED_POLLS]
        results["wall"].append(after[_POLL_SECONDS] - before[_POLL_SECONDS])
        results["cpu"].append(cpu_seconds(pod) - cpu)
    # The first poll after the one that took the files in is a warm-up, as the baselines have one.
    return {name: samples[1:] for name, samples in results.items()}


def _baseline(space, count, runs, variables=None):
    spec = space.get("Connection", "store")["spec"]
    script = Path(__file__).with_name("baselines.py").read_text()
    variables = (variables or {}) | {"AWS_EC2_METADATA_DISABLED": "true"}
    container = {
        "image": setting("IMAGE"),
        "command": ["python", "-c", script, json.dumps(spec), str(runs)],
        "env": [{"name": name, "value": value} for name, value in variables.items()],
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
    }
    volumes = [{"name": "data", **spec.get("volume", {"source": {"emptyDir": {}}})["source"]}]
    space.pipeline("baseline", container=container, pod={"volumes": volumes})
    run = space.start("baseline")
    until(lambda: "completionTime" in space.get("Run", run)["status"], seconds=1800)
    assert phase(space.get("Run", run)) == "Succeeded", space.output_of(run)
    results = json.loads(space.output_of(run))
    assert results["files"] == count, results
    return results


def _writes_for_a_new_file(space, root):
    before = api_writes(space.cluster, "ledgers", "reports")
    (root / "in/0/new.csv").touch()
    poll_now(space)
    space.await_runs("load", 1)
    await_quiet(space.cluster)
    return int(api_writes(space.cluster, "ledgers", "reports") - before) - 1  # Asking for the poll is one.
