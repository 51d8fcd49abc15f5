"""Stories about the record of Runs, and about open failures that have left their Runs."""

import asyncio
import itertools
import logging
import secrets
from datetime import timedelta

import pytest

from onset.api import kinds, labels, limits
from onset.cli import rerunning, resetting
from onset.cli.starting import StartOptions
from onset.controllers import recording
from onset.controllers.manager import Manager
from onset.explain import runs
from onset.explain.file_story import file_story
from onset.explain.references import Reference
from onset.kube.client import Client
from onset.kube.transport import ApiError, NotServed
from tests.simulation.apiserver import copy
from tests.simulation.records import compact_names, listed, recorded
from tests.simulation.scenes import refuse, simulated, source
from tests.simulation.world import Simulation, simulate

KEEP_NONE = {"succeeded": 0, "failed": 0}
POLL = {"interval": "10s", "backoff": False}


@pytest.fixture(autouse=True)
def _few_failures_as_runs(monkeypatch):
    monkeypatch.setattr(limits, "FAILURES_AS_RUNS", 2)


def inbox(*, failing=False, history=KEEP_NONE, **spec):
    world = Simulation(0, severity=0)
    world.node.fails = lambda job: failing
    world.apply(kinds.PIPELINE, "load", concurrencyPolicy="Allow", history=history)
    world.apply(kinds.FILE_TRIGGER, "inbox", pipeline="load", sources=[source("in")], poll=POLL, **spec)
    return world


async def upload(world, *names, then=200):
    for name in names:
        await asyncio.sleep(30)
        world.bucket.put(f"/in/{name}")
    await asyncio.sleep(then)


async def fates(world):
    return sorted((*row.files, row.entry.phase, row.failure or "") for row in await listed(world))


async def why(world, path):
    return await world.onset(file_story, Reference("inbox", [kinds.FILE_TRIGGER]), path, world.clock())


def name_for(world, path):
    return next(run["metadata"]["name"] for run in world.runs() if run["spec"]["event"]["files"][0]["path"] == path)


def open_failures(world, pipeline="load"):
    return world.status(kinds.PIPELINE, pipeline)["openFailures"]


def note_requests(world, plural="records"):
    requests = []
    world.server.admit = lambda each, request: each == plural and requests.append(request)
    return requests


def refuse_records(world, error=None):
    refuse(world, "records", "POST", "PUT", error=error or ApiError(403, "exceeded quota: team"))


def kill_at_write(world, number, *, applied):
    """Kills the operator at its write with this number, counting those that move or record a Run."""
    handle, writes, kills = world.server.handle, itertools.count(), []

    def handle_or_kill(request):
        removes_a_run = request.method == "DELETE" and "/runs/" in request.path
        stores = request.method != "GET" and ("/records" in request.path or "countedCompact" in str(request.body))
        if not (removes_a_run or stores) or next(writes) != number:
            return handle(request)
        kills.append(request)
        world.processes[0].kill()
        if applied:
            handle(request)
        raise ApiError(0, "no answer")

    world.server.handle = handle_or_kill
    return kills


@pytest.mark.parametrize("applied", [False, True], ids=["before", "after"])
def test_every_run_and_every_closure_is_kept_once_through_a_crash_at_each_write(applied):
    async def story(number):
        world = inbox(failing=True)
        kills = kill_at_write(world, number, applied=applied)
        async with world.running():
            await upload(world, *"abcde", then=300)
            assert (open_failures(world), len(compact_names(world)), len(world.all(kinds.RUN))) == (5, 3, 2)
            world.node.fails = lambda job: False
            await world.onset(rerunning.rerun, [name_for(world, "/in/a")], {}, StartOptions())
            await world.onset(rerunning.dismiss, [name_for(world, "/in/b")], None)
            await upload(world, "c", then=300)

        assert await fates(world) == [
            ("/in/a", "Failed", "Resolved"),
            ("/in/a", "Succeeded", ""),
            ("/in/b", "Failed", "Dismissed"),
            ("/in/c", "Failed", "Superseded"),
            ("/in/c", "Succeeded", ""),
            ("/in/d", "Failed", "Open"),
            ("/in/e", "Failed", "Open"),
        ]
        assert (open_failures(world), compact_names(world), len(world.all(kinds.RUN))) == (2, [], 2)
        assert world.status(kinds.FILE_TRIGGER, "inbox")["skipped"] == 1
        return kills

    assert next(number for number in itertools.count() if not simulate(story(number))) > 10


