"""The promises hold in a storm, and stop holding when the mechanism behind one is taken out."""

import asyncio
import itertools
import re
from dataclasses import replace
from datetime import timedelta
from functools import cache
from types import SimpleNamespace

import pytest

from onset.api import labels
from onset.api.filetrigger import Change
from onset.controllers import (
    after_success_runs,
    announcing,
    compact_review,
    compacting,
    gate,
    ledgers,
    pipeline,
    pool_uses,
    pruning,
    recording,
    run,
    schedule_memory,
    starting,
    success_ledgers,
    timelines,
    trigger_runs,
)
from onset.controllers.compact_state import CompactFailures
from onset.controllers.success_indexes import SuccessIndexes
from onset.explain import runs as listing
from onset.kube import client
from onset.kube.transport import Conflict
from onset.receiver.writer import Writer
from onset.rules import names
from onset.rules.after_success import holds
from onset.rules.files import coverage, diff, first_listing, handover, hints
from onset.rules.files.batches import Batches
from onset.rules.files.hint_backlog import Backlog
from onset.rules.manifests.run import run_manifest
from onset.rules.pools.hours import Hours
from onset.rules.pools.state import PoolFacts
from onset.rules.runs import admission, failures, history, moves, restoring, run_queue, slots
from onset.rules.runs import gate as gate_rules
from onset.rules.schedules import firing
from onset.rules.schedules.edits import PendingTimes, pending_times
from onset.rules.triggers import dispatch, join, memory, refit, selection
from onset.rules.upstreams import announcing as announcing_rules
from onset.rules.upstreams import cron_jobs
from onset.rules.upstreams import receiving as upstream_receiving
from onset.rules.waits import conditions
from onset.rules.waits.waiters import Waiters as WaitingRuns
from onset.rules.webhooks import ids
from onset.rules.webhooks.storing import Receipt
from tests.simulation.apiserver import ApiServer, key_of
from tests.simulation.callers import Callers
from tests.simulation.deliveries import Deliveries
from tests.simulation.notified import Notified
from tests.simulation.records import Pileups
from tests.simulation.sharers import Sharers
from tests.simulation.storm import APART, storm
from tests.simulation.tenants import Loads, Policies, Returns, Times
from tests.simulation.upheavals import Restores, Upheavals
from tests.simulation.waiters import Waiters
from tests.simulation.world import simulate


@pytest.mark.parametrize("seed", range(2))
def test_every_event_is_accounted_for(seed):
    happened = simulate(storm(seed))

    faults = {"reply lost", "request late", "watch lags", "watch expired", "crash after a write", "quota conflict"}
    edits = {"Pipeline renamed", "Pipeline deleted and applied again", "times edited", "rerun", "Runs refused"}
    edits |= {"trigger deleted and applied again", "namespace restored", "compact failure rerun"}
    edits |= {"Pool's limit edited", "CronJob's Job ended"}
    assert faults | edits <= set(happened)


def test_every_file_and_every_call_fires_once_whatever_happens_to_its_push():
    happened = simulate(storm(1, APART))

    assert {f"notification {fault}" for fault in ("lost", "repeated", "late", "forged")} <= set(happened)
    assert {"receiver killed", "call answered 202", "call answered 200", "call unanswered"} <= set(happened)


def test_the_order_of_a_set_of_tasks_does_not_depend_on_where_they_lie_in_memory():
    async def start_tasks():
        return [asyncio.create_task(asyncio.sleep(1)) for _ in range(50)]

    tasks = simulate(start_tasks())

    assert list(set(tasks)) == tasks


def _never_the_same(*_):
    return f"name-{next(_serial)}"


def _newest_write_wins(server, stored, body):
    if body and body.get("kind") in ("Ledger", "Report"):
        return
    _check_preconditions(server, stored, body)


def _rename_a_second_job(server, plural, body):
    if plural == "jobs" and key_of(body) in server.objects["jobs"]:
        body["metadata"]["name"] = _never_the_same()
    return _create(server, plural, body)


def _forgetting_each_note_once(ledger, upstream):
    # Only once and only in the join, or the same Run would be taken in for ever.
    is_noted = "tick/Failed" in ledger.upstreams and upstream.uid in ledger.noted
    if is_noted and not upstream.status.announced and upstream.uid not in _forgotten:
        _forgotten.add(upstream.uid)
        return True
    return _is_due(ledger, upstream)


