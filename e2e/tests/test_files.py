"""Files on real servers start real Jobs."""

import json
import re
import time
from datetime import timedelta

import pytest

from e2e.support.kube import instant, name_of, now, paths, phase, until

QUICK = {"interval": "1s", "maxInterval": "2s"}
LAST_YEAR = time.time() - 365 * 86400
SHOW_FILE = 'echo "$triggerfile"; cat "$triggerfile"'


def watch(space, path, name="inbox", connection="store", source=None, **spec):
    sources = [{"name": "inbox", "connection": connection, "path": path, "settle": "0s", **(source or {})}]
    space.put("FileTrigger", name, {"pipeline": "load", "sources": sources, "poll": QUICK, **spec})


def await_source(space, trigger="inbox", **wanted):
    def source():
        (found,) = space.get("FileTrigger", trigger)["status"].get("sources", [{}])
        return wanted.items() <= found.items() and found

    return until(source, f"the source of {trigger} to have {wanted}")


def await_error(space, text, trigger="inbox"):
    return until(
        lambda: text in (space.get("FileTrigger", trigger)["status"].get("sources") or [{}])[0].get("error", ""), text
    )


@pytest.mark.parametrize("store", ["minio", "sshd", "nginx"])
def test_a_download_gives_the_job_the_right_bytes_and_no_credentials(space, store, request):
    server = request.getfixturevalue(store)
    name = "rates.csv" if store == "nginx" else "it's $(HOME) $$; echo {{hi}} é.csv"
    server.put("/in/old.csv", "old", LAST_YEAR)
    space.connect("store", server)
    space.pipeline(
        "load",
        SHOW_FILE + '; echo "|$1|$name|$size"; env; ls /onset',
        args=["$(triggerfile)"],
        parameters=[{"name": "name"}, {"name": "size"}],
    )
    mapped = [{"name": part, "from": f"file.{part}"} for part in ("name", "size")]
    watch(space, f"/in/{name}" if store == "nginx" else "/in/", source={"download": True}, parameters=mapped)
    space.await_ready("FileTrigger", "inbox")

    server.put(f"/in/{name}", "first\n", LAST_YEAR)
    space.await_runs("load", 1, "Succeeded")
    server.put(f"/in/{name}", "second\n")
    runs = space.await_runs("load", 2, "Succeeded")

    local = f"/onset/files/inbox/in/{name}"
    outputs = [space.output_of(name_of(run)) for run in runs]
    assert [output.split("\n")[:3] for output in outputs] == [
        [local, "first", f"|{local}|{name}|6"],
        [local, "second", f"|{local}|{name}|7"],
    ]
    assert outputs[0].endswith("event\nfiles\n")
    everything = json.dumps(
        [
            outputs,
            space.list("Event"),
            space.stored(),
            space.list("Job"),
            space.log(name_of(space.sensor_pods("store")[0])),
        ]
    )
    assert not [key for key, value in server.secret().items() if len(value) > 10 and value in everything]


def test_a_volume_is_mounted_for_the_job(open_space):
    space = open_space
    shared = {"hostPath": {"path": f"/var/tmp/onset-{space.name}", "type": "DirectoryOrCreate"}}
    as_root = {
        "pod": {"securityContext": {}, "volumes": [{"name": "data", **shared}]},
        "container": {"volumeMounts": [{"name": "data", "mountPath": "/data"}]},
    }
    space.pipeline(
        "write",
        "mkdir /data/in; cd /data/in; ln -s loop loop; printf x >$(printf '\\377').csv; echo hello >good.csv",
        **as_root,
    )
    space.pipeline("clean", "rm -r /data/in", **as_root)
    space.put("Connection", "store", {"volume": {"mountPath": "/mnt/inbox", "source": shared}})
    space.pipeline("load", SHOW_FILE)
    watch(space, "/in/*.csv", source={"settle": "2s"})
    await_error(space, "/in")

    space.start("write")

    (run,) = space.await_runs("load", 1, "Succeeded")
    assert space.output_of(name_of(run)) == "/mnt/inbox/in/good.csv\nhello\n"
    await_error(space, "UTF-8")
    space.await_ready("FileTrigger", "inbox")
    space.await_end(space.start("clean"))


