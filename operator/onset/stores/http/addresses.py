"""Where a redirect leads, and what an address says about the file behind it."""

import posixpath
import re
import string
from urllib.parse import parse_qsl, quote, unquote, urljoin, urlsplit

from onset.stores.base import shown

_DATA = re.compile(
    r"csv|tsv|psv|txt|dat|log|(nd|geo)?json|jsonl|xml|rss|atom|ya?ml|ics|edi|sql|parquet|avro|orc|arrow|feather"
    r"|xls[xmb]|ods|docx|pdf|png|jpe?g|tiff?|zip|jar|tar|t?gz|bz2|xz|zst|7z|bin|gpg|pgp|md5|sha256|done"
)
_LONG_ID = re.compile(r"(?=[\w%=-]*\d)[\w%=-]{20,}")


def follow(url: str, location: str) -> str:
    """The encoded URL that a Location header leads to. Raises ValueError if it is invalid."""
    # Headers are read as Latin-1. Whatever the server meant by the bytes, it gets the same bytes back.
    target = urlsplit(urljoin(url, location.encode("latin-1").decode(errors="surrogateescape")))
    path = urlsplit(urljoin("http://host", f"/.{target.path}")).path  # This resolves the dot segments.
    path, query = (quote(part, safe=string.punctuation, errors="surrogateescape") for part in (path, target.query))
    return target._replace(path=path, query=query, fragment="").geturl()


def origin(url: str) -> tuple[str, str | None, int]:
    parts = urlsplit(url)
    if not parts.hostname or "\\" in parts.netloc:  # urllib3 would end the host at a backslash, and urlsplit doesn't.
        raise ValueError
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)


def file_name(url: str) -> str:
    """In lower case."""
    return unquote(urlsplit(url).path.rpartition("/")[2].partition(";")[0]).lower()


def extension(url: str) -> str:
    return posixpath.splitext(file_name(url))[1][1:]


def names_data(url: str) -> bool:
    """Whether the address asks for a format that is never HTML. Some servers do send HTML as .xls or .doc."""
    formats = [value for name, value in parse_qsl(urlsplit(url).query.lower()) if name in ("format", "output")]
    return any(map(_DATA.fullmatch, [extension(url), *formats]))


def without_secrets(url: str) -> str:
    """A server's own URL as it goes into a message. Tokens and session ids are secret, and differ each time."""
    parts = urlsplit(url)
    path = _LONG_ID.sub("...", parts.path.partition(";")[0])
    return shown(f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{path}")
