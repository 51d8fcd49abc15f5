"""ProFTPD serving a folder over SFTP. It needs root."""

from tests.servers.process import program
from tests.servers.ssh import ACCOUNT_ID, SshServer


class ProFtpd(SshServer):
    """`directives` are those of proftpd.conf, such as "MaxClientsPerUser 1"."""

    def __init__(self, *directives: str, home: str = "") -> None:
        super().__init__()
        self.home = home
        self.directives = directives

    def logins(self) -> int:
        return self.log.count("Login successful.")

    def _prepare(self) -> None:
        super()._prepare()
        account = f"{self.username}:{self._password_hash()}:{ACCOUNT_ID}:{ACCOUNT_ID}::{self.root}{self.home}:/bin/sh\n"
        (self.folder / "passwd").write_text(account)
        (self.folder / "passwd").chmod(0o600)

    def _command(self) -> list[str]:
        lines = [
            "LoadModule mod_sftp.c",
            f"DefaultAddress {self.host}",
            "SocketBindTight on",
            "UseIPv6 off",
            "UseReverseDNS off",
            f"Port {self.port}",
            f"PidFile {self.folder}/pid",
            f"ScoreboardFile {self.folder}/scoreboard",
            "DelayTable none",
            "DelayEngine off",
            "TransferLog none",
            "WtmpLog off",
            "AuthOrder mod_auth_file.c",
            f"AuthUserFile {self.folder}/passwd",
            "RequireValidShell off",
            f"DefaultRoot {self.root}",
            "SFTPEngine on",
            f"SFTPHostKey {self.folder}/ed25519",
            "SFTPAuthMethods password",
            *self.directives,
        ]
        (self.folder / "proftpd.conf").write_text("\n".join(lines) + "\n")
        return [program("proftpd"), "--nodaemon", "--config", str(self.folder / "proftpd.conf")]
