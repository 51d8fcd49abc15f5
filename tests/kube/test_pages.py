"""Lists, over HTTP: their pages are sized by their bytes."""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from onset.api.kinds import RUN
from onset.kube.cache import Cache
from onset.kube.client import Client
from onset.kube.login import Login
from onset.kube.transport import HttpTransport
from tests.builders import body
from tests.kube.support import Scripted, compute, elapsed, in_virtual_time, start

MIB = 1024 * 1024


@asynccontextmanager
async def serving(sizes, expires_at=None):
    """Yields a client of a server that has objects of these sizes, and the limits that it has been asked for."""
    limits = []

    async def answer(request):
        token = request.query.get("continue", "0")
        if token == expires_at:
            return web.json_response({"metadata": {"continue": f"+{token}"}, "message": "too old"}, status=410)
        limits.append(int(request.query["limit"]))
        end = min(int(token) + limits[-1], len(sizes))
        items = [{"number": number, "filling": "x" * sizes[number]} for number in range(int(token), end)]
        metadata = {"resourceVersion": "9" if "+" in token else "5", "continue": str(end) if end < len(sizes) else ""}
        return web.json_response({"metadata": metadata, "items": items})

    async with RawTestServer(answer) as server, Login(url := str(server.make_url("")), "data").session() as session:
        yield Client(HttpTransport(session, url.rstrip("/"))), limits


@pytest.mark.parametrize(
    ("sizes", "most_requests"),
    [([100] * 50_000, 52), ([MIB] * 20, 20), ([100] * 300 + [MIB] * 20 + [100] * 3000, 40)],
    ids=["small objects", "large objects", "large among small"],
)
async def test_a_list_is_complete_and_no_page_is_large(sizes, most_requests):
    numbers = []
    async with serving(sizes) as (client, limits):
        async for page in client.pages(RUN, None):
            assert len(json.dumps(page)) <= 8 * MIB
            numbers += [item["number"] for item in page["items"]]
    assert numbers == list(range(len(sizes)))
    assert len(limits) <= most_requests


async def test_a_list_that_outlasts_its_version_goes_on_and_claims_only_that_version():
    async with serving([100] * 100, expires_at="32") as (client, _):
        pages = [(page["metadata"]["resourceVersion"], len(page["items"])) async for page in client.pages(RUN, None)]
    assert pages == [("5", 32), ("5", 68)]


@in_virtual_time
async def test_other_tasks_run_while_a_page_is_taken_in():
    cache = Cache({RUN: lambda _: []})
    cache.listen(lambda *_: compute(0.1))
    items = [body(f"run-{number}", {"pipeline": "load"}) for number in range(100)]
    start(Client(Scripted({"metadata": {"resourceVersion": "5"}, "items": items}), cache).relist(RUN, None))
    await asyncio.sleep(1)
    assert 1 <= elapsed() < 1.5
