import gzip
import itertools
import time
from email.utils import formatdate
from types import SimpleNamespace
from urllib.parse import unquote_to_bytes

import pytest

from onset.api.filetrigger import Compare
from onset.stores import GapKind, LoginRejected, LoginRejectedForPath, StoreError
from onset.stores.http import store as http
from onset.stores.http import validators
from tests.servers.process import wait_until
from tests.stores.curl import curl
from tests.stores.fakes import Relay, Website
from tests.stores.support import SHORT

LONG_AGO = 1_000_000_000


def page(request):
    return 200, {}, b"page"


def wait_for_requests(nginx, path, expected):
    def answered():
        return [line.replace(f" {path} ", " ") for line in nginx.requests() if f" {path} " in line]

    wait_until(lambda: len(answered()) >= len(expected), "nginx has logged the requests")
    assert answered() == expected


@pytest.mark.servers
@pytest.mark.parametrize(("place", "again"), [("", 304), ("/dated", 200), ("/gzip", 200), ("/bare", 200)])
def test_only_a_different_body_counts(nginx, connect, top, place, again):
    path, client = f"{place}{top}/a.csv", connect(nginx)
    nginx.put(path, "one", LONG_AGO)
    first = client.entry(path)
    assert client.entry(path) == first
    wait_for_requests(nginx, path, ["GET 200", f"GET {again}"])
    nginx.put(path, "one", LONG_AGO + 5)
    assert (client.entry(path).version, first.size) == (first.version, 3)
    nginx.put(path, "two", LONG_AGO + 9)
    assert client.entry(path).version != first.version
    assert client.read(path, first.version) == b"two"


def test_validators_from_the_second_of_a_change_are_not_trusted(connect):
    now = formatdate(usegmt=True)
    with Website(lambda request: (200, {"Date": now, "Last-Modified": now, "ETag": '"1"'}, b"")) as site:
        client = connect(site)
        assert client.scan("/") == client.scan("/")
        assert not any(name.lower().startswith("if-") for name in site.requests[1].headers)


@pytest.mark.servers
@pytest.mark.parametrize("compare", [Compare.ETAG, Compare.LAST_MODIFIED])
@pytest.mark.parametrize(("place", "requests"), [("", ["HEAD 200"]), ("/get-only", ["HEAD 405", "GET 200"])])
def test_comparing_by_a_header(nginx, connect, top, compare, place, requests):
    path, client = f"{place}{top}/a.csv", connect(nginx)
    nginx.put(path, "one", LONG_AGO)
    first = client.entry(path, compare)
    assert (first.size, client.entry(path, compare)) == (3, first)
    wait_for_requests(nginx, path, requests * 3)  # A new value is asked for twice.
    nginx.put(path, "one", LONG_AGO + 1)
    assert client.entry(path, compare).version != first.version


@pytest.mark.servers
def test_comparing_by_content_md5(nginx, connect, top):
    nginx.put(f"/md5{top}", "one")
    versions = [connect(nginx).entry(f"/md5{top}?md5={md5}", Compare.CONTENT_MD5).version for md5 in "aab"]
    assert versions[0] == versions[1] != versions[2]


@pytest.mark.servers
@pytest.mark.parametrize("compare", [Compare.ETAG, Compare.LAST_MODIFIED, Compare.CONTENT_MD5])
def test_an_absent_header_is_an_error(nginx, connect, top, compare):
    nginx.put(f"/bare{top}", "one")
    error = connect(nginx).failure(f"/bare{top}", compare)
    assert error.reason == "HeaderMissing"
    assert "compare: Auto" in error.message


