"""How many of a Pipeline's slots are taken."""

from collections import Counter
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


class Slots:
    """A slot is held from when a Job is created until its pods have ended and its Run says so."""

    def __init__(self) -> None:
        self._started: dict[str, tuple[Run, Job | None]] = {}
        self._slot_of: dict[str, str] = {}
        """By the UID of a Run, a Job or a pod, the slot that it holds. A slot goes by the UID of its Job."""
        self._holders: Counter[str] = Counter()

    def __bool__(self) -> bool:
        return bool(self._slot_of)

    @property
    def active(self) -> int:
        """How many unfinished Runs have had a Job."""
        return len(self._started)

    @property
    def started(self) -> list[Run]:
        return [run for run, _ in self._started.values()]

    def note_started(self, run: Run, job: Job | None) -> None:
        """For an unfinished Run that got a Job. Even if that has ended, the Run may yet be redelivered."""
        self._hold(run.uid, (job or run).uid)
        self._started[run.uid] = (run, job)

    def note_job(self, job: Job) -> None:
        self._hold(job.uid, None if job.status.ending else job.uid)

    def note_pod(self, pod: Pod) -> None:
        self._hold(pod.uid, pod.owner.uid if pod.owner and not pod.status.ended else None)

    def forget(self, uid: str) -> None:
        self._started.pop(uid, None)
        self._hold(uid, None)

    def occupancy(self, *, replaces: bool) -> Occupancy:
        started = self._started.values() if replaces else ()
        replaceable = [run for run, job in started if job and not (is_ending(job) or job.deleted or run.deleted)]
        return Occupancy(replaceable, others=len(self._holders) - len(replaceable))

    def _hold(self, uid: str, slot: str | None) -> None:
        if before := self._slot_of.pop(uid, None):
            self._holders[before] -= 1
            if not self._holders[before]:
                del self._holders[before]
        if slot:
            self._slot_of[uid] = slot
            self._holders[slot] += 1
