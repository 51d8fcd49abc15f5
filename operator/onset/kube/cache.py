"""The last known state of the watched objects. It may lag, but it never goes backwards.

Watches, lists and the replies to our own writes all feed it, in any order; resourceVersions decide which is newest.
"""

import math
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from onset.api.base import Json
from onset.api.problems import Invalid
from onset.api.resource import AnyKind, AnyResource, Kind, Resource, SpecT, StatusT

Indexer = Callable[[Any], Iterable[str]]
Listener = Callable[[AnyResource | None, AnyResource | None], None]

_TOMBSTONES = 20_000


class Cache:
    def __init__(self, indexers: Mapping[AnyKind, Indexer]) -> None:
        self._indexers = indexers
        self._objects: dict[AnyKind, dict[str, dict[str, AnyResource]]] = {kind: {} for kind in indexers}
        self._index: dict[tuple[AnyKind, str, str], dict[str, AnyResource]] = {}
        self._listed_at: dict[tuple[AnyKind, str | None], int] = {}
        self._tombstones: OrderedDict[str, float] = OrderedDict()
        self._listeners: list[Listener] = []

    def listen(self, listener: Listener) -> None:
        """Call `listener(old, new)` after each change. When an object is deleted, `old` is its last state."""
        self._listeners.append(listener)

    def get(self, kind: Kind[SpecT, StatusT], namespace: str, name: str) -> Resource[SpecT, StatusT] | None:
        return self._objects[kind].get(namespace, {}).get(name)

    def all(self, kind: Kind[SpecT, StatusT], namespace: str | None = None) -> list[Resource[SpecT, StatusT]]:
        spaces = self._objects[kind]
        chosen = spaces.values() if namespace is None else [spaces.get(namespace, {})]
        return [resource for space in chosen for resource in space.values()]

    def find(self, kind: Kind[SpecT, StatusT], namespace: str, term: str) -> list[Resource[SpecT, StatusT]]:
        """The objects for which the kind's indexer gave `term`, in the order that they came."""
        return list(self._index.get((kind, namespace, term), {}).values())

    def find_one(self, kind: Kind[SpecT, StatusT], namespace: str, term: str) -> Resource[SpecT, StatusT] | None:
        return next(iter(self._index.get((kind, namespace, term), {}).values()), None)

    def count(self, kind: AnyKind, namespace: str, term: str) -> int:
        return len(self._index.get((kind, namespace, term), ()))

    def read(self, kind: Kind[SpecT, StatusT], body: Json) -> Resource[SpecT, StatusT]:
        """The object as this cache would keep it. Most changes are to a status, so a known spec isn't read again."""
        if kind not in self._indexers:
            return kind.read(body)
        meta = body["metadata"]
        cached = self.get(kind, meta["namespace"], meta["name"])
        is_later = cached and cached.uid == meta["uid"] and cached.version <= int(meta["resourceVersion"])
        if cached and is_later and cached.generation == meta.get("generation"):
            return kind.read(body, cached.parsed)
        spec = kind.read_spec(body)
        return kind.read(body, kind.trimmed(spec) if kind.trimmed and not isinstance(spec, Invalid) else spec)

    def observe(self, kind: AnyKind, body: Json) -> None:
        """Store an object from a watch or a list."""
        meta = body["metadata"]
        is_news = self._is_news(kind, meta["namespace"], meta["name"], meta["uid"], int(meta["resourceVersion"]))
        if is_news and (kind.wanted is None or kind.wanted(body)):
            self._put(self.read(kind, body))

    def remember(self, resource: AnyResource) -> None:
        """Store what a request returned, so that the next decision sees it even if the watch lags."""
        kind = resource.kind
        watched = kind in self._indexers and not kind.wanted and (not kind.label or kind.label in resource.labels)
        if watched and self._is_news(kind, resource.namespace, resource.name, resource.uid, resource.version):
            self._put(resource)

    def observe_deletion(self, kind: AnyKind, body: Json) -> None:
        meta = body["metadata"]
        # The version matters, since an object that only lost its label can come back.
        self._bury(meta["uid"], int(meta["resourceVersion"]))
        cached = self.get(kind, meta["namespace"], meta["name"])
        if cached and cached.uid == meta["uid"] and cached.version <= int(meta["resourceVersion"]):
            self._drop(cached, last_state=self.read(kind, body))

    def forget(self, resource: AnyResource) -> None:
        """The API server has said that this object is gone."""
        if resource.kind in self._indexers:
            self._bury(resource.uid, math.inf)
            cached = self.get(resource.kind, resource.namespace, resource.name)
            if cached and cached.uid == resource.uid:
                self._drop(cached)

    def newest_version(self, kind: AnyKind, namespace: str | None) -> int:
        versions = [resource.version for resource in self.all(kind, namespace)]
        return max([self._listed_at.get((kind, namespace), 0), *versions])

    def reset(self, kind: AnyKind, namespace: str | None) -> None:
        """Forget all of a kind, for when the API server's own store has gone back in time."""
        self._listed_at.pop((kind, namespace), None)
        self._tombstones.clear()
        for resource in self.all(kind, namespace):
            self._drop(resource)

    def finish_list(self, kind: AnyKind, namespace: str | None, uids: set[str], version: int) -> None:
        """A complete list at `version` had only these UIDs. Drop any other object, unless it is newer than the list."""
        self._listed_at[kind, namespace] = version
        for resource in self.all(kind, namespace):
            if resource.uid not in uids and resource.version <= version:
                self._drop(resource)

    def _is_news(self, kind: AnyKind, namespace: str, name: str, uid: str, version: int) -> bool:
        cached = self.get(kind, namespace, name)
        return version > max(
            cached.version if cached else 0,
            self._tombstones.get(uid, 0),
            self._listed_at.get((kind, None), 0),
            self._listed_at.get((kind, namespace), 0),
        )

    def _bury(self, uid: str, version: float) -> None:
        self._tombstones[uid] = max(version, self._tombstones.get(uid, 0))
        if len(self._tombstones) > _TOMBSTONES:
            self._tombstones.popitem(last=False)

    def _put(self, new: AnyResource) -> None:
        old = self.get(new.kind, new.namespace, new.name)
        if old and old.uid != new.uid:
            self.forget(old)
            old = None
        self._objects[new.kind].setdefault(new.namespace, {})[new.name] = new
        terms = self._terms(new)
        if old:
            self._unindex(old, self._terms(old) - terms)
        for term in terms:
            self._index.setdefault((new.kind, new.namespace, term), {})[new.name] = new
        self._notify(old, new)

    def _drop(self, old: AnyResource, last_state: AnyResource | None = None) -> None:
        spaces = self._objects[old.kind]
        del spaces[old.namespace][old.name]
        if not spaces[old.namespace]:
            del spaces[old.namespace]
        self._unindex(old, self._terms(old))
        self._notify(last_state or old, None)

    def _terms(self, resource: AnyResource) -> set[str]:
        return set(self._indexers[resource.kind](resource))

    def _unindex(self, resource: AnyResource, terms: set[str]) -> None:
        for term in terms:
            key = (resource.kind, resource.namespace, term)
            del self._index[key][resource.name]
            if not self._index[key]:
                del self._index[key]

    def _notify(self, old: AnyResource | None, new: AnyResource | None) -> None:
        for listener in self._listeners:
            listener(old, new)
