"""What all models share: camelCase names on the wire, and rules that hold both here and in the API server."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, model_validator
from pydantic.alias_generators import to_camel

Json = dict[str, Any]


class Model(BaseModel):
    """What Onset or Kubernetes writes. Unknown fields are ignored."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        frozen=True,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    def to_json(self) -> Json:
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)

    def but(self, **changes: Any) -> Self:
        """A copy with these fields changed."""
        if unknown := changes.keys() - type(self).model_fields.keys():
            raise TypeError(f"{type(self).__name__} has no field {', '.join(sorted(unknown))}")
        return self.model_copy(update=changes)


@dataclass(frozen=True)
class Rule:
    """A CEL rule that only the API server checks."""

    cel: str
    message: str


@dataclass(frozen=True)
class Choice:
    """Fields that exclude one another. Checked by the API server and, for offline use, here."""

    fields: tuple[str, ...]
    required: bool = True

    @property
    def message(self) -> str:
        return f"set {'exactly' if self.required else 'at most'} one of {', '.join(self.fields)}"

    @property
    def cel(self) -> str:
        count = " + ".join(f"(has(self.{field}) ? 1 : 0)" for field in self.fields)
        return f"{count} {'==' if self.required else '<='} 1"


class Spec(Model):
    """What users write. Unknown fields are mistakes."""

    model_config = ConfigDict(extra="forbid")

    rules: ClassVar[tuple[Rule | Choice, ...]] = ()

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, value: Any) -> Any:
        # The API server does the same, so `suspend:` with no value means the default.
        return {key: item for key, item in value.items() if item is not None} if isinstance(value, dict) else value

    @model_validator(mode="after")
    def _check_choices(self) -> Self:
        for rule in self.rules:
            if isinstance(rule, Choice):
                given = [field for field in map(self._wire_name, self.model_fields_set) if field in rule.fields]
                if len(given) > 1:
                    raise ValueError(f"{rule.message}; found {' and '.join(sorted(given))}")
                if rule.required and not given:
                    raise ValueError(rule.message)
        return self

    @classmethod
    def _wire_name(cls, field: str) -> str:
        return cls.model_fields[field].alias or field
