"""What a Report says of the files that no marker has handed over."""

from base64 import b64encode

from onset.api.report import SAMPLE_PATHS, ListingSummary
from onset.rules.files.diff import DiffResult
from onset.rules.files.seen import key_of, number_of
from onset.rules.files.table import KEY_BYTES

_MOST_KEYS = 1000
_PATH_LENGTH = 256


def with_unmarked(summary: ListingSummary, diff: DiffResult) -> ListingSummary:
    """Call it after `accept_files`, which takes out the files that are being handed over."""
    files = diff.awaiting_marker
    paths = sorted(path for path in diff.awaiting_marker_paths if number_of(path) in files)
    keys = sorted(_short(key.to_bytes(KEY_BYTES)) for key, _ in files.records()) if len(files) <= _MOST_KEYS else []
    return summary.but(
        awaiting_marker=len(files) or None,
        awaiting_marker_paths=[path[:_PATH_LENGTH] for path in paths[:SAMPLE_PATHS]] or None,
        awaiting_marker_keys=" ".join(keys) or None,
    )


def may_await_marker(summary: ListingSummary, path: str) -> bool:
    """It can be wrongly True, but never wrongly False."""
    keys = summary.awaiting_marker_keys
    return bool(summary.awaiting_marker) and (keys is None or _short(key_of(path)) in keys)


def _short(key: bytes) -> str:
    return b64encode(key[:6]).decode()
