"""The promises hold in a storm, and stop holding when the mechanism behind one is taken out."""

import itertools

import pytest

from onset.controllers import gate, run
from onset.rules import dispatch, firing, names, upstreams
from onset.rules.gate import Occupancy
from tests.simulation.apiserver import ApiServer
from tests.simulation.storm import storm
from tests.simulation.world import simulate


@pytest.mark.parametrize("seed", range(4))
def test_one_run_for_each_event_and_one_job_for_each_run(seed):
    faults = simulate(storm(seed))

    assert {"reply lost", "request late", "watch lags", "watch expired", "crash after a write"} <= set(faults)


def _never_the_same(*_):
    return f"name-{next(_serial)}"


def _newest_write_wins(server, stored, body):
    if body and "trigger" in body.get("spec", {}):
        return
    _check_preconditions(server, stored, body)


def _rename_a_second_job(server, plural, body):
    if plural == "jobs" and body["metadata"]["name"] in server.objects["jobs"]:
        body["metadata"]["name"] = _never_the_same()
    return _create(server, plural, body)


_create = ApiServer.create
_serial = itertools.count()
_check_preconditions = ApiServer._check_preconditions

MECHANISMS = {
    "a Run's name comes from its time": (names, "timed_run", _never_the_same, "a time was"),
    "a Job's name comes from its Run": (ApiServer, "create", _rename_a_second_job, "Jobs"),
    "the Ledger changes by compare-and-swap": (
        ApiServer,
        "_check_preconditions",
        _newest_write_wins,
        "a file|upstream",
    ),
    "a Run is announced only when its followers have it": (run, "_is_announced", lambda *_: True, "an upstream Run"),
    "the Ledger notes the Runs that it has": (
        upstreams,
        "is_owed",
        lambda _, __, run: not run.status.announced,
        "upstream",
    ),
    "the gate counts the places taken": (gate, "_occupancy", lambda *_: Occupancy(), "too many at once"),
    "dropped times are counted": (firing._Cursor, "note", lambda *_: None, "lost count"),
    "dropped files are counted": (dispatch, "count_skipped", lambda ledger, *_: ledger, "uncounted"),
}


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_the_audit_fails_without(mechanism, monkeypatch):
    owner, name, replacement, complaint = MECHANISMS[mechanism]
    monkeypatch.setattr(owner, name, replacement)

    with pytest.raises(AssertionError, match=complaint):
        for seed in range(20):
            simulate(storm(seed))
