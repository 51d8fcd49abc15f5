"""What a release has stored opens, whole, in every later one. The samples are from a real cluster: never edit one."""

import json
from datetime import UTC, datetime
from pathlib import Path

import pytest

from onset.api import kinds, labels
from onset.api.stored import FORMAT
from onset.rules import names
from onset.rules.files import configuring
from onset.rules.files.diff import ListingDiff
from onset.rules.files.entry import Entry
from onset.rules.files.file_arrivals import FileArrivals
from onset.rules.files.seen import Seen
from onset.rules.files.sensors import source_states
from onset.rules.files.sources import matcher_of
from onset.rules.files.visibility import Visibility
from onset.rules.manifests.job import JobPolicy
from onset.rules.runs.properties import event_time
from onset.rules.schedules import firing
from onset.rules.times import times_digest, window_of
from onset.rules.upstreams.upstream_arrivals import UpstreamArrivals
from tests.rules.files.support import report
from tests.rules.support import Desk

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

    @property
    def daily(self):
        """The FileTrigger's Ledger and its Report. Format 1 had no Report."""
        state = self.one(kinds.LEDGER, names.ledger("FileTrigger", "daily")).spec.trigger
        return state, self.one(kinds.REPORT, state.report).spec if state.report else report()

    @property
    def files(self):
        connections = {"lake": self.one(kinds.CONNECTION, "lake").spec}
        return FileArrivals(self.one(kinds.FILE_TRIGGER, "daily"), connections, self.daily[1])


@pytest.fixture(params=FOLDERS, ids=lambda folder: folder.name)
def sample(request):
    return Sample(request.param)


