"""`onset runs` and `onset why --file`."""

import json

import pytest

from onset.api import kinds, labels
from onset.api.ledger import LedgerSpec
from onset.api.pipeline import RecordLimits
from onset.api.report import CoveredFiles
from onset.rules.files import seen
from onset.rules.runs import compact, record
from onset.rules.triggers.pages import with_pages
from tests.builders import CONNECTION_SPECS, arrival, at, finished, ledger, source, stamp, template
from tests.rules.runs.test_record import failure, loaded


def add(api, manifest):
    metadata = dict(manifest["metadata"])
    return api.add("records", metadata.pop("name"), manifest["spec"], **metadata)


def add_page(api, *runs, pipeline="load"):
    return add(api, record.new_page("data", pipeline, list(map(record.line_of, runs)), RecordLimits(), at("12:00")))


def add_trigger(api, *sources, status=None, name="files"):
    api.add("filetriggers", name, {"pipeline": "load", "sources": list(sources) or [source()]}, status)


def add_memory(api, state, *seen_paths):
    spec = LedgerSpec(format=2, trigger=state.but(report="report")).to_json()
    api.add("ledgers", "files.files", spec, labels={labels.ROLE: "ledger", labels.TRIGGER: "files"})
    recent = seen.as_text(b"".join(seen.key_of(path) + b"\1" * 12 for path in seen_paths))
    api.add("reports", "report", {"format": 2, "sources": {"in": {"recent": recent}}})


@pytest.fixture(autouse=True)
def _history(api):
    api.add("pipelines", "load", {"jobTemplate": template()})
    for name, spec in CONNECTION_SPECS.items():
        api.add("connections", name, spec)
    add_trigger(api)
    live = loaded("live", "/in/c.csv", ended="11:00")
    api.add("runs", "live", live.spec.to_json(), live.status)
    api.add("runs", "queued", {"pipeline": "load"})
    add_page(api, loaded("first", "/in/a.csv", ended="08:00", parameters={"day": "1"}), finished("manual", "08:30"))
    closed = {"failure": "Resolved", "closedBy": "live", "reason": "Error"}
    add_page(api, loaded("second", "/in/c.csv", ended="09:30", phase="Failed", status=closed), live)
    add(api, compact.new_page([failure("broken")]))


def names(result):
    assert result.exit_code == 0, result.stderr
    return " ".join(run["name"] for run in json.loads(result.stdout))


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ([], "queued live broken second manual first"),
        (["load"], "queued live broken second manual first"),
        (["-A"], "queued live broken second manual first"),
        (["files"], "live broken second first"),
        (["--file", "a.csv"], "first"),
        (["--file", "/in/[a-b].csv"], "first"),
        (["--file", "in/*.csv"], "live second first"),
        (["--file", "a"], ""),
        (["--file", "s3://finance/in/a.csv"], "first"),
        (["--file", "/in/\udcff"], ""),
        (["-p", "day=1"], "first"),
        (["--phase", "failed"], "broken second"),
        (["--open"], "broken"),
        (["--since", stamp("09:45")], "queued live broken"),
    ],
)
def test_runs_lists_each_once_and_newest_first(onset, words, expected):
    assert names(onset("runs", *words, "-o", "json")) == expected


def test_runs_gives_files_and_parameters_and_says_how_far_back_it_reaches(onset):
    result = onset("runs", "-p", "day=1", "-o", "json")

    wanted = {"phase": "Succeeded", "files": ["/in/a.csv"], "parameters": {"day": "1"}, "keptAs": "Record"}
    assert (wanted | {"completionTime": stamp("08:00")}).items() <= json.loads(result.stdout)[0].items()
    assert f"reaches back to {stamp('08:00')}" in result.stderr


def test_since_fetches_no_older_page(api, onset):
    api.refusals[f"records/{api.all('records')[0]['metadata']['name']}"] = (400, "it was fetched")

    assert names(onset("runs", "--since", stamp("09:00"), "-o", "json")) == "queued live broken second"


def test_runs_are_found_after_a_rename_or_a_deletion(api, onset):
    del api.objects["pipelines"]["load"], api.objects["filetriggers"]["files"]
    assert names(onset("runs", "files", "-o", "json")) == "live broken second first"
    assert "manual" in names(onset("runs", "load", "-o", "json"))
    assert "Run first" in onset("why", "files", "--file", "s3://finance/in/a.csv").stdout

    add_trigger(api, name="uploads", status={"formerNames": ["files"]})
    assert names(onset("runs", "uploads", "-o", "json")) == "live broken second first"
    assert "did you mean 'uploads'" in onset("runs", "upload").stderr


