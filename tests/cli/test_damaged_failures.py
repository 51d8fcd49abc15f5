"""Commands go on without a page of compact open failures that can't be read."""

import pytest

from onset.rules.runs import compact, record
from tests.builders import template
from tests.cli.test_runs import add, add_trigger
from tests.rules.runs.test_record import failure, loaded


@pytest.mark.parametrize("damage", ["AAAA", record.packed([b"{}"]), record.packed([b"[]"])], ids=["gzip", "{}", "[]"])
@pytest.mark.parametrize("words", [["runs"], ["status"], ["rerun", "live"], ["dismiss", "--failed", "load"]], ids=str)
def test_a_damaged_page_only_adds_a_warning(api, onset, words, damage):
    api.add("pipelines", "load", {"jobTemplate": template()})
    add_trigger(api)
    live = loaded("live", "/in/c.csv", ended="11:00")
    api.add("runs", "live", live.spec.to_json(), live.status)
    usual = onset(*words)
    page = compact.new_page([failure("broken")])
    page["spec"]["failures"]["runs"] = damage
    add(api, page)

    result = onset(*words)

    assert result.exit_code == usual.exit_code
    assert f"warning: Record {page['metadata']['name']} can't be read" in result.stderr
