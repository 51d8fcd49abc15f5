"""Moving and deleting on servers with quirks that none of the real ones has."""

import posixpath

import pytest

from onset.stores import Outcome, StoreError, tree_removal
from tests.stores.quirky_bucket import QuirkyBucket, error
from tests.stores.sftp_fake import ABSENT, DENIED, UNSUPPORTED, File, MemorySftp, Status, refusing

SOURCE, ARCHIVED = "/in/x.csv", "/old/x.csv"
MOVE_AND_DELETE = pytest.mark.parametrize("to", [ARCHIVED, None], ids=["move", "delete"])


class RenamesByCopying(MemorySftp):
    def rename(self, path, to):
        super().rename(path, to)
        self.files[to].modified += 1


class ForbidsDotFiles(MemorySftp):
    def rename(self, path, to):
        if "/." in to:
            raise Status(DENIED)
        super().rename(path, to)


class HidesDotFiles(MemorySftp):
    def stat(self, path):
        if "/.onset" in path:
            raise Status(ABSENT)
        return super().stat(path)


class ListsOtherTimes(MemorySftp):
    def listed(self, file):
        return self.describe(file) | {"modified": 5}


def contents(server):
    return {path: file.content for path, file in server.files.items()}


def remove(client, to):
    return client.store.remove(SOURCE, client.entry(SOURCE).version, to)


@pytest.fixture(autouse=True)
def _no_waiting(monkeypatch):
    monkeypatch.setattr(tree_removal, "CLOCK_TICK", 0)


@MOVE_AND_DELETE
@pytest.mark.parametrize(
    "quirk",
    [
        RenamesByCopying,
        ForbidsDotFiles,
        HidesDotFiles,
        ListsOtherTimes,
        refusing(UNSUPPORTED, "lstat"),
        refusing(DENIED, "stat", "lstat", "realpath"),
        refusing(ABSENT, "stat", "lstat"),
    ],
    ids=lambda quirk: quirk.__name__,
)
def test_a_file_is_removed_and_nothing_is_overwritten(connect, quirk, to):
    with quirk({SOURCE: b"one", ARCHIVED: b"theirs"}) as server:
        client = connect(server)
        (entry,) = client.listed("/in/*")
        assert client.store.remove(SOURCE, entry.version, to).outcome == (Outcome.MOVED if to else Outcome.DELETED)
        assert contents(server) == {ARCHIVED: b"theirs"} | ({"/old/x-1.csv": b"one"} if to else {})


def test_an_account_that_may_not_rename_can_still_delete(connect):
    with refusing(DENIED, "rename")({SOURCE: b"one"}) as server:
        with pytest.raises(StoreError, match=r"can't be moved to /old/x\.csv: Permission denied"):
            remove(connect(server), ARCHIVED)
        assert remove(connect(server), None).outcome == Outcome.DELETED
        assert not server.files


def test_a_file_that_may_not_be_deleted_gets_its_name_back(connect):
    with refusing(DENIED, "remove")({SOURCE: b"one"}) as server:
        with pytest.raises(StoreError, match="can't be deleted: Permission denied"):
            remove(connect(server), None)
        assert contents(server) == {SOURCE: b"one"}


def test_a_direct_move_of_a_newer_version_is_undone(connect):
    class Overwritten(ForbidsDotFiles):
        def rename(self, path, to):
            if to == ARCHIVED:
                self.files[SOURCE] = File(b"second")
            super().rename(path, to)

    with Overwritten({SOURCE: b"one"}) as server:
        assert remove(connect(server), ARCHIVED).outcome == Outcome.NEWER
        assert contents(server) == {SOURCE: b"second"}


@MOVE_AND_DELETE
@pytest.mark.parametrize("code", [ABSENT, DENIED])
def test_a_file_that_a_mailbox_has_withdrawn_is_gone(connect, code, to):
    class Mailbox(MemorySftp):
        def close(self, opened):
            if isinstance(opened, File):
                self.files.clear()

        def stat(self, path):
            if posixpath.splitext(path)[1] == ".csv" and path not in self.files:
                raise Status(code)
            return super().stat(path)

    with Mailbox({SOURCE: b"one"}) as server:
        client = connect(server)
        version = client.entry(SOURCE).version
        client.read(SOURCE, version)
        assert not client.store.is_replaced(SOURCE, version)
        assert client.store.remove(SOURCE, version, to).outcome == Outcome.GONE


def bucket_that_answers(changes):
    """It has one object, and `changes(request)` answers each PUT and DELETE."""

    def interfere(request):
        if request.command == "HEAD":
            headers = {"ETag": '"e"', "Content-Length": "4", "Last-Modified": "Fri, 01 Jan 2027 00:00:00 GMT"}
            return (200, headers, b"") if request.path.endswith(SOURCE) else (404, {}, b"")
        return None if request.command == "GET" else changes(request)

    return QuirkyBucket([SOURCE[1:]], interfere, etag="e")


@pytest.mark.parametrize(
    ("answer", "reason"),
    [(error(200, "InternalError"), "ServerError"), ((200, {}, b"<CopyObjectResult/>"), "BadResponse")],
    ids=["a 200 with an error", "a 200 without a copy"],
)
def test_an_object_stays_unless_its_copy_exists(connect, monkeypatch, answer, reason):
    monkeypatch.setattr("botocore.endpoint.time.sleep", lambda seconds: None)
    with bucket_that_answers(lambda request: answer) as bucket:
        with pytest.raises(StoreError) as raised:
            remove(connect(bucket), ARCHIVED)
        assert raised.value.reason == reason
        assert "DELETE" not in [request.command for request in bucket.requests]


def test_a_store_that_refuses_conditions_gets_a_plain_delete(connect):
    def delete(request):
        return error(501, "NotImplemented") if request.headers["If-Match"] else (204, {}, b"")

    with bucket_that_answers(delete) as bucket:
        assert remove(connect(bucket), None).outcome == Outcome.DELETED
        assert [request.headers["If-Match"] for request in bucket.requests[-2:]] == ['"e"', None]
