"""A tenant of the storm whose Pipelines share a Pool and run by key, and what must be true of it afterwards."""

import asyncio
from functools import partial
from math import inf

from onset.api import kinds, labels
from tests.simulation.chronicle import CALM_FROM, PROMPTLY, Chronicle, job_asked_for
from tests.simulation.tenants import POLL, Tenant, source, time_at

_CLOSED = {"timeZone": "Europe/Berlin", "closed": [{"cron": "1,3,5 10 * * *", "duration": "20s"}]}
_CLOSED_SECONDS = [(minute * 60, minute * 60 + 20) for minute in (1, 3, 5)]
_NAMES = ("customer", "region")
# From a decision to its request. A slow thread takes two seconds.
_DECIDING = 2.5


class Sharers(Tenant):
    """Uploads by customer, a Schedule and urgent Runs by hand, which all need one database."""

    def set_up(self):
        self.chronicle = Chronicle(self.space.server, self.space)
        self.sent, self.pool = [], {"maxActive": 2, **_CLOSED}
        apply = self.space.apply
        apply(kinds.POOL, "db", **self.pool)
        keyed = {"concurrencyKey": ["customer"], "parameters": [{"name": name} for name in _NAMES]}
        for name, more in (("load", keyed), ("manual", keyed), ("tick", {})):
            policy = self.chance.choice(["Queue", "Replace", "Skip"]) if name == "manual" else "Queue"
            self.pipeline(name, concurrencyPolicy=policy, maxActive=2, pool="db", **more)
        self.limits.clear()  # This audit checks them, because it knows when a Run has overtaken a late request.
        bindings = [{"name": name, "from": f"file.groups.{name}"} for name in _NAMES]
        for name, priority in (("in", 0), ("urgent", 5)):
            sources = [source(name, regex=r"/(?P<customer>[a-z])(?P<region>[a-z])-")]
            apply(
                kinds.FILE_TRIGGER,
                name,
                pipeline="load",
                sources=sources,
                parameters=bindings,
                priority=priority,
                poll=POLL,
                existingFiles="Process",
            )
        times = {"interval": {"every": "30s"}, "end": time_at(self.seconds)}
        apply(kinds.SCHEDULE, "all", pipeline="tick", catchUp="All", priority=1, **times)

    def habits(self):
        work = self.upload(), self.run_by_hand(), self.handle_failures(), self.disturb_jobs("in")
        return *work, self.edit_the_pool(), self.edit_pipelines(), self.strand_requests()

    async def upload(self):
        async for _ in self.every(20):
            directory = self.chance.choice(["in", "in", "urgent"])
            self.sent.append(f"/{directory}/{self.chance.choice('aab')}{self.chance.choice('xy')}-{len(self.sent)}")
            self.space.bucket.put(self.sent[-1])

    async def run_by_hand(self):
        async for _ in self.every(25):
            self._apply_run(self.chance.choice("aab"), self.chance.choice([-1, 0, 3, 9]))
        await asyncio.sleep(CALM_FROM - self.second)
        for customer in "aabb":
            self._apply_run(customer, priority=0)

    def _apply_run(self, customer, priority):
        name, values = (
            f"by-hand-{self.space.server.version}",
            {"customer": customer, "region": self.chance.choice("xy")},
        )
        self.space.apply(kinds.RUN, name, pipeline="manual", parameters=values, priority=priority)

    async def strand_requests(self):
        """The leader dies as it asks for a Job, and the request lands under the next. Chance alone seldom does that."""
        await asyncio.sleep(self.chance.uniform(0, self.seconds - 120))
        server, caught = self.space.server, []

        def strand(request):
            leaders = [each for each in self._world.processes if each.is_alive and each.link.holds_lease()]
            if leaders and not caught and self.second < self.seconds and job_asked_for(request, [self.space.name]):
                caught.append(partial(leaders[0].link._land, request))
                leaders[0].kill()

        server.wiretaps.append(strand)
        while not caught and self.second < self.seconds:
            await asyncio.sleep(1)
        for land in caught:
            self.note("request outlived its leader")
            for customer in "ab":
                self._apply_run(customer, priority=10)
            # The worst moment is when the next leader has started other Jobs.
            before, latest = self._jobs(), self.second + 60
            while self.second < latest and self._jobs() <= before:
                await asyncio.sleep(0.5)
            land()

    def _jobs(self):
        return {job["metadata"]["uid"] for job in self.space.all(kinds.JOB)}

    async def edit_the_pool(self):
        async for _ in self.every(35):
            await self.chance.choice([self.change_limit, self.change_limit, self.suspend, self.replace_pool])()

    async def change_limit(self):
        self.note("Pool's limit edited")
        self.pool["maxActive"] = self.chance.choice([n for n in (1, 2, 3) if n != self.pool["maxActive"]])
        self.space.edit(kinds.POOL, "db", **self.pool)

    async def suspend(self):
        self.note("Pool suspended")
        self.space.edit(kinds.POOL, "db", suspend=True)
        await asyncio.sleep(20)
        self.space.edit(kinds.POOL, "db", suspend=False)

    async def replace_pool(self):
        self.note("Pool replaced")
        self.space.delete(kinds.POOL, "db")
        await asyncio.sleep(self.chance.choice([0.05, 5, 15]))
        self.space.apply(kinds.POOL, "db", **self.pool)

    async def edit_pipelines(self):
        async for _ in self.every(30):
            name, choice = self.chance.choice(["load", "manual"]), self.chance.randrange(3)
            if choice == 0:  # Runs by hand would go with their Pipeline.
                await self.reapply(self.chance.choice(["load", "tick"]))
            elif choice == 1:
                self.note("Pipeline left or joined a Pool")
                self._edit(name, "pool", None if "pool" in self.pipelines[name] else "db")
            else:
                self.note("key edited")
                self._edit(name, "concurrencyKey", self.chance.choice([["customer"], ["region"], list(_NAMES), None]))

    def _edit(self, name, field, value):
        self.pipelines[name] = {key: each for key, each in (self.pipelines[name] | {field: value}).items() if each}
        self.space.edit(kinds.PIPELINE, name, **{field: value})


