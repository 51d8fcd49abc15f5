"""Stores that list, or describe an object, in their own way."""

import gzip
import secrets
from hashlib import md5

import boto3
import pytest

from onset.stores import FileChanged, StoreError
from tests.stores.quirky_bucket import QuirkyBucket, error

KEYS = [f"{folder}{number}" for folder in ("in/", "in/a/", "in/b/", "in/old/", "in/z/") for number in range(7)]
CSV = b"a,b\n" * 100
ETAG = f'"{md5(CSV).hexdigest()}"'
PACKED = gzip.compress(CSV)
LISTED = "Fri, 01 Jan 2027 00:00:00 GMT"
HEADERS = {"ETag": ETAG, "Last-Modified": LISTED, "Content-Length": len(CSV)}


def no_token(last):
    return ""


def refuses_v2(status, code):
    return lambda request: error(status, code) if "list-type" in request.query else None


WAYS_TO_LIST = {
    "takes V2 for V1": {"obeys": ["marker"], "token": no_token},
    "takes V2 for V1, with NextMarker": {"obeys": ["marker"], "token": "<NextMarker>{}</NextMarker>".format},
    "answers V2 with 501": {"obeys": ["marker"], "token": no_token, "interfere": refuses_v2(501, "NotImplemented")},
    "answers V2 with 400": {"obeys": ["marker"], "token": no_token, "interfere": refuses_v2(400, "InvalidArgument")},
    "has only V2, and no token": {"obeys": ["start-after"], "token": no_token},
    "ignores its token": {"obeys": ["marker"]},
    "ignores its ever new tokens": {
        "obeys": ["start-after"],
        "token": lambda _: f"<NextContinuationToken>{secrets.token_hex()}</NextContinuationToken>",
    },
    "ignores StartAfter": {"obeys": ["continuation-token"]},
    "lists out of order": {"in_order": False},
}


@pytest.mark.parametrize("quirks", WAYS_TO_LIST.values(), ids=WAYS_TO_LIST)
@pytest.mark.parametrize(("path", "count"), [("/in/", 7), ("/in/**", 35), ("/in/?/*", 21), ("/in/a/3", 1)])
def test_every_key_is_listed_once(connect, quirks, path, count):
    with QuirkyBucket(KEYS, **quirks) as bucket:
        paths = connect(bucket).paths(path)
    assert len(paths) == len(set(paths)) == count


@pytest.mark.parametrize(
    "quirks",
    [{"obeys": []}, {"obeys": [], "token": no_token}, {"in_order": False, "token": no_token}],
    ids=["the same page again", "no token", "no token and no order"],
)
def test_a_listing_that_cannot_be_continued_fails(connect, quirks):
    with QuirkyBucket(KEYS, **quirks) as bucket:
        assert "no way to continue" in connect(bucket).failure("/in/**").message


@pytest.mark.parametrize(("path", "count"), [("/in/[0-3]", 4), ("/in/o*/*", 7), ("/in/?/*", 21), ("/in/a/3", 1)])
def test_a_directory_bucket(connect, path, count):
    def its_limits(request):
        if request.path.endswith("?session"):
            return None
        if request.headers["x-amz-s3session-token"] != "t":
            return error(403, "AccessDenied")
        is_supported = request.query.get("prefix", "/").endswith("/") and "start-after" not in request.query
        return None if is_supported else error(400, "InvalidRequest")

    with QuirkyBucket(KEYS, its_limits, in_order=False) as bucket:
        client = connect(bucket, bucket="files--use1-az4--x-s3")
        assert len(client.paths(path)) == count
        entry = client.listed(path)[0]
        assert client.read(entry.path, entry.version) == b"data"


def download(connect, headers, body=CSV, *, status=200, then=None, **quirks):
    """Lists the one object, changes the bucket's fields to `then`, and downloads the version that was listed."""
    headers = {name: value for name, value in (HEADERS | headers).items() if value is not None}
    with QuirkyBucket(["a.csv"], **{"stored": CSV, "download": (status, headers, body)} | quirks) as bucket:
        client = connect(bucket)
        version = client.entry("/a.csv").version
        vars(bucket).update(then or {})
        ours = client.read("/a.csv", version)
        plain = boto3.Session("tester", "dummy").client("s3", endpoint_url=bucket.url, region_name="us-east-1")
        assert ours == plain.get_object(Bucket="files", Key="a.csv")["Body"].read()
        return ours


