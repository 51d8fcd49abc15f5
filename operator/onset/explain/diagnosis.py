"""Follows the chain of objects that one object waits for. It reads only statuses, and does no I/O."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from onset.api import kinds, labels
from onset.api.kinds import Connection, Pipeline, Pool, Run, Trigger
from onset.api.reasons import Reason
from onset.api.resource import AnyKind, AnyResource
from onset.api.run import Phase
from onset.explain import lines, reruns, upstreams
from onset.explain.advice import with_commands
from onset.explain.details import notifications_in_words, run_details, trigger_details
from onset.explain.finding import Finding
from onset.explain.neglect import is_seen
from onset.explain.next_steps import about_open_failures, next_step
from onset.explain.references import reference_to
from onset.explain.snapshot import Snapshot, is_caused_by
from onset.explain.states import state_of
from onset.explain.target import Target
from onset.explain.work import work_states
from onset.rules.pools.state import pool_of
from onset.rules.runs import failures
from onset.rules.runs.order import in_order
from onset.rules.runs.properties import end_of, event_time, is_from_onset
from onset.rules.schedules.reserve import may_be_in_reserve
from onset.text import did_you_mean, listed, plural, relative

_MOST_CAUSES = 4
_DEEPEST = 8
_POOL_FAULTS = (Reason.POOL_NOT_FOUND, Reason.POOL_INVALID)
_POOL_HOLDS = (Reason.POOL_FULL, Reason.POOL_CLOSED, Reason.POOL_SUSPENDED)


def diagnose(resource: AnyResource, seen: Snapshot, now: datetime, target: Target, *, stale: bool = False) -> Finding:
    """`stale` says that the operator isn't keeping the statuses up to date."""
    finding = _Diagnosis(seen, now, target, stale).explain(resource, with_triggers=True)
    if stale:
        finding.details.insert(0, "This status may no longer be true. Fix the operator first, then ask again")
    return finding


def is_outdated(resource: AnyResource) -> bool:
    """Whether it has a status, but one from before its last edit."""
    return state_of(resource)[1] not in ("Unseen", "Reserved") and not is_seen(resource)