def audit_sharers(tenant):
    space, attempts = tenant.space, tenant.chronicle.attempts(tenant.space)
    triggered = [run for run in space.runs() if labels.TRIGGER_UID in run["metadata"].get("annotations", {})]
    events = [run["spec"]["event"] for run in triggered]
    due = [*tenant.sent, *map(time_at, range(30, tenant.seconds + 1, 30))]
    fired = [event["files"][0]["path"] if "files" in event else event["time"] for event in events]
    assert sorted(fired) == sorted(due), "an event was lost or repeated in a Pool"
    for attempt in attempts:
        beside = [other for other in attempts if other is not attempt and other.is_active(attempt.began)]
        specs = _pipeline_specs(tenant, attempt, attempt.asked[0])
        assert _pool_of(attempt) in [spec.get("pool") for spec in specs], f"{attempt.name} ignored its Pipeline's Pool"
        if _pool_of(attempt):
            _audit_hours(tenant, attempt)
            _audit_limit(tenant, attempt, beside)
        _audit_exclusion(tenant, attempt, specs, [other for other in beside if other.pipeline == attempt.pipeline])
        _audit_order(tenant, attempt, attempts)
    _audit_idleness(tenant, attempts)
    status = space.status(kinds.POOL, "db")
    members = sum("pool" in spec for spec in tenant.pipelines.values())
    counts = [status.get(field) for field in ("pipelines", "active", "waiting", "starting")]
    assert counts == [members, 0, 0, None], f"the Pool miscounts at the end: {status}"


def _pool_of(attempt):
    return attempt.job["metadata"]["labels"].get(labels.POOL)


def _pipeline_specs(tenant, attempt, decided, until=None):
    since, until = decided - _DECIDING, until or attempt.asked[-1]
    specs = tenant.chronicle.specs_in_mind(tenant.space, kinds.PIPELINE, attempt.pipeline, since, until)
    return list(filter(None, specs))


def _audit_hours(tenant, attempt):
    for second in attempt.asked:
        is_closed = any(start <= second < end for start, end in _CLOSED_SECONDS)
        assert not is_closed, f"{attempt.name} was started in closed hours, at {second}"
        specs = tenant.chronicle.specs_in_mind(tenant.space, kinds.POOL, "db", second)
        assert any(spec and not spec.get("suspend") for spec in specs), f"{attempt.name} was started in a suspension"


