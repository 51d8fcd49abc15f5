"""What the views read of the record, and what they say about the rest."""

from urllib.parse import urlencode

import pytest

from onset.api import labels
from tests.builders import stamp
from tests.ui.fake_cluster import run_body
from tests.ui.test_views import add_a_page_for_each_day, runs_in


def after(run, ended):
    times = {"time": stamp(ended), "completionTime": stamp(ended)}
    upstream = {"pipeline": "load", "run": run, "outcome": "Succeeded", **times}
    return {
        "pipeline": "report",
        "event": {"trigger": {"kind": "PipelineTrigger", "name": "after"}, "upstreams": [upstream]},
    }


def add_follower(cluster):
    cluster.pipeline("load")
    cluster.pipeline("report")
    cluster.ready("pipelinetriggers", "after", {"pipeline": "report", "upstreams": [{"pipeline": "load"}]}, "Watching")


async def test_a_run_reads_a_few_pages_of_its_followers_and_offers_the_rest(page, cluster):
    add_follower(cluster)
    cluster.run("load-1", ended="2027-02-01T01:00")
    for day in range(10, 20):
        cluster.record([run_body(f"r-{day}", ended=f"2027-02-{day}T02:00", **after("other", "09:00"))], "report")
    cluster.record([run_body("late", **after("load-1", "2027-02-01T01:00"))], "report")

    answer = await page.get("/n/data/run/load-1")
    assert len(cluster.fetched("records")) == 3
    whole = await page.get(answer.link_to("followers=all"))
    assert "late" in runs_in(whole) and "data-live" not in whole.all("main")[0]


@pytest.mark.parametrize("is_pruned", [False, True])
async def test_a_name_that_is_used_again_is_another_run(page, cluster, is_pruned):
    add_follower(cluster)
    cluster.record([run_body("manual", ended="09:00")])
    cluster.run("manual", ended="11:00")
    if is_pruned:
        cluster.record([run_body("report-1", began="09:00", ended="11:30", **after("manual", "09:00"))], "report")
    else:
        cluster.run("report-1", ended="09:05", **after("manual", "09:00"))

    follower = await page.get((await page.get("/n/data/runs")).link_to("/run/report-1"))
    upstream = await page.get(follower.link_to("/run/manual"))
    assert "has been pruned" in upstream.text and "report-1" in runs_in(upstream)
    assert "report-1" not in runs_in(await page.get("/n/data/run/manual"))


@pytest.mark.parametrize(
    ("limits", "has_dropped"),
    [({"maxAge": "19d"}, True), ({"maxSize": "64Ki"}, True), ({"maxAge": "90d"}, False)],
)
async def test_charts_say_where_the_record_starts_if_it_has_dropped_runs(page, cluster, limits, has_dropped):
    cluster.pipeline(history={"records": limits})
    cluster.ready("schedules", "nightly", {"pipeline": "load", "cron": "@daily"}, "Scheduled")
    add_a_page_for_each_day(cluster)
    for stored in cluster.all("records"):
        stored["metadata"]["annotations"][labels.RECORD_BYTES] = "3400"
    assert ("reaches back to 2027-02-10" in (await page.get("/n/data?span=30d")).text) == has_dropped
    assert "reaches back" not in (await page.get("/n/data?span=7d")).text
    for subject in ("pipeline/load", "schedule/nightly"):
        text = (await page.get(f"/n/data/{subject}?durations=90d")).text
        assert ("reaches back only to 2027-02-10" in text, "in the last 90d" not in text) == (has_dropped,) * 2


async def test_an_earlier_timeline_has_a_run_that_ended_in_the_next_page(page, cluster):
    cluster.pipeline()
    cluster.record([run_body("short", ended="2027-02-12T12:30")])
    cluster.record([run_body("long", began="2027-02-12T01:00", ended="2027-02-12T15:00")])
    assert runs_in(await page.get("/n/data?until=2027-02-12T12:00:00Z")) == ["long"]


async def test_the_search_for_a_run_that_was_pruned_late_reads_only_its_pipelines_record(page, cluster):
    add_a_page_for_each_day(cluster)
    other = cluster.record([run_body("others", ended="2027-02-12T00:00", pipeline="other")], "other")
    cluster.record([run_body("late", "Failed", "2027-02-11T03:00")], pruned="2027-02-16T12:00")

    offer = await page.get(f"/n/data/run/late?pipeline=load&ended={stamp('2027-02-11T03:00')}")
    found = await page.get(f"/n/data/run/late?search=record&{urlencode(offer.hidden)}")
    assert (found.status, other in cluster.fetched("records")) == (303, False)

    elsewhere = await page.get("/n/data/run/others?search=record&pipeline=load")
    assert "the whole namespace" in elsewhere.text and "pipeline" not in elsewhere.hidden


async def test_a_filter_does_not_make_up_a_deleted_pipeline(page, cluster):
    cluster.record([run_body("load-1")])
    for query in ("state=Failed", "state=Open+failure"):
        assert [(await page.get(f"/n/data/pipeline/{name}?{query}")).status for name in ("load", "no")] == [200, 404]


@pytest.mark.parametrize("query", ["", "?followers=all"])
async def test_a_pruned_follower_is_listed_beside_its_rerun(page, cluster, query):
    add_follower(cluster)
    cluster.run("load-1", ended="09:00")
    cause = after("load-1", "09:00")
    cluster.run("again", ended="10:00", **cause)
    # A Run is in the record shortly before it is deleted.
    cluster.record([run_body("again", ended="10:00", **cause)], "report")
    cluster.record([run_body("first", "Failed", "09:05", **cause)], "report", pruned="11:00")

    answer = await page.get(f"/n/data/run/load-1{query}")
    assert runs_in(answer) == ["again", "first"]


async def test_the_record_is_read_only_on_request_while_a_followers_own_run_exists(page, cluster):
    add_follower(cluster)
    cluster.run("load-1", ended="09:00")
    cause = after("load-1", "09:00")
    cluster.run("first", "Failed", "09:05", **cause)["metadata"]["annotations"] = {labels.TRIGGER_UID: "uid"}
    cluster.record([run_body("again", ended="10:00", **cause)], "report")

    answer = await page.get("/n/data/run/load-1")
    # The second link is the offer to read the record, which leads to this Run again.
    assert (runs_in(answer), cluster.fetched("records")) == (["first", "load-1"], [])
    assert runs_in(await page.get(answer.link_to("followers=all"))) == ["again", "first"]

    del cluster.objects[next(key for key in cluster.objects if key[0] == "pipelinetriggers")]
    assert not any("followers=all" in link for link in (await page.get("/n/data/run/load-1")).links)
