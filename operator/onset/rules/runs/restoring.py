"""A restore drops every status, so Onset's own Runs also carry their outcome in an annotation."""

import json
from contextlib import suppress
from datetime import datetime, timedelta

from pydantic import ValidationError

from onset.api import labels
from onset.api.base import Model
from onset.api.kinds import Run
from onset.api.run import RunStatus
from onset.rules.runs.properties import end_of, first_uid, is_from_onset

_RECORDED = {
    *("phase", "reason", "message", "job", "start_time", "completion_time", "changed_file"),
    *("failure", "closed_by", "done_elsewhere", "successor", "renamed_to", "announced", "announced_to"),
}
_FOR_FOLLOWERS = {"outputs", "outputs_error", "parameters", "containers"}
_RECORD_BYTES = 64 * 1024
# Most Runs are announced well within this, and then need only one write.
_TIME_TO_ANNOUNCE = timedelta(seconds=10)


def record_time(run: Run) -> datetime | None:
    """When to write a finished Run's outcome annotation, if it needs a new one. Runs that users applied get none."""
    if not is_from_onset(run) or run.annotations.get(labels.OUTCOME) == record_of(run):
        return None
    return end_of(run) if run.status.announced else end_of(run) + _TIME_TO_ANNOUNCE


def record_of(run: Run) -> str:
    """The record includes the Run's name, so that a copy with another name doesn't use this outcome."""

    def record(fields: set[str]) -> str:
        status = run.status.model_dump(mode="json", by_alias=True, exclude_none=True, include=fields)
        return json.dumps({"run": run.name, "uid": first_uid(run), "status": status}, separators=(",", ":"))

    if not run.status.announced and len(with_values := record(_RECORDED | _FOR_FOLLOWERS)) <= _RECORD_BYTES:
        return with_values
    return record(_RECORDED)


def recorded_status(run: Run) -> RunStatus | None:
    with suppress(KeyError, ValidationError):
        record = _Record.model_validate_json(run.annotations[labels.OUTCOME])
        if record.run == run.name and record.status.finished:
            return record.status.but(restored_from=record.uid, grants=None, after_success=None)
    return None


class _Record(Model):
    run: str
    uid: str
    status: RunStatus
