"""Time arithmetic. Nothing here reads a clock.

Every form of Schedule is turned into a few layers (`wallclock`, `elapsed`). A layer can find the next day on which it
fires, and list the seconds at which it fires on a day. A `Timetable` is the union of its layers.

Inside this package, an instant is a whole number of seconds since 1970-01-01, and a day is a whole number of days.
"""

from onset.rules.times.deadlines import Deadlines, deadlines_of
from onset.rules.times.digest import times_digest
from onset.rules.times.jitter import jitter_delay
from onset.rules.times.reading import read_instant
from onset.rules.times.rendering import check_format, render_time
from onset.rules.times.schedules import cron_timetable, timetable_of
from onset.rules.times.time_fields import times_json, with_times
from onset.rules.times.timetable import Timetable
from onset.rules.times.window import Window, window_of
from onset.rules.times.zones import zone_named

__all__ = [
    "Deadlines",
    "Timetable",
    "Window",
    "check_format",
    "cron_timetable",
    "deadlines_of",
    "jitter_delay",
    "read_instant",
    "render_time",
    "times_digest",
    "times_json",
    "timetable_of",
    "window_of",
    "with_times",
    "zone_named",
]
