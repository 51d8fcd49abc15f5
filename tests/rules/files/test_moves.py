"""Files that look changed and aren't, because their store was moved or has shifted their times."""

import pytest

from onset.api.report import SourceState
from onset.rules.files import first_listing, source_status
from onset.rules.files.file_arrivals import FileArrivals
from tests.builders import CONNECTIONS, connection, file_trigger, source
from tests.rules.files.support import Sensor, file, polled, report

NEW_STORE = connection(s3={"bucket": "new", "secretName": "s3-login"}).spec
OLD = [file(str(n), tag=f"old {n}", checksum=f"md5 {n}") for n in range(6)]
COPIES = [file(str(n), "09:30", tag=f"new {n}", checksum=f"md5 {n}") for n in range(6)]
MOVES = {
    "the Connection is edited": ("in", "s3"),
    "a second Connection": ("in", "second"),
    "renamed, and the Connection is edited": ("renamed", "s3"),
    "renamed, and a second Connection": ("renamed", "second"),
}
every_move = pytest.mark.parametrize("move", MOVES.values(), ids=MOVES)


def moved(move, existing="Process", **fields):
    sensor = Sensor(existingFiles=existing)
    assert len(sensor.poll(*OLD)) == 6
    connections = CONNECTIONS | {move[1]: NEW_STORE}
    sensor.edit(source(*move, "/in/*", **fields), connections=connections, existingFiles=existing)
    return sensor


@every_move
@pytest.mark.parametrize("existing", ["Process", "Ignore"])
def test_copies_in_a_new_store_are_counted_and_do_not_fire(move, existing):
    sensor = moved(move, existing)
    assert (sensor.poll(*COPIES), sensor.result.passed_over) == ([], 6)
    assert (sensor.poll(*COPIES), sensor.result.passed_over) == ([], 0)
    assert sensor.poll(COPIES[0]._replace(tag="uploaded again"), *COPIES[1:]) == ["0"]


DIFFERENCES = {
    "a new file": ({"path": "/in/new"}, ["new"]),
    "another size": ({"size": 8}, ["0"]),
    "another checksum": ({"checksum": "other"}, ["0"]),
    "no checksum to compare": ({"checksum": ""}, []),
    "no checksum, and another size": ({"checksum": "", "size": 8}, ["0"]),
}


@every_move
@pytest.mark.parametrize(("difference", "fired"), DIFFERENCES.values(), ids=DIFFERENCES)
def test_what_differs_in_a_new_store_fires_once(move, difference, fired):
    sensor, found = moved(move), [COPIES[0]._replace(**difference), *COPIES[1:]]
    assert [sensor.poll(*found), sensor.poll(*found)] == [fired, []]


@every_move
@pytest.mark.parametrize(
    ("now", "fired"), [("15:00", []), ("2027-03-02T10:00", ["4", "5"])], ids=["soon", "a day later"]
)
def test_files_that_are_copied_after_the_move(move, now, fired):
    sensor = moved(move)
    assert [name for _ in range(3) for name in sensor.poll(*COPIES[:4])] == []
    assert (sensor.poll(*COPIES, now=now), sensor.result.passed_over) == (fired, 2 - len(fired))


@every_move
@pytest.mark.parametrize("first", [[], COPIES[1:]], ids=["during the first listing", "after it"])
def test_a_copy_that_is_seen_half_written_does_not_fire(move, first):
    sensor = moved(move, settle="30s")
    if first:
        sensor.poll(*first)
    half = COPIES[0]._replace(size=3, tag="half")
    assert sensor.poll(half, *COPIES[1:]) + sensor.poll(*COPIES, now="10:01") + sensor.poll(*COPIES, now="10:02") == []


def test_a_source_that_is_added_on_another_store_is_no_move():
    sensor = Sensor()
    sensor.poll(*OLD)
    sensor.edit(source(), source("mirror", "second", "/in/*"), connections=CONNECTIONS | {"second": NEW_STORE})
    assert len(sensor.poll(*COPIES, name="mirror")) == 6


def test_another_login_or_another_name_for_the_same_store_is_no_move():
    sensor, same = Sensor(), connection(s3={"bucket": "finance", "secretName": "other"}).spec
    sensor.poll(*OLD)
    sensor.edit(source("in", "second"), connections={"second": same})
    assert sensor.poll(COPIES[0], *OLD[1:]) == ["0"]


