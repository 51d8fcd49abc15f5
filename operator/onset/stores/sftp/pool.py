"""One login, shared by the scans and downloads that overlap, and ended when none needs it."""

import contextlib
import logging
import math
import threading
import time
from collections.abc import Iterator

import paramiko

from onset.api.reasons import Reason
from onset.stores.base import LoginRejected, LoginRejectedRepeatedly, StoreError
from onset.stores.sftp.session import Session
from onset.stores.sftp.ssh import Login, NoRoom, Transport, UnclearRejection
from onset.stores.sftp.waiting import Pauses

log = logging.getLogger(__name__)

LINGER_SECONDS = 0.25
"""Long enough for the next file or source to reuse the login. The account may have no other for a download."""
_RECENT_SECONDS = 15 * 60


class SessionPool:
    """One session's requests run in order, so a caller gets its own if that is safe and the server allows it."""

    def __init__(self, login: Login, patience: float) -> None:
        self._login = login
        self._patience = patience
        self._lock = threading.RLock()
        self._transport: Transport | None = None
        self._users: dict[Session, int] = {}
        self._most_sessions = math.inf
        self._hangs_up_on_more = False
        self._failure: StoreError | None = None
        self._last_used = -math.inf
        self._idle_timer: threading.Timer | None = None
        self._closed = threading.Event()

    @contextlib.contextmanager
    def session(self, *, for_download: bool = False) -> Iterator[Session]:
        session = self._take_live(for_download)
        try:
            yield session
        finally:
            session.flush()
            self._give_back(session)

    def close(self) -> None:
        self._closed.set()
        if transport := self._transport:
            transport.abort()  # Wakes any thread that holds the lock while it waits for the server.
        with self._lock:
            self._disconnect()

    def _take_live(self, for_download: bool) -> Session:
        while True:
            session, is_new = self._take(for_download)
            try:
                if not is_new:
                    with contextlib.suppress(OSError):
                        session.resolve(".")
                return session
            except StoreError:
                # The session has gone stale, so the other idle sessions are stale too.
                with self._lock:
                    for idle in [other for other, users in self._users.items() if not users]:
                        idle.close()
                    session.close()
                    self._give_back(session)

    def _take(self, for_download: bool) -> tuple[Session, bool]:
        earlier_failure = self._failure
        with self._lock:
            if isinstance(self._failure, LoginRejected):
                raise type(self._failure)(message=self._failure.message)
            if self._failure and self._failure is not earlier_failure:
                # Another thread failed to connect while we waited for the lock. Report its error, and don't retry.
                raise StoreError(self._failure.reason, self._failure.message)
            self._cancel_idle_timer()
            self._tidy()
            session = min(self._users, key=self._users.__getitem__, default=None)
            try:
                if session is None:
                    session = self._wait_for_login(for_download)
                elif self._needs_another(session):
                    session = self._further_session() or session
            except StoreError as error:
                self._failure = error
                self._disconnect()
                raise
            is_new = session not in self._users
            self._users[session] = self._users.get(session, 0) + 1
            return session, is_new

    def _wait_for_login(self, for_download: bool) -> Session:
        # A download exists only because the sensor logged in with the same credentials.
        should_work = for_download or time.monotonic() - self._last_used < _RECENT_SECONDS
        pauses = Pauses(self._patience, for_download=for_download, should_work=should_work)
        while True:
            try:
                return self._first_session()
            except StoreError as error:
                self._disconnect()
                if (pause := pauses.after(error)) is None:
                    if should_work and isinstance(error, UnclearRejection):
                        raise LoginRejectedRepeatedly(message=error.message) from None
                    raise
                log.warning("%s Trying again in %.1fs.", error.message, pause)
                self._closed.wait(pause)

    def _first_session(self) -> Session:
        if not self._closed.is_set():
            self._transport = self._login.connect()
        if self._closed.is_set() or not self._transport:
            raise StoreError(Reason.CLOSED, "The connection has been closed.")
        # Some servers accept the login first, and apply their limit to its session.
        try:
            return Session(self._transport, self._login.server, self._patience)
        except paramiko.ChannelException:
            message = f"{self._login.server} accepted the login but refused to open a session."
            raise NoRoom(Reason.ACCESS_DENIED, message) from None
        except StoreError as error:
            if self._transport.at_limit:
                raise self._login.at_limit() from None
            if error.reason == Reason.CONNECTION_LOST:
                raise NoRoom(error.reason, error.message) from None
            raise

    def _needs_another(self, least_used: Session) -> bool:
        assert self._transport
        if not self._users[least_used] or len(self._users) >= self._most_sessions:
            return False
        # OpenSSH only refuses a session over its limit. ProFTPD hangs up, which also ends the listings under way.
        return self._transport.is_openssh or least_used.is_stalled(self._patience / 3)

    def _further_session(self) -> Session | None:
        assert self._transport
        try:
            return Session(self._transport, self._login.server, self._patience)
        except (paramiko.ChannelException, StoreError) as error:
            self._most_sessions = len(self._users)
            self._hangs_up_on_more |= isinstance(error, StoreError) and error.reason == Reason.CONNECTION_LOST
            return None

    def _give_back(self, session: Session) -> None:
        with self._lock:
            if session in self._users:
                self._users[session] -= 1
            self._last_used = time.monotonic()
            self._tidy()
            if self._users and not any(self._users.values()):
                self._cancel_idle_timer()
                self._idle_timer = threading.Timer(LINGER_SECONDS, self._disconnect_if_idle)
                self._idle_timer.daemon = True
                self._idle_timer.start()

    def _disconnect_if_idle(self) -> None:
        with self._lock:
            if not any(self._users.values()):
                self._disconnect()

    def _cancel_idle_timer(self) -> None:
        if self._idle_timer:
            self._idle_timer.cancel()

    def _tidy(self) -> None:
        for session in [session for session in self._users if not session.usable]:
            session.close()
            del self._users[session]
        if not self._users:
            self._disconnect()

    def _disconnect(self) -> None:
        self._cancel_idle_timer()
        transport, self._transport = self._transport, None
        if transport:
            transport.close()
        # The server may allow more sessions next time. Trying is harmless, unless it disconnects us for that.
        if not self._hangs_up_on_more:
            self._most_sessions = math.inf
        while self._users:
            self._users.popitem()[0].close()
