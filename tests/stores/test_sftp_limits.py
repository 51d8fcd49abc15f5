"""The sensor and the downloads share an account that allows few logins or sessions."""

import asyncio
import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from onset.sensor.store_login import Access, LockedOut
from onset.stores import LoginRejected, StoreError
from onset.stores.sftp import pool, waiting
from tests.servers import OpenSsh, ProFtpd
from tests.servers.process import wait_until
from tests.stores.sftp_fake import MemorySftp

servers = pytest.mark.servers


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr(waiting, "_AFTER_REJECTIONS", (0.001,) * len(waiting._AFTER_REJECTIONS))


@contextlib.contextmanager
def holding_the_login(client):
    """A listing that has begun and doesn't end."""
    with contextlib.closing(client.store.scan([client.matcher("/")])) as listing:
        next(listing)
        yield


@servers
@pytest.mark.parametrize("limit", ["MaxClientsPerUser", "MaxClientsPerHost", "MaxConnectionsPerHost", "MaxInstances"])
def test_downloads_and_an_idle_sensor_share_one_login(connect, limit):
    with ProFtpd(f"{limit} 1") as server:
        server.put("/a.csv", "data")
        sensor = connect(server)
        assert sensor.read("/a.csv") == b"data"
        version = sensor.entry("/a.csv").version
        with ThreadPoolExecutor(3) as jobs:
            downloads = [jobs.submit(connect(server).read, "/a.csv", version) for _ in range(3)]
            assert [download.result() for download in downloads] == [b"data"] * 3
        assert sensor.paths("/") == ["/a.csv"]


@servers
def test_a_listing_waits_for_the_login_and_names_the_limit_if_it_stays(connect, caplog):
    with ProFtpd("MaxClientsPerUser 1") as server, ThreadPoolExecutor(1) as sensor:
        server.put("/a.csv", "")
        with holding_the_login(connect(server)):
            error = connect(server, patience=2).failure()
            assert error.reason == "ServerError"
            assert "allows no more connections for feed" in error.message
            caplog.clear()
            listing = sensor.submit(connect(server).paths, "/")
            wait_until(lambda: "Trying again" in caplog.text, "the listing waits")
        assert listing.result() == ["/a.csv"]


@servers
def test_listings_overlap_on_a_server_that_hangs_up_on_a_second_session(connect):
    with ProFtpd("SFTPMaxChannels 1") as server:
        server.put("/0", "")
        for number in range(1500):
            (server.root / str(number)).touch()
        client = connect(server)
        paused = client.store.scan([client.matcher("/")])
        first = next(paused)
        with ThreadPoolExecutor(3) as sources:
            assert {len(paths) for paths in sources.map(client.paths, ["/"] * 6)} == {1500}
        assert len(first) + sum(map(len, paused)) == 1500
        assert server.logins() == 1


@servers
def test_the_login_ends_after_a_listing(connect):
    with OpenSsh() as server:
        connect(server).scan("/")
        assert server.logins() == 1
        wait_until(lambda: not server.open_sessions(), "the login has ended", 10)


@servers
@pytest.mark.parametrize("kind", [OpenSsh, ProFtpd])
def test_a_download_tries_a_wrong_password_once_if_the_server_is_known_to_mean_it(connect, caplog, kind):
    with kind() as server, pytest.raises(LoginRejected):
        connect(server, {"password": "wrong"}).read("/a.csv")
    assert "Trying again" not in caplog.text


class RejectsWhileFull(MemorySftp):
    """As SFTPGo does."""

    banner = "SSH-2.0-SFTPGo_2.6.6"
    rejections = 0

    def admits(self, password):
        self.rejections -= 1
        return self.rejections < 0 and super().admits(password)


def after_the_login_has_ended(server, client):
    client.scan("/")
    wait_until(lambda: not server.open_connections(), "the login has ended", 10)
    server.attempts = 0


def test_a_limit_that_looks_like_a_wrong_password_is_waited_out(connect, quick_retries):
    with RejectsWhileFull({"/a.csv": b"data"}) as server:
        after_the_login_has_ended(server, sensor := connect(server))
        server.rejections = 3
        assert sensor.paths("/") == ["/a.csv"]
        server.rejections = 3
        assert connect(server).read("/a.csv") == b"data"


def test_a_password_that_has_stopped_working_is_tried_four_times_in_all(connect, quick_retries):
    with RejectsWhileFull({}) as server:
        after_the_login_has_ended(server, sensor := connect(server))
        server.rejections = 100
        with ThreadPoolExecutor(4) as sources:
            assert all(isinstance(error, LoginRejected) for error in sources.map(sensor.failure, ["/"] * 12))
        assert server.attempts == 4


@pytest.mark.parametrize(("banner", "by_sensor", "by_download"), [("SFTPGo_2.6.6", 4, 4), ("Other", 2, 1)])
def test_failed_logins_before_the_long_wait(connect, quick_retries, banner, by_sensor, by_download):
    async def revoke_and_poll():
        now = start = datetime(2027, 1, 1, tzinfo=UTC)
        access = Access({}, "salt", dict, lambda _: connect(server).store, lambda: now, asyncio.to_thread)
        await access.refresh([], ["/"])
        await access.use(list_all, "/")
        wait_until(lambda: not server.open_connections(), "the login has ended", 10)
        server.attempts, server.rejections = 0, 100
        while now < start + timedelta(minutes=15):
            with pytest.raises(LockedOut):
                await access.use(list_all, "/")
            now = access.lockout.retry_at

    def list_all(store):
        return list(store.scan([connect(server).matcher("/")]))

    with RejectsWhileFull({}) as server:
        server.banner = f"SSH-2.0-{banner}"
        asyncio.run(revoke_and_poll())
        assert server.attempts == by_sensor
        with pytest.raises(LoginRejected):
            connect(server).read("/a.csv")
        assert server.attempts == by_sensor + by_download


@pytest.mark.parametrize("worked_long_ago", [False, True])
def test_a_password_that_has_not_worked_lately_is_tried_once(connect, monkeypatch, worked_long_ago):
    with RejectsWhileFull({}) as server:
        sensor = connect(server)
        if worked_long_ago:
            after_the_login_has_ended(server, sensor)
            monkeypatch.setattr(pool, "_RECENT_SECONDS", 0)
        server.rejections = 100
        assert isinstance(sensor.failure(), LoginRejected)
        assert server.attempts == 1


def test_closing_the_store_ends_the_wait(connect, caplog, monkeypatch):
    monkeypatch.setattr(waiting, "_AFTER_REJECTIONS", (threading.TIMEOUT_MAX / 100,))
    with RejectsWhileFull({}) as server, ThreadPoolExecutor(1) as job:
        client = connect(server, {"password": "wrong"})
        download = job.submit(client.read, "/a.csv")
        wait_until(lambda: "Trying again" in caplog.text, "the download waits")
        client.store.close()
        with pytest.raises(StoreError, match="has been closed"):
            download.result()
