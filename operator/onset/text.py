"""Helpers that put values into messages, and make any text safe to print."""

import difflib
from collections.abc import Iterable
from datetime import datetime
from zoneinfo import ZoneInfo

_LONGEST_QUOTE = 120


def quoted(value: object) -> str:
    """A user's value as it goes into a message: short, and with control characters escaped."""
    text = repr(value)
    return text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "..."


def printable(text: str) -> str:
    """Escapes control characters, and the bytes of a name that isn't UTF-8."""
    return text if text.isprintable() else "".join(map(_printable_character, text))


def _printable_character(character: str) -> str:
    if "\udc80" <= character <= "\udcff":
        return f"\\x{ord(character) - 0xDC00:02x}"
    return character if character.isprintable() else character.encode("unicode_escape").decode()


def did_you_mean(word: str, candidates: Iterable[str]) -> str:
    """Returns "; did you mean 'x'?" for the closest candidate, or "" if none is close."""
    by_folded = {candidate.casefold(): candidate for candidate in candidates}
    close = difflib.get_close_matches(word[:_LONGEST_QUOTE].casefold(), by_folded, n=1, cutoff=0.7)
    # difflib misses two swapped letters in a short word.
    close = close or [name for name in by_folded if len(name) <= 4 and sorted(name) == sorted(word[:5].casefold())]
    return f"; did you mean {by_folded[close[0]]!r}?" if close else ""


_LONGEST_MESSAGE = 2000


def one_line(text: str) -> str:
    """Text from anywhere, made safe for a table or a terminal."""
    short = " ".join(text.split()) if "\n" in text else text
    if len(short) > _LONGEST_MESSAGE:
        short = short[:_LONGEST_MESSAGE] + "..."
    return printable(short)


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def listed(words: Iterable[str], last: str = "and", most: int = 10) -> str:
    items = list(words)
    if len(items) > most:
        items[most:] = [f"{len(items) - most} more"]
    return f"{', '.join(items[:-1])} {last} {items[-1]}" if len(items) > 1 else "".join(items)


def relative(time: datetime, now: datetime) -> str:
    """Such as `5m ago` or `in 2d`."""
    seconds = int(abs(time - now).total_seconds())
    units = (("d", 86400), ("h", 3600), ("m", 60))
    span = next((f"{seconds // size}{unit}" for unit, size in units if seconds >= 2 * size), f"{seconds}s")
    return f"in {span}" if time > now else f"{span} ago"


def local_time(time: datetime, zone: ZoneInfo) -> str:
    return f"{time.astimezone(zone):%a %Y-%m-%d %H:%M:%S %Z}"
