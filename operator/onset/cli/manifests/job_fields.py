"""Unknown fields and wrong types in a Job template, found by walking the kubernetes package's models."""

import re
from collections.abc import Iterator
from typing import Any

from kubernetes import client

from onset.api.base import Json
from onset.api.problems import FieldError
from onset.text import did_you_mean, quoted

_LIST = re.compile(r"list\[(.+)\]", re.IGNORECASE)
_MAP = re.compile(r"dict[\[(]str, (.+)[\])]", re.IGNORECASE)
_SCALARS = {"str": (str, "text"), "int": (int, "a whole number"), "bool": (bool, "true or false")}
# The models call these text, but a quantity may be a number.
_QUANTITIES = ("limits", "requests", "overhead", "sizeLimit", "divisor")


def job_template_problems(template: Json) -> Iterator[FieldError]:
    return _problems(template, "V1JobTemplateSpec", "spec.jobTemplate")


def with_zero_values(value: Any, type_name: str) -> Any:
    """Kubernetes reads a null in a list or a map as the zero value of its type, such as "" for an argument."""
    if (of_list := _LIST.fullmatch(type_name)) and isinstance(value, list):
        return [_or_zero(item, of_list[1]) for item in value]
    if not isinstance(value, dict):
        return value
    if of_map := _MAP.fullmatch(type_name):
        return {key: _or_zero(item, of_map[1]) for key, item in value.items()}
    types = _fields_of(type_name) if hasattr(client, type_name) else {}
    # A quantity has no use for "", so its nulls are left to be dropped.
    return {
        key: item if key in _QUANTITIES else with_zero_values(item, types.get(key, "object"))
        for key, item in value.items()
    }


def _or_zero(value: Any, type_name: str) -> Any:
    if value is not None:
        return with_zero_values(value, type_name)
    return _SCALARS[type_name][0]() if type_name in _SCALARS else {}


def _fields_of(type_name: str) -> dict[str, str]:
    model = getattr(client, type_name)
    return {model.attribute_map[name]: field_type for name, field_type in model.openapi_types.items()}


def _problems(value: Any, type_name: str, field: str) -> Iterator[FieldError]:
    if value is None or type_name in ("object", "datetime", "float"):
        return
    if type_name in _SCALARS:
        yield from _scalar_problems(value, type_name, field)
    elif of_list := _LIST.fullmatch(type_name):
        if not isinstance(value, list):
            yield FieldError(field, f"should be a list, not {quoted(value)}")
            return
        for index, item in enumerate(value):
            yield from _problems(item, of_list[1], f"{field}[{index}]")
    elif not isinstance(value, dict):
        yield FieldError(field, f"should be a mapping, not {quoted(value)}")
    elif of_map := _MAP.fullmatch(type_name):
        for key, item in value.items():
            yield from _problems(item, of_map[1], f"{field}.{key}")
    else:
        types = _fields_of(type_name)
        for key, item in value.items():
            if key not in types:
                yield FieldError(f"{field}.{key}", "unknown field" + did_you_mean(key, types))
            elif key not in _QUANTITIES or (types[key] != "str" and not isinstance(item, dict)):
                yield from _problems(item, types[key], f"{field}.{key}")


def _scalar_problems(value: Any, type_name: str, field: str) -> Iterator[FieldError]:
    wanted, words = _SCALARS[type_name]
    if type(value) is wanted:
        return
    if wanted is str and isinstance(value, int | float):
        yield FieldError(field, f"YAML read this as {str(value).lower()}, but it must be text: put it in quotes")
    else:
        yield FieldError(field, f"should be {words}, not {quoted(value)}")
