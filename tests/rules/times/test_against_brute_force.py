"""Random schedules, each made as text for the package and as a plain test for the brute-force walk."""

from datetime import UTC, date, datetime, time, timedelta
from random import Random

import pytest

from onset.api.problems import Invalid
from onset.rules.times import zone_named
from tests.rules.times import brute_force
from tests.rules.times.brute_force import ONE_DAY, Clock, Closures
from tests.rules.times.support import timetable

CLOCK_CHANGES = [
    ("UTC", "2028-02-29"),
    ("Asia/Kathmandu", "2027-01-01"),
    ("Pacific/Kiritimati", "2027-05-31"),
    ("Pacific/Apia", "2011-12-30"),
    *(
        (zone, day)
        for zone, days in {
            "America/New_York": ("2027-03-14", "2027-11-07"),
            "Europe/Berlin": ("2027-03-28", "2027-10-31"),
            "Europe/Chisinau": ("2021-03-28", "2021-10-31"),
            "Australia/Lord_Howe": ("2025-04-05", "2025-10-04"),
            "Pacific/Chatham": ("2025-04-05", "2025-09-27"),
            "America/Santiago": ("2025-04-06", "2025-09-07"),
            "America/Havana": ("2025-03-09", "2025-11-02"),
            "America/Nuuk": ("2025-03-30", "2025-10-26"),
            "Africa/Cairo": ("2025-04-24", "2025-10-30"),
            "Asia/Amman": ("2021-03-25", "2021-10-28"),
            "Antarctica/Troll": ("2025-03-30", "2025-10-26"),
        }.items()
        for day in days
    ),
]
QUARTER_HOUR = timedelta(minutes=15)
WEEKDAYS = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]
# Wider than any run of closed days here, so that the walk sees every time that is shifted into view.
MARGIN = timedelta(days=11)


def random_closures(random, facts, span):
    if random.random() < 0.3:
        return {}, Closures(lambda day: False, 0)
    firsts = [facts + random.randint(-span, span) * ONE_DAY for _ in range(random.randint(1, 2))]
    ranges = [(first, first + random.randint(0, 2) * ONE_DAY) for first in firsts]
    weekends, shift = random.random() < 0.4, random.choice(["Skip", "Next", "Previous"])
    exclude = {"dates": [f"{first}..{last}" for first, last in ranges], "weekends": weekends, "shift": shift}

    def is_closed(day):
        return (weekends and day.weekday() >= 5) or any(first <= day <= last for first, last in ranges)

    return {"exclude": exclude}, Closures(is_closed, {"Skip": 0, "Next": 1, "Previous": -1}[shift])


def random_field(random, low, high, *, wraps):
    """A cron field and its values."""
    items, values = [], set()
    for _ in range(random.choice([1, 1, 2, 3])):
        first, last, step = random.randint(low, high), random.randint(low, high), random.randint(2, 5)
        first, last = (first, last) if wraps else sorted((first, last))
        run = [first]
        while run[-1] != last:
            run.append(low if run[-1] == high else run[-1] + 1)
        item, chosen = random.choice(
            [
                (f"{first}", [first]),
                (f"{first}-{last}", run),
                (f"{first}-{last}/{step}", run[::step]),
                (f"{first}/{step}", range(first, high + 1, step)),
                (f"*/{step}", range(low, high + 1, step)),
            ]
        )
        items.append(item)
        values.update(chosen)
    return ",".join(items), values


def random_days_of_month(random, quartz):
    number, back = random.randint(1, 31), random.randint(0, 30)
    text, values = random_field(random, 1, 31, wraps=quartz)

    def nearest(targets):
        return map(brute_force.nearest_weekday, targets)

    return random.choice(
        [
            (text, lambda day: day.day in values),
            (text, lambda day: day.day in values),
            (f"L-{back}", lambda day: day in brute_force.days_of_month(day)[::-1][back : back + 1]),
            (f"L-{back}W", lambda day: day in nearest(brute_force.days_of_month(day)[::-1][back : back + 1])),
            ("LW", lambda day: day == max(other for other in brute_force.days_of_month(day) if other.weekday() < 5)),
            (f"{number}W", lambda day: day in nearest(brute_force.days_of_month(day)[number - 1 : number])),
        ]
    )


