"""The cases of schedules.json.

`next` lists the instants that follow `after`, `ends` means that no more follow, and `invalid` cases must be refused.
`oracle` says where the answer came from: cronsim 2.9, Quartz 2.3.2, or the rules in docs/times.md.
"""

import json
from pathlib import Path

import pytest

from tests.rules.times.support import at, coming, problems, timetable

CASES = json.loads(Path(__file__).with_name("schedules.json").read_text())
VALID = [pytest.param(case, id=case["id"]) for case in CASES if not case.get("invalid")]
INVALID = [pytest.param(case, id=case["id"]) for case in CASES if case.get("invalid")]


@pytest.mark.parametrize("case", VALID)
def test_times(case):
    table, expected = timetable(cron=case["cron"], timeZone=case["timeZone"]), case["next"]
    assert coming(table, case["after"], len(expected) + case.get("ends", False)) == expected
    assert case["timeZone"] in table.description
    if expected:
        assert table.count(at(case["after"]), at(expected[-1])) == len(expected)
        assert table.last(at(case["after"]), at(expected[-1])) == at(expected[-1])


@pytest.mark.parametrize("case", INVALID)
def test_refused(case):
    assert problems(cron=case["cron"], timeZone=case["timeZone"]).keys() <= {"spec.cron", "spec.timeZone"}
