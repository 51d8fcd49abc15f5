"""How long to wait for a server that limits logins. The sensor and each download need one of their own."""

import random
from collections.abc import Iterator

from onset.api.reasons import Reason
from onset.stores.base import StoreError
from onset.stores.sftp.ssh import NoRoom, UnclearRejection

_FIRST_PAUSE = 0.5
_LONGEST_PAUSE = 15.0
# These are few, because the password may really be wrong, and servers lock an account after a handful of failures.
_AFTER_REJECTIONS = (0.1, 0.7, 4.0)
"""As multiples of the store's patience."""
_DOWNLOAD_WAIT = 10
"""As a multiple of the store's patience. A listing gives up sooner, because the next poll tries again."""


class Pauses:
    """The pauses between the attempts of one login. `should_work` says that such a login has succeeded lately."""

    def __init__(self, patience: float, *, for_download: bool, should_work: bool) -> None:
        self._should_work = should_work
        self._for_room = _doubling(patience * _DOWNLOAD_WAIT if for_download else patience)
        self._after_rejections = (patience * multiple for multiple in _AFTER_REJECTIONS)

    def after(self, error: StoreError) -> float | None:
        """The seconds to wait, or None to give up. They vary, so that Jobs that start together take turns."""
        pause = None
        if isinstance(error, NoRoom) and (self._should_work or error.reason == Reason.SERVER_ERROR):
            pause = next(self._for_room, None)
        elif isinstance(error, UnclearRejection) and self._should_work:
            pause = next(self._after_rejections, None)
        return pause and pause * random.uniform(0.5, 1.5)


def _doubling(total: float) -> Iterator[float]:
    pause = _FIRST_PAUSE
    while total > 0:
        yield min(pause, total)
        total -= pause
        pause = min(pause * 2, _LONGEST_PAUSE)
