"""What a release has stored opens, whole, in every later one. The samples are from a real cluster: never edit one."""

import json
from datetime import UTC, datetime
from pathlib import Path

import pytest

from onset.api import kinds, labels
from onset.api.ledger import FORMAT
from onset.rules import names
from onset.rules.files import file_arrivals
from onset.rules.files.diff import ListingDiff
from onset.rules.files.entry import Entry
from onset.rules.files.seen import Seen
from onset.rules.files.sources import matcher_of
from onset.rules.files.visibility import Visibility
from onset.rules.manifests.job import JobPolicy
from onset.rules.runs.properties import event_time
from onset.rules.schedules import firing
from onset.rules.times import times_digest, window_of
from onset.rules.triggers import dispatch

FOLDERS = sorted(Path(__file__).parent.glob("format-*"))
KINDS = {kind.name: kind for kind in (*kinds.OWN_KINDS, kinds.JOB)}
LATER = datetime(2030, 1, 1, tzinfo=UTC)


class Sample:
    def __init__(self, folder):
        self.bodies = json.loads((folder / "objects.json").read_text())
        self.listing = [Entry(*each) for each in json.loads((folder / "listing.json").read_text())]
        self.objects = [KINDS[body["kind"]].read(body) for body in self.bodies]

    def one(self, kind, name):
        return next(each for each in self.objects if (each.kind, each.name) == (kind, name))


@pytest.fixture(params=FOLDERS, ids=lambda folder: folder.name)
def sample(request):
    return Sample(request.param)


def holds(read, stored):
    if isinstance(stored, dict):
        return all(key in read and holds(read[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(read) == len(stored) and all(map(holds, read, stored))
    return read == stored


def test_there_is_a_sample_of_todays_format():
    assert FOLDERS[-1].name == f"format-{FORMAT}"


def test_nothing_is_lost_in_reading(sample):
    for body, resource in zip(sample.bodies, sample.objects, strict=True):
        if resource.kind is not kinds.JOB:
            assert holds(resource.spec.to_json(), body["spec"]), resource
            assert holds(resource.status.to_json(), body.get("status", {})), resource


def test_the_files_that_were_seen_are_still_seen(sample):
    state = sample.one(kinds.LEDGER, names.ledger("FileTrigger", "daily")).spec.trigger
    memory, seen = state.memories["orders"], Seen()
    for page in memory.pages:
        seen.load_page(sample.one(kinds.LEDGER, page.name).spec.records)
    seen.load_recent(memory.recent)
    diff = ListingDiff(seen, matcher_of(memory.listed.scope), {}, None, None, Visibility())

    diff.take([*sample.listing, Entry("/in/new-903.csv", 1, 0, "tag")], 0)

    assert len(seen.values) == 302
    assert [each.entry.path for each in diff.finish(LATER, Visibility(), False).candidates] == ["/in/new-903.csv"]


def test_an_upgrade_is_no_edit_of_a_file_trigger_and_its_half_join_goes_on(sample):
    trigger, state = sample.one(kinds.FILE_TRIGGER, "daily"), sample.one(kinds.LEDGER, "daily.files").spec.trigger
    arrival_source = file_arrivals.FileArrivals(trigger, {"lake": sample.one(kinds.CONNECTION, "lake").spec})
    assert (
        file_arrivals.with_sensor_config(state, arrival_source, window_of(trigger.spec), LATER).orders.watches
        == state.orders.watches
    )

    (rates,) = (each for each in state.waiting if each.reused)
    arrived = rates.but(reused=None, file=rates.file.but(path="/rates/902.csv"))
    (ready,) = dispatch.advance(state.but(waiting=[*state.waiting, arrived]), arrival_source, 1, LATER).ledger.outbox

    assert sorted(each.file.path for each in ready.arrivals) == ["/in/new-902.csv", "/rates/902.csv"]


def test_an_upgrade_is_no_edit_of_a_schedule_and_its_runs_keep_their_names(sample):
    schedule, pipeline = sample.one(kinds.SCHEDULE, "often"), sample.one(kinds.PIPELINE, "audit")
    run = next(each for each in sample.objects if each.kind is kinds.RUN and each.labels[labels.TRIGGER] == "often")

    assert times_digest(schedule.spec) == schedule.status.times_digest
    assert firing.scheduled_run(schedule, pipeline, event_time(run))["metadata"]["name"] == run.name


def test_a_job_keeps_its_policy(sample):
    (job,) = (each for each in sample.objects if each.kind is kinds.JOB)

    assert JobPolicy.of(job).parameters == ["day"]
