"""Exactly once on the real API server, with a proxy that breaks things at chosen moments."""

import itertools
import signal
from datetime import timedelta
from itertools import pairwise

import pytest
import requests

from e2e.support.kube import instant, name_of, now, until
from e2e.support.proxy import Fault
from e2e.support.rig import Rig, free_port

pytestmark = pytest.mark.standalone

WAYS = ("killed before", "killed after", "reply lost")


@pytest.fixture
def rig(space, tmp_path):
    with Rig(space, tmp_path) as rig:
        yield rig
    print(rig.log[-6000:])
    assert not rig.bugs


def content_of(spec):
    """What matters in a write of a Ledger or a Report."""
    if state := spec.get("trigger"):
        return " ".join(part for part in ("waiting", "outbox") if state[part])
    if any(batch["revision"] == spec["sources"][batch["source"]]["revision"] for batch in spec.get("batches", ())):
        return "batch"
    return " ".join(part for part in ("records", "arrivals") if part in spec)


def step_of(call):
    """Which step of a path a write is."""
    body = call.body or {}
    detail = ""
    if call.resource == "runs/status":
        status = body["status"]
        detail = f"{status['phase']}{' announced' if status.get('announced') else ''}"
    elif call.resource in ("ledgers", "reports") and "spec" in body:
        detail = content_of(body["spec"])
    return f"{call.caller} {call.method} {call.resource} {detail}".strip()


class Saboteur:
    """Spoils each step that it sees, once in each way."""

    def __init__(self, rig, only=lambda step: True):
        self._rig = rig
        self._only = only
        self.left = {}
        rig.proxy.meddle = self._meddle

    def _meddle(self, call):
        if not call.is_write or not self._only(step := step_of(call)):
            return None
        ways, program = self.left.setdefault(step, list(WAYS)), self._rig.programs[call.caller]
        if not ways or program.process.poll() is not None:
            return None
        kill, way = program.kill, ways.pop(0)
        return Fault(before=kill) if way == "killed before" else Fault(after=kill if way == "killed after" else bool)

    def exhaust(self, steps, send_event, most=12):
        """Send events until each of the steps has been spoilt in every way. Returns how many that took."""
        for count in range(1, most + 1):
            send_event(count)
            if all(self.left.get(step) == [] for step in steps):
                return count
        raise AssertionError(f"some steps never came: {self.left}")


def await_ended(rig, trigger, count):
    until(
        lambda: sum("completionTime" in run.get("status", {}) for run in rig.runs_of(trigger)) >= count, f"{count} Runs"
    )


def assert_one_job_each(rig):
    until(lambda: all(rig.jobs_for_each_run().values()), "every Run to have a Job")
    assert set(rig.jobs_for_each_run().values()) == {1}


def every(rig, seconds, name="often", **spec):
    rig.space.put(
        "Schedule", name, {"pipeline": "load", "interval": {"every": f"{seconds}s"}, "catchUp": "All", **spec}
    )


def assert_unbroken(rig, seconds, name="often"):
    """End the Schedule, and check that each of its times got one Run and one Job."""
    rig.proxy.meddle = lambda call: None
    rig.space.edit("Schedule", name, suspend=True)
    rig.space.await_status("Schedule", name, reason="Suspended")
    times = sorted(instant(run["spec"]["event"]["time"]) for run in rig.runs_of(name))
    assert times[0] - instant(rig.space.get("Schedule", name)["metadata"]["creationTimestamp"]) <= timedelta(
        seconds=seconds
    )
    assert {later - earlier for earlier, later in pairwise(times)} == {timedelta(seconds=seconds)}
    assert_one_job_each(rig)


def files_of(rig, trigger):
    return sorted([file["path"] for file in run["spec"]["event"]["files"]] for run in rig.runs_of(trigger))


def source(name, **more):
    return {"name": name, "connection": "store", "path": f"/{name}/", "settle": "0s", **more}


