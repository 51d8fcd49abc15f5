"""Waits that can never end, because what they wait for can start only after the trigger's own Pipeline."""

from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from onset.api.pipelinetrigger import PipelineTriggerSpec
from onset.api.trigger import AwaitedUpstream, Binding, Match, OnTimeout, TriggerSpec, WantedValue
from onset.api.upstream import PIPELINE, UpstreamId
from onset.rules.instants import SOME_DAY
from onset.rules.times import render_time, zone_named

ENDLESS_WAIT = "Its waitFor can never end"
"""Starts the status message. A cycle of PipelineTriggers has the same reason, and needs other advice."""

# A wait that depends on more Pipelines than this isn't checked. It still ends with its timeout.
_MOST_PIPELINES = 200
# Each way of rounding this down gives another time.
_UNROUND_TIME = datetime(2027, 1, 21, 12, 30, tzinfo=UTC)

TriggersOf = Callable[[UpstreamId], Sequence[TriggerSpec]]
"""The triggers that start a Pipeline."""
MayRead = Callable[[str, UpstreamId], bool]
"""Whether a namespace may follow an upstream."""


@dataclass(frozen=True)
class Needs:
    """What must succeed before a trigger's Run can start."""

    all_of: tuple[UpstreamId, ...] = ()
    one_of: tuple[UpstreamId, ...] = ()

    def are_in(self, able: Collection[UpstreamId]) -> bool:
        has_one = not self.one_of or any(each in able for each in self.one_of)
        return has_one and all(each in able for each in self.all_of)


def ways_to_start(needs: Collection[Needs]) -> list[Needs]:
    """From the needs of a Pipeline's triggers. Empty if it can start without any other Pipeline."""
    return [] if Needs() in needs else list(needs)


def endless_wait(
    spec: TriggerSpec, namespace: str, triggers_of: TriggersOf, may_read: MayRead
) -> list[UpstreamId] | None:
    """`cycle_of_wait`, for a caller that keeps nothing between calls."""

    def ways_of(pipeline: UpstreamId) -> list[Needs]:
        return ways_to_start([needs_of(each, pipeline.namespace, may_read) for each in triggers_of(pipeline)])

    return cycle_of_wait(spec, namespace, ways_of, may_read)


def cycle_of_wait(
    spec: TriggerSpec, namespace: str, ways_of: Callable[[UpstreamId], list[Needs]], may_read: MayRead
) -> list[UpstreamId] | None:
    """The Pipelines of the cycle, in the order that they would run. The first is repeated at the end.

    A Pipeline that has no trigger, or also has one from outside the cycle, can start. A wait for it can end.
    """
    awaited, own = _awaited(spec, namespace, may_read), UpstreamId(namespace, PIPELINE, spec.pipeline)
    needs: dict[UpstreamId, list[Needs]] = {}
    frontier = list(awaited)
    while frontier and len(needs) < _MOST_PIPELINES:
        if (pipeline := frontier.pop()) not in needs:
            needs[pipeline] = ways_of(pipeline)
            frontier += (each for way in needs[pipeline] for each in (*way.all_of, *way.one_of))
    able = {pipeline for pipeline in (*needs, *frontier) if not needs.get(pipeline)}
    while more := {each for each, ways in needs.items() if each not in able and any(way.are_in(able) for way in ways)}:
        able |= more
    path = _path(awaited, own, {pipeline: ways for pipeline, ways in needs.items() if pipeline not in able})
    return path and [*path, own]


def _path(
    starts: Sequence[UpstreamId], end: UpstreamId, stuck: Mapping[UpstreamId, Sequence[Needs]]
) -> list[UpstreamId] | None:
    """From `end` back to one of `starts`, through Pipelines that are stuck."""
    paths = {start: [start] for start in starts if start in stuck}
    frontier = deque(paths)
    while frontier and end not in paths:
        here = frontier.popleft()
        for there in (each for way in stuck[here] for each in (*way.all_of, *way.one_of)):
            if there in stuck and there not in paths:
                paths[there] = [there, *paths[here]]
                frontier.append(there)
    return paths.get(end)


def needs_of(spec: TriggerSpec, namespace: str, may_read: MayRead) -> Needs:
    awaited = tuple(_awaited(spec, namespace, may_read))
    if not isinstance(spec, PipelineTriggerSpec):
        return Needs(awaited)
    # A Run that times out has failed, so a follower of failures can start.
    # A selector counts as able to start, because a Pipeline can get its labels at any time.
    named = (each.id_from(namespace) for each in spec.upstreams if set(each.outcomes) == {"Succeeded"})
    followed = tuple(each for each in named if each and each.kind == PIPELINE and may_read(namespace, each))
    if spec.match is Match.ALL:
        return Needs(awaited + followed)
    return Needs(awaited, followed if len(followed) == len(spec.upstreams) else ())


def _awaited(spec: TriggerSpec, namespace: str, may_read: MayRead) -> list[UpstreamId]:
    if spec.wait_for is None or spec.wait_for.on_timeout is OnTimeout.RUN:
        return []
    named = (each.id_from(namespace) for each in spec.wait_for.upstreams if not _is_for_other_work(each, spec))
    return [each for each in named if each and each.kind == PIPELINE and may_read(namespace, each)]


def _is_for_other_work(awaited: AwaitedUpstream, spec: TriggerSpec) -> bool:
    """Such as yesterday's Run, or another stage of one Pipeline. Waiting for that is no cycle."""
    own = {binding.name: binding for binding in spec.parameters}

    def differs(wanted: WantedValue) -> bool:
        binding = own.get(wanted.name)
        if wanted.value is not None:
            return binding is not None and binding.value != wanted.value
        if binding and binding.from_ != wanted.from_:
            return True
        return _moved(wanted.offset) < _moved(binding.offset if binding else None) or _rounds_back(wanted, binding)

    return any(map(differs, awaited.where))


def _rounds_back(wanted: WantedValue, own: Binding | None) -> bool:
    """Whether `truncate` gives an earlier time than the Run's own, and the format shows the difference."""

    def rendered(value: WantedValue | Binding | None, format: str | None = None) -> str:
        offset, truncate = (value.offset, value.truncate) if value else (None, None)
        return render_time(_UNROUND_TIME, zone_named("UTC"), offset=offset, truncate=truncate, format=format)

    with suppress(ValueError):
        return rendered(wanted) < rendered(own) and rendered(wanted, wanted.format) != rendered(own, wanted.format)
    return False


def _moved(offset: str | None) -> str:
    with suppress(ValueError):
        return render_time(SOME_DAY, zone_named("UTC"), offset=offset)
    return ""
