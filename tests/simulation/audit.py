"""What must be true once a storm has passed. It reads only what the API server has stored, now and earlier.

Every event has succeeded once, waits in sight, is an open failure, or was dropped by a choice and counted.
"""

from collections import Counter, defaultdict
from datetime import datetime, timedelta

from onset.api import kinds, labels
from tests.simulation.apiserver import key_for
from tests.simulation.callers import Callers, audit_callers
from tests.simulation.deliveries import Deliveries, audit_deliveries
from tests.simulation.node import is_after_success
from tests.simulation.notified import Notified, audit_notified
from tests.simulation.sharers import Sharers, audit_sharers
from tests.simulation.tenants import HISTORY, STORM_SECONDS, Loads, Policies, Returns, Times, time_at
from tests.simulation.upheavals import Upheavals
from tests.simulation.waiters import Waiters, audit_waiters

# The other reasons are rulings of the gate, and nothing in a storm deserves one.
ORDINARY_ENDS = {"Completed", "Error", "JobDeleted", "Stopped", "Replaced", "Busy", "Superseded", "Moved"}


def audit(world, tenant):
    if isinstance(tenant, Upheavals):
        _audit_upheavals(tenant)
        return
    _audit_jobs(world, tenant)
    audits = {
        Policies: _audit_policies,
        Loads: _audit_loads,
        Times: _audit_times,
        Returns: _audit_returns,
        Deliveries: audit_deliveries,
        Notified: audit_notified,
        Sharers: audit_sharers,
        Waiters: audit_waiters,
        Callers: audit_callers,
    }
    audits[type(tenant)](tenant)
    _audit_aftermath(tenant)


def audit_in_general(world, tenant):
    """The checks that hold at any pace. The caller compares the events that were due with those that had a Run."""
    if isinstance(tenant, Upheavals):
        _audit_upheavals(tenant)
    else:
        _audit_jobs(world, tenant)
        _audit_aftermath(tenant)


def _audit_aftermath(tenant):
    space = tenant.space
    for kind in kinds.TRIGGERS.values():
        for trigger in space.all(kind):
            _audit_fates(space, trigger)
    _audit_what_is_left(tenant)


def name_of(body):
    return body["metadata"]["name"]


def is_triggered(run):
    """Whether it is the first Run for its event, as opposed to a rerun or the successor of one that moved."""
    notes = run["metadata"]["annotations"]
    return labels.TRIGGER_UID in notes and labels.MOVED_FROM not in notes


def events_of(run):
    event = run["spec"]["event"]
    if "call" in event:
        return [f"call {event['call']['number']}"]
    markers = [file for file in event.get("files", ()) if file.get("marker")]
    files = [(file["path"], file["version"]) for file in markers or event.get("files", ())]
    return files or [upstream["run"] for upstream in event.get("upstreams", ())] or [event["time"]]


def _fired(space, trigger):
    return sorted(event for run in space.runs_of(trigger) if is_triggered(run) for event in events_of(run))


def _paths(space, trigger):
    return [path for path, _ in _fired(space, trigger)]


def _is_dropped(run):
    is_own = labels.TRIGGER_UID in run["metadata"]["annotations"]
    return is_own and run["status"]["reason"] in ("Stopped", "Replaced", "Busy", "Superseded")


def _skipped_without_a_run(space, kind, trigger):
    runs = space.runs_of(trigger)
    with_a_run = sum(_is_dropped(run) or run["status"].get("failure") == "Superseded" for run in runs)
    return space.status(kind, trigger)["skipped"] - with_a_run


def _audit_jobs(world, tenant):
    runs, jobs = tenant.space.runs(), [job for job in tenant.space.ever_made(kinds.JOB) if not is_after_success(job)]
    jobs_of = Counter(job["metadata"]["ownerReferences"][0]["uid"] for job in jobs)
    deletions = Counter(tenant.deleted_jobs)
    for run in runs:
        name, status, count = name_of(run), run.get("status", {}), jobs_of[run["metadata"]["uid"]]
        assert "completionTime" in status, f"Run {name} never ended: {status}"
        if status["reason"] == "WaitTimeout" and isinstance(tenant, Waiters):
            assert not count, f"Run {name} timed out, and had {count} Jobs"
            continue
        assert status["reason"] in ORDINARY_ENDS, f"Run {name} was ruled {status['reason']}: {status['message']}"
        fewest, most = status["phase"] in ("Succeeded", "Failed"), status["reason"] != "Moved"
        # A name refuses a second Job only while the first exists.
        assert fewest <= count <= most + deletions[name], f"Run {name} had {count} Jobs"
    assert set(jobs_of) <= {run["metadata"]["uid"] for run in runs}, "a discarded Run had a Job"
    times = {name_of(run): run["spec"].get("event", {}).get("time", "") for run in runs}
    assert all(job["metadata"]["creationTimestamp"] >= times[name_of(job)] for job in jobs), "a Job was early"
    for pipeline, limit in tenant.limits.items():
        assert world.node.most_at_once[key_for(tenant.space.name, pipeline)] <= limit, (
            f"{pipeline} ran too many at once"
        )


