"""Finding $(NAME) in a command such as `sh -c SCRIPT`, where Kubernetes would paste a value into code."""

import posixpath
import re
from collections.abc import Collection, Iterator, Sequence

from onset.rules.manifests.expansion import references

_INTERPRETER = re.compile(r"(a|ba|da|k|z|mk|c|tc|fi)?sh|python[0-9.]*|su|runuser|flock")
# These take a user or a file before their -c.
_WRAPPERS = ("su", "runuser", "flock")
_SHORT_OPTIONS = re.compile(r"-[A-Za-z]+")
_TAKES_A_VALUE = re.compile(r"[-+][A-Za-z]*[oOWX]|--rcfile|--init-file")
_SHELL_OPTIONS = re.compile(r"-[Eceilux]+o?")


def pasted_references(
    words: Sequence[str], data: Collection[str], *, has_program: bool = True
) -> Iterator[tuple[int, str]]:
    """For each reference in the script to a variable in `data`, yields the script's position and a message."""
    if (found := _find_script(words, has_program)) is None:
        return
    position, program = found
    for name in dict.fromkeys(name for name in references(words[position]) if name in data):
        safe = f'os.environ["{name}"]' if program.startswith("python") else f'"${name}"'
        yield (
            position,
            f"$({name}) in a -c script would run its value as code. Read it from the environment instead: {safe}",
        )


def _find_script(words: Sequence[str], has_program: bool) -> tuple[int, str] | None:
    """The position of the script, and the program that runs it. Words after the script are only its arguments."""
    # With no command, the arguments go to the image's entrypoint, which may be a shell.
    program = "sh" if not has_program and words and _SHELL_OPTIONS.fullmatch(words[0]) else ""
    wants_script, operands = False, 0
    for position, word in enumerate(words):
        if program and word.startswith(("-", "+")):
            wants_script |= word == "--command" or ("c" in word and bool(_SHORT_OPTIONS.fullmatch(word)))
        elif program and _TAKES_A_VALUE.fullmatch(words[position - 1]):
            continue
        elif wants_script:
            return position, program
        elif _INTERPRETER.fullmatch(name := posixpath.basename(word)):
            program, operands = name, 1 if name in _WRAPPERS else 0
        elif operands:
            operands -= 1
        else:
            program = ""
    return None
