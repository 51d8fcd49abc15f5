import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onset.api.report import PageRef, SourceState
from onset.rules.files import seen
from onset.rules.files.seen import FORGOTTEN, MISSED, PRESENT, SHELVED, Seen
from tests.rules.files.support import file, table


class Storage:
    """A source's records as a Report and its pages hold them."""

    def __init__(self):
        self.memory, self.pages, self.live, self.pages_written = SourceState(rank=0), {}, Seen(), 0

    def record(self, changes):
        layout = self.live.record(table(changes), self.memory)
        references = list(layout.kept_pages)
        for page in layout.new_pages:
            self.pages_written += 1
            references.append(PageRef(name=str(self.pages_written), records=seen.count(page)))
            self.pages[references[-1].name] = seen.as_text(page)
        self.pages = {each.name: self.pages[each.name] for each in references}
        self.memory = self.memory.but(pages=references, recent=layout.recent)

    def load(self):
        loaded = Seen()
        for each in self.memory.pages:
            loaded.load_page(self.pages[each.name])
        loaded.load_recent(self.memory.recent)
        return loaded

    @property
    def size(self):
        return len(self.memory.recent) + sum(map(len, self.pages.values()))


def key(number):
    return int.from_bytes(seen.key_of(f"/in/{number}"))


def value_of(tag):
    return seen.value_of(file("a", tag=tag))


def version(numbers, text):
    return dict.fromkeys(map(key, numbers), value_of(text))


VALUES = st.just(FORGOTTEN) | st.builds(
    seen.in_state, st.text(max_size=1).map(value_of), st.sampled_from([PRESENT, MISSED, SHELVED, 255])
)
WRITES = st.tuples(st.integers(0, 60), st.integers(0, 30), VALUES, st.booleans())


@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(st.lists(WRITES, min_size=3, max_size=15))
def test_records_come_back_as_a_plain_dict_would_have_them(writes):
    storage, expected = Storage(), {}
    with pytest.MonkeyPatch.context() as patch:
        # Small, so that a few writes fill pages and compact them.
        patch.setattr(seen, "_RECENT_RECORDS", 4)
        patch.setattr(seen, "_PAGE_RECORDS", 16)
        for first, count, value, restart in writes:
            changes = dict.fromkeys(map(key, range(first, first + count)), value)
            storage.record(changes)
            expected = {each: value for each, value in (expected | changes).items() if value != FORGOTTEN}
            loaded = storage.load()
            assert loaded.values == storage.live.values == expected
            assert loaded.in_view == storage.live.in_view == sum(seen.state_of(v) != SHELVED for v in expected.values())
            if restart:
                storage.live = loaded


def test_a_file_takes_at_most_48_stored_bytes_however_often_files_change():
    storage, chance, files = Storage(), random.Random(0), 20_000
    storage.record(version(range(files), "first"))
    for turn in range(30):
        storage.record(version(chance.sample(range(files), 700), f"turn {turn}"))
        assert storage.size <= 48 * files
        assert max(map(len, storage.pages.values())) < 500_000
    assert storage.load().values == storage.live.values


def test_a_few_new_files_write_no_page_and_a_trickle_makes_few():
    storage = Storage()
    storage.record(version(range(17_000), "v"))
    full_page = storage.memory.pages[0]
    storage.record(version([17_000], "v"))
    assert storage.pages_written == 2
    for start in range(17_001, 19_000, 20):
        storage.record(version(range(start, start + 20), "v"))
    assert (storage.memory.pages[0], len(storage.memory.pages)) == (full_page, 2)


def test_the_stored_form_never_changes():
    storage = Storage()
    storage.record({key(1): seen.value_of(file("a", tag="etag", checksum="md5"))})
    assert storage.memory.recent == "ylLaUg1vBpZ/BwAACGzsyn1jToTtAA=="


def test_a_record_of_format_1_keeps_its_version_and_tells_nothing_of_the_content():
    loaded = Seen()
    loaded.load_page("ylLaUg1vBpZ/B31jToTtAA==", 1)
    assert seen.is_same_version(loaded.values[key(1)], value_of("etag"))
    assert not seen.is_same_content(loaded.values[key(1)], value_of("etag"))


@pytest.mark.parametrize("text", ["AAAA", "not base64!"], ids=["cut short", "garbled"])
@pytest.mark.parametrize("format", [1, 2])
def test_damaged_records_are_refused(text, format):
    with pytest.raises(ValueError, match=r"cut short|base64"):
        Seen().load_page(text, format)
