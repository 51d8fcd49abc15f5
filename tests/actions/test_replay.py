"""The Runs that `run --trigger`, `rerun` and `backfill` make."""

from dataclasses import replace

import pytest

from onset.actions import replay
from onset.actions.backfill_plan import plan_backfill
from onset.api import kinds, labels
from onset.explain import reruns
from onset.explain.errors import CommandError
from onset.explain.snapshot import Snapshot
from onset.explain.target import Target
from tests.builders import (
    CONNECTIONS,
    at,
    declared,
    file_trigger,
    finished,
    pipeline,
    pipeline_trigger,
    run,
    schedule,
    source,
    stamp,
    stored,
)

DAY = [{"name": "day", "from": "time", "format": "%Y-%m-%d"}]
BY_DAY = {"match": "All", "join": {"key": ["day"]}}
DATED = [source(name, regex=r"(?P<day>\d+)") for name in ("orders", "rates")]


def events(trigger, *files):
    return [each["spec"]["event"] for each in replay.file_runs(trigger, pipeline(), CONNECTIONS, files, "2027-03-01")]


@pytest.mark.parametrize(
    ("connection", "pasted"),
    [
        *[("s3", each) for each in ("/in/a b.csv", "in/a b.csv", "s3://finance/in/a b.csv", "finance/in/a b.csv")],
        ("sftp", "sftp://partner.example:22/in/a%20b.csv"),
        ("sftp", "sftp://feed@partner.example/in/a b.csv"),
        ("sftp", "/onset/files/in/in/a b.csv"),
        ("volume", "/data/in/a b.csv"),
        ("volume", "file:///data/in/a%20b.csv"),
    ],
)
def test_a_file_goes_by_any_of_its_names_and_has_no_version(connection, pasted):
    ((file,),) = [event["files"] for event in events(file_trigger(source(connection=connection)), pasted)]
    assert file["path"] == "/in/a b.csv"
    assert not file.keys() & {"version", "size"}


@pytest.mark.parametrize("files", [[], ["https://rates.example/today"]])
def test_an_http_source_needs_no_file(files):
    (event,) = events(file_trigger(source(connection="http", path="/today")), *files)
    assert event["files"][0]["url"] == "https://rates.example/today"


def test_files_are_grouped_as_the_trigger_groups_them():
    assert [len(each["files"]) for each in events(file_trigger(), "/in/a", "/in/b", "in/a")] == [1, 1]
    (batch,) = events(file_trigger(runPer="Batch"), "/in/a")
    (joined,) = events(file_trigger(*DATED, **BY_DAY), "/orders/5", "/rates/5")
    assert (batch["batch"], len(joined["files"]), joined["key"]) == (True, 2, {"day": "5"})


@pytest.mark.parametrize(
    ("trigger", "files", "cause"),
    [
        (file_trigger(), [], "needs a --file"),
        (file_trigger(), ["/out/a"], "no source .* covers '/out/a'"),
        (file_trigger(), ["s3://other/in/a"], "no source"),
        (file_trigger(source(connection="gone")), ["/in/a"], "Connection gone"),
        (file_trigger(*DATED, **BY_DAY), ["/orders/5"], "for source rates"),
        (file_trigger(*DATED, **BY_DAY), ["/orders/5", "/rates/6"], "don't agree on join.key"),
    ],
)
def test_files_that_the_trigger_would_not_take_are_refused(trigger, files, cause):
    with pytest.raises(CommandError, match=cause):
        events(trigger, *files)


def test_a_value_that_only_a_listing_knows_can_be_given_by_hand():
    trigger, load = (
        file_trigger(parameters=[{"name": "size", "from": "file.size"}]),
        pipeline(parameters=declared("size")),
    )
    with pytest.raises(CommandError, match="-p NAME=VALUE"):
        replay.checked(replay.file_runs(trigger, load, CONNECTIONS, ["/in/a"], None)[0], load)
    (manifest,) = replay.file_runs(replay.with_values(trigger, {"size": "7"}), load, CONNECTIONS, ["/in/a"], None)
    assert replay.checked(manifest, load)["spec"]["parameters"] == {"size": "7"}


@pytest.mark.parametrize(
    ("time", "expected"),
    [("2027-03-01", "2027-02-28T17:00:00Z"), ("2027-03-01 12:00", "2027-03-01T03:00:00Z")],
)
def test_a_date_means_the_schedules_time_on_that_day(time, expected):
    nightly = schedule(daily={}, timeZone="Asia/Tokyo", parameters=DAY, startingDeadline="1m", catchUp="Latest")
    manifest = replay.scheduled_run(nightly, pipeline(), time)
    assert (manifest["spec"]["event"]["time"], manifest["spec"]["parameters"]) == (expected, {"day": "2027-03-01"})
    assert labels.TRIGGER_UID not in manifest["metadata"]["annotations"]


UPSTREAM_RUNS = [
    finished("a-1", "01:00", pipeline="a", parameters={"day": "1"}),
    finished("b-1", "02:00", pipeline="b", parameters={"day": "1"}),
    finished("a-2", "03:00", pipeline="a", parameters={"day": "2"}),
    finished("b-2", "04:00", "Failed", pipeline="b", parameters={"day": "2"}),
]


def upstreams(named=(), **spec):
    follows, runs = {"a": {"Succeeded"}, "b": {"Succeeded"}}, {each.name: each for each in UPSTREAM_RUNS}
    (manifest,) = replay.upstream_runs(pipeline_trigger("a", "b", **spec), pipeline(), follows, runs, named, None)
    return sorted(each["run"] for each in manifest["spec"]["event"]["upstreams"])


