"""The fields that set a Schedule's times. They are used as a cache key, and stored in the Schedule's status."""

import json
from dataclasses import dataclass, field
from typing import Self

from onset.api.problems import FieldError, Invalid, parse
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
        # Parameters can be large, and a cache would keep them alive.
        return cls(times_json(spec), spec.but(parameters=[]) if spec.parameters else spec)


def times_json(spec: ScheduleSpec) -> str:
    return spec.model_dump_json(include=_NAMES, by_alias=True, exclude_defaults=True)


def with_times(text: str) -> ScheduleSpec:
    """Builds a spec from the output of `times_json`. Raises Invalid."""
    try:
        return parse(ScheduleSpec, {**json.loads(text), "pipeline": "any"}, "status.times")
    except (ValueError, TypeError) as error:
        raise Invalid(FieldError("status.times", str(error))) from error
