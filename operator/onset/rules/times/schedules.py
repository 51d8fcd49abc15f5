"""Builds a Timetable from a Schedule's spec."""

from datetime import UTC, datetime
from functools import lru_cache
from zoneinfo import ZoneInfo

from onset.api.problems import FieldError, Invalid
from onset.api.schedule import TIME_FORMS, ScheduleSpec
from onset.rules.times import wording
from onset.rules.times.cron import read_cron
from onset.rules.times.exclusions import Exclusions, read_exclusions
from onset.rules.times.forms import read_form
from onset.rules.times.holiday_calendars import LAST_HOLIDAY_YEAR
from onset.rules.times.mistakes import Mistakes
from onset.rules.times.pattern import Pattern
from onset.rules.times.time_fields import SCHEDULES_KEPT, TimeFields
from onset.rules.times.timetable import Layer, Timetable
from onset.rules.times.units import ALL_INSTANTS, ceil_seconds, datetime_of, end_of_year, floor_seconds
from onset.rules.times.window import Window, read_window
from onset.text import quoted

# Used in place of the current time to check whether a Schedule ever fires. 1970 is too early: 25 December is a holiday
# today, but a calendar may not list it for 1970.
_RECENT_PAST = datetime(2024, 1, 1, tzinfo=UTC)
_REMEDY = (
    "to pause a Schedule, give it real times and suspend: true; "
    "a Pipeline with only manual Runs (`onset run`) needs no Schedule"
)


def timetable_of(spec: ScheduleSpec) -> Timetable:
    """Raises Invalid with every mistake."""
    outcome = _timetable_or_problems(TimeFields.of(spec))
    if isinstance(outcome, Timetable):
        return outcome
    raise Invalid(*outcome)


@lru_cache(maxsize=SCHEDULES_KEPT)
def cron_timetable(cron: str, zone: ZoneInfo) -> Timetable:
    """Raises ValueError."""
    pattern = read_cron(cron, zone)
    if not _ever_fires(pattern, Window(zone), Exclusions()):
        raise ValueError(f"{quoted(cron)} never fires: there is no such date or time")
    return _assemble(pattern, Window(zone), Exclusions())


def cron_timetable_without(cron: str, zone: ZoneInfo, exclusions: Exclusions) -> Timetable | None:
    """None if every day is excluded. Raises ValueError."""
    pattern, window = read_cron(cron, zone), Window(zone)
    return _assemble(pattern, window, exclusions) if _ever_fires(pattern, window, exclusions) else None


@lru_cache(maxsize=SCHEDULES_KEPT)
def _timetable_or_problems(fields: TimeFields) -> Timetable | tuple[FieldError, ...]:
    try:
        return _read(fields.spec)
    except Invalid as invalid:
        return invalid.problems


def _read(spec: ScheduleSpec) -> Timetable:
    mistakes = Mistakes()
    window = read_window(spec, mistakes)
    exclusions = read_exclusions(spec.exclude, mistakes)
    earlier_mistakes = len(mistakes)
    pattern = read_form(spec, window, Exclusions(), mistakes)
    # An interval is counted from start, so it can't be checked without start.
    can_check_pattern = len(mistakes) == earlier_mistakes and not spec.interval
    if can_check_pattern and not _ever_fires(pattern, Window(window.zone), Exclusions()):
        _report_no_such_time(spec, pattern, mistakes)
    _check_shift_is_chosen(spec, mistakes)
    mistakes.raise_any()

    # Business days are counted among the days that aren't excluded.
    with_exclusions = read_form(spec, window, exclusions, mistakes) if exclusions else pattern
    if _ever_fires(with_exclusions, window, exclusions):
        return _assemble(with_exclusions, window, exclusions)
    form = _form_field(spec)
    if _ever_fires(pattern, window, Exclusions()):
        message = f"never fires: every one of its days is excluded; {_REMEDY}"
        raise Invalid(FieldError("spec.exclude", message, depends_on=(form, "spec.exclude.shift")))
    edges = [f"{word} {quoted(edge)}" for word, edge in (("from", spec.start), ("through", spec.end)) if edge]
    field = "spec.end" if spec.end else "spec.start"
    raise Invalid(
        FieldError(
            field, f"never fires: it has no time {' '.join(edges)}; {_REMEDY}", depends_on=(form, "spec.timeZone")
        )
    )


def _form_field(spec: ScheduleSpec) -> str:
    return next(f"spec.{name}" for name in TIME_FORMS if getattr(spec, name) is not None)


def _report_no_such_time(spec: ScheduleSpec, pattern: Pattern, mistakes: Mistakes) -> None:
    times = quoted(spec.cron or pattern.describe())
    mistakes.add(_form_field(spec), f"{times} never fires: there is no such date or time; {_REMEDY}")


def _check_shift_is_chosen(spec: ScheduleSpec, mistakes: Mistakes) -> None:
    exclude = spec.exclude
    if not exclude or exclude.shift or not (exclude.dates or exclude.holidays or exclude.weekends):
        return
    if spec.yearly or (spec.monthly and spec.monthly.business_day is None):
        mistakes.add(
            "spec.exclude.shift",
            f"is required, because an excluded day would skip a whole {'year' if spec.yearly else 'month'}'s Run: "
            "set it to Skip, Next or Previous",
            depends_on=("spec.monthly.businessDay",),
        )


def _ever_fires(pattern: Pattern, window: Window, exclusions: Exclusions) -> bool:
    timetable = _assemble(pattern, window, exclusions)
    if timetable.next_after(_RECENT_PAST):
        return True
    may_be_over = pattern.ends or window.end is not None
    return may_be_over and timetable.last(datetime_of(ALL_INSTANTS.start - 1), _RECENT_PAST) is not None


def _assemble(pattern: Pattern, window: Window, exclusions: Exclusions) -> Timetable:
    first, last = ALL_INSTANTS[0], end_of_year(LAST_HOLIDAY_YEAR) if exclusions.calendars else ALL_INSTANTS[-1]
    if window.start:
        first = max(first, ceil_seconds(window.start))
    if window.end:
        last = min(last, floor_seconds(window.end))
    layers: list[Layer] = []
    for layer in pattern.layers:
        layers += layer.excluding(exclusions) if exclusions else [layer]
    return Timetable(
        layers, range(first, last + 1), lambda: wording.description(pattern.describe(), window, exclusions)
    )
