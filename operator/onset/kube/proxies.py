"""Chooses the proxy for an API server by Go's rules, which kubectl follows.

Python's rules differ. They prefer the lower-case variables, know no address ranges, and send loopback to the proxy.
"""

import ipaddress
from collections.abc import Mapping
from contextlib import suppress

from yarl import URL

from onset.kube.kubeconfig import NoCluster

_WITHOUT_SOCKS = "Run `kubectl proxy`, and use a context whose server is the address that it prints"


def proxy_for(server: URL, proxy_url: str, environment: Mapping[str, str]) -> URL | None:
    """The kubeconfig's `proxy_url` applies to every server, whatever NO_PROXY says."""
    if proxy_url:
        return _checked("the kubeconfig's proxy-url", proxy_url)
    name, address = _variable(f"{server.scheme.upper()}_PROXY", environment)
    exceptions = _variable("NO_PROXY", environment)[1].lower().split(",")
    if not address or _is_loopback(server) or any(_covers(entry.strip(), server) for entry in exceptions):
        return None
    return _checked(name, address if "://" in address else f"http://{address}")


def _variable(name: str, environment: Mapping[str, str]) -> tuple[str, str]:
    spelling = name if environment.get(name) else name.lower()
    return spelling, environment.get(spelling, "")


def _checked(setting: str, address: str) -> URL:
    """The errors leave out the address, which may hold a password."""
    if address.startswith("socks"):
        raise NoCluster(f"{setting} names a SOCKS proxy, which Onset can't use. {_WITHOUT_SOCKS}")
    with suppress(ValueError):
        if (url := URL(address)).scheme in ("http", "https") and url.host:
            return url
    raise NoCluster(f"{setting} is not an http:// or https:// address")


def _is_loopback(server: URL) -> bool:
    return server.host == "localhost" or _covers("127.0.0.0/8", server) or _covers("::1", server)


def _covers(entry: str, server: URL) -> bool:
    """Whether one entry of NO_PROXY applies to the server."""
    if entry == "*":
        return True
    host, port = entry, ""
    if entry.count(":") == 1 or "]:" in entry:
        host, _, port = entry.rpartition(":")
    if not host or port not in ("", str(server.port)):
        return False
    name = server.raw_host or ""
    try:
        address = ipaddress.ip_address(name)
    except ValueError:
        # example.com covers itself and its subdomains. .example.com and *.example.com cover only the subdomains.
        domain = host[1:] if host.startswith("*.") else host
        return name.endswith(domain) if domain.startswith(".") else f".{name}".endswith(f".{domain}")
    with suppress(ValueError):
        return address in ipaddress.ip_network(host.strip("[]"), strict=False)
    return False
