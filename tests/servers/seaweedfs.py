"""SeaweedFS with one bucket."""

import json
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.servers.process import free_port, program
from tests.servers.s3 import S3Server


class SeaweedFs(S3Server):
    _ports: dict[str, int] = {}

    def put(self, path: str, data: bytes | str, modified: float | None = None) -> None:
        """`modified` is ignored, because an S3 store dates an object itself."""
        self.client.put_object(Bucket=self.bucket, Key=path.removeprefix("/"), Body=data)

    def put_many(self, files: Mapping[str, bytes]) -> None:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(self.put, files, files.values()))

    def read_only_secret(self) -> dict[str, str]:
        return self.secret() | {"AWS_ACCESS_KEY_ID": "reader"}

    def stop(self) -> None:
        super().stop()
        # It makes a socket in /tmp for most of its ports, and only some of them can be moved.
        for port in self._ports.values():
            for socket in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                socket.unlink()

    def _command(self) -> list[str]:
        self.client = self.client_for("s3")
        keys = {"accessKey": self.access_key, "secretKey": self.secret_key}
        identity = {"name": "tester", "credentials": [keys], "actions": ["Admin"]}
        reader_keys = {"accessKey": "reader", "secretKey": self.secret_key}
        reader = {"name": "reader", "credentials": [reader_keys], "actions": ["Read", "List"]}
        (self.folder / "s3.json").write_text(json.dumps({"identities": [identity, reader]}))
        # Its parts talk to each other on ports of their own, which are fixed by default.
        parts = ("master.port", "volume.port", "filer.port")
        ports = (*parts, *(f"{part}.grpc" for part in (*parts, "s3.port")))
        self._ports = {name: free_port(self.host) for name in ports} | {"s3.port": self.port}
        options = self._ports | {
            "dir": self.folder,
            "ip": self.host,
            "ip.bind": self.host,
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 16,
            "volume.max": 20,
            "s3": "true",
            "s3.port.iceberg": 0,
            "s3.config": self.folder / "s3.json",
        }
        if self.tls:
            options["s3.cert.file"] = self.folder / "certs/public.crt"
            options["s3.key.file"] = self.folder / "certs/private.key"
        return [program("weed"), "server", *(f"-{name}={value}" for name, value in options.items())]
