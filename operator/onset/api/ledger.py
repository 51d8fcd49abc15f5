"""Ledger: what the operator must remember for a trigger. Only the operator writes it, and only by compare-and-swap.

The Ledger of any trigger but a Schedule has `trigger`. A page of waiting arrivals has `arrivals`. A Schedule's
memory is its status, so its Ledger has only a copy: `checkpoint` for a restore, or `schedule` after its deletion. An
index for `waitFor` has `successes`.
"""

from typing import Any

from pydantic import AwareDatetime, model_validator

from onset.api import format_1
from onset.api.base import Json
from onset.api.inbox import Call, ReceiverConfig
from onset.api.report import CoveredFiles, SensorState, SourceState
from onset.api.requests import SetRequest
from onset.api.scalars import Timestamp
from onset.api.sensor_config import SensorConfig
from onset.api.stored import Format, Stored


class FoundFile(Stored):
    connection: str
    path: str
    size: int
    modified: Timestamp | None = None
    version: str
    revision: int
    """The source's revision that reported it. The files of one poll share it."""
    covered: CoveredFiles | None = None
    """Set if the file is a marker."""


class RunSummary(Stored):
    pipeline: str
    """The upstream's label. See `UpstreamId`."""
    run: str
    outcome: str
    reason: str | None = None
    time: Timestamp
    completion_time: Timestamp


class EndedRun(Stored):
    uid: str
    summary: RunSummary
    values: dict[str, str] = {}
    """By `from` expression: only what the trigger maps or joins on."""
    outputs_error: str | None = None
    trigger: str | None = None
    """What started the Run, as KIND/NAME. It tells where the work has gone if its Pipeline is renamed."""
    replay: bool | None = None
    """The Run was a rerun or a backfill, or followed from one."""
    first_failed: Timestamp | None = None
    """For the rerun of a failure, when that ended."""
    backfill: bool | None = None
    """It was a replay with a negative priority. Never set for a Run in another namespace."""


class Arrival(Stored):
    source: str
    """A FileTrigger's source, or an upstream Pipeline. Empty for a call."""
    noticed: Timestamp
    file: FoundFile | None = None
    upstream: EndedRun | None = None
    call: Call | None = None
    reused: bool | None = None
    """A Run has had it, and it still counts."""
    gone: bool | None = None
    """The file has been deleted since."""
    sequence: int | None = None
    """Of the batch that reported the file."""
    repeat: str | None = None
    """In a join without a key, set for reruns of past work. It serves as their key."""


class Dispatch(Stored):
    """Arrivals that are bound to Runs of certain names. Those Runs may or may not exist yet."""

    runs: list[str]
    sizes: list[int]
    """How many files or upstream Runs each of the Runs takes, in order."""
    arrivals: list[Arrival]


class WaitingPage(Stored):
    name: str
    count: int
    taken: str = "0"
    """In hexadecimal, one bit for each of the page's arrivals that no longer waits there."""


class Span(Stored):
    first: Timestamp
    last: Timestamp


class TakenJobs(Stored):
    """Which of a CronJob's Jobs have been taken in. Onset can't mark the Jobs themselves."""

    since: Timestamp
    """No Job that ended before this is due."""
    ends: dict[str, Timestamp] = {}
    """By UID, the Jobs that ended later and have been taken in."""


class RestoredReport(Stored):
    """How far a Report from a backup had come, and how far its sensors have caught up with the backup's files since."""

    uid: str
    sequence: int
    changed_at: Timestamp
    taken_in_at: Timestamp
    """It asks every source for a listing, which shows the files that have gone."""
    listed_whole: dict[str, int] = {}
    """By source, the last batch in which a file of the backup may have been found anew."""
    replaced: dict[str, int] = {}
    """The same for single files of the backup's Runs, once they have had a later version.

    It is by a digest of the source and the path. Once it is full, the empty path stands for a whole source.
    """
    waiting: dict[str, str] | None = None
    """The files that waited in the backup's Ledger and that its Report hadn't seen, until they are reported again.

    By a digest of the source and the path, each has a digest of its version and, for a marker, of its files.
    """


