"""Reading the open failures that have left their Run objects."""

from collections.abc import Iterable, Mapping

from onset.api import kinds
from onset.api.kinds import Record, Run
from onset.explain.errors import CommandError
from onset.explain.snapshot import Snapshot
from onset.rules.runs import compact


def compact_runs(pages: Iterable[Record], seen: Snapshot) -> list[Run]:
    """Each once, and none that still has its Run. Those that a user has asked to dismiss are marked as dismissed."""
    requests = compact.requests_on(*seen.triggers, *seen.of(kinds.PIPELINE).values())
    found: list[Run] = []
    for page in filter(compact.is_page, pages):
        try:
            found += compact.runs_in(page, requests)
        except ValueError as error:
            raise CommandError(f"Record {page.name} has open failures, and can't be read: {error}") from error
    return [run for run in compact.without_copies(found) if not _has_its_run(run, seen.of(kinds.RUN))]


def _has_its_run(copy: Run, runs: Mapping[str, Run]) -> bool:
    return copy.name in runs and compact.is_same_run(copy, runs[copy.name])
