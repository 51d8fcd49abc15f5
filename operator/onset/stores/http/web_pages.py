"""Recognises a sign-in page, or another web page, that a server sends with status 200 in place of a file."""

import re
from collections.abc import Mapping
from contextlib import suppress
from html.parser import HTMLParser
from urllib.parse import parse_qsl, unquote, urljoin, urlsplit

from onset.stores.http.addresses import extension, file_name, names_data, without_secrets

_FIRST_TAG = re.compile(
    r"<(head|body|meta|(no)?script|form|title|link|style|div|h[1-3]|p|a|b|br|span|center|table|input|main|iframe"
    r"|section|nav)[\s>/]"
)
# Not after a quote or a separator, where it would be a value in a CSV.
_LATER_TAG = re.compile(r"""(?<![,;|"'])<(!doctype\s+html|html[\s>]|input\s[^<>]*type=["']?password)""")
_LATER_TAG_REACH = 1024
_SIGNS_OF_DATA = re.compile(r"[\n{\[<]|[,;|\t]\S")
_PREAMBLE = re.compile(r"(?:[\s\ufeff]|<\?xml[^>]*>|<!--.*?-->)*+", re.DOTALL)
_SIGN_IN = r"(?:log|sign)[-_ ]?(?:in|on)"
_SIGN_IN_NAME = re.compile(rf"((service)?{_SIGN_IN}|authorize|authenticate|sso)(\.\w+)?")
_SIGN_IN_ADDRESS = re.compile(
    rf"(?<![a-z])({_SIGN_IN}|servicelogin|sso|saml2?|oauth2?|openid|authorize|authenticate|auth|idp|adfs)(?![^/.;:])"
)
_WAY_BACK = re.compile(r"redirect_ur[il]|return_?(to|url)")
_SIGN_IN_TEXT = re.compile(
    rf"\b({_SIGN_IN}|authenticat(e|ion required)|unauthori[sz]ed|access denied|(session|token) (has )?expired"
    r"|anmeld(en|ung)|connexion|iniciar sesión)\b"
)
_SCRIPTED_MOVE = re.compile(r"""location(?:\.href)?\s*(?:=|\.replace\(|\.assign\()\s*["']([^"']+)""")
_MOVING_TEXT = re.compile(r"redirect|loading|javascript")
_PROMPT_REFRESH = re.compile(r"""^\s*\d?\s*[;,]?\s*url\s*=\s*["']?([^"']+)""", re.IGNORECASE)
_MAY_HOLD_HTML = ("txt", "xml", "log", "dat", "bin")
_MADE_UP = "onset-expects-404"
_NAMED_PAGES = ("html", "htm", "xhtml")
_PAGE_EXTENSION = re.compile(r"|\d+|[sxp]?html?|php\d?|as[ph]x?|js[pf]|cfm|cgi|pl|py|do|action|md")


def may_be_page(headers: Mapping[str, str]) -> bool:
    kind = headers.get("Content-Type", "").lower()
    return not kind or "html" in kind


def is_page(headers: Mapping[str, str], start: bytes) -> bool:
    """The bytes decide, because many scripts label any output as text/html."""
    text = _text(start).lower()
    first_tag = preamble.end() if (preamble := _PREAMBLE.match(text)) else 0
    if text.startswith(("<html", "<!doctype html"), first_tag):
        return True
    if not may_be_page(headers) or "<?xml" in text[:first_tag] or text.startswith(("{", "["), first_tag):
        return False
    return bool(_FIRST_TAG.match(text, first_tag) or _LATER_TAG.search(text, first_tag, first_tag + _LATER_TAG_REACH))


def is_remark(headers: Mapping[str, str], start: bytes) -> bool:
    """Whether the body is at most a line of plain words, such as a web page gives when its script fails."""
    is_text = may_be_page(headers) or headers.get("Content-Type", "").lower().startswith("text/plain")
    return not start.strip() or (is_text and not _SIGNS_OF_DATA.search(_text(start).strip()))


def ends_at_sign_in(url: str, final: str) -> bool:
    """Whether the redirects ended at an address such as /login, from which no answer is the file."""
    if _is_same_name(url, final) or names_data(final):
        return False
    query, path = _new_query(url, final), unquote(urlsplit(url).path)
    return (
        bool(_SIGN_IN_NAME.fullmatch(_last_name(final)) and _has_new_sign_in_word(url, final))
        or "samlrequest" in query
        or {"client_id", "redirect_uri"} <= query.keys()
        or any(
            path.strip("/") and path in value and (name in ("next", "continue") or _WAY_BACK.fullmatch(name))
            for name, value in query.items()
        )
    )


def objection(url: str, final: str, headers: Mapping[str, str], start: bytes, *, was_data: bool) -> str | None:
    """Why this web page can't be what `url` stands for, as the rest of a sentence. None if it can.

    `final` is where the redirects ended. With `was_data`, `url` has given data, and never a web page.
    """
    page = _Page(_text(start), headers.get("Refresh", ""))
    onward = page.moves_on(final)
    is_named_page = extension(url) in _NAMED_PAGES
    was_sent_to_sign_in = any(_leads_to_sign_in(url, to, page) for to in (final, onward) if to)
    is_sign_in = page.asks_to_sign_in(needs_heading=is_named_page and url == final)
    if was_sent_to_sign_in or (is_sign_in and not _SIGN_IN_ADDRESS.search(_last_name(url))):
        what = "a sign-in page"
    elif extension(url) in _MAY_HOLD_HTML and not may_be_page(headers):
        return None
    elif names_data(url) or _drops_extension(url, final, headers) or ((was_data or onward) and not is_named_page):
        what = "a web page"
    else:
        return None
    if target := onward or (final != url and final):
        return f"redirects to {without_secrets(target)}, which gives {what} instead of the file"
    return f"gives {what} instead of the file"


