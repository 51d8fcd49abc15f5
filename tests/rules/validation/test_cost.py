from onset.rules.validation.checks import file_trigger_problems
from tests.builders import CONNECTIONS, file_trigger, source


def test_every_wrong_group_is_reported_but_only_the_first_few_are_compared_with_every_group():
    bindings = [{"name": f"p{n}", "from": f"file.groups.region{n}"} for n in range(100)]
    trigger = file_trigger(source(regex="(?P<region>.+)"), parameters=bindings)
    problems = file_trigger_problems(trigger.spec, CONNECTIONS)
    assert ["did you mean 'region'" in problem.message for problem in problems] == [True] * 3 + [False] * 97
