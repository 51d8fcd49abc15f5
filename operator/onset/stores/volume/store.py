"""A mounted volume."""

import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, wait
from queue import SimpleQueue
from typing import BinaryIO, TypeVar

from onset.api.connection import Volume
from onset.api.filetrigger import Compare
from onset.api.reasons import Reason
from onset.rules.files.entry import Entry
from onset.rules.files.matching import PathMatcher
from onset.stores.base import Gap, Removed, StoreError, in_chunks
from onset.stores.removal import check_paths
from onset.stores.tree_removal import explained, is_replaced
from onset.stores.volume.files import MountedFiles
from onset.stores.volume.mount import Mount
from onset.stores.volume.removal import VolumeRemoval
from onset.stores.walk import Walk, unreadable

T = TypeVar("T")


class VolumeStore:
    def __init__(self, spec: Volume, patience: float) -> None:
        self._mount_path = spec.mount_path.rstrip("/")
        self._patience = patience
        self._stuck: dict[object, threading.Thread] = {}

    def scan(self, matchers: Sequence[PathMatcher], compare: Compare = Compare.AUTO) -> Iterator[list[Entry] | Gap]:
        tree = Mount(self._mount_path)
        return self._with_timeout(matchers[0].listing_key, tree, in_chunks(Walk(tree, matchers)))

    def fetch(self, path: str, version: str | None, into: BinaryIO) -> None:
        tree = Mount(self._mount_path)
        for block in self._with_timeout(path, tree, tree.content(path, version)):
            into.write(block)

    def is_replaced(self, path: str, version: str) -> bool:
        check_paths(path)
        try:
            return self._in_one_step(path, lambda files: is_replaced(files, path, version))
        except OSError as error:
            raise unreadable(path, error) from error

    def remove(self, path: str, version: str, to: str | None = None) -> Removed:
        check_paths(path, to)
        with explained(path, to):
            return self._in_one_step(path, lambda files: VolumeRemoval(files, path, version, to).run())

    def finish_removal(self, path: str, version: str, to: str | None = None) -> None:
        check_paths(path, to)
        with explained(path, to):
            self._in_one_step(path, lambda files: VolumeRemoval(files, path, version, to).finish())

    def close(self) -> None:
        pass

    def _in_one_step(self, path: str, work: Callable[[MountedFiles], T]) -> T:
        mount = Mount(self._mount_path)

        def steps() -> Generator[list[T], None, None]:
            yield [work(MountedFiles(mount))]  # In a list, because None would mean that there are no more steps.

        ((result,),) = self._with_timeout(path, mount, steps())
        return result

    def _with_timeout(self, task: object, tree: Mount, steps: Generator[T, None, None]) -> Iterator[T]:
        """Runs the steps on a thread that can be abandoned, because a call into a dead NFS mount can hang forever."""
        timed_out = StoreError(Reason.TIMED_OUT, f"The volume did not answer within {self._patience:g}s.")
        if (earlier := self._stuck.get(task)) and earlier.is_alive():
            raise timed_out
        self._stuck.pop(task, None)
        requests: SimpleQueue[Future[T | None] | None] = SimpleQueue()
        worker = threading.Thread(target=_serve, args=(requests, steps), name="volume", daemon=True)
        worker.start()
        try:
            while True:
                requests.put(step := Future[T | None]())
                position = tree.position
                while not wait([step], self._patience).done:
                    if tree.position is position:
                        self._stuck[task] = worker
                        raise timed_out
                    position = tree.position
                if (result := step.result()) is None:
                    return
                yield result
        finally:
            requests.put(None)


def _serve(requests: "SimpleQueue[Future[T | None] | None]", steps: Generator[T, None, None]) -> None:
    while request := requests.get():
        try:
            request.set_result(next(steps, None))
        except Exception as error:
            request.set_exception(error)
    steps.close()