@pytest.mark.servers
def test_statuses_are_told_apart_and_the_query_is_never_shown(nginx, connect):
    client = connect(nginx)
    for path in ("/absent", "/gone"):
        (gap,) = client.scan(f"{path}?token=hunter2")
        assert (gap.kind, gap.path, gap.message) == (GapKind.MISSING, path, f"{nginx.url}{path} doesn't exist.")
    for path, reason in {"/forbidden": "AccessDenied", "/broken": "ServerError"}.items():
        error = client.failure(f"{path}?token=hunter2")
        assert (error.reason, "hunter2" in error.message) == (reason, False)
    assert connect(nginx, {"ca.crt": nginx.authority}).failure("/a").reason == "AccessDenied"


@pytest.mark.servers
def test_a_redirect_within_the_origin_keeps_the_login(nginx, connect, top):
    nginx.put(f"{top}/a b.csv", "one")
    assert connect(nginx).read(f"/moved{top}/a b.csv") == b"one"


@pytest.mark.servers
def test_a_redirect_never_leaves_https(nginx, connect):
    with Website(page) as site:
        assert connect(nginx).failure(f"/away?to={site.url}/").reason == "BadRedirect"
        assert site.requests == []


@pytest.mark.parametrize(
    ("secret", "header", "value"),
    [
        ({"username": "u", "password": "p"}, "Authorization", "Basic dTpw"),
        ({"token": "t\n"}, "Authorization", "Bearer t"),
        ({"headers": "X-Key: a:b\r\nX-More: c\n"}, "X-Key", "a:b"),
        ({"headers": '{"X-Key": "a"}'}, "X-Key", "a"),
    ],
)
def test_credentials_go_to_the_origin_alone(connect, secret, header, value):
    def away(request):
        return page(request) if request.path == "/back" else (302, {"Location": other.url}, b"")

    with Website(away) as origin, Website(lambda request: (307, {"Location": f"{origin.url}/back"}, b"")) as other:
        assert connect(origin, secret, secretName="login").read("/") == b"page"
        assert [request.headers[header] for request in origin.requests + other.requests] == [value, None, None]


def test_another_origin_cannot_reject_the_login(connect):
    with Website(lambda _: (401, {}, b"")) as other, Website(lambda _: (302, {"Location": other.url}, b"")) as origin:
        assert not isinstance(connect(origin, {"token": "t"}, secretName="login").failure(), LoginRejected)


@pytest.mark.parametrize("location", ["/", "file:///etc/hostname", "http://[", "http://127.0.0.1:1\\@127.0.0.1/"])
def test_bad_redirects(connect, location):
    with Website(lambda request: (302, {"Location": location}, b"")) as site:
        assert connect(site).failure().reason == "BadRedirect"


@pytest.mark.parametrize(
    ("headers", "body"),
    [
        pytest.param({}, itertools.repeat(b"x" * 65536), id="endless"),
        pytest.param({"Content-Length": str(2**40)}, b"", id="huge"),
        pytest.param({"Content-Encoding": "gzip"}, gzip.compress(bytes(2**23)), id="a decompression bomb"),
    ],
)
def test_a_body_is_bounded_in_size(connect, monkeypatch, headers, body):
    for limit in ("COMPARING", "DOWNLOADING"):
        monkeypatch.setattr(http, limit, getattr(http, limit)._replace(size=2**20))
    with Website(lambda request: (200, {**headers, "Content-Type": "text/csv", "ETag": "1"}, body)) as site:
        client = connect(site)
        assert client.failure().reason == "BodyTooLarge"
        with pytest.raises(StoreError, match="over 1 MiB"):
            client.read("/")
        assert client.listed("/", Compare.ETAG)


def slowly(blocks):
    for block in blocks:
        time.sleep(0.05)
        yield block


def test_a_body_is_bounded_in_time(connect, monkeypatch):
    monkeypatch.setattr(http, "COMPARING", http.COMPARING._replace(seconds=0.2))
    with Website(lambda request: (200, {}, slowly(itertools.repeat(bytes(65536))))) as site:
        assert "still sending" in connect(site).failure().message


