from collections import Counter
from datetime import timedelta

import pytest

from onset.rules.times import jitter_delay, times_digest
from tests.rules.times.support import spec

ALL_WEEK = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"daily": {}}, {"daily": {"at": "02:00"}, "timeZone": "UTC"}),
        ({"daily": {}}, {"daily": {"at": "2:00 AM"}}),
        ({"daily": {}}, {"daily": {}, "exclude": {"dates": [], "weekends": False, "shift": "Skip"}}),
        ({"daily": {}}, {"daily": {}, "suspend": True, "jitter": "5m", "catchUp": "All", "pipeline": "other"}),
        ({"weekly": {}}, {"weekly": {"days": ["sun"], "at": "0:00"}}),
        ({"monthly": {}}, {"monthly": {"days": [1]}}),
        ({"yearly": {}}, {"yearly": {"month": "JAN", "day": 1}}),
        ({"interval": {"every": "1h"}}, {"interval": {"every": "60m"}}),
        ({"interval": {"every": "1h", "from": "00:00"}}, {"interval": {"every": "1h", "days": ALL_WEEK}}),
        ({"daily": {}, "exclude": {"weekends": True}}, {"daily": {}, "exclude": {"weekends": True, "shift": "Skip"}}),
    ],
)
def test_the_same_times_have_the_same_digest(one, other):
    assert times_digest(spec(**one)) == times_digest(spec(**other))


def test_an_edit_of_the_times_changes_the_digest():
    variants = [
        {"daily": {}},
        {"weekly": {}},
        {"daily": {"at": "03:00"}},
        {"daily": {"at": "not a time"}},
        {"daily": {}, "timeZone": "Europe/Berlin"},
        {"daily": {}, "start": "2027-01-01"},
        {"daily": {}, "end": "2027-01-01"},
        {"daily": {}, "exclude": {"weekends": True}},
        {"daily": {}, "exclude": {"weekends": True, "shift": "Next"}},
        {"interval": {"every": "7h"}},
        {"interval": {"every": "7h", "from": "00:00"}},
    ]
    assert len({times_digest(spec(**fields)) for fields in variants}) == len(variants)


def test_stored_digests_and_delays_survive_an_upgrade():
    assert times_digest(spec(weekly={"days": ["Mon"], "at": "9:00"}, timeZone="Europe/Berlin")) == "4236e9f6f2a31f46"
    assert jitter_delay(timedelta(hours=1), "finance", "load") == timedelta(seconds=3003)


def test_no_limit_means_no_delay():
    assert jitter_delay(None, "finance", "load") == jitter_delay(timedelta(), "finance", "load") == timedelta()


def test_delays_are_whole_seconds_spread_evenly_up_to_the_limit():
    delays = Counter(jitter_delay(timedelta(seconds=9), "finance", f"load-{n}").total_seconds() for n in range(5000))
    assert sorted(delays) == list(range(10))
    assert all(420 < count < 580 for count in delays.values())
