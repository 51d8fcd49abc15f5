"""What Onset's own containers have in common."""

import json
from dataclasses import dataclass, field

from onset.api.base import Json
from onset.api.connection import ConnectionSpec
from onset.rules.manifests import resources
from onset.rules.manifests.expansion import escape

USER = 65532
SECRET_DIRECTORY = "/onset/secret"
NO_SETTINGS = ConnectionSpec.model_construct()
"""For a pod that serves no Connection."""


@dataclass(frozen=True)
class Image:
    """Onset's image, and how to run it in users' namespaces."""

    name: str
    pull_policy: str = "IfNotPresent"
    pull_secrets: tuple[str, ...] = ()
    resources: Json = field(
        default_factory=lambda: {"requests": {"cpu": "20m", "memory": "96Mi"}, "limits": {"memory": "768Mi"}}
    )
    node_selector: Json = field(default_factory=dict)
    tolerations: list[Json] = field(default_factory=list)


def own_container(name: str, command: str, image: Image, connection: ConnectionSpec, settings: dict[str, Json]) -> Json:
    """A container that runs `onset COMMAND` and passes restricted Pod Security. `settings` become JSON variables."""
    variables = [{"name": key, "value": escape(json.dumps(value))} for key, value in settings.items()]
    return {
        "name": name,
        "image": image.name,
        "imagePullPolicy": image.pull_policy,
        "args": [command],
        "env": [*connection.sensor.env, *variables, {"name": "AWS_EC2_METADATA_DISABLED", "value": "true"}],
        "resources": resources.merged(image.resources, connection.sensor.resources),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": True,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }


def own_pod(connection: ConnectionSpec, image: Image, container: Json, volumes: list[Json]) -> Json:
    """The spec of a pod that runs where and as whom the Connection's `sensor` says."""
    custom = connection.sensor
    security = custom.security_context or {}
    pod = {
        "enableServiceLinks": False,
        "securityContext": {"runAsNonRoot": security.get("runAsUser") != 0} | security,
        "imagePullSecrets": [{"name": name} for name in image.pull_secrets],
        "nodeSelector": image.node_selector if custom.node_selector is None else custom.node_selector,
        "affinity": custom.affinity,
        "tolerations": image.tolerations if custom.tolerations is None else custom.tolerations,
        "priorityClassName": custom.priority_class_name,
        "containers": [container],
        "volumes": volumes,
    }
    return {key: value for key, value in pod.items() if value not in (None, [], {})}


def store_settings(connection: ConnectionSpec) -> Json:
    """The Connection as our containers need it: only the fields that the user set, without `sensor`."""
    return connection.model_dump(mode="json", by_alias=True, exclude_unset=True, exclude={"sensor"})


def secret_volume(name: str, secret: str) -> Json:
    # Optional, so that the container starts and can report a missing Secret. The operator isn't allowed to read
    # Secrets.
    return {"name": name, "secret": {"secretName": secret, "optional": True}}
