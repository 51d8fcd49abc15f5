"""The forms of Schedule, each read into a Pattern."""

from collections.abc import Collection
from datetime import date, timedelta
from functools import partial
from zoneinfo import ZoneInfo

from onset.api.scalars import format_duration
from onset.api.schedule import Daily, Interval, Monthly, ScheduleSpec, Weekly, Yearly
from onset.rules.times import days, wording
from onset.rules.times.cron import read_cron
from onset.rules.times.elapsed import Elapsed
from onset.rules.times.exclusions import Exclusions
from onset.rules.times.mistakes import Mistakes
from onset.rules.times.pattern import NO_PATTERN, Pattern
from onset.rules.times.reading import MONTHS, WEEKDAYS, read_instant, read_month, read_time_of_day, read_weekday
from onset.rules.times.seconds import evenly_spaced
from onset.rules.times.units import ALL_INSTANTS, DAY, HOUR, YEARS, ceil_seconds
from onset.rules.times.wallclock import WallClock
from onset.rules.times.window import Window
from onset.rules.times.zones import instant_at
from onset.text import quoted

_INTERVAL_ORIGIN = date(2024, 1, 1)
_SHORTEST_MONTH = 28


def read_form(spec: ScheduleSpec, window: Window, exclusions: Exclusions, mistakes: Mistakes) -> Pattern:
    zone = window.zone
    if spec.cron is not None:
        return mistakes.read("spec.cron", partial(read_cron, zone=zone), spec.cron, instead=NO_PATTERN)
    if spec.once is not None:
        return mistakes.read("spec.once", partial(_once, zone=zone), spec.once, instead=NO_PATTERN)
    if spec.interval:
        if restarts_daily(spec.interval):
            return _daily_interval(spec.interval, zone, mistakes)
        return _elapsed_interval(spec.interval.every, window)
    if spec.weekly:
        return _weekly(spec.weekly, zone, mistakes)
    if spec.monthly:
        return _monthly(spec.monthly, zone, exclusions, mistakes)
    if spec.yearly:
        return _yearly(spec.yearly, zone, mistakes)
    return _at("spec.daily.at", (spec.daily or Daily()).at, days.EveryDay(), "every day", zone, mistakes)


def restarts_daily(interval: Interval) -> bool:
    return (interval.from_, interval.until, interval.days) != (None, None, None)


def _once(text: str, zone: ZoneInfo) -> Pattern:
    moment = read_instant(text, zone)
    instant = ceil_seconds(moment)
    if instant not in ALL_INSTANTS:
        raise ValueError(f"{quoted(text)} is not in the years {YEARS[0]} to {YEARS[-1]}")
    layer = Elapsed(zone, range(instant, instant + 1))
    return Pattern([layer], lambda: f"Once, at {wording.moment(moment, zone)}", ends=True)


def _elapsed_interval(every: timedelta, window: Window) -> Pattern:
    step = int(every.total_seconds())
    first = ceil_seconds(window.start) if window.start else instant_at(_INTERVAL_ORIGIN, 0, window.zone) % step
    # If the step divides an hour, the times of day are the same all year, so the origin isn't worth mentioning.
    origin = "" if window.start or HOUR % step == 0 else f", counted from {_INTERVAL_ORIGIN} 00:00"
    return Pattern([Elapsed(window.zone, range(first, ALL_INSTANTS.stop, step))], lambda: wording.every(every) + origin)


def _daily_interval(interval: Interval, zone: ZoneInfo, mistakes: Mistakes) -> Pattern:
    step, first, until = int(interval.every.total_seconds()), 0, DAY - 1
    if step > DAY:
        mistakes.add(
            "spec.interval.every",
            f"{format_duration(interval.every)} is over a day, but with from, until or days the interval restarts each "
            "day; remove those fields, and use start to set the first time",
        )
    if interval.from_ is not None:
        first = mistakes.read("spec.interval.from", read_time_of_day, interval.from_, instead=first)
    if interval.until is not None:
        until = mistakes.read("spec.interval.until", read_time_of_day, interval.until, instead=until)
    weekdays = set(mistakes.read_each("spec.interval.days", read_weekday, interval.days or list(WEEKDAYS)))

    times = range(first, until + 1 + (DAY if until < first else 0), step)
    before_midnight = range(first, min(times.stop, DAY), step)
    after_midnight = times[len(before_midnight) :]
    # As in cron, an interval that fires more often than hourly, or in all 24 hours, follows the real clock.
    fixed = step >= HOUR and len(times) < 24
    layers = [WallClock(zone, _days_of_week(weekdays), lambda _: evenly_spaced(before_midnight), fixed)]
    if after_midnight:
        mornings = _days_of_week({(weekday + 1) % 7 for weekday in weekdays})
        layers.append(WallClock(zone, mornings, lambda _: evenly_spaced(after_midnight), fixed))

    words = f"{wording.every(interval.every)} from {wording.time_of_day(first)}"
    if interval.until is not None:
        words += f" until {wording.time_of_day(until)}{' the next day' if until < first else ''}"
    return Pattern(layers, lambda: f"{words}, {_on_weekdays(weekdays)}")