def test_a_pipeline_trigger_takes_the_newest_upstream_runs_that_fit():
    assert upstreams() == ["a-2"]
    assert upstreams(["a-1"]) == ["a-1"]
    assert upstreams(match="All") == ["a-2", "b-1"]
    assert upstreams(**BY_DAY) == upstreams(["b-1"], **BY_DAY) == ["a-1", "b-1"]


@pytest.mark.parametrize(
    ("named", "cause"), [("b-2", "is Failed"), ("a-2", "agree on join.key"), ("a-", "did you mean")]
)
def test_an_upstream_run_that_does_not_fit_is_refused(named, cause):
    with pytest.raises(CommandError, match=cause):
        upstreams([named], **BY_DAY)


def attempt(name, phase, created, time="02:00", rerun_as=None):
    event = {"trigger": {"kind": "Schedule", "name": "tick"}}
    meta = {"created": created, "annotations": {labels.RERUN_AS: rerun_as} if rerun_as else {}}
    return run(name, time=time, event=event, status={"phase": phase}, meta=meta)


def under_latest(attempted):
    return replace(attempted, annotations=attempted.annotations | {labels.LATEST_ONLY: "true"})


@pytest.mark.parametrize(
    ("later", "rerun_as", "expected"),
    [
        pytest.param([], None, ["first"], id="never rerun"),
        pytest.param([attempt("second", "Succeeded", "04:00")], None, [], id="succeeded since"),
        pytest.param([attempt("second", "Waiting", "04:00")], "second", [], id="being rerun"),
        pytest.param([], "second", [], id="its rerun was pruned"),
        pytest.param([attempt("second", "Failed", "04:00")], "second", ["second"], id="failed twice is run once"),
        pytest.param([attempt("second", "Skipped", "04:00")], "second", ["first"], id="its rerun was skipped"),
        pytest.param([attempt("other", "Succeeded", "04:00", "04:00")], None, ["first"], id="another time succeeded"),
        pytest.param([attempt("before", "Succeeded", "02:00")], None, ["first"], id="succeeded only before"),
    ],
)
@pytest.mark.parametrize("as_made", [replace, under_latest], ids=["open failures", "other failures"])
def test_which_failures_are_rerun(later, rerun_as, expected, as_made):
    runs = map(as_made, [attempt("first", "Failed", "03:00", rerun_as=rerun_as), *later])
    assert [each.name for each in reruns.still_failed(Snapshot(runs), "load")] == expected


def test_a_rerun_that_cannot_help_says_what_can():
    files = {"trigger": {"kind": "FileTrigger", "name": "files"}, "files": [{"source": "in", "path": "/in/a; b"}]}
    changed = finished("r", "10:00", "Failed", status={"reason": "FileChanged"}, time="09:00", event=files)
    seen = Snapshot([changed, file_trigger(source(changes=["Created"]))])
    command = f"`onset run --trigger filetrigger/files --file '/in/a; b' --time {stamp('09:00')} -n data`"
    advice = reruns.blocker(changed, seen, Target("data"))
    assert advice.endswith(f"{command}. To dismiss it: `onset dismiss r -n data`.")
    assert "hasn't ended" in reruns.blocker(run(), seen, Target())


@pytest.mark.parametrize("path", ["/in/*.csv", "/in/a?", "/in/[ab].csv", "/in/{a,b}", "/in/{1..3}", "s3://finance/*/a"])
def test_a_glob_is_refused(path):
    with pytest.raises(CommandError, match="looks like a glob"):
        replay.file_runs(file_trigger(), pipeline(), CONNECTIONS, ["/in/first", path], None)


@pytest.mark.parametrize(
    ("connection", "pattern", "path"),
    [("s3", "/in/*", "/in/report[1].csv"), ("s3", "/in/*", "/in/{4F2A}.xml"), ("http", "/rates?d=*", "/rates?d=*")],
)
def test_a_name_that_is_hardly_a_glob_needs_no_flag(connection, pattern, path):
    trigger = file_trigger(source(connection=connection, path=pattern))
    (made,) = replay.file_runs(trigger, pipeline(), CONNECTIONS, [path], None)
    assert made["spec"]["event"]["files"][0]["path"] == path


def test_an_event_that_the_gate_finds_too_large_is_refused():
    files = [{"source": "in", "path": f"/in/{n}{'x' * 300}"} for n in range(1000)]
    with pytest.raises(CommandError, match="over the limit"):
        replay.checked({"spec": {"pipeline": "load", "event": {"files": files}}}, pipeline())


def test_a_backfill_includes_both_ends_and_goes_on_after_its_newest_run():
    plan = plan_backfill(schedule(cron="0 * * * *"), at("01:00"), at("04:00"), now=at("12:00"))
    assert plan.times == [at(f"0{hour}:00") for hour in (1, 2, 3, 4)]
    survivor = stored(kinds.RUN, plan.run_at(at("02:00"), pipeline()))
    assert plan.remaining([survivor], None) == plan.remaining([], at("03:00")) == [at("03:00"), at("04:00")]
    assert list(survivor.annotations) == [labels.PIPELINE_UID]


@pytest.mark.parametrize(
    ("first", "last", "cause"),
    [
        ("13:00", "14:00", "in the future"),
        ("11:00", "13:00", "includes 2027-03-01T13:00:00Z"),
        ("03:00", "02:00", "is before --from"),
        ("01:10", "01:20", "has no time"),
        ("2007-03-01T00:00", "12:00", "175,333 times, over the limit"),
    ],
)
def test_a_backfill_refuses(first, last, cause):
    with pytest.raises(CommandError, match=cause):
        plan_backfill(schedule(cron="0 * * * *"), at(first), at(last), now=at("12:00"))