def test_a_damaged_page_or_a_narrow_role_is_reported(api, onset):
    api.all("records")[0]["spec"]["runs"] = "AAAA"
    result = onset("runs", "-o", "json")
    assert (names(result), "can't be read" in result.stderr) == ("queued live broken second", True)

    api.refusals["records"] = (403, "forbidden")
    result = onset("runs", "-o", "json")
    assert (names(result), "Your role can't read Records" in result.stderr) == ("queued live", True)


def test_a_file_name_stays_text(api, onset):
    add_page(api, loaded("odd", "/in/\x1b[2J[red]"))

    for output in (onset("runs").stdout, onset("why", "files", "--file", "/in/\x1b[2J[red]").stdout):
        assert "/in/\\x1b[2J[red]" in output


def story(onset, path):
    result = onset("why", "files", "--file", path, "-o", "json")
    assert result.exit_code == 0, result.stderr
    (finding,) = json.loads(result.stdout)
    return " | ".join([finding["reason"], finding["message"], *finding["details"]])


@pytest.mark.parametrize("path", ["/in/a.csv", "in/a.csv", "s3://finance/in/a.csv", "/onset/files/in/in/a.csv"])
def test_why_names_the_pruned_run_that_had_a_file(onset, path):
    told = f"Run first of Pipeline load had it (7 bytes), and ended as Succeeded at {stamp('08:00')}"
    assert story(onset, path).startswith(f"Succeeded | {told}")


def test_why_tells_every_run_and_how_a_failure_stands(onset):
    assert "Run live has since succeeded for the same event" in story(onset, "/in/c.csv")
    assert "It is an open failure" in story(onset, "/in/broken")


@pytest.mark.parametrize("is_watched", [True, False])
@pytest.mark.parametrize("path", ["/in/a.csv", "/in/with-url"])
def test_the_same_path_in_another_store_is_another_file(api, onset, is_watched, path):
    spec = next(spec for spec in CONNECTION_SPECS.values() if "s3" in spec)
    api.add("connections", "second", spec | {"s3": spec["s3"] | {"bucket": "second"}})
    add_page(api, loaded("addressed", "/in/with-url", store="s3://finance"))
    if is_watched:
        add_trigger(api, source(), source(name="two", connection="second", path="/in/*"))

    assert story(onset, f"s3://finance{path}").startswith("Succeeded")
    assert story(onset, f"s3://second{path}").startswith("NoRun")
    assert ("give its URL" in story(onset, path)) is is_watched


def test_a_renamed_source_keeps_its_files_and_gets_no_others(api, onset):
    add_page(api, loaded("here", "/in/x", store="s3://finance"), loaded("there", "/in/y", store="s3://old"))
    add_trigger(api, source(name="renamed"))

    assert all("Run here" in story(onset, path) for path in ("/in/x", "s3://finance/in/x"))
    assert "Run there" in story(onset, "s3://old/in/y")
    assert "Run there" not in story(onset, "s3://finance/in/y")
    assert names(onset("runs", "--file", "s3://old/in/[xy]", "-o", "json")) == "there"


def test_why_refuses_a_path_that_is_not_utf8(onset):
    assert "isn't UTF-8" in onset("why", "files", "--file", "/in/\udcff").stderr


def test_a_live_runs_parameter_is_whole(api, onset):
    api.add("runs", "long", {"pipeline": "load", "parameters": {"p": "x" * 300}})

    (row,) = json.loads(onset("runs", "-p", f"p={'x' * 300}", "-o", "json").stdout)

    assert row["parameters"] == {"p": "x" * 300}


def test_why_takes_a_path_in_an_sftp_home(api, onset):
    add_trigger(api, source(connection="sftp", path="/~/out/*"))
    add_page(api, loaded("home", "/~/out/x"))

    assert "Run home" in story(onset, "~/out/x")


