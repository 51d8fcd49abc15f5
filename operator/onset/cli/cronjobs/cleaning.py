"""Removes from a CronJob the fields that the API server and deployment tools added."""

from onset.api.base import Json
from onset.cli.manifests.job_fields import with_zero_values
from onset.rules.validation.template import without_nulls

# If these were copied, the tool that manages the CronJob would treat the new objects as its own, and prune them.
_TRACKING = (
    "kubectl.kubernetes.io/last-applied-configuration",
    "kubernetes.io/change-cause",
    "app.kubernetes.io/instance",
    "app.kubernetes.io/managed-by",
    "applyset.kubernetes.io/",
    "argocd.argoproj.io/instance",
    "argocd.argoproj.io/tracking-id",
    "argocd.argoproj.io/installation-id",
    "config.k8s.io/owning-inventory",
    "helm.sh/chart",
    "helm.toolkit.fluxcd.io/",
    "kapp.k14s.io/",
    "kustomize.toolkit.fluxcd.io/name",
    "meta.helm.sh/",
)
_POD_DEFAULTS = {
    "dnsPolicy": "ClusterFirst",
    "schedulerName": "default-scheduler",
    "securityContext": {},
    "terminationGracePeriodSeconds": 30,
}
_CONTAINER_DEFAULTS = {
    "resources": {},
    "terminationMessagePath": "/dev/termination-log",
    "terminationMessagePolicy": "File",
}


def as_stored(cronjob: Json) -> Json:
    """The API server takes null, and "" in these fields, to mean the default. Charts often render both."""
    stored: Json = without_nulls(with_zero_values(cronjob, "V1CronJob"))
    for section, field in (("metadata", "namespace"), ("spec", "concurrencyPolicy")):
        if isinstance(stored.get(section), dict):
            _drop(stored[section], {field: ""})
    return stored


def own_marks(metadata: Json) -> Json:
    """The labels and annotations that a person wrote."""
    groups = {
        group: {key: value for key, value in (metadata.get(group) or {}).items() if not key.startswith(_TRACKING)}
        for group in ("labels", "annotations")
    }
    return {group: marks for group, marks in groups.items() if marks}


def cleaned_template(job_template: Json) -> Json:
    """Returns a cleaned copy. The pod keeps all of its labels, because NetworkPolicies may select on them."""
    template = without_nulls(job_template)
    job = template["spec"]
    pod_template, pod = job["template"], job["template"]["spec"]
    pod_template.get("metadata", {}).pop("creationTimestamp", None)
    _drop(pod_template, {"metadata": {}})
    _drop(pod, _POD_DEFAULTS | {"serviceAccount": pod.get("serviceAccountName")})
    for container in (*pod.get("initContainers", ()), *pod["containers"]):
        _drop(container, _CONTAINER_DEFAULTS)
    marks = own_marks(template.get("metadata", {}))
    return ({"metadata": marks} if marks else {}) | {"spec": job}


def _drop(mapping: Json, defaults: Json) -> None:
    for key, default in defaults.items():
        if mapping.get(key) == default:
            mapping.pop(key, None)
