"""A file as a store lists it, and its URL and local path."""

import posixpath
import re
from hashlib import sha256
from typing import NamedTuple

from onset.api import limits

DOWNLOADS = "/onset/files"
EXIT_FILE_CHANGED = 3
EXIT_LOGIN_REJECTED = 4
SURELY_WITHIN_LIMITS = min(limits.PATH_DEPTH, limits.PATH_BYTES // 4)
"""A path of up to this many characters needs no check."""

_NAME_BYTES = 255
_PATH_BYTES = 3800  # Linux allows 4095, and a download needs room for its temporary name.
_STAND_IN = re.compile(r"~[0-9a-f]{32}")
_SURROGATE_OR_NUL = re.compile("[\0\ud800-\udfff]")


class Entry(NamedTuple):
    path: str
    """Absolute within the Connection. For HTTP, the source's path as written."""
    size: int
    modified_ns: int | None
    tag: str = ""
    checksum: str = ""
    """The MD5 of the content, if the listing has it. Unlike the version, it is the same for a copy."""

    @property
    def version(self) -> str:
        return self.tag or f"{self.size}-{self.modified_ns}"


def past_limits(path: str) -> str | None:
    """What is wrong with a path that is too long or too deep, as the end of a sentence."""
    if len(path) > limits.PATH_BYTES or len(path.encode(errors="replace")) > limits.PATH_BYTES:
        return f"is longer than {limits.PATH_BYTES:,} bytes"
    if path.count("/", 1) > limits.PATH_DEPTH:
        return f"is more than {limits.PATH_DEPTH:,} directories deep"
    return None


def without_query(url: str) -> str:
    """A query often holds a token."""
    return url.partition("?")[0].partition("#")[0]


def download_path(into: str, source: str, path: str, *, http: bool) -> str:
    """Where a Job finds a downloaded file. A name that no file system can hold gets a stand-in with a digest in it."""
    plain = without_query(path) if http else path
    *directories, name = plain.removeprefix("/").split("/")
    query = path[len(plain) :]
    name = _stand_in(name or "index", name + query) if query or not name else _local_name(name)
    top = posixpath.join(into, _local_name(source))
    local = "/".join([top, *map(_local_name, directories), name])
    if len(local.encode()) > _PATH_BYTES:
        return "/".join([top, _stand_in("", plain), name])
    return local


def _local_name(name: str) -> str:
    usable = name not in ("", ".", "..") and "/" not in name and not _SURROGATE_OR_NUL.search(name)
    # A real name that looks like a stand-in gets one too, so that it can't take another file's place.
    if usable and len(name.encode()) <= _NAME_BYTES and not _STAND_IN.search(name):
        return name
    return _stand_in(name, name)


def _stand_in(name: str, identity: str) -> str:
    stem, extension = posixpath.splitext(_SURROGATE_OR_NUL.sub("_", name).replace("/", "_"))
    digest = sha256(identity.encode(errors="surrogatepass")).hexdigest()[:32]
    return f"{_clipped(stem, 180)}~{digest}{_clipped(extension, 32)}"


def _clipped(text: str, size: int) -> str:
    return text.encode()[:size].decode(errors="ignore")
