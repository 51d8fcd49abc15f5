"""A sign-in page is never taken for the file, and a source that is a web page works."""

import gzip
from itertools import pairwise

import pytest

from onset.api.filetrigger import Compare
from onset.stores import StoreError
from tests.servers import Nginx
from tests.stores.fakes import Website

FORM = '<form><label>Name</label><input name="user"><input type="password"><button>Go</button></form>'
SIGN_IN = f"<!DOCTYPE html><html><title>Sign in to Rates</title><body>{FORM}</body></html>"
APP = '<!doctype html><html><head><script src="/app.js"></script></head><body><div id="app"></div></body></html>'
NEWS = f'<html><title>News</title><a href="/login">Log in</a>{FORM}<h1>Rates</h1><p>They rose again today.</p></html>'
ARTICLE = f"<html><title>How to sign in</title><p>{'word ' * 200}</p></html>"


def html(text, **headers):
    return 200, {"Content-Type": "text/html; charset=utf-8", "ETag": '"1"', **headers}, text.encode()


def to(location):
    return 302, {"Location": location}, b""


def refresh(target):
    return html(f'<html><head><meta http-equiv="Refresh" content="0; URL={target}"></head></html>')


def route(answers, only=None):
    """The source gets the first answer, and each redirect the next. So does any other path, unless `only` is given."""
    places = {step[1]["Location"]: after for step, after in pairwise(answers) if "Location" in step[1]}
    return Website(
        lambda request: places.get(request.path, answers[0] if only in (None, request.path) else (404, {}, b""))
    )


STAND_INS = {
    "a redirect": ([to("/login?next=x"), html(SIGN_IN)], "/login"),
    "several hops": ([to("/a"), to("/b"), to("/portal"), html(SIGN_IN)], "/portal"),
    "a script that draws the form": ([to("/oauth2/authorize?state=hunter2"), html(APP)], "/oauth2/authorize"),
    "a way back": ([to("/start?redirect_uri=hunter2"), html(APP)], "/start"),
    "a session id": ([to("/sso/hunter2hunter2hunter2hunter2;id=hunter2"), html(APP)], "/sso/..."),
    "no sign of a login": ([to("/portal/"), html(APP)], "/portal/"),
    "the company's front page": ([to("/welcome?ref=hunter2"), html(NEWS)], "/welcome"),
    "plain text": ([to("/users/sign_in"), (200, {"Content-Type": "text/plain"}, b"Who?")], "/users/sign_in"),
    "a broken sign-in page": ([to("/login"), (404, {}, b"")], "/login"),
    "meta refresh": ([refresh("/login?key=hunter2")], "/login"),
    "a Refresh header": ([html("<html></html>", Refresh="0;url=/login")], "/login"),
    "a scripted redirect": ([html('<script>window.location.href = "/login"</script>')], "/login"),
    "in place": ([html(SIGN_IN)], None),
    "in place, mislabelled": ([html(f"\ufeff <!-- a -->\n{SIGN_IN}", **{"Content-Type": ""})], None),
    "in place, after a warning": ([html(f"Warning: session_start()\n{SIGN_IN}")], None),
    "JSON, after a slash": ([to("/accounts/login/"), (200, {}, b'{"detail": "Who?"}')], "/accounts/login/"),
    "OAuth in plain text": ([to("/oauth2/authorize?redirect_uri=x"), (200, {}, b"Who?")], "/oauth2/authorize"),
    "OAuth under any name": ([to("/go?client_id=1&redirect_uri=x"), (200, {}, b"Who?")], "/go"),
    "a choice of providers": ([to("/auth/start"), html("<title>Sign in</title><p>Choose one.</p>")], "/auth/start"),
    "in place, compressed": (
        [(200, html("")[1] | {"Content-Encoding": "gzip"}, gzip.compress(SIGN_IN.encode()))],
        None,
    ),
    "SAML": ([html('<html><form method="post"><input name="SAMLRequest"></form></html>')], None),
}