def _owned_run(pipeline, *rest):
    manifest = run_manifest(pipeline, *rest)
    manifest["metadata"]["ownerReferences"] = pipeline.as_owner()
    return manifest


def _owing_nothing_after_an_edit(schedule, timetable, position, edited):
    owed = pending_times(schedule, timetable, position, edited)
    return (
        PendingTimes(timetable, edited, [], owed.timetable.count(position, edited) + owed.dropped)
        if owed.former
        else owed
    )


def _uncounted_edit(*arguments):
    return replace(pending_times(*arguments), dropped=0)


def _keeping_the_oldest(selection, slots, rules):
    return _without_surplus(selection, slots[::-1], rules)[::-1]


def _only_inline(slots):
    return [slot for slot in slots if slot.page is None]


def _noting_only_the_time(taken, job):
    return taken.but(since=job.status.completion_time + timedelta(minutes=1))


async def _answering_at_once(writer, call):
    _unawaited.add(asyncio.create_task(_store(writer, call)))
    return Receipt(call.time, is_new=True)


def _never_waiting(*_, **__):
    return None


async def _nothing(*_, **__):
    return None


def _no(*_):
    return False


async def _unrecorded(_, runs):
    return list(runs)


_create = ApiServer.create
_store, _unawaited = Writer.store, set()
_serial = itertools.count()
_forgotten = set()
_check_preconditions = ApiServer._check_preconditions
_is_due = upstream_receiving.is_due
_without_surplus = selection._without_surplus

