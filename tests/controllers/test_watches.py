"""The watch path that ships: real kopf, over HTTP, against an API server on loopback."""

import asyncio
import json
import signal
from contextlib import asynccontextmanager
from types import SimpleNamespace

import aiohttp
import pytest

from onset.api.kinds import JOB, LEASE, PIPELINE
from onset.controllers import leadership, lists, main, watches
from onset.controllers.index import INDEXERS
from onset.kube import lease
from onset.kube.cache import Cache
from onset.kube.client import Client
from onset.kube.login import Login, NoCluster
from onset.kube.transport import HttpTransport, NotServed
from onset.rules.manifests.pods import Image
from tests.builders import body
from tests.controllers import loopback_api
from tests.controllers.loopback_api import LoopbackApi

pytestmark = pytest.mark.timeout(60)

KINDS = list(INDEXERS)
# Only a failing test waits this long.
PATIENCE_SECONDS = 20


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(watches, "_RETRY_SECONDS", 0.02)
    monkeypatch.setattr(lists, "_RETRY_SECONDS", 0.02)
    monkeypatch.setattr(watches, "_RELIST_PAUSE_SECONDS", 0.02)
    monkeypatch.setattr(lease, "_RENEW_SECONDS", 0.02)
    monkeypatch.setattr(lease, "_LOOK_SECONDS", 0.02)


@pytest.fixture
def api():
    server = LoopbackApi(KINDS)
    yield server
    server.close()


def login_to(api):
    return Login(api.url, "onset")


async def until(condition):
    async with asyncio.timeout(PATIENCE_SECONDS):
        while not condition():
            await asyncio.sleep(0.005)


def now():
    return asyncio.get_running_loop().time()


def sample(kind, name, namespace="data", **metadata):
    """An object that the kind's selectors and its `wanted` test accept."""
    labels = {kind.label: "x"} if kind.label else {}
    uid = f"{kind.plural}-{namespace}-{name}"
    made = body(name, {}, {}, **{"namespace": namespace, "uid": uid, "labels": labels} | metadata)
    if kind.name == "Event":
        made |= {"type": "Warning", "reason": "FailedMount", "involvedObject": {"kind": "Pod", "uid": "pod"}}
    return made


def put_all(api, name, namespace="data", **metadata):
    for kind in KINDS:
        api.put(kind, sample(kind, name, namespace, **metadata))


def delete_all(api, name, namespace="data"):
    for kind in KINDS:
        api.delete(kind, namespace, name)


def holds(cache, *names):
    """Whether the cache has exactly these objects of every kind."""
    return all({f"{item.namespace}/{item.name}" for item in cache.all(kind)} == set(names) for kind in KINDS)


def has_generation(cache, generation):
    return all([item.generation for item in cache.all(kind)] == [generation] for kind in KINDS)


def all_watched(api, namespaces=(None,)):
    return all(api.open_watches[kind, namespace] for kind in KINDS for namespace in namespaces)


@asynccontextmanager
async def running(api, namespaces=(), *, wait=True):
    """Run an informer as the operator does, and check that it leaves no task behind."""
    tasks_before = asyncio.all_tasks()
    login, cache, stop = login_to(api), Cache(INDEXERS), asyncio.Event()
    async with login.session() as session:
        client = Client(HttpTransport(session, login.server), cache)
        scopes = [(kind, namespace) for kind in KINDS for namespace in namespaces or [None]]
        kept = lists.Lists(client, cache, scopes)
        informer = watches.KopfInformer(login, kept, asyncio.Event())
        informer.synced = kept.synced
        listing = asyncio.create_task(kept.run())
        watching = asyncio.create_task(informer.watch(stop))
        try:
            if wait:
                await until(lambda: informer.synced.is_set() and all_watched(api, namespaces or [None]))
            yield informer, cache
        finally:
            listing.cancel()
            stop.set()
            await until(lambda: watching.done() and listing.done())
            watching.result()
    await until(lambda: asyncio.all_tasks() <= tasks_before)


