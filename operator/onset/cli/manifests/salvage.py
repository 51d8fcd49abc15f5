"""Reading on past the mistakes in a spec's shape, so that those in its meaning are found in the same pass."""

import re
from dataclasses import dataclass, field
from typing import Any

from onset.api import kinds
from onset.api.base import Json
from onset.api.problems import FieldError, Invalid, parse
from onset.api.resource import AnyKind
from onset.api.schedule import TIME_FORMS
from onset.cli.manifests.yaml_reader import node_of
from onset.rules.validation.template import without_nulls

_PASSES = 8


@dataclass
class Salvage:
    spec: Any = None
    """The spec without its faulty fields, or None if it can't do without them."""
    problems: list[FieldError] = field(default_factory=list)
    replaced: set[str] = field(default_factory=set)
    """The fields that were taken out or made up."""

    def is_intact(self, *fields: str) -> bool:
        return self.spec is not None and not any(_within(each, one) for each in self.replaced for one in fields)

    def is_echo(self, problem: FieldError) -> bool:
        """Whether it may be only the consequence of a field that was replaced."""
        words = set(re.findall(r"\w+", problem.message))
        return any(_within(problem.field, each) or each.rpartition(".")[2] in words for each in self.replaced)


def salvage(kind: AnyKind, given: Json) -> Salvage:
    result, spec = Salvage(), given
    for _ in range(_PASSES):
        try:
            result.spec = parse(kind.spec, spec, "spec")
            break
        except Invalid as error:
            result.problems += [each for each in error.problems if not result.is_echo(each)]
            spec = without_nulls(spec)
            result.replaced |= _cut_out(spec, error.problems) or _fill_in(kind, spec)
    result.problems = list(dict.fromkeys(result.problems))
    return result


def _within(path: str, ancestor: str) -> bool:
    return path == ancestor or path.startswith((f"{ancestor}.", f"{ancestor}["))


def _cut_out(spec: Json, problems: tuple[FieldError, ...]) -> set[str]:
    root, removed = node_of(spec), set()
    for problem in problems:
        steps = root.descend(problem.field.removeprefix("spec"))
        # A faulty item takes its whole list along, or the others would be reported under the wrong index.
        while steps and steps[-1][0].startswith("["):
            steps.pop()
        if steps:
            removed.add("spec" + "".join(step for step, _ in steps))
            _container(spec, [step for step, _ in steps[:-1]]).pop(steps[-1][0][1:], None)
    return removed


def _container(value: Any, steps: list[str]) -> Json:
    for step in steps:
        value = value.get(step[1:], {}) if isinstance(value, dict) else value[int(step[1:-1])]
    container: Json = value
    return container


def _fill_in(kind: AnyKind, spec: Json) -> set[str]:
    stand_ins: Json = {"pipeline": "unknown"} if "pipeline" in kind.spec.model_fields else {}
    if kind is kinds.PIPELINE:
        stand_ins["jobTemplate"] = {}
    if kind is kinds.SCHEDULE and not spec.keys() & set(TIME_FORMS):
        stand_ins["cron"] = "* * * * *"
    absent = {key: value for key, value in stand_ins.items() if key not in spec}
    spec.update(absent)
    return {f"spec.{key}" for key in absent}
