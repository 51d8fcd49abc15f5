"""The chart's own operator pod, with its image, probes and limits, pointed at the fake API server."""

import asyncio
import json
import secrets
import time
from contextlib import asynccontextmanager

from e2e.bench import tools
from e2e.support.chart import RELEASE
from e2e.support.kube import name_of, phase, until


class OperatorPod:
    def __init__(self, space, pod):
        self._space = space
        self._pod = pod

    def cpu_seconds(self):
        return tools.cpu_seconds(self._pod)

    def peak_mebibytes(self):
        """Fails if the pod has been restarted, for its memory or by a probe."""
        return tools.peak_mebibytes(self._pod)

    async def scrape_seconds(self):
        began = time.time()
        await asyncio.to_thread(tools.metrics_text, self._pod)
        return time.time() - began

    async def await_catching_up(self):
        return await asyncio.to_thread(tools.start_up_seconds, self._space, name_of(self._pod))


@asynccontextmanager
async def operator_pod(chart, fake):
    pod = await asyncio.to_thread(_start, chart, fake.url)
    try:
        yield OperatorPod(chart.space, pod)
    finally:
        await asyncio.to_thread(chart.space.delete, "Pod", name_of(pod))


def _start(chart, url):
    chart.ensure_installed(replicas=0)
    space, name = chart.space, f"against-a-fake-{secrets.token_hex(3)}"
    kubeconfig = {
        "current-context": "fake",
        "contexts": [{"name": "fake", "context": {"cluster": "fake"}}],
        "clusters": [{"name": "fake", "cluster": {"server": url}}],
    }
    space.put("ConfigMap", name, data={"config": json.dumps(kubeconfig)})
    spec = space.get("Deployment", RELEASE)["spec"]["template"]["spec"]
    spec["containers"][0]["args"].append("--kubeconfig=/fake/config")
    spec["containers"][0]["volumeMounts"] = [{"name": "fake", "mountPath": "/fake"}]
    space.put("Pod", name, spec | {"volumes": [{"name": "fake", "configMap": {"name": name}}]})
    return until(lambda: phase(pod := space.get("Pod", name)) == "Running" and pod, "the operator's pod")
