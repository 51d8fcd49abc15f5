"""Tells which manifests are CronJobs, and which hold a CronJob that can't be imported as it is."""

import shlex
from collections.abc import Iterator

from onset.api.problems import FieldError
from onset.cli.manifests.inputs import Complaint, Manifest
from onset.cli.manifests.yaml_reader import Node

RENDER_FIRST = (
    "If Helm, Kustomize or another tool makes the CronJobs, pipe its output to `onset import -`, "
    "or import them from the cluster by name."
)


def is_cronjob(manifest: Manifest) -> bool:
    return manifest.kind == "CronJob" and manifest.api_version.startswith("batch/")


def out_of_reach(manifest: Manifest) -> Complaint | None:
    """Without this, a CronJob would be left behind unnoticed when other CronJobs are imported with it."""
    if is_cronjob(manifest):
        return None
    # Other projects have a CronJob too, and their groups have a dot.
    if manifest.node.descend(".spec.jobTemplate")[1:] and "." not in manifest.api_version:
        field = "apiVersion" if manifest.kind == "CronJob" else "kind"
        return manifest.complaint(FieldError(field, "a CronJob has apiVersion: batch/v1 and kind: CronJob"))
    if (path := next(_cronjobs_within(manifest.node, ""), None)) is None:
        return None
    advice = "Import it from the cluster by name, or move it to a document of its own"
    if manifest.kind == "Template":
        file = "FILE" if manifest.file == "<stdin>" else shlex.quote(manifest.file)
        advice = f"Fill in the Template's parameters first: oc process --local -f {file} | onset import -"
    return manifest.complaint(FieldError(path.removeprefix("."), f"is a CronJob inside another object. {advice}"))


def _cronjobs_within(node: Node, path: str) -> Iterator[str]:
    for step, child in node.children.items():
        if (
            isinstance(child.value, dict)
            and child.value.get("kind") == "CronJob"
            and child.descend(".spec.schedule")[1:]
        ):
            yield path + step
        yield from _cronjobs_within(child, path + step)
