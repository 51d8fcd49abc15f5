"""Fits the usual advice to the namespace as it is, so that no command in it must fail or repeats work."""

import re
from collections.abc import Sequence

from onset.api import kinds, labels
from onset.api.kinds import Pipeline, PipelineTrigger, Run
from onset.api.pipeline import ConcurrencyPolicy
from onset.api.reasons import Reason
from onset.api.resource import AnyResource
from onset.api.trigger import Match
from onset.explain import lines, reruns, upstreams
from onset.explain.advice import FOR_A_WAIT_WITHOUT_A_TRIGGER, FOR_AN_ENDLESS_WAIT, usual_advice, with_commands
from onset.explain.references import reference_to
from onset.explain.snapshot import Snapshot
from onset.explain.target import Target
from onset.rules.pools.state import pool_of
from onset.rules.runs.admission import pipeline_blocker
from onset.rules.runs.properties import is_from_onset, trigger_of
from onset.rules.waits.cycles import ENDLESS_WAIT
from onset.rules.waits.marking import must_wait
from onset.text import listed

_NEEDS_A_POD = ("`onset logs", "`kubectl describe pods")
_RUNS_IN_A_COMMAND = 20
_RERUN = re.compile(r"rerun \{name\}(?! -p)")
_EFFECTS = {ConcurrencyPolicy.SKIP: "be skipped", ConcurrencyPolicy.REPLACE: "stop it"}


def next_step(resource: AnyResource, reason: str, message: str, seen: Snapshot, target: Target) -> str:
    usual = _for_its_cause(resource, reason, message) or usual_advice(resource.kind.name, reason, message)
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
            sentences = [_RERUN.sub(lambda command: command[0] + options, text) for text in sentences]
        if not remedy and reruns.would_wait_for_its_trigger(resource, seen):
            sentences.append("A rerun waits until {trigger} is applied or fixed, unless you add --no-wait-for")
    if resource.kind is kinds.PIPELINE_TRIGGER and not _has_upstream_runs(resource, seen):
        sentences = _without(sentences, "`onset run")
    kept = with_commands(". ".join(sentences), _names(resource, seen), target) if sentences else ""
    text = f"{kept} {remedy or ''}".strip()
    if resource.readable and ("onset run " in text or "onset rerun " in text):
        pipeline = seen.home_of(resource) if is_run else getattr(resource.spec, "pipeline", resource.name)
        return text + _first(pipeline, seen, besides=resource)
    return text


def _for_its_cause(resource: AnyResource, reason: str, message: str) -> str | None:
    """The advice for a reason that has several causes, if it isn't the usual one."""
    if not resource.readable:
        return None
    if reason == Reason.CYCLE and message.startswith(ENDLESS_WAIT):
        return FOR_AN_ENDLESS_WAIT
    if reason == Reason.UPSTREAM_NOT_FOUND and resource.kind.name in kinds.TRIGGERS:
        return upstreams.advice_for_absent(resource, message)
    if reason == Reason.TRIGGER_NOT_FOUND and resource.kind is kinds.RUN and must_wait(resource):
        # A Run that has yet to be granted its files needs its trigger, whether or not it waits.
        return None if resource.spec.event.files and not resource.status.grants else FOR_A_WAIT_WITHOUT_A_TRIGGER
    return None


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
    if pipeline.status.ready_reason == Reason.POOL_NOT_FOUND:
        return f" Apply Pool {pipeline.spec.pool} first."
    if pipeline.status.ready_reason == Reason.POOL_INVALID:
        return f" Fix Pool {pipeline.spec.pool} first."
    return _about_a_clash(pipeline, seen, besides)


def _about_a_clash(pipeline: Pipeline, seen: Snapshot, besides: AnyResource | None) -> str:
    """With a concurrencyKey, Skip and Replace judge only among the Runs of one key, whatever slots are free."""
    spec = pipeline.spec
    if (effect := _EFFECTS.get(spec.concurrency_policy)) is None:
        return ""
    rivals = [run for run in seen.unfinished_runs_of(pipeline.name) if run.status.job and run is not besides]
    if spec.concurrency_key and besides and besides.kind is kinds.RUN:
        rivals = [run for run in lines.with_same_key(besides, pipeline, seen) if run is not besides]
    elif spec.concurrency_key and rivals:
        return f" If an unfinished Run has the same {listed(spec.concurrency_key)}, the new Run will {effect}."
    if len(rivals) >= (1 if spec.concurrency_key else spec.max_active):
        return f" Wait until Run {rivals[0].name} has ended first, or the new Run will {effect}."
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
    pipeline = seen.home_of(resource) if follows_its_trigger else getattr(spec, "pipeline", "PIPELINE")
    if resource.kind is kinds.PIPELINE:
        pipeline = resource.name
    cause = trigger_of(resource) if resource.kind is kinds.RUN else None
    return {
        "name": resource.name,
        "ref": reference_to(resource),
        "qualified": f"{resource.kind.plural}.{labels.GROUP}/{resource.name}",
        "pipeline": pipeline,
        "pool": pool_of(seen.of(kinds.PIPELINE).get(pipeline)) or "POOL",
        "trigger": f"{cause.kind} {cause.name}" if cause else "its trigger",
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
