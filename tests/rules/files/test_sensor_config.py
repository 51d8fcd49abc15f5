"""What the operator asks of sensors, and the pods that they run in."""

from datetime import timedelta

import pytest

from onset.api import kinds, labels
from onset.api.report import Batch, ListingSummary, Rest, SourceState
from onset.api.status import Condition
from onset.rules.files import lockout, polling, sensors
from onset.rules.files.file_arrivals import FileArrivals
from onset.rules.manifests import pods, sensor
from tests.builders import CONNECTIONS, at, connection, file_trigger, source
from tests.rules.files.support import Sensor, objects, polled, report
from tests.rules.support import configured

IMAGE = pods.Image("onset:1")


def ordered(trigger, state=None, now="10:00", connections=CONNECTIONS, **seen):
    """`seen` is the state of the source in the Report."""
    spec = report(sources={"in": SourceState(**seen)} if seen else {})
    return configured(FileArrivals(trigger, connections, spec), state, now)


def polled_sources(trigger):
    ledger, its_report = objects(ordered(trigger))
    return sensors.sources_to_poll([ledger], {its_report.name: its_report}.get, "s3")


def test_settling_is_by_default_for_stores_that_show_half_written_files():
    trigger = file_trigger(*(source(name, name) for name in CONNECTIONS), source("eager", "sftp", settle="0s"))
    settles = {name: watch.settle.seconds for name, watch in ordered(trigger).config.sources.items()}
    assert settles == {"s3": 0, "sftp": 30, "volume": 30, "http": 0, "eager": 0}


@pytest.mark.parametrize(
    ("spec", "before"),
    [({}, at("00:00")), ({"start": "2027-02-01"}, at("2027-02-01T00:00")), ({"existingFiles": "Process"}, None)],
    ids=["the trigger's first creation", "its start", "nothing, with Process"],
)
def test_existing_files_are_those_from_before(spec, before):
    assert ordered(file_trigger(meta={"created": "09:00"}, **spec)).config.existing_before == before


def test_a_config_that_stands_is_not_written_again_even_while_a_connection_is_gone():
    first = ordered(file_trigger())
    assert ordered(file_trigger(), first, now="11:00") == ordered(file_trigger(), first, connections={}) == first


def test_only_an_edit_of_what_a_source_sees_begins_a_new_epoch_for_it():
    first = ordered(file_trigger(source("a"), source("b")))
    edit = file_trigger(source("a", settle="5s"), source("b", regex="x"), poll={"interval": "5s"})
    assert {name: watch.epoch for name, watch in ordered(edit, first).config.sources.items()} == {"a": 1, "b": 2}


def test_what_removed_sources_saw_is_kept_for_the_last_twenty():
    lister = Sensor()
    for n in range(25):
        lister.edit(source(f"s{n}"))
        lister.poll()
    assert set(lister.report.sources) == {f"s{n}" for n in range(4, 25)}


@pytest.mark.parametrize(
    ("spec", "count"),
    [({}, 1), ({"suspend": True}, 0), ({"start": "2027-03-01 10:00"}, 1), ({"start": "2027-03-01 10:01"}, 0)],
    ids=["at work", "suspended", "at its start", "before its start"],
)
def test_a_sensor_polls_the_sources_on_its_connection_while_the_trigger_is_active(spec, count):
    assert len(polled_sources(file_trigger(source("a"), source("b", "sftp"), **spec))) == count


def test_polling_goes_on_past_the_end_until_a_last_listing():
    trigger = file_trigger(end="2027-03-01 09:00")
    state, extended = ordered(trigger), file_trigger(end="2027-03-02")
    closed = ordered(trigger, state, closed_at=at("09:00"))
    reopened = ordered(extended, closed, closed_at=at("09:00"))
    assert [each.config.active for each in (state, closed, reopened)] == [True, False, True]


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
    assert ordered(trigger, ordered(patient()).but(**fields), now).config.active is active


def test_files_that_are_held_back_keep_a_trigger_from_timing_out():
    assert ordered(patient(), ordered(patient()), "15:00", summary=ListingSummary(held_back=1)).config.active


