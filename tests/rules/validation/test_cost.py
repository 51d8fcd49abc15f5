from onset.api.pipeline import PipelineSpec
from onset.rules.validation.checks import file_trigger_problems
from onset.rules.validation.template import pipeline_problems
from tests.builders import CONNECTIONS, file_trigger, source


def test_every_wrong_group_is_reported_but_only_the_first_few_are_compared_with_every_group():
    bindings = [{"name": f"p{n}", "from": f"file.groups.region{n}"} for n in range(100)]
    trigger = file_trigger(source(regex="(?P<region>.+)"), parameters=bindings)
    problems = file_trigger_problems(trigger.spec, CONNECTIONS)
    assert ["did you mean 'region'" in problem.message for problem in problems] == [True] * 3 + [False] * 97


def test_the_sources_after_the_one_that_uses_up_the_memory_are_not_compiled():
    heavy = [source(f"s{number}", regex=r"(?P<name>\pL{30})") for number in range(19)]
    (problem,) = file_trigger_problems(file_trigger(*heavy, source("last", regex="(")).spec, CONNECTIONS)
    assert (problem.field, "more than 64 MiB" in problem.message) == ("spec.sources[3]", True)


def test_a_trigger_may_have_large_counts_in_every_source():
    sources = [source(f"s{number}", regex=r"(?P<a>[^/]{1,255})/(?P<b>[^/]{1,255})") for number in range(20)]
    assert file_trigger_problems(file_trigger(*sources).spec, CONNECTIONS) == []


def test_too_many_containers_are_one_mistake():
    spec = PipelineSpec(job_template={"spec": {"template": {"spec": {"containers": [{}] * 60_000}}}})
    (problem,) = pipeline_problems(spec)
    assert "at most 200" in problem.message
