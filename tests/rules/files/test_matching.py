"""What a source sees, and the names that its files go by."""

import subprocess
import sys
from pathlib import PurePosixPath

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from wcmatch import glob

from onset.api.connection import ConnectionSpec
from onset.api.problems import Invalid
from onset.rules.files.entry import Entry, download_path
from onset.rules.files.matching import PathMatcher, directory_plan
from onset.rules.files.traits import traits_of


def case(name, path, seen, unseen, ignore=None):
    return pytest.param(path, ignore, seen.split(), unseen.split(), id=name)


NEAR_MISSES = "/day1.csv.bak /day1xcsv /archive/day1.csv /DAY1.CSV"


@pytest.mark.parametrize(
    ("path", "ignore", "seen", "unseen"),
    [
        case("a directory", "in/", "/in/a.csv /in/_SUCCESS", "/in /in/ /in2/b.csv /in-old/c.csv /in/sub/d.csv"),
        case("a plain path is a file or a directory", "/in", "/in /in/a.csv", "/in2 /in2/b.csv /in/sub/d.csv"),
        case("the top", "/", "/a", "/ /a/b a"),
        case("an empty path is the top", "", "/a", "/a/b"),
        case("a leading dot is forgiven", "./in/./*.csv", "/in/a.csv", "/in/./a.csv"),
        case("a star", "*.csv", "/day1.csv", NEAR_MISSES),
        case("a range", "day[0-9].csv", "/day1.csv", NEAR_MISSES + " /dayx.csv"),
        case("a negated set", "/[!a]?", "/bc /éé", "/ab /b"),
        case("braces", "/{eu,us/east}/*.{csv,jar}", "/eu/a.csv /us/east/a.jar", "/us/a.csv /eu/a.txt"),
        case("a brace range", "/part-{01..03}", "/part-02", "/part-2 /part-04"),
        case("braces in a set or after a dollar", "/[{,]${a,b}", "/{$a /,$b", "/{a"),
        case("braces without a choice", "/{{name}}.csv", "/{{name}}.csv", "/name.csv"),
        case("recursion", "/in/**/*.csv", "/in/a.csv /in/x/y/a.csv /in//a.csv", "/in2/a.csv /in/a.csv/"),
        case("everything below", "/in/**", "/in/a /in/x/y/a", "/in /in/x/"),
        case("a glob of directories", "/in/*/", "/in/x/a", "/in/a /in//a /in/x/y/a"),
        case("escapes", r"/a\[1\]\*.csv", "/a[1]*.csv", "/a1x.csv /a[1]x.csv"),
        case("doubled slashes count", "//in/*", "//in/a", "/in/a //in//a"),
        case("dot segments", "/**", "/a/..b /...", "/a/../b /./a /a/.. /a/. /a\0 /a\0/b", ignore=[]),
        case("default ignores", "/**", "/a.tmpl /_SUCCESS", "/.a /a.tmp /a.part /a.filepart /a.crdownload"),
        case("default ignores of directories", "/**", "/_temporary", "/x/_temporary/0/a /.git/a /out.tmp/a"),
        case("Office", "/*.xlsx", "/budget.xlsx /~budget.xlsx /a~$b.xlsx", "/~$budget.xlsx"),
        case(
            "Windows",
            "/**",
            "/thumbs.dbf /my-desktop.ini",
            "/Thumbs.db /x/DESKTOP.INI /$RECYCLE.BIN/a /a:Zone.Identifier",
        ),
        case(
            "browsers", "/**", "/download /downloads/a", "/a.csv.download/a.csv /a.opdownload /A.CRDOWNLOAD /a.crswap"
        ),
        case("rclone", "/**", "/partial.csv", "/a.csv.1f2e3d4c.partial /A.TMP /a.Part"),
        case("Hadoop", "/**", "/part-00000 /_SUCCESS", "/a._COPYING_ /a_$folder$ /__magic_job-1/a /_TEMPORARY/a"),
        case("asking for lock files", "/~$*", "/~$a.xlsx", "/~$a.tmp"),
        case("asking for a system name", "/**/Thumbs.db", "/x/Thumbs.db", "/.x/Thumbs.db"),
        case("asking in capitals", "/*.PARTIAL", "/A.PARTIAL", "/.A.PARTIAL"),
        case("a longer suffix doesn't ask for a shorter", "/*.part*", "/a.part /a.part1", "/a.partial /a.part.tmp"),
        case("asking for a suffix", "/in/*.tmp", "/in/a.tmp", "/in/.a.tmp"),
        case("asking for one of two", "/*.{csv,part}", "/a.part /a.csv", "/.a.part"),
        case("asking for a hidden directory", "/.hidden/*", "/.hidden/a", "/.hidden/.a /.hidden/a.tmp"),
        case("asking for dot files", "/in/.*", "/in/.done", "/in/.a.tmp /in/.."),
        case("asking for _temporary", "/x/_temporary/*", "/x/_temporary/a", "/x/_temporary/a.tmp"),
        case("asking by name", "/in/.a.tmp", "/in/.a.tmp", "/in/.a.tmp/.b"),
        case("ignore replaces the defaults", "/**", "/a.tmp /.a", "/a.bak /x/y/a.bak /x.bak/a", ignore=["*.bak"]),
        case("ignoring directories", "/**", "/old /older/a", "/old/a /x/old/y/a", ignore=["old/"]),
        case("ignoring from the top", "/**", "/x/old/a.csv", "/old/a.csv", ignore=["/old/*.csv"]),
        case("ignoring at any depth", "/**", "/old/x/a.csv", "/old/a.csv /x/old/a.csv", ignore=["old/*.csv"]),
        case("ignoring a whole tree", "/**", "/old", "/old/a /old/x/a", ignore=["old/**"]),
        case("ignore spares the directory that path names", "/tmp-in", "/tmp-in/a", "/tmp-in/tmp1", ignore=["tmp*"]),
    ],
)
def test_matching(path, ignore, seen, unseen):
    matcher = PathMatcher(path, None, ignore)
    assert [file for file in seen + unseen if matcher.matches(file)] == seen


