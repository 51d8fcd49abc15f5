"""Faults that users of other schedulers have met."""

import pytest

from tests.rules.times.support import at, coming, coming_days, problems, timetable


@pytest.mark.parametrize("restart", ["2027-03-13T12:00:00Z", "2027-03-14T06:59:59Z"])
def test_a_daily_time_in_the_skipped_hour_runs_at_the_end_of_the_gap(restart):
    table = timetable(cron="30 2 * * *", timeZone="America/New_York")
    assert coming(table, restart, 2) == ["2027-03-14T07:00:00Z", "2027-03-15T06:30:00Z"]
    assert coming(table, "2027-03-14T07:10:00Z", 1) == ["2027-03-15T06:30:00Z"]


@pytest.mark.parametrize("restart", ["2027-11-07T05:30:00Z", "2027-11-07T05:59:59Z", "2027-11-07T06:10:00Z"])
def test_a_daily_time_in_the_repeated_hour_runs_once(restart):
    table = timetable(cron="30 1 * * *", timeZone="America/New_York")
    assert coming(table, "2027-11-06T12:00:00Z", 2) == ["2027-11-07T05:30:00Z", "2027-11-08T06:30:00Z"]
    assert coming(table, restart, 1) == ["2027-11-08T06:30:00Z"]


def test_several_hours_stay_as_written_when_the_clocks_go_forward():
    assert coming(timetable(cron="0 7,9 * * *", timeZone="America/Los_Angeles"), "2020-03-07T00:00:00Z", 6) == [
        "2020-03-07T15:00:00Z",
        "2020-03-07T17:00:00Z",
        "2020-03-08T14:00:00Z",
        "2020-03-08T16:00:00Z",
        "2020-03-09T14:00:00Z",
        "2020-03-09T16:00:00Z",
    ]


def test_a_range_of_hours_keeps_its_68_runs_when_the_clocks_go_back():
    table = timetable(cron="0,15,30,45 6-22 * * *", timeZone="Europe/Brussels")
    times = coming(table, "2023-10-28T00:00:00Z", 3 * 68)
    assert times == sorted(set(times))
    assert times[::68] == ["2023-10-28T04:00:00Z", "2023-10-29T05:00:00Z", "2023-10-30T05:00:00Z"]
    assert times[67::68] == ["2023-10-28T20:45:00Z", "2023-10-29T21:45:00Z", "2023-10-30T21:45:00Z"]
    assert table.count(at("2023-10-29T00:00:00+02:00"), at("2023-10-30T00:00:00+01:00")) == 68


def test_a_missing_midnight_runs_at_one_that_day():
    assert coming(timetable(cron="0 0 * * 0", timeZone="America/Santiago"), "2022-08-21T00:00:00-04:00", 10) == [
        "2022-08-28T04:00:00Z",
        "2022-09-04T04:00:00Z",
        "2022-09-11T04:00:00Z",
        "2022-09-18T03:00:00Z",
        "2022-09-25T03:00:00Z",
        "2022-10-02T03:00:00Z",
        "2022-10-09T03:00:00Z",
        "2022-10-16T03:00:00Z",
        "2022-10-23T03:00:00Z",
        "2022-10-30T03:00:00Z",
    ]


def test_clocks_that_go_back_at_midnight_give_no_run_at_eleven():
    times = coming(timetable(cron="0 0 * * *", timeZone="America/Sao_Paulo"), "2018-02-17T00:05:00-02:00", 10)
    assert times == [f"2018-02-{day}T03:00:00Z" for day in (18, 19, 20, 21, 22, 23, 24, 25, 26, 27)]


@pytest.mark.parametrize("cron", ["0 0 31 2 *", "0 0 31 4 *"])
def test_an_impossible_date_is_refused_and_points_to_manual_runs(cron):
    message = problems(cron=cron)["spec.cron"]
    assert all(part in message for part in (cron, "never fires", "suspend", "onset run"))


def test_leap_day_is_accepted_even_eight_years_apart():
    assert coming_days(timetable(cron="0 0 29 2 *"), "2095-01-01", 2) == ["2096-02-29", "2104-02-29"]


def test_a_misspelt_zone_is_an_error_with_no_fallback():
    assert problems(cron="0 9 * * *", timeZone="Europe/Berln") == {
        "spec.timeZone": "'Europe/Berln' is not an IANA time zone; did you mean 'Europe/Berlin'?"
    }
    table = timetable(cron="0 9 * * *", timeZone="Europe/Berlin")
    assert coming(table, "2027-01-01T00:00:00Z", 1) == ["2027-01-01T08:00:00Z"]


def test_day_of_month_or_weekday_is_enough_and_the_description_says_so():
    table = timetable(cron="0 18 1-7,15-21 * TUE")
    assert coming_days(table, "2027-01-06", 4) == ["2027-01-06", "2027-01-07", "2027-01-12", "2027-01-15"]
    assert table.description == (
        "At 18:00 on the 1st to 7th and 15th to 21st of the month, or on Tuesday (either is enough) (UTC)"
    )


def test_a_stepped_star_is_ored_with_the_weekday_as_in_a_cronjob():
    table = timetable(cron="0 16 */2 * SAT")
    assert coming_days(table, "2027-01-01", 4) == ["2027-01-01", "2027-01-02", "2027-01-03", "2027-01-05"]
    assert table.description == "At 16:00 on the odd days of the month, or on Saturday (either is enough) (UTC)"


@pytest.mark.parametrize(
    ("cron", "first", "weekday"),
    [
        ("0 9 * * 0", "2027-01-03T09:00:00Z", "Sunday"),
        ("0 9 * * 7", "2027-01-03T09:00:00Z", "Sunday"),
        ("0 9 * * SUN", "2027-01-03T09:00:00Z", "Sunday"),
        ("0 0 9 ? * 2", "2027-01-04T09:00:00Z", "Monday"),
    ],
)
def test_each_dialect_numbers_weekdays_its_own_way(cron, first, weekday):
    assert coming(timetable(cron=cron), "2027-01-01T00:00:00Z", 1) == [first]
    assert timetable(cron=cron).description == f"At 09:00 on {weekday} (UTC)"
