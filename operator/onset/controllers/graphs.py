"""Who follows whom in each namespace that has a PipelineTrigger."""

from datetime import datetime

from onset.api import kinds
from onset.api.kinds import Ledger
from onset.api.ledger import TriggerLedger
from onset.api.resource import AnyResource
from onset.controllers import index
from onset.controllers.changes import changes_who_follows, differs
from onset.kube.cache import Cache
from onset.kube.queue import Clock
from onset.rules import names
from onset.rules.upstreams.graph import Graph, seniority


class Graphs:
    def __init__(self, cache: Cache, clock: Clock) -> None:
        self._cache = cache
        self._clock = clock
        self._graphs: dict[str, Graph] = {}
        self._edited: dict[str, datetime] = {}
        self._touched: dict[str, set[str]] = {}
        """By namespace, the triggers whose own links have changed."""
        self._orphaned: dict[str, set[str]] = {}
        """By namespace, the names of the deleted triggers that have left a Ledger."""
        cache.listen(self._on_change)
        cache.listen(self._note_orphans)

    def of(self, namespace: str) -> Graph:
        return self._graphs.get(namespace) or Graph()

    def last_edit(self, namespace: str) -> datetime | None:
        """When an edit of a PipelineTrigger was last seen there."""
        return self._edited.get(namespace)

    def ledgers_without_a_trigger(self, namespace: str) -> list[TriggerLedger]:
        ledgers = (ledger for name in self._orphaned.get(namespace, ()) for ledger in self._ledgers(namespace, name))
        return [ledger.spec.trigger for ledger in ledgers if ledger.readable and ledger.spec.trigger]

    def take_affected(self, namespace: str) -> set[str]:
        """The triggers that may follow other Pipelines since the last call, or may have begun or ended a cycle."""
        return self.of(namespace).with_those_upstream(self._touched.pop(namespace, ()))

    def _on_change(self, old: AnyResource | None, new: AnyResource | None) -> None:
        subject = new or old
        assert subject is not None
        namespace, name = subject.namespace, subject.name
        if subject.kind is kinds.PIPELINE and namespace in self._graphs and changes_who_follows(old, new):
            graph, touched = self._graphs[namespace], self._touched.setdefault(namespace, set())
            touched.update(graph.linked_to(name))
            graph.set_pipeline(name, new.labels if new else None)
            touched.update(graph.linked_to(name))
        elif subject.kind is kinds.PIPELINE_TRIGGER:
            # A new leader can't tell how recent the last edit was.
            if new and new.generation > 1 and differs(old, new, "generation"):
                self._edited[namespace] = self._clock()
            graph = self._graph_to_change(namespace)
            if changes_who_follows(old, new):
                self._touched.setdefault(namespace, set()).update({name, *graph.just_upstream_of(name)})
            graph.set_trigger(name, (seniority(new), new.spec) if new and new.readable else None)
            if not graph:
                del self._graphs[namespace]

    def _note_orphans(self, old: AnyResource | None, new: AnyResource | None) -> None:
        for each in filter(None, (old, new)):
            kind, name = names.trigger_of_ledger(each) if each.kind is kinds.LEDGER else (each.kind.name, each.name)
            if kind == kinds.PIPELINE_TRIGGER.name:
                trigger = self._cache.get(kinds.PIPELINE_TRIGGER, each.namespace, name)
                is_orphaned = (trigger is None or trigger.deleted) and self._ledgers(each.namespace, name)
                orphaned = self._orphaned.setdefault(each.namespace, set())
                (orphaned.add if is_orphaned else orphaned.discard)(name)
                if not orphaned:
                    del self._orphaned[each.namespace]

    def _ledgers(self, namespace: str, name: str) -> list[Ledger]:
        return self._cache.find(kinds.LEDGER, namespace, index.of_trigger(kinds.PIPELINE_TRIGGER.name, name))

    def _graph_to_change(self, namespace: str) -> Graph:
        if namespace not in self._graphs:
            graph = self._graphs[namespace] = Graph()
            for pipeline in self._cache.all(kinds.PIPELINE, namespace):
                graph.set_pipeline(pipeline.name, pipeline.labels)
        return self._graphs[namespace]
