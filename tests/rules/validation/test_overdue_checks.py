import pytest

from onset.api.problems import Invalid
from onset.api.trigger import WantedValue
from onset.rules.validation import checks
from onset.rules.validation.deadlines import where_mismatches
from tests.builders import declared, file_trigger, pipeline, pipeline_trigger, schedule

DAILY = {"cron": "0 7 * * *", "within": "12h"}
DAY = {"name": "day", "from": "time", "format": "%Y%m%d"}
KINDS = {
    "Schedule": lambda overdue: checks.schedule_problems(schedule(daily={}, overdue=overdue).spec),
    "FileTrigger": lambda overdue: checks.file_trigger_problems(file_trigger(overdue=overdue).spec, {}),
    "PipelineTrigger": lambda overdue: checks.pipeline_trigger_problems(pipeline_trigger(overdue=overdue).spec),
}
MISTAKES = {
    "an unknown holiday": ({"exclude": {"holidays": ["DE", "Narnia"]}}, "exclude.holidays[1]", "Narnia"),
    "a bad date": ({"exclude": {"dates": ["2027-02-30"]}}, "exclude.dates[0]", "2027-02-30"),
    "no day left": ({"cron": "0 7 * * SAT", "exclude": {"weekends": True}}, "exclude", "every day"),
    "a file": ({"where": [{"name": "day", "from": "file.name"}]}, "where[0].from", "a deadline offers; use time"),
    "a foreign format": ({"where": [DAY | {"format": "YYYYMMDD"}]}, "where[0].format", "'%Y%m%d'"),
    "a format for a fixed value": ({"where": [{"name": "a", "value": "b", "format": "%Y"}]}, "where[0].format", "time"),
    "an offset out of range": ({"where": [DAY | {"offset": "-9999y"}]}, "where[0].offset", "years"),
    "a NUL": ({"where": [{"name": "a", "value": "\0"}]}, "where[0]", "NUL"),
    "too many checks": ({"cron": "* * * * *", "within": "501m", "where": [DAY]}, "within", "more than 500"),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("fields", "field", "cause"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_is_named_once_with_its_field(kind, fields, field, cause):
    (problem,) = KINDS[kind](DAILY | fields)
    assert problem.field == f"spec.overdue.{field}"
    assert cause in problem.message


@pytest.mark.parametrize(
    "fields",
    [
        {"exclude": {}},
        {"cron": "* * * * *", "within": "500m", "where": [DAY]},
        {"cron": "* * * * *", "within": "9999d", "where": [{"name": "region", "value": "eu"}]},
    ],
)
def test_valid_deadlines(fields):
    assert KINDS["Schedule"](DAILY | fields) == []


@pytest.mark.parametrize(
    "where",
    [
        [DAY, DAY],
        [{"name": "day"}],
        [DAY | {"optional": True}],
        [{"name": "day", "value": "x" * 254}],
        [DAY | {"name": f"p{number}"} for number in range(9)],
    ],
)
def test_the_model_refuses(where):
    assert isinstance(file_trigger(overdue=DAILY | {"where": where}).parsed, Invalid)


def test_a_mistake_in_a_schedules_own_exclude_is_named_once_and_leaves_its_deadlines_working():
    spec = schedule(daily={}, exclude={"holidays": ["Narnia"]}, overdue=DAILY).spec
    assert [problem.field for problem in checks.schedule_problems(spec)] == ["spec.exclude.holidays[0]"]
    assert checks.deadline_problems(spec) == []


LOAD = pipeline(parameters=[*declared("day", month=""), {"name": "region", "enum": ["eu", "us"], "default": "eu"}])


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        (DAY, None),
        ({"name": "region", "value": "eu"}, None),
        (DAY | {"name": "days"}, "name: Pipeline load declares no parameter 'days'; did you mean 'day'?"),
        (DAY | {"name": "month"}, "name: spec.parameters doesn't set 'month', so it doesn't follow the time"),
        ({"name": "region", "value": "asia"}, "value: with Pipeline load, 'region' must be 'eu' or 'us', not 'asia'"),
    ],
)
def test_where_must_fit_the_pipeline(entry, expected):
    spec = schedule(daily={}, parameters=[DAY], overdue=DAILY | {"where": [entry]}).spec
    found = list(map(str, where_mismatches(spec, LOAD.spec)))
    assert found == ([f"spec.overdue.where[0].{expected}"] if expected else [])


def test_an_alert_pipeline_may_require_the_names_in_where():
    pager = pipeline(parameters=declared("day", "team"))
    assert checks.alert_mismatches(pager.spec, [WantedValue.model_validate(DAY)]) == [
        "the required parameter 'team' has no value (overdue sets only day, trigger, deadline, missing and message)"
    ]
