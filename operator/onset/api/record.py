"""Record: one page of what is kept of Runs that no longer exist. Only the operator writes it.

A page of a Pipeline's record has `runs` and `paths`. A page of compact open failures has `failures`.
"""

from onset.api.scalars import Timestamp
from onset.api.stored import Format, Stored


class RecordedRun(Stored):
    """One line of a page's `runs`. Long values are cut."""

    name: str
    trigger: str | None = None
    """KIND/NAME, as the trigger was called then."""
    phase: str
    reason: str | None = None
    failure: str | None = None
    closed_by: str | None = None
    time: Timestamp
    """The event's time."""
    creation_time: Timestamp
    start_time: Timestamp | None = None
    completion_time: Timestamp
    sizes: list[int | None] | None = None
    """Of its files, whose paths are in the same line of the page's `paths`."""
    sources: list[str] | None = None
    """For each file, the source that found it, as that was called then."""
    stores: list[str | None] | None = None
    """For each file, what stands before the path in its URL."""
    literal_path_indexes: list[int] | None = None
    """The files whose ? or # is part of the name, and starts no query. Only the URL tells, and that isn't kept."""
    upstreams: list[str] | None = None
    call: str | None = None
    """The id of its call."""
    parameters: dict[str, str] | None = None
    outputs: dict[str, str] | None = None


class FailurePage(Stored):
    """Open failures of one trigger in one Pipeline. A page never gains any: it only loses those that close."""

    trigger_kind: str
    trigger: str
    trigger_id: str | None = None
    """Set if the trigger made the Runs by itself, unlike reruns and backfills."""
    pipeline: str
    count: int
    names: str
    """In base64, a digest of each Run's name."""
    items: str
    """In base64, a digest of each file, upstream Run or time that the Runs were for."""
    versions: str | None = None
    """In base64, a digest of each version of a file that no other Run has taken over."""
    runs: str = ""
    """The Runs, one in each line. The operator's cache leaves this out."""


class RecordSpec(Stored):
    """Onset's record of Runs that have been pruned. Don't edit or delete it."""

    format: Format
    runs: str | None = None
    """Lines of JSON, in gzip and base64."""
    paths: str | None = None
    """In the same form, a list of paths for each Run. They are apart so that a search reads nothing else."""
    failures: FailurePage | None = None


def trimmed_record(spec: RecordSpec) -> RecordSpec:
    return spec.but(runs=None, paths=None, failures=spec.failures and spec.failures.but(runs=""))
