"""Logging in to an SSH server: its key is checked first, and each credential is offered once."""

import contextlib
import re
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing

import paramiko
from paramiko.common import cMSG_SERVICE_REQUEST
from paramiko.ssh_exception import IncompatiblePeer

from onset.api.connection import Sftp
from onset.api.reasons import Reason
from onset.stores.base import LoginRejected, StoreError, silence
from onset.stores.network import SOCKET_OPTIONS, Watchdog, shut_down, timed_out, unreachable
from onset.stores.secret import Secret
from onset.stores.sftp.keys import HostKeys, fingerprint_of, private_key

silence("paramiko")

FAULTS = (paramiko.SSHException, OSError, EOFError)

_ALGORITHMS_BY_KEY_TYPE = {
    "ssh-ed25519": ["ssh-ed25519"],
    "ecdsa-sha2-nistp256": ["ecdsa-sha2-nistp256"],
    "ecdsa-sha2-nistp384": ["ecdsa-sha2-nistp384"],
    "ecdsa-sha2-nistp521": ["ecdsa-sha2-nistp521"],
    "ssh-rsa": ["rsa-sha2-512", "rsa-sha2-256"],
}
_TOO_MANY_CONNECTIONS, _NO_MORE_AUTH_METHODS = 12, 14  # RFC 4253, section 11.1
_LIMIT_WORDS = re.compile(rb"(too many|max\w*)\b.*\b(connection|session|client|user)s\b")


class NoRoom(StoreError):
    """The server turned us away, but not for our credentials. It may be at a limit, so waiting can help."""


class UnclearRejection(LoginRejected):
    """SFTPGo answers a login over its limit exactly as it answers a wrong password."""


class Transport(paramiko.Transport):
    login_rejected = False
    """Whether the server rejected our credentials."""
    at_limit = False
    """Whether the server said that it has too many connections."""
    _service_requested = False

    def __init__(self, sock: socket.socket, patience: float, key_types: Sequence[str]) -> None:
        algorithms = [algorithm for key_type in key_types for algorithm in _ALGORITHMS_BY_KEY_TYPE[key_type]]
        super().__init__(sock)
        self.get_security_options().key_types = algorithms
        # Longer than the watchdog's timeout, because paramiko's own timeouts look like a rejected login.
        self.banner_timeout = self.handshake_timeout = self.auth_timeout = patience * 2 + 1
        self.clear_to_send_timeout = patience
        self._socket = sock

    @property
    def preferred_keys(self) -> Sequence[str]:
        # Leave out the certificate types that paramiko adds. A certificate would hide the key that the user listed.
        return self.get_security_options().key_types

    @property
    def is_openssh(self) -> bool:
        return "OpenSSH" in self.remote_version

    @property
    def describes_open_files(self) -> bool:
        """OpenSSH and ProFTPD ask the operating system about a handle. Other servers may make up the answer."""
        return self.is_openssh or "mod_sftp" in self.remote_version

    def abort(self) -> None:
        shut_down(self._socket)

    def close(self) -> None:
        self.abort()
        super().close()
        self._socket.close()

    def _send_message(self, data: paramiko.Message) -> None:
        # paramiko requests the login service again before each method. Servers other than OpenSSH then disconnect.
        if data.asbytes()[:1] == cMSG_SERVICE_REQUEST:
            if self._service_requested:
                self.auth_handler._parse_service_accept(paramiko.Message(data.asbytes()[1:]))  # type: ignore[union-attr]
                return
            self._service_requested = True
        super()._send_message(data)  # type: ignore[misc]

    def _parse_disconnect(self, message: paramiko.Message) -> None:
        # After the last allowed attempt, a server reports the rejection only in its disconnect message.
        code, text = message.get_int(), message.get_binary().lower()
        self.login_rejected |= code == _NO_MORE_AUTH_METHODS or b"too many authentication failures" in text
        self.at_limit |= code == _TOO_MANY_CONNECTIONS or bool(_LIMIT_WORDS.search(text))


