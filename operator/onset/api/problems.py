"""Mistakes in what a user wrote, each tied to its field."""

import dataclasses
from collections.abc import Sequence
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from onset.api.base import Choice
from onset.text import did_you_mean, quoted

M = TypeVar("M", bound=BaseModel)

# Explaining each takes a moment, and a large spec can have a hundred thousand.
_MOST_MISTAKES = 200


@dataclasses.dataclass(frozen=True)
class FieldError:
    field: str
    message: str
    depends_on: tuple[str, ...] = dataclasses.field(default=(), compare=False)
    """Other fields whose absence could cause this error. `onset validate` hides the error if it had to drop one."""

    def __str__(self) -> str:
        return f"{self.field}: {self.message}"


class Invalid(Exception):
    """A spec has mistakes. Retrying won't help: the user has to edit it."""

    def __init__(self, *problems: FieldError) -> None:
        super().__init__("; ".join(map(str, problems)))
        self.problems = problems


def parse(model: type[M], value: Any, field: str) -> M:
    """Read `value` as it is written on the wire. Raises Invalid with its mistakes, each under `field`."""
    try:
        return model.model_validate(value, by_name=False)
    except ValidationError as error:
        raise Invalid(*(_explain(model, details, field) for details in error.errors()[:_MOST_MISTAKES])) from error


def _explain(model: type[BaseModel], error: ErrorDetails, root: str) -> FieldError:
    steps, value = error["loc"], error["input"]
    field = root + "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps)
    depends_on: tuple[str, ...] = ()
    match error["type"]:
        case "missing":
            message = "is required"
        case "extra_forbidden":
            message = "unknown field" + did_you_mean(str(steps[-1]), _fields_of(_model_at(model, steps[:-1])))
        case "value_error":
            message = str(error["ctx"]["error"])
            depends_on = tuple(f"{field}.{name}" for name in _unmade_choices(_model_at(model, steps), value))
        case "string_type" if isinstance(value, bool | int | float):
            message = f"YAML read this as {str(value).lower()}, but it must be text: put it in quotes"
        case "model_type" | "dict_type":
            message = f"should be a mapping, not {quoted(value)}"
        case "enum" | "literal_error":
            options = error["ctx"]["expected"]
            names = [option.strip("'") for option in options.replace(" or ", ", ").split(", ")]
            message = f"{quoted(value)} is not one of {options}" + did_you_mean(str(value), names)
        case "too_long" | "too_short":
            message = error["msg"].replace(" after validation", "")
        case _:
            message = f"{error['msg'].removeprefix('Input ')}, not {quoted(value)}"
    return FieldError(field, message, depends_on)


def _unmade_choices(model: type[BaseModel], value: Any) -> list[str]:
    """The fields of each required Choice for which `value` sets none."""
    if not isinstance(value, dict):
        return []
    choices = [rule.fields for rule in getattr(model, "rules", ()) if isinstance(rule, Choice) and rule.required]
    return [name for names in choices if all(value.get(name) is None for name in names) for name in names]


def _fields_of(model: type[BaseModel]) -> dict[str, FieldInfo]:
    return {info.alias or name: info for name, info in model.model_fields.items()}


def _model_at(model: type[BaseModel], steps: Sequence[int | str]) -> type[BaseModel]:
    """The innermost model on this path."""
    fields = _fields_of(model)
    for position, step in enumerate(steps):
        if step in fields and (inner := _model_in(fields[str(step)].annotation)):
            return _model_at(inner, steps[position + 1 :])
    return model


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)