@pytest.mark.long
def test_each_write_from_a_schedule_to_a_finished_job(rig):
    saboteur = Saboteur(rig)
    rig.pipeline("load", concurrencyPolicy="Allow", job={"ttlSecondsAfterFinished": 0})
    every(rig, 6)
    rig.lone_operator()
    steps = [
        "POST runs",
        "PUT schedules/status",
        "POST jobs",
        "PUT runs/status Failed announced",
        "PATCH jobs",
        "PATCH runs",
    ]

    # These events come by the clock. On a busy machine, many pass in each of the operator's lives.
    saboteur.exhaust(
        [f"operator {step}" for step in steps], lambda count: await_ended(rig, "often", count * 2), most=30
    )

    assert_unbroken(rig, 6)


@pytest.mark.long
def test_each_write_from_a_file_to_a_run(rig):
    saboteur = Saboteur(
        rig, only=lambda step: any(part in step for part in ("ledgers", "reports", "POST runs", "filetriggers/status"))
    )
    rig.pipeline("load", concurrencyPolicy="Allow")
    rig.lone_operator()
    rig.sensor()
    steps = [
        "sensor PUT reports batch",
        "operator PUT ledgers outbox",
        "operator POST runs",
        "operator PUT ledgers",
    ]
    rig.space.put(
        "FileTrigger",
        "inbox",
        {"pipeline": "load", "sources": [source("in")], "poll": {"interval": "1s", "backoff": False}},
    )

    def send(count):
        rig.put(f"/in/{count:02}")
        await_ended(rig, "inbox", count)

    sent = saboteur.exhaust([*steps, "operator PUT filetriggers/status"], send)

    assert files_of(rig, "inbox") == [[f"/in/{n:02}"] for n in range(1, sent + 1)]
    assert_one_job_each(rig)


@pytest.mark.long
def test_each_write_of_a_join_whose_files_spill_into_pages(rig):
    steps = [
        "sensor POST reports records",
        "sensor PUT reports batch",
        "operator POST ledgers arrivals",
        "operator PUT ledgers outbox",
        "operator POST runs",
        "operator DELETE ledgers",
        "operator DELETE reports",
    ]
    saboteur = Saboteur(rig, only=lambda step: step in steps or "PUT ledgers" in step)
    rig.pipeline("load", concurrencyPolicy="Allow")
    rig.lone_operator()
    rig.sensor()
    sources = [source(name, regex=r"/(?P<day>\d+)-") for name in ("many", "one")]
    join = {"match": "All", "join": {"key": ["day"]}, "poll": {"interval": "1s", "backoff": False}}
    rig.space.put("FileTrigger", "both", {"pipeline": "load", "sources": sources, **join})

    def day(number):
        return [*(f"/many/{number:02}-{n:0240}" for n in range(110)), f"/one/{number:02}-rates"]

    def send(count):
        """With these long names, one day's files fit in a Run, and three days' don't fit in the Ledger."""
        days = [day(3 * count - back) for back in (2, 1, 0)]
        for path in itertools.chain(*(files[:-1] for files in days)):
            rig.put(path)
        rig.space.await_status("FileTrigger", "both", waiting=330)
        for files in days:
            rig.put(files[-1])
        await_ended(rig, "both", 3 * count)

    sent = saboteur.exhaust(steps, send)

    assert sorted(map(sorted, files_of(rig, "both"))) == [day(number) for number in range(1, 3 * sent + 1)]
    assert_one_job_each(rig)


