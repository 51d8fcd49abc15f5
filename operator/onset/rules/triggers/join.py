"""Which waiting arrivals belong together in a Run. Files and upstream Runs share this."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import TypeVar

from onset.api.ledger import Arrival
from onset.api.requests import SetAction, SetRequest

Key = tuple[str, ...]
Backlogged = Mapping[Key, frozenset[str]]
"""By key, the sources that have more arrivals than one step can take."""
K = TypeVar("K", bound=Hashable)


@dataclass(frozen=True)
class Ready:
    """One Run's worth."""

    handed: list[Arrival]
    removed: list[Arrival]
    """What leaves the waiting list once the set is dispatched."""
    kept: list[Arrival] = field(default_factory=list)
    """What comes back to it, to be reused."""
    outdated: list[Arrival] = field(default_factory=list)
    """Those of `removed` that no Run gets, because a newer version of the same file is in the set."""


@dataclass(frozen=True)
class Wait:
    """What a complete set waits for, because more of it may be on the way."""

    key: Mapping[str, str]
    settling: list[str] = field(default_factory=list)
    """The sources where files of the set are settling."""
    listings: dict[str, int] = field(default_factory=dict)
    """The sources to list again, each with the sequence number that the listing must have seen."""


@dataclass
class Grouping:
    ready: list[Ready] = field(default_factory=list)
    waits: list[Wait] = field(default_factory=list)
    expired: list[Arrival] = field(default_factory=list)
    spent: list[Arrival] = field(default_factory=list)
    """Reused arrivals that no longer count."""
    dismissed: list[Arrival] = field(default_factory=list)
    next_expiry: datetime | None = None


@dataclass(frozen=True)
class JoinRules:
    sources: Sequence[str]
    key_of: Callable[[Arrival], Key | None] = lambda _: ()
    within: timedelta | None = None
    reuse: frozenset[str] = frozenset()
    backlogged: Callable[[Key], Set[str]] = lambda _: frozenset()
    """The sources that have further arrivals for a key. The others' newest are kept to be joined with those."""
    wait_for: Callable[[Key, Sequence[Arrival], datetime], Wait] = lambda *_: Wait({})
    """Given a set, and when it became complete."""
    requested: Callable[[Key, datetime, bool], SetRequest | None] = lambda *_: None
    """What a user has asked for a set, given when it began and whether it is complete."""

    def reuses(self, source: str, key: Key) -> bool:
        return source in self.reuse or bool(self.backlogged(key) - {source})


def age(arrival: Arrival) -> tuple[datetime, datetime]:
    """Orders the arrivals of one source, newest last."""
    return (arrival.file and arrival.file.modified) or arrival.noticed, arrival.noticed


def singly(waiting: Sequence[Arrival]) -> Grouping:
    return _grouped_by(waiting, id)


def by_poll(waiting: Sequence[Arrival]) -> Grouping:
    return _grouped_by(waiting, lambda arrival: (arrival.source, arrival.file and arrival.file.revision))


def _grouped_by(waiting: Sequence[Arrival], key_of: Callable[[Arrival], Hashable]) -> Grouping:
    sets = partition((each for each in waiting if not each.reused), key_of).values()
    return Grouping(ready=[Ready(each, each) for each in sets], spent=[each for each in waiting if each.reused])


def join(waiting: Sequence[Arrival], rules: JoinRules, now: datetime) -> Grouping:
    """An arrival with no key can meet nothing. It goes alone, into a Run that fails and says so."""
    grouping = Grouping()
    for key, group in partition(sorted(waiting, key=lambda each: each.noticed), rules.key_of).items():
        if key is None:
            alone = singly(group)
            grouping.ready += alone.ready
            grouping.spent += alone.spent
            continue
        # Judged as of the moment that it became complete, so that an outage or a queue expires nothing.
        lasting = _lasting(group, rules)
        completed = _completion(group, rules)
        stale = {id(each) for each in group if _expired(each, rules, completed or now)} - lasting
        alive = [each for each in group if id(each) not in stale]
        grouping.expired += [each for each in group if id(each) in stale]
        fresh = [each for each in alive if not each.reused]
        request = rules.requested(key, fresh[0].noticed, completed is not None) if fresh else None
        if request and request.action is SetAction.RELEASE:
            grouping.ready.append(_hand_over(key, alive, rules))
            continue
        if request:
            grouping.dismissed += [each for each in fresh if each.noticed <= request.time]
            continue
        if completed:
            wait = rules.wait_for(key, alive, completed)
            if wait.settling or wait.listings:
                grouping.waits.append(wait)
            else:
                grouping.ready.append(_hand_over(key, alive, rules))
            continue
        spent = [each for each in alive if each.reused and not rules.reuses(each.source, key)]
        # The rest of a backlog may be settling, as it does again after a sensor restart. It still needs these.
        if spent and not rules.wait_for(key, alive, now).settling:
            grouping.spent += spent
        if rules.within and (mortal := [each for each in alive if not each.reused and id(each) not in lasting]):
            expiry = mortal[0].noticed + rules.within + timedelta(milliseconds=1)
            grouping.next_expiry = min(expiry, grouping.next_expiry or expiry)
    return grouping


def _expired(arrival: Arrival, rules: JoinRules, at: datetime) -> bool:
    return rules.within is not None and not arrival.reused and at - arrival.noticed > rules.within


def _lasting(group: Sequence[Arrival], rules: JoinRules) -> set[int]:
    """The ids of the successors of files that are being reused. If one expired, the outdated file would count again."""
    in_use = {each.source for each in group if each.reused} & rules.reuse
    return {
        id(max((each for each in group if each.source == source), key=lambda each: (not each.reused, age(each))))
        for source in in_use
    }


def _completion(group: Sequence[Arrival], rules: JoinRules) -> datetime | None:
    """When every source first had something at once, with something among it that no Run has had."""
    reusable = {each.source for each in group if each.reused}
    newest: dict[str, Arrival] = {}
    for arrival in group:
        if not arrival.reused:
            newest[arrival.source] = arrival
            present = reusable | {
                source for source, each in newest.items() if not _expired(each, rules, arrival.noticed)
            }
            if present.issuperset(rules.sources):
                return arrival.noticed
    return None


def _hand_over(key: Key, alive: list[Arrival], rules: JoinRules) -> Ready:
    ready = Ready([], alive)
    for source, arrivals in partition(alive, lambda each: each.source).items():
        current, outdated = newest_versions([each for each in arrivals if not each.reused])
        handed = current or [max(arrivals, key=age)]
        ready.handed.extend(handed)
        ready.outdated.extend(outdated)
        if rules.reuses(source, key):
            ready.kept.append(handed[-1].but(reused=True))
    return ready


def newest_versions(arrivals: Sequence[Arrival]) -> tuple[list[Arrival], list[Arrival]]:
    """And the outdated ones, which no longer exist and would fail the whole set's download."""
    current = {(each.source, each.file.path) if each.file else id(each): each for each in arrivals}
    chosen = set(map(id, current.values()))
    return sorted(current.values(), key=age), [each for each in arrivals if id(each) not in chosen]


def partition(arrivals: Iterable[Arrival], key_of: Callable[[Arrival], K]) -> dict[K, list[Arrival]]:
    groups: dict[K, list[Arrival]] = {}
    for arrival in arrivals:
        groups.setdefault(key_of(arrival), []).append(arrival)
    return groups
