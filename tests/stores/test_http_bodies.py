"""A download is the published bytes, whole, or an error."""

import gzip
import random
import zlib
from hashlib import sha256
from types import SimpleNamespace

import pytest

from onset.api.filetrigger import Compare
from onset.stores import FileChanged, StoreError
from onset.stores.http import store
from onset.stores.http.body import Limit
from tests.servers import Nginx
from tests.stores.curl import curl
from tests.stores.fakes import Website

CSV = random.Random(1).randbytes(150_000).hex(",", 4).encode()
PACKED = gzip.compress(CSV)
MEMBERS = gzip.compress(CSV[:1000]) + gzip.compress(CSV[1000:])
RAW_DEFLATE = zlib.compress(CSV, wbits=-zlib.MAX_WBITS)
OK = b"HTTP/1.1 200 OK\r\n"


class Recording(Website):
    """Answers every request with these bytes, and closes the connection."""

    def serve(self, sock):
        sock.recv(65536)
        sock.sendall(self.answer)


def version_of(content):
    """As every release has computed it."""
    return sha256(content).hexdigest()[:32]


def assert_refused(client, path, reason):
    assert client.failure(path).reason == reason
    with pytest.raises(StoreError) as raised:
        client.read(path)
    assert raised.value.reason == reason


@pytest.fixture(scope="module")
def publisher():
    locations = """
        location /labelled/ { add_header Content-Encoding gzip; }
        location /compressing/ { gzip on; gzip_types *; }
        location /both/ { gzip on; gzip_types *; add_header Content-Encoding gzip; }
        location ~ ^/latest/(.*)/now$ { return 302 /$1/day.tar.gz; }
    """
    with Nginx(login=False, directives=locations) as server:
        yield server


@pytest.mark.servers
@pytest.mark.parametrize("place", ["labelled", "compressing", "both", "plain"])
@pytest.mark.parametrize("path", ["/{}/day.tar.gz", "/{}/DAY.TGZ?a=1", "/latest/{}/now"])
def test_a_gzip_file_arrives_as_curl_saves_it(publisher, connect, place, path):
    for name in ("day.tar.gz", "DAY.TGZ"):
        publisher.put(f"/{place}/{name}", PACKED)
    client, path = connect(publisher), path.format(place)
    entry = client.entry(path)
    assert client.read(path, entry.version) == curl(publisher.url + path) == PACKED
    assert (entry.size, entry.version) == (len(PACKED), version_of(CSV if place in ("labelled", "both") else PACKED))


@pytest.mark.parametrize(
    ("path", "headers"),
    [
        ("/export", {"Content-Type": "application/gzip"}),
        ("/get.php", {"Content-Disposition": 'attachment; filename="day.tar.gz"'}),
        ("/get?file=day.tgz", {}),
        ("/latest", {"Content-Type": "application/x-tar"}),
        ("/blobs/42", {"Content-Type": "binary/octet-stream"}),
        ("/blobs/42", {}),
    ],
)
@pytest.mark.servers
def test_a_gzip_file_is_known_by_other_signs_than_its_path(connect, path, headers):
    with Website(lambda request: (200, {"Content-Encoding": "x-gzip", **headers}, PACKED)) as site:
        assert connect(site).read(path) == curl(site.url + path) == PACKED


@pytest.mark.parametrize(
    ("coding", "body"),
    [
        pytest.param("gzip", PACKED, id="gzip"),
        pytest.param("X-GZIP", PACKED, id="x-gzip"),
        pytest.param("gzip", MEMBERS, id="several members"),
        pytest.param("gzip", PACKED + bytes(100), id="padded"),
        pytest.param("gzip, gzip", gzip.compress(PACKED), id="twice"),
        pytest.param("deflate", zlib.compress(CSV), id="deflate"),
        pytest.param("deflate", RAW_DEFLATE, id="raw deflate"),
        pytest.param("gzip", CSV, id="labelled but plain"),
        pytest.param("UTF-8", CSV, id="not a coding"),
    ],
)
def test_compression_for_the_transfer_is_undone(connect, coding, body):
    with Website(lambda request: (200, {"Content-Encoding": coding}, body)) as site:
        client = connect(site)
        assert (client.read("/a.csv"), client.entry("/a.csv").version) == (CSV, version_of(CSV))


@pytest.mark.parametrize(("coding", "own_name"), [("br", "/a.csv.br"), ("zstd", "/a.zst")])
@pytest.mark.servers
def test_a_compression_that_onset_cannot_undo_is_no_csv(connect, coding, own_name):
    with Website(lambda request: (200, {"Content-Encoding": coding}, b"\x0b\x01\x80one\x03")) as site:
        assert_refused(connect(site), "/a.csv", "BadResponse")
        assert connect(site).read(own_name) == curl(site.url + own_name)


