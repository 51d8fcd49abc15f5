"""Holds each process to the verbs and resources of its role on a real cluster, so that no rare path lacks one."""

import re

import yaml

from onset.rules.manifests.access import reporter_objects
from tests.simulation.apiserver import PATH
from tools.files import ROOT

_HELPERS = (ROOT / "helm/onset/templates/_helpers.tpl").read_text()
_VERBS = {"GET": "get", "POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}


def _rights_in(rules):
    """Each verb and resource, with the name that it is limited to, or None."""
    return {
        (verb, resource, name)
        for rule in rules
        for verb in rule["verbs"]
        for resource in rule["resources"]
        for name in rule.get("resourceNames", [None])
    }


def _operators_rules():
    (block,) = re.findall(r'define "onset.rules" -}}(.*?){{- end', _HELPERS, re.DOTALL)
    return yaml.safe_load(block)["rules"]


def _reporters_rules():
    """With any Report counted as its own, because a simulated sensor doesn't wait for its Role as a pod does."""
    _, (_, role), _ = reporter_objects({"name": "any", "namespace": "any"}, ["any"])
    return [rule | {"resourceNames": [None]} for rule in role["rules"]]


OPERATOR = _rights_in(_operators_rules())
REPORTER = _rights_in(_reporters_rules())


class Authorized:
    """A link on which a request outside the rights fails the test. A 403 would only be tried again."""

    def __init__(self, link, rights):
        self._link = link
        self._rights = rights

    def send(self, request):
        self._check(request)
        return self._link.send(request)

    def stream(self, request):
        self._check(request)
        return self._link.stream(request)

    def _check(self, request):
        _, plural, name, status = PATH.fullmatch(request.path).groups()
        resource = plural + (status or "")
        for verb in _verbs_of(request, name):
            assert self._rights & {(verb, resource, None), (verb, resource, name)}, f"its role can't {verb} {resource}"


def _verbs_of(request, name):
    if request.method == "GET" and name is None:
        return ["watch" if "watch" in request.query else "list"]
    if "force" in request.query:  # An apply creates the object if it is missing.
        return ["patch", "create"]
    return [_VERBS[request.method]]
