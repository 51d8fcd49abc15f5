"""Calls to one bucket through boto3, with errors in our own words."""

import contextlib
import io
import os
import re
import threading
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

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
from onset.api.reasons import Reason
from onset.stores.base import LoginRejected, StoreError, deleted, shown, silence
from onset.stores.headers import is_temporary, retry_after
from onset.stores.secret import Secret
from onset.stores.web import Web

silence("boto3", "botocore")

_PAGE_BYTES = 32 * 2**20
_WORKLOAD_IDENTITIES = ("assume-role-with-web-identity", "container-role")
_REJECTIONS = {
    "InvalidAccessKeyId": "doesn't know the access key",
    "SignatureDoesNotMatch": "says that the secret key is wrong",
    "InvalidToken": "says that the session token is invalid",
    "InvalidTokenId": "says that the session token is invalid",
    "InvalidSecurity": "says that the credentials are invalid",
    "ExpiredToken": "says that the session token has expired",
}
_WRONG_REGION = ("PermanentRedirect", "AuthorizationHeaderMalformed", "IllegalLocationConstraintException")
_BUSY = ("RequestTimeout", "SlowDown", "Throttling", "OperationAborted", "ConditionalRequestConflict")
_UNSUPPORTED = ("NotImplemented", "InvalidArgument", "InvalidRequest")
_ACTIONS = {
    "GetObject": "read",
    "HeadObject": "read",
    "GetObjectTagging": "read the tags of",
    "CreateSession": "open a session for",
    "DeleteObject": "delete",
    "CopyObject": "copy a file to",
    "CreateMultipartUpload": "copy a file to",
    "UploadPartCopy": "copy a file to",
    "CompleteMultipartUpload": "copy a file to",
}


class ConditionFailed(StoreError):
    """The store refused a conditional request, because an object isn't as the request expected."""


class Unsupported(StoreError):
    """The store doesn't know the operation, or one of its parameters."""


class _BadToken(StoreError):
    """A workload identity's token was refused. The next one may be accepted, and there is no account to lock."""