class _Diagnosis:
    def __init__(self, seen: Snapshot, now: datetime, target: Target, stale: bool) -> None:
        self._seen = seen
        self._stale = stale
        self._now = now
        self._target = target
        self._explained: set[str] = set()
        self._depth = 0
        self._work = work_states(seen, now)

    def explain(self, resource: AnyResource, *, with_triggers: bool = False) -> Finding:
        self._explained.add(reference_to(resource))
        health, reason, message = state_of(resource)
        finding = Finding(f"{resource.kind.name} {resource.name}", health, reason, message)
        if not resource.readable:
            finding.health, finding.reason, finding.message = "Broken", "InvalidSpec", str(resource.parsed)
        elif is_outdated(resource):
            finding.details.append(
                "This status is from before its last edit. Ask again when the operator has seen that"
            )
        finding.stale = resource.readable and (self._stale or is_outdated(resource))
        if finding.reason != "Unseen":
            finding.advice = next_step(resource, finding.reason, finding.message, self._seen, self._target)
        if not resource.readable:
            return finding
        self._depth += 1
        if resource.kind is kinds.RUN:
            self._follow_run(resource, finding)
        elif resource.kind is kinds.PIPELINE:
            self._follow_pipeline(resource, finding, with_triggers)
        elif resource.kind is kinds.CONNECTION:
            self._follow_connection(resource, finding)
        elif resource.kind is kinds.POOL:
            self._follow_pool(resource, finding)
        else:
            self._follow_trigger(resource, finding)
        self._depth -= 1
        if finding.stale:
            finding.advice = None
        return finding

    def _add(self, finding: Finding, causes: Iterable[AnyResource | None], *, with_triggers: bool = False) -> None:
        """Each object is explained once, where it first comes up."""
        left_out = []
        unexplained = (cause for cause in causes if cause and reference_to(cause) not in self._explained)
        for count, cause in enumerate(unexplained):
            if count < _MOST_CAUSES and self._depth < _DEEPEST:
                finding.causes.append(self.explain(cause, with_triggers=with_triggers))
            else:
                left_out.append(reference_to(cause))
        if left_out:
            finding.details.append(f"Not shown: {listed(left_out, most=5)}")

    def _defer(self, finding: Finding, cause: AnyResource | None) -> None:
        """Explain the cause, and leave the advice to it."""
        self._add(finding, [cause])
        if cause:
            finding.advice = None

    def _follow_trigger(self, trigger: Trigger, finding: Finding) -> None:
        finding.details += trigger_details(trigger, self._seen, self._now)
        if trigger.status.condition("Overdue") and finding.health == "Fine":
            finding.health = "Waiting"
        pipeline = self._seen.of(kinds.PIPELINE).get(trigger.spec.pipeline)
        if finding.reason == Reason.PIPELINE_NOT_FOUND:
            self._suggest(finding, kinds.PIPELINE, [trigger.spec.pipeline])
        elif finding.reason == Reason.PIPELINE_INVALID:
            self._defer(finding, pipeline)
        elif finding.reason == Reason.PARAMETER_MISMATCH and pipeline and pipeline.readable:
            declared = (
                f"{parameter.name} (required)" if parameter.default is None else parameter.name
                for parameter in pipeline.spec.parameters
            )
            finding.details.append(f"Pipeline {pipeline.name} declares {listed(declared, most=20) or 'no parameters'}")
        elif pipeline and (finding.reason == Reason.QUEUE_FULL or state_of(pipeline)[0] != "Fine"):
            self._add(finding, [pipeline])
        self._suggest(
            finding, kinds.PIPELINE, upstreams.local_pipelines(upstreams.named_by(trigger), trigger.namespace)
        )
        if trigger.kind is kinds.FILE_TRIGGER:
            self._follow_sources(trigger, finding)
        elif trigger.kind is kinds.PIPELINE_TRIGGER:
            self._follow_upstreams(trigger, finding)
        runs = [run for run in self._seen.of(kinds.RUN).values() if is_caused_by(run, trigger)]
        self._follow_runs(finding, runs, trigger.status.last_run, trigger.status.last_run_time)
        self._follow_failures(finding, [run for run in self._seen.open_failures if is_caused_by(run, trigger)])

    def _follow_sources(self, trigger: kinds.FileTrigger, finding: Finding) -> None:
        names = list(dict.fromkeys(source.connection for source in trigger.spec.sources))
        self._suggest(finding, kinds.CONNECTION, names)
        reason = {"ConnectionInvalid": "InvalidSpec", "ListingTimedOut": "TimedOut"}.get(finding.reason, finding.reason)
        for connection in filter(None, map(self._seen.of(kinds.CONNECTION).get, names)):
            health, its_reason, _ = state_of(connection)
            # On a trigger, these two reasons are about the trigger, not its Connection.
            if (
                health != "Fine"
                and its_reason == reason
                and finding.reason not in (Reason.INVALID_SPEC, Reason.TIMED_OUT)
            ):
                self._defer(finding, connection)
            elif health != "Fine":
                self._add(finding, [connection])

    def _follow_upstreams(self, trigger: kinds.PipelineTrigger, finding: Finding) -> None:
        if finding.reason in (Reason.WATCHING, Reason.JOINING):
            expected = upstreams.expected_by(trigger, self._seen)
            finding.details += upstreams.out_of_sight(expected, trigger.namespace, self._target)
            self._add_pipelines(finding, upstreams.local_pipelines(expected, trigger.namespace))
            if finding.leads_to_a_fault():
                finding.advice = None

    def _add_pipelines(self, finding: Finding, names: Iterable[str]) -> None:
        self._add(finding, map(self._seen.of(kinds.PIPELINE).get, names), with_triggers=True)

    def _follow_pipeline(self, pipeline: Pipeline, finding: Finding, with_triggers: bool) -> None:
        runs, status = self._seen.runs_of(pipeline.name), pipeline.status
        is_valid = finding.reason == Reason.VALID
        finding.health, finding.reason, finding.message = self._work[pipeline.name]
        finding.details += (warning for warning in status.warnings or () if warning != finding.message)
        if unfinished := self._seen.unfinished_runs_of(pipeline.name):
            active = _holders(unfinished)
            finding.details.append(f"{plural(len(active), 'Run')} active and {len(unfinished) - len(active)} waiting")
        self._follow_its_pool(finding, pipeline)
        self._follow_runs(finding, runs, status.last_run, status.last_run_time)
        self._follow_failures(finding, self._seen.open_failures_of(pipeline.name))
        if is_valid and finding.health != "Fine" and finding.causes:
            finding.advice = None
        if not with_triggers:
            return
        if not (triggers := self._seen.triggers_of(pipeline.name)):
            finding.details.append("No trigger uses it, so it runs only by hand")
        self._add(finding, triggers)
        # It can be failing because of a Schedule's last Run, which a Run by hand doesn't make up for.
        if finding.causes and (is_valid or finding.health == "Fine"):
            finding.advice = None

    def _follow_its_pool(self, finding: Finding, pipeline: Pipeline | None) -> None:
        """For a Pipeline, or for one of its waiting Runs."""
        if (name := pool_of(pipeline)) is None:
            return
        pool = self._seen.of(kinds.POOL).get(name)
        if finding.reason == Reason.POOL_NOT_FOUND:
            self._suggest(finding, kinds.POOL, [name])
        elif finding.reason in (Reason.POOL_INVALID, *_POOL_HOLDS):
            self._add(finding, [pool])
            if pool and state_of(pool)[0] != "Fine":
                finding.advice = None
        elif pool and state_of(pool)[0] != "Fine":
            self._add(finding, [pool])

    def _follow_pool(self, pool: Pool, finding: Finding) -> None:
        finding.details += lines.pool_details(pool, self._seen)
        holders = _holders(lines.runs_with_slots_in(pool, self._seen))
        self._add(finding, [run for run in holders if finding.reason == Reason.FULL or state_of(run)[0] == "Broken"])

    def _follow_runs(self, finding: Finding, runs: Sequence[Run], last: str | None, time: datetime | None) -> None:
        """Explain the Run that will end next, and the last finished Run unless it succeeded."""
        unfinished = [run for run in runs if not run.status.finished and not may_be_in_reserve(run)]
        ended = [run for run in runs if run.status.finished and run.status.reason != Reason.MOVED]
        latest = max(ended, key=lambda run: (end_of(run), run.created, event_time(run)), default=None)
        self._add(finding, _holders(unfinished) or in_order(unfinished)[:1])
        if latest and latest.status.phase is not Phase.SUCCEEDED:
            self._add(finding, [latest])
        elif latest:
            when = relative(latest.status.completion_time or latest.created, self._now)
            finding.details.append(f"Its last Run to end, {latest.name}, succeeded {when}")
        elif not unfinished and last and time:
            finding.details.append(f"Its last Run, {last} ({relative(time, self._now)}), is no longer kept")
        elif not unfinished and self._depth == 1:
            finding.details.append("It has had no Run yet")

    def _follow_failures(self, finding: Finding, runs: Sequence[Run]) -> None:
        if not runs:
            return
        commands = "" if finding.stale else about_open_failures(runs, self._seen, self._target)
        names = listed((run.name for run in runs), most=3)
        finding.details.append(f"It has {plural(len(runs), 'open failure')}: {names}. {commands}".strip())
        if finding.health == "Fine":
            finding.health = "Waiting"
        self._add(finding, runs[:1])

    def _follow_connection(self, connection: Connection, finding: Finding) -> None:
        triggers = (trigger for trigger in self._seen.of(kinds.FILE_TRIGGER).values() if trigger.readable)
        users = [
            trigger.name
            for trigger in triggers
            if any(source.connection == connection.name for source in trigger.spec.sources)
        ]
        if connection.status.address:
            used_by = listed(users) or "no FileTrigger"
            finding.details.append(f"It points to {connection.status.address}, and is used by {used_by}")
        if words := notifications_in_words(connection, self._now):
            finding.details.append(words)

    def _follow_run(self, run: Run, finding: Finding) -> None:
        finding.details += run_details(run, self._now)
        if run.status.phase:
            finding.subject += f" ({run.status.phase})"
        if run.status.finished:
            self._follow_ended_run(run, finding)
            return
        unfinished = self._seen.unfinished_runs_of(run.spec.pipeline)
        pipeline = self._seen.of(kinds.PIPELINE).get(run.spec.pipeline)
        ahead = lines.ahead_of(run, lines.line_of(run.spec.pipeline, self._seen))
        if finding.reason == Reason.REPLACING and pipeline and pipeline.readable and pipeline.spec.concurrency_key:
            self._follow_key(run, finding, pipeline)
        elif finding.reason in (Reason.QUEUED, Reason.REPLACING, *_POOL_HOLDS):
            self._follow_line(run, finding, ahead, pipeline)
            if finding.reason not in _POOL_HOLDS:
                self._follow_slot(finding, _holders(unfinished), run.spec.pipeline)
        elif finding.reason in _POOL_FAULTS:
            self._follow_its_pool(finding, pipeline)
        elif finding.reason == Reason.AWAITING_KEY and pipeline:
            self._follow_key(run, finding, pipeline)
        elif finding.reason == Reason.AWAITING_UPSTREAM:
            self._follow_wait(run, finding)
        elif finding.reason == Reason.TRIGGER_NOT_FOUND and (cause := run.spec.event.trigger):
            self._add(finding, [self._seen.find_trigger(cause.kind, cause.name)])
        elif finding.reason == Reason.JOB_REFUSED and ahead:
            self._defer(finding, ahead[0])
        elif finding.reason in (Reason.PIPELINE_SUSPENDED, Reason.PIPELINE_INVALID):
            self._defer(finding, self._seen.of(kinds.PIPELINE).get(self._home_of(run)))
        elif finding.reason == Reason.PIPELINE_NOT_FOUND:
            self._suggest(finding, kinds.PIPELINE, [self._home_of(run)])
        elif finding.reason == Reason.LOGIN_REJECTED:
            grants = (run.status.grants or {}).values()
            used = filter(None, (self._seen.of(kinds.CONNECTION).get(grant.connection) for grant in grants))
            broken = (connection for connection in used if state_of(connection)[0] == "Broken")
            self._defer(finding, next(broken, None))

    def _follow_line(self, run: Run, finding: Finding, ahead: Sequence[Run], pipeline: Pipeline | None) -> None:
        pool = self._seen.of(kinds.POOL).get(pool_of(pipeline) or "")
        rivals = list(lines.rivals_in_words(run, pool, self._seen)) if pool else []
        place = lines.place_in_words(run, ahead) if ahead or not rivals else "It is the next of its Pipeline"
        finding.details += [place, *rivals]
        self._follow_its_pool(finding, pipeline)

    def _follow_key(self, run: Run, finding: Finding, pipeline: Pipeline) -> None:
        if run not in (sharing := lines.with_same_key(run, pipeline, self._seen)):
            return
        before, key = lines.ahead_of(run, sharing), lines.key_in_words(run, pipeline)
        holder = f", and Run {before[0].name} holds it" if before and before[0].status.job else ""
        finding.details.append(f"Its key is {key}{holder}")
        finding.details.append(lines.place_in_words(run, [other for other in before if not other.status.job]))
        self._add(finding, before[:1])
        if not before:
            self._point_to_pods(finding, "key", pipeline.name)

    def _follow_wait(self, run: Run, finding: Finding) -> None:
        finding.details += upstreams.missing_details(run, self._seen, self._target)
        names = upstreams.local_pipelines(upstreams.missed_by(run), run.namespace)
        self._suggest(finding, kinds.PIPELINE, names)
        self._add_pipelines(finding, names)

    def _follow_ended_run(self, run: Run, finding: Finding) -> None:
        status, rerun = run.status, run.annotations.get(labels.RERUN_AS)
        if failures.is_open(run):
            text = "It is an open failure until a Run for its event succeeds. To dismiss it: `onset dismiss {name}`"
            finding.details.append(with_commands(text, {"name": run.name}, self._target))
        elif failures.is_failure(run):
            # Advise no rerun: it would repeat finished work, or do work that someone has dismissed.
            finding.details.append(failures.closure(status))
            finding.health, finding.advice = "Fine", None
            self._add(finding, [self._seen.of(kinds.RUN).get(status.closed_by or "")])
            return
        successor = self._seen.of(kinds.RUN).get(rerun or status.successor or "")
        if rerun:
            finding.details.append(f"It has been run again as {rerun}")
        if status.phase is not Phase.SUCCEEDED and (other := reruns.redone_by(run, self._seen)):
            successor = other
            if other.name != rerun:
                finding.details.append(f"Run {other.name} is for the same work")
        self._defer(finding, successor)
        if status.reason == Reason.WAIT_TIMEOUT and not (successor or rerun):
            self._follow_wait(run, finding)
        if failures.is_open(run):
            if successor is None and run not in reruns.still_failed(self._seen, self._seen.home_of(run)):
                finding.advice = "Wait. A later Run has the same event, or a newer version of its file."
        elif (successor and successor.status.phase is Phase.SUCCEEDED) or (rerun and successor is None):
            finding.health, finding.advice = "Fine", None

    def _home_of(self, run: Run) -> str:
        return self._seen.home_of(run) if is_from_onset(run) else run.spec.pipeline

    def _follow_slot(self, finding: Finding, holders: Sequence[Run], pipeline: str) -> None:
        if holders:
            finding.details.append(f"The slot is held by {listed((run.name for run in holders), most=3)}")
            self._add(finding, holders)
        else:
            self._point_to_pods(finding, "slot", pipeline)

    def _point_to_pods(self, finding: Finding, held: str, pipeline: str) -> None:
        text = "An earlier Run's pod is still ending, and holds the {held}: `kubectl get pods -l {selector}`"
        finding.advice = with_commands(text, {"held": held, "selector": f"{labels.PIPELINE}={pipeline}"}, self._target)

    def _suggest(self, finding: Finding, kind: AnyKind, names: Iterable[str]) -> None:
        for name in names:
            if name not in self._seen.of(kind) and (hint := did_you_mean(name, self._seen.of(kind))):
                finding.details.append(f"There is no {kind.name} {name}{hint}")


def _holders(unfinished: Sequence[Run]) -> list[Run]:
    """The Runs that hold a slot, stuck ones first."""
    return sorted((run for run in unfinished if run.status.job), key=lambda run: state_of(run)[0] == "Fine")
