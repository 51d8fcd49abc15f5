"""Records that a release has stored open in every later one. The sample is from the simulation: never edit it."""

import json
from pathlib import Path

from onset.api import kinds
from onset.rules.runs import compact, failures, record

BODIES = json.loads((Path(__file__).parent / "records-2.json").read_text())
PAGES = list(map(kinds.RECORD.read, BODIES))


def test_a_page_of_the_record_is_read():
    ((page, body),) = ((page, body) for page, body in zip(PAGES, BODIES, strict=True) if page.spec.runs)

    found = [(paths, entry.phase, entry.sizes, entry.trigger) for entry, paths in record.entries_in(page.spec)]

    assert found == [(["/in/loaded"], "Succeeded", [1], "FileTrigger/inbox")]
    assert record.last_limits([record.info_of(body["metadata"])]).max_bytes == 1024 * 1024


def test_a_compact_failure_is_open_and_has_the_digests_that_were_stored():
    (page,) = filter(compact.is_page, PAGES)

    (run,) = compact.runs_in(page)

    assert failures.is_open(run) and record.paths_of(run) == ["/in/a"]
    assert compact.keys_in(page.spec.failures.items) == compact.item_keys(run)
    assert compact.keys_in(page.spec.failures.names) == [compact.key_of(run.name)]
