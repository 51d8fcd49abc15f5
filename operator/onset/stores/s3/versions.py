"""An object's version as a listing gives it, and what the headers of a download say about that version."""

import re
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from onset.rules.files.entry import Entry
from onset.stores.s3.client import not_s3

_MD5_DIGITS = 32
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)


def entries_of(objects: list[dict[str, Any]]) -> list[Entry]:
    entries = []
    try:
        for item in objects:
            if not item["Key"].endswith("/"):
                size, time, etag = item["Size"], _milliseconds(item["LastModified"]), item.get("ETag", "").strip('"')
                # The ETag of a multipart upload is longer, and depends on the size of the parts.
                checksum = etag.lower() if len(etag) == _MD5_DIGITS else ""
                entries.append(Entry("/" + item["Key"], size, time * 10**6, f"{size}-{max(time, 0)}-{etag}", checksum))
    except KeyError:
        raise not_s3() from None
    return entries


class Traits(NamedTuple):
    """What a listing or a download says about an object. Either may leave any of it out."""

    size: int | None
    milliseconds: int | None
    etag: str
    is_weak: bool = False

    @classmethod
    def listed(cls, version: str) -> "Traits":
        if not (parts := re.fullmatch(r"([0-9]+)-([0-9]+)-(.*)", version, re.DOTALL)):
            return cls(None, None, version)
        return cls(int(parts[1]), int(parts[2]), _bare(parts[3]))

    @classmethod
    def served(cls, found: dict[str, Any]) -> "Traits":
        etag, modified = found.get("ETag", ""), found.get("LastModified")
        milliseconds = max(_milliseconds(modified), 0) if modified else None
        return cls(found.get("ContentLength"), milliseconds, _bare(etag), etag.startswith("W/"))

    def agrees_with(self, served: "Traits") -> bool:
        """Whether the headers leave no doubt. A listing may have milliseconds, but a header never does."""
        return (self.size, self.etag) == (served.size, served.etag) and self._seconds_from(served) < 1

    def is_refuted_by(self, served: "Traits", *, still_listed: bool) -> bool:
        """Whether the headers show another object. Stores that compress or encrypt describe one object in two ways."""
        if still_listed:  # The listing may be out of date. Only an ETag of the same sort can show that.
            return self.etag != served.etag and len(self.etag) == len(served.etag) and not served.is_weak
        if self.etag and served.etag:
            return self.etag != served.etag
        return served.size not in (None, self.size) or self._seconds_from(served) >= 2

    def _seconds_from(self, other: "Traits") -> float:
        if self.milliseconds is None or other.milliseconds is None:
            return 0
        return abs(self.milliseconds - other.milliseconds) / 1000


def _bare(etag: str) -> str:
    """Without the marks that a proxy adds when it changes the encoding."""
    return etag.removeprefix("W/").strip('"').lower().removesuffix("-gzip")


def _milliseconds(instant: datetime) -> int:
    return (instant - _EPOCH) // _MILLISECOND
