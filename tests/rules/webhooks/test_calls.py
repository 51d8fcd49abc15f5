import gc
import json
import tracemalloc
from contextlib import suppress
from urllib.parse import urlencode

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onset.api import limits
from onset.api.inbox import Call, ReceiverConfig
from onset.rules.webhooks.bodies import Unreadable
from onset.rules.webhooks.calls import Filtered, Handshake, Request, call_of
from onset.rules.webhooks.storing import size_of
from tests.builders import at
from tests.senders import TYPES, signed, token_for

NOW, SPARE = at("12:00"), "f" * 16
FORM = {"content-type": "application/x-www-form-urlencoded"}


def read(body, *reads, headers=None, query="", auth="Bearer", **config):
    content = body if isinstance(body, bytes) else json.dumps(body).encode()
    config = ReceiverConfig(trigger="hook", auth=auth, secret="hook", reads=list(reads), **config)
    return call_of(Request(headers or {}, query, content), config, NOW, SPARE)


def test_only_mapped_values_are_stored_and_each_is_text():
    body = {"text": '$(id) `x` "y"', "number": 7, "flag": True, "list": [1, "é"], "nothing": None, "card": "4242"}
    call = read(body, *(f"body.{name}" for name in ("text", "number", "flag", "list", "nothing", "absent")))
    assert call.values == {"body.text": body["text"], "body.number": "7", "body.flag": "true", "body.list": '[1,"é"]'}
    assert "4242" not in call.model_dump_json()


@pytest.mark.parametrize("number", ["19.90", "0.00001", "12345678901234567.89", "1E3", "1e999", "0.5", "-0.0"])
def test_a_number_keeps_its_digits_and_still_counts_as_one(number):
    reads = ("body.n", "body", "to_string(body.n)", "max([body.n])", "type(body.n)")
    call = read(b'{"n": %s}' % number.encode(), *reads, filter="body.n > `-1`")
    assert list(call.values.values()) == [number, f'{{"n":{number}}}', number, number, "number"]


def test_a_number_of_megabytes_is_rounded_before_an_expression_can_copy_it():
    assert read(b'{"n": 1.%s}' % (b"0" * 1_000_000), "body.n | [@, @]").values == {"body.n | [@, @]": "[1.0,1.0]"}


def test_copies_of_a_long_integer_are_paid_for():
    assert "steps" in read(b'{"n": %s}' % (b"9" * 4300), "body.n" + " | [@, @, @, @, @, @, @, @]" * 4).error


@pytest.mark.parametrize("expression", ["body.at", "[body.shop, body.at]"])
def test_ids_that_differ_past_a_floats_precision_are_two(expression):
    keys = {read(b'{"shop": 1, "at": 1798773631.1234567%d}' % digits, id=expression).key for digits in (11, 89)}
    assert len(keys) == 2


@pytest.mark.parametrize("auth", TYPES)
def test_no_expression_can_read_the_credentials(auth):
    headers = signed(auth, token_for(auth), b"{}", NOW) | {"cookie": "session=1", "x-team": "data"}
    seen = json.loads(read(b"{}", "headers", headers=headers, auth=auth).values["headers"])
    assert seen["x-team"] == "data"
    assert not [name for name in seen if "signature" in name or name in ("authorization", "cookie")]


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (b'{"a": "\xc3\xa9 b"}', {"content-type": "application/json; charset=utf-8"}),
        (b'\xef\xbb\xbf{"a": "\\u00e9 b"}\r\n', {}),
        ('{"a": "é b"}'.encode("utf-16"), {"content-type": "text/plain"}),
        (b' {"a": "\xc3\xa9 b"}', FORM),
        (b"a=%C3%A9+b&c=", FORM),
    ],
    ids=["JSON", "with a BOM", "UTF-16", "curl -d", "a form"],
)
def test_a_body_reads_the_same_however_it_is_sent(body, headers):
    assert read(body, "body.a", headers=headers).values == {"body.a": "é b"}


def test_githubs_form_is_read_as_its_json():
    form = urlencode({"payload": '{"after": "abc"}'}).encode()
    assert read(form, "body.after", headers=FORM, auth="GitHub").values == {"body.after": "abc"}


def test_a_call_needs_no_body():
    assert read(b"", "query.day", "query.tag", query="day=2027-03-01&tag=a&tag=b").values == {
        "query.day": "2027-03-01",
        "query.tag": '["a","b"]',
    }


def test_half_a_character_is_replaced():
    assert read(b'{"a": "x\\ud83d"}', "body.a", id="body.a").values == {"body.a": "x\ufffd"}


