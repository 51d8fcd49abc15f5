"""A web server. Each source is one resource."""

import json
import re
import time
from base64 import b64encode
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from datetime import UTC
from email.utils import parsedate_to_datetime
from hashlib import sha256
from http.client import responses
from typing import BinaryIO, NamedTuple
from urllib.parse import urljoin, urlsplit

from onset.api.connection import ConnectionSpec
from onset.api.filetrigger import Compare
from onset.api.reasons import Reason
from onset.rules.files.entry import Entry, without_query
from onset.rules.files.matching import PathMatcher
from onset.rules.files.traits import traits_of
from onset.stores.base import Gap, GapKind, LoginRejected, StoreError, deleted, shown
from onset.stores.secret import Secret
from onset.stores.web import Reply, Web
from onset.text import printable


class Limit(NamedTuple):
    """Limits for a whole response body, after decoding."""

    size: int
    seconds: float
    advice: str = ""


COMPARING = Limit(256 * 2**20, 5 * 60, " With compare: ETag or LastModified the body isn't read.")
DOWNLOADING = Limit(8 * 2**30, 2 * 3600)
REDIRECTS = 10

_FOUND = (200, 203, 204)
_GONE = (404, 410)
_MOVED = (301, 302, 303, 307, 308)
# More than 405 and 501, because a signed URL is valid for one method only, and many routers handle only GET.
_HEAD_REFUSED = (400, 403, 404, 405, 501)
_COMPARED = {Compare.LAST_MODIFIED: "Last-Modified", Compare.CONTENT_MD5: "Content-MD5", Compare.ETAG: "ETag"}
_ANY_ENCODING = {"accept-encoding": "gzip"}
_HEADER_NAME = re.compile(r"[-!#$%&'*+.^_`|~0-9A-Za-z]+")


class _Known(NamedTuple):
    """The last body that was read, and the headers for asking whether it has changed."""

    entry: Entry
    url: str
    conditions: dict[str, str]


class HttpStore:
    def __init__(self, spec: ConnectionSpec, secret: Secret, patience: float) -> None:
        self._spec = spec
        self._credentials = _credentials(secret)
        self._web = Web(secret, patience)
        self._known: dict[str, _Known] = {}

    def scan(self, matchers: Sequence[PathMatcher], compare: Compare = Compare.AUTO) -> Iterator[list[Entry] | Gap]:
        path = matchers[0].path
        entry = self._by_body(path) if compare == Compare.AUTO else self._by_header(path, _COMPARED[compare])
        if entry:
            yield [entry]
        else:
            yield Gap(GapKind.MISSING, printable(without_query(path)), f"{self._name(path)} doesn't exist.")

    def fetch(self, path: str, version: str | None, into: BinaryIO) -> None:
        reply, _ = self._request("GET", path, _ANY_ENCODING)
        with closing(reply):
            if not self._exists(path, reply):
                raise deleted(without_query(path))
            for block in _body(reply, DOWNLOADING):
                into.write(block)

    def close(self) -> None:
        self._web.close()

    def _by_body(self, path: str) -> Entry | None:
        known = self._known.get(path)
        reply, url = self._request("GET", path, _ANY_ENCODING, known)
        with closing(reply):
            if reply.status == 304 and known and known.url == url:
                return known.entry
            self._known.pop(path, None)
            if not self._exists(path, reply):
                return None
            digest, size = sha256(), 0
            for block in _body(reply, COMPARING):
                digest.update(block)
                size += len(block)
        entry = Entry(path, size, _time(reply, "Last-Modified"), digest.hexdigest()[:32])
        self._known[path] = _Known(entry, url, _conditions(reply))
        return entry

    def _by_header(self, path: str, header: str) -> Entry | None:
        reply, _ = self._request("HEAD", path, {})
        reply.close()
        if reply.status in _HEAD_REFUSED or (reply.status in _FOUND and not reply.headers.get(header)):
            reply, _ = self._request("GET", path, {})
            reply.close()
        if not self._exists(path, reply):
            return None
        if not (value := reply.headers.get(header)):
            raise StoreError(Reason.HEADER_MISSING, f"{self._name(path)} has no {header} header. Use compare: Auto.")
        tag = sha256(value.removeprefix("W/").encode()).hexdigest()[:32]
        return Entry(path, _length(reply), _time(reply, "Last-Modified"), tag)

    def _request(
        self, method: str, path: str, headers: Mapping[str, str], known: _Known | None = None
    ) -> tuple[Reply, str]:
        """Follows redirects. Returns the final reply and its URL."""
        url, credentials = traits_of(self._spec).url_of(path), self._credentials
        for _ in range(REDIRECTS + 1):
            conditions = known.conditions if known and known.url == url else {}
            reply = self._web.send(method, url, {"user-agent": "onset", **headers, **credentials, **conditions})
            if reply.status == 401 and credentials:
                reply.close()
                raise LoginRejected(message=f"{reply.server} rejected the login with 401 Unauthorized.")
            if reply.status not in _MOVED or "Location" not in reply.headers:
                return reply, url
            reply.close()
            try:
                target = urljoin(url, reply.headers["Location"])
                before, after = _origin(url), _origin(target)
            except ValueError:
                raise StoreError(Reason.BAD_REDIRECT, f"{self._name(path)} redirects to an invalid address.") from None
            if after[0] not in (before[0], "https"):
                raise StoreError(Reason.BAD_REDIRECT, f"{self._name(path)} redirects to an address that isn't https.")
            # Once dropped, credentials stay dropped. Otherwise another origin could redirect back and choose their use.
            url, credentials = target, credentials if after == before else {}
        raise StoreError(Reason.BAD_REDIRECT, f"{self._name(path)} redirects more than {REDIRECTS} times.")

    def _exists(self, path: str, reply: Reply) -> bool:
        if reply.status in _FOUND + _GONE:
            return reply.status in _FOUND
        answer = f"{self._name(path)} answered {reply.status} {responses.get(reply.status, '')}".strip()
        if reply.status == 401:
            why = "after a redirect, which drops the login" if self._credentials else "and the Connection has no login"
            raise StoreError(Reason.ACCESS_DENIED, f"{answer}, {why}.")
        if reply.status in (403, 407):
            raise StoreError(Reason.ACCESS_DENIED, f"{answer}.")
        raise StoreError(
            Reason.SERVER_ERROR if reply.status >= 500 or reply.status == 429 else Reason.BAD_RESPONSE, f"{answer}."
        )

    def _name(self, path: str) -> str:
        return shown(without_query(traits_of(self._spec).url_of(path)))


