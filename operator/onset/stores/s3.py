"""A bucket on S3 or a compatible store."""

import contextlib
import io
import os
import re
import threading
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, BinaryIO

import boto3
import botocore.session
from botocore import UNSIGNED, exceptions
from botocore.awsrequest import AWSPreparedRequest, AWSResponse
from botocore.config import Config
from botocore.credentials import CredentialResolver
from botocore.parsers import ResponseParserError
from botocore.utils import parse_timestamp
from urllib3 import HTTPResponse

from onset.api.connection import S3
from onset.api.filetrigger import Compare
from onset.api.reasons import Reason
from onset.rules.files.entry import Entry
from onset.rules.files.matching import DirectoryPlan, PathMatcher, directory_plan
from onset.stores.base import Gap, LoginRejected, StoreError, deleted, in_chunks, overwritten, shown, silence
from onset.stores.network import BLOCK_BYTES
from onset.stores.secret import Secret
from onset.stores.web import Web

silence("boto3", "botocore")

_MD5_DIGITS = 32
_MOST_PROBES = 8
_PAGE_BYTES = 32 * 2**20
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_LAST_CHARACTER = "\U0010fffd"  # The highest character that an XML reply can contain.

_WORKLOAD_IDENTITIES = ("assume-role-with-web-identity", "container-role")
_REJECTIONS = {
    "InvalidAccessKeyId": "doesn't know the access key",
    "SignatureDoesNotMatch": "says that the secret key is wrong",
    "InvalidToken": "says that the session token is invalid",
    "InvalidTokenId": "says that the session token is invalid",
    "InvalidSecurity": "says that the credentials are invalid",
    "ExpiredToken": "says that the session token has expired",
}
_IDENTITY_REJECTIONS = ("AccessDenied", "InvalidIdentityToken", "IDPRejectedClaim")
_WRONG_REGION = ("PermanentRedirect", "AuthorizationHeaderMalformed", "IllegalLocationConstraintException")


