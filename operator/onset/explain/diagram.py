"""Triggers and Pipelines as a graph, and two ways to draw it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from onset.api import kinds
from onset.api.problems import Invalid
from onset.api.resource import AnyKind
from onset.api.trigger import Match
from onset.rules.files.entry import without_query
from onset.rules.times import timetable_of
from onset.rules.upstreams.graph import graph_of
from onset.text import listed


@dataclass(frozen=True)
class Item:
    """An object, from the cluster or from a file."""

    kind: AnyKind
    name: str
    spec: Any
    labels: Mapping[str, str]


@dataclass(frozen=True)
class Edge:
    source: str
    target: str
    label: str = ""


@dataclass
class Diagram:
    nodes: dict[str, str] = field(default_factory=dict)
    """The note for each node, keyed by kind/name."""
    edges: list[Edge] = field(default_factory=list)


def diagram_of(items: list[Item]) -> Diagram:
    """The PipelineTriggers in `items` must be in `by_seniority` order, which decides who closes a cycle."""
    followers = {item.name: item.spec for item in items if item.kind is kinds.PIPELINE_TRIGGER}
    graph = graph_of(followers, {item.name: item.labels for item in items if item.kind is kinds.PIPELINE})
    diagram = Diagram()
    for item in items:
        node = f"{item.kind.name.lower()}/{item.name}"
        notes = [_note(item)]
        if item.spec.suspend:
            notes.append("suspended")
        if item.kind is kinds.PIPELINE_TRIGGER and graph.cycle(item.name):
            notes.append("stalled: closes a cycle")
        diagram.nodes[node] = "; ".join(filter(None, notes))
        if item.kind is kinds.PIPELINE:
            continue
        diagram.edges.append(Edge(node, f"pipeline/{item.spec.pipeline}"))
        if item.spec.overdue and item.spec.overdue.pipeline:
            diagram.edges.append(Edge(node, f"pipeline/{item.spec.overdue.pipeline}", "if overdue"))
        for upstream, outcomes in graph.follows(item.name).items() if item.kind is kinds.PIPELINE_TRIGGER else ():
            diagram.edges.append(Edge(f"pipeline/{upstream}", node, f"if {listed(sorted(outcomes), 'or')}"))
    for edge in diagram.edges:
        for end in (edge.source, edge.target):
            diagram.nodes.setdefault(end, "not found")
    return diagram


def _note(item: Item) -> str:
    spec = item.spec
    if item.kind is kinds.SCHEDULE:
        try:
            return timetable_of(spec).description
        except Invalid:
            return "invalid"
    if item.kind is kinds.FILE_TRIGGER:
        paths = (f"{source.connection}:{_without_token(source.path)}" for source in spec.sources)
        return listed(paths, "and" if spec.match is Match.ALL else "or", most=4)
    if item.kind is kinds.PIPELINE_TRIGGER and spec.match is Match.ALL:
        return f"needs {listed(upstream.pipeline or 'a selector' for upstream in spec.upstreams)}"
    return ""


def _without_token(path: str) -> str:
    """Drops a URL's query, which may hold a secret, because diagrams get shared. A ? with no = after it is a glob."""
    return without_query(path) if "=" in path.partition("?")[2] else path


def as_tree(diagram: Diagram) -> Iterator[str]:
    leaving: dict[str, list[Edge]] = {}
    for edge in diagram.edges:
        leaving.setdefault(edge.source, []).append(edge)
    reached, drawn = {edge.target for edge in diagram.edges}, set()
    # Start with the nodes that have no incoming edge. Any node left after those is in or behind a cycle.
    for root in sorted(diagram.nodes, key=lambda node: node in reached):
        pending = [] if root in drawn else [(Edge("", root), "", "")]
        while pending:
            edge, branch, indent = pending.pop()
            node = edge.target
            note = "see above" if node in drawn else diagram.nodes[node]
            yield branch + (f"{edge.label}: " if edge.label else "") + node + (f" ({note})" if note else "")
            onward = [] if node in drawn else leaving.get(node, [])
            drawn.add(node)
            for position, child in enumerate(reversed(onward)):
                pending.append(
                    (child, indent + ("├─ " if position else "└─ "), indent + ("│  " if position else "   "))
                )


def as_mermaid(diagram: Diagram) -> Iterator[str]:
    ids = {node: f"n{number}" for number, node in enumerate(diagram.nodes)}
    yield "flowchart LR"
    for node, note in diagram.nodes.items():
        text = "<br>".join(map(_escaped, filter(None, (node, note))))
        yield f'  {ids[node]}["{text}"]' if node.startswith("pipeline/") else f'  {ids[node]}(["{text}"])'
    for edge in diagram.edges:
        yield f"  {ids[edge.source]} -->{f'|{edge.label}|' if edge.label else ''} {ids[edge.target]}"


def _escaped(text: str) -> str:
    return "".join(c if c.isalnum() or c in " /-.,:;()" else f"#{ord(c)};" for c in text)
