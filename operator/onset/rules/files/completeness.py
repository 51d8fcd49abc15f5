"""Up to which time a source has reported every file, although newer ones may be settling."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime

from onset.rules.files.polling import AcceptedFiles
from onset.rules.instants import earliest


@dataclass(frozen=True)
class Completeness:
    through: datetime | None = None
    """None if the last listing doesn't tell."""
    last_listing: datetime | None = None
    """When it began. A file that the next listing finds new wasn't there then."""
    listing_before: Mapping[datetime, datetime | None] = field(default_factory=dict)
    """For each time at which settling files were first seen, when the listing before that one began."""
    unreadable: frozenset[str] = frozenset()

    def after(
        self,
        listing: tuple[datetime, datetime],
        accepted: AcceptedFiles,
        overflow: int,
        unreadable: Collection[str],
        *,
        missing: bool,
    ) -> "Completeness":
        """It says nothing of the files under the `unreadable` paths.

        `overflow` counts the new files that the listing had no room for. They will seem new later, and so will the
        files in a directory that becomes readable.
        """
        began, ended = listing
        known = {**self.listing_before, ended: self.last_listing if self.unreadable <= set(unreadable) else None}
        before = {since: known.get(since) for _, since in accepted.settling.values()}
        if overflow or missing:
            return Completeness(listing_before=before)
        through = None if None in before.values() else earliest(began, *before.values())
        return Completeness(through, began, before, frozenset(unreadable))

    def without_last_listing(self) -> "Completeness":
        return replace(self, last_listing=None)
