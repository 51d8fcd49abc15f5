"""The users in a storm who delete, rename and restore their triggers, and move their store."""

import asyncio
from itertools import groupby

from onset.api import kinds, labels
from tests.simulation.tenants import POLL, Tenant, followed, source, time_at


class Upheavals(Tenant):
    """Each kind of trigger, and a join with many halves waiting."""

    def set_up(self):
        self.sent, self.paired, self.known_to_have_succeeded = [], [], []
        for name in ("load", "joined", "tick", "report"):
            self.pipeline(name, history={})
        halves = [source(name, regex=r"(?P<key>\d+)") for name in ("left", "right")]
        files = {"poll": POLL, "existingFiles": self.chance.choice(["Ignore", "Process"])}
        self.triggers = {
            "each": (kinds.FILE_TRIGGER, {"pipeline": "load", "sources": [source("in")], **files}),
            "join": (
                kinds.FILE_TRIGGER,
                {"pipeline": "joined", "sources": halves, "match": "All", "join": {"key": ["key"]}, **files},
            ),
            "after": (kinds.PIPELINE_TRIGGER, {"pipeline": "report", "upstreams": [followed("load")]}),
            "often": (
                kinds.SCHEDULE,
                {"pipeline": "tick", "interval": {"every": "20s"}, "catchUp": "All", "end": time_at(self.seconds)},
            ),
        }
        for name, (kind, spec) in self.triggers.items():
            self.space.apply(kind, name, **spec)
        self.space.apply(kinds.RUN, "by-hand", pipeline="report")

    def habits(self):
        return self.upload(), self.upload_pairs(), self.upset()

    async def upload(self):
        async for _ in self.every(12):
            self.sent.append(f"/in/{len(self.sent)}")
            self.space.bucket.put(self.sent[-1])

    async def upload_pairs(self):
        for side, keys in (("left", range(8)), ("right", range(7, -1, -1))):
            for key in keys:
                await asyncio.sleep(self.chance.uniform(0, 5 if side == "left" else 60))
                self.paired.append(f"/{side}/{key}")
                self.space.bucket.put(self.paired[-1])

    async def upset(self):
        await self.until_all_have_begun()
        await self.recreate()  # Every storm has one, however late the triggers begin.
        async for _ in self.every(15):
            await self.chance.choice([self.recreate, self.recreate, self.rename, self.move_store])()

    async def until_all_have_begun(self):
        """A trigger that no operator has seen has no memory to leave, and a Schedule needs a Run under its name."""

        def has_begun(name, kind):
            status = self.space.status(kind, name)
            return (
                status.get("ledger") or status.get("lastRun", "").startswith(f"{name}-") or self.second > self.seconds
            )

        while not all(has_begun(name, kind) for name, (kind, _) in self.triggers.items()):
            await asyncio.sleep(1)

    async def recreate(self):
        self.note("trigger deleted and applied again")
        name, (kind, spec) = self.chance.choice(list(self.triggers.items()))
        self.space.delete(kind, name)
        await asyncio.sleep(self.chance.choice([0.05, 5, 40]))
        self.space.apply(kind, name, **spec)
        await self.until_all_have_begun()

    async def rename(self):
        self.note("trigger renamed")
        old = self.chance.choice(list(self.triggers))
        # Often a name that the trigger has had before, whose leftovers may still be there.
        new = old.rstrip("x") + self.chance.choice([end for end in ("", "x", "xx") if old.rstrip("x") + end != old])
        kind, spec = self.triggers[new] = self.triggers.pop(old)
        await self.in_any_order(
            lambda: self.space.apply(kind, new, {labels.RENAMED_FROM: old}, **spec),
            lambda: self.space.delete(kind, old),
        )
        await self.until_all_have_begun()

    async def move_store(self):
        self.note("store moved")
        self.space.move_store()


class Restores(Upheavals):
    """The namespace is destroyed, and later restored in any order."""

    async def upset(self):
        await self.until_all_have_begun()
        await asyncio.sleep(self.chance.uniform(0, 120))
        self.note("namespace restored")
        earlier, first = [], (kinds.LEDGER, kinds.REPORT)
        for kind in self.chance.sample(first, 2):  # A backup takes time, and work goes on meanwhile.
            earlier += self.space.back_up(kind)
            await asyncio.sleep(self.chance.choice([0, 2, 20]))
        runs = self.space.all(kinds.RUN)
        self.known_to_have_succeeded = [
            run["metadata"]["name"]
            for run in runs
            if run.get("status", {}).get("phase") == "Succeeded"
            and labels.OUTCOME in run["metadata"].get("annotations", {})
        ]
        later = [item for item in self.space.back_up_and_destroy() if item[0] not in first]
        self.space.server.missing_namespaces.add(self.space.name)
        await asyncio.sleep(100)
        self.space.server.missing_namespaces.clear()
        by_kind = [list(items) for _, items in groupby([*earlier, *later], key=lambda item: item[0])]
        self.chance.shuffle(by_kind)
        await self.space.restore([item for items in by_kind for item in items], lambda: self.chance.choice([0, 1, 15]))
