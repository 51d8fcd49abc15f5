"""Which files of a listing fire, when they do, and when to list again."""

import gc
import tracemalloc
from datetime import timedelta

import pytest

from onset.api import limits
from onset.api.filetrigger import Poll
from onset.api.report import SourceState
from onset.api.sensor_config import Scope, SourceConfig
from onset.rules.files import diff, polling, receiving, reporting, seen
from onset.rules.files.diff import ListingDiff, TooManyFiles
from onset.rules.files.entry import Entry
from onset.rules.files.file_arrivals import FileArrivals
from onset.rules.files.first_listing import FirstListingPolicy
from onset.rules.files.matching import PathMatcher
from onset.rules.files.polling import Quota
from onset.rules.files.seen import Seen
from onset.rules.files.visibility import last_visibility, visibility_of
from onset.rules.triggers.dispatch import size_of
from tests.builders import CONNECTIONS, arrival, at, file_trigger, ledger, source
from tests.rules.files.support import file, polled, report, table
from tests.rules.support import Desk, configured

ROOMY = Quota(files=10_000, size=10**9, is_empty=True)
MADE = at("09:00")


def matcher(path):
    return PathMatcher(path, None, None)


class Watcher:
    def __init__(self, path="/in/*", settle="0s", changes=("Created", "Modified")):
        self.watch = SourceConfig(scope=Scope(connection="s3", path=path), epoch=1, changes=changes, settle=settle)
        self.matcher, self.seen, self.chunks, self.settling = matcher(path), Seen(), {}, {}
        self.memory = SourceState(rank=0)

    def poll(
        self, *entries, now="10:00", until=None, missing=False, locked=(), room=ROOMY, first_listing=None, end=None
    ):
        """The names of the files that fire."""
        listing = ListingDiff(self.seen, self.matcher, self.chunks, first_listing, end, last_visibility(self.memory))
        for start in range(0, len(entries), 50):
            chunk = entries[start : start + 50]
            listing.take(chunk, hash(chunk))
        visibility = visibility_of(self.memory, locked, missing=missing)
        self.memory = self.memory.but(unreadable=visibility.unreadable, newly_unreadable=visibility.newly_unreadable)
        self.findings = listing.finish(at(until or now), visibility, edited=first_listing is not None)
        times = (at(now), at(until or now))
        self.accepted = polling.accept_files(self.watch, self.findings, self.settling, room, times)
        self.seen.record(self.accepted.changes, SourceState(rank=0))
        self.chunks, self.settling = self.findings.known_chunks, self.accepted.settling
        return [path.removeprefix("/in/") for path, *_ in self.accepted.files]

    def edit(self, path, *entries, **options):
        first_listing = FirstListingPolicy(MADE, earlier_matchers=[self.matcher], **options)
        self.matcher, self.chunks = matcher(path), {}
        return self.poll(*entries, first_listing=first_listing)


A, B, C = file("a.csv"), file("b.csv"), file("c.csv")
MANY = [file(f"{n:04}.csv") for n in range(1500)]


def watcher_of(*entries, **options):
    watcher = Watcher(**options)
    watcher.poll(*entries)
    return watcher


def test_files_with_the_same_second_or_an_older_date_each_fire_once():
    watcher, ancient = watcher_of(B), file("d.csv", "1999-01-01T00:00")
    assert watcher.poll(A, B, C) == ["a.csv", "c.csv"]
    assert watcher.poll(A, B, C, ancient) == ["d.csv"]
    assert watcher.poll(A, B, C, ancient) == []


def test_files_left_in_place_fire_nothing_and_write_nothing_with_or_without_a_restart():
    watcher = watcher_of(*MANY)
    for restart in (False, False, True):
        watcher.chunks = {} if restart else watcher.chunks
        assert (watcher.poll(*MANY), watcher.accepted.changes, watcher.findings.matched) == ([], {}, 1500)
    assert watcher.poll(*MANY, A) == ["a.csv"]


@pytest.mark.parametrize(
    "changed",
    [file("a.csv", size=8), file("a.csv", "07:00"), file("a.csv", tag="other")],
    ids=["size", "time, even backwards", "ETag"],
)
def test_a_file_fires_when_it_differs_from_the_last_seen(changed):
    watcher = watcher_of(A)
    assert [watcher.poll(each) for each in (A, changed, changed, A)] == [[], ["a.csv"], [], ["a.csv"]]


