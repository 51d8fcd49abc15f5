"""Explains a trigger's `overdue`: what the next check wants, and the days that have no check."""

from collections.abc import Iterator
from datetime import datetime, time, timedelta

from onset.api.kinds import Trigger
from onset.api.scalars import format_duration
from onset.explain.excluded_days import causes_of
from onset.rules.times import Deadlines, cron_timetable, deadlines_of, window_of, zone_named
from onset.rules.times.units import date_of, day_of
from onset.rules.triggers import wanted_runs, where
from onset.rules.validation.checks import deadline_problems
from onset.text import local_time, relative

_DAYS_SHOWN = 5


def deadline_details(trigger: Trigger, now: datetime) -> Iterator[str]:
    spec = trigger.spec
    if spec.overdue is None or spec.suspend or deadline_problems(spec):
        return
    window = window_of(spec)
    deadlines = deadlines_of(spec, window.zone)
    following = deadlines.timetable.next_after(max(now, window.start - timedelta(seconds=1)) if window.start else now)
    if following is None or following not in window:
        return
    yield f"The next deadline is {local_time(following, window.zone)}, {relative(following, now)}"
    yield _progress(trigger, following, now)
    if deadlines.exclusions:
        yield from _unchecked_days(trigger, deadlines, following, now)


def _progress(trigger: Trigger, deadline: datetime, now: datetime) -> str:
    status, within = trigger.status, trigger.spec.overdue.within
    subject, success = "a Run", status.last_success_time
    if wanted := wanted_runs.values_at(trigger.spec, deadline):
        noted = status.overdue.successes if status.overdue else None
        subject, success = f"a Run with {where.in_words(wanted)}", (noted or {}).get(where.digest_of_wanted(wanted))
    if success and success >= deadline - within:
        return f"That deadline is met: {subject} succeeded {relative(success, now)}"
    need = f"To meet it, {subject} must succeed in the {format_duration(within)} before it"
    return f"{need}. The last one succeeded {relative(success, now)}, which is too early" if success else need


def _unchecked_days(trigger: Trigger, deadlines: Deadlines, following: datetime, now: datetime) -> Iterator[str]:
    """From today until the next deadline."""
    overdue, zone, exclusions = trigger.spec.overdue, zone_named(trigger.spec.time_zone), deadlines.exclusions
    field = "the Schedule's exclude" if overdue.exclude is None else "overdue.exclude"
    every_day = cron_timetable(overdue.cron, zone)
    cursor = datetime.combine(now.astimezone(zone).date() - timedelta(days=1), time.max, zone)
    shown = 0
    while shown < _DAYS_SHOWN and (instant := every_day.next_after(cursor)) and instant < following:
        day = instant.astimezone(zone).date()
        cursor = max(instant, datetime.combine(day, time.max, zone))
        if causes := causes_of(day, exclusions):
            shown += 1
            landing = exclusions.landing_day(day_of(day)) if exclusions.shift else None
            effect = f". Its check moves to {date_of(landing):%A %Y-%m-%d}" if landing else ""
            yield f"{day:%A %Y-%m-%d} has no deadline because of {field}: {' and '.join(causes)}{effect}"
