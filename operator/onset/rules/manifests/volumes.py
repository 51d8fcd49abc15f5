"""Adding Onset's volumes to the pod of a user's template."""

from onset.api import labels
from onset.api.base import Json
from onset.rules.validation.template import RESERVED_PREFIX

EVENT_MOUNT: Json = {"name": f"{RESERVED_PREFIX}event", "mountPath": "/onset/event", "readOnly": True}
EVENT_FILE = f"{EVENT_MOUNT['mountPath']}/event.json"
EVENT_SOURCE: Json = {
    "downwardAPI": {
        "items": [{"path": "event.json", "fieldRef": {"fieldPath": f"metadata.annotations['{labels.EVENT}']"}}]
    }
}

_CLAIM = "persistentVolumeClaim"


def containers_of(pod: Json) -> list[Json]:
    return [*pod.get("initContainers", ()), *pod["containers"]]


def mount_at(container: Json, path: str) -> Json | None:
    mounts = container.get("volumeMounts", ())
    return next((mount for mount in mounts if str(mount.get("mountPath")).rstrip("/") == path.rstrip("/")), None)


def share(pod: Json, mount: Json, source: Json | None) -> None:
    """Mount a volume in each container that has nothing of its own at that path. With a `source`, add the volume."""
    lacking = [container for container in containers_of(pod) if not mount_at(container, mount["mountPath"])]
    for container in lacking:
        container.setdefault("volumeMounts", []).append(mount)
    if lacking and source is not None:
        pod.setdefault("volumes", []).append({**source, "name": mount["name"]})


def read_only(source: Json) -> Json:
    """On a claim that is writable, the kubelet would apply the pod's fsGroup to every file."""
    return {_CLAIM: source[_CLAIM] | {"readOnly": True}} if isinstance(source.get(_CLAIM), dict) else source


def merge_claims(pod: Json) -> None:
    """Leave one volume for each claim that Onset mounts. With two, the kubelet can wait for the second forever."""
    by_claim: dict[str, list[Json]] = {}
    for volume in pod["volumes"]:
        if isinstance(claim := volume.get(_CLAIM), dict):
            by_claim.setdefault(str(claim.get("claimName")), []).append(volume)
    for volumes in by_claim.values():
        if len(volumes) > 1 and any(str(volume.get("name")).startswith(RESERVED_PREFIX) for volume in volumes):
            _merge(pod, volumes)


def _merge(pod: Json, volumes: list[Json]) -> None:
    """Into the first. It is writable if any was, so each mount of a read-only one must now say that itself."""
    kept, was_read_only = volumes[0], {volume.get("name"): bool(volume[_CLAIM].get("readOnly")) for volume in volumes}

    def moved(mount: Json) -> Json:
        if mount.get("name") not in was_read_only:
            return mount
        return mount | {"name": kept.get("name")} | ({"readOnly": True} if was_read_only[mount.get("name")] else {})

    for container in containers_of(pod):
        container["volumeMounts"] = list(map(moved, container.get("volumeMounts", ())))
    if not all(was_read_only.values()):
        kept[_CLAIM] = {key: value for key, value in kept[_CLAIM].items() if key != "readOnly"}
    pod["volumes"] = [volume for volume in pod["volumes"] if volume is kept or volume.get("name") not in was_read_only]
