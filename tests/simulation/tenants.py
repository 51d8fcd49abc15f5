"""The users in a storm: what each namespace has, and what its owners do to it meanwhile.

Each habit is a coroutine that repeats until the storm is over, and leaves things in working order when it ends.
"""

import asyncio
from collections import Counter
from datetime import timedelta
from functools import partial

from onset.api import kinds
from onset.api.scalars import format_time
from onset.cli import rerunning
from onset.explain.errors import CommandError
from onset.kube.transport import ApiError
from onset.rules.files.entry import Entry
from tests.simulation.apiserver import copy, key_for
from tests.simulation.world import BEGINNING, TEMPLATE

STORM_SECONDS = 300
HISTORY = {"succeeded": 1, "failed": 1, "stopped": 1, "skipped": 1}
EVERY_OUTCOME = ["Succeeded", "Failed", "Stopped"]
POLL = {"interval": "3s", "maxInterval": "10s"}


def source(name, path=None, **more):
    return {"name": name, "connection": "store", "path": path or f"/{name}/", "settle": "2s", **more}


def followed(pipeline):
    return {"pipeline": pipeline, "outcomes": EVERY_OUTCOME}


def time_at(second):
    return format_time(BEGINNING + timedelta(seconds=second))


class Tenant:
    def __init__(self, world, space, seconds=STORM_SECONDS):
        self.space = space
        self.seconds = seconds
        """How long the habits go on."""
        self.chance = world.chance
        self._world = world
        self.pipelines = {}
        """Their specs as they should be, by name."""
        self.limits = {}
        """By the name of each Pipeline that there has been, how many Jobs it may run at once."""
        self.deleted_jobs = []
        self.deeds = Counter()
        self.set_up()

    def set_up(self):
        raise NotImplementedError

    def habits(self):
        raise NotImplementedError

    @property
    def second(self):
        return (self._world.clock() - BEGINNING).total_seconds()

    def pipeline(self, name, **spec):
        spec = self.pipelines[name] = {"history": HISTORY, **spec}
        if spec.setdefault("concurrencyPolicy", "Allow") == "Queue":
            self.limits[name] = spec["maxActive"]
        self.space.apply(kinds.PIPELINE, name, **spec)

    def note(self, deed):
        self.deeds[deed] += 1
        self._world.weather.faults[deed] += 1

    async def every(self, seconds):
        """At random moments, that far apart on average."""
        while self.second + (pause := self.chance.uniform(0, 2 * seconds)) < self.seconds:
            await asyncio.sleep(pause)
            yield

    async def in_any_order(self, *steps):
        """As one `kubectl apply` or one sync would."""
        for step in self.chance.sample(steps, len(steps)):
            step()
            await asyncio.sleep(self.chance.choice([0.05, 0.05, 2]))

    async def reapply(self, name):
        self.note("Pipeline deleted and applied again")
        self.space.delete(kinds.PIPELINE, name)
        await asyncio.sleep(self.chance.choice([0.05, 5, 25]))
        self.space.apply(kinds.PIPELINE, name, **self.pipelines[name])

    async def handle_failures(self):
        async for _ in self.every(30):
            # The command would wait for room in a Pipeline that skips or replaces.
            name = self.chance.choice(
                [n for n, s in self.pipelines.items() if s["concurrencyPolicy"] in ("Queue", "Allow")]
            )
            try:
                if self.chance.random() < 0.15:
                    await self.space.onset(rerunning.dismiss_failed, name, None)
                    self.note("dismiss")
                else:
                    await self.space.rerun_failed(name)
                    self.note("rerun")
            except (CommandError, ApiError):
                self.note("command refused")

    async def disturb_jobs(self, trigger):
        async for _ in self.every(40):
            going = [run for run in self.space.all(kinds.RUN) if "completionTime" not in run.get("status", {})]
            names = [
                run["metadata"]["name"]
                for run in going
                if run["metadata"].get("labels", {}).get("onset.dev/trigger") == trigger
            ]
            job = names and self.space.get(kinds.JOB, name := self.chance.choice(names))
            if job and "status" not in job and self.chance.random() < 0.7:
                self.note("Job deleted")
                self.space.delete(kinds.JOB, name)
                self.deleted_jobs.append(name)
            elif names:
                self.note("Run stopped")
                self.space.server.patch("runs", key_for(self.space.name, name), {"spec": {"stop": True}})


