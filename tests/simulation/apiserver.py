"""An API server in memory: versions, names, the status subresource, quotas, watches and garbage collection."""

import asyncio
import itertools
import json
import re
from bisect import bisect_right
from collections import defaultdict
from operator import itemgetter

from onset.api.scalars import format_time
from onset.kube.transport import WATCH_SECONDS, AlreadyExists, ApiError, Conflict, Reply

PATH = re.compile(r"/apis?/(?:[^/]+/)?v1\w*(?:/namespaces/([^/]+))?/([^/]+)(?:/([^/]+))?(/status)?")


def copy(body):
    return json.loads(json.dumps(body))


def merged(base, changes):
    if not isinstance(changes, dict):
        return changes
    base = base if isinstance(base, dict) else {}
    both = base | {key: merged(base.get(key), value) for key, value in changes.items()}
    return {key: value for key, value in both.items() if value is not None}


def selects(namespace, selector, body):
    labels = body["metadata"].get("labels", {})
    key, equals, value = selector.partition("=")
    is_there = namespace in (None, body["metadata"]["namespace"])
    if key.startswith("!"):
        return is_there and key[1:] not in labels
    return is_there and (not selector or (key in labels and (not equals or labels[key] == value)))


def has_fields(selector, body):
    def value_at(path):
        section, name = path.split(".")
        return body.get(section, {}).get(name, "")

    tests = re.findall(r"([\w.]+)(!?)=([^,]*)", selector)
    return all((value_at(path) == value) != bool(negated) for path, negated, value in tests)


def key_for(namespace, name):
    """Most stories need one namespace, so there the name is enough."""
    return name if namespace == "default" else f"{namespace}/{name}"


def key_of(body):
    return key_for(body["metadata"].get("namespace", "default"), body["metadata"]["name"])


def _position_after(version, history):
    return bisect_right(history, version, key=itemgetter(0))


