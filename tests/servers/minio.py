"""MinIO with one bucket."""

import io
import json
import os
import secrets
import tarfile
import time
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from tests.servers import certificates
from tests.servers.process import Server, program

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


class Minio(Server):
    def __init__(self, host: str = "127.0.0.1", *, tls: bool = False, bucket: str = "files") -> None:
        super().__init__(host)
        self.tls = tls
        self.bucket = bucket
        self.access_key = "tester"
        self.secret_key = secrets.token_hex(16)

    @property
    def endpoint(self) -> str:
        return f"{'https' if self.tls else 'http'}://{self.host}:{self.port}"

    def connection_spec(self, secret_name: str = "login") -> dict[str, Any]:
        return {"s3": {"bucket": self.bucket, "endpoint": self.endpoint, "secretName": secret_name}}

    def secret(self) -> dict[str, str]:
        keys = {"AWS_ACCESS_KEY_ID": self.access_key, "AWS_SECRET_ACCESS_KEY": self.secret_key}
        return keys | ({"ca.crt": self.authority} if self.tls else {})

    def put(self, path: str, data: bytes | str, modified: datetime | float | None = None) -> None:
        self.client.put_object(Bucket=self.bucket, Key=path.removeprefix("/"), Body=data, Metadata=_dated(modified))

    def put_many(self, files: Mapping[str, bytes]) -> None:
        """In one request, as an archive that MinIO unpacks."""
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w") as tar:
            for path, data in files.items():
                member = tarfile.TarInfo(path.removeprefix("/"))
                member.size, member.mtime = len(data), int(time.time())
                tar.addfile(member, io.BytesIO(data))
        unpack = {"snowball-auto-extract": "true"}
        self.client.put_object(Bucket=self.bucket, Key="many.tar", Body=archive.getvalue(), Metadata=unpack)

    def remove(self, path: str) -> None:
        self.client.delete_object(Bucket=self.bucket, Key=path.removeprefix("/"))

    def allow_anonymous(self, prefix: str = "") -> None:
        """Lets anyone list and read the keys that start with `prefix`."""
        anyone, bucket = {"Effect": "Allow", "Principal": {"AWS": ["*"]}}, f"arn:aws:s3:::{self.bucket}"
        within = {"Condition": {"StringLike": {"s3:prefix": [f"{prefix}*"]}}} if prefix else {}
        statements = [
            {**anyone, "Action": ["s3:ListBucket"], "Resource": [bucket], **within},
            {**anyone, "Action": ["s3:GetObject"], "Resource": [f"{bucket}/{prefix}*"]},
        ]
        policy = json.dumps({"Version": "2012-10-17", "Statement": statements})
        self.client.put_bucket_policy(Bucket=self.bucket, Policy=policy)

    def client_for(self, service: str) -> Any:
        return boto3.Session(self.access_key, self.secret_key, region_name="us-east-1").client(
            service,
            endpoint_url=self.endpoint,
            verify=str(self.folder / "certs/ca.crt"),
            config=Config(proxies={}, retries={"total_max_attempts": 1}, request_checksum_calculation="when_required"),
        )

    def _prepare(self) -> None:
        self.authority = certificates.issue(self.host, self.folder / "certs")

    def _command(self) -> list[str]:
        self.client = self.client_for("s3")
        self.client.meta.events.register("before-sign.s3.PutObject", _send_date)
        certs = self.folder / ("certs" if self.tls else "no-certs")
        options = ["--quiet", "--address", f"{self.host}:{self.port}", "--certs-dir", str(certs)]
        return [program("minio"), "server", *options, str(self.folder / "data")]

    def _environment(self) -> dict[str, str]:
        return {
            "MINIO_ROOT_USER": self.access_key,
            "MINIO_ROOT_PASSWORD": self.secret_key,
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
            "MINIO_CALLHOME_ENABLE": "off",
        }

    def _is_ready(self) -> bool:
        try:
            self.client.create_bucket(Bucket=self.bucket)
        except ClientError as error:
            return error.response["Error"]["Code"] == "BucketAlreadyOwnedByYou"
        except BotoCoreError:
            return False
        return True


def _dated(modified: datetime | float | None) -> dict[str, str]:
    if modified is None:
        return {}
    seconds = modified.timestamp() if isinstance(modified, datetime) else modified
    return {"modified": datetime.fromtimestamp(seconds, UTC).isoformat()}


def _send_date(request: Any, **_: object) -> None:
    """S3 dates an object itself, but MinIO takes a date in the header that its replication uses."""
    if modified := request.headers["x-amz-meta-modified"]:
        request.headers["x-minio-source-mtime"] = modified