def test_a_healthy_download_may_outlast_the_patience(connect):
    with Website(lambda request: (200, {}, slowly([bytes(65536)] * 35))) as site:
        assert len(connect(site, patience=SHORT).read("/")) == 35 * 65536


@pytest.mark.parametrize("after", [20, 100], ids=["headers", "a body of no stated length"])
def test_a_drip_is_never_taken_for_the_end(connect, after):
    with Website(lambda request: (200, {"Padding": "x" * 50}, bytes(1000))) as site, Relay(site) as relay:
        relay.fail("drip", after)
        assert connect(site, url=relay.url, patience=SHORT / 2).failure().reason == "TimedOut"


def test_a_path_is_sent_as_written(connect):
    with Website(page) as site:
        connect(site).scan("//a:b//c%2Fd é?x=1&y=%20")
        assert site.requests[0].requestline == "GET //a:b//c%2Fd%20%C3%A9?x=1&y=%20 HTTP/1.1"


@pytest.mark.servers
@pytest.mark.parametrize("place", ["/dated", "/gzip"])
def test_a_large_body_is_not_read_again_until_its_date_or_weak_etag_changes(nginx, connect, top, place):
    path, client = f"{place}{top}/a.csv", connect(nginx)
    nginx.put(path, b"1" * 2**21, LONG_AGO)
    first = client.entry(path)
    assert client.entry(path) == first
    wait_for_requests(nginx, path, ["GET 200", "GET 304"])
    nginx.put(path, b"2" * 2**21, LONG_AGO - 60)
    assert client.entry(path).version != first.version


@pytest.mark.parametrize("size", [3, 2**21])
@pytest.mark.parametrize("repeats_the_date", [True, False])
def test_a_new_body_with_an_older_date_is_a_change(connect, size, repeats_the_date):
    def answer(request):
        dated = {"Last-Modified": formatdate(modified, usegmt=True)}
        if "If-Modified-Since" in request.headers:
            return 304, dated if repeats_the_date else {}, b""
        return 200, dated, body * size

    with Website(answer) as site:
        client, modified, body = connect(site), LONG_AGO, b"1"
        first = client.entry("/a.csv")
        modified, body = LONG_AGO - 60, b"2"
        assert client.entry("/a.csv").version != first.version


@pytest.mark.servers
def test_even_a_strong_etag_is_believed_only_for_a_while(nginx, connect, top, monkeypatch):
    monkeypatch.setattr(validators, "TRUSTED_SECONDS", 0)
    nginx.put(top, "one", LONG_AGO)
    first = (client := connect(nginx)).entry(top)
    nginx.put(top, "two", LONG_AGO)
    assert client.entry(top).version != first.version


@pytest.mark.parametrize("compare", [Compare.AUTO, Compare.ETAG, Compare.LAST_MODIFIED])
def test_validators_that_differ_in_every_answer_are_no_change(connect, compare):
    def answer(request):
        date = formatdate(next(ticks), usegmt=True)
        return 200, {"ETag": f'"{date}"', "Last-Modified": date, "Content-Type": "text/csv"}, body

    ticks, body = itertools.count(LONG_AGO), b"one"
    with Website(answer) as site:
        client = connect(site)
        first = client.entry("/a.csv", compare).version
        assert client.entry("/a.csv", compare).version == first
        body = b"two"
        assert client.entry("/a.csv", compare).version != first


def test_a_last_modified_that_is_always_now_is_no_change(connect, monkeypatch):
    def answer(request):
        return 200, dict.fromkeys(("Date", "Last-Modified"), formatdate(clock[0], usegmt=True)), b"one"

    clock = [LONG_AGO]
    monkeypatch.setattr(http, "time", SimpleNamespace(sleep=lambda seconds: clock.insert(0, clock[0] + seconds)))
    with Website(answer) as site:
        client = connect(site)
        first = client.entry("/a.csv", Compare.LAST_MODIFIED).version
        clock[0] += 60
        assert client.entry("/a.csv", Compare.LAST_MODIFIED).version == first