@pytest.mark.parametrize(("acknowledged", "room"), [(0, (0, False)), (1, (500, True))])
def test_each_source_has_its_own_quota_of_files_that_are_not_acknowledged(acknowledged, room):
    state = ordered(file_trigger(source("a"), source("b"))).but(acknowledged={"a": acknowledged})
    files = [(f"/a/{n}", 7, None, "v1") for n in range(500)]
    batch = Batch(sequence=1, source="a", connection="s3", revision=1, noticed=at("10:00"), files=files)
    sources = [polled(state, report(batches=[batch]), name) for name in "ab"]
    assert [(polling.Quota.of(each).files, polling.is_half_free(each)) for each in sources] == [room, (500, True)]


def test_the_pod_rests_only_if_every_source_reschedules_and_nothing_has_changed():
    store, resting = connection(), polled_sources(file_trigger(poll={"mode": "Reschedule"}))
    rest = Rest(config=sensors.config_digest(resting, pods.store_settings(store.spec)), until=at("11:00"))
    assert sensors.resting_until(store, resting, rest, at("10:30")) == at("11:00")
    for changed in (
        (store, resting, rest, at("11:00")),
        (store, resting + polled_sources(file_trigger()), rest, at("10:30")),
        (store, polled_sources(file_trigger(poll={"mode": "Reschedule", "interval": "5s"})), rest, at("10:30")),
        (connection(s3={"bucket": "other", "anonymous": True}), resting, rest, at("10:30")),
    ):
        assert sensors.resting_until(*changed) is None


def test_a_sensor_can_change_only_its_own_reports_and_no_ledger():
    rules = dict(sensor.access_objects(connection(), ["files.files.1"]))[kinds.ROLE]["rules"]
    assert {resource for rule in rules for resource in rule["resources"]} == {"ledgers", "reports"}
    writes = [
        (rule["resources"], verb, rule.get("resourceNames"))
        for rule in rules
        for verb in rule["verbs"]
        if verb not in ("get", "list", "watch")
    ]
    assert writes == [(["reports"], "create", None), (["reports"], "update", ["files.files.1", "s3.sensor"])]


def test_the_account_that_jobs_share_with_the_sensor_gets_no_rights():
    store = connection(s3={"bucket": "finance", "serviceAccountName": "cloud"})
    access, pod = dict(sensor.access_objects(store, [])), sensor.deployment(store, IMAGE, 1)["spec"]["template"]["spec"]
    own, token = access[kinds.SERVICE_ACCOUNT]["metadata"]["name"], access[kinds.SECRET]["metadata"]

    assert [subject["name"] for subject in access[kinds.ROLE_BINDING]["subjects"]] == [own] != ["cloud"]
    assert token["annotations"] == {"kubernetes.io/service-account.name": own}
    assert (pod["serviceAccountName"], pod["automountServiceAccountToken"]) == ("cloud", False)
    assert [volume["secret"]["secretName"] for volume in pod["volumes"]] == [token["name"]]
    assert pod["containers"][0]["volumeMounts"][0]["mountPath"] == "/var/run/secrets/kubernetes.io/serviceaccount"


def test_a_sensor_with_an_account_of_its_own_needs_no_token_in_a_secret():
    access = dict(sensor.access_objects(connection(), []))
    pod = sensor.deployment(connection(), IMAGE, 1)["spec"]["template"]["spec"]
    assert kinds.SECRET not in access
    assert pod["serviceAccountName"] == access[kinds.SERVICE_ACCOUNT]["metadata"]["name"]
    assert pod["automountServiceAccountToken"]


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

    assert bool(lockout.held_downloads(ready, None, {lockout.ANY_DOWNLOAD: at("10:00")}, at(now))) == held


@pytest.mark.parametrize(
    ("paths", "held"),
    [
        ("a", ["a"]),
        ("aab", "ab"),
        ("abc", [""]),
        (["a", "b", "c", "ad"], [""]),
        (["ac", "bd", "ef", "ab"], [""]),
        (["xa", "xb", "xc"], ["xa", "xb", "xc"]),
    ],
)
def test_a_web_server_must_reject_three_downloads_to_hold_all_the_others(paths, held):
    rejections = {}
    for second, path in enumerate(paths):
        rejections = lockout.with_rejection(rejections, frozenset(path), at(f"10:00:0{second}"))

    assert lockout.held_downloads(None, None, rejections, at("10:01")) == set(map(frozenset, held))
