"""Runs in order of time. Thousands may be kept, and a pass needs only the oldest or the newest few."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from datetime import datetime

from onset.api import kinds, labels
from onset.api.kinds import Run
from onset.api.resource import AnyResource
from onset.api.run import Phase
from onset.controllers import index
from onset.kube.cache import Cache
from onset.rules.runs import failures, history
from onset.rules.runs.properties import event_time
from onset.rules.sorted_set import SortedSet
from onset.rules.triggers.wanted_runs import digest_of
from onset.rules.upstreams.upstream_arrivals import pipelines_of

Place = tuple[datetime, datetime, str]
"""The time by which a Run is sorted, when it was created, and its name."""


def events_of(kind: str, name: str) -> str:
    """The Runs that a Schedule made by itself, by their event's time."""
    return f"events/{kind}/{name}"


def skips_of(kind: str, name: str) -> str:
    """Of those, the Skipped ones, by the same time."""
    return f"skips/{kind}/{name}"


def successes_of(kind: str, name: str) -> str:
    """This timeline and the next ones go by when a Run ended."""
    return f"successes/{kind}/{name}"


def announced_in(pipeline: str) -> str:
    """The announced Runs that count for it."""
    return f"announced/{pipeline}"


def history_of(pipeline: str, phase: str) -> str:
    """The Runs that count towards one number in its `history`."""
    return f"history/{pipeline}/{phase}"


def removable_in(pipeline: str, phase: str) -> str:
    """Of those, the ones that `history` can take something from. A Run that outlasts it loses only its Jobs."""
    return f"removable/{pipeline}/{phase}"


def outlasts_history(cache: Cache, run: Run) -> bool:
    """Whether it is an open failure, or a downstream Run may still have to read its values."""
    return failures.is_unsettled(run) or bool(cache.count(kinds.RUN, run.namespace, index.reads_from(run.name)))


class Timelines:
    """Don't keep one of its iterators across an `await`."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._lines: dict[tuple[str, str], SortedSet[Place]] = {}
        self._entries: dict[str, list[tuple[str, Place]]] = {}
        """By the UID of a Run."""
        self._compared: dict[tuple[str, str], tuple[str, ...]] = {}
        """For a timeline of successes, the parameters by whose values it is also split."""
        cache.listen(self._on_change)

    def places(self, namespace: str, term: str) -> list[Place]:
        line = self._lines.get((namespace, term))
        return line.sorted if line else []

    def oldest_first(self, namespace: str, term: str, after: Place | None = None) -> Iterator[Run]:
        places = self.places(namespace, term)
        start = bisect_right(places, after) if after else 0
        return self._runs_at(namespace, map(places.__getitem__, range(start, len(places))))

    def newest_first(self, namespace: str, term: str) -> Iterator[Run]:
        return self._runs_at(namespace, reversed(self.places(namespace, term)))

    def between(self, namespace: str, term: str, after: datetime, through: datetime) -> Iterator[Run]:
        places = self.places(namespace, term)
        start, end = (bisect_right(places, time, key=lambda place: place[0]) for time in (after, through))
        return self._runs_at(namespace, places[start:end])

    def successes_with(
        self, namespace: str, kind: str, name: str, *, compared: tuple[str, ...], digest: str
    ) -> Iterator[Run]:
        """A trigger's successes whose `compared` parameters have this digest, newest first.

        Only the first call for these parameters reads all of its successes.
        """
        term = successes_of(kind, name)
        if (namespace, term) in self._lines and self._compared.get((namespace, term)) != compared:
            self._compared[namespace, term] = compared
            for run in list(self.oldest_first(namespace, term)):
                self._file(run, list(self._entries_of(run)))
        return self.newest_first(namespace, f"{term}/{digest}")

    def _runs_at(self, namespace: str, places: Iterable[Place]) -> Iterator[Run]:
        return filter(None, (self._cache.get(kinds.RUN, namespace, name) for _, _, name in places))

    def _on_change(self, old: AnyResource | None, new: AnyResource | None) -> None:
        subject = new or old
        assert subject is not None
        if subject.kind is kinds.RUN:
            self._file(subject, list(self._entries_of(subject)) if new else [])
            self._file_again(subject.namespace, index.read_by(old) ^ index.read_by(new))
        elif subject.kind is kinds.JOB:
            self._file_again(subject.namespace, {each.owner.name for each in (old, new) if each and each.owner})

    def _file_again(self, namespace: str, names: set[str]) -> None:
        for name in names:
            if (run := self._cache.get(kinds.RUN, namespace, name)) and run.status.finished:
                self._file(run, list(self._entries_of(run)))

    def _entries_of(self, run: Run) -> Iterator[tuple[str, Place]]:
        if not run.readable:
            return
        cause, end = run.spec.event.trigger, history.end_order(run)
        if cause and cause.kind == kinds.SCHEDULE.name and labels.TRIGGER_UID in run.annotations:
            for term in (events_of, skips_of) if run.status.phase is Phase.SKIPPED else (events_of,):
                yield term(cause.kind, cause.name), (event_time(run), run.created, run.name)
        if cause and history.counts_as_success(run):
            successes = successes_of(cause.kind, cause.name)
            yield successes, end
            if compared := self._compared.get((run.namespace, successes)):
                yield f"{successes}/{digest_of(run, compared)}", end
        if run.status.finished and run.status.announced:
            yield from ((announced_in(pipeline), end) for pipeline in pipelines_of(run))
        if run.status.finished and history.is_prunable(run):
            where = (run.spec.pipeline, str(run.status.phase))
            yield history_of(*where), end
            has_job = self._cache.count(kinds.JOB, run.namespace, index.ended_jobs_of(run.uid))
            if has_job or not outlasts_history(self._cache, run):
                yield removable_in(*where), end

    def _file(self, run: Run, entries: list[tuple[str, Place]]) -> None:
        before = self._entries.pop(run.uid, [])
        for term, place in set(before).difference(entries):
            line = self._lines[run.namespace, term]
            line.discard(place)
            if not line.sorted:
                del self._lines[run.namespace, term]
                self._compared.pop((run.namespace, term), None)
        for term, place in set(entries).difference(before):
            self._lines.setdefault((run.namespace, term), SortedSet()).add(place)
        if entries:
            self._entries[run.uid] = entries
