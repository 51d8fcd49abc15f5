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
        model = getattr(client, type_name)
        types = {model.attribute_map[name]: field_type for name, field_type in model.openapi_types.items()}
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
