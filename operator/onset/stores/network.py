"""What the network stores share: a deadline for each step, and plain error messages."""

import contextlib
import socket
import threading
import time
from collections.abc import Callable
from typing import Self

from onset.api.reasons import Reason
from onset.stores.base import StoreError

BLOCK_BYTES = 32 * 1024
"""The size of one download step. If a block takes longer than `patience`, the server has stalled."""

# Keepalives stop a NAT gateway from silently dropping the connection between polls.
SOCKET_OPTIONS = [
    (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1),
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    *([(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60)] if hasattr(socket, "TCP_KEEPIDLE") else []),
]


class Watchdog:
    """Calls `abort` when a step, which is a `with` block, takes too long.

    A socket timeout isn't enough. It restarts with each byte received, and libraries also wait in other ways.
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
                # Abort again soon, because the socket may not have existed yet.
                left = 0.1


def shut_down(sock: object) -> None:
    """Wakes any thread that is waiting on the socket. Closing the socket would not wake it."""
    if isinstance(sock, socket.socket):
        with contextlib.suppress(OSError):
            # Bypass SSLSocket.shutdown, which drops state that the waiting thread is using.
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
