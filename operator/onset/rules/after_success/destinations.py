"""Where `moveTo` puts a file."""

from collections.abc import Iterator, Mapping, Sequence, Set

from onset.rules.files import placeholders
from onset.rules.files.globs import refuse_url
from onset.rules.files.matching import PathMatcher
from onset.rules.files.placeholders import PLACEHOLDER
from onset.text import quoted

_NOT_A_NAME = ("", ".", "..")


def directory_for(move_to: str, values: Mapping[str, str]) -> str:
    """With a slash at both ends. Raises KeyError for a value that is missing."""
    names = []
    for segment in move_to.split("/"):
        if segment not in ("", "."):
            filled = PLACEHOLDER.sub(lambda found: values[found[1]], segment)
            # A value may add subdirectories, but it can't lead out of the one before it, or to the account's home.
            unusable = _NOT_A_NAME if segment == "~" else (*_NOT_A_NAME, "~")
            names += [f"_{name}" if name in unusable else name for name in filled.split("/")]
    return "/" + "".join(f"{name}/" for name in names)


def would_fire_again(directory: str, matchers: Sequence[PathMatcher]) -> bool:
    """Whatever the file's name, because a destination that is taken gets another."""
    return any(matcher.takes_files_in(directory) for matcher in matchers)


def mistakes(move_to: str, groups: Set[str], matchers: Sequence[PathMatcher]) -> Iterator[str]:
    try:
        refuse_url(move_to)
    except ValueError as error:
        yield f"{quoted(move_to)} {error}"
        return
    if unknown := list(placeholders.mistakes(move_to, groups)):
        yield from unknown
    elif ".." in move_to.split("/") or "\0" in move_to:
        yield f"{quoted(move_to)} has a '..' segment or a NUL; write the full path from the Connection's root"
    elif "*" in move_to:
        yield f"{quoted(move_to)} looks like a glob; name one directory, and the files keep their names"
    elif {"name", "stem"} & {*PLACEHOLDER.findall(move_to.rpartition("/")[2])} - groups:
        yield f"{quoted(move_to)} looks like a file, but files keep their names; end it with / if it is a directory"
    elif would_fire_again(directory_for(move_to, dict.fromkeys(PLACEHOLDER.findall(move_to), "0")), matchers):
        yield f"the source itself looks in {quoted(move_to)}; choose another directory, or add this one to ignore"
