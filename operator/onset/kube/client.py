"""The verbs that Onset uses, over any transport. Whatever the server answers also goes into the cache."""

from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import TypeVar

from onset.api.base import Json, Model
from onset.api.resource import FIELD_MANAGER, AnyKind, AnyResource, Kind, Resource, SpecT, StatusT
from onset.kube.cache import Cache
from onset.kube.concurrency import each_of, with_pauses
from onset.kube.decoding import decode
from onset.kube.transport import (
    WATCH_SECONDS,
    AlreadyExists,
    ApiError,
    Conflict,
    ListExpired,
    Request,
    TooLong,
    Transport,
)

R = TypeVar("R", bound=AnyResource)

# Parsed JSON takes several times its bytes. So each page asks for as many objects as should fit in _PAGE_BYTES.
_PAGE_BYTES = 2 * 1024 * 1024
_FIRST_PAGE_SIZE = 32
_LARGEST_PAGE_SIZE = 1000
_PAGE_GROWTH = 8
# Large objects can follow small ones. A page that passes this is dropped unread, and a smaller one is asked for.
_MOST_PAGE_BYTES = 8 * 1024 * 1024
_MANAGER = {"fieldManager": FIELD_MANAGER}
_STRICT = _MANAGER | {"fieldValidation": "Strict"}
_METADATA_ONLY = {"Accept": "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"}
# If more objects than this have changed, a list is cheaper than a request for each.
_MOST_FETCHED_SINGLY = 64
_SWAP_TRIES = 8
_CREATE_TRIES = 4


