"""Six or seven fields with a weekday number and no question mark."""

import re
from datetime import date
from itertools import product

import pytest

from onset.rules.times import cron_timetable, zone_named
from tests.rules.times.support import coming, coming_days, problems, timetable


def offers(cron):
    message = problems(cron=cron)["spec.cron"]
    return {program: offer for offer, program in re.findall(r"'([^']+)' for (Quartz|Spring)", message)}


def times(cron):
    return coming(timetable(cron=cron), "2027-01-01T00:00:00Z", 15)


def test_the_message_offers_both_readings_and_the_question_mark():
    assert problems(cron="0 0 9 * * 1-5")["spec.cron"] == (
        "'0 0 9 * * 1-5' is ambiguous: weekday 1 is Sunday in Quartz, but Monday in Spring. Use day names: "
        "'0 0 9 * * SUN-THU' for Quartz, or '0 0 9 * * MON-FRI' for Spring. "
        "Or write ? for the day of month, which keeps Quartz's numbering"
    )


def test_the_question_mark_is_not_advised_where_quartz_would_refuse_the_number():
    assert problems(cron="0 0 9 * * 0")["spec.cron"].endswith("SUN' for Spring. '0' is not valid in Quartz")


@pytest.mark.parametrize(
    ("typed", "quartz", "spring"),
    [
        ("1", "SUN", "MON"),
        ("7", "SAT", "SUN"),
        ("2,04", "MON,WED", "TUE,THU"),
        ("5-7", "THU-SAT", "FRI-SUN"),
        ("7-2", "SAT-MON", "SUN-TUE"),
        ("*/2", "SUN,TUE,THU,SAT", "MON,WED,FRI,SUN"),
        ("1/2", "SUN,TUE,THU,SAT", "MON,WED,FRI,SUN"),
        ("2-6/2", "MON,WED,FRI", "TUE,THU,SAT"),
        ("5l", "THUL", "FRIL"),
        ("2#1", "MON#1", "TUE#1"),
        ("mon,5", "MON,THU", "MON,FRI"),
        ("MON-5", "MON-THU", "MON-FRI"),
        ("5-SUN", "THU-SUN", "FRI-SUN"),
        ("FRI#3,1L", "FRI#3,SUNL", "FRI#3,MONL"),
        ("0", None, "SUN"),
        ("0-7", None, "SUN-SAT"),
        ("0/3", None, "SUN,WED,SAT"),
        ("0#2", None, "SUN#2"),
        ("6-2", "FRI-MON", None),
        ("/3", "SUN,WED,SAT", None),
        ("L,2", "SAT,MON", None),
    ],
)
@pytest.mark.parametrize("year", ["", " 2027-2030"])
def test_each_reading_is_offered_as_a_whole_expression(typed, quartz, spring, year):
    expected = {"Quartz": quartz, "Spring": spring}
    offered = offers(f"0 30 9 * * {typed}{year}")

    assert offered == {program: f"0 30 9 * * {named}{year}" for program, named in expected.items() if named}
    assert all(times(offer) for offer in offered.values())
    if quartz:
        assert times(offered["Quartz"]) == times(f"0 30 9 ? * {typed}{year}")


def test_every_offer_for_a_range_fires_on_the_days_that_its_program_would():
    def weekdays(cron):
        return {date.fromisoformat(day).isoweekday() % 7 for day in coming_days(timetable(cron=cron), "2027-01-01", 7)}

    for first, last, step in product(range(7), range(8), (1, 2, 3)):
        if first <= last and (first, last, step) != (1, 7, 1):
            numbers = range(first, last + 1, step)
            expected = {"Spring": {number % 7 for number in numbers}}
            if first:
                expected["Quartz"] = {number - 1 for number in numbers}
            offered = offers(f"0 0 9 * * {first}-{last}/{step}")
            assert {program: weekdays(offer) for program, offer in offered.items()} == expected


@pytest.mark.parametrize(("typed", "unix"), [("5L", "5L"), ("7L", "0L"), ("2#1", "2#1"), ("0#2,6", "0#2,6")])
def test_springs_last_and_nth_weekdays_are_those_of_unix(typed, unix):
    assert times(offers(f"0 0 9 * * {typed}")["Spring"]) == times(f"0 9 * * {unix}")


@pytest.mark.parametrize("weekday", ["MON-FRI", "FRI#3", "FRIL", "MON-FRI/2", "L", "*", "*/1", "1-7", "1/1", "*,2L"])
def test_a_field_that_does_not_depend_on_the_numbering_needs_no_question_mark(weekday):
    assert times(f"0 0 9 * * {weekday}") == times(f"0 0 9 ? * {weekday}")


@pytest.mark.parametrize(("weekday", "said"), [("8", "from 1 to 7"), ("2#6", "from 1 to 5"), ("1/0", "at least 1")])
def test_a_field_that_is_wrong_for_both_gets_its_own_error(weekday, said):
    assert said in problems(cron=f"0 0 9 * * {weekday}")["spec.cron"]


@pytest.mark.parametrize(("cron", "said"), [("0 0 25 * * 1-5", "hour: '25'"), ("0 0 9 1 * 1-5", "can't both be given")])
def test_beside_another_fault_only_the_field_is_offered(cron, said):
    assert said in problems(cron=cron)["spec.cron"]
    assert offers(cron) == {"Quartz": "SUN-THU", "Spring": "MON-FRI"}


def test_a_long_offer_is_not_cut():
    minutes = ",".join(map(str, range(50)))
    assert offers(f"0 {minutes} 9 * * 1")["Spring"] == f"0 {minutes} 9 * * MON"


def test_a_bare_expression_as_in_overdue_is_refused_too():
    with pytest.raises(ValueError, match="MON-FRI' for Spring"):
        cron_timetable("0 0 9 * * 1-5", zone_named("UTC"))