@simulated
async def test_one_write_records_many_runs_in_few_bytes():
    world = inbox(history={})
    requests = note_requests(world)
    async with world.running():
        await upload(world, *(f"orders-{secrets.token_hex(16)}.csv" for _ in range(60)))

    (page,) = world.all(kinds.RECORD)
    assert (len(world.all(kinds.RUN)), len(await listed(world))) == (10, 60)
    assert sum(request.method != "GET" for request in requests) <= 6
    assert int(page["metadata"]["annotations"][labels.RECORD_BYTES]) / len(recorded(world)) < 150


@simulated
async def test_a_start_asks_nothing_about_an_idle_pipelines_record():
    world = inbox()
    async with world.running():
        await upload(world, "a")
        requests = note_requests(world)
        world.processes[0].kill()
        await asyncio.sleep(600)

    assert recorded(world)
    assert {request.query.get("labelSelector") for request in requests} == {labels.ROLE, "matches-nothing"}


@pytest.mark.parametrize("is_deleted", [False, True], ids=["idle", "gone"])
@simulated
async def test_old_entries_go_when_the_pipeline_is(is_deleted, monkeypatch):
    monkeypatch.setattr(recording, "SWEEP_SECONDS", 300)
    world = inbox(history=KEEP_NONE | {"records": {"maxAge": "20m"}})
    async with world.running():
        await upload(world, "a", then=600)
        await upload(world, "b")
        if is_deleted:
            world.delete(kinds.PIPELINE, "load")
        await asyncio.sleep(750)
        assert await fates(world) == [("/in/b", "Succeeded", "")]
        await asyncio.sleep(600)

    assert world.all(kinds.RECORD) == []


@simulated
async def test_the_oldest_make_way_and_a_size_of_0_keeps_none():
    world = inbox(history=KEEP_NONE | {"records": {"maxSize": "1Ki"}})
    async with world.running():
        await upload(world, *(f"{number:02}" for number in range(20)))
        kept = [path for path, _, _ in await fates(world)]
        assert 1 < len(kept) < 20 and kept == [f"/in/{number:02}" for number in range(20 - len(kept), 20)]

        world.edit(kinds.PIPELINE, "load", history={"records": {"maxSize": 0}})
        await asyncio.sleep(5)
        assert world.all(kinds.RECORD) == []
        await upload(world, "later", then=60)
        world.delete(kinds.PIPELINE, "load")
        await asyncio.sleep(200)

    assert world.all(kinds.RECORD) == world.all(kinds.RUN) == []


@simulated
async def test_runs_that_make_room_in_a_quota_or_that_someone_deletes_are_recorded():
    world = inbox(history={})
    world.server.quotas["default", "runs"] = 2
    async with world.running():
        await upload(world, *"abc", then=300)
        await upload(world, "d")
        world.delete(kinds.RUN, name_for(world, "/in/d"))
        await asyncio.sleep(10)

    assert await fates(world) == [(f"/in/{name}", "Succeeded", "") for name in "abcd"]


@simulated
async def test_a_refused_record_shows_and_holds_runs_only_for_a_while():
    world = inbox()
    refuse_records(world)
    async with world.running():
        await upload(world, "a", then=400)
        (ready,) = world.status(kinds.PIPELINE, "load")["conditions"]
        assert (ready["reason"], len(world.all(kinds.RUN))) == ("Warning", 1)
        assert "exceeded quota" in ready["message"]
        await asyncio.sleep(400)
        assert world.all(kinds.RUN) == []

        world.server.admit = lambda *_: None
        await upload(world, "b")

    assert await fates(world) == [("/in/b", "Succeeded", "")]
    assert "recordError" not in world.status(kinds.PIPELINE, "load")


