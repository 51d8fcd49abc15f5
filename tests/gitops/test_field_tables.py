"""The tables of fields in the docs."""

import pytest

from tools.field_tables import filled, table


def test_only_the_text_between_the_markers_is_replaced():
    page = "A\n<!-- fields: Run.spec -->\n{}<!-- /fields -->\nB\n<!-- fields: Run.status -->\n{}<!-- /fields -->"
    expected = page.format(table("Run.spec"), table("Run.status"))
    assert filled(page.format("stale\n", "")) == filled(expected) == expected


def test_rows_give_the_path_the_type_and_the_default():
    rows = table("FileTrigger.spec")
    assert "| `sources[].path` | string | required |" in rows
    assert "| `poll.interval` | duration | `1m` |" in rows
    assert r"a glob with \*," in rows


def test_a_triggers_own_table_leaves_out_the_common_fields():
    assert "`timeZone`" in table("Trigger.spec")
    assert "`timeZone`" not in table("Schedule.spec")
    assert "`lastRun`" not in table("Schedule.status")


@pytest.mark.parametrize(
    ("page", "complaint"),
    [
        ("<!-- fields: Run.spek -->\n<!-- /fields -->\n", "no fields for Run.spek"),
        ("<!-- fields: Run.spec -->\nProse\n<!-- fields: Run.status -->\n<!-- /fields -->\n", "lacks its closing"),
    ],
)
def test_a_broken_marker_is_an_error_and_costs_no_prose(page, complaint):
    with pytest.raises(ValueError, match=complaint):
        filled(page)
