"""What the operator asks of sensors, and the pods that they run in."""

from datetime import timedelta

import pytest

from onset.api import kinds, labels
from onset.api.ledger import Report, Rest
from onset.api.status import Condition
from onset.rules.files import file_arrivals, lockout, polling, sensors
from onset.rules.manifests import pods, sensor
from onset.rules.times import window_of
from tests.builders import CONNECTIONS, arrival, at, connection, file_trigger, ledger, read, source

IMAGE = pods.Image("onset:1")


def ordered(trigger, state=None, now="10:00", connections=CONNECTIONS):
    return file_arrivals.with_sensor_config(
        state or ledger(), file_arrivals.FileArrivals(trigger, connections), window_of(trigger.spec), at(now)
    )


def with_memory(state, **fields):
    return state.but(memories={name: memory.but(**fields) for name, memory in state.memories.items()})


def polled_sources(trigger, state=None, name="s3"):
    spec = {"format": 1, "trigger": (state or ordered(trigger)).to_json()}
    return sensors.sources_to_poll([read(kinds.LEDGER, "files.files", spec, owner=trigger)], name)


def test_settling_is_by_default_for_stores_that_show_half_written_files():
    trigger = file_trigger(*(source(name, name) for name in CONNECTIONS), source("eager", "sftp", settle="0s"))
    settles = {name: watch.settle.seconds for name, watch in ordered(trigger).orders.watches.items()}
    assert settles == {"s3": 0, "sftp": 30, "volume": 30, "http": 0, "eager": 0}


@pytest.mark.parametrize(
    ("spec", "before"),
    [({}, at("00:00")), ({"start": "2027-02-01"}, at("2027-02-01T00:00")), ({"existingFiles": "Process"}, None)],
    ids=["the trigger's first creation", "its start", "nothing, with Process"],
)
def test_existing_files_are_those_from_before(spec, before):
    assert ordered(file_trigger(meta={"created": "09:00"}, **spec)).orders.existing_before == before


def test_orders_that_stand_are_not_written_again_even_while_a_connection_is_gone():
    first = ordered(file_trigger())
    assert ordered(file_trigger(), first, now="11:00") == ordered(file_trigger(), first, connections={}) == first


def test_only_an_edit_of_what_a_source_sees_begins_a_new_epoch_for_it():
    first = ordered(file_trigger(source("a"), source("b")))
    edit = file_trigger(source("a", settle="5s"), source("b", regex="x"), poll={"interval": "5s"})
    assert {name: watch.epoch for name, watch in ordered(edit, first).orders.watches.items()} == {"a": 1, "b": 2}


def test_what_removed_sources_saw_is_kept_for_the_last_twenty():
    state = None
    for n in range(25):
        state = ordered(file_trigger(source(f"s{n}")), state)
    assert set(state.memories) == {f"s{n}" for n in range(4, 25)}


@pytest.mark.parametrize(
    ("spec", "count"),
    [({}, 1), ({"suspend": True}, 0), ({"start": "2027-03-01 10:00"}, 1), ({"start": "2027-03-01 10:01"}, 0)],
    ids=["at work", "suspended", "at its start", "before its start"],
)
def test_a_sensor_polls_the_sources_on_its_connection_while_the_trigger_is_active(spec, count):
    assert len(polled_sources(file_trigger(source("a"), source("b", "sftp"), **spec))) == count


def test_polling_goes_on_past_the_end_until_a_last_listing():
    trigger = file_trigger(end="2027-03-01 09:00")
    closed = with_memory(ordered(trigger), closed_at=at("09:00"))
    extended = file_trigger(end="2027-03-02")
    assert [ordered(*each).orders.active for each in ((trigger,), (trigger, closed), (extended, closed))] == [
        True,
        False,
        True,
    ]


def patient(**meta):
    return file_trigger(poll={"timeout": "2h"}, meta=meta)


TIMEOUTS = {
    "before the timeout": (patient(), {}, "11:59:59", True),
    "at the timeout": (patient(), {}, "12:00", False),
    "a Run begins it anew": (patient(), {"last_run_time": at("11:00")}, "12:00", True),
    "an edit wakes it": (patient(generation=2), {}, "15:00", True),
    "a poll request wakes it": (patient(annotations={labels.POLL_REQUESTED: "now"}), {}, "15:00", True),
}


@pytest.mark.parametrize(("trigger", "fields", "now", "active"), TIMEOUTS.values(), ids=TIMEOUTS)
def test_poll_timeout(trigger, fields, now, active):
    assert ordered(trigger, ordered(patient()).but(**fields), now).orders.active is active


def test_files_that_are_held_back_keep_a_trigger_from_timing_out():
    assert ordered(patient(), with_memory(ordered(patient()), report=Report(held_back=1)), "15:00").orders.active


