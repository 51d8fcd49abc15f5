"""Whole files are delivered and no others are, whatever an SFTP server says about them."""

import io
import random
from itertools import product

import pytest

from onset.stores import FileChanged, StoreError
from tests.servers import OpenSsh, ProFtpd
from tests.stores.sftp_fake import (
    ABSENT,
    DENIED,
    END,
    FAILURE,
    UNSUPPORTED,
    File,
    HangUp,
    MemorySftp,
    Status,
    names_of,
    refusing,
    server_with,
)

PATH = "/in/a.csv"
CONTENT = random.Random(0).randbytes(300_000)

NoFstat = refusing(UNSUPPORTED, "fstat")
NoStat = refusing(UNSUPPORTED, "stat", "fstat", "realpath")


class WithdrawsOnOpen(MemorySftp):
    def open(self, path):
        file = super().open(path)
        del self.files[path]
        return file


class WithdrawsOnClose(MemorySftp):
    def close(self, opened):
        self.files = {path: file for path, file in self.files.items() if file is not opened}


class WithdrawsOnStatWhileOpen(MemorySftp):
    def stat(self, path):
        if "open" in self.requests:
            self.fstat(None)
        return super().stat(path)

    def fstat(self, file):
        self.files.pop(PATH, File(b"")).content = b""
        raise Status(FAILURE)


class HangsUpAfterTheLastByte(MemorySftp):
    def read(self, file, offset, length):
        if offset >= len(file.content):
            raise HangUp
        return super().read(file, offset, length)


class OffersTheNextFileUnderTheSameName(MemorySftp):
    def open(self, path):
        file, self.files[path] = self.files[path], File(b"the next message", 2000)
        return file


class EmptiesWhatWasRead(MemorySftp):
    def read(self, file, offset, length):
        if offset >= len(file.content):
            file.content, file.modified = b"", 2000
        return super().read(file, offset, length)


def stating(name, size):
    def describe(self, file):
        return MemorySftp.describe(self, file) | ({"size": size(len(file.content))} if file else {})

    return type(name, (MemorySftp,), {"describe": describe})


