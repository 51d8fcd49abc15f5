"""Objects as the API server would return them, with only what a test cares about spelled out."""

from datetime import datetime, timedelta

from onset.api import kinds, labels
from onset.api.connection import ConnectionSpec
from onset.api.ledger import Arrival, FoundFile, TriggerLedger
from onset.api.scalars import format_time

DAY = "2027-03-01"
POD_SPEC = "spec.jobTemplate.spec.template.spec"


def at(text):
    """An instant in UTC. A time alone is on DAY."""
    return datetime.fromisoformat(f"{text}Z" if "T" in text else f"{DAY}T{text}Z")


def stamp(text):
    return format_time(at(text))


def body(name, spec, status=None, *, created="00:00", edited=None, owner=None, version=1, **metadata):
    meta = {
        "name": name,
        "namespace": "data",
        "uid": f"uid-{name}",
        "resourceVersion": str(version),
        "generation": 1,
        "creationTimestamp": stamp(created),
    }
    if edited:
        meta["managedFields"] = [{"time": stamp(edited), "fieldsV1": {"f:spec": {}}}]
    if owner:
        meta["ownerReferences"] = owner.as_owner()
    return {"metadata": meta | metadata, "spec": spec, "status": status.to_json() if _is_model(status) else status}


def read(kind, name, spec, status=None, **metadata):
    resource = kind.read(body(name, spec, status, **metadata))
    # `read` passes over a damaged status, which would hide a slip in a test.
    if status and not _is_model(status):
        kind.status.model_validate(status)
    return resource


def stored(kind, manifest, status=None, **metadata):
    """A manifest that Onset made, as it comes back."""
    given = manifest["metadata"] | metadata
    return read(kind, given.pop("name"), manifest["spec"], status, **given)


def _is_model(value):
    return hasattr(value, "to_json")


def condition(type, status="True", reason="Because", message="", time="00:00"):
    return {"type": type, "status": status, "reason": reason, "message": message, "lastTransitionTime": stamp(time)}


def template(container=None, pod=None, job=None):
    containers = [{"name": "main", "image": "loader:1", **(container or {})}]
    return {"spec": {"template": {"spec": {"containers": containers, **(pod or {})}}, **(job or {})}}


def pipeline(name="load", *, container=None, pod=None, job=None, status=None, meta=None, **spec):
    return read(kinds.PIPELINE, name, {"jobTemplate": template(container, pod, job), **spec}, status, **(meta or {}))


def declared(*required, **defaults):
    return [{"name": name} for name in required] + [{"name": k, "default": v} for k, v in defaults.items()]


def run(name="load-1", *, time=None, status=None, meta=None, **spec):
    if time:
        spec["event"] = {"time": stamp(time), **spec.get("event", {})}
    return read(kinds.RUN, name, {"pipeline": "load", **spec}, status, **(meta or {}))


def finished(name, ended, phase="Succeeded", *, status=None, **rest):
    return run(name, status={"phase": phase, "completionTime": stamp(ended), **(status or {})}, **rest)


def schedule(name="tick", *, status=None, meta=None, **spec):
    return read(kinds.SCHEDULE, name, {"pipeline": "load", **spec}, status, **(meta or {}))


def source(name="in", connection="s3", path=None, **fields):
    return {"name": name, "connection": connection, "path": path or f"/{name}/*", **fields}


def file_trigger(*sources, name="files", status=None, meta=None, **spec):
    spec = {"pipeline": "load", "sources": list(sources) or [source()], **spec}
    return read(kinds.FILE_TRIGGER, name, spec, status, **(meta or {}))


def pipeline_trigger(*upstreams, name="after", status=None, meta=None, **spec):
    listed = [{"pipeline": each} if isinstance(each, str) else each for each in upstreams or ["load"]]
    return read(
        kinds.PIPELINE_TRIGGER, name, {"pipeline": "report", "upstreams": listed, **spec}, status, **(meta or {})
    )


CONNECTION_SPECS = {
    "s3": {"s3": {"bucket": "finance", "secretName": "s3-login"}},
    "sftp": {"sftp": {"host": "partner.example", "username": "feed", "secretName": "sftp-login"}},
    "volume": {"volume": {"mountPath": "/data", "source": {"persistentVolumeClaim": {"claimName": "inbox"}}}},
    "http": {"http": {"url": "https://rates.example"}},
}
CONNECTIONS = {name: ConnectionSpec.model_validate(spec) for name, spec in CONNECTION_SPECS.items()}


def connection(name="s3", *, status=None, **spec):
    return read(kinds.CONNECTION, name, CONNECTION_SPECS.get(name, {}) | spec, status)


def ledger(*waiting, **fields):
    return TriggerLedger(**{"id": "ledger", "born": at("00:00"), "since": at("00:00"), "waiting": waiting, **fields})


def arrival(path, noticed="10:00", *, connection="s3", version="v1", revision=1, modified=None):
    """A file of the source that is named after its first directory."""
    file = FoundFile(
        connection=connection, path=path, size=7, modified=modified and at(modified), version=version, revision=revision
    )
    return Arrival(source=path.split("/")[1], noticed=at(noticed) if isinstance(noticed, str) else noticed, file=file)


def ended(code=0, time="10:05", message="", reason=None):
    """A container's state."""
    reason = reason or ("Error" if code else "Completed")
    return {"terminated": {"exitCode": code, "finishedAt": stamp(time), "message": message, "reason": reason}}


def pod(phase="Running", states=None, *, name="pod-1", init=None, deleted=None, created="10:00", **status):
    """`states` and `init` give each container's state by name. `deleted` is when deletion was asked for."""
    states = {"main": {"running": {}}} if states is None else states
    spec = {"containers": [{"name": each} for each in states], "initContainers": [{"name": n} for n in init or ()]}
    status = {
        "phase": phase,
        "containerStatuses": [{"name": each, "state": state} for each, state in states.items()],
        "initContainerStatuses": [{"name": each, "state": state} for each, state in (init or {}).items()],
        **status,
    }
    meta = {"labels": {labels.ROLE: "job"}}
    if deleted:
        meta |= {
            "deletionTimestamp": format_time(at(deleted) + timedelta(seconds=30)),
            "deletionGracePeriodSeconds": 30,
        }
    return read(kinds.POD, name, spec, status, created=created, **meta)