def _weekly(weekly: Weekly, zone: ZoneInfo, mistakes: Mistakes) -> Pattern:
    weekdays = set(mistakes.read_each("spec.weekly.days", read_weekday, weekly.days))
    return _at("spec.weekly.at", weekly.at, _days_of_week(weekdays), _on_weekdays(weekdays), zone, mistakes)


def _monthly(monthly: Monthly, zone: ZoneInfo, exclusions: Exclusions, mistakes: Mistakes) -> Pattern:
    note = ""
    if monthly.business_day is not None:
        nth = mistakes.read("spec.monthly.businessDay", _read_position, monthly.business_day, instead=1)
        pickers = [days.nth_of(partial(exclusions.business_days, needed=abs(nth)), nth)]
        words = f"{wording.ordinal(nth)} business day"
    elif monthly.weekday is not None:
        pick, words = _nth_weekday("spec.monthly", monthly.weekday, monthly.nth, mistakes)
        pickers = [pick]
    else:
        numbers = set(mistakes.read_each("spec.monthly.days", _read_position, monthly.days))
        pickers, words = [days.clamped(number) for number in numbers], _days_of_month(numbers)
        if any(abs(number) > _SHORTEST_MONTH for number in numbers):
            note = ", or the nearest day that a shorter month has"
    _check_nth_has_weekday("spec.monthly", monthly, mistakes)
    picked = days.PickedDays(tuple(pickers))
    return _at("spec.monthly.at", monthly.at, picked, f"on the {words} of the month{note}", zone, mistakes)


def _yearly(yearly: Yearly, zone: ZoneInfo, mistakes: Mistakes) -> Pattern:
    month = mistakes.read("spec.yearly.month", read_month, yearly.month, instead=1)
    if yearly.weekday is not None:
        pick, words = _nth_weekday("spec.yearly", yearly.weekday, yearly.nth, mistakes)
    else:
        number = mistakes.read("spec.yearly.day", _read_position, yearly.day, instead=1)
        pick, words = days.exactly(number), _days_of_month([number])
    _check_nth_has_weekday("spec.yearly", yearly, mistakes)
    leap_note = ", in leap years only" if (month, abs(yearly.day)) == (2, 29) else ""
    picked = days.PickedDays((pick,), months=(month,))
    return _at("spec.yearly.at", yearly.at, picked, f"on the {words} of {MONTHS[month - 1]}{leap_note}", zone, mistakes)


def _at(field: str, text: str, picked: days.Days, words: str, zone: ZoneInfo, mistakes: Mistakes) -> Pattern:
    second = mistakes.read(field, read_time_of_day, text, instead=0)
    layer = WallClock(zone, picked, lambda _: 1 << second)
    return Pattern([layer], lambda: f"At {wording.time_of_day(second)} {words}")


def _nth_weekday(form: str, typed: str, typed_nth: int | None, mistakes: Mistakes) -> tuple[days.Picker, str]:
    weekday = mistakes.read(f"{form}.weekday", read_weekday, typed, instead=0)
    nth = 1
    if typed_nth is None:
        mistakes.add(f"{form}.nth", "is required with weekday: 1 is the first and -1 the last")
    else:
        nth = mistakes.read(f"{form}.nth", _read_position, typed_nth, instead=nth)
    return days.nth_of(days.on_weekdays([weekday]), nth), f"{wording.ordinal(nth)} {WEEKDAYS[weekday]}"


def _check_nth_has_weekday(field: str, form: Monthly | Yearly, mistakes: Mistakes) -> None:
    # The API server checks this too, but `onset validate` reads files that the server hasn't seen.
    if form.nth is not None and form.weekday is None:
        mistakes.add(f"{field}.weekday", "is required with nth")


def _read_position(number: int) -> int:
    if number == 0:
        raise ValueError("0 picks nothing: 1 is the first and -1 the last")
    return number


def _days_of_week(weekdays: Collection[int]) -> days.Days:
    return days.EveryDay() if len(weekdays) == 7 else days.PickedDays((days.on_weekdays(weekdays),))


def _on_weekdays(weekdays: Collection[int]) -> str:
    return "every day" if len(weekdays) == 7 else f"on {wording.listed(wording.weekdays(weekdays))}"


def _days_of_month(numbers: Collection[int]) -> str:
    from_start = wording.spans((number for number in numbers if number > 0), wording.ordinal)
    from_end = wording.spans((number for number in numbers if number < 0), wording.ordinal)
    return wording.listed(from_start + from_end) + (" day" if from_end else "")
