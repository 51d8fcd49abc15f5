"""The keys on both sides of an SSH login."""

import hmac
import io
import re
from base64 import b64decode, b64encode
from collections.abc import Sequence
from fnmatch import fnmatchcase
from hashlib import sha256

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from onset.stores.secret import Secret

_FINGERPRINT = re.compile(r"SHA256:[A-Za-z0-9+/]{43}")
_KEY_LINE = re.compile(r"(?:(@\S+)\s+)?(?:(\S+)\s+)??((?:ssh|ecdsa)-\S+)\s+(AAAA[A-Za-z0-9+/]+=*)")


class HostKeys:
    """What `hostKeys` says about one server."""

    def __init__(self, entries: Sequence[str], host: str, port: int) -> None:
        self.types: set[str] = set()
        """The types of the trusted keys that are given in full."""
        self.has_fingerprints = False
        """Whether some keys are given only as a fingerprint, which doesn't show the key's type."""
        self._trusted: set[str] = set()
        self._revoked: set[str] = set()
        self._of_other_hosts: set[str] = set()
        # Like OpenSSH, accept a line without the port too.
        self._names = (f"[{host}]:{port}".lower(), host.lower())
        for line in "\n".join(entries).splitlines():
            if not line.lstrip().startswith("#"):
                self._read(line.strip())

    def trusts(self, fingerprint: str) -> bool:
        return fingerprint in self._trusted - self._revoked

    def why_untrusted(self, fingerprint: str) -> str:
        if fingerprint in self._revoked:
            return "hostKeys marks it as revoked."
        if fingerprint in self._of_other_hosts:
            return "hostKeys has it only under another host's name."
        return "If that is the server's real key, add it to hostKeys."

    def _read(self, line: str) -> None:
        if key := _KEY_LINE.match(line):
            marker, hosts, key_type, encoded = key.groups()
            try:
                fingerprint = fingerprint_of(b64decode(encoded))
                applies = hosts is None or any(_covers(hosts, name) for name in self._names)
            except ValueError:
                return
            if marker == "@revoked":
                self._revoked.add(fingerprint)
            elif not marker and applies:
                self._trusted.add(fingerprint)
                self.types.add(key_type)
            elif not marker:
                self._of_other_hosts.add(fingerprint)
        elif fingerprints := _FINGERPRINT.findall(line):
            self._trusted.update(fingerprints)
            self.has_fingerprints = True


def fingerprint_of(key: bytes) -> str:
    return "SHA256:" + b64encode(sha256(key).digest()).decode().rstrip("=")


def _covers(hosts: str, name: str) -> bool:
    if hosts.startswith("|1|"):
        salt, digest = map(b64decode, hosts[3:].split("|"))
        return hmac.digest(salt, name.encode(), "sha1") == digest
    # In known_hosts only * and ? are wildcards.
    patterns = hosts.lower().replace("[", "[[]").split(",")
    fitting = [pattern for pattern in patterns if fnmatchcase(name, pattern.removeprefix("!"))]
    return bool(fitting) and not any(pattern.startswith("!") for pattern in fitting)


def private_key(secret: Secret) -> paramiko.PKey | None:
    if not (text := secret.text("ssh-privatekey").strip()):
        return None
    load = serialization.load_ssh_private_key if "BEGIN OPENSSH" in text else serialization.load_pem_private_key
    passphrase = secret.text("passphrase").encode()
    try:
        key = load(text.encode(), None)
    except TypeError:
        if not passphrase:
            raise secret.unusable("ssh-privatekey", "is encrypted, and there is no passphrase") from None
        try:
            key = load(text.encode(), passphrase)
        except (ValueError, UnsupportedAlgorithm):
            raise secret.unusable("passphrase", "doesn't decrypt ssh-privatekey") from None
    except (ValueError, UnsupportedAlgorithm):
        raise secret.unusable("ssh-privatekey", "is not a private key in OpenSSH, PEM or PKCS#8 form") from None

    if isinstance(key, rsa.RSAPrivateKey):
        return paramiko.RSAKey(key=key)
    if isinstance(key, ec.EllipticCurvePrivateKey) and key.curve.name in ("secp256r1", "secp384r1", "secp521r1"):
        return paramiko.ECDSAKey(vals=(key, key.public_key()))
    if isinstance(key, ed25519.Ed25519PrivateKey):
        # paramiko takes this type only in OpenSSH's form.
        form = (serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption())
        return paramiko.Ed25519Key.from_private_key(io.StringIO(key.private_bytes(*form).decode()))
    raise secret.unusable("ssh-privatekey", "is not an RSA, ECDSA or Ed25519 key")
