"""Reads a ResourceQuota's refusal, for the resources that Onset's own finished work can use up."""

import re
from dataclasses import dataclass

JOBS = "count/jobs.batch"
PODS = "count/pods"
"""Unlike `pods`, this counts the pods that have ended."""
RUNS = "count/runs.onset.dev"

# The admission plugin gives these figures only in its message, and lists only the resources that are exceeded.
_REFUSAL = re.compile(r"exceeded quota: \S+ requested: (\S+), used: (\S+), limited: (\S+)")
_COUNT = re.compile(r"(count/[a-z.]+)=([0-9]{1,9})([kM]?)(?:,|$)")
_MULTIPLES = {"": 1, "k": 1000, "M": 1_000_000}


@dataclass(frozen=True)
class Shortage:
    resource: str
    excess: int
    """How many objects must go before the one that was refused fits."""


def shortage_in(message: str) -> Shortage | None:
    if (refusal := _REFUSAL.search(message)) is None:
        return None
    requested, used, limited = map(_counts, refusal.groups())
    for resource in (JOBS, PODS, RUNS):
        if resource in requested and resource in used and resource in limited:
            return Shortage(resource, max(requested[resource] + used[resource] - limited[resource], 1))
    return None


def _counts(text: str) -> dict[str, int]:
    return {resource: int(number) * _MULTIPLES[suffix] for resource, number, suffix in _COUNT.findall(text)}
