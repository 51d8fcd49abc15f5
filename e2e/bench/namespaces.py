"""An installation that is limited to many namespaces, and so needs a watch for each kind in each of them."""

from e2e.bench.tools import Row, limit_row, peak_mebibytes, podless_template, seconds, send_all, start_up_seconds
from e2e.support.kube import Space, path_of
from onset.kube.transport import Request

COUNT = 100


def measure(chart, _runs):
    alone = start_up_seconds(chart.space, chart.leader())
    names = [f"team-{number}" for number in range(COUNT)]
    send_all([Request("POST", path_of("Namespace"), body={"metadata": {"name": name}}) for name in names])
    chart.install(replicas=0)
    chart.install(watchNamespaces=names)
    leader = chart.leader()
    taken = start_up_seconds(chart.space, leader)

    last = Space(chart.cluster, names[-1])
    last.put("Pipeline", "load", {"jobTemplate": podless_template()})
    last.await_status("Run", last.start("load"), phase="Running")
    start_up_seconds(chart.space, leader)  # This fails if it has lost the Lease since.
    work = f"`watchNamespaces` with {COUNT} namespaces: start-up"
    yield Row(work, seconds([taken]), f"all namespaces: {seconds([alone])}", goal="in one term", met=True)
    yield limit_row("The same: peak memory", peak_mebibytes(chart.space.get("Pod", leader)), "MiB", 300)
