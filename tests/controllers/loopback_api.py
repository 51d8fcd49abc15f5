"""An API server on loopback that serves discovery, lists, watches and simple writes.

It runs in threads, because kopf waits for and then cancels every newer task in its own event loop.
"""

import copy
import json
import sys
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

from onset.api.kinds import LEASE
from onset.api.resource import AnyKind


class Call(NamedTuple):
    verb: str
    """list, watch, get, or a writing method such as PATCH. A list for only a `version` or `metadata` has that name."""
    kind: AnyKind
    namespace: str | None
    query: dict


class Change(NamedTuple):
    version: int
    kind: AnyKind
    old: dict | None
    new: dict | None


class LoopbackApi(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, kinds):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.kinds = {(kind.api_version, kind.plural): kind for kind in (*kinds, LEASE)}
        self.lock = threading.Condition()
        """Hold it to make several changes that no request sees separately."""
        self.objects = {}
        self.history = []
        self.version = 1
        self.oldest_version = 0
        self.calls = []
        self.refusals = {}
        """The status code with which to answer a (verb, kind)."""
        self.watch_seconds = None
        self.open_watches = Counter()
        self.endings = []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.end_watches()
        self.server_close()

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)

    def put(self, kind, body):
        with self.lock:
            self.version += 1
            body = copy.deepcopy(body) | {"apiVersion": kind.api_version, "kind": kind.name}
            metadata = body["metadata"]
            metadata["resourceVersion"] = str(self.version)
            key = (kind, metadata["namespace"], metadata["name"])
            self.history.append(Change(self.version, kind, self.objects.get(key), body))
            self.objects[key] = body
            self.lock.notify_all()
            return body

    def delete(self, kind, namespace, name):
        with self.lock:
            self.version += 1
            self.history.append(Change(self.version, kind, self.objects.pop((kind, namespace, name)), None))
            self.lock.notify_all()

    def compact(self):
        """Forget the history, so that a watch from an earlier version gets 410 Gone."""
        with self.lock:
            self.history.clear()
            self.oldest_version = self.version

    def end_watches(self, how="timeout"):
        """End the open watches by a `timeout`, by a `drop` of the connection, or with an error of this status code."""
        with self.lock:
            self.endings.append(how)
            self.lock.notify_all()

    def count(self, verb, kind):
        return sum(call.verb == verb and call.kind is kind for call in list(self.calls))


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _serve(self):
        api, url = self.server, urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        given = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        root, *steps = url.path.strip("/").split("/")
        length = 1 if root == "api" else 2
        api_version, steps = "/".join(steps[:length]), steps[length:]
        if not steps:
            return self._reply(200, discovery(api.kinds.values(), root, api_version))
        namespace, steps = (steps[1], steps[2:]) if steps[0] == "namespaces" else (None, steps)
        kind, name = api.kinds[api_version, steps[0]], steps[1] if steps[1:] else None
        is_partial = "PartialObjectMetadata" in self.headers.get("Accept", "")
        call = Call("metadata" if is_partial else _verb(self.command, name, query), kind, namespace, query)
        with api.lock:
            api.calls.append(call)
            if code := api.refusals.get((call.verb, kind)):
                return self._reply(code, _status(code))
            if call.verb == "watch":
                return self._watch(call)
            if call.verb in ("list", "version", "metadata"):
                items = [body for key, body in api.objects.items() if key[0] is kind and _is_selected(body, call)]
                items = [{"metadata": item["metadata"]} for item in items] if is_partial else items
                return self._reply(200, {"metadata": {"resourceVersion": str(api.version)}, "items": items})
            return self._reply(*self._read_or_write(call, name, given))

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _serve

    def _read_or_write(self, call, name, given):
        api = self.server
        if call.verb == "POST":
            name = given["metadata"].get("name", f"generated-{api.version}")
            made = {"name": name, "namespace": call.namespace, "uid": name, "creationTimestamp": "2027-01-01T00:00:00Z"}
            return 201, api.put(call.kind, given | {"metadata": given["metadata"] | made})
        stored = api.objects.get((call.kind, call.namespace, name))
        if stored is None:
            return 404, _status(404) | {"details": {"name": name}}
        if call.verb != "PUT":  # A patch or a deletion is only recorded.
            return 200, stored
        if given["metadata"]["resourceVersion"] != stored["metadata"]["resourceVersion"]:
            return 409, _status(409)
        return 200, api.put(call.kind, stored | given | {"metadata": stored["metadata"]})

    def _watch(self, call):
        api = self.server
        version, endings = int(call.query["resourceVersion"]), len(api.endings)
        self._begin(200, "Transfer-Encoding", "chunked")
        ending = 410 if version < api.oldest_version else None
        api.open_watches[call.kind, call.namespace] += 1
        try:
            while ending is None:
                for change in api.history:
                    if change.version > version and change.kind is call.kind:
                        self._send_change(change, call)
                version = api.version
                was_woken = api.lock.wait(api.watch_seconds)
                if len(api.endings) > endings:
                    ending = api.endings[endings]
                elif not was_woken:
                    ending = "timeout"
        finally:
            api.open_watches[call.kind, call.namespace] -= 1
        if ending == "drop":
            self.close_connection = True
            return
        if ending != "timeout":
            self._send_event("ERROR", _status(ending))
        self.wfile.write(b"0\r\n\r\n")

    def _send_change(self, change, call):
        was_selected, is_selected = _is_selected(change.old, call), _is_selected(change.new, call)
        if is_selected:
            self._send_event("MODIFIED" if was_selected else "ADDED", change.new)
        elif was_selected:
            metadata = change.old["metadata"] | {"resourceVersion": str(change.version)}
            self._send_event("DELETED", change.old | {"metadata": metadata})

    def _send_event(self, event_type, body):
        line = json.dumps({"type": event_type, "object": body}).encode() + b"\n"
        self.wfile.write(b"%x\r\n%s\r\n" % (len(line), line))

    def _reply(self, code, body):
        content = json.dumps(body).encode()
        self._begin(code, "Content-Length", len(content))
        self.wfile.write(content)

    def _begin(self, code, header, value):
        self.send_response(code)
        self.send_header("Content-Type", "application/json")
        self.send_header(header, value)
        self.end_headers()

    def log_message(self, *_):
        pass