def holds(read, stored):
    if isinstance(stored, dict):
        return all(key in read and holds(read[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(read) == len(stored) and all(map(holds, read, stored))
    return read == stored


def without_renamed_parts(spec):
    """Of a Ledger of format 1. Another test follows those parts to their new places."""
    if spec.get("format") != 1 or "trigger" not in spec:
        return spec
    return spec | {
        "trigger": {key: value for key, value in spec["trigger"].items() if key not in ("orders", "memories")}
    }


def test_there_is_a_sample_of_todays_format():
    assert FOLDERS[-1].name == f"format-{FORMAT}"


def test_nothing_is_lost_in_reading(sample):
    for body, resource in zip(sample.bodies, sample.objects, strict=True):
        if resource.kind is not kinds.JOB:
            assert holds(resource.spec.to_json(), without_renamed_parts(body["spec"])), resource
            assert holds(resource.status.to_json(), body.get("status", {})), resource


def daily_in_format_1():
    sample = Sample(FOLDERS[0])
    body = next(each for each in sample.bodies if each["metadata"]["name"] == "daily.files")
    return sample, body, body["spec"]["trigger"]


def test_the_orders_and_memories_of_format_1_are_read_under_their_new_names():
    sample, _, old = daily_in_format_1()
    new = sample.daily[0].to_json()
    assert holds(new["config"] | {"watches": new["config"]["sources"]}, old["orders"])
    assert new["config"]["ranks"] == {name: memory["rank"] for name, memory in old["memories"].items()}
    for name, state in new["inherited"].items():
        assert holds(state | {"report": state["summary"]}, old["memories"][name] | {"recent": state["recent"]})


def test_what_format_1_had_seen_is_kept_through_the_migration_until_the_report_has_it():
    sample, body, _ = daily_in_format_1()
    state, files = sample.daily[0], sample.files
    body["spec"] = {
        "format": FORMAT,
        "trigger": configuring.with_config(state, files, window_of(files.trigger.spec), LATER).to_json(),
    }
    migrated = kinds.LEDGER.read(body).spec.trigger
    assert migrated.inherited == state.inherited

    files.report = report(sources=state.inherited)
    assert configuring.with_config(migrated, files, window_of(files.trigger.spec), LATER).inherited is None


PLANTED = {
    "no size": {"sizes": [0]},
    "sizes that don't add up": {"sizes": [2]},
    "more Runs than sizes": {"runs": ["planted", "too"]},
}


@pytest.mark.parametrize("fields", PLANTED.values(), ids=PLANTED)
def test_an_outbox_entry_of_format_1_that_the_operator_cannot_have_made_is_judged_again(fields):
    sample, body, old = daily_in_format_1()
    outside = old["waiting"][0] | {"file": old["waiting"][0]["file"] | {"path": "/secret/902.csv"}}
    proper = {"runs": ["proper"], "sizes": [2], "arrivals": old["waiting"]}
    old["outbox"] = [{"runs": ["planted"], "sizes": [1], "arrivals": [outside]} | fields, proper]
    desk = Desk(sample.files, kinds.LEDGER.read(body).spec.trigger)

    assert [run.name for run in desk.drain(now=LATER)] == ["proper"]
    assert (desk.ledger.skipped, "/secret/902.csv" in desk.ledger.last_skip) == (1, True)


@pytest.mark.parametrize(
    "damage", [{"orders": {"watches": {}}}, {"outbox": [1]}, {"memories": {"a": {"recent": "AAAA"}}}]
)
def test_a_damaged_ledger_of_format_1_is_unreadable(damage):
    _, body, old = daily_in_format_1()
    old |= damage
    assert not kinds.LEDGER.read(body).readable


def test_the_files_that_were_seen_are_still_seen(sample):
    memory, seen = source_states(*sample.daily)["orders"], Seen()
    for page in memory.pages:
        seen.load_page(
            sample.one(kinds.LEDGER if page.format == 1 else kinds.REPORT, page.name).spec.records, page.format
        )
    seen.load_recent(memory.recent)
    diff = ListingDiff(seen, matcher_of(memory.listed.scope), {}, None, None, Visibility())

    diff.take([*sample.listing, Entry("/in/new-903.csv", 1, 0, "tag")], 0)

    assert len(seen.values) == 302
    assert [each.entry.path for each in diff.finish(LATER, Visibility(), False).candidates] == ["/in/new-903.csv"]


def test_an_upgrade_is_no_edit_of_a_file_trigger_and_its_half_join_goes_on(sample):
    before, files = sample.daily[0], sample.files
    state = configuring.with_config(before, files, window_of(files.trigger.spec), LATER)
    assert holds(state.config.to_json()["sources"], before.config.to_json()["sources"])
    assert (state.config.epoch, state.config.ranks) == (before.config.epoch, before.config.ranks)

    (rates,) = (each for each in state.waiting if each.reused)
    arrived = rates.but(reused=None, file=rates.file.but(path="/rates/902.csv"))
    # A set waits for one more listing of each source.
    listed = {name: each.but(sequence=state.sequence) for name, each in source_states(*sample.daily).items()}
    files.report = files.report.but(sources=listed)
    (run,) = Desk(files, state).advance(arrived, now=LATER)

    assert sorted(file.path for file in run.spec.event.files) == ["/in/new-902.csv", "/rates/902.csv"]


def test_the_half_join_of_a_pipeline_trigger_goes_on(sample):
    state = sample.one(kinds.LEDGER, names.ledger("PipelineTrigger", "both")).spec.trigger
    (load,) = state.waiting
    audit = load.but(source="audit", upstream=load.upstream.but(uid="audit", values={}))

    (run,) = Desk(UpstreamArrivals(sample.one(kinds.PIPELINE_TRIGGER, "both"), {}), state).advance(audit, now=LATER)

    assert run.spec.parameters == {"dir": "/staged/901"}


def test_an_upgrade_is_no_edit_of_a_schedule_and_its_runs_keep_their_names(sample):
    schedule, pipeline = sample.one(kinds.SCHEDULE, "often"), sample.one(kinds.PIPELINE, "audit")
    run = next(each for each in sample.objects if each.kind is kinds.RUN and each.labels[labels.TRIGGER] == "often")

    assert times_digest(schedule.spec) == schedule.status.times_digest
    assert firing.scheduled_run(schedule, pipeline, event_time(run))["metadata"]["name"] == run.name


def test_a_job_keeps_its_policy(sample):
    (job,) = (each for each in sample.objects if each.kind is kinds.JOB)

    assert JobPolicy.of(job).parameters == ["day"]
