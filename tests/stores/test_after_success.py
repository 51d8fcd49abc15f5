"""The Job that moves or deletes the files of Runs that have succeeded."""

import json
import os
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest

from onset import after_success
from onset.after_success import Observer, carry_out, termination_message
from onset.api.after_success import TASKS_IN_A_JOB, FileVersion, Plan, Removal, Result, Task
from onset.stores import LoginRejected, Outcome, Removed, StoreError
from tests.stores.test_every_store import on

DOWN = StoreError("Unreachable", "It is down.")


class Files:
    """`versions` is by path. `faults` has, by path, the errors that the next calls raise."""

    def __init__(self, versions, **faults):
        self.versions, self.faults, self.calls = versions, faults, []

    def is_replaced(self, path, version):
        return self.versions.get(path, version) != version

    def remove(self, path, version, to=None):
        self.calls.append(path)
        if self.faults.get(path):
            raise self.faults[path].pop(0)
        if self.is_replaced(path, version):
            return Removed(Outcome.NEWER)
        return Removed(Outcome.DELETED if self.versions.pop(path, None) else Outcome.GONE)

    def finish_removal(self, path, version, to=None):
        self.calls.append(f"finish {path}")


class Recorder(Observer):
    def __init__(self):
        self.lines, self.pauses = [], []
        self.log, self.wait = self.lines.append, self.pauses.append


def task(*paths, markers=()):
    files = [Removal(path=path, version="1") for path in paths]
    return Task(run="uid", files=files, markers=[FileVersion(path=path, version="1") for path in markers])


def test_each_file_gets_one_line_and_newer_versions_are_counted():
    store, recorder = Files({"a\n": "1", "b": "2"}), Recorder()
    assert carry_out(store, Plan(tasks=[task("a\n", "b", "c", markers=["c"])]), recorder) == Result(done={0: 1})
    assert recorder.lines == [r"Deleted a\n.", "Left b, because it has a newer version.", "c is already gone."]


def test_a_replaced_marker_keeps_its_files():
    store = Files({"a": "1", "done": "2", "b": "1"})
    plan = Plan(tasks=[task("a", "done", markers=["done"]), task("b")])
    assert carry_out(store, plan) == Result(replaced=[0], done={1: 0})
    assert store.calls == ["finish a", "finish done", "b"]


def test_an_error_ends_only_its_task():
    store = Files(dict.fromkeys("abc", "1"), a=[StoreError("AccessDenied", "No.")])
    assert carry_out(store, Plan(tasks=[task("a", "b"), task("c")])) == Result(errors={0: "No."}, done={1: 0})
    assert store.calls == ["a", "c"]


def test_a_rejected_login_ends_everything():
    store = Files({}, b=[LoginRejected()])
    result = carry_out(store, Plan(tasks=[task("a"), task("b"), task("c")]))
    assert result == Result(done={0: 0}, error="The server rejected the login.", login_rejected=True)
    assert store.calls == ["a", "b"]


def test_passing_faults_are_retried_but_not_for_every_task_of_an_outage():
    busy = StoreError("ServerError", "Busy.", retry_after=20)
    store, recorder = Files({}, a=[DOWN] * 9, b=[DOWN] * 9, d=[busy]), Recorder()
    result = carry_out(store, Plan(tasks=[task(path) for path in "abcd"]), recorder)
    assert result == Result(errors={0: DOWN.message, 1: DOWN.message}, done={2: 0, 3: 0})
    assert ("".join(store.calls), recorder.pauses) == ("aaaabcdd", [1, 3, 9, 20])


@pytest.mark.parametrize("character", ["x", "\\", "\U0001f600"])
@pytest.mark.parametrize("failed", [1, 8, TASKS_IN_A_JOB])
def test_the_result_fits_in_a_termination_message(character, failed):
    errors = dict.fromkeys(range(failed), character * 590 + "the cause")
    result = Result(done=dict.fromkeys(range(failed, TASKS_IN_A_JOB), 10**6), errors=errors, error=character * 600)
    message = termination_message(result)
    assert len(message) <= 4096
    read = Result.model_validate_json(message)
    assert read.done == result.done
    assert read.errors[0].endswith("the cause")


@pytest.fixture
def pod(tmp_path, monkeypatch):
    log, secret_directory = tmp_path / "termination-log", tmp_path / "secret"
    log.touch()
    secret_directory.mkdir()
    monkeypatch.setattr(after_success, "TERMINATION_LOG", log)

    def prepare(server, *tasks, secret=None):
        for key, value in (secret or server.secret()).items():
            (secret_directory / key).write_text(value)
        (tmp_path / "plan").write_text(json.dumps(Plan(tasks=list(tasks)).to_json()))
        places = {"secretDirectory": str(secret_directory), "planFile": str(tmp_path / "plan")}
        monkeypatch.setenv("ONSET_AFTER_SUCCESS", json.dumps({"connection": server.connection_spec()} | places))

    return SimpleNamespace(prepare=prepare, log=log, result=lambda: Result.model_validate_json(log.read_bytes()))


@on("minio", "openssh", "volume")
def test_a_set_moves_to_the_archive(server, area, pod):
    names = ["a.csv", "a.done"]
    for name in names:
        area.put(f"in/{name}", name)
    files = [
        Removal(path=area.path(f"in/{n}"), version=area.version(f"in/{n}"), to=area.path(f"old/{n}")) for n in names
    ]
    pod.prepare(server, Task(run="uid", files=files, markers=[FileVersion(**files[1].to_json())]))
    for _ in range(2):
        assert after_success.main() == 0
        assert pod.result() == Result(done={0: 0})
        assert area.contents() == {f"old/{name}": name for name in names}


@on("minio", "openssh")
def test_a_wrong_password_is_tried_once(server, pod):
    wrong = {key: "hunter2" for key in ("password", "AWS_SECRET_ACCESS_KEY") if key in server.secret()}
    failed_logins = getattr(server, "failed_logins", lambda: 0)
    before = failed_logins()
    pod.prepare(server, task("/a"), task("/b"), secret=server.secret() | wrong)
    assert after_success.main() == 0
    assert pod.result().login_rejected
    assert failed_logins() <= before + 1


def test_bad_instructions_are_a_result(pod, monkeypatch):
    monkeypatch.delenv("ONSET_AFTER_SUCCESS", raising=False)
    assert after_success.main() == 0
    assert pod.result() == Result(error="The variable ONSET_AFTER_SUCCESS is not set.")
    pod.log.unlink()
    assert after_success.main() == 1


STALLS_AT_B = """
import pathlib, sys, time
from onset import after_success
from onset.cli.main import app
from onset.stores.volume.store import VolumeStore

remove = VolumeStore.remove
def stall(self, path, *rest):
    if path == "/b":
        print("stalled", flush=True)
        time.sleep(60)
    return remove(self, path, *rest)
VolumeStore.remove = stall
after_success.TERMINATION_LOG = pathlib.Path(sys.argv[1])
app(["after-success"])
"""


def test_sigterm_writes_the_result_so_far(volume, pod):
    pod.prepare(volume, task("/a"), task("/b"))
    with subprocess.Popen([sys.executable, "-c", STALLS_AT_B, pod.log], stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"stalled\n"
        os.kill(process.pid, signal.SIGTERM)
        assert process.wait(30) == 0
    assert pod.result() == Result(done={0: 0}, error="The afterSuccess Job was stopped before it had finished.")
