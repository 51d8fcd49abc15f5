"""OpenSSH serving a folder over SFTP. It needs root.

sshd runs in a mount namespace of its own, where the account files are ours and the machine's are out of sight.
"""

import os
import re
import signal
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.servers.process import kill, program
from tests.servers.ssh import ACCOUNT_ID, SshServer

HOST_KEY_TYPES = ("ed25519", "ecdsa", "rsa")

_IN_NAMESPACE = """
set -e
for file in passwd shadow group pam.d; do mount --no-mtab --bind "$1/$file" "/etc/$file"; done
mount --no-mtab -t tmpfs -o mode=755 tmpfs /run
mkdir /run/sshd /run/files
# sshd refuses a chroot under a folder that anyone can write to, such as /tmp.
mount --no-mtab --bind "$1/root" /run/files
exec "$2" -D -e -f "$1/sshd_config"
"""


class OpenSsh(SshServer):
    """`options` are those of sshd_config, such as MaxSessions=1. Without the chroot, `root` is at /run/files."""

    host_key_types = HOST_KEY_TYPES

    def __init__(self, host: str = "127.0.0.1", *, home: str = "/", **options: object) -> None:
        super().__init__(host)
        self.home = home
        self.options = options

    def set_password(self, password: str) -> None:
        self.password = password
        (self.folder / "shadow").write_text(f"{self.username}:{self._password_hash()}:20000::::::\n")

    def authorize(self, public_key: str) -> None:
        with (self.folder / "authorized_keys").open("a") as keys:
            keys.write(public_key.strip() + "\n")

    def known_hosts_line(self, key_type: str = "ed25519") -> str:
        return f"[{self.host}]:{self.port} {(self.folder / f'{key_type}.pub').read_text().strip()}"

    def logins(self) -> int:
        return self._count(r"Accepted \S+ for ")

    def failed_logins(self) -> int:
        return self._count(r"Failed (?!none)\S+ for ")

    def open_sessions(self) -> int:
        """The logins that have not ended."""
        started = re.findall(r"^User child is on pid (\d+)", self.log, re.MULTILINE)
        return len({*map(int, started)} & {pid for pid in self._descendants() if _is_running(pid)})

    def drop_connections(self) -> None:
        kill(self._descendants())

    @contextmanager
    def frozen(self):
        """Connections stay open and new ones are accepted, but nothing is said on any."""
        family = [self._process.pid, *self._descendants()]
        try:
            _signal(family, signal.SIGSTOP)
            yield
        finally:
            _signal(family, signal.SIGCONT)

    def _count(self, line: str) -> int:
        return len(re.findall(f"^{line}", self.log, re.MULTILINE))

    def _prepare(self) -> None:
        super()._prepare()
        accounts = {"root": 0, "sshd": 61000, self.username: ACCOUNT_ID}
        lines = (f"{name}:x:{n}:{n}::{self.home}:/bin/sh\n" for name, n in accounts.items())
        (self.folder / "passwd").write_text("".join(lines))
        (self.folder / "group").write_text("".join(f"{name}:x:{n}:\n" for name, n in accounts.items()))
        (self.folder / "pam.d").mkdir()
        (self.folder / "pam.d/sshd").write_text(
            "auth required pam_unix.so nodelay\naccount required pam_permit.so\nsession required pam_permit.so\n"
        )
        (self.folder / "authorized_keys").touch()
        (self.folder / "authorized_keys").chmod(0o644)
        self.set_password(self.password)

    def _command(self) -> list[str]:
        options = {
            "ListenAddress": f"{self.host}:{self.port}",
            "PidFile": "none",
            "LogLevel": "VERBOSE",
            "AllowUsers": self.username,
            "AuthorizedKeysFile": self.folder / "authorized_keys",
            "StrictModes": "no",
            "KbdInteractiveAuthentication": "no",
            "DisableForwarding": "yes",
            "ChrootDirectory": "/run/files",
            "Subsystem": "sftp internal-sftp",
            "ForceCommand": "internal-sftp",
        } | self.options
        lines = [f"HostKey {self.folder / key_type}" for key_type in HOST_KEY_TYPES]
        lines += [f"{name} {value}" for name, value in options.items()]
        (self.folder / "sshd_config").write_text("\n".join(lines) + "\n")
        self._earlier_starts = self._count("Server listening on ")
        script = ["sh", "-c", _IN_NAMESPACE, "sh", str(self.folder), program("sshd")]
        return [program("unshare"), "--mount", "--propagation", "private", *script]

    def _is_ready(self) -> bool:
        return self._count("Server listening on ") > self._earlier_starts


def _signal(pids: list[int], number: int) -> None:
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


def _is_running(pid: int) -> bool:
    try:
        return bool(Path(f"/proc/{pid}/cmdline").read_bytes())
    except OSError:
        return False
