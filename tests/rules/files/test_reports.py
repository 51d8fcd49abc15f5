"""A sensor's write to a Report, and how the operator takes it in."""

import pytest

from onset.api import kinds, limits
from onset.api.problems import Invalid
from onset.api.report import Batch, SourceState
from onset.rules.files import polling, receiving, reporting, seen, visibility
from onset.rules.files.file_arrivals import FileArrivals
from onset.rules.files.polling import AcceptedFiles
from onset.rules.triggers import waiting
from tests.builders import CONNECTIONS, at, file_trigger, source
from tests.rules.files.support import Sensor, file, polled, report, table
from tests.rules.support import Desk, configured

STATE = Sensor().ledger
LISTED = SourceState(revision=1, changed_at=at("10:00"))


def batch(sequence, name="in", files=1, noticed="10:00", **fields):
    listed = [(f"/{name}/{sequence}-{n}", 7, None, "v1") for n in range(files)]
    return Batch(
        sequence=sequence, source=name, connection="s3", revision=1, noticed=at(noticed), files=listed, **fields
    )


def written(before, new=None, **fields):
    return reporting.with_listing(before, polled(STATE.but(**fields), before), LISTED, new)


FORMER = LISTED.but(rank=-1, listed=STATE.config.sources["in"])
# The Report when the listing began, the Report now, and whether the write lands.
WRITES = {
    "the first": (report(), report(), True),
    "for the same config": (report(), report(epoch=1), True),
    "for an older config": (report(), report(epoch=2), False),
    "after another write for the source": (report(), report(sources={"in": LISTED}), False),
    "after a write for another source": (report(), report(sources={"other": LISTED}), True),
    "after a write for its former name": (
        report(sources={"old": FORMER}),
        report(sources={"old": FORMER.but(revision=2)}),
        False,
    ),
    "after the first write for a former name": (report(), report(sources={"old": FORMER}), False),
}


@pytest.mark.parametrize(("at_first", "before", "lands"), WRITES.values(), ids=WRITES)
def test_a_listing_is_written_only_if_it_is_up_to_date(at_first, before, lands):
    after = reporting.with_listing(before, polled(STATE, at_first), LISTED, batch(0))
    expected = report(sources=before.sources | {"in": LISTED}, batches=[batch(0).but(sequence=1)], sequence=1, epoch=1)
    assert after == (expected if lands else None)


def test_the_first_write_copies_all_that_was_inherited():
    inherited = {"in": SourceState(revision=3), "other": SourceState(revision=5)}
    assert written(report(), inherited=inherited).sources == inherited | {"in": LISTED}


def test_only_a_batch_takes_a_number_and_never_one_that_was_acknowledged():
    assert written(report(sequence=4)).sequence == 4
    assert [written(report(sequence=4), batch(0), sequence=known).batches[0].sequence for known in (2, 9)] == [5, 10]


KEPT = {
    "old and not acknowledged": ([batch(1, noticed="01:00")], {}, [1]),
    "acknowledged lately": ([batch(1, noticed="09:50")], {"in": 1}, [1]),
    "acknowledged and old": ([batch(1, noticed="09:49"), batch(2, "other", noticed="09:00")], {"in": 2}, [2]),
    "acknowledged and large": ([batch(n, files=3000) for n in (1, 2, 3)], {"in": 2}, [2, 3]),
}


@pytest.mark.parametrize(("batches", "acknowledged", "kept"), KEPT.values(), ids=KEPT)
def test_batches_that_stay_in_the_report(batches, acknowledged, kept):
    assert [each.sequence for each in written(report(batches=batches), acknowledged=acknowledged).batches] == kept


@pytest.mark.parametrize(
    ("download", "run_per", "gone"), [(True, "Batch", ["1", "2"]), (False, "Batch", None), (True, "File", None)]
)
def test_deleted_files_are_reported_up_to_a_bound_and_only_where_one_would_fail_a_set(download, run_per, gone):
    subject = polled(Sensor(source(download=download), runPer=run_per).ledger)
    found = reporting.batch_of(
        subject, LISTED, AcceptedFiles(table(dict.fromkeys((1, 2, 3), seen.FORGOTTEN))), 2, at("10:00")
    )
    assert (found and found.gone) == gone


def desk_of(**spec):
    return Desk(FileArrivals(file_trigger(*(source(name, download=True) for name in "ab"), **spec), CONNECTIONS))


def receive(desk, *batches):
    state = configured(desk.arrival_source, desk.ledger)
    received = receiving.receive(state, desk.index, desk.arrival_source.trigger, report(batches=batches), at("23:00"))
    desk.store(received.ledger.but(config=None))  # So that no set waits for a listing.
    return received.left_over


def test_a_listed_file_gets_one_run_however_often_the_report_is_read():
    sensor = Sensor()
    sensor.poll(file("a"))
    desk, runs = Desk(sensor.files), []
    for _ in range(2):
        receive(desk, *sensor.report.batches)
        runs += desk.advance()
    assert [(each.path, each.version) for run in runs for each in run.spec.event.files] == [
        ("/in/a", file("a").version)
    ]


def test_each_source_is_acknowledged_on_its_own_while_the_report_has_its_batches():
    desk = desk_of()
    receive(desk, batch(1, "a"), batch(2, "b"), batch(3, "a"))
    assert (desk.ledger.acknowledged, desk.ledger.sequence) == ({"a": 3, "b": 2}, 3)
    before = desk.ledger
    receive(desk, batch(3, "a"))
    assert desk.ledger == before
    receive(desk, batch(3, "a"), batch(4, "a"))
    assert (desk.ledger.acknowledged, [each.sequence for each in desk.waiting()]) == ({"a": 4}, [1, 2, 3, 4])