@pytest.mark.long
def test_each_write_from_an_upstream_run_to_a_downstream_one(rig):
    rig.pipeline("load", concurrencyPolicy="Allow")
    rig.pipeline("report", suspend=True)
    rig.space.put(
        "PipelineTrigger", "after", {"pipeline": "report", "upstreams": [{"pipeline": "load", "outcomes": ["Failed"]}]}
    )
    saboteur = Saboteur(rig, only=lambda step: "ledgers" in step or "Failed" in step or step.endswith("POST runs"))
    rig.lone_operator()
    steps = [
        "PUT runs/status Failed",
        "PUT ledgers outbox",
        "POST runs",
        "PUT ledgers",
        "PUT runs/status Failed announced",
    ]

    def send(count):
        rig.space.await_status("Run", rig.space.start("load", f"load-{count:02}"), announced=True)
        rig.space.await_status(
            "PipelineTrigger", "after", lastRun=name_of(until(lambda: rig.runs_of("after")[count - 1 :])[0])
        )

    sent = saboteur.exhaust([f"operator {step}" for step in steps], send)

    followed = sorted(run["spec"]["event"]["upstreams"][0]["run"] for run in rig.runs_of("after"))
    assert followed == [f"load-{n:02}" for n in range(1, sent + 1)]


@pytest.mark.long
def test_each_write_of_pruning_and_a_status_that_is_lost_meanwhile(rig):
    rig.ended_ago = timedelta(minutes=3)
    rig.pipeline("load", concurrencyPolicy="Allow", history={"failed": 0})
    has_made_a_run = []

    def lose_statuses(call):
        """A new Schedule writes one before its first Run."""
        if (call.method, call.resource) == ("POST", "runs"):
            has_made_a_run.append(True)
        return Fault(status=500) if has_made_a_run and call.resource == "schedules/status" else None

    rig.proxy.meddle = lose_statuses
    every(rig, 3)
    operator = rig.lone_operator()

    def dismiss(count):
        await_ended(rig, "often", count)
        rig.dismiss_failures("often")

    dismiss(1)
    operator.kill()
    dismiss(2)
    await_ended(rig, "often", 3)
    assert len(rig.space.runs("load")) >= 3, "a Run was pruned before its Schedule had recorded it"

    saboteur = Saboteur(rig, only=lambda step: "DELETE" in step)
    saboteur.exhaust(["operator DELETE jobs", "operator DELETE runs"], lambda _: dismiss(len(rig.runs_of("often")) + 1))

    assert_unbroken(rig, 3)
    until(lambda: rig.dismiss_failures("often") or not rig.space.runs("load"), "every Run to be pruned")


def test_a_frozen_leader_that_wakes_after_its_successor_repeats_nothing(rig):
    rig.pipeline("load", concurrencyPolicy="Allow", history={"failed": 100})
    every(rig, 2)
    old = rig.operator("old")
    await_ended(rig, "often", 1)
    rig.operator("new")
    held = []

    def freeze_at_a_run(call):
        if (call.caller, call.method, call.resource) == ("old", "POST", "runs") and not held:
            old.process.send_signal(signal.SIGSTOP)
            held.append(call)
            return Fault(hold=True)
        return None

    rig.proxy.meddle = freeze_at_a_run
    late = until(lambda: held)[0]
    rig.space.await_end(until(lambda: rig.space.get("Run", name_of(late.body)) and name_of(late.body)))
    woke_at = len(rig.proxy.calls)

    late.released.set()
    old.process.send_signal(signal.SIGCONT)

    until(lambda: "no longer leading" in rig.log)
    await_ended(rig, "often", len(rig.runs_of("often")) + 2)
    assert late.status == 409
    assert not [step_of(call) for call in rig.proxy.calls[woke_at:] if call.caller == "old" and call.is_write]
    assert_unbroken(rig, 2)


def test_throttling_and_server_errors_lose_nothing(rig):
    rig.pipeline("load", history={"failed": 100})
    answers = itertools.cycle([None, 429, None, 500, None, None, 503, None, 504, None, None])
    rig.proxy.meddle = lambda call: Fault(status=next(answers))
    every(rig, 3)
    rig.lone_operator()

    await_ended(rig, "often", 6)

    assert_unbroken(rig, 3)


