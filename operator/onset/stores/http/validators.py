"""When a poll may take the server's word that a body is unchanged, instead of reading it."""

import time
from dataclasses import dataclass

from onset.stores.headers import time_in
from onset.stores.web import Reply

TRUSTED_SECONDS = 3600
"""Even a strong ETag can outlive its body. nginx makes it from the file's time and size."""
SMALL_BYTES = 2**20
"""A weak ETag or a date promises less than a strong ETag, so it is used only to spare reading more than this."""


@dataclass(frozen=True)
class Validator:
    url: str
    etag: str | None
    modified: str | None
    expires: float

    @classmethod
    def of(cls, reply: Reply, size: int) -> "Validator | None":
        etag, modified = reply.headers.get("ETag"), time_in(reply.headers, "Last-Modified")
        # A second change within the same second would keep the date, and the ETag too if it is made from the date.
        if modified is not None and modified == time_in(reply.headers, "Date"):
            return None
        is_strong = etag and not etag.startswith("W/")
        if not (is_strong or (size > SMALL_BYTES and (etag or modified is not None))):
            return None
        return cls(reply.request.url, etag, reply.headers.get("Last-Modified"), time.monotonic() + TRUSTED_SECONDS)

    def conditions(self, url: str) -> dict[str, str]:
        if url != self.url or time.monotonic() >= self.expires:
            return {}
        return {"if-none-match": self.etag} if self.etag else {"if-modified-since": self.modified or ""}

    def is_confirmed_by(self, reply: Reply) -> bool:
        """Whether a 304 is about the same body. Most servers also answer 304 if the date has gone backwards."""
        modified = reply.headers.get("Last-Modified", self.modified if self.etag else None)
        return reply.request.url == self.url and modified == self.modified
