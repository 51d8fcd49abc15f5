"""Connecting to the cluster. A connection that fails gets a readable error."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar, TypeVarTuple

from onset.cli.output import remark
from onset.explain.cluster import OBJECT_NAME, Cluster
from onset.explain.errors import CommandError
from onset.explain.target import Target, program
from onset.kube.client import Client
from onset.kube.limiter import LimitedTransport
from onset.kube.login import NoCluster, log_in
from onset.kube.transport import ApiError, HttpTransport, NotServed
from onset.text import quoted

T = TypeVar("T")
Rest = TypeVarTuple("Rest")
_RETRY_FOR_SECONDS = 120
_RETRY_SECONDS = 2


def on_cluster(target: Target, work: Callable[[Cluster, *Rest], Awaitable[T]], *arguments: *Rest) -> T:
    try:
        return asyncio.run(_connected(target, lambda cluster: work(cluster, *arguments)))
    except ApiError as error:
        raise CommandError(str(error), *_advice(error, target)) from error


async def patiently(ask: Callable[[], Awaitable[T]]) -> T:
    """Retries, so that a command that waits survives a restart of the API server."""
    for attempt in range(_RETRY_FOR_SECONDS // _RETRY_SECONDS):
        try:
            return await ask()
        except ApiError as error:
            # A server that is starting doesn't serve Onset's kinds yet.
            if 0 < error.status < 500 and not isinstance(error, NotServed):
                raise
            if attempt == 0:
                remark(f"warning: {error}; trying again")
            await asyncio.sleep(_RETRY_SECONDS)
    return await ask()


async def _connected(target: Target, work: Callable[[Cluster], Awaitable[T]]) -> T:
    # If several tasks fail at once, the first error is reported. Without this, asyncio prints the others' tracebacks.
    asyncio.get_running_loop().set_exception_handler(lambda *_: None)
    try:
        login = await log_in(target.context, target.kubeconfig, proxy_in_pod=True)
    except NoCluster as error:
        advice = "Onset finds the cluster as kubectl does, with KUBECONFIG, --kubeconfig and --context."
        raise CommandError(str(error), advice) from error
    async with login.session() as session:
        if not OBJECT_NAME.fullmatch(namespace := target.namespace or login.namespace):
            raise CommandError(f"{quoted(namespace)} is not the name of a namespace")
        return await work(Cluster(Client(LimitedTransport(HttpTransport(session, login.server))), namespace, target))


def _advice(error: ApiError, target: Target) -> Sequence[str]:
    if error.status == 0:
        return [f"Check that the cluster is up and is the one you mean: {target.kubectl('cluster-info')}"]
    if isinstance(error, NotServed):
        return [f"If Onset is not installed, install the Helm chart, or run: {program()} crds | kubectl apply -f -"]
    if error.status == 401:
        return ["The cluster doesn't accept your credentials. Log in again."]
    if error.status == 403 and "at the cluster scope" in str(error):
        return ["Your role may cover only some namespaces. Name one with -n, and leave out -A."]
    if error.status == 403 and " cannot " in str(error):
        return ["Ask for the namespace's view role to read, or its on-call or edit role to make changes."]
    return []
