import pytest

from onset.api.filetrigger import FileTriggerStatus
from onset.api.ledger import Lockout, Report, SourceError
from onset.api.status import Status
from onset.api.trigger import JoiningStatus, JoinStatus
from onset.rules.conditions import Readiness, not_ready, stalled, summarise
from onset.rules.files import file_arrivals
from onset.rules.files.sensors import PolledSource
from onset.rules.times import window_of
from onset.rules.triggers import summaries
from onset.text import one_line
from tests.builders import (
    CONNECTIONS,
    at,
    condition,
    connection,
    declared,
    file_trigger,
    ledger,
    pipeline,
    pipeline_trigger,
)

JOINS = [JoinStatus(arrived={"in": 1}, awaited=["rates"], since=at("09:00"))]
UNREACHABLE = SourceError(reason="Unreachable", message="no route")


def told(readiness):
    state = "Stalled" if readiness.stalled else "Ready" if readiness.ready else "NotReady"
    return f"{state} {readiness.reason}: {readiness.message}"


def polled(report, trigger, now="10:00"):
    """The trigger's Ledger after a listing that gave `report`, if there was one."""
    arrival_source, window = file_arrivals.FileArrivals(trigger, CONNECTIONS), window_of(trigger.spec)
    state = file_arrivals.with_sensor_config(ledger(), arrival_source, window, at("00:00"))
    if report:
        listed = state.orders.watches["in"] if report.matched is not None else None
        state = state.but(memories={"in": state.memories["in"].but(report=report, listed=listed)})
    return file_arrivals.with_sensor_config(state, arrival_source, window, at(now))


def file_readiness(report=None, joins=None, **spec):
    trigger = file_trigger(**spec)
    state = polled(report, trigger)
    status = FileTriggerStatus(sources=file_arrivals.source_statuses(state, ["in"]), joins=joins)
    return summaries.file_readiness(trigger, state, status, window_of(trigger.spec), at("10:00"))


def upstream_readiness(follows=(), absent=(), joins=None, **spec):
    window = window_of(pipeline_trigger(**spec).spec)
    return summaries.upstream_readiness(JoiningStatus(joins=joins), follows, absent, window, at("10:00"))


def connection_readiness(*reports, lockout=None, resting=None):
    states = [polled(report, file_trigger()) for report in reports]
    polled_sources = [
        PolledSource(None, "in", each.orders, each.orders.watches["in"], each.memories["in"]) for each in states
    ]
    return summaries.connection_readiness(polled_sources, lockout, resting)


def through(reason):
    store = connection(status={"conditions": [condition("Ready", "False", reason, "it broke")]})
    return summaries.connection_blocker(file_trigger(), {"s3": store})


