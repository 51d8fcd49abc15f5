"""Counts, for each kind of event, how many were due and how many ran, were lost or ran twice."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from onset.api import kinds
from tests.simulation.audit import events_of, is_triggered, name_of
from tests.simulation.residents import FILES, TIMES, UPSTREAM_RUNS


@dataclass
class Tally:
    expected: int = 0
    seen: int = 0
    lost: list = field(default_factory=list)
    """Events that never had a Job, though no user stopped their Run."""
    twice: list = field(default_factory=list)
    """Events that fired twice, succeeded twice, or had a Run with two Jobs."""
    unexpected: list = field(default_factory=list)


def tally(residents):
    tallies = {kind: Tally() for kind in (FILES, TIMES, UPSTREAM_RUNS)}
    for resident in residents:
        expected, (seen, repeated) = resident.expected(), _what_ran(resident)
        for kind, total in tallies.items():
            due = set(expected.get(kind, ()))
            total.expected += len(due)
            total.seen += len(seen[kind])
            total.lost += _named(resident, due - seen[kind])
            total.twice += _named(resident, repeated[kind])
            total.unexpected += _named(resident, seen[kind] - due)
    return tallies


def _named(resident, events):
    return [f"{event} in {resident.space.name}" for event in sorted(events)]


def _what_ran(resident):
    """By kind, the events that ran and those that ran twice. No two triggers of a resident share an event."""
    jobs = Counter(job["metadata"]["ownerReferences"][0]["uid"] for job in resident.space.ever_made(kinds.JOB))
    deletions = Counter(resident.deleted_jobs)
    seen, repeated, firings, successes = defaultdict(set), defaultdict(set), Counter(), Counter()
    for run in resident.space.runs():
        if "event" not in run["spec"]:
            continue
        kind, status, job_count = _kind_of(run), run.get("status", {}), jobs[run["metadata"]["uid"]]
        # A name refuses a second Job only while the first exists.
        has_extra_job = job_count > 1 + deletions[name_of(run)]
        for each in events_of(run):
            event = each[0] if kind == FILES else each  # A moved store gives the same file a new version.
            firings[event] += is_triggered(run)
            successes[event] += status.get("phase") == "Succeeded"
            if job_count or run["spec"].get("stop"):
                seen[kind].add(event)
            if has_extra_job or firings[event] > 1 or successes[event] > 1:
                repeated[kind].add(event)
    return seen, repeated


def _kind_of(run):
    event = run["spec"]["event"]
    return FILES if event.get("files") else UPSTREAM_RUNS if event.get("upstreams") else TIMES
