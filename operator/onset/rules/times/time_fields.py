"""The part of a Schedule that sets its times, as a key for caches."""

from dataclasses import dataclass, field
from typing import Self

from onset.api.schedule import TIME_FORMS, ScheduleSpec

# Every Schedule is looked up on each pass, so a cache smaller than their number would never hit.
SCHEDULES_KEPT = 16384

_NAMES = {*TIME_FORMS, "time_zone", "start", "end", "exclude"}


@dataclass(frozen=True, slots=True)
class TimeFields:
    json: str
    spec: ScheduleSpec = field(compare=False)

    @classmethod
    def of(cls, spec: ScheduleSpec) -> Self:
        json = spec.model_dump_json(include=_NAMES, by_alias=True, exclude_defaults=True)
        # Parameters can be large, and a cache would keep them alive.
        return cls(json, spec.but(parameters=[]) if spec.parameters else spec)
