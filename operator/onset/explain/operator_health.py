"""Whether an operator is serving a namespace. If none is, every status there is out of date."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import islice

from onset.explain.finding import Finding
from onset.explain.neglect import neglected_work
from onset.explain.snapshot import Snapshot
from onset.explain.target import Target
from onset.text import listed, relative

SELECTOR = "app.kubernetes.io/name=onset"

_SUBJECT = "The operator"
_WHILE_DOWN = "Jobs that have started keep running. Each trigger catches up later, by its own rules"


@dataclass(frozen=True)
class Installation:
    namespace: str
    name: str
    watched: Sequence[str]
    """Empty for all namespaces."""
    replicas: int
    available: int
    leading: bool | None
    """Whether its Lease is being renewed. None if the Lease can't be read."""
    renewed: datetime | None = None

    def watches(self, namespace: str) -> bool:
        return not self.watched or namespace in self.watched

    @property
    def is_up(self) -> bool:
        return bool(self.available) if self.leading is None else self.leading


def operator_finding(
    installations: Sequence[Installation] | None, namespace: str, seen: Snapshot, now: datetime, target: Target
) -> Finding | None:
    """None if the operator seems healthy. `installations` is None if the user isn't allowed to list them."""
    unhandled = list(islice(neglected_work(seen, now), 3))
    ours = [found for found in installations or () if found.watches(namespace)]
    if working := next((found for found in ours if found.is_up), None):
        if not unhandled:
            return None
        advice = (
            f"It may be busy, or lack a permission. Read its log: {_kubectl(working, target, 'logs', '--tail=100')}."
        )
        return Finding(_SUBJECT, "Broken", "OperatorBehind", "It is running, but not keeping up", unhandled, advice)
    if ours:
        return _down(ours[0], unhandled, now, target)
    if installations:
        watched = listed(name for found in installations for name in found.watched)
        advice = f"Add {namespace} to the chart's watchNamespaces and upgrade it, or move these objects."
        return Finding(
            _SUBJECT, "Broken", "NotWatched", f"It watches only {watched}, not {namespace}", unhandled, advice
        )
    # An operator may be running outside the cluster, so only unhandled objects show that there is none.
    if not unhandled:
        return None
    if installations is None:
        message = f"It seems to be down, or not to watch namespace {namespace}"
        advice = "Ask the cluster's administrator to check Onset's Deployment and its watchNamespaces."
        return Finding(_SUBJECT, "Broken", "OperatorDown", message, [*unhandled, _WHILE_DOWN], advice)
    message = f"The cluster has Onset's CRDs, but no Deployment labelled {SELECTOR}"
    return Finding(_SUBJECT, "Broken", "NotInstalled", message, unhandled, "Install the Helm chart.")


def _down(installation: Installation, unhandled: Sequence[str], now: datetime, target: Target) -> Finding:
    renewed, deployment = installation.renewed, f"Deployment {installation.namespace}/{installation.name}"
    message = f"It is down: its Lease was last renewed {relative(renewed, now)}" if renewed else "It is down"
    if installation.replicas:
        state = f"{deployment} has {installation.available} of {installation.replicas} pods available"
        pods, log = (
            _kubectl(installation, target, "describe", "pods"),
            _kubectl(installation, target, "logs", "--tail=100"),
        )
        advice = f"See {pods} and {log}."
    else:
        state = f"{deployment} is scaled to 0"
        command = _target_of(installation, target).kubectl("scale", f"deployment/{installation.name}", "--replicas=2")
        advice = f"Start it: `{command}`."
    return Finding(_SUBJECT, "Broken", "OperatorDown", message, [state, *unhandled, _WHILE_DOWN], advice)


def _target_of(installation: Installation, target: Target) -> Target:
    return Target(installation.namespace, target.context, target.kubeconfig)


def _kubectl(installation: Installation, target: Target, *words: str) -> str:
    return f"`{_target_of(installation, target).kubectl(*words, '-l', SELECTOR)}`"