@pytest.mark.parametrize("path", ["/a.csv", "/a.csv.gz"])
@pytest.mark.parametrize(
    ("coding", "body"),
    [
        *(pytest.param("gzip", PACKED[:end], id=f"gzip to {end}") for end in (0, 1, 5, 100_000, -8, -1)),
        pytest.param("gzip", MEMBERS[:-100], id="in the second member"),
        pytest.param("gzip", PACKED + PACKED[:1], id="just into the second member"),
        pytest.param("deflate", zlib.compress(CSV)[:-4], id="deflate"),
        pytest.param("deflate", RAW_DEFLATE[:-50], id="raw deflate"),
    ],
)
def test_a_compressed_body_that_is_cut_short_is_an_error(connect, path, coding, body):
    with Website(lambda request: (200, {"Content-Encoding": coding}, body)) as site:
        assert_refused(connect(site), path, "ConnectionLost")


def test_an_unlabelled_gzip_file_of_no_stated_length_must_be_whole(connect):
    with Website(lambda request: (200, {}, PACKED if "whole" in request.path else PACKED[:-1])) as site:
        assert connect(site).read("/whole.gz") == PACKED
        assert_refused(connect(site), "/cut.gz", "ConnectionLost")


@pytest.mark.parametrize("body", [PACKED[:-8] + bytes(8), MEMBERS[:-8] + bytes(8)], ids=["first", "second"])
def test_a_damaged_member_is_an_error(connect, body):
    with Website(lambda request: (200, {"Content-Encoding": "gzip"}, body)) as site:
        assert_refused(connect(site), "/a.csv", "BadResponse")


@pytest.mark.parametrize(
    "answer",
    [
        pytest.param(b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" + OK + b"\r\none", id="103"),
        pytest.param(b"HTTP/1.1 102 Processing\r\n\r\n" * 3 + OK + b"Content-Length: 3\r\n\r\none", id="102"),
        pytest.param(b"HTTP/1.1 203 Copy\r\n\r\none", id="203"),
        pytest.param(b"HTTP/1.1 206 Part\r\nContent-Range: bytes 0-2/3\r\n\r\none", id="a 206 of everything"),
        pytest.param(OK + b"A b: c\r\nTransfer-Encoding: chunked \r\n\r\n3\r\none\r\n0\r\n\r\n", id="untidy headers"),
        pytest.param(OK + b"Content-Length: 3, 3\r\n\r\none and more", id="a repeated length"),
        pytest.param(OK + b"Transfer-Encoding: identity, chunked\r\n\r\n3\r\none\r\n0\r\n\r\n", id="identity"),
    ],
)
@pytest.mark.servers
def test_unusual_answers_give_what_they_give_curl(connect, answer):
    with Recording(answer) as site:
        client = connect(site)
        assert client.read("/a.csv", client.entry("/a.csv").version) == curl(f"{site.url}/a.csv") == b"one"


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        pytest.param(OK + b"Content-Ty", "ConnectionLost", id="in the headers"),
        pytest.param(OK + b"Content-Length: 9\r\n\r\none", "ConnectionLost", id="with a length"),
        pytest.param(OK + b"A b: c\r\nContent-Length: 9\r\n\r\none", "ConnectionLost", id="after a malformed header"),
        pytest.param(OK + b"Transfer-Encoding: chunked\r\n\r\n3\r\none\r\n", "ConnectionLost", id="between chunks"),
        pytest.param(OK + b"Transfer-Encoding: chunked\r\n\r\n9\r\none", "ConnectionLost", id="in a chunk"),
        pytest.param(OK + b"Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n", "BadResponse", id="unknown framing"),
        pytest.param(b"HTTP/1.1 206 Part\r\nContent-Range: bytes 0-2/9\r\n\r\none", "BadResponse", id="a part"),
        pytest.param(b"HTTP/1.1 206 Part\r\nContent-Range: bytes 0-8/9\r\n\r\none", "ConnectionLost", id="a cut 206"),
    ],
)
def test_an_incomplete_answer_is_an_error(connect, answer, reason):
    with Recording(answer) as site:
        assert_refused(connect(site), "/a.csv", reason)


def test_a_gzip_file_that_is_labelled_only_on_request_keeps_its_version(connect):
    def answer(request):
        return 200, {"Content-Encoding": "gzip"} if request.headers["Accept-Encoding"] == "gzip" else {}, PACKED

    with Website(answer) as site:
        client = connect(site)
        assert (client.entry("/a.gz").version, client.read("/a.gz")) == (version_of(CSV), PACKED)


@pytest.mark.parametrize("refusal", [400, 403, 406, 415])
@pytest.mark.parametrize("compare", [Compare.AUTO, Compare.ETAG])
@pytest.mark.servers
def test_a_server_that_needs_an_accept_header_gets_one(connect, refusal, compare):
    with Website(
        lambda request: (200, {"ETag": "1"}, CSV) if request.headers["Accept"] else (refusal, {}, b"")
    ) as site:
        client = connect(site)
        assert client.read("/a.csv", client.entry("/a.csv", compare).version) == curl(f"{site.url}/a.csv") == CSV


