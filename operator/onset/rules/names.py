"""Names that follow from their cause, so that the API server refuses a second object for the same one."""

import json
from datetime import UTC, datetime
from hashlib import sha256

from onset.api.kinds import Run

# Leaves room in a 63-character host name for an Indexed Job's suffix.
_RUN_NAME_LENGTH = 57
_LEDGER_SUFFIXES = {"FileTrigger": "files", "PipelineTrigger": "upstreams", "Connection": "sensor"}


def digest(*parts: object, length: int = 12) -> str:
    return sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:length]


def timed_run(trigger: str, uid: str, time: datetime, purpose: str = "") -> str:
    return _suffixed(trigger, f"{time.astimezone(UTC):%Y%m%d-%H%M%S}-{digest(uid, purpose, length=8)}")


def event_run(trigger: str, *identity: object) -> str:
    return _suffixed(trigger, digest(*identity))


def tail(run_name: str) -> str:
    return run_name.rpartition("-")[2]


def job(run: Run, redeliveries: int = 0) -> str:
    return _suffixed(run.name, digest(run.uid, redeliveries, length=8)) if redeliveries else run.name


def ledger(owner_kind: str, owner: str) -> str:
    return f"{owner}.{_LEDGER_SUFFIXES[owner_kind]}"


def ledger_owner(name: str) -> tuple[str, str] | None:
    """The kind and name that a Ledger's name stands for. It holds even when a restore has dropped the owner."""
    owner, _, suffix = name.rpartition(".")
    return next(((kind, owner) for kind, each in _LEDGER_SUFFIXES.items() if each == suffix), None)


def page(ledger_name: str, *identity: object) -> str:
    return f"{ledger_name}.{digest(*identity, length=20)}"


def sensor(connection: str) -> str:
    plain = f"onset-sensor-{connection}"
    return plain if len(plain) <= _RUN_NAME_LENGTH and "." not in plain else _suffixed(plain, digest(connection))


def _suffixed(name: str, suffix: str) -> str:
    stem = name.replace(".", "-")[: _RUN_NAME_LENGTH - len(suffix) - 1].rstrip("-")
    return f"{stem}-{suffix}"
