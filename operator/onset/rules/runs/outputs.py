"""A Run's outputs, from its containers' termination messages."""

import json
import re
from dataclasses import dataclass, field

from onset.api import limits
from onset.api.kinds import Pod
from onset.rules.validation.template import RESERVED_PREFIX
from onset.text import quoted

# The kubelet keeps the last 4096 bytes of a message, then the first 12 KiB divided among the pod's containers.
_CONTAINER_BYTES = 4096
_POD_BYTES = 12 * 1024
_LINE = re.compile(r"([A-Za-z_][-A-Za-z0-9_.]*)=(.*)", re.DOTALL)


@dataclass
class Outputs:
    values: dict[str, str] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)


def outputs_of(pods: list[Pod]) -> Outputs:
    """If two containers write the same name, the later container wins."""
    outputs = Outputs()
    for pod in pods:
        containers = [*pod.spec.init_containers, *pod.spec.containers]
        limit = min(_CONTAINER_BYTES, _POD_BYTES // max(len(containers), 1))
        ends = {status.name: status.state.terminated for status in pod.status.containers}
        for container in containers:
            end = ends.get(container.name)
            if not end or not end.message or container.name.startswith(RESERVED_PREFIX):
                continue
            if end.exit_code and container.termination_message_policy == "FallbackToLogsOnError":
                continue  # The text may be the log.
            try:
                outputs.values |= parse_outputs(end.message, limit)
            except ValueError as error:
                outputs.errors.append(f"what container {container.name} wrote to /dev/termination-log {error}")
    if len(json.dumps(outputs.values, ensure_ascii=False).encode()) > limits.OUTPUT_BYTES:
        return Outputs(
            {}, [f"the pods' outputs are over the limit of {limits.OUTPUT_BYTES} bytes in all, so none is used"]
        )
    return outputs


def parse_outputs(message: str, limit: int = _CONTAINER_BYTES) -> dict[str, str]:
    """Raises ValueError unless the whole message can be trusted. Plain text is not an error, and gives no outputs."""
    if len(message.encode(errors="replace")) >= limit:
        raise ValueError(f"reached Kubernetes' limit of {limit} bytes and may be cut off, so none of it is used")
    if message.lstrip().startswith("{"):
        return _from_json(message)
    lines = [line.removesuffix("\r") for line in message.split("\n") if line.strip()]
    pairs = [_LINE.fullmatch(line) for line in lines]
    if any(pairs) and not all(pairs):
        odd = lines[pairs.index(None)]
        raise ValueError(f"has a line that isn't name=value, {quoted(odd)}; write a JSON object for multi-line values")
    return {pair[1]: pair[2] for pair in pairs if pair}


def _from_json(message: str) -> dict[str, str]:
    try:
        parsed = json.loads(message)
        json.dumps(parsed, ensure_ascii=False).encode()  # Half of a surrogate pair is valid JSON, but not text.
        as_written = json.loads(message, parse_float=str, parse_int=str)  # So that 1.10 doesn't become 1.1.
    except (ValueError, RecursionError) as error:
        raise ValueError(f"is not one JSON object: {error}") from error
    return {
        name: text if isinstance(text, str) else json.dumps(parsed[name], ensure_ascii=False)
        for name, text in as_written.items()
        if text is not None
    }
