"""An SFTP server that keeps its files in memory. Each request is a method, so a subclass can add one quirk."""

import itertools
import posixpath
import select
import threading
from stat import S_IFDIR, S_IFREG

import paramiko
from paramiko import Message, sftp

from onset.stores.network import shut_down
from tests.stores.fakes import SftpServer

END, ABSENT, DENIED = sftp.SFTP_EOF, sftp.SFTP_NO_SUCH_FILE, sftp.SFTP_PERMISSION_DENIED
FAILURE, UNSUPPORTED = sftp.SFTP_FAILURE, sftp.SFTP_OP_UNSUPPORTED


class Status(Exception):
    """Answers the request with this status code."""


class HangUp(Exception):
    pass


class File:
    def __init__(self, content, modified=1000):
        self.content, self.modified = content, modified


class MemorySftp(SftpServer):
    """Attributes are a dict with any of `size`, `mode` and `modified`."""

    banner = "SSH-2.0-Fake"
    home = "/"

    def __init__(self, files, directories=()):
        self.files = {path: File(content) for path, content in files.items()}
        self.directories = {"/", *directories}
        for path in files:
            while (path := posixpath.dirname(path)) != "/":
                self.directories.add(path)
        self.requests = []
        self.overlaps = False
        """Whether another request arrived before the current one was answered."""
        self.attempts = 0
        self._handles = {}
        self._numbers = itertools.count()

    def admits(self, password):
        return password == self.secret()["password"]

    def describe(self, file):
        """`file` is None for a directory."""
        if file is None:
            return {"size": 4096, "mode": S_IFDIR | 0o755, "modified": 1000}
        return {"size": len(file.content), "mode": S_IFREG | 0o644, "modified": file.modified}

    def listed(self, file):
        return self.describe(file)

    def long_name(self, name, file):
        return name

    def stat(self, path):
        path = posixpath.normpath(path)
        if path not in self.files and path not in self.directories:
            raise Status(ABSENT)
        return self.describe(self.files.get(path))

    def lstat(self, path):
        return self.stat(path)

    def fstat(self, file):
        return self.describe(file)

    def realpath(self, path):
        return posixpath.normpath(posixpath.join("/", path))

    def opendir(self, path):
        if path not in self.directories:
            raise Status(ABSENT)
        paths = sorted({*self.files, *self.directories} - {"/"})
        return [child for child in paths if posixpath.dirname(child) == path]

    def readdir(self, paths):
        if not paths:
            raise Status(END)
        page, paths[:] = paths[:2], paths[2:]
        return page

    def open(self, path):
        if path not in self.files:
            raise Status(ABSENT)
        return self.files[path]

    def read(self, file, offset, length):
        if offset >= len(file.content):
            raise Status(END)
        return file.content[offset : offset + length]

    def close(self, opened):
        pass

    def readlink(self, path):
        raise Status(FAILURE)

    def mkdir(self, path):
        self.directories.add(path)

    def rename(self, path, to):
        if path not in self.files or posixpath.dirname(to) not in self.directories:
            raise Status(ABSENT)
        self.files[to] = self.files.pop(path)

    def remove(self, path):
        if not self.files.pop(path, None):
            raise Status(ABSENT)

    def serve(self, sock):
        fake = self

        class Accounts(paramiko.ServerInterface):
            def check_auth_password(self, username, password):
                fake.attempts += 1
                return paramiko.common.AUTH_SUCCESSFUL if fake.admits(password) else paramiko.common.AUTH_FAILED

            def check_channel_request(self, kind, chanid):
                return paramiko.common.OPEN_SUCCEEDED

        class Subsystem(paramiko.SFTPServer):
            def _process(self, kind, number, request):
                fake.overlaps = bool(select.select([self.sock], [], [], 0)[0])
                try:
                    kind, reply = fake._answer(kind, request, Message().add_int(number))
                except Status as status:
                    self._send_status(number, *status.args)
                except HangUp:
                    shut_down(sock)
                else:
                    self._send_packet(kind, reply)

        transport = paramiko.Transport(sock)
        transport.local_version = self.banner
        transport.add_server_key(self.host_key)
        transport.set_subsystem_handler("sftp", Subsystem)
        transport.start_server(threading.Event(), Accounts())
        transport.join()

    def _answer(self, kind, request, reply):
        name, subject = sftp.CMD_NAMES[kind], request.get_text()
        self.requests.append(name)
        subject = self._handles.get(subject, subject)
        if name == "read":
            return sftp.CMD_DATA, reply.add_string(self.read(subject, request.get_int64(), request.get_int()))
        if isinstance(subject, str) and not subject.startswith("/"):
            subject = posixpath.normpath(posixpath.join(self.home, subject))
        if name == "rename":
            result = self.rename(subject, posixpath.normpath(posixpath.join(self.home, request.get_text())))
        else:
            result = getattr(self, name)(subject)
        if name in ("stat", "lstat", "fstat"):
            return sftp.CMD_ATTRS, _with_attributes(reply, **result)
        if name in ("open", "opendir"):
            self._handles[handle := f"handle {next(self._numbers)}"] = result
            return sftp.CMD_HANDLE, reply.add_string(handle)
        if name == "realpath":
            return sftp.CMD_NAME, _with_attributes(reply.add_int(1).add_string(result).add_string(""))
        if name == "readdir":
            reply.add_int(len(result))
            for path in result:
                child, file = posixpath.basename(path), self.files.get(path)
                _with_attributes(reply.add_string(child).add_string(self.long_name(child, file)), **self.listed(file))
            return sftp.CMD_NAME, reply
        raise Status(sftp.SFTP_OK)


def _with_attributes(message, size=None, mode=None, modified=None):
    attributes = paramiko.SFTPAttributes()
    attributes.st_size, attributes.st_mode = size, mode
    attributes.st_atime = attributes.st_mtime = modified
    attributes._pack(message)
    return message


def refusing(code, *requests):
    """A quirk that answers these requests with this status."""

    def refuse(self, *_):
        raise Status(code)

    return type(f"Refuses_{'_'.join(requests)}_with_{code}", (MemorySftp,), dict.fromkeys(requests, refuse))


def server_with(quirks, *arguments):
    return type("Server", (*quirks, MemorySftp), {})(*arguments)


def names_of(quirks):
    return "+".join(quirk.__name__ for quirk in quirks) or "Plain"