def test_a_file_overwritten_since_it_fired_fails_its_run_without_retries(space, sshd):
    sshd.put("/in/.keep", "")
    space.connect("store", sshd)
    space.pipeline("load", SHOW_FILE, suspend=True, retries=3)
    watch(space, "/in/")
    space.await_ready("FileTrigger", "inbox")
    sshd.put("/in/a.csv", "first")
    (stale,) = space.await_runs("load", 1)
    sshd.put("/in/a.csv", "the second")
    space.await_runs("load", 2)

    space.edit("Pipeline", "load", suspend=False)

    status = space.await_end(name_of(stale))
    assert (status["phase"], status["reason"], status["attempts"]) == ("Failed", "FileChanged", 1)
    assert (status["message"], status["changedFile"]) == (
        "/in/a.csv has changed since it was found.",
        {"position": 0, "gone": False},
    )
    (fresh,) = space.await_runs("load", 1, "Succeeded")
    assert space.output_of(name_of(fresh)).endswith("the second")


def test_files_whose_times_all_move_by_an_hour_do_not_fire_again(space, sshd):
    names = [f"/in/{number}.csv" for number in range(20)]
    for name in names:
        sshd.put(name, "old", LAST_YEAR)
        sshd.put(f"/shifted{name}", "old", LAST_YEAR + 3600)
    sshd.put("/shifted/in/new.csv", "new")
    space.connect("store", sshd)
    space.pipeline("load", suspend=True)
    watch(space, "/in/")
    await_source(space, passedOver=20)

    with sshd.frozen():  # A server's clock changes for all files at once.
        (sshd.root / "in").rename(sshd.root / "before")
        (sshd.root / "shifted/in").rename(sshd.root / "in")

    assert "20 files" in space.await_event("inbox", "TimesShifted")["message"]
    assert paths(space.await_runs("load", 1)) == ["/in/new.csv"]


def test_a_file_that_is_still_being_written_waits_until_it_has_settled(space, sshd):
    sshd.put("/in/.keep", "")
    space.connect("store", sshd)
    space.pipeline("load", suspend=True)
    watch(space, "/in/", source={"settle": "8s"})
    space.await_ready("FileTrigger", "inbox")

    sshd.put("/in/upload.csv.part", "never")
    for size in range(1, 21):
        sshd.put("/in/a.csv", "x" * size)
        time.sleep(0.5)
    space.await_status("FileTrigger", "inbox", reason="Settling")

    (run,) = space.await_runs("load", 1)
    assert [(file["path"], file["size"]) for file in run["spec"]["event"]["files"]] == [("/in/a.csv", 20)]


def test_old_files_are_passed_over_and_no_edit_or_restart_fires_a_seen_file(space, minio):
    minio.put_many({f"/in/old-{n:04}.csv": b"" for n in range(2500)} | {"/in/old.json": b""})
    minio.put("/in/new/", "")
    time.sleep(1)  # Dates are whole seconds.
    space.connect("store", minio)
    space.pipeline("load", suspend=True)
    watch(space, "/in/*.csv")
    await_source(space, matched=2500, passedOver=2500)
    for path in ("/in/zz.csv", "/in2/b.csv", "/in-old/c.csv", "/in/zz.csv.bak", "/in/archive/zz.csv"):
        minio.put(path, "", LAST_YEAR)
    space.await_runs("load", 1)

    watch(space, "/in/*.json")
    await_source(space, matched=1, passedOver=2501)
    space.delete("Pod", name_of(space.sensor_pods("store")[0]))
    watch(space, "/in/*.{csv,json}", source={"name": "renamed"}, existingFiles="Process")
    await_source(space, name="renamed", matched=2502)
    minio.put("/in/aa.csv", "", LAST_YEAR)

    space.await_runs("load", 2)
    await_source(space, matched=2503, waiting=0)
    assert paths(space.runs("load")) == ["/in/aa.csv", "/in/zz.csv"]


