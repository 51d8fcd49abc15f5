"""`onset graph`."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Literal

from onset.api import kinds
from onset.cli.manifests.inputs import read_manifests
from onset.cli.manifests.validation import own_objects
from onset.cli.output import print_data, remark, say
from onset.explain.diagram import Item, as_mermaid, as_tree, diagram_of
from onset.explain.errors import CommandError
from onset.explain.references import TRIGGERS
from onset.explain.target import Target, program
from onset.rules.upstreams.graph import by_seniority

_DRAWN = (kinds.PIPELINE, *TRIGGERS)


def show_graph(target: Target, paths: Sequence[str], style: Literal["tree", "mermaid", "json", "yaml"]) -> None:
    diagram = diagram_of(_from_files(paths) if paths else _from_cluster(target))
    if style == "json" or style == "yaml":
        nodes = [{"id": node, "note": note} for node, note in diagram.nodes.items()]
        print_data({"nodes": nodes, "edges": list(map(asdict, diagram.edges))}, style)
        return
    if not diagram.nodes:
        remark("There are no Pipelines or triggers.")
    for line in as_tree(diagram) if style == "tree" else as_mermaid(diagram):
        say(line)


def _from_files(paths: Sequence[str]) -> list[Item]:
    reading = read_manifests(paths)
    drawn = [checked for checked in own_objects(reading.manifests) if checked.kind in (*_DRAWN, None)]
    errors = [complaint for complaint in reading.complaints if complaint.severity == "error"]
    errors += [checked.manifest.complaint(problem) for checked in drawn for problem in checked.problems]
    if errors:
        summary = f"the files have mistakes. Run `{program()} validate` to list them all. The first is:"
        raise CommandError(summary, str(errors[0]))
    items = (Item(c.kind, c.manifest.name, c.spec, c.manifest.metadata.get("labels") or {}) for c in drawn if c.kind)
    return list({(item.kind, item.name): item for item in items}.values())


def _from_cluster(target: Target) -> list[Item]:
    from onset.cli.connecting import on_cluster

    seen = on_cluster(target, lambda cluster: cluster.snapshot(*_DRAWN))
    followers = seen.of(kinds.PIPELINE_TRIGGER)
    others = (resource for resource in seen if resource.kind is not kinds.PIPELINE_TRIGGER and resource.readable)
    ordered = [*others, *(followers[name] for name in by_seniority(followers.values()))]
    return [Item(resource.kind, resource.name, resource.spec, resource.labels) for resource in ordered]