class Policies(Tenant):
    """Every policy and way of grouping, with specs that never change."""

    def set_up(self):
        self.sent = []
        self.sets = []
        apply = self.space.apply
        self.pipeline("tick", concurrencyPolicy="Queue", maxActive=1)
        self.pipeline("load", concurrencyPolicy="Queue", maxActive=2)
        self.pipeline("skip", concurrencyPolicy="Skip")
        self.pipeline("replace", concurrencyPolicy="Replace")
        for name in ("report", "joined", "batch", "both", "marked"):
            self.pipeline(name, parameters=[{"name": "by", "default": ""}])
        times = {"interval": {"every": "15s"}, "end": time_at(STORM_SECONDS)}
        apply(kinds.SCHEDULE, "all", pipeline="tick", catchUp="All", **times)
        apply(kinds.SCHEDULE, "latest", pipeline="skip", catchUp="Latest", **times)
        apply(kinds.SCHEDULE, "newest", pipeline="replace", catchUp="Latest", **times)
        apply(kinds.FILE_TRIGGER, "each", pipeline="load", sources=[source("a")], poll=POLL)
        apply(
            kinds.FILE_TRIGGER, "batch", pipeline="batch", sources=[source("a"), source("b")], runPer="Batch", poll=POLL
        )
        keyed, by_key = {"regex": r"(?P<key>\d+)-"}, {"match": "All", "poll": POLL}
        sources, join = [source("a", **keyed), source("b", **keyed)], {"key": ["key"], "within": "90s"}
        apply(kinds.FILE_TRIGGER, "join", pipeline="joined", sources=sources, join=join, **by_key)
        sources = [source("data", settle="10s", **keyed), source("done", settle="0s", **keyed)]
        apply(kinds.FILE_TRIGGER, "marked", pipeline="marked", sources=sources, join={"key": ["key"]}, **by_key)
        by = [{"name": "by", "from": "upstream.outputs.by"}]
        apply(kinds.PIPELINE_TRIGGER, "after", pipeline="report", upstreams=[followed("load")], parameters=by)
        apply(
            kinds.PIPELINE_TRIGGER,
            "both",
            pipeline="both",
            upstreams=list(map(followed, ("load", "tick"))),
            match="All",
        )
        # Enough to spill into pages.
        for number in range(300):
            self.space.bucket.files[f"/a/0-old{number}"] = Entry(f"/a/0-old{number}", 1, 0)

    def habits(self):
        return self.upload(), self.deliver_sets(), self.handle_failures()

    async def upload(self):
        async for _ in self.every(7):
            self.sent.append(f"/{self.chance.choice('ab')}/{self.chance.randrange(1, 6)}-{len(self.sent)}")
            self.space.bucket.put(self.sent[-1])

    async def deliver_sets(self):
        async for _ in self.every(40):
            first, last, marker = paths = [
                f"/{name}/{len(self.sets)}-{n}" for n, name in enumerate(("data", "data", "done"))
            ]
            self.sets.append(paths)
            self.space.bucket.put(first)
            await asyncio.sleep(25)
            self.space.bucket.put(last)
            self.space.bucket.put(marker)


