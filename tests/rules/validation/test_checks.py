import pytest

from onset.api import kinds
from onset.rules.validation import checks
from tests.builders import CONNECTIONS, connection, declared, file_trigger, pipeline, pipeline_trigger, schedule, source

DAYS = r"(?P<day>\d+)"
TWO = (source("tx", regex=DAYS), source("rates", "sftp", regex=DAYS))
BY_DAY = {"match": "All", "join": {"key": ["day"]}}


def problems(resource, connections=CONNECTIONS):
    check = {
        kinds.SCHEDULE: checks.schedule_problems,
        kinds.FILE_TRIGGER: lambda spec: checks.file_trigger_problems(spec, connections),
        kinds.PIPELINE_TRIGGER: checks.pipeline_trigger_problems,
        kinds.CONNECTION: checks.connection_problems,
    }[resource.kind]
    return [str(problem) for problem in check(resource.spec)]


def reads(origin, name="day", **rest):
    return {"parameters": [{"name": name, "from": origin, **rest}]}


def daily(**spec):
    return schedule(daily={}, **spec)


def sftp(host):
    return connection("sftp", sftp={"host": host, "username": "u", "secretName": "s"})


def volume(path="/data", **volume_source):
    return connection("volume", volume={"mountPath": path, "source": volume_source})


FINE = {
    "yesterday": daily(**reads("time", offset="-1d", truncate="day", format="%Y-%m-%d")),
    "the key under All": file_trigger(*TWO, **BY_DAY, **reads("file.groups.day")),
    "the time under All": file_trigger(*TWO, **BY_DAY, **reads("time")),
    "one source's file": file_trigger(*TWO, **BY_DAY, **reads("file.localPath", source="rates")),
    "an optional group": file_trigger(**reads("file.groups.day", optional=True)),
    "an address that would be a bad glob": file_trigger(source("page", "http", "/q?a={1..9999}", compare="ETag")),
    "a source whose Connection is yet to come": file_trigger(source("page", "later", "/q?a={1..9999}", compare="ETag")),
    "an argument": pipeline_trigger(**reads("upstream.containers.main.args.0")),
    "a variable with a dot": pipeline_trigger(**reads("upstream.containers.main.env.spring.profile")),
    "an IPv6 address": sftp("2001:db8::1"),
    "a path that only begins like ours": volume("/onset-data", nfs={}),
    "workload identity": connection(s3={"bucket": "b", "serviceAccountName": "reader", "anonymous": False}),
}
P = "spec.parameters[0]"
MISTAKES = {
    "a day that never comes": (schedule(cron="0 0 31 2 *"), "spec.cron", "suspend"),
    "a misspelt zone": (file_trigger(timeZone="Europe/Berln"), "spec.timeZone", "did you mean 'Europe/Berlin'?"),
    "an end before the start": (pipeline_trigger(start="2027-02-01", end="2027-01-01"), "spec.end", "is before start"),
    "a bad deadline": (daily(overdue={"cron": "6 am", "within": "8h"}), "spec.overdue.cron", ""),
    "a file on a Schedule": (daily(**reads("file.name")), f"{P}.from", "not something that this trigger offers"),
    "a near miss": (file_trigger(**reads("file.localpath")), f"{P}.from", "did you mean 'file.localPath'?"),
    "an argument by name": (pipeline_trigger(**reads("upstream.containers.main.args.x")), f"{P}.from", "args.N"),
    "an offset on text": (file_trigger(**reads("file.name", offset="-1d")), f"{P}.offset", "only to a time"),
    "a bad format": (daily(**reads("time", format="%Q")), f"{P}.format", "%Q"),
    "an unknown source": (
        file_trigger(*TWO, **reads("file.name", source="rate")),
        f"{P}.source",
        "did you mean 'rates'?",
    ),
    "whose file under All": (file_trigger(*TWO, **BY_DAY, **reads("file.name")), f"{P}.source", "tx or rates"),
    "whose Run under All": (pipeline_trigger("a", "b", **BY_DAY, **reads("upstream.run")), f"{P}.source", "a or b"),
    "a group that isn't there": (file_trigger(TWO[0], **reads("file.groups.days")), f"{P}.from", "did you mean 'day'?"),
    "a local path in a bucket": (file_trigger(**reads("file.localPath")), f"{P}.from", "download: true"),
    "a key without its group": (file_trigger(TWO[0], source(), **BY_DAY), "spec.sources[1].regex", "(?P<day>...)"),
    "a bad regex": (file_trigger(source(regex="(")), "spec.sources[0].regex", "'('"),
    "a join under Any": (file_trigger(join={}), "spec.join", "match: All"),
    "reuse under Any": (file_trigger(source(reuse=True)), "spec.sources[0].reuse", "match: All"),
    "a batch under All": (file_trigger(match="All", runPer="Batch"), "spec.runPer", "match: Any"),
    "compare on a bucket": (file_trigger(source(compare="ETag")), "spec.sources[0].compare", "only to HTTP"),
    "a ceiling below the interval": (file_trigger(poll={"maxInterval": "30s"}), "spec.poll.maxInterval", "shorter"),
    "a selector under All": (pipeline_trigger("a", {"selector": {}}, match="All"), "spec.upstreams[1].selector", "Any"),
    "an upstream twice under All": (pipeline_trigger("a", "a", match="All"), "spec.upstreams[1].pipeline", "twice"),
    "no identity": (connection(s3={"bucket": "b"}), "spec.s3", "exactly one"),
    "two identities": (connection(s3={"bucket": "b", "secretName": "s", "anonymous": True}), "spec.s3", "exactly one"),
    "an address for a bucket": (connection(s3={"bucket": "s3://b", "anonymous": True}), "spec.s3.bucket", "leave out"),
    "a port in the host": (sftp("partner.example:22"), "spec.sftp.host", "fields of their own"),
    "a user in the host": (sftp("feed@partner.example"), "spec.sftp.host", "fields of their own"),
    "a whole volume for its source": (volume(name="in", nfs={}), "spec.volume.source", "one volume source"),
    "a mount over our files": (volume("/onset", nfs={}), "spec.volume.mountPath", "its own files"),
}


