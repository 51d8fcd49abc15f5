import json

import pytest

from tests.cli.support import pipeline, schedule, text_of

DAY = {"name": "day", "from": "time", "format": "%Y%m%d"}


@pytest.mark.parametrize(
    ("fields", "errors"),
    [
        ({"where": [DAY], "exclude": {"holidays": ["DE"]}}, []),
        ({"where": [DAY, DAY | {"name": "dya"}]}, ["where[1].name"]),
        (
            {"where": [DAY | {"format": "%Q"}], "exclude": {"holidays": ["XX"]}},
            ["exclude.holidays[0]", "where[0].format"],
        ),
        ({"where": [DAY, DAY]}, ["where"]),
        ({}, ["pipeline"]),
    ],
)
def test_validate_checks_overdue_against_both_pipelines(onset, fields, errors):
    pipelines = [pipeline(name, parameters=[{"name": "day"}]) for name in ("load", "page")]
    trigger = schedule(parameters=[DAY], overdue={"cron": "@daily", "within": "1h", "pipeline": "page", **fields})
    result = onset("validate", "-", "-o", "json", stdin=text_of(*pipelines, trigger))
    found = sorted(problem["field"] for problem in json.loads(result.stdout)["problems"])
    assert found == [f"spec.overdue.{field}" for field in errors]
