"""Process setup that the operator and the sensors share: logs, signals, and a port for probes and metrics."""

import asyncio
import json
import logging
import resource
import signal
from asyncio import sslproto
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from types import SimpleNamespace

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, disable_created_metrics, generate_latest

from onset.kube.concurrency import with_pauses


def utc_now() -> datetime:
    return datetime.now(UTC)


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "object": getattr(record, "object", None),
            "reason": getattr(record, "reason", None),
            "message": record.getMessage(),
            "run": getattr(record, "run", None),
            "traceback": self.formatException(record.exc_info) if record.exc_info else None,
        }
        return json.dumps({key: value for key, value in entry.items() if value is not None})


def configure_logging(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("onset").setLevel(level.upper())


def prepare_for_many_connections() -> None:
    # asyncio fills a buffer of this size for each TLS connection, and has no setting for it. Its default is 256 KiB.
    sslproto.SSLProtocol.max_size = 32 * 1024
    # Some container runtimes allow only 1,024 open files unless a process asks for more.
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # macOS reports no hard limit, but has one.
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def stop_on_signals(stop: asyncio.Event) -> None:
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)


def exposition(registry: CollectorRegistry) -> Iterator[bytes]:
    """The metrics as text, a family at a time. A collector may give a large family in parts, one after another."""
    name = None
    for family in registry.collect():
        text = generate_latest(SimpleNamespace(collect=[family].copy))
        yield text.split(b"\n", 2)[2] if family.name == name else text  # HELP and TYPE must stand only once.
        name = family.name


@asynccontextmanager
async def serve(
    port: int, registry: CollectorRegistry, liveness_error: Callable[[], str | None]
) -> AsyncIterator[None]:
    """Serve /metrics and /healthz, which fails while `liveness_error()` returns a message. Port 0 serves nothing."""

    async def health(_: web.Request) -> web.Response:
        problem = liveness_error()
        return web.Response(status=503 if problem else 200, text=problem or "ok")

    async def metrics(request: web.Request) -> web.StreamResponse:
        response = web.StreamResponse(headers={"Content-Type": CONTENT_TYPE_LATEST})
        await response.prepare(request)
        with suppress(ConnectionError):
            async for text in with_pauses(exposition(registry)):
                await response.write(text)
        return response

    disable_created_metrics()  # type: ignore[no-untyped-call]
    application = web.Application()
    application.add_routes([web.get("/healthz", health), web.get("/metrics", metrics)])
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    try:
        if port:
            await web.TCPSite(runner, port=port).start()
        yield
    finally:
        await runner.cleanup()