@pytest.mark.parametrize(
    ("changes", "fired"), [("Created", [["a.csv"], []]), ("Modified", [[], ["a.csv"]])], ids=["Created", "Modified"]
)
def test_changes_says_what_fires(changes, fired):
    watcher = Watcher(changes=[changes])
    assert [watcher.poll(A), watcher.poll(file("a.csv", size=8))] == fired


ABSENCES = {
    "one listing": ([[]], False, []),
    "two in a row": ([[], []], False, ["a.csv"]),
    "two that are not in a row": ([[], [A], []], False, []),
    "any number without its directory": ([[], [], []], True, []),
}


@pytest.mark.parametrize(("listings", "missing", "fired"), ABSENCES.values(), ids=ABSENCES)
def test_a_file_that_returns_after_it_was_missing_from(listings, missing, fired):
    watcher = watcher_of(A, B)
    assert [name for entries in listings for name in watcher.poll(*entries, B, missing=missing)] == []
    assert watcher.poll(A, B) == fired


def shelve(watcher):
    watcher.edit("/in/*.jar")
    watcher.edit("/in/*")


WAYS_TO_BE_ABSENT = {
    "missed once": lambda watcher: watcher.poll(*MANY[:200]),
    "vanished with most of the others": lambda watcher: watcher.poll(),
    "out of view": shelve,
    "its directory missing": lambda watcher: watcher.poll(missing=True),
    "missed while another directory is locked": lambda watcher: watcher.poll(*MANY[:200], locked=["/in/x"]),
}


@pytest.mark.parametrize("changes", [["Created"], ["Modified"], ["Created", "Modified"]], ids=" and ".join)
@pytest.mark.parametrize("leave", WAYS_TO_BE_ABSENT.values(), ids=WAYS_TO_BE_ABSENT)
def test_an_absent_file_that_returns_changed_fires_once_after_settling_and_being_held_back(leave, changes):
    watcher, changed = watcher_of(A, *MANY[:200], settle="30s", changes=changes), file("a.csv", size=8)
    watcher.poll(A, *MANY[:200], now="10:01")
    leave(watcher)
    assert watcher.poll(changed, *MANY[:200], now="10:02") == []
    assert watcher.poll(changed, *MANY[:200], now="10:03", room=Quota(0, 0, False)) == []
    assert watcher.accepted.changes == {}
    assert [watcher.poll(changed, *MANY[:200], now=now) for now in ("10:04", "10:05")] == [["a.csv"], []]


def test_a_replacement_that_is_missed_once_more_while_it_settles_is_still_modified():
    watcher, changed = watcher_of(A, settle="30s", changes=["Modified"]), file("a.csv", size=8)
    listings = [[A], [], [changed], [], [changed], [changed]]
    assert [name for n, found in enumerate(listings, 1) for name in watcher.poll(*found, now=f"10:0{n}")] == ["a.csv"]


def test_a_directory_that_was_missing_for_days_and_returns_empty_is_a_mass_loss():
    watcher = watcher_of(*MANY[:200])
    watcher.poll(missing=True)
    for missing in (True, False, False, False):
        watcher.poll(missing=missing, now="2027-03-04T10:00")
    assert watcher.poll(*MANY[:200], now="2027-03-04T10:01") == []


INSIDE = file("x/y/inside")
X, Y, Z = "/in/x", "/in/x/y", "/in/z"
# The unreadable paths in listings that lack both files, and what fires when both are back.
LOCKS = {
    "one listing": ([[X]], []),
    "two listings": ([[X], [X]], ["a.csv"]),
    "the file itself": ([[INSIDE.path]] * 3, ["a.csv"]),
    "then only a directory in it": ([[X], [X], [Y], [Y], [Y]], ["a.csv"]),
    "then the one above it": ([[Y], [X], [X], [X]], ["a.csv"]),
    "another one too": ([[X], [X, Z], [X, Z], [X], [X]], ["a.csv"]),
    "a directory with a longer name": ([["/in/x/y/in"]] * 2, ["a.csv", "x/y/inside"]),
    "then readable, and empty once": ([[X], [X], []], []),
    "then readable, and empty twice": ([[X], [X], [], []], ["a.csv", "x/y/inside"]),
    "too many to name": ([["/"]] * 3, []),
    "too many to name, and then one": ([["/"], [X], [X], [X]], ["a.csv"]),
}


