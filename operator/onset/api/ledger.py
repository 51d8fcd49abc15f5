"""Ledger: what Onset must remember. Only Onset writes it, and only by compare-and-swap.

A trigger's Ledger has `trigger`, a Connection's has `sensor`, and a page of seen files has `records`.
These objects outlive releases: a change here needs a new FORMAT and a migration, unless it only adds optional fields.
"""

from typing import Literal

from onset.api.base import Model
from onset.api.filetrigger import Change, Compare, Poll
from onset.api.run import EventUpstream
from onset.api.scalars import Duration, Timestamp

FORMAT: Literal[1] = 1


class FoundFile(Model):
    connection: str
    path: str
    size: int
    modified: Timestamp | None = None
    version: str
    revision: int
    """The source's revision that reported it. Files of one poll share it."""


class EndedRun(Model):
    uid: str
    summary: EventUpstream
    values: dict[str, str] = {}
    """By `from` expression: just what the trigger maps or joins on."""
    outputs_error: str | None = None
    trigger: str | None = None
    """What started the Run, as KIND/NAME. It tells where the work has gone if its Pipeline is renamed."""


class Arrival(Model):
    source: str
    """A FileTrigger's source, or an upstream Pipeline."""
    noticed: Timestamp
    file: FoundFile | None = None
    upstream: EndedRun | None = None
    reused: bool | None = None
    """A Run has had it, and it keeps counting."""
    gone: bool | None = None
    """The file has been deleted since."""
    sequence: int | None = None
    """The Ledger's `sequence` in the write that added it."""


class Dispatch(Model):
    """Arrivals that are bound to Runs of certain names, which may or may not exist yet."""

    runs: list[str]
    sizes: list[int]
    """How many of the arrivals each of the Runs takes, in order."""
    arrivals: list[Arrival]


class Scope(Model):
    """Which files a source sees."""

    connection: str
    path: str
    regex: str | None = None
    ignore: list[str] | None = None
    literal: bool = False
    compare: Compare = Compare.AUTO


class SourceConfig(Model):
    scope: Scope
    epoch: int
    """The orders' epoch in which the source got this scope."""
    changes: list[Change]
    settle: Duration


class SensorConfig(Model):
    """What the operator asks of the sensors."""

    watches: dict[str, SourceConfig]
    epoch: int
    """Counts the edits that changed what some source sees."""
    poll: Poll
    active: bool
    existing_before: Timestamp | None = None
    """A scope's first listing passes over files dated before this."""
    end: Timestamp | None = None
    quota_files: int
    quota_bytes: int
    generation: int
    poll_request: str | None = None
    awake_since: Timestamp
    """The last edit or poll request, from which the backoff and poll.timeout count."""
    join_key: list[str] | None = None
    """Set under match: All, to the names in join.key."""


class PageRef(Model):
    name: str
    records: int


class SourceError(Model):
    reason: str
    message: str
    fatal: bool = True
    """False when the rest of the listing went on."""


class SettlingKey(Model):
    key: dict[str, str]
    """The values of join.key, cut short. Empty stands for every key."""
    since: Timestamp
    """When the oldest of its settling files was first seen."""


class Report(Model):
    matched: int | None = None
    settling: int = 0
    settling_keys: list[SettlingKey] | None = None
    """Under match: All, the sets that the settling files belong to."""
    held_back: int = 0
    passed_over: int = 0
    fault: SourceError | None = None


class SourceState(Model):
    """What one source has seen. The operator makes it, and from then on only sensors change it."""

    rank: int
    """Sources that were added together share it, and later ones have a higher."""
    revision: int = 0
    listed: SourceConfig | None = None
    """What the last listing was for."""
    unlisted: list[str] = []
    """Directories that could not be read in that scope's first listing, and have not been since."""
    unreadable: list[str] | None = None
    """Digests of the directories that the last listing could not read, and that may hold seen files."""
    newly_unreadable: bool | None = None
    """One of them became unreadable in the last listing, so the files that it missed may only be hidden."""
    pages: list[PageRef] = []
    recent: str = ""
    """Records newer than the pages', in base64."""
    closed_at: Timestamp | None = None
    """The trigger's `end`, once a listing after it has taken in everything."""
    changed_at: Timestamp | None = None
    report: Report = Report()
    sequence: int | None = None
    """The Ledger's `sequence` when the last recorded listing began."""


class Span(Model):
    first: Timestamp
    last: Timestamp


class TriggerLedger(Model):
    id: str
    born: Timestamp
    """When the trigger was first created. A restore from a backup doesn't move this."""
    since: Timestamp
    """When the operator first saw the trigger."""
    waiting: list[Arrival] = []
    outbox: list[Dispatch] = []
    skipped: int = 0
    last_skip: str | None = None
    counted: list[str] = []
    """The trigger's Skipped Runs that are in `skipped` already and still exist, by the end of their names."""
    last_run: str | None = None
    last_run_time: Timestamp | None = None
    orders: SensorConfig | None = None
    memories: dict[str, SourceState] = {}
    """By source, including some that the trigger no longer has, so that no edit makes a seen file fire again."""
    suspended_since: Timestamp | None = None
    """Of a PipelineTrigger. A Run that ended before that is still owed."""
    noted: dict[str, str] = {}
    """The upstream Runs taken in: their names by UID."""
    upstreams: dict[str, Span] | None = None
    """By PIPELINE/OUTCOME, from when the spec named it to when the operator saw that."""
    sequence: int | None = None
    """Under match: All, counts the writes that added files. It orders arrivals and listings without a clock."""
    relist: dict[str, int] | None = None
    """By source, asks for a listing that begins at this `sequence` or later.

    It is outside `orders`, because a change of orders discards the listings that are under way.
    """


class Lockout(Model):
    rejections: int
    retry_at: Timestamp
    message: str
    credentials: str
    """A short, slow, salted digest of the Secret and the Connection, by which a change is noticed."""
    poll_requests: list[str] = []


class Rest(Model):
    """The sensor's word that it has nothing to do for a while."""

    orders: str
    """A digest of the orders that this holds for."""
    until: Timestamp
    due: dict[str, Timestamp] = {}
    """Each source's next poll, for the pod that comes next."""


class SensorLedger(Model):
    lockout: Lockout | None = None
    rest: Rest | None = None


class LedgerSpec(Model):
    """Onset's memory for a trigger or a Connection. Don't edit or delete it."""

    format: Literal[1]
    trigger: TriggerLedger | None = None
    sensor: SensorLedger | None = None
    records: str | None = None
