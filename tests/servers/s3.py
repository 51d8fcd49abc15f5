"""What the S3 servers share."""

import os
import secrets
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from tests.servers import certificates
from tests.servers.process import Server

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


class S3Server(Server):
    """One bucket and one account. `_command` must set `client`."""

    client: Any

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

    def remove(self, path: str) -> None:
        self.client.delete_object(Bucket=self.bucket, Key=path.removeprefix("/"))

    def client_for(self, service: str) -> Any:
        return boto3.Session(self.access_key, self.secret_key, region_name="us-east-1").client(
            service,
            endpoint_url=self.endpoint,
            verify=str(self.folder / "certs/ca.crt"),
            config=Config(proxies={}, retries={"total_max_attempts": 1}, request_checksum_calculation="when_required"),
        )

    def _prepare(self) -> None:
        self.authority = certificates.issue(self.host, self.folder / "certs")

    def _is_ready(self) -> bool:
        try:
            self.client.create_bucket(Bucket=self.bucket)
        except ClientError as error:
            return error.response["Error"]["Code"] == "BucketAlreadyOwnedByYou"
        except BotoCoreError:
            return False
        return True
