"""Copying an object within its bucket, with its metadata. The bytes don't leave the store."""

import math
from base64 import b64encode
from contextlib import suppress
from typing import Any
from urllib.parse import quote, urlencode

from onset.api.reasons import Reason
from onset.stores.base import StoreError
from onset.stores.s3.client import Client, Unsupported, not_s3
from onset.stores.s3.lookup import Head

LARGEST_SINGLE_COPY = 256 * 2**20
"""S3 allows 5 GiB, but the store must finish each request within our patience."""
PART_BYTES = 64 * 2**20

_MOST_PARTS = 10_000
_KEPT = (
    "CacheControl",
    "ContentDisposition",
    "ContentEncoding",
    "ContentLanguage",
    "ContentType",
    "Expires",
    "WebsiteRedirectLocation",
    "StorageClass",
    "ServerSideEncryption",
    "SSEKMSKeyId",
    "BucketKeyEnabled",
)
_IF_FREE = {"IfNoneMatch": "*"}


def needs_parts(size: int) -> bool:
    return size > LARGEST_SINGLE_COPY


def metadata_of(found: Head) -> dict[str, str]:
    return {name.lower(): _in_ascii(value) for name, value in found.get("Metadata", {}).items()}


def copy(client: Client, path: str, source: Head, to: str, more_metadata: dict[str, str]) -> None:
    """Raises ConditionFailed if the store sees that the object isn't `source` any more, or that `to` is taken."""
    settings = {name: source[name] for name in _KEPT if source.get(name)}
    settings["Metadata"] = metadata_of(source) | more_metadata
    origin: dict[str, Any] = {"CopySource": {"Bucket": client.bucket, "Key": path[1:]}}
    if "ETag" in source:
        origin["CopySourceIfMatch"] = source["ETag"]
    size = source.get("ContentLength", 0)
    if needs_parts(size):
        _copy_in_parts(client, origin, size, to, settings | _tags(client, path))
    else:
        client.call_if(_IF_FREE, "copy_object", to, Key=to[1:], MetadataDirective="REPLACE", **origin, **settings)


def abort_uploads(client: Client, path: str) -> None:
    """Discards the parts that an interrupted copy has left, if the account may."""
    try:
        for upload in client.call("list_multipart_uploads", path, Prefix=path[1:]).get("Uploads", ()):
            if upload.get("Key") == path[1:]:
                client.call("abort_multipart_upload", path, Key=path[1:], UploadId=upload.get("UploadId", ""))
    except StoreError as error:
        if error.reason not in (Reason.ACCESS_DENIED, Reason.BAD_RESPONSE):
            raise


def _copy_in_parts(client: Client, origin: dict[str, Any], size: int, to: str, settings: dict[str, Any]) -> None:
    created = client.call("create_multipart_upload", to, Key=to[1:], **settings)
    if "UploadId" not in created:
        raise not_s3()
    upload: dict[str, Any] = {"Key": to[1:], "UploadId": created["UploadId"]}
    step = max(PART_BYTES, math.ceil(size / _MOST_PARTS))
    try:
        parts = []
        for number, start in enumerate(range(0, size, step), start=1):
            span = f"bytes={start}-{min(start + step, size) - 1}"
            reply = client.call("upload_part_copy", to, PartNumber=number, CopySourceRange=span, **origin, **upload)
            if not (etag := reply.get("CopyPartResult", {}).get("ETag")):
                raise not_s3()
            parts.append({"PartNumber": number, "ETag": etag})
        client.call_if(_IF_FREE, "complete_multipart_upload", to, MultipartUpload={"Parts": parts}, **upload)
    except StoreError:
        with suppress(StoreError):
            client.call("abort_multipart_upload", to, **upload)
        raise


def _tags(client: Client, path: str) -> dict[str, str]:
    """A copy in one request keeps the tags by itself."""
    with suppress(Unsupported):
        if tags := client.call("get_object_tagging", path, Key=path[1:]).get("TagSet"):
            return {"Tagging": urlencode({tag["Key"]: tag["Value"] for tag in tags}, quote_via=quote)}
    return {}


def _in_ascii(value: str) -> str:
    """botocore sends only ASCII. AWS encodes other values in this way itself, but some stores return the bytes."""
    return value if value.isascii() else f"=?UTF-8?B?{b64encode(value.encode('latin-1', 'replace')).decode()}?="
