import pytest

from onset.rules.times.holiday_calendars import holidays_in
from tests.rules.support import calls_of
from tests.rules.times.support import at, coming, coming_days, problems, timetable


def test_dates_and_ranges_are_skipped():
    table = timetable(daily={}, exclude={"dates": ["2027-08-02..2027-08-15", "2027-08-10..2027-08-16", "2027-08-18"]})
    assert coming_days(table, "2027-08-01", 3) == ["2027-08-01", "2027-08-17", "2027-08-19"]


def test_days_are_those_of_the_zone():
    table = timetable(daily={"at": "08:00"}, timeZone="Asia/Tokyo", exclude={"weekends": True})
    assert coming(table, "2027-01-01T00:00:00Z", 1) == ["2027-01-03T23:00:00Z"]


@pytest.mark.parametrize(
    ("code", "day", "is_holiday"),
    [
        ("DE", "2027-01-06", False),
        ("DE-BY", "2027-01-06", True),
        ("de-bayern", "2027-01-06", True),
        ("US", "2027-03-26", False),
        ("XNYS", "2027-03-26", True),
        ("US", "2027-12-31", True),
    ],
)
def test_holidays(code, day, is_holiday):
    assert (coming_days(timetable(daily={}, exclude={"holidays": [code]}), day, 1) != [day]) == is_holiday


def test_business_days_leave_out_what_is_excluded():
    exclude = {"holidays": ["XNYS"]}
    assert coming_days(timetable(monthly={"businessDay": 3}, exclude=exclude), "2027-01-01", 1) == ["2027-01-06"]
    assert coming_days(timetable(monthly={"businessDay": -1}, exclude=exclude), "2027-05-01", 1) == ["2027-05-28"]


@pytest.mark.parametrize(
    ("shift", "days"),
    [
        ("Skip", ["2027-06-01", "2027-07-01"]),
        ("Next", ["2027-05-03", "2027-06-01"]),
        ("Previous", ["2027-04-30", "2027-06-01"]),
    ],
)
def test_a_saturday_the_first(shift, days):
    assert coming_days(timetable(monthly={}, exclude={"weekends": True, "shift": shift}), "2027-04-15", 2) == days


def test_a_time_moved_forward_is_still_to_come_after_its_own_day():
    table = timetable(monthly={}, exclude={"weekends": True, "shift": "Next"})
    assert coming_days(table, "2027-05-02", 1) == ["2027-05-03"]
    assert table.last(at("2027-04-15T00:00:00Z"), at("2027-05-02T00:00:00Z")) is None


def test_a_time_moved_back_is_spent_before_its_own_day():
    table = timetable(monthly={"days": [2]}, exclude={"weekends": True, "shift": "Previous"})
    assert coming_days(table, "2027-05-01", 1) == ["2027-06-02"]
    assert table.last(at("2027-04-15T00:00:00Z"), at("2027-05-01T00:00:00Z")) == at("2027-04-30T00:00:00Z")


def test_times_that_land_together_fire_once():
    table = timetable(daily={}, exclude={"weekends": True, "shift": "Next"})
    assert table.count(at("2027-01-02T00:00:00Z"), at("2027-01-05T00:00:00Z")) == 1


def test_a_shift_can_cross_years():
    table = timetable(once="2027-03-01 09:00", exclude={"dates": ["2027-01-01..2031-12-31"], "shift": "Next"})
    assert coming(table, "2029-01-01T00:00:00Z", 2) == ["2032-01-01T09:00:00Z"]


def test_an_interval_keeps_its_rhythm_after_a_shift():
    exclude = {"holidays": ["US"], "shift": "Previous"}
    table = timetable(interval={"every": "14d"}, start="2027-06-04 09:00", exclude=exclude)
    assert coming_days(table, "2027-06-01", 3) == ["2027-06-04", "2027-06-17", "2027-07-02"]


def test_nothing_fires_on_an_excluded_morning_of_an_overnight_interval():
    table = timetable(interval={"every": "4h", "from": "22:00", "until": "02:00"}, exclude={"weekends": True})
    assert coming(table, "2027-01-01T12:00:00Z", 2) == ["2027-01-01T22:00:00Z", "2027-01-04T02:00:00Z"]


