"""Taking the upstream Runs that have ended into a PipelineTrigger's Ledger, each exactly once."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime

from onset.api import limits
from onset.api.kinds import PipelineTrigger, Run
from onset.api.ledger import Span, TriggerLedger
from onset.api.trigger import Match
from onset.rules.instants import latest
from onset.rules.runs.properties import end_of, event_time, first_uid
from onset.rules.times import Window
from onset.rules.triggers.dispatch import count_skipped
from onset.rules.triggers.pages import PageIndex
from onset.rules.triggers.waiting import Received, Usage
from onset.rules.upstreams.graph import Graph
from onset.rules.upstreams.upstream_arrivals import UpstreamArrivals, pipelines_of
from onset.text import listed

ANY_PIPELINE = "*"

_RUNS_WITHOUT_A_JOIN = 500
_BYTES_IN_A_PASS = 2 * 1024 * 1024
# A Run stays noted only until its own status says that the Ledger has it.
_NOTED_RUNS = 2000


def followers_of(run: Run, graph: Graph) -> list[str]:
    return list(dict.fromkeys(name for pipeline in pipelines_of(run) for name in graph.followers(pipeline)))


def is_interested(follows: Mapping[str, set[str]], born: datetime, run: Run) -> bool:
    return end_of(run) >= born and any(run.status.phase in follows.get(name, ()) for name in pipelines_of(run))


def upstream_entries(run: Run) -> list[str]:
    """The entries of a Ledger's `upstreams` that cover the Run."""
    return [f"{name}/{run.status.phase}" for name in (*pipelines_of(run), ANY_PIPELINE)]


def has_taken(ledger: TriggerLedger, run: Run) -> bool:
    return first_uid(run) in ledger.noted or _says_so(run, ledger)


def is_due(ledger: TriggerLedger, run: Run) -> bool:
    """Whether the Ledger has yet to take in a Run that its trigger is interested in."""
    return not has_taken(ledger, run) and not run.deleted and _may_be_due(ledger, run)


def _says_so(run: Run, ledger: TriggerLedger) -> bool:
    return ledger.id in (run.status.announced_to or ())


def _may_be_due(ledger: TriggerLedger, run: Run) -> bool:
    if _says_so(run, ledger):
        return False
    if not run.status.announced:
        return True
    # A Run can have been announced after the trigger was created or edited, and before the operator saw that.
    spans = filter(None, map((ledger.upstreams or {}).get, upstream_entries(run)))
    return any(span.first < end_of(run) <= span.last for span in (Span(first=ledger.born, last=ledger.since), *spans))


def gaps(ledger: TriggerLedger) -> list[Span]:
    """When a Run may have ended and been announced without this Ledger."""
    return [Span(first=ledger.born, last=ledger.since), *(ledger.upstreams or {}).values()]


def last_gap(ledger: TriggerLedger) -> datetime:
    """A Run that ends after this is not announced until the Ledger has it."""
    return max(gap.last for gap in gaps(ledger))


def with_spec(ledger: TriggerLedger, trigger: PipelineTrigger, now: datetime) -> TriggerLedger:
    """Notes when each upstream was added, and since when the trigger is suspended."""
    now = now.replace(microsecond=0)
    is_edit = ledger.upstreams is not None and trigger.edited is not None
    added = Span(first=min(trigger.edited or now, now) if is_edit else now, last=now)
    entries = (
        f"{upstream.pipeline or ANY_PIPELINE}/{outcome}"
        for upstream in trigger.spec.upstreams
        for outcome in upstream.outcomes
    )
    began = trigger.created if trigger.generation == 1 else trigger.edited or now
    return ledger.but(
        upstreams={entry: (ledger.upstreams or {}).get(entry, added) for entry in entries},
        suspended_since=(ledger.suspended_since or began) if trigger.spec.suspend else None,
    )


def receive(
    ledger: TriggerLedger,
    index: PageIndex,
    arrivals: UpstreamArrivals,
    followed: Sequence[Run],
    window: Window,
    refusal: str | None,
) -> Received:
    """Note each Run that is due and add its arrival, in one write. With a `refusal`, count it as skipped instead."""
    if not (due := [run for run in followed if is_due(ledger, run)]):
        return Received(ledger)
    trigger = arrivals.trigger
    refused_from = ledger.suspended_since or trigger.created
    noted = {
        uid: name
        for uid, name in ledger.noted.items()
        if uid in arrivals.runs and _may_be_due(ledger, arrivals.runs[uid])
    }
    usage, waiting, refused = Usage(ledger, index), list(ledger.waiting), []
    left_over, is_behind, most_bytes = Counter[str](), False, usage.sizes.total() + _BYTES_IN_A_PASS
    for run in sorted(due, key=lambda run: (end_of(run), event_time(run))):
        source = arrivals.source_of(run)
        if len(noted) >= _NOTED_RUNS or usage.sizes.total() > most_bytes:
            left_over[source] += 1
            is_behind = True
            continue
        if end_of(run) in window and refusal and end_of(run) >= refused_from:
            refused.append(run.name)
        elif end_of(run) in window:
            if not _has_room(usage, source, trigger):
                left_over[source] += 1
                continue
            waiting.append(arrivals.arrival_of(run))
            usage.add(waiting[-1])
        noted[first_uid(run)] = run.name
        ledger = ledger.but(taken_through=latest(ledger.taken_through, end_of(run)))
    if left_over.total() == len(due):
        return Received(ledger, [], left_over, is_behind)
    ledger = ledger.but(noted=noted, waiting=waiting)
    if not refused:
        return Received(ledger, [], left_over, is_behind)
    sentence = f"Skipped upstream Run {listed(refused, most=3)}: {refusal}"
    return Received(count_skipped(ledger, len(refused), sentence), [sentence], left_over, is_behind)


def _has_room(usage: Usage, source: str, trigger: PipelineTrigger) -> bool:
    if trigger.spec.match is Match.ALL:
        return usage.may_join(source)
    return usage.counts.total() < _RUNS_WITHOUT_A_JOIN and usage.sizes.total() < limits.DISPATCH_BYTES
