"""A TLS server and an HTTP proxy on loopback that record who called, and how."""

import select
import socket
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.servers.certificates import issue

CLIENTS = {"ann": "192.0.2.1", "bob": "192.0.2.2"}
"""The common name in each client's certificate."""


class _Server(ThreadingHTTPServer):
    def __init__(self, handler, tls=None):
        super().__init__(("127.0.0.1", 0), handler)
        self.calls = []
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Clients that refuse the certificate hang up."""


class Door(_Server):
    """Writes its own certificates into `folder`/server, and each client's into a folder with that client's name."""

    def __init__(self, folder=None):
        tls = None
        if folder:
            issue("127.0.0.1", folder / "server")
            authorities = "".join(issue(common_name, folder / name) for name, common_name in CLIENTS.items())
            tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cadata=authorities)
            tls.verify_mode = ssl.CERT_OPTIONAL
            tls.load_cert_chain(folder / "server/public.crt", folder / "server/private.key")
        super().__init__(_DoorHandler, tls)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.revoked = set()
        self.reply = b"{}"


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def answer(self, code, content=b""):
        self.send_response(code)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)


class _DoorHandler(_Handler):
    def do_GET(self):
        call = {"path": self.path.partition("?")[0]}
        for name in map(str.lower, self.headers):
            if name == "authorization" or name.startswith("impersonate-"):
                call[name] = ", ".join(self.headers.get_all(name))
        if "gzip" not in self.headers.get("Accept-Encoding", ""):
            call["compression"] = "off"
        if isinstance(self.connection, ssl.SSLSocket) and (certificate := self.connection.getpeercert()):
            call["certificate"] = next(name for name in CLIENTS if CLIENTS[name] == certificate["subject"][0][0][1])
        if length := int(self.headers.get("Content-Length", 0)):
            call["body"] = self.rfile.read(length).decode()
        self.server.calls.append(call)
        self.answer(401 if self.server.revoked.intersection(call.values()) else 200, self.server.reply)

    do_POST = do_GET


class Proxy(_Server):
    """Leads every tunnel to one Door, whichever host the client asks for."""

    def __init__(self, door):
        super().__init__(_ProxyHandler)
        self.door = door
        self.address = f"127.0.0.1:{self.server_port}"
        self.refuses = False


class _ProxyHandler(_Handler):
    def do_CONNECT(self):
        self.server.calls.append((self.path, self.headers.get("Proxy-Authorization")))
        self.close_connection = True
        if self.server.refuses:
            return self.answer(407)
        with socket.create_connection(self.server.door.server_address) as upstream:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {self.connection: upstream, upstream: self.connection}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                other[ready].sendall(data)
        return None
