"""What the SFTP servers share."""

import secrets
import socket
import subprocess
from typing import Any

from tests.servers.process import Folder, Server, program

ACCOUNT_ID = 61001


class SshServer(Server, Folder):
    """One account, which sees `root` as its whole file system."""

    host_key_types: tuple[str, ...] = ("ed25519",)

    def __init__(self, host: str = "127.0.0.1") -> None:
        super().__init__(host)
        self.username = "feed"
        self.password = secrets.token_hex(12)

    def connection_spec(self, secret_name: str = "login") -> dict[str, Any]:
        server = {"host": self.host, "port": self.port, "username": self.username, "hostKeys": [self.fingerprint()]}
        return {"sftp": {**server, "secretName": secret_name}}

    def secret(self) -> dict[str, str]:
        return {"password": self.password}

    def fingerprint(self, key_type: str = "ed25519") -> str:
        return _output(program("ssh-keygen"), "-l", "-f", f"{self.folder}/{key_type}.pub").split()[1]

    def _password_hash(self) -> str:
        return _output(program("openssl"), "passwd", "-6", "-stdin", stdin=self.password)

    def _prepare(self) -> None:
        self.root = self.folder / "root"
        self.root.mkdir()
        self.root.chmod(0o755)
        for key_type in self.host_key_types:
            size = ["-b", "2048"] if key_type == "rsa" else []
            _output(program("ssh-keygen"), "-t", key_type, *size, "-N", "", "-C", "", "-f", f"{self.folder}/{key_type}")

    def _is_ready(self) -> bool:
        try:
            with socket.create_connection((self.host, self.port), 5) as sock:
                return sock.recv(4) == b"SSH-"
        except OSError:
            return False


def _output(*command: str, stdin: str = "") -> str:
    return subprocess.run(command, input=stdin, capture_output=True, text=True, check=True).stdout.strip()
