"""Fills the text between `<!-- fields: KIND.spec -->` (or `KIND.status`) and `<!-- /fields -->` in the docs."""

import re
from collections.abc import Iterator

from onset.api import kinds
from onset.api.base import Json
from onset.api.crds import default_text
from onset.api.schema import schema_of
from onset.api.trigger import TriggerSpec, TriggerStatus
from tools.files import ROOT, markdown_table, markdown_text

_OPENING = r"^<!-- fields: (.*?) -->\n"
_BLOCK = re.compile(rf"({_OPENING})(?s:(?!<!-- fields: ).)*?(?=^<!-- /fields -->)", re.MULTILINE)
_COMMON = {"spec": TriggerSpec, "status": TriggerStatus}
_MODELS = {f"Trigger.{part}": model for part, model in _COMMON.items()} | {
    f"{kind.name}.{part}": getattr(kind, part) for kind in kinds.USER_KINDS for part in _COMMON
}
_DURATION_PATTERN = schema_of(kinds.PIPELINE.spec)["properties"]["timeout"]["pattern"]


def generated() -> dict[str, str]:
    pages = {}
    for path in sorted((ROOT / "docs").rglob("*.md")):
        name, text = str(path.relative_to(ROOT)), path.read_text()
        if re.search(_OPENING, text, re.MULTILINE):
            try:
                pages[name] = filled(text)
            except ValueError as error:
                raise SystemExit(f"{name}: {error}") from error
    return pages


def filled(page: str) -> str:
    text, count = _BLOCK.subn(lambda block: block[1] + table(block[2]), page)
    if count != len(re.findall(_OPENING, page, re.MULTILINE)):
        raise ValueError("a table of fields lacks its closing <!-- /fields -->")
    return text


def table(subject: str) -> str:
    if subject not in _MODELS:
        raise ValueError(f"there are no fields for {subject}; choose from {', '.join(_MODELS)}")
    kind, _, part = subject.partition(".")
    schema = schema_of(_MODELS[subject])
    if kind in kinds.TRIGGERS:
        for common in schema_of(_COMMON[part])["properties"]:
            del schema["properties"][common]
    rows = list(_rows(schema))
    if part == "status":  # Nobody has to supply a status, so it has neither required fields nor defaults.
        return markdown_table(("Field", "Type", "Description"), [(path, type, text) for path, type, _, text in rows])
    return markdown_table(("Field", "Type", "Default", "Description"), rows)


def _rows(schema: Json, prefix: str = "") -> Iterator[tuple[str, str, str, str]]:
    for name, field in schema.get("properties", {}).items():
        path = prefix + name
        default = f"`{default_text(field['default'])}`" if "default" in field else ""
        need = "required" if name in schema.get("required", ()) else default
        yield f"`{path}`", _type(field), need, markdown_text(field.get("description", ""))
        yield from _rows(field, f"{path}.")
        yield from _rows(field.get("items", {}), f"{path}[].")
        yield from _rows(field.get("additionalProperties", {}), f"{path}.NAME.")


def _type(field: Json) -> str:
    if "enum" in field:
        return ", ".join(f"`{option}`" for option in field["enum"])
    if "x-kubernetes-int-or-string" in field:
        return "size"
    if "items" in field:
        return f"list of {_plural(field['items'])}"
    if "additionalProperties" in field:
        return f"map of {_plural(field['additionalProperties'])}"
    if field.get("pattern") == _DURATION_PATTERN:
        return "duration"
    return "time" if field.get("format") == "date-time" else field["type"]


def _plural(field: Json) -> str:
    return _type(field) + ("" if "enum" in field else "s")
