"""The sensor's one login. It follows changes to the Secret, and stops a wrong password from locking the account."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import suppress
from typing import Any, Protocol, TypeVar

from onset.api.base import Json
from onset.api.report import Lockout
from onset.kube.queue import Clock
from onset.rules.files import lockout
from onset.stores import LoginRejected, Store, StoreError

T = TypeVar("T")

log = logging.getLogger(__name__)

_FIRST_LOGIN_SECONDS = 5


class InThread(Protocol):
    def __call__(self, function: Callable[..., T], /, *arguments: Any) -> Awaitable[T]: ...


class LockedOut(Exception):
    pass


class Access:
    def __init__(
        self,
        settings: Json,
        salt: str,
        read_secret: Callable[[], Mapping[str, bytes]],
        open_store: Callable[[Mapping[str, bytes]], Store],
        clock: Clock,
        in_thread: InThread,
    ) -> None:
        self._settings = settings
        self._salt = salt
        self._read_secret = read_secret
        self._open_store = open_store
        self._clock = clock
        self._in_thread = in_thread
        self._secret: Mapping[str, bytes] | None = None
        self._credentials = ""
        self._poll_requests: Collection[str] = ()
        self._store: Store | None = None
        self._first_use: asyncio.Event | None = None
        self.lockout: Lockout | None = None

    async def refresh(self, poll_requests: Collection[str]) -> bool:
        """Returns whether the Secret has changed."""
        self._poll_requests = poll_requests
        secret = self._read_secret()
        if secret == self._secret:
            return False
        changed, self._secret = self._secret is not None, secret
        self._credentials = await self._in_thread(lockout.fingerprint, self._settings, secret, self._salt)
        await self.close()
        return changed

    @property
    def may_try(self) -> bool:
        return lockout.may_try(self.lockout, self._credentials, self._poll_requests, self._clock())

    async def use(self, work: Callable[[Store], T]) -> T:
        """Run `work` in a thread. Raises LockedOut, or the StoreError that `work` raised."""
        if self._first_use and not self._first_use.is_set():
            # The first request tests the login while the others wait. If the server hangs, they wait only briefly.
            with suppress(TimeoutError):
                await asyncio.wait_for(self._first_use.wait(), _FIRST_LOGIN_SECONDS)
        if not self.may_try:
            raise LockedOut
        first_use = None
        if self._store is None:
            self._store = self._open_store(self._secret or {})
            first_use = self._first_use = asyncio.Event()
        store, credentials = self._store, self._credentials
        try:
            result = await self._in_thread(work, store)
        except LoginRejected as error:
            if store is self._store:
                self.lockout = lockout.after_rejection(
                    self.lockout, credentials, self._poll_requests, error.message, self._clock()
                )
                log.warning(
                    "%s The next try is at %s", error.message, self.lockout.retry_at, extra={"reason": error.reason}
                )
                await self.close()
            raise LockedOut from error
        except StoreError as error:
            if store is not self._store:  # We closed the store during this call, so it isn't a server error.
                raise LockedOut from error
            self.lockout = None  # The login is no longer the problem, so the status should show this error.
            raise
        else:
            if store is self._store:
                self.lockout = None
            return result
        finally:
            if first_use:
                first_use.set()

    @property
    def standing_lockout(self) -> Lockout | None:
        """The recorded rejection, unless the credentials have changed since."""
        return self.lockout if self.lockout and self.lockout.credentials == self._credentials else None

    async def close(self) -> None:
        store, self._store = self._store, None
        if store:
            await self._in_thread(store.close)
