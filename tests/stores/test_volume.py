import os
import threading

import pytest

from onset.rules.files.entry import Entry
from onset.stores import GapKind, StoreError
from onset.stores.base import in_chunks
from onset.stores.walk import Stat
from tests.servers.process import wait_until
from tests.stores.support import SHORT


def test_a_path_that_repeats_the_mount_path_gets_a_hint(volume, connect):
    (gap,) = connect(volume).scan(f"{volume.root}/in/*.csv")
    assert gap.kind is GapKind.MISSING
    assert "relative to the mountPath" in gap.message


def test_symlinks_never_leave_the_volume(volume, connect):
    outside = volume.root.with_name("root-neighbour")
    outside.mkdir()
    (outside / "token").write_text("dummy")
    volume.put("/a", "")
    (volume.root / "file").symlink_to(outside / "token")
    (volume.root / "directory").symlink_to("../root-neighbour")
    (volume.root / "inside").symlink_to(volume.root / "a")
    client = connect(volume)
    assert client.paths("/**") == ["/a", "/inside"]
    assert client.gaps("/**") == [(GapKind.PASSED_OVER, "/directory"), (GapKind.PASSED_OVER, "/file")]
    assert client.failure("/directory/").reason == "AccessDenied"
    for path in ("/file", "/directory/token", "/../root-neighbour/token"):
        with pytest.raises(StoreError, match="out of the volume"):
            client.read(path)


def test_a_config_map_shows_each_file_once(volume, connect):
    volume.put("/..2027_01_01/a.csv", "")
    (volume.root / "..data").symlink_to("..2027_01_01")
    (volume.root / "a.csv").symlink_to("..data/a.csv")
    assert connect(volume).paths("/**") == ["/a.csv"]


@pytest.mark.parametrize("stated", [0, 2, 99])
def test_a_file_arrives_whole_although_the_mount_states_another_size(volume, connect, monkeypatch, stated):
    volume.put("/a.csv", "data")
    monkeypatch.setattr("onset.stores.volume.mount._summary", lambda stat: Stat(stat.st_mode, stated, stat.st_mtime_ns))
    client = connect(volume)
    assert client.read("/a.csv", client.entry("/a.csv").version) == b"data"


def test_a_dead_mount_times_out_once_and_heals(volume, connect, monkeypatch):
    volume.put("/in/a", "")
    revived, calls, scandir = threading.Event(), [], os.scandir

    def stall(descriptor):
        calls.append(descriptor)
        revived.wait()
        return scandir(descriptor)

    client = connect(volume, patience=SHORT / 4)
    monkeypatch.setattr(os, "scandir", stall)
    try:
        assert [client.failure("/in/").reason for _ in range(3)] == ["TimedOut"] * 3
        assert len(calls) == 1
    finally:
        revived.set()
    wait_until(lambda: all(thread.name != "volume" for thread in threading.enumerate()), "the thread ends")
    assert client.paths("/in/") == ["/in/a"]


def test_one_new_file_changes_few_chunks():
    entries = [Entry(f"/{number}", 0, 0) for number in range(100_000)]
    before, after = ({tuple(chunk) for chunk in in_chunks([listing])} for listing in (entries[1:], entries))
    assert len(after - before) < len(after) / 5
