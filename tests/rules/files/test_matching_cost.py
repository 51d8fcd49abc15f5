"""No source and no path makes matching expensive. Work is counted in calls, and memory in bytes."""

import random
import tracemalloc

import pytest
from wcmatch import glob

from onset.api import limits
from onset.api.problems import Invalid
from onset.api.run import RunSpec
from onset.rules.files import matcher_cache
from onset.rules.files.access import NotCovered, grants_for
from onset.rules.files.matcher_cache import MatcherCache
from onset.rules.files.matching import PathMatcher
from onset.rules.files.wildcards import expression_of
from tests.builders import CONNECTIONS, file_trigger, source
from tests.rules.support import calls_of


@pytest.mark.parametrize("shape", ["*-{}.parquet", "*-{}-*.parquet"])
def test_a_thousand_alternatives_make_a_small_regex(shape):
    expression = expression_of(shape.format(number) for number in range(1, 1001))
    assert len(expression.regex) < 400
    assert expression.comparisons < 20
    matcher = PathMatcher("/in/" + shape.format("{1..1000}"), None, None)
    assert [n for n in range(1100) if matcher.matches("/in/" + shape.replace("*", "a").format(n))] == [*range(1, 1001)]


def test_a_deep_path_costs_a_few_calls_for_each_directory_however_many_globs_are_under_way():
    tracemalloc.start()
    matcher = PathMatcher("/" + "**/*/" * 100 + "{1..100}", None, None)
    deep = "".join(f"/{number:03}" for number in range(1000))
    assert matcher.matches(f"{deep}/100")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 4 * 1024 * 1024
    assert calls_of(lambda: matcher.matches(f"{deep}/x/101")) < 10 * 1000
    assert not matcher.matches("/a" * 99 + "/100")


def test_merged_alternatives_match_what_they_match_one_by_one():
    chance = random.Random(1)
    parts = ["a", "b", "*", "?", "/x", "/**/", "[!a]", "{a,bb}", "{ab,ba,?b}", "{a/b,*}", "{1..12}", "{a*1,b*2}"]
    matched = 0
    for _ in range(200):
        pattern = "/" + "".join(chance.choices(parts, k=chance.randint(1, 3))).strip("/") + "*"
        matcher = PathMatcher(pattern, None, [])
        reference = glob.compile(pattern, flags=glob.GLOBSTAR | glob.BRACE)
        for _ in range(30):
            path = "/" + "".join(chance.choices(["a", "b", "1", "2", "a/b", "b/x"], k=chance.randint(1, 4)))
            assert matcher.matches(path) == reference.match(path), (pattern, path)
            matched += matcher.matches(path)
    assert matched > 500


CUSTOMERS = ",".join(f"{number**4:x}co" for number in range(100))


@pytest.mark.parametrize(
    "arguments",
    [
        {"path": "/in/{2026..2027}/{01..12}/{01..31}/*.csv"},
        {"path": f"/in/*_{{{CUSTOMERS}}}_*.{{csv,json}}"},
        {"path": "/in/[一-龥]*/*.csv"},
        {"ignore": [f"*draft{number}*/*.v{number}" for number in range(limits.IGNORE_PATTERNS)]},
        {"regex": r"(?P<a>[^/]{1,255})/(?P<b>[^/]{1,255})/\pL{2,30}"},
        {"regex": "^" + "漢" * 1000},
    ],
)
def test_large_sources_that_people_write_are_accepted(arguments):
    assert not PathMatcher(**{"path": "/", "regex": None, "ignore": None} | arguments).matches("/x/y")


@pytest.mark.parametrize(
    ("arguments", "field", "words"),
    [
        ({"path": "/" + "*{a,bb}" * 9}, "path", "too intricate"),
        ({"path": "/" + "[Ā-\uffff]" * 200}, "path", "too intricate"),
        ({"ignore": [f"*{letter * 1000}*" for letter in "abc"]}, "ignore", "too intricate"),
        ({"ignore": [f"a{n}*/b{n}*/c{n}*/d{n}*" for n in range(50)]}, "ignore", "too intricate"),
        ({"ignore": ["{1..400}" + letter * 100 for letter in "ab"]}, "ignore", "characters in all"),
        ({"regex": "a[ab]{1000}[ab]{1000}"}, "regex", "counts written out"),
        ({"regex": "(a[)]b){500}"}, "regex", "counts written out"),
        ({"regex": r"\pL{1000}"}, "regex", "too large"),
    ],
)
def test_what_cannot_be_matched_quickly_is_refused(arguments, field, words):
    with pytest.raises(Invalid) as raised:
        PathMatcher(**{"path": "/", "regex": None, "ignore": None} | arguments)
    (problem,) = raised.value.problems
    assert problem.field == field
    assert words in problem.message


def test_the_cache_is_limited_in_bytes_and_keeps_what_is_in_use():
    cache = MatcherCache(capacity=2 * 1024 * 1024)
    in_use, idle = (cache.get(path, None, None, literal=False) for path in ("/a", "/b"))
    for number in range(20):
        cache.get(f"/{number}/{{1..1000}}", None, None, literal=False)
        assert cache.get("/a", None, None, literal=False) is in_use
    assert cache.get("/b", None, None, literal=False) is not idle


@pytest.fixture
def built(monkeypatch):
    paths = []

    def build(path, *arguments, **options):
        paths.append(path)
        return PathMatcher(path, *arguments, **options)

    monkeypatch.setattr(matcher_cache, "PathMatcher", build)
    return paths


def test_a_refusal_is_worked_out_once(built):
    cache = MatcherCache(capacity=1024 * 1024)
    for _ in range(2):
        with pytest.raises(Invalid, match="never closed"):
            cache.get("/[", None, None, literal=False)
    assert built == ["/["]


def run_for(name, path):
    return RunSpec(pipeline="load", event={"files": [{"source": name, "path": path}]})


def test_a_run_is_checked_only_against_the_sources_that_it_names(built):
    trigger = file_trigger(*(source(f"s{n}", path=f"/only-here-{n}/*") for n in range(20)))
    assert list(grants_for(run_for("s7", "/only-here-7/a"), trigger, CONNECTIONS)) == ["s7"]
    assert built == ["/only-here-7/*"]


@pytest.mark.parametrize("path", ["/" + "/" * 1023 + "a", "/" + "é" * 4095 + "a", "/a" * 1025], ids=len)
def test_the_longest_paths_match(path):
    assert PathMatcher("/**", None, None).matches(path)


@pytest.mark.parametrize(
    ("path", "words"),
    [("/" + "é" * 4096, "longer than 8,192 bytes"), ("/a" * 1026, "more than 1,024 directories deep")],
    ids=["long", "deep"],
)
def test_a_path_past_the_limits_is_refused(path, words):
    assert not PathMatcher("/**", None, None).matches(path)
    with pytest.raises(NotCovered, match=words):
        grants_for(run_for("in", path), file_trigger(source(path="/**")), CONNECTIONS)


def test_too_many_sets_are_refused_before_they_are_translated():
    ignore = ["".join(f"[{chr(700 + row)}{chr(300 + column)}]" for column in range(250)) for row in range(50)]

    def build():
        with pytest.raises(Invalid, match="too intricate"):
            PathMatcher("/", None, ignore)

    assert calls_of(build) < 10 * 50 * 250
