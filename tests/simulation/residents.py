"""The storm's tenants, made to stay for hours: they send more, edit less often, and clear up after themselves.

Each knows which events it has caused, without asking the triggers.
"""

import asyncio
from collections import deque

from onset.api import kinds
from tests.simulation.audit import ended_runs
from tests.simulation.tenants import HISTORY, Loads, Tenant, Times, source, time_at
from tests.simulation.upheavals import Upheavals

FILES, TIMES, UPSTREAM_RUNS = "files", "times", "upstream Runs"
POLL = {"interval": "15s", "maxInterval": "15s"}
# At the storm's pace of edits, a steady stream of events would never be worked off.
_PATIENCE = 8
# A file stays for several kills after its Run was made, so that it has the chance to fire again.
_KEEP_FILES_SECONDS = 300
_FILES_AT_ONCE = 3


class Resident(Tenant):
    events_per_minute: int
    """At least this many. A rerun that ends is one more upstream Run."""

    def expected(self):
        """By kind, the events that must each have had one Run."""
        raise NotImplementedError

    def every(self, seconds):
        return super().every(seconds * _PATIENCE)

    async def steadily(self, per_minute):
        """An exact number of moments, each at random within its share of the time."""
        for number in range(self.seconds // 60 * per_minute):
            await asyncio.sleep((number + self.chance.random()) * 60 / per_minute - self.second)
            yield number

    async def send(self, pattern, per_minute):
        """A few at a time, because each listing that finds something rewrites the whole Report."""
        async for _ in self.steadily(per_minute // _FILES_AT_ONCE):
            for _ in range(_FILES_AT_ONCE):
                self.sent.append(pattern.format(len(self.sent)))
                self.space.bucket.put(self.sent[-1])

    async def remove_old_files(self):
        """Otherwise each listing would cost more than the one before."""
        taken = deque()

        def note_files(plural, type, run):
            if (plural, type) == ("runs", "ADDED") and run["metadata"]["namespace"] == self.space.name:
                taken.extend((self.second, file["path"]) for file in run["spec"].get("event", {}).get("files", ()))

        self.space.server.listeners.append(note_files)
        async for _ in self.steadily(1):
            while taken and taken[0][0] < self.second - _KEEP_FILES_SECONDS:
                self.space.bucket.files.pop(taken.popleft()[1], None)


class ResidentLoads(Resident, Loads):
    """A Run for each file and a report after each, under renames, reruns and deleted Jobs."""

    _FILES_PER_MINUTE = 12
    events_per_minute = 2 * _FILES_PER_MINUTE

    def set_up(self):
        super().set_up()
        self.limits["load"] = self.pipelines["load"]["maxActive"] = 8
        self.space.edit(kinds.PIPELINE, "load", maxActive=8)
        self.space.edit(kinds.FILE_TRIGGER, "each", poll=POLL, existingFiles="Process")

    def habits(self):
        return *super().habits(), self.remove_old_files()

    def upload(self):
        return self.send("/in/{}.csv", self._FILES_PER_MINUTE)

    async def rename_parameter(self):
        self.parameter = f"file{int(self.second)}"  # Or the name would grow with each edit.
        await super().rename_parameter()

    async def rename_source(self):
        self.source = f"in{int(self.second)}"
        await super().rename_source()

    async def change_path(self):
        """Both patterns match every file, so each file that was sent is an event."""
        self.note("path changed")
        self.extension = "c*" if self.extension == "csv" else "csv"
        self.space.edit(kinds.FILE_TRIGGER, "each", **self._sources())

    def expected(self):
        return {FILES: self.sent, UPSTREAM_RUNS: ended_runs(self.space, *self.limits)}


class ResidentUpheavals(Resident, Upheavals):
    """Each kind of trigger and a join, while triggers are deleted and renamed, and the store moves."""

    _FILES_PER_MINUTE, _PAIRS_PER_MINUTE, _TIMES_PER_MINUTE = 6, 6, 3
    events_per_minute = 2 * _FILES_PER_MINUTE + 2 * _PAIRS_PER_MINUTE + _TIMES_PER_MINUTE

    def set_up(self):
        super().set_up()
        for name in self.pipelines:  # Each new leader reads every Run that is kept.
            self.space.edit(kinds.PIPELINE, name, history=HISTORY)
        for name, (kind, spec) in self.triggers.items():
            if kind is kinds.FILE_TRIGGER:
                spec["poll"] = POLL
                self.space.edit(kind, name, poll=POLL)

    def habits(self):
        return *super().habits(), self.remove_old_files()

    def upload(self):
        return self.send("/in/{}", self._FILES_PER_MINUTE)

    async def upload_pairs(self):
        def put(path):
            self.paired.append(path)
            self.space.bucket.put(path)

        async for key in self.steadily(self._PAIRS_PER_MINUTE):
            put(f"/left/{key}")
            asyncio.get_running_loop().call_later(self.chance.uniform(0, 120), put, f"/right/{key}")

    def expected(self):
        times = list(map(time_at, range(20, self.seconds + 1, 20)))
        return {FILES: self.sent + self.paired, TIMES: times, UPSTREAM_RUNS: ended_runs(self.space, "load")}


class ResidentTimes(Resident, Times):
    """A frequent Schedule and batches of files, while the Pipeline is replaced and a quota refuses Runs."""

    _PERIOD, _FILES_PER_MINUTE = 4, 72
    events_per_minute = 60 // _PERIOD + _FILES_PER_MINUTE

    def set_up(self):
        self.sent = []
        self.pipeline("tick", concurrencyPolicy="Queue", maxActive=8)
        self.pipeline("batch")
        times = {"interval": {"every": f"{self._PERIOD}s"}, "end": time_at(self.seconds)}
        self.space.apply(kinds.SCHEDULE, "all", pipeline="tick", catchUp="All", **times)
        # While files keep settling, the sensor lists every few seconds, and each batch would be tiny.
        sources = [source("in", settle="0s")]
        self.space.apply(kinds.FILE_TRIGGER, "batch", pipeline="batch", sources=sources, runPer="Batch", poll=POLL)

    def habits(self):
        files = self.send("/in/{}", self._FILES_PER_MINUTE), self.remove_old_files()
        edits = self.replace_pipeline(), self.edit_times(), self.refuse_runs()
        return *files, *edits, self.handle_failures(), self.disturb_jobs("all")

    async def edit_times(self):
        """The end moves by less than a period, so the same times stay due."""
        async for _ in self.every(25):
            self.note("times edited")
            end = self.space.get(kinds.SCHEDULE, "all")["spec"]["end"]
            others = [time for extra in range(self._PERIOD) if (time := time_at(self.seconds + extra)) != end]
            self.space.edit(kinds.SCHEDULE, "all", end=self.chance.choice(others))

    def expected(self):
        return {FILES: self.sent, TIMES: list(map(time_at, range(self._PERIOD, self.seconds + 1, self._PERIOD)))}
