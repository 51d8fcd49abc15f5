"""A copy of the configuration of a Run's containers. Downstream Runs may read it long after the Job is gone."""

from onset.api import limits
from onset.api.kinds import Job
from onset.api.native import Container
from onset.api.packed import unpacked
from onset.api.run import ContainerRecord
from onset.rules.manifests.expansion import expand, references
from onset.rules.manifests.job import JobPolicy
from onset.rules.validation.template import RESERVED_PREFIX, RESERVED_VARIABLES


def snapshot(job: Job) -> tuple[dict[str, str], dict[str, ContainerRecord]]:
    """The parameters and each container's literal configuration, up to the size limit for a status."""
    pod, names = unpacked(job.spec.template).spec, JobPolicy.of(job).parameters
    all_containers = (*pod.containers, *pod.init_containers)
    containers = [container for container in all_containers if not container.name.startswith(RESERVED_PREFIX)]
    given = {variable.name: variable.value for container in containers[:1] for variable in container.env}
    parameters = {name: expand(given[name], {}) for name in names if name in given}
    recorder = _Recorder(parameters)
    return parameters, {container.name: recorder.record(container) for container in containers}


class _Recorder:
    def __init__(self, parameters: dict[str, str]) -> None:
        self._parameters = parameters
        self._room = limits.SNAPSHOT_CHARACTERS

    def record(self, container: Container) -> ContainerRecord:
        known: dict[str, str] = {}
        unknown: set[str] = set()
        for variable in container.env:
            if variable.name in self._parameters:
                known[variable.name] = self._parameters[variable.name]
            elif variable.value_from or (value := self._literal(variable.value, known, unknown)) is None:
                unknown.add(variable.name)
                known.pop(variable.name, None)
            else:
                known[variable.name] = value
        args = {str(n): self._literal(argument, known, unknown) for n, argument in enumerate(container.args)}
        env = {name: value for name, value in known.items() if name not in (*self._parameters, *RESERVED_VARIABLES)}
        return ContainerRecord(
            image=container.image,
            env=env or None,
            args={position: text for position, text in args.items() if text is not None} or None,
        )

    def _literal(self, text: str, known: dict[str, str], unknown: set[str]) -> str | None:
        used = references(text)
        # Check the size before expanding, because nested references grow exponentially.
        size = len(text) + sum(len(known.get(name, "")) for name in used)
        if size > self._room or unknown.intersection(used):
            return None
        self._room -= size
        return expand(text, known)
