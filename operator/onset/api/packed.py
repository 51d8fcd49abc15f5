"""Values that are kept compressed in memory, where they take about a twentieth of the room of their objects."""

import zlib
from array import array
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cache
from types import GenericAlias
from typing import Annotated, Any, Generic, TypeVar, get_args, overload

from pydantic import GetPydanticSchema, TypeAdapter, WrapSerializer

from onset.api.base import Model

M = TypeVar("M", bound=Model)
T = TypeVar("T")


class Compressed(Generic[T]):
    """A model, or plain JSON."""

    __slots__ = ("_bytes", "_type")

    def __init__(self, value: T, shape: Any) -> None:
        self._type = shape
        self._bytes = zlib.compress(_adapter(shape).dump_json(value, by_alias=True, exclude_none=True), 1)

    def unpacked(self) -> T:
        value: T = _adapter(self._type).validate_json(zlib.decompress(self._bytes))
        return value


def unpacked(value: T | Compressed[T]) -> T:
    return value.unpacked() if isinstance(value, Compressed) else value


class Packed(Sequence[M]):
    """A list. Its length, its first item and its keys cost nothing. Everything else unpacks the whole list."""

    __slots__ = ("_compressed", "_first", "keys")

    def __init__(self, items: Sequence[M], key: Callable[[M], Hashable]) -> None:
        self._first = items[0]
        self._compressed = Compressed(list(items), GenericAlias(list, type(self._first)))
        self.keys = array("q", (hash(key(item)) for item in items))
        """The hash of each item's key."""

    def __len__(self) -> int:
        return len(self.keys)

    def __iter__(self) -> Iterator[M]:
        return iter(self._unpacked())

    def __reversed__(self) -> Iterator[M]:
        return reversed(self._unpacked())

    @overload
    def __getitem__(self, index: int) -> M: ...

    @overload
    def __getitem__(self, index: slice) -> list[M]: ...

    def __getitem__(self, index: int | slice) -> M | list[M]:
        return self._first if index == 0 else self._unpacked()[index]

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Sequence) and self._unpacked() == list(other))

    def _unpacked(self) -> list[M]:
        return self._compressed.unpacked()


@cache
def _adapter(shape: Any) -> TypeAdapter[Any]:
    return TypeAdapter(shape)


Packable = Annotated[
    Sequence[M],
    GetPydanticSchema(lambda given, handler: handler.generate_schema(list[get_args(given)[0]])),  # type: ignore[misc]
    WrapSerializer(lambda items, handler: handler(list(items))),
]
"""A field that is read and written as a list, and that may hold a Packed one in between."""

Compressible = Annotated[
    T | Compressed[T],
    GetPydanticSchema(lambda given, handler: handler.generate_schema(get_args(given)[0])),
    WrapSerializer(lambda value, handler: handler(unpacked(value))),
]
"""The same for a field of any type. Read it with `unpacked`."""
