"""Up to which time a source has reported every file, although newer ones may be settling."""

from collections.abc import Mapping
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

    def after(self, listing: tuple[datetime, datetime], accepted: AcceptedFiles, overflow: int) -> "Completeness":
        """`overflow` counts the new files that the listing had no room for. They will seem new later."""
        began, ended = listing
        known = {**self.listing_before, ended: self.last_listing}
        before = {since: known.get(since) for _, since in accepted.settling.values()}
        if overflow:
            return Completeness(listing_before=before)
        return Completeness(None if None in before.values() else earliest(began, *before.values()), began, before)

    def without_last_listing(self) -> "Completeness":
        return replace(self, last_listing=None)
