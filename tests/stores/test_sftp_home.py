"""Paths that begin with ~/."""

import os

import pytest

from onset.api.connection import ConnectionSpec
from onset.api.filetrigger import Source
from onset.explain.pasted_paths import path_within
from onset.rules.files.sources import BoundSource
from onset.rules.files.traits import traits_of
from onset.stores import Outcome, Removed
from tests.servers import OpenSsh, ProFtpd, Rclone
from tests.servers.ssh import ACCOUNT_ID
from tests.stores.sftp_fake import DENIED, UNSUPPORTED, refusing
from tests.stores.test_every_store import on

HOME = "/home/f[e]ed *{a,b}"
SFTP = ConnectionSpec.model_validate({"sftp": {"host": "bank", "username": "feed", "secretName": "login"}})


def use_the_home(client):
    entry = client.entry("~/out/*.done")
    assert entry.path == "/~/out/x.done"
    for pattern in ("/~/out/x.done", "~/**", "~/*/x.done", "{~,absent}/out/"):
        assert entry.path in client.paths(pattern), pattern
    assert client.read(entry.path, entry.version) == b"one"
    assert client.store.remove(entry.path, entry.version, "/~/old/1/x.done") == Removed(
        Outcome.MOVED, "/~/old/1/x.done"
    )
    (other,) = client.listed("~/*.csv")
    assert client.store.remove(other.path, other.version).outcome == Outcome.DELETED


@pytest.mark.servers
@pytest.mark.parametrize(
    ("start", "home"),
    [
        pytest.param(lambda: OpenSsh(home=HOME), HOME, id="openssh"),
        pytest.param(lambda: OpenSsh(home=f"/run/files{HOME}", ChrootDirectory="none"), HOME, id="no chroot"),
        pytest.param(lambda: OpenSsh(home=HOME, ForceCommand="internal-sftp -P realpath"), HOME, id="no realpath"),
        pytest.param(lambda: ProFtpd(home=HOME), HOME, id="proftpd"),
        pytest.param(Rclone, "", id="rclone"),
    ],
)
def test_files_in_the_home_are_listed_fetched_and_removed(connect, start, home):
    with start() as server:
        server.put(f"{home}/out/x.done", "one")
        server.put(f"{home}/y.csv", "")
        folder = server.root / home[1:]
        for directory in (folder, folder / "out"):
            os.chown(directory, ACCOUNT_ID, ACCOUNT_ID)
        use_the_home(connect(server))
        assert [path for path in server.root.rglob("*") if path.is_file()] == [folder / "old/1/x.done"]


@pytest.mark.parametrize("code", [UNSUPPORTED, DENIED])
def test_a_server_without_realpath_gets_relative_paths(connect, code):
    with refusing(code, "realpath")({f"{HOME}/out/x.done": b"one", f"{HOME}/y.csv": b""}) as server:
        server.home = HOME
        use_the_home(connect(server))
        assert list(server.files) == [f"{HOME}/old/1/x.done"]


def test_a_missing_directory_gets_a_hint_and_a_real_tilde_is_not_listed(connect):
    with refusing(DENIED)({"/home/feed/out/x.csv": b"", "/~/y.csv": b""}) as server:
        server.home = "/home/feed"
        client = connect(server)
        assert client.scan("/out/")[0].message.endswith("For the account's home, which is /home/feed, begin with ~/.")
        assert client.scan("~/in/")[0].message.endswith("doesn't exist. The account's home is /home/feed.")
        assert [entry.path for entry in client.listed("/**")] == ["/home/feed/out/x.csv"]


@on("minio", "volume")
def test_elsewhere_a_tilde_is_a_name(server, connect, top):
    server.put(path := f"/~{top}/x.csv", "")
    assert connect(server).paths(f"~{top}/") == [path]
    server.remove(path)


@pytest.mark.parametrize(
    ("path", "name"), [("/~/out/x", "out/x"), ("/~/-x", "./-x"), ("/~/~/x", "./~/x"), ("/~x/y", "/~x/y"), ("/x", "/x")]
)
def test_triggerfile_is_relative_to_the_home(path, name):
    assert traits_of(SFTP).remote_name(path) == name


@pytest.mark.parametrize(
    "pasted",
    [
        "~/out/x.done",
        "/~/out/x.done",
        "out/x.done",
        "sftp://bank:22/~/out/x.done",
        "sftp://feed@bank/%7E/out/x.done",
        "/onset/files/s/~/out/x.done",
    ],
)
def test_a_pasted_path_is_found_in_the_home(pasted):
    bound = BoundSource(Source(name="s", connection="bank", path="~/out/*.done"), SFTP)
    assert path_within(bound, pasted) == "/~/out/x.done"
    assert path_within(bound, "/out/x.done") is None
