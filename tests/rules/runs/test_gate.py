from dataclasses import replace

import pytest

from onset.api import kinds, labels
from onset.rules.runs import gate
from onset.rules.runs.admission import GateFacts
from onset.rules.schedules.firing import scheduled_run
from tests.builders import at, condition, declared, pipeline, run, schedule, stamp, stored

OLD, NEW, NEWEST = run("old", time="09:00"), run("new", time="09:30"), run("newest", time="09:45")
GOING, GOING_LONGER = run("going", time="08:30"), run("longer", time="08:00")


def decide(target, *waiting, going=(), leaving=0, now="10:00"):
    return gate.decide(waiting, gate.Occupancy(going, leaving), GateFacts(target), at(now))


def fates(target, *waiting, **rest):
    decision = decide(target, *waiting, **rest)
    found = [(each.name, "starts") for each, _ in decision.start]
    found += [(each.name, "is replaced") for each, _ in decision.replace]
    found += [
        (each.name, f"{next_state.phase}: {next_state.cause.reason}") for each, next_state in decision.next_states
    ]
    assert len(dict(found)) == len(found)
    return dict(found)


def held(name, time, reason):
    return run(name, time=time, status={"phase": "Waiting", "reason": reason})


def noted(name, time, **notes):
    return run(name, time=time, meta={"annotations": {getattr(labels, key): value for key, value in notes.items()}})


QUEUED, BUSY, REPLACING = "Waiting: Queued", "Skipped: Busy", "Waiting: Replacing"
# The policy, maxActive, the waiting Runs, the places taken, and what becomes of each.
POLICIES = {
    "Queue starts the oldest event": ("Queue", 1, [NEW, OLD], {}, {"old": "starts", "new": QUEUED}),
    "Queue fills the free places": (
        "Queue",
        3,
        [NEWEST, NEW, OLD],
        {"going": [GOING]},
        {"old": "starts", "new": "starts", "newest": QUEUED},
    ),
    "Queue waits for pods on their way out": ("Queue", 1, [OLD], {"leaving": 1}, {"old": QUEUED}),
    "Queue after maxActive was lowered": (
        "Queue",
        1,
        [OLD, NEW],
        {"going": [GOING, GOING_LONGER]},
        {"old": QUEUED, "new": QUEUED},
    ),
    "Skip when busy": ("Skip", 1, [OLD], {"going": [GOING]}, {"old": BUSY}),
    "Skip of two at once": ("Skip", 1, [NEW, OLD], {}, {"old": "starts", "new": BUSY}),
    "Skip spares what a suspension held": (
        "Skip",
        1,
        [held("old", "09:00", "PipelineSuspended"), held("new", "09:30", "PipelineSuspended"), NEWEST],
        {},
        {"old": "starts", "new": QUEUED, "newest": BUSY},
    ),
    "Replace with a free place": ("Replace", 2, [OLD], {"going": [GOING]}, {"old": "starts"}),
    "Replace ends the oldest and waits": (
        "Replace",
        2,
        [OLD],
        {"going": [GOING, GOING_LONGER]},
        {"longer": "is replaced", "old": REPLACING},
    ),
    "Replace ends no second Run meanwhile": (
        "Replace",
        2,
        [held("old", "09:00", "Replacing")],
        {"going": [GOING], "leaving": 1},
        {"old": REPLACING},
    ),
    "Replace starts once the pods are gone": ("Replace", 1, [held("old", "09:00", "Replacing")], {}, {"old": "starts"}),
    "Replace replaces a replacement": (
        "Replace",
        1,
        [held("old", "09:00", "Replacing"), NEW],
        {"leaving": 1},
        {"old": "Stopped: Replaced", "new": REPLACING},
    ),
    "Replace spares what a suspension held": (
        "Replace",
        1,
        [held("old", "09:00", "PipelineSuspended"), held("new", "09:30", "Queued")],
        {"going": [GOING]},
        {"old": QUEUED, "new": QUEUED},
    ),
    "Allow has no limit": (
        "Allow",
        1,
        [OLD, NEW],
        {"going": [GOING], "leaving": 5},
        {"old": "starts", "new": "starts"},
    ),
}


