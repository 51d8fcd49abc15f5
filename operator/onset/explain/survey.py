"""Reading all that `why` and `status` judge a namespace by."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from onset.api import kinds, labels
from onset.api.resource import AnyKind
from onset.explain.cluster import Cluster
from onset.explain.finding import Finding
from onset.explain.installations import find_installations
from onset.explain.operator_health import Installation, operator_finding
from onset.explain.snapshot import Snapshot
from onset.kube.concurrency import each_of
from onset.kube.transport import ApiError


@dataclass(frozen=True)
class Survey:
    cluster: Cluster
    """Its namespace is the one that was read."""
    seen: Snapshot
    operator: Finding | None
    """What is wrong with the operator. The statuses are stale then."""

    @property
    def name(self) -> str:
        return self.cluster.namespace


async def survey(cluster: Cluster, now: datetime) -> Survey:
    seen, installations = await asyncio.gather(_with_evidence(cluster), find_installations(cluster))
    return judged(cluster, seen, installations, now)


async def survey_objects(cluster: Cluster, now: datetime) -> Survey:
    """For an answer that needs no Jobs, pods, Ledgers or Reports."""
    seen, installations = await asyncio.gather(cluster.snapshot(), find_installations(cluster))
    return judged(cluster, seen, installations, now)


async def survey_all(cluster: Cluster, now: datetime) -> list[Survey]:
    """Each namespace that has any of Onset's objects, in the order of their names."""
    names, installations = await asyncio.gather(_namespaces_in_use(cluster), find_installations(cluster))
    found: dict[str, Survey] = {}

    async def read(name: str) -> None:
        there = cluster.moved_to(name)
        found[name] = judged(there, await _with_evidence(there), installations, now)

    await each_of(names, read)
    return [found[name] for name in sorted(found)]


async def _with_evidence(cluster: Cluster) -> Snapshot:
    objects, evidence = await asyncio.gather(cluster.snapshot(), cluster.evidence())
    return Snapshot(objects, evidence, objects.compact_runs)


def judged(cluster: Cluster, seen: Snapshot, installations: Sequence[Installation] | None, now: datetime) -> Survey:
    return Survey(cluster, seen, operator_finding(installations, cluster.namespace, seen, now, cluster.target))


async def _namespaces_in_use(cluster: Cluster) -> set[str]:
    """A namespace may have nothing left but a deleted trigger's memory, or compact open failures."""
    everywhere, names = replace(cluster, namespace=""), set[str]()
    selectors: dict[AnyKind, str] = dict.fromkeys(kinds.USER_KINDS, "")
    selectors |= {kinds.LEDGER: labels.DELETED, kinds.RECORD: labels.ROLE}
    for kind, selector in selectors.items():
        try:
            names |= {
                body["metadata"]["namespace"] for body in await everywhere.bodies(kind, selector, names_only=True)
            }
        except ApiError as error:
            # As in one namespace, the role or the CRDs may lack these.
            if error.status not in (403, 404) or kind not in (kinds.POOL, kinds.LEDGER, kinds.RECORD):
                raise
    return names
