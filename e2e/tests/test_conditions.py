"""The examples with waitFor, a Pool and a concurrency key, and upstreams that are CronJobs or in other namespaces."""

import time
from datetime import timedelta

from e2e.support.examples import apply_example, hurry, printed
from e2e.support.kube import condition, instant, job_template, name_of, now, paths, until
from e2e.tests.test_chains import follow, held, on_stop, stopped

FOLLOWERS = "onset.dev/followers"


def fire(space, schedule):
    """Moves a daily Schedule to a few seconds from now, and further if the edit came too late. Returns its Run."""
    for seconds in (3, 10, 30):
        due = (now() + timedelta(seconds=seconds)).replace(microsecond=0)
        space.edit("Schedule", schedule, daily={"at": f"{due:%T}"}, suspend=False)
        status = space.await_ready("Schedule", schedule)
        if f"{due:%FT%TZ}" in (status["nextTimes"][0], status.get("lastScheduleTime")):
            break

    def made():
        return [run for run in space.runs_of(schedule) if instant(run["spec"]["event"]["time"]) == due]

    return until(made, f"{schedule} to fire")[0]


def suspend_schedules(space):
    """Or a scenario would get an extra Run if it ran at the example's time of day."""
    for schedule in space.list("Schedule"):
        space.edit("Schedule", name_of(schedule), suspend=True)


def make_due(space, cron_job):
    """Has Kubernetes catch up on a time an hour ago, which saves waiting for the next minute. Returns that time."""
    due = (now() - timedelta(hours=1)).replace(second=0, microsecond=0)
    space.edit("CronJob", cron_job, schedule=f"{due.minute} {due.hour} * * *", timeZone="Etc/UTC", suspend=False)
    space.patch("CronJob", f"{cron_job}/status", {"status": {"lastScheduleTime": f"{due - timedelta(days=1):%FT%TZ}"}})
    return due


def overlaps(changes, count):
    """For each of `count` Jobs in order of creation, its name and those of the Jobs that hadn't ended by then."""
    until(lambda: sum(type == "ADDED" for type, _ in changes) == count, f"the watch to show {count} Jobs")
    active, found = set(), {}
    for type, job in list(changes):
        if type == "ADDED":
            found[name_of(job)] = set(active)
            active.add(name_of(job))
        if condition(job, "Complete"):
            active.discard(name_of(job))
    return found


def test_the_daily_report(new_space):
    finance, sales = new_space(labels={}), new_space(labels={})
    apply_example(sales, "conditions/sales-export.yaml", namespaces={"finance": finance})
    sales.edit("CronJob", "export", suspend=True)
    apply_example(finance, "conditions/daily-report.yaml", namespaces={"sales": sales})
    suspend_schedules(finance)
    export = f"CronJob export in namespace {sales.name}"

    def await_missing(*upstreams):
        def status():
            found = finance.get("Run", name_of(report)).get("status", {})
            return found.get("waitFor", {}).get("missing") == list(upstreams) and found

        return until(status, f"the report to wait for {upstreams}")

    report = fire(finance, "daily-report")
    today = instant(report["spec"]["event"]["time"])
    yesterday = today - timedelta(days=1)
    finance.await_end(finance.start("load", day=f"{yesterday:%F}"))
    status = await_missing("load", f"{sales.name}/CronJob/export")
    assert (status["phase"], status["reason"]) == ("Waiting", "AwaitingUpstream")
    assert f"Pipeline load with day={today:%F}" in status["message"] and export in status["message"]

    finance.start("load", day=f"{today:%F}")
    await_missing(f"{sales.name}/CronJob/export")
    assert export in finance.onset("why", name_of(report)).stdout
    assert not finance.get("Job", name_of(report))
    make_due(sales, "export")
    assert printed(finance, "report") == [f"Report for {today:%F}\n"]

    # Yesterday has its load, but today's export must not stand in for the one that never came.
    waits = finance.get("Schedule", "daily-report")["spec"]["waitFor"]
    finance.edit("Schedule", "daily-report", waitFor=waits | {"timeout": "3s"})
    finance.await_ready("Schedule", "daily-report")
    finance.onset("run", "--trigger", "daily-report", "--time", yesterday.isoformat())
    (failure,) = finance.await_runs("report", 1, "Failed")
    status = finance.await_status("Run", name_of(failure), reason="WaitTimeout", failure="Open")
    assert f"no success of {export}" in status["message"] and "Pipeline load" not in status["message"]
    assert not finance.get("Job", name_of(failure))