def control_addresses(url: str, final: str, start: bytes) -> list[str]:
    """Made-up addresses to try, if `url` led to a page of another name.

    A server that sends one of them to the same page isn't answering for `url` at all.
    """
    if not _last_name(url) or _is_same_name(url, final):
        return []
    parts = urlsplit(url)
    directory = parts.path.rstrip("/").rpartition("/")[0]
    if _Page(_text(start), "").says_more:
        # Many sites give one page for a whole directory. Few send all of a top directory, such as /api, elsewhere.
        top = "/".join(directory.split("/")[:2])
        directory = "" if urlsplit(final).path.startswith(f"{top}/") else top
    return [parts._replace(path=f"{each}/{_MADE_UP}", query="").geturl() for each in dict.fromkeys(["", directory])]


def is_same_page(one: tuple[str, bytes], other: tuple[str, bytes]) -> bool:
    """For two addresses that differ at most in their queries, each with the start of its body.

    A query may choose the page, or may only be a way back.
    """
    return one[0] == other[0] or _Page(_text(one[1]), "").words == _Page(_text(other[1]), "").words


def _leads_to_sign_in(url: str, target: str, page: "_Page") -> bool:
    """An address such as /auth/report.html is only a hint, which the page must bear out."""
    if _is_same_name(url, target):
        return False
    if ends_at_sign_in(url, target) or any(map(_WAY_BACK.fullmatch, _new_query(url, target))):
        return True
    return _has_new_sign_in_word(url, target) and page.may_be_sign_in


def _drops_extension(url: str, final: str, headers: Mapping[str, str]) -> bool:
    """Whether the address of a file led to that of a page. Some scripts do send HTML as .xls, but they say so."""
    is_offered_as_file = not may_be_page(headers) or "filename" in headers.get("Content-Disposition", "")
    is_file = not _PAGE_EXTENSION.fullmatch(extension(url))
    return is_file and extension(final) != extension(url) and not (_is_same_name(url, final) or is_offered_as_file)


def _last_name(url: str) -> str:
    parts = urlsplit(url)
    return file_name(parts._replace(path=parts.path.rstrip("/")).geturl())


def _is_same_name(url: str, target: str) -> bool:
    """As on a mirror, on a CDN, at a signed address, or with a slash added."""
    return bool(_last_name(url)) and _last_name(url) == _last_name(target)


def _has_new_sign_in_word(url: str, target: str) -> bool:
    before, after = (
        set(_SIGN_IN_ADDRESS.findall(parts.netloc + unquote(parts.path)))
        for parts in (urlsplit(url.lower()), urlsplit(target.lower()))
    )
    return bool(after - before)


def _new_query(url: str, target: str) -> dict[str, str]:
    """The parameters that a redirect to another path has added, with names in lower case."""
    before, after = urlsplit(url), urlsplit(target)
    added = set(parse_qsl(after.query)) - set(parse_qsl(before.query))
    return {name.lower(): value for name, value in added if after[1:3] != before[1:3]}


def _text(start: bytes) -> str:
    return start.decode("utf-16" if start.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8", errors="replace")


class _Page(HTMLParser):
    """Many ordinary pages have a box or a link for signing in. A sign-in page says nothing else."""

    def __init__(self, text: str, refresh: str) -> None:
        super().__init__()
        self._open = dict.fromkeys(("title", "h1", "script", "noscript", "style", "form", "a", "button"), False)
        self._headings: list[str] = []
        self.words: list[str] = []
        self._has_password = self._has_saml_request = self.says_more = False
        self._refreshes: list[str] = _PROMPT_REFRESH.findall(refresh)
        self._scripted_moves: list[str] = []
        with suppress(AssertionError):  # That is how the parser reports a malformed declaration.
            self.feed(text)

    @property
    def may_be_sign_in(self) -> bool:
        return self._has_password or not self.says_more or any(map(_SIGN_IN_TEXT.match, self._headings))

    def asks_to_sign_in(self, *, needs_heading: bool) -> bool:
        if self._has_password and any(map(_SIGN_IN_TEXT.search, self._headings)):
            return True
        return not self.says_more and (self._has_saml_request or (self._has_password and not needs_heading))

    def moves_on(self, url: str) -> str | None:
        """Where the page sends a browser at once. A script counts only on a page that says nothing else."""
        with suppress(ValueError):
            if targets := self._refreshes or ([] if self.says_more else self._scripted_moves):
                target = urljoin(url, targets[0].strip())
                return target if urlsplit(target)[1:3] != urlsplit(url)[1:3] else None
        return None

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        values = {name: value or "" for name, value in attrs}
        if tag in self._open:
            self._open[tag] = True
        elif tag == "input":
            self._has_password |= values.get("type", "").lower() == "password"
            self._has_saml_request |= values.get("name") == "SAMLRequest"
        elif tag == "meta" and values.get("http-equiv", "").lower() == "refresh" and not self._open["noscript"]:
            self._refreshes += _PROMPT_REFRESH.findall(values.get("content", ""))

    def handle_endtag(self, tag: str) -> None:
        if tag in self._open:
            self._open[tag] = False

    def handle_data(self, data: str) -> None:
        inside = {tag for tag, is_open in self._open.items() if is_open}
        words = data.strip().lower()
        if words and not inside & {"script", "style"}:
            self.words.append(words)
        if "script" in inside:
            self._scripted_moves += filter(_SIGN_IN_ADDRESS.search, _SCRIPTED_MOVE.findall(data))
        elif inside & {"title", "h1"}:
            self._headings.append(words)
        elif not inside and any(map(str.isalnum, words)):
            self.says_more |= not (_SIGN_IN_TEXT.search(words) or _MOVING_TEXT.search(words))