def test_a_download_does_not_mind_another_etag_than_head_gave(connect):
    with Website(lambda request: (200, {"ETag": f'W/"{request.command}"'}, b"one")) as site:
        client = connect(site)
        assert client.read("/a.csv", client.entry("/a.csv", Compare.ETAG).version) == b"one"


@pytest.mark.parametrize(
    "location",
    [
        "/größe/é.csv".encode(),
        "/voilà".encode(),
        "/Å?name=漢".encode(),
        b"/latin-\xe9.csv",
        b"/two words.csv",
        b"../b.csv",
        b"b.csv#part",
        b"?page=2",
        b"//127.0.0.1:PORT/a//b",
        b"http://127.0.0.1:PORT/x/../b.csv",
        b"/b.csv?signature=a%2fb%3d&parts=[1|2]&rate=5%",
    ],
)
@pytest.mark.servers
def test_a_redirect_leads_where_it_leads_curl(connect, location):
    def answer(request):
        if request.path == "/in/a.csv":
            return 302, {"Location": location.replace(b"PORT", b"%d" % site.port).decode("latin-1")}, b""
        target = request.path.encode("latin-1")
        return 200, {}, target if b"signature" in target else unquote_to_bytes(target)

    with Website(answer) as site:
        assert connect(site).read("/in/a.csv") == curl(f"{site.url}/in/a.csv")


@pytest.mark.parametrize("status", [202, 408, 425, 429, 503])
@pytest.mark.parametrize(
    ("header", "seconds"),
    [("120", 120), (formatdate(LONG_AGO + 90, usegmt=True), 90), ("9" * 400, 3600), ("-5", 0), ("soon", 0)],
    ids=["seconds", "a date", "too long", "negative", "nonsense"],
)
def test_a_busy_server_says_how_long_to_wait(connect, status, header, seconds):
    with Website(lambda _: (status, {"Retry-After": header, "Date": formatdate(LONG_AGO, usegmt=True)}, b"")) as site:
        error = connect(site).failure()
    assert (error.reason, error.retry_after) == ("ServerError", seconds)


def test_one_408_is_retried_at_once(connect):
    answers = iter([(408, {}, b""), (200, {}, b"one")])
    with Website(lambda request: next(answers)) as site:
        assert connect(site).read("/") == b"one"


def test_a_401_is_about_one_path(connect):
    with Website(lambda request: (401, {}, b"")) as site:
        error = connect(site, {"token": "t"}, secretName="login").failure("/typo?key=hunter2")
    assert isinstance(error, LoginRejectedForPath)
    assert error.message.startswith(f"{site.url}/typo rejected")


def test_proxy_variables(connect, monkeypatch):
    with Website(page) as site, Website(lambda request: (200, {}, b"proxied")) as proxy:
        monkeypatch.setenv("HTTP_PROXY", f"http://u:p@127.0.0.1:{proxy.port}")
        assert connect(site).read("/a") == b"proxied"
        (request,) = proxy.requests
        assert (request.path, request.headers["Proxy-Authorization"]) == (f"{site.url}/a", "Basic dTpw")
        for exempt in ("127.0.0.1", "example.com, 127.0.0.0/8"):
            monkeypatch.setenv("NO_PROXY", exempt)
            assert connect(site).read("/a") == b"page"


@pytest.mark.servers
def test_https_goes_through_a_proxy_in_a_tunnel(nginx, connect, top, monkeypatch):
    class Tunnel(Relay):
        def serve(self, client):
            with client.makefile("rb") as lines:
                self.request = b"".join(iter(lines.readline, b"\r\n"))
            client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            super().serve(client)

    nginx.put(top, "one")
    with Tunnel(nginx) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", proxy.url)
        assert connect(nginx).read(top) == b"one"
        assert proxy.request.startswith(b"CONNECT ")
        assert b"authorization" not in proxy.request.lower()