@pytest.mark.parametrize(("listings", "fired"), LOCKS.values(), ids=LOCKS)
def test_an_unreadable_directory_hides_only_what_is_under_it(listings, fired):
    watcher = watcher_of(A, B, INSIDE, path="/in/**")
    for locked in listings:
        watcher.poll(B, locked=locked)
    assert watcher.poll(A, B, INSIDE) == fired


def test_files_deleted_beside_a_directory_that_stays_unreadable_leave_no_record():
    watcher = watcher_of(A, INSIDE, path="/in/**")
    for found in ([A], [A], [], []):
        watcher.poll(*found, locked=[X])
    assert len(watcher.seen.values) == 1


def test_hidden_files_cost_a_quiet_poll_no_search_for_absent_ones(monkeypatch):
    watcher = watcher_of(A, INSIDE, path="/in/**")
    watcher.poll(A, locked=[X])
    watcher.poll(A, locked=[X])
    monkeypatch.delattr(ListingDiff, "_mark_absent")
    assert (watcher.poll(A, locked=[X]), watcher.accepted.changes) == ([], {})


def test_most_of_the_files_stay_hidden_for_longer_than_a_mass_loss_is_remembered():
    inside = [file(f"x/{n}") for n in range(200)]
    watcher = watcher_of(A, *inside, path="/in/**")
    for day in "1345":
        watcher.poll(locked=[X], now=f"2027-03-0{day}T10:00")
    assert watcher.poll(A, *inside, now="2027-03-05T10:01") == ["a.csv"]


@pytest.mark.parametrize(("changes", "fired"), [("Created", []), ("Modified", ["x/y/inside"])])
@pytest.mark.parametrize("listings", [1, 3])
def test_a_file_that_changed_while_it_was_hidden_is_modified(listings, changes, fired):
    watcher, changed = watcher_of(INSIDE, path="/in/**", settle="30s", changes=[changes]), INSIDE._replace(size=8)
    watcher.poll(INSIDE, now="10:01")
    for _ in range(listings):
        watcher.poll(locked=[X])
    assert watcher.poll(changed, now="10:02") + watcher.poll(changed, now="10:03") == fired


def test_a_waiting_file_is_gone_only_if_it_was_not_under_the_unreadable_directory():
    watcher = watcher_of(A, INSIDE, path="/in/**")
    watcher.poll(locked=[X])
    watcher.poll(locked=[X])
    files = FileArrivals(file_trigger(source(path="/in/**", download=True), runPer="Batch"), CONNECTIONS)
    state = configured(files, ledger(arrival(A.path), arrival(INSIDE.path)))
    batch = reporting.batch_of(polled(state), watcher.memory, watcher.accepted, 10, at("10:00"))
    received = receiving.receive(
        state, Desk(files).index, files.trigger, report(batches=[batch.but(sequence=1)]), at("10:00")
    )
    assert [each.gone for each in received.ledger.waiting] == [True, None]


def test_a_stored_mass_loss_in_the_hour_that_shares_its_state_with_hidden_is_remembered():
    watcher = watcher_of(*MANY[:200])
    watcher.seen.record(table({key: value | 255 for key, value in watcher.seen.values.items()}), SourceState(rank=0))
    assert watcher.poll(MANY[0]) + watcher.poll(MANY[0]) + watcher.poll(*MANY[:200]) == []
    assert seen.HIDDEN not in {seen.vanished_at(MADE + timedelta(hours=hour)) for hour in range(300)}


def test_a_new_file_does_not_hide_that_another_is_gone():
    watcher = watcher_of(A)
    assert [watcher.poll(B), watcher.poll(C), watcher.poll(A)] == [["b.csv"], ["c.csv"], ["a.csv"]]


LOSSES = {
    "most of 101, for a day": (101, 50, "2027-03-02T10:00", 0),
    "most of 101, for longer": (101, 50, "2027-03-02T11:00", 51),
    "all of 100": (100, 0, "10:01", 100),
    "half of 200": (200, 100, "10:01", 100),
}