@pytest.mark.parametrize("resource", FINE.values(), ids=FINE)
def test_what_is_fine(resource):
    assert problems(resource) == []


@pytest.mark.parametrize(("resource", "field", "said"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_is_named_with_its_field(resource, field, said):
    (problem,) = problems(resource)
    assert problem.startswith(f"{field}: ")
    assert said in problem


def test_mistakes_in_the_times_do_not_hide_others():
    assert len(problems(schedule(cron="nonsense", **reads("tim")))) == 2


def test_two_volumes_cannot_share_a_mount_path_in_one_run():
    connections = CONNECTIONS | {"other": volume(nfs={}).spec}
    sources = (source("a", "volume"), source("b", "other"))
    assert problems(file_trigger(*sources), connections) == []
    assert "/data" in " ".join(problems(file_trigger(*sources, match="All"), connections))


NO_FILE = "the required parameter 'triggerfile' has no value"
MISMATCHES = {
    "a required one that is mapped": (daily(**reads("time")), declared("day"), []),
    "a required one that isn't": (daily(), declared("day"), ["the required parameter 'day' has no value"]),
    "an undeclared one": (daily(**reads("time")), [], ["the Pipeline declares no parameter 'day'"]),
    "a fixed value outside the enum": (
        daily(parameters=[{"name": "region", "value": "asia"}]),
        [{"name": "region", "enum": ["eu"]}],
        ["'region' must be 'eu', not 'asia'"],
    ),
    "triggerfile needs no declaring": (file_trigger(), [], []),
    "triggerfile may be declared": (file_trigger(), declared("triggerfile"), []),
    "a batch has no triggerfile": (file_trigger(runPer="Batch"), declared("triggerfile"), [NO_FILE]),
    "nor has a join": (file_trigger(match="All"), declared("triggerfile"), [NO_FILE]),
}


@pytest.mark.parametrize(("trigger", "parameters", "said"), MISMATCHES.values(), ids=MISMATCHES)
def test_a_trigger_against_its_pipelines_parameters(trigger, parameters, said):
    assert checks.parameter_mismatches(trigger.spec, pipeline(parameters=parameters).spec) == said


def test_a_trigger_that_maps_an_undeclared_triggerfile_is_not_ready():
    trigger = pipeline_trigger(**reads("upstream.parameters.triggerfile", name="triggerfile"))
    assert "triggerfile" in " ".join(checks.parameter_mismatches(trigger.spec, pipeline().spec))


def test_an_alert_pipeline_may_require_only_what_overdue_sets():
    assert checks.alert_mismatches(pipeline(parameters=declared("missing", "message", "team", channel="ops")).spec) == [
        "the required parameter 'team' has no value (overdue sets only trigger, deadline, missing and message)"
    ]
