import json
import secrets

import botocore.utils
import pytest

from onset.stores import LoginRejected
from tests.servers import Nginx, certificates
from tests.stores.fakes import Bucket, Website

WORKLOAD = {"secretName": None, "serviceAccountName": "reader"}
FAR_OFF = "2999-01-01T00:00:00Z"
KEYS = [f"in/{number:04}" for number in range(2500)]


def refusal(status, code):
    details = f"<Code>{code}</Code><Message>hunter2</Message><RequestId>{secrets.token_hex()}</RequestId>"
    return status, {}, f"<Error>{details}</Error>".encode()


@pytest.mark.servers
def test_folder_markers_never_count_but_empty_files_do(minio, connect, top):
    for key in ("in/", "in/new/", "in/new/_SUCCESS", "in/empty.csv/"):
        minio.put(f"{top}/{key}", "")
    client = connect(minio)
    assert [entry.path for entry in client.listed(f"{top}/in/**")] == [f"{top}/in/new/_SUCCESS"]
    assert client.scan(f"{top}/in/") == client.scan(f"{top}/absent/") == []


@pytest.mark.servers
def test_a_policy_on_one_prefix_is_enough_and_others_are_denied(minio, connect, top, monkeypatch):
    minio.put(f"{top}/public/a.csv", "data")
    minio.allow_anonymous(f"{top[1:]}/public/")
    monkeypatch.setenv("SSL_CERT_FILE", str(minio.folder / "certs/ca.crt"))
    client = connect(minio, secretName=None, anonymous=True)
    assert client.paths(f"{top}/public") == client.paths(f"{top}/public/*") == [f"{top}/public/a.csv"]
    assert client.read(f"{top}/public/a.csv") == b"data"
    for path in (f"{top}/private", f"{top}/private/"):
        error = client.failure(path)
        assert error.reason == "AccessDenied"
        assert f"list s3://files{top}/private/" in error.message


@pytest.mark.servers
def test_a_session_token_is_sent(minio, connect):
    role = minio.client_for("sts").assume_role(RoleArn="arn:aws:iam::000000000000:role/x", RoleSessionName="test")
    keys = role["Credentials"]
    secret = minio.secret() | {
        "AWS_ACCESS_KEY_ID": keys["AccessKeyId"],
        "AWS_SECRET_ACCESS_KEY": keys["SecretAccessKey"],
    }
    assert connect(minio, secret | {"AWS_SESSION_TOKEN": keys["SessionToken"]}).scan("/absent/") == []
    assert isinstance(connect(minio, secret).failure(), LoginRejected)


@pytest.mark.servers
def test_mistakes_are_told_apart(minio, connect):
    assert connect(minio, bucket="absent").failure().reason == "NoSuchBucket"
    assert connect(minio, bucket="not a bucket").failure().reason == "BadAddress"
    assert connect(minio, region="not a region").failure().reason == "BadAddress"
    assert isinstance(connect(minio, minio.secret() | {"AWS_ACCESS_KEY_ID": "nobody"}).failure(), LoginRejected)


@pytest.mark.servers
def test_a_store_accepts_our_leap(minio, connect, top):
    minio.put_many({f"{top}/{name}": b"" for name in ["a/1", *(f"old/{n}" for n in range(1001)), "old0", "z/1"]})
    client = connect(minio)
    matcher = client.matcher(f"{top}/**", ["old/"])
    listed = [entry.path for chunk in client.store.scan([matcher]) for entry in chunk]
    assert list(filter(matcher.matches, listed)) == [f"{top}/a/1", f"{top}/old0", f"{top}/z/1"]
    assert len(listed) < 1004


def test_an_unwanted_directory_costs_one_page(connect):
    with Bucket(["a/1/x", *(f"archive/{n}/x" for n in range(5000)), "b/1/x"]) as bucket:
        assert connect(bucket).paths("/?/*/x") == ["/a/1/x", "/b/1/x"]
        assert len(bucket.requests) == 2


def test_a_listing_begins_at_the_fixed_prefix(connect):
    with Bucket() as bucket:
        connect(bucket).scan("/in/day-*.csv")
        (request,) = bucket.requests
        assert request.path.startswith("/files?")
        assert (request.query["prefix"], request.query["delimiter"]) == ("in/day-", "/")


def test_doubled_and_leading_slashes_are_kept(connect):
    with Bucket(["/a", "in//b", "in/c"], lambda request: None if request.query else (200, {}, b"data")) as bucket:
        client = connect(bucket)
        assert client.paths("/**") == ["//a", "/in//b", "/in/c"]
        assert client.paths("//*") == ["//a"]
        assert client.read("//a") == b"data"
        assert bucket.requests[-1].path == "/files//a"


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        pytest.param(refusal(500, "InternalError"), "ServerError", id="an error"),
        pytest.param((200, {"Content-Length": "999"}, b"<ListBucketResult>"), "ConnectionLost", id="dropped"),
        pytest.param((200, {}, b"<ListBucketResult><Contents>"), "ServerError", id="cut off"),
        pytest.param((200, {}, b"<html></html>"), "BadResponse", id="a web page"),
        pytest.param((200, {}, iter(lambda: b" " * 65536, None)), "BodyTooLarge", id="endless"),
    ],
)
def test_a_failing_second_page_fails_the_listing(connect, answer, reason):
    with Bucket(KEYS, lambda request: answer if "continuation-token" in request.query else None) as bucket:
        client = connect(bucket)
        assert client.failure("/in/").reason == reason
        bucket.interfere = lambda request: None
        assert len(client.paths("/in/")) == 2500