class Loads(Tenant):
    """A queue of files, and a report after each, whose Pipeline and trigger keep changing."""

    def set_up(self):
        self.load, self.parameter, self.source, self.extension = "load", "file", "in", "csv"
        self.sent = []
        self.pipeline("load", concurrencyPolicy="Queue", maxActive=1, parameters=[{"name": "file"}])
        self.pipeline("report", parameters=[{"name": "file"}])
        self.space.apply(kinds.FILE_TRIGGER, "each", pipeline="load", poll=POLL, **self._sources(), **self._mapping())
        self.space.apply(
            kinds.PIPELINE_TRIGGER,
            "after",
            pipeline="report",
            upstreams=[followed("load")],
            **self._mapping("upstream.message"),
        )

    def _sources(self):
        return {"sources": [source(self.source, f"/in/*.{self.extension}"), source("rates")]}

    def _mapping(self, origin="file.path"):
        return {"parameters": [{"name": self.parameter, "from": origin}]}

    def habits(self):
        return self.upload(), self.edit(), self.handle_failures(), self.disturb_jobs("each")

    async def upload(self):
        async for _ in self.every(20):
            for _ in range(self.chance.randrange(1, 5)):
                self.sent.append(f"/in/{len(self.sent)}.{self.extension}")
                self.space.bucket.put(self.sent[-1])
            if self.chance.random() < 0.4:
                self.note("file overwritten")
                self.space.bucket.put("/rates/today")

    async def edit(self):
        edits = (self.rename, self.rename, self.rename_parameter, self.rename_source, self.change_path)
        async for _ in self.every(15):
            await self.chance.choice([*edits, lambda: self.reapply(self.load)])()

    async def rename(self):
        self.note("Pipeline renamed")
        old, self.load = self.load, f"load-{len(self.limits)}"
        spec = self.pipelines.pop(old)
        delete_old = partial(self.space.delete, kinds.PIPELINE, old)
        if self.chance.random() < 0.3:
            delete_old = partial(asyncio.get_running_loop().call_later, 200, delete_old)
        await self.in_any_order(
            lambda: self.pipeline(self.load, **spec),
            lambda: self.space.edit(kinds.FILE_TRIGGER, "each", pipeline=self.load),
            lambda: self.space.edit(kinds.PIPELINE_TRIGGER, "after", upstreams=[followed(self.load)]),
            delete_old,
        )

    async def rename_parameter(self):
        self.note("parameter renamed")
        self.parameter += "x"
        declared = self.pipelines[self.load]["parameters"] = [{"name": self.parameter}]
        self.pipelines["report"]["parameters"] = declared
        await self.in_any_order(
            lambda: self.space.edit(kinds.PIPELINE, "report", parameters=declared),
            lambda: self.space.edit(kinds.PIPELINE_TRIGGER, "after", **self._mapping("upstream.message")),
            lambda: self.space.edit(kinds.PIPELINE, self.load, parameters=declared),
            lambda: self.space.edit(kinds.FILE_TRIGGER, "each", **self._mapping()),
        )

    async def rename_source(self):
        self.note("source renamed")
        self.source += "x"
        self.space.edit(kinds.FILE_TRIGGER, "each", **self._sources())

    async def change_path(self):
        self.note("path changed")
        self.extension += "x"
        self.space.edit(kinds.FILE_TRIGGER, "each", **self._sources())


class Times(Tenant):
    """A Schedule that falls behind, with followers that come and go, under a quota."""

    def set_up(self):
        self.slowed_at = None
        """When the Schedule went from every 10 seconds to every 20."""
        self.first_times_are_known = True
        apply, template = self.space.apply, copy(TEMPLATE)
        template["spec"]["template"]["spec"]["containers"][0]["args"] = ["$(ONSET_TIME)"]
        self.pipeline("tick", concurrencyPolicy="Queue", maxActive=2, jobTemplate=template)
        self.pipeline("other")
        self.pipeline("report", history=dict.fromkeys(HISTORY, 0))
        self.pipeline("manual", history={}, parameters=[])
        apply(kinds.SCHEDULE, "all", pipeline="tick", interval={"every": "10s"}, end=time_at(STORM_SECONDS))
        for name in ("fickle", "broken"):
            apply(kinds.PIPELINE_TRIGGER, name, pipeline="report", upstreams=[followed("tick")])
        self.space.server.quotas[self.space.name, "jobs"] = 5

    def habits(self):
        edits = self.replace_pipeline(), self.edit_times(), self.look_away(), self.break_a_follower()
        return *edits, self.run_by_hand(), self.refuse_runs(), self.handle_failures(), self.disturb_jobs("all")

    async def replace_pipeline(self):
        async for _ in self.every(40):
            await self.reapply("tick")

    async def edit_times(self):
        async for _ in self.every(25):
            self.note("times edited")
            if self.slowed_at is None and self.second > 150:
                self.slowed_at = int(self.second)
                self.first_times_are_known = "times" in self.space.status(kinds.SCHEDULE, "all")
                self.space.edit(kinds.SCHEDULE, "all", interval={"every": "20s"})
            else:
                self.space.edit(kinds.SCHEDULE, "all", end=time_at(STORM_SECONDS + self.chance.randrange(10)))

    async def look_away(self):
        async for _ in self.every(60):
            self.note("upstream edited away and back")
            for name in ("other", "tick"):
                self.space.edit(kinds.PIPELINE_TRIGGER, "fickle", upstreams=[followed(name)])
                await asyncio.sleep(10)

    async def break_a_follower(self):
        await asyncio.sleep(20)
        self.space.edit(kinds.PIPELINE_TRIGGER, "broken", timeZone="Europe/Berln")
        await asyncio.sleep(STORM_SECONDS - 20)
        self.space.edit(kinds.PIPELINE_TRIGGER, "broken", timeZone="UTC")

    async def run_by_hand(self):
        declared = self.pipelines["manual"]["parameters"]
        async for _ in self.every(8):
            self.note("Run applied with a new parameter")
            name = f"p{len(declared)}"
            declared.append({"name": name, "default": ""})
            await self.in_any_order(
                partial(self.space.edit, kinds.PIPELINE, "manual", parameters=list(declared)),
                partial(self.space.apply, kinds.RUN, name, pipeline="manual", parameters={name: "set"}),
            )

    async def refuse_runs(self):
        async for _ in self.every(60):
            self.note("Runs refused")
            self.space.server.quotas[self.space.name, "runs"] = self.chance.choice([0, len(self.space.all(kinds.RUN))])
            await asyncio.sleep(20)
            del self.space.server.quotas[self.space.name, "runs"]


