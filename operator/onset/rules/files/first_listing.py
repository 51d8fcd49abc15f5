"""How to judge the files that a source sees for the first time because it is new, edited or moved."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from onset.api.report import SourceState
from onset.rules.files.matching import PathMatcher
from onset.rules.files.sensors import PolledSource
from onset.rules.files.sources import matcher_of
from onset.rules.files.table import Table

_UNLISTED_DIRECTORIES = 20
# The copy to a new store may still be running when the source is pointed there.
_TIME_TO_COPY = timedelta(days=1)


@dataclass(frozen=True)
class FirstListingPolicy:
    existing_before: datetime | None
    earlier_matchers: Sequence[PathMatcher] = ()
    """What the trigger saw before. A file that these match was not brought into view by the edit: it has arrived."""
    relatives: Sequence[Table] = ()
    """What the trigger's other and former sources have seen."""
    originals: Sequence[Table] = ()
    """What was seen in a store that the trigger has left. A file with the same content is a copy."""
    only_under: tuple[str, ...] = ("",)
    incomparable: bool = False
    """Versions are now told apart in another way, so a different version says nothing."""


def relatives_of(polled: PolledSource) -> dict[str, SourceState]:
    """The sources whose seen files count in this one's first listing.

    Sources that were added together don't count for each other: each gets its own Run for a file that both match.
    """
    if not polled.is_new_scope:
        return {}
    return {
        name: state
        for name, state in polled.states.items()
        if name != polled.source and state.listed and (polled.state.listed or state.rank < polled.state.rank)
    }


def may_still_report(polled: PolledSource, name: str) -> bool:
    """Whether a listing for that source's earlier scope may be under way, and may find this source's files."""
    config, listed = polled.config.sources.get(name), polled.states[name].listed
    return config is None or listed is None or listed.epoch != config.epoch


def has_moved(polled: PolledSource) -> bool:
    """Whether this is the source's first listing of another store, with the files of a source before it."""
    return polled.is_new_scope and any(_has_left(polled, name) for name in (polled.source, *relatives_of(polled)))


def _has_left(polled: PolledSource, name: str) -> bool:
    # The size of an HTTP resource says too little, and its version already comes from its content.
    scope, listed, config = polled.scope, polled.states.get(name, polled.state).listed, polled.config.sources.get(name)
    if listed is None or scope.literal or listed.scope.is_at(scope):
        return False
    return config is None or not config.scope.is_at(listed.scope)


def expects_copies(state: SourceState, now: datetime) -> bool:
    return state.moved_at is not None and now - state.moved_at < _TIME_TO_COPY


def policy_for(polled: PolledSource, seen: Mapping[str, Table]) -> FirstListingPolicy | None:
    """`seen` has the records of the source itself and of its relatives."""
    state, cutoff = polled.state, polled.config.existing_before
    if not polled.is_new_scope:
        return FirstListingPolicy(cutoff, only_under=tuple(state.unlisted)) if state.unlisted else None
    relatives = relatives_of(polled)
    earlier = [each.listed.scope for each in (state, *relatives.values()) if each.listed]
    return FirstListingPolicy(
        cutoff,
        earlier_matchers=[matcher_of(scope) for scope in earlier if scope.is_at(polled.scope)],
        relatives=[seen[name] for name in relatives],
        originals=[records for name, records in seen.items() if _has_left(polled, name)],
        incomparable=state.listed is not None and state.listed.scope.compare != polled.scope.compare,
    )


def still_unlisted(polled: PolledSource, unreadable: Sequence[str]) -> list[str]:
    """The directories in which the scope's first listing is still to come, after a listing that couldn't read these."""
    directories = sorted({path.removesuffix("/") + "/" for path in unreadable})
    if not polled.is_new_scope:
        before = polled.state.unlisted
        above = [directory for directory in before if directory.startswith(tuple(directories))]
        directories = sorted({*above, *(directory for directory in directories if directory.startswith(tuple(before)))})
    return directories if len(directories) <= _UNLISTED_DIRECTORIES else ["/"]
