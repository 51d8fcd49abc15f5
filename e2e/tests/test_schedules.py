"""Schedules on the real clock. Days and years are covered at fixed instants, in tests/."""

from datetime import timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

from e2e.support.kube import instant, name_of, now, phase, until
from onset.rules.times import jitter_delay


def times(runs):
    return [instant(run["spec"]["event"]["time"]) for run in runs]


def held(space, **spec):
    """A Pipeline whose Runs wait, so that a scenario needs no pods."""
    space.pipeline("load", suspend=True, history={"skipped": 1000}, **spec)


def test_every_form_of_time_fires_and_passes_its_time_on(space):
    held(space, parameters=[{"name": "day"}])
    zone = "Asia/Kathmandu"
    due = (now() + timedelta(seconds=20)).replace(microsecond=0)
    local = due.astimezone(ZoneInfo(zone))
    at, weekday, nth = local.strftime("%I:%M:%S %p"), local.strftime("%a").lower(), (local.day - 1) // 7 + 1
    forms = {
        "quartz": {"cron": f"{local.second} {local.minute} {local.hour} ? * {weekday}#{nth} {local.year}"},
        "interval": {"interval": {"every": "1h"}, "start": local.isoformat()},
        "wall-clock": {"interval": {"every": "2h", "from": at, "days": [weekday]}},
        "daily": {"daily": {"at": at}},
        "weekly": {"weekly": {"days": [weekday], "at": at}},
        "monthly": {"monthly": {"days": [local.day], "at": at}},
        "yearly": {"yearly": {"month": local.strftime("%B"), "weekday": weekday, "nth": nth, "at": at}},
        "once": {"once": local.strftime("%Y-%m-%d %H:%M:%S")},
    }
    excluded = {"daily": {"at": at}, "exclude": {"dates": [local.date().isoformat()]}}
    yesterday = [{"name": "day", "from": "time", "offset": "-1d", "truncate": "day", "format": "%Y-%m-%d %H:%M"}]
    for name, form in (forms | {"excluded": excluded}).items():
        space.put("Schedule", name, {"pipeline": "load", "timeZone": zone, "parameters": yesterday, **form})

    runs = space.await_runs("load", len(forms))

    assert sorted(run["spec"]["event"]["trigger"]["name"] for run in runs) == sorted(forms)
    assert set(times(runs)) == {due}
    assert {run["spec"]["parameters"]["day"] for run in runs} == {f"{local.date() - timedelta(days=1)} 00:00"}
    assert instant(space.await_ready("Schedule", "excluded")["nextTimes"][0]) == due + timedelta(days=1)


def test_jitter_delays_the_run_but_not_its_time(space):
    held(space)
    due = (now() + timedelta(seconds=10)).replace(microsecond=0)
    delays = {name: jitter_delay(timedelta(seconds=15), space.name, name) for name in map("s{}".format, range(20))}
    name = max(delays, key=delays.get)
    space.put("Schedule", name, {"pipeline": "load", "once": due.isoformat(), "jitter": "15s"})

    (run,) = space.await_runs("load", 1)

    assert times([run]) == [due]
    assert instant(run["metadata"]["creationTimestamp"]) >= due + delays[name] > due


def test_behind_a_held_pipeline_latest_keeps_one_run_waiting_and_counts_the_rest(space):
    held(space)
    end = (now() + timedelta(seconds=10)).replace(microsecond=0)
    space.put("Schedule", "often", {"pipeline": "load", "interval": {"every": "1s"}, "end": end.isoformat()})
    created = instant(space.get("Schedule", "often")["metadata"]["creationTimestamp"])

    space.await_status("Schedule", "often", reason="Ended", skipped=(end - created).total_seconds() - 1)

    *older, newest = space.runs("load")
    assert {(phase(run), run["status"]["reason"]) for run in older} == {("Skipped", "Superseded")}
    assert times([newest]) == [end]
    assert "catchUp is Latest" in space.await_event("often", "Skipped")["message"]
    space.edit("Pipeline", "load", suspend=False)
    assert space.await_end(name_of(newest))["phase"] == "Succeeded"