class S3Store:
    def __init__(self, spec: S3, secret: Secret, patience: float) -> None:
        self._spec = spec
        self._keys = _keys(secret)
        self._web = Web(secret, patience)
        self._lock = threading.Lock()
        self._made_client: Any = None

    def scan(self, matchers: Sequence[PathMatcher], compare: Compare = Compare.AUTO) -> Iterator[list[Entry] | Gap]:
        return in_chunks(self._search(matchers, matchers[0].root))

    def fetch(self, path: str, version: str | None, into: BinaryIO) -> None:
        size, _, rest = (version or "").partition("-")
        milliseconds, _, etag = rest.partition("-")
        with self._explained(path):
            condition = {"IfMatch": f'"{etag}"'} if etag else {}
            found = self._client().get_object(Bucket=self._spec.bucket, Key=path[1:], **condition)
        with contextlib.closing(found["Body"]) as body:
            if version is not None and not (
                str(found.get("ContentLength", size)) == size
                and found.get("ETag", etag).strip('"') == etag
                and _same_second(found.get("LastModified"), milliseconds)
            ):
                raise overwritten(path)
            # One reply holds one version, so there is nothing to check afterwards.
            while block := body.read(BLOCK_BYTES):
                into.write(block)

    def close(self) -> None:
        self._web.close()

    def _search(self, matchers: Sequence[PathMatcher], directory: str) -> Iterator[list[Entry]]:
        if not (wanted := directory_plan(matchers, directory)):
            return
        if wanted.names is not None and len(wanted.names) <= _MOST_PROBES:
            for name in wanted.names:
                yield from self._probe(matchers, directory + name)
        elif wanted.fans_out:
            yield from self._list_everything(matchers, directory, wanted)
        else:
            for page in self._pages(directory + wanted.stem, Delimiter="/"):
                yield _entries(page)
                for subdirectory in page.get("CommonPrefixes", ()):
                    if len(path := "/" + subdirectory["Prefix"]) > len(directory):
                        yield from self._search(matchers, path)

    def _probe(self, matchers: Sequence[PathMatcher], path: str) -> Iterator[list[Entry]]:
        """Lists a name both as a file and as a directory. A bucket policy often allows only the one that exists."""
        found: list[Entry] = []
        if any(matcher.matches(path) for matcher in matchers):
            try:
                page = next(self._pages(path, Delimiter="/", MaxKeys=1))
            except StoreError as error:
                if error.reason != Reason.ACCESS_DENIED or not directory_plan(matchers, path + "/"):
                    raise
            else:
                found = [entry for entry in _entries(page) if entry.path == path]
                yield found
        listed = False
        try:
            for entries in self._search(matchers, path + "/"):
                listed = True
                yield entries
        except StoreError as error:
            if error.reason != Reason.ACCESS_DENIED or listed or not found:
                raise

    def _list_everything(
        self, matchers: Sequence[PathMatcher], directory: str, wanted: DirectoryPlan
    ) -> Iterator[list[Entry]]:
        """Lists recursively, because a delimiter would cost one request per directory. Skips unwanted directories."""
        start_after: dict[str, str] = {}
        while True:
            for page in self._pages(directory + wanted.stem, **start_after):
                yield _entries(page)
                if not (page["IsTruncated"] and page.get("Contents")):
                    continue
                last = page["Contents"][-1]["Key"]
                unwanted = _unwanted_directory(matchers, "/" + last)
                skip_to = unwanted[1:] + _LAST_CHARACTER if unwanted else ""
                if skip_to > max(last, start_after.get("StartAfter", "")):
                    start_after = {"StartAfter": skip_to}
                    break
            else:
                return

    def _pages(self, prefix: str, **options: Any) -> Iterator[dict[str, Any]]:
        tokens = set()
        while True:
            with self._explained(prefix):
                page = self._client().list_objects_v2(Bucket=self._spec.bucket, Prefix=prefix[1:], **options)
            # botocore reads any well-formed page, such as a web console's, as an empty bucket.
            if "IsTruncated" not in page:
                raise _not_s3()
            token = page.get("NextContinuationToken")
            yield page
            if not page["IsTruncated"]:
                return
            if not token or token in tokens:
                raise StoreError(Reason.BAD_RESPONSE, "The store cut the listing short and gave no way to continue it.")
            tokens.add(token)
            options["ContinuationToken"] = token

    def _client(self) -> Any:
        # Created on first use, because finding a workload identity can already send a request.
        with self._lock:
            self._made_client = self._made_client or self._make_client()
            return self._made_client

    def _make_client(self) -> Any:
        session = botocore.session.Session()
        session.set_config_variable("defaults_mode", "legacy")  # "auto" asks the instance metadata for the region.
        # dateutil's parser would take two thirds of a listing's CPU time.
        session.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=_parse_time)
        session.register("before-send", self._send)  # type: ignore[arg-type]
        region = self._spec.region or os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
        session.set_config_variable("region", region or "us-east-1")
        chain = session.get_component("credential_provider")
        allowed = _WORKLOAD_IDENTITIES if self._spec.service_account_name else ()
        session.register_component("credential_provider", CredentialResolver(list(map(chain.get_provider, allowed))))
        config = Config(
            signature_version=UNSIGNED if self._spec.anonymous else "s3v4",
            s3={"addressing_style": "path" if self._spec.endpoint else "auto"},
            retries={"mode": "standard", "total_max_attempts": 2},
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        clients = boto3.Session(botocore_session=session)
        return clients.client("s3", endpoint_url=self._spec.endpoint, config=config, **self._keys)

    def _send(self, request: AWSPreparedRequest, event_name: str, **_: object) -> AWSResponse:
        """Replaces botocore's HTTP client, which can't put a deadline on a slow reply or load a CA from memory."""
        reply = self._web.send(request.method, request.url, dict(request.headers), request.body)
        if event_name.endswith(".GetObject") and reply.status < 300:
            return AWSResponse(request.url, reply.status, reply.headers, reply)  # type: ignore[arg-type]
        body = HTTPResponse(io.BytesIO(b"".join(reply.blocks(_PAGE_BYTES))), preload_content=False)
        return AWSResponse(request.url, reply.status, reply.headers, body)  # type: ignore[arg-type]

    @contextlib.contextmanager
    def _explained(self, path: str) -> Iterator[None]:
        # The original error is not chained or quoted, because its text has request ids and can contain a token.
        try:
            yield
        except exceptions.ClientError as error:
            raise self._refusal(error, path) from None
        except (exceptions.NoCredentialsError, exceptions.InvalidConfigError, OSError):
            message = f"The ServiceAccount {self._spec.service_account_name} has no workload identity."
            raise StoreError(Reason.NO_IDENTITY, f"{message} Onset never uses the node's identity.") from None
        except exceptions.CredentialRetrievalError:
            raise StoreError(Reason.NO_IDENTITY, "The cluster's identity agent gave no credentials.") from None
        except (exceptions.BotoCoreError, ValueError) as error:
            if self._made_client and not isinstance(error, exceptions.ParamValidationError):
                raise StoreError(Reason.BAD_RESPONSE, f"The S3 client failed with {type(error).__name__}.") from None
            raise StoreError(Reason.BAD_ADDRESS, "The bucket, endpoint or region is not valid.") from None
        except (ResponseParserError, RuntimeError):
            raise _not_s3() from None

    def _refusal(self, error: exceptions.ClientError, path: str) -> StoreError:
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        code = error.response.get("Error", {}).get("Code") or ""
        answer = f"{status} {code}" if re.fullmatch(r"[A-Za-z.]{1,60}", code) else str(status)
        address = shown(f"s3://{self._spec.bucket}{path}")
        if error.operation_name == "AssumeRoleWithWebIdentity":
            message = f"STS answered {answer} to the ServiceAccount {self._spec.service_account_name}."
            return (
                LoginRejected(message=message)
                if code in _IDENTITY_REJECTIONS
                else StoreError(Reason.NO_IDENTITY, message)
            )
        if code in _REJECTIONS:
            return LoginRejected(message=f"The store {_REJECTIONS[code]}.")
        if code == "NoSuchBucket":
            return StoreError(Reason.NO_SUCH_BUCKET, f"The bucket {self._spec.bucket} doesn't exist.")
        if error.operation_name == "GetObject" and status in (404, 412):
            return deleted(path) if status == 404 else overwritten(path)
        if code == "RequestTimeTooSkewed":
            return StoreError(
                Reason.CLOCK_SKEW, "The store refused the request because its clock and the node's differ."
            )
        if code in _WRONG_REGION:
            return StoreError(Reason.WRONG_REGION, f"The bucket {self._spec.bucket} is in another region; set region.")
        if status in (401, 403):
            action = "read" if error.operation_name == "GetObject" else "list"
            return StoreError(Reason.ACCESS_DENIED, f"The store answered {answer} to a request to {action} {address}.")
        reason = Reason.SERVER_ERROR if status >= 500 or status == 429 else Reason.BAD_RESPONSE
        return StoreError(reason, f"The store answered {answer} for {address}.")


def _keys(secret: Secret) -> dict[str, Any]:
    if not secret.name:
        return {}
    keys = {name.lower(): secret.word(name) for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")}
    if not all(keys.values()):
        raise secret.lacks("AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
    return {**keys, "aws_session_token": secret.word("AWS_SESSION_TOKEN") or None}


def _entries(page: dict[str, Any]) -> list[Entry]:
    entries = []
    try:
        for item in page.get("Contents", ()):
            if not item["Key"].endswith("/"):
                size, time, etag = item["Size"], _milliseconds(item["LastModified"]), item.get("ETag", "").strip('"')
                # The ETag of a multipart upload is longer, and depends on the size of the parts.
                checksum = etag.lower() if len(etag) == _MD5_DIGITS else ""
                entries.append(Entry("/" + item["Key"], size, time * 10**6, f"{size}-{max(time, 0)}-{etag}", checksum))
    except KeyError:
        raise _not_s3() from None
    return entries


def _unwanted_directory(matchers: Sequence[PathMatcher], path: str) -> str | None:
    """The outermost directory on the way to `path` in which nothing can match."""
    directories = (path[: slash.end()] for slash in re.finditer("/", path))
    return next((directory for directory in directories if not directory_plan(matchers, directory)), None)


def _parse_time(text: str) -> datetime:
    try:
        instant = datetime.fromisoformat(text)
    except (TypeError, ValueError):
        instant = parse_timestamp(text)
    return instant if instant.tzinfo else instant.replace(tzinfo=UTC)


def _milliseconds(instant: datetime) -> int:
    return (instant - _EPOCH) // _MILLISECOND


def _same_second(header: datetime | None, listed: str) -> bool:
    """A listing may have milliseconds, but a header never does."""
    return listed.isdecimal() and (header is None or abs(max(_milliseconds(header), 0) - int(listed)) < 1000)


def _not_s3() -> StoreError:
    return StoreError(
        Reason.BAD_RESPONSE, "The response is not an S3 response. Check that the endpoint is the store's API address."
    )
