"""The download step: an init container for each Connection, and what it needs from the Job's pod."""

from collections.abc import Mapping, Sequence

from onset.api.base import Json
from onset.api.connection import ConnectionSpec
from onset.rules.files.entry import DOWNLOADS
from onset.rules.files.traits import traits_of
from onset.rules.manifests import pods, volumes
from onset.rules.validation.template import RESERVED_PREFIX, without_nulls

FETCH_PREFIX = f"{RESERVED_PREFIX}fetch"

_DOWNLOADS_MOUNT = {"name": f"{RESERVED_PREFIX}files", "mountPath": DOWNLOADS}


def add_downloads(
    pod: Json, sources: Mapping[str, list[str]], connections: Mapping[str, ConnectionSpec], image: pods.Image
) -> list[str]:
    """`sources` are by Connection. Returns the names of the new containers."""
    # A template may bring its own place for downloads, such as a volume with more room than the node has.
    own = next(filter(None, (volumes.mount_at(each, DOWNLOADS) for each in volumes.containers_of(pod))), None)
    volumes.share(pod, own or _DOWNLOADS_MOUNT, None if own else {"emptyDir": {}})
    fetchers = [
        _fetcher(f"{FETCH_PREFIX}-{index}", pod, connections[name], its_sources, image)
        for index, (name, its_sources) in enumerate(sources.items())
    ]
    for fetcher in fetchers:
        fetcher["volumeMounts"].append(own | {"readOnly": False} if own else _DOWNLOADS_MOUNT)
    pod["initContainers"] = [*fetchers, *pod.get("initContainers", ())]
    if image.pull_secrets and pod.get("imagePullSecrets"):
        add_pull_secrets(pod, pod["imagePullSecrets"], image)
    return [fetcher["name"] for fetcher in fetchers]


def account_to_pull_as(pod: Json, image: pods.Image) -> str | None:
    """The ServiceAccount whose pull secrets the pod must name, together with those of Onset's image.

    Kubernetes gives an account's pull secrets only to a pod that names none.
    """
    downloads = any(each["name"].startswith(FETCH_PREFIX) for each in pod.get("initContainers", ()))
    if not (downloads and image.pull_secrets) or pod.get("imagePullSecrets"):
        return None
    return _own_account(pod) or "default"


def add_pull_secrets(pod: Json, own: Sequence[Json], image: pods.Image) -> None:
    ours = ({"name": name} for name in image.pull_secrets)
    pod["imagePullSecrets"] = [*own, *(secret for secret in ours if secret not in own)]


def _own_account(pod: Json) -> str | None:
    account: str | None = pod.get("serviceAccountName") or pod.get("serviceAccount")
    return account


def _fetcher(name: str, pod: Json, connection: ConnectionSpec, sources: list[str], image: pods.Image) -> Json:
    """It alone gets the Connection's Secret or volume."""
    settings = {
        "connection": pods.store_settings(connection),
        "sources": sources,
        "secretDirectory": pods.SECRET_DIRECTORY,
        "into": DOWNLOADS,
    }
    container = pods.own_container(name, "fetch", image, connection, {"ONSET_FETCH": settings})
    container["env"].append({"name": "ONSET_EVENT", "value": volumes.EVENT_FILE})
    container["env"].append({"name": "TMPDIR", "value": DOWNLOADS})  # It can write nowhere else.
    container["securityContext"] |= _identity(pod, connection)
    store = traits_of(connection)
    mounts = container["volumeMounts"] = [volumes.EVENT_MOUNT]
    if connection.secret_name:
        pod["volumes"].append(pods.secret_volume(name, connection.secret_name))
        mounts.append({"name": name, "mountPath": pods.SECRET_DIRECTORY, "readOnly": True})
    if store.volume:
        _add_groups(pod, without_nulls(connection.sensor.security_context or {}))
        pod["volumes"].append({**volumes.read_only(store.volume.source), "name": name})
        mounts.append({"name": name, "mountPath": store.volume.mount_path, "readOnly": True})
    if store.service_account and not _own_account(pod):
        pod["serviceAccountName"] = store.service_account  # A pod has only one identity.
    return container


def _identity(pod: Json, connection: ConnectionSpec) -> Json:
    """Where any user can read the store, the Job's own user downloads, because only an owner may use chmod."""
    as_sensor = without_nulls(connection.sensor.security_context or {})
    needs_rights = traits_of(connection).volume is not None
    of_pod, of_job = pod.get("securityContext", {}), pod["containers"][0].get("securityContext", {})
    contexts = (as_sensor, of_pod) if needs_rights else (of_job, of_pod, as_sensor)
    user = next((context["runAsUser"] for context in contexts if "runAsUser" in context), None)
    if user == 0 and not needs_rights:
        user = pods.USER
    inherited = {key: as_sensor[key] for key in ("runAsGroup", "seLinuxOptions") if needs_rights and key in as_sensor}
    return inherited | {"runAsNonRoot": user != 0} | ({} if user is None else {"runAsUser": user})


def _add_groups(pod: Json, as_sensor: Json) -> None:
    """Only a whole pod can have further groups. As the pod's fsGroup, the sensor's would take over other volumes."""
    groups = [*as_sensor.get("supplementalGroups", ()), *([as_sensor["fsGroup"]] if "fsGroup" in as_sensor else ())]
    if groups:
        context = pod.setdefault("securityContext", {})
        own = context.get("supplementalGroups", [])
        context["supplementalGroups"] = [*own, *(group for group in groups if group not in own)]
