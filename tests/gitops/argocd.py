"""Runs the scripts of the argocd-cm patch with the `argocd` program, which needs no cluster for that.

Each call starts the program, and that takes a second or two where it is emulated.
"""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import yaml

from tests.servers.process import program
from tools.files import ROOT

SETTINGS = yaml.safe_load((ROOT / "gitops/argocd/argocd-cm.yaml").read_text())

_FOR_EACH_ITEM = """
local function health_of(obj)
%s
end
local lines = {}
for index, item in ipairs(obj.spec.resources) do
  local health = health_of(item)
  lines[index] = health.status .. " " .. health.message
end
return { status = "Healthy", message = table.concat(lines, "\\n") }
"""


class ScriptError(Exception):
    pass


def health(resource, settings=SETTINGS):
    """The status and the message."""
    status, message = _ask("health", resource, settings=settings).removesuffix("\n").split("\nMESSAGE: ")
    return status.removeprefix("STATUS: "), message


def health_of_each(resources):
    """Of named resources of one kind. The program judges only one object, so their script runs in a loop inside it."""
    first = next(iter(resources.values()))
    key = f"resource.customizations.health.onset.dev_{first['kind']}"
    settings = SETTINGS | {"data": {key: _FOR_EACH_ITEM % SETTINGS["data"][key]}}
    _, lines = health(first | {"spec": {"resources": list(resources.values())}}, settings)
    return {name: tuple(line.split(" ", 1)) for name, line in zip(resources, lines.splitlines(), strict=True)}


def offers(resource, argocd="argocd"):
    """The actions that are enabled."""
    _, *rows = map(str.split, _ask("list-actions", resource, argocd=argocd).splitlines())
    return {name for name, disabled in rows if disabled == "false"}


def created_by(action, resource, values=None, argocd="argocd"):
    parameters = (f"--param={name}={value}" for name, value in (values or {}).items())
    return _result(_ask("run-action", resource, action, *parameters, argocd=argocd))


def patch_of(action, resource):
    """The merge patch that Argo CD would send."""
    return _difference(resource, _result(_ask("run-action", resource, action)))


def _ask(question, resource, *arguments, settings=SETTINGS, argocd="argocd"):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "resource").write_text(json.dumps(resource))
        Path(folder, "settings").write_text(json.dumps(settings))
        command = [program(argocd), "admin", "settings", "resource-overrides", question, "resource", *arguments]
        # It shows a changed object by giving the old and the new to a diff program. This one prints the new.
        show_new = """sh -c 'cat "$2"' sh"""
        environment = {
            "PATH": os.environ["PATH"],
            "HOME": folder,
            "TMPDIR": folder,
            "GOGC": "off",
            "KUBECTL_EXTERNAL_DIFF": show_new,
        }
        done = subprocess.run(
            [*command, "--argocd-cm-path=settings"], cwd=folder, env=environment, capture_output=True, text=True
        )
    if done.returncode:
        raise ScriptError(done.stderr)
    return done.stdout


def _result(output):
    _heading, _, resource = output.partition("\n")
    return yaml.safe_load(resource)


def _difference(old, new):
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return {key: _difference(old.get(key), new.get(key)) for key in old | new if old.get(key) != new.get(key)}
