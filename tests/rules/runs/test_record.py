from dataclasses import replace
from datetime import timedelta

import pytest

from onset.api import kinds, labels
from onset.api.pipeline import RecordLimits
from onset.api.problems import Invalid, parse
from onset.rules.runs import compact, failures, record
from onset.rules.runs.properties import first_failure_of
from tests.builders import at, finished, stamp, stored

LIMITS = RecordLimits()
NOW = at("12:00")


def loaded(name, *paths, ended="10:00", phase="Succeeded", trigger="files", store=None, **rest):
    files = [{"source": "in", "path": path, "size": 7, "version": "v1"} for path in paths]
    files = [file | {"url": store + file["path"]} for file in files] if store else files
    event = {"trigger": {"kind": "FileTrigger", "name": trigger}, "time": stamp("09:00"), "files": files}
    return finished(name, ended, phase, event=event, **rest)


def page_of(*runs):
    manifest = record.new_page("data", "load", list(map(record.line_of, runs)), LIMITS, NOW)
    page = stored(kinds.RECORD, manifest)
    return page, record.info_of(manifest["metadata"] | {"uid": page.uid})


def found(spec, *pieces):
    return [(entry.name, paths) for entry, paths in record.entries_in(spec, pieces or [""])]


@pytest.mark.parametrize("path", ["/in/a.csv", '/in/"quoted"\\', "/in/two\nlines", "/in/größe-\u2028-🙂"])
def test_a_search_finds_just_the_run_with_this_path(path):
    page, _ = page_of(loaded("before", "/in/x"), loaded("wanted", "/in/y", path), finished("manual", "10:00"))

    assert found(page.spec, path) == [("wanted", ["/in/y", path])]
    assert [name for name, _ in found(page.spec)] == ["before", "wanted", "manual"]


@pytest.mark.parametrize(
    ("url", "path", "store"),
    [
        ("s3://lake/in/a%20b?.csv", "/in/a%20b?.csv", "s3://lake"),
        ("sftp://host:22/in/a%20b", "/in/a b", "sftp://host:22"),
        ("https://host/feed?token=secret&day=1", "?day=1", "https://host/feed"),
    ],
)
def test_a_store_is_recorded_without_the_path_or_a_query(url, path, store):
    assert record.store_in(url, path) == store


def test_a_late_entry_is_not_dated_before_those_that_are_there():
    _, newest = page_of(loaded("a", "/a", ended="11:00"))

    assert record.to_append(record.line_of(loaded("late", "/b", ended="08:00")), [newest], NOW).ended == at("11:00")


def test_long_values_are_cut():
    entry = record.entry_of(loaded("a", "/a", parameters={"long": "x" * 999}, status={"outputs": {"rows": "12"}}))

    assert (entry.parameters, entry.outputs) == ({"long": "x" * 253 + "..."}, {"rows": "12"})


def test_a_page_takes_only_new_lines_and_says_what_it_holds():
    first, second = loaded("a", "/a"), loaded("b", "/b", ended="11:00", trigger="other")
    page, info = page_of(first)

    spec, metadata = record.extended(page, info, list(map(record.line_of, [first, second])), LIMITS)

    assert found(spec) == [("a", ["/a"]), ("b", ["/b"])]
    assert set(metadata["labels"]) == {labels.PIPELINE, labels.has_runs_of("files"), labels.has_runs_of("other")}
    span = [metadata["annotations"][key] for key in (labels.RECORD_FROM, labels.RECORD_THROUGH)]
    assert span == [stamp("10:00"), stamp("11:00")]
    assert record.extended(page, info, [record.line_of(first)], LIMITS) is None


@pytest.mark.parametrize(
    ("limits", "doomed"),
    [
        pytest.param({}, "", id="within the limits"),
        pytest.param({"maxAge": "3h"}, "", id="just old enough to stay"),
        pytest.param({"maxAge": "2h"}, "a", id="too old"),
        pytest.param({"maxAge": "1m"}, "abc", id="all too old"),
        pytest.param({"maxSize": 300}, "", id="just full"),
        pytest.param({"maxSize": 299}, "a", id="too large"),
        pytest.param({"maxSize": 1}, "ab", id="the newest stays"),
        pytest.param({"maxSize": 0}, "abc", id="none"),
    ],
)
def test_the_oldest_pages_go(limits, doomed):
    ends = {name: NOW - timedelta(hours=hours) for name, hours in zip("abc", (3, 2, 1), strict=True)}
    pages = [record.PageInfo(name, name, end, end, 100, "") for name, end in ends.items()]

    assert "".join(page.name for page in record.surplus(pages, parse(RecordLimits, limits, ""), NOW)) == doomed


@pytest.mark.parametrize(("size", "count"), [(0, 0), ("0", 0), (5000, 5000), ("512Ki", 2**19), ("64Mi", 2**26)])
def test_sizes(size, count):
    assert parse(RecordLimits, {"maxSize": size}, "").max_bytes == count


@pytest.mark.parametrize("size", ["65Mi", "1Gi", "2MB", -1, 2**26 + 1, True, 1.5])
def test_sizes_that_are_refused(size):
    with pytest.raises(Invalid, match="is not a size"):
        parse(RecordLimits, {"maxSize": size}, "")


def failure(name, trigger="files", **rest):
    return loaded(name, f"/in/{name}", phase="Failed", trigger=trigger, status={"failure": "Open"}, **rest)


def test_a_compact_failure_comes_back_whole_and_a_page_has_one_origin():
    run = failure("a", parameters={"long": "x" * 999})
    page = stored(kinds.RECORD, compact.new_page([run, failure("b", trigger="other"), failure("c")]))

    first, last = compact.runs_in(page)

    assert (first.spec, first.status, first.created, last.name) == (run.spec, run.status, run.created, "c")
    assert compact.is_compact(first) and not compact.is_compact(run)


def test_a_compact_rerun_keeps_the_time_of_the_first_failure():
    rerun = replace(failure("a"), annotations={labels.REPLAY: stamp("09:30")})

    (copy,) = compact.runs_in(stored(kinds.RECORD, compact.new_page([rerun])))

    assert first_failure_of(copy) == at("09:30")


@pytest.mark.parametrize(("chosen", "words"), [("", 0), ("b", 1), ("ac", 2), ("abc", 1)])
def test_a_request_dismisses_just_the_chosen_failures(chosen, words):
    page = stored(kinds.RECORD, compact.new_page(list(map(failure, "abc"))))
    runs = list(compact.runs_in(page))

    request = compact.request_for([run for run in runs if run.name in chosen], runs).split()

    assert "".join(run.name for run in compact.runs_in(page, request) if not failures.is_open(run)) == chosen
    assert len(request) == words
