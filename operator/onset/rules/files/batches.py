"""When a batch ends: once it is full, has waited long enough, or has been seen to be quiet."""

import heapq
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from onset.api import limits
from onset.api.filetrigger import BatchPolicy, BatchStatus
from onset.api.ledger import Arrival
from onset.api.report import SourceState
from onset.rules.files.handover import Listings, settling_since
from onset.rules.triggers.join import Key, Ready, newest_versions
from onset.rules.triggers.pages import Slot

_SHOWN = 50
# Times are stored in whole seconds, so an arrival may be this much later than it says.
_ROUNDING = timedelta(seconds=1)


@dataclass(frozen=True)
class Batches:
    policy: BatchPolicy
    listings: Listings

    def is_over(self, key: Key, noticed: Sequence[datetime], now: datetime) -> bool:
        if len(noticed) >= self.policy.max_files or now >= min(noticed) + self.policy.longest_wait:
            return True
        return self._is_listed_since(self._quiet_at(noticed)) and not self._has_more_coming(key, now)

    def ready(
        self, key: Key, arrivals: Sequence[Arrival], now: datetime, *, must_end: bool, has_more: bool
    ) -> list[Ready]:
        """The batches that have ended. `arrivals` are oldest first, and `has_more` says that further ones wait."""
        size = self.policy.max_files
        batches = [list(arrivals[start : start + size]) for start in range(0, len(arrivals), size)]
        last = [arrival.noticed for arrival in batches[-1]]
        # Where long paths don't fit in one step, a batch ends early.
        is_full = len(last) == size or (has_more and len(batches) == 1)
        has_ended = is_full or (not has_more and (must_end or self.is_over(key, last, now)))
        ready = []
        for batch in batches if has_ended else batches[:-1]:
            handed, outdated = newest_versions(batch)
            ready.append(Ready(handed, batch, outdated=outdated))
        return ready

    def next_listing(self, sets: Mapping[Key, Sequence[Slot]]) -> datetime | None:
        """When a listing could first show that one of these batches is quiet."""
        times = {self._quiet_at([slot.noticed for slot in slots]) for slots in sets.values()}
        return min((time for time in times if not self._is_listed_since(time)), default=None)

    def next_deadline(self, sets: Mapping[Key, Sequence[Slot]], now: datetime) -> datetime | None:
        deadlines = (min(slot.noticed for slot in slots) + self.policy.longest_wait for slots in sets.values())
        return min((deadline for deadline in deadlines if deadline > now), default=None)

    def statuses(self, sets: Mapping[Key, Sequence[Slot]]) -> list[BatchStatus]:
        oldest = heapq.nsmallest(_SHOWN, ((min(slot.noticed for slot in slots), key) for key, slots in sets.items()))
        return [
            BatchStatus(
                key={name: text[: limits.KEY_IN_A_STATUS] for name, text in zip(self.policy.key, key, strict=True)}
                or None,
                files=len(sets[key]),
                since=since,
            )
            for since, key in oldest
        ]

    def _quiet_at(self, noticed: Sequence[datetime]) -> datetime:
        return max(noticed) + self.policy.quiet + _ROUNDING

    def _is_listed_since(self, time: datetime) -> bool:
        return all(state.listed_at and state.listed_at >= time for state in self._open_sources().values())

    def _has_more_coming(self, key: Key, now: datetime) -> bool:
        values = dict(zip(self.policy.key, key, strict=True))
        return bool(self.listings.full) or any(
            state.unreadable or state.summary.held_back or settling_since(state.summary, values, now)
            for state in self._open_sources().values()
        )

    def _open_sources(self) -> dict[str, SourceState]:
        """Without those that have had their last listing after the trigger's `end`."""
        config = self.listings.config
        states = {name: self.listings.states.get(name) or SourceState() for name in (config.sources if config else ())}
        return {
            name: state
            for name, state in states.items()
            if not (config and config.end and state.closed_at == config.end)
        }
