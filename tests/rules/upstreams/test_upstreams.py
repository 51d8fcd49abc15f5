"""Which Pipelines a PipelineTrigger follows, and what it takes from their Runs."""

from dataclasses import replace
from itertools import product

import pytest

from onset.rules.times import window_of
from onset.rules.upstreams import receiving
from onset.rules.upstreams.graph import by_seniority, graph_of
from onset.rules.upstreams.upstream_arrivals import UpstreamArrivals
from tests.builders import at, condition, finished, ledger, pipeline_trigger, stamp
from tests.rules.support import Desk, calls_of

PIPELINES = {"load": {"team": "finance"}, "report": {"team": "sales"}, "notify": {}, "page": {}}
EVERY = {"selector": {}, "outcomes": ["Failed"]}
AT_WORK = {"observedGeneration": 1}


def link(upstream, downstream, **rest):
    return pipeline_trigger(upstream, name=f"to-{downstream}", pipeline=downstream, **rest)


def graph(*triggers):
    return graph_of(by_seniority(triggers), PIPELINES)


def cycles(*triggers):
    found = graph(*triggers)
    return {trigger.name: cycle for trigger in triggers if (cycle := found.cycle(trigger.name))}


def test_a_diamond_is_no_cycle():
    triggers = link("a", "b"), link("a", "c"), pipeline_trigger("b", "c", pipeline="d")
    assert (cycles(*triggers), sorted(graph(*triggers).followers("a"))) == ({}, ["to-b", "to-c"])


def test_a_pipeline_cannot_follow_itself():
    assert cycles(link("a", "a")) == {"to-a": ["a", "a"]}


def test_only_the_trigger_that_closes_a_cycle_is_refused_and_the_cycle_is_spelled_out():
    triggers = [link("c", "a", meta={"created": "09:00"}), link("a", "b"), link("b", "c")]
    assert cycles(*triggers) == {"to-a": ["c", "a", "b", "c"]}


@pytest.mark.parametrize(
    "status",
    [AT_WORK, {"observedGeneration": 2, "conditions": [condition("Ready", "False", "Cycle")]}],
    ids=["when it is edited", "and from then on"],
)
def test_an_older_trigger_that_closes_a_cycle_is_the_one_refused(status):
    older, newer = (
        link("b", "a", status=status, meta={"generation": 2}),
        link("a", "b", status=AT_WORK, meta={"created": "09:00"}),
    )
    assert list(cycles(older, newer)) == ["to-a"]


def test_an_unreadable_trigger_disturbs_no_other():
    found = graph(link("a", "b"), link("b", "a", match="Some"))
    assert (found.follows("to-b"), found.follows("to-a")) == ({"a": {"Succeeded"}}, {})


def expression(operator, *values):
    return {"matchExpressions": [{"key": "team", "operator": operator, "values": values}]}


SELECTORS = {
    "every one": ({}, {"load", "report", "page"}),
    "labels": ({"matchLabels": {"team": "finance"}}, {"load"}),
    "In": (expression("In", "sales", "ops"), {"report"}),
    "NotIn, which takes those without the label": (expression("NotIn", "sales"), {"load", "page"}),
    "Exists": (expression("Exists"), {"load", "report"}),
    "DoesNotExist": (expression("DoesNotExist"), {"page"}),
    "both at once": ({"matchLabels": {"team": "finance"}, **expression("In", "sales")}, set()),
}


@pytest.mark.parametrize(("selector", "chosen"), SELECTORS.values(), ids=SELECTORS)
def test_selectors(selector, chosen):
    assert set(graph(link({"selector": selector}, "notify")).follows("to-notify")) == chosen


@pytest.mark.parametrize("upstream", ["notify", EVERY], ids=["by name", "by a selector of its own"])
def test_a_selector_leaves_out_all_that_follow_its_pipeline(upstream):
    found = graph(link(EVERY, "notify"), link(upstream, "page"))
    assert (set(found.follows("to-notify")), found.cycle("to-notify")) == ({"load", "report"}, None)


def test_outcomes_add_up_for_a_pipeline_that_is_both_named_and_selected():
    assert graph(pipeline_trigger("load", EVERY)).follows("after")["load"] == {"Succeeded", "Failed"}


