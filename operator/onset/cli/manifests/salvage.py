"""Drops the fields of a spec that don't parse, so that one pass can also check the rest of the spec."""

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
    """The spec without its invalid fields, or None if it doesn't parse without them."""
    problems: list[FieldError] = field(default_factory=list)
    replaced: set[str] = field(default_factory=set)
    """The fields that were removed, or filled in with a placeholder."""

    def is_intact(self, *fields: str) -> bool:
        return self.spec is not None and not any(_within(path, name) for path in self.replaced for name in fields)

    def is_echo(self, problem: FieldError) -> bool:
        """Whether the problem may exist only because a field was replaced."""
        return any(
            _within(problem.field, path) or any(_overlap(path, other) for other in problem.depends_on)
            for path in self.replaced
        )


def salvage(kind: AnyKind, given: Json) -> Salvage:
    result, spec = Salvage(), given
    for _ in range(_PASSES):
        try:
            result.spec = parse(kind.spec, spec, "spec")
            break
        except Invalid as error:
            result.problems += [problem for problem in error.problems if not result.is_echo(problem)]
            spec = without_nulls(spec)
            result.replaced |= _cut_out(spec, error.problems) or _fill_in(kind, spec)
    result.problems = list(dict.fromkeys(result.problems))
    return result


def _within(path: str, ancestor: str) -> bool:
    return path == ancestor or path.startswith((f"{ancestor}.", f"{ancestor}["))


def _overlap(path: str, other: str) -> bool:
    return _within(path, other) or _within(other, path)


def _cut_out(spec: Json, problems: tuple[FieldError, ...]) -> set[str]:
    root, removed = node_of(spec), set()
    for problem in problems:
        steps = root.descend(problem.field.removeprefix("spec"))
        # Remove the whole list. Removing one item would change the indexes in the errors about the others.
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