def _audit_fates(space, trigger):
    """What became of each event that had a Run."""
    if name_of(trigger) == "tree":
        return  # A file that returns unchanged is a second event that looks like the first.
    runs_for = defaultdict(list)
    for run in space.runs_of(name_of(trigger)):
        for event in events_of(run):
            runs_for[event].append(run)
    present = {run["metadata"]["uid"] for run in space.all(kinds.RUN)}
    for event, runs in runs_for.items():
        if name_of(trigger) == "both" and sum(map(is_triggered, runs)) > 1:
            continue  # It has met a rerun as well. Each of its sets is judged by the other member.
        subject = f"{event} of {name_of(trigger)}"
        successes = sum(run["status"]["phase"] == "Succeeded" for run in runs)
        states = Counter(run["status"].get("failure") for run in runs)
        assert successes <= 1, f"{subject} succeeded twice"
        assert states["Open"] <= 1 - successes, f"{subject} is open when it shouldn't be"
        if states["Open"]:
            (failure,) = (run for run in runs if run["status"].get("failure") == "Open")
            assert failure["metadata"]["uid"] in present, f"{subject} was an open failure, and is forgotten"
            assert not _newer_success(event, runs_for), f"{subject} is open though a newer version has succeeded"
        elif states["Superseded"]:
            assert _newer_success(event, runs_for), f"{subject} was superseded by nothing"
        elif not successes:
            is_chosen = states["Dismissed"] or any(map(_is_dropped, runs)) or trigger["spec"].get("catchUp") == "Latest"
            assert is_chosen, f"{subject} has not succeeded, and is forgotten"


def _newer_success(event, runs_for):
    """A version in the simulated store ends in its time."""
    same_file = (other for other in runs_for if other[0] == event[0]) if isinstance(event, tuple) else ()
    newer = (other for other in same_file if other[1] > event[1])
    return any(run["status"]["phase"] == "Succeeded" for other in newer for run in runs_for[other])


def _audit_what_is_left(tenant):
    space = tenant.space
    made = [run for run in space.all(kinds.RUN) if labels.PIPELINE_UID in run["metadata"].get("annotations", {})]
    open_failures = [run for run in made if run["status"].get("failure") == "Open"]
    in_use = {upstream["run"] for run in open_failures for upstream in run["spec"]["event"].get("upstreams", ())}
    for schedule in space.all(kinds.SCHEDULE):  # Its newest Run tells a restore where it was.
        in_use.add(max(map(name_of, filter(is_triggered, space.runs_of(name_of(schedule)))), default=None))
    spare = [run for run in made if run not in open_failures and name_of(run) not in in_use]
    closed = Counter((run["spec"]["pipeline"], run["status"]["phase"]) for run in spare)
    for (name, phase), count in closed.items():
        history = tenant.pipelines[name]["history"] if name in tenant.pipelines else dict.fromkeys(HISTORY, 0)
        assert count <= history.get(phase.lower(), 100), f"history wasn't pruned: {name} has {count} {phase}"
    with_jobs = Counter(run["spec"]["pipeline"] for run in open_failures if space.get(kinds.JOB, name_of(run)))
    assert all(with_jobs[name] <= 1 for name in tenant.pipelines), f"open failures kept their Jobs: {with_jobs}"
    causes = (run["spec"]["event"]["trigger"] for run in open_failures)
    homes = Counter(space.get(kinds.TRIGGERS[cause["kind"]], cause["name"])["spec"]["pipeline"] for cause in causes)
    for name in tenant.pipelines:
        assert space.status(kinds.PIPELINE, name)["openFailures"] == homes[name], f"{name} miscounts its open failures"
    for kind in (kinds.PIPELINE, kinds.CONNECTION, *kinds.TRIGGERS.values()):
        for each in space.all(kind):
            assert each["status"]["conditions"][0]["status"] == "True", f"not Ready at the end: {each['status']}"