# Each: whose storm shows it, what the audit then says, and the replacements that take it out.
MECHANISMS = {
    "a Run's name comes from its time": (Policies, "a time was", [(names, "timed_run", _never_the_same)]),
    "a Job's name comes from its Run": (Policies, "Jobs", [(ApiServer, "create", _rename_a_second_job)]),
    "Ledgers and Reports change by compare-and-swap": (
        Policies,
        "a file|upstream|a set",
        [(ApiServer, "_check_preconditions", _newest_write_wins)],
    ),
    "a Run is announced only when its followers have it": (
        Policies,
        "an upstream Run",
        [(announcing, "receipts_for", lambda *_: [])],
    ),
    "the Ledger notes the Runs that it has": (
        Policies,
        "upstream",
        [(upstream_receiving, "is_due", _forgetting_each_note_once)],
    ),
    "the gate counts the slots taken": (
        Times,
        "too many at once",
        [(gate, "_occupancy", lambda *_: slots.Occupancy())],
    ),
    "dropped times are counted": (Policies, "lost count", [(firing._Cursor, "note", lambda *_: None)]),
    "dropped files are counted": (Policies, "uncounted", [(dispatch, "count_skipped", lambda ledger, *_: ledger)]),
    "stopped and superseded Runs are counted": (
        Loads,
        "uncounted",
        [(dispatch, "counts_as_skipped", _no), (history, "counts_as_skipped", _no)],
    ),
    "history spares open failures": (
        Loads,
        "was an open failure, and is forgotten",
        [(timelines, "outlasts_history", _no)],
    ),
    "an open failure past history loses its Job": (Loads, "kept their Jobs", [(pruning, "_job_of", _no)]),
    "a later Run closes a failure": (Loads, "succeeded twice|is open", [(failures, "_taker", _no)]),
    "a newer version closes a failure": (
        Loads,
        "open though a newer version",
        [(failures._Others, "with_a_newer_version", lambda *_: ())],
    ),
    "a Pipeline doesn't own its triggers' Runs": (
        Loads,
        "never ended|forgotten",
        [(dispatch, "run_manifest", _owned_run), (run, "would_go_with_its_pipeline", _no)],
    ),
    "a deleted Pipeline's finished Runs are removed": (
        Loads,
        "wasn't pruned",
        [(pipeline, "_clean_up_after", _nothing)],
    ),
    "a Run that outlives its Pipeline isn't taken for a restored one": (
        Times,
        "ruled Restored",
        [
            (
                admission,
                "is_restored",
                lambda run, facts: (
                    facts.pipeline
                    and run.annotations.get(labels.PIPELINE_UID, facts.pipeline.uid) != facts.pipeline.uid
                ),
            )
        ],
    ),
    "waiting Runs move with their trigger": (Loads, "never ended|ruled FileNotCovered", [(moves, "must_move", _no)]),
    "a Run that outlasts a rename fires the new name's followers": (
        Loads,
        "in a rename",
        [(announcing_rules, "with_new_name", lambda run, _: run.status)],
    ),
    "a trigger brings a Run's parameters up to date": (
        Loads,
        "ruled InvalidParameters",
        [(admission, "refit", SimpleNamespace(**vars(refit) | {"refit": lambda given, *_: (given, [])}))],
    ),
    "a file keeps the source that accepted it": (
        Loads,
        "accepted was lost|ruled FileNotCovered",
        [(coverage, "record_of", lambda _: [])],
    ),
    "a final ruling waits for current specs": (Times, "ruled InvalidParameters", [(gate, "refresh", _nothing)]),
    "a user's Run waits for the rest of an apply": (
        Times,
        "ruled InvalidParameters",
        [(gate_rules, "_APPLY_TIME", timedelta(0))],
    ),
    "only AlreadyExists means that a Run exists": (
        Policies,
        "was lost|lost count",
        [(client, "AlreadyExists", Conflict), (trigger_runs, "AlreadyExists", Conflict)],
    ),
    "pending times outlast an edit": (
        Times,
        "lost or repeated in an edit",
        [(firing, "pending_times", _owing_nothing_after_an_edit)],
    ),
    "the times that an edit drops are counted": (
        Times,
        "an edit dropped is uncounted",
        [(firing, "pending_times", _uncounted_edit)],
    ),
    "a Job that reads its time gets every time": (Times, "a time was lost", [(firing, "_TIME_VARIABLES", ())]),
    "a Run remembers every Ledger that took it": (
        Times,
        "fired again",
        [(announcing_rules, "_takers", lambda _, receipts: sorted(filter(None, receipts)) or None)],
    ),
    "finished Jobs make room in a quota": (Times, "never ended", [(starting, "make_room", _nothing)]),
    "a set waits for all of its files": (
        Policies,
        "without all of its files",
        [(handover, "wait_for", lambda *_: join.Wait({}))],
    ),
    "a full join makes way for the newest Run": (
        Returns,
        "outdated value",
        [(selection, "_without_surplus", _keeping_the_oldest)],
    ),
    "a file that returns changed is Created": (
        Returns,
        "returned changed",
        [(diff, "changes_since", lambda versions: (Change.MODIFIED if any(versions) else Change.CREATED,))],
    ),
    "an unreadable directory hides its own files": (
        Returns,
        "hid the wrong",
        [(diff, "state_to_keep", lambda *_: None)],
    ),
    "the copies in a new store don't fire": (
        Upheavals,
        "a file was lost or repeated",
        [(first_listing, "_has_left", _no)],
    ),
    "a renamed trigger takes the memory over": (Upheavals, "upheaval|left behind", [(memory, "renamed_from", _no)]),
    "a re-created Schedule goes on": (
        Upheavals,
        "a time was lost",
        [(schedule_memory, "_inherited_status", lambda *_: None)],
    ),
    "arrivals in pages meet their partners": (
        Upheavals,
        "half of a join",
        [(selection, "_oldest_first", _only_inline)],
    ),
    "a restored trigger waits for its memory": (
        Restores,
        "upheaval|twice|left behind",
        [(ledgers, "await_restore", _never_waiting), (schedule_memory, "await_restore", _never_waiting)],
    ),
    "a Run's outcome is in its backup": (Restores, "outcome of Run", [(restoring, "recorded_status", _no)]),
    "a marker waits for its files to settle": (
        Deliveries,
        "marker's set",
        [(diff.ListingDiff, "is_known", lambda *_: True)],
    ),
    "a batch must be seen to be quiet": (
        Deliveries,
        "burst was split",
        [(Batches, "_is_listed_since", lambda *_: True)],
    ),
    "a file stays for a trigger that has yet to find it": (
        Deliveries,
        "taken before copy",
        [(holds.Watcher, "hold", lambda *_, is_its_own: None)],
    ),
    "a file stays for the other Runs that have it": (
        Deliveries,
        "taken before copy",
        [(holds, "hold_by_runs", lambda *_: None)],
    ),
    "a Run is kept until its files have gone": (
        Deliveries,
        "never taken",
        [(after_success_runs, "is_needed", lambda *_: False)],
    ),
    "a listing leaves out the files that hints have reported meanwhile": (
        Notified,
        "reported twice",
        [(diff.ListingDiff, "leave_out", _no)],
    ),
    "a join's files come from whole listings": (
        Notified,
        "without all of its files",
        [(hints, "takes_single_files", lambda _: True)],
    ),
    "a message stays until its hint has been dealt with": (
        Notified,
        "deleted too early",
        [(Backlog, "is_dealt_with", lambda *_: True)],
    ),
    "a call's id is stored with it": (Callers, "Runs|another Run", [(ids, "time_of", lambda *_: None)]),
    "a call is answered only when it is stored": (Callers, "was lost", [(Writer, "store", _answering_at_once)]),
    "a restored Run doesn't run again": (Restores, "ran twice", [(admission, "is_restored", _no)]),
    "a Run is recorded before it is pruned": (
        Pileups,
        "isn't in the record",
        [(pruning, "record_runs", _unrecorded), (recording, "append", _nothing)],
    ),
    "a reader takes each Run once": (Loads, "listed twice", [(listing, "_identity", _never_the_same)]),
    "the oldest open failures leave their Runs": (Pileups, "kept their Runs", [(compacting, "_add_page", _nothing)]),
    "compact failures are counted": (Pileups, "miscounts", [(CompactFailures, "_add", _no)]),
    "a later Run closes a compact failure": (
        Pileups,
        "open though it has succeeded|open twice",
        [(compact_review, "sharing_an_item", lambda *_: [])],
    ),
    "a request dismisses a compact failure": (
        Pileups,
        "open though it was dismissed",
        [(compact_review, "_requests", lambda *_: set())],
    ),
    "a compact failure is recorded when it closes": (
        Pileups,
        "isn't in the record",
        [(compact_review, "_record", _nothing)],
    ),
    "superseded compact failures are counted": (
        Pileups,
        "uncounted",
        [(compact_review, "_count_superseded", _nothing)],
    ),
    "a Job needs a slot of its Pool": (
        Sharers,
        "over its limit",
        [(PoolFacts, "admits", lambda pool, _: not pool.hold)],
    ),
    "a Pool closes": (Sharers, "in closed hours", [(pool_uses, "hours_at", lambda *_: Hours())]),
    "a Job holds its key": (Sharers, "held twice", [(slots.Slots, "has_key", _no)]),
    "a key goes by priority and age": (Sharers, "out of order", [(run_queue, "rank", lambda _: (0, 0))]),
    "a Run waits for its conditions": (Waiters, "before its conditions", [(conditions, "must_wait", _no)]),
    "a success wakes the Runs that it serves": (Waiters, "left waiting", [(WaitingRuns, "add", _no)]),
    "a success outlasts its Run": (
        Waiters,
        "though its conditions were met|left waiting",
        [
            (success_ledgers, "_save", _nothing),
            (success_ledgers, "_read_record", _nothing),
            (SuccessIndexes, "namespaces_lacking", lambda *_: set()),
        ],
    ),
    "a CronJob's Jobs are noted one by one": (
        Waiters,
        "CronJob's Job",
        [(cron_jobs, "with_job", _noting_only_the_time)],
    ),
    "a Run waits for its followers in other namespaces": (
        Waiters,
        "another namespace",
        [(announcing, "receipts_for", lambda *_: [])],
    ),
}


def test_every_mechanism_can_still_be_taken_out():
    replaced = [(owner, name) for _, _, replacements in MECHANISMS.values() for owner, name, _ in replacements]
    assert [(owner, name) for owner, name in replaced if not hasattr(owner, name)] == []


@pytest.mark.exhaustive
@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_the_audit_fails_without(mechanism, monkeypatch):
    tenant, complaint, replacements = MECHANISMS[mechanism]
    for replacement in replacements:
        monkeypatch.setattr(*replacement)

    seed = next((seed for seed in range(100) if re.search(complaint, _complaint(seed, tenant))), None)

    assert seed is not None
    monkeypatch.undo()
    assert _complaint_with_every_mechanism(seed, tenant) == ""


@cache
def _complaint_with_every_mechanism(seed, tenant):
    return _complaint(seed, tenant)


def _complaint(seed, tenant):
    try:
        simulate(storm(seed, [tenant]))
    except AssertionError as error:
        return str(error).splitlines()[0]
    return ""