def test_a_line_break_is_an_ordinary_character():
    matcher = PathMatcher("/*.csv", None, None)
    assert matcher.matches("/a\nb.csv")
    assert not matcher.matches("/a.csv\n")


@settings(deadline=None)
@given(
    st.lists(st.sampled_from(["a", "b", "*", "**", "a*", "?b", "[ab]", "{a,b*}"]), max_size=4),
    st.sampled_from(["*", "a*", "?", "**"]),
    st.lists(st.sampled_from(["a", "b", "ab", "ba", ".a"]), min_size=1, max_size=5),
)
def test_globs_agree_with_wcmatch(directories, name, segments):
    pattern, path = "/" + "/".join([*directories, name]), "/" + "/".join(segments)
    matcher = PathMatcher(pattern, None, [])
    assert matcher.matches(path) == glob.globmatch(path, pattern, flags=glob.GLOBSTAR | glob.BRACE | glob.DOTGLOB)
    assert not matcher.matches(path) or path.startswith(matcher.root)


@settings(deadline=None)
@given(*[st.text("/*?[]{},.!\\a-^$:", max_size=12)] * 3)
def test_any_text_is_a_view_or_a_problem(path, ignore, file):
    try:
        matcher = PathMatcher(path, None, [ignore])
    except Invalid:
        return
    matcher.matches(matcher.root + file)
    directory_plan([matcher], matcher.root)


def test_many_stars_do_not_explode():
    assert not PathMatcher("/" + "**/a/" * 50 + "*a" * 100 + "b", None, None).matches("/a" * 200 + "a" * 250)


def test_regex_narrows_and_names_groups():
    matcher = PathMatcher("/in/*", r"(?P<day>\d{8})(-(?P<part>\d+))?\.csv$", None)
    assert matcher.group_names == {"day", "part"}
    assert matcher.groups("/in/x20270101.csv") == {"day": "20270101"}
    assert matcher.matches("/in/20270101-2.csv")
    assert not matcher.matches("/in/a.csv")
    assert not matcher.matches("/in/\udcff20270101.csv")


def test_a_literal_view_sees_its_path_as_written():
    matcher = PathMatcher("rates/*.tmp?ids[=1&from=https://x", r"(?P<what>\w+)/", ["*"], literal=True)
    assert matcher.matches(matcher.path)
    assert not matcher.matches("/" + matcher.path)
    assert matcher.groups(matcher.path) == {"what": "rates"}


@pytest.mark.parametrize(
    ("arguments", "field", "words"),
    [
        ({"path": "/in/[a-z.csv"}, "path", "[ that is never closed"),
        ({"path": "/in/{a,b.csv"}, "path", "{ that is never closed"),
        ({"path": "/{1..100000000}"}, "path", "more than 1000"),
        ({"path": "/" + "{a,b}" * 25}, "path", "more than 1000"),
        ({"path": "/{1..999}" + "x" * 500}, "path", "characters"),
        ({"path": "{a," * 200 + "}" * 200}, "path", "nests"),
        ({"path": "/in/../etc"}, "path", "'..'"),
        ({"path": r"/in/{a,.\.}/x"}, "path", "'..'"),
        ({"path": "/in\\"}, "path", "backslash"),
        ({"path": "/a\0"}, "path", "NUL"),
        ({"path": "s3://bucket/x"}, "path", "is a URL"),
        ({"path": "https://rates.example/x", "literal": True}, "path", "is a URL"),
        ({"path": "/a/%2e%2e/b", "literal": True}, "path", "'..'"),
        ({"regex": "(a"}, "regex", "missing )"),
        ({"regex": "a(?!b)"}, "regex", "no lookaround"),
        ({"ignore": ["a", "b", "[c"]}, "ignore[2]", "never closed"),
        ({"ignore": [""]}, "ignore[0]", "names nothing"),
        ({"ignore": ["{1..600}", "x{1..600}"]}, "ignore", "in all"),
    ],
)
def test_mistakes_name_their_field(arguments, field, words):
    with pytest.raises(Invalid) as raised:
        PathMatcher(**{"path": "/", "regex": None, "ignore": None} | arguments)
    (problem,) = raised.value.problems
    assert problem.field == field
    assert words in problem.message


