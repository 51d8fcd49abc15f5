"""The Runs that one Run has set off."""

import asyncio
from datetime import datetime, timedelta

from onset.api import kinds, labels
from onset.api.kinds import Run
from onset.api.run import Phase
from onset.explain.cluster import Cluster
from onset.explain.record_parts import Found, find_recorded_after
from onset.explain.references import Reference
from onset.explain.runs import RunRow, newest_first, row_of, subject_of
from onset.explain.snapshot import Snapshot
from onset.rules.runs.properties import end_of

# A Run's end and its follower's creation are dated by different clocks.
_CLOCK_SKEW = timedelta(minutes=1)
_NEEDS_NO_RERUN = (None, Phase.WAITING, Phase.RUNNING, Phase.SUCCEEDED)


def may_follow(created: datetime, upstream_ended: datetime) -> bool:
    """The record has only the names of a Run's upstreams, and a name can be used again."""
    return upstream_ended - created <= _CLOCK_SKEW


async def runs_set_off(cluster: Cluster, seen: Snapshot, upstream: RunRow, *, read_on: bool) -> Found:
    """In its own namespace. Without `read_on`, the record is searched only for a follower whose own Run is gone."""
    name, ended = upstream.entry.name, upstream.entry.completion_time
    if not upstream.has_ended:
        return Found([])
    present = [run for run in seen.all_runs if run.readable and _follows(run, name, ended)]
    # A rerun names the follower too, but the Run that it repeats may have been pruned.
    own = [run for run in present if labels.TRIGGER_UID in run.annotations]
    have_fired = {seen.cause_of(run) for run in own}
    # A Run that didn't succeed is kept for longer than a rerun that did.
    may_have_reruns = {seen.cause_of(run) for run in own if run.status.phase not in _NEEDS_NO_RERUN}
    kept = {(run.name, end_of(run)) for run in present}
    followers = {
        (kinds.PIPELINE_TRIGGER.name, follower)
        for follower in seen.of(kinds.PIPELINE_TRIGGER)
        if upstream.entry.phase in seen.graph.follows(follower).get(upstream.pipeline, ())
    }
    unread = set() if read_on else followers & have_fired

    async def recorded(follower: str) -> Found:
        subject = subject_of(Reference(follower, [kinds.PIPELINE_TRIGGER]), seen)

        def is_wanted(row: RunRow) -> bool:
            entry = row.entry
            if (entry.name, entry.completion_time) in kept:  # A Run is recorded before it is deleted.
                return False
            return subject.has(row) and name in (entry.upstreams or ()) and may_follow(entry.creation_time, ended)

        return await find_recorded_after(cluster, subject, ended, name, is_wanted, read_on=read_on)

    parts = await asyncio.gather(*(recorded(follower) for _, follower in sorted(followers - unread)))
    rows = newest_first([*map(row_of, present), *(row for part in parts for row in part.rows)])
    return Found(rows, bool(unread & may_have_reruns) or any(part.may_lack_some for part in parts))


def _follows(run: Run, name: str, ended: datetime) -> bool:
    upstreams = run.spec.event.upstreams or ()
    return any(it.is_local_run and it.run == name and it.completion_time == ended for it in upstreams)
