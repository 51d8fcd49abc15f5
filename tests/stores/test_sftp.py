import random
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, PublicFormat

from onset.stores import GapKind, LoginRejected, StoreError
from onset.stores.network import shut_down
from onset.stores.sftp import pool as session_pool
from tests.servers import OpenSsh
from tests.servers.openssh import HOST_KEY_TYPES
from tests.servers.process import program, wait_until
from tests.stores.fakes import Relay, SftpServer
from tests.stores.support import SHORT, resources

servers = pytest.mark.servers

KEYS = {
    "rsa": lambda: rsa.generate_private_key(65537, 2048),
    "ecdsa": lambda: ec.generate_private_key(ec.SECP384R1()),
    "ed25519": ed25519.Ed25519PrivateKey.generate,
}
INTERACTIVE_ONLY = {"PasswordAuthentication": "no", "KbdInteractiveAuthentication": "yes", "UsePAM": "yes"}


@pytest.fixture
def lasting_login(monkeypatch):
    """An idle login is kept, however slowly the test runs."""
    monkeypatch.setattr(session_pool, "LINGER_SECONDS", 600)


def key_secret(server=None, kind="ed25519", form=PrivateFormat.OpenSSH, passphrase=None):
    key, encryption = KEYS[kind](), serialization.NoEncryption()
    if server:
        server.authorize(key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode())
    if passphrase and form is PrivateFormat.OpenSSH:
        encryption = form.encryption_builder().kdf_rounds(1).build(passphrase.encode())
    elif passphrase:
        encryption = serialization.BestAvailableEncryption(passphrase.encode())
    return {"ssh-privatekey": key.private_bytes(Encoding.PEM, form, encryption).decode()}


@servers
@pytest.mark.filterwarnings("ignore:.*rounds")
@pytest.mark.parametrize("passphrase", [None, "open sesame"])
@pytest.mark.parametrize(
    ("kind", "form"),
    [
        (kind, form)
        for kind in KEYS
        for form in ("OpenSSH", "TraditionalOpenSSL", "PKCS8")
        if (kind, form) != ("ed25519", "TraditionalOpenSSL")
    ],
)
def test_every_usual_key(openssh, connect, kind, form, passphrase):
    secret = key_secret(openssh, kind, getattr(PrivateFormat, form), passphrase)
    connect(openssh, secret | {"passphrase": "open sesame\n"}).scan("/")


@pytest.mark.filterwarnings("ignore:.*rounds")
@pytest.mark.parametrize("form", [PrivateFormat.OpenSSH, PrivateFormat.PKCS8])
@pytest.mark.parametrize(("more", "words"), [({}, "no passphrase"), ({"passphrase": "wrong"}, "doesn't decrypt")])
def test_a_key_that_stays_locked(connect, form, more, words):
    with SftpServer() as server, pytest.raises(StoreError, match=words):
        connect(server, key_secret(form=form, passphrase="open sesame") | more)


@servers
@pytest.mark.parametrize("key_type", HOST_KEY_TYPES)
def test_any_of_the_host_keys_may_be_listed_in_any_form(openssh, connect, tmp_path, key_type):
    line, file = openssh.known_hosts_line(key_type), tmp_path / "known_hosts"
    file.write_text(line + "\n")
    subprocess.run([program("ssh-keygen"), "-H", "-f", file], check=True, capture_output=True)
    bare_key = line.split(maxsplit=1)[1]
    for entry in (openssh.fingerprint(key_type), line, file.read_text(), f"# note\n127.0.0.* {bare_key} x", bare_key):
        connect(openssh, hostKeys=[entry]).scan("/")


@servers
def test_no_credential_reaches_an_unknown_host(connect):
    with OpenSsh() as server:
        line = server.known_hosts_line()
        refused = {
            "add it to hostKeys": [[], ["SHA256:" + "A" * 43], ["nonsense"]],
            "another host's name": [["partner.example " + line.split(maxsplit=1)[1]]],
            "revoked": [[f"@revoked {line}", server.fingerprint()]],
        }
        for words, lists in refused.items():
            for host_keys in lists:
                error = connect(server, hostKeys=host_keys).failure()
                assert error.reason == "UnknownHostKey"
                assert server.fingerprint() in error.message
                assert words in error.message
        assert server.username not in server.log


@servers
@pytest.mark.parametrize(
    "options", [{}, INTERACTIVE_ONLY, {"MaxAuthTries": 1}], ids=["password", "keyboard-interactive", "hangs up at once"]
)
def test_a_rejected_password_is_tried_once(connect, options):
    with OpenSsh(**options) as server:
        connect(server).scan("/")
        client = connect(server)
        server.set_password("changed")
        with ThreadPoolExecutor(4) as pool:
            assert all(isinstance(error, LoginRejected) for error in pool.map(client.failure, ["/"] * 12))
        connect(server).scan("/")
        assert (server.failed_logins(), server.logins(), server.log.count("Connection from")) == (1, 2, 3)