@simulated
async def test_open_failures_keep_their_runs_while_their_page_is_refused():
    world = inbox(failing=True)
    refuse_records(world)
    async with world.running():
        await upload(world, *"abcd", then=1000)

    assert len(world.all(kinds.RUN)) == open_failures(world) == 4


@simulated
async def test_the_end_of_a_run_is_logged_with_its_files(caplog):
    world = inbox()
    logger = logging.getLogger("onset.controllers.run")
    with caplog.at_level(logging.INFO, logger.name):
        logger.addHandler(caplog.handler)
        async with world.running():
            await upload(world, "a")
        logger.removeHandler(caplog.handler)

    (line,) = (line.run for line in caplog.records if hasattr(line, "run"))
    assert (line["phase"], line["pipeline"], line["files"]) == ("Succeeded", "load", [{"path": "/in/a", "size": 1}])


@simulated
async def test_compact_failures_follow_renames_and_keep_their_source():
    world = inbox(failing=True)
    async with world.running():
        await upload(world, *"abcd")
        await world.onset(rerunning.dismiss, [name_for(world, "/in/c"), name_for(world, "/in/d")], None)
        await asyncio.sleep(10)
        world.apply(kinds.PIPELINE, "import", concurrencyPolicy="Allow")
        world.delete(kinds.PIPELINE, "load")
        world.delete(kinds.FILE_TRIGGER, "inbox")
        spec = {"pipeline": "import", "sources": [source("other")], "poll": POLL}
        world.apply(kinds.FILE_TRIGGER, "uploads", {labels.RENAMED_FROM: "inbox"}, **spec)
        await asyncio.sleep(200)
        assert open_failures(world, "import") == len(compact_names(world)) == 2

        world.node.fails = lambda job: False
        await world.rerun_failed("import")
        await asyncio.sleep(60)

    assert (open_failures(world, "import"), compact_names(world)) == (0, [])
    assert [fate for _, _, fate in await fates(world)] == ["Resolved", "", "Resolved", "", "Dismissed", "Dismissed"]
    assert [each["name"] for each in world.status(kinds.FILE_TRIGGER, "uploads")["acceptedSources"]] == ["other"]


@simulated
async def test_a_batch_closes_file_by_file_and_a_later_failure_takes_the_place_of_a_compact_one():
    world = inbox(failing=True, runPer="Batch")
    async with world.running():
        await asyncio.sleep(30)
        world.bucket.put("/in/a")
        world.bucket.put("/in/b")
        await upload(world, *"cd")
        (batch,) = compact_names(world)
        world.node.fails = lambda job: False
        await upload(world, "a")
        assert compact_names(world) == [batch]

        world.node.fails = lambda job: True
        await world.onset(rerunning.rerun, [batch], {}, StartOptions())
        await asyncio.sleep(60)

    assert {("/in/a", "/in/b", "Failed", "FailedAgain"), ("/in/b", "Failed", "Open")} < set(await fates(world))
    assert open_failures(world) == 3


@simulated
async def test_a_compact_failure_is_rerun_with_its_values_after_its_upstream_run_was_pruned():
    world = inbox()
    world.node.fails = lambda job: job["metadata"]["labels"][labels.PIPELINE] == "report"
    world.apply(kinds.PIPELINE, "report", parameters=[{"name": "by"}])
    by = [{"name": "by", "from": "upstream.outputs.by"}]
    world.apply(kinds.PIPELINE_TRIGGER, "after", pipeline="report", upstreams=[{"pipeline": "load"}], parameters=by)
    async with world.running():
        await upload(world, *"abc", then=300)
        upstream, (failure,) = name_for(world, "/in/a"), compact_names(world)
        assert world.get(kinds.RUN, upstream) is None

        world.node.fails = lambda job: False
        await world.onset(rerunning.rerun, [failure], {}, StartOptions())
        await asyncio.sleep(60)

    assert (world.runs()[-1]["status"]["parameters"], open_failures(world, "report")) == ({"by": upstream}, 2)


