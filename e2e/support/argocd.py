"""Argo CD's own programs as local processes, managing the test cluster."""

import json
import socket
from contextlib import ExitStack
from pathlib import Path

import requests
import yaml

from e2e.support.kube import ROOT, Space, api_version, condition, until
from tests.gitops.argocd import SETTINGS
from tests.servers.process import Server, free_port, program

NAMESPACE = "argocd"
REFRESH = "argocd.argoproj.io/refresh"


class _Listener(Server):
    @property
    def address(self):
        return f"{self.host}:{self.port}"

    def _prepare(self):
        pass

    def _is_ready(self):
        with socket.socket() as probe:
            return probe.connect_ex((self.host, self.port)) == 0


class _Redis(_Listener):
    def _command(self):
        return [program("redis-server"), "--bind", self.host, "--port", str(self.port), "--save", ""]


class _Part(_Listener):
    """The one `argocd` program plays every part."""

    def __init__(self, name, port_option, *options, kubeconfig=""):
        super().__init__()
        self.name, self._port_option, self._options, self._kubeconfig = name, port_option, options, kubeconfig

    def _command(self):
        return [program("argocd"), f"{self._port_option}={self.port}", "--logformat=text", *self._options]

    def _environment(self):
        return {
            "ARGOCD_BINARY_NAME": f"argocd-{self.name}",
            "ARGOCD_FAKE_IN_CLUSTER": "true",  # The kubeconfig then stands for https://kubernetes.default.svc.
            "ARGOCD_GPG_ENABLED": "false",
            "ARGOCD_ASK_PASS_SOCK": str(self.folder / "ask-pass"),
            "KUBECONFIG": str(self._kubeconfig),
            "TMPDIR": str(self.folder),
            "GOGC": "300",
        }


class ArgoCd:
    """With Onset's settings and rights from gitops/argocd."""

    def __init__(self, cluster, folder):
        self.cluster = cluster
        self.space = Space(cluster, NAMESPACE)
        self._kubeconfig = folder / "argocd-server.kubeconfig"
        self._http = requests.Session()
        self._http.trust_env = False

    def __enter__(self):
        self._install()
        with ExitStack() as stack:
            redis = f"--redis={stack.enter_context(_Redis()).address}"

            def listening():
                return "--address=127.0.0.1", f"--metrics-port={free_port()}"

            repos = stack.enter_context(_Part("repo-server", "--port", redis, *listening(), "--disable-tls"))
            common = [redis, f"--namespace={NAMESPACE}", f"--repo-server={repos.address}", "--repo-server-plaintext"]
            common.append("--repo-server-timeout-seconds=240")
            controller = _Part(
                "application-controller",
                "--metrics-port",
                *common,
                "--persist-resource-health",
                kubeconfig=self.cluster.kubeconfig,
            )
            self._server = _Part(
                "server", "--port", *common, *listening(), "--insecure", "--disable-auth", kubeconfig=self._kubeconfig
            )
            self.parts = [repos, stack.enter_context(controller), stack.enter_context(self._server)]
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def configure(self, settings):
        self.space.patch("ConfigMap", "argocd-cm", {"data": settings})

    def ask(self, method, path, body=None, **query):
        """The API that the UI and the command line use."""
        url = f"http://{self._server.address}/api/v1/{path}"
        response = self._http.request(method, url, params=query, json=body, timeout=240)
        assert response.ok, response.text
        return response.json()

    def _install(self):
        anywhere = Space(self.cluster, None)
        anywhere.put("Namespace", NAMESPACE)
        for kind in ("Application", "AppProject", "ApplicationSet"):
            _define(anywhere, kind)
        ours = {"labels": {"app.kubernetes.io/part-of": "argocd"}}
        self.space.put("ConfigMap", "argocd-cm", metadata=ours, data=SETTINGS["data"])
        self.space.put("ConfigMap", "argocd-rbac-cm", metadata=ours)
        self.space.put("Secret", "argocd-secret", metadata=ours)
        everything = {
            "sourceRepos": ["*"],
            "destinations": [{"server": "*", "namespace": "*"}],
            "clusterResourceWhitelist": [{"group": "*", "kind": "*"}],
        }
        self.space.put("AppProject", "default", everything)
        self._make_servers_account(anywhere)

    def _make_servers_account(self, anywhere):
        """As in a usual installation, it can't create Runs by itself."""
        name, rule = "argocd-server", {"apiGroups": ["*"], "resources": ["*"]}
        self.space.put("ServiceAccount", name)
        subjects = [{"kind": "ServiceAccount", "name": name, "namespace": NAMESPACE}]
        for space, kind, verbs in ((self.space, "Role", ["*"]), (anywhere, "ClusterRole", ["get", "patch", "delete"])):
            space.put(kind, name, rules=[rule | {"verbs": verbs}])
            space.put(f"{kind}Binding", name, subjects=subjects, roleRef={"kind": kind, "name": name})
        for manifest in yaml.safe_load_all((ROOT / "gitops/argocd/rbac.yaml").read_text()):
            anywhere.apply(manifest)
        kubeconfig = yaml.safe_load(Path(self.cluster.kubeconfig).read_text())
        kubeconfig["users"][0]["user"] = {"token": self.space.token_of(name)}
        self._kubeconfig.write_text(json.dumps(kubeconfig))