@servers
def test_a_rejected_key_is_not_followed_by_the_password(openssh, connect):
    error = connect(openssh, key_secret() | openssh.secret()).failure()
    assert isinstance(error, LoginRejected)
    assert "rejected the key of feed" in error.message


@servers
def test_a_server_that_wants_both_key_and_password(connect):
    with OpenSsh(AuthenticationMethods="publickey,password") as server:
        connect(server, key_secret(server) | server.secret()).scan("/")
        assert "by publickey" in connect(server).failure().message
        assert "by password" in connect(server, key_secret(server)).failure().message
        assert server.failed_logins() == 0


@servers
def test_a_server_limited_to_one_session(connect):
    with OpenSsh(MaxSessions=1) as server:
        server.put("/0", "")
        for number in range(1500):
            (server.root / str(number)).touch()
        client = connect(server)
        paused = client.store.scan([client.matcher("/")])
        first = next(paused)
        with ThreadPoolExecutor(3) as pool:
            assert {len(paths) for paths in pool.map(client.paths, ["/"] * 6)} == {1500}
        assert len(first) + sum(map(len, paused)) == 1500
        assert server.logins() == 1


@servers
def test_500_polls_leak_nothing(connect, lasting_login):
    with OpenSsh(MaxSessions=5) as server, Relay(server) as relay:
        for number in range(50):
            server.put(f"/in/{number}.csv", "")
        client = connect(server, port=relay.port)
        client.scan("/in/")
        threads, files = resources()
        for poll in range(500):
            if poll % 100 == 50:
                relay.fail("drop", after=2000)
                assert client.failure("/in/").reason == "ConnectionLost"
                relay.heal()
            elif poll % 10 == 0:
                next(client.store.scan([client.matcher("/in/")]))
            else:
                assert len(client.paths("/in/")) == 50
        assert server.logins() == 6
        wait_until(lambda: resources()[0] <= threads and resources()[1] <= files, "threads and files are flat", 10)
        wait_until(lambda: server.open_sessions() == 1, "one session is left", 10)
        client.store.close()
        wait_until(lambda: server.open_sessions() == 0, "no session is left", 10)
        assert client.failure("/in/").reason == "Closed"


@servers
def test_a_stale_connection_is_replaced_unnoticed(connect, lasting_login):
    with OpenSsh() as server, Relay(server) as relay:
        client = connect(server, port=relay.port, patience=SHORT)
        for spoil in (lambda: None, server.drop_connections, relay.forget_connections):
            spoil()
            assert client.scan("/") == []
        assert server.logins() == 3


@pytest.mark.parametrize("stalled", ["login", "session", "subsystem", "stat", "list"])
def test_a_silent_server_times_out_and_heals(connect, stalled):
    healed = threading.Event()
    with SftpServer(lambda step, path: step == stalled and healed.wait()) as server:
        client = connect(server, patience=SHORT)
        try:
            assert client.failure("/").reason == "TimedOut"
        finally:
            healed.set()
        wait_until(lambda: not server.open_connections(), "the socket is closed", 10)
        assert client.paths("/") == ["/a.csv"]


def test_a_disconnect_during_the_login_is_no_rejection(connect):
    with SftpServer(lambda step, path: step == "login" and shut_down(server.sockets[-1])) as server:
        assert connect(server).failure().reason == "ConnectionLost"


def test_the_login_service_is_requested_once(connect):
    with SftpServer() as server:
        connect(server).scan("/")
        assert server.service_requests == 1


def test_a_hung_scan_holds_up_no_other(connect, lasting_login):
    hanging = threading.Event()

    def hook(step, path):
        if (step, path) == ("list", "/hung"):
            hanging.set()
            server.ending.wait()

    with SftpServer(hook) as server, ThreadPoolExecutor(1) as pool:
        client = connect(server, patience=SHORT)
        hung = pool.submit(client.failure, "/hung/")
        assert hanging.wait(10)
        assert client.paths("/in/") == ["/in/a.csv"]
        assert hung.result().reason == "TimedOut"
        assert client.paths("/in/") == ["/in/a.csv"]
        assert len(server.sockets) == 1


def test_a_failure_in_the_middle_of_a_directory_fails_the_listing(connect):
    pages = iter([None])
    with SftpServer(lambda step, path: step == "page" and next(pages), [f"{n}.csv" for n in range(40)]) as server:
        assert connect(server).failure("/").reason == "ReadFailed"


def test_names_that_lead_elsewhere_are_left_out(connect):
    with SftpServer(names=["../../etc/a.csv", "/b.csv", "..", "c\0.csv", "d.csv"]) as server:
        assert [entry.path for entry in connect(server).listed("/in/**")] == ["/in/d.csv"]


def test_a_tree_without_end_is_cut_off(connect):
    with SftpServer(names=["again"]) as server:
        assert connect(server).gaps("/**") == [(GapKind.UNREADABLE, "/again" * 100)]


def test_short_reads_are_pieced_together(connect):
    with SftpServer(content=random.randbytes(100_000), longest_read=5000) as server:
        assert connect(server).read("/a.csv") == server.content
