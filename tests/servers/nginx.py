"""nginx serving a folder."""

import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tests.servers import certificates
from tests.servers.process import Folder, Server, program


class Nginx(Server, Folder):
    """With `login`, it asks for a password. `directives` go into the server block."""

    def __init__(
        self,
        host: str = "127.0.0.1",
        *,
        tls: bool = False,
        login: bool = True,
        directives: str = "",
        issue: Callable[[str, Path], str] = certificates.issue,
    ) -> None:
        super().__init__(host)
        self.tls = tls
        self.login = login
        self.issue = issue
        self.directives = directives
        self.username = "reader"
        self.password = secrets.token_hex(12)

    @property
    def url(self) -> str:
        return f"{'https' if self.tls else 'http'}://{self.host}:{self.port}"

    def connection_spec(self, secret_name: str = "login") -> dict[str, Any]:
        return {"http": {"url": self.url} | ({"secretName": secret_name} if self.secret() else {})}

    def secret(self) -> dict[str, str]:
        login = {"username": self.username, "password": self.password} if self.login else {}
        return login | ({"ca.crt": self.authority} if self.tls else {})

    def requests(self) -> list[str]:
        """Those answered so far, each like "GET /a.csv 304"."""
        return (self.folder / "requests").read_text().splitlines()

    def _prepare(self) -> None:
        self.root = self.folder / "root"
        self.root.mkdir()
        self.root.chmod(0o755)
        self.authority = self.issue(self.host, self.folder / "certs")
        (self.folder / "users").write_text(f"{self.username}:{{PLAIN}}{self.password}\n")

    def _command(self) -> list[str]:
        folder = self.folder
        scratch = (f"{use}_temp_path {folder}/{use};" for use in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
        (folder / "pid").unlink(missing_ok=True)
        (folder / "nginx.conf").write_text(f"""
            daemon off;
            master_process off;
            pid {folder}/pid;
            events {{}}
            http {{
                log_format brief '$request_method $request_uri $status';
                access_log {folder}/requests brief;
                {" ".join(scratch)}
                server {{
                    listen {self.host}:{self.port} {"ssl" if self.tls else ""};
                    ssl_certificate {folder}/certs/public.crt;
                    ssl_certificate_key {folder}/certs/private.key;
                    root {self.root};
                    auth_basic {"files" if self.login else "off"};
                    auth_basic_user_file {folder}/users;
                    {self.directives}
                }}
            }}
        """)
        return [program("nginx"), "-e", "stderr", "-p", str(folder), "-c", str(folder / "nginx.conf")]

    def _is_ready(self) -> bool:
        # nginx writes this file once it holds the port.
        return (self.folder / "pid").exists()