def _define(anywhere, kind):
    """A CRD that takes any object. Like Argo CD's own, it keeps whatever is in `valuesObject`."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    plural = f"{kind.lower()}s"
    spec = {
        "group": "argoproj.io",
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": plural},
        "versions": [{"name": "v1alpha1", "served": True, "storage": True, "schema": schema}],
    }
    anywhere.put("CustomResourceDefinition", name := f"{plural}.argoproj.io", spec)
    until(lambda: condition(anywhere.get("CustomResourceDefinition", name), "Established").get("status") == "True")


class Application:
    def __init__(self, argocd, manifest):
        self.argocd = argocd
        self.manifest = manifest
        self.name = manifest["metadata"]["name"]

    def get(self):
        return self.argocd.space.get("Application", self.name)

    @property
    def status(self):
        return self.get().get("status", {})

    def apply(self, *options):
        self.argocd.cluster.command("kubectl", "apply", *options, "-f", "-", stdin=json.dumps(self.manifest))

    def refresh(self):
        """Has Argo CD compare Git with the cluster now. Returns the status that it then has."""
        self.argocd.space.patch("Application", self.name, {"metadata": {"annotations": {REFRESH: "normal"}}})
        until(lambda: REFRESH not in self.get()["metadata"].get("annotations", {}), "Argo CD to refresh")
        return self.status

    def await_synced(self, health="Healthy"):
        """To the newest commit and the current spec."""

        def settled():
            application = self.get()
            status = application["status"]
            operation = status.get("operationState", {})
            assert "operation" in application or operation.get("phase") not in ("Failed", "Error"), operation["message"]
            state = (status["sync"]["status"], status["health"].get("status"))
            return "operation" not in application and state == ("Synced", health) and status

        self.refresh()
        return until(settled, f"the Application to be Synced and {health}", seconds=480)

    def resources(self):
        """What Argo CD counts as the Application's own."""
        return {(each["kind"], each["name"]) for each in self.status["resources"]}

    def tree(self):
        """What the UI shows: those, and their children."""
        nodes = self.argocd.ask("GET", f"applications/{self.name}/resource-tree")["nodes"]
        return {(each["kind"], each["name"]): each.get("health", {}).get("status") for each in nodes}

    def offers(self, space, kind, name):
        """The actions that are enabled, with the values that each asks for."""
        actions = self.argocd.ask("GET", f"applications/{self.name}/resource/actions", **_target(space, kind, name))
        enabled = (each for each in actions["actions"] if not each.get("disabled"))
        return {each["name"]: [value["name"] for value in each.get("params", ())] for each in enabled}

    def act(self, space, kind, name, action, **values):
        parameters = [{"name": key, "value": value} for key, value in values.items()]
        request = _target(space, kind, name) | {"action": action, "resourceActionParameters": parameters}
        self.argocd.ask("POST", f"applications/{self.name}/resource/actions/v2", request | {"name": self.name})

    def dump(self):
        """For the report of a scenario that failed."""
        status = self.status
        troubled = [
            each
            for each in status.get("resources", ())
            if each.get("status") != "Synced" or each.get("health", {}).get("status", "Healthy") != "Healthy"
        ]
        operation = status.get("operationState", {}).get("message")
        return yaml.safe_dump({"conditions": status.get("conditions"), "operation": operation, "resources": troubled})


def _target(space, kind, name):
    group, _, version = api_version(kind).rpartition("/")
    return {"namespace": space.name, "group": group, "version": version, "kind": kind, "resourceName": name}
