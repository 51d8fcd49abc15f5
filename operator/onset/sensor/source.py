"""One source in a sensor: what it has seen, and writing what a listing found to its Report."""

import asyncio
import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

from onset.api import kinds
from onset.api.kinds import Report
from onset.api.reasons import Reason
from onset.api.report import (
    Batch,
    ListedFile,
    ListingSummary,
    ReportSpec,
    SettlingKey,
    SourceError,
    SourceState,
)
from onset.kube.cache import Cache
from onset.kube.client import Client
from onset.kube.transport import ApiError
from onset.rules.files import first_listing, handover, polling, reporting
from onset.rules.files.completeness import Completeness
from onset.rules.files.diff import DiffResult, KnownChunks, ListingDiff, chunks_without
from onset.rules.files.entry import past_limits
from onset.rules.files.markers import MarkerSets, PendingMarker
from onset.rules.files.seen import Seen
from onset.rules.files.sensors import PolledSource, sequence_of
from onset.rules.files.sources import cover_matcher_of, matcher_of, matchers_of
from onset.rules.files.table import Table
from onset.rules.files.time_shifts import ShiftDetector
from onset.rules.files.unmarked import with_unmarked
from onset.rules.files.visibility import Visibility, last_visibility, visibility_of
from onset.sensor.seen_pages import Outdated, add_page, load_seen
from onset.sensor.store_login import InThread
from onset.stores import Gap, GapKind, StoreError
from onset.text import plural, quoted

log = logging.getLogger(__name__)


@dataclass
class _UnderWay:
    """A poll. Hints go on meanwhile, and their writes don't outdate it: it leaves their files out."""

    polled: PolledSource
    """With the Report as the last of those hints has left it."""
    began: datetime
    sequence: int
    is_retry: bool
    seen: Seen | None = None
    """What its thread is reading."""
    overtaken: set[int] = field(default_factory=set)


