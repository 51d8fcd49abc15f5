"""One Pipeline's Runs that have no Job, kept so that the gate looks at only a few of them in each pass.

The gate must look at a Run when it is near the head and a slot is free, and when it is up for review. A Run is up for
review after it has changed, after a change to something that it depends on, and at a time that the gate has asked for.
Of the Runs with one concurrency key only the first is in line, and only while the key is free.
"""

import heapq
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime

from onset.api import labels
from onset.api.kinds import Run
from onset.api.pipeline import ConcurrencyPolicy
from onset.api.reasons import Reason
from onset.rules.files.lockout import Download
from onset.rules.runs import gate
from onset.rules.runs.admission import RunState
from onset.rules.runs.keys import KeyLines
from onset.rules.runs.order import Place, always_queues, came_before, may_be_replaced, rank
from onset.rules.schedules.reserve import may_be_in_reserve
from onset.rules.sorted_set import SortedSet
from onset.rules.waits.marking import must_wait

# Few, so that a slot that comes free doesn't wait behind status writes.
REVIEWS_IN_A_PASS = 16
STARTS_IN_A_PASS = 64
# Each file of a Run is matched and described again, and other work must not wait long for that.
_FILES_IN_A_PASS = 1000


@dataclass(frozen=True)
class Turn:
    runs: list[Run]
    """In order."""
    head: frozenset[str]
    """The UIDs of those that are first in line for the free slots."""
    may_start: frozenset[str]
    """The head, and those that don't have to wait for their turn."""