@pytest.mark.parametrize(
    ("fields", "path", "reason", "words"),
    [
        ({}, "/in/x.CSV", "OutsidePath", "only in upper and lower case"),
        ({}, "/in/2027/x.csv", "OutsidePath", "in a subdirectory of /in"),
        ({}, "/in/x.txt", "OutsidePath", "but not for the name 'x.txt'"),
        ({}, "/out/x.csv", "OutsidePath", "its name would match in /in/"),
        ({}, "/in/.x.csv", "Ignored", "has no `ignore`"),
        ({"ignore": ["*.bak", "x*"]}, "/in/x.csv", "Ignored", "the rule 'x*'"),
        ({"regex": r"\d"}, "/in/x.csv", "RegexMismatch", r"the regex \d"),
        ({}, "s3://other/in/x.csv", "NoRun", "isn't in a store"),
    ],
)
def test_why_says_what_keeps_a_file_out(api, onset, fields, path, reason, words):
    add_trigger(api, source(path="/in/*.csv", **fields))

    told = story(onset, path)

    assert told.startswith(reason) and words in told


@pytest.mark.parametrize(
    ("counts", "status", "is_seen", "reason", "words"),
    [
        ({}, {}, False, "NotSeen", "The last listing didn't have it"),
        ({"settling": 1}, {}, False, "Settling", "It may be settling"),
        ({"passedOver": 3}, {}, True, "OlderThanTrigger", "ignored 3 files"),
        ({"passedOver": 3}, {"skipped": 1}, True, "Seen", "that the trigger has dropped"),
    ],
)
def test_why_says_what_the_source_knows(api, onset, counts, status, is_seen, reason, words):
    add_trigger(api, status={"sources": [{"name": "in", "matched": 3, **counts}], **status})
    add_memory(api, ledger(), "/in/other", *(["/in/x"] if is_seen else []))

    told = story(onset, "/in/x")
    assert told.startswith(reason) and words in told

    api.refusals["reports"] = (403, "forbidden")
    assert story(onset, "/in/x").startswith("NoRun | Source in matches it, but no Run on record had it. Whether")


def test_why_finds_a_waiting_file_in_the_ledger_or_its_pages(api, onset):
    state, (page,) = with_pages(ledger(arrival("/in/a.csv")), "files.files", [arrival("/in/paged")])
    add_memory(api, state)
    api.add("ledgers", page.name, {"format": 2, "arrivals": page.text})

    assert story(onset, "/in/paged").startswith("Waiting | Source in found it at")
    assert story(onset, "/in/a.csv").startswith("Waiting") and "Run first" in story(onset, "/in/a.csv")


def test_why_file_needs_a_file_trigger(onset):
    assert "load is a Pipeline" in onset("why", "load", "--file", "/in/a.csv").stderr
    assert "did you mean 'files'" in onset("why", "fils", "--file", "/in/a.csv").stderr


def test_status_and_why_show_a_compact_failure_until_it_is_dismissed(api, onset):
    assert "Pipeline load has 1 open failure" in onset("status").stderr
    assert "It is an open failure" in onset("why", "broken").stdout

    assert onset("dismiss", "broken").stdout == "run/broken dismissed\n"

    assert labels.DISMISS_REQUESTED in kinds.FILE_TRIGGER.read(api.all("filetriggers")[0]).annotations
    assert names(onset("runs", "--open", "-o", "json")) == ""


def test_dismiss_says_what_to_do_when_there_is_nothing_to_annotate(api, onset):
    del api.objects["pipelines"]["load"], api.objects["filetriggers"]["files"]

    assert "Apply Pipeline load again" in onset("dismiss", "broken").stderr


@pytest.mark.parametrize(
    ("path", "words"),
    [("/in/late.csv", "AwaitingMarker"), ("/in/joined.csv", "it waits for a Run"), ("/in/x.csv", "Only a marker")],
)
def test_why_knows_the_files_that_markers_cover(api, onset, path, words):
    counts = {"name": "in", "matched": 3, "awaitingMarker": 1, "awaitingMarkerPaths": ["/in/late.csv"]}
    add_trigger(api, source(path="/in/*.done", covers=["*.csv"]), status={"sources": [counts]})
    marker = arrival("/in/a.done")
    covered = CoveredFiles(files=[("/in/joined.csv", 1, None, "v1")])
    add_memory(api, ledger(marker.but(file=marker.file.but(covered=covered))), "/in/joined.csv")
    assert words in onset("why", "files", "--file", path).stdout
