import pytest

from onset.rules.times import cron_timetable, zone_named
from tests.rules.times.support import coming, coming_days, problems, timetable


@pytest.mark.parametrize(
    ("cron", "days"),
    [
        pytest.param("0 0 12 LW * ?", "01-29 02-26 03-31 04-30", id="last weekday"),
        pytest.param("0 0 12 L-3W * ?", "01-28 02-25 03-29 04-27", id="weekday nearest three before the last"),
        pytest.param("0 0 12 L-30 * ?", "01-01 03-01 05-01", id="L-30 needs a month of 31 days"),
        pytest.param("0 0 12 L-30W 5 ?", "05-03", id="L-30W stays in its month"),
        pytest.param("0 0 12 31W * ?", "01-29 03-31 05-31 07-30", id="31W passes over shorter months"),
        pytest.param("0 0 12 15,l * ?", "01-15 01-31 02-15 02-28", id="L in a list"),
        pytest.param("0 0 12 ? * FRIL", "01-29 02-26 03-26", id="last Friday by name"),
        pytest.param("0 0 12 ? * fri#5", "01-29 04-30 07-30", id="fifth Friday"),
        pytest.param("0 0 12 ? * 2#1,6#3", "01-04 01-15 02-01", id="several nth weekdays"),
        pytest.param("0 0 12 ? * 6-3/2", "01-01 01-03 01-05 01-08", id="wrapping weekdays with a step"),
        pytest.param("0 0 12 28-4/3 * ?", "01-03 01-28 01-31 02-03 02-28 03-03", id="wrapping days with a step"),
        pytest.param("0 0 12 1 NOV-APR/2 ?", "01-01 03-01 11-01", id="wrapping months with a step"),
        pytest.param("0 0 12 /10 * ?", "01-01 01-11 01-21 01-31", id="a step with no start"),
        pytest.param("0 0 12 * * *", "01-01 01-02", id="Quartz with two stars"),
        pytest.param("0 0 12 * * MON", "01-04 01-11", id="Quartz with a star for the question mark"),
        pytest.param("0 0 12 1/1 * ? *", "01-01 01-02", id="a star for the year"),
        pytest.param("0 12 ? * MON", "01-04 01-11", id="a question mark is a star"),
        pytest.param("0 12 */1 * MON", "01-04 01-11", id="a step of one keeps the star"),
        pytest.param("0 12 5,* * MON", "01-04 01-11", id="a star in a list counts"),
        pytest.param("0 12 6 * */7", "01-03 01-06 01-10", id="a stepped weekday star is ORed"),
        pytest.param("0 12 * * 1/2", "01-01 01-04 01-06 01-08", id="an open weekday step stops at Saturday"),
        pytest.param("0 12 * * 1-1", "01-04 01-11", id="a range of one"),
        pytest.param("0 12 * * SAT-SUN", "01-02 01-03 01-09", id="SUN can end a range"),
        pytest.param("0 12 13 * 5#1", "01-01 01-13 02-05", id="an nth weekday is ORed too"),
        pytest.param("0 12 31 2 MON", "02-01 02-08", id="an impossible date beside a weekday"),
        pytest.param("0 12 * april Wednesday", "04-07 04-14", id="full names"),
    ],
)
def test_days(cron, days):
    expected = [f"2027-{day}" for day in days.split()]
    assert coming_days(timetable(cron=cron), "2027-01-01", len(expected)) == expected


@pytest.mark.parametrize(
    ("cron", "times"),
    [
        ("5/15 * * * *", "00:05 00:20 00:35 00:50 01:05"),
        ("5-5 * * * *", "00:05 01:05"),
        ("*/60 * * * *", "01:00 02:00"),
        ("? ? * * *", "00:01 00:02"),
        ("@midnight", "00:00"),
        ("0 0 22-4/3 * * ?", "01:00 04:00 22:00"),
    ],
)
def test_times_of_day(cron, times):
    expected = times.split()
    assert [time[11:16] for time in coming(timetable(cron=cron), "2027-01-01T00:00:00Z", len(expected))] == expected


def test_a_distant_year_is_found():
    assert coming_days(timetable(cron="0 0 0 29 2 ? 2100-2199/48"), "2027-01-01", 3) == ["2148-02-29", "2196-02-29"]


@pytest.mark.parametrize(
    ("cron", "said"),
    [
        ("@every 90m", "use interval"),
        ("@dialy", "did you mean '@daily'?"),
        ("CRON_TZ=Europe/Berlin 0 9 * * *", "put the zone in timeZone"),
        ("TZ=UTC @daily", "put the zone in timeZone"),
        ("*/90 * * * *", "use interval"),
        ("0 0 0/25 * * ?", "use interval"),
        ("*/0 * * * *", "at least 1"),
        ("* * * *", "has 4 fields"),
        ("0, 30 * * * *", "a comma needs a value on each side"),
        ("0 22-2 * * *", "write 22-23,0-2"),
        ("0 24 * * *", "hour: '24' is not a number from 0 to 23"),
        ("R * * * *", "minute: 'R' is not a number"),
        ("/5 * * * *", "is not a value"),
        ("\N{ARABIC-INDIC DIGIT FIVE} * * * *", "is not a value"),
        ("0 0 * * 8", "0 and 7 are Sunday"),
        ("0 0 * * L", "such as 5L"),
        ("0 0 * JUNI *", "did you mean 'Jun'?"),
        ("0 0 * * FIRDAY", "did you mean 'Friday'?"),
        ("0 0 12 1 * MON", "write ? for one of them"),
        ("0 0 12 ? * ?", "write * for the other"),
        ("0 ? 12 * * ?", "? can only stand alone"),
        ("0 0 12 L-31 * ?", "the limit is L-30"),
        ("0 0 12 32W * ?", "from 1 to 31"),
        ("0 0 12 1-5W * ?", "day of month"),
        ("0 0 12 ? * 6#0", "from 1 to 5"),
        ("0 0 12 1 1 ? 2030-2027", "runs backwards"),
        ("0 0 12 1 1 ? 27", "from 1970 to 2199"),
        ("0 0 12 29 2 ? 2027", "never fires"),
        ("0 0 12 30W 2 ?", "never fires"),
    ],
)
def test_mistakes(cron, said):
    assert said in problems(cron=cron)["spec.cron"]


def test_every_faulty_field_is_named():
    message = problems(cron="60 24 0 13 8")["spec.cron"]
    assert all(f"{field}: " in message for field in ("minute", "hour", "day of month", "month", "day of week"))


def test_times_that_the_clock_always_skips_never_fire():
    assert "never fires" in problems(cron="0 */30 2 ? 3 SUN#2", timeZone="America/New_York")["spec.cron"]


def test_a_bare_expression_makes_a_timetable():
    table = cron_timetable("0 6 * * MON-FRI", zone_named("Europe/Berlin"))
    assert coming(table, "2027-01-01T12:00:00Z", 1) == ["2027-01-04T05:00:00Z"]


@pytest.mark.parametrize("cron", ["0 6 * *", "0 0 30 2 *"])
def test_a_bad_bare_expression_is_a_value_error(cron):
    with pytest.raises(ValueError, match=cron[:5]):
        cron_timetable(cron, zone_named("UTC"))