def test_without_a_join_a_batch_waits_in_the_report_until_few_files_are_left():
    desk, batches = desk_of(), [batch(1, "a", 120), batch(2, "a", 5), batch(3, "b"), batch(4, "a")]
    assert (receive(desk, *batches), desk.ledger.acknowledged) == ({"a": 6}, {"a": 1, "b": 3})
    desk.advance()
    assert (receive(desk, *batches), desk.ledger.acknowledged) == ({}, {"a": 4, "b": 3})


def test_a_source_that_has_filled_a_join_keeps_no_other_out(monkeypatch):
    monkeypatch.setattr(limits, "WAITING_BYTES_OF_A_SOURCE", 50_000)
    desk = desk_of(match="All")
    assert receive(desk, batch(1, "a", 200), batch(2, "a", 900), batch(3, "a", 7), batch(4, "b")) == {"a": 7}
    assert desk.counts() == {"a": 1100, "b": 1}


@pytest.mark.parametrize("in_pages", [False, True], ids=["in the Ledger", "in a page"])
def test_a_waiting_file_that_is_deleted_is_dropped_and_counted(monkeypatch, in_pages):
    if in_pages:
        monkeypatch.setattr(waiting, "_INLINE_BYTES_OF_SETS", 0)
    desk, key = desk_of(match="All"), seen.key_of("/a/1-1").hex()
    receive(desk, batch(1, "a", 3))
    assert bool(desk.ledger.pages) is in_pages
    receive(desk, batch(2, "a", 0, gone=[key]), batch(3, "b", gone=[seen.key_of("/a/1-2").hex()]))

    (run,) = desk.drain()

    assert sorted(each.path for each in run.spec.event.files) == ["/a/1-0", "/a/1-2", "/b/3-0"]
    assert (desk.ledger.skipped, "deleted" in desk.ledger.last_skip, desk.waiting()) == (1, True, [])


def test_what_a_sensor_cannot_have_found_makes_no_run_and_stops_nothing():
    desk, outside = desk_of(), batch(1, "a", gone=["no key"]).but(files=[("/secret/1", 1, None, "v1")])
    receive(desk, outside, batch(2, "unknown"), batch(3, "b"))
    assert ([run.spec.event.files[0].path for run in desk.drain()], desk.ledger.skipped) == (["/b/3-0"], 2)


def test_a_loss_marks_only_what_arrived_before_it_and_was_not_hidden():
    desk = Desk(FileArrivals(file_trigger(source("a", path="/a/**"), source("b"), match="All"), CONNECTIONS))
    gone, hidden, elsewhere = (seen.key_of(path).hex() for path in ("/a/1", "/a/locked/2", "/a/open/3"))
    files = [(path, 1, None, "v1") for path in ("/a/1", "/a/locked/2", "/a/open/3")]
    unreadable = list(visibility.visibility_of(LISTED, ["/a/locked/"], missing=False).unreadable)
    losses = batch(2, "a", 0, gone=[gone], hidden=[hidden, elsewhere], unreadable=unreadable)
    receive(desk, batch(1, "a").but(files=files), losses, batch(3, "a").but(files=files))
    assert [bool(each.gone) for each in desk.waiting()] == [True, False, True, False, False, False]


def test_each_waiting_file_is_looked_at_once_however_many_batches_have_losses(monkeypatch):
    hashed = []
    monkeypatch.setattr(receiving, "number_of", lambda path: hashed.append(path) or seen.number_of(path))
    receive(desk_of(match="All"), batch(1, "a", 100), *(batch(n, "a", 0, gone=["1"]) for n in range(2, 100)))
    assert len(hashed) == 100


@pytest.mark.parametrize("path", ["", "/", "/a", "/a/", "/a//b///", "a/é/\n"])
def test_the_digests_along_a_path_are_those_of_its_beginnings(path):
    names = path.replace("\n", r"\n").split("/")
    beginnings = ("/".join(names[: depth + 1]) for depth in range(len(names)))
    assert list(visibility.digests_along(path)) == list(map(visibility._digest, beginnings))


ONE = batch(1).to_json()
OVERSIZE = {
    "16,000 files": {"batches": [ONE | {"files": [["/a", 0, None, ""]] * 9000}] * 2},
    "characters of paths": {"batches": [ONE | {"files": [["/" + "a" * 8000, 0, None, ""]] * 100}]},
    "4000 items": {"batches": [ONE] * 4001},
    "200 sources": {"sources": {str(number): 0 for number in range(201)}},
    "valid tuple": {"batches": [ONE | {"files": [0] * 1000}] * 10},
}


@pytest.mark.parametrize(("words", "fields"), OVERSIZE.items(), ids=OVERSIZE)
def test_a_report_that_no_sensor_writes_is_refused_for_one_reason(words, fields):
    refusal = kinds.REPORT.read_spec({"spec": report().to_json() | fields})
    assert isinstance(refusal, Invalid)
    assert [words in problem.message for problem in refusal.problems] == [True]


def test_the_limits_of_a_report_are_above_what_a_sensor_can_write():
    def most(overhead, as_json):
        return limits.DISPATCH_BYTES // overhead + limits.SOURCES + reporting._ACKNOWLEDGED_BYTES // len(as_json)

    shortest_file, shortest_batch = '["/a",0,null,"1"],', batch(1, "a", 0).model_dump_json(exclude_none=True)
    assert most(polling._IN_A_BATCH + len("'/a'1"), shortest_file) < limits.FILES_IN_A_REPORT
    assert most(polling._BATCH_BYTES, shortest_batch) < limits.BATCHES_IN_A_REPORT
    assert most(1, "a") + limits.SOURCES * limits.PATH_BYTES < limits.PATH_CHARACTERS_IN_A_REPORT