def test_a_server_that_answers_without_an_accept_header_keeps_its_version(connect):
    with Website(lambda request: (200, {}, b"{}" if request.headers["Accept"] else CSV)) as site:
        assert connect(site).entry("/export").version == version_of(CSV)


def test_no_content_is_no_file_unless_that_is_what_fired(connect):
    with Website(lambda request: (204, {"ETag": '"1"'}, b"")) as site:
        client = connect(site)
        assert client.listed("/a.csv") == []
        with pytest.raises(FileChanged):
            client.read("/a.csv", version_of(CSV))
        for version in (version_of(b""), client.entry("/a.csv", Compare.ETAG).version):
            assert client.read("/a.csv", version) == b""


class Negotiating(Website):
    """Compresses when asked to, states no length, and sends only a `share` of the body."""

    def serve(self, sock):
        is_asked = b"gzip" in sock.recv(65536)
        body, label = (PACKED, b"Content-Encoding: gzip\r\n") if is_asked else (CSV, b"")
        kind, share = self.answer
        sock.sendall(OK + label + b"Content-Type: %s\r\n\r\n" % kind + body[: int(len(body) * share)])


@pytest.mark.parametrize("kind", [b"text/csv", b"application/octet-stream"])
@pytest.mark.parametrize("path", ["/export", "/grid.nc", "/rates.csv"])
def test_gzip_shows_whether_a_body_without_a_length_is_whole(connect, path, kind):
    with Negotiating((kind, 1)) as site:
        assert connect(site).read(path) == CSV
    with Negotiating((kind, 0.5)) as site:
        assert_refused(connect(site), path, "ConnectionLost")


def test_a_data_file_that_is_named_only_by_a_header_is_decompressed(connect):
    headers = {"Content-Encoding": "gzip", "Content-Disposition": 'attachment; filename="rates.csv"'}
    with Website(lambda request: (200, headers, PACKED)) as site:
        assert connect(site).read("/export") == CSV


AMBIGUOUS = {"Content-Encoding": "gzip", "Content-Type": "application/octet-stream"}


@pytest.fixture
def pauses(monkeypatch):
    monkeypatch.setattr(store, "time", SimpleNamespace(sleep=(slept := []).append))
    return slept


@pytest.mark.parametrize("later", [410, 401, 403, 429, 500])
def test_an_address_that_works_once_is_downloaded_although_its_label_is_ambiguous(connect, pauses, later):
    answers = iter([(200, AMBIGUOUS, PACKED)])
    with Website(lambda request: next(answers, (later, {}, b""))) as site:
        assert connect(site, {"token": "once"}, secretName="login").read("/export") == CSV


@pytest.mark.parametrize("status", [403, 429, 503])
def test_a_passing_fault_does_not_decide_what_a_label_means(connect, pauses, status):
    answers = iter([(200, AMBIGUOUS, PACKED), (status, {"Retry-After": "5"}, b""), (200, AMBIGUOUS, PACKED)])
    with Website(lambda request: next(answers)) as site:
        assert connect(site).read("/blobs/42") == PACKED
        assert {request.command for request in site.requests} == {"GET"}
    assert pauses == [0, 5]


@pytest.mark.parametrize("status", [200, 203, 206])
def test_a_stored_gzip_file_is_the_first_body_and_is_never_inflated_to_disk(connect, monkeypatch, status):
    monkeypatch.setattr(store, "DOWNLOADING", Limit((len(PACKED) + len(CSV)) // 2, 100))
    headers = AMBIGUOUS | {"Content-Range": f"bytes 0-{len(PACKED) - 1}/{len(PACKED)}"}
    bodies = iter([PACKED, bytes(len(PACKED))])
    with Website(lambda request: (status, headers, next(bodies))) as site:
        assert connect(site).read("/blobs/42") == PACKED


def test_a_body_that_is_inflated_afterwards_keeps_to_the_limit(connect, monkeypatch):
    monkeypatch.setattr(store, "DOWNLOADING", Limit(len(CSV) - 1, 100))
    with Negotiating((b"application/octet-stream", 1)) as site, pytest.raises(StoreError) as raised:
        connect(site).read("/export")
    assert raised.value.reason == "BodyTooLarge"


@pytest.mark.parametrize("path", ["/calls.vcf.bgz", "/a.gzip", "/logo.svgz", "/get?name=calls.bgz"])
def test_a_name_that_says_gzip_needs_no_second_request(connect, path):
    answers = iter([(200, AMBIGUOUS, PACKED)])
    with Website(lambda request: next(answers, (410, {}, b""))) as site:
        assert connect(site).read(path) == PACKED