def test_one_sensor_serves_every_trigger_and_goes_with_the_last(space, sshd):
    for n in range(6):
        sshd.put(f"/in/{n}/data.csv", "")
    space.connect("store", sshd)
    space.pipeline("load", suspend=True)
    for n in range(6):
        watch(space, f"/in/{n}/", name=f"inbox-{n}", existingFiles="Process")

    assert paths(space.await_runs("load", 6)) == [f"/in/{n}/data.csv" for n in range(6)]
    assert len(space.sensor_pods("store")) == 1
    until(lambda: not sshd.open_sessions(), "the sensor to log out between polls")

    for n in range(6):
        space.delete("FileTrigger", f"inbox-{n}")
    until(lambda: not space.sensor_pods("store") and not sshd.open_sessions(), "the sensor to go")
    space.await_status("Connection", "store", reason="Idle")


def test_a_rejected_login_is_tried_once_until_asked_for_or_the_secret_changes(space, sshd):
    sshd.put("/in/a.csv", "")
    space.secret("store-login", {"password": "out of date"})
    space.put("Connection", "store", sshd.connection_spec("store-login"))
    space.pipeline("load", suspend=True)
    for name in ("inbox", "other"):
        watch(space, f"/{name[:2]}/", name=name, existingFiles="Process")
    retry = space.await_status("Connection", "store", reason="LoginRejected")["nextLoginTime"]
    assert timedelta(minutes=12) < instant(retry) - now() <= timedelta(minutes=15)
    space.await_status("FileTrigger", "inbox", reason="LoginRejected")

    first = name_of(space.sensor_pods("store")[0])
    space.delete("Pod", first)
    second = until(
        lambda: [
            name_of(pod) for pod in space.sensor_pods("store") if name_of(pod) != first and phase(pod) == "Running"
        ]
    )[0]
    until(lambda: "polling" in space.log(second))
    watch(space, "/third/", name="third")
    space.await_status("FileTrigger", "third", reason="LoginRejected")
    time.sleep(3)  # Three polls' worth.
    assert sshd.failed_logins() == 1

    space.patch("FileTrigger", "inbox", {"metadata": {"annotations": {"onset.dev/poll-requested": "now"}}})
    until(lambda: instant(space.get("Connection", "store")["status"]["nextLoginTime"]) > now() + timedelta(minutes=50))
    assert sshd.failed_logins() == 2

    space.secret("store-login", sshd.secret())
    space.await_runs("load", 1)
    space.await_ready("Connection", "store")
    assert (sshd.failed_logins(), list(map(name_of, space.sensor_pods("store")))) == (2, [second])
    assert "out of date" not in space.log(second)


def test_an_unknown_host_key_shows_its_fingerprint_and_gets_no_credentials(space, sshd):
    sshd.put("/in/.keep", "")
    space.connect("store", sshd)
    space.edit("Connection", "store", sftp={"hostKeys": []})
    space.pipeline("load")
    watch(space, "/in/")

    assert sshd.fingerprint() in space.await_status("Connection", "store", reason="UnknownHostKey")["message"]
    assert (sshd.logins(), sshd.failed_logins()) == (0, 0)

    space.edit("Connection", "store", sftp={"hostKeys": [sshd.fingerprint()]})
    space.await_ready("FileTrigger", "inbox")


def test_a_dead_server_shows_stalls_no_other_source_forgets_nothing_and_heals(space, sshd, minio):
    sshd.put("/in/before.csv", "")
    space.connect("store", sshd)
    space.connect("s3", minio)
    space.pipeline("load", suspend=True)
    sources = [{"name": name, "connection": name, "path": "/in/", "settle": "0s"} for name in ("store", "s3")]
    space.put(
        "FileTrigger", "inbox", {"pipeline": "load", "sources": sources, "poll": QUICK, "existingFiles": "Process"}
    )
    space.await_runs("load", 1)

    sshd.stop()
    assert "Source store" in space.await_status("FileTrigger", "inbox", reason="Unreachable")["message"]
    sshd.put("/in/during.csv", "")
    minio.put("/in/elsewhere.csv", "")
    space.await_runs("load", 2)
    sshd.start()

    space.await_runs("load", 3)
    space.await_ready("FileTrigger", "inbox")
    assert paths(space.runs("load")) == ["/in/before.csv", "/in/during.csv", "/in/elsewhere.csv"]


