import pytest

from onset.rules.runs.quota import Shortage, shortage_in


def refusal(requested, used, limited):
    return (
        f'jobs.batch "a" is forbidden: exceeded quota: team, requested: {requested}, used: {used}, limited: {limited}'
    )


REFUSALS = {
    "Jobs": (refusal(*(f"count/jobs.batch={n}" for n in (1, 5, 5))), Shortage("count/jobs.batch", 1)),
    "a quota that was lowered": (refusal(*(f"count/pods={n}" for n in (1, 9, 5))), Shortage("count/pods", 5)),
    "thousands": (
        refusal(*(f"count/runs.onset.dev={n}" for n in (1, 1002, "1k"))),
        Shortage("count/runs.onset.dev", 3),
    ),
    "among others": (refusal(*(f"count/pods={n},pods={n}" for n in (1, 4, 4))), Shortage("count/pods", 1)),
    "running pods, which finished Jobs don't have": (refusal("pods=1", "pods=4", "pods=4"), None),
    "memory": (refusal(*(f"limits.memory={n}Gi" for n in (1, 4, 4))), None),
    "no quota": ("admission webhook denied the request", None),
}


@pytest.mark.parametrize(("message", "expected"), REFUSALS.values(), ids=REFUSALS)
def test_what_a_refusal_asks_for(message, expected):
    assert shortage_in(message) == expected
