"""Finding the operator's Deployment and Lease, as far as the user's role allows."""

import asyncio
from datetime import UTC, datetime, timedelta
from itertools import pairwise

from onset.api import kinds
from onset.api.base import Json
from onset.explain.cluster import Cluster
from onset.explain.operator_health import SELECTOR, Installation
from onset.kube.lease import DURATION_SECONDS
from onset.kube.transport import ApiError

_USUAL_NAMESPACE = "onset-system"
_FRESH = timedelta(seconds=10)
# Longer than the leader takes between renewals.
_SECOND_LOOK_SECONDS = 3


async def find_installations(cluster: Cluster) -> list[Installation] | None:
    """Returns None if none was found, but the user's role may be hiding one."""
    deployments = await _deployments(cluster, None)
    if deployments is None:
        nearby = [await _deployments(cluster, namespace) for namespace in {_USUAL_NAMESPACE, cluster.namespace}]
        deployments = [deployment for found in nearby for deployment in found or ()] or None
    return None if deployments is None else [await _installation(cluster, deployment) for deployment in deployments]


async def _deployments(cluster: Cluster, namespace: str | None) -> list[Json] | None:
    try:
        pages = cluster.client.pages(kinds.DEPLOYMENT, namespace, labels=SELECTOR)
        return [item async for page in pages for item in page["items"] if "operator" in _arguments(item)]
    except ApiError as error:
        if not error.refused:
            raise
        return None


def _arguments(deployment: Json) -> list[str]:
    containers = deployment["spec"]["template"]["spec"]["containers"]
    words = (word for container in containers for word in (*container.get("command", ()), *container.get("args", ())))
    return [part for word in words for part in word.split("=", 1)]


def _values(deployment: Json, *options: str) -> list[str]:
    return [value for option, value in pairwise(_arguments(deployment)) if option in options]


async def _installation(cluster: Cluster, deployment: Json) -> Installation:
    metadata = deployment["metadata"]
    home = [metadata["namespace"], *_values(deployment, "--lease-namespace")][-1]
    leading, renewed = await _lease_state(cluster, home, ["onset", *_values(deployment, "--lease-name")][-1])
    return Installation(
        metadata["namespace"],
        metadata["name"],
        watched=_values(deployment, "--namespace", "-n"),
        replicas=deployment["spec"].get("replicas", 1),
        available=deployment.get("status", {}).get("availableReplicas", 0),
        leading=leading,
        renewed=renewed,
    )


async def _lease_state(cluster: Cluster, namespace: str, name: str) -> tuple[bool | None, datetime | None]:
    fresh = _FRESH

    async def look() -> tuple[bool, datetime | None]:
        nonlocal fresh
        spec = (await cluster.client.get_json(kinds.LEASE, namespace, name) or {}).get("spec", {})
        if (duration := spec.get("leaseDurationSeconds", 0)) > DURATION_SECONDS:  # Renewals are slow at the moment.
            fresh = timedelta(seconds=duration)
        renewed = spec.get("renewTime")
        return bool(spec.get("holderIdentity")), datetime.fromisoformat(renewed) if renewed else None

    try:
        held, renewed = await look()
        if held and renewed and abs(datetime.now(UTC) - renewed) < fresh:
            return True, renewed
        # This machine's clock may be wrong. If the Lease is renewed while we wait, it has a holder anyway.
        await asyncio.sleep(_SECOND_LOOK_SECONDS)
        held, later = await look()
        return held and later != renewed, later
    except ApiError as error:
        if not error.refused:
            raise
        return None, None