class Source:
    def __init__(self, polled: PolledSource, client: Client, cache: Cache, in_thread: InThread) -> None:
        self.polled = polled
        """The newest known. A poll works from the one that it began with."""
        self.lock = asyncio.Lock()
        """Hold it to begin a poll, to report one, and from before a group of look-ups until that is reported."""
        self._client = client
        self._cache = cache
        self._in_thread = in_thread
        self._seen: Seen | None = None
        self._seen_for: tuple[int, int] | None = None
        self._known_chunks: KnownChunks = {}
        self._changed_by_hints: set[int] = set()
        self._poll: _UnderWay | None = None
        self._settling: polling.Settling = {}
        self._first_seen: dict[str, datetime] | None = None
        """Of the settling files, by path. None until the first listing."""
        self._last_listing: datetime | None = None
        self._completeness = Completeness()
        self._pending_markers: tuple[int, list[PendingMarker]] = (0, [])
        """With the epoch that they are for."""
        self.settles_at: datetime | None = None

    @property
    def newest(self) -> PolledSource:
        """With our own last write, which the loop may not have passed on yet."""
        report = self._current_report(self.polled)
        return replace(self.polled, report=report) if report else self.polled

    @property
    def has_lost_a_listing(self) -> bool:
        """Then hints wait for the next one, so that they can't be what keeps outdating it."""
        return self._poll is not None and self._poll.is_retry

    async def seen_by(self, polled: PolledSource) -> Seen:
        """Raises StoreError if it can't be read."""
        state = polled.state
        if self._seen is None or self._seen_for != (state.revision, polled.source_config.epoch):
            self._seen, self._known_chunks, self._last_listing = None, {}, None
            self._seen = await load_seen(self._client, self._in_thread, polled, state)
            self._seen_for = (state.revision, polled.source_config.epoch)
        return self._seen

    async def begin(self, polled: PolledSource, now: datetime) -> ListingDiff:
        """Raises StoreError if what the source has seen can't be read."""
        state, sequence = polled.state, sequence_of(polled.trigger, polled.report.spec)
        poll = self._poll = _UnderWay(polled, now, sequence, is_retry=self._poll is not None)
        known = poll.seen = await self.seen_by(polled)
        if self._changed_by_hints:
            self._known_chunks = await self._in_thread(chunks_without, self._known_chunks, self._changed_by_hints)
            self._changed_by_hints = set()
        records = {polled.source: known.values}
        for name, relative in first_listing.relatives_of(polled).items():
            records[name] = (await load_seen(self._client, self._in_thread, polled, relative)).values
        last_listing = self._last_listing or state.changed_at
        return ListingDiff(
            known,
            matcher_of(polled.scope),
            self._known_chunks,
            first_listing.policy_for(polled, records),
            polled.config.end,
            last_visibility(state),
            shifts=ShiftDetector(last_listing, state.time_shift, None if self._last_listing else now)
            if last_listing
            else None,
            expects_copies=first_listing.expects_copies(state, now),
            marker_sets=self._marker_sets(polled),
        )

    def _marker_sets(self, polled: PolledSource) -> MarkerSets | None:
        if cover_matcher_of(polled.scope) is None:
            return None
        (epoch, pending), request = self._pending_markers, polled.marker_request
        return MarkerSets(
            polled.scope, pending if epoch == polled.source_config.epoch else (), request.path if request else None
        )

    async def report_hints(
        self, polled: PolledSource, state: SourceState, accepted: polling.AcceptedFiles, now: datetime
    ) -> None:
        assert self._seen is not None
        poll, keys = self._poll, set(accepted.changes)
        self._changed_by_hints.update(key for key in keys if key in self._seen.values)
        if poll and poll.seen is self._seen:
            self._seen = self._seen.copy()
        written = await self._commit(
            polled, state, accepted.changes, reporting.batch_of(polled, state, accepted, 0, now)
        )
        if poll and (poll.polled.report.uid, poll.polled.state.revision) == (written.uid, polled.state.revision):
            poll.polled = replace(poll.polled, report=written)
            poll.overtaken |= keys

    async def report_listing(
        self, diff: ListingDiff, gaps: Sequence[Gap], listing: tuple[datetime, datetime]
    ) -> list[ListedFile]:
        """Returns the files that it has reported."""
        poll = self._poll
        assert poll is not None
        polled, state = poll.polled, poll.polled.state
        if self._seen_for != (state.revision, polled.source_config.epoch):
            raise Outdated  # A hint has met another sensor's write, or its own write has failed.
        if poll.overtaken:  # It vouches for their files only as of the look-ups, which came after this time.
            listing = (poll.began, listing[1])
        began, ended = listing
        matchers = matchers_of(polled.scope)
        gaps = [
            gap
            for gap in gaps
            if gap.kind is not GapKind.UNREADABLE or any(matcher.reaches(gap.path) for matcher in matchers)
        ]
        unreadable = [gap.path for gap in gaps if gap.kind is GapKind.UNREADABLE]
        missing = any(gap.kind is GapKind.MISSING for gap in gaps)
        # A scope's first listing shelves every absent file, so it leaves none to be hidden.
        visibility = Visibility() if polled.is_new_scope else visibility_of(state, unreadable, missing=missing)
        result: DiffResult = await self._in_thread(diff.finish, ended, visibility, polled.is_new_scope)
        diff.leave_out(poll.overtaken)
        if result.too_long:
            message = f"The path {quoted(result.too_long)} {past_limits(result.too_long)}, so the file can't fire."
            gaps.append(Gap(GapKind.PASSED_OVER, "/", message))
        room, sets = polling.Quota.of(self.newest), diff.marker_sets
        markers = polling.Markers(sets, unreadable, diff.is_known, polled.config.quota_bytes) if sets else None
        accepted = polling.accept_files(polled.source_config, result, self._settling, room, listing, markers)
        self._settling, self.settles_at = accepted.settling, accepted.settles_at
        self._pending_markers = (polled.source_config.epoch, list(sets.still_pending.values()) if sets else [])

        end, now = polled.config.end, ended.replace(microsecond=0)
        is_last = end is not None and began > end and polling.took_everything(accepted, unreadable)
        after = state.but(
            listed=polled.source_config,
            unlisted=state.unlisted if visibility.missing else first_listing.still_unlisted(polled, unreadable),
            unreadable=sorted(visibility.unreadable) or None,
            newly_unreadable=True if visibility.newly_unreadable and accepted.changes else None,
            closed_at=end if is_last else None,
            moved_at=now if first_listing.has_moved(polled) else state.moved_at,
            time_shift=result.time_shift or state.time_shift,
            summary=ListingSummary(
                matched=result.matched,
                settling=accepted.unsettled,
                settling_keys=self._settling_keys(polled, accepted, ended),
                held_back=accepted.held_back,
                passed_over=state.summary.passed_over + result.passed_over,
                error=_error_of(gaps),
            ),
        )
        after = after.but(summary=with_unmarked(after.summary, result))
        after = reporting.with_answer(after, polled.marker_request, sets, accepted)
        has_news = bool(accepted.changes) or after != state
        completeness = self._completeness.after(listing, accepted, result.overflow, unreadable, missing=missing)
        # If the write fails, the accepted files will seem new, although they have been there for longer.
        self._completeness = completeness.without_last_listing()
        after = after.but(
            listed_at=began.replace(microsecond=0),
            complete_through=completeness.through and completeness.through.replace(microsecond=0),
        )
        reported = accepted.files
        is_asked_for = polled.relist_request or polled.times_to_list(after) != polled.times_to_list()
        if has_news or is_asked_for or polled.report.spec.epoch < polled.config.epoch:
            after = after.but(sequence=poll.sequence, changed_at=now if has_news else state.changed_at)
            batch = reporting.batch_of(polled, after, accepted, room.losses, now)
            try:
                await self._commit(polled, after, accepted.changes, batch)
            except ApiError as error:
                if not error.refused:
                    raise
                # A quota may have refused only a page, so a write without a page can still tell of it.
                cause = re.sub(r'"[^"]*" is forbidden: ', "", str(error))  # The page's name differs each time.
                refusal = StoreError(Reason.LEDGER_REFUSED, f"The API server refuses the Report: {cause}")
                await self.fail(refusal, ended)
                completeness, reported = self._completeness, []
        self._known_chunks, self._last_listing, self._completeness = result.known_chunks, began, completeness
        self._poll = None
        return reported

    def _settling_keys(
        self, polled: PolledSource, accepted: polling.AcceptedFiles, now: datetime
    ) -> list[SettlingKey] | None:
        if polled.config.join_key is None:
            return None
        since = now.replace(microsecond=0)
        if self._first_seen is None:  # After a restart, any file may be the oldest one in the last report.
            since = min((settling.since for settling in polled.state.summary.settling_keys or ()), default=since)
        known = self._first_seen or {}
        self._first_seen = {path: known.get(path, since) for path in accepted.unsettled_paths}
        if not accepted.unsettled:
            return None
        matcher = matcher_of(polled.scope)
        files = ((matcher.groups(path), first_seen) for path, first_seen in self._first_seen.items())
        return handover.settling_keys(polled.config.join_key, files, partial=accepted.unsettled > len(self._first_seen))

    async def fail(self, error: StoreError, now: datetime) -> None:
        assert self._poll is not None
        polled, self.settles_at = self._poll.polled, None
        summary = polled.state.summary.but(error=SourceError(reason=error.reason, message=error.message))
        if summary != polled.state.summary:
            log.warning("%s", error.message, extra={"object": polled.subject, "reason": error.reason})
            state = polled.state.but(summary=summary, changed_at=now.replace(microsecond=0))
            await self._commit(polled, state, Table(), None)
        self._poll = None

    async def _commit(self, polled: PolledSource, state: SourceState, changes: Table, batch: Batch | None) -> Report:
        state, epoch = state.but(revision=state.revision + 1), polled.source_config.epoch
        was_current = self._seen_for == (polled.state.revision, epoch)
        self._seen_for = None  # Until the write is known to have landed.
        if changes and self._seen:
            layout = await self._in_thread(self._seen.record, changes, polled.state)
            pages = [await add_page(self._client, polled, state.revision, records) for records in layout.new_pages]
            state = state.but(pages=[*layout.kept_pages, *pages], recent=layout.recent)

        def change(report: ReportSpec) -> ReportSpec | None:
            return reporting.with_listing(report, polled, state, batch)

        newest = self._current_report(polled)
        written = await self._client.swap(newest, change) if newest and self._has_same_config(polled) else None
        if written is None:
            raise Outdated
        self._seen_for = (state.revision, epoch) if was_current else None
        if batch and batch.files:
            log.info("found %s", plural(len(batch.files), "file"), extra={"object": polled.subject})
        return written

    def _current_report(self, polled: PolledSource) -> Report | None:
        report = self._cache.get(kinds.REPORT, polled.report.namespace, polled.report.name)
        return report if report and report.uid == polled.report.uid and report.readable else None

    def _has_same_config(self, polled: PolledSource) -> bool:
        ledger = self._cache.get(kinds.LEDGER, polled.ledger.namespace, polled.ledger.name)
        return bool(ledger and ledger.readable and ledger.spec.trigger and ledger.spec.trigger.config == polled.config)


def _error_of(gaps: Sequence[Gap]) -> SourceError | None:
    if not gaps:
        return None
    worst = min(gaps, key=lambda gap: (gap.kind is GapKind.PASSED_OVER, gap.path))
    more = f" (and {len(gaps) - 1} more)" if len(gaps) > 1 else ""
    return SourceError(reason=worst.kind, message=worst.message[:600] + more, fatal=False)
