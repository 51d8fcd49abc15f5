"""A web server. Each source is one resource."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from hashlib import sha256
from http.client import responses
from shutil import copyfileobj
from tempfile import TemporaryFile
from typing import BinaryIO, NamedTuple

from onset.api.connection import ConnectionSpec
from onset.api.filetrigger import Compare
from onset.api.reasons import Reason
from onset.rules.files.entry import Entry, without_query
from onset.rules.files.matching import PathMatcher
from onset.rules.files.traits import traits_of
from onset.stores.base import PASSING_FAULTS, Gap, GapKind, LoginRejectedForPath, Removed, StoreError, deleted, shown
from onset.stores.headers import is_temporary, retry_after, stated_length, time_in, whole_range
from onset.stores.http import web_pages
from onset.stores.http.addresses import follow, origin, without_secrets
from onset.stores.http.body import Body, Limit, encoding_for_download, has_ambiguous_label, is_labelled_gzip
from onset.stores.http.login import login_headers
from onset.stores.http.validators import Validator
from onset.stores.secret import Secret
from onset.stores.web import Reply, Web
from onset.text import printable

COMPARING = Limit(256 * 2**20, 5 * 60, " With compare: ETag or LastModified the body isn't read.")
DOWNLOADING = Limit(8 * 2**30, 2 * 3600)
REDIRECTS = 10
PAUSES_BEFORE_ASKING = (0, 1, 3, 9)
"""In seconds, for each try to learn what an ambiguous gzip label means."""

_LONGEST_PAUSE = 60
_FOUND = (200, 203, 206)
_ABSENT = (204, 404, 410)
_MOVED = (301, 302, 303, 307, 308)
# More than 405 and 501, because a signed URL is valid for one method only, and many routers handle only GET.
_HEAD_REFUSED = (400, 403, 404, 405, 501)
_MAY_WANT_ACCEPT = (400, 406, 415)
_COMPARED = {Compare.LAST_MODIFIED: "Last-Modified", Compare.CONTENT_MD5: "Content-MD5", Compare.ETAG: "ETag"}


class _Known(NamedTuple):
    """The last body that was read, and how to ask whether it has changed."""

    entry: Entry
    validator: Validator | None


class HttpStore:
    def __init__(self, spec: ConnectionSpec, secret: Secret, patience: float) -> None:
        self._url_of = traits_of(spec).url_of
        self._credentials = login_headers(secret)
        self._web = Web(secret, patience)
        self._known: dict[str, _Known] = {}
        self._steady_versions: dict[tuple[str, str], str] = {}
        self._gives_data: dict[str, bool] = {}
        """True for a path that has given data and never a web page. False once it has given a web page."""
        self._own_pages: dict[str, str] = {}
        """For a path that redirects to a web page, the address of that page, if other paths don't lead there."""

    def scan(self, matchers: Sequence[PathMatcher], compare: Compare = Compare.AUTO) -> Iterator[list[Entry] | Gap]:
        path = matchers[0].path
        entry = self._by_body(path) if compare == Compare.AUTO else self._by_header(path, _COMPARED[compare])
        if entry:
            yield [entry]
        else:
            yield Gap(GapKind.MISSING, printable(without_query(path)), f"{self._name(path)} doesn't exist.")

    def fetch(self, path: str, version: str | None, into: BinaryIO) -> None:
        url = self._url_of(path)
        with closing(self._request("GET", path, {"accept-encoding": encoding_for_download(url)})) as reply:
            if not self._exists(path, reply):
                if reply.status == 204 and version in _versions_without_content(reply):
                    return
                raise deleted(without_query(path))
            if has_ambiguous_label(url, reply):
                self._fetch_with_ambiguous_label(path, reply, into)
            else:
                self._body(path, reply, DOWNLOADING).read(file=into.write)

    def _fetch_with_ambiguous_label(self, path: str, reply: Reply, into: BinaryIO) -> None:
        """The body is saved before the server is asked again, because the address may work only once."""
        body = self._body(path, reply, DOWNLOADING, is_gzip_file=True)
        with TemporaryFile() as saved:
            body.read(file=saved.write)
            reply.close()
            saved.seek(0)
            if body.is_left_compressed and not self._is_stored_as_gzip(path):
                body.inflate(saved, into.write)
            else:
                copyfileobj(saved, into)

    def _is_stored_as_gzip(self, path: str) -> bool:
        """A label that stays when gzip isn't asked for describes the file. With no answer, it means what HTTP says."""
        wait = 0.0
        for pause in PAUSES_BEFORE_ASKING:
            time.sleep(max(pause, min(wait, _LONGEST_PAUSE)))
            try:
                with closing(self._request("GET", path, {"accept-encoding": "identity"})) as reply:
                    return self._exists(path, reply) and is_labelled_gzip(reply)
            except StoreError as error:
                if error.reason not in PASSING_FAULTS:
                    break
                wait = error.retry_after
        return False

    def is_replaced(self, path: str, version: str) -> bool:
        raise _read_only()

    def remove(self, path: str, version: str, to: str | None = None) -> Removed:
        raise _read_only()

    def finish_removal(self, path: str, version: str, to: str | None = None) -> None:
        raise _read_only()

    def close(self) -> None:
        self._web.close()

    def _by_body(self, path: str) -> Entry | None:
        known = self._known.get(path)
        validator = known.validator if known else None
        reply = self._get(path, validator)
        if reply.status == 304 and known and validator:
            reply.close()
            if validator.is_confirmed_by(reply):
                return known.entry
            reply = self._get(path)
        with closing(reply):
            self._known.pop(path, None)
            if not self._exists(path, reply):
                return None
            # Sources have stored digests of the content, so a digest of other bytes would make them fire again.
            body, digest = self._body(path, reply, COMPARING), sha256()
            body.read(content=digest.update)
        entry = Entry(path, body.size, _modified_ns(reply), digest.hexdigest()[:32])
        self._known[path] = _Known(entry, Validator.of(reply, body.size))
        return entry

    def _by_header(self, path: str, header: str) -> Entry | None:
        last = steady = self._steady_versions.get((path, header))
        for _ in range(3):
            if (reply := self._head(path, header)) is None:
                return None
            version = _version_of(reply.headers.get(header, ""))
            if version == last or not reply.headers.get(header):
                break
            last = version
            if header == "Last-Modified" and reply.headers.get(header, "") == reply.headers.get("Date"):
                time.sleep(1)  # Scripts often give the current time, which needs a second to change.
        else:
            return self._by_body(path)  # A header that differs in every answer says nothing about the resource.
        if version != steady:
            self._look_for_page(path, reply, header)
        if not reply.headers.get(header):
            raise StoreError(Reason.HEADER_MISSING, f"{self._name(path)} has no {header} header. Use compare: Auto.")
        self._steady_versions[path, header] = version
        return Entry(path, stated_length(reply.headers), _modified_ns(reply), version)

    def _head(self, path: str, header: str) -> Reply | None:
        """A closed reply, or None if the resource is absent."""
        reply = self._request("HEAD", path, {})
        reply.close()
        if reply.status in _HEAD_REFUSED or (reply.status in (*_FOUND, 204) and not reply.headers.get(header)):
            reply = self._request("GET", path, {})
            reply.close()
        is_signal = reply.status == 204 and reply.headers.get(header)
        return reply if is_signal or self._exists(path, reply) else None

    def _look_for_page(self, path: str, head: Reply, header: str) -> None:
        """Reads the start of the body, unless the headers rule out a web page."""
        if not web_pages.may_be_page(head.headers) or stated_length(head.headers) > COMPARING.size:
            if header in head.headers:  # An error message has no such header.
                self._gives_data.setdefault(path, True)
            return
        with closing(self._get(path)) as reply:
            if self._exists(path, reply):
                self._body(path, reply, COMPARING)

    def _body(self, path: str, reply: Reply, limit: Limit, *, is_gzip_file: bool = False) -> Body:
        """Raises StoreError if the body is a web page that stands in for the file."""
        url = self._url_of(path)
        body = Body(url, reply, limit, is_gzip_file=is_gzip_file)
        was_data = self._gives_data.get(path, False)
        if not web_pages.is_page(reply.headers, start := body.start):
            if not web_pages.is_remark(reply.headers, start):
                self._gives_data.setdefault(path, True)
        elif fault := web_pages.objection(url, reply.request.url, reply.headers, start, was_data=was_data):
            raise self._unexpected_page(path, fault)
        elif self._is_catch_all(path, final := reply.request.url, start):
            raise self._unexpected_page(path, f"redirects to {without_secrets(final)}, as a made-up address does")
        else:
            self._gives_data[path] = False
        return body

    def _is_catch_all(self, path: str, page: str, start: bytes) -> bool:
        """A control request has no login, so that it can't count as a failed one. If it fails, it shows nothing."""
        if self._own_pages.get(path) == page:
            return False
        controls, answered = web_pages.control_addresses(self._url_of(path), page, start), 0
        for control in controls:
            with suppress(StoreError), closing(self._follow("GET", control, {}, {})) as reply:
                is_there = without_secrets(reply.request.url) == without_secrets(page)
                if is_there and web_pages.is_same_page(
                    (page, start), (reply.request.url, Body(control, reply, COMPARING).start)
                ):
                    return True
                answered += not is_temporary(reply.status)
        if answered == len(controls):
            self._own_pages[path] = page
        return False

    def _get(self, path: str, validator: Validator | None = None) -> Reply:
        """For a poll. It accepts gzip even for a gzip file, because stored versions were made from that answer."""
        return self._request("GET", path, {"accept-encoding": "gzip"}, validator)

    def _request(self, method: str, path: str, headers: Mapping[str, str], validator: Validator | None = None) -> Reply:
        return self._follow(method, self._url_of(path), headers, self._credentials, validator)

    def _follow(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        credentials: Mapping[str, str],
        validator: Validator | None = None,
    ) -> Reply:
        """Follows redirects, and returns the final reply."""
        name = shown(without_query(url))
        for hop in range(REDIRECTS + 1):
            conditions = validator.conditions(url) if validator else {}
            sent = {"user-agent": "onset", **headers, **credentials, **conditions}
            reply = self._web.send(method, url, sent, verbatim=hop > 0)
            if "accept" not in sent and _may_want_accept(reply, has_login=bool(credentials)):
                reply.close()
                reply = self._web.send(method, url, sent | {"accept": "*/*"}, verbatim=hop > 0)
            if reply.status == 401 and credentials:
                reply.close()
                raise LoginRejectedForPath(message=f"{name} rejected the login with 401 Unauthorized.")
            if reply.status not in _MOVED or "Location" not in reply.headers:
                return reply
            reply.close()
            try:
                target = follow(url, reply.headers.getlist("Location")[0])
                before, after = origin(url), origin(target)
            except ValueError:
                raise StoreError(Reason.BAD_REDIRECT, f"{name} redirects to an invalid address.") from None
            if after[0] not in (before[0], "https"):
                raise StoreError(Reason.BAD_REDIRECT, f"{name} redirects to an address that isn't https.")
            # Once dropped, credentials stay dropped. Otherwise another origin could redirect back and choose their use.
            url, credentials = target, credentials if after == before else {}
        raise StoreError(Reason.BAD_REDIRECT, f"{name} redirects more than {REDIRECTS} times.")

    def _exists(self, path: str, reply: Reply) -> bool:
        final, wait = reply.request.url, retry_after(reply.headers)
        answer = f"{self._name(path)} answered {reply.status} {responses.get(reply.status, '')}".strip()
        if web_pages.ends_at_sign_in(self._url_of(path), final):
            raise self._unexpected_page(path, f"redirects to {without_secrets(final)}, which is a sign-in page")
        if reply.status == 206 and not whole_range(reply.headers.get("Content-Range", "")):
            raise StoreError(Reason.BAD_RESPONSE, f"{answer}, with only a part of the file.")
        if reply.status in _FOUND + _ABSENT:
            return reply.status in _FOUND
        if is_temporary(reply.status) or (reply.status == 403 and wait):  # Some rate limits answer 403.
            raise StoreError(Reason.SERVER_ERROR, f"{answer}.", retry_after=wait)
        if reply.status == 401:
            why = "after a redirect, which drops the login" if self._credentials else "and the Connection has no login"
            raise StoreError(Reason.ACCESS_DENIED, f"{answer}, {why}.")
        raise StoreError(Reason.ACCESS_DENIED if reply.status in (403, 407) else Reason.BAD_RESPONSE, f"{answer}.")

    def _unexpected_page(self, path: str, fault: str) -> StoreError:
        hint = "The login may have expired." if self._credentials else "The server may want a login."
        return StoreError(Reason.UNEXPECTED_PAGE, f"{self._name(path)} {fault}. {hint}")

    def _name(self, path: str) -> str:
        return shown(without_query(self._url_of(path)))


def _may_want_accept(reply: Reply, *, has_login: bool) -> bool:
    """Accept is sent only after a refusal, because it can change an answer that a source has already seen."""
    if reply.request.method == "HEAD" and reply.status in _HEAD_REFUSED:
        return False  # A GET follows.
    # Firewalls answer 403. With a login, it could also mean a wrong password, which must not be tried twice.
    return reply.status in _MAY_WANT_ACCEPT or (reply.status == 403 and not (has_login or retry_after(reply.headers)))


def _version_of(header: str) -> str:
    return sha256(header.removeprefix("W/").encode()).hexdigest()[:32]


def _versions_without_content(reply: Reply) -> list[str]:
    """The versions that a 204 may have fired as. Release 0.1.0 took it for an empty body."""
    return [_version_of(""), *(_version_of(reply.headers.get(header, "")) for header in _COMPARED.values())]


def _modified_ns(reply: Reply) -> int | None:
    seconds = time_in(reply.headers, "Last-Modified")
    return None if seconds is None else seconds * 10**9


def _read_only() -> StoreError:
    return StoreError("Unsupported", "Onset can't move or delete files over HTTP.")
