"""Recognises a sign-in page, or another web page, that a server sends with status 200 in place of a file."""

import re
from collections.abc import Mapping
from contextlib import suppress
from html.parser import HTMLParser
from urllib.parse import parse_qsl, unquote, urljoin, urlsplit

from onset.stores.http.addresses import extension, file_name, names_data, without_secrets

_DOCUMENT = re.compile(r"<(!doctype\s+html|html|head|body|meta|script|form)[\s>/]")
_FRAGMENT = re.compile(r"<(title|link|style|div|h[1-3]|p|a|b|br|span|center|table|input|main|iframe)[\s>/]")
_PREAMBLE = re.compile(r"(?:[\s\ufeff]|<\?xml[^>]*>|<!--.*?-->)*+", re.DOTALL)
_SIGN_IN = r"(?:log|sign)[-_ ]?(?:in|on)"
_SIGN_IN_NAME = re.compile(rf"{_SIGN_IN}(\.\w+)?")
_SIGN_IN_ADDRESS = re.compile(
    rf"(?<![a-z])({_SIGN_IN}|servicelogin|sso|saml2?|oauth2?|openid|authorize|authenticate|auth|idp|adfs)(?![^/.;:])"
)
_SIGN_IN_QUERY = re.compile(r"samlrequest|redirect_ur[il]|return_?(to|url)")
_SIGN_IN_TEXT = re.compile(
    rf"\b({_SIGN_IN}|authenticat(e|ion required)|unauthori[sz]ed|access denied|(session|token) (has )?expired"
    r"|anmeld(en|ung)|connexion|iniciar sesión)\b"
)
_SCRIPTED_MOVE = re.compile(r"""location(?:\.href)?\s*(?:=|\.replace\(|\.assign\()\s*["']([^"']+)""")
_REFRESH = re.compile(r"""url\s*=\s*["']?([^"']+)""", re.IGNORECASE)
_MAY_HOLD_HTML = ("txt", "xml", "log", "dat", "bin")
_MANY_WORDS = 150
_FEW_WORDS = 30
_NEXT_TO_NO_WORDS = 4


def may_be_page(headers: Mapping[str, str]) -> bool:
    kind = headers.get("Content-Type", "").lower()
    return not kind or "html" in kind


def is_page(headers: Mapping[str, str], start: bytes) -> bool:
    """The bytes decide, because many scripts label any output as text/html."""
    text = _text(start).lower()
    first_tag = preamble.end() if (preamble := _PREAMBLE.match(text)) else 0
    if text.startswith(("<html", "<!doctype html"), first_tag):
        return True
    return may_be_page(headers) and any(tags.match(text, first_tag) for tags in (_DOCUMENT, _FRAGMENT))


def ends_at_sign_in(url: str, final: str) -> bool:
    """Whether the redirects ended at an address such as /login, from which no answer is the file."""
    return bool(_SIGN_IN_NAME.fullmatch(file_name(final))) and not names_data(final) and _leads_to_sign_in(url, final)


def objection(url: str, final: str, headers: Mapping[str, str], start: bytes, *, was_data: bool) -> str | None:
    """Why this web page can't be what `url` stands for, as the rest of a sentence. None if it can.

    `final` is where the redirects ended. With `was_data`, the last body from `url` was not a web page.
    """
    page = _Page(_text(start), headers.get("Refresh", ""))
    onward = page.moves_on(final)
    is_named_page = extension(url) in ("html", "htm", "xhtml")
    was_sent_to_sign_in = not page.is_article and any(_leads_to_sign_in(url, to) for to in (final, onward) if to)
    is_sign_in = page.asks_to_sign_in(needs_words=is_named_page and url == final)
    if was_sent_to_sign_in or (is_sign_in and not _SIGN_IN_ADDRESS.search(file_name(url))):
        what = "a sign-in page"
    elif extension(url) in _MAY_HOLD_HTML and not may_be_page(headers):
        return None
    elif names_data(url) or ((was_data or onward) and not is_named_page):
        what = "a web page"
    else:
        return None
    if target := onward or (final != url and final):
        return f"redirects to {without_secrets(target)}, which gives {what} instead of the file"
    return f"gives {what} instead of the file"


def _sign_in_words(url: str) -> set[str]:
    parts = urlsplit(url.lower())
    return set(_SIGN_IN_ADDRESS.findall(parts.netloc + unquote(parts.path)))


def _leads_to_sign_in(url: str, target: str) -> bool:
    """Whether `target` is named like a sign-in page, or is told where to return to, and `url` isn't."""
    before, after = urlsplit(url), urlsplit(target)
    if file_name(url) and file_name(url) == file_name(target):  # A mirror, a CDN or a signed address.
        return False
    if _sign_in_words(target) - _sign_in_words(url):
        return True
    return after.path != before.path and any(
        _SIGN_IN_QUERY.fullmatch(name.lower()) or (name in ("next", "continue") and unquote(before.path) in value)
        for name, value in set(parse_qsl(after.query)) - set(parse_qsl(before.query))
    )


def _text(start: bytes) -> str:
    return start.decode("utf-16" if start.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8", errors="replace")


class _Page(HTMLParser):
    """Many ordinary pages have a box or a link for signing in. What sets a sign-in page apart is having little else."""

    def __init__(self, text: str, refresh: str) -> None:
        super().__init__()
        self._open = dict.fromkeys(("title", "h1", "script", "style", "form", "a", "button"), False)
        self._heading = ""
        self._words: list[str] = []
        self._has_password = self._has_saml_request = False
        self._targets: list[str] = _REFRESH.findall(refresh)
        with suppress(AssertionError):  # That is how the parser reports a malformed declaration.
            self.feed(text)

    @property
    def is_article(self) -> bool:
        return len(self._words) >= _MANY_WORDS and not self._has_password

    def asks_to_sign_in(self, *, needs_words: bool) -> bool:
        """With `needs_words`, a password field alone is not enough."""
        is_bare = len(self._words) < _FEW_WORDS
        if _SIGN_IN_TEXT.search(self._heading.lower()):
            return self._has_password or is_bare
        if is_bare and (self._has_saml_request or _SIGN_IN_TEXT.search(" ".join(self._words).lower())):
            return True
        return self._has_password and len(self._words) < _NEXT_TO_NO_WORDS and not needs_words

    def moves_on(self, url: str) -> str | None:
        """Where the page sends a browser, if it does little else."""
        with suppress(ValueError):
            if self._targets and len(self._words) < _FEW_WORDS:
                target = urljoin(url, self._targets[0].strip())
                return target if urlsplit(target)[1:3] != urlsplit(url)[1:3] else None
        return None

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        values = {name: value or "" for name, value in attrs}
        if tag in self._open:
            self._open[tag] = True
        elif tag == "input":
            self._has_password |= values.get("type", "").lower() == "password"
            self._has_saml_request |= values.get("name") == "SAMLRequest"
        elif tag == "meta" and values.get("http-equiv", "").lower() == "refresh":
            self._targets += _REFRESH.findall(values.get("content", ""))

    def handle_endtag(self, tag: str) -> None:
        if tag in self._open:
            self._open[tag] = False

    def handle_data(self, data: str) -> None:
        inside = {tag for tag, is_open in self._open.items() if is_open}
        if "script" in inside:
            self._targets += filter(_SIGN_IN_ADDRESS.search, _SCRIPTED_MOVE.findall(data))
        if inside & {"title", "h1"}:
            self._heading += f" {data}"
        if inside <= {"h1"}:
            self._words += data.split()