def _audit_policies(tenant):
    space, sent = tenant.space, tenant.sent
    for kind in (kinds.PIPELINE, kinds.CONNECTION, *kinds.TRIGGERS.values()):
        assert all(each["metadata"]["generation"] == 1 for each in space.all(kind)), f"Onset changed a {kind}"
    due = list(map(time_at, range(15, STORM_SECONDS + 1, 15)))
    assert _fired(space, "all") == due, "a time was lost or repeated"
    for name in ("latest", "newest"):
        fired = _fired(space, name)
        assert len(set(fired)) == len(fired), "a time was repeated"
        excess = len(fired) + _skipped_without_a_run(space, kinds.SCHEDULE, name) - len(due)
        assert 0 <= excess <= sum(map(_landed_late, space.runs_of(name))), f"{name} lost count of its times"

    assert _paths(space, "each") == sorted(path for path in sent if path[1] == "a"), "a file was lost or repeated"
    assert _paths(space, "batch") == sorted(sent), "a file was lost or repeated in a batch"
    joined, status = _paths(space, "join"), space.status(kinds.FILE_TRIGGER, "join")
    assert len(set(joined)) == len(joined), "a file was joined twice"
    assert len(joined) + status["waiting"] + status["skipped"] == len(sent), "a file vanished from the join uncounted"
    sets = [sorted(path for path, _ in events_of(run)) for run in space.runs_of("marked") if is_triggered(run)]
    assert sorted(sets) == sorted(tenant.sets), "a set was handed over without all of its files"

    assert _fired(space, "after") == ended_runs(space, "load"), "an upstream Run was lost or repeated"
    values = [run["spec"]["parameters"]["by"] for run in space.runs_of("after") if is_triggered(run)]
    assert sorted(values) == ended_runs(space, "load"), "outputs were lost"
    # A rerun meets the partner of the Run that it repeats, so only that partner is in a second set.
    reruns = {name_of(run) for run in space.runs() if not is_triggered(run)}
    sets = [set(events_of(run)) for run in space.runs_of("both") if is_triggered(run)]
    once = [name for members in sets for name in members & reruns or members]
    assert len(set(once)) == len(once), "an upstream Run was joined twice"
    joined = set().union(*sets)
    status = space.status(kinds.PIPELINE_TRIGGER, "both")
    assert len(joined) + status["waiting"] + status["skipped"] == len(ended_runs(space, "load", "tick")), (
        "an upstream Run vanished from the join"
    )


def _landed_late(run):
    """Whether it was made only when the next time was due, so that its own may have been given up and counted."""
    times = (run["spec"]["event"]["time"], run["metadata"]["creationTimestamp"])
    due, created = map(datetime.fromisoformat, times)
    return created - due >= timedelta(seconds=15)


def ended_runs(space, *pipelines):
    wanted = set(pipelines)
    runs = (run for run in space.runs() if run["spec"]["pipeline"] in wanted)
    return sorted(name_of(run) for run in runs if run.get("status", {}).get("phase") not in (None, "Skipped"))


def reported_files(space):
    """The path and the version of every file that a sensor has ever reported."""
    reports = (body for _, _, body in space.server.history["reports"] if body["metadata"]["namespace"] == space.name)
    batches = (batch for report in reports for batch in report["spec"].get("batches", ()))
    return {(path, version) for batch in batches for path, _, _, version in batch["files"]}


def _audit_loads(tenant):
    space = tenant.space
    accepted = reported_files(space)
    # A file that an edit took out of view before any listing had found it was never an event.
    in_view = {path for path in tenant.sent if path.endswith(f".{tenant.extension}")}
    assert in_view <= {path for path, _ in accepted}, "a file was never noticed"
    assert _fired(space, "each") == sorted(accepted), "a file that was accepted was lost or repeated"
    assert _skipped_without_a_run(space, kinds.FILE_TRIGGER, "each") == 0, "a dropped file is uncounted"
    assert _fired(space, "after") == ended_runs(space, *tenant.limits), (
        "an upstream Run was lost or repeated in a rename"
    )
    for run in space.runs_of("each"):
        if run["status"].get("job"):
            given = [value for name, value in run["status"]["parameters"].items() if name != "triggerfile"]
            assert given == [events_of(run)[0][0]], "a Job got the wrong file"
    if not space.status(kinds.PIPELINE, tenant.load)["openFailures"]:
        assert len(space.status(kinds.FILE_TRIGGER, "each")["acceptedSources"]) == 2, "a former source was kept"