def test_the_shared_database(open_space):
    space = open_space
    apply_example(space, "conditions/shared-database.yaml")
    suspend_schedules(space)
    began = (now() - timedelta(minutes=1)).replace(microsecond=0)
    window = {"cron": f"{began:%S %M %H} * * ?", "duration": "3h"}
    space.edit("Pool", "warehouse", timeZone="UTC", closed=[window])
    space.await_status("Pool", "warehouse", reason="Closed", pipelines=3)

    with space.recording("Job") as changes:
        space.onset("backfill", "nightly-orders", "--from", "2026-01-01", "--to", "2026-01-02")
        backfill = list(map(name_of, space.runs("orders")))
        today = name_of(fire(space, "nightly-orders"))
        live = {today, *(space.start(pipeline, day="today") for pipeline in ("customers", "invoices"))}
        opens = space.await_status("Pool", "warehouse", waiting=5)["closedUntil"]
        for run in (*backfill, *live):
            assert opens in space.await_status("Run", run, reason="PoolClosed")["message"]
        assert space.table("Pool")["warehouse"].items() >= {"Active": 0, "Max": 2, "Waiting": 5}.items()
        assert not space.list("Job")

        seconds = (now() - began).seconds + 3
        space.edit("Pool", "warehouse", closed=[window | {"duration": f"{seconds}s"}])
        assert printed(space, "orders", 3)[0] == "Loading the orders of 2026-01-01\n"
        assert {space.await_end(run)["phase"] for run in live} == {"Succeeded"}
        beside = overlaps(changes, 5)

    assert max(map(len, beside.values())) == 1
    assert set(list(beside)[:2]) < live
    assert [job for job in beside if job in (today, *backfill)] == [today, *backfill]
    first = min(instant(job["metadata"]["creationTimestamp"]) for job in space.list("Job"))
    assert first >= began + timedelta(seconds=seconds)
    space.await_status("Pool", "warehouse", reason="Open", active=0, waiting=0)


def test_the_ordered_uploads(open_space, minio):
    space = open_space
    apply_example(space, "conditions/ordered-uploads.yaml", servers={"uploads": minio})
    hurry(space, "ordered-uploads")
    # So that the Runs pile up however slow the cluster is.
    space.edit("Pipeline", "load-upload", suspend=True)
    space.await_status("Pipeline", "load-upload", reason="Suspended")

    uploads = ["ann/opening", "ann/changes", "ann/closing", "bob/opening", "bob/closing"]
    for upload in uploads:
        minio.put(f"/incoming/{upload}", upload)
        time.sleep(1)  # Dates are whole seconds.
    runs = space.await_runs("load-upload", 5, "Waiting")
    upload_of = {name_of(run): paths([run])[0].removeprefix("/incoming/") for run in runs}
    with space.recording("Job") as changes:
        space.edit("Pipeline", "load-upload", suspend=False)
        assert sorted(printed(space, "load-upload", 5)) == sorted(f"Loading for {up[:3]}:\n{up}" for up in uploads)
        beside = {upload_of[job]: {upload_of[each] for each in jobs} for job, jobs in overlaps(changes, 5).items()}

    assert sorted(beside, key=lambda upload: upload[:3]) == uploads
    assert not [upload for upload, others in beside.items() if any(other[:3] == upload[:3] for other in others)]
    assert set(list(beside)[:2]) == {"ann/opening", "bob/opening"} and any(beside.values())


def test_a_cron_job_that_keeps_no_jobs_fires_with_its_own_time_and_is_never_written_to(space):
    template = job_template("true", pod={"restartPolicy": "Never"})
    keeps_none = {"schedule": "@daily", "suspend": True, "successfulJobsHistoryLimit": 0, "jobTemplate": template}
    space.put("CronJob", "export", keeps_none)
    held(space, "report")
    follow(space, "after", "report", {"cronJob": "export"})
    space.await_ready("PipelineTrigger", "after")

    with space.recording("Job") as changes:
        due = make_due(space, "export")
        until(lambda: changes and changes[-1][0] == "DELETED", "the CronJob to delete its Job")
    (run,) = space.await_runs("report", 1)

    event, (_, job) = run["spec"]["event"], changes[-1]
    (upstream,) = event["upstreams"]
    assert (upstream["cronJob"], upstream["run"], upstream["outcome"]) == ("export", name_of(job), "Succeeded")
    assert instant(event["time"]) == due
    written = [space.get("CronJob", "export"), *(job for _, job in changes)]
    writers = {entry["manager"] for each in written for entry in each["metadata"]["managedFields"]}
    assert writers == {"e2e", "python-requests", "kube-controller-manager"}


def test_a_pipeline_in_another_namespace_is_followed_only_while_it_agrees(new_space):
    finance, sales = new_space(), new_space()
    held(finance, "report", parameters=[{"name": "day"}])
    day = [{"name": "day", "from": "upstream.parameters.day"}]
    follow(finance, "after", "report", on_stop("load") | {"namespace": sales.name}, parameters=day)
    absent = finance.await_status("PipelineTrigger", "after", reason="UpstreamNotFound")["message"]
    seen = now()
    # A Run that ends in the second in which the operator first saw the trigger is kept for it.
    until(lambda: now() > seen + timedelta(seconds=1))

    def admit(followers):
        sales.patch("Pipeline", "load", {"metadata": {"annotations": {FOLLOWERS: followers}}})

    def end_a_run(day):
        stopped(sales, "load", f"private-{day}", day=day)
        sales.await_status("Run", f"private-{day}", announced=True)

    held(sales, "load", parameters=[{"name": "day"}])
    admit("others")
    end_a_run("before")
    assert condition(finance.get("PipelineTrigger", "after"))["message"] == absent

    admit(f"others, {finance.name}")
    finance.await_ready("PipelineTrigger", "after")
    end_a_run("during")
    finance.await_runs("report", 1)

    admit(None)
    assert finance.await_status("PipelineTrigger", "after", reason="UpstreamNotFound")["message"] == absent
    end_a_run("after")

    (run,) = finance.runs("report")
    assert run["spec"]["parameters"] == {"day": "during"}
    assert "private" not in str([run, finance.get("PipelineTrigger", "after"), finance.stored()])
