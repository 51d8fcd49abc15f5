"""Objects as users name them: `load`, `pipeline/load`, `pipelines.onset.dev/load` or `pipe load`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from onset.api import kinds, labels
from onset.api.crds import SHORT_NAMES
from onset.api.resource import AnyKind, AnyResource
from onset.explain.errors import CommandError
from onset.text import did_you_mean, listed, quoted

TRIGGERS = tuple(kinds.TRIGGERS.values())

# A set of one character, as in report[1].csv, and braces without a choice are far more likely to be part of a name.
_WILDCARD = re.compile(r"[*?]|\[[^/\[\]]{2,}\]|\{[^{}]*(,|\.\.)[^{}]*\}")
_KIND_WORDS = {word: kind for kind in kinds.USER_KINDS for word in (kind.name.lower(), kind.plural, *SHORT_NAMES[kind])}


@dataclass(frozen=True)
class Reference:
    name: str
    kinds: Sequence[AnyKind]
    """The kinds that the name may refer to."""


def reference_to(resource: AnyResource) -> str:
    return f"{resource.kind.name.lower()}/{resource.name}"


def kind_called(word: str) -> AnyKind | None:
    plain = word.lower().removesuffix(f".{labels.GROUP}").removesuffix(f".{kinds.API_VERSION.partition('/')[2]}")
    return _KIND_WORDS.get(plain)


def read_reference(word: str, allowed: Sequence[AnyKind]) -> Reference:
    prefix, slash, name = word.partition("/")
    if not slash:
        return Reference(word, allowed)
    if (kind := kind_called(prefix)) is None:
        raise CommandError(f"{quoted(prefix)} is not one of Onset's kinds{did_you_mean(prefix, _KIND_WORDS)}")
    if kind not in allowed:
        raise CommandError(f"{quoted(word)} is a {kind.name}, but this command takes a {kind_names(allowed)}")
    return Reference(name, [kind])


def read_references(words: Sequence[str], allowed: Sequence[AnyKind]) -> list[Reference]:
    if len(words) > 1 and kind_called(words[0]) and not any("/" in word for word in words):
        words = [f"{words[0]}/{name}" for name in words[1:]]
    return [read_reference(word, allowed) for word in dict.fromkeys(words)]


def kind_names(some: Sequence[AnyKind]) -> str:
    return listed((kind.name for kind in some), "or")


def looks_like_a_glob(path: str) -> bool:
    return _WILDCARD.search(path) is not None