@pytest.mark.long
def test_a_server_that_goes_quiet_times_out_and_the_next_poll_logs_in_again(space, sshd, minio):
    sshd.put("/in/.keep", "")
    space.connect("store", sshd)
    space.connect("s3", minio)
    space.pipeline("load", suspend=True)
    watch(space, "/in/", poll={"interval": "5s", "backoff": False})
    watch(space, "/in/", name="healthy", connection="s3")
    for name in ("inbox", "healthy"):
        space.await_ready("FileTrigger", name)

    with sshd.frozen():
        sshd.put("/in/slow.csv", "")
        minio.put("/in/prompt.csv", "")
        assert paths(space.await_runs("load", 1)) == ["/in/prompt.csv"]
        space.await_status("FileTrigger", "inbox", reason="ListingTimedOut")

    assert paths(space.await_runs("load", 2)) == ["/in/prompt.csv", "/in/slow.csv"]
    assert space.sensor_pods("store")[0]["status"]["containerStatuses"][0]["restartCount"] == 0


def test_an_unreadable_directory_shows_holds_up_no_sibling_and_fires_only_what_is_new_in_it(space, sshd):
    sshd.put("/in/locked/old.csv", "", LAST_YEAR)
    (sshd.root / "in/locked").chmod(0o700)
    space.connect("store", sshd)
    space.pipeline("load", suspend=True)
    watch(space, "/in/**")
    await_error(space, "/in/locked")

    sshd.put("/in/open/moved-here.csv", "", LAST_YEAR)
    space.await_runs("load", 1)
    sshd.put("/in/locked/new.csv", "")
    (sshd.root / "in/locked").chmod(0o755)

    assert paths(space.await_runs("load", 2)) == ["/in/locked/new.csv", "/in/open/moved-here.csv"]
    assert "error" not in await_source(space, matched=3, passedOver=1)


def test_what_arrives_during_suspend_fires_afterwards_as_one_batch(space, minio):
    space.connect("store", minio)
    space.pipeline("load", 'echo "[$triggerfile]"; cat "$ONSET_EVENT"')
    watch(space, "/in/**", source={"regex": r"day=(?P<day>\d+)"}, runPer="Batch")
    space.await_ready("FileTrigger", "inbox")
    space.edit("FileTrigger", "inbox", suspend=True)
    until(lambda: not space.sensor_pods("store"), "the sensor to go")
    for path in ("/in/day=1/_SUCCESS", "/in/day=2/_SUCCESS", "/in/day=3/_temporary/x", "/in/day=4/", "/in/readme"):
        minio.put(path, "")

    space.edit("FileTrigger", "inbox", suspend=False)

    (run,) = space.await_runs("load", 1, "Succeeded")
    trigger_file, event = space.output_of(name_of(run)).split("\n")
    assert (trigger_file, json.loads(event)) == ("[]", run["spec"]["event"])
    assert [file["groups"] for file in json.loads(event)["files"]] == [{"day": "1"}, {"day": "2"}]


@pytest.mark.long
def test_reschedule_frees_the_pod_between_polls_and_keeps_it_while_a_file_settles(space, minio):
    space.connect("store", minio)
    space.pipeline("load", suspend=True)
    watch(space, "/in/", source={"settle": "4s"}, poll={"interval": "15s", "mode": "Reschedule", "maxInterval": "1h"})
    first = instant(space.await_status("Connection", "store", reason="Resting")["nextPollTime"])
    until(lambda: not space.sensor_pods("store"), "the sensor to go")

    def next_poll():
        text = space.get("Connection", "store")["status"].get("nextPollTime")
        return text and instant(text) > first and instant(text)

    second = until(next_poll, "the next pod to rest")
    assert second - first >= timedelta(seconds=24)  # Twice the interval, less jitter.
    minio.put("/in/a.csv", "")

    (run,) = space.await_runs("load", 1)
    assert instant(run["spec"]["event"]["time"]) >= second + timedelta(seconds=3)
    until(lambda: not space.sensor_pods("store"), "the sensor to go again")


