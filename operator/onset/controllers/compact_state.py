"""Follows the pages of compact open failures: whose they are, how many they hold, and what may have closed some."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime

from onset.api import kinds
from onset.api.kinds import Record, Run, Trigger
from onset.api.resource import AnyResource
from onset.controllers import index
from onset.controllers.changes import changed, identity
from onset.controllers.trackers import OpenFailures
from onset.kube.cache import Cache
from onset.rules.runs import compact, failures, history
from onset.rules.runs.properties import identity_of, names_of, trigger_of

Home = tuple[str, str]
"""A namespace and a Pipeline."""
Owner = tuple[str, str]
"""The kind and the current name of a trigger."""


class CompactFailures:
    def __init__(self, cache: Cache, open_failures: OpenFailures) -> None:
        self._cache = cache
        self._open_failures = open_failures
        self._counted: dict[str, tuple[Home, int]] = {}
        """By the UID of a page."""
        self._unreviewed: dict[str, dict[str, AnyResource]] = {}
        """By namespace and UID, the pages and the ended Runs that haven't been compared with each other."""
        self._in_review: dict[str, dict[str, AnyResource]] = {}
        self.counts: Counter[Home] = Counter()
        self.next_try: dict[Home, datetime] = {}
        """For Pipelines that have too many open failures as Runs, none of which can move yet."""
        self.refused_until: dict[str, dict[Owner, datetime]] = {}
        """By namespace, the triggers whose review the API server has refused, and when to try again."""
        self._may_land_until: dict[str, dict[int, datetime]] = {}
        """By namespace and item key, until when an unanswered request may still create a page with that item."""
        cache.listen(self._on_change)

    def trigger_of(self, page: Record) -> Trigger | None:
        """As index.find_trigger_of does for a Run."""
        held, namespace = compact.failures_in(page), page.namespace
        if (kind := kinds.TRIGGERS.get(held.trigger_kind)) is None:
            return None
        renamed = self._cache.find(kind, namespace, index.formerly(kind.name, held.trigger))
        maker = next((trigger for trigger in renamed if held.trigger_id in (trigger.uid, identity_of(trigger))), None)
        return maker or index.find_trigger(self._cache, kind.name, namespace, held.trigger)

    def home_of(self, page: Record) -> str:
        trigger = self.trigger_of(page)
        return str(trigger.spec.pipeline) if trigger and trigger.readable else compact.failures_in(page).pipeline

    def owner_of(self, subject: Record | Run) -> Owner:
        resource: AnyResource = subject
        if resource.kind is kinds.RECORD:
            held, trigger = compact.failures_in(resource), self.trigger_of(resource)
            return held.trigger_kind, trigger.name if trigger else held.trigger
        origin, trigger = compact.origin_of(resource), index.find_trigger_of(self._cache, resource)
        return origin.kind, trigger.name if trigger else origin.trigger

    def pages_of(self, kind: str, namespace: str, name: str) -> list[Record]:
        """Under all the names that the trigger has had."""
        trigger = index.find_trigger(self._cache, kind, namespace, name)
        pages = self._pages_named(kind, namespace, names_of(trigger) if trigger else [name])
        return [page for page in pages if self.trigger_of(page) is trigger]

    def has_unreviewed(self, namespace: str) -> bool:
        return namespace in self._unreviewed

    def unreviewed_pages(self, namespace: str) -> list[Record]:
        subjects = self._in_review.get(namespace, {}) | self._unreviewed.get(namespace, {})
        return list(filter(compact.is_page, subjects.values()))

    def is_unreviewed(self, run: Run) -> bool:
        return any(run.uid in marks.get(run.namespace, ()) for marks in (self._unreviewed, self._in_review))

    def unreviewed_by_owner(self, namespace: str) -> dict[Owner, list[str]]:
        """The UIDs of what is unreviewed."""
        found: dict[Owner, list[str]] = {}
        for uid, subject in self._unreviewed.get(namespace, {}).items():
            found.setdefault(self.owner_of(subject), []).append(uid)
        return found

    @contextmanager
    def review(self, namespace: str, uids: Iterable[str]) -> Iterator[list[AnyResource]]:
        """Gives these unreviewed objects. They count as reviewed only if the block ends without an error."""
        waiting = self._unreviewed[namespace]
        taken = self._in_review[namespace] = {uid: waiting.pop(uid) for uid in uids}
        if not waiting:
            del self._unreviewed[namespace]
        try:
            yield list(taken.values())
        except BaseException:
            self._unreviewed[namespace] = taken | self._unreviewed.get(namespace, {})
            raise
        finally:
            del self._in_review[namespace]

    def note_unanswered(self, runs: Sequence[Run], now: datetime) -> None:
        """A request for a page with these Runs may still land."""
        namespace = runs[0].namespace
        earlier = {key: until for key, until in self._may_land_until.get(namespace, {}).items() if now < until}
        keys = (key for run in runs for key in failures.item_keys(run))
        self._may_land_until[namespace] = earlier | dict.fromkeys(keys, now + history.KEEP_AT_LEAST)

    def may_land_for(self, run: Run, now: datetime) -> bool:
        """Whether an unanswered request may still create a page that has an item of this Run."""
        until = self._may_land_until.get(run.namespace)
        return until is not None and any(now < until.get(key, now) for key in failures.item_keys(run))

    def counted_twice(self, home: Home) -> int:
        """How many of a Pipeline's open failures are in a new page, and still have their Runs."""
        if not (pages := self.unreviewed_pages(home[0])):
            return 0
        with_runs = {compact.key_of(run.name) for run in self._open_failures.runs_of(home)}
        return sum(key in with_runs for page in pages for key in compact.keys_in(compact.failures_in(page).names))

    def _pages_named(self, kind: str, namespace: str, names: Iterable[str]) -> list[Record]:
        terms = (index.of_trigger(kind, name) for name in dict.fromkeys(names))
        return [page for term in terms for page in self._cache.find(kinds.RECORD, namespace, term)]

    def _on_change(self, old: AnyResource | None, new: AnyResource | None) -> None:
        subject = new or old
        assert subject is not None
        namespace = subject.namespace
        if subject.kind is kinds.RECORD:
            self._count(subject, exists=new is not None and compact.is_page(new))
            if new and compact.is_page(new) and changed(old, new, lambda page: page.annotations):
                self._mark([new])
        elif not self._cache.count(kinds.RECORD, namespace, index.COMPACT):
            return
        elif subject.kind is kinds.RUN:
            if new and trigger_of(new) and failures.can_close_a_failure(new):
                self._mark([new])
        elif subject.kind.name in kinds.TRIGGERS and changed(old, new, _identity_and_requests):
            names = (name for trigger in (old, new) if trigger for name in names_of(trigger))
            pages = self._pages_named(subject.kind.name, namespace, names)
            self._mark(pages)
            for page in pages:
                self._count(page, exists=True)
        elif subject.kind is kinds.PIPELINE and compact.requests_on(new) - compact.requests_on(old):
            self._mark(self._cache.find(kinds.RECORD, namespace, index.COMPACT))

    def _mark(self, subjects: Iterable[AnyResource]) -> None:
        for subject in subjects:
            self._unreviewed.setdefault(subject.namespace, {})[subject.uid] = subject

    def _count(self, page: Record, *, exists: bool) -> None:
        if before := self._counted.pop(page.uid, None):
            self._add(before[0], -before[1])
        if exists:
            self._counted[page.uid] = ((page.namespace, self.home_of(page)), compact.failures_in(page).count)
            self._add(*self._counted[page.uid])

    def _add(self, home: Home, count: int) -> None:
        for counts in (self.counts, self._open_failures.counts):
            counts[home] += count
            if not counts[home]:
                del counts[home]


def _identity_and_requests(trigger: Trigger) -> object:
    return identity(trigger), compact.requests_on(trigger)
