"""Servers that misbehave on request."""

import contextlib
import os
import socket
import socketserver
import threading
from http.server import BaseHTTPRequestHandler
from stat import S_IFDIR, S_IFREG
from urllib.parse import parse_qsl, quote_plus, urlsplit

import paramiko

from onset.stores.network import shut_down
from onset.stores.sftp.keys import fingerprint_of


class Listener:
    """Calls `serve` on a thread for each connection."""

    host = "127.0.0.1"

    def __enter__(self):
        self.sockets = []
        self.ending = threading.Event()
        self._server = socketserver.ThreadingTCPServer((self.host, 0), self._accept)
        self._server.daemon_threads = True
        self.port = self._server.server_address[1]
        self.url = f"http://127.0.0.1:{self.port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.ending.set()
        self._server.shutdown()
        self._server.server_close()
        for sock in self.sockets:
            shut_down(sock)

    def open_connections(self):
        return sum(sock.fileno() >= 0 for sock in self.sockets)

    def _accept(self, sock, *_):
        self.sockets.append(sock)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with contextlib.suppress(OSError):
            self.serve(sock)


class Relay(Listener):
    """Stands before a real server. After `fail`, it passes so many more bytes and then hangs, drips or drops."""

    def __init__(self, server):
        self._target = (server.host, server.port)
        self._forgotten = []
        self.heal()

    def fail(self, how, after=0):
        self._how, self._allowance = how, after

    def heal(self):
        self.fail(None)

    def forget_connections(self):
        """As a NAT gateway does, without telling either side."""
        self._forgotten = list(self.sockets)

    def serve(self, client):
        with socket.create_connection(self._target) as upstream:
            upstream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._pass_replies, args=(upstream, client), daemon=True).start()
            try:
                while data := client.recv(65536):
                    upstream.sendall(data)
            finally:
                shut_down(upstream)

    def _pass_replies(self, upstream, client):
        with contextlib.suppress(OSError):
            while data := upstream.recv(65536):
                if client in self._forgotten:
                    return
                how, passed = self._how, data[: self._allowance] if self._how else data
                self._allowance -= len(passed)
                client.sendall(passed)
                if passed == data:
                    continue
                if how == "hang":
                    return
                if how == "drop":
                    break
                for byte in data[len(passed) :]:
                    self.ending.wait(0.2)
                    client.sendall(bytes([byte]))
        shut_down(client)


class Website(Listener):
    """`answer(request)` gives the status, headers and body, which may be an iterator."""

    def __init__(self, answer):
        self.answer = answer
        self.requests = []

    def connection_spec(self):
        return {"http": {"url": self.url}}

    def secret(self):
        return {}

    def serve(self, sock):
        site = self

        class Request(BaseHTTPRequestHandler):
            def do_GET(self):
                self.query = dict(parse_qsl(urlsplit(self.path).query))
                self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                site.requests.append(self)
                status, headers, body = site.answer(self)
                self.send_response_only(status)
                for name, value in headers.items():
                    self.send_header(name, value)
                self.end_headers()
                for block in [body] if isinstance(body, bytes) else body:
                    self.wfile.write(block)

            do_HEAD = do_POST = do_PUT = do_DELETE = do_GET

        Request(sock, ("127.0.0.1", 0), None)


class Bucket(Website):
    """Lists keys that MinIO would refuse, and fails where `interfere(request)` gives an answer."""

    def __init__(self, keys=(), interfere=lambda request: None):
        super().__init__(lambda request: self.interfere(request) or self._list(request.query))
        self.keys = sorted(keys)
        self.interfere = interfere

    def connection_spec(self):
        return {"s3": {"bucket": "files", "endpoint": self.url, "secretName": "login"}}

    def secret(self):
        return {"AWS_ACCESS_KEY_ID": "tester", "AWS_SECRET_ACCESS_KEY": "dummy"}

    def _list(self, query):
        prefix, after = query.get("prefix", ""), query.get("continuation-token") or query.get("start-after", "")
        keys = [key for key in self.keys if key.startswith(prefix) and key > after]
        keys = [key for key in keys if "delimiter" not in query or "/" not in key[len(prefix) :]]
        facts = '<Size>0</Size><ETag>"e"</ETag><LastModified>2027-01-01T00:00:00.000Z</LastModified>'
        page = "".join(f"<Contents><Key>{quote_plus(key)}</Key>{facts}</Contents>" for key in keys[:1000])
        page += f"<EncodingType>url</EncodingType><IsTruncated>{str(len(keys) > 1000).lower()}</IsTruncated>"
        page += f"<NextContinuationToken>{keys[999]}</NextContinuationToken>" if len(keys) > 1000 else ""
        return 200, {}, f"<ListBucketResult>{page}</ListBucketResult>".encode()


class SftpServer(Listener):
    """Each directory holds `names`, and each file `content`. `hook(step, path)` runs before a step, and may block."""

    host_key = paramiko.ECDSAKey.generate()

    def __init__(self, hook=lambda step, path: None, names=("a.csv",), content=b"data", longest_read=2**20):
        self.hook = hook
        self.names, self.content, self.longest_read = names, content, longest_read
        self.service_requests = 0

    def connection_spec(self):
        server = {"host": "127.0.0.1", "port": self.port, "hostKeys": [fingerprint_of(self.host_key.asbytes())]}
        return {"sftp": {**server, "username": "feed", "secretName": "login"}}

    def secret(self):
        return {"password": "dummy"}

    def serve(self, sock):
        fake = self

        def attributes(name, mode):
            found = paramiko.SFTPAttributes.from_stat(os.stat_result((mode, 0, 0, 0, 0, 0, len(fake.content), 1, 1, 1)))
            found.filename = name
            return found

        class Accounts(paramiko.ServerInterface):
            def check_auth_password(self, username, password):
                fake.hook("login", username)
                return paramiko.common.AUTH_SUCCESSFUL

            def check_channel_request(self, kind, chanid):
                fake.hook("session", "")
                return paramiko.common.OPEN_SUCCEEDED

            def check_channel_subsystem_request(self, channel, name):
                fake.hook("subsystem", name)
                return super().check_channel_subsystem_request(channel, name)

        class File(paramiko.SFTPHandle):
            def read(self, offset, length):
                return fake.content[offset : offset + min(length, fake.longest_read)]

        class Files(paramiko.SFTPServerInterface):
            def stat(self, path):
                fake.hook("stat", path)
                return attributes("", S_IFREG if path.endswith(".csv") else S_IFDIR)

            def list_folder(self, path):
                fake.hook("list", path)
                return [attributes(name, S_IFREG if name.endswith(".csv") else S_IFDIR) for name in fake.names]

            def open(self, path, flags, attr):
                return File()

        class Subsystem(paramiko.SFTPServer):
            def _read_folder(self, number, folder):
                fake.hook("page", "")
                super()._read_folder(number, folder)

        class Transport(paramiko.Transport):
            def _send_message(self, data):
                fake.service_requests += data.asbytes()[:1] == paramiko.common.cMSG_SERVICE_ACCEPT
                super()._send_message(data)

        transport = Transport(sock)
        transport.add_server_key(self.host_key)
        transport.set_subsystem_handler("sftp", Subsystem, Files)
        transport.start_server(threading.Event(), Accounts())
        transport.join()