@pytest.mark.parametrize(("policy", "places", "waiting", "taken", "expected"), POLICIES.values(), ids=POLICIES)
def test_policies(policy, places, waiting, taken, expected):
    assert fates(pipeline(concurrencyPolicy=policy, maxActive=places), *waiting, **taken) == expected


every_policy = pytest.mark.parametrize("policy", ["Queue", "Skip", "Replace", "Allow"])


@every_policy
def test_a_suspended_pipeline_loses_no_run_and_ends_none(policy):
    found = fates(pipeline(concurrencyPolicy=policy, suspend=True), OLD, NEW, going=[GOING])
    assert found == {"old": "Waiting: PipelineSuspended", "new": "Waiting: PipelineSuspended"}


@every_policy
def test_a_run_that_cannot_start_takes_no_place_and_replaces_nothing(policy):
    target, bad = pipeline(concurrencyPolicy=policy), run("bad", time="08:45", parameters={"nope": ""})
    assert fates(target, bad, OLD) == {"bad": "Failed: InvalidParameters", "old": "starts"}
    assert fates(target, bad, going=[GOING]) == {"bad": "Failed: InvalidParameters"}


TROUBLES = {
    "missing": (None, "PipelineNotFound"),
    "being deleted": (pipeline(meta={"deletionTimestamp": stamp("09:59")}), "PipelineNotFound"),
    "unreadable": (pipeline(timeout="0s"), "PipelineInvalid"),
    "wrong, before its status says so": (pipeline(pod={"restartPolicy": "Always"}), "PipelineInvalid"),
    "refused in a dry run": (
        pipeline(status={"observedGeneration": 1, "conditions": [condition("Stalled", message="unknown field")]}),
        "PipelineInvalid",
    ),
}


@pytest.mark.parametrize(("target", "reason"), TROUBLES.values(), ids=TROUBLES)
def test_runs_wait_for_a_pipeline_in_trouble_but_can_still_be_stopped(target, reason):
    assert fates(target, OLD, run("stop", stop=True)) == {"old": f"Waiting: {reason}", "stop": "Stopped: Stopped"}


def test_a_mended_pipeline_runs_before_its_status_catches_up():
    status = {"observedGeneration": 1, "conditions": [condition("Stalled", message="unknown field")]}
    assert fates(pipeline(status=status, meta={"generation": 2}), OLD) == {"old": "starts"}


def test_a_manual_run_takes_its_turn_by_when_it_was_made():
    assert [each.name for each in gate.in_order([NEW, run("manual", meta={"created": "09:15"}), OLD])] == [
        "old",
        "manual",
        "new",
    ]


def test_files_of_one_poll_start_in_the_order_that_they_were_written():
    def for_file(name, modified):
        return run(name, time="10:00", event={"files": [{"source": "in", "path": name, "modified": stamp(modified)}]})

    runs = [for_file("a", "09:59"), for_file("c", "09:58"), for_file("b", "09:58")]
    assert [each.name for each in gate.in_order(runs)] == ["b", "c", "a"]


def test_a_queued_run_is_checked_against_the_pipeline_as_it_is_when_its_turn_comes():
    target, queued = pipeline(parameters=declared("day")), held("old", "09:00", "Queued")
    assert fates(target, queued, going=[GOING]) == {"old": QUEUED}
    assert fates(target, queued) == {"old": "Failed: InvalidParameters"}


def test_a_value_that_the_trigger_could_not_supply_fails_the_run_by_name():
    ((_, next_state),) = decide(pipeline(), run(event={"errors": ["parameter 'dir' has no value"]})).next_states
    assert (next_state.phase, next_state.cause.message) == ("Failed", "parameter 'dir' has no value")


