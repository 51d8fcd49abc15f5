"""Onset's pods, with their own image, probes and limits, on the local cluster but pointed at the fake API server."""

import asyncio
import json
import time
from contextlib import asynccontextmanager
from copy import deepcopy

from e2e.bench import tools
from e2e.support.chart import RELEASE
from e2e.support.kube import name_of, phase, until


class RunningPod:
    """Its figures can't be read after a restart, so a pod that passes its limit fails the benchmark."""

    def __init__(self, space, pod):
        self._space = space
        self._pod = pod

    def cpu_seconds(self):
        return tools.cpu_seconds(self._pod)

    def peak_mebibytes(self):
        return tools.peak_mebibytes(self._pod)

    async def metrics(self):
        return await asyncio.to_thread(tools.scrape, self._pod)

    async def scrape_seconds(self):
        began = time.time()
        await asyncio.to_thread(tools.metrics_text, self._pod)
        return time.time() - began

    async def await_catching_up(self):
        return await asyncio.to_thread(tools.start_up_seconds, self._space, name_of(self._pod))


def operator_pod(chart, fake):
    chart.ensure_installed(replicas=0)
    return pod_of(chart.space.get("Deployment", RELEASE), chart.cluster, fake)


@asynccontextmanager
async def pod_of(deployment, cluster, fake):
    space = await asyncio.to_thread(tools.new_space, cluster)
    pod = await asyncio.to_thread(_start, space, deepcopy(deployment["spec"]["template"]["spec"]), fake.url)
    try:
        yield RunningPod(space, pod)
    finally:
        await asyncio.to_thread(space.delete, "Pod", name_of(pod))
        await asyncio.to_thread(until, lambda: not space.list("Pod"), "the pod to end")


def _start(space, spec, url):
    kubeconfig = {
        "current-context": "fake",
        "contexts": [{"name": "fake", "context": {"cluster": "fake", "namespace": "default"}}],
        "clusters": [{"name": "fake", "cluster": {"server": url}}],
    }
    space.put("ConfigMap", "fake", data={"config": json.dumps(kubeconfig)})
    (container,) = spec["containers"]
    container.setdefault("env", []).append({"name": "KUBECONFIG", "value": "/fake/config"})
    container.setdefault("volumeMounts", []).append({"name": "fake", "mountPath": "/fake"})
    spec.setdefault("volumes", []).append({"name": "fake", "configMap": {"name": "fake"}})
    space.put("Pod", "onset", spec | {"serviceAccountName": "default", "serviceAccount": "default"})
    return until(lambda: phase(pod := space.get("Pod", "onset")) == "Running" and pod, "the pod to run")
