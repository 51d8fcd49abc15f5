"""The lock, temporary and system names that a source ignores unless it has `ignore`, in any letter case."""

import re
from collections.abc import Iterable

# Hidden files, and the lock files of Microsoft Office.
_PREFIXES = (".", "~$")
_SUFFIXES = (
    *(".tmp", ".laccdb", ":zone.identifier"),  # Office and Windows
    *(".part", ".crdownload", ".crswap", ".download", ".opdownload"),  # Firefox, Chrome, Safari and Opera
    *(".partial", ".filepart"),  # rclone and WinSCP
    *("._copying_", "_$folder$"),  # Hadoop
)
_FILES = ("thumbs.db", "ehthumbs.db", "ehthumbs_vista.db", "desktop.ini")
_DIRECTORIES = ("_temporary", "$recycle.bin", "system volume information", "__macosx", "@eadir", "#recycle")
# Hadoop's committer for S3 may put a job's id after this.
_DIRECTORY_PREFIXES = ("__magic",)


def lookaheads(segment: str, *, is_directory: bool) -> str:
    """A regex that refuses those names, except the ones that this segment of a glob asks for in so many words."""
    asked = segment.replace("\\", "").lower()
    all_prefixes = _PREFIXES + _DIRECTORY_PREFIXES if is_directory else _PREFIXES
    prefixes = _any_of(each for each in all_prefixes if not asked.startswith(each))
    suffixes = _any_of(each for each in _SUFFIXES if not asked.rstrip("*").endswith(each))
    names = _any_of(each for each in (_DIRECTORIES if is_directory else _FILES) if each not in asked)
    return rf"(?!(?ai:{prefixes}|{names}\Z|.*{suffixes}\Z))"


def _any_of(texts: Iterable[str]) -> str:
    return f"(?:{'|'.join(map(re.escape, texts)) or '(?!)'})"
