"""Why a successful Run's files must stay for now: other Runs and triggers may still need them."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property

from onset.api.after_success import FileVersion
from onset.api.kinds import Run
from onset.api.ledger import TriggerLedger
from onset.api.report import ReportSpec, SourceState
from onset.api.run import AfterSuccessState, Phase
from onset.api.sensor_config import Scope
from onset.rules.files.receiving import arrivals_of
from onset.rules.files.seen import number_of
from onset.rules.files.sensors import source_states, unacknowledged
from onset.rules.files.sources import cover_matcher_of, matchers_of
from onset.rules.files.traits import StoreTraits
from onset.rules.files.unmarked import may_await_marker
from onset.rules.files.visibility import is_under
from onset.rules.runs import failures
from onset.rules.runs.properties import end_of
from onset.rules.triggers.pages import PageIndex, paths_of
from onset.text import quoted

_TIME_TO_COME_BACK = timedelta(minutes=10)
_ROUNDING = timedelta(seconds=1)


@dataclass(frozen=True)
class Hold:
    message: str
    is_final: bool = False
    """The files will never be free."""
    wants_listing_from: datetime | None = None


@dataclass(frozen=True)
class Watcher:
    """A FileTrigger that looks at the Connection."""

    name: str
    ledger: TriggerLedger
    report: ReportSpec
    pages: PageIndex

    def sees_any(self, connection: str, paths: Collection[str]) -> bool:
        return any(_first_seen_by(scope, paths) for scope in self._scopes(connection).values())

    def hold(self, connection: str, paths: Collection[str], run: Run, *, is_its_own: bool) -> Hold | None:
        """`paths` are those of the Run's files that are to go."""
        states = source_states(self.ledger, self.report)
        files = list(run.spec.event.files or ()) if is_its_own else []
        own_sources = {file.source for file in files}
        for name, scope in self._scopes(connection).items():
            state, path = states.get(name) or SourceState(), _first_seen_by(scope, paths)
            if path is None or (name in own_sources and not scope.covers):
                continue
            # The Run's own source can have a further marker for these files, also one that came during the Run.
            since = (end_of(run) if name in own_sources else run.created) + _ROUNDING
            if self._has_stopped_looking(state, since):
                continue
            if hold := self._hold_until_listed(scope, state, path, paths, since):
                return hold
            if name not in own_sources and (hold := self._hold_for_a_marker(scope, state, paths)):
                return hold
        # A newer version of one of the Run's own files needs no hold, because the Job leaves it where it is.
        own = {(file.source, number_of(file.path)) for file in files}
        for path in paths:
            if self._waiting is None or not self._waiting.get(number_of(path), set()) <= own:
                return Hold(f"FileTrigger {self.name} has yet to make a Run for {quoted(path)}")
        return None

    def _has_stopped_looking(self, state: SourceState, since: datetime) -> bool:
        config = self.ledger.config
        assert config is not None
        has_ended = config.end is not None and state.closed_at == config.end
        will_ignore_it = config.existing_before is not None and since <= config.existing_before
        return has_ended or will_ignore_it or self._is_gone(since)

    def _hold_until_listed(
        self, scope: Scope, state: SourceState, path: str, paths: Collection[str], since: datetime
    ) -> Hold | None:
        if state.complete_through is None or state.complete_through < since:
            message = f"FileTrigger {self.name} looks for {quoted(path)}, and has yet to show that it is done with it"
            return Hold(message, wants_listing_from=since)
        never_read = tuple(state.unlisted)
        unread = (each for each in paths if is_under(each, state.unreadable or ()) or each.startswith(never_read))
        if hidden := _first_seen_by(scope, unread):
            return Hold(f"FileTrigger {self.name} looks for {quoted(hidden)}, and can't read its directory")
        return None

    def _hold_for_a_marker(self, scope: Scope, state: SourceState, paths: Collection[str]) -> Hold | None:
        coverable = cover_matcher_of(scope)
        if coverable and (
            path := next(
                (each for each in paths if coverable.matches(each) and may_await_marker(state.summary, each)), None
            )
        ):
            return Hold(f"FileTrigger {self.name} waits for a marker that may cover {quoted(path)}")
        return None

    def _is_gone(self, since: datetime) -> bool:
        """A deleted trigger may be about to be applied again, but it can't hold new files for a whole week."""
        return self.ledger.deleted_at is not None and self.ledger.deleted_at + _TIME_TO_COME_BACK < since

    def _scopes(self, connection: str) -> dict[str, Scope]:
        sources = self.ledger.config.sources if self.ledger.config else {}
        return {name: source.scope for name, source in sources.items() if source.scope.connection == connection}

    @cached_property
    def _waiting(self) -> dict[int, set[tuple[str, int]]] | None:
        """By the key of each file that no Run has had, the source and the key of its arrival, which may be a marker.

        None while the pages haven't been read.
        """
        if (paged := self.pages.slots_in(self.ledger)) is None:
            return None
        reported = (arrival for batch in unacknowledged(self.ledger, self.report) for arrival in arrivals_of(batch))
        dispatched = (arrival for dispatch in self.ledger.outbox for arrival in dispatch.arrivals)
        inline = [
            (each.source, tuple(map(number_of, paths_of(each))))
            for each in (*reported, *self.ledger.waiting, *dispatched)
        ]
        found: dict[int, set[tuple[str, int]]] = {}
        for source, keys in (*inline, *((slot.source, slot.file_keys) for slot in paged)):
            for key in keys:
                found.setdefault(key, set()).add((source, keys[0]))
        return found


