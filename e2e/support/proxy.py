"""A proxy in front of the real API server that does what a scenario tells it to."""

import asyncio
import json
import ssl
import threading
from dataclasses import dataclass, field

import aiohttp
from aiohttp import web


@dataclass
class Call:
    """One request, as a scenario sees it."""

    caller: str
    method: str
    path: str
    query: dict
    body: dict | None
    status: int | None = None
    released: threading.Event = field(default_factory=threading.Event)

    @property
    def resource(self):
        """Such as `runs` or `runs/status`."""
        _, *within = self.path.partition("/namespaces/")[2].split("/")
        return "/".join(within[:1] + within[2:])

    @property
    def is_watch(self):
        return "watch" in self.query

    @property
    def is_write(self):
        return self.method != "GET" and self.resource not in ("leases", "events") and "dryRun" not in self.query


@dataclass
class Fault:
    before: object = None
    """Called instead of passing the request on."""
    after: object = None
    """Called once the server has answered, instead of passing the answer back."""
    status: int | None = None
    """Answer with this."""
    retry_after: int = 1
    hold: bool = False
    """Pass it on only when the Call is released, whether or not the caller is still there."""
    silent: bool = False
    """For a watch: say nothing, for ever."""
    expired: bool = False
    """For a watch: answer that its version is too old, as the server does, inside the stream."""


class Proxy:
    def __init__(self, cluster):
        self._cluster = cluster
        self._watches = {}
        self.calls = []
        self.meddle = lambda call: None

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever)
        self._thread.start()
        self.port = self._do(self._start())
        return self

    def __exit__(self, *_):
        self._do(self._stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def kubeconfig(self, caller, namespace):
        return {
            "clusters": [{"name": "proxy", "cluster": {"server": f"http://127.0.0.1:{self.port}"}}],
            "users": [{"name": caller, "user": {"as": caller}}],
            "contexts": [{"name": "proxy", "context": {"cluster": "proxy", "user": caller, "namespace": namespace}}],
            "current-context": "proxy",
        }

    def cut_watches(self):
        async def cut():
            for request in list(self._watches.values()):
                _hang_up(request)

        self._do(cut())

    def _do(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _start(self):
        http = self._cluster.http
        tls = ssl.create_default_context(cafile=http.verify) if isinstance(http.verify, str) else http.verify
        if http.cert:
            tls.load_cert_chain(*http.cert)
        login = {key: value for key, value in http.headers.items() if key == "Authorization"}
        connector = aiohttp.TCPConnector(ssl=tls, limit=0)
        self._session = aiohttp.ClientSession(connector=connector, headers=login)
        self._runner = web.ServerRunner(web.Server(self._handle, access_log=None), shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        return self._runner.addresses[0][1]

    async def _stop(self):
        await self._runner.cleanup()
        await self._session.close()
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)

    async def _handle(self, request):
        data = await request.content.read() or None
        caller = request.headers.get("Impersonate-User", "")
        call = Call(caller, request.method, request.path, dict(request.query), json.loads(data) if data else None)
        self.calls.append(call)
        fault = self.meddle(call) or Fault()
        if fault.before:
            fault.before()
            return _hang_up(request)
        if fault.status:
            return web.json_response(
                _status(fault.status), status=fault.status, headers={"Retry-After": str(fault.retry_after)}
            )
        if fault.expired:
            return web.Response(text=json.dumps({"type": "ERROR", "object": _status(410)}) + "\n")
        while fault.hold and not call.released.is_set():
            await asyncio.sleep(0.05)
        headers = {name: request.headers[name] for name in ("Content-Type", "Accept") if name in request.headers}
        url = self._cluster.settings.host + request.path
        try:
            async with self._session.request(call.method, url, params=call.query, data=data, headers=headers) as answer:
                call.status = answer.status
                if fault.after:
                    fault.after()
                    return _hang_up(request)
                return await self._relay(request, answer, call, fault)
        except (aiohttp.ClientError, ConnectionError):
            return _hang_up(request)

    async def _relay(self, request, answer, call, fault):
        response = web.StreamResponse(status=answer.status, headers={"Content-Type": answer.content_type})
        await response.prepare(request)
        if call.is_watch:
            self._watches[id(request)] = request
        try:
            if fault.silent:
                await asyncio.Event().wait()
            async for data in answer.content.iter_any():
                await response.write(data)
        finally:
            self._watches.pop(id(request), None)
        return response


def _hang_up(request):
    if request.transport:
        request.transport.abort()
    return web.Response()


def _status(code):
    return {"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "message": "the proxy says so"}