@asynccontextmanager
async def operating(api, monkeypatch, stuck_after=300):
    """Run the whole operator until SIGTERM. Yields the function that /healthz asks."""
    probes = []

    @asynccontextmanager
    async def serve(port, registry, liveness_error):
        probes.append(liveness_error)
        yield

    monkeypatch.setattr(main, "serve", serve)
    settings = main.Settings(Image("onset"), (), "onset", "onset", 0, stuck_after)
    operator = asyncio.create_task(main.run(login_to(api), settings))
    await until(lambda: probes)
    try:
        yield probes[0]
    finally:
        signal.raise_signal(signal.SIGTERM)
        await until(operator.done)
        operator.result()


def lease_holder(api):
    return api.objects.get((LEASE, "onset", "onset"), {}).get("spec", {}).get("holderIdentity")


def give_lease_to(api, holder):
    with api.lock:
        stored = api.objects[LEASE, "onset", "onset"]
        api.put(LEASE, stored | {"spec": stored["spec"] | {"holderIdentity": holder}})


def has_status(api, pipeline):
    return bool(api.objects[PIPELINE, "data", pipeline]["status"])


@pytest.mark.parametrize("order", [KINDS, KINDS[::-1]], ids=["forwards", "backwards"])
async def test_nothing_is_synced_until_every_kind_is_listed_even_if_it_is_empty(api, order):
    api.refusals = {("list", kind): 500 for kind in KINDS}
    async with running(api, wait=False) as (informer, cache):
        await until(lambda: all_watched(api))
        for kind in order:
            assert not informer.synced.is_set()
            del api.refusals["list", kind]
            await until(lambda kind=kind: cache.newest_version(kind, None))
        assert informer.synced.is_set()


async def test_existing_objects_are_cached_by_the_time_of_the_sync_and_are_downloaded_once(api):
    put_all(api, "old")
    async with running(api, wait=False) as (informer, cache):
        async with asyncio.timeout(PATIENCE_SECONDS):
            await informer.synced.wait()
        assert holds(cache, "data/old")
    assert {api.count("list", kind) for kind in KINDS} == {1}
    assert {call.query["fieldSelector"] for call in api.calls if call.verb == "version"} == {"metadata.name=-"}


async def test_additions_changes_and_deletions_reach_the_cache_through_the_watch(api):
    async with running(api) as (_, cache):
        put_all(api, "new")
        await until(lambda: holds(cache, "data/new"))
        put_all(api, "new", generation=2)
        await until(lambda: has_generation(cache, 2))
        delete_all(api, "new")
        await until(lambda: holds(cache))
    assert {api.count("list", kind) for kind in KINDS} == {1}


@pytest.mark.parametrize("ending", ["timeout", "drop"])
async def test_a_watch_that_ends_is_resumed_without_a_list(api, ending):
    put_all(api, "old")
    async with running(api) as (_, cache):
        with api.lock:
            api.end_watches(ending)
            delete_all(api, "old")
        await until(lambda: holds(cache))
    assert {api.count("list", kind) for kind in KINDS} == {1}


@pytest.mark.parametrize("ending", [410, "drop", 500], ids=["410 Gone", "dropped connection", "kopf fails"])
async def test_what_happened_during_a_gap_is_noticed(api, ending):
    put_all(api, "deleted")
    put_all(api, "kept")
    async with running(api) as (_, cache):
        with api.lock:
            api.end_watches(ending)
            delete_all(api, "deleted")
            put_all(api, "added")
            api.compact()
        await until(lambda: holds(cache, "data/kept", "data/added"))
        delete_all(api, "kept")
        await until(lambda: holds(cache, "data/added"))


@pytest.mark.parametrize("code", [401, 403, 404, 410, 429, 503])
async def test_watching_recovers_after_the_server_refused_one_kind(api, code):
    api.refusals["watch", JOB] = code
    async with running(api, wait=False) as (informer, cache):
        await until(lambda: api.count("watch", JOB) >= 2)
        api.refusals.clear()
        await until(lambda: informer.synced.is_set() and api.open_watches[JOB, None])
        put_all(api, "new")
        await until(lambda: holds(cache, "data/new"))