class Follower(Desk):
    def __init__(self, *named, since=None, **spec):
        self.trigger = pipeline_trigger(*named, **spec)
        born = self.trigger.created
        super().__init__(None, ledger(id=self.trigger.uid, born=born, since=at(since) if since else born))

    def look(self, *runs, refusal=None, **options):
        """The Runs that follow, when `runs` are the finished Runs that exist."""
        follows = graph(self.trigger).follows(self.trigger.name)
        self.arrival_source = UpstreamArrivals(self.trigger, {run.uid: run for run in runs})
        followed = [run for run in runs if receiving.is_interested(follows, self.ledger.born, run)]
        state, window = receiving.with_spec(self.ledger, self.trigger, at("10:00")), window_of(self.trigger.spec)
        self.received = receiving.receive(state, self.index, self.arrival_source, followed, window, refusal)
        self.ledger = self.received.ledger
        if self.received.is_behind and self.trigger.spec.match == "All":
            options |= {"room": 0, "may_expire": False}
        return self.advance(**options)

    def catch_up(self, runs, **options):
        """Looks until nothing changes, and announces each Run that is noted. Keeps the Ledger's largest size."""
        made, before, self.largest = [], None, 0
        while self.ledger != before:
            before = self.ledger
            made += self.look(*runs, **options)
            runs = [announced(run) if run.uid in self.ledger.noted else run for run in runs]
            self.largest = max(self.largest, self.size)
        return made


def causes(runs):
    return [[each.run for each in run.spec.event.upstreams] for run in runs]


def announced(run):
    return replace(run, status=run.status.but(announced=True))


def mapping(origin, **rest):
    return [{"name": "value", "from": origin, **rest}]


def test_only_runs_that_end_after_the_trigger_was_made_fire_it():
    earlier = [finished(f"load-{n}", f"0{n}:00", parameters={"n": str(n)}) for n in range(1, 6)]
    sixth = finished("load-6", "07:00", parameters={"n": "6"})
    follower = Follower(meta={"created": "06:00"}, parameters=mapping("upstream.parameters.n"))
    assert follower.look(*earlier) == []
    assert [run.spec.parameters for run in follower.look(*earlier, sixth)] == [{"value": "6"}]
    assert Follower(meta={"created": "08:00", "uid": "made-anew"}).look(*earlier, sixth) == []


def test_a_run_fires_once_however_often_it_is_seen_and_its_note_is_let_go():
    follower, first, second = Follower(), finished("load-1", "09:00"), finished("load-2", "09:30")
    assert causes(follower.look(first) + follower.look(first)) == [["load-1"]]
    assert causes(follower.look(announced(first), second) + follower.look(announced(first), second)) == [["load-2"]]
    assert list(follower.ledger.noted.values()) == ["load-2"]


def test_a_run_made_again_under_the_same_name_fires_again():
    follower, first = Follower(), finished("load-1", "09:00")
    assert len({run.name for run in follower.look(first) + follower.look(replace(first, uid="again"))}) == 2


def test_a_run_announced_before_the_operator_saw_the_trigger_fires_once():
    follower, missed = Follower(meta={"created": "09:00"}, since="09:00:02"), announced(finished("load-1", "09:00:01"))
    later = finished("load-2", "09:30")
    made = follower.look(missed) + follower.look(missed, later) + follower.look(missed, later)
    assert causes(made) == [["load-1"], ["load-2"]]


@pytest.mark.parametrize(
    ("outcomes", "fired"),
    [(None, ["Succeeded"]), (["Failed", "Stopped"], ["Failed", "Stopped"])],
    ids=["by default", "as asked"],
)
def test_outcomes_that_count(outcomes, fired):
    runs = [finished(phase.lower(), "09:00", phase) for phase in ("Succeeded", "Failed", "Stopped", "Skipped")]
    made = Follower({"pipeline": "load", "outcomes": outcomes}).look(*runs)
    assert [run.spec.event.upstreams[0].outcome for run in made] == fired


def test_a_run_that_is_being_deleted_or_ended_outside_start_and_end_fires_nothing():
    runs = [finished(f"load-{hour}", f"0{hour}:00") for hour in (1, 2, 4)]
    deleted = finished("gone", "02:30", meta={"deletionTimestamp": stamp("02:31")})
    assert causes(Follower(start="2027-03-01 02:00", end="2027-03-01 03:00").look(*runs, deleted)) == [["load-2"]]


def test_runs_that_end_during_suspension_are_counted_and_do_not_fire_afterwards():
    follower, run = Follower(), finished("load-1", "09:00")
    assert follower.look(run, refusal="the trigger is suspended") + follower.look(run) == []
    assert (follower.ledger.skipped, follower.ledger.last_skip) == (
        1,
        "Skipped upstream Run load-1: the trigger is suspended",
    )


