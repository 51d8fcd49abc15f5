"""The three writes that start a Run, sent without the operator. They are the limit for a backlog."""

import time

from e2e.bench.tools import Watcher, await_quiet, create_all, new_space, podless_template, send_all
from e2e.support.kube import name_of, now
from onset.api import kinds, labels
from onset.api.run import Event, EventFile, TriggerRef
from onset.kube.transport import Request
from onset.rules.manifests.job import Inputs, job_for
from onset.rules.manifests.pods import Image
from onset.rules.manifests.run import run_manifest
from onset.rules.runs import outcome


def seconds_for_each(chart, bare_jobs):
    """By write, the time for one of many. A watch follows the Runs and the Jobs, as the operator's would."""
    count, times = len(bare_jobs), {}
    with chart.stopped():
        space = new_space(chart.cluster)
        pipeline = kinds.PIPELINE.read(space.put("Pipeline", "load", {"jobTemplate": podless_template()}))
        with Watcher(space, "Run"), Watcher(space, "Job"):

            def timed(name, began):
                times[name] = (time.time() - began) / count
                await_quiet(space.cluster)

            timed("bare", create_all(space, bare_jobs))
            notes = {labels.TRIGGER_UID: pipeline.uid}
            timed(
                "Run", create_all(space, [run_manifest(pipeline, f"r{n}", {}, _event(n), notes) for n in range(count)])
            )
            runs = list(map(kinds.RUN.read, space.list("Run")))
            timed(
                "Job",
                create_all(space, [job_for(run, pipeline, Inputs({}, run.spec.event), Image("")) for run in runs]),
            )
            jobs = {name_of(job): kinds.JOB.read(job) for job in space.list("Job", labelSelector=labels.ROLE)}
            timed("status", send_all([_status_write(run, jobs[run.name]) for run in runs]))
    return times


def _event(number):
    path, noticed = f"/in/{number}.csv", now().replace(microsecond=0)
    file = EventFile(
        source="in",
        path=path,
        url=f"file:///data{path}",
        local_path=f"/data{path}",
        size=0,
        modified=noticed,
        version="1",
    )
    return Event(trigger=TriggerRef(kind="FileTrigger", name="inbox"), time=noticed, files=[file])


def _status_write(run, job):
    status = outcome.progress(run, outcome.Observation(job), now()).status
    body = kinds.RUN.manifest({"name": run.name, "resourceVersion": str(run.version)}, status=status.to_json())
    return Request("PUT", f"{kinds.RUN.path(run.namespace, run.name)}/status", body=body)