class Client:
    def __init__(self, spec: S3, secret: Secret, patience: float) -> None:
        self._spec = spec
        self._keys = _keys(secret)
        self._web = Web(secret, patience)
        self._lock = threading.Lock()
        self._made_client: Any = None
        self.bucket = spec.bucket
        self.is_directory_bucket = spec.bucket.endswith(("--x-s3", "--xa-s3"))

    def call(self, operation: str, path: str, **parameters: Any) -> dict[str, Any]:
        """`path` is for messages."""
        parameters["Bucket"] = self._spec.bucket
        if self._spec.requester_pays:
            parameters["RequestPayer"] = "requester"

        with contextlib.suppress(_BadToken):
            return self._attempt(operation, path, parameters)
        return self._attempt(operation, path, parameters)

    def call_if(self, conditions: dict[str, str], operation: str, path: str, **parameters: Any) -> dict[str, Any]:
        """Leaves the conditions out if the store says that it doesn't know them. Other stores ignore them silently."""
        with contextlib.suppress(Unsupported):
            return self.call(operation, path, **parameters, **conditions)
        return self.call(operation, path, **parameters)

    def close(self) -> None:
        self._web.close()

    def _attempt(self, operation: str, path: str, parameters: dict[str, Any]) -> dict[str, Any]:
        try:
            with self._explained(path):
                return dict(getattr(self._client(), operation)(**parameters))
        except _BadToken:
            self._made_client = None  # botocore remembers a refusal. A new client asks for new credentials.
            raise

    def _client(self) -> Any:
        # Created on first use, because finding a workload identity can already send a request.
        with self._lock:
            client = self._made_client = self._made_client or self._make_client()
            return client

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
        # A directory bucket has its own way of signing, and no path-style address.
        signature = None if self.is_directory_bucket else "s3v4"
        style: Any = "virtual" if self.is_directory_bucket else "path"
        config = Config(
            signature_version=UNSIGNED if self._spec.anonymous else signature,
            s3={"addressing_style": style if self._spec.endpoint else "auto"},
            retries={"mode": "standard", "total_max_attempts": 2},
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        clients = boto3.Session(botocore_session=session)
        return clients.client("s3", endpoint_url=self._spec.endpoint, config=config, **self._keys)

    def _send(self, request: AWSPreparedRequest, event_name: str, **_: object) -> AWSResponse:
        """Replaces botocore's HTTP client, which can't put a deadline on a slow reply or load a CA from memory."""
        reply = self._web.send(request.method, request.url, dict(request.headers), request.body, verbatim=True)
        if is_temporary(reply.status) and (wait := retry_after(reply.headers)):  # botocore would try again at once.
            reply.close()
            raise StoreError(Reason.SERVER_ERROR, f"{reply.server} answered {reply.status}.", retry_after=wait)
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
            raise _BadToken(Reason.NO_IDENTITY, "The cluster's identity agent gave no credentials.") from None
        except (exceptions.BotoCoreError, ValueError) as error:
            if self._made_client and not isinstance(error, exceptions.ParamValidationError):
                raise StoreError(Reason.BAD_RESPONSE, f"The S3 client failed with {type(error).__name__}.") from None
            raise StoreError(Reason.BAD_ADDRESS, "The bucket, endpoint or region is not valid.") from None
        except (ResponseParserError, RuntimeError):
            raise not_s3() from None

    def _refusal(self, error: exceptions.ClientError, path: str) -> StoreError:
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        code = error.response.get("Error", {}).get("Code") or ""
        answer = f"{status} {code}" if re.fullmatch(r"[A-Za-z.]{1,60}", code) else str(status)
        address = shown(f"s3://{self._spec.bucket}{path}")
        if error.operation_name == "AssumeRoleWithWebIdentity":
            message = f"STS answered {answer} to the ServiceAccount {self._spec.service_account_name}."
            return LoginRejected(message=message) if code == "AccessDenied" else _BadToken(Reason.NO_IDENTITY, message)
        if code in _REJECTIONS:
            message = f"The store {_REJECTIONS[code]}."
            is_workload = self._spec.service_account_name
            return _BadToken(Reason.NO_IDENTITY, message) if is_workload else LoginRejected(message=message)
        if code == "NoSuchBucket":
            return StoreError(Reason.NO_SUCH_BUCKET, f"The bucket {self._spec.bucket} doesn't exist.")
        if code == "NoSuchKey" and error.operation_name in _ACTIONS:
            return deleted(path)
        if error.operation_name in ("GetObject", "HeadObject", "DeleteObject") and status == 404:
            return deleted(path)
        if code == "RequestTimeTooSkewed":
            return StoreError(
                Reason.CLOCK_SKEW, "The store refused the request because its clock and the node's differ."
            )
        if code in _WRONG_REGION:
            return StoreError(Reason.WRONG_REGION, f"The bucket {self._spec.bucket} is in another region; set region.")
        if status in (401, 403):
            action = _ACTIONS.get(error.operation_name, "list")
            message = f"The store answered {answer} to a request to {action} {address}."
            # AWS gives the same answer for a missing permission, so the two can't be told apart.
            if not (self._spec.requester_pays or self._spec.anonymous or self.is_directory_bucket):
                message += " Check the permissions. If it is a Requester Pays bucket, set requesterPays."
            return StoreError(Reason.ACCESS_DENIED, message)
        message = f"The store answered {answer} for {address}."
        if status == 412:
            return ConditionFailed(Reason.BAD_RESPONSE, message)
        if status in (405, 501) or code in _UNSUPPORTED:
            return Unsupported(Reason.BAD_RESPONSE, message)
        return StoreError(
            Reason.SERVER_ERROR if is_temporary(status) or code in _BUSY else Reason.BAD_RESPONSE, message
        )


def _keys(secret: Secret) -> dict[str, Any]:
    if not secret.name:
        return {}
    keys = {name.lower(): secret.word(name) for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")}
    if not all(keys.values()):
        raise secret.lacks("AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
    return {**keys, "aws_session_token": secret.word("AWS_SESSION_TOKEN") or None}


def _parse_time(text: str) -> datetime:
    try:
        instant = datetime.fromisoformat(text)
    except (TypeError, ValueError):
        instant = parse_timestamp(text)
    return instant if instant.tzinfo else instant.replace(tzinfo=UTC)


def not_s3() -> StoreError:
    return StoreError(
        Reason.BAD_RESPONSE, "The response is not an S3 response. Check that the endpoint is the store's API address."
    )
