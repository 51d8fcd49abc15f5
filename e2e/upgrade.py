"""`make upgrade`: install a released commit, build up state, and upgrade to this checkout while files keep arriving.

What ran is compared with this program's own record of what it sent. The Jobs get no pods: this program ends them.
"""

import argparse
import os
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.table import Table

from e2e.support.chart import Chart
from e2e.support.kube import ROOT, Cluster, Space, instant, name_of, now, paths, phase, setting, until
from e2e.support.rig import end_job
from onset.api.stored import FORMAT
from tests.servers import Minio, OpenSsh

ARCHIVE = [f"/archive/{n:04}" for n in range(3000)]
QUEUED = [f"/archive/queued-{n}" for n in range(5)]
BACKLOG = [f"/backlog/{n:02}" for n in range(20)]
DAYS = range(3)
STEP = timedelta(seconds=15)

console = Console(highlight=False, markup=False, soft_wrap=True)
began = time.monotonic()


def say(text):
    console.print(f"{time.monotonic() - began:4.0f} s  {text}")


def pipeline(space, name, **spec):
    space.pipeline(name, job={"managedBy": "onset.dev/upgrade"}, history={"failed": 1000}, **spec)


def watch(space, name, pipeline, folders=None, source=None, **spec):
    """A FileTrigger that processes existing files, so that it would repeat any file that it forgot."""
    common = {"connection": "s3", "settle": "0s", **(source or {})}
    sources = [{"name": folder, "path": f"/{folder}/", **common} for folder in folders or [name]]
    always = {"existingFiles": "Process", "poll": {"interval": "2s", "backoff": False}}
    space.put("FileTrigger", name, {"pipeline": pipeline, "sources": sources, **always, **spec})


def stop_a_run(space, pipeline):
    space.put("Run", f"{pipeline}-stopped", {"pipeline": pipeline, "stop": True})


def end_jobs(space, pipeline):
    for job in space.list("Job", labelSelector=f"onset.dev/pipeline={pipeline}"):
        if not job["status"].get("conditions"):
            end_job(space, job)


def state_of(space, ledger):
    return space.get("Ledger", ledger)["spec"]["trigger"]