@simulated
async def test_a_restored_run_closes_if_a_compact_failure_has_taken_its_place():
    world = inbox(failing=True)
    async with world.running():
        await upload(world, "a", then=60)
        backup = world.back_up(kinds.RUN)
        await world.rerun_failed("load")
        await upload(world, *"bc")
        assert len(compact_names(world)) == 1
        await world.restore(backup, lambda: 30)

    assert [fate for path, _, fate in await fates(world) if path == "/in/a"] == ["FailedAgain", "Open"]
    assert open_failures(world) == 3


@pytest.mark.parametrize("how", ["dismiss --failed", "reset", "reset after deletion", "seven days"])
@simulated
async def test_compact_failures_are_dismissed_by(how):
    world = inbox(failing=True)
    async with world.running():
        await upload(world, *"abcd")
        if how in ("reset after deletion", "seven days"):
            world.delete(kinds.FILE_TRIGGER, "inbox")
        await asyncio.sleep(60)
        assert len(compact_names(world)) == 2

        if how == "seven days":
            world.clock_error += timedelta(days=7)
        elif how == "dismiss --failed":
            await world.onset(rerunning.dismiss_failed, "load", None)
        else:
            await world.onset(resetting.reset, ["inbox"])
        await asyncio.sleep(60)

    assert (open_failures(world), compact_names(world)) == (0, [])
    assert await fates(world) == [(f"/in/{name}", "Failed", "Dismissed") for name in "abcd"]


@pytest.mark.parametrize("order", [1, -1], ids=["Records first", "Runs first"])
@simulated
async def test_a_backup_that_has_failures_in_both_forms_restores_each_once(order):
    world = inbox(failing=True)
    async with world.running():
        await upload(world, *"abc", then=60)
        runs = world.back_up(kinds.RUN)
        await asyncio.sleep(200)
        assert (len(runs), len(compact_names(world))) == (3, 1)
        backup = [item for item in world.back_up_and_destroy() if item[0] is not kinds.RUN]
        await asyncio.sleep(30)
        await world.restore([*backup, *runs][::order], lambda: 5)
        await asyncio.sleep(600)

    assert await fates(world) == [(f"/in/{name}", "Failed", "Open") for name in "abc"]
    assert open_failures(world) == len(compact_names(world)) + len(world.all(kinds.RUN)) == 3


@simulated
async def test_a_page_that_lands_twice_counts_once():
    world = inbox(failing=True)
    async with world.running():
        await upload(world, *"abc")
        (page,) = map(copy, world.all(kinds.RECORD))
        world.server.create("records", page | {"metadata": page["metadata"] | {"name": "inbox.failures.late"}})
        await asyncio.sleep(5)

    assert (open_failures(world), len(compact_names(world))) == (3, 1)


@simulated
async def test_a_run_that_is_dismissed_just_before_its_deletion_stays_dismissed():
    world = inbox(failing=True)

    def dismiss_first(plural, request):
        if plural == "runs" and request.method == "DELETE":
            world.server.admit = lambda *_: None
            note = {"metadata": {"annotations": {labels.DISMISSED: "yes"}}}
            world.server.patch("runs", request.path.rpartition("/")[2], note)

    world.server.admit = dismiss_first
    async with world.running():
        await upload(world, *"abc")

    assert [fate for _, _, fate in await fates(world)] == ["Dismissed", "Open", "Open"]


@simulated
async def test_events_wait_at_the_limit_until_failures_close(monkeypatch):
    monkeypatch.setattr(limits, "COMPACT_FAILURES", 2)
    world = inbox(failing=True)
    async with world.running():
        await upload(world, *"abcd")
        await upload(world, "e")
        status = world.status(kinds.FILE_TRIGGER, "inbox")
        assert (status["conditions"][0]["reason"], status["waiting"]) == ("TooManyFailures", 1)

        await world.onset(rerunning.dismiss, [name_for(world, "/in/a")], None)
        await asyncio.sleep(10)

    assert world.files_of("inbox") == [f"/in/{name}" for name in "abcde"]


