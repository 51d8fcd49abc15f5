import re
from datetime import timedelta

import pytest

from onset.api.problems import Invalid
from onset.rules.times import read_instant, window_of, zone_named
from tests.rules.times.support import at, spec

BERLIN = zone_named("Europe/Berlin")


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("Europe/Berln", "did you mean 'Europe/Berlin'?"),
        ("europe/berlin", "did you mean 'Europe/Berlin'?"),
        ("utc", "did you mean 'UTC'?"),
        ("New York", "did you mean 'America/New_York'?"),
        ("Local", "differs from machine to machine"),
        ("localtime", "differs from machine to machine"),
        ("UTC+2", "such as Europe/Berlin"),
        ("/etc/localtime", "not an IANA time zone"),
        ("../zoneinfo/UTC", "not an IANA time zone"),
        ("Europe", "not an IANA time zone"),
        ("", "not an IANA time zone"),
    ],
)
def test_bad_zones(name, said):
    with pytest.raises(ValueError, match=re.escape(said)):
        zone_named(name)


@pytest.mark.parametrize(
    ("text", "instant"),
    [
        ("2027-06-30T18:00:00Z", "2027-06-30T18:00:00Z"),
        ("2027-06-30t18:00:00.25z", "2027-06-30T18:00:00.250Z"),
        ("2027-06-30T18:00:00.123456789-03:30", "2027-06-30T21:30:00.123456Z"),
        ("2027-06-30 18:00 +0100", "2027-06-30T17:00:00Z"),
        ("2027-06-30 18:00 UTC", "2027-06-30T18:00:00Z"),
        ("2027-06-30", "2027-06-29T22:00:00Z"),
        (" 2027-06-30  18:00 ", "2027-06-30T16:00:00Z"),
        ("2027-06-30T18:00:30", "2027-06-30T16:00:30Z"),
        ("2027-03-01 9:00 AM", "2027-03-01T08:00:00Z"),
        ("2027/3/1 12am", "2027-02-28T23:00:00Z"),
        ("1 March 2027 at 12:30 p.m.", "2027-03-01T11:30:00Z"),
        ("Mar 1st, 2027, noon", "2027-03-01T11:00:00Z"),
        pytest.param("2027-03-28 02:30", "2027-03-28T01:00:00Z", id="skipped"),
        pytest.param("2027-10-31 02:30", "2027-10-31T00:30:00Z", id="repeated"),
    ],
)
def test_instants(text, instant):
    found = read_instant(text, BERLIN)
    assert (found, found.utcoffset()) == (at(instant), timedelta())


def test_end_of_day_affects_only_a_date_alone():
    assert read_instant("2027-06-30", BERLIN, end_of_day=True) == at("2027-06-30T21:59:59Z")
    assert read_instant("2027-06-30 18:00", BERLIN, end_of_day=True) == at("2027-06-30T16:00:00Z")


def test_days_keep_all_their_time_when_the_clocks_change_at_midnight():
    santiago = zone_named("America/Santiago")
    assert read_instant("2025-09-07", santiago) == at("2025-09-07T01:00:00-03:00")
    assert read_instant("2025-04-05", santiago, end_of_day=True) == at("2025-04-05T23:59:59-04:00")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("01/02/2027", "ambiguous"),
        ("1.2.27 09:00", "ambiguous"),
        ("2027-02-29", "not a real date"),
        ("2027-13-01", "not a real date"),
        ("2027-01-01 13:00 PM", "not a time of day"),
        ("2027-01-01 9:60", "not a time of day"),
        ("2027-01-01 09:00 EST", "not a time of day"),
        ("2027-01-011", "not a date or time"),
        ("09:00", "not a date or time"),
        ("", "not a date or time"),
    ],
)
def test_bad_instants(text, said):
    with pytest.raises(ValueError, match=said) as raised:
        read_instant(text, BERLIN)
    assert repr(text) in str(raised.value)


def test_a_window_includes_both_ends():
    window = window_of(spec(daily={}, timeZone="Europe/Berlin", start="2027-01-01", end="2027-01-01"))
    assert at("2026-12-31T22:59:59.999Z") not in window
    assert at("2026-12-31T23:00:00Z") in window
    assert at("2027-01-01T22:59:59.999Z") in window
    assert at("2027-01-01T23:00:00Z") not in window


def test_a_window_is_open_by_default():
    window = window_of(spec(daily={}))
    assert (window.zone.key, window.start, window.end) == ("UTC", None, None)
    assert at("1999-01-01T00:00:00Z") in window


def test_a_window_reports_all_its_mistakes():
    with pytest.raises(Invalid) as raised:
        window_of(spec(daily={}, timeZone="Mars", start="soon", end="later"))
    assert [problem.field for problem in raised.value.problems] == ["spec.timeZone", "spec.start", "spec.end"]
