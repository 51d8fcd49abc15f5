from datetime import UTC, datetime, timedelta

import pytest

from onset.api import kinds
from onset.api.ledger import Arrival, FoundFile, TriggerLedger
from onset.api.stored import FORMAT
from onset.rules.files.restored_report import take_in, without_repeats
from onset.rules.triggers.pages import PageIndex
from onset.rules.triggers.waiting import Received

NOW = datetime(2027, 3, 1, tzinfo=UTC)


def report(uid="first"):
    metadata = {"name": "inbox", "namespace": "team", "uid": uid, "resourceVersion": "1"}
    metadata["creationTimestamp"] = "2027-03-01T00:00:00Z"
    return kinds.REPORT.read(kinds.REPORT.manifest(metadata, spec={"format": FORMAT, "sequence": 5}))


def arrival(path, sequence, **rest):
    file = FoundFile(connection="store", path=path, size=1, version="v1", revision=1)
    return Arrival(source="in", noticed=NOW, file=file, sequence=sequence, **rest)


def restored(*waiting):
    ledger = TriggerLedger(id="id", born=NOW, since=NOW, waiting=list(waiting), sequence=waiting[-1].sequence)
    return take_in(ledger, report(), PageIndex(), [], NOW)


def is_repeat(ledger, path, noticed=NOW):
    found_again = arrival(path, ledger.sequence + 1).but(noticed=noticed)
    return not without_repeats(Received(ledger.but(waiting=[found_again])), report().spec, noticed).ledger.waiting


@pytest.mark.parametrize(
    ("waiting", "expected"),
    [
        (arrival("/a", 6), True),
        (arrival("/a", 5), False),
        *((arrival("/a", 6, **{mark: True}), False) for mark in ("gone", "reused")),
    ],
    ids=["the Report hadn't seen it", "the Report had seen it", "it had been deleted", "its Run is missing"],
)
def test_a_waiting_file_that_is_reported_again_is_a_repeat_only_if_it_must_be_the_same_event(waiting, expected):
    assert is_repeat(restored(waiting), "/a") is expected


def test_a_file_that_is_found_over_a_day_later_is_news_even_if_its_source_never_caught_up():
    ledger = restored(arrival("/a", 6))

    assert [is_repeat(ledger, "/a", NOW + timedelta(hours=hours)) for hours in (23, 25)] == [True, False]


@pytest.mark.parametrize(("uid", "expected"), [("first", True), ("second", False)])
def test_the_files_are_remembered_while_the_same_report_is_taken_in_again(uid, expected):
    delivered = restored(arrival("/a", 6)).but(waiting=[])

    assert is_repeat(take_in(delivered, report(uid), PageIndex(), [], NOW), "/a") is expected


def test_a_file_whose_waiting_arrival_has_been_marked_as_deleted_since_is_news():
    ledger = restored(arrival("/a", 6)).but(waiting=[arrival("/a", 6, gone=True)])

    assert not is_repeat(without_repeats(Received(ledger), report().spec, NOW).ledger, "/a")


def test_only_the_newest_files_of_a_large_backlog_are_noted():
    ledger = restored(*(arrival(f"/{number}", 6 + number) for number in range(6000)))

    assert len(ledger.restored_report.model_dump_json()) < 113_000
    assert is_repeat(ledger, "/5999")
