"""When a rejected login may be tried again. Partners lock accounts after a handful of failures."""

import json
from collections.abc import Collection, Mapping
from datetime import datetime, timedelta
from hashlib import scrypt

from onset.api.base import Json
from onset.api.reasons import Reason
from onset.api.report import Lockout
from onset.api.status import Condition

_FIRST_WAIT = timedelta(minutes=15)
_LATER_WAITS = timedelta(hours=1)


def fingerprint(connection: Json, secret: Mapping[str, bytes], salt: str) -> str:
    """Slow and short, so that the Report it is stored in is no help in guessing a password."""
    text = json.dumps([connection, {key: value.hex() for key, value in secret.items()}], sort_keys=True)
    return scrypt(text.encode(), salt=salt.encode(), n=2**14, r=8, p=1, dklen=3).hex()


def may_try(lockout: Lockout | None, credentials: str, poll_requests: Collection[str], now: datetime) -> bool:
    if lockout is None or lockout.credentials != credentials or now >= lockout.retry_at:
        return True
    return not set(lockout.poll_requests).issuperset(poll_requests)


def holds_downloads(
    ready: Condition | None, lockout: Lockout | None, rejected_at: datetime | None, now: datetime
) -> bool:
    """`ready` is the Connection's condition. `rejected_at` is when a download's login was rejected.

    A download can be rejected before the sensor is.
    """
    if (ready and ready.reason == Reason.LOGIN_REJECTED) or (lockout and now < lockout.retry_at):
        return True
    if rejected_at is None or now >= rejected_at + _FIRST_WAIT:
        return False
    return not (ready and ready.status == "True" and ready.last_transition_time > rejected_at)


def after_rejection(
    before: Lockout | None, credentials: str, poll_requests: Collection[str], message: str, now: datetime
) -> Lockout:
    rejections = before.rejections + 1 if before and before.credentials == credentials else 1
    return Lockout(
        rejections=rejections,
        retry_at=now.replace(microsecond=0) + (_FIRST_WAIT if rejections == 1 else _LATER_WAITS),
        message=message,
        credentials=credentials,
        poll_requests=sorted(poll_requests),
    )