@pytest.mark.parametrize(
    ("body", "headers", "complaint"),
    [
        (b"{'a': 1}", {}, "isn't JSON: Expecting property name"),
        (b'{"a": "\xff"}', {}, "isn't JSON in UTF-8"),
        (b"9" * 5000, {}, "4,300 digits"),
        (b"[" * 65 + b"]" * 65, {}, "nested more than 64"),
        (b"[" * 1_000_000, {}, "nested more than 64"),
        (b"a=1&" * 1001, FORM, "at most 1,000 fields"),
        (b"{}", {"content-encoding": "gzip"}, "must not be compressed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unreadable_body_says_why(body, headers, complaint):
    with pytest.raises(Unreadable, match=complaint):
        read(body, headers=headers)


def test_the_deepest_body_is_read():
    assert isinstance(read(b"[" * 64 + b"]" * 64), Call)


@pytest.mark.parametrize(
    ("auth", "body", "headers", "its_id"),
    [
        ("Bearer", {"id": "no"}, {}, None),
        ("Bearer", {}, {"idempotency-key": "k", "ce-id": "1", "ce-source": "/s"}, "k"),
        ("Bearer", {}, {"ce-id": "1", "ce-source": "/s"}, "/s 1"),
        ("Bearer", {"id": "1", "source": "/s"}, {"content-type": "application/cloudevents+json"}, "/s 1"),
        ("GitHub", {}, {"x-github-delivery": "d"}, "d"),
        ("Stripe", {"id": "evt_1"}, {}, "evt_1"),
        ("Slack", {"event_id": "Ev1"}, {}, "Ev1"),
        ("StandardWebhooks", {}, {"webhook-id": "msg_1"}, "msg_1"),
    ],
)
def test_each_sender_has_its_default_id(auth, body, headers, its_id):
    call = read(body, auth=auth, headers=headers)
    assert (call.id, call.key == SPARE) == (its_id, its_id is None)


@pytest.mark.parametrize(
    ("expression", "body"),
    [
        ("body.id", {}),
        ("body.id", {"id": ""}),
        ("[body.a, body.b]", {"a": 1}),
        ("to_string(body.id)", {}),
        ("join('-', [body.a, to_string(body.b)])", {"a": "a"}),
    ],
)
def test_a_call_that_lacks_its_id_is_new(expression, body):
    call = read(body, id=expression)
    assert (call.key, call.error) == (SPARE, None)


@pytest.mark.parametrize("gap", [{}, {"v": None}, {"v": ""}, {"v": []}, {"v": {}}], ids=str)
@pytest.mark.parametrize(
    "expression",
    [
        "body.items[*].v",
        "body.items[].v",
        "body.items[:2].v",
        "body.items[?k].v",
        "body.named.*.v",
        "body.items[*].[k, v]",
        "body.items[*].{k: k, v: v}",
        "[body.shop, body.items[*].[k, v]]",
        "[body.shop, body.items[1:].v]",
        "[body.shop, body.items[?v && k == 'b'].k]",
        "[body.shop, body.last.v]",
        "[body.shop, body.last.v == 'x']",
        "[body.shop, !(body.last.v)]",
        "map(&v, body.items)",
        "map(&[k, v], body.items)",
        "to_string(body.items[*].[k, v])",
        "to_array(body.last.v)",
        "type(body.last.v)",
        "body.last.v | to_array(@)",
        "join('', body.items[*].v)",
        "length(body.items[*].v)",
        "sort_by(reverse(body.items), &v)[0].k",
        "body.last.v == '2' && body.shop",
        "body.absent || body.items[*].v",
        "not_null(body.absent, body.items[*].v)",
    ],
)
def test_a_call_that_lacks_any_part_of_its_id_is_new(expression, gap):
    def call_with(fields):
        first, last = {"k": "a", "v": "1"}, {"k": "b", **fields}
        body = {"shop": "s", "items": [first, last], "named": {"a": first, "b": last}, "last": last}
        return read(body, id=expression)

    whole, lacking = call_with({"v": "2"}), call_with(gap)
    assert whole.key != SPARE
    assert (lacking.key, lacking.id, lacking.error) == (SPARE, None, None)


@pytest.mark.parametrize(
    ("expression", "its_id"),
    [
        ("body.absent || body.shop", "s"),
        ("[body.shop, body.absent] || body.shop", "s"),
        ("[body.shop, body.absent || '']", '["s",""]'),
        ("[body.shop, not_null(body.absent.id, `[]`)]", '["s",[]]'),
        ("body.absent | not_null(@, 'x')", "x"),
        ("body.absent.not_null(id, 'x')", "x"),
        ("body.items[*].[v || k]", '[[1],["b"]]'),
        ("map(&not_null(v, k), body.items)", '[1,"b"]'),
        ("body.items[?v].k", '["a"]'),
        ("body.items[?!v].k", '["b"]'),
        ("body.items[?v == `null`].k", '["b"]'),
        ("body.items[?!(v && k)].k", '["b"]'),
        ("body.items[?contains([v, k], 'b')].k", '["b"]'),
        ("body.absent != 'x' && body.shop || 'other'", "s"),
        ("[body.zero, body.no]", "[0,false]"),
        ("body.whole", '{"a":1,"b":null}'),
    ],
)
def test_fallbacks_and_conditions_in_an_id_may_read_what_is_missing(expression, its_id):
    items = [{"k": "a", "v": 1}, {"k": "b"}]
    body = {"shop": "s", "items": items, "zero": 0, "no": False, "whole": {"a": 1, "b": None}}
    assert read(body, id=expression).id == its_id


def test_a_costly_filter_leaves_the_id_and_the_values():
    call = read({"id": "a", "items": [0] * 100_000}, "body.id", id="body.id", filter="body.items[?@ == `1`]")
    assert (call.id, call.values) == ("a", {"body.id": "a"}) and "200,000 steps" in call.error


def test_a_body_is_freed_without_a_collection():
    gc.disable()
    tracemalloc.start()
    try:
        read(["ab"] * 100_000, "length(body)", filter="sort(body[:2])", id="body[0]")
        assert tracemalloc.get_traced_memory()[0] < 1_000_000
    finally:
        tracemalloc.stop()
        gc.enable()


def test_long_ids_differ_although_they_are_cut():
    one, other = (read({"id": "x" * 300 + end}, id="body.id") for end in "ab")
    assert one.id == other.id == "x" * 200 and one.key != other.key


def test_handshakes_come_before_the_filter():
    assert read({}, auth="GitHub", headers={"x-github-event": "ping"}, filter="body.no") == Handshake()
    assert read({"type": "url_verification", "challenge": "c"}, auth="Slack", filter="body.no") == Handshake("c")


@pytest.mark.parametrize(
    "config",
    [
        {"filter": "body.ref == 'main'"},
        {"filter": "starts_with(body.tag, 'v')"},
        {"start": at("12:01")},
        {"end": at("11:59")},
    ],
)
def test_a_call_is_filtered_out(config):
    assert isinstance(read({"ref": "other"}, **config), Filtered)


def test_a_call_is_kept_if_its_filter_fails():
    call = read({"ref": 7}, "body.ref", filter="starts_with(body.ref, 'v')")
    assert call.error == "spec.filter failed for the call: starts_with() was given a value of the wrong type"
    assert call.values == {"body.ref": "7"}


def test_a_value_that_is_too_large_is_left_out_with_an_error():
    call = read({"long": "x" * 40_000, "marks": "<" * 30_000, "short": "y"}, "body.long", "body.marks", "body.short")
    assert call.values == {"body.short": "y"}
    assert call.error == (
        "body.long is 40000 bytes long, over the limit of 32768; "
        "body.marks doesn't fit in the 98304 bytes that are stored of a call"
    )


_PIECES = st.sampled_from(
    [
        b"{",
        b"}",
        b"[",
        b"]",
        b'"a"',
        b":",
        b",",
        b"=",
        b"&",
        b"%",
        b"%ff",
        b"payload=",
        b'"\\ud800"',
        b"NaN",
        b"1e999",
        b"\0",
    ]
)


@settings(derandomize=True, deadline=None, database=None, max_examples=400)
@given(
    st.sampled_from(TYPES),
    st.lists(_PIECES | st.binary(max_size=3)).map(b"".join),
    st.sampled_from([{}, FORM, {"idempotency-key": "\udcff"}]),
    st.text(),
)
def test_any_request_is_refused_or_can_be_stored(auth, body, headers, query):
    with suppress(Unreadable):
        call = read(body, "body", "body.a", "query", "headers", auth=auth, headers=headers, query=query)
        assert Call.model_validate_json(call.model_dump_json()) == call
        assert size_of(call) < 2 * limits.CALL_BYTES


@pytest.mark.parametrize("expression", ["to_string([body.shop, body.order])", "to_string({o: body.order})"])
def test_an_id_that_lacks_a_part_is_no_id_even_as_text(expression):
    assert read({"shop": "s"}, id=expression).key == SPARE
    assert read({"shop": "s", "order": 1}, id=expression).key != SPARE


@pytest.mark.parametrize("spelling", [b"file=caf%%%X", b"file=caf%c"])
def test_ids_that_differ_only_in_bytes_that_are_not_utf_8_are_two(spelling):
    first, again, other = (read(spelling % byte, "body.file", headers=FORM, id="body.file") for byte in b"\xe9\xe9\xe8")
    assert first.key == again.key != other.key
    assert first.id == first.values["body.file"] == "caf\ufffd"


@pytest.mark.parametrize("condition", ["contains(body.text, body.absent)", "merge(body, body.absent)"])
def test_a_filter_whose_second_argument_is_missing_is_false(condition):
    assert isinstance(read({"text": "a"}, filter=condition), Filtered)


@pytest.mark.parametrize("expression", ["body", "to_string(body)", "not_null(body.order, to_string([body.a, body.b]))"])
def test_a_null_that_the_id_does_not_ask_for_leaves_it_an_id(expression):
    assert read({"order": 1, "note": None}, id=expression).key != SPARE