NO_LISTING = {"interfere": lambda request: error(403, "AccessDenied") if request.query else None}
PACKED_ETAG = f'"{md5(PACKED).hexdigest()}"'
SAME_OBJECT = {
    "inflated": ({"ETag": PACKED_ETAG}, {"stored": PACKED}),
    "inflated, of no stated length": ({"ETag": f"W/{PACKED_ETAG}", "Content-Length": None}, {"stored": PACKED}),
    "a weak ETag": ({"ETag": f"W/{ETAG}"}, {}),
    "an ETag in capitals, without quotes": ({"ETag": ETAG.upper().strip('"')}, {}),
    "no ETag and no date": ({"ETag": None, "Last-Modified": None}, {}),
    "a second later": ({"Last-Modified": "Fri, 01 Jan 2027 00:00:01 GMT"}, {}),
    "in another time zone": ({"Last-Modified": "Fri, 01 Jan 2027 08:00:00 GMT"}, {}),
    "listed with its encrypted size": ({"ETag": '"e"'}, {"stored": CSV + bytes(32), "etag": "e"}),
    "another digest than the listing's MD5": ({"ETag": f'"{"0" * 32}"'}, {}),
}


@pytest.mark.parametrize("then", [{}, NO_LISTING, {"keys": []}], ids=["listed", "may not list", "withdrawn"])
@pytest.mark.parametrize(("headers", "quirks"), SAME_OBJECT.values(), ids=SAME_OBJECT)
def test_an_unchanged_object_arrives_as_boto3_gets_it(connect, headers, quirks, then):
    assert download(connect, headers, then=then, **quirks) == CSV


def test_a_small_object_may_shrink_when_it_is_inflated(connect):
    headers = {"Content-Length": None, "ETag": 'W/"e"', "x-goog-stored-content-encoding": "gzip"}
    assert download(connect, headers, b"a", stored=gzip.compress(b"a"), etag="e") == b"a"


def test_a_listing_may_have_another_sort_of_etag(connect):
    assert download(connect, {}, etag=f"{'0' * 32}-2") == CSV


def test_an_encoded_object_is_not_decoded(connect):
    headers = {"Content-Encoding": "gzip", "Content-Length": len(PACKED), "ETag": PACKED_ETAG}
    assert download(connect, headers, PACKED, stored=PACKED) == PACKED


@pytest.mark.parametrize(
    "then", [{"stored": CSV.upper()}, {}, NO_LISTING], ids=["listed", "a stale listing", "may not list"]
)
def test_another_object_is_refused(connect, then):
    with pytest.raises(FileChanged):
        download(connect, {"ETag": f'"{md5(CSV.upper()).hexdigest()}"'}, CSV.upper(), then=then)


@pytest.mark.parametrize("then", [{"stored": b"new"}, NO_LISTING], ids=["listed", "may not list"])
def test_another_object_without_an_etag_is_refused(connect, then):
    with pytest.raises(FileChanged):
        download(connect, {"ETag": None, "Content-Length": 3}, b"new", then=then)


@pytest.mark.parametrize(
    ("status", "headers", "body", "reason"),
    [
        (200, {}, CSV[:50], "ConnectionLost"),
        (200, {"Content-Length": None}, CSV[:50], "ConnectionLost"),
        (200, {"Content-Length": None, "ETag": f"W/{ETAG}"}, CSV[:200], "ConnectionLost"),
        (200, {"Content-Length": None, "x-goog-stored-content-encoding": "identity"}, CSV[:200], "ConnectionLost"),
        (200, {"Content-Length": None, "x-goog-stored-content-encoding": "gzip"}, CSV[:50], "ConnectionLost"),
        (206, {"Content-Length": 50, "Content-Range": "bytes 0-49/400"}, CSV[:50], "BadResponse"),
        (204, {"Content-Length": None}, b"", "BadResponse"),
        (200, dict.fromkeys(HEADERS) | {"Content-Type": "text/html"}, b"<html>" * 100, "BadResponse"),
    ],
    ids=[
        "cut short",
        "cut short, of no stated length",
        "cut short, with a weak ETag",
        "cut short by Google",
        "cut short and inflated",
        "a part",
        "no content",
        "a proxy's page",
    ],
)
def test_other_bytes_than_the_object_are_an_error_but_no_change(connect, status, headers, body, reason):
    with pytest.raises(StoreError) as raised:
        download(connect, headers, body, status=status)
    assert raised.value.reason == reason
