"""What a bucket says about one key."""

from typing import Any

from onset.api.reasons import Reason
from onset.rules.files.entry import Entry
from onset.stores.base import FileChanged, StoreError
from onset.stores.s3.client import Client
from onset.stores.s3.paging import Pager
from onset.stores.s3.versions import entries_of

Head = dict[str, Any]


def look_up(client: Client, path: str) -> list[Entry]:
    if client.is_directory_bucket:
        pages = Pager(client, path[: path.rindex("/") + 1], Delimiter="/").pages()
    else:
        pages = iter([Pager(client, path, Delimiter="/", MaxKeys=1).first()])
    return [entry for page in pages for entry in entries_of(page.objects) if entry.path == path]


def listed_version(client: Client, path: str) -> str | None:
    """None if the listing lacks the file, or if the account may not list."""
    try:
        return next((entry.version for entry in look_up(client, path)), None)
    except StoreError as error:
        if error.reason != Reason.ACCESS_DENIED:
            raise
        return None


def has_keys_below(client: Client, path: str) -> bool:
    """False if the account may not list."""
    try:
        return bool(Pager(client, path + "/", MaxKeys=1).first().objects)
    except StoreError as error:
        if error.reason != Reason.ACCESS_DENIED:
            raise
        return False


def head(client: Client, path: str) -> Head | None:
    try:
        return client.call("head_object", path, Key=path[1:])
    except FileChanged:
        return None
