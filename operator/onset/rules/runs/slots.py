"""How many of a Pipeline's slots are taken."""

from collections.abc import Sequence
from dataclasses import dataclass

from onset.api.kinds import Job, Pod, Run
from onset.rules.runs.outcome import is_ending


@dataclass(frozen=True)
class Occupancy:
    replaceable: Sequence[Run] = ()
    """Under Replace, the Runs whose Jobs are active and haven't been told to end."""
    others: int = 0
    """The other slots that are taken."""

    @property
    def total(self) -> int:
        return len(self.replaceable) + self.others


def occupancy(
    started: Sequence[tuple[Run, Job | None]], jobs: Sequence[Job], pods: Sequence[Pod], *, replaces: bool
) -> Occupancy:
    """A slot is held from when a Job is created until its pods have ended and its Run says so.

    `started` has the unfinished Runs that got a Job. `jobs` and `pods` are all that haven't ended.
    """
    holders = {job.uid for job in jobs} | {pod.owner.uid for pod in pods if pod.owner}
    # A Run whose Job has ended may yet be redelivered.
    holders.update((job or run).uid for run, job in started)
    if not replaces:
        return Occupancy(others=len(holders))
    replaceable = [run for run, job in started if job and not (is_ending(job) or job.deleted or run.deleted)]
    return Occupancy(replaceable, others=len(holders) - len(replaceable))
