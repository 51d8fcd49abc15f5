"""Reads a Connection's Secret from its mount. Error messages never quote its values."""

from collections.abc import Mapping
from pathlib import Path

from onset.api.reasons import Reason
from onset.stores.base import StoreError


def read_secret(directory: Path) -> dict[str, bytes]:
    """All the keys of one version of a mounted Secret, or nothing if it is absent."""
    # The kubelet writes each version into a new folder, points ..data at it, and then removes the old one.
    while True:
        version = _current_version(directory)
        try:
            files = [file for file in version.iterdir() if not file.name.startswith("..") and file.is_file()]
            values = {file.name: file.read_bytes() for file in files}
        except (FileNotFoundError, NotADirectoryError):
            values = {}
        except OSError as error:
            raise StoreError(Reason.SECRET_INVALID, f"The mounted Secret can't be read: {error.strerror}.") from error
        if _current_version(directory) == version:
            return values


def _current_version(directory: Path) -> Path:
    try:
        return directory / (directory / "..data").readlink()
    except OSError:
        return directory


class Secret:
    def __init__(self, name: str | None, values: Mapping[str, bytes]) -> None:
        self.name = name
        self._values = dict(values) if name else {}

    def __contains__(self, key: str) -> bool:
        return key in self._values

    def text(self, key: str) -> str:
        """The value without the newline that `echo` leaves, or "" if there is none."""
        try:
            return self._values.get(key, b"").decode().rstrip("\r\n")
        except UnicodeDecodeError:
            raise self.unusable(key, "is not UTF-8 text") from None

    def word(self, key: str) -> str:
        """Like `text`, for a key or token that must be valid in an HTTP header."""
        value = self.text(key).strip()
        if not (value.isascii() and value.isprintable()):
            raise self.unusable(key, "contains a line break or a character that isn't ASCII")
        return value

    def lacks(self, wanted: str) -> StoreError:
        state = "is incomplete" if self._values else "is missing or empty"
        return StoreError(Reason.SECRET_INVALID, f"The Secret {self.name} {state}. It needs {wanted}.")

    def unusable(self, key: str, problem: str) -> StoreError:
        return StoreError(Reason.SECRET_INVALID, f"The key {key} of the Secret {self.name} {problem}.")
