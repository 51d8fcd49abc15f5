"""Sends single HTTP requests to the API server, in raw JSON."""

import json
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

import aiohttp

from onset.api.base import Json
from onset.kube.decoding import decode

# Longer than the 30 seconds that an admission webhook may take, so that the API server's own error arrives.
REQUEST_SECONDS = 45
_TIMEOUT = aiohttp.ClientTimeout(total=REQUEST_SECONDS, sock_connect=5)
# The server ends a watch after WATCH_SECONDS. A watch that is silent for WATCH_SILENCE_SECONDS is treated as broken.
WATCH_SECONDS = 30
WATCH_SILENCE_SECONDS = 40


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    query: Mapping[str, str] = field(default_factory=dict)
    body: Json | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    urgent: bool = False
    most_bytes: int | None = None
    """A longer reply is not read, and raises TooLong."""
    is_wanted: Callable[[], bool] | None = None
    """Asked before each try, because a request can wait long for its turn. False raises Withdrawn."""


@dataclass(frozen=True)
class Reply:
    body: Json
    warnings: tuple[str, ...] = ()
    size: int = 0
    """The bytes of the body as it was sent, without compression."""


class ApiError(Exception):
    """A request failed. Status 0 means that the server didn't answer."""

    def __init__(self, status: int, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after

    @property
    def refused(self) -> bool:
        """Whether the server rejected the request, for example because of a quota or a policy, and changed nothing."""
        if self.status == 409:
            # Client.create raises a plain ApiError for a conflict that persisted through all its retries.
            return not isinstance(self, Conflict)
        return self.invalid or self.status == 403 or (self.status == 500 and "failed calling webhook" in str(self))

    @property
    def gone(self) -> bool:
        """Whether the server says that the object doesn't exist."""
        return self.status == 404 and not isinstance(self, NotServed)

    @property
    def invalid(self) -> bool:
        """Whether the server rejected the request because of the object's content."""
        return self.status in (400, 413, 422)


class Conflict(ApiError):
    """The write conflicted with another write and changed nothing."""


class AlreadyExists(Conflict):
    """A create failed because the name is taken. No other error means that."""


class NotServed(ApiError):
    """A 404 that names no object. The kind is unknown, perhaps only to a server that is starting, or to a gateway."""


class TooLong(ApiError):
    def __init__(self) -> None:
        super().__init__(0, "the reply is longer than the request allows")


class Withdrawn(Exception):
    """The request was no longer wanted when its turn came. It has changed nothing."""


class ListExpired(ApiError):
    """The version of a list's first page is gone. With `token`, the list goes on at the newest version."""

    def __init__(self, message: str, token: str) -> None:
        super().__init__(410, message)
        self.token = token


class Transport(Protocol):
    async def send(self, request: Request) -> Reply: ...

    def stream(self, request: Request) -> AsyncIterator[bytes]:
        """Yield the lines of a watch."""
        ...


class HttpTransport:
    def __init__(self, session: aiohttp.ClientSession, server: str) -> None:
        self._session = session
        self._server = server

    async def send(self, request: Request) -> Reply:
        try:
            async with await self._open(request, _TIMEOUT) as response:
                warnings = tuple(map(_warning_text, response.headers.getall("Warning", ())))
                content = bytearray()
                async for chunk in response.content.iter_any():
                    content += chunk
                    if request.most_bytes and len(content) > request.most_bytes:
                        raise TooLong
                return Reply(decode(content), warnings, len(content))
        except json.JSONDecodeError as error:  # For example the sign-in page of a gateway.
            raise ApiError(0, f"the answer from {self._server} is not JSON, so it isn't the API server's") from error
        except (aiohttp.ClientError, TimeoutError) as error:
            raise self._unreachable(error) from error

    async def stream(self, request: Request) -> AsyncIterator[bytes]:
        silence = WATCH_SILENCE_SECONDS if "watch" in request.query else None
        try:
            async with await self._open(request, aiohttp.ClientTimeout(sock_connect=5, sock_read=silence)) as response:
                async for line in response.content:
                    yield line
        except (aiohttp.ClientError, TimeoutError) as error:
            raise self._unreachable(error) from error

    async def _open(self, request: Request, timeout: aiohttp.ClientTimeout) -> aiohttp.ClientResponse:
        response = await self._session.request(
            request.method,
            self._server + request.path,
            params=request.query,
            data=None if request.body is None else json.dumps(request.body, separators=(",", ":")).encode(),
            headers={"Content-Type": "application/json", **request.headers},
            timeout=timeout,
        )
        if response.ok:
            return response
        async with response:
            text = await response.text()
        status = json.loads(text) if response.content_type == "application/json" else {}
        message = status.get("message", text).strip() or str(response.reason)
        if response.status == 410 and (token := status.get("metadata", {}).get("continue")):
            raise ListExpired(message, token)
        wait = response.headers.get("Retry-After", "")
        kind = _error_class(response.status, status)
        raise kind(response.status, message, float(wait) if wait.isdigit() else None)

    def _unreachable(self, error: Exception) -> ApiError:
        cause = str(error) or "timed out"
        if isinstance(error, aiohttp.ClientHttpProxyError):  # Its own text has the proxy's password.
            cause = f"the proxy answered {error.status} {error.message}"
        return ApiError(0, f"no answer from the API server at {self._server}: {cause}")


def _error_class(code: int, status: Json) -> type[ApiError]:
    if code == 404 and not status.get("details", {}).get("name"):
        return NotServed
    if code != 409:
        return ApiError
    return AlreadyExists if status.get("reason") == "AlreadyExists" else Conflict


def _warning_text(header: str) -> str:
    # RFC 7234: 299 - "text"
    return header.partition('"')[2].removesuffix('"').replace('\\"', '"')
