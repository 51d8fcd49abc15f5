import argparse
import os
import platform
import time

from rich.console import Console
from rich.table import Table

from e2e.bench import backlog, burst, idle, latency, polls
from e2e.chart import Chart
from e2e.kube import ROOT, Cluster, setting

BENCHMARKS = {
    "burst": burst.measure,
    "latency": latency.measure,
    "idle": idle.measure,
    "s3": polls.s3,
    "volume": polls.volume,
    "sftp": polls.sftp,
    "triggers": polls.triggers,
    "backlog": backlog.measure,
}
COLUMNS = ("Work", "Onset", "Baseline", "Ratio", "Goal", "Met")


def main():
    parser = argparse.ArgumentParser(prog="python -m e2e.bench")
    parser.add_argument("only", nargs="*", help=f"some of: {' '.join(BENCHMARKS)}")
    parser.add_argument("--runs", type=int, default=3, help="how many to take the median of")
    options = parser.parse_args()
    if unknown := set(options.only) - set(BENCHMARKS):
        parser.error(f"no such benchmark: {' '.join(unknown)}")
    setting("LOCAL")  # They restart the controller manager and read the pods' processes.
    console, chart, rows = Console(highlight=False), Chart(Cluster()), []
    chart.ensure_installed()
    for name in options.only or BENCHMARKS:
        console.print(f"{time.strftime('%T')} {name}", style="bold")
        for row in BENCHMARKS[name](chart, options.runs):
            rows.append((row.work, row.measured, row.baseline, row.result, row.reach, "yes" if row.met else "no"))
            console.print("  " + " | ".join(filter(None, rows[-1])), soft_wrap=True)

    table = Table(*COLUMNS, caption=f"Medians of {options.runs} runs, on {os.cpu_count()} {platform.machine()} cores")
    for row in rows:
        table.add_row(*row)
    console.print(table)
    lines = [f"| {' | '.join(row)} |\n" for row in (COLUMNS, ["---"] * len(COLUMNS), *rows)]
    (ROOT / "dist/bench.md").write_text("".join(lines))


if __name__ == "__main__":
    main()
