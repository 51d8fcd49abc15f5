import pytest

from onset.api.record import RecordedRun
from onset.explain.details import run_details
from onset.explain.purposes import purpose_of
from onset.explain.reruns import instead_of_a_rerun
from onset.explain.runs import RunFile, RunRow, row_of
from onset.explain.snapshot import Snapshot
from onset.explain.target import Target
from onset.rules.runs import record
from tests.builders import at, file_trigger, finished, run, source

AZURE = "https://finance.blob.core.windows.net/lake"


@pytest.mark.parametrize(
    ("path", "url", "shown"),
    [
        ("/in/a#1.csv", "s3://lake/in/a#1.csv", "/in/a#1.csv"),
        ("/in/what?/day=1", "sftp://host/in/what%3F/day%3D1", "/in/what?/day=1"),
        ("/in/what?.csv", f"{AZURE}/in/what%3F.csv", "/in/what?.csv"),
        ("/in/report#2", f"{AZURE}/in/report%232", "/in/report#2"),
        ("/in/what?/day=1", f"{AZURE}/in/what%3F/day%3D1", "/in/what?/day=1"),
        ("/export?token=secret", "https://example.com/export", "/export"),
        ("/in/what?.csv", None, "/in/what?.csv"),
        ("/in/a#1.csv", None, "/in/a#1.csv"),
        ("/export?token=secret", "https://example.com/export?token=secret", "/export"),
        ("/export?secret.csv", "http://example.com/export?secret.csv", "/export"),
        ("/a.csv?sig=secret", f"{AZURE}/a.csv?sig=secret", "/a.csv"),
        ("/export?token=secret.csv", None, "/export"),
        ("/export?secret", None, "/export"),
    ],
)
def test_a_name_stays_whole_and_a_query_is_not_shown(path, url, shown):
    made = run(event={"files": [{"source": "in", "path": path, "url": url}]})
    row = row_of(made)
    assert purpose_of(row.entry, row.all_files) == shown
    assert next(run_details(made, at("12:00"))).endswith(f" for {shown}")


def test_a_pruned_runs_names_stay_whole_and_its_queries_are_not_shown():
    urls = {
        "/a?sig=secret": f"{AZURE}/a?sig=secret",
        "/a?b=c": f"{AZURE}/a%3Fb%3Dc",
        "/r#2": "http://azurite:10000/account/lake/r%232",
    }
    files = [{"source": "in", "path": path, "url": url} for path, url in urls.items()]
    line = record.line_of(finished("r", "03:00", event={"files": files}))
    row = RunRow("data", "load", RecordedRun.model_validate_json(line.run), list(urls), "Record")
    assert [file.shown for file in row.all_files] == ["/a", "/a?b=c", "/r#2"]


def test_plain_names_take_no_more_room_in_the_record():
    files = [{"source": "in", "path": "/a.csv", "url": f"{AZURE}/a.csv"}]
    assert b"literalPath" not in record.line_of(finished("r", "03:00", event={"files": files})).run


def test_the_record_keeps_a_hash_in_an_azure_name_and_shows_no_query():
    assert [RunFile(path, store=AZURE).shown for path in ("/report#2", "/a?sig=secret")] == ["/report#2", "/a"]


def test_a_suggested_command_leaves_a_path_with_a_query_to_the_user():
    files = [{"source": "in", "path": "/export?secret", "url": "https://example.com/export?secret"}]
    event = {"trigger": {"kind": "FileTrigger", "name": "files"}, "files": files}
    failed = finished("load-1", "03:00", "Failed", event=event, status={"reason": "FileChanged"})
    trigger = file_trigger(source(changes=["Created"]))
    advice = instead_of_a_rerun(failed, Snapshot([failed, trigger]), Target("data"))
    assert "--file PATH" in advice and "secret" not in advice
