"""The long storm at a tiny size: it passes, and it fails when an event is lost or a Job is repeated."""

from tests.simulation import archive, long_storm
from tests.simulation.apiserver import copy
from tests.simulation.archive import ArchivingServer


def run(capsys, monkeypatch, events, kills):
    """Returns the exit code, the table's rows by their first word, and all that was printed."""
    monkeypatch.setattr(archive, "_COMPACT_SECONDS", 30)
    monkeypatch.setattr(long_storm, "CALM_SECONDS", 400)
    code = long_storm.main(events, kills)
    printed = capsys.readouterr().out
    rows = {words[0]: list(map(int, words[-4:])) for words in map(str.split, printed.splitlines()[1:5])}
    return code, rows, printed


def test_every_event_runs_once(capsys, monkeypatch):
    code, rows, printed = run(capsys, monkeypatch, events=200, kills=5)

    assert code == 0, printed
    assert all(expected == seen > 0 for expected, seen, _, _ in rows.values())
    assert rows["all"][0] >= 200
    assert "5 kills: 2 leader, 2 sensor, 1 standby" in printed


class _FaultyServer(ArchivingServer):
    """It drops one file from the sensor's batch, and makes the first time's Job twice."""

    has_repeated = False

    def update(self, plural, body):
        if plural == "reports":
            for batch in body["spec"].get("batches", ()):
                batch["files"] = [file for file in batch["files"] if file[0] != "/in/0.csv"]
        return super().update(plural, body)

    def create(self, plural, body):
        if plural == "jobs" and body["metadata"]["name"].startswith("all-") and not self.has_repeated:
            self.has_repeated, twin = True, copy(body)
            twin["metadata"]["name"] += "-again"
            super().create(plural, twin)
        return super().create(plural, body)


def test_a_lost_event_a_repeated_job_and_too_few_kills_are_caught(capsys, monkeypatch):
    monkeypatch.setattr(long_storm, "ArchivingServer", _FaultyServer)

    # A new leader takes about 15 seconds, so a minute has no room for 12 kills of one.
    code, rows, printed = run(capsys, monkeypatch, events=100, kills=30)

    assert code == 1
    assert (rows["files"][2:], rows["times"][2:]) == ([1, 0], [0, 1])
    assert "files lost: 1, such as /in/0.csv in loads" in printed
    assert "had 2 Jobs" in printed
    assert "of 30 kills happened" in printed
