import pytest

from onset.api import kinds
from onset.rules.runs.outputs import outputs_of, parse_outputs
from tests.builders import ended, pod, read

WRITTEN = {
    "lines": ("dir=/out\nrows=12\n", {"dir": "/out", "rows": "12"}),
    "CRLF and blank lines": ("a=1\r\n\r\nb=2\r\n", {"a": "1", "b": "2"}),
    "values exactly as written": ('q= x="y" $(z) \nempty=', {"q": ' x="y" $(z) ', "empty": ""}),
    "separators that only Python takes for line ends": ("a=1\u20282\x0c3", {"a": "1\u20282\x0c3"}),
    "the last of two": ("a=1\na=2", {"a": "2"}),
    "JSON": ('\n {"text": "two\\nlines é"}\r\n', {"text": "two\nlines é"}),
    "JSON numbers as written": ('{"v": 1.10, "n": 12345678901234567890}', {"v": "1.10", "n": "12345678901234567890"}),
    "other JSON values": ('{"ok": true, "no": null, "l": [1, "é"]}', {"ok": "true", "l": '[1, "é"]'}),
    "prose": ("All done.\nHave a nice day.", {}),
}
UNTRUSTED = {
    "a value over two lines": ("note=first\nsecond", "isn't name=value, 'second'"),
    "unfinished JSON": ('{"a": "1"', "not one JSON object"),
    "two JSON objects": ('{"a": "1"}\n{"b": "2"}', "not one JSON object"),
    "half of a surrogate pair": ('{"a": "\\ud800"}', "not one JSON object"),
    "JSON nested beyond reason": ('{"a":' + "[" * 4000, "not one JSON object"),
}


@pytest.mark.parametrize(("message", "outputs"), WRITTEN.values(), ids=WRITTEN)
def test_outputs(message, outputs):
    assert parse_outputs(message) == outputs


@pytest.mark.parametrize(("message", "said"), UNTRUSTED.values(), ids=UNTRUSTED)
def test_what_is_only_partly_readable_is_an_error(message, said):
    with pytest.raises(ValueError, match=said):
        parse_outputs(message)


@pytest.mark.parametrize(
    ("init_containers", "limit"),
    [pytest.param(0, 4096, id="a container's limit"), pytest.param(5, 2048, id="its share of the pod's")],
)
def test_text_that_reaches_a_limit_is_reported_and_never_passed_on(init_containers, limit):
    def written(size):
        message = "a=" + "é" * 500 + "x" * (size - 1002)
        init = {f"init-{n}": ended() for n in range(init_containers)}
        return outputs_of([pod("Succeeded", {"main": ended(message=message)}, init=init)])

    assert (list(written(limit - 1).values), written(limit - 1).errors) == (["a"], [])
    assert written(limit).values == {}
    assert f"limit of {limit} bytes" in written(limit).errors[0]


def test_the_outputs_of_very_many_pods_are_refused_as_a_whole():
    outputs = outputs_of([pod("Succeeded", {"main": ended(message=f"part{n}=" + "x" * 4000)}) for n in range(40)])
    assert (outputs.values, len(outputs.errors)) == ({}, 1)


def test_containers_add_up_and_one_that_is_unreadable_spoils_no_other():
    states = {"main": ended(message="b=main"), "side": ended(message="{")}
    init = {"onset-fetch-0": ended(message="ours=1"), "first": ended(message="a=first\nb=first")}
    outputs = outputs_of([pod("Succeeded", states, init=init)])
    assert outputs.values == {"a": "first", "b": "main"}
    assert ["container side" in error for error in outputs.errors] == [True]


@pytest.mark.parametrize(("code", "values"), [(0, {"a": "1"}), (1, {})], ids=["after success", "after failure"])
def test_text_that_may_be_the_log_is_no_output(code, values):
    spec = {"containers": [{"name": "main", "terminationMessagePolicy": "FallbackToLogsOnError"}]}
    status = {"containerStatuses": [{"name": "main", "state": ended(code, message="a=1")}]}
    assert outputs_of([read(kinds.POD, "p", spec, status)]).values == values