def test_after_its_timeout_a_trigger_stops_checking_until_it_is_woken(space, minio):
    space.connect("store", minio)
    space.pipeline("load", suspend=True)
    watch(space, "/in/", poll=QUICK | {"timeout": "10s"})
    space.await_status("FileTrigger", "inbox", reason="TimedOut")
    until(lambda: not space.sensor_pods("store"), "the sensor to go")
    minio.put("/in/late.csv", "")

    def runs_once_asked():
        # Anew every few seconds, since the pod may take longer to start than this short timeout.
        request = {"onset.dev/poll-requested": str(time.time() // 5)}
        space.patch("FileTrigger", "inbox", {"metadata": {"annotations": request}})
        return space.runs("load")

    assert paths(until(runs_once_asked)) == ["/in/late.csv"]


def test_only_files_between_start_and_end_count(space, minio):
    start, end = now() - timedelta(days=2), now() - timedelta(days=1)
    for name, modified in (
        ("early", start - timedelta(hours=1)),
        ("within", start + timedelta(hours=1)),
        ("late", now()),
    ):
        minio.put(f"/in/{name}", "", modified)
    space.connect("store", minio)
    space.pipeline("load", suspend=True)

    watch(space, "/in/", start=start.isoformat(timespec="seconds"), end=end.isoformat(timespec="seconds"))

    space.await_status("FileTrigger", "inbox", reason="Ended")
    assert paths(space.runs("load")) == ["/in/within"]
    until(lambda: not space.sensor_pods("store"), "the sensor to go")


def test_a_lost_ledger_stops_the_trigger_and_says_how_to_begin_again(space, minio):
    minio.put("/in/before", "")
    space.connect("store", minio)
    space.pipeline("load", suspend=True)
    watch(space, "/in/", existingFiles="Process")
    space.await_runs("load", 1)

    space.delete("Ledger", "inbox.files")

    advice = space.await_status("FileTrigger", "inbox", reason="LedgerLost")["message"]
    assert "onset reset filetrigger/inbox" in advice
    space.onset("reset", "filetrigger/inbox")
    space.await_ready("FileTrigger", "inbox")
    assert sorted(map(phase, space.await_runs("load", 2, "Stopped", "Waiting"))) == ["Stopped", "Waiting"]
    assert paths(space.runs("load")) == ["/in/before"] * 2


@pytest.mark.standalone
def test_neither_a_moved_bucket_nor_a_recreated_trigger_repeats_a_file(space, operator, minio):
    files = {f"/in/{n}": b"rows" for n in range(6)}
    minio.put_many(files)
    space.connect("store", minio)
    space.pipeline("load", suspend=True)
    watch(space, "/in/", existingFiles="Process")
    space.await_runs("load", 6)

    minio.bucket += "-moved"
    minio.client.create_bucket(Bucket=minio.bucket)
    for path, data in (files | {"/in/0": b"more rows", "/in/1": b"ROWS", "/in/new": b""}).items():
        minio.put(path, data)
    space.connect("store", minio)

    await_source(space, matched=7, passedOver=4, waiting=0)
    expected = [*files, "/in/0", "/in/1", "/in/new"]
    assert paths(space.await_runs("load", 9)) == sorted(expected)

    space.delete("FileTrigger", "inbox")
    until(lambda: space.list("Ledger", labelSelector="onset.dev/trigger-deleted"), "the deletion to be noticed")
    assert re.search(r"filetrigger/inbox +9 +0 ", space.onset("status").stdout)
    minio.put("/in/meanwhile", "", LAST_YEAR)
    watch(space, "/in/", existingFiles="Process")
    await_source(space, matched=8, waiting=0)
    # With no pause, as `kubectl replace --force` does it.
    space.delete("FileTrigger", "inbox")
    watch(space, "/in/", existingFiles="Process")
    minio.put("/in/last", "")

    await_source(space, matched=9, waiting=0)
    assert paths(space.await_runs("load", 11, "Waiting")) == sorted([*expected, "/in/meanwhile", "/in/last"])
    assert "DELETED" not in space.onset("status").stdout


def test_a_sensor_that_cannot_run_says_why(space):
    space.put(
        "Connection",
        "store",
        {"volume": {"mountPath": "/data", "source": {"persistentVolumeClaim": {"claimName": "absent"}}}},
    )
    space.pipeline("load")
    watch(space, "/in/")

    assert '"absent" not found' in space.await_status("FileTrigger", "inbox", reason="SensorNotRunning")["message"]