@pytest.mark.parametrize(("known", "left", "until", "fired"), LOSSES.values(), ids=LOSSES)
def test_files_that_vanish_together_and_return(known, left, until, fired):
    watcher = watcher_of(*MANY[:known])
    for now in ("10:00", "10:00:30", until):
        watcher.poll(*MANY[:left], now=now)
    assert len(watcher.poll(*MANY[:known], now=until)) == fired


def test_a_clock_that_steps_back_does_not_forget_a_mass_loss():
    watcher = watcher_of(*MANY[:200])
    watcher.poll(now="10:00:01")
    watcher.poll(now="09:59:59")
    assert len(watcher.poll(*MANY[:200])) == 0


def test_ignore_passes_over_and_counts_what_is_older_than_the_trigger():
    watcher, found = Watcher(), [file("old", "08:59:59"), file("undated", None), file("new", "09:00")]
    assert (watcher.poll(*found, first_listing=FirstListingPolicy(MADE)), watcher.findings.passed_over) == (["new"], 2)
    assert watcher.poll(*found, A) == ["a.csv"]
    assert watcher.poll(file("old", "08:59:59", size=8)) == ["old"]


def test_process_takes_all_that_is_there_oldest_first():
    assert Watcher().poll(file("a", "08:30"), file("b", "08:00"), first_listing=FirstListingPolicy(None)) == ["b", "a"]


def test_a_directory_that_the_first_listing_could_not_read_has_its_first_listing_later():
    first_listing = FirstListingPolicy(MADE, only_under=("/in/locked/",))
    assert Watcher("/in/**").poll(file("locked/old"), file("locked-not/old"), first_listing=first_listing) == [
        "locked-not/old"
    ]


def test_files_that_an_edit_brings_into_view_are_existing_files_but_one_that_arrived_meanwhile_is_not():
    watcher = watcher_of(A, path="/in/*.csv")
    assert watcher.edit("/in/*", A, B, file("old.jar"), file("new.jar", "09:30")) == ["b.csv", "new.jar"]
    assert watcher.findings.passed_over == 1


def test_no_edit_there_and_back_makes_a_seen_file_fire_again():
    recent = file("a.csv", "09:30")
    watcher = watcher_of(recent)
    assert watcher.edit("/in/*.jar", recent) + watcher.poll(recent) + watcher.poll(recent) == []
    assert watcher.edit("/in/*", recent) == []
    assert watcher.poll() + watcher.poll() + watcher.poll(recent) == ["a.csv"]


def test_a_renamed_source_knows_what_it_saw_under_its_old_name():
    first_listing = FirstListingPolicy(None, relatives=[watcher_of(A, B).seen.values])
    assert Watcher().poll(A, file("b.csv", size=8), C, first_listing=first_listing) == ["b.csv", "c.csv"]


def test_comparing_in_another_way_is_no_change():
    watcher = watcher_of(file("page", "09:30", tag="etag"))
    assert watcher.edit("/in/*", file("page", "09:30", tag="md5"), incomparable=True) == []
    assert watcher.poll(file("page", "09:40", tag="other md5")) == ["page"]


def test_a_file_dated_after_the_end_stays_unseen_in_case_the_end_moves():
    watcher, found = Watcher(), [file("in-time", "09:00"), file("late", "09:00:01")]
    assert [watcher.poll(*found, end=at("09:00")), watcher.poll(*found)] == [["in-time"], ["late"]]


def test_a_source_with_too_many_files_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "FILES_IN_A_SOURCE", 100)
    assert len(Watcher().poll(*MANY[:100], file("elsewhere/a"))) == 100
    with pytest.raises(TooManyFiles):
        Watcher().poll(*MANY[:101])


def test_a_date_beyond_the_calendar_still_fires():
    assert Watcher().poll(Entry("/in/past", 1, -(10**30)), Entry("/in/future", 1, 10**30)) == ["past", "future"]


def test_a_file_fires_only_once_it_was_seen_unchanged_for_long_enough_whatever_its_date():
    watcher, grown = Watcher(settle="30s"), file("a.csv", size=8)
    assert (watcher.poll(A), watcher.accepted.unsettled, watcher.accepted.settles_at) == ([], 1, at("10:00:30"))
    assert watcher.poll(grown, now="10:00:30") + watcher.poll(grown, now="10:00:59") == []
    assert (watcher.poll(grown, now="10:01"), watcher.accepted.settling) == (["a.csv"], {})


