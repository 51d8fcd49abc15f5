"""Stands in for Argo CD: runs the scripts that the argocd-cm patch holds, in real Lua 5.1."""

import json
import subprocess
from pathlib import Path

import yaml

from tests.servers.process import program
from tools.files import ROOT

SETTINGS = yaml.safe_load((ROOT / "gitops/argocd/argocd-cm.yaml").read_text())["data"]


class ScriptError(Exception):
    pass


def health(resource):
    return _run(_setting("health", resource), obj=resource)


def offers(resource, *, can_ask=True):
    """The actions that are enabled, with the values that each asks for. Before 3.1, Argo CD can't ask."""
    actions = yaml.safe_load(_setting("actions", resource))
    found = _run(actions["discovery.lua"], obj=resource, actionParams={} if can_ask else None)
    assert found.keys() == {each["name"] for each in actions["definitions"]}
    return {
        name: [each["name"] for each in action.get("params", ())]
        for name, action in found.items()
        if not action["disabled"]
    }


def created_by(action, resource, values=None):
    (impact,) = _act(action, resource, values)
    assert impact["operation"] == "create"
    return impact["resource"]


def patch_of(action, resource):
    """The merge patch that Argo CD would send."""
    return _difference(resource, _with_empty_objects(_act(action, resource, None), resource))


def _setting(type, resource):
    return SETTINGS[f"resource.customizations.{type}.onset.dev_{resource['kind']}"]


def _act(action, resource, values):
    definitions = yaml.safe_load(_setting("actions", resource))["definitions"]
    (script,) = (each["action.lua"] for each in definitions if each["name"] == action)
    return _run(script, obj=resource, actionParams=values)


def _run(script, **variables):
    command = [program("lua5.1"), Path(__file__).with_suffix(".lua")]
    done = subprocess.run(command, input=f"return {_lua(script)}, {_lua(variables)}", capture_output=True, text=True)
    if done.returncode:
        raise ScriptError(done.stderr)
    return json.loads(done.stdout)


def _lua(value):
    if isinstance(value, dict):
        return "{" + ",".join(f"[{_lua(key)}]={_lua(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "{" + ",".join(map(_lua, value)) + "}"
    if isinstance(value, str):
        return '"' + "".join(f"\\{byte:03}" for byte in value.encode()) + '"'
    return "nil" if value is None else json.dumps(value)


def _with_empty_objects(new, old):
    """Where the original had an object, Argo CD turns an empty list back into one."""
    if isinstance(old, dict) and (new == [] or isinstance(new, dict)):
        return {key: _with_empty_objects(item, old.get(key)) for key, item in dict(new).items()}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(_with_empty_objects, new, old))
    return new


def _difference(old, new):
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return {key: _difference(old.get(key), new.get(key)) for key in old | new if old.get(key) != new.get(key)}