def _first_seen_by(scope: Scope, paths: Iterable[str]) -> str | None:
    matchers = matchers_of(scope)
    return next((path for path in paths if any(matcher.matches(path) for matcher in matchers)), None)


def hold_by_runs(
    files: Sequence[FileVersion], others: Iterable[Run], connection: str, store: StoreTraits
) -> Hold | None:
    """`others` are unfinished Runs and open failures. A failure needs only the version that it was for."""
    versions = {file.path: file.version for file in files}
    for run in others:
        grants = run.status.grants or {}
        for file in failures.unfinished_part(run).files or ():
            grant = grants.get(file.source)
            is_here = grant.connection == connection if grant else file.url in (None, store.url_of(file.path))
            if file.path not in versions or not is_here:
                continue
            if not run.status.finished:
                return Hold(f"Run {run.name} also has {quoted(file.path)}, and hasn't ended")
            if failures.is_open(run) and file.version in (None, versions[file.path]):
                return Hold(f"Run {run.name} has failed, and a rerun needs {quoted(file.path)}")
    return None


def hold_by_parts(run: Run, parts: Sequence[Run]) -> Hold | None:
    """`parts` are all the Runs for parts of its set."""
    part = run.spec.event.part
    by_number: dict[int, list[Run]] = {}
    for each in parts:
        if each.spec.event.part:
            by_number.setdefault(each.spec.event.part.number, []).append(each)
    for number in range(1, part.of + 1) if part and part.set else ():
        runs = by_number.get(number, [])
        if any(each.status.phase is Phase.SUCCEEDED for each in runs):
            continue
        if runs and all(each.status.finished and not failures.is_unsettled(each) for each in runs):
            return Hold(f"Part {number} of its set has ended without success, so the set stays", is_final=True)
        return Hold(f"Part {number} of its set hasn't succeeded yet")
    return None


def shared_markers(run: Run, parts: Sequence[Run], connection: str) -> set[str]:
    """The markers of the other parts whose files are still there. The last part to be dealt with takes the marker."""

    def is_done(part: Run) -> bool:
        status = (part.status.after_success or {}).get(connection)
        return status is None or status.state is AfterSuccessState.DONE

    others = (part for part in parts if part.uid != run.uid and not is_done(part))
    return {file.path for part in others for file in part.spec.event.files or () if file.marker}
