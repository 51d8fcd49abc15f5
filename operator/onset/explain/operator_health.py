"""Whether an operator is at work on a namespace. If none is, every status there is out of date."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from onset.api import kinds
from onset.api.reasons import Reason
from onset.api.resource import AnyResource
from onset.api.scalars import format_time
from onset.explain.finding import Finding
from onset.explain.snapshot import Snapshot
from onset.explain.target import Target
from onset.rules.schedules.firing import delay_of
from onset.text import listed, relative

SELECTOR = "app.kubernetes.io/name=onset"

# Far longer than a busy operator takes, or than a standby takes to step in.
_GRACE = timedelta(seconds=60)
_SUBJECT = "The operator"
_REASSURANCE = "Jobs that have started carry on, and what comes due meanwhile is caught up by each trigger's rules"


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


def is_seen(resource: AnyResource) -> bool:
    if resource.kind is kinds.RUN:
        return resource.status.phase is not None
    return bool(resource.status.observed_generation == resource.generation)


def operator_finding(
    installations: Sequence[Installation] | None, namespace: str, seen: Snapshot, now: datetime, target: Target
) -> Finding | None:
    """None if all seems well. `installations` is None for a user who may not look for them."""
    neglect = list(_signs_of_neglect(seen, now))[:3]
    ours = [each for each in installations or () if each.watches(namespace)]
    if working := next((each for each in ours if each.is_up), None):
        if not neglect:
            return None
        advice = f"It may be busy, or lack a permission. Read its log: {_kubectl(working, target, 'logs')}."
        return Finding(_SUBJECT, "Broken", "OperatorBehind", "It is running, but not keeping up", neglect, advice)
    if ours:
        return _down(ours[0], neglect, now, target)
    if installations:
        watched = listed(name for each in installations for name in each.watched)
        advice = f"Add {namespace} to the chart's watchNamespaces and upgrade it, or move these objects."
        return Finding(_SUBJECT, "Broken", "NotWatched", f"It watches only {watched}, not {namespace}", neglect, advice)
    # One may be running outside the cluster, so only neglect tells.
    if not neglect:
        return None
    if installations is None:
        message = f"It seems to be down, or not to watch namespace {namespace}"
        advice = "Ask the cluster's administrator to check Onset's Deployment and its watchNamespaces."
        return Finding(_SUBJECT, "Broken", "OperatorDown", message, [*neglect, _REASSURANCE], advice)
    message = f"The cluster has Onset's CRDs, but no Deployment labelled {SELECTOR}"
    return Finding(_SUBJECT, "Broken", "NotInstalled", message, neglect, "Install the Helm chart.")


def _down(installation: Installation, neglect: Sequence[str], now: datetime, target: Target) -> Finding:
    renewed, deployment = installation.renewed, f"Deployment {installation.namespace}/{installation.name}"
    message = f"It is down: its Lease was last renewed {relative(renewed, now)}" if renewed else "It is down"
    if installation.replicas:
        state = f"{deployment} has {installation.available} of {installation.replicas} pods available"
        advice = (
            f"See {_kubectl(installation, target, 'describe', 'pods')} and {_kubectl(installation, target, 'logs')}."
        )
    else:
        state = f"{deployment} is scaled to 0"
        command = _beside(installation, target).kubectl("scale", f"deployment/{installation.name}", "--replicas=2")
        advice = f"Start it: `{command}`."
    return Finding(_SUBJECT, "Broken", "OperatorDown", message, [state, *neglect, _REASSURANCE], advice)


def _beside(installation: Installation, target: Target) -> Target:
    return Target(installation.namespace, target.context, target.kubeconfig)


def _kubectl(installation: Installation, target: Target, *words: str) -> str:
    return f"`{_beside(installation, target).kubectl(*words, '-l', SELECTOR)}`"


def _signs_of_neglect(seen: Snapshot, now: datetime) -> Iterator[str]:
    for resource in seen:
        title = f"{resource.kind.name} {resource.name}"
        if not is_seen(resource) and not resource.deleted:
            # Where the time of an edit isn't on record, it may have been a moment ago.
            since = resource.edited if resource.status.conditions else resource.edited or resource.created
            if since and now - since > _GRACE:
                yield f"{title} was written {relative(since, now)}, and hasn't been looked at"
        elif resource.kind is kinds.SCHEDULE and resource.readable and resource.status.ready_reason == Reason.SCHEDULED:
            for due in (resource.status.next_times or ())[:1]:
                if now - due - delay_of(resource) > _GRACE:
                    yield f"{title} was due at {format_time(due)}, {relative(due, now)}, and nothing has happened"