class RunQueue:
    def __init__(self, is_taken: Callable[[str], bool] = lambda key: False) -> None:
        self._is_taken = is_taken
        self._runs: dict[str, Run] = {}
        self._places: dict[str, Place] = {}
        self._numbers = itertools.count()
        self._in_line = SortedSet[Place]()
        self._up_for_review = SortedSet[Place]()
        self._aside: set[str] = set()
        self._unjudged: set[str] = set()
        """The Runs that are in line only until the gate has looked at their conditions."""
        self._placed: set[str] = set()
        self._replaceable: set[str] = set()
        self._keys = KeyLines()
        self._keys_once_taken: set[str] = set()
        self._next_with_key: dict[str, str] = {}
        """For each key that is free, the Run that gets it."""
        self._review_times: dict[str, datetime] = {}
        self._timers: list[tuple[datetime, str]] = []
        self._stopped: dict[str, None] = {}
        self._fresh: set[str] = set()
        self._reserved: set[str] = set()
        self._latest_only: dict[str | None, set[str]] = {}
        self.lockouts: set[tuple[str, Download]] = set()
        """The rejected logins that may have set Runs aside. One can end with no change to any object."""
        self.refusal: tuple[str, RunState] | None = None
        """The UID of the Run whose Job was just refused, and its state, while the Runs behind it are being told."""
        self.last_refused: tuple[str, datetime] | None = None
        """The same Run and when to try again, until a Job has been created."""

    def __len__(self) -> int:
        return len(self._runs)

    def __iter__(self) -> Iterator[Run]:
        return iter(self._runs.values())

    def get(self, uid: str) -> Run | None:
        return self._runs.get(uid)

    @property
    def refused_until(self) -> datetime | None:
        """Until then the Pipeline asks for no slot in its Pool."""
        return self.last_refused[1] if self.last_refused and self.last_refused[0] in self._runs else None

    @property
    def reserved(self) -> list[Run]:
        """Those that were made ahead of their time, and that the gate has said nothing about yet."""
        return [self._runs[uid] for uid in self._reserved]

    def put(self, run: Run, key: str | None = None) -> None:
        if old := self._runs.get(run.uid):
            self._unmark(old)
        else:
            self._places[run.uid] = (*rank(run), next(self._numbers), run.uid)
        self._runs[run.uid] = run
        if old is None:
            self.set_key(run.uid, key)
        if run.spec.stop:
            self._stopped[run.uid] = None
        if not always_queues(run):
            self._fresh.add(run.uid)
        if run.status.reason == Reason.POOL_FULL:
            self._placed.add(run.uid)
        if may_be_replaced(run):
            self._replaceable.add(run.uid)
        if may_be_in_reserve(run):
            self._reserved.add(run.uid)
        if gate.is_latest_only(run):
            self._latest_only.setdefault(_schedule_id(run), set()).add(run.uid)
        # The gate's own word on why a Run waits gives it nothing new to decide.
        if not (old and _instructions(old) == _instructions(run) and run.status.phase):
            self.review([run.uid])

    def discard(self, uid: str) -> None:
        self.set_key(uid, None)
        if run := self._runs.pop(uid, None):
            self._unmark(run)
            self._aside.discard(uid)
            self._unjudged.discard(uid)
            place = self._places.pop(uid)
            self._in_line.discard(place)
            self._up_for_review.discard(place)
            self._review_times.pop(uid, None)

    def review(self, uids: Iterable[str]) -> None:
        for place in filter(None, map(self._places.get, uids)):
            run = self._runs[place[-1]]
            self.put_in_line(run.uid)
            self._up_for_review.add(place)
            if must_wait(run) and (run.status.wait_for is None or run.status.wait_for.missing):
                self._unjudged.add(run.uid)

    def review_all(self) -> None:
        self.review(self._runs)

    def rekey(self, key_of: Callable[[Run], str | None]) -> None:
        for uid, run in self._runs.items():
            self.set_key(uid, key_of(run))

    def set_key(self, uid: str, key: str | None) -> None:
        if (place := self._places.get(uid)) and key != (before := self._keys.key_of(uid)):
            self._keys.file(place, key)
            for each in filter(None, (before, key)):
                self.pass_key_on(each)
            self._line_up(place)

    def pass_key_on(self, key: str) -> None:
        """Call this when the key may have been taken or freed."""
        before, after = self._next_with_key.pop(key, None), None if self._is_taken(key) else self._keys.first(key)
        if after:
            self._next_with_key[key] = after
        if self._keys.first(key) is None:
            self._keys_once_taken.discard(key)
        elif after is None:
            self._keys_once_taken.add(key)
        if before != after:
            self.review(filter(None, (before, after)))

    def claim_key(self, uid: str) -> None:
        """Keeps the Run first for its key while the request for its Job is unanswered."""
        self._keys.claim(uid)
        if key := self._keys.key_of(uid):
            self.pass_key_on(key)

    def release_key(self, uid: str) -> None:
        self._keys.release(uid)
        if key := self._keys.key_of(uid):
            self.pass_key_on(key)

    def place_by_key(self, uid: str) -> tuple[str, int] | None:
        """The Run's key, and how many Runs are ahead of it there."""
        key = self._keys.key_of(uid)
        return (key, self._keys.ahead_of(self._places[uid])) if key else None

    def overtaken_by(self, uid: str) -> list[str]:
        """If the Run is next for a key that was never seen taken, the Runs that may have been first before it came."""
        run, key = self._runs[uid], self._keys.key_of(uid)
        if (
            key is None
            or self._next_with_key.get(key) != uid
            or key in self._keys_once_taken
            or self._keys.is_claimed(key)
        ):
            return []
        return [other for other in self._keys.members(key) if came_before(self._runs[other], run)]

    def is_in_line(self, uid: str) -> bool:
        key = self._keys.key_of(uid)
        return uid in self._runs and uid not in self._aside and (key is None or self._next_with_key.get(key) == uid)

    def next_in_line(self, besides: Collection[str]) -> Run | None:
        """None also if the gate has yet to see whether that Run's conditions are met."""
        uid = next((uid for *_, uid in self._in_line.sorted if uid not in besides), None)
        return None if uid is None or uid in self._unjudged else self._runs[uid]

    def keep_up_for_review(self, uids: Iterable[str]) -> None:
        """Unlike `review`, this leaves a Run that was set aside out of line."""
        for place in filter(None, map(self._places.get, uids)):
            self._up_for_review.add(place)

    def review_at(self, uid: str, time: datetime) -> None:
        if uid in self._runs and (uid not in self._review_times or time < self._review_times[uid]):
            self._review_times[uid] = time
            heapq.heappush(self._timers, (time, uid))

    def put_in_line(self, uid: str) -> None:
        if place := self._places.get(uid):
            self._aside.discard(uid)
            self._unjudged.discard(uid)
            self._line_up(place)

    def set_aside(self, uid: str, until: datetime) -> None:
        """The Run couldn't use a slot. It gets its place back when it is next up for review."""
        if place := self._places.get(uid):
            self._aside.add(uid)
            self._line_up(place)
            self.review_at(uid, until)

    @property
    def has_reviews(self) -> bool:
        return bool(self._up_for_review.sorted)

    def next_review(self, now: datetime) -> datetime | None:
        if self.has_reviews:
            return now
        while self._timers and self._review_times.get(self._timers[0][1]) != self._timers[0][0]:
            heapq.heappop(self._timers)
        return self._timers[0][0] if self._timers else None

    def take_turn(
        self, now: datetime, free: int, first: Iterable[str] = (), *, policy: ConcurrencyPolicy | None = None
    ) -> Turn:
        """The Runs to decide on now, which are then no longer up for review. Those in `first` may start out of turn."""
        while self._timers and self._timers[0][0] <= now:
            time, uid = heapq.heappop(self._timers)
            if self._review_times.get(uid) == time:
                del self._review_times[uid]
                self.review([uid])
        head = frozenset(self._first_few(self._in_line, min(max(free, 0), STARTS_IN_A_PASS)))
        may_start = head | {uid for uid in first if uid in self._runs}
        stopped = itertools.islice(self._stopped, REVIEWS_IN_A_PASS)
        uids = {*may_start, *stopped, *self._first_few(self._up_for_review, REVIEWS_IN_A_PASS)}
        if policy is ConcurrencyPolicy.REPLACE:  # There the newest Runs get the slots.
            may_start |= self._fresh
        self._add_rivals(uids, policy)
        for schedule in {_schedule_id(self._runs[uid]) for uid in uids} & self._latest_only.keys():
            uids |= self._latest_only[schedule]
        places = sorted(self._places[uid] for uid in uids)
        for place in places:
            self._up_for_review.discard(place)
        return Turn([self._runs[uid] for *_, uid in places], head, may_start)

    def with_rivals(self, runs: Iterable[Run], policy: ConcurrencyPolicy | None) -> list[Run]:
        """In order. For the Runs of a turn whose keys have become known since."""
        uids = {run.uid for run in runs if run.uid in self._runs}
        self._add_rivals(uids, policy)
        return [self._runs[uid] for uid in sorted(uids, key=self._places.__getitem__)]

    def _add_rivals(self, uids: set[str], policy: ConcurrencyPolicy | None) -> None:
        if policy is ConcurrencyPolicy.REPLACE:
            for key in {None, *map(self._keys.key_of, uids)}:
                uids.update(self._rivals_for(key))
        if policy in (ConcurrencyPolicy.SKIP, ConcurrencyPolicy.REPLACE) and (fresh := uids & self._fresh):
            # A new Run is judged against the first with its key. Without keys, it is those that lack only the Pool.
            uids.update(filter(None, map(self._first_with_key_of, fresh)) if self._keys else self._placed)

    def _rivals_for(self, key: str | None) -> list[str]:
        """The Runs with that key that have just arrived, and the first few that those may replace."""
        if key is None:
            return [uid for uid in self._fresh if self._keys.key_of(uid) is None]
        members = self._keys.members(key) if self._fresh else ()
        fresh = [uid for uid in members if uid in self._fresh]
        return fresh and fresh + [uid for uid in members if uid in self._replaceable][:REVIEWS_IN_A_PASS]

    def _first_with_key_of(self, uid: str) -> str | None:
        key = self._keys.key_of(uid)
        return self._keys.first(key) if key else None

    def _line_up(self, place: Place) -> None:
        (self._in_line.add if self.is_in_line(place[-1]) else self._in_line.discard)(place)

    def _first_few(self, places: SortedSet[Place], most: int) -> Iterator[str]:
        files = 0
        for *_, uid in places.sorted[:most]:
            yield uid
            if (files := files + len(self._runs[uid].spec.event.files or ())) >= _FILES_IN_A_PASS:
                return

    def _unmark(self, run: Run) -> None:
        self._stopped.pop(run.uid, None)
        self._fresh.discard(run.uid)
        self._placed.discard(run.uid)
        self._replaceable.discard(run.uid)
        self._reserved.discard(run.uid)
        siblings = self._latest_only.get(_schedule_id(run), set())
        siblings.discard(run.uid)
        if not siblings:
            self._latest_only.pop(_schedule_id(run), None)


def _instructions(run: Run) -> object:
    return run.generation, run.status.successor, must_wait(run)


def _schedule_id(run: Run) -> str | None:
    return run.annotations.get(labels.TRIGGER_UID)
