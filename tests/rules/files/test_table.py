import random

import pytest

from onset.rules.files import table as tables
from onset.rules.files.table import Table, decode
from tests.rules.files.support import table


@pytest.mark.parametrize("seed", range(5))
def test_a_table_behaves_like_a_dict_through_splits_and_deletions(monkeypatch, seed):
    monkeypatch.setattr(tables, "_RECORDS_IN_A_BUCKET", 2)
    chance, subject, expected = random.Random(seed), Table(), {}
    keys = [0, 2**80 - 1, *(chance.getrandbits(80) for _ in range(400))]
    for turn in range(2000):
        key = chance.choice(keys)
        if chance.random() < 0.3:
            assert subject.pop(key, None) == expected.pop(key, None)
        else:
            subject[key] = expected[key] = chance.getrandbits(96)
        if turn % 100 == 0:
            assert (len(subject), dict(subject), dict(decode(b"".join(subject.encoded())))) == (
                len(expected),
                expected,
                expected,
            )
            listed = {key for key in expected if chance.random() < 0.8}
            prefixes = [key.to_bytes(10)[:8] for key in listed]
            absent = subject.without([b"".join(prefixes[:7]), b"".join(prefixes[7:])])
            assert dict(absent) == {key: expected[key] for key in expected.keys() - listed}


def test_a_key_is_not_found_inside_the_value_of_another():
    key = 0x0102030405060708090A
    subject = table({1: key << 8})
    assert key not in subject
    with pytest.raises(KeyError):
        del subject[key]
    subject[key] = 5
    assert dict(subject) == {1: key << 8, key: 5}
