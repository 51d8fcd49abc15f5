"""One world that lives through many events, kills, faults and edits, and then an audit.

As a program, it takes the number of events, the number of kills and a seed.
"""

import asyncio
import gc
import io
import math
import sys
import traceback
from collections import Counter
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass

from rich.console import Console
from rich.progress import Progress

from onset.api import kinds
from tests.simulation.archive import ArchivingServer
from tests.simulation.audit import audit_in_general
from tests.simulation.residents import ResidentLoads, ResidentTimes, ResidentUpheavals
from tests.simulation.storm import CALM_SECONDS
from tests.simulation.tally import Tally, tally
from tests.simulation.world import Simulation, simulate

RESIDENTS = {"loads": ResidentLoads, "upheavals": ResidentUpheavals, "times": ResidentTimes}
# At the short storm's severity a leader crashes after about 125 writes, and could never keep up.
_SEVERITY = 0.05
_FAILING_JOBS = 0.02
# Short and long terms alternate. Only a term of over two minutes prunes the Runs of a deleted Pipeline.
_VICTIMS = ("leader", "leader", "sensor", "standby", "sensor")


@dataclass
class Result:
    tallies: dict[str, Tally]
    jobs: int
    hours: float
    kills: Counter
    edits: Counter
    faults: Counter
    findings: list[str]
    """What the short storm's checks have found, and any error that a process has logged."""

    def problems(self, events, kills):
        problems = list(self.findings)
        for kind, each in self.tallies.items():
            for fate, found in (("lost", each.lost), ("run twice", each.twice), ("never due", each.unexpected)):
                if found:
                    problems.append(f"{kind} {fate}: {len(found):,}, such as {', '.join(found[:3])}")
        if (expected := sum(each.expected for each in self.tallies.values())) < events:
            problems.append(f"only {expected:,} of {events:,} events happened")
        if self.kills.total() < kills:
            problems.append(f"only {self.kills.total():,} of {kills:,} kills happened")
        return problems


async def long_storm(events, kills, seed, show_progress=lambda share: None):
    world = Simulation(seed, _SEVERITY, ArchivingServer)
    world.spaces.clear()
    # Nobody reruns failures among the upheavals, so they would pile up there.
    world.node.fails = lambda job: job["metadata"]["namespace"] != "upheavals" and world.chance.random() < _FAILING_JOBS
    seconds = 60 * math.ceil(events / sum(each.events_per_minute for each in RESIDENTS.values()))
    residents = [each(world, world.new_space(name), seconds) for name, each in RESIDENTS.items()]
    killed, findings = Counter(), []
    compacting = asyncio.create_task(world.server.keep_compacting())
    with _noting_failure(findings, "the storm"), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        async with world.running(operators=2, sensors=2):
            habits = (habit for resident in residents for habit in resident.habits())
            await asyncio.gather(_kill(world, kills, seconds, killed, show_progress), *habits)
            world.weather.severity = 0
            await asyncio.sleep(CALM_SECONDS)
    compacting.cancel()
    for resident in residents:
        with _noting_failure(findings, f"the audit of {resident.space.name}"):
            audit_in_general(world, resident)
    edits = sum((resident.deeds for resident in residents), Counter())
    jobs = len(world.server.ever_made(kinds.JOB.plural))
    return Result(tally(residents), jobs, seconds / 3600, killed, edits, world.weather.faults - edits, findings)


@contextmanager
def _noting_failure(findings, subject):
    """After so long a run, the table is worth having even if something has gone wrong."""
    try:
        yield
    except AssertionError as error:
        findings.append(f"{subject} failed: {error}")
    except Exception:
        findings.append(f"{subject} failed: {traceback.format_exc()}")


async def _kill(world, kills, seconds, killed, show_progress):
    """The kills are spread over the time in which events happen. One that finds no victim by the end doesn't count."""
    now = asyncio.get_running_loop().time
    for number in range(kills):
        await asyncio.sleep((number + world.chance.uniform(0, 0.5)) * seconds / kills - now())
        role = _VICTIMS[number % len(_VICTIMS)]
        while not (victims := _living(world, role)) and now() < seconds:
            await asyncio.sleep(world.chance.uniform(0, 4))
        if victims:
            world.chance.choice(victims).kill()
            killed[role] += 1
        if world.weather.strikes("frozen", 2):
            world.chance.choice(world.processes).link.freeze(world.chance.uniform(5, 60))
        show_progress(now() / seconds)


def _living(world, role):
    operators, sensors = world.processes[:2], world.processes[2:]
    if role == "sensor":
        return [each for each in sensors if each.is_alive]
    return [each for each in operators if each.is_alive and each.link.holds_lease() == (role == "leader")]


def _print(result):
    rows = {kind: (t.expected, t.seen, len(t.lost), len(t.twice)) for kind, t in result.tallies.items()}
    rows["all"] = tuple(map(sum, zip(*rows.values(), strict=True)))
    print(f"{'':14}" + "".join(f"{heading:>10}" for heading in ("expected", "seen", "lost", "twice")))
    for kind, counts in rows.items():
        print(f"{kind:14}" + "".join(f"{count:>10,}" for count in counts))
    print(f"\n{result.jobs:,} Jobs in {result.hours:.1f} simulated hours")
    for name, counts in (("kills", result.kills), ("edits", result.edits), ("faults", result.faults)):
        print(f"{counts.total():,} {name}:", ", ".join(f"{count:,} {what}" for what, count in counts.most_common()))


def main(events=100_000, kills=1_000, seed=0):
    # The console is bound to the real stream, because the simulated users' commands print to a redirected one.
    with Progress(console=Console(file=sys.stderr), transient=True, refresh_per_second=1) as progress:
        bar = progress.add_task("Simulating", total=1)
        result = simulate(long_storm(events, kills, seed, lambda share: progress.update(bar, completed=share)))
    _print(result)
    problems = result.problems(events, kills)
    print(
        "", *(f"seed {seed}: {problem}" for problem in problems) if problems else ["None lost, none twice."], sep="\n"
    )
    return int(bool(problems))


if __name__ == "__main__":
    gc.set_threshold(50_000, 2, 2)  # Most objects are parsed JSON, which has no cycles.
    sys.exit(main(*map(int, sys.argv[1:])))
