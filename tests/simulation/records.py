"""A tenant whose failures pile up, and the storm's audit of the record and of compact open failures."""

import asyncio
import gzip
import json
from base64 import b64decode
from collections import Counter, defaultdict
from unittest.mock import patch

from onset.api import kinds
from onset.cli import rerunning
from onset.cli.starting import StartOptions
from onset.controllers.trackers import OpenFailures
from onset.explain import reruns, runs
from onset.explain.errors import CommandError
from onset.kube.transport import ApiError
from onset.rules.runs.compact import is_compact
from tests.simulation.tenants import POLL, Tenant, source

FAILURES_AS_RUNS = 2


def few_failures_as_runs(namespace):
    """Lowers the limit in one namespace."""
    usual = OpenFailures.surplus

    def surplus(self, home):
        return max(len(self.runs_of(home)) - FAILURES_AS_RUNS, 0) if home[0] == namespace else usual(self, home)

    return patch.object(OpenFailures, "surplus", surplus)


def lines_of(text):
    return list(map(json.loads, gzip.decompress(b64decode(text)).splitlines()))


def recorded(space):
    """Every entry that is stored, repeated ones too."""
    return [
        entry for page in space.all(kinds.RECORD) if "runs" in page["spec"] for entry in lines_of(page["spec"]["runs"])
    ]


def compact_names(space):
    pages = (page["spec"]["failures"] for page in space.all(kinds.RECORD) if "failures" in page["spec"])
    return sorted(run["metadata"]["name"] for page in pages for run in lines_of(page["runs"]))


async def listed(space, **wanted):
    """What `onset runs` finds."""

    async def read(cluster):
        return (await runs.list_runs(cluster, await cluster.snapshot(), None, runs.RunFilter(**wanted))).rows

    return await space.onset(read)


class Pileups(Tenant):
    """Most files fail, and the owner deals with a few of them late."""

    def set_up(self):
        self.sent, self.dismissed, self.has_rerun_a_compact_one, self.jobs = [], set(), False, 0
        self.seconds += 90  # With every tenant at once, the operator is down so often that failures move late.
        self.pipeline("pile")
        self.space.apply(kinds.FILE_TRIGGER, "heap", pipeline="pile", sources=[source("in")], poll=POLL)
        node = self._world.node
        usual = node.fails
        node.fails = lambda job: self._fails() if job["metadata"]["namespace"] == self.space.name else usual(job)

    def _fails(self):
        """By count, because in some storms the operator starts hardly a Job before the storm is half over."""
        self.jobs += 1
        return self.chance.random() < (0.9 if self.jobs <= 16 else 0.3)

    def habits(self):
        return self.upload(), self.tidy_up()

    async def upload(self):
        async for _ in self.every(6):
            if self.second < 120 or not self.sent:
                self.sent.append(f"/in/{len(self.sent)}")
                self.space.bucket.put(self.sent[-1])
            elif self.second > 180 and self.chance.random() < 0.3:
                self.space.bucket.put(self.chance.choice(self.sent))

    async def tidy_up(self):
        async for _ in self.every(10):
            if self.second > 180:
                await self._try_a_command()
        for _ in range(30):  # Every storm has one, however late the failures became compact.
            if not self.has_rerun_a_compact_one:
                await asyncio.sleep(10)
                await self._try_a_command()

    async def _try_a_command(self):
        try:
            await self.space.onset(self._rerun_or_dismiss_one)
        except (CommandError, ApiError):
            self.note("command refused")

    async def _rerun_or_dismiss_one(self, cluster):
        failed = reruns.still_failed(await cluster.snapshot(), "pile")
        compact = list(filter(is_compact, failed))
        # The rarest case comes first: few commands get through a storm, and other reruns would shrink the pile.
        if not (choices := [*compact, *failed[:1]] if self.has_rerun_a_compact_one else compact):
            return
        run = self.chance.choice(choices)
        form = "compact failure" if is_compact(run) else "failure"
        if self.has_rerun_a_compact_one and self.chance.random() < 0.5:
            await rerunning.dismiss(cluster, [run.name], None)
            self.dismissed.add(run.name)
            self.note(f"{form} dismissed")
        else:
            await rerunning.rerun(cluster, [run.name], {}, StartOptions())
            self.has_rerun_a_compact_one |= is_compact(run)
            self.note(f"{form} rerun")


async def audit_record(tenant):
    """A reader finds every Run that has ended, once and as it ended. A restored copy is there too while it is open."""
    space, rows = tenant.space, await listed(tenant.space)
    ended = {run["metadata"]["name"]: run for run in space.runs() if "completionTime" in run.get("status", {})}
    by_name = defaultdict(list)
    for row in rows:
        by_name[row.entry.name].append(row)
    for name in ended:
        assert by_name[name], f"Run {name} is gone, and isn't in the record"
        forms = sorted((row.entry.reason == "Restored", row.is_open) for row in by_name[name])
        is_outcome_and_open_copy = forms == [(False, False), (True, True)]
        assert len(forms) == 1 or is_outcome_and_open_copy, f"Run {name} is listed twice: {by_name[name]}"
    for row in (row for row in rows if row.kept_as == "Record"):
        status, event = ended[row.entry.name]["status"], ended[row.entry.name]["spec"].get("event", {})
        assert row.files == [file["path"] for file in event.get("files", ())], f"the record has wrong files: {row}"
        if status["reason"] != "Restored":
            assert row.entry.phase == status["phase"], f"the record has the wrong outcome: {row}"
        if status.get("failure") != "Open":
            assert row.failure == status.get("failure"), f"the record has the wrong closure: {row}"
    if isinstance(tenant, Pileups):
        _audit_pileups(tenant, ended, {row.entry.name: row for row in rows})


def _audit_pileups(tenant, ended, rows):
    space = tenant.space
    as_runs = [run["metadata"]["name"] for run in space.all(kinds.RUN) if run["status"].get("failure") == "Open"]
    still_open = Counter([*as_runs, *compact_names(space)])
    assert len(as_runs) <= FAILURES_AS_RUNS, "too many open failures kept their Runs"
    assert max(still_open.values(), default=1) == 1, "an open failure is stored twice"
    assert not tenant.dismissed & set(still_open), "a failure is open though it was dismissed"
    assert space.status(kinds.PIPELINE, "pile")["openFailures"] == len(still_open), "pile miscounts its open failures"
    names_for, newest_success = defaultdict(set), {}
    for name, run in ended.items():
        (file,) = run["spec"]["event"]["files"]
        names_for[file["path"], file["version"]].add(name)
        if run["status"]["phase"] == "Succeeded":  # A version in the simulated store ends in its time.
            newest_success[file["path"]] = max(file["version"], newest_success.get(file["path"], ""))
    assert {path for path, _ in names_for} == set(tenant.sent), "a file was lost"
    for (path, version), names in names_for.items():
        count = len(names & set(still_open))
        if newest_success.get(path, "") >= version:
            assert not count, f"{path} is open though it has succeeded"
        else:
            assert count <= 1, f"{path} is open twice"
            assert count or names & tenant.dismissed, f"{path} has not succeeded, and is forgotten"
    closed = [rows[name] for name, run in ended.items() if run["status"].get("failure") and name not in still_open]
    assert all(row.failure not in ("Open", "Deleted") for row in closed), "how a failure was closed isn't recorded"
    superseded = sum(row.failure == "Superseded" for row in closed)
    assert space.status(kinds.FILE_TRIGGER, "heap")["skipped"] == superseded, "a superseded failure is uncounted"