NoSize = stating("NoSize", lambda size: None)
ZeroSize = stating("ZeroSize", lambda size: 0)
TooSmall = stating("TooSmall", lambda size: size // 3)
TooSmallByWholeBlocks = stating("TooSmallByWholeBlocks", lambda size: 65536)
TooLarge = stating("TooLarge", lambda size: size * 2)


class NoAttributes(MemorySftp):
    def describe(self, file):
        return {}


class ListsOtherAttributes(MemorySftp):
    def listed(self, file):
        return super().listed(file) | {"size": 0, "modified": 960}


class DescribesOpenFilesDifferently(MemorySftp):
    def fstat(self, file):
        return {"size": 7, "modified": 5000}


class DatesOpenFilesNow(MemorySftp):
    def fstat(self, file):
        return super().fstat(file) | {"modified": 5000}


class DatesOpenFilesZero(MemorySftp):
    def fstat(self, file):
        return super().fstat(file) | {"modified": 0}


class RemembersOpenFiles(MemorySftp):
    def open(self, path):
        self.remembered = self.describe(file := super().open(path))
        return file

    def fstat(self, file):
        return self.remembered


class ShortReads(MemorySftp):
    def read(self, file, offset, length):
        return super().read(file, offset, min(length, 5000))


class UnevenReads(MemorySftp):
    def read(self, file, offset, length):
        return super().read(file, offset, min(length, 20_000 - offset % 7001))


class OnlyInOrder(MemorySftp):
    position = 0

    def read(self, file, offset, length):
        if offset != self.position:
            raise Status(FAILURE)
        block = super().read(file, offset, length)
        self.position += len(block)
        return block


class IgnoresOffsets(MemorySftp):
    def open(self, path):
        self.position = 0
        return super().open(path)

    def read(self, file, offset, length):
        block = super().read(file, self.position, length)
        self.position += len(block)
        return block


class OneRequestAtATime(MemorySftp):
    def read(self, file, offset, length):
        if self.overlaps:
            raise Status(FAILURE)
        return super().read(file, offset, length)


class NoReadsPastTheEnd(MemorySftp):
    def read(self, file, offset, length):
        if offset + length > len(file.content):
            raise Status(FAILURE)
        return super().read(file, offset, length)


class EndsWithAnEmptyBlock(MemorySftp):
    def read(self, file, offset, length):
        return file.content[offset : offset + length]


class EndsTooSoonOnce(MemorySftp):
    has_ended = False

    def read(self, file, offset, length):
        if offset > 100_000 and not self.has_ended:
            self.has_ended = True
            raise Status(END)
        return super().read(file, offset, length)


def fetch(client):
    return client.read(PATH, client.entry("/in/*.csv").version)


@pytest.mark.parametrize(
    "quirks",
    [
        (WithdrawsOnOpen,),
        (WithdrawsOnOpen, NoFstat),
        (WithdrawsOnOpen, NoStat),
        (WithdrawsOnOpen, TooLarge),
        (WithdrawsOnOpen, ZeroSize, NoFstat),
        (WithdrawsOnOpen, DescribesOpenFilesDifferently),
        (WithdrawsOnOpen, OneRequestAtATime),
        (WithdrawsOnClose,),
        (WithdrawsOnStatWhileOpen,),
        (WithdrawsOnStatWhileOpen, TooSmall),
        (HangsUpAfterTheLastByte,),
        (OffersTheNextFileUnderTheSameName,),
        *((OffersTheNextFileUnderTheSameName, other) for other in (NoSize, TooSmall, TooLarge, NoFstat, OnlyInOrder)),
        *((WithdrawsOnOpen, time) for time in (DatesOpenFilesNow, DatesOpenFilesZero)),
        *product([WithdrawsOnOpen], [DatesOpenFilesNow, DatesOpenFilesZero], [NoSize, TooSmall, TooLarge]),
        (EmptiesWhatWasRead,),
        (NoSize,),
        (ZeroSize,),
        (TooSmall,),
        (TooSmallByWholeBlocks,),
        (TooLarge,),
        (NoAttributes,),
        (ListsOtherAttributes,),
        (DescribesOpenFilesDifferently, TooLarge),
        (NoStat,),
        (refusing(DENIED, "stat"),),
        (refusing(ABSENT, "stat"),),
        (refusing(FAILURE, "close"),),
        (ShortReads,),
        (UnevenReads,),
        (UnevenReads, NoSize),
        (OnlyInOrder, UnevenReads),
        (IgnoresOffsets, ShortReads, TooLarge),
        (OneRequestAtATime,),
        (NoReadsPastTheEnd,),
        (EndsWithAnEmptyBlock,),
        (EndsWithAnEmptyBlock, NoSize),
        (EndsTooSoonOnce,),
    ],
    ids=names_of,
)
def test_the_file_arrives_whole(connect, quirks):
    with server_with(quirks, {PATH: CONTENT}) as server:
        assert fetch(connect(server)) == CONTENT
        # Only a file that falls short of its stated size is opened again, to see whether there is more.
        may_reopen = TooLarge in quirks and OffersTheNextFileUnderTheSameName not in quirks
        assert server.requests.count("open") == 1 + may_reopen


@pytest.mark.parametrize("quirks", [(WithdrawsOnOpen,), (NoSize,), (EndsWithAnEmptyBlock,)], ids=names_of)
def test_an_empty_file_arrives(connect, quirks):
    with server_with(quirks, {PATH: b""}) as server:
        assert fetch(connect(server)) == b""


SERVERS_THAT_SHOW_CHANGES = [(), (NoFstat,), (NoStat,), (NoSize,), (TooLarge,)]


@pytest.mark.parametrize("quirks", SERVERS_THAT_SHOW_CHANGES, ids=names_of)
def test_a_file_that_changed_before_its_download_is_left_unopened(connect, quirks):
    with server_with(quirks, {PATH: CONTENT}) as server:
        client = connect(server)
        version = client.entry(PATH).version
        server.files[PATH].modified += 1
        with pytest.raises(FileChanged, match="has changed"):
            client.read(PATH, version)
        assert "open" not in server.requests
        del server.files[PATH]
        with pytest.raises(FileChanged, match="no longer exists"):
            client.read(PATH, version)


@pytest.mark.parametrize(
    "quirks", [*SERVERS_THAT_SHOW_CHANGES, (ListsOtherAttributes,), (RemembersOpenFiles,)], ids=names_of
)
@pytest.mark.parametrize("size", [100_000, 300_000, 400_000], ids=["shorter", "same size", "longer"])
def test_a_file_that_is_rewritten_during_its_download_is_refused(connect, quirks, size):
    class Rewrites(MemorySftp):
        def read(self, file, offset, length):
            if offset:
                file.content, file.modified = bytes(size), 2000
            return super().read(file, offset, length)

    with server_with((Rewrites, *quirks), {PATH: CONTENT}) as server, pytest.raises(FileChanged):
        fetch(connect(server))


@pytest.mark.parametrize("quirks", [(), (NoSize,), (TooLarge,), (OnlyInOrder,)], ids=names_of)
@pytest.mark.parametrize("size", [100_000, 300_000, 400_000], ids=["shorter", "same size", "longer"])
def test_a_file_that_is_rewritten_and_then_moved_is_refused(connect, quirks, size):
    class Rewrites(WithdrawsOnOpen):
        def read(self, file, offset, length):
            if offset:
                file.content, file.modified = bytes(size), 2000
            return super().read(file, offset, length)

    with server_with((Rewrites, *quirks), {PATH: CONTENT}) as server, pytest.raises(FileChanged):
        fetch(connect(server))


@pytest.mark.servers
@pytest.mark.parametrize("kind", [OpenSsh, ProFtpd])
@pytest.mark.parametrize("start", [0, 200_000], ids=["all of it", "the unread part"])
def test_a_real_server_shows_a_rewrite_after_the_file_has_moved(connect, kind, start):
    class Meddles(io.BytesIO):
        def write(self, block):
            if not self.tell():
                with (server.root / "a.csv").rename(server.root / "b.csv").open("r+b") as file:
                    file.seek(start)
                    file.write(bytes(len(CONTENT) - start))
            return super().write(block)

    with kind() as server:
        server.put("/a.csv", CONTENT, 1000)
        with pytest.raises(FileChanged):
            connect(server).store.fetch("/a.csv", None, Meddles())


@pytest.mark.parametrize("modified", [1000, 2000], ids=["in the same second", "later"])
def test_a_file_that_is_cut_short_and_then_deleted_is_refused(connect, modified):
    class Cuts(WithdrawsOnOpen):
        def read(self, file, offset, length):
            file.content, file.modified = CONTENT[:100_000], modified
            return super().read(file, offset, length)

    with Cuts({PATH: CONTENT}) as server, pytest.raises(FileChanged):
        fetch(connect(server))


@pytest.mark.parametrize("quirks", [(), (NoFstat,), (ShortReads,), (TooLarge,)], ids=names_of)
def test_a_file_that_ends_because_it_was_deleted_is_refused(connect, quirks):
    class Loses(MemorySftp):
        def read(self, file, offset, length):
            if offset > 100_000:
                self.files.clear()
                raise Status(END)
            return super().read(file, offset, length)

    with server_with((Loses, *quirks), {PATH: CONTENT}) as server, pytest.raises(StoreError, match="too soon"):
        fetch(connect(server))


def test_a_change_is_noticed_although_the_server_said_nothing_at_first(connect):
    class Recovers(refusing(FAILURE, "opendir")):
        def stat(self, path):
            if "open" not in self.requests:
                raise Status(FAILURE)
            return super().stat(path)

    with Recovers({PATH: CONTENT}) as server, pytest.raises(FileChanged):
        connect(server).read(PATH, f"{len(CONTENT)}-5")


@pytest.mark.parametrize("quirks", [(), (NoSize,), (TooSmall,), (WithdrawsOnOpen,)], ids=names_of)
@pytest.mark.parametrize("fault", [Status(FAILURE), HangUp(), None], ids=["an error", "a hang-up", "no content"])
def test_a_part_of_a_file_is_never_a_success(connect, quirks, fault):
    class Breaks(MemorySftp):
        def read(self, file, offset, length):
            if fault and offset > 150_000:
                raise fault
            if not fault:
                raise Status(END if self.describe(file)["size"] else FAILURE)
            return super().read(file, offset, length)

    with server_with((Breaks, *quirks), {PATH: CONTENT}) as server, pytest.raises(StoreError) as raised:
        fetch(connect(server))
    assert raised.value.reason == ("ConnectionLost" if isinstance(fault, HangUp) else "ReadFailed")


def test_an_early_end_is_an_error_if_the_rest_is_there(connect):
    class FirstHandleEndsEarly(WithdrawsOnClose):
        def read(self, file, offset, length):
            if offset > 100_000 and self.requests.count("open") == 1:
                raise Status(END)
            return super().read(file, offset, length)

    with FirstHandleEndsEarly({PATH: CONTENT}) as server:
        client = connect(server)
        with pytest.raises(StoreError, match="ended it too soon") as raised:
            fetch(client)
        assert raised.value.reason == "ReadFailed"
        assert fetch(client) == CONTENT


def test_a_failed_download_does_not_tell_a_mailbox_that_the_file_has_arrived(connect):
    with WithdrawsOnClose({PATH: CONTENT}) as server:
        client = connect(server)
        with open("/dev/full", "wb", buffering=0) as full, pytest.raises(OSError, match="No space"):  # noqa: PTH123
            client.store.fetch(PATH, None, full)
        assert fetch(client) == CONTENT
        assert server.files == {}


class HangsUpOnParallelReads(MemorySftp):
    def read(self, file, offset, length):
        if self.overlaps:
            raise HangUp
        return super().read(file, offset, length)


@pytest.mark.parametrize("quirks", [(HangsUpOnParallelReads,), (IgnoresOffsets, UnevenReads)], ids=names_of)
def test_after_two_broken_downloads_reads_go_one_at_a_time(connect, quirks):
    with server_with(quirks, {PATH: CONTENT}) as server:
        client = connect(server)
        for _ in range(2):
            with pytest.raises(StoreError) as raised:
                fetch(client)
            assert raised.value.reason in ("ConnectionLost", "ReadFailed")
        assert fetch(client) == CONTENT