async def test_the_server_applies_the_selectors_to_lists_and_watches(api):
    def put_unselected(name):
        for kind in KINDS:
            if kind.label or kind.field_selector:
                api.put(kind, sample(kind, name, labels={}) | {"type": "Normal"})

    put_unselected("before")
    async with running(api) as (_, cache):
        assert holds(cache)
        put_unselected("after")
        put_all(api, "selected")
        await until(lambda: holds(cache, "data/selected"))
        api.put(JOB, sample(JOB, "selected", labels={}))
        await until(lambda: not cache.all(JOB))
    for call in api.calls:
        if call.verb in ("list", "watch"):
            assert call.query.get("labelSelector") == call.kind.label
            assert call.query.get("fieldSelector") == call.kind.field_selector


@pytest.mark.parametrize(
    "metadata",
    [
        pytest.param({}, id="plain"),
        pytest.param({"deletionTimestamp": "2027-01-01T00:00:00Z", "finalizers": ["a.b/c"]}, id="being deleted"),
        pytest.param(
            {
                "finalizers": ["kopf.zalando.org/KopfFinalizerMarker"],
                "annotations": {
                    "kopf.zalando.org/last-handled-configuration": "{}",
                    "kopf.zalando.org/touch-dummy": "x",
                },
            },
            id="marked by another kopf operator",
        ),
    ],
)
async def test_kopf_writes_nothing(api, metadata):
    async with running(api) as (_, cache):
        # kopf finishes one event of an object, with any write, before it starts the next.
        for generation in (1, 2):
            put_all(api, "theirs", generation=generation, **metadata)
            await until(lambda generation=generation: has_generation(cache, generation))
    assert {call.verb for call in api.calls} == {"version", "list", "watch"}


async def test_only_the_chosen_namespaces_are_watched(api):
    for namespace in ("a", "b", "other"):
        put_all(api, "old", namespace)
    async with running(api, ["a", "b"]) as (_, cache):
        assert holds(cache, "a/old", "b/old")
        for namespace in ("other", "a", "b"):
            put_all(api, "new", namespace)
        await until(lambda: holds(cache, "a/old", "b/old", "a/new", "b/new"))
        with api.lock:
            api.end_watches(410)
            delete_all(api, "old", "b")
            api.compact()
        await until(lambda: holds(cache, "a/old", "a/new", "b/new"))
    assert {call.namespace for call in api.calls} == {"a", "b"}


async def test_one_kind_whose_watch_keeps_failing_counts_as_stuck_until_it_recovers(api):
    async def renew_watches():
        # A second new watch shows that the informer has handled the answer to the first.
        counts = {kind: api.count("watch", kind) for kind in KINDS}
        await until(lambda: all(api.count("watch", kind) >= counts[kind] + 2 for kind in KINDS))

    api.watch_seconds = 0.02
    api.refusals["watch", JOB] = 503
    async with running(api, wait=False) as (informer, _):
        await until(lambda: api.count("watch", JOB))
        failing_since = now()
        await renew_watches()
        assert now() - failing_since <= informer.stuck_for()
        api.refusals.clear()
        await until(lambda: informer.stuck_for() < now() - failing_since - 0.01)


@pytest.mark.parametrize("verb", ["watch", "list"])
async def test_liveness_fails_while_one_kind_keeps_failing(api, monkeypatch, verb):
    api.watch_seconds = 0.02
    api.refusals[verb, JOB] = 503
    async with operating(api, monkeypatch, stuck_after=0.3) as liveness_error:
        await until(lambda: (liveness_error() or "").startswith("watching has been stuck"))
        api.refusals.clear()
        await until(lambda: not (liveness_error() or "").startswith("watching"))


