"""PipelineTriggers, on real Runs."""

from datetime import timedelta

import pytest

from e2e.support.kube import condition, name_of, now, phase, until


def follow(space, name, pipeline, *upstreams, **spec):
    listed = [{"pipeline": each} if isinstance(each, str) else each for each in upstreams]
    space.put("PipelineTrigger", name, {"pipeline": pipeline, "upstreams": listed, **spec})


def causes(runs):
    return [[upstream["run"] for upstream in run["spec"]["event"]["upstreams"]] for run in runs]


def held(space, *names, **spec):
    """Pipelines whose Runs wait, so that a scenario needs no pods."""
    for name in names:
        space.pipeline(name, suspend=True, **spec)


def stopped(space, pipeline, name, **parameters):
    """The quickest Run that ends."""
    space.put("Run", name, {"pipeline": pipeline, "stop": True, "parameters": parameters})
    space.await_end(name)


def on_stop(pipeline):
    return {"pipeline": pipeline, "outcomes": ["Stopped"]}


def test_each_outcome_reaches_just_the_triggers_that_want_it(space):
    space.pipeline(
        "load",
        'exit "$code"',
        parameters=[{"name": "code"}],
        concurrencyPolicy="Allow",
        retries=1,
        labels={"team": "finance"},
    )
    held(space, "good", "bad", "any", "team", "others")
    follow(space, "good", "good", "load")
    follow(space, "bad", "bad", {"pipeline": "load", "outcomes": ["Failed", "Stopped"]})
    follow(space, "any", "any", {"pipeline": "load", "outcomes": ["Succeeded", "Failed", "Stopped"]}, "load")
    follow(space, "team", "team", {"selector": {"matchLabels": {"team": "finance"}}, "outcomes": ["Failed"]})
    follow(space, "others", "others", {"selector": {"matchLabels": {"team": "sales"}}, "outcomes": ["Failed"]})

    space.start("load", "passes", code="0")
    space.start("load", "fails", code="1")
    stopped(space, "load", "halts")

    for run in ("passes", "fails", "halts"):
        space.await_status("Run", run, announced=True)
    space.await_runs("any", 3)
    space.await_runs("bad", 2)
    space.await_runs("team", 1)
    got = {name: sorted(causes(space.runs(name))) for name in ("good", "bad", "any", "team", "others")}
    assert got == {
        "good": [["passes"]],
        "bad": [["fails"], ["halts"]],
        "any": [["fails"], ["halts"], ["passes"]],
        "team": [["fails"]],
        "others": [],
    }


def test_the_payload_is_that_of_the_upstream_run_as_it_ran(space):
    awkward = '"quoted" {"json": 1} $(HOME) $$ \'; echo hi'
    space.secret("token", {"value": "hush"})
    env = [
        {"name": "MODE", "value": "full-$(day)"},
        {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "token", "key": "value"}}},
    ]
    parameters = [{"name": "day"}, {"name": "region", "default": "eu"}, {"name": "unmapped", "default": "x"}]
    space.pipeline(
        "load",
        'echo "note=$day" >/dev/termination-log',
        parameters=parameters,
        container={"env": env, "args": ["--day=$(day)"]},
    )
    origins = {
        "day": "parameters.day",
        "region": "parameters.region",
        "note": "outputs.note",
        "mode": "containers.main.env.MODE",
        "argument": "containers.main.args.0",
        "image": "containers.main.image",
        "outcome": "outcome",
        "token": "containers.main.env.TOKEN",
    }
    mapped = [
        {"name": name, "from": f"upstream.{origin}", "optional": name == "token"} for name, origin in origins.items()
    ]
    follow(space, "after", "report", "load", parameters=mapped)
    space.await_status("PipelineTrigger", "after", reason="PipelineNotFound")
    space.await_end(run := space.start("load", day=awkward))
    image = space.pods(run)[0]["spec"]["containers"][0]["image"]
    space.pipeline("load", "changed", container={"image": "other:2"})
    space.await_status("Run", run, announced=True)
    space.delete("Run", run)

    declared = [{"name": name, "default": "default"} for name in (*origins, "unmapped")]
    space.pipeline("report", "; ".join(f'echo "${name}"' for name in (*origins, "unmapped")), parameters=declared)

    (report,) = space.await_runs("report", 1, "Succeeded")
    expected = [awkward, "eu", awkward, f"full-{awkward}", f"--day={awkward}", image, "Succeeded", "default", "default"]
    assert space.output_of(name_of(report)).splitlines() == expected