def _verb(method, name, query):
    if method != "GET":
        return method
    if name:
        return "get"
    if "watch" in query:
        return "watch"
    return "version" if query.get("resourceVersion") == "0" else "list"


def _status(code):
    return {"kind": "Status", "code": code, "message": f"status {code}"}


def discovery(kinds, root, api_version):
    if api_version:
        names = [(kind.name, kind.plural, True) for kind in kinds if kind.api_version == api_version]
        if api_version == "v1":
            names.append(("Namespace", "namespaces", False))  # kopf doesn't start without it.
        common = {"singularName": "", "verbs": ["get", "list", "watch", "patch"]}
        return {
            "resources": [
                common | {"kind": name, "name": plural, "namespaced": namespaced} for name, plural, namespaced in names
            ]
        }
    if root == "api":
        return {"versions": ["v1"]}
    groups = dict(kind.api_version.split("/") for kind in kinds if "/" in kind.api_version)
    return {
        "groups": [
            {"name": group, "versions": [{"version": version}], "preferredVersion": {"version": version}}
            for group, version in groups.items()
        ]
    }


def _is_selected(body, call):
    """Understands a label selector that is one key, and a field selector that is one `path=value`."""
    if body is None or call.namespace not in (None, body["metadata"]["namespace"]):
        return False
    if (label := call.query.get("labelSelector")) and label not in body["metadata"].get("labels", {}):
        return False
    if selector := call.query.get("fieldSelector"):
        path, wanted = selector.split("=")
        for step in path.split("."):
            body = body.get(step, {})
        return body == wanted
    return True
