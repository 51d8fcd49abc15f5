"""The example Schedules fire when their names say."""

from datetime import datetime
from pathlib import Path

import pytest
import yaml

from onset.api.problems import parse
from onset.api.scalars import format_time
from onset.api.schedule import ScheduleSpec
from onset.rules.schedules.firing import upcoming
from onset.rules.times import timetable_of

FOLDER = Path(__file__).parent.parent / "examples/schedules"
EXPECTED = {
    "every-5-minutes": ["2027-03-27T22:05:00Z", "2027-03-27T22:10:00Z", "2027-03-27T22:15:00Z"],
    "every-30-minutes": ["2027-03-27T22:30:00Z", "2027-03-27T23:00:00Z", "2027-03-27T23:30:00Z"],
    "every-30-seconds": ["2027-03-27T22:01:30Z", "2027-03-27T22:02:00Z", "2027-03-27T22:02:30Z"],
    "midnight-utc": ["2027-03-28T00:00:00Z", "2027-03-29T00:00:00Z", "2027-03-30T00:00:00Z"],
    # Berlin has no 02:00 that night, so that time fires at 03:00.
    "every-2-hours": ["2027-03-27T23:00:00Z", "2027-03-28T01:00:00Z", "2027-03-28T02:00:00Z"],
    "mon-wed-fri": ["2027-03-29T13:00:00Z", "2027-03-31T13:00:00Z", "2027-04-02T13:00:00Z"],
    "third-monday-of-june": ["2027-06-21T00:00:00Z", "2028-06-19T00:00:00Z", "2029-06-18T00:00:00Z"],
    # 31 May is Memorial Day.
    "month-end-close": ["2027-03-31T22:00:00Z", "2027-04-30T22:00:00Z", "2027-05-28T22:00:00Z"],
}


@pytest.mark.parametrize("name", sorted({file.stem for file in FOLDER.iterdir()} - {"hello"}))
def test_the_next_times(name):
    *_, schedule = yaml.safe_load_all((FOLDER / f"{name}.yaml").read_text())
    timetable = timetable_of(parse(ScheduleSpec, schedule["spec"], "spec"))

    times = upcoming(timetable, datetime.fromisoformat("2027-03-27T22:01:00Z"), 3)

    assert list(map(format_time, times)) == EXPECTED[name]
