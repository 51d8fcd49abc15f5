"""The operator's step on a Ledger: from waiting arrivals to an outbox of named Runs, and from there to manifests."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Protocol

from onset.api import labels, limits
from onset.api.base import Json
from onset.api.filetrigger import FileTriggerSpec
from onset.api.kinds import FileTrigger, Pipeline, PipelineTrigger, Run, Trigger, WebhookTrigger
from onset.api.ledger import Arrival, Dispatch, FoundFile, TriggerLedger
from onset.api.pipeline import PipelineSpec
from onset.api.run import Event, EventCall, EventFile, EventUpstream, Part, TriggerRef
from onset.api.scalars import format_time
from onset.api.trigger import Binding, Match, TriggerSpec
from onset.rules import names
from onset.rules.manifests.run import run_manifest
from onset.rules.runs.failures import closure
from onset.rules.runs.history import counts_as_skipped
from onset.rules.runs.properties import identity_of
from onset.rules.times import zone_named
from onset.rules.triggers import parts
from onset.rules.triggers.join import Backlogged, Grouping, Key, age
from onset.rules.triggers.pages import line_of
from onset.rules.triggers.values import EventValues, resolve
from onset.rules.waits import marking
from onset.text import listed, quoted

ALREADY_RESTORED = "the restored backup already has it"

_RUNS_IN_A_STEP = 200
_REUSED = 500

BatchTest = Callable[[Key, Sequence[datetime], datetime], bool]
"""Whether a batch has ended, given its key, when its arrivals were noticed, and the time."""


class ArrivalSource(Protocol):
    """What differs between files, upstream Runs and calls."""

    @property
    def trigger(self) -> FileTrigger | PipelineTrigger | WebhookTrigger: ...

    @property
    def source_names(self) -> Sequence[str]: ...

    @property
    def keeps_newest(self) -> bool:
        """Whether a set that is too large drops its oldest arrivals. Otherwise it becomes several Runs."""

    @property
    def version(self) -> object:
        """It changes whenever `claim` or `key_of` may give another answer."""

    def after_restore(self, ledger: TriggerLedger, arrival: Arrival) -> Arrival | None:
        """What is left of the arrival if a restored Run that the Ledger doesn't know of has had it."""

    def claim(self, arrival: Arrival) -> Arrival | None:
        """The arrival under the trigger's spec as it is now, or None if an edit has left it out."""

    def group(self, ledger: TriggerLedger, backlogged: Backlogged, now: datetime) -> Grouping: ...

    def end_of_batches(self, ledger: TriggerLedger) -> BatchTest | None:
        """None if the trigger makes no batches."""

    def key_of(self, arrival: Arrival) -> Key | None: ...

    def describe(self, arrival: Arrival) -> parts.Entry | None:
        """Its entry in a Run's event. None while that can't be known."""

    def covered_by(self, arrival: Arrival) -> Sequence[EventFile]:
        """The further entries of a marker."""

    def offer(self, arrival: Arrival) -> Mapping[str, str]:
        """Its values by `from` expression."""


@dataclass(frozen=True)
class Step:
    ledger: TriggerLedger
    drops: list[str]
    """What is newly counted as skipped, in sentences."""
    grouping: Grouping
    held: int
    """Complete sets for which there was no room."""


def size_of(arrival: Arrival) -> int:
    return len(line_of(arrival))


def label(arrival: Arrival) -> str:
    if arrival.upstream:
        return f"Run {arrival.upstream.summary.run}"
    return f"{quoted(arrival.file.path if arrival.file else '')} of {arrival.source}"


def drop_sentence(arrivals: Sequence[Arrival], why: str) -> str:
    return f"Dropped {listed(map(label, arrivals), most=3)}: {why}"


def count_skipped(ledger: TriggerLedger, count: int, sentence: str) -> TriggerLedger:
    return ledger.but(skipped=ledger.skipped + count, last_skip=sentence)


def count_skipped_runs(ledger: TriggerLedger, trigger: Trigger, runs: Sequence[Run]) -> TriggerLedger:
    """Count the trigger's Runs that were skipped, stopped or superseded, since `history` will prune them."""
    skipped = {names.tail(run.name): run for run in runs if counts_as_skipped(run, trigger)}
    if not (new := [skipped[tail] for tail in sorted(skipped.keys() - set(ledger.counted))]):
        return ledger
    last = new[-1]
    why = closure(last.status) if last.status.failure else last.status.message
    sentence = f"{last.status.failure or last.status.phase} Run {last.name}: {why}"
    return count_skipped(ledger, len(new), sentence).but(counted=sorted(skipped))