class Client:
    def __init__(self, transport: Transport, cache: Cache | None = None) -> None:
        self.transport = transport
        self._cache = cache or Cache({})

    async def get_json(self, kind: AnyKind, namespace: str, name: str) -> Json | None:
        try:
            return (await self.transport.send(Request("GET", kind.path(namespace, name), urgent=True))).body
        except ApiError as error:
            if error.gone:
                return None
            raise

    async def get(self, kind: Kind[SpecT, StatusT], namespace: str, name: str) -> Resource[SpecT, StatusT] | None:
        body = await self.get_json(kind, namespace, name)
        return None if body is None else self._take(kind, body)

    async def refresh(self, kind: AnyKind, namespace: str, name: str) -> None:
        """Make the cache agree with the server on one object, even if that is gone."""
        cached = self._cache.get(kind, namespace, name)
        if await self.get(kind, namespace, name) is None and cached:
            self._cache.forget(cached)

    async def pages(
        self, kind: AnyKind, namespace: str | None, *, labels: str = "", fields: str = "", metadata_only: bool = False
    ) -> AsyncIterator[Json]:
        """Every page has the first one's version. If a list takes minutes, later pages can hold newer objects."""
        query = {"labelSelector": labels, "fieldSelector": fields}
        headers = _METADATA_ONLY if metadata_only else {}
        size, version = _FIRST_PAGE_SIZE, None
        while True:
            most_bytes = _MOST_PAGE_BYTES if size > 1 else None
            request = Request(
                "GET", kind.path(namespace), query | {"limit": str(size)}, None, headers, True, most_bytes
            )
            try:
                reply = await self.transport.send(request)
            except TooLong:
                size = max(size // _PAGE_GROWTH, 1)
                continue
            except ListExpired as error:  # Starting again might never end on a slow server.
                query["continue"] = error.token
                continue
            items, metadata = reply.body.get("items") or [], reply.body["metadata"]
            version = version or metadata.get("resourceVersion")
            yield {"metadata": {"resourceVersion": version}, "items": items}
            if not metadata.get("continue"):
                return
            query["continue"] = metadata["continue"]
            fitting = _PAGE_BYTES * max(len(items), 1) // max(reply.size, 1)
            size = max(min(fitting, size * _PAGE_GROWTH, _LARGEST_PAGE_SIZE), 1)

    async def list(
        self, kind: Kind[SpecT, StatusT], namespace: str | None, *, labels: str = "", fields: str = ""
    ) -> list[Resource[SpecT, StatusT]]:
        pages = self.pages(kind, namespace, labels=labels, fields=fields)
        return [self._take(kind, item) async for page in pages async for item in with_pauses(page["items"])]

    async def relist(self, kind: AnyKind, namespace: str | None, labels: str = "") -> int:
        """Make the cache agree with a fresh list, deletions included. Returns the list's version."""
        known = self._cache.newest_version(kind, namespace)
        uids: set[str] = set()
        version = 0
        pages = self.pages(kind, namespace, labels=labels or kind.label or "", fields=kind.field_selector or "")
        async for page in pages:
            version = int(page["metadata"]["resourceVersion"])
            if version < known:  # etcd was restored from a snapshot.
                self._cache.reset(kind, namespace)
                known = 0
            async for item in with_pauses(page["items"]):
                uids.add(item["metadata"]["uid"])
                self._cache.observe(kind, item)
        self._cache.finish_list(kind, namespace, uids, version)
        return version

    async def relist_from(self, earlier: Cache, kind: AnyKind, namespace: str | None) -> None:
        """Fill a new cache as `relist` would, but download only the metadata of what an earlier cache has unchanged."""
        uids: set[str] = set()
        changed: list[Json] = []
        version = 0
        selectors = {"labels": kind.label or "", "fields": kind.field_selector or ""}
        async for page in self.pages(kind, namespace, **selectors, metadata_only=True):
            version = int(page["metadata"]["resourceVersion"])
            async for item in with_pauses(page["items"]):
                meta = item["metadata"]
                uids.add(meta["uid"])
                known = earlier.get(kind, meta["namespace"], meta["name"])
                if known and (known.uid, known.version) == (meta["uid"], int(meta["resourceVersion"])):
                    self._cache.remember(known)
                else:
                    changed.append(meta)
            if len(changed) > _MOST_FETCHED_SINGLY:
                await self.relist(kind, namespace)
                return
        await each_of(changed, lambda meta: self.refresh(kind, meta["namespace"], meta["name"]))
        self._cache.finish_list(kind, namespace, uids, version)

    async def watch(self, kind: AnyKind, namespace: str | None, labels: str, version: int) -> int:
        """Feed the cache until the server ends the watch. Returns the version to continue from."""
        async for change, body in self.changes(kind, namespace, labels, version):
            version = int(body["metadata"]["resourceVersion"])
            if change == "DELETED":
                self._cache.observe_deletion(kind, body)
            elif change != "BOOKMARK":
                self._cache.observe(kind, body)
        return version

    async def changes(
        self, kind: AnyKind, namespace: str | None, labels: str, version: int
    ) -> AsyncIterator[tuple[str, Json]]:
        """The type and the object of each event of one watch, bookmarks included."""
        query = {
            "watch": "true",
            "labelSelector": labels,
            "resourceVersion": str(version),
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(WATCH_SECONDS),
        }
        async for line in self.transport.stream(Request("GET", kind.path(namespace), query)):
            if not line.endswith(b"\n"):
                break
            event = decode(line)
            body = event["object"]
            if event["type"] == "ERROR":
                raise ApiError(body["code"], body.get("message", ""))
            yield event["type"], body

    async def create(
        self,
        kind: Kind[SpecT, StatusT],
        manifest: Json,
        *,
        urgent: bool = True,
        is_wanted: Callable[[], bool] | None = None,
    ) -> Resource[SpecT, StatusT]:
        """Raises AlreadyExists if the name is taken, and never any other Conflict.

        ResourceQuota admission answers with a Conflict when it loses a race to record its usage, and creates nothing.
        """
        path = kind.path(manifest["metadata"]["namespace"])
        request = Request("POST", path, _STRICT, manifest, urgent=urgent, is_wanted=is_wanted)
        for _ in range(_CREATE_TRIES):
            try:
                return self._take(kind, (await self.transport.send(request)).body)
            except AlreadyExists:
                raise
            except Conflict as error:
                message = str(error)
        raise ApiError(409, message)

    async def create_or_get(
        self, kind: Kind[SpecT, StatusT], manifest: Json, *, is_wanted: Callable[[], bool] | None = None
    ) -> Resource[SpecT, StatusT]:
        """The object of that name, whoever made it."""
        try:
            return await self.create(kind, manifest, is_wanted=is_wanted)
        except AlreadyExists:
            if existing := await self.get(kind, manifest["metadata"]["namespace"], manifest["metadata"]["name"]):
                return existing
            raise

    async def dry_run(self, kind: AnyKind, manifest: Json) -> tuple[str, ...]:
        """The server's warnings on creating this. Raises ApiError if it would refuse."""
        path = kind.path(manifest["metadata"]["namespace"])
        return (await self.transport.send(Request("POST", path, _STRICT | {"dryRun": "All"}, manifest))).warnings

    async def dry_run_patch(self, resource: AnyResource, changes: Json) -> None:
        """Raises ApiError if the server would refuse this merge patch."""
        headers = {"Content-Type": "application/merge-patch+json"}
        await self.transport.send(Request("PATCH", _path(resource), _MANAGER | {"dryRun": "All"}, changes, headers))

    async def dry_run_delete(self, resource: AnyResource) -> None:
        """Raises ApiError if the server would refuse to delete this."""
        await self.transport.send(Request("DELETE", _path(resource), {"dryRun": "All"}))

    async def apply(self, kind: Kind[SpecT, StatusT], manifest: Json) -> Resource[SpecT, StatusT]:
        path = kind.path(manifest["metadata"]["namespace"], manifest["metadata"]["name"])
        headers = {"Content-Type": "application/apply-patch+yaml"}
        reply = await self.transport.send(Request("PATCH", path, _STRICT | {"force": "true"}, manifest, headers))
        return self._take(kind, reply.body)

    async def patch(self, resource: R, changes: Json, *, urgent: bool = False) -> R:
        """A merge patch of this object only, never of a newer object with the same name."""
        body = changes | {"metadata": {**changes.get("metadata", {}), "uid": resource.uid}}
        headers = {"Content-Type": "application/merge-patch+json"}
        return await self._change(resource, Request("PATCH", _path(resource), _MANAGER, body, headers, urgent))

    async def replace(self, resource: R, spec: Model, metadata: Json | None = None) -> R:
        """Compare-and-swap one of Onset's own objects. Raises Conflict if it has changed."""
        kept: Json = {"labels": resource.labels, "annotations": resource.annotations}
        if owner := resource.owner:
            reference = {"apiVersion": resource.kind.api_version, "kind": owner.kind, "name": owner.name}
            kept["ownerReferences"] = [reference | {"uid": owner.uid, "controller": True}]
        body = resource.kind.manifest(kept | (metadata or {}) | _identity(resource), spec=spec.to_json())
        return await self._change(resource, Request("PUT", _path(resource), _MANAGER, body, {}, True))

    async def swap(
        self, resource: Resource[SpecT, StatusT], change: Callable[[SpecT], SpecT | None]
    ) -> Resource[SpecT, StatusT] | None:
        """Replace the spec with `change(spec)`, retrying on a conflict.

        None if `change` returns None or the object is gone.
        """
        for _ in range(_SWAP_TRIES):
            if (spec := change(resource.spec)) is None:
                return None
            with suppress(Conflict):
                return await self.replace(resource, spec)
            current = self._cache.get(resource.kind, resource.namespace, resource.name)
            if current is None or current.uid != resource.uid:
                return None
            resource = current
        raise Conflict(409, f"{resource} keeps changing")

    async def replace_status(self, resource: R, status: Model, *, urgent: bool = False) -> R:
        """Raises Conflict if the object has changed since it was read."""
        body = resource.kind.manifest(_identity(resource), status=status.to_json())
        return await self._change(resource, Request("PUT", f"{_path(resource)}/status", _MANAGER, body, {}, urgent))

    async def delete(self, resource: AnyResource) -> None:
        options = {"propagationPolicy": "Background", "preconditions": {"uid": resource.uid}}
        try:
            await self.transport.send(Request("DELETE", _path(resource), body=options))
        except ApiError as error:
            if not error.gone and error.status != 409:
                raise
        self._cache.forget(resource)

    async def delete_unchanged(self, resource: AnyResource) -> None:
        """Raises Conflict if the object has changed since it was read."""
        preconditions = {"uid": resource.uid, "resourceVersion": str(resource.version)}
        options = {"propagationPolicy": "Background", "preconditions": preconditions}
        try:
            await self.transport.send(Request("DELETE", _path(resource), body=options))
        except ApiError as error:
            if error.status == 409:
                await self.refresh(resource.kind, resource.namespace, resource.name)
            if not error.gone:
                raise
        self._cache.forget(resource)

    async def _change(self, resource: R, request: Request) -> R:
        try:
            return self._take(resource.kind, (await self.transport.send(request)).body)  # type: ignore[return-value]
        except ApiError as error:
            of_a_successor = error.status == 422 and "metadata.uid" in str(error)
            if not (error.gone or error.status == 409 or of_a_successor):
                raise
            # Refresh the cache, so that the next try has the current object even if the watch is behind.
            current = await self.get(resource.kind, resource.namespace, resource.name)
            if current is None:
                self._cache.forget(resource)
            raise Conflict(409, f"{resource} has changed") from error

    def _take(self, kind: Kind[SpecT, StatusT], body: Json) -> Resource[SpecT, StatusT]:
        resource = self._cache.read(kind, body)
        self._cache.remember(resource)
        return resource


def _path(resource: AnyResource) -> str:
    return resource.kind.path(resource.namespace, resource.name)


def _identity(resource: AnyResource) -> Json:
    return {
        "name": resource.name,
        "namespace": resource.namespace,
        "uid": resource.uid,
        "resourceVersion": str(resource.version),
    }
