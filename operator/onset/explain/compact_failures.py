"""Reading the open failures that have left their Run objects."""

from collections.abc import Callable, Iterable

from onset.api import kinds
from onset.api.kinds import Record, Run
from onset.explain.snapshot import Snapshot
from onset.rules.runs import compact


def with_compact_failures(seen: Snapshot, pages: Iterable[Record], warn: Callable[[str], None]) -> Snapshot:
    """Adds each once, and none that still has its Run. Those that a user has asked to dismiss are marked so."""
    requests = compact.requests_on(*seen.triggers, *seen.of(kinds.PIPELINE).values())
    stored: list[Run] = []
    for page in filter(compact.is_page, pages):
        try:
            stored += list(compact.runs_in(page, requests))
        except ValueError:
            warn(f"Record {page.name} can't be read, so some open failures are missing")
    runs = seen.of(kinds.RUN)
    moved = [copy for copy in compact.without_copies(stored) if not compact.stays_a_run(copy, runs.get(copy.name))]
    leaving = {run for copy in moved if (run := runs.get(copy.name)) and compact.is_same_run(copy, run)}
    return Snapshot((each for each in seen if each not in leaving), compact_runs=moved, page_members=stored)
