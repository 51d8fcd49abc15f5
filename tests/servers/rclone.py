"""rclone serving a folder over SFTP. It needs root."""

import os

from tests.servers.process import program
from tests.servers.ssh import ACCOUNT_ID, SshServer


class Rclone(SshServer):
    def _prepare(self) -> None:
        super()._prepare()
        os.chown(self.folder / "ed25519", ACCOUNT_ID, ACCOUNT_ID)

    def _command(self) -> list[str]:
        # Not as root, so that permissions hold.
        account = [program("setpriv"), f"--reuid={ACCOUNT_ID}", f"--regid={ACCOUNT_ID}", "--clear-groups"]
        options = {
            "addr": f"{self.host}:{self.port}",
            "user": self.username,
            "pass": self.password,
            "key": self.folder / "ed25519",
            "authorized-keys": "",
            "config": "/dev/null",
            "dir-cache-time": "0s",
        }
        flags = [f"--{name}={value}" for name, value in options.items()]
        return [*account, program("rclone"), "serve", "sftp", str(self.root), *flags]
