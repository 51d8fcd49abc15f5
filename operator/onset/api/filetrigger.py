"""FileTrigger: run a Pipeline when files arrive or change."""

from datetime import timedelta
from enum import StrEnum
from typing import Annotated, Literal

from pydantic import Field

from onset.api import limits
from onset.api.base import Model, Rule, Spec
from onset.api.scalars import Duration, Flag, Name, PositiveDuration, SourceName, Timestamp
from onset.api.schema import keyed_by
from onset.api.trigger import Join, JoiningStatus, Match, TriggerSpec

Pattern = Annotated[str, Field(max_length=limits.PATTERN_LENGTH)]

JOIN_NEEDS_ALL = Rule("!has(self.join) || (has(self.match) && self.match == 'All')", "join needs match: All")


class Change(StrEnum):
    CREATED = "Created"
    MODIFIED = "Modified"


class Compare(StrEnum):
    AUTO = "Auto"
    LAST_MODIFIED = "LastModified"
    CONTENT_MD5 = "ContentMD5"
    ETAG = "ETag"


class Source(Spec):
    name: SourceName
    """Names the source in parameters, the status and the event."""
    connection: Name
    """The Connection to look in."""
    path: Pattern
    """A file, a directory (the files directly in it), or a glob with *, ?, [a-z], {a,b} and **. For HTTP, the rest of
    the URL, taken literally."""
    regex: Pattern | None = None
    """Narrows the matches (RE2, searched in the path). Its named groups become file.groups.NAME."""
    ignore: list[Pattern] | None = Field(None, max_length=limits.IGNORE_PATTERNS)
    """Globs to pass over, in place of the defaults: dot files, *.tmp, *.part, *.filepart, *.crdownload and
    _temporary/, unless path asks for them."""
    changes: list[Change] = Field([Change.CREATED, Change.MODIFIED], min_length=1, max_length=2)
    """What fires. Deletions never do."""
    settle: Duration | None = None
    """How long size and time must be seen unchanged first. 30s for SFTP and volumes, 0s for S3 and HTTP."""
    download: Flag | None = None
    """Fetch the file into the Job's pod first. True for SFTP and HTTP, false for S3 and volumes."""
    reuse: Flag = False
    """With match: All, this source's newest file (for each key) keeps counting after a Run has had it."""
    compare: Compare = Compare.AUTO
    """For HTTP, what tells that the resource changed. With Auto only a different body counts."""


class Poll(Spec):
    interval: PositiveDuration = timedelta(seconds=60)
    """The time between polls."""
    backoff: Flag = True
    """Double the interval, with jitter, while nothing changes. Any change resets it."""
    max_interval: PositiveDuration | None = None
    """The ceiling of the backoff. 8 x interval by default."""
    timeout: PositiveDuration | None = None
    """Stop checking after this long without a Run, until an edit or `onset poll`."""
    mode: Literal["Poke", "Reschedule"] = "Poke"
    """Poke keeps the sensor pod. Reschedule frees it between polls."""


class FileTriggerSpec(TriggerSpec):
    """Runs a Pipeline when files arrive or change."""

    rules = (JOIN_NEEDS_ALL,)

    sources: Annotated[list[Source], keyed_by("name")] = Field(min_length=1, max_length=limits.SOURCES)
    """Where to look."""
    match: Match = Match.ANY
    """Any source starts a Run, or All must have something waiting."""
    run_per: Literal["File", "Batch"] = "File"
    """With match: Any, a Run for each File, or for each Batch that one poll found."""
    join: Join | None = None
    """With match: All, which files meet and how long they wait."""
    existing_files: Literal["Ignore", "Process"] = "Ignore"
    """What to do with files that are older than the trigger."""
    poll: Poll = Poll()
    """How often to look."""

    @property
    def per_file(self) -> bool:
        return self.match is Match.ANY and self.run_per == "File"


class SourceStatus(Model):
    name: str
    """The source."""
    matched: int | None = None
    """Files that the last listing matched. Absent until the first listing."""
    settling: int | None = None
    """New files that may still be being written."""
    waiting: int | None = None
    """Files that wait for a Run."""
    held_back: int | None = None
    """New files left unseen at the source until there is room for them."""
    passed_over: int | None = None
    """Files that didn't fire because of existingFiles: Ignore, or because they were copies in a new store."""
    last_change_time: Timestamp | None = None
    """When a poll last found a change."""
    last_time_shift: Timestamp | None = None
    """When the store last moved the times of most files by the same amount. Those files didn't fire."""
    error: str | None = None
    """What went wrong in the last poll."""


class AcceptedSource(Model):
    name: str
    """As in the spec."""
    connection: str
    """As in the spec."""
    path: str
    """As in the spec."""
    regex: str | None = None
    """As in the spec."""
    ignore: list[str] | None = None
    """As in the spec."""
    download: bool | None = None
    """As in the spec."""


class FileTriggerStatus(JoiningStatus):
    sources: list[SourceStatus] | None = None
    """The state of each source."""
    accepted_sources: list[AcceptedSource] | None = None
    """The sources that files were accepted from: those of the spec, and earlier ones that unfinished work needs."""
