import re
import time

import pytest

from onset.rules.times import check_format, render_time, zone_named
from tests.rules.times.support import at

NEW_YORK = zone_named("America/New_York")


def render(instant, zone=NEW_YORK, *, offset=None, truncate=None, format=None):
    return render_time(at(instant), zone, offset=offset, truncate=truncate, format=format)


def test_the_default_is_rfc_3339_in_the_zone():
    assert render("2027-01-01T12:00:00.5Z", zone_named("UTC")) == "2027-01-01T12:00:00Z"
    assert render("2027-01-01T12:00:00Z", zone_named("Europe/London")) == "2027-01-01T12:00:00+00:00"
    assert render("2027-11-07T06:30:00Z") == "2027-11-07T01:30:00-05:00"


@pytest.mark.parametrize(
    ("instant", "offset", "result"),
    [
        pytest.param("2027-03-14T12:00:00-04:00", "-1d", "2027-03-13T12:00:00-05:00", id="days keep the time of day"),
        pytest.param("2027-03-14T12:00:00-04:00", "-24h", "2027-03-13T11:00:00-05:00", id="hours are elapsed"),
        pytest.param("2027-03-15T02:30:00-04:00", "-1d", "2027-03-14T03:00:00-04:00", id="into a gap"),
        pytest.param("2027-11-08T01:30:00-05:00", "-1d", "2027-11-07T01:30:00-04:00", id="into a repeated hour"),
        pytest.param("2027-11-07T01:30:00-04:00", "1h", "2027-11-07T01:30:00-05:00", id="through a repeated hour"),
        pytest.param("2027-03-31T09:00:00-04:00", "-1mo", "2027-02-28T09:00:00-05:00", id="a month's end clamps"),
        pytest.param("2028-02-29T09:00:00-05:00", "+1y", "2029-02-28T09:00:00-05:00", id="leap day clamps"),
        pytest.param("2027-01-31T09:00:00-05:00", "-1mo1w2h30m", "2026-12-24T06:30:00-05:00", id="one sign for all"),
    ],
)
def test_offsets(instant, offset, result):
    assert render(instant, offset=offset) == result


@pytest.mark.parametrize(
    ("unit", "result"),
    [
        ("hour", "2027-03-14T22:00:00-04:00"),
        ("day", "2027-03-14T00:00:00-05:00"),
        ("week", "2027-03-08T00:00:00-05:00"),
        ("month", "2027-03-01T00:00:00-05:00"),
    ],
)
def test_truncation(unit, result):
    assert render("2027-03-15T02:45:10Z", truncate=unit) == result


def test_a_day_without_a_midnight_begins_at_one():
    assert render("2025-09-07T15:00:00Z", zone_named("America/Santiago"), truncate="day") == "2025-09-07T01:00:00-03:00"


def test_each_pass_of_a_repeated_hour_is_an_hour_of_its_own():
    assert render("2027-11-07T05:30:00Z", truncate="hour") == "2027-11-07T01:00:00-04:00"
    assert render("2027-11-07T06:30:00Z", truncate="hour") == "2027-11-07T01:00:00-05:00"


def test_offset_comes_before_truncation():
    assert render("2027-03-01T12:00:00Z", offset="-1d", truncate="month", format="%F") == "2027-02-01"


def test_formats():
    text = render("2027-01-03T14:05:00Z", format="%a %-d %b %Y, %-I:%M%P %Z %:z, %G-W%V, 100%% %%s")
    assert text == "Sun 3 Jan 2027, 9:05am EST -05:00, 2026-W53, 100% %s"


def test_epoch_seconds_ignore_the_zone_of_the_process(monkeypatch):
    try:
        with monkeypatch.context() as patch:
            patch.setenv("TZ", "JST-9")
            time.tzset()
            assert render("2027-01-01T00:00:00Z", format="%s") == "1798761600"
    finally:
        time.tzset()


@pytest.mark.parametrize("offset", ["-9999y", "+9999y", "yesterday"])
def test_an_impossible_offset_is_a_value_error(offset):
    with pytest.raises(ValueError, match=re.escape(offset)):
        render("2027-01-01T00:00:00Z", offset=offset)


@pytest.mark.parametrize(
    ("format", "said"),
    [
        ("YYYY-MM-DD", "did you mean '%Y-%m-%d'?"),
        ("yyyy-mm-dd", "did you mean '%Y-%m-%d'?"),
        ("yyyyMMdd HH:mm", "did you mean '%Y%m%d %H:%M'?"),
        ("2006-01-02", "did you mean '%Y-%m-%d'?"),
        ("%%", "has no strftime directive"),
        ("", "has no strftime directive"),
        ("%Y-%Q", "'%Q' in '%Y-%Q' is not a strftime directive"),
        ("%Y%", "a percent sign is written %%"),
    ],
)
def test_bad_formats(format, said):
    with pytest.raises(ValueError, match=re.escape(said)):
        check_format(format)
