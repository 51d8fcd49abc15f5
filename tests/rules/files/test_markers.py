from datetime import timedelta

import pytest

from onset.api.sensor_config import Scope
from onset.rules.after_success.destinations import directory_for
from onset.rules.files.entry import Entry
from onset.rules.files.markers import MarkerSets
from onset.rules.files.sources import cover_matcher_of
from tests.builders import at


def covered(marker, covers, files, path="/in/**/*.done", **scope):
    scope, now = Scope(connection="s3", path=path, covers=covers, **scope), (at("10:00"), at("10:00"))
    listing = [Entry(each, 1, 0) for each in (marker, *files)]
    first = MarkerSets(scope, ())
    first.take(listing)
    assert first.progress(listing[0], timedelta(0), now, (), lambda _: False).gathered is None
    second = MarkerSets(scope, list(first.still_pending.values()))
    second.take(listing)
    paths = [entry.path for entry in second.progress(listing[0], timedelta(0), now, (), lambda _: False).gathered.files]
    assert all(map(cover_matcher_of(scope).matches, paths))
    return paths


@pytest.mark.parametrize(
    ("marker", "covers", "inside", "outside"),
    [
        ("/in/x.csv.done", ["$(stem)"], ["/in/x.csv"], ["/in/y.csv", "/in/a/x.csv", "/in/x.csv/y"]),
        ("/in/a/x.done", ["*"], ["/in/a/1", "/in/a/2"], ["/in/a/y.done", "/in/a/.crc", "/in/a/3.part", "/in/b/1"]),
        ("/in/x.done", ["**/*.csv"], ["/in/1.csv", "/in/a/b/2.csv"], ["/in/_temporary/3.csv", "/out/1.csv"]),
        ("/in/x.done", ["$(stem)/"], ["/in/x/1"], ["/in/y/1", "/in/x/a/2"]),
        ("/in/x.done", ["$(stem).{csv,json}", "*.csv"], ["/in/x.csv", "/in/x.json"], ["/in/y.json"]),
        ("/in/*.done", ["$(stem)-*"], ["/in/*-1"], ["/in/a-1"]),
        ("/in/{a,b}[cd]?.done", ["$(stem)*"], ["/in/{a,b}[cd]?1"], ["/in/acx1"]),
        ("/in/[x]*/y.done", ["*.csv"], ["/in/[x]*/1.csv"], ["/in/x/1.csv"]),
        ("/in/a\nb\\.done", ["$(stem)"], ["/in/a\nb\\"], ["/in/a"]),
        ("/in/$(name).done", ["$(stem)"], ["/in/$(name)"], ["/in/x"]),
    ],
)
def test_what_a_marker_covers(marker, covers, inside, outside):
    assert covered(marker, covers, inside + outside) == inside


@pytest.mark.parametrize(
    ("marker", "regex"), [("/in/a/x_...done", r"_(?P<v>.*)\.done"), ("/in/a/x.done", r"in/(?P<v>a/x)")]
)
def test_a_value_can_not_leave_the_directory(marker, regex):
    assert covered(marker, ["$(v)/*"], ["/in/secret", "/in/a/a/x/1"], regex=regex) == []


def test_empty_values_do_not_make_a_glob_reach_subdirectories():
    assert covered("/in/_.done", ["*$(v)*"], ["/in/1", "/in/a/2"], regex=r"_(?P<v>.*)\.done") == ["/in/1"]


@pytest.mark.parametrize(
    ("move_to", "value", "directory"),
    [
        ("~/archive/$(v)/", "20270301", "/~/archive/20270301/"),
        ("archive//./$(v)", "2027/03", "/archive/2027/03/"),
        ("/archive/$(v)/", "../../etc", "/archive/_../_../etc/"),
        ("/archive/.$(v)/", ".", "/archive/_../"),
        ("/archive/$(v)/x/", "", "/archive/_/x/"),
        ("/$(v)/", "~", "/_~/"),
        ("/archive/$(v)/", "*\n$(v)", "/archive/*\n$(v)/"),
    ],
)
def test_a_value_in_move_to_is_text_and_stays_below_its_directory(move_to, value, directory):
    assert directory_for(move_to, {"v": value}) == directory
