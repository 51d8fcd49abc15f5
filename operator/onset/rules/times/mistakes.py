"""Collects mistakes instead of stopping at the first, so that one pass reports them all."""

from collections.abc import Callable
from typing import TypeVar

from onset.api.problems import FieldError, Invalid

Typed = TypeVar("Typed")
Read = TypeVar("Read")


class Mistakes:
    def __init__(self) -> None:
        self._problems: list[FieldError] = []

    def __len__(self) -> int:
        return len(self._problems)

    def add(self, field: str, message: str, depends_on: tuple[str, ...] = ()) -> None:
        self._problems.append(FieldError(field, message, depends_on))

    def read(self, field: str, reader: Callable[[Typed], Read], value: Typed, *, instead: Read) -> Read:
        """Returns `reader(value)`. If that raises ValueError, records the mistake and returns `instead`."""
        try:
            return reader(value)
        except ValueError as error:
            self.add(field, str(error))
            return instead

    def read_each(self, field: str, reader: Callable[[Typed], Read], values: list[Typed]) -> list[Read]:
        """Returns the items that can be read, and records a mistake for each of the others."""
        items = []
        for index, value in enumerate(values):
            try:
                items.append(reader(value))
            except ValueError as error:
                self.add(f"{field}[{index}]", str(error))
        return items

    def raise_any(self) -> None:
        if self._problems:
            raise Invalid(*self._problems)
