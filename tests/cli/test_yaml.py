"""The expected values are what kubectl 1.34 made of the same text."""

import codecs

import pytest
import yaml

from onset.cli.manifests.yaml_reader import Unreadable, read_documents
from onset.cli.manifests.yaml_writer import to_yaml


def read(text):
    documents = read_documents(text if isinstance(text, bytes) else text.encode())
    return [(each.line, str(each)) if isinstance(each, Unreadable) else each.value for each in documents]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[(text, text) for text in ("9:00", "2027-01-01", "2027-01-01T00:00:00Z", "=", "<<", "0 0 * * ?")],
        *[("NO", False), ("n", False), ("y", True), ("~", None), ("'NO'", "NO"), ("nO", "nO")],
        *[("010", 8), ("0o10", 8), ("08", 8), ("1e3", 1000), ("1.0", 1), ("1_000", 1000), ("0x1F", 31), (".5", 0.5)],
        *[("!!str 5", "5"), ('!!int "3"', 3), ("!foo bar", "bar")],
    ],
)
def test_scalars(text, value):
    ((found,),) = read(f"[{text}]")
    assert (found, type(found)) == (value, type(value))


@pytest.mark.parametrize(
    ("text", "value"),
    [
        pytest.param("{a: 1, a: 2}", {"a": 2}, id="the later of two keys wins"),
        pytest.param("{<<: *b, p: 5}", {"p": 5, "q": 2}, id="a key after a merge wins"),
        pytest.param("{p: 5, <<: *b}", {"p": 1, "q": 2}, id="a merge after a key wins"),
        pytest.param("{<<: [{p: 7}, *b]}", {"p": 7, "q": 2}, id="the first of several merges wins"),
        pytest.param("{1: a, yes: b}", {"1": "a", "true": "b"}, id="keys become text"),
        pytest.param("[&b 3, *b]", [3, 3], id="an anchor can be given again"),
    ],
)
def test_mappings(text, value):
    assert read(f"base: &b {{p: 1, q: 2}}\nit: {text}")[0]["it"] == value


@pytest.mark.parametrize(
    "data",
    [
        codecs.BOM_UTF8 + "a: é\r\n--- # next\r\nb: 1\r\n".encode(),
        "a: é\r\n---\r\nb: 1".encode("utf-16"),
        "---\n# nothing\n---\na:\té\n...\n---\n\n---\nb: 1\n---\n".encode(),
        b'{\n\t"a": "\\u00e9"\n}\n{"b": 1}',
    ],
    ids=["BOM and CRLF", "UTF-16", "empty documents", "a stream of JSON"],
)
def test_files_as_people_save_them(data):
    assert read(data) == [{"a": "é"}, {"b": 1}]


def test_json_with_a_surrogate_pair():
    assert read('{"a": "\\ud83d\\ude00"}') == [{"a": "😀"}]


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("a:\n\tb: 1", 2, "not tabs"),
        ("a: 1\ncron: */5 * * * *", 2, "in quotes"),
        ("```yaml\na: 1", 1, "Markdown fence"),
        ("a:\N{NO-BREAK SPACE}1\nb: 2", 2, "no-break space"),
        ("cron: @daily", 1, "in quotes"),
        ("a: &a [*a]", 1, "names no anchor"),
        ("a: {{ .Values.a }}", 1, "render it first"),
        ("a: {<<: 1}", 1, "needs a mapping"),
        ("a: 1\nb: \x07", 2, "not valid YAML"),
        (b"a: 1\nb: \xe9", 2, "not UTF-8"),
        pytest.param("[" * 5000, 1, "nest", id="deep"),
        pytest.param(
            "a0: &a0 lol\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 30)),
            7,
            "aliases expand",
            id="an alias bomb",
        ),
    ],
)
def test_what_cannot_be_read_names_its_line(text, line, cause):
    ((found_line, message),) = read(text)
    assert found_line == line
    assert cause in message


def test_a_broken_document_spoils_no_other():
    first, (line, _), last = read("a: 1\n---\nb: ]\n---\nc: 3")
    assert (first, line, last) == ({"a": 1}, 3, {"c": 3})


def test_what_is_written_reads_back_the_same_in_both_dialects():
    value = {"y": ["n", "1e3", "08", "0o7", "9:00", "2027-01-01", "", "a\nb\n", "\x1b[31m", "*/5 * * * *", "<<", 1]}
    text = to_yaml([value])
    assert read(text) == [yaml.safe_load(text)] == [value]
    assert "\x1b" not in text
