"""A long list of models, kept compressed in memory. It takes about a twentieth of the room of the objects."""

import zlib
from array import array
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cache
from typing import Annotated, Any, TypeVar, get_args, overload

from pydantic import GetPydanticSchema, TypeAdapter, WrapSerializer

from onset.api.base import Model

M = TypeVar("M", bound=Model)


class Packed(Sequence[M]):
    """Its length, its first item and its keys cost nothing. Everything else unpacks the whole list."""

    __slots__ = ("_compressed", "_first", "keys")

    def __init__(self, items: Sequence[M], key: Callable[[M], Hashable]) -> None:
        self._first = items[0]
        self._compressed = zlib.compress(self._adapter.dump_json(list(items), by_alias=True, exclude_none=True), 1)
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
        return self._adapter.validate_json(zlib.decompress(self._compressed))

    @property
    def _adapter(self) -> TypeAdapter[list[M]]:
        return _list_of(type(self._first))


@cache
def _list_of(model: type[Any]) -> TypeAdapter[list[Any]]:
    return TypeAdapter(list[model])  # type: ignore[valid-type]


Packable = Annotated[
    Sequence[M],
    GetPydanticSchema(lambda given, handler: handler.generate_schema(list[get_args(given)[0]])),  # type: ignore[misc]
    WrapSerializer(lambda items, handler: handler(list(items))),
]
"""A field that is read and written as a list, and that may hold a Packed one in between."""
