"""When a rejected login may be tried again. Partners lock accounts after a handful of failures."""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from hashlib import scrypt

from onset.api.base import Json
from onset.api.connection import ConnectionSpec
from onset.api.reasons import Reason
from onset.api.report import Lockout
from onset.api.run import EventFile
from onset.api.status import Condition
from onset.rules.files.traits import traits_of

Download = frozenset[str]
"""The paths of a Run, as far as they can decide whether its login is rejected."""
ANY_DOWNLOAD: Download = frozenset()

_SHORT_WAIT = timedelta(minutes=1)
_FIRST_WAIT = timedelta(minutes=15)
_LATER_WAITS = timedelta(hours=1)
_PATHS_IN_A_ROW = 3


def fingerprint(connection: Json, secret: Mapping[str, bytes], salt: str) -> str:
    """Slow and short, so that the Report it is stored in is no help in guessing a password."""
    text = json.dumps([connection, {key: value.hex() for key, value in secret.items()}], sort_keys=True)
    return scrypt(text.encode(), salt=salt.encode(), n=2**14, r=8, p=1, dklen=3).hex()


def may_try(lockout: Lockout | None, credentials: str, poll_requests: Collection[str], now: datetime) -> bool:
    if lockout is None or lockout.credentials != credentials or now >= lockout.retry_at:
        return True
    return was_asked_to_retry(lockout, poll_requests)


def was_asked_to_retry(lockout: Lockout, poll_requests: Collection[str]) -> bool:
    return not set(lockout.poll_requests).issuperset(poll_requests)


def held_downloads(
    ready: Condition | None, lockout: Lockout | None, rejections: Mapping[Download, datetime], now: datetime
) -> set[Download]:
    """`ready` is the Connection's condition. `rejections` has the time when each download's login was last rejected.

    A download can be rejected before the sensor is.
    """
    if ready and ready.reason == Reason.LOGIN_REJECTED:
        return {ANY_DOWNLOAD}
    # The early retry is the sensor's alone. If it succeeds, the lockout is gone.
    if lockout and now < lockout.retry_at + (timedelta(0) if lockout.rejections else _FIRST_WAIT):
        return {ANY_DOWNLOAD}
    since = now - _FIRST_WAIT
    if ready and ready.status == "True":
        since = max(since, ready.last_transition_time)
    held = {download for download, time in rejections.items() if time > since}
    # In order of time too, so that a further rejection can't lift the hold.
    orders = (
        sorted(held, key=lambda each: (len(each), sorted(each))),
        sorted(held, key=rejections.__getitem__),
    )
    return {ANY_DOWNLOAD} if any(map(_has_enough_unrelated, orders)) else held


def _has_enough_unrelated(downloads: Iterable[Download]) -> bool:
    """One bad path can be in many sets."""
    unrelated: list[Download] = []
    for download in downloads:
        if all(map(download.isdisjoint, unrelated)):
            unrelated.append(download)
        if len(unrelated) == _PATHS_IN_A_ROW:
            return True
    return False


def download_of(files: Iterable[EventFile], connection: ConnectionSpec) -> Download:
    """A web server may reject a login for some paths only."""
    store = traits_of(connection)
    own = (file.path for file in files if file.url in (None, store.url_of(file.path)))
    return frozenset(own) if store.paths_are_urls else ANY_DOWNLOAD


def with_rejection(
    rejections: Mapping[Download, datetime], download: Download, now: datetime
) -> dict[Download, datetime]:
    return {each: time for each, time in rejections.items() if time > now - _FIRST_WAIT} | {download: now}


def after_rejection(
    before: Lockout | None,
    credentials: str,
    poll_requests: Collection[str],
    message: str,
    now: datetime,
    *,
    worked_last_time: bool = False,
) -> Lockout:
    """A server that is at its limit of logins may answer as it does to a wrong password.

    So if these credentials worked the last time, the first rejection isn't counted, and the next try comes soon.
    """
    earlier = before.rejections if before and before.credentials == credentials else 0
    rejections = 0 if worked_last_time else earlier + 1
    return Lockout(
        rejections=rejections,
        retry_at=now.replace(microsecond=0) + (_SHORT_WAIT, _FIRST_WAIT, _LATER_WAITS)[min(rejections, 2)],
        message=message,
        credentials=credentials,
        poll_requests=sorted(poll_requests),
    )


def is_login_at_fault(rejected: Collection[str], paths: Collection[str], newly_in_a_row: int) -> bool:
    """Whether a web server's rejections of single paths add up to a wrong password.

    `newly_in_a_row` counts the paths that were rejected for the first time since a request last succeeded.
    """
    return newly_in_a_row >= _PATHS_IN_A_ROW or set(rejected).issuperset(paths)


def paths_to_try(rejected: Sequence[str], paths: Collection[str]) -> Collection[str]:
    """The paths that may test a locked-out login. `rejected` has the oldest rejection first.

    They take turns, so that a mistyped path can't use up every try.
    """
    return set(paths).difference(rejected) or [path for path in rejected if path in paths][:1]