def _audit_limit(tenant, attempt, beside):
    """A lower limit can't call back a request that is under way."""
    specs = tenant.chronicle.specs_in_mind(tenant.space, kinds.POOL, "db", attempt.asked[0], attempt.began)
    limit, others = max(spec["maxActive"] for spec in specs if spec), [each.name for each in beside if _pool_of(each)]
    assert len(others) < limit, f"the Pool was over its limit of {limit}: {attempt.name} joined {others}"


def _audit_exclusion(tenant, attempt, specs, beside):
    # Only a Pool records a start before it is asked for. Without one, a new leader can give the slot to another Run.
    together = (attempt, *beside)
    if all(map(_pool_of, together)) or not any(each.outlived_its_leader for each in together):
        assert len(beside) < specs[0]["maxActive"], f"{attempt.pipeline} ran too many at once with {attempt.name}"
    # While a request is under way, an edit of the key can let another Run start.
    specs = _pipeline_specs(tenant, attempt, attempt.asked[0], until=attempt.began)
    rivals = [[other.name for other in beside if _share_a_key(spec, attempt.run, other.run)] for spec in specs]
    assert not all(rivals), f"a key was held twice: by {attempt.name} and {rivals[-1]}"


def _audit_order(tenant, attempt, attempts):
    """A Run counts from when the operator has said that it waits, and until its own Job is asked for.

    Nothing overtakes a Run that has been given a slot, because the next leader can't know whether it has a Job.
    """

    def is_starting(pool):
        return attempt.name in pool.get("status", {}).get("starting", ())

    asked = attempt.asked[0]
    chosen = min(asked, tenant.chronicle.first(tenant.space, kinds.POOL, "db", is_starting))
    specs = _pipeline_specs(tenant, attempt, chosen)
    begun = {other.name for other in attempts if other.asked[0] <= asked}
    ahead = [
        run
        for run in _waiting_at(tenant, chosen - _DECIDING)
        if run["spec"]["pipeline"] == attempt.pipeline
        and _rank(run) < _rank(attempt.run)
        and run["metadata"]["name"] not in begun
        and not _is_stopped(tenant, run, asked)
    ]
    passed = [[run["metadata"]["name"] for run in ahead if _share_a_key(spec, attempt.run, run)] for spec in specs]
    assert not all(passed), f"a key went out of order: {attempt.name} passed {passed[-1]}"


def _audit_idleness(tenant, attempts):
    """In calm weather, each end of a Job is followed at once by every start that it allows."""
    for second in (each + PROMPTLY for each in (CALM_FROM, *(attempt.ended for attempt in attempts))):
        busy = [each for each in attempts if each.began <= second < each.ended + PROMPTLY - 0.001]
        for run in _waiting_at(tenant, second) if CALM_FROM < second < inf else ():
            name, spec = run["metadata"]["name"], tenant.pipelines[run["spec"]["pipeline"]]
            own = [each.run for each in busy if each.pipeline == run["spec"]["pipeline"]]
            in_pool = [each for each in busy if _pool_of(each) or "pool" in tenant.pipelines[each.pipeline]]
            is_full = len(own) >= spec["maxActive"] or ("pool" in spec and len(in_pool) >= tenant.pool["maxActive"])
            has_cause = is_full or any(_share_a_key(spec, run, other) for other in own)
            assert has_cause or name in [each.name for each in busy], f"{name} was left waiting at {second}"


def _waiting_at(tenant, second):
    runs = tenant.chronicle.all_at(tenant.space, kinds.RUN, second)
    return [run for run in runs if run.get("status", {}).get("phase") == "Waiting"]


def _is_stopped(tenant, run, second):
    now = tenant.chronicle.at(tenant.space, kinds.RUN, run["metadata"]["name"], second)
    return now is None or now["spec"].get("stop") or now["status"]["reason"] == "Replaced"


def _rank(run):
    return -run["spec"].get("priority", 0), run["spec"].get("event", {}).get(
        "time", run["metadata"]["creationTimestamp"]
    )


def _share_a_key(spec, *runs):
    names = spec.get("concurrencyKey")
    return bool(names) and len({tuple(run["spec"]["parameters"][name] for name in names) for run in runs}) == 1