def advance(
    ledger: TriggerLedger,
    arrival_source: ArrivalSource,
    room: int,
    now: datetime,
    *,
    may_expire: bool = True,
    backlogged: Backlogged | None = None,
) -> Step:
    """Drop what must go, and move as many complete sets as there is room for into the outbox."""
    claimed = [(arrival, arrival_source.claim(arrival)) for arrival in ledger.waiting]
    unwanted = [before for before, after in claimed if after is None and not before.reused]
    left = [(after, arrival_source.after_restore(ledger, after)) for _, after in claimed if after is not None]
    repeated = [before for before, after in left if after is not before]
    ledger = ledger.but(waiting=[after for _, after in left if after is not None])
    grouping = arrival_source.group(ledger, backlogged or {}, now)
    expired = grouping.expired if may_expire else []

    leaving = [*expired, *grouping.spent, *grouping.dismissed]
    kept: list[Arrival] = []
    outdated: list[Arrival] = []
    outbox, held = list(ledger.outbox), 0
    budget, free_bytes = 0 if outbox else _RUNS_IN_A_STEP, limits.DISPATCH_BYTES
    for ready in grouping.ready:
        sizes = parts.sizes_of(ready.handed, arrival_source) if room > 0 and budget > 0 else None
        free_bytes -= sum(map(size_of, ready.handed)) if sizes and len(sizes) <= room else 0
        if not sizes or len(sizes) > room or (outbox and free_bytes < 0):
            held += 1
            continue
        runs = _run_names(ledger, arrival_source.trigger.name, ready.handed, len(sizes))
        outbox.append(Dispatch(runs=runs, sizes=sizes, arrivals=ready.handed))
        room, budget = room - len(runs), budget - len(runs)
        leaving += ready.removed
        kept += ready.kept
        outdated += ready.outdated

    gone = set(map(id, leaving))
    waiting = [arrival for arrival in ledger.waiting if id(arrival) not in gone] + kept
    ledger, drops = ledger.but(waiting=_trim_reused(waiting), outbox=outbox), []
    for arrivals, why in (
        ([each for each in unwanted if not each.gone], "the edited trigger no longer covers it"),
        ([each for each in unwanted if each.gone], "it was deleted before it could be downloaded"),
        (grouping.dismissed, "its set was dismissed"),
        (expired, "it waited longer than join.within"),
        (outdated, "a newer version of the file took its place"),
        (repeated, ALREADY_RESTORED),
    ):
        if arrivals:
            drops.append(drop_sentence(arrivals, why))
            ledger = count_skipped(ledger, len(arrivals), drops[-1])
    return Step(ledger, drops, grouping, held)


def _run_names(ledger: TriggerLedger, trigger: str, arrivals: Sequence[Arrival], parts: int) -> list[str]:
    if call := arrivals[0].call:
        return [names.call_run(trigger, ledger.id, call.key, call.time)]
    identity = names.digest(ledger.id, sorted(_identity(ledger, each) for each in arrivals), length=32)
    return [names.event_run(trigger, identity, part) for part in range(parts)]


def _identity(ledger: TriggerLedger, arrival: Arrival) -> str:
    if (file := arrival.file) is None:
        return arrival.upstream.uid if arrival.upstream else ""
    # With the revision, since a file that was forgotten and came back is a new event. A restore sets revisions back.
    is_since_restore = ledger.restored_report and (arrival.sequence or 0) > ledger.restored_report.sequence
    revision = (
        f"{file.revision} since {ledger.restored_at}" if is_since_restore and ledger.restored_at else file.revision
    )
    return names.digest(arrival.source, file.path, file.version, revision, *cover_of(file), length=32)


def cover_of(file: FoundFile) -> list[tuple[str, str]]:
    """After a restore, the same marker can be reported again with other files, and is then another event."""
    return sorted((path, version) for path, _, _, version in file.covered.files) if file.covered else []


def _trim_reused(waiting: list[Arrival]) -> list[Arrival]:
    reused = sorted((arrival for arrival in waiting if arrival.reused), key=lambda arrival: arrival.noticed)
    oldest = set(map(id, reused[:-_REUSED]))
    return [arrival for arrival in waiting if id(arrival) not in oldest]


def delivered(ledger: TriggerLedger, now: datetime, exists: Callable[[str], bool] = lambda _: True) -> TriggerLedger:
    """The Ledger without the entries of its outbox whose Runs exist."""
    done = [dispatch for dispatch in ledger.outbox if all(map(exists, dispatch.runs))]
    if not done:
        return ledger
    rest = [dispatch for dispatch in ledger.outbox if not all(map(exists, dispatch.runs))]
    return ledger.but(outbox=rest, last_run=done[-1].runs[-1], last_run_time=now.replace(microsecond=0))