@pytest.mark.parametrize("path", ["/rates.csv", "/rates.json", "/export", "/rates.html"])
@pytest.mark.parametrize(("answers", "named"), STAND_INS.values(), ids=STAND_INS)
def test_a_sign_in_page_neither_fires_nor_downloads(connect, path, answers, named):
    with route(answers) as site:
        client = connect(site, {"token": "expired"}, secretName="login")
        with pytest.raises(StoreError) as raised:
            client.read(path)
        for error in (raised.value, client.failure(path), client.failure(path, Compare.ETAG)):
            assert error.reason == "UnexpectedPage"
            assert named is None or f"redirects to {site.url}{named}," in error.message
            assert "hunter2" not in error.message


@pytest.mark.servers
def test_a_sign_in_page_on_another_host_is_named(connect):
    with Nginx("127.0.0.2", login=False, directives="default_type text/html;") as portal:
        portal.put("/welcome", f"<html><title>Portal</title>{FORM}</html>")
        with Nginx(login=False, directives=f"return 302 {portal.url}/welcome;") as site:
            assert (
                f"redirects to {portal.url}/welcome, which gives a sign-in" in connect(site).failure("/export").message
            )


@pytest.mark.parametrize("path", ["/rates.csv", "/day.tar.gz", "/export?format=json"])
@pytest.mark.parametrize("answers", [[html(APP)], [to("/"), html(NEWS)], [html(APP, **{"Content-Type": "text/csv"})]])
def test_no_web_page_passes_for_a_data_file(connect, path, answers):
    with route(answers) as site:
        assert connect(site).failure(path).reason == "UnexpectedPage"


@pytest.mark.parametrize("start", ["<section>", "<noscript>x</noscript>", "Session expired.<br>", "Warning: x\n"])
def test_a_form_is_found_after_any_start(connect, start):
    with route([html(start + FORM)]) as site:
        assert connect(site).failure("/rates.csv").reason == "UnexpectedPage"


@pytest.mark.parametrize("path", ["/rates.xls", "/grid.nc"])
@pytest.mark.parametrize("answers", [[to("/portal/"), html(APP)], [to("/index.html"), html(NEWS)]])
def test_a_file_does_not_redirect_to_a_page(connect, path, answers):
    with route(answers) as site:
        assert connect(site).failure(path).reason == "UnexpectedPage"


@pytest.mark.parametrize(
    "bodies", [[NEWS, "Database error, try later"], ["Database error, try later"], [NEWS, '{"error":\n1}']]
)
def test_a_web_page_works_again_after_a_hiccup(connect, bodies):
    answers = map(html, [*bodies, NEWS])
    with Website(lambda request: next(answers)) as site:
        client = connect(site)
        assert [client.entry("/rates").size for _ in range(len(bodies) + 1)][-1] == len(NEWS)


def test_a_web_page_does_not_replace_what_was_data(connect):
    answers = iter([html("a,b"), html(APP), html("a,b")])
    with Website(lambda request: next(answers)) as site:
        client = connect(site)
        first = client.entry("/export")
        assert client.failure("/export").reason == "UnexpectedPage"
        assert client.entry("/export") == first


