"""Finds the cluster and its credentials in the same way as kubectl."""

import os
import ssl
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import aiohttp
from kubernetes.aio import config
from kubernetes.aio.client import Configuration

_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
# aiohttp refuses a line longer than twice this size. A watch sends each object, of up to 3 MiB, as one line.
_READ_BUFFER = 2 * 1024 * 1024


class NoCluster(Exception):
    pass


@dataclass(frozen=True)
class Login:
    server: str
    namespace: str
    _settings: Configuration
    _refresh: Callable[[], Awaitable[None]] | None = None

    def session(self, middlewares: Sequence[aiohttp.ClientMiddlewareType] = ()) -> aiohttp.ClientSession:
        settings = self._settings
        tls = ssl.create_default_context(cafile=settings.ssl_ca_cert)
        # The CA certificates of older clusters lack extensions that strict checking requires and Go clients don't.
        tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if settings.cert_file:
            tls.load_cert_chain(settings.cert_file, settings.key_file)
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=tls if settings.verify_ssl else False, limit=0, keepalive_timeout=80),
            middlewares=(*middlewares, self._sign),
            headers={"User-Agent": "onset"},
            proxy=settings.proxy,
            read_bufsize=_READ_BUFFER,
        )

    async def _sign(self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
        if self._refresh:
            await self._refresh()
        if token := await self._settings.get_api_key_with_prefix("BearerToken"):
            request.headers["Authorization"] = token.strip()
        request.server_hostname = self._settings.tls_server_name
        return await send(request)


async def log_in(context: str | None = None, kubeconfig: str | None = None) -> Login:
    """Use the kubeconfig if there is one, and otherwise the pod's ServiceAccount."""
    settings = Configuration()
    settings.proxy = None  # A sensor's HTTPS_PROXY is meant for its store, not for the API server.
    files = kubeconfig or os.environ.get("KUBECONFIG")
    try:
        if not files and not Path("~/.kube/config").expanduser().exists() and _POD_NAMESPACE.exists():
            config.load_incluster_config(settings)
            return Login(settings.host, _POD_NAMESPACE.read_text().strip(), settings)
        loader = await config.load_kube_config(files, context, settings, persist_config=False)
    except config.ConfigException as error:
        raise NoCluster(f"can't use the kubeconfig {files or '~/.kube/config'}: {error}") from error

    async def refresh() -> None:
        # Only an expiring token from a credential plugin needs a refresh. The loader reruns the plugin when it is due.
        if hasattr(loader, "exec_plugin_expiry"):
            await loader.load_and_set(settings)

    return Login(settings.host, loader.current_context["context"].get("namespace") or "default", settings, refresh)