def test_runs_beyond_the_ledgers_room_wait_outside_it_and_all_fire_in_order():
    runs = [finished(f"load-{n}", f"09:{n:02}", parameters={"big": "x" * 30_000}) for n in range(20)]
    follower = Follower(parameters=mapping("upstream.parameters.big"))
    assert (follower.look(*runs[::-1], room=0), follower.received.left_over) == ([], {"load": 6})
    assert causes(follower.look(*runs) + follower.look(*runs)) == [[run.name] for run in runs]


RAN = finished(
    "load-1",
    "09:30",
    time="02:00",
    parameters={"day": "given"},
    status={
        "reason": "Completed",
        "message": "Job load-1 succeeded",
        "startTime": stamp("09:00"),
        "parameters": {"day": "given", "region": "eu"},
        "outputs": {"dir": '{"it\'s": "$(x)"}'},
        "containers": {"main": {"image": "loader:1", "env": {"MODE": "fast"}, "args": {"0": "-v", "1": "--day=given"}}},
    },
)
OFFERED = {
    "time": "2027-03-01T02:00:00Z",
    "upstream.parameters.day": "given",
    "upstream.parameters.region": "eu",
    "upstream.outputs.dir": '{"it\'s": "$(x)"}',
    "upstream.containers.main.image": "loader:1",
    "upstream.containers.main.env.MODE": "fast",
    "upstream.containers.main.args.1": "--day=given",
    "upstream.run": "load-1",
    "upstream.pipeline": "load",
    "upstream.outcome": "Succeeded",
    "upstream.reason": "Completed",
    "upstream.message": "Job load-1 succeeded",
    "upstream.startTime": "2027-03-01T09:00:00Z",
    "upstream.completionTime": "2027-03-01T09:30:00Z",
}


@pytest.mark.parametrize(("origin", "value"), OFFERED.items(), ids=OFFERED)
def test_a_mapped_value_arrives_unchanged_even_after_its_run_was_pruned(origin, value):
    follower = Follower(parameters=mapping(origin))
    follower.look(RAN, room=0)
    (run,) = follower.look()
    assert (run.spec.parameters, run.spec.event.time) == ({"value": value}, at("02:00"))


def test_values_that_are_not_mapped_go_nowhere():
    follower = Follower()
    (run,) = follower.look(RAN)
    assert "given" not in str(run.spec.to_json()) + str(follower.dispatches)


def test_an_output_that_was_cut_off_fails_the_run_by_name():
    cut = finished("load-1", "09:00", status={"outputsError": "it may be cut off"})
    (run,) = Follower(parameters=mapping("upstream.outputs.dir")).look(cut)
    assert run.spec.event.errors == [
        "parameter 'value' has no value: upstream.outputs.dir of load is missing (it may be cut off)"
    ]


def by_day(**spec):
    return Follower("load", "rates", match="All", join={"key": ["day"]}, **spec)


def rates(day, ended):
    return finished(f"rates-{day}", ended, pipeline="rates", status={"outputs": {"day": day}})


def test_runs_meet_on_a_parameter_or_an_output():
    loads = [finished(f"load-{day}", "09:00", parameters={"day": day}) for day in "12"]
    (run,) = by_day(parameters=mapping("upstream.run", source="load")).look(
        *loads, rates("2", "09:30"), rates("3", "09:40")
    )
    assert (causes([run]), run.spec.event.key, run.spec.parameters) == (
        [["load-2", "rates-2"]],
        {"day": "2"},
        {"value": "load-2"},
    )


@pytest.mark.parametrize(
    "rates_ended", ["08:00", "09:30"], ids=["the one with the parameter", "the one with the output"]
)
def test_the_join_key_can_be_mapped_whichever_upstream_ends_last(rates_ended):
    load = finished("load-1", "09:00", parameters={"day": "1"})
    (run,) = by_day(parameters=mapping("upstream.parameters.day")).look(load, rates("1", rates_ended))
    assert (run.spec.parameters, run.spec.event.errors) == ({"value": "1"}, None)


def busy(count, **parameters):
    return [finished(f"load-{n}", f"{n // 3600:02}:{n // 60 % 60:02}:{n % 60:02}", **parameters) for n in range(count)]


@pytest.mark.parametrize("key", [[], ["day"]], ids=["no key", "a key"])
def test_a_join_gets_the_newest_run_of_a_busy_upstream_and_holds_none_back(key):
    newest = mapping("upstream.run", source="load")
    follower = Follower("load", "rates", match="All", join={"key": key}, parameters=newest)

    (run,) = follower.look(*busy(510, parameters={"day": "1"}), rates("1", "09:30"))

    assert (run.spec.parameters, follower.received.left_over) == ({"value": "load-509"}, {})
    assert (len(run.spec.event.upstreams), follower.ledger.skipped) == (501, 10)


