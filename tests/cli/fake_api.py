"""Just enough of an API server, on loopback, for commands that read, create, patch and delete."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from tests.builders import body


class FakeApi(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.objects = {}
        self.logs = {}
        self.refusals = {}
        """By a piece of `METHOD path`: a status code and a message."""
        self.on_create = lambda created: None
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):  # A command that fails hangs up on its other requests.
            super().handle_error(request, client_address)

    def add(self, plural, name, spec, status=None, **metadata):
        stored = self.objects.setdefault(plural, {})[name] = body(name, spec, status, **metadata)
        return stored

    def all(self, plural):
        return list(self.objects.get(plural, {}).values())


class _Handler(BaseHTTPRequestHandler):
    def _serve(self):
        url = urlsplit(self.path)
        for piece, (code, message) in self.server.refusals.items():
            if piece in f"{self.command} {url.path}":
                return self._reply(code, {"message": message})
        steps = url.path.split("/")[3 if url.path.startswith("/api/") else 4 :]
        plural, name, *rest = [*(steps[2:] if len(steps) > 2 else steps), None]
        stored = self.server.objects.get(plural, {}).get(name)
        given = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        if self.command == "POST":
            return self._create(plural, given)
        if name is None:
            items = [each for each in self.server.all(plural) if _is_selected(each, dict(parse_qsl(url.query)))]
            items = [each for each in items if len(steps) < 3 or each["metadata"]["namespace"] == steps[1]]
            return self._reply(200, {"metadata": {}, "items": items})
        if stored is None:
            return self._reply(404, {"message": "not found", "details": {"name": name}})
        if "dryRun" in url.query:
            return self._reply(200, stored)
        if self.command == "DELETE":
            return self._reply(200, self.server.objects[plural].pop(name))
        merge(stored, given)
        return self._reply(200, self.server.logs[name] if "log" in rest else stored)

    do_GET = do_POST = do_PATCH = do_DELETE = _serve

    def _create(self, plural, manifest):
        metadata = dict(manifest["metadata"])
        name = metadata.pop("name", None) or f"{metadata['generateName']}{len(self.server.all(plural))}"
        if name in self.server.objects.get(plural, {}):
            return self._reply(409, {"message": "exists", "reason": "AlreadyExists"})
        self.server.on_create(created := self.server.add(plural, name, manifest["spec"], created="12:00", **metadata))
        return self._reply(201, created)

    def _reply(self, code, content):
        self.send_response(code)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(content if isinstance(content, bytes) else json.dumps(content).encode())

    def log_message(self, *_):
        pass


def _is_selected(item, query):
    values = item["metadata"].get("labels", {}) | {
        "spec.pipeline": item["spec"].get("pipeline"),
        "status.phase": (item["status"] or {}).get("phase"),
    }
    for term in filter(None, f"{query.get('labelSelector', '')},{query.get('fieldSelector', '')}".split(",")):
        key, equals, value = term.partition("=")
        holds = values.get(key.removesuffix("!")) == value if equals else key in values
        if holds == key.endswith("!"):
            return False
    return True


def merge(stored, changes):
    for key, value in changes.items():
        if isinstance(value, dict):
            merge(stored.setdefault(key, {}), value)
        elif value is None:
            stored.pop(key, None)
        else:
            stored[key] = value