class ApiServer:
    def __init__(self, clock):
        self.clock = clock
        self.objects = defaultdict(dict)
        """By plural and key."""
        self.history = defaultdict(list)
        """By plural: every (version, type, body) so far."""
        self.listeners = []
        self.wiretaps = []
        """Each gets every request as it leaves a process, whether or not it arrives."""
        self.admit = lambda plural, request: None
        self.quotas = {}
        """By namespace and plural, how many objects there may be."""
        self.missing_namespaces = set()
        self.version = 1
        self._before = {}
        self._compacted = defaultdict(int)
        """By plural, the last version that has left the history."""
        self._ever_owned = defaultdict(dict)
        self._uids = itertools.count(1)
        self._news = defaultdict(asyncio.Event)

    def handle(self, request):
        namespace, plural, name, status = PATH.fullmatch(request.path).groups()
        self.admit(plural, request)
        body, stored = copy(request.body), self.objects[plural].get(key_for(namespace, name))
        if namespace in self.missing_namespaces and request.method != "GET" and stored is None:
            raise ApiError(404, f"namespace {namespace} not found")
        if request.method == "POST":
            self.check_quota(namespace, plural)
            if "dryRun" in request.query or plural == "events":
                return Reply(body)
            manager = {"manager": request.query.get("fieldManager"), "fieldsV1": {"f:spec": {}}}
            body["metadata"]["managedFields"] = [manager | {"time": format_time(self.clock())}]
            return Reply(copy(self.create(plural, body)))
        if name is None:
            return Reply(copy(self.listing(request)))
        if stored is None and "force" in request.query:
            return Reply(copy(self.create(plural, body)))
        if stored is None:
            raise ApiError(404, f"{plural} {name} not found")
        self._check_preconditions(stored, body)
        if request.method == "DELETE":
            self.delete(plural, key_of(stored))
        elif "force" in request.query:  # Onset is the only manager of what it applies.
            stored = self.update(plural, stored | body | {"metadata": merged(stored["metadata"], body["metadata"])})
        elif request.method == "PATCH":
            stored = self.update(plural, merged(stored, body))
        elif request.method == "PUT" and status:
            stored = self.update(plural, stored | {"status": body["status"]})
        elif request.method == "PUT":
            stored = self.update(plural, stored | body | {"metadata": stored["metadata"] | body["metadata"]})
        return Reply(copy(stored))

    def listing(self, request):
        namespace, plural, _, _ = PATH.fullmatch(request.path).groups()
        selector = request.query["labelSelector"]
        items = [each for each in self.objects[plural].values() if selects(namespace, selector, each)]
        if plural == "runs" and (fields := request.query.get("fieldSelector")):
            items = [each for each in items if has_fields(fields, each)]
        return {"metadata": {"resourceVersion": str(self.version)}, "items": items}

    def check_quota(self, namespace, plural):
        """As in Kubernetes, this comes before the check for a taken name."""
        if (limit := self.quotas.get((namespace, plural))) is None:
            return
        used = sum(each["metadata"]["namespace"] == namespace for each in self.objects[plural].values())
        if used >= limit:
            resource = f"count/{plural}" + {"jobs": ".batch", "pods": ""}.get(plural, ".onset.dev")
            counts = f"requested: {resource}=1, used: {resource}={used}, limited: {resource}={limit}"
            raise ApiError(403, f"{plural} is forbidden: exceeded quota: team, {counts}")

    def _check_preconditions(self, stored, body):
        given = (body or {}).get("metadata") or (body or {}).get("preconditions") or {}
        if any(
            given.get(key, stored["metadata"][key]) != stored["metadata"][key] for key in ("uid", "resourceVersion")
        ):
            raise Conflict(409, "the object has been modified")

    def create(self, plural, body):
        number = next(self._uids)
        defaults = {"namespace": "default", "name": f"{body['metadata'].get('generateName')}{number}"}
        born = {"uid": f"uid-{number}", "creationTimestamp": format_time(self.clock()), "generation": 1}
        body = {key: value for key, value in body.items() if key != "status"}
        body["metadata"] = defaults | body["metadata"] | born
        if key_of(body) in self.objects[plural]:
            raise AlreadyExists(409, "already exists")
        return self._record(plural, "ADDED", body)

    def update(self, plural, body):
        stored = self.objects[plural][key_of(body)]
        if body == stored:
            return stored
        generation = stored["metadata"]["generation"] + (body.get("spec") != stored.get("spec"))
        return self._record(plural, "MODIFIED", body | {"metadata": body["metadata"] | {"generation": generation}})

    def patch(self, plural, key, changes):
        return self.update(plural, merged(self.objects[plural][key], changes))

    def delete(self, plural, key):
        uid = self._record(plural, "DELETED", self.objects[plural][key])["metadata"]["uid"]
        for other, child_key in self._ever_owned.pop(uid, ()):
            owners = self.objects[other].get(child_key, {"metadata": {}})["metadata"].get("ownerReferences", ())
            others = [owner for owner in owners if owner["uid"] != uid]
            if owners and not others:
                self.delete(other, child_key)
            elif len(others) < len(owners):
                self.patch(other, child_key, {"metadata": {"ownerReferences": others}})

    def ever_made(self, plural):
        """Every object of a kind that there has been, in its last state."""
        return list({body["metadata"]["uid"]: body for _, _, body in self.history[plural]}.values())

    def compact(self, version):
        """Forget the changes up to this version, as etcd does. A watch that still needs one of them expires."""
        for plural, history in self.history.items():
            count = _position_after(version, history)
            for old, _, _ in history[:count]:
                del self._before[old]
                self._compacted[plural] = old
            del history[:count]

    def _record(self, plural, type, body):
        self.version += 1
        body = body | {"metadata": body["metadata"] | {"resourceVersion": str(self.version)}}
        self._before[self.version] = self.objects[plural].get(key_of(body))
        self.objects[plural][key_of(body)] = body
        for owner in body["metadata"].get("ownerReferences", ()):
            self._ever_owned[owner["uid"]][plural, key_of(body)] = None
        if type == "DELETED":
            del self.objects[plural][key_of(body)]
        self.history[plural].append((self.version, type, body))
        self._news.pop(plural, asyncio.Event()).set()
        for listener in self.listeners:
            listener(plural, type, body)
        return body

    async def watch(self, request):
        namespace, plural, _, _ = PATH.fullmatch(request.path).groups()
        history, since = self.history[plural], int(request.query["resourceVersion"])
        end = asyncio.get_running_loop().time() + WATCH_SECONDS
        while True:
            while since < (history[-1][0] if history else self._compacted[plural]):
                if since < self._compacted[plural]:
                    raise ApiError(410, "too old")
                since, type, body = history[_position_after(since, history)]
                selector, before = request.query["labelSelector"], self._before.get(since)
                if selects(namespace, selector, body):
                    yield json.dumps({"type": type, "object": body}).encode() + b"\n"
                elif before and selects(namespace, selector, before):  # It has lost the label.
                    yield json.dumps({"type": "DELETED", "object": body}).encode() + b"\n"
            try:
                async with asyncio.timeout_at(end):
                    await self._news[plural].wait()
            except TimeoutError:
                return