def runs_of(dispatch: Dispatch, arrival_source: ArrivalSource, pipeline: Pipeline) -> Iterator[Json]:
    notes = {labels.TRIGGER_UID: identity_of(arrival_source.trigger)}
    # A source may have been renamed since the arrivals were dispatched.
    dispatch = dispatch.but(arrivals=[arrival_source.claim(arrival) or arrival for arrival in dispatch.arrivals])
    yield from manifests(dispatch, arrival_source, pipeline, notes)


def manifests(
    dispatch: Dispatch, arrival_source: ArrivalSource, pipeline: Pipeline, notes: Mapping[str, str]
) -> Iterator[Json]:
    """One for each part. The parameters come from the whole set, so all parts agree on them.

    If the dispatch has no names for its Runs, the API server generates them.
    """
    trigger, arrivals = arrival_source.trigger, dispatch.arrivals
    spec = trigger.spec
    by_source = {arrival.source: arrival for arrival in sorted(arrivals, key=age)}
    newest = sorted(by_source.values(), key=lambda arrival: (not arrival.reused, arrival.noticed))
    event_values = EventValues(
        {arrival.source: {**arrival_source.offer(arrival), "time": format_time(_time(arrival))} for arrival in newest},
        {each.source: each.upstream.outputs_error for each in newest if each.upstream and each.upstream.outputs_error},
    )
    missing = [name for name in arrival_source.source_names if name not in by_source and spec.match is Match.ALL]
    bindings = _with_defaults(spec.parameters, missing, pipeline.spec)
    values, errors = resolve(bindings, event_values, zone_named(spec.time_zone), pipeline.spec)
    key_names, key = spec.key_names, arrival_source.key_of(newest[-1])
    if key is None:
        field = "join.key" if spec.join else "batch.key"
        errors = [f"{label(newest[-1])} has no value for {field} {listed(key_names, 'or')}"]
    for_one_file = isinstance(spec, FileTriggerSpec) and spec.per_file
    has_after_success = isinstance(spec, FileTriggerSpec) and any(source.after_success for source in spec.sources)
    count, set_id = len(dispatch.sizes), names.digest(dispatch.runs) if has_after_success else None
    is_replay = newest[-1].upstream and newest[-1].upstream.replay
    notes = {**notes, **marking.notes_for(spec, event_values), **({labels.REPLAY: "true"} if is_replay else {})}
    for number, entries in enumerate(parts.split(arrivals, dispatch.sizes, arrival_source), 1):
        files = [entry for entry in entries if isinstance(entry, EventFile)]
        event = Event(
            trigger=TriggerRef.model_validate({"kind": trigger.kind.name, "name": trigger.name}),
            time=_time(newest[-1]),
            files=files or None,
            batch=True if files and not for_one_file else None,
            upstreams=[entry for entry in entries if isinstance(entry, EventUpstream)] or None,
            call=next((entry for entry in entries if isinstance(entry, EventCall)), None),
            key=dict(zip(key_names, key, strict=True)) if key and key_names else None,
            missing=missing or None,
            part=Part(number=number, of=count, set=set_id) if count > 1 else None,
            errors=errors or None,
        )
        name = dispatch.runs[number - 1] if dispatch.runs else None
        yield run_manifest(pipeline, name, values, event, notes, _priority(spec, arrivals, pipeline.spec))


def _priority(spec: TriggerSpec, arrivals: Sequence[Arrival], pipeline: PipelineSpec) -> int:
    """What follows a backfill goes behind live work too. A set is live if any part of it is."""
    follows_a_backfill = all(each.upstream and each.upstream.backfill for each in arrivals)
    # A live Run keeps its place for its key while it waits, so it would block a backfill that it waits for.
    if not follows_a_backfill or pipeline.concurrency_key:
        return spec.priority
    return max(min(spec.priority, 0) - 1, -limits.PRIORITY)


def _with_defaults(bindings: Sequence[Binding], missing: Sequence[str], pipeline: PipelineSpec) -> list[Binding]:
    """In a join that was released, a parameter from a missing source keeps its default if it has one."""
    with_default = {parameter.name for parameter in pipeline.parameters if parameter.default is not None}
    return [
        each.but(optional=True) if each.source in missing and each.name in with_default else each for each in bindings
    ]


def _time(arrival: Arrival) -> datetime:
    return arrival.upstream.summary.time if arrival.upstream else arrival.noticed