def _audit_times(tenant):
    space, slowed_at = tenant.space, tenant.slowed_at or STORM_SECONDS
    seconds = range(10, STORM_SECONDS + 1, 10)
    lasting = {time_at(second) for second in seconds if second % 20 == 0 or tenant.slowed_at is None}
    # If no leader got as far as the Schedule before the edit, nothing is left of its first times.
    due = [second for second in seconds if second % 20 == 0 or (second <= slowed_at and tenant.first_times_are_known)]
    fired = _fired(space, "all")
    assert len(set(fired)) == len(fired) and lasting <= set(fired), "a time was lost or repeated in an edit"
    # Of several edits that the operator sees at once, it knows only when the last was made.
    accounted_for = len(fired) + _skipped_without_a_run(space, kinds.SCHEDULE, "all")
    assert len(due) <= accounted_for <= len(seconds), "a time that an edit dropped is uncounted"
    assert _fired(space, "broken") == ended_runs(space, "tick"), "an upstream Run was lost or repeated"
    fickle = _fired(space, "fickle")
    assert len(set(fickle)) == len(fickle), "an upstream Run fired again after an edit"


def _audit_returns(tenant):
    space = tenant.space
    assert _paths(space, "created") == ["/new/export"] * tenant.returns, "a file that returned changed was lost"
    assert _paths(space, "tree") == ["/tree/leaves"] * 2 + ["/tree/private/hidden"], "a directory hid the wrong files"
    (report,) = space.runs_of("both")
    often = space.runs_of("often")
    newest = max(run["status"]["completionTime"] for run in often)
    assert report["spec"]["parameters"] == {"newest": newest}, "a join took an outdated value"
    skipped = space.status(kinds.PIPELINE_TRIGGER, "both")["skipped"]
    assert len(events_of(report)) + skipped == len(often) + 1, "an upstream Run vanished from the join"


def _audit_upheavals(tenant):
    """A restored Run is a new object with the old name, so Runs count by name here."""
    space = tenant.space
    runs = {name_of(run): run for run in space.runs()}
    jobs = Counter(map(name_of, space.ever_made(kinds.JOB)))
    assert max(jobs.values()) == 1, f"Run {jobs.most_common(1)[0][0]} ran twice"

    def fired(pipeline):
        events = (
            event
            for run in runs.values()
            if run["spec"]["pipeline"] == pipeline and "event" in run["spec"]
            for event in events_of(run)
        )
        return sorted(event[0] if isinstance(event, tuple) else event for event in events)

    assert fired("load") == sorted(tenant.sent), "a file was lost or repeated in an upheaval"
    assert fired("joined") == sorted(tenant.paired), "half of a join was lost or repeated in an upheaval"
    assert fired("tick") == list(map(time_at, range(20, tenant.seconds + 1, 20))), (
        "a time was lost or repeated in an upheaval"
    )
    loads = {name: run["status"] for name, run in runs.items() if run["spec"]["pipeline"] == "load"}
    ended = {name for name, status in loads.items() if status["reason"] != "Restored"}
    followed = fired("report")
    assert len(set(followed)) == len(followed) and ended <= set(followed), (
        "an upstream Run was lost or repeated in an upheaval"
    )
    for name, run in runs.items():
        status = run["status"]
        assert status["reason"] in ("Completed", "Error", "Restored"), f"Run {name} ended as {status['reason']}"
        if status["phase"] != "Succeeded" and name != "by-hand":
            assert space.get(kinds.RUN, name) and status["failure"] == "Open", f"Run {name} is forgotten"
    for name in tenant.known_to_have_succeeded:
        assert runs[name]["status"]["phase"] == "Succeeded", f"the outcome of Run {name} was lost in a restore"
    for kind in kinds.TRIGGERS.values():
        for trigger in space.all(kind):
            assert trigger["status"]["conditions"][0]["status"] == "True", f"not Ready at the end: {trigger['status']}"
    heads = [ledger for ledger in space.all(kinds.LEDGER) if not ledger["spec"].keys() & {"arrivals", "checkpoint"}]
    assert len(heads) == 3, f"a Ledger was left behind: {list(map(name_of, heads))}"
