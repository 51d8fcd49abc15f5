"""Everything in examples/ runs."""

from datetime import timedelta

import pytest

from e2e.support.examples import apply_example, hurry, printed
from e2e.support.kube import ROOT, condition, instant, name_of, now, setting, until
from tests.servers import Nginx


def test_the_schedules(open_space):
    files = sorted((ROOT / "examples/schedules").iterdir())
    apply_example(open_space, *files)

    for schedule in open_space.list("Schedule"):
        assert len(open_space.await_ready("Schedule", name_of(schedule))["nextTimes"]) == 3
    assert printed(open_space, "sync")[0].startswith("Syncing at ")


def test_the_file_triggers(open_space, minio, sshd):
    space = open_space
    sshd.put("/outbox/.keep", "")
    with Nginx(setting("HOST"), login=False) as nginx:
        nginx.put("/daily/rates.xml", "<usd>1.1</usd>")
        files = [f"files/{name}.yaml" for name in ("sftp-drop", "spark-export", "rates-page")]
        apply_example(space, *files, servers={"partner": sshd, "lake": minio, "bank": nginx})
        for trigger in ("partner-orders", "spark-export", "rates-page"):
            hurry(space, trigger)

        sshd.put("/outbox/orders_20270301.csv", "1,9.90")
        for name in ("_temporary/0/_SUCCESS", "part-0000.parquet", "part-0001.parquet", "_SUCCESS"):
            minio.put(f"/exports/2027-03-01/{name}", "")

        assert printed(space, "import-orders") == ["Orders of 20270301:\n1,9.90"]
        assert printed(space, "load-export") == ["Loading the parts in /exports/2027-03-01\n"]
        assert printed(space, "update-rates") == ["<usd>1.1</usd>"]


def test_the_shared_folder(open_space):
    space = open_space
    # Any folder that every node has will do for the share.
    volume = {
        "capacity": {"storage": "1Gi"},
        "accessModes": ["ReadWriteMany"],
        "hostPath": {"path": f"/var/tmp/onset-{space.name}", "type": "DirectoryOrCreate"},
    }
    space.cluster.request("POST", "/api/v1/persistentvolumes", {"metadata": {"name": space.name}, "spec": volume})
    claim = {
        "accessModes": ["ReadWriteMany"],
        "storageClassName": "",
        "volumeName": space.name,
        "resources": {"requests": {"storage": "1Gi"}},
    }
    space.put("PersistentVolumeClaim", "share", claim)
    mounted = {
        "pod": {"securityContext": {}, "volumes": [{"name": "share", "persistentVolumeClaim": {"claimName": "share"}}]},
        "container": {"volumeMounts": [{"name": "share", "mountPath": "/share"}]},
    }
    space.pipeline(
        "save", "mkdir -p /share/inbox/q1; cd /share/inbox/q1; echo 123 >plan.xlsx; touch '~$plan.xlsx'", **mounted
    )
    space.pipeline("clean", "rm -r /share/inbox", **mounted)
    try:
        space.await_end(space.start("save"))
        apply_example(space, "files/shared-folder.yaml")
        hurry(space, "shared-folder")

        assert printed(space, "convert") == ["4 /share/inbox/q1/plan.xlsx\n"]
        space.await_end(space.start("clean"))
    finally:
        space.cluster.request("DELETE", f"/api/v1/persistentvolumes/{space.name}")


@pytest.mark.long
def test_finance(open_space, minio, sshd):
    space = open_space
    sshd.put("/finance/fx_rates/.keep", "")
    apply_example(space, *sorted((ROOT / "examples/finance").iterdir()), servers={"lake": minio, "bank": sshd})
    hurry(space, "daily-files")
    space.pipeline("each", suspend=True)
    either = space.get("FileTrigger", "daily-files")["spec"]
    space.put("FileTrigger", "either", {"pipeline": "each", "sources": either["sources"], "poll": either["poll"]})

    minio.put("/finance/transactions/2027-03-01-a.csv", "monday a\n")
    minio.put("/finance/transactions/2027-03-01-b.csv", "monday b\n")
    sshd.put("/finance/fx_rates/2027-03-02.csv", "tuesday rates\n")
    joins = space.await_status("FileTrigger", "daily-files", waiting=3)["joins"]
    assert {each["key"]["day"]: each["awaited"] for each in joins} == {
        "2027-03-01": ["rates"],
        "2027-03-02": ["transactions"],
    }
    assert not space.runs("load")

    minio.put("/finance/transactions/2027-03-02-a.csv", "tuesday a\n")
    space.await_runs("load", 1)
    sshd.put("/finance/fx_rates/2027-03-01.csv", "monday rates\n")
    assert sorted(printed(space, "load", 2)) == [
        "Loading 2027-03-01\nmonday rates\nmonday a\nmonday b\n",
        "Loading 2027-03-02\ntuesday rates\ntuesday a\n",
    ]
    assert sorted(printed(space, "report", 2)) == [
        f"Report for 2027-03-0{n} from /warehouse/2027-03-0{n}\n" for n in (1, 2)
    ]

    space.start("report", "no-day")
    space.put("Run", "called-off", {"pipeline": "load", "stop": True})
    assert sorted(line.partition(":")[0] for line in printed(space, "notify", 2)) == [
        "load ended as Stopped",
        "report ended as Failed",
    ]

    minio.put("/finance/transactions/2027-03-03-a.csv", "wednesday a\n")
    succeeded = instant(space.await_status("FileTrigger", "daily-files", waiting=1)["lastSuccessTime"])
    deadline = max(now(), succeeded) + timedelta(seconds=8)
    space.edit("FileTrigger", "daily-files", overdue={"cron": f"{deadline:%S %M %H} * * ?", "within": "5s"})
    (alert,) = printed(space, "page-on-call")
    assert alert.startswith("Missing: rates\n")
    assert "'rates' (day=2027-03-03)" in alert
    assert until(lambda: condition(space.get("FileTrigger", "daily-files"), "Overdue"))["status"] == "True"
    space.await_event("daily-files", "Overdue")

    each = space.await_runs("each", 6)
    assert sorted(run["spec"]["event"]["files"][0]["source"] for run in each) == ["rates"] * 2 + ["transactions"] * 4
    assert len(space.runs("load")) == 3