def dated(*groups):
    """From pairs of a count and a time."""
    times = [time for count, time in groups for _ in range(count)]
    return [file(f"{n:02}", time) for n, time in enumerate(times)]


# The files were dated 05:00, and last listed at 10:00. The listing, how many fire, and the shift in seconds.
SHIFTS = {
    "an hour forward": (dated((20, "06:00")), 0, 3600),
    "an hour back": (dated((20, "04:00")), 0, -3600),
    "three quarters of an hour": (dated((20, "05:45")), 0, 2700),
    "five files": (dated((5, "06:00")), 0, 3600),
    "fewer than five": (dated((4, "06:00")), 4, None),
    "most of the files": (dated((11, "06:00"), (9, "05:00")), 0, 3600),
    "half of the files": (dated((10, "06:00"), (10, "05:00")), 10, None),
    "a minority": (dated((6, "06:00"), (14, "05:00")), 6, None),
    "no whole quarter hour": (dated((20, "06:01")), 20, None),
    "two amounts": (dated((10, "06:00"), (10, "07:00")), 20, None),
    "one by another amount": (dated((1, "07:00"), (19, "06:00")), 1, 3600),
    "one rewritten meanwhile": (dated((1, "10:00"), (19, "06:00")), 1, 3600),
    "other sizes": ([each._replace(size=8) for each in dated((20, "06:00"))], 20, None),
    "times that are new enough for a rewrite": (dated((20, "10:00")), 20, None),
}


@pytest.mark.parametrize(("found", "fired", "seconds"), SHIFTS.values(), ids=SHIFTS)
def test_times_that_move(found, fired, seconds):
    sensor = Sensor()
    sensor.poll(*dated((len(found), "05:00")))
    assert len(sensor.poll(*found, now="10:01")) == fired
    assert (sensor.result.time_shift and sensor.result.time_shift.seconds, sensor.result.overflow) == (seconds, 0)
    assert sensor.poll(*found, now="10:02") == []


@pytest.mark.parametrize("count", [1, 20])
def test_files_that_are_rewritten_hourly_fire_every_time(count):
    sensor = Sensor()
    for hour in range(10, 14):
        assert len(sensor.poll(*dated((count, f"{hour}:00")), now=f"{hour}:00:30")) == count
        assert sensor.poll(*dated((count, f"{hour}:00")), now=f"{hour}:59:30") == []


def test_times_do_not_shift_forward_twice_in_a_row():
    sensor = Sensor()
    fired = [len(sensor.poll(*dated((20, time)))) for time in ("05:00", "06:00", "07:00", "06:00")]
    assert fired == [20, 0, 20, 0]


def test_a_shift_is_told_until_the_status_shows_it():
    sensor = Sensor()
    sensor.poll(*dated((20, "05:00")))
    sensor.poll(*dated((20, "06:00")))

    def told(states):
        statuses = [each.to_json() for each in source_status.source_statuses(["in"], states, {})]
        files = FileArrivals(file_trigger(status={"sources": statuses}), CONNECTIONS, sensor.report)
        return source_status.new_time_shifts(sensor.ledger, files)

    (sentence,) = told({})
    assert ("20 files" in sentence, "forward by 1h" in sentence, told(sensor.report.sources)) == (True, True, [])


# What was unlisted, or None for a first listing; what can't be read now; and what is still unlisted.
UNLISTED = {
    "a first listing": (None, ["/in/b", "/in/a/"], ["/in/a/", "/in/b/"]),
    "too many to name": (None, [f"/in/{n}" for n in range(21)], ["/"]),
    "still unreadable": (["/in/a/"], ["/in/a"], ["/in/a/"]),
    "read at last": (["/in/a/"], [], []),
    "only a part is left": (["/in/a/"], ["/in/a/x"], ["/in/a/x/"]),
    "the one above is unreadable": (["/in/a/x/"], ["/in/a"], ["/in/a/x/"]),
    "one that was listed before": ([], ["/in/a"], []),
    "one with a longer name": (["/in/a/"], ["/in/ab"], []),
    "few enough to name again": (["/"], ["/in/a"], ["/in/a/"]),
}


@pytest.mark.parametrize(("before", "unreadable", "after"), UNLISTED.values(), ids=UNLISTED)
def test_directories_whose_first_listing_is_still_to_come(before, unreadable, after):
    state = Sensor().ledger
    states = {} if before is None else {"in": SourceState(listed=state.config.sources["in"], unlisted=before)}
    assert first_listing.still_unlisted(polled(state, report(sources=states)), unreadable) == after
