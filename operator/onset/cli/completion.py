"""Shell completion for the names of objects in the cluster. It prints nothing if the cluster can't be reached."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

import typer

from onset.explain.target import Target

if TYPE_CHECKING:
    from onset.explain.cluster import Cluster

VARIABLE = "_ONSET_COMPLETE"

_TIMEOUT_SECONDS = 5


def names_of(*kind_words: str) -> Callable[[typer.Context, str], list[str]]:
    def complete(ctx: typer.Context, incomplete: str) -> list[str]:
        import asyncio

        from onset.explain.references import kind_called

        prefix, slash, _ = incomplete.partition("/")
        allowed = [kind for kind in map(kind_called, kind_words) if kind and (not slash or kind is kind_called(prefix))]

        async def fetch(cluster: "Cluster") -> list[str]:
            lists = await asyncio.gather(*map(cluster.names, allowed))
            return sorted({f"{prefix}/{name}" if slash else name for names in lists for name in names})

        return _ask(ctx, fetch) if allowed else []

    return complete


def namespaces(ctx: typer.Context) -> list[str]:
    from onset.explain.cluster import NAMESPACE

    async def fetch(cluster: "Cluster") -> list[str]:
        pages = cluster.client.pages(NAMESPACE, None, metadata_only=True)
        return [item["metadata"]["name"] async for page in pages for item in page["items"]]

    return _ask(ctx, fetch)


def _ask(ctx: typer.Context, fetch: Callable[["Cluster"], Awaitable[list[str]]]) -> list[str]:
    import asyncio

    from onset.cli.connecting import on_cluster

    target = Target(*map(ctx.params.get, ("namespace", "context", "kubeconfig")))
    try:
        return on_cluster(target, lambda cluster: asyncio.wait_for(fetch(cluster), _TIMEOUT_SECONDS))
    except Exception:
        return []
