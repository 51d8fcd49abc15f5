"""What a trigger leaves to the one that takes its place."""

import pytest

from onset.api import kinds, labels
from onset.api.ledger import Span
from onset.api.stored import FORMAT
from onset.rules.files.file_arrivals import FileArrivals
from onset.rules.triggers import memory
from tests.builders import CONNECTIONS, arrival, at, file_trigger, ledger, pipeline_trigger, read, stamp
from tests.rules.support import configured


def annotated(key, value, **rest):
    return file_trigger(meta={"annotations": {key: value}}, **rest)


def stored_ledger(name="files.files", created="00:00", **fields):
    return read(kinds.LEDGER, name, {"format": FORMAT, "trigger": ledger(**fields).to_json()}, created=created)


@pytest.mark.parametrize(("note", "name"), [("old", "old"), (" old\n", "old"), ("", None), ("files", None)])
def test_the_name_that_a_trigger_was_renamed_from(note, name):
    assert memory.renamed_from(annotated(labels.RENAMED_FROM, note)) == name


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [(None, "a", "a", None), (None, "a", "b", ["a"]), (["a"], "b", "a", ["b"]), (["a"] * 2, "b", "c", ["a", "b"])],
)
def test_former_names(before, old, new, after):
    assert memory.with_former_name(before, old, new) == after


@pytest.mark.parametrize(("done", "due"), [(None, "2"), ("1", "2"), ("2", None), ("3", None)])
def test_only_a_newer_request_resets(done, due):
    assert memory.reset_request(annotated(labels.RESET_REQUESTED, "2"), done) == due


def test_a_reset_begins_a_memory_with_another_id_and_a_new_birth():
    first = memory.first_state(file_trigger(), at("10:00"))
    again = memory.first_state(annotated(labels.RESET_REQUESTED, "1", status={"ledger": first.id}), at("11:00"))
    assert (first.id, first.born, first.reset) == ("uid-files", at("00:00"), None)
    assert (again.id != first.id, again.born, again.reset) == (True, at("11:00"), "1")


def test_a_restored_ledger_wins_over_one_that_was_begun_meanwhile():
    fresh, restored = stored_ledger("a", "09:00", born=at("09:00")), stored_ledger("b", "10:00")
    assert (memory.in_use([fresh, restored]), memory.in_use([])) == (restored, None)


def test_a_deleted_trigger_stops_its_sensors_and_its_successor_gets_all_that_waited():
    old, new = (file_trigger(name=name, poll={"timeout": "1h"}) for name in ("old", "new"))
    state = configured(FileArrivals(old, CONNECTIONS), ledger(arrival("/in/a"), trigger_uid=old.uid))
    retired = memory.retired(memory.retired(state, at("10:30")), at("11:00"))
    assert (retired.deleted_at, retired.config.active) == (at("10:30"), False)

    after = configured(FileArrivals(new, CONNECTIONS), memory.taken_over(retired, "old", new, at("15:00")), "15:00")

    assert (after.id, after.born, after.waiting, after.config.sources) == (
        state.id,
        state.born,
        state.waiting,
        state.config.sources,
    )
    assert (after.deleted_at, after.former_names, after.trigger_uid, after.config.active) == (
        None,
        ["old"],
        new.uid,
        True,
    )


def test_upstream_runs_that_ended_while_no_trigger_existed_are_due():
    state = ledger(deleted_at=at("09:00"), upstreams={"load/Succeeded": Span(first=at("00:00"), last=at("00:00"))})
    after = memory.taken_over(state, "after", pipeline_trigger(), at("10:00"))
    assert after.upstreams == {"load/Succeeded": Span(first=at("09:00"), last=at("10:00"))}


KEPT = {
    "in use": (stored_ledger(), None),
    "deleted": (stored_ledger(deleted_at=at("09:00")), "2027-03-08T09:00"),
    "restored from an old backup": (
        stored_ledger(created="2027-04-01T00:00", deleted_at=at("09:00")),
        "2027-04-08T00:00",
    ),
    "of a Schedule": (
        read(kinds.LEDGER, "tick.times", {"format": FORMAT, "schedule": {"deletedAt": stamp("09:00"), "status": {}}}),
        "2027-03-08T09:00",
    ),
    "unreadable": (read(kinds.LEDGER, "files.files", {"format": FORMAT + 1}), None),
}


@pytest.mark.parametrize(("subject", "until"), KEPT.values(), ids=KEPT)
def test_how_long_a_ledger_is_kept(subject, until):
    assert memory.kept_until(subject) == (until and at(until))
