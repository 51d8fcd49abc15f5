"""One source in a sensor: what it has seen, and writing what a listing found to its Ledger."""

import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime

from onset.api import kinds, labels
from onset.api.ledger import FORMAT, Arrival, LedgerSpec, PageRef, Report, SettlingKey, SourceError, SourceState
from onset.api.reasons import Reason
from onset.kube.cache import Cache
from onset.kube.client import Client
from onset.kube.transport import AlreadyExists, ApiError
from onset.rules import names
from onset.rules.files import handover, polling, seen
from onset.rules.files.diff import DiffResult, FirstListingPolicy, KnownChunks, ListingDiff
from onset.rules.files.seen import Seen
from onset.rules.files.sensors import PolledSource
from onset.rules.files.sources import matcher_of
from onset.rules.files.visibility import Visibility, last_visibility, visibility_of
from onset.sensor.store_login import InThread
from onset.stores import Gap, GapKind, StoreError
from onset.text import plural

log = logging.getLogger(__name__)

_UNLISTED_DIRECTORIES = 20


class Outdated(Exception):
    """The Ledger moved on during the listing, which must be done again."""


class Source:
    def __init__(self, polled: PolledSource, client: Client, cache: Cache, in_thread: InThread) -> None:
        self.polled = polled
        """The newest known. A poll works from the one that it began with."""
        self._client = client
        self._cache = cache
        self._in_thread = in_thread
        self._seen: Seen | None = None
        self._seen_for: tuple[int, int] | None = None
        self._known_chunks: KnownChunks = {}
        self._settling: polling.Settling = {}
        self._first_seen: dict[str, datetime] | None = None
        """Of the settling files, by path. None until the first listing."""
        self.settles_at: datetime | None = None

    async def begin(self, polled: PolledSource) -> ListingDiff:
        """Raises StoreError if what the source has seen can't be read."""
        if self._seen is None or self._seen_for != (polled.memory.revision, polled.watch.epoch):
            self._seen, self._known_chunks = None, {}
            self._seen = await self._load(polled, polled.source)
            self._seen_for = (polled.memory.revision, polled.watch.epoch)
        matcher = matcher_of(polled.watch.scope)
        first_listing = await self._first_listing(polled)
        return ListingDiff(
            self._seen, matcher, self._known_chunks, first_listing, polled.orders.end, last_visibility(polled.memory)
        )

    async def report_listing(
        self, polled: PolledSource, diff: ListingDiff, gaps: Sequence[Gap], listing: tuple[datetime, datetime]
    ) -> None:
        memory, (began, ended) = polled.memory, listing
        matcher = matcher_of(polled.watch.scope)
        gaps = [gap for gap in gaps if gap.kind is not GapKind.UNREADABLE or matcher.reaches(gap.path)]
        unreadable = [gap.path for gap in gaps if gap.kind is GapKind.UNREADABLE]
        missing = any(gap.kind is GapKind.MISSING for gap in gaps)
        # A scope's first listing shelves every absent file, so it leaves none to be hidden.
        visibility = Visibility() if polled.is_new_scope else visibility_of(memory, unreadable, missing=missing)
        findings: DiffResult = await self._in_thread(diff.finish, ended, visibility, polled.is_new_scope)
        room = polling.Quota.of(self.polled.state, polled.source)
        accepted = polling.accept_files(polled.source, polled.watch, memory, findings, self._settling, room, listing)
        self._settling, self.settles_at = accepted.settling, accepted.settles_at

        end = polled.orders.end
        is_last = end is not None and began > end and polling.took_everything(accepted, unreadable)
        report = Report(
            matched=findings.matched,
            settling=accepted.unsettled,
            settling_keys=self._settling_keys(polled, accepted, ended),
            held_back=accepted.held_back,
            passed_over=memory.report.passed_over + findings.passed_over,
            fault=_fault_of(gaps),
        )
        after = memory.but(
            listed=polled.watch if polled.is_new_scope else memory.listed,
            unlisted=memory.unlisted if visibility.missing else _unlisted(polled, gaps),
            unreadable=sorted(visibility.unreadable) or None,
            newly_unreadable=True if visibility.newly_unreadable and accepted.changes else None,
            closed_at=end if is_last else None,
            report=report,
        )
        has_news = bool(accepted.changes) or after != memory
        if has_news or polled.relist_request:
            after = after.but(
                sequence=polled.state.sequence,
                changed_at=ended.replace(microsecond=0) if has_news else memory.changed_at,
            )
            try:
                await self._commit(polled, after, accepted.changes, accepted.arrivals)
            except ApiError as error:
                if not error.refused:
                    raise
                # A quota may have refused only a page, so a write without one can still tell of it.
                cause = re.sub(r'"[^"]*" is forbidden: ', "", str(error))  # The page's name differs each time.
                await self.fail(
                    polled, StoreError(Reason.LEDGER_REFUSED, f"The API server refuses the Ledger: {cause}"), ended
                )
        self._known_chunks = findings.known_chunks

    def _settling_keys(
        self, polled: PolledSource, accepted: polling.AcceptedFiles, now: datetime
    ) -> list[SettlingKey] | None:
        if polled.orders.join_key is None:
            return None
        since = now.replace(microsecond=0)
        if self._first_seen is None:  # After a restart, any file may be the oldest one in the last report.
            since = min((settling.since for settling in polled.memory.report.settling_keys or ()), default=since)
        known = self._first_seen or {}
        self._first_seen = {path: known.get(path, since) for path in accepted.unsettled_paths}
        if not accepted.unsettled:
            return None
        matcher = matcher_of(polled.watch.scope)
        files = ((matcher.groups(path), first_seen) for path, first_seen in self._first_seen.items())
        return handover.settling_keys(polled.orders.join_key, files, partial=accepted.unsettled > len(self._first_seen))

    async def fail(self, polled: PolledSource, error: StoreError, now: datetime) -> None:
        self.settles_at = None
        report = polled.memory.report.but(fault=SourceError(reason=error.reason, message=error.message))
        if report != polled.memory.report:
            log.warning("%s", error.message, extra={"object": polled.subject, "reason": error.reason})
            await self._commit(polled, polled.memory.but(report=report, changed_at=now.replace(microsecond=0)), {}, [])

    async def _commit(
        self, polled: PolledSource, memory: SourceState, changes: dict[int, int], arrivals: list[Arrival]
    ) -> None:
        """One write both marks files as seen and adds them to the waiting arrivals."""
        memory = memory.but(revision=memory.revision + 1)
        in_step = self._seen_for == (polled.memory.revision, polled.watch.epoch)
        self._seen_for = None  # Until the write is known to have landed.
        if changes and self._seen:
            layout = await self._in_thread(self._seen.record, changes, polled.memory)
            pages = [await self._add_page(polled, memory.revision, records) for records in layout.new_pages]
            memory = memory.but(pages=[*layout.kept_pages, *pages], recent=layout.recent)

        def change(spec: LedgerSpec) -> LedgerSpec | None:
            state = spec.trigger
            current = state.memories.get(polled.source) if state else None
            if not state or not current or current.revision != polled.memory.revision or state.orders != polled.orders:
                return None
            memories = state.memories | {polled.source: memory}
            waiting = polling.with_losses(state.waiting, polled.source, changes, memory.unreadable or ())
            return spec.but(trigger=polling.with_arrivals(state.but(memories=memories, waiting=waiting), arrivals))

        newest = self._cache.get(kinds.LEDGER, polled.ledger.namespace, polled.ledger.name)
        if (
            not newest
            or newest.uid != polled.ledger.uid
            or not newest.readable
            or not await self._client.swap(newest, change)
        ):
            raise Outdated
        self._seen_for = (memory.revision, polled.watch.epoch) if in_step else None
        if arrivals:
            log.info("found %s", plural(len(arrivals), "file"), extra={"object": polled.subject})

    async def _add_page(self, polled: PolledSource, revision: int, records: memoryview) -> PageRef:
        text = seen.as_text(records)
        name = names.page(polled.ledger.name, polled.state.id, polled.source, revision, text)
        metadata = {
            "name": name,
            "namespace": polled.ledger.namespace,
            "labels": {labels.PAGE_OF: polled.state.id},
            "annotations": {labels.PAGE_SOURCE: polled.source, labels.PAGE_REVISION: str(revision)},
            "ownerReferences": polled.ledger.as_owner(),
        }
        with suppress(AlreadyExists):  # The name comes from the content, so it is this very page.
            await self._client.create(
                kinds.LEDGER, kinds.LEDGER.manifest(metadata, spec={"format": FORMAT, "records": text})
            )
        return PageRef(name=name, records=seen.count(records))

    async def _load(self, polled: PolledSource, source: str) -> Seen:
        memory, loaded = polled.state.memories[source], Seen()
        try:
            for reference in memory.pages:
                page = await self._client.get(kinds.LEDGER, polled.ledger.namespace, reference.name)
                if page is None or not page.readable or page.spec.records is None:
                    # Most likely another sensor has compacted the pages since.
                    head = await self._client.get(kinds.LEDGER, polled.ledger.namespace, polled.ledger.name)
                    if head is None or head.version != polled.ledger.version:
                        raise Outdated
                    raise ValueError(f"its page {reference.name} is gone")
                await self._in_thread(loaded.load_page, page.spec.records)
            loaded.load_recent(memory.recent)
        except ValueError as error:
            raise StoreError(Reason.LEDGER_UNREADABLE, f"Ledger {polled.ledger.name} is damaged: {error}") from error
        return loaded

    async def _first_listing(self, polled: PolledSource) -> FirstListingPolicy | None:
        memory, scope, cutoff = polled.memory, polled.watch.scope, polled.orders.existing_before
        if not polled.is_new_scope:
            return FirstListingPolicy(cutoff, only_under=tuple(memory.unlisted)) if memory.unlisted else None
        # Sources that were added together don't know of each other: each gets its own Run for a file that both match.
        elders = {
            name: each
            for name, each in polled.state.memories.items()
            if name != polled.source and each.listed and (memory.listed or each.rank < memory.rank)
        }
        earlier = [each.listed.scope for each in (memory, *elders.values()) if each.listed]
        return FirstListingPolicy(
            cutoff,
            earlier_matchers=[matcher_of(each) for each in earlier if each.connection == scope.connection],
            relatives=[(await self._load(polled, name)).values for name in elders],
            incomparable=memory.listed is not None and memory.listed.scope.compare != scope.compare,
        )


def _fault_of(gaps: Sequence[Gap]) -> SourceError | None:
    if not gaps:
        return None
    worst = min(gaps, key=lambda gap: (gap.kind is GapKind.PASSED_OVER, gap.path))
    more = f" (and {len(gaps) - 1} more)" if len(gaps) > 1 else ""
    return SourceError(reason=worst.kind, message=worst.message[:600] + more, fatal=False)


def _unlisted(polled: PolledSource, gaps: Sequence[Gap]) -> list[str]:
    """Where the scope's first listing is still to come."""
    unreadable = sorted({gap.path.removesuffix("/") + "/" for gap in gaps if gap.kind is GapKind.UNREADABLE})
    if not polled.is_new_scope:
        before = polled.memory.unlisted
        above = [each for each in before if each.startswith(tuple(unreadable))]
        unreadable = sorted({*above, *(each for each in unreadable if each.startswith(tuple(before)))})
    return unreadable if len(unreadable) <= _UNLISTED_DIRECTORIES else ["/"]
