"""A trigger's timeZone, start and end."""

from dataclasses import dataclass
from datetime import datetime
from functools import partial
from zoneinfo import ZoneInfo

from onset.api.trigger import TriggerSpec
from onset.rules.times.mistakes import Mistakes
from onset.rules.times.reading import read_instant
from onset.rules.times.zones import zone_named
from onset.text import quoted


@dataclass(frozen=True)
class Window:
    """The period in which a trigger is active. Both ends are inclusive, and the end includes its whole second."""

    zone: ZoneInfo
    start: datetime | None = None
    end: datetime | None = None

    def __contains__(self, instant: datetime) -> bool:
        started = self.start is None or self.start <= instant
        return started and (self.end is None or instant.replace(microsecond=0) <= self.end)


def window_of(spec: TriggerSpec) -> Window:
    """Raises Invalid."""
    mistakes = Mistakes()
    window = read_window(spec, mistakes)
    mistakes.raise_any()
    return window


def read_window(spec: TriggerSpec, mistakes: Mistakes) -> Window:
    zone = mistakes.read("spec.timeZone", zone_named, spec.time_zone, instead=zone_named("UTC"))
    start = end = None
    if spec.start is not None:
        start = mistakes.read("spec.start", partial(read_instant, zone=zone), spec.start, instead=None)
    if spec.end is not None:
        end = mistakes.read("spec.end", partial(read_instant, zone=zone, end_of_day=True), spec.end, instead=None)
    if start and end and end < start:
        mistakes.add("spec.end", f"{quoted(spec.end)} is before start, {quoted(spec.start)}")
    return Window(zone, start, end)
