"""Explains the recent and upcoming days on which `exclude` stops a Schedule from firing."""

from collections.abc import Iterator
from datetime import date, datetime, time, timedelta

from onset.api.problems import Invalid
from onset.api.schedule import ScheduleSpec
from onset.rules.times import timetable_of, zone_named
from onset.rules.times.days import SATURDAY
from onset.rules.times.exclusions import Exclusions, read_exclusions
from onset.rules.times.mistakes import Mistakes
from onset.rules.times.units import date_of, day_of

_LOOK_BACK = timedelta(days=7)
_LOOK_AHEAD = timedelta(days=366)
_SHOWN = 5
_WEEKEND = "a weekend"


def excluded_days(spec: ScheduleSpec, created: datetime, now: datetime) -> list[str]:
    """A sentence for each excluded day, from a week ago until the next time that the Schedule fires."""
    if spec.exclude is None:
        return []
    try:
        following, days = timetable_of(spec).next_after(now), list(_wanted_days(spec, now))
    except Invalid:
        return []
    zone, exclusions = zone_named(spec.time_zone), read_exclusions(spec.exclude, Mistakes())
    today = now.astimezone(zone).date()
    last = following.astimezone(zone).date() if following else today
    horizon = last
    if spec.monthly and spec.monthly.business_day:
        days = [*(day for day in days if day <= last), *_counted_days(last, spec.monthly.business_day)]
        horizon = date.max
    elif exclusions.shift < 0:  # With shift: Previous, the excluded days come after the time that fires.
        horizon += timedelta(days=len(exclusions.days_shifted_to(day_of(last))))
    created_on = created.astimezone(zone).date()
    closed = [day for day in set(days) if created_on <= day <= horizon and not exclusions.is_open(day_of(day))]
    # Users rarely ask why nothing ran on a past weekend.
    notable = [day for day in closed if day >= today or causes_of(day, exclusions) != [_WEEKEND]]
    nearest = sorted(sorted(notable, key=lambda day: (abs(day - today), day))[:_SHOWN])
    more = [f"{len(notable) - _SHOWN} more days around them are excluded"] if len(notable) > _SHOWN else []
    return [_sentence(day, today, exclusions, spec) for day in nearest] + more


def _counted_days(business_day: date, nth: int) -> Iterator[date]:
    """The weekdays from `business_day` back to the start of its month, or on to the end if `nth` is negative."""
    day = business_day
    while day.month == business_day.month:
        if day.weekday() < SATURDAY:
            yield day
        day += timedelta(days=-1 if nth > 0 else 1)


def _wanted_days(spec: ScheduleSpec, now: datetime) -> Iterator[date]:
    timetable, zone = timetable_of(spec.but(exclude=None)), zone_named(spec.time_zone)
    cursor = now - _LOOK_BACK
    while (instant := timetable.next_after(cursor)) and instant < now + _LOOK_AHEAD:
        yield (day := instant.astimezone(zone).date())
        cursor = max(instant, datetime.combine(day, time.max, zone))


def _sentence(day: date, today: date, exclusions: Exclusions, spec: ScheduleSpec) -> str:
    landing = exclusions.landing_day(day_of(day)) if exclusions.shift else None
    if spec.monthly and spec.monthly.business_day:
        effect = "It doesn't count as a business day"
    else:
        effect = f"Its Runs move to {date_of(landing):%A %Y-%m-%d}" if landing else "It has no Runs"
    causes = " and ".join(causes_of(day, exclusions))
    return f"{day:%A %Y-%m-%d}{' (today)' if day == today else ''} is excluded: {causes}. {effect}"


def causes_of(day: date, exclusions: Exclusions) -> list[str]:
    causes = []
    for calendar in exclusions.calendars:
        import holidays

        names = holidays.country_holidays(calendar.code, subdiv=calendar.region, years=day.year, language="en_US")
        if day in names:
            causes.append(f"{names[day]} in {calendar}")
    if any(day_of(day) in dates for dates in exclusions.dates):
        causes.append("it is in exclude.dates")
    if exclusions.weekends and day.weekday() >= SATURDAY:
        causes.append(_WEEKEND)
    return causes