def test_start_and_end_apply_after_the_shift():
    table = timetable(monthly={}, start="2027-05-02", end="2027-08-01", exclude={"weekends": True, "shift": "Next"})
    assert coming_days(table, "2027-01-01", 9) == ["2027-05-03", "2027-06-01", "2027-07-01"]


@pytest.mark.parametrize("form", [{"monthly": {}}, {"monthly": {"weekday": "Fri", "nth": 1}}, {"yearly": {}}])
def test_monthly_and_yearly_must_choose_a_shift(form):
    assert "Skip, Next or Previous" in problems(**form, exclude={"holidays": ["US"]})["spec.exclude.shift"]


@pytest.mark.parametrize(
    ("form", "exclude"),
    [
        ({"weekly": {}}, {"weekends": True}),
        ({"cron": "0 0 25 12 *"}, {"holidays": ["DE"]}),
        ({"once": "2027-12-24 12:00"}, {"dates": ["2027-12-24"]}),
        ({"interval": {"every": "7d"}, "start": "2027-01-02"}, {"weekends": True}),
        ({"interval": {"every": "1s"}}, {"dates": ["0001-01-01..9999-12-31"], "shift": "Next"}),
        ({"daily": {}, "start": "2027-08-01", "end": "2027-08-15"}, {"dates": ["2027-08-01..2027-08-15"]}),
        ({"monthly": {"businessDay": 1}}, {"dates": ["2000-01-01..2999-12-31"]}),
    ],
)
def test_excluding_every_day_is_an_error(form, exclude):
    found = problems(**form, exclude=exclude)
    assert list(found) == ["spec.exclude"]
    assert "suspend" in found["spec.exclude"]


@pytest.mark.parametrize(
    ("field", "value", "said"),
    [
        ("dates", "2027-02-30", "not a real date"),
        ("dates", "24.12.2027", "ambiguous"),
        ("dates", "2027-12-24 18:00", "not a date"),
        ("dates", "2027-08-15..2027-08-01", "ends before it begins"),
        ("dates", "2027-08-15..", "in the range"),
        ("holidays", "Germany", "did you mean 'DE'?"),
        ("holidays", "XNSY", "did you mean 'XNYS'?"),
        ("holidays", "DE_BY", "did you mean 'DE-BY'?"),
        ("holidays", "DE-BAY", "did you mean 'DE-BY'?"),
        ("holidays", "XNYS-NY", "which has none"),
        ("holidays", "utils", "not a country, region or market"),
    ],
)
def test_mistakes(field, value, said):
    message = problems(daily={}, exclude={field: [value]})[f"spec.exclude.{field}[0]"]
    assert value in message
    assert said in message


@pytest.mark.parametrize(
    ("fields", "error"),
    [
        ({"interval": {"every": "7s"}, "exclude": {"weekends": True, "shift": "Next"}}, 0.01),
        ({"cron": "0 9 * * 1-5"}, 0.01),
        ({"cron": "0 0 9 * * ? 1990-1991"}, 0),
        ({"daily": {}, "start": "1998-01-01"}, 0),
        ({"once": "1990-01-01 10:00"}, 0),
        ({"once": "2030-01-01 10:00"}, 0),
    ],
)
def test_a_rough_count_is_exact_for_three_years_of_times_and_close_beyond(fields, error):
    table, span = timetable(**fields), (at("1985-01-01T00:00:00Z"), at("2000-01-01T00:00:00Z"))
    assert table.rough_count(*span) == pytest.approx(table.count(*span), rel=error, abs=0)


def test_a_rough_count_of_decades_costs_no_more_than_a_count_of_four_years():
    table, now = timetable(cron="* * * * *"), at("2027-01-01T00:00:00Z")
    four_years = calls_of(lambda: table.count(at("2023-01-01T00:00:00Z"), now))
    assert calls_of(lambda: table.rough_count(at("0001-01-01T00:00:00Z"), now)) < four_years


def test_a_time_that_is_always_a_holiday_computes_every_year_for_only_one_calendar():
    holidays_in.cache_clear()
    assert "spec.exclude" in problems(cron="0 0 4 7 *", exclude={"holidays": ["DE", "FR", "GB", "IT", "US"]})
    assert holidays_in.cache_info().misses < 100
