"""Asking a trigger to release or dismiss the joins and batches that wait."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

from onset.api import kinds, labels, limits
from onset.api.kinds import Trigger
from onset.api.requests import SetAction, SetRequest, set_requests_in
from onset.explain.cluster import Cluster
from onset.explain.errors import CommandError
from onset.explain.references import reference_to
from onset.text import did_you_mean, listed, plural, quoted


@dataclass(frozen=True)
class WaitingSet:
    key: Mapping[str, str]
    arrivals: int
    since: datetime

    def __str__(self) -> str:
        key = ", ".join(f"{name}={value}" for name, value in self.key.items())
        return f"the set {f'for {key} ' if key else ''}({plural(self.arrivals, 'arrival')})"


def waiting_sets(trigger: Trigger) -> tuple[list[WaitingSet], int]:
    """Those that the status shows, and how many there are."""
    status = trigger.status
    sets = [WaitingSet(each.key or {}, sum(each.arrived.values()), each.since) for each in status.joins or ()]
    if trigger.kind is kinds.FILE_TRIGGER and status.batches:
        return [WaitingSet(each.key or {}, each.files, each.since) for each in status.batches], status.open_batches or 0
    return sets, status.incomplete_sets or 0


async def ask(
    cluster: Cluster, trigger: Trigger, action: SetAction, key: Mapping[str, str], now: datetime
) -> list[WaitingSet]:
    """Returns the sets that it will reach, as far as the status shows them. Only the operator writes the Ledger."""
    _check(trigger, key)
    shown, count = waiting_sets(trigger)
    chosen = [
        each
        for each in shown
        if all(each.key.get(name) == value[: limits.KEY_IN_A_STATUS] for name, value in key.items())
    ]
    # A complete join that waits for a listing isn't shown, and can be released too.
    may_have_others = count > len(shown) or (
        action is SetAction.RELEASE and (trigger.status.waiting or 0) > sum(each.arrivals for each in shown)
    )
    if not chosen and not may_have_others:
        others = (
            f"It has {listed(map(str, shown), most=5)}."
            if shown
            else f"See: {cluster.target.onset('why', reference_to(trigger))}"
        )
        raise CommandError(f"{trigger.kind.name} {trigger.name} has no {'such ' if key else ''}set waiting", others)
    # Earlier requests stay, in case the operator hasn't seen them. This clock may be behind the cluster's.
    earlier = set_requests_in(trigger.annotations)
    time = max([now, *(each.since for each in chosen), *(each.time + timedelta(microseconds=1) for each in earlier)])
    requests = [*earlier, SetRequest(time=time, action=action, key=dict(key))][-limits.SET_REQUESTS :]
    text = json.dumps([request.to_json() for request in requests], ensure_ascii=False)
    metadata = {"annotations": {labels.SET_REQUESTS: text}}
    await cluster.client.patch(trigger, {"metadata": metadata}, urgent=True)
    return chosen


def _check(trigger: Trigger, key: Mapping[str, str]) -> None:
    subject = f"{trigger.kind.name} {trigger.name}"
    if not trigger.readable:
        raise CommandError(f"{subject} is invalid: {trigger.parsed}")
    if trigger.kind is kinds.SCHEDULE or not trigger.spec.forms_sets:
        raise CommandError(f"{subject} makes no sets", "Only match: All and batch keep arrivals waiting for others.")
    for name, value in key.items():
        if name not in (names := trigger.spec.key_names):
            advice = did_you_mean(name, names) or (f"; it has {listed(names)}" if names else "; leave --key out")
            raise CommandError(f"{subject} has no key {quoted(name)}{advice}")
        if len(value) > limits.KEY_IN_A_REQUEST:
            raise CommandError(f"the value of {quoted(name)} is longer than {limits.KEY_IN_A_REQUEST} characters")