@simulated
async def test_the_operator_knows_the_files_of_compact_failures_from_its_start(monkeypatch):
    contexts, run = [], Manager.run
    monkeypatch.setattr(Manager, "run", lambda self, synced: contexts.append(self.context) or run(self, synced))
    world = inbox(failing=True)
    async with world.running():
        await upload(world, *"abc")
        world.processes[0].kill()
        await asyncio.sleep(60)

        _, context = contexts
        assert context.paths_with_compact_failures("FileTrigger", "default", "inbox", ["/in/a", "/in/b"]) == ["/in/a"]
        assert context.paths_with_compact_failures("FileTrigger", "default", "other", ["/in/a"]) == []
        assert context.cache.all(kinds.RECORD)[0].spec.failures.runs == ""


@pytest.mark.parametrize("loss", ["none", "only delayed", "crowded out", "refused", "not kept"])
@simulated
async def test_a_file_is_called_older_than_the_trigger_only_while_no_entry_is_lost(loss):
    world = Simulation(0, severity=0)
    world.node.fails = lambda job: False
    world.bucket.put("/in/old")
    await asyncio.sleep(3600)
    size = 0 if loss == "not kept" else "2Ki"
    world.apply(kinds.PIPELINE, "load", concurrencyPolicy="Allow", history=KEEP_NONE | {"records": {"maxSize": size}})
    world.apply(kinds.FILE_TRIGGER, "inbox", pipeline="load", sources=[source("in")], poll=POLL)
    world.apply(kinds.FILE_TRIGGER, "busy", pipeline="load", sources=[source("b")], poll=POLL)
    if loss == "refused":
        refuse_records(world)
    if loss == "only delayed":
        refuse_records(world, NotServed(404, "404 page not found"))
    async with world.running():
        await upload(world, "a", then=800 if loss in ("refused", "only delayed") else 200)
        world.server.admit = lambda *_: None
        for number in range(20 if loss == "crowded out" else 0):
            world.bucket.put(f"/b/{number}")
            await asyncio.sleep(30)
        world.edit(kinds.PIPELINE, "load", history={"records": {"maxSize": "2Mi"}})
        await upload(world, "later")
        reasons = [(await why(world, path)).reason for path in ("/in/a", "/in/old")]

    assert reasons == (["Succeeded", "OlderThanTrigger"] if loss in ("none", "only delayed") else ["Seen", "Seen"])


@simulated
async def test_why_is_not_fine_while_the_newest_version_is_an_open_failure():
    world = inbox(history={})
    world.edit(kinds.PIPELINE, "load", maxActive=5)
    jobs = []

    def number(job):
        if job["metadata"]["name"] not in jobs:
            jobs.append(job["metadata"]["name"])
        return jobs.index(job["metadata"]["name"])

    world.node.fails = lambda job: number(job) > 0
    world.node.seconds = lambda job: 1 if number(job) else 200
    async with world.running():
        await upload(world, "a", "a", then=400)
        assert open_failures(world) == 1
        told = await why(world, "/in/a")
    assert told.health == "Broken", told


@simulated
async def test_the_reach_of_the_record_is_true():
    world = inbox(history=KEEP_NONE | {"records": {"maxSize": "2Ki"}})
    world.edit(kinds.PIPELINE, "load", maxActive=5)
    world.node.seconds = lambda job: 900 if job["metadata"]["name"].startswith(name_for(world, "/in/first")) else 1
    async with world.running():
        await upload(world, "first", *(f"{n:03}" for n in range(30)), then=300)

    async def read(cluster):
        return await runs.list_runs(cluster, await cluster.snapshot(), None, runs.RunFilter())

    found = await world.onset(read)
    reach = f"{found.reaches_back_to:%Y-%m-%dT%H:%M:%SZ}"
    names = {row.entry.name for row in found.rows}
    since = {run["metadata"]["name"] for run in world.runs() if run["status"]["completionTime"] > reach}
    assert since <= names and len(names) < len(world.runs())


