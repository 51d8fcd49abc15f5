"""`concurrencyKey`: Runs that agree on some parameters go one at a time."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from onset.api.kinds import Pipeline, Run
from onset.api.pipeline import PipelineSpec
from onset.rules import names
from onset.rules.runs.order import Place
from onset.rules.runs.parameters import values_for
from onset.rules.schedules.reserve import may_be_in_reserve
from onset.rules.sorted_set import SortedSet


def key_of(values: Mapping[str, str], pipeline: PipelineSpec) -> str | None:
    """A digest of the key's names and values. None if the Pipeline has no key, or a value is lacking."""
    key = {name: values.get(name) for name in pipeline.concurrency_key}
    return names.digest(key, length=20) if key and None not in key.values() else None


def evident_key(run: Run, pipeline: Pipeline | None) -> str | None:
    """The key of a waiting Run, if its spec has all of it. Otherwise only the gate can work it out."""
    if pipeline is None or not pipeline.readable or may_be_in_reserve(run):
        return None
    return key_of(run.spec.parameters, pipeline.spec)


def key_in_use(run: Run, pipeline: Pipeline | None) -> str | None:
    """The key of a Run that has a Job. The Pipeline may have had another `concurrencyKey` when it started."""
    if pipeline is None or not pipeline.readable or not pipeline.spec.concurrency_key:
        return None
    return key_of(values_for(pipeline.spec, run.status.parameters or run.spec.parameters), pipeline.spec)


@dataclass(frozen=True)
class KeyTurn:
    """Where a waiting Run stands among the Runs with its key."""

    key: str
    ahead: int = 0
    """How many waiting Runs come before it."""
    is_taken: bool = False
    """Whether a Run, a Job or a pod holds the key."""
    replaceable: Sequence[Run] = ()
    in_doubt_until: datetime | None = None
    """Set if a late request may create the Job of another Run with the key, which has ended or been overtaken."""

    @property
    def has_come(self) -> bool:
        return not (self.ahead or self.is_taken)


class KeyLines:
    """For each key, the Runs that wait with it."""

    def __init__(self) -> None:
        self._keys: dict[str, str] = {}
        self._lines: dict[str, SortedSet[Place]] = {}
        self._claims: dict[str, str] = {}
        """By key, the Run whose Job has been asked for. Nothing may overtake it, because that Job may yet appear."""

    def __len__(self) -> int:
        return len(self._lines)

    def key_of(self, uid: str) -> str | None:
        return self._keys.get(uid)

    def file(self, place: Place, key: str | None) -> None:
        """None takes the Run out."""
        uid = place[-1]
        self.release(uid)
        if before := self._keys.pop(uid, None):
            self._lines[before].discard(place)
            if not self._lines[before].sorted:
                del self._lines[before]
        if key:
            self._keys[uid] = key
            self._lines.setdefault(key, SortedSet()).add(place)

    def claim(self, uid: str) -> None:
        if key := self._keys.get(uid):
            self._claims[key] = uid

    def release(self, uid: str) -> None:
        if self._claims.get(key := self._keys.get(uid, "")) == uid:
            del self._claims[key]

    def is_claimed(self, key: str) -> bool:
        return key in self._claims

    def members(self, key: str) -> list[str]:
        return [place[-1] for place in self._lines[key].sorted]

    def first(self, key: str) -> str | None:
        return self._claims.get(key) or (self._lines[key].sorted[0][-1] if key in self._lines else None)

    def ahead_of(self, place: Place) -> int:
        key = self._keys[place[-1]]
        return 0 if self.first(key) == place[-1] else max(bisect_left(self._lines[key].sorted, place), 1)
