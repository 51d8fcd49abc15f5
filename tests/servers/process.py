"""What the servers share: a temporary folder, a free port and one process."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Self


def program(name: str) -> str:
    found = shutil.which(name) or shutil.which(name, path="/usr/sbin:/sbin")
    if not found:
        raise RuntimeError(f"{name} is not on the PATH; `make test` installs it")
    return found


def free_port(host: str = "127.0.0.1") -> int:
    with socket.create_server((host, 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition: Callable[[], object], what: str, seconds: float = 60) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting until {what}")
        time.sleep(0.02)


class Folder:
    """Files under `root`, readable by every user."""

    root: Path

    def put(self, path: str, data: bytes | str, modified: datetime | float | None = None) -> None:
        """The file appears whole, with its time already set."""
        target = self.root / path.lstrip("/")
        for directory in reversed(target.parents):
            if not directory.exists():
                directory.mkdir(exist_ok=True)
                directory.chmod(0o755)
        descriptor, staged = tempfile.mkstemp(dir=self.root.parent)
        with os.fdopen(descriptor, "wb") as file:
            file.write(data.encode() if isinstance(data, str) else data)
            os.fchmod(descriptor, 0o644)
        if modified is not None:
            seconds = modified.timestamp() if isinstance(modified, datetime) else modified
            os.utime(staged, (seconds, seconds))
        Path(staged).replace(target)

    def remove(self, path: str) -> None:
        (self.root / path.lstrip("/")).unlink()


class Server:
    def __init__(self, host: str = "127.0.0.1") -> None:
        self.host = host
        self.port = 0
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        self.folder = Path(tempfile.mkdtemp(prefix=f"onset-{type(self).__name__.lower()}-"))
        self.folder.chmod(0o755)
        try:
            self._prepare()
            # Another process may take the port between our look and the server's bind.
            for attempts_left in (2, 1, 0):
                self.port = free_port(self.host)
                try:
                    self.start()
                    break
                except ChildProcessError:
                    if not attempts_left:
                        raise
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        shutil.rmtree(self.folder)

    @property
    def log(self) -> str:
        return (self.folder / "log").read_text(errors="replace")

    def start(self) -> None:
        """Also brings the server back after `stop`, on the same port and with the same files."""
        with (self.folder / "log").open("ab") as log:
            self._process = process = subprocess.Popen(
                self._command(),
                env={"PATH": os.environ["PATH"], "HOME": str(self.folder), **self._environment()},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        wait_until(lambda: process.poll() is not None or self._is_ready(), f"{type(self).__name__} is up", 180)
        if process.poll() is not None:
            self._process = None
            raise ChildProcessError(f"{type(self).__name__} did not start:\n{self.log}")

    def stop(self) -> None:
        if self._process:
            kill([self._process.pid, *self._descendants()])
            self._process.wait()
            self._process = None

    def _descendants(self) -> list[int]:
        children: dict[int, list[int]] = {}
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with contextlib.suppress(OSError, IndexError):
                parent = int(stat.read_bytes().rpartition(b")")[2].split()[1])
                children.setdefault(parent, []).append(int(stat.parent.name))
        family = [self._process.pid] if self._process else []
        for member in family:
            family.extend(children.get(member, []))
        return family[1:]

    def _prepare(self) -> None:
        raise NotImplementedError

    def _command(self) -> list[str]:
        raise NotImplementedError

    def _environment(self) -> dict[str, str]:
        return {}

    def _is_ready(self) -> bool:
        raise NotImplementedError


def kill(processes: list[int]) -> None:
    for process in processes:
        with contextlib.suppress(ProcessLookupError):
            os.kill(process, signal.SIGKILL)
