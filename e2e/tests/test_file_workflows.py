"""The examples with markers, batches and archiving, and afterSuccess on each kind of store."""

import os
import time
from datetime import timedelta

import pytest

from e2e.support.examples import apply_example, hurry, printed
from e2e.support.kube import condition, name_of, now, setting, until
from e2e.tests.test_files import SHOW_FILE, watch
from tests.servers import OpenSsh
from tests.servers.ssh import ACCOUNT_ID

HOME = "/home/feed"


def await_moved(space, run):
    def progress():
        (status,) = space.get("Run", name_of(run))["status"]["afterSuccess"].values()
        return status["state"] != "Pending" and status

    assert until(progress, "afterSuccess to end") == {"state": "Done"}


def check_soon(space, **exclude):
    """Moves the example's deadline to a few seconds from now, and waits until it has been checked."""
    deadline = (now() + timedelta(seconds=8)).replace(microsecond=0)
    overdue = {"cron": f"{deadline:%S %M %H} * * ?", "exclude": {"holidays": [], "dates": [], **exclude}}
    space.edit("FileTrigger", "bank-delivery", timeZone="UTC", overdue=overdue)
    until(lambda: now() > deadline + timedelta(seconds=5))
    return deadline


@pytest.mark.long
def test_the_bank_delivery(open_space):
    space = open_space
    with OpenSsh(setting("HOST"), home=HOME) as bank:
        home = bank.root / HOME[1:]

        def send(name, text=""):
            bank.put(f"{HOME}/outbound/{name}", text)

        def files(folder):
            return sorted(str(file.relative_to(home / folder)) for file in (home / folder).rglob("*") if file.is_file())

        send("next_20200103.csv", "3,1\n")
        for folder in (home, home / "outbound"):
            os.chown(folder, ACCOUNT_ID, ACCOUNT_ID)
        apply_example(space, "files/bank-delivery.yaml", servers={"bank-sftp": bank})
        hurry(space, "bank-delivery")

        send("giro_20200102.csv", "1,9.90\n")
        send("savings_20200102.csv", "2,oops\n")
        send("all_20200102.done")
        (failure,) = space.await_runs("load-statements", 1, "Failed")
        assert space.output_of(name_of(failure)) == "savings_20200102.csv:2,oops\nBad rows\n"
        space.await_status("Pipeline", "load-statements", openFailures=1)
        assert len(files("outbound")) == 4

        send("savings_20200102.csv", "2,-0.50\n")
        send("all_20200102.done", "again")
        assert printed(space, "load-statements") == ["Loading 20200102:\n1,9.90\n2,-0.50\n"]
        (success,) = space.await_runs("load-statements", 1, "Succeeded")
        space.await_status("Run", name_of(failure), failure="Superseded")
        await_moved(space, success)
        assert files("outbound") == ["next_20200103.csv"]
        assert files("archive") == [
            f"20200102/{name}" for name in ("all_20200102.done", "giro_20200102.csv", "savings_20200102.csv")
        ]

        holidays = [f"{now() + timedelta(days=days):%F}" for days in (0, 1)]
        check_soon(space, dates=holidays)
        assert not space.runs("chase-the-bank") and not condition(space.get("FileTrigger", "bank-delivery"), "Overdue")
        deadline = check_soon(space)
        assert printed(space, "chase-the-bank") == [f"The statements of {deadline:%Y%m%d} have not been loaded\n"]
        assert len(space.runs("load-statements")) == 2


