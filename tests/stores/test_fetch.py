"""The init container."""

import json
import os
from types import SimpleNamespace

import pytest

from onset import fetch
from onset.rules.files.entry import EXIT_FILE_CHANGED, EXIT_LOGIN_REJECTED, download_path
from tests.stores.fakes import Website


@pytest.fixture
def pod(tmp_path, monkeypatch):
    into, log, secret_directory = tmp_path / "files", tmp_path / "termination-log", tmp_path / "secret"
    into.mkdir()
    log.touch()
    secret_directory.mkdir()
    monkeypatch.setattr(fetch, "TERMINATION_LOG", log)
    monkeypatch.setattr(fetch, "PAUSES", (0, 0, 0))
    monkeypatch.setattr(fetch, "PAUSE_AFTER_REJECTION", 0)

    def run(server, *files, secret=None, **fields):
        ((kind, spec),) = server.connection_spec().items()
        for key, value in (secret or server.secret()).items():
            (secret_directory / key).write_text(value)
        order = {"connection": {kind: spec | fields}, "sources": ["s"], "secretDirectory": str(secret_directory)}
        places = (download_path(str(into), "s", file["path"], http=kind == "http") for file in files)
        event = {"files": [{"source": "s", "localPath": at} | file for file, at in zip(files, places, strict=True)]}
        (tmp_path / "event.json").write_text(json.dumps(event))
        monkeypatch.setenv("ONSET_FETCH", json.dumps(order | {"into": str(into)}))
        monkeypatch.setenv("ONSET_EVENT", str(tmp_path / "event.json"))
        return fetch.main()

    def files():
        return {str(file.relative_to(into)): file.read_text() for file in into.rglob("*") if file.is_file()}

    return SimpleNamespace(run=run, files=files, into=into, log=log)


@pytest.mark.servers
@pytest.mark.parametrize("server", ["minio", "openssh", "nginx"], indirect=True)
def test_the_files_of_its_sources_arrive_writable_by_all(server, connect, pod, top):
    server.put(path := f"{top}/it's; echo hi.csv", "data")
    wanted = {"path": path, "version": connect(server).entry(path).version}
    umask = os.umask(0o077)
    try:
        assert pod.run(server, wanted, {"source": "other", "path": "/absent"}) == 0
    finally:
        os.umask(umask)
    assert pod.files() == {f"s{path}": "data"}
    assert {file.stat().st_mode & 0o777 for file in pod.into.rglob("*")} == {0o777, 0o666}
    assert pod.log.read_text() == ""


def test_a_changed_or_deleted_file_leaves_nothing(volume, connect, pod, capsys):
    volume.put("/a.csv", "one")
    fired = {"path": "/a.csv", "version": connect(volume).entry("/a.csv").version}
    volume.put("/a.csv", "longer")
    assert pod.run(volume, fired) == EXIT_FILE_CHANGED
    assert capsys.readouterr().err == "/a.csv has changed since it was found.\n"
    assert json.loads(pod.log.read_text())["changedFile"] == {"position": 0, "gone": False}
    volume.remove("/a.csv")
    assert pod.run(volume, fired) == EXIT_FILE_CHANGED
    assert json.loads(pod.log.read_text()) == {
        "message": "/a.csv no longer exists.",
        "changedFile": {"position": 0, "gone": True},
    }
    assert pod.files() == {}


@pytest.mark.parametrize("place", ["{into}/../out", "{into}-2/out", "{into}/link/out", "{into}", "{into}/\0", ""])
def test_nothing_is_written_outside_the_folder(volume, pod, place):
    volume.put("/a.csv", "one")
    (pod.into / "link").symlink_to("..")
    assert pod.run(volume, {"path": "/a.csv", "localPath": place.format(into=pod.into)}) == 1
    assert "is not inside" in pod.log.read_text()
    assert not (pod.into.parent / "out").exists()


def test_a_restarted_container_keeps_what_it_has_saved_though_the_server_has_withdrawn_it(volume, pod):
    volume.put("/a.csv", "the only copy")
    assert pod.run(volume, {"path": "/a.csv"}, {"path": "/b.csv"}) == EXIT_FILE_CHANGED
    volume.remove("/a.csv")
    volume.put("/b.csv", "late")
    assert pod.run(volume, {"path": "/a.csv"}, {"path": "/b.csv"}) == 0
    assert pod.files() == {"s/a.csv": "the only copy", "s/b.csv": "late"}


def test_passing_faults_are_retried(pod):
    answers = iter([(503, {}, b""), (200, {"Content-Length": "99"}, b"half of it"), (200, {}, b"whole")])
    with Website(lambda request: next(answers)) as site:
        assert pod.run(site, {"path": "/a.csv"}) == 0
    assert pod.files() == {"s/a.csv": "whole"}


@pytest.mark.parametrize(("status", "code", "attempts"), [(503, 1, 4), (403, 1, 1), (401, EXIT_LOGIN_REJECTED, 2)])
def test_when_to_give_up(pod, status, code, attempts):
    with Website(lambda request: (status, {}, b"")) as site:
        assert pod.run(site, {"path": "/a?key=hunter2"}, secret={"token": "hunter2"}, secretName="login") == code
        assert len(site.requests) == attempts
    assert str(status) in pod.log.read_text()
    assert "hunter2" not in pod.log.read_text()


@pytest.mark.parametrize("paths", [["/bad"], ["/good", "/bad"]])
def test_a_path_that_rejects_the_login_is_retried_once(pod, monkeypatch, paths):
    monkeypatch.setattr(fetch, "PAUSE_AFTER_REJECTION", 60)
    monkeypatch.setattr(fetch, "time", SimpleNamespace(sleep=(pauses := []).append))
    with Website(lambda request: (200 if request.path == "/good" else 401, {}, b"")) as site:
        code = pod.run(site, *({"path": path} for path in paths), secret={"token": "t"}, secretName="login")
        assert (code, [request.path for request in site.requests]) == (EXIT_LOGIN_REJECTED, [*paths, "/bad"])
    assert pauses == [60]
    assert "/bad rejected the login" in pod.log.read_text()


def test_a_file_and_a_directory_of_one_name_fail_plainly(pod):
    with Website(lambda request: (200, {}, b"")) as site:
        assert pod.run(site, {"path": "/a"}, {"path": "/a/b"}) == 1
    assert "/a/b can't be saved" in pod.log.read_text()


@pytest.mark.parametrize(("order", "words"), [(None, "ONSET_FETCH is not set"), ("{}", "ONSET_FETCH.connection")])
def test_bad_instructions(pod, monkeypatch, order, words):
    if order:
        monkeypatch.setenv("ONSET_FETCH", order)
    assert fetch.main() == 1
    assert words in pod.log.read_text()


def test_retry_after_lengthens_a_pause_within_a_limit(pod, monkeypatch):
    answers = iter([(429, {"Retry-After": "20"}, b""), (503, {"Retry-After": "9999"}, b""), (200, {}, b"whole")])
    monkeypatch.setattr(fetch, "time", SimpleNamespace(sleep=(pauses := []).append))
    with Website(lambda request: next(answers)) as site:
        assert pod.run(site, {"path": "/a.csv"}) == 0
    assert pauses == [20, 300]
