"""Fits the usual advice to the namespace as it is, so that no command in it must fail or repeats work."""

from collections.abc import Sequence

from onset.api import kinds, labels
from onset.api.kinds import PipelineTrigger, Run
from onset.api.pipeline import ConcurrencyPolicy
from onset.api.resource import AnyResource
from onset.api.trigger import Match
from onset.explain import reruns
from onset.explain.advice import usual_advice, with_commands
from onset.explain.references import reference_to
from onset.explain.snapshot import Snapshot
from onset.explain.target import Target
from onset.rules.runs.admission import pipeline_blocker
from onset.rules.runs.properties import is_from_onset

_NEEDS_A_POD = ("`onset logs", "`kubectl describe pods")
_RUNS_IN_A_COMMAND = 20


def next_step(resource: AnyResource, reason: str, message: str, seen: Snapshot, target: Target) -> str:
    usual = usual_advice(resource.kind.name, reason, message)
    sentences, remedy = usual.split(". "), None
    is_run = resource.kind is kinds.RUN and resource.readable
    has_no_pods = is_run and resource.status.finished and not seen.may_have_pods(resource)
    if has_no_pods and any(command in usual for command in _NEEDS_A_POD):
        sentences = ["Its pods are gone, and so are their logs", *_without(sentences, *_NEEDS_A_POD)]
    if is_run and ("`onset rerun" in usual or reruns.is_for_a_lost_version(resource)):
        if remedy := reruns.instead_of_a_rerun(resource, seen, target):
            sentences = _without(sentences, "`onset rerun")
        elif missing := reruns.values_to_give(resource, seen):
            options = "".join(f" -p {name}=VALUE" for name in missing)
            sentences = [text.replace("rerun {name}`", f"rerun {{name}}{options}`") for text in sentences]
    if resource.kind is kinds.PIPELINE_TRIGGER and not _has_upstream_runs(resource, seen):
        sentences = _without(sentences, "`onset run")
    kept = with_commands(". ".join(sentences), _names(resource, seen), target) if sentences else ""
    text = f"{kept} {remedy or ''}".strip()
    if resource.readable and ("onset run " in text or "onset rerun " in text):
        pipeline = seen.home_of(resource) if is_run else getattr(resource.spec, "pipeline", resource.name)
        return text + _first(pipeline, seen, besides=resource)
    return text


def about_open_failures(runs: Sequence[Run], seen: Snapshot, target: Target) -> str:
    """`runs` would all be rerun in one Pipeline. The commands leave its other open failures alone."""
    pipeline = seen.home_of(runs[0])
    is_all = len(runs) == len(seen.open_failures_of(pipeline))

    def command(verb: str, chosen: Sequence[Run]) -> str:
        words = ["--failed", pipeline] if is_all else [run.name for run in chosen[:_RUNS_IN_A_COMMAND]]
        return f"`{target.onset(verb, *words)}`"

    members = set(runs)
    if not (idle := [run for run in reruns.still_failed(seen, pipeline) if run in members]):
        return "Other Runs are doing that work now."
    dismiss = f"To dismiss them: {command('dismiss', runs)}."
    if able := [run for run in idle if not reruns.instead_of_a_rerun(run, seen, target)]:
        return f"To run them again: {command('rerun', able)}.{_first(pipeline, seen)} {dismiss}"
    return f"A rerun would fail; see `{target.onset('why', reference_to(idle[0]))}`. {dismiss}"


def _without(sentences: Sequence[str], *commands: str) -> list[str]:
    return [sentence for sentence in sentences if not any(command in sentence for command in commands)]


def _first(name: str, seen: Snapshot, besides: AnyResource | None = None) -> str:
    """What must happen before a new Run of this Pipeline can work. It is empty, or begins with a space."""
    if (pipeline := seen.of(kinds.PIPELINE).get(name)) is None:
        return f" Apply Pipeline {name} first."
    if pipeline_blocker(name, pipeline):
        return f" Fix Pipeline {name} first."
    active = [run for run in seen.unfinished_runs_of(name) if run.status.job and run is not besides]
    effects = {ConcurrencyPolicy.SKIP: "be skipped", ConcurrencyPolicy.REPLACE: "stop it"}
    if len(active) >= pipeline.spec.max_active and (effect := effects.get(pipeline.spec.concurrency_policy)):
        return f" Wait until Run {active[0].name} has ended first, or the new Run will {effect}."
    return ""


def _has_upstream_runs(trigger: PipelineTrigger, seen: Snapshot) -> bool:
    follows = seen.graph.follows(trigger.name)
    ended = [any(run.status.phase in outcomes for run in seen.runs_of(name)) for name, outcomes in follows.items()]
    return any(ended) and (trigger.spec.match is Match.ANY or all(ended))


def _names(resource: AnyResource, seen: Snapshot) -> dict[str, str]:
    spec = resource.spec if resource.readable else None
    connection = resource.name if resource.kind is kinds.CONNECTION else _failing_connection(resource)
    usable = seen.usable_connections.get(connection)
    follows_its_trigger = resource.kind is kinds.RUN and spec and (resource.status.finished or is_from_onset(resource))
    declared = spec.parameters if spec and resource.kind is kinds.PIPELINE else ()
    joins_files = spec and resource.kind is kinds.FILE_TRIGGER and spec.match is Match.ALL
    return {
        "name": resource.name,
        "ref": reference_to(resource),
        "qualified": f"{resource.kind.plural}.{labels.GROUP}/{resource.name}",
        "pipeline": seen.home_of(resource) if follows_its_trigger else getattr(spec, "pipeline", "PIPELINE"),
        "connection": connection,
        "secret": f"Secret {usable.secret_name}" if usable and usable.secret_name else "the Connection's Secret",
        "required": "".join(f" -p {parameter.name}=VALUE" for parameter in declared if parameter.default is None),
        "files": " --file PATH" * (len(resource.spec.sources) if joins_files else 1),
    }


def _failing_connection(resource: AnyResource) -> str:
    if resource.kind is not kinds.FILE_TRIGGER or not resource.readable:
        return "CONNECTION"
    failing = {source.name for source in resource.status.sources or () if source.error or source.matched is None}
    return str(min(resource.spec.sources, key=lambda source: source.name not in failing).connection)
