import yaml

from onset.api.kinds import API_VERSION
from tests.builders import template


def manifest(kind, name, metadata=None, **spec):
    return {"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name, **(metadata or {})}, "spec": spec}


def pipeline(name="load", container=None, **spec):
    return manifest("Pipeline", name, jobTemplate=template(container), **spec)


def schedule(name="tick", **spec):
    return manifest("Schedule", name, **{"pipeline": "load", "cron": "@daily"} | spec)


def file_trigger(path="/in/*.csv", **spec):
    sources = [{"name": "in", "connection": "s3", "path": path}]
    return manifest("FileTrigger", "files", **{"pipeline": "load", "sources": sources} | spec)


def follower(name, upstream, pipeline, **spec):
    return manifest("PipelineTrigger", name, pipeline=pipeline, upstreams=[{"pipeline": upstream}], **spec)


def text_of(*manifests):
    return yaml.safe_dump_all(manifests, sort_keys=False)
