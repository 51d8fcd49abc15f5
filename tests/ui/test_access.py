"""Who gets in, with whose rights, and what other sites can't do."""

import asyncio
import logging

import pytest

from onset.explain.errors import CommandError
from onset.explain.target import Target
from onset.kube.transport import ApiError, NotServed
from onset.ui import addresses, guard
from onset.ui.access import OwnLogin, VisitorsToken
from onset.ui.application import application
from onset.ui.main import listening


async def test_the_printed_secret_moves_into_a_cookie_and_nothing_is_read_without_it(serve, cluster):
    cluster.pipeline()
    access = OwnLogin(cluster, "s3cret", "data")
    page = await serve(access)
    for path in ("/", "/?key=wrong", "/?key=%C3%A9"):
        assert (await page.get(path)).status == 401
    assert (await page.post("/n/data/pipeline/load/suspend")).status == 401
    assert cluster.requests == []

    entry = await page.get("/n/data?key=s3cret&span=1h", None)
    assert entry.headers["Location"] == "/n/data?span=1h"
    assert entry.cookies[access.cookie]["httponly"]
    assert "load" in (await page.get("/", None, Cookie=f"{access.cookie}=s3cret")).text


async def test_a_pasted_token_is_checked_kept_in_a_cookie_and_forgotten_at_sign_out(page):
    asked = await page.get("/n/data/runs?state=Failed", None)
    assert (asked.status, asked.hidden["back"]) == (401, "/n/data/runs?state=Failed")
    assert "doesn't accept this token" in (await page.post("/sign-in", {"token": "stranger"}, None)).text
    assert "not a token" in (await page.post("/sign-in", {"token": "Bearer viewer"}, None)).text
    assert "too long" in (await page.post("/sign-in", {"token": "x" * 5000}, None)).text

    entry = await page.post("/sign-in", asked.hidden | {"token": " viewer\n"}, None, Origin="https://onset.example")
    cookie = entry.cookies["onset-token"]
    assert (entry.headers["Location"], cookie.value) == ("/n/data/runs?state=Failed", "viewer")
    assert (cookie["httponly"], cookie["secure"], cookie["samesite"]) == (True, True, "Lax")
    assert "Sign out" in (await page.get("/", None, Cookie="onset-token=viewer")).text
    assert (await page.post("/sign-out", user=None)).cookies["onset-token"]["max-age"] == "0"


async def test_an_expired_token_leads_back_to_signing_in(page):
    from_cookie, from_proxy = await page.get("/", None, Cookie="onset-token=old"), await page.get("/", "old")
    assert (from_cookie.status, from_proxy.status) == (401, 401)
    assert "may have expired" in from_cookie.text
    assert "login proxy" in from_proxy.text


async def test_visitors_at_the_same_moment_each_see_only_their_own(page, cluster):
    cluster.pipeline("load")
    cluster.pipeline("salaries", namespace="payroll")
    users = ["admin", "viewer"] * 5
    answers = await asyncio.gather(*(page.get("/", user, Cookie="onset-namespaces=data.payroll") for user in users))

    assert [("load" in it.text, "salaries" in it.html) for it in answers] == [(True, True), (True, False)] * 5
    assert {it.headers["Cache-Control"] for it in answers} == {"no-store"}
    assert all("Authorization" in request.headers for request in cluster.requests)


async def test_a_user_with_single_namespaces_names_each_once(page, cluster):
    cluster.pipeline()
    first = await page.get("/", "viewer")
    assert "can't list namespaces" in first.text
    assert "load" not in first.text
    assert (await page.get("/go?namespace=data", "viewer")).headers["Location"] == "/n/data"
    assert (await page.get("/n/data", "viewer")).cookies["onset-namespaces"].value == "data"

    refused = await page.get("/n/payroll", "viewer")
    assert (refused.status, list(refused.cookies)) == (403, [])
    assert "Your role doesn't allow this" in refused.text


