"""A Connection's sensor: the objects that make it, and when its pod should exist."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime

from onset.api import kinds, labels
from onset.api.base import Json
from onset.api.kinds import Connection, Ledger
from onset.api.ledger import Memory, Orders, Rest, TriggerLedger, Watch
from onset.api.resource import AnyKind
from onset.rules import names, pods

PORT = 8080


@dataclass(frozen=True)
class Duty:
    """One source that a Connection's sensor is to poll."""

    ledger: Ledger
    source: str
    orders: Orders
    watch: Watch
    memory: Memory

    @property
    def key(self) -> str:
        return f"{self.ledger.uid}/{self.source}"

    @property
    def subject(self) -> str:
        """For the log."""
        return f"FileTrigger {self.ledger.namespace}/{self.ledger.owner and self.ledger.owner.name}"

    @property
    def state(self) -> TriggerLedger:
        assert self.ledger.spec.trigger is not None
        return self.ledger.spec.trigger

    @property
    def is_new_scope(self) -> bool:
        return self.memory.listed is None or self.memory.listed.epoch != self.watch.epoch

    @property
    def relist_request(self) -> int | None:
        """The sequence number of the operator's request for a listing, until a listing has met it."""
        requested = (self.state.relist or {}).get(self.source, 0)
        return requested if requested > (self.memory.sequence or 0) else None


def is_closed(duty: Duty) -> bool:
    """Whether the trigger has ended, and the source has been listed a last time."""
    return duty.orders.end is not None and duty.memory.closed_at == duty.orders.end


def duties_in(ledgers: Iterable[Ledger], connection: str) -> list[Duty]:
    duties = []
    for ledger in ledgers:
        state = ledger.spec.trigger if ledger.readable else None
        if state and state.orders and state.orders.active and ledger.owner:
            duties += [
                Duty(ledger, source, state.orders, watch, state.memories[source])
                for source, watch in state.orders.watches.items()
                if watch.scope.connection == connection and source in state.memories
            ]
    return [duty for duty in duties if not is_closed(duty)]


def orders_digest(duties: Sequence[Duty], store: Json) -> str:
    """A rest ends when this changes."""
    orders = {duty.ledger.uid: duty.orders.to_json() for duty in duties}
    requests = {duty.key: sequence for duty in duties if (sequence := (duty.state.relist or {}).get(duty.source))}
    return names.digest(store, orders | requests)


def may_rest(duties: Sequence[Duty]) -> bool:
    return all(duty.orders.poll.mode == "Reschedule" for duty in duties)


def resting_until(connection: Connection, duties: Sequence[Duty], rest: Rest | None, now: datetime) -> datetime | None:
    if not rest or now >= rest.until or not may_rest(duties):
        return None
    return rest.until if rest.orders == orders_digest(duties, pods.store_settings(connection.spec)) else None


def access_objects(connection: Connection, ledgers: Iterable[str]) -> list[tuple[AnyKind, Json]]:
    """A sensor may read Ledgers and add pages. It may change only the Ledgers that it reports to."""
    name = names.sensor(connection.name)
    metadata = _metadata(connection)
    scope = {"apiGroups": [labels.GROUP], "resources": [kinds.LEDGER.plural]}
    own = sorted({names.ledger("Connection", connection.name), *ledgers})
    rules = [scope | {"verbs": ["get", "list", "watch", "create"]}, scope | {"verbs": ["update"], "resourceNames": own}]
    subject = {"kind": "ServiceAccount", "name": _account(connection), "namespace": connection.namespace}
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": name}
    objects: list[tuple[AnyKind, Json]] = [
        (kinds.ROLE, kinds.ROLE.manifest(metadata, rules=rules)),
        (kinds.ROLE_BINDING, kinds.ROLE_BINDING.manifest(metadata, subjects=[subject], roleRef=role)),
    ]
    if subject["name"] == name:
        objects.insert(0, (kinds.SERVICE_ACCOUNT, kinds.SERVICE_ACCOUNT.manifest(metadata)))
    return objects


def deployment(connection: Connection, image: pods.Image, replicas: int) -> Json:
    spec, custom = connection.spec, connection.spec.sensor
    settings = {"name": connection.name, "namespace": connection.namespace, "connection": pods.store_settings(spec)}
    container = pods.own_container("sensor", "sensor", image, spec, {"ONSET_SENSOR": settings})
    container["ports"] = [{"name": "metrics", "containerPort": PORT}]
    probe = {"httpGet": {"path": "/healthz", "port": "metrics"}, "periodSeconds": 30, "timeoutSeconds": 10}
    container["livenessProbe"] = probe | {"initialDelaySeconds": 30, "failureThreshold": 5}
    volumes, mounts = [], []
    if spec.secret_name:
        volumes.append(pods.secret_volume("secret", spec.secret_name))
        mounts.append({"name": "secret", "mountPath": pods.SECRET_DIRECTORY, "readOnly": True})
    if spec.volume:
        volumes.append({**spec.volume.source, "name": "files"})
        mounts.append({"name": "files", "mountPath": spec.volume.mount_path, "readOnly": True})
    security = custom.security_context or {}
    pod = {
        "serviceAccountName": _account(connection),
        "automountServiceAccountToken": True,
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": 10,
        "securityContext": {"runAsNonRoot": security.get("runAsUser") != 0} | security,
        "imagePullSecrets": [{"name": name} for name in image.pull_secrets],
        "nodeSelector": custom.node_selector,
        "affinity": custom.affinity,
        "tolerations": custom.tolerations,
        "priorityClassName": custom.priority_class_name,
        "containers": [container | ({"volumeMounts": mounts} if mounts else {})],
        "volumes": volumes,
    }
    metadata = _metadata(connection)
    template = {
        "metadata": {"labels": custom.labels | metadata["labels"], "annotations": custom.annotations},
        "spec": {key: value for key, value in pod.items() if value not in (None, [])},
    }
    rollout = {
        "replicas": replicas,
        "revisionHistoryLimit": 0,
        # Never two at once: an account may allow one login, and a volume one node.
        "strategy": {"type": "Recreate"},
        "selector": {"matchLabels": {labels.SENSOR: connection.name}},
        "template": template,
    }
    metadata["annotations"] = {labels.APPLIED: names.digest(connection.uid, rollout)}
    return kinds.DEPLOYMENT.manifest(metadata, spec=rollout)


def _account(connection: Connection) -> str:
    s3 = connection.spec.s3
    return (s3 and s3.service_account_name) or names.sensor(connection.name)


def _metadata(connection: Connection) -> Json:
    return {
        "name": names.sensor(connection.name),
        "namespace": connection.namespace,
        "labels": {labels.ROLE: "sensor", labels.SENSOR: connection.name, "app.kubernetes.io/name": "onset-sensor"},
        "ownerReferences": connection.as_owner(),
    }
