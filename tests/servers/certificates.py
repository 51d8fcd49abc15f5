"""A private certificate authority."""

import ipaddress
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from tests.servers.process import program


def issue(host: str, folder: Path) -> str:
    """Writes public.crt, private.key and ca.crt for `host`, and returns the last."""
    authority_key, server_key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    now = datetime.now(UTC)

    def certificate(name: str, key: ec.EllipticCurvePrivateKey, *extensions: x509.ExtensionType) -> bytes:
        builder = (
            x509.CertificateBuilder()
            .subject_name(x509.Name.from_rfc4514_string(f"CN={name}"))
            .issuer_name(x509.Name.from_rfc4514_string("CN=Test authority"))
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - timedelta(days=1))
            .not_valid_after(now + timedelta(days=7))
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(authority_key.public_key()), False)
        )
        for extension in extensions:
            builder = builder.add_extension(extension, critical=True)
        return builder.sign(authority_key, hashes.SHA256()).public_bytes(Encoding.PEM)

    signs_certificates = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
    authority = certificate("Test authority", authority_key, x509.BasicConstraints(True, None), signs_certificates)
    names = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(host))])
    folder.mkdir(exist_ok=True)
    (folder / "ca.crt").write_bytes(authority)
    (folder / "public.crt").write_bytes(certificate(host, server_key, names))
    (folder / "private.key").write_bytes(server_key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    return authority.decode()


def issue_plainly(host: str, folder: Path) -> str:
    """Like `issue`, with the openssl commands that people use. They add no key usage.

    The server's certificate is signed by an intermediate CA. root.crt, middle.crt and leaf.crt hold each alone.
    """
    folder.mkdir(exist_ok=True)

    def openssl(command: str) -> None:
        subprocess.run([program("openssl"), *command.split()], cwd=folder, check=True, capture_output=True)

    new_key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    openssl(f"req -x509 {new_key} -subj /CN=root -keyout root.key -out root.crt")
    for name, issuer, extension in [
        ("middle", "root", "basicConstraints=CA:TRUE"),
        ("leaf", "middle", f"subjectAltName=IP:{host}"),
    ]:
        (folder / "extensions").write_text(f"{extension}\nsubjectKeyIdentifier=none\nauthorityKeyIdentifier=none\n")
        openssl(f"req {new_key} -subj /CN={name} -keyout {name}.key -out request")
        openssl(f"x509 -req -in request -CA {issuer}.crt -CAkey {issuer}.key -extfile extensions -out {name}.crt")
    (folder / "leaf.key").replace(folder / "private.key")
    (folder / "public.crt").write_text((folder / "leaf.crt").read_text() + (folder / "middle.crt").read_text())
    (folder / "ca.crt").write_text(authority := (folder / "root.crt").read_text())
    return authority


def self_sign(host: str, folder: Path) -> str:
    """Like `issue`, for a server that is its own authority."""
    folder.mkdir(exist_ok=True)
    command = f"req -x509 -newkey rsa:2048 -nodes -subj /CN=server -addext subjectAltName=IP:{host}"
    files = ["-keyout", "private.key", "-out", "public.crt"]
    subprocess.run([program("openssl"), *command.split(), *files], cwd=folder, check=True, capture_output=True)
    (folder / "ca.crt").write_text(authority := (folder / "public.crt").read_text())
    return authority
