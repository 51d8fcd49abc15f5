"""Which Pipelines each PipelineTrigger of a namespace follows, and which triggers would close a cycle."""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from onset.api.kinds import PipelineTrigger
from onset.api.pipelinetrigger import PipelineTriggerSpec, Requirement, Selector
from onset.api.reasons import Reason

Edges = dict[str, set[str]]


@dataclass
class Graph:
    follows: dict[str, dict[str, set[str]]] = field(default_factory=dict)
    """For each trigger, the outcomes that it accepts from each upstream Pipeline."""
    followers: dict[str, list[str]] = field(default_factory=dict)
    """For each Pipeline, the triggers that follow it."""
    cycles: dict[str, list[str]] = field(default_factory=dict)
    """For each refused trigger, the Pipelines in its cycle. The first is repeated at the end."""
    has_selectors: bool = False


def by_seniority(triggers: Iterable[PipelineTrigger]) -> dict[str, PipelineTriggerSpec]:
    """Working triggers come first, so a cycle stalls the trigger whose creation or edit closed it."""

    def rank(trigger: PipelineTrigger) -> tuple[object, ...]:
        return not is_established(trigger), trigger.created, trigger.name

    return {trigger.name: trigger.spec for trigger in sorted(triggers, key=rank) if trigger.readable}


def is_established(trigger: PipelineTrigger) -> bool:
    return trigger.status.observed_generation == trigger.generation and trigger.status.ready_reason != Reason.CYCLE


def takes_runs(trigger: PipelineTrigger) -> bool:
    """A trigger that has lost its Ledger has to start again, so it takes no Runs.

    During a rename, the old trigger takes them.
    """
    return not trigger.deleted and trigger.status.ready_reason not in (Reason.LEDGER_LOST, Reason.RENAMING)


def graph_of(triggers: Mapping[str, PipelineTriggerSpec], pipelines: Mapping[str, Mapping[str, str]]) -> Graph:
    """`triggers` are in order of seniority, and `pipelines` gives each Pipeline's labels."""
    graph = Graph()
    edges: Edges = {}
    for name, spec in triggers.items():
        named = [upstream.pipeline for upstream in spec.upstreams if upstream.pipeline]
        routes = _routes_from(spec.pipeline, edges)
        if closing := next((upstream for upstream in named if upstream in routes), None):
            graph.cycles[name] = [closing, *_path_to(closing, routes)]
        else:
            _link(edges, named, spec.pipeline)

    selected = {
        name: [(upstream, _select(upstream.selector, pipelines)) for upstream in spec.upstreams if upstream.selector]
        for name, spec in triggers.items()
    }
    graph.has_selectors = any(selected.values())
    for name, choices in selected.items():
        _link(edges, (pipeline for _, chosen in choices for pipeline in chosen), triggers[name].pipeline)

    for name, spec in triggers.items():
        follows = graph.follows[name] = {}
        for upstream in spec.upstreams:
            if upstream.pipeline:
                follows.setdefault(upstream.pipeline, set()).update(upstream.outcomes)
        downstream = _routes_from(spec.pipeline, edges) if selected[name] else {}
        for upstream, chosen in selected[name]:
            for pipeline in chosen:
                if pipeline not in downstream:
                    follows.setdefault(pipeline, set()).update(upstream.outcomes)
        for pipeline in follows:
            graph.followers.setdefault(pipeline, []).append(name)
    return graph


def _link(edges: Edges, upstreams: Iterable[str], downstream: str) -> None:
    for upstream in upstreams:
        edges.setdefault(upstream, set()).add(downstream)


def _routes_from(start: str, edges: Edges) -> dict[str, str | None]:
    """Each Pipeline that `start` leads to, itself included, with the one before it on a shortest path."""
    routes: dict[str, str | None] = {start: None}
    frontier = deque([start])
    while frontier:
        here = frontier.popleft()
        for there in sorted(edges.get(here, ())):
            if there not in routes:
                routes[there] = here
                frontier.append(there)
    return routes


def _path_to(end: str, routes: Mapping[str, str | None]) -> Sequence[str]:
    path = [end]
    while (before := routes[path[-1]]) is not None:
        path.append(before)
    return path[::-1]


def _select(selector: Selector, pipelines: Mapping[str, Mapping[str, str]]) -> list[str]:
    return [
        name
        for name, labels in pipelines.items()
        if selector.match_labels.items() <= labels.items()
        and all(_meets(requirement, labels) for requirement in selector.match_expressions)
    ]


def _meets(requirement: Requirement, labels: Mapping[str, str]) -> bool:
    if requirement.operator in ("Exists", "DoesNotExist"):
        return (requirement.key in labels) == (requirement.operator == "Exists")
    return (labels.get(requirement.key) in requirement.values) == (requirement.operator == "In")