def random_days_of_week(random, quartz):
    sunday = 1 if quartz else 0
    number, nth = random.randint(sunday, sunday + 6), random.randint(1, 5)
    text, values = random_field(random, sunday, sunday + 6, wraps=quartz)

    def weekday(day):
        return day.isoweekday() % 7 + sunday

    return random.choice(
        [
            (text, lambda day: weekday(day) in values),
            (text, lambda day: weekday(day) in values),
            (f"{number}L", lambda day: weekday(day) == number and (day + 7 * ONE_DAY).month != day.month),
            (f"{number}#{nth}", lambda day: weekday(day) == number and (day.day + 6) // 7 == nth),
        ]
    )


def check(random, fields, times, begin, end):
    """Compare the timetable with the expected times after begin and through end."""
    if random.random() < 0.25:
        last = begin + (end - begin) * random.uniform(0.5, 1)
        fields, times = fields | {"end": last.isoformat()}, {instant for instant in times if instant <= last}
    expected = sorted(instant for instant in times if begin < instant <= end)
    try:
        table = timetable(**fields)
    except Invalid as invalid:
        assert "never fires" in str(invalid) or "before start" in str(invalid), fields
        assert not expected, fields
        return

    found, instant = [], begin
    while (instant := table.next_after(instant)) and instant <= end:
        found.append(instant)
    assert found == expected, fields

    edges = [begin + (end - begin) * random.random() for _ in range(6)] + random.sample(expected, min(len(expected), 6))
    for after, through in [(begin, end), *(sorted(random.sample(edges, 2)) for _ in range(6))]:
        inside = [instant for instant in expected if after < instant <= through]
        assert table.count(after, through) == len(inside), (fields, after, through)
        assert table.last(after, through) == max(inside, default=None), (fields, after, through)
        if inside:
            assert table.next_after(after) == inside[0], (fields, after)


def near_a_clock_change(seed):
    random = Random(seed)
    zone, day = CLOCK_CHANGES[seed % len(CLOCK_CHANGES)]
    middle = datetime.combine(date.fromisoformat(day), time(), UTC)
    fields, closures = random_closures(random, middle.date(), 2)
    return random, {"timeZone": zone, **fields}, closures, middle - 2 * ONE_DAY, middle + 3 * ONE_DAY


@pytest.mark.parametrize("seed", range(130))
def test_cron_across_clock_changes(seed):
    random, fields, closures, begin, end = near_a_clock_change(seed)
    quartz = random.random() < 0.5
    minute, minutes = random.choice([("0", {0}), ("15,45", {15, 45}), ("*/30", {0, 30}), ("0/30", {0, 30})])
    hour, hours = random.choice(
        [("*", range(24)), ("23,0-3", {23, 0, 1, 2, 3}), random_field(random, 0, 23, wraps=quartz)]
    )
    weekday, on_day = random.choice([("*", lambda day: True), random_days_of_week(random, quartz)])
    cron = f"0 {minute} {hour} ? * {weekday}" if quartz else f"{minute} {hour} * * {weekday}"

    def matches(wall):
        return wall.minute in minutes and wall.hour in hours and on_day(wall.date())

    clock = Clock(zone_named(fields["timeZone"]), begin - ONE_DAY, end, QUARTER_HOUR)
    fixed = not (minute.startswith("*") or hour.startswith("*") or len(hours) == 24)
    times = brute_force.wall_clock_times(clock, closures, matches, fixed=fixed)
    check(random, fields | {"cron": cron}, times, begin, end)


@pytest.mark.parametrize("seed", range(78))
def test_daily_intervals_across_clock_changes(seed):
    random, fields, closures, begin, end = near_a_clock_change(seed)
    step = random.choice([2, 3, 4, 4, 6, 8, 28, 96]) * QUARTER_HOUR
    first, until = (datetime.combine(date(2000, 1, 1), time()) + random.randrange(96) * QUARTER_HOUR for _ in range(2))
    days = random.sample(WEEKDAYS, random.randint(3, 7))
    steps = [first + n * step for n in range((until - first) % ONE_DAY // step + 1)]
    days_later = {moment.time(): moment.date() - first.date() for moment in steps}

    def matches(wall):
        return wall.time() in days_later and WEEKDAYS[(wall - days_later[wall.time()]).weekday()] in days

    clock = Clock(zone_named(fields["timeZone"]), begin - ONE_DAY, end, QUARTER_HOUR)
    fixed = step >= timedelta(hours=1) and len({moment.hour for moment in steps}) < 24
    interval = {
        "every": f"{step // timedelta(minutes=1)}m",
        "from": f"{first:%R}",
        "until": f"{until:%R}",
        "days": days,
    }
    times = brute_force.wall_clock_times(clock, closures, matches, fixed=fixed)
    check(random, fields | {"interval": interval}, times, begin, end)


@pytest.mark.parametrize("seed", range(78))
def test_elapsed_intervals_across_clock_changes(seed):
    random, fields, closures, begin, end = near_a_clock_change(seed)
    step = random.choice([3, 4, 7, 20, 50, 96, 97, 200]) * QUARTER_HOUR
    first = begin + random.randint(-500, 100) * QUARTER_HOUR
    clock = Clock(zone_named(fields["timeZone"]), begin - MARGIN, end + MARGIN, QUARTER_HOUR)
    times = {instant for instant in brute_force.elapsed_times(clock, closures, first, step) if instant >= first}
    fields |= {"interval": {"every": f"{step // timedelta(minutes=1)}m"}, "start": first.isoformat()}
    check(random, fields, times, begin, end)


@pytest.mark.parametrize("seed", range(8))
def test_seconds_across_a_clock_change(seed):
    random = Random(seed)
    change = datetime.fromisoformat(["2025-04-05T15:00:00Z", "2025-10-04T15:30:00Z"][seed % 2])
    (second, seconds), (minute, minutes) = (random_field(random, 0, 59, wraps=True) for _ in range(2))
    begin, end = change - timedelta(minutes=5), change + timedelta(minutes=35)

    def matches(wall):
        return wall.second in seconds and wall.minute in minutes and wall.hour in (1, 2)

    clock = Clock(zone_named("Australia/Lord_Howe"), begin, end, timedelta(seconds=1))
    times = clock.real_times(matches) if minute.startswith("*") else clock.fixed_times(matches)
    check(random, {"cron": f"{second} {minute} 1,2 * * ?", "timeZone": "Australia/Lord_Howe"}, times, begin, end)


@pytest.mark.parametrize("seed", range(80))
def test_days_over_more_than_a_year(seed):
    random = Random(seed)
    begin = datetime(random.randint(2024, 2101), random.randint(1, 12), 1, tzinfo=UTC)
    end = begin + 400 * ONE_DAY
    fields, closures = random_closures(random, begin.date() + 200 * ONE_DAY, 200)
    quartz = random.random() < 0.5
    month, months = random.choice([("*", range(1, 13)), random_field(random, 1, 12, wraps=quartz)])
    day_fields = [random_days_of_month(random, quartz), random_days_of_week(random, quartz)]
    if quartz or random.random() < 0.5:
        day_fields[random.randrange(2)] = ("?", lambda day: False)
    (of_month, on_date), (of_week, on_weekday) = day_fields

    def matches(wall):
        return wall.month in months and (on_date(wall.date()) or on_weekday(wall.date()))

    times = brute_force.wall_clock_times(Clock(zone_named("UTC"), begin, end, ONE_DAY), closures, matches, fixed=False)
    check(random, fields | {"cron": f"{'0 ' if quartz else ''}0 0 {of_month} {month} {of_week}"}, times, begin, end)