VERDICTS = {
    "no Pipeline": (
        summaries.trigger_blocker(file_trigger(), None),
        "NotReady PipelineNotFound: Pipeline load doesn't exist",
    ),
    "a parameter without a value": (
        summaries.trigger_blocker(file_trigger(), pipeline(parameters=declared("day"))),
        "NotReady ParameterMismatch: With Pipeline load: the required parameter 'day' has no value",
    ),
    "a full queue": (
        summaries.queue_full(pipeline(suspend=True), "further times wait"),
        "Ready QueueFull: Pipeline load is suspended: 200 Runs are unfinished",
    ),
    "a full queue of a wide Pipeline": (
        summaries.queue_full(pipeline(maxActive=500), ""),
        "Ready QueueFull: Pipeline load is behind: 500 Runs",
    ),
    "a next time": (
        summaries.schedule_readiness(at("11:00"), at("11:01:30")),
        "Ready Scheduled: Next at 2027-03-01T11:00:00Z, started 1m30s later for jitter",
    ),
    "no next time": (summaries.schedule_readiness(None, None), "Ready Ended"),
    "no Connection": (
        summaries.connection_blocker(file_trigger(), {}),
        "NotReady ConnectionNotFound: Source in: Connection s3",
    ),
    "a rejected login": (through("LoginRejected"), "NotReady LoginRejected: Connection s3: it broke"),
    "an invalid Connection, which this trigger's edit can't mend": (
        through("InvalidSpec"),
        "NotReady ConnectionInvalid",
    ),
    "no listing yet": (file_readiness(), "NotReady SensorStarting: Waiting for the first listing of in"),
    "a start to come": (
        file_readiness(start="2027-04-01"),
        "Ready NotStarted: Waiting for its start at 2027-04-01T00:00:00Z",
    ),
    "no file": (file_readiness(Report(matched=0)), "Ready NoMatch: No file matches '/in/*'"),
    "only old files": (
        file_readiness(Report(matched=3, passed_over=3)),
        "Ready Watching: Waiting for a new or changed file (3 matched; 3 there before the trigger passed over)",
    ),
    "an upload": (file_readiness(Report(matched=1, settling=1)), "Ready Settling: Waiting for 1 file to stop changing"),
    "half a join, and no more room": (
        file_readiness(Report(matched=9, held_back=2), JOINS),
        "Ready Joining: Waiting for rates; in arrived. The Ledger is full for in",
    ),
    "a failed listing": (
        file_readiness(Report(matched=3, fault=UNREACHABLE)),
        "NotReady Unreachable: Source in: no route",
    ),
    "a listing that hung": (
        file_readiness(Report(fault=UNREACHABLE.but(reason="TimedOut"))),
        "NotReady ListingTimedOut",
    ),
    "one unreadable directory": (
        file_readiness(
            Report(matched=1, fault=SourceError(reason="Unreadable", message="/in/x is locked", fatal=False))
        ),
        "Ready Watching: Waiting for a new or changed file (1 matched). Source in: /in/x is locked",
    ),
    "a lost page": (
        file_readiness(Report(fault=SourceError(reason="LedgerUnreadable", message="a page is gone"))),
        "Stalled LedgerUnreadable: Source in: a page is gone. To begin again, delete the FileTrigger",
    ),
    "poll.timeout": (
        file_readiness(Report(matched=0), poll={"timeout": "2h"}),
        "NotReady TimedOut: No Run in 2h, so it stopped checking. Edit it, or run: onset poll files",
    ),
    "upstreams": (upstream_readiness(["a", "b"]), "Ready Watching: Waiting for a Run of a or b to end"),
    "a missing upstream": (
        upstream_readiness(["a"], ["a"]),
        "NotReady UpstreamNotFound: Upstream Pipeline a doesn't exist",
    ),
    "an empty selection": (upstream_readiness(), "Ready Watching: No Pipeline matches the selector yet"),
    "half a join of upstreams": (upstream_readiness(["in", "rates"], joins=JOINS), "Ready Joining: Waiting for rates"),
    "an end that has passed": (
        upstream_readiness(["a"], end="2027-03-01 09:00"),
        "Ready Ended: Ended at 2027-03-01T09:00:00Z",
    ),
    "an unused Connection": (connection_readiness(), "Ready Idle"),
    "an untried Connection": (connection_readiness(None), "NotReady SensorStarting"),
    "a Connection that works for some": (
        connection_readiness(Report(matched=0), Report(fault=UNREACHABLE)),
        "Ready Polling",
    ),
    "a Connection that has stopped working": (
        connection_readiness(Report(matched=3, fault=UNREACHABLE)),
        "NotReady Unreachable: no route",
    ),
    "a Connection at rest": (connection_readiness(Report(matched=0), resting=at("11:00")), "Ready Resting"),
    "a Connection that is locked out": (
        connection_readiness(
            Report(matched=3), lockout=Lockout(rejections=1, retry_at=at("10:15"), message="Rejected.", credentials="")
        ),
        "NotReady LoginRejected: Rejected. Next try at 2027-03-01T10:15:00Z",
    ),
}


@pytest.mark.parametrize(("readiness", "begins"), VERDICTS.values(), ids=VERDICTS)
def test_the_status_says_why(readiness, begins):
    assert told(readiness).startswith(begins)


def test_neither_a_suspended_pipeline_nor_another_triggers_failing_source_is_an_obstacle():
    assert summaries.trigger_blocker(file_trigger(), pipeline(suspend=True)) is None
    assert through("Unreachable") is None


def test_conditions_follow_kstatus_and_keep_their_time_until_they_flip():
    status, history = Status(), []
    for generation, readiness in enumerate([stalled("Bad", ""), not_ready("Missing", ""), Readiness("Fine", "")], 1):
        status = summarise(status, readiness, generation, at(f"0{generation}:00"), "late" if readiness.ready else None)
        history.append([(each.type, each.status, each.last_transition_time.hour) for each in status.conditions])
    assert history == [
        [("Ready", "False", 1), ("Stalled", "True", 1)],
        [("Ready", "False", 1)],
        [("Ready", "True", 3), ("Overdue", "True", 3)],
    ]
    assert {status.observed_generation, *(each.observed_generation for each in status.conditions)} == {3}


def test_a_message_is_one_short_line_that_cannot_steer_a_terminal():
    assert one_line("two\n  lines\x1b[2J é\u202e") == r"two lines\x1b[2J é\u202e"
    assert len(one_line("x" * 100_000)) < 2100
