"""Times as the values of parameters: moved, rounded down and formatted."""

import re
from calendar import monthrange
from collections import Counter
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

from onset.rules.times.units import HOUR, MINUTE, datetime_of, floor_seconds
from onset.rules.times.zones import instant_at
from onset.text import quoted

_OFFSET_PART = re.compile(r"([0-9]+)(y|mo|w|d|h|m|s)")
_OFFSET = re.compile(rf"[-+]?(?:{_OFFSET_PART.pattern})+")

_DIRECTIVE = re.compile(r"%(-?:?.?)", re.DOTALL)
_LITERALS = {"%": "%", "n": "\n", "t": "\t"}
_PADDED = "CdegGHIjklmMSuUVwWyY"
_TIME_DIRECTIVES = {*_PADDED, *(f"-{letter}" for letter in _PADDED), *"aAbBcDfFhpPrRsTxXzZ", ":z"}
# Date patterns of Java, .NET and Moment, and the strftime directives that they correspond to.
_FOREIGN = {"YYYY": "%Y", "yyyy": "%Y", "YY": "%y", "yy": "%y", "MM": "%m", "DD": "%d", "dd": "%d"}
_FOREIGN |= {"HH": "%H", "hh": "%H", "mm": "%M", "ss": "%S"}


def render_time(
    instant: datetime,
    zone: ZoneInfo,
    *,
    offset: str | None = None,
    truncate: str | None = None,
    format: str | None = None,
) -> str:
    """Raises ValueError if an argument is malformed, or the offset leaves the years 1 to 9999."""
    try:
        local = instant.astimezone(zone)
        if offset:
            local = _moved(local, offset, zone)
        if truncate:
            local = _truncated(local, truncate, zone)
    except OverflowError:
        raise ValueError(f"{instant.isoformat()} with offset {quoted(offset)} is outside the years 1 to 9999") from None
    if format is None:
        text = local.isoformat(timespec="seconds")
        return text.replace("+00:00", "Z") if local.tzname() == "UTC" else text
    check_format(format)
    return _DIRECTIVE.sub(lambda match: _expanded(match[1], local), format)


def check_format(format: str) -> None:
    """Raises ValueError."""
    directives = [directive for directive in _DIRECTIVE.findall(format) if directive not in _LITERALS]
    for directive in directives:
        if directive not in _TIME_DIRECTIVES:
            raise ValueError(
                f"{quoted('%' + directive)} in {quoted(format)} is not a strftime directive such as %Y, %m, %d, %H, "
                "%M or %S; a percent sign is written %%"
            )
    if not directives:
        raise ValueError(
            f"{quoted(format)} has no strftime directive, so every time would give the same text; "
            f"did you mean {quoted(_as_strftime(format))}?"
        )


def _as_strftime(format: str) -> str:
    translated = re.sub("|".join(_FOREIGN), lambda match: _FOREIGN[match[0]], format)
    if "%H" not in translated:
        translated = translated.replace("%M", "%m")
    return translated if re.search("%[YyH]", translated) else "%Y-%m-%d"


def _moved(local: datetime, offset: str, zone: ZoneInfo) -> datetime:
    if not _OFFSET.fullmatch(offset):
        raise ValueError(f"{quoted(offset)} is not an offset such as -2h, -1d, +1w or -1mo")
    amounts: Counter[str] = Counter()
    for number, unit in _OFFSET_PART.findall(offset):
        amounts[unit] += -int(number) if offset.startswith("-") else int(number)
    months, days = amounts["y"] * 12 + amounts["mo"], amounts["w"] * 7 + amounts["d"]
    if months or days:
        moved_date = _months_later(local.date(), months) + timedelta(days=days)
        second = local.hour * HOUR + local.minute * MINUTE + local.second
        local = _on_wall_clock(moved_date, second, zone).replace(microsecond=local.microsecond)
    elapsed = timedelta(hours=amounts["h"], minutes=amounts["m"], seconds=amounts["s"])
    return (local.astimezone(UTC) + elapsed).astimezone(zone)


def _months_later(start: date, months: int) -> date:
    year, month_index = divmod(start.year * 12 + start.month - 1 + months, 12)
    if not date.min.year <= year <= date.max.year:
        raise OverflowError
    return date(year, month_index + 1, min(start.day, monthrange(year, month_index + 1)[1]))


def _truncated(local: datetime, unit: str, zone: ZoneInfo) -> datetime:
    today = local.date()
    match unit:
        case "hour" if local.fold:
            # Follow the real clock. Otherwise both occurrences of a repeated hour would get the same value.
            return local.replace(minute=0, second=0, microsecond=0)
        case "hour":
            return _on_wall_clock(today, local.hour * HOUR, zone)
        case "day":
            return _on_wall_clock(today, 0, zone)
        case "week":
            return _on_wall_clock(today - timedelta(days=today.weekday()), 0, zone)
        case "month":
            return _on_wall_clock(today.replace(day=1), 0, zone)
    raise ValueError(f"{quoted(unit)} is not one of hour, day, week or month")


def _on_wall_clock(calendar_date: date, second: int, zone: ZoneInfo) -> datetime:
    return datetime_of(instant_at(calendar_date, second, zone)).astimezone(zone)


def _expanded(directive: str, local: datetime) -> str:
    if directive in _LITERALS:
        return _LITERALS[directive]
    if directive.startswith("-"):
        return str(int(_expanded(directive[1:], local)))
    match directive:
        case "s":
            # The C library would read the time in the process's own zone.
            return str(floor_seconds(local))
        case ":z":
            return local.isoformat(timespec="seconds")[len("2027-01-01T00:00:00") :]
        case "P":
            return local.strftime("%p").lower()
    return local.strftime(f"%{directive}")