def test_every_mistake_is_reported():
    with pytest.raises(Invalid) as raised:
        PathMatcher("[", "(", ["{"])
    assert [problem.field for problem in raised.value.problems] == ["path", "regex", "ignore[0]"]


def test_sources_on_one_prefix_share_a_listing():
    def keys(*paths):
        return {PathMatcher(path, None, None).listing_key for path in paths}

    assert len(keys("/in/", "in/*.csv", "/in/customer-7-*", "/in/a.csv", "/in/*.{a,b}")) == 1
    assert len(keys("/in/**", "/in/*/a/*.csv", "/in/**/b/*")) == 1
    assert len(keys("/in/", "/in/**", "/in2/", "/a", "/b")) == 5


def test_a_store_is_told_where_not_to_look():
    matchers = [PathMatcher("/in/20*/{eu,us}/day-*.csv", None, ["2019/"])]
    assert matchers[0].root == "/in/"
    assert directory_plan(matchers, "/in/").stem == "20"
    assert directory_plan(matchers, "/in/2027/").names == ("eu", "us")
    assert not any(directory_plan(matchers, path) for path in ("/in/old/", "/in/2019/", "/in/2027/eu/deeper/"))
    assert matchers[0].reaches("/in/2027")
    assert not matchers[0].reaches("/in/old")


def test_importing_loads_no_sdk():
    check = "import sys, onset.fetch; sys.exit(bool({'boto3', 'paramiko', 'urllib3'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", check], check=True)


def test_a_version_is_the_tag_or_else_size_and_time():
    assert Entry("/a", 1, 2, "tag").version == "tag"
    assert len({Entry("/a", *facts).version for facts in [(1, 2), (1, 3), (2, 2), (1, None)]}) == 4


def test_a_download_keeps_its_name():
    assert download_path("/d", "s", "/in/it's; é?.csv", http=False) == "/d/s/in/it's; é?.csv"
    assert download_path("/d", "s", "rates.csv", http=True) == "/d/s/rates.csv"
    with_query = download_path("/d", "s", "/rates.csv?token=hunter2/x", http=True)
    assert with_query.startswith("/d/s/rates~")
    assert with_query.endswith(".csv")
    assert "hunter2" not in with_query


ODD_SEGMENTS = st.sampled_from(["", ".", "..", "a", "a?b", "?", "\0", "é" * 200, "é" * 201, "x" * 255, "index"])
ODD_PATHS = st.lists(ODD_SEGMENTS | st.text(max_size=3), max_size=40).map(lambda segments: "/" + "/".join(segments))


@settings(deadline=None)
@given(st.sets(ODD_PATHS, max_size=8), st.sampled_from(["s", "..", "/etc"]), st.booleans())
def test_downloads_stay_inside_and_apart(paths, source, http):
    places = {download_path("/d", source, path, http=http) for path in paths}
    assert len(places) == len(paths)
    for place in places:
        assert place.startswith("/d/")
        assert str(PurePosixPath(place)) == place
        assert len(place.encode()) < 4096
        assert all(name != ".." and "\0" not in name and len(name.encode()) <= 255 for name in place.split("/"))


def test_a_name_cannot_pose_as_a_stand_in():
    place = download_path("/d", "s", "/in//a", http=False)
    assert download_path("/d", "s", place.removeprefix("/d/s"), http=False) != place


SFTP = {"username": "u", "secretName": "s"}


@pytest.mark.parametrize(
    ("spec", "path", "address", "url"),
    [
        ({"s3": {"bucket": "b", "anonymous": True}}, "//a b#", "s3://b", "s3://b//a b#"),
        ({"sftp": {"host": "h", **SFTP}}, "/day=1/a b#", "sftp://h:22", "sftp://h:22/day=1/a%20b%23"),
        ({"sftp": {"host": "::1", **SFTP}}, "/a", "sftp://[::1]:22", "sftp://[::1]:22/a"),
        ({"volume": {"mountPath": "/data/", "source": {}}}, "/a", "file:///data", "file:///data/a"),
        ({"http": {"url": "https://h/v1/"}}, "/a?b", "https://h/v1/", "https://h/v1/a?b"),
        ({"http": {"url": "https://h"}}, ".other/a", "https://h", "https://h/.other/a"),
        ({"http": {"url": "https://h/a.csv"}}, "", "https://h/a.csv", "https://h/a.csv"),
        ({"http": {"url": "https://h/a?key=1"}}, "?b=2", "https://h/a", "https://h/a?key=1&b=2"),
    ],
)
def test_addresses(spec, path, address, url):
    connection = ConnectionSpec.model_validate(spec)
    assert (traits_of(connection).address, traits_of(connection).url_of(path)) == (address, url)
