"""What the stores that use a network share: a deadline for each step, and plain words for a failed one."""

import contextlib
import socket
import threading
import time
from collections.abc import Callable
from typing import Self

from onset.api.reasons import Reason
from onset.stores.base import StoreError

BLOCK_BYTES = 32 * 1024
"""One step of a download. A server that takes longer than `patience` over this much has stalled."""

# Without traffic, a NAT gateway forgets a connection between polls and tells neither side.
SOCKET_OPTIONS = [
    (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1),
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    *([(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60)] if hasattr(socket, "TCP_KEEPIDLE") else []),
]


class Watchdog:
    """Calls `abort` when a step, which is a `with` block, takes too long.

    A socket's own timeout isn't enough: it begins anew with each byte, and libraries have waits that it doesn't cover.
    """

    def __init__(self, patience: float, abort: Callable[[], object]) -> None:
        self.expired = False
        self._patience = patience
        self._abort = abort
        self._deadline: float | None = None
        self._dismissed = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="watchdog", daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        self._deadline = time.monotonic() + self._patience
        return self

    def __exit__(self, *_: object) -> None:
        self._deadline = None

    def close(self) -> None:
        self._dismissed.set()

    def _watch(self) -> None:
        left = self._patience
        while not self._dismissed.wait(left):
            deadline = self._deadline
            left = self._patience if deadline is None else deadline - time.monotonic()
            if left <= 0:
                self.expired = True
                self._abort()
                # Again shortly, as there may have been no socket to shut down yet.
                left = 0.1


def shut_down(sock: object) -> None:
    """Wakes whichever thread waits on the socket, which closing it would not."""
    if isinstance(sock, socket.socket):
        with contextlib.suppress(OSError):
            # Past SSLSocket.shutdown, which drops state that the waiting thread is using.
            socket.socket.shutdown(sock, socket.SHUT_RDWR)


def timed_out(server: str, patience: float) -> StoreError:
    return StoreError(Reason.TIMED_OUT, f"{server} did not answer within {patience:g}s, or answered too slowly.")


def connection_lost(server: str) -> StoreError:
    return StoreError(Reason.CONNECTION_LOST, f"{server} closed the connection before it had answered in full.")


def unreachable(server: str, error: BaseException | None) -> StoreError:
    if isinstance(error, socket.gaierror | UnicodeError):
        cause = "Its name doesn't resolve"
    else:
        cause = getattr(error, "strerror", None) or "The connection failed"
    return StoreError(Reason.UNREACHABLE, f"{server} can't be reached: {cause}.")