async def test_a_service_account_finds_its_own_namespace(page, cluster):
    cluster.pipeline()
    cluster.roles["system:serviceaccount:data:ana"] = cluster.roles["viewer"]
    assert "/n/data/pipeline/load" in (await page.get("/", "system:serviceaccount:data:ana")).links


@pytest.mark.parametrize(
    ("host", "status"),
    [("onset.example", 200), ("LOCALHOST:9000", 200), ("other.example", 421), ("localhost.other.example", 421)],
)
async def test_only_known_hosts_get_a_view_and_any_gets_the_health_check(page, host, status):
    assert (await page.get("/", Host=host)).status == status
    assert (await page.get("/healthz", None, Host=host)).status == 200


@pytest.mark.parametrize(
    "origin", [None, "null", "https://other.example", "http://127.0.0.1:1", "http://onset.example"]
)
async def test_a_form_from_elsewhere_does_nothing(page, cluster, origin):
    pipeline = cluster.pipeline()
    assert (await page.post("/n/data/pipeline/load/suspend", Origin=origin)).status == 403
    assert "suspend" not in pipeline["spec"]


@pytest.mark.parametrize("path", ["/", "/nowhere", "/static/page.js", "/static/..%2Fmain.py"])
async def test_every_answer_has_the_content_security_policy(page, path):
    answer = await page.get(path)
    assert answer.status == (200 if path in ("/", "/static/page.js") else 404)
    assert answer.headers["Content-Security-Policy"].startswith("default-src 'none'; script-src 'self';")


@pytest.mark.parametrize("path", ["https://other.example", "//other.example", "/\\other.example", "/\t/other", ""])
def test_a_place_to_return_to_is_never_another_site(path):
    assert addresses.own(path) == "/"


@pytest.mark.parametrize("name", ["https://onset.example", "onset.example:443", "*.example", ""])
def test_a_host_that_could_never_match_is_refused(name):
    with pytest.raises(CommandError, match="is not a host name"):
        guard.read_hosts([name])


async def test_no_token_is_logged_after_a_malformed_request_or_a_bug(cluster, caplog):
    caplog.set_level(logging.DEBUG)
    cluster.failure = RuntimeError("a bug")
    statuses = []
    async with listening(application(VisitorsToken(cluster), [], Target()), "127.0.0.1", 0) as port:
        for header in (b"Authorization: Bearer hush", b"Authorization : Bearer hush"):
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
            writer.write(b"GET /?key=hush HTTP/1.1\r\nHost: localhost\r\n" + header + b"\r\n\r\n")
            statuses.append((await reader.readline()).split()[1])
            writer.close()

    assert statuses == [b"500", b"400"]
    assert "a bug" in caplog.text
    assert "hush" not in caplog.text


async def test_a_port_that_is_taken_gets_a_clear_error(cluster):
    first, second = (application(VisitorsToken(cluster), [], Target()) for _ in range(2))
    async with listening(first, "127.0.0.1", 0) as port:
        with pytest.raises(CommandError, match=f"can't listen on port {port}: Address already in use"):
            await listening(second, "127.0.0.1", port).__aenter__()


async def test_a_cluster_that_is_down_gets_a_page_that_keeps_trying(page, cluster):
    cluster.failure = ApiError(0, "no answer from the API server")
    answer = await page.get("/")
    assert (answer.status, "data-live" in answer.all("main")[0]) == (502, True)
    assert "No answer from the API server" in answer.text


@pytest.mark.parametrize("path", ["/n/data", "/n/data/pipeline/load", "/n/data/run/load-1"])
async def test_a_cluster_without_the_crds_gets_a_page_that_says_so_and_keeps_trying(page, cluster, path):
    cluster.failure = NotServed(404, "404 page not found")
    answer = await page.get(path)
    assert (answer.status, "data-live" in answer.all("main")[0]) == (503, True)
    assert "If Onset is not installed" in answer.text