@pytest.mark.parametrize(
    "fault",
    [Fault(expired=True), Fault(status=410), Fault(silent=True), Fault()],
    ids=["expired", "410", "silent", "reset"],
)
def test_triggers_made_and_deleted_during_a_gap_in_the_watch_are_noticed(rig, fault):
    rig.pipeline("load", suspend=True)
    every(rig, 2, "doomed")
    rig.lone_operator()
    until(lambda: rig.runs_of("doomed"))
    watches = []

    def break_the_next_watch(call):
        if call.is_watch and call.resource == "schedules" and not watches:
            watches.append(call)
            rig.space.delete("Schedule", "doomed")
            every(rig, 2, "new")
            return fault
        return None

    rig.proxy.meddle = break_the_next_watch
    rig.proxy.cut_watches()

    until(lambda: rig.runs_of("new"), "the new Schedule to fire")
    caught_up = len(rig.runs_of("new")) + 2
    until(lambda: len(rig.runs_of("new")) >= caught_up)
    before = len(rig.runs_of("doomed"))
    until(lambda: len(rig.runs_of("new")) >= caught_up + 2)
    assert len(rig.runs_of("doomed")) == before


@pytest.mark.parametrize("part", ["watching", "the work queue"])
def test_liveness_fails_while_a_part_is_stuck_and_recovers(rig, part):
    port = free_port()
    rig.pipeline("load")
    rig.lone_operator("--port", str(port), "--stuck-after", "35")
    rig.space.await_ready("Pipeline", "load")

    def health():
        return requests.get(f"http://127.0.0.1:{port}/healthz", proxies={"http": None})

    assert health().ok
    if part == "watching":
        rig.proxy.meddle = lambda call: Fault(status=503) if call.is_watch and call.resource == "jobs" else None
        rig.proxy.cut_watches()
    else:
        rig.proxy.meddle = lambda call: Fault(hold=True) if call.is_write else None
        rig.pipeline("another")
    until(lambda: (answer := health()).status_code == 503 and f"{part} has been stuck" in answer.text)
    rig.proxy.meddle = lambda call: None
    until(lambda: health().ok)


def test_a_full_quota_of_runs_holds_events_and_loses_none(rig):
    rig.pipeline("load", concurrencyPolicy="Allow", history={"failed": 100})
    rig.space.put("ResourceQuota", "runs", {"hard": {"count/runs.onset.dev": "2"}})
    until(lambda: rig.space.get("ResourceQuota", "runs").get("status", {}).get("used"))
    every(rig, 2)
    rig.space.put(
        "PipelineTrigger", "after", {"pipeline": "report", "upstreams": [{"pipeline": "load", "outcomes": ["Failed"]}]}
    )
    rig.pipeline("report", concurrencyPolicy="Allow", history={"failed": 100})
    rig.lone_operator()
    assert "exceeded quota" in rig.space.await_status("Schedule", "often", reason="RunRefused")["message"]

    rig.space.delete("ResourceQuota", "runs")

    await_ended(rig, "often", 5)
    assert_unbroken(rig, 2)
    await_ended(rig, "after", len(rig.runs_of("often")))
    assert sorted(run["spec"]["event"]["upstreams"][0]["run"] for run in rig.runs_of("after")) == sorted(
        map(name_of, rig.runs_of("often"))
    )


def test_steps_of_the_clock_repeat_nothing_and_lose_nothing(rig):
    rig.pipeline("load", concurrencyPolicy="Allow", history={"failed": 100})
    every(rig, 2)
    rig.lone_operator()
    for skew in (-8, 20):
        await_ended(rig, "often", len(rig.runs_of("often")) + 2)
        rig.skew(skew)

    until(
        lambda: any(
            instant(run["spec"]["event"]["time"]) > now() + timedelta(seconds=15) for run in rig.runs_of("often")
        )
    )

    assert_unbroken(rig, 2)
    assert "no longer leading" not in rig.log
