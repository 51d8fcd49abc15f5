"""Lists every key under a prefix, page by page, in whichever way the store supports."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from onset.api.reasons import Reason
from onset.stores.base import StoreError
from onset.stores.s3.client import Client, Unsupported, not_s3

_V1, _V2 = "list_objects", "list_objects_v2"
_AFTER = {_V1: "Marker", _V2: "StartAfter"}
_TOKEN = {_V1: ("NextMarker", "Marker"), _V2: ("NextContinuationToken", "ContinuationToken")}
"""Its name in a page, and in the next request."""


@dataclass(frozen=True)
class Page:
    objects: list[dict[str, Any]]
    directories: list[str]
    is_last: bool
    operation: str
    token: str | None

    @property
    def names(self) -> list[str]:
        """What shows how far the listing has come. Some stores repeat the directories on every page."""
        return [item["Key"] for item in self.objects] or self.directories


class Pager:
    """One listing of the keys that begin with `prefix`, which is a path."""

    def __init__(self, client: Client, prefix: str, **options: Any) -> None:
        self._client = client
        self._prefix = prefix
        self._options = options
        self._last = ""
        # Starting after a key is safe only while the keys have come in order.
        self._in_order = not client.is_directory_bucket
        self._used_tokens: set[str] = set()
        self._used_keys: set[tuple[str, str]] = set()
        self._first_names: set[str] = set()

    def first(self) -> Page:
        try:
            return self._ask(_V2)
        except Unsupported:
            return self._ask(_V1)

    def pages(self, leap: Callable[[str], str] | None = None) -> Iterator[Page]:
        """Given the last key so far, `leap` may name a later one up to which nothing is wanted."""
        page = self.first()
        directories: set[str] = set()
        while True:
            yield replace(page, directories=[name for name in page.directories if name not in directories])
            if page.is_last:
                return
            directories.update(page.directories)
            if names := page.names:
                self._in_order &= names == sorted(names) and names[0] >= self._last
                self._first_names.add(names[0])
                self._last = names[-1]
            if leap and (target := leap(self._last)) > self._last:
                if beyond := self._after(target, page.operation):
                    page, self._last = beyond, target
                    continue
                leap = None
            # A store without ListObjectsV2 may answer it as ListObjects, and then only a marker leads on.
            following = self._by_token(page) or self._after(self._last, _V1) or self._after(self._last, _V2)
            if following is None:
                raise StoreError(Reason.BAD_RESPONSE, "The store cut the listing short and gave no way to continue it.")
            page = following

    def _by_token(self, page: Page) -> Page | None:
        if not page.token or page.token in self._used_tokens:
            return None
        self._used_tokens.add(page.token)
        following = self._ask(page.operation, **{_TOKEN[page.operation][1]: page.token})
        return None if self._first_names.intersection(following.names[:1]) else following

    def _after(self, key: str, operation: str) -> Page | None:
        """None if the store doesn't move on from `key`."""
        if not (key and self._in_order) or (operation, key) in self._used_keys:
            return None
        self._used_keys.add((operation, key))
        try:
            page = self._ask(operation, **{_AFTER[operation]: key})
        except Unsupported:
            return None
        page = replace(page, objects=[item for item in page.objects if item["Key"] != key])
        return page if all(name >= key for name in page.names) else None

    def _ask(self, operation: str, **position: str) -> Page:
        found = self._client.call(operation, self._prefix, Prefix=self._prefix[1:], **self._options, **position)
        try:
            directories = [item["Prefix"] for item in found.get("CommonPrefixes", ())]
            objects = found.get("Contents", [])
            # botocore reads any well-formed page, such as a web console's, as an empty bucket without IsTruncated.
            page = Page(objects, directories, not found["IsTruncated"], operation, found.get(_TOKEN[operation][0]))
        except KeyError:
            raise not_s3() from None
        if not all("Key" in item for item in objects):
            raise not_s3()
        return page