@simulated
async def test_a_deleted_pipelines_record_keeps_its_last_limits(monkeypatch):
    monkeypatch.setattr(recording, "SWEEP_SECONDS", 300)
    world = inbox(history=KEEP_NONE | {"records": {"maxAge": "20m"}})
    async with world.running():
        await upload(world, "a")
        world.edit(kinds.PIPELINE, "load", history={"records": {"maxAge": "365d"}})
        await asyncio.sleep(60)
        world.delete(kinds.PIPELINE, "load")
        await asyncio.sleep(2000)
    assert await fates(world) == [("/in/a", "Succeeded", "")]


@simulated
async def test_a_deleted_run_is_recorded_after_a_short_refusal():
    world = inbox(history={})
    async with world.running():
        await upload(world, "a")
        refuse_records(world)
        world.delete(kinds.RUN, name_for(world, "/in/a"))
        await asyncio.sleep(20)
        world.server.admit = lambda *_: None
        await asyncio.sleep(900)
    assert await fates(world) == [("/in/a", "Succeeded", "")]


@simulated
async def test_a_failure_that_closes_after_max_age_is_recorded():
    world = inbox(failing=True, history=KEEP_NONE | {"records": {"maxAge": "10m"}})
    async with world.running():
        await upload(world, "a", then=700)
        await world.onset(rerunning.dismiss, [name_for(world, "/in/a")], None)
        await asyncio.sleep(20)
        told = await why(world, "/in/a")
    assert told.reason == "Failed", told


@simulated
async def test_the_file_of_a_compact_failure_is_found_with_one_list_of_records(monkeypatch):
    world, lists, pages = inbox(failing=True), [], Client.pages

    def counted(client, kind, *arguments, **options):
        lists.append(kind)
        return pages(client, kind, *arguments, **options)

    async with world.running():
        await upload(world, *"abc")
        (name,) = compact_names(world)
        monkeypatch.setattr(Client, "pages", counted)
        finding = await why(world, "/in/a")
        assert (finding.reason, lists.count(kinds.RECORD)) == ("Failed", 1)
        assert name in finding.message


@simulated
async def test_a_run_by_hand_that_a_restore_brings_back_is_listed_once():
    world = inbox()
    async with world.running(operators=1, sensors=1):
        world.apply(kinds.RUN, "by-hand", pipeline="load")
        await asyncio.sleep(200)
        backup = world.back_up(kinds.RUN)
        world.delete(kinds.RUN, "by-hand")
        await asyncio.sleep(200)
        await world.restore(backup, lambda: 200)

    assert world.status(kinds.RUN, "by-hand")["reason"] == "Restored"
    assert [(row.entry.name, row.entry.phase) for row in await listed(world)] == [("by-hand", "Succeeded")]


@simulated
async def test_a_restored_run_without_its_outcome_is_listed_beside_that_outcome_until_it_is_dismissed():
    world = inbox()
    async with world.running():
        await upload(world, "a", then=60)
        ((kind, manifest),) = world.back_up(kinds.RUN)
        name = manifest["metadata"]["name"]
        del manifest["metadata"]["annotations"][labels.OUTCOME]
        world.delete(kinds.RUN, name)
        await asyncio.sleep(60)
        await world.restore([(kind, manifest)], lambda: 200)
        both = [(row.entry.name, row.entry.reason, row.failure) for row in await listed(world)]
        await world.onset(rerunning.dismiss, [name], None)
        await asyncio.sleep(10)

    assert both == [(name, "Restored", "Open"), (name, "Completed", None)]
    assert [(row.entry.name, row.entry.phase) for row in await listed(world)] == [(name, "Succeeded")]