def test_each_source_has_its_own_quota():
    state = ordered(file_trigger(source("a"), source("b"))).but(waiting=[arrival(f"/a/{n}") for n in range(500)])
    assert [(polling.Quota.of(state, name).files, polling.is_half_free(state, name)) for name in "ab"] == [
        (0, False),
        (500, True),
    ]


def test_the_pod_rests_only_if_every_source_reschedules_and_nothing_has_changed():
    store, resting = connection(), polled_sources(file_trigger(poll={"mode": "Reschedule"}))
    rest = Rest(orders=sensors.config_digest(resting, pods.store_settings(store.spec)), until=at("11:00"))
    assert sensors.resting_until(store, resting, rest, at("10:30")) == at("11:00")
    for changed in (
        (store, resting, rest, at("11:00")),
        (store, resting + polled_sources(file_trigger()), rest, at("10:30")),
        (store, polled_sources(file_trigger(poll={"mode": "Reschedule", "interval": "5s"})), rest, at("10:30")),
        (connection(s3={"bucket": "other", "anonymous": True}), resting, rest, at("10:30")),
    ):
        assert sensors.resting_until(*changed) is None


def test_a_sensor_can_change_only_the_ledgers_that_it_reports_to():
    rules = dict(sensor.access_objects(connection(), ["files.files"]))[kinds.ROLE]["rules"]
    assert {resource for rule in rules for resource in rule["resources"]} == {"ledgers"}
    changing = [rule for rule in rules if set(rule["verbs"]) - {"get", "list", "watch", "create"}]
    assert [(rule["verbs"], rule["resourceNames"]) for rule in changing] == [(["update"], ["files.files", "s3.sensor"])]


def test_the_sensor_is_restricted_reads_its_volume_only_and_keeps_our_labels():
    custom = {"labels": {"team": "a", labels.SENSOR: "other"}, "securityContext": {"supplementalGroups": [5]}}
    template = sensor.deployment(connection("volume", sensor=custom), IMAGE, 1)["spec"]["template"]
    (container,) = template["spec"]["containers"]
    assert {"team": "a", labels.SENSOR: "volume"}.items() <= template["metadata"]["labels"].items()
    assert {"runAsNonRoot": True, "supplementalGroups": [5]}.items() <= template["spec"]["securityContext"].items()
    assert container["securityContext"]["capabilities"] == {"drop": ["ALL"]}
    assert [(each["mountPath"], each["readOnly"]) for each in container["volumeMounts"]] == [("/data", True)]


def rejected(before=None, credentials="wrong", requests=(), now="10:00"):
    return lockout.after_rejection(before, credentials, requests, "Rejected", at(now))


def test_a_rejected_login_is_tried_after_15_minutes_and_then_hourly():
    state, tries = None, []
    for now in (at("10:00") + timedelta(minutes=n) for n in range(180)):
        if lockout.may_try(state, "wrong", (), now):
            tries.append(f"{now:%R}")
            state = rejected(state, now=tries[-1])
    assert tries == ["10:00", "10:15", "11:15", "12:15"]


def test_other_credentials_are_tried_at_once_and_begin_with_the_short_wait():
    twice = rejected(rejected())
    assert lockout.may_try(twice, "other", (), at("10:01"))
    assert rejected(twice, "other", now="10:01").retry_at == at("10:16")


def test_each_poll_request_gives_one_try():
    state = rejected(requests={"a/1", "b/1"})
    asked = [{"a/1", "b/1"}, {"a/1"}, {"a/2", "b/1"}]
    assert [lockout.may_try(state, "wrong", each, at("10:01")) for each in asked] == [False, False, True]


def test_the_fingerprint_follows_the_secret_and_the_connection_and_is_too_short_to_give_them_away():
    logins = [("a", b"one"), ("a", b"one"), ("a", b"two\xff"), ("b", b"one")]
    first, *others = (lockout.fingerprint({"host": host}, {"password": word}, "salt") for host, word in logins)
    assert ([each == first for each in others], len(first)) == ([True, False, False], 6)


@pytest.mark.parametrize(
    ("ready_since", "now", "held"),
    [("09:00", "10:14", True), ("09:00", "10:15", False), ("10:05", "10:06", False)],
    ids=["the sensor has yet to notice", "15 minutes have passed", "the Connection has recovered since"],
)
def test_a_download_whose_login_was_rejected_holds_the_others_back(ready_since, now, held):
    ready = Condition(type="Ready", status="True", reason="Polling", message="", last_transition_time=at(ready_since))

    assert lockout.holds_downloads(ready, None, at("10:00"), at(now)) == held