@pytest.mark.parametrize(
    ("status", "code", "reason"),
    [
        (403, "AccessDenied", "AccessDenied"),
        (400, "ExpiredToken", "LoginRejected"),
        (400, "Odd", "BadResponse"),
        (408, "Odd", "ServerError"),
    ],
)
def test_a_refusal_is_told_in_our_own_steady_words(connect, status, code, reason):
    with Bucket(interfere=lambda request: refusal(status, code)) as bucket:
        client = connect(bucket)
        first, second = client.failure(), client.failure()
    assert (first.reason, first.message) == (reason, second.message)
    assert "hunter2" not in first.message


def test_only_a_workload_identity_is_used(connect, monkeypatch):
    def forbidden(*_, **__):
        raise AssertionError("asked the instance metadata")

    monkeypatch.setattr(botocore.utils.InstanceMetadataFetcher, "retrieve_iam_role_credentials", forbidden)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "ambient")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "ambient")
    with Bucket() as bucket:
        assert connect(bucket, **WORKLOAD).failure().reason == "NoIdentity"
        assert bucket.requests == []
        connect(bucket, secretName=None, anonymous=True).scan("/")
        assert "Authorization" not in bucket.requests[0].headers


def test_container_credentials(connect, monkeypatch):
    keys = {"AccessKeyId": "agent", "SecretAccessKey": "s", "Token": "t", "Expiration": FAR_OFF}
    with Website(lambda request: (200, {}, json.dumps(keys).encode())) as agent, Bucket() as bucket:
        monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", agent.url)
        client = connect(bucket, **WORKLOAD)
        assert agent.requests == []
        client.scan("/")
        assert "Credential=agent/" in bucket.requests[0].headers["Authorization"]


@pytest.fixture
def sts(monkeypatch, tmp_path):
    """It gives the answers in `refusals` first, and then numbered keys."""

    def exchange(request):
        if server.refusals:
            status, code = server.refusals.pop(0)
            return status, {}, f"<ErrorResponse><Error><Code>{code}</Code></Error></ErrorResponse>".encode()
        assert b"WebIdentityToken=good" in request.body
        keys = {"AccessKeyId": f"web{len(server.requests)}", "SecretAccessKey": "s", "SessionToken": "t"}
        body = "".join(f"<{name}>{value}</{name}>" for name, value in (keys | {"Expiration": FAR_OFF}).items())
        for name in ("Credentials", "AssumeRoleWithWebIdentityResult", "AssumeRoleWithWebIdentityResponse"):
            body = f"<{name}>{body}</{name}>"
        return 200, {}, body.encode()

    with Website(exchange) as server:
        server.refusals = []
        (tmp_path / "token").write_text("good")
        monkeypatch.setenv("AWS_ENDPOINT_URL_STS", server.url)
        monkeypatch.setenv("AWS_ROLE_ARN", "arn:aws:iam::000000000000:role/reader")
        monkeypatch.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", str(tmp_path / "token"))
        yield server


def test_web_identity(connect, sts, tmp_path):
    with Bucket() as bucket:
        sts.refusals = [(403, "AccessDenied")]
        assert isinstance(connect(bucket, **WORKLOAD).failure(), LoginRejected)
        connect(bucket, **WORKLOAD).scan("/")
        assert "Credential=web2/" in bucket.requests[0].headers["Authorization"]
        (tmp_path / "token").unlink()
        assert connect(bucket, **WORKLOAD).failure().reason == "NoIdentity"


@pytest.mark.parametrize("code", ["InvalidIdentityToken", "ExpiredTokenException", "IDPRejectedClaim"])
def test_a_refused_token_is_tried_again_and_locks_nothing_out(connect, sts, code):
    with Bucket(["a"]) as bucket:
        sts.refusals = [(400, code)] * 3
        client = connect(bucket, **WORKLOAD)
        error = client.failure()
        assert (error.reason, code in error.message) == ("NoIdentity", True)
        assert client.paths("/") == ["/a"]


def test_credentials_that_expire_early_are_replaced(connect, sts):
    def expire(request):
        return refusal(400, "ExpiredToken") if "=web1/" in request.headers["Authorization"] else None

    with Bucket(["a"], expire) as bucket:
        assert connect(bucket, **WORKLOAD).paths("/") == ["/a"]


@pytest.mark.servers
def test_sts_may_have_a_private_authority(connect, sts, monkeypatch):
    gateway = f"location / {{ proxy_pass {sts.url}; }}"
    with (
        Nginx(tls=True, login=False, directives=gateway, issue=certificates.issue_plainly) as front,
        Bucket() as bucket,
    ):
        monkeypatch.setenv("AWS_ENDPOINT_URL_STS", front.url)
        assert connect(bucket, **WORKLOAD).failure().reason == "UntrustedCertificate"
        monkeypatch.setenv("SSL_CERT_FILE", str(front.folder / "certs/ca.crt"))
        assert connect(bucket, **WORKLOAD).scan("/") == []


def test_a_busy_store_is_not_asked_again_at_once(connect):
    with Bucket(interfere=lambda request: (503, {"Retry-After": "30"}, b"")) as bucket:
        error = connect(bucket).failure()
    assert (error.reason, error.retry_after, len(bucket.requests)) == ("ServerError", 30, 1)


def test_requester_pays(connect):
    def charge(request):
        if request.headers["x-amz-request-payer"] != "requester":
            return refusal(403, "AccessDenied")
        return None if request.query else (200, {}, b"data")

    with Bucket(["a"], charge) as bucket:
        assert "requesterPays" in connect(bucket).failure().message
        client = connect(bucket, requesterPays=True)
        assert (client.paths("/"), client.read("/a")) == (["/a"], b"data")


def test_a_key_with_dots_for_a_directory_is_asked_for_as_it_is(connect):
    with Bucket(interfere=lambda request: (200, {}, request.path.encode())) as bucket:
        assert connect(bucket).read("/in/../a") == b"/files/in/../a"
