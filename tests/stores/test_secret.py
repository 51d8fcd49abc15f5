import shutil
from pathlib import Path

import pytest

from onset.api.connection import ConnectionSpec
from onset.stores import StoreError, open_store, read_secret

S3 = {"s3": {"bucket": "b", "endpoint": "http://127.0.0.1:1", "secretName": "login"}}
SFTP = {"sftp": {"host": "127.0.0.1", "username": "u", "secretName": "login"}}
HTTP = {"http": {"url": "http://127.0.0.1:1", "secretName": "login"}}


def mount(directory, version, values):
    """As the kubelet does it."""
    earlier = list(directory.glob("..v*"))
    (directory / version).mkdir()
    for key, value in values.items():
        (directory / version / key).write_bytes(value)
    (directory / "..next").symlink_to(version)
    (directory / "..next").replace(directory / "..data")
    for folder in earlier:
        shutil.rmtree(folder)


def test_an_absent_secret_is_empty(tmp_path):
    assert read_secret(tmp_path) == read_secret(tmp_path / "absent") == {}


def test_a_plain_folder_will_do(tmp_path):
    (tmp_path / "password").write_bytes(b"p\n")
    assert read_secret(tmp_path) == {"password": b"p\n"}


def test_a_swap_in_the_middle_of_reading_gives_one_version(tmp_path, monkeypatch):
    mount(tmp_path, "..v1", {"username": b"old", "password": b"old"})
    read_bytes = Path.read_bytes

    def read_then_swap(file):
        monkeypatch.setattr(Path, "read_bytes", read_bytes)
        value = read_bytes(file)
        mount(tmp_path, "..v2", {"username": b"new", "password": b"new"})
        return value

    monkeypatch.setattr(Path, "read_bytes", read_then_swap)
    assert read_secret(tmp_path) == {"username": b"new", "password": b"new"}


@pytest.mark.parametrize(
    ("spec", "secret", "words"),
    [
        (S3, {}, "missing or empty. It needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"),
        (S3, {"AWS_ACCESS_KEY_ID": b"hunter2"}, "incomplete"),
        (S3, {"AWS_ACCESS_KEY_ID": b"hunter2\nx", "AWS_SECRET_ACCESS_KEY": b"x"}, "line break"),
        (SFTP, {}, "password, or ssh-privatekey"),
        (SFTP, {"ssh-privatekey": b"ssh-ed25519 hunter2"}, "not a private key"),
        (SFTP, {"password": b"hunter2\xff"}, "not UTF-8"),
        (HTTP, {}, "username and password, or token, or headers"),
        (HTTP, {"password": b"hunter2"}, "incomplete"),
        (HTTP, {"token": b"hunter2", "username": b"u"}, "together"),
        (HTTP, {"headers": b"hunter2"}, "Name: value"),
        (HTTP, {"headers": b'{"A": "hunter2\\r\\nB: c"}'}, "Name: value"),
        (HTTP, {"headers": b'{"A": ["hunter2"]}'}, "Name: value"),
        (HTTP, {"ca.crt": b"hunter2"}, "not a PEM certificate"),
    ],
)
def test_an_unusable_secret_is_named_but_not_quoted(spec, secret, words):
    with pytest.raises(StoreError) as raised:
        open_store(ConnectionSpec.model_validate(spec), secret)
    assert raised.value.reason == "SecretInvalid"
    assert "Secret login" in raised.value.message
    assert words in raised.value.message
    assert "hunter2" not in raised.value.message
