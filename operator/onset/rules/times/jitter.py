"""Spreading out Schedules that share a time."""

from datetime import timedelta
from hashlib import sha256


def jitter_delay(limit: timedelta | None, namespace: str, name: str) -> timedelta:
    """A delay in whole seconds, from 0 to the limit. One Schedule always gets the same delay."""
    if not limit:
        return timedelta()
    draw = int.from_bytes(sha256(f"{namespace}/{name}".encode()).digest()[:8])
    return timedelta(seconds=draw % (int(limit.total_seconds()) + 1))
