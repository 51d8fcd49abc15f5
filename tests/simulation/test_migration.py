"""Real objects of stored format 1 meet today's operator and sensor, which crash at each of their writes in turn."""

import asyncio
import json
import re
from pathlib import Path

import pytest

from onset.api import kinds
from onset.api.stored import FORMAT
from onset.rules.files.entry import Entry
from tests.simulation.apiserver import copy, key_of
from tests.simulation.network import Link
from tests.simulation.test_edits import succeed
from tests.simulation.world import Simulation, simulate

SAMPLE = Path(__file__).parents[1] / "stored/format-1"
PLURALS = {kind.name: kind.plural for kind in kinds.OWN_KINDS}
LOCKOUT = {"rejections": 2, "retryAt": "2027-03-01T12:00:00Z", "message": "Rejected", "credentials": "abcdef"}


def found(path):
    file = {"connection": "lake", "path": path, "size": 1, "version": "v", "revision": 3}
    return {"source": "rates" if "rates" in path else "orders", "noticed": "2026-12-31T00:26:00Z", "file": file}


def install_sample(world):
    """With a Run in the outbox that doesn't exist yet."""
    space = world.new_space("sample")
    world.spaces.remove(world)
    space.connection = "lake"
    for body in json.loads((SAMPLE / "objects.json").read_text()):
        if body["kind"] in PLURALS and "often" not in body["metadata"]["name"]:
            body["spec"].pop("overdue", None)
            if "poll" in body["spec"]:
                body["spec"]["poll"] = {"interval": "20s"}
            if body["metadata"]["name"] == "daily.files":
                arrivals = [found("/in/new-800.csv"), found("/rates/800.csv")]
                body["spec"]["trigger"]["outbox"] = [{"runs": ["daily-outbox"], "sizes": [2], "arrivals": arrivals}]
            world.server._record(PLURALS[body["kind"]], "ADDED", body)
    listed = [Entry(*each) for each in json.loads((SAMPLE / "listing.json").read_text())]
    old = next(entry for entry in listed if "old" in entry.path)
    listed += [old._replace(path=f"/in/old-{number:03}.csv") for number in range(300)]
    space.bucket.files = {entry.path: entry for entry in listed}
    succeed(world)
    return space


def write_as_an_old_sensor(world, space):
    """Just before the operator's first write of the Ledger, so that the operator's copy is out of date."""

    def admit(plural, request):
        if request.method == "PUT" and request.path.endswith("/ledgers/daily.files"):
            world.server.admit = lambda *_: None
            ledger = copy(space.get(kinds.LEDGER, "daily.files"))
            ledger["spec"]["trigger"]["waiting"] += [found("/in/new-801.csv"), found("/rates/801.csv")]
            world.server.update("ledgers", ledger)

    world.server.admit = admit


async def migrate(monkeypatch, crash_at=None, after=False):
    """Returns how many writes it took."""
    world, writes = Simulation(seed=0, severity=0), []
    space = install_sample(world)
    write_as_an_old_sensor(world, space)

    async def send(link, request):
        is_write = request.method != "GET" and bool(re.search(r"/(ledgers|reports|runs$)", request.path))
        writes.extend([request] if is_write else [])
        must_crash = is_write and len(writes) == crash_at
        if must_crash and not after:
            await link._crash()
        try:
            return await _send(link, request)
        finally:
            if must_crash:
                await link._crash()

    monkeypatch.setattr(Link, "send", send)
    space.bucket.put("/rates/902.csv")
    async with world.running():
        await asyncio.sleep(90)
        world.processes[1].kill()  # The next sensor must know the seen files from the new pages.
        space.edit(kinds.PIPELINE, "audit", suspend=False)
        space.apply(kinds.RUN, "partner", pipeline="audit")
        await asyncio.sleep(60)

    assert sorted(run["spec"]["event"]["key"]["day"] for run in space.runs_of("daily")) == ["800", "801", "901", "902"]
    assert space.status(kinds.FILE_TRIGGER, "daily")["waiting"] == 0
    (report,) = space.runs_of("both")
    assert "daily-9df8168831a7" in [upstream["run"] for upstream in report["spec"]["event"]["upstreams"]]
    stored = {key_of(each): each for each in space.all(kinds.LEDGER)}
    assert stored.keys() == {"sample/daily.files", "sample/both.upstreams"}
    assert all(each["spec"]["format"] == FORMAT and not each["metadata"]["ownerReferences"] for each in stored.values())
    return len(writes)


_send = Link.send


@pytest.mark.parametrize("after", [False, True], ids=["before it", "after it"])
def test_nothing_is_lost_or_repeated_with_a_crash_at_any_write(monkeypatch, after):
    writes = simulate(migrate(monkeypatch))

    assert writes > 12
    for crash_at in range(1, writes + 1):
        simulate(migrate(monkeypatch, crash_at, after))


def test_a_rejected_login_stays_on_record():
    async def story():
        world = Simulation(seed=0, severity=0)
        space = install_sample(world)
        world.server.patch("ledgers", "sample/lake.sensor", {"spec": {"sensor": {"lockout": LOCKOUT}}})
        async with world.running(sensors=0):
            await asyncio.sleep(10)
        statuses = (body["status"] for _, _, body in world.server.history["connections"])
        assert "Idle" not in {status["conditions"][0]["reason"] for status in statuses}
        return space.get(kinds.REPORT, "lake.sensor")["spec"]["sensor"]["lockout"]

    assert simulate(story()).items() >= LOCKOUT.items()
