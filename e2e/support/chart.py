"""Onset as the chart installs it."""

import hashlib
import json
from contextlib import contextmanager
from pathlib import Path

from e2e.support.kube import RESTRICTED, ROOT, Space, condition, name_of, path_of, setting, until

NAMESPACE = "onset-system"
RELEASE = "onset"


class Chart:
    def __init__(self, cluster, folder="helm/onset", image=None):
        self.cluster = cluster
        self.folder = folder
        self.image = image or setting("IMAGE")
        self.space = Space(cluster, NAMESPACE)

    def install(self, **values):
        """Or upgrade. Values that aren't given go back to their defaults."""
        self.apply(**values)
        self.await_rollout()

    def apply(self, **values):
        """Install or upgrade without waiting. Returns what Helm printed."""
        namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE, "labels": RESTRICTED}}
        self.cluster.request(
            "PATCH", path_of("Namespace", name=NAMESPACE), namespace, "application/apply-patch+yaml", fieldManager="e2e"
        )
        repository, _, tag = self.image.rpartition(":")
        values = {"image": {"repository": repository, "tag": tag}, "podAnnotations": {"build": _build()}} | values
        upgrade = ["upgrade", "--install", RELEASE, self.folder, "-n", NAMESPACE, "--values", "-"]
        return self.cluster.command("helm", *upgrade, stdin=json.dumps(values)).stdout

    def ensure_installed(self, replicas=2):
        deployment = self.space.get("Deployment", RELEASE)
        annotations = deployment and deployment["spec"]["template"]["metadata"].get("annotations")
        if annotations != {"build": _build()} or deployment["spec"]["replicas"] != replicas:
            self.install(replicas=replicas)

    def uninstall(self):
        self.cluster.command("helm", "uninstall", RELEASE, "-n", NAMESPACE)
        until(lambda: not self.pods(), "the operator's pods to go")

    def pods(self):
        return self.space.list("Pod", labelSelector="app.kubernetes.io/name=onset")

    def leader(self):
        """The name of the pod that holds the Lease."""
        lease = self.space.get("Lease", RELEASE)
        holder = lease and lease["spec"].get("holderIdentity", "").partition("_")[0]
        return holder if holder in map(name_of, self.pods()) else None

    def await_rollout(self):
        def complete():
            deployment, pods = self.space.get("Deployment", RELEASE), self.pods()
            wanted, status = deployment["spec"]["replicas"], deployment.get("status", {})
            current = status.get("observedGeneration") == deployment["metadata"]["generation"]
            ready = [
                pod
                for pod in pods
                if condition(pod).get("status") == "True" and "deletionTimestamp" not in pod["metadata"]
            ]
            return (
                current
                and status.get("updatedReplicas", 0) == len(pods) == len(ready) == wanted
                and (not wanted or self.leader())
            )

        until(complete, "the operator to roll out", seconds=300)

    @contextmanager
    def stopped(self):
        self.install(replicas=0)
        try:
            yield
        finally:
            self.install()

    def kill(self, pod):
        """SIGKILL its container, through the local cluster's own runtime."""
        container = self.space.get("Pod", pod)["status"]["containerStatuses"][0]["containerID"].partition("://")[2]
        runtime = ["--address", str(Path(self.cluster.kubeconfig).parent / "containerd.sock"), "--namespace", "k8s.io"]
        self.cluster.command("ctr", *runtime, "tasks", "kill", "--signal", "SIGKILL", container)

    def logs(self):
        return "".join(self.space.log(name_of(pod)) for pod in self.pods())


def commands_in(helm_output):
    """The commands that the chart's notes tell a user to run, which are their indented lines."""
    notes = helm_output.partition("\nNOTES:\n")[2]
    return [line.strip() for line in notes.splitlines() if line.startswith("  ")]


def _build():
    """Changes with the image and the CRDs, so that a cluster that is kept gets the new ones."""
    digest = hashlib.sha256()
    for file in sorted([*ROOT.glob("crds/*.yaml"), *ROOT.glob("dist/image.tar")]):
        digest.update(f"{file} {file.stat().st_mtime_ns}".encode())
    return digest.hexdigest()[:12]