class Login:
    def __init__(self, spec: Sftp, secret: Secret, patience: float) -> None:
        self.server = f"{spec.host}:{spec.port}"
        self._spec = spec
        self._patience = patience
        self._key = private_key(secret)
        self._password = secret.text("password")
        if not (self._key or self._password):
            raise secret.lacks("password, or ssh-privatekey")
        self._host_keys = HostKeys(spec.host_keys, spec.host, spec.port)
        self._key_types = sorted(_ALGORITHMS_BY_KEY_TYPE, key=lambda key_type: key_type not in self._host_keys.types)

    def connect(self) -> Transport:
        transport = self._reach_trusted_server()
        with self._step(transport, "during the login", StoreError):
            self._authenticate(transport)
        return transport

    def at_limit(self) -> NoRoom:
        message = f"{self.server} allows no more connections for {self._spec.username} at the moment."
        return NoRoom(Reason.SERVER_ERROR, message)

    def _reach_trusted_server(self) -> Transport:
        """A server shows one key per connection, so it can take several connections to match a fingerprint."""
        key_types, offered = list(self._key_types), list[str]()
        while key_types:
            try:
                transport = self._shake_hands(key_types)
            except StoreError as error:
                if offered and error.reason == Reason.HANDSHAKE_FAILED:
                    break
                raise
            key = transport.get_remote_server_key()
            offered.append(fingerprint_of(key.asbytes()))
            if self._host_keys.trusts(offered[-1]):
                self._key_types.sort(key=lambda key_type: key_type != key.get_name())
                return transport
            transport.close()
            if not self._host_keys.has_fingerprints:
                break
            key_types.remove(key.get_name())
        refusal = f"{self.server} offered the host key {offered[0]}, so no credentials were sent."
        raise StoreError(Reason.UNKNOWN_HOST_KEY, f"{refusal} {self._host_keys.why_untrusted(offered[0])}")

    def _shake_hands(self, key_types: Sequence[str]) -> Transport:
        try:
            sock = socket.create_connection((self._spec.host, self._spec.port), self._patience)
        except TimeoutError:
            raise timed_out(self.server, self._patience) from None
        except (OSError, UnicodeError) as error:
            raise unreachable(self.server, error) from error
        for option in SOCKET_OPTIONS:
            sock.setsockopt(*option)
        transport = Transport(sock, self._patience, key_types)
        # A server that limits connections, and not logins, hangs up here without saying why.
        with self._step(transport, "before the SSH handshake was done", NoRoom):
            transport.start_client()
            transport.get_remote_server_key()
        return transport

    def _authenticate(self, transport: Transport) -> None:
        user = self._spec.username
        try:
            methods = transport.auth_none(user)
        except paramiko.BadAuthenticationType as answer:
            methods = list(answer.allowed_types)
        except paramiko.AuthenticationException:
            if not transport.is_active():
                raise
            methods = ["publickey", "password"]  # It listed "none" among them, and paramiko then keeps the list.
        transport.login_rejected = False
        key, password, offered = self._key, self._password, "nothing"
        try:
            # More than one round only where the server accepts one credential and wants the other as well.
            while not transport.is_authenticated():
                if key and "publickey" in methods:
                    offered = "key"
                    methods, key = transport.auth_publickey(user, key), None
                elif password and "password" in methods:
                    offered = "password"
                    methods, password = transport.auth_password(user, password, fallback=False), ""
                elif password and "keyboard-interactive" in methods:
                    offered = "password"
                    methods, password = transport.auth_interactive(user, _answer_once(transport, password)), ""
                else:
                    wanted = " or ".join(methods)[:100]
                    message = (
                        f"{self.server} wants {user} to log in by {wanted}. The Secret has no credential for that."
                    )
                    raise LoginRejected(message=message)
        except FAULTS as error:
            refused = isinstance(error, paramiko.AuthenticationException) and _is_refusal(error)
            if (refused or transport.login_rejected) and not transport.at_limit:
                rejection = UnclearRejection if "SFTPGo" in transport.remote_version else LoginRejected
                raise rejection(message=f"{self.server} rejected the {offered} of {user}.") from None
            raise

    @contextlib.contextmanager
    def _step(self, transport: Transport, when: str, lost: type[StoreError]) -> Iterator[None]:
        with closing(Watchdog(self._patience, transport.abort)) as watchdog, watchdog:
            try:
                yield
            except Exception as error:  # paramiko passes on whatever its parsers raise.
                transport.close()
                if isinstance(error, StoreError):
                    raise
                if watchdog.expired:
                    raise timed_out(self.server, self._patience) from None
                if isinstance(error, IncompatiblePeer):
                    message = f"{self.server} has no SSH algorithm in common with Onset, which refuses SHA-1 and DSA."
                    raise StoreError(Reason.HANDSHAKE_FAILED, message) from None
                if transport.at_limit:
                    raise self.at_limit() from None
                raise lost(Reason.CONNECTION_LOST, f"The connection to {self.server} ended {when}.") from None


def _is_refusal(error: paramiko.AuthenticationException) -> bool:
    """Only the text tells a refusal from a timeout or a lost connection."""
    return not any(sign in str(error) for sign in ("timeout", "transport shut down"))


def _answer_once(transport: Transport, password: str) -> Callable[[str, str, list[tuple[str, bool]]], list[str]]:
    answers = [password]

    def answer(title: str, instructions: str, prompts: list[tuple[str, bool]]) -> list[str]:
        if len(prompts) > len(answers):
            # The server is asking for the password again, a new password, or a one-time code.
            transport.login_rejected = True
            raise paramiko.SSHException
        return [answers.pop() for _ in prompts]

    return answer
