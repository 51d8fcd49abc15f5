"""An API server for long stories. It forgets old changes, and keeps what an audit reads of deleted Runs and Jobs."""

import asyncio
import json
from collections import defaultdict

from tests.simulation.apiserver import ApiServer

_COMPACT_SECONDS = 300
_JOB_METADATA = ("name", "namespace", "creationTimestamp", "ownerReferences")


class ArchivingServer(ApiServer):
    def __init__(self, clock):
        super().__init__(clock)
        # Text takes a fraction of the memory, and the garbage collector doesn't walk through it.
        self._packed = defaultdict(list)
        self._unpacked = defaultdict(list)
        self.listeners.append(self._archive)

    async def keep_compacting(self):
        while True:
            version = self.version
            await asyncio.sleep(_COMPACT_SECONDS)
            self.compact(version)

    def ever_made(self, plural):
        assert plural in ("runs", "jobs"), f"deleted {plural} aren't kept"
        self._unpacked[plural] += json.loads(f"[{','.join(self._packed.pop(plural, ()))}]")
        return [*self._unpacked[plural], *self.objects[plural].values()]

    def _archive(self, plural, type, body):
        if type != "DELETED":
            return
        if plural == "runs":
            metadata = {key: value for key, value in body["metadata"].items() if key != "managedFields"}
            self._packed[plural].append(json.dumps(body | {"metadata": metadata}))
        elif plural == "jobs":
            self._packed[plural].append(json.dumps({"metadata": {key: body["metadata"][key] for key in _JOB_METADATA}}))
