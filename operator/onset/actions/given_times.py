"""Times on the command line."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from onset.explain.errors import CommandError
from onset.rules.times import read_instant


def now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


def read_time(option: str, text: str, zone: ZoneInfo, *, end_of_day: bool = False) -> datetime:
    try:
        return now() if text == "now" else read_instant(text, zone, end_of_day=end_of_day)
    except ValueError as error:
        raise CommandError(f"{option}: {error}") from None