def test_a_new_recreated_or_resumed_trigger_replays_no_history(space):
    held(space, "load", "report")
    for n in range(5):
        stopped(space, "load", f"before-{n}")
    follow(space, "after", "report", on_stop("load"))
    stopped(space, "load", "sixth")
    space.await_runs("report", 1)
    space.await_status("Run", "sixth", announced=True)

    space.delete("PipelineTrigger", "after")
    follow(space, "after", "report", on_stop("load"), suspend=True)
    space.await_status("PipelineTrigger", "after", reason="Suspended")
    stopped(space, "load", "while-suspended")
    space.await_status("PipelineTrigger", "after", skipped=1)
    space.await_event("after", "Skipped")
    space.edit("PipelineTrigger", "after", suspend=False)
    space.await_status("PipelineTrigger", "after", reason="Watching")
    stopped(space, "load", "seventh")

    assert sorted(causes(space.await_runs("report", 2))) == [["seventh"], ["sixth"]]


def test_the_trigger_that_closes_a_cycle_is_stalled_and_spells_it_out(space):
    held(space, "a", "b", "c")
    follow(space, "z-first", "b", "a")
    follow(space, "y-second", "c", "b")
    follow(space, "everything", "a", {"selector": {}})
    for name in ("z-first", "y-second", "everything"):
        space.await_ready("PipelineTrigger", name)

    follow(space, "closing", "a", "c")

    assert "c -> a -> b -> c" in space.await_status("PipelineTrigger", "closing", reason="Cycle")["message"]
    assert condition(space.get("PipelineTrigger", "closing"), "Stalled")
    assert "follows" not in space.await_ready("PipelineTrigger", "everything")
    space.await_ready("PipelineTrigger", "z-first")
    space.delete("PipelineTrigger", "y-second")
    space.await_ready("PipelineTrigger", "closing")


def test_all_pairs_runs_by_key_and_shows_what_is_awaited(space):
    held(space, "orders", "rates", "report", parameters=[{"name": "day"}, {"name": "run", "default": ""}])
    mapped = [
        {"name": "day", "from": "upstream.parameters.day"},
        {"name": "run", "from": "upstream.run", "source": "rates"},
    ]
    follow(
        space,
        "both",
        "report",
        on_stop("orders"),
        on_stop("rates"),
        match="All",
        join={"key": ["day"]},
        parameters=mapped,
    )
    stopped(space, "orders", "orders-1", day="1")
    stopped(space, "rates", "rates-2", day="2")

    status = space.await_status("PipelineTrigger", "both", reason="Joining", waiting=2)
    assert [(each["key"], each["arrived"], each["awaited"]) for each in status["joins"]] == [
        ({"day": "1"}, {"orders": 1}, ["rates"]),
        ({"day": "2"}, {"rates": 1}, ["orders"]),
    ]

    stopped(space, "orders", "orders-2", day="2")
    (run,) = space.await_runs("report", 1)
    assert run["spec"]["parameters"] == {"day": "2", "run": "rates-2"}
    assert "'rates' (day=1)" in space.await_status("PipelineTrigger", "both", waiting=1)["message"]


@pytest.mark.standalone
def test_a_half_that_expired_in_an_outage_pairs_with_nothing_and_an_ending_in_it_still_fires(space, operator):
    held(space, "a", "b", "report", "notify")
    space.pipeline("slow", "trap 'exit 1' TERM; sleep 600 & wait")
    follow(space, "both", "report", on_stop("a"), on_stop("b"), match="All", join={"within": "30s"})
    follow(space, "after-slow", "notify", {"pipeline": "slow", "outcomes": ["Failed"]})
    pod = space.await_pod(space.start("slow", "slow-1"))
    stopped(space, "a", "a-1")
    expiry = now() + timedelta(seconds=31)
    space.await_status("PipelineTrigger", "both", waiting=1)

    with operator.stopped():
        space.patch("Pod", pod, {"spec": {"activeDeadlineSeconds": 1}})
        until(lambda: now() > expiry and condition(space.get("Job", "slow-1"), "Failed"))
    stopped(space, "b", "b-1")

    status = space.await_status("PipelineTrigger", "both", skipped=1, waiting=1)
    assert (status["joins"][0]["awaited"], "a-1" in status["lastSkip"]) == (["a"], True)
    assert space.await_event("both", "Dropped")["type"] == "Warning"
    stopped(space, "a", "a-2")
    assert [sorted(each) for each in causes(space.await_runs("report", 1))] == [["a-2", "b-1"]]
    assert causes(space.await_runs("notify", 1)) == [["slow-1"]]
    assert phase(space.get("Run", "slow-1")) == "Failed"