class Scenario:
    def __init__(self, cluster, minio, sshd):
        self.minio, self.sshd = minio, sshd
        self.space, self.limited = cluster.new_space("upgrade"), cluster.new_space("upgrade-quota")
        self.streamed = []

    def build_up(self):
        space, limited, minio = self.space, self.limited, self.minio
        minio.put_many(dict.fromkeys([*ARCHIVE, *BACKLOG, *(f"/orders/{day}" for day in DAYS)], b"rows"))
        for each in (space, limited):
            each.connect("s3", minio)
            pipeline(each, "held", suspend=True)
        pipeline(space, "load", concurrencyPolicy="Allow")
        for name in ("slow", "left", "right"):
            pipeline(space, name)

        time.sleep(1)  # Dates are whole seconds.
        watch(space, "archive", "slow", existingFiles="Ignore", poll={"interval": "10s", "backoff": False})
        self.start = (now() + STEP).replace(microsecond=0)
        times = {"interval": {"every": f"{STEP.seconds}s"}, "start": self.start.isoformat(), "catchUp": "All"}
        space.put("Schedule", "often", {"pipeline": "slow", **times})
        watch(space, "stream", "load")
        space.put(
            "PipelineTrigger",
            "after",
            {"pipeline": "held", "upstreams": [{"pipeline": "load", "outcomes": ["Failed"]}]},
        )
        watch(
            space, "daily", "held", ["orders", "rates"], {"regex": r"(?P<day>\d+)$"}, match="All", join={"key": ["day"]}
        )
        sides = [{"pipeline": side, "outcomes": ["Stopped"]} for side in ("left", "right")]
        space.put("PipelineTrigger", "both", {"pipeline": "held", "upstreams": sides, "match": "All"})

        limited.put("ResourceQuota", "runs", {"hard": {"count/runs.onset.dev": "2"}})
        until(lambda: limited.get("ResourceQuota", "runs").get("status", {}).get("used"), "the quota to take effect")
        watch(limited, "backlog", "held")

        self.sshd.put("/locked/a", "")
        space.secret("sftp-login", {"password": "out of date"})
        space.put("Connection", "sftp", self.sshd.connection_spec("sftp-login"))
        watch(space, "locked", "held", source={"connection": "sftp"})

        for name in ("after", "both"):
            space.await_ready("PipelineTrigger", name)
        stop_a_run(space, "left")

    def await_state(self):
        space, limited = self.space, self.limited
        assert space.await_status("FileTrigger", "archive", reason="Watching")["sources"][0]["passedOver"] == len(
            ARCHIVE
        )
        space.edit("FileTrigger", "archive", existingFiles="Process")
        self.minio.put_many(dict.fromkeys(QUEUED, b"rows"))
        until(lambda: len(space.runs_of("archive")) >= len(QUEUED), "the archive's Runs")
        say(f"  {len(ARCHIVE):,} files have been seen")
        say(f"  {len(space.await_runs('slow', 4, 'Waiting'))} Runs are queued behind one that is running")
        space.await_status("FileTrigger", "daily", waiting=len(DAYS))
        space.await_status("PipelineTrigger", "both", waiting=1)
        say("  a join of files and a join of Runs are half complete")
        limited.await_status("FileTrigger", "backlog", reason="RunRefused")
        outbox = state_of(limited, "backlog.files")["outbox"]
        assert outbox
        say(f"  a quota keeps {sum(len(entry['runs']) for entry in outbox)} Runs in an outbox")
        self.next_login = space.await_status("Connection", "sftp", reason="LoginRejected")["nextLoginTime"]
        say(f"  a login was rejected, and is not to be tried before {self.next_login}")
        until(lambda: len(space.runs_of("after")) >= 3, "the stream of files to be loaded and followed")
        assert {ledger["spec"]["format"] for ledger in space.list("Ledger")} == {1}
        self.old_runs = {run["metadata"]["uid"] for run in self.runs() if phase(run)}

    @contextmanager
    def files_arriving(self):
        over, space = threading.Event(), Space(Cluster(), self.space.name)

        def send():
            while not over.wait(3):
                self.streamed.append(f"/stream/{len(self.streamed):03}")
                self.minio.put(self.streamed[-1], "")
                end_jobs(space, "load")

        with ThreadPoolExecutor(1) as pool:
            sending = pool.submit(send)
            try:
                yield
            finally:
                over.set()
            sending.result()

    def await_new_sensors(self):
        def is_polling(space, connection):
            pods = space.sensor_pods(connection)
            states = [(pod["spec"]["containers"][0]["image"], phase(pod)) for pod in pods]
            return states == [(setting("IMAGE"), "Running")] and "polling" in space.log(name_of(pods[0]))

        sensors = ((self.space, "s3"), (self.space, "sftp"), (self.limited, "s3"))
        until(lambda: all(is_polling(*each) for each in sensors), "the new sensors")
        sent = len(self.streamed)
        until(lambda: len(self.space.runs_of("stream")) >= sent + 3, "the new sensor to find files")

    def check_the_login(self):
        status = self.space.await_status("Connection", "sftp", reason="LoginRejected")
        assert (status["nextLoginTime"], self.sshd.failed_logins()) == (self.next_login, 1)

    def release_everything(self):
        space = self.space
        self.limited.delete("ResourceQuota", "runs")
        space.edit("Pipeline", "slow", maxActive=4)
        space.secret("sftp-login", self.sshd.secret())
        self.minio.put_many(dict.fromkeys(["/archive/later", *(f"/rates/{day}" for day in DAYS)], b"rows"))
        stop_a_run(space, "right")
        space.edit("Schedule", "often", suspend=True)
        self.end = instant(space.await_status("Schedule", "often", reason="Suspended")["lastScheduleTime"])
        assert now() - self.end < 3 * STEP

    def runs(self):
        return self.space.list("Run") + self.limited.list("Run")

    def audit(self):
        """For each kind of event: what should have happened, and what did."""
        space = self.space

        def upstreams(trigger):
            return [
                tuple(sorted(each["run"] for each in run["spec"]["event"]["upstreams"]))
                for run in space.runs_of(trigger)
            ]

        uids = [run["metadata"]["uid"] for run in self.runs()]
        with_jobs = [run["metadata"]["uid"] for run in space.runs("load") + space.runs("slow")]
        return {
            "new files among known ones": ([*QUEUED, "/archive/later"], paths(space.runs_of("archive"))),
            "files that kept arriving": (self.streamed, paths(space.runs_of("stream"))),
            "Runs that follow those": ([(name_of(run),) for run in space.runs("load")], upstreams("after")),
            "times": (
                [self.start + STEP * n for n in range((self.end - self.start) // STEP + 1)],
                [instant(run["spec"]["event"]["time"]) for run in space.runs_of("often")],
            ),
            "joins of files": (
                [(f"/orders/{day}", f"/rates/{day}") for day in DAYS],
                [tuple(paths([run])) for run in space.runs_of("daily")],
            ),
            "joins of Runs": ([("left-stopped", "right-stopped")], upstreams("both")),
            "files behind the quota": (BACKLOG, paths(self.limited.runs_of("backlog"))),
            "files behind the login": (["/locked/a"], paths(space.runs_of("locked"))),
            "Runs from before": (list(self.old_runs), [uid for uid in uids if uid in self.old_runs]),
            "Jobs": (with_jobs, [job["metadata"]["ownerReferences"][0]["uid"] for job in space.list("Job")]),
        }

    def await_the_rest(self):
        def is_done():
            for name in ("load", "slow"):
                end_jobs(self.space, name)
            return all(len(got) >= len(due) for due, got in self.audit().values())

        try:
            until(is_done)
        except TimeoutError:
            console.print(self.space.dump(), self.limited.dump())
        time.sleep(10)  # For anything that would come twice.

    def check_the_format(self):
        """A page of seen files never changes, so it keeps its format until the sensor compacts it."""
        stored = self.space.stored() + self.limited.stored()
        old = [each for each in stored if each["spec"]["format"] != FORMAT]
        assert all("records" in each["spec"] for each in old), list(map(name_of, old))
        states = [each["spec"]["trigger"] for each in stored if "trigger" in each["spec"]]
        assert len(states) == 7
        assert not any(state.get("inherited") or state["outbox"] or state["skipped"] for state in states), states
        say(f"All {len(states)} triggers' Ledgers have format {FORMAT}. Old pages still in use: {len(old)}")


def print_results(results):
    """Returns how many events were lost or came twice."""
    table, wrong = Table("", "expected", "seen", "lost", "twice or unasked"), 0
    for name, (due, got) in results.items():
        lost, extra = (Counter(due) - Counter(got)).total(), (Counter(got) - Counter(due)).total()
        table.add_row(name, *map(str, (len(due), len(got), lost, extra)))
        wrong += lost + extra
    console.print(table)
    return wrong


def upgrade(scenario, chart):
    say("Building up state")
    scenario.build_up()
    with scenario.files_arriving():
        scenario.await_state()
        say(f"Upgrading, after {len(scenario.streamed)} files of the stream")
        chart.install()
        say("The new operator leads")
        scenario.await_new_sensors()
        say(f"The new sensors report, after {len(scenario.streamed)} files of the stream")
        scenario.check_the_login()
        say("The rejected login was not tried again")
    say("Completing the joins, lifting the quota, correcting the login and working off the queue")
    scenario.release_everything()
    scenario.await_the_rest()
    if print_results(scenario.audit()):
        sys.exit("Events were lost or repeated.")
    scenario.check_the_format()
    assert "Traceback" not in (logs := chart.logs()), logs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit", help="one that e2e/build-image has built")
    commit, cluster = parser.parse_args().commit, Cluster()
    if not os.environ.get("ONSET_E2E_LOCAL") or Space(cluster, None).get("CustomResourceDefinition", "runs.onset.dev"):
        sys.exit("This needs the local cluster, without Onset's CRDs. Run 'e2e/cluster down' first.")
    say(f"Installing {commit}")
    cluster.command(str(ROOT / "e2e/cluster"), "load", f"dist/{commit}.tar")
    Chart(cluster, f"dist/{commit}/helm/onset", f"localhost/onset:{commit}").install()
    with Minio(setting("HOST")) as minio, OpenSsh(setting("HOST")) as sshd:
        scenario = Scenario(cluster, minio, sshd)
        try:
            upgrade(scenario, Chart(cluster))
        except TimeoutError as error:
            sys.exit(f"The upgrade {error}:\n{scenario.space.dump()}{scenario.limited.dump()}")


if __name__ == "__main__":
    main()
