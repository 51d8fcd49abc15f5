"""The overview's list and its lanes agree, and are true."""

import pytest

from onset.api import labels
from tests.builders import stamp
from tests.ui.fake_cluster import for_time

ALL_CLEAR = "No failure needs attention"
FAILED = {"lastRun": "night", "lastOutcome": "Failed", "lastRunTime": stamp("02:00")}
SUCCEEDED = {"lastRun": "manual", "lastOutcome": "Succeeded", "lastRunTime": stamp("11:00")}


def add_nightly(cluster, catch_up="Latest", **status):
    spec, status = {"pipeline": "load", "cron": "0 2 * * *"}, {"catchUp": catch_up, **status}
    cluster.ready("schedules", "nightly", spec, "Scheduled", lastRun="night", lastRunTime=stamp("02:00"), **status)


def add_its_failure(cluster, **notes):
    run = cluster.run("night", "Failed", "02:00", event=for_time("02:00"))
    run["metadata"]["annotations"] = {labels.LATEST_ONLY: "true", **notes}


async def test_a_pruned_last_failure_needs_attention(page, cluster):
    cluster.pipeline("load", FAILED)
    text = (await page.get("/n/data")).text
    assert "Last Run failed load" in text and "load ◔ Unsuccessful" in text
    add_nightly(cluster)  # Its failures can't be dismissed.
    text = (await page.get("/n/data")).text
    assert "Last Run failed load" in text and "load ✕ Failing" in text


async def test_a_failure_needs_attention_until_its_rerun_has_succeeded(page, cluster):
    cluster.pipeline("load", FAILED)
    add_its_failure(cluster, **{labels.RERUN_AS: "again"})
    cluster.run("again", "Running", event=for_time("02:00"))
    text = (await page.get("/n/data")).text
    assert "Last Run failed load" in text and "load ✕ Failing" in text


async def test_a_dismissed_failure_stays_dismissed_after_it_is_pruned(page, cluster):
    cluster.pipeline("load", FAILED)
    add_nightly(cluster, "All")
    text = (await page.get("/n/data")).text
    assert ALL_CLEAR in text and "load ✓ Dismissed" in text


@pytest.mark.parametrize(
    ("is_kept", "concern", "lane"),
    [(True, "Last Run failed nightly", "✕ Failing"), (False, "Last Run didn't succeed nightly", "◔ Unsuccessful")],
)
async def test_only_a_schedules_own_success_hides_its_failure(page, cluster, is_kept, concern, lane):
    cluster.pipeline("load", SUCCEEDED)
    cluster.run("manual")
    add_nightly(cluster)
    if is_kept:
        add_its_failure(cluster)
    text = (await page.get("/n/data")).text
    assert concern in text and f"load {lane}" in text

    add_nightly(cluster, lastSuccessTime=stamp("03:00"))
    text = (await page.get("/n/data")).text
    assert ALL_CLEAR in text and "load ✓ Succeeding" in text


async def test_a_run_with_an_unreadable_spec_needs_attention(page, cluster):
    cluster.pipeline()
    cluster.run("odd", "Running", unknown=1)
    answer = await page.get("/n/data")
    assert "Unreadable Run odd" in answer.text and "/n/data/run/odd" in answer.links
    assert "no Runs yet" not in (await page.get("/n/data/runs")).text


async def test_a_run_by_hand_is_not_advised_for_a_schedules_failure(page, cluster):
    cluster.pipeline("load", SUCCEEDED)
    cluster.run("manual")
    add_nightly(cluster)
    add_its_failure(cluster)
    text = (await page.get("/n/data/pipeline/load")).text
    assert "rerun night" in text and "To run it now: run load" not in text


@pytest.mark.parametrize(("made", "concern"), [("05:00", "didn't succeed"), ("01:00", "failed")])
async def test_a_kept_failure_is_a_schedules_last_run_unless_a_pruned_one_came_after_it(page, cluster, made, concern):
    cluster.pipeline("load", SUCCEEDED)
    cluster.run("manual")
    add_its_failure(cluster)
    spec = {"pipeline": "load", "cron": "0 * * * *"}
    cluster.ready("schedules", "nightly", spec, "Scheduled", catchUp="Latest", lastRun="gone", lastRunTime=stamp(made))
    assert f"Last Run {concern} nightly" in (await page.get("/n/data")).text
