"""Files are found although an SFTP server refuses stat, or leaves attributes out."""

import posixpath
from stat import S_IMODE

import pytest

from onset.stores import GapKind
from tests.stores.sftp_fake import (
    ABSENT,
    DENIED,
    UNSUPPORTED,
    HangUp,
    MemorySftp,
    Status,
    names_of,
    refusing,
    server_with,
)

FILES = dict.fromkeys(["/top/in/a.csv", "/top/in/b", "/top/in/old.csv/c.csv", "/top/in/x/x/d.csv"], b"data")
EMPTY = ["/top/in/empty"]


class DeniesStatOfDirectories(MemorySftp):
    def stat(self, path):
        if path not in self.files:
            raise Status(DENIED)
        return super().stat(path)


class NoTypeBits(MemorySftp):
    def describe(self, file):
        attributes = super().describe(file)
        return attributes | {"mode": S_IMODE(attributes["mode"])}


class NoAttributes(MemorySftp):
    def describe(self, file):
        return {}


class ListsOnlyNames(MemorySftp):
    def listed(self, file):
        return {}


class LongNames(MemorySftp):
    def long_name(self, name, file):
        return f"{'-' if file else 'd'}rw-r--r-- 1 feed feed 4 Jan  1  1970 {name}"


class ListsAFileAsItself(MemorySftp):
    def opendir(self, path):
        return [path] if path in self.files else super().opendir(path)


class ListsAFileAsEmpty(MemorySftp):
    def opendir(self, path):
        return [] if path in self.files else super().opendir(path)


class ListsAnyPath(MemorySftp):
    def opendir(self, path):
        return super().opendir(path) if path in self.directories else []


class DeniesListingAFile(MemorySftp):
    def opendir(self, path):
        if path in self.files:
            raise Status(DENIED)
        return super().opendir(path)


class OneRequestAtATime(MemorySftp):
    def readdir(self, paths):
        self.close(paths)
        return super().readdir(paths)

    def close(self, opened):
        if self.overlaps:
            raise HangUp


class OneHandleAtATime(MemorySftp):
    is_open = False

    def opendir(self, path):
        if self.is_open:
            raise Status(DENIED)
        paths = super().opendir(path)
        self.is_open = True
        return paths

    def close(self, opened):
        self.is_open = False


@pytest.mark.parametrize(
    "quirks",
    [
        (),
        (DeniesStatOfDirectories,),
        (refusing(DENIED, "stat", "realpath"),),
        (refusing(UNSUPPORTED, "stat", "realpath"),),
        (refusing(ABSENT, "stat"),),
        (NoTypeBits,),
        (NoAttributes,),
        (ListsOnlyNames,),
        (NoAttributes, refusing(UNSUPPORTED, "stat")),
        (NoTypeBits, DeniesListingAFile),
        (NoTypeBits, ListsAFileAsItself),
        (NoTypeBits, LongNames, ListsAFileAsEmpty),
        (NoTypeBits, OneHandleAtATime),
        (OneRequestAtATime,),
    ],
    ids=names_of,
)
def test_every_file_is_found_and_no_directory_is_taken_for_one(connect, quirks):
    expected = {
        "/top/**": sorted(FILES),
        "/top/in/": ["/top/in/a.csv", "/top/in/b"],
        "/top/in": ["/top/in/a.csv", "/top/in/b"],
        "/top/in/*.csv": ["/top/in/a.csv"],
        "/top/in/a.csv": ["/top/in/a.csv"],
        "/top/*/x/x/*": ["/top/in/x/x/d.csv"],
    }
    with server_with(quirks, FILES, EMPTY) as server:
        client = connect(server)
        for path, paths in expected.items():
            assert (path, client.paths(path), client.gaps(path)) == (path, paths, [])


def test_files_are_found_on_a_server_that_gives_no_types_and_lists_any_path(connect):
    with server_with((NoTypeBits, ListsAnyPath), FILES) as server:
        assert connect(server).paths("/top/**") == sorted(FILES)


@pytest.mark.parametrize("code", [DENIED, UNSUPPORTED])
def test_a_missing_or_empty_directory_is_no_error_without_stat(connect, code):
    with refusing(code, "stat")(FILES, EMPTY) as server:
        client = connect(server)
        assert client.gaps("/top/in/empty/") == client.gaps("/top/in/later.csv") == []
        assert client.gaps("/top/gone/*.csv") == [(GapKind.MISSING, "/top/gone")]


class HidesParents(MemorySftp):
    def stat(self, path):
        return super().stat(self._allowed(path))

    def opendir(self, path):
        return super().opendir(self._allowed(path))

    def _allowed(self, path):
        if not posixpath.normpath(path).startswith("/top/in"):
            raise Status(DENIED)
        return path


@pytest.mark.parametrize("quirks", [(HidesParents,), (DeniesStatOfDirectories, HidesParents)], ids=names_of)
def test_a_directory_is_found_under_parents_that_refuse_everything(connect, quirks):
    with server_with(quirks, FILES) as server:
        client = connect(server)
        assert client.paths("/top/in") == client.paths("/top/in/") == ["/top/in/a.csv", "/top/in/b"]
        assert client.failure("/top/*/").reason == "AccessDenied"


@pytest.mark.parametrize("quirks", [(NoTypeBits,), (NoAttributes, LongNames)], ids=names_of)
def test_a_closed_directory_without_a_type_is_a_gap(connect, quirks):
    class Closed(MemorySftp):
        def opendir(self, path):
            if path == "/top/in/x":
                raise Status(DENIED)
            return super().opendir(path)

    with server_with((Closed, *quirks), FILES) as server:
        client = connect(server)
        assert client.gaps("/top/**") == [(GapKind.UNREADABLE, "/top/in/x")]
        assert "/top/in/x" not in client.paths("/top/**")


@pytest.mark.parametrize(
    ("quirk", "version"), [(NoAttributes, "0-None"), (ListsOnlyNames, f"4-{10**12}"), (NoTypeBits, f"4-{10**12}")]
)
def test_versions_are_those_of_the_first_release_so_that_nothing_fires_again(connect, quirk, version):
    with quirk(FILES) as server:
        assert connect(server).entry("/top/in/a*").version == version