def test_the_time_that_a_listing_takes_does_not_count_as_settling():
    watcher = Watcher(settle="30s")
    assert watcher.poll(A, now="10:00", until="10:05") + watcher.poll(A, now="10:05:01", until="10:10") == []
    assert watcher.poll(A, now="10:10") == ["a.csv"]


def test_a_file_that_keeps_growing_delays_no_other():
    watcher = watcher_of(A, B, settle="30s")
    assert watcher.poll(file("a.csv", size=8), B, now="10:01") == ["b.csv"]


def test_files_beyond_the_quota_stay_unseen_and_need_not_settle_again():
    watcher = watcher_of(A, B, C, settle="30s")
    assert (watcher.poll(A, B, C, now="10:01", room=Quota(1, 10**9, False)), watcher.accepted.held_back) == (
        ["a.csv"],
        2,
    )
    assert watcher.poll(A, B, C, now="10:01") == ["b.csv", "c.csv"]


def test_the_quota_in_bytes_holds_too_but_one_file_always_fits_an_empty_ledger():
    size = size_of(arrival(A.path, version=A.version, modified="08:00"))
    rooms = [Quota(9, size * 3, False), Quota(9, 1, False), Quota(9, 1, True)]
    assert [Watcher().poll(A, B, C, room=room) for room in rooms] == [["a.csv", "b.csv"], [], ["a.csv"]]


def test_a_burst_beyond_what_a_listing_keeps_in_memory_fires_in_full_and_in_order(monkeypatch):
    monkeypatch.setattr(diff, "_CANDIDATES", 40)
    watcher, fired, held_back = Watcher(), [], []
    for _ in range(6):
        fired += watcher.poll(*MANY[149::-1], room=Quota(30, 10**9, True))
        held_back.append(watcher.accepted.held_back)
    assert (fired, held_back) == ([f"{n:04}.csv" for n in range(150)], [120, 90, 60, 30, 0, 0])


def test_a_known_file_takes_under_32_bytes_of_memory_with_its_place_in_the_chunk_cache():
    files, pattern = [Entry(f"/in/{n}", n, n) for n in range(100_000)], matcher("/in/*")
    chunks = [files[start : start + 1000] for start in range(0, len(files), 1000)]
    records = b"".join(seen.key_of(each.path) + seen.value_of(each).to_bytes(12) for each in files)
    page, known = seen.as_text(records), Seen()
    tracemalloc.start()
    try:
        for start in range(0, len(page), 88 * 1000):
            known.load_page(page[start : start + 88 * 1000])
        listing = ListingDiff(known, pattern, {}, None, None, last_visibility(SourceState()))
        for number, chunk in enumerate(chunks):
            listing.take(chunk, number)
        gc.collect()
        used, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    result = listing.finish(MADE, last_visibility(SourceState()), False)
    assert (len(result.known_chunks), result.candidates, result.matched) == (100, [], 100_000)
    assert used < 32 * len(files)


def delays(count, chance=0.0, **poll):
    quiet, found = timedelta(0), []
    for _ in range(count):
        found.append(polling.delay(Poll.model_validate(poll), quiet, chance))
        quiet += found[-1]
    return [each.total_seconds() for each in found]


@pytest.mark.parametrize(
    ("poll", "seconds"),
    [({}, [60, 120, 240, 480, 480]), ({"maxInterval": "3m"}, [60, 120, 180, 180, 180]), ({"backoff": False}, [60] * 5)],
    ids=["to eight times the interval", "to maxInterval", "or not at all"],
)
def test_the_delay_doubles_while_nothing_changes(poll, seconds):
    assert delays(5, **poll) == seconds


def test_thousands_of_fruitless_polls_keep_the_delay_between_the_interval_and_the_ceiling():
    found = delays(5000, chance=0.999)
    assert (found[0], min(found)) == (60, 60)
    assert 380 < found[-1] == max(found) < 480


def test_every_listing_tells_of_a_path_that_is_too_long():
    watcher, endless = watcher_of(A), file("x" * limits.PATH_BYTES)
    for _ in range(3):
        assert watcher.poll(A, endless) == []
        assert watcher.findings.too_long == endless.path
