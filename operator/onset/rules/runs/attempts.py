"""A Job's pods, and the facts that can be learned only by watching them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

from onset.api.kinds import Pod
from onset.api.native import WarningBody
from onset.api.reasons import Reason
from onset.api.run import ChangedFile
from onset.rules.instants import latest

_POD_CREATED = re.compile(r"Created pod: ([-a-z0-9.]+)$")
# Temporary states that every pod goes through.
_ORDINARY_WAITS = ("", "ContainerCreating", "PodInitializing")
# A pod has this long to be seen and scheduled before the status reports it. This saves a write for most pods.
SLOW_START = timedelta(seconds=30)


@dataclass(frozen=True)
class Cause:
    reason: str
    message: str
    changed_file: ChangedFile | None = None


@dataclass(frozen=True)
class Attempt:
    pod: Pod
    interruption: Cause | None = None
    """Set if the pod was told to end before it had finished, whatever its exit code."""
    gone: bool = False


def observe(previous: Attempt | None, pod: Pod, *, gone: bool = False) -> Attempt:
    """Evicting or deleting a pod that has already ended must not change its outcome."""
    if not pod.status.ended:
        return Attempt(pod, _interruption(pod), gone)
    if previous and (previous.interruption or previous.pod.status.ended):
        return Attempt(pod, previous.interruption, gone)
    disruption = pod.status.condition("DisruptionTarget")
    told, ended = disruption.last_transition_time if disruption else pod.deleted, end_time(pod)
    in_time = pod.status.phase == "Failed" or (told is not None and (ended is None or told <= ended))
    return Attempt(pod, _interruption(pod) if in_time else None, gone)


def _interruption(pod: Pod) -> Cause | None:
    if disruption := pod.status.condition("DisruptionTarget"):
        return Cause(Reason.EVICTED, f"Pod {pod.name} was evicted ({disruption.message or disruption.reason})")
    return Cause(Reason.POD_DELETED, f"Pod {pod.name} was deleted") if pod.deleted else None


def last_pod_in(job_events: Iterable[WarningBody]) -> str | None:
    """The name of the Job's newest pod. `job_events` must be oldest first."""
    created = (_POD_CREATED.search(event.message) for event in job_events if event.reason == "SuccessfulCreate")
    names = [found[1] for found in created if found]
    return names[-1] if names else None


def interruption_in(pod_events: Iterable[WarningBody]) -> Cause | None:
    """For a pod that is gone. The kubelet reports that it stopped a running container, but not who asked for it."""
    for event in pod_events:
        # A sidecar, which is an init container, is stopped whenever the work has ended.
        is_main = event.involved_object.field_path.startswith("spec.containers{")
        if is_main and event.reason == "Killing" and event.message.startswith("Stopping container"):
            return Cause(Reason.EVICTED, f"Pod {event.involved_object.name} was evicted or deleted")
    return None


def end_time(pod: Pod) -> datetime | None:
    """When the pod's most recently ended container ended."""
    states = (container.state for container in pod.status.containers)
    return latest(*(state.terminated.finished_at for state in states if state.terminated))


def unstarted_since(pod: Pod) -> datetime | None:
    """Since when the pod has been waiting to start a container, with none running."""
    if pod.status.phase != "Pending" or pod.deleted:
        return None
    states = [container.state for container in pod.status.containers]
    blocked = any(state.waiting and state.waiting.reason not in _ORDINARY_WAITS for state in states)
    if not blocked and any(state.running is not None for state in states):
        return None
    return latest(pod.created, end_time(pod))


def start_blocker(pod: Pod, warning: WarningBody | None) -> Cause | None:
    """What keeps a pod from running, if that is known."""
    if (unscheduled := pod.status.condition("PodScheduled", "False")) is not None:
        return Cause(unscheduled.reason or "Unschedulable", f"Pod {pod.name} can't be scheduled: {unscheduled.message}")
    for container in pod.status.containers:
        waiting, last = container.state.waiting, container.last_state.terminated
        if waiting and waiting.reason == "CrashLoopBackOff" and last:
            ending = f"{last.reason} with exit code {last.exit_code}" + (f": {last.message}" if last.message else "")
            return Cause(waiting.reason, f"Container {container.name} keeps exiting. The last exit was {ending}")
        if waiting and waiting.reason not in _ORDINARY_WAITS:
            # The kubelet alternates between these two, which would be a status write each time.
            reason = "ImagePullBackOff" if waiting.reason == "ErrImagePull" else waiting.reason
            return Cause(reason, f"Container {container.name} can't start: {waiting.message or waiting.reason}")
    if warning and unstarted_since(pod):
        return Cause(warning.reason, f"Pod {pod.name} can't start: {warning.message}")
    return None
