from datetime import UTC, datetime

import pytest

from tests.rules.times.support import at, coming, coming_days, problems, timetable

NEW_YORK = {"timeZone": "America/New_York"}


def case(name, fields, times, after="2027-01-01T00:00:00Z"):
    return pytest.param(fields, after, times.split(), id=name)


@pytest.mark.parametrize(
    ("fields", "after", "times"),
    [
        case("daily by default", {"daily": {}}, "01-01T02:00 01-02T02:00"),
        case("daily in a zone", {"daily": {"at": "9:00 PM"}, **NEW_YORK}, "01-01T02:00 01-02T02:00"),
        case("weekly by default", {"weekly": {}}, "01-03T00:00 01-10T00:00"),
        case("weekly", {"weekly": {"days": ["mon", "Friday"], "at": "9:00"}}, "01-01T09:00 01-04T09:00 01-08T09:00"),
        case("monthly by default", {"monthly": {}}, "02-01T00:00 03-01T00:00"),
        case("the 31st in shorter months", {"monthly": {"days": [31]}}, "01-31T00:00 02-28T00:00 03-31T00:00"),
        case("days that coincide", {"monthly": {"days": [30, -1]}}, "01-30T00:00 01-31T00:00 02-28T00:00 03-30T00:00"),
        case("far from the end", {"monthly": {"days": [-30]}}, "01-02T00:00 02-01T00:00 03-02T00:00"),
        case("last Friday", {"monthly": {"weekday": "Fri", "nth": -1}}, "01-29T00:00 02-26T00:00"),
        case("fifth Friday", {"monthly": {"weekday": "Fri", "nth": 5}}, "01-29T00:00 04-30T00:00"),
        case("last business day", {"monthly": {"businessDay": -1}}, "01-29T00:00 02-26T00:00 03-31T00:00"),
        case("a date each year", {"yearly": {"month": "March", "day": 15, "at": "noon"}}, "03-15T12:00"),
        case("the end of February", {"yearly": {"month": "feb", "day": -1}}, "02-28T00:00"),
        case("third Monday of June", {"yearly": {"month": "JUN", "weekday": "Monday", "nth": 3}}, "06-21T00:00"),
        case("every minute", {"interval": {"every": "1m"}}, "01-01T00:01 01-01T00:02"),
        case("from local midnight", {"interval": {"every": "7d"}, **NEW_YORK}, "01-04T05:00 01-11T05:00"),
        case(
            "from start, which fires",
            {"interval": {"every": "90m"}, "start": "2027-02-01 09:10"},
            "02-01T09:10 02-01T10:40",
        ),
        case(
            "elapsed time ignores a clock change",
            {"interval": {"every": "1d"}, "start": "2027-03-13 09:00", **NEW_YORK},
            "03-13T14:00 03-14T14:00 03-15T14:00",
        ),
        case(
            "steps restart each day",
            {"interval": {"every": "7h", "from": "00:00"}},
            "01-01T07:00 01-01T14:00 01-01T21:00 01-02T00:00",
        ),
        case(
            "until is inclusive",
            {"interval": {"every": "9h", "until": "18:00", "days": ["Mon", "Fri"]}},
            "01-01T09:00 01-01T18:00 01-04T00:00",
        ),
        case(
            "until before from runs overnight",
            {"interval": {"every": "3h", "from": "22:00", "until": "04:00", "days": ["Fri"]}},
            "01-01T22:00 01-02T01:00 01-02T04:00 01-08T22:00",
        ),
        case(
            "steps of hours are fixed times in a gap",
            {"interval": {"every": "2h", "from": "00:00"}, **NEW_YORK},
            "03-14T05:00 03-14T07:00 03-14T08:00",
            after="2027-03-14T04:00:00Z",
        ),
        case(
            "steps of hours are fixed times in a repeated hour",
            {"interval": {"every": "1h", "until": "03:00"}, **NEW_YORK},
            "11-07T04:00 11-07T05:00 11-07T07:00 11-07T08:00",
            after="2027-11-07T00:00:00Z",
        ),
        case(
            "steps of minutes follow the real clock",
            {"interval": {"every": "30m", "from": "01:00", "until": "02:00"}, **NEW_YORK},
            "11-07T05:00 11-07T05:30 11-07T06:00 11-07T06:30 11-07T07:00",
            after="2027-11-07T00:00:00Z",
        ),
        case(
            "all 24 hours follow the real clock",
            {"interval": {"every": "1h", "from": "00:30"}, **NEW_YORK},
            "11-07T05:30 11-07T06:30 11-07T07:30",
            after="2027-11-07T05:00:00Z",
        ),
    ],
)
def test_times(fields, after, times):
    assert coming(timetable(**fields), after, len(times)) == [f"2027-{time}:00Z" for time in times]


