"""Which sources are late with the values that `overdue.where` wants."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from onset.api.ledger import TriggerLedger
from onset.api.trigger import TriggerSpec
from onset.rules.triggers.join import Key
from onset.rules.triggers.pages import PageIndex

_KEY_ORIGINS = ("file.groups", "upstream.parameters", "upstream.outputs")


@dataclass(frozen=True)
class WantedSet:
    key: Mapping[int, str | None]
    """By position in `join.key`, the parts of the key that `where` decides."""
    has_run: bool
    """Whether a Run with the wanted values exists, in any phase."""

    def covers(self, key: Key | None) -> bool:
        return key is not None and all(key[position] == text for position, text in self.key.items())


def wanted_key(spec: TriggerSpec, wanted: Mapping[str, str | None]) -> dict[int, str | None]:
    """`where` names parameters, and `parameters` says which of them come from the join key."""
    join = getattr(spec, "join", None)
    by_origin = {binding.from_: wanted[binding.name] for binding in spec.parameters if binding.name in wanted}
    return {
        position: by_origin[f"{origin}.{name}"]
        for position, name in enumerate(join.key if join else ())
        for origin in _KEY_ORIGINS
        if f"{origin}.{name}" in by_origin
    }


def lacking(ledger: TriggerLedger, index: PageIndex, sources: Sequence[str], wanted: WantedSet) -> list[str]:
    """It reads every waiting set, because the status shows only some of them."""
    arrived: dict[Key | None, set[str]] = {}
    begun = set()
    for source, key, is_reused in _arrivals(ledger, index):
        if wanted.covers(key):
            arrived.setdefault(key, set()).add(source)
            if not is_reused:
                begun.add(key)
    if begun:
        return [name for name in sources if any(name not in arrived[key] for key in begun)]
    if wanted.has_run:
        return []
    return [name for name in sources if not any(name in reused for reused in arrived.values())]


def _arrivals(ledger: TriggerLedger, index: PageIndex) -> Iterator[tuple[str, Key | None, bool]]:
    """The source and key of each arrival that has no Run, and whether it is being reused."""
    index.follow(ledger)
    for key, slots in index.sets.items():
        yield from ((slot.source, key, False) for slot in slots)
    for arrival in (*ledger.waiting, *(arrival for dispatch in ledger.outbox for arrival in dispatch.arrivals)):
        yield *index.classify(arrival), bool(arrival.reused)
