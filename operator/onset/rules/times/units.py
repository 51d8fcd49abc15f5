"""Instants and days as whole numbers, and the years that a timetable covers."""

from datetime import UTC, date, datetime, timedelta

MINUTE = 60
HOUR = 3600
DAY = 86400

# The years that Quartz allows. Every search stops after the last one.
YEARS = range(1970, 2200)

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_EPOCH_ORDINAL = _EPOCH.toordinal()
_SECOND = timedelta(seconds=1)


def day_of(calendar_date: date) -> int:
    return calendar_date.toordinal() - _EPOCH_ORDINAL


def date_of(day: int) -> date:
    return date.fromordinal(day + _EPOCH_ORDINAL)


def weekday_of(day: int) -> int:
    """Monday is 0."""
    return (day + _EPOCH.weekday()) % 7


def floor_seconds(instant: datetime) -> int:
    return (instant - _EPOCH) // _SECOND


def ceil_seconds(instant: datetime) -> int:
    return -((_EPOCH - instant) // _SECOND)


def datetime_of(instant: int) -> datetime:
    return _EPOCH + timedelta(seconds=instant)


def end_of_year(year: int) -> int:
    """The year's last second in UTC."""
    return day_of(date(year + 1, 1, 1)) * DAY - 1


def days_between(first: int, last: int, direction: int = 1) -> range:
    """The days from first to last inclusive; latest first if the direction is -1."""
    return range(first, last + 1)[::direction]


ALL_INSTANTS = range(end_of_year(YEARS[-1]) + 1)
ALL_DAYS = days_between(-1, ALL_INSTANTS[-1] // DAY + 1)  # A local day can lie either side of the UTC day.