class TriggerLedger(Stored):
    id: str
    born: Timestamp
    """When the trigger was first created. Neither a restore nor a re-creation moves this."""
    since: Timestamp
    """When the operator first saw the trigger."""
    trigger_uid: str | None = None
    """Of the trigger that used the Ledger last."""
    former_names: list[str] | None = None
    deleted_at: Timestamp | None = None
    """When the trigger was found to be gone."""
    restored_at: Timestamp | None = None
    """When a restored trigger took the Ledger over."""
    reset: str | None = None
    """The last request to reset the trigger that has been carried out."""

    waiting: list[Arrival] = []
    pages: list[WaitingPage] = []
    """Further waiting arrivals."""
    page_revision: int = 0
    """Counts the writes that added pages."""
    outbox: list[Dispatch] = []
    skipped: int = 0
    last_skip: str | None = None
    counted: list[str] = []
    """The trigger's Skipped Runs that are in `skipped` already and still exist, by the end of their names."""
    counted_compact: list[str] | None = None
    """The same for the compact failures that were superseded last."""
    last_run: str | None = None
    last_run_time: Timestamp | None = None
    overdue_successes: dict[str, Timestamp] | None = None
    """A copy of the trigger's status.overdue.successes, which a restore or a re-creation drops."""
    set_requests: list[SetRequest] | None = None
    """The requests to release or dismiss sets that have yet to be carried out in full."""
    last_set_request: AwareDatetime | None = None

    # Of a FileTrigger or a WebhookTrigger
    report: str | None = None
    """The name of its Report, once that has been created."""
    sequence: int = 0
    """The highest sequence number that was ever acknowledged."""

    # Of a WebhookTrigger
    receiver: ReceiverConfig | None = None
    last_call_time: Timestamp | None = None

    # Of a FileTrigger
    config: SensorConfig | None = None
    acknowledged: dict[str, int] = {}
    """By source, the sequence number of the last batch that was taken in."""
    relist: dict[str, int] | None = None
    """By source, asks for a listing that begins at this sequence number or later.

    It is outside `config`, because a change there discards the listings that are under way.
    """
    list_at: Timestamp | None = None
    """Asks every source for a listing that begins at this time or later, to see whether a batch has ended."""
    catch_up_to: Timestamp | None = None
    """Asks every source to say when it has reported the files that were there at this time, before they are moved."""
    handed: str | None = None
    """The only files that afterSuccess may take. See `rules/after_success/handed.py`."""
    restored_report: RestoredReport | None = None
    accepted_sources: list[Json] | None = None
    """A copy of the trigger's status.acceptedSources, which a restore or a re-creation drops."""
    all_on_record: bool | None = None
    """True from the Ledger's creation until one of the trigger's Runs leaves the record, or may fail to get into it."""
    inherited: dict[str, SourceState] | None = None
    """What the sources had seen in format 1, until a sensor has copied it to the Report."""

    # Of a PipelineTrigger
    suspended_since: Timestamp | None = None
    """A Run that ended before this still fires."""
    noted: dict[str, str] = {}
    """The upstream Runs that were taken in: their names by UID. For a Run in another namespace that is
    NAMESPACE/, or - if it was missed."""
    jobs: dict[str, TakenJobs] | None = None
    """By LABEL/OUTCOME, for each CronJob that the trigger follows."""
    last_joined: list[Arrival] | None = None
    """In a join without a key, each upstream's Run with the newest event that has been in a set of new work."""
    taken_through: Timestamp | None = None
    """When the newest upstream Run that was taken in ended."""
    upstreams: dict[str, Span] | None = None
    """By PIPELINE/OUTCOME, the last time span in which such a Run may have been announced without this trigger.

    A selector is written as the Pipeline `*`.
    """
    earlier_gaps: dict[str, list[Span]] | None = None
    """The few spans before those, if the trigger has been replaced more than once."""


class DeletedSchedule(Stored):
    deleted_at: Timestamp
    status: Json


class SuccessIndex(Stored):
    """An upstream's successes, for all the triggers of a namespace that wait for them in the same way."""

    upstream: str
    entries: str
    """See `rules/waits/successes.py`."""
    unused_since: Timestamp | None = None


class LedgerSpec(Stored):
    """Onset's memory for a trigger. Don't edit or delete it."""

    format: Format
    trigger: TriggerLedger | None = None
    schedule: DeletedSchedule | None = None
    checkpoint: Json | None = None
    arrivals: str | None = None
    successes: SuccessIndex | None = None
    sensor: SensorState | None = None
    """Only in format 1, in which a Connection had a Ledger too."""
    records: str | None = None
    """Only in format 1, in which a page of seen files was a Ledger too."""

    @model_validator(mode="before")
    @classmethod
    def _read_format_1(cls, value: Any) -> Any:
        return format_1.in_todays_shape(value) if isinstance(value, dict) and value.get("format") == 1 else value