def test_a_run_that_cannot_start_by_its_deadline_is_skipped_and_counted(space):
    held(space)
    due = (now() + timedelta(seconds=10)).isoformat(timespec="seconds")
    space.put("Schedule", "prompt", {"pipeline": "load", "once": due, "startingDeadline": "8s"})

    (run,) = space.await_runs("load", 1, "Skipped")

    assert run["status"]["reason"] == "StartingDeadline"
    space.await_status("Schedule", "prompt", skipped=1)


def test_nothing_fires_for_the_time_that_a_schedule_was_suspended(space):
    held(space)
    space.put("Schedule", "often", {"pipeline": "load", "interval": {"every": "1s"}, "catchUp": "All"})
    space.await_runs("load", 1)
    space.edit("Schedule", "often", suspend=True)
    suspended = now()
    space.await_status("Schedule", "often", reason="Suspended")
    until(lambda: now() > suspended + timedelta(seconds=6))

    resumed = now()
    space.edit("Schedule", "often", suspend=None)

    first = until(lambda: [time for time in times(space.runs("load")) if time > suspended])[0]
    assert first > resumed
    created = instant(space.get("Schedule", "often")["metadata"]["creationTimestamp"])
    fired = sum(time <= first for time in times(space.runs("load")))
    space.await_status("Schedule", "often", skipped=(first - created).total_seconds() - fired)


@pytest.mark.parametrize("what", ["time", "zone"])
def test_an_edit_fires_neither_a_past_time_of_the_new_schedule_nor_the_old_timer(space, what):
    held(space)
    old = (now() + timedelta(seconds=20)).replace(microsecond=0)
    space.put("Schedule", "daily", {"pipeline": "load", "daily": {"at": f"{old:%H:%M:%S}"}, "catchUp": "All"})
    created = instant(space.get("Schedule", "daily")["metadata"]["creationTimestamp"])
    until(lambda: now() > created + timedelta(seconds=3))
    new = created + timedelta(seconds=1) if what == "time" else old - timedelta(hours=1)

    space.edit(
        "Schedule", "daily", **{"daily": {"at": f"{new:%H:%M:%S}"}} if what == "time" else {"timeZone": "Etc/GMT-1"}
    )

    space.put("Schedule", "witness", {"pipeline": "load", "once": (old + timedelta(seconds=2)).isoformat()})
    (run,) = space.await_runs("load", 1)
    assert run["spec"]["event"]["trigger"]["name"] == "witness"
    assert instant(space.await_ready("Schedule", "daily")["nextTimes"][0]) == new + timedelta(days=1)


@pytest.mark.standalone
def test_after_an_outage_all_catches_up_latest_runs_once_and_a_deadline_is_checked(space, operator):
    for name in ("all", "latest", "edited", "alert"):
        space.pipeline(name, suspend=True, parameters=[{"name": "message", "default": ""}])
    for name in ("all", "latest"):
        space.put(
            "Schedule",
            name,
            {"pipeline": name, "interval": {"every": "2s"}, "catchUp": name.title(), "start": "2099-01-01"},
        )
    space.put("Schedule", "edited", {"pipeline": "edited", "yearly": {}})
    space.await_ready("Schedule", "edited")
    space.await_ready("Schedule", "latest")
    space.await_ready("Schedule", "all")

    with operator.stopped():
        # The operator trusts an edit's time only if it is in a later second than the last status write.
        stopped = now()
        until(lambda: now() > stopped + timedelta(seconds=1))
        start = (now() + timedelta(seconds=8)).replace(microsecond=0)
        end = start + timedelta(seconds=8)
        for name in ("all", "latest"):
            space.edit("Schedule", name, start=start.isoformat(), end=end.isoformat())
        space.edit("Schedule", "edited", yearly=None, once=end.isoformat())
        overdue = {"cron": f"{end.second} {end.minute} {end.hour} * * ?", "within": "1h", "pipeline": "alert"}
        space.put("Schedule", "watched", {"pipeline": "edited", "yearly": {}, "overdue": overdue})
        until(lambda: now() > end)

    every = times(space.await_runs("all", 5))
    assert (every[0], {later - earlier for earlier, later in pairwise(every)}) == (start, {timedelta(seconds=2)})
    space.await_status("Schedule", "latest", reason="Ended", skipped=4)
    assert times(space.runs("latest")) == times(space.await_runs("edited", 1)) == [end]
    (alert,) = space.await_runs("alert", 1)
    assert times([alert]) == [end]
    assert "No Run of Schedule watched succeeded" in alert["spec"]["parameters"]["message"]
