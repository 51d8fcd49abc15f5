"""A tenant of the storm with markers, batches and afterSuccess, and what must be true of it afterwards."""

import asyncio
from contextlib import suppress

from onset.api import kinds, labels
from onset.api.scalars import format_time
from onset.explain.errors import CommandError
from onset.kube.transport import ApiError
from tests.simulation.node import is_after_success
from tests.simulation.tenants import POLL, Tenant, source

_TIME_TO_TIDY_UP = 700


class Deliveries(Tenant):
    """A bank whose sets are archived, and bursts of uploads that two triggers want before they are deleted."""

    def set_up(self):
        self.sets = []
        """The paths and versions of each set, each time that its marker was sent."""
        self.bursts = []
        for name in ("bank", "bursts", "copy"):
            self.pipeline(name)
        marked = {"regex": r"_(?P<day>\d+)", "covers": ["*_$(day).csv"], "settle": "6s"}
        bank = source("bank", "/bank/*.done", afterSuccess={"moveTo": "/archive/$(day)/"}, **marked)
        uploads = source("up", regex=r"/(?P<customer>[a-z])-", afterSuccess={"delete": True})
        batch = {"quiet": "15s", "maxWait": "1h", "key": ["customer"]}
        apply = self.space.apply
        apply(kinds.FILE_TRIGGER, "bank", pipeline="bank", sources=[bank], poll=POLL)
        apply(kinds.FILE_TRIGGER, "bursts", pipeline="bursts", sources=[uploads], batch=batch, poll=POLL)
        apply(kinds.FILE_TRIGGER, "copy", pipeline="copy", sources=[source("up", settle="70s")], poll=POLL)

    def habits(self):
        return *map(self.deliver, range(4)), self.upload(), self.rerun()

    async def deliver(self, day):
        """The marker overtakes the end of an upload, and is sent again with a corrected file after each failure."""
        first, last, marker = paths = [f"/bank/a_{day}.csv", f"/bank/b_{day}.csv", f"/bank/z_{day}.done"]
        bucket = self.space.bucket
        await asyncio.sleep(day * self.seconds / 5)
        bucket.put(first)
        while True:
            for path in (marker, *[last] * 6):
                bucket.put(path)
                await asyncio.sleep(2)
            self.sets.append([(path, bucket.files[path].version) for path in paths])
            if await self._outcome_of(self.sets[-1][-1]) != "Failed":
                return
            self.note("marker sent again")

    async def _outcome_of(self, marker):
        for _ in range(_TIME_TO_TIDY_UP // 5):
            await asyncio.sleep(5)
            for run in self.space.runs_of("bank"):
                if marker in _files(run) and "completionTime" in run.get("status", {}):
                    return run["status"]["phase"]
        return None

    async def upload(self):
        async for _ in self.every(30):
            customer = self.chance.choice("ab")
            self.bursts.append([f"/up/{customer}-{len(self.bursts)}-{n}" for n in range(3)])
            for path in self.bursts[-1]:
                self.space.bucket.put(path)
                await asyncio.sleep(8)

    async def rerun(self):
        while self.second < self.seconds + _TIME_TO_TIDY_UP:
            await asyncio.sleep(40)
            for name in ("bursts", "copy"):
                with suppress(CommandError, ApiError):
                    await self.space.rerun_failed(name)


def _files(run):
    return [(file["path"], file["version"]) for file in run["spec"]["event"]["files"]]


def audit_deliveries(tenant):
    space = tenant.space

    def fired(trigger):
        return [_files(run) for run in space.runs_of(trigger) if labels.TRIGGER_UID in run["metadata"]["annotations"]]

    assert sorted(fired("bank")) == sorted(tenant.sets), "a marker's set was lost, repeated or incomplete"
    batches = [[path for path, _ in files] for files in fired("bursts")]
    uploaded = sorted(path for burst in tenant.bursts for path in burst)
    assert sorted(path for batch in batches for path in batch) == uploaded, "a file was lost or repeated in a batch"
    assert all(len({path[4] for path in batch}) == 1 for batch in batches), "a batch has two customers"
    assert all(any({*burst} <= {*batch} for batch in batches) for burst in tenant.bursts), "a burst was split"

    for time, entry, _ in space.bucket.removals:
        for trigger in ["bank"] if entry.path.startswith("/bank/") else ["bursts", "copy"]:
            statuses = [run["status"] for run in space.runs_of(trigger) if (entry.path, entry.version) in _files(run)]
            has_succeeded = any(status["phase"] == "Succeeded" for status in statuses)
            is_over = all(status["completionTime"] <= format_time(time) for status in statuses)
            assert has_succeeded and is_over, f"{entry.path} was taken before {trigger} had loaded it"
    assert all(path.startswith("/archive/") for path in space.bucket.files), "a file was never taken"
    assert len(space.bucket.files) == 4 * 3, "a file of a set is in neither the source nor the archive"
    order = [entry.path for _, entry, _ in space.bucket.removals]
    assert all(order.index(files[-1][0]) > order.index(files[1][0]) for files in tenant.sets), "a marker went first"
    assert not any(map(is_after_success, space.all(kinds.JOB))), "an afterSuccess Job was left behind"
