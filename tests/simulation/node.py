"""The Job controller and a kubelet: each Job gets one pod, which takes a while and sometimes fails."""

import asyncio
from collections import Counter

from onset.api.scalars import format_time


class Node:
    def __init__(self, server, chance):
        self._server = server
        self._chance = chance
        self._ending = {}
        self.running = Counter()
        self.most_at_once = Counter()
        """By Pipeline."""
        server.listeners.append(self._on_change)

    def _on_change(self, plural, type, job):
        if plural != "jobs":
            return
        loop, uid = asyncio.get_running_loop(), job["metadata"]["uid"]
        if type == "ADDED":
            pipeline = job["metadata"]["labels"]["onset.dev/pipeline"]
            self.running[pipeline] += 1
            self.most_at_once[pipeline] = max(self.most_at_once[pipeline], self.running[pipeline])
            loop.call_soon(self._start, job)
            reason = "BackoffLimitExceeded" if self._chance.random() < 0.2 else None
            self._ending[uid] = loop.call_later(self._chance.uniform(1, 12), self._end, job, reason)
        elif uid in self._ending and job["spec"].get("activeDeadlineSeconds") == 0:
            self._ending.pop(uid).cancel()
            loop.call_later(self._chance.uniform(0.5, 4), self._end, job, "DeadlineExceeded")

    def _start(self, job):
        name, uid = job["metadata"]["name"], job["metadata"]["uid"]
        labels = job["metadata"]["labels"] | {"batch.kubernetes.io/controller-uid": uid}
        metadata = {"name": name, "labels": labels, "ownerReferences": [{"kind": "Job", "name": name, "uid": uid}]}
        self._server.create("pods", {"metadata": metadata, "spec": {"containers": [{"name": "main"}]}})
        self._server.patch("pods", name, {"status": {"phase": "Running"}})

    def _end(self, job, failure):
        name, now = job["metadata"]["name"], format_time(self._server.clock())
        self._ending.pop(job["metadata"]["uid"], None)
        self.running[job["metadata"]["labels"]["onset.dev/pipeline"]] -= 1
        if name not in self._server.objects["pods"]:
            return
        ended = {"exitCode": int(bool(failure)), "finishedAt": now, "message": f"by={name}"}
        containers = [{"name": "main", "state": {"terminated": ended}}]
        pod = {"phase": "Failed" if failure else "Succeeded", "containerStatuses": containers}
        self._server.patch("pods", name, {"status": pod})
        ending = {"type": "Failed" if failure else "Complete", "status": "True", "lastTransitionTime": now}
        status = {"conditions": [ending | {"reason": failure or ""}], "failed" if failure else "succeeded": 1}
        self._server.patch("jobs", name, {"status": status})