def test_yearly_by_default():
    assert coming(timetable(yearly={}), "2027-01-01T00:00:00Z", 1) == ["2028-01-01T00:00:00Z"]


def test_yearly_on_leap_day_waits_for_one():
    assert coming_days(timetable(yearly={"month": "Feb", "day": 29}), "2027-01-01", 2) == ["2028-02-29", "2032-02-29"]


def test_once_fires_once():
    table = timetable(once="2027-03-01 9:00 AM", timeZone="Europe/Berlin")
    assert coming(table, "2027-01-01T00:00:00Z", 2) == ["2027-03-01T08:00:00Z"]


def test_once_can_name_the_second_pass_of_a_repeated_hour():
    table = timetable(once="2027-11-07T01:30:00-05:00", **NEW_YORK)
    assert coming(table, "2027-01-01T00:00:00Z", 2) == ["2027-11-07T06:30:00Z"]


def test_start_and_end_are_inclusive():
    table = timetable(daily={"at": "23:59:59"}, start="2027-02-01 23:59:59", end="2027-02-02")
    assert coming(table, "2027-01-01T00:00:00Z", 3) == ["2027-02-01T23:59:59Z", "2027-02-02T23:59:59Z"]


def test_a_day_that_a_zone_skipped_fires_with_the_next():
    table = timetable(daily={"at": "12:00"}, timeZone="Pacific/Apia")
    assert coming(table, "2011-12-29T23:00:00Z", 2) == ["2011-12-30T10:00:00Z", "2011-12-30T22:00:00Z"]


@pytest.mark.parametrize(
    "fields",
    [{"once": "2020-01-01"}, {"cron": "0 0 0 1 1 ? 1999"}, {"daily": {}, "end": "2020-01-01"}],
    ids=["once", "a year", "end"],
)
def test_times_that_are_all_past_are_valid(fields):
    table, now = timetable(**fields), at("2027-01-01T00:00:00Z")
    assert table.next_after(now) is None
    assert table.last(at("1990-01-01T00:00:00Z"), now) is not None


def test_the_ends_of_time_overflow_nothing():
    table = timetable(daily={}, start="0001-01-01", end="9999-12-31", **NEW_YORK)
    assert table.next_after(datetime.max.replace(tzinfo=UTC)) is None
    assert table.next_after(datetime.min.replace(tzinfo=UTC)) == at("1970-01-01T07:00:00Z")
    assert table.description


def test_a_year_of_seconds_is_counted_exactly():
    after, through = at("2027-01-01T00:00:00-05:00"), at("2028-01-01T00:00:00-05:00")
    for form in ({"cron": "* * * * * ?"}, {"interval": {"every": "1s"}}):
        assert timetable(**form, **NEW_YORK).count(after, through) == 365 * 86400
        # The exchange trades on 251 days of 2027. The last instant is on a Saturday, the first on a holiday.
        closed = timetable(**form, **NEW_YORK, exclude={"weekends": True, "holidays": ["XNYS"]})
        assert closed.count(after, through) == 251 * 86400
        assert closed.last(after, through) == at("2027-12-31T23:59:59-05:00")


def test_an_empty_span_has_no_times():
    table, now = timetable(cron="* * * * * ?"), at("2027-01-01T00:00:00Z")
    assert (table.count(now, now), table.last(now, now)) == (0, None)
    assert table.count(now, at("2026-01-01T00:00:00Z")) == 0


def test_equal_times_share_a_timetable():
    assert timetable(daily={}, jitter="5m") is timetable(daily={"at": "02:00"}, suspend=True)


def test_all_mistakes_are_reported_under_their_fields():
    assert problems(
        weekly={"days": ["Mon", "Tusday"], "at": "25:00"},
        timeZone="europe/berlin",
        start="01/02/2027",
        end="soon",
        exclude={"dates": ["2027-12-24", "2027-02-30"], "holidays": ["XNSY"]},
    ).keys() == {
        "spec.weekly.days[1]",
        "spec.weekly.at",
        "spec.timeZone",
        "spec.start",
        "spec.end",
        "spec.exclude.dates[1]",
        "spec.exclude.holidays[0]",
    }