class Returns(Tenant):
    """Files that go and come back, and a frequent upstream that meets a rare one."""

    def set_up(self):
        self.returns = 0
        apply = self.space.apply
        for name in ("load", "often", "seldom"):
            self.pipeline(name)
        self.pipeline("report", parameters=[{"name": "newest"}])
        apply(kinds.FILE_TRIGGER, "created", pipeline="load", sources=[source("new", changes=["Created"])], poll=POLL)
        apply(kinds.FILE_TRIGGER, "tree", pipeline="load", sources=[source("tree", "/tree/**")], poll=POLL)
        apply(kinds.SCHEDULE, "often", pipeline="often", interval={"every": "15s"}, catchUp="All", end=time_at(240))
        newest = [{"name": "newest", "from": "upstream.completionTime", "source": "often"}]
        upstreams = [followed("often"), followed("seldom")]
        apply(kinds.PIPELINE_TRIGGER, "both", pipeline="report", upstreams=upstreams, match="All", parameters=newest)

    def habits(self):
        return self.replace_a_file(), self.hide_a_directory(), self.run_the_rare_upstream()

    async def until_matched(self, trigger, count):
        def matched():
            reports = (each for each in self.space.all(kinds.REPORT) if each["metadata"]["name"].startswith(trigger))
            listings = [state["summary"] for report in reports for state in report["spec"].get("sources", {}).values()]
            return [(listing.get("matched"), listing["settling"]) for listing in listings] == [(count, 0)]

        while not matched():
            await asyncio.sleep(0.2)

    async def replace_a_file(self):
        async for _ in self.every(10):
            self.note("file deleted and sent again")
            self.space.bucket.files.pop("/new/export", None)
            await self.until_matched("created", 0)
            self.space.bucket.put("/new/export")
            self.returns += 1
            await self.until_matched("created", 1)

    async def hide_a_directory(self):
        self.note("directory unreadable")
        bucket = self.space.bucket
        bucket.unreadable.add("/tree/lost+found")
        for path in ("/tree/private/hidden", "/tree/leaves"):
            bucket.put(path)
        await self.until_matched("tree", 2)
        bucket.unreadable.add("/tree/private")
        await self.until_matched("tree", 1)
        unchanged = bucket.files.pop("/tree/leaves")
        await asyncio.sleep(max(STORM_SECONDS - self.second, 0) + 120)
        bucket.files[unchanged.path] = unchanged
        bucket.unreadable.remove("/tree/private")

    async def run_the_rare_upstream(self):
        await asyncio.sleep(STORM_SECONDS + 180)
        self.space.apply(kinds.RUN, "daily", pipeline="seldom")
