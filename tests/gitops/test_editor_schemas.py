"""The schemas for editors, checked by the JSON Schema validator inside Helm."""

import json
import re
import subprocess

import pytest
import yaml

from onset.api import kinds
from tests.builders import template
from tests.servers.process import program
from tools.files import ROOT

pytestmark = pytest.mark.servers


def manifest(kind, **spec):
    return kind.manifest({"name": "a"}, spec=spec)


GOOD = {
    "anything-in-a-template": manifest(kinds.PIPELINE, jobTemplate=template(job={"futureField": 1})),
    "any-parameter-name": manifest(kinds.RUN, pipeline="a", parameters={"day": "1"}),
    "none-of-an-optional-choice": manifest(kinds.SCHEDULE, pipeline="a", monthly={}),
} | {
    f"example-{name}-{index}": document
    for name in ("pipelines", "triggers")
    for index, document in enumerate(yaml.safe_load_all((ROOT / f"gitops/example/{name}.yaml").read_text()))
}
BAD = {
    "misspelt-field": manifest(kinds.SCHEDULE, pipeline="a", cron="@daily", timezone="UTC"),
    "misspelt-inner-field": manifest(
        kinds.PIPELINE_TRIGGER, pipeline="a", upstreams=[{"pipeline": "b", "outcome": []}]
    ),
    "two-of-a-choice": manifest(kinds.SCHEDULE, pipeline="a", cron="@daily", daily={}),
    "two-of-an-optional-choice": manifest(kinds.SCHEDULE, pipeline="a", monthly={"days": [1], "businessDay": 1}),
    "none-of-a-choice": manifest(kinds.CONNECTION),
    "bad-duration": manifest(kinds.PIPELINE, jobTemplate={}, timeout="5 minutes"),
    "number-for-text": manifest(kinds.RUN, pipeline="a", parameters={"day": 1}),
}


def test_the_schemas_refuse_the_mistakes_and_nothing_else(tmp_path):
    cases = GOOD | BAD
    schemas = {name: (ROOT / f"schemas/{each['kind'].lower()}.json").read_text() for name, each in cases.items()}
    schema = {"properties": {name: json.loads(text) for name, text in schemas.items()}}
    (tmp_path / "Chart.yaml").write_text("{apiVersion: v2, name: cases, version: 1.0.0}")
    (tmp_path / "values.schema.json").write_text(json.dumps(schema))
    (tmp_path / "values.yaml").write_text(json.dumps(cases))

    complaints = subprocess.run([program("helm"), "template", tmp_path], capture_output=True, text=True).stderr

    assert set(re.findall(r"([\w-]+)[./]spec", complaints)) == BAD.keys(), complaints
