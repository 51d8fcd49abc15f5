import pytest

from onset.api.connection import ConnectionSpec
from onset.rules.validation.checks import file_trigger_problems
from tests.builders import CONNECTIONS, file_trigger, source

DAY = r"_(?P<day>\d{8})"
READ_ONLY = {"mountPath": "/data", "source": {"persistentVolumeClaim": {"claimName": "inbox", "readOnly": True}}}
STORES = CONNECTIONS | {"frozen": ConnectionSpec.model_validate({"volume": READ_ONLY})}


def problems(spec=None, stores=STORES, **fields):
    found = file_trigger_problems(file_trigger(source(**fields), **(spec or {})).spec, stores)
    return [f"{each.field.removeprefix('spec.').removeprefix('sources[0].')}: {each.message}" for each in found]


def moving_to(directory, **fields):
    return {"afterSuccess": {"moveTo": directory}, **fields}


@pytest.mark.parametrize(
    "fields",
    [
        moving_to("~/archive/$(day)/", path="~/out/*.done", regex=DAY, covers=["*_$(day).csv"], connection="sftp"),
        moving_to("/in/done", path="/in/*.csv"),
        moving_to("archive/$(stem)/"),
        moving_to("/in/done/", path="/in/**/*.csv", ignore=["done/"]),
        {"path": "/out/*/_SUCCESS", "covers": ["**/*.parquet", "{a,b}/"], "afterSuccess": {"delete": True}},
        {"path": "/in/*.done", "covers": ["$(stem)"]},
    ],
)
def test_usual_workflows_are_valid_with_or_without_their_connection(fields):
    assert problems(**fields) == problems(stores={}, **fields) == []


@pytest.mark.parametrize(
    ("fields", "start"),
    [
        ({"covers": ["/in/*.csv"]}, "covers[0]: '/in/*.csv' must be relative"),
        ({"covers": ["*.csv", "../*.csv"]}, "covers[1]: '../*.csv' leaves the marker's directory"),
        ({"covers": ["{..,x}/*.csv"]}, "covers[0]: '{..,x}/*.csv' has a '..' segment"),
        ({"covers": ["*_$(dya).csv"], "regex": DAY}, "covers[0]: 'dya' is not a group of the source's regex; did you"),
        ({"covers": ["*_${day}.csv"], "regex": DAY}, "covers[0]: '${day}' would not be replaced"),
        ({"covers": ["[$(stem)].csv"]}, "covers[0]: '[$(stem)].csv' has a $(NAME) inside [ ]"),
        ({"covers": ["*.csv"], "connection": "http"}, "covers: needs a listing"),
        (moving_to("/done/", connection="http"), "afterSuccess: can't change files on a web server"),
        (moving_to("/done/", connection="frozen"), "afterSuccess: needs a writable volume"),
        ({"afterSuccess": {}}, "afterSuccess: set either moveTo or delete: true"),
        ({"afterSuccess": {"moveTo": "/done/", "delete": True}}, "afterSuccess: set either moveTo or delete: true"),
        (moving_to("/in/"), "afterSuccess.moveTo: the source itself looks in '/in/'"),
        (moving_to("/in/done/", path="/in/**/*.csv"), "afterSuccess.moveTo: the source itself looks in"),
        (moving_to("/in/$(day)/", path="/in/*/*.csv", regex=DAY), "afterSuccess.moveTo: the source itself looks in"),
        (moving_to("/in/old/", path="/in/_SUCCESS", covers=["**/*.csv"]), "afterSuccess.moveTo: the source itself"),
        (moving_to("../done/"), "afterSuccess.moveTo: '../done/' has a '..' segment"),
        (moving_to("s3://other/done/"), "afterSuccess.moveTo: 's3://other/done/' is a URL"),
        (moving_to("/done/*.csv"), "afterSuccess.moveTo: '/done/*.csv' looks like a glob"),
        (moving_to("/done/$(name)"), "afterSuccess.moveTo: '/done/$(name)' looks like a file"),
        (moving_to("/done/$(file.name)/"), "afterSuccess.moveTo: '$(file.name)' would not be replaced"),
        (moving_to("/done/", reuse=True, spec={"match": "All"}), "afterSuccess: can't go with reuse"),
        (moving_to("/done/", changes=["Created"]), "afterSuccess: needs both Created and Modified"),
        ({"spec": {"batch": {}, "match": "All"}}, "batch: batch needs match: Any"),
        ({"spec": {"batch": {}, "runPer": "File"}}, "runPer: batch makes a Run for each batch"),
        ({"spec": {"batch": {"quiet": "1m", "maxWait": "30s"}}}, "batch.maxWait: 30s is shorter than quiet, 1m"),
        ({"spec": {"batch": {"key": ["customer"]}}}, "regex: needs a group (?P<customer>...) for batch.key"),
    ],
)
def test_a_mistake_is_named(fields, start):
    (problem,) = problems(**fields)
    assert problem.startswith(start)