async def test_liveness_fails_if_kopf_never_stops_after_the_lease_is_lost(api, monkeypatch):
    asked_to_stop, may_stop = asyncio.Event(), asyncio.Event()

    async def watch(self, stop):
        await stop.wait()
        asked_to_stop.set()
        await may_stop.wait()

    monkeypatch.setattr(watches.KopfInformer, "watch", watch)
    monkeypatch.setattr(leadership, "_KEEP_SECONDS", 0.05)
    async with operating(api, monkeypatch, stuck_after=0.05) as liveness_error:
        try:
            await until(lambda: lease_holder(api))
            give_lease_to(api, "rival")
            await until(asked_to_stop.is_set)
            await until(liveness_error)
        finally:
            may_stop.set()
        await until(lambda: liveness_error() is None)


async def test_the_operator_leads_again_after_losing_the_lease_and_stops_on_a_signal(api, monkeypatch, caplog):
    caplog.set_level("INFO", "onset")
    api.put(PIPELINE, sample(PIPELINE, "first"))
    async with operating(api, monkeypatch):
        await until(lambda: has_status(api, "first"))
        give_lease_to(api, "rival")
        await until(lambda: sum("waiting for the Lease" in message for message in caplog.messages) == 2)
        api.end_watches()
        api.put(PIPELINE, sample(PIPELINE, "between"))
        # The second term makes no renewals, because one that is in flight could conflict with the release.
        monkeypatch.setattr(lease, "_RENEW_SECONDS", 60)
        monkeypatch.setattr(lease, "DURATION_SECONDS", 90)
        give_lease_to(api, "")
        await until(lambda: has_status(api, "between"))
        api.put(PIPELINE, sample(PIPELINE, "second"))
        await until(lambda: has_status(api, "second"))
    assert lease_holder(api) == ""
    assert {api.count("version", kind) for kind in KINDS} == {1}
    assert {api.count("list", kind) for kind in KINDS if not kind.wanted} == {1}
    assert {api.count("metadata", kind) for kind in KINDS if not kind.wanted} == {1}


async def test_a_restart_of_kopf_leaves_the_lease_and_the_work_alone(api, monkeypatch, caplog):
    caplog.set_level("INFO", "onset")
    async with operating(api, monkeypatch):
        await until(lambda: all_watched(api) and "caught up" in caplog.messages)
        api.end_watches(500)
        await until(lambda: api.count("version", PIPELINE) == 2)
        api.put(PIPELINE, sample(PIPELINE, "after"))
        await until(lambda: has_status(api, "after"))
        assert "no longer leading" not in caplog.messages


async def test_the_operator_refuses_to_start_without_a_crd(api):
    del api.kinds[PIPELINE.api_version, PIPELINE.plural]
    with pytest.raises(NoCluster, match="no CRD for Pipeline"):
        await main.run(login_to(api), main.Settings(Image("onset"), (), "onset", "onset", 0, 300))


async def test_a_kind_that_a_starting_api_server_does_not_offer_yet_is_watched_soon(api, monkeypatch):
    monkeypatch.setattr(watches, "_ALL_KINDS_SECONDS", 0.5)
    put_all(api, "a")
    del api.kinds[PIPELINE.api_version, PIPELINE.plural]
    async with running(api, wait=False) as (informer, cache):
        await until(lambda: any(api.open_watches.values()))
        api.kinds[PIPELINE.api_version, PIPELINE.plural] = PIPELINE
        await until(lambda: informer.synced.is_set() and all_watched(api))
        assert holds(cache, "data/a")


async def test_watching_starts_again_if_a_starting_api_server_offers_nothing_yet(api, monkeypatch):
    monkeypatch.setattr(watches, "_DISCOVERY_SECONDS", 0.5)
    monkeypatch.setattr(watches, "_ALL_KINDS_SECONDS", 0.5)
    asked, offered = [], loopback_api.discovery

    def offer_no_namespaces_at_first(kinds, root, api_version):
        asked.append(api_version)
        answer = offered(kinds, root, api_version)
        return answer | {"resources": []} if asked.count("v1") == 1 and api_version == "v1" else answer

    monkeypatch.setattr(loopback_api, "discovery", offer_no_namespaces_at_first)
    async with running(api) as (informer, _):
        assert (informer.synced.is_set(), asked.count("v1")) == (True, 2)