def test_the_customer_uploads(open_space, minio):
    space = open_space
    apply_example(space, "files/customer-uploads.yaml", servers={"uploads": minio})
    space.edit("FileTrigger", "customer-uploads", batch={"quiet": "10s"})
    hurry(space, "customer-uploads")

    for number in (1, 2, 3):
        for customer in ("ann", "bo b"):
            minio.put(f"/incoming/{customer}/{number}", f"{customer} {number}\n")
        time.sleep(2)
    space.await_runs("import-uploads", 2)
    space.edit("FileTrigger", "customer-uploads", batch={"quiet": "10m"})
    minio.put("/incoming/ann/4", "ann 4\n")
    space.await_status("FileTrigger", "customer-uploads", openBatches=1)
    assert "The batch for customer=ann has 1 file" in space.onset("why", "customer-uploads").stdout
    space.onset("release", "customer-uploads", "--key", "customer=ann")

    assert sorted(printed(space, "import-uploads", 3)) == [
        "Importing for ann:\nann 1\nann 2\nann 3\n",
        "Importing for ann:\nann 4\n",
        "Importing for bo b:\nbo b 1\nbo b 2\nbo b 3\n",
    ]


def test_a_marker_that_was_there_before_is_run_on_request_and_its_set_moves_in_a_bucket(space, minio):
    names = ["it's $(HOME) [*].csv", "_SUCCESS"]
    for name in names:
        minio.put(f"/in/a..b/{name}", "new", time.time() - 86400)
    minio.put(f"/done/a..b/{names[0]}", "taken")
    space.connect("store", minio)
    space.pipeline("load", 'echo "$triggerfile"')
    action = {"moveTo": "/done/$(job)/"}
    watch(space, "/in/*/_SUCCESS", source={"regex": "/in/(?P<job>.*)/", "covers": ["*.csv"], "afterSuccess": action})
    space.await_ready("FileTrigger", "inbox")

    space.onset("run", "--trigger", "inbox", "--file", "/in/a..b/_SUCCESS", "--wait")

    (run,) = space.runs("load")
    assert space.output_of(name_of(run)) == f"s3://{minio.bucket}/in/a..b/_SUCCESS\n"
    await_moved(space, run)
    keys = [each["Key"] for each in minio.client.list_objects_v2(Bucket=minio.bucket)["Contents"]]
    assert keys == [f"done/a..b/{name}" for name in ("_SUCCESS", "it's $(HOME) [*]-1.csv", names[0])]


def test_only_the_job_that_deletes_from_a_volume_can_write_and_its_failure_shows(open_space):
    space = open_space
    shared = {"hostPath": {"path": f"/var/tmp/onset-{space.name}", "type": "DirectoryOrCreate"}}
    as_root = {
        "pod": {"securityContext": {}, "volumes": [{"name": "data", **shared}]},
        "container": {"volumeMounts": [{"name": "data", "mountPath": "/data"}]},
    }
    space.pipeline("write", "mkdir /data/in; echo hello >/data/in/a.csv", **as_root)
    space.pipeline("allow", "chmod 777 /data/in", **as_root)
    space.pipeline("clean", "rmdir /data/in", **as_root)
    space.put("Connection", "store", {"volume": {"mountPath": "/mnt/inbox", "source": shared}})
    space.pipeline("load", SHOW_FILE)
    watch(space, "/in/*.csv", source={"settle": "2s", "download": True, "afterSuccess": {"delete": True}})
    space.start("write")

    (run,) = space.await_runs("load", 1, "Succeeded")
    until(lambda: condition(space.get("FileTrigger", "inbox"))["reason"] == "AfterSuccessFailed", "the failure to show")
    assert "Permission denied" in space.onset("why", "inbox").stdout
    for pod in (*space.sensor_pods("store"), *space.pods(name_of(run))):
        containers = (*pod["spec"].get("initContainers", ()), *pod["spec"]["containers"])
        mounts = [mount for each in containers for mount in each["volumeMounts"] if mount["mountPath"] == "/mnt/inbox"]
        assert [mount.get("readOnly") for mount in mounts] == [True]
    space.await_end(space.start("allow"))

    await_moved(space, run)
    space.await_ready("FileTrigger", "inbox")
    assert space.await_end(space.start("clean"))["phase"] == "Succeeded"
