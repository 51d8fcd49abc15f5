"""One login, shared by every scan and download of a Connection."""

import contextlib
import math
import threading
from collections.abc import Iterator

import paramiko

from onset.api.reasons import Reason
from onset.stores.base import LoginRejected, StoreError
from onset.stores.sftp.session import Session
from onset.stores.sftp.ssh import Login, Transport


class SessionPool:
    """Gives each caller its own session if the server allows it, because one session's requests run in order."""

    def __init__(self, login: Login, patience: float) -> None:
        self._login = login
        self._patience = patience
        self._lock = threading.RLock()
        self._transport: Transport | None = None
        self._users: dict[Session, int] = {}
        self._most_sessions = math.inf
        self._hangs_up_on_more = False
        self._failure: StoreError | None = None
        self._closed = False

    @contextlib.contextmanager
    def session(self) -> Iterator[Session]:
        session = self._take_live()
        try:
            yield session
        finally:
            session.flush()
            self._give_back(session)

    def close(self) -> None:
        self._closed = True
        if transport := self._transport:
            transport.abort()  # Wakes any thread that holds the lock while it waits for the server.
        with self._lock:
            self._disconnect()

    def _take_live(self) -> Session:
        while True:
            session, is_new = self._take()
            try:
                if not is_new:
                    with contextlib.suppress(OSError):
                        session.resolve(".")
                return session
            except StoreError:
                # The session went stale between polls, so the other idle sessions are stale too.
                with self._lock:
                    for idle in [other for other, users in self._users.items() if not users]:
                        idle.close()
                    session.close()
                    self._give_back(session)

    def _take(self) -> tuple[Session, bool]:
        earlier_failure = self._failure
        with self._lock:
            if isinstance(self._failure, LoginRejected):
                raise LoginRejected(message=self._failure.message)
            if self._failure and self._failure is not earlier_failure:
                # Another thread failed to connect while we waited for the lock. Report its error, and don't retry.
                raise StoreError(self._failure.reason, self._failure.message)
            self._tidy()
            session = min(self._users, key=self._users.__getitem__, default=None)
            try:
                if session is None:
                    session = self._first_session()
                elif self._users[session] and len(self._users) < self._most_sessions:
                    session = self._further_session() or session
            except StoreError as error:
                self._failure = error
                self._disconnect()
                raise
            is_new = session not in self._users
            self._users[session] = self._users.get(session, 0) + 1
            return session, is_new

    def _first_session(self) -> Session:
        if not self._closed:
            self._transport = self._login.connect()
        if self._closed or not self._transport:
            raise StoreError(Reason.CLOSED, "The connection has been closed.")
        try:
            return Session(self._transport, self._login.server, self._patience)
        except paramiko.ChannelException:
            raise StoreError(
                Reason.ACCESS_DENIED, f"{self._login.server} accepted the login but refused to open a session."
            ) from None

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
            self._tidy()

    def _tidy(self) -> None:
        for session in [session for session in self._users if not session.usable]:
            session.close()
            del self._users[session]
        if not self._users:
            self._disconnect()

    def _disconnect(self) -> None:
        transport, self._transport = self._transport, None
        if transport:
            transport.close()
        # The server may allow more sessions next time. Trying is harmless, unless it disconnects us for that.
        if not self._hangs_up_on_more:
            self._most_sessions = math.inf
        while self._users:
            self._users.popitem()[0].close()