def test_a_restored_run_never_starts_under_another_pipeline():
    restored, own = noted("old", "09:00", PIPELINE_UID="uid-before"), noted("new", "09:30", PIPELINE_UID="uid-load")
    assert fates(pipeline(), restored, own) == {"old": "Skipped: Restored", "new": "starts"}
    assert fates(None, restored) == {"old": "Skipped: Restored"}


@pytest.mark.parametrize(
    ("manager", "written", "status", "fate"),
    [
        pytest.param("onset", "09:00", None, "starts", id="Onset created it"),
        pytest.param("onset", "03:00", None, "Skipped: Restored", id="a backup tool put its managers back"),
        pytest.param("kubectl-create", "09:00", None, "Skipped: Restored", id="a copy"),
        pytest.param("kubectl-create", "09:00", {"phase": "Waiting"}, "starts", id="it is known to have waited"),
    ],
)
def test_a_run_made_for_an_earlier_pipeline_starts_unless_it_is_a_copy(manager, written, status, fate):
    managers = [{"manager": manager, "time": stamp(written), "fieldsV1": {"f:spec": {}}}]
    meta = {"annotations": {labels.PIPELINE_UID: "uid-before"}, "managedFields": managers, "created": "09:00"}
    assert fates(pipeline(), run("r", status=status, meta=meta)) == {"r": fate}


def test_a_users_run_does_not_fail_while_the_rest_of_an_apply_may_be_on_its_way():
    early = run("early", parameters={"day": "1"}, meta={"created": "10:00"})
    assert (fates(pipeline(), early, now="10:00:01"), decide(pipeline(), early).wakes) == (
        {},
        {early.uid: at("10:00:05")},
    )
    assert fates(pipeline(), early, now="10:00:05") == {"early": "Failed: InvalidParameters"}


def test_a_run_may_start_until_its_deadline_and_the_gate_wakes_to_skip_it():
    late = noted("late", "09:50", START_BY=stamp("10:00"))
    assert fates(pipeline(), late, now="10:00") == {"late": "starts"}
    wake = decide(pipeline(), late, going=[GOING], now="09:55").wakes[late.uid]
    assert at("10:00") < wake <= at("10:00:01")
    assert fates(pipeline(), late, now="10:00:00.001") == {"late": "Skipped: StartingDeadline"}


def scheduled(name, time):
    return stored(kinds.RUN, scheduled_run(schedule(name, cron="* * * * *"), pipeline(), at(time)))


def test_under_catch_up_latest_only_each_schedules_newest_time_waits():
    waiting = [run("manual", time="08:00"), scheduled("a", "09:00"), scheduled("b", "09:10"), scheduled("a", "09:30")]
    found = fates(pipeline(), *waiting, going=[GOING])
    assert [found[each.name] for each in waiting] == [QUEUED, "Skipped: Superseded", QUEUED, QUEUED]


def test_a_copy_of_a_scheduled_run_supersedes_nothing():
    copy = replace(scheduled("a", "09:30"), name="copy")
    assert list(fates(pipeline(), scheduled("a", "09:00"), copy, going=[GOING]).values()) == [QUEUED, QUEUED]


@pytest.mark.parametrize(
    "odd",
    [
        pytest.param(run("odd", event={"time": "0001-01-01T00:00:00+14:00"}), id="its event"),
        pytest.param(noted("odd", "09:00", START_BY="0001-01-01T00:00:00+14:00"), id="its deadline"),
        pytest.param(noted("odd", "09:00", START_BY="soon"), id="a deadline in words"),
    ],
)
def test_a_run_with_an_absurd_time_holds_up_no_other(odd):
    # An unreadable Run fails by itself and never comes to the gate.
    waiting = [each for each in (odd, OLD) if each.readable]
    assert fates(pipeline(concurrencyPolicy="Allow"), *waiting)["old"] == "starts"