def _body(reply: Reply, limit: Limit) -> Iterator[bytes]:
    if _length(reply) > limit.size:
        raise reply.too_large(limit.size, limit.advice)
    deadline = time.monotonic() + limit.seconds
    for block in reply.blocks(limit.size, decode=True, advice=limit.advice):
        if time.monotonic() > deadline:
            raise StoreError(
                Reason.TIMED_OUT, f"{reply.server} was still sending after {limit.seconds:g}s.{limit.advice}"
            )
        yield block


def _conditions(reply: Reply) -> dict[str, str]:
    modified, now = _time(reply, "Last-Modified"), _time(reply, "Date")
    # A second change within the same second would keep the date, and also the ETag if the server derives it from that.
    if modified is not None and modified == now:
        return {}
    if tag := reply.headers.get("ETag"):
        return {"if-none-match": tag}
    return {} if modified is None else {"if-modified-since": reply.headers["Last-Modified"]}


def _length(reply: Reply) -> int:
    length = reply.headers.get("Content-Length", "")
    return int(length) if re.fullmatch("[0-9]{1,18}", length) else 0


def _time(reply: Reply, header: str) -> int | None:
    try:
        instant = parsedate_to_datetime(reply.headers.get(header, ""))
    except (ValueError, OverflowError):
        return None
    return int(instant.replace(tzinfo=instant.tzinfo or UTC).timestamp()) * 10**9


def _origin(url: str) -> tuple[str, str | None, int]:
    parts = urlsplit(url)
    if not parts.hostname or "\\" in parts.netloc:  # urllib3 would end the host at a backslash, and urlsplit doesn't.
        raise ValueError
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)


def _credentials(secret: Secret) -> dict[str, str]:
    """Every header that the Secret asks for, with names in lower case."""
    headers = _listed_headers(secret)
    username, password, token = secret.text("username"), secret.text("password"), secret.word("token")
    if token and (username or password):
        raise secret.unusable("token", "can't be used together with username and password")
    if username and "password" in secret:
        headers["authorization"] = "Basic " + b64encode(f"{username}:{password}".encode()).decode()
    elif token:
        headers["authorization"] = f"Bearer {token}"
    elif username or password or (secret.name and not headers and not secret.text("ca.crt")):
        raise secret.lacks("username and password, or token, or headers, or only ca.crt")
    return headers


def _listed_headers(secret: Secret) -> dict[str, str]:
    text = secret.text("headers").strip()
    try:
        if text.startswith("{"):
            pairs = list(json.loads(text).items())
        else:
            pairs = [line.split(":", 1) for line in text.splitlines() if line.strip()]
        headers = {name.strip().lower(): value.strip() for name, value in pairs}
        if all(
            _HEADER_NAME.fullmatch(name) and text.isascii() and text.isprintable() for name, text in headers.items()
        ):
            return headers
    except (ValueError, AttributeError):
        pass
    raise secret.unusable("headers", "must be ASCII lines of 'Name: value', or a JSON object of strings")