@pytest.mark.parametrize("write", ["refresh", "status", "delete"])
async def test_a_404_that_names_no_object_does_not_bury_a_live_one(api, write):
    put_all(api, "a")
    async with running(api) as (informer, cache):
        client, pipeline = informer._lists._client, cache.get(PIPELINE, "data", "a")
        api.refusals.update({(verb, PIPELINE): 404 for verb in ("get", "PUT", "DELETE")})
        attempts = {
            "refresh": lambda: client.refresh(PIPELINE, "data", "a"),
            "status": lambda: client.replace_status(pipeline, pipeline.status),
            "delete": lambda: client.delete(pipeline),
        }
        with pytest.raises(NotServed):
            await attempts[write]()
        assert holds(cache, "data/a")


async def test_the_watches_of_many_namespaces_begin_a_few_at_a_time(api, monkeypatch):
    monkeypatch.setattr(watches, "_OPENING_AT_ONCE", 5)
    namespaces, at_once = [f"team-{number}" for number in range(5)], []
    connect, beginning = aiohttp.TCPConnector.connect, set()

    async def counted(connector, request, *arguments, **options):
        """kopf begins each watch with a list, which Onset makes an empty one."""
        if request.url.query.get("fieldSelector") == "metadata.name=-":
            beginning.add(request)
            at_once.append(len(beginning))
        try:
            await asyncio.sleep(0.02)
            return await connect(connector, request, *arguments, **options)
        finally:
            beginning.discard(request)

    monkeypatch.setattr(aiohttp.TCPConnector, "connect", counted)
    async with running(api, namespaces):
        assert 0 < max(at_once) <= 5


async def test_only_a_few_lists_are_made_at_once(api, monkeypatch):
    namespaces, relist, begun, may_list = ["a", "b", "c"], Client.relist, [], asyncio.Event()

    async def held_relist(self, *scope):
        begun.append(scope)
        await may_list.wait()
        await relist(self, *scope)

    monkeypatch.setattr(Client, "relist", held_relist)
    async with running(api, namespaces, wait=False) as (informer, _):
        await until(lambda: all_watched(api, namespaces))
        assert len(begun) == 16
        may_list.set()
        await until(informer.synced.is_set)


@pytest.mark.parametrize("depth", [150, 600, 9999])
async def test_a_deeply_nested_object_stops_no_list_and_no_watch(api, monkeypatch, depth):
    # The server's own JSON library can't write that, so a placeholder is replaced on the way out.
    nested = '{"a\\"[":[' * (depth // 2) + "]}" * (depth // 2)
    dumps = SimpleNamespace(loads=json.loads, dumps=lambda value: json.dumps(value).replace('"nested"', nested))
    monkeypatch.setattr(loopback_api, "json", dumps)

    def put(name):
        api.put(PIPELINE, sample(PIPELINE, name) | {"spec": {"jobTemplate": {"spec": "nested"}}})

    put("listed")
    async with running(api) as (_, cache):
        put("watched")
        await until(lambda: len(cache.all(PIPELINE)) == 2)
        assert api.count("version", PIPELINE) == 1
    assert {str(each.parsed) for each in cache.all(PIPELINE)} == {
        "spec.jobTemplate: is nested more than 32 levels deep"
    }


async def test_watches_that_are_renewed_do_not_wait_in_line(api, monkeypatch):
    api.watch_seconds = 0.2
    async with running(api) as (informer, _):
        while not informer._openings.locked():
            await informer._openings.acquire()
        since = now()
        async with asyncio.timeout(30):
            while min(informer._last_watches.values()) < since + 0.5:
                await asyncio.sleep(0.05)
        assert not informer._in_line