@pytest.mark.parametrize(
    ("fields", "field", "said"),
    [
        ({"weekly": {"days": ["Tusday"]}}, "weekly.days[0]", "'Tusday' is not a day of the week; did you mean 'Tue"),
        ({"daily": {"at": "24:00"}}, "daily.at", "midnight is 00:00"),
        ({"monthly": {"days": [1, 0]}}, "monthly.days[1]", "0 picks nothing"),
        ({"monthly": {"businessDay": 0}}, "monthly.businessDay", "0 picks nothing"),
        ({"monthly": {"weekday": "Fri", "nth": 0}}, "monthly.nth", "0 picks nothing"),
        ({"monthly": {"weekday": "Fri"}}, "monthly.nth", "required with weekday"),
        ({"yearly": {"nth": 2}}, "yearly.weekday", "required with nth"),
        ({"yearly": {"month": "Febuary"}}, "yearly.month", "did you mean 'February'?"),
        ({"yearly": {"month": "Feb", "day": 31}}, "yearly", "suspend"),
        ({"interval": {"every": "2d", "from": "9:00"}}, "interval.every", "use start to set the first time"),
        ({"interval": {"every": "1h", "from": "9"}}, "interval.from", "'9' is not a time of day"),
        ({"interval": {"every": "1h", "until": "late"}}, "interval.until", "'late'"),
        ({"interval": {"every": "1h", "days": ["M"]}}, "interval.days[0]", "'M'"),
        ({"once": "tomorrow"}, "once", "'tomorrow'"),
        ({"once": "2727-01-01"}, "once", "1970 to 2199"),
        ({"once": "2027-01-01", "start": "2027-02-01"}, "start", "never fires"),
        ({"interval": {"every": "1h"}, "start": "9999-01-01"}, "start", "never fires"),
        ({"monthly": {}, "start": "2027-01-02", "end": "2027-01-31"}, "end", "suspend"),
        ({"daily": {}, "start": "2027-02-01", "end": "2027-01-01"}, "end", "is before start"),
    ],
)
def test_mistakes(fields, field, said):
    found = problems(**fields)
    assert list(found) == [f"spec.{field}"]
    assert said in found[f"spec.{field}"]


@pytest.mark.parametrize(
    ("fields", "description"),
    [
        ({"cron": "0/30 * * * * ?", **NEW_YORK}, "Every 30 seconds (America/New_York)"),
        ({"cron": "*/5 9-17 * * 1-5"}, "Every 5 minutes, between 09:00 and 17:59 on Monday to Friday (UTC)"),
        (
            {"cron": "0/5 8,9,18 * * *"},
            "Every 5 minutes, between 08:00 and 09:59 and between 18:00 and 18:59 every day (UTC)",
        ),
        ({"cron": "*/45 * * * *"}, "At 0 and 45 minutes past the hour (UTC)"),
        ({"cron": "0 */7 * * *"}, "At 00:00, 07:00, 14:00 and 21:00 every day (UTC)"),
        ({"cron": "0 0 12 ? * 6L 2027"}, "At 12:00 on the last Friday of the month, in 2027 (UTC)"),
        ({"cron": "0 0 12 LW 3 ?"}, "At 12:00 on the last weekday of the month, in March (UTC)"),
        ({"interval": {"every": "1m"}}, "Every minute (UTC)"),
        ({"interval": {"every": "90m"}}, "Every 1 hour 30 minutes, counted from 2024-01-01 00:00 (UTC)"),
        (
            {"interval": {"every": "2h", "from": "22:00", "until": "6:00", "days": ["Fri", "Mon"]}},
            "Every 2 hours from 22:00 until 06:00 the next day, on Monday and Friday (UTC)",
        ),
        ({"daily": {}, "end": "2027-06-30"}, "At 02:00 every day (UTC), ending 2027-06-30 23:59:59"),
        ({"monthly": {"days": [15, -1]}}, "At 00:00 on the 15th and last day of the month (UTC)"),
        ({"monthly": {"businessDay": -2}}, "At 00:00 on the 2nd-to-last business day of the month (UTC)"),
        ({"yearly": {"month": "Jun", "weekday": "Mon", "nth": 3}}, "At 00:00 on the 3rd Monday of June (UTC)"),
        ({"once": "2027-03-01T14:00:00Z", **NEW_YORK}, "Once, at 2027-03-01 09:00 (America/New_York)"),
        (
            {"monthly": {}, "exclude": {"weekends": True, "holidays": ["de-by"], "shift": "Next"}},
            "At 00:00 on the 1st of the month (UTC), except on weekends and DE-BY holidays, "
            "when it moves to the next day that isn't excluded",
        ),
    ],
)
def test_descriptions(fields, description):
    assert timetable(**fields).description == description