HONEST = {
    "a page with a login box": ("/news", [html(NEWS)]),
    "a page that has moved": ("/latest", [to("/news/2027"), html(NEWS)]),
    "the top page": ("/", [to("/en/"), html(APP)]),
    "a page that reloads itself": ("/status", [refresh("/status")]),
    "an article on signing in": ("/help", [to("/docs/auth/"), html(ARTICLE)]),
    "a sign-in page that is the source": ("/login", [to("/login/"), html(SIGN_IN)]),
    "a CSV labelled as HTML": ("/rates.csv", [html("login,password\n<b>,x")]),
    "XML labelled as HTML": ("/rates.xml", [html('<?xml version="1.0"?><rates><title>Sign in</title></rates>')]),
    "a spreadsheet in HTML": ("/rates.xls", [html("<html><table><tr><td>1</td></tr></table></html>")]),
    "HTML as text": ("/source.txt", [html(APP, **{"Content-Type": "text/plain"})]),
    "a signed address": ("/rates.csv", [to("/auth/blob?signature=1&redirect_uri=x"), html("a,b")]),
    "a signed address of a page": ("/news.html", [to("/auth/news.html?signature=1"), html(NEWS)]),
    "a hint to sign in": ("/rates.html", [html("<html><p>Sign in for historic rates.</p></html>")]),
    "a last login": ("/status", [html("<html><title>Status</title>Ready. Last login 2026-12-30.</html>")]),
    "an index": ("/reports/logon/", [html("<html><h1>Index of /reports/logon/</h1><a>a.csv</a></html>")]),
    "a report behind a login": ("/latest", [to("/auth/report-42.html"), html("<html>EUR 1.08</html>")]),
    "a page that signs out later": ("/rates", [html(NEWS, Refresh="900; url=/login")]),
    "an XML table": ("/rates.xml", [html('<?xml version="1.0"?><table><row>1</row></table>')]),
    "HTML in a CSV": ("/mail.csv", [html('id,body\n1,"<html><p>Hello</p></html>"')]),
    "HTML in JSON": ("/mail.json", [html('{"body": "Hello <html>"}')]),
    "a spreadsheet from a script": (
        "/rates.xls",
        [to("/export.php"), html("<table></table>", **{"Content-Type": "application/vnd.ms-excel"})],
    ),
    "a script that has moved": ("/index.php", [to("/home"), html(NEWS)]),
    "a file about logins": ("/latest", [to("/login.csv"), html("a,b")]),
}


@pytest.mark.parametrize(("path", "answers"), HONEST.values(), ids=HONEST)
def test_honest_answers_work(connect, path, answers):
    with route(answers, only=path) as site:
        for compare in (Compare.AUTO, Compare.ETAG):
            client = connect(site, {"token": "t"}, secretName="login")
            assert client.read(path, client.entry(path, compare).version) == answers[-1][2]


def test_a_page_that_has_moved_costs_one_control_request_without_the_login(connect):
    with route([to("/news/2027"), html(NEWS)], only="/latest") as site:
        client = connect(site, {"token": "t"}, secretName="login")
        assert client.entry("/latest") == client.entry("/latest")
        (control,) = (request for request in site.requests if request.path not in ("/latest", "/news/2027"))
    assert "authorization" not in control.headers


def hang_up():
    raise ConnectionResetError


@pytest.mark.parametrize(
    ("path", "route", "page", "other"),
    [
        pytest.param("/doc/42/a", "/doc/42/", "/view/42", lambda: (404, {}, b""), id="a title is ignored"),
        pytest.param("/rates", "/rates", "/go?page=rates", lambda: to("/go?page=login"), id="another query"),
        pytest.param("/latest", "/latest", "/news/2027", lambda: to("ftp://elsewhere/"), id="the control goes astray"),
        pytest.param("/latest", "/latest", "/news/2027", hang_up, id="the control gets no answer"),
    ],
)
def test_what_happens_to_other_addresses_does_not_fail_a_page_of_its_own(connect, path, route, page, other):
    def answer(request):
        if request.path == page:
            return html(NEWS)
        if "login" in request.path:
            return html(SIGN_IN)
        return to(page) if request.path.startswith(route) else other()

    with Website(answer) as site:
        assert connect(site).read(path) == NEWS.encode()


@pytest.mark.parametrize("portal", ["/app/portal/", "/portal/?state={nonce}", "/portal/?src={path}"])
@pytest.mark.parametrize(("guarded", "page"), [("/", NEWS), ("/app/", APP)], ids=["all", "one directory"])
def test_a_portal_is_known_by_where_other_addresses_lead(connect, portal, guarded, page):
    def answer(request):
        if "/portal/" in request.path:
            return html(page)
        is_guarded = request.path.startswith(guarded)
        return to(portal.format(nonce=len(site.requests), path=request.path)) if is_guarded else (404, {}, b"")

    with Website(answer) as site:
        assert connect(site).failure("/app/export").reason == "UnexpectedPage"


def test_a_portal_with_text_that_guards_one_directory(connect):
    def answer(request):
        if request.path == "/portal/":
            return html(NEWS)
        return to("/portal/") if request.path.startswith("/api/") else (404, {}, b"")

    with Website(answer) as site:
        assert connect(site).failure("/api/v2/export").reason == "UnexpectedPage"