def test_a_set_that_never_completes_makes_way_for_the_next():
    today = finished("load-today", "09:00", parameters={"day": "2"})
    assert causes(by_day().look(*busy(500, parameters={"day": "1"}), today, rates("2", "09:30"))) == [
        ["load-today", "rates-2"]
    ]


def test_a_join_waits_until_it_has_taken_in_a_whole_backlog(monkeypatch):
    monkeypatch.setattr(receiving, "_NOTED_RUNS", 10)
    follower = Follower("load", "rates", match="All", parameters=mapping("upstream.run", source="load"))
    runs = [rates("1", "00:00"), *busy(15)]

    assert follower.look(*runs) == []
    (run,) = follower.look(*(announced(run) if run.uid in follower.ledger.noted else run for run in runs))

    assert run.spec.parameters == {"value": "load-14"}


def test_runs_that_each_need_a_run_of_their_own_are_never_dropped_for_room():
    follower = Follower()
    follower.look(*busy(510), room=0)
    assert (follower.received.left_over, follower.ledger.skipped) == ({"load": 10}, 0)


def test_1100_pairs_that_end_in_opposite_orders_all_meet():
    loads = [
        finished(f"load-{day}", f"08:{day // 60:02}:{day % 60:02}", parameters={"day": str(day)}) for day in range(1100)
    ]
    others = [rates(str(1099 - n), f"09:{n // 60:02}:{n % 60:02}") for n in range(1100)]
    follower = by_day()
    made = follower.catch_up([*loads, *others])
    assert sorted(causes(made)) == sorted([f"load-{day}", f"rates-{day}"] for day in range(1100))
    assert (follower.waiting(), follower.ledger.pages, follower.ledger.skipped) == ([], [], 0)


def test_510_keys_that_never_complete_keep_no_pair_from_running():
    loads = [finished(f"load-{day}", "08:00", parameters={"day": str(day)}) for day in range(511)]
    follower = by_day()
    assert causes(follower.catch_up([*loads, rates("510", "09:00")])) == [["load-510", "rates-510"]]
    assert (follower.incomplete(), follower.counts(), follower.ledger.skipped) == (510, {"load": 510}, 0)


@pytest.mark.parametrize(
    ("suspended", "skipped", "waiting"),
    [("08:00", 20_000, 0), ("09:30", 0, 20_000)],
    ids=["before they ended", "after they ended"],
)
def test_a_suspended_trigger_that_owes_20_000_runs_keeps_a_small_ledger(suspended, skipped, waiting):
    first = finished("load", "09:00")
    runs = [replace(first, name=f"{n:057}", uid=f"{n:036}") for n in range(20_000)]
    follower = Follower(suspend=True, meta={"generation": 2, "edited": suspended})
    follower.catch_up(runs, refusal="the trigger is suspended", room=0)
    assert (follower.ledger.skipped, (follower.counts() + follower.received.left_over).total()) == (skipped, waiting)
    assert follower.largest < 300_000


def selected_by(selector, pipelines):
    return set(graph_of({"trigger": pipeline_trigger({"selector": selector}).spec}, pipelines).follows("trigger"))


def test_tests_of_one_label_must_all_hold():
    pipelines = {"a": {"team": "a"}, "b": {"team": "b"}, "c": {"team": "c"}, "none": {}}
    selects = {
        ("In", "ab"): {"a", "b"},
        ("In", "bc"): {"b", "c"},
        ("In", ""): set(),
        ("NotIn", "a"): {"b", "c", "none"},
        ("NotIn", "b"): {"a", "c", "none"},
        ("Exists", ""): {"a", "b", "c"},
        ("DoesNotExist", ""): {"none"},
    }
    for first, second in product(selects, repeat=2):
        tests = [{"key": "team", "operator": name, "values": list(values)} for name, values in (first, second)]
        both = selects[first] & selects[second]
        assert selected_by({"matchExpressions": tests}, pipelines) == both
        assert selected_by({"matchExpressions": tests, "matchLabels": {"team": "b"}}, pipelines) == both & {"b"}


def test_the_size_of_a_selector_does_not_multiply_the_work_for_each_pipeline():
    tests = [{"key": f"key{number}", "operator": "NotIn", "values": ["a"]} for number in range(100)]
    spec = pipeline_trigger({"selector": {"matchExpressions": tests}}).spec
    graph = graph_of({"trigger": spec}, {f"p{number}": {"key1": "b"} for number in range(100)})
    assert calls_of(lambda: graph.follows("trigger")) < 20 * 100
