import pytest

from onset.rules.upstreams.announcing import FollowerFacts, announce, with_new_name
from tests.builders import at, run, stamp

SETTLED = FollowerFacts("load")
MISSING = FollowerFacts("load", has_pipeline=False)
SELECTED = FollowerFacts("load", has_pipeline=False, has_selectors=True)
EDITED = FollowerFacts("load", last_edit=at("10:05"))


def ended(phase="Succeeded", **status):
    return run(status={"phase": phase, "completionTime": stamp("10:00"), **status})


# Each: the receipts, the facts and the time; then whether it is announced, to whom so far, and when to look again.
CASES = {
    "no followers": ([], SETTLED, "10:00", True, None, None),
    "every follower has it": (["a", "b"], SETTLED, "10:00", True, None, None),
    "one lacks it": (["a", None], SETTLED, "10:00", None, None, "10:01"),
    "one is slow": (["a", None], SETTLED, "10:01", None, ["a"], None),
    "its Pipeline is missing": ([], MISSING, "10:00", None, None, "10:01"),
    "its Pipeline stays missing": ([], MISSING, "10:01", True, None, None),
    "its trigger has moved on": ([], FollowerFacts("ingest"), "10:00", None, None, "10:01"),
    "a follower was just edited": (["a"], EDITED, "10:05", None, ["a"], "10:06"),
    "a follower was edited a while ago": (["a"], EDITED, "10:06", True, None, None),
}


@pytest.mark.parametrize(("receipts", "facts", "now", "announced", "takers", "wake"), CASES.values(), ids=CASES)
def test_announcing(receipts, facts, now, announced, takers, wake):
    status, again = announce(ended(), receipts, facts, at(now))

    assert (status.announced, status.announced_to, again) == (announced, takers, wake and at(wake))


def test_a_selector_gets_a_day_for_the_pipeline_to_return():
    status, again = announce(ended(), [], SELECTED, at("23:00"))

    assert (status.announced, (again - at("10:00")).days) == (None, 1)
    assert announce(ended(), [], SELECTED, again)[0].announced


def test_a_ledger_that_has_taken_the_run_stays_on_the_list():
    assert announce(ended(announcedTo=["b"]), ["a", None], SETTLED, at("11:00"))[0].announced_to == ["a", "b"]


@pytest.mark.parametrize(
    ("phase", "home", "name"), [("Failed", "ingest", "ingest"), ("Failed", "load", None), ("Skipped", "ingest", None)]
)
def test_a_run_counts_for_the_pipeline_that_its_trigger_names_now(phase, home, name):
    assert with_new_name(ended(phase), FollowerFacts(home)).renamed_to == name
