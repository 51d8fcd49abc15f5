"""Moving or deleting one version of a file on a volume, where the destination may be on another file system."""

from onset.stores.base import FileChanged, Outcome, Removed
from onset.stores.tree_removal import TreeRemoval, crosses_mounts
from onset.stores.volume.copying import Copy
from onset.stores.volume.files import MountedFiles


class VolumeRemoval(TreeRemoval):
    """Across mounts, the file is copied while it is still in place. Only then is it set aside, checked and deleted."""

    def __init__(self, files: MountedFiles, path: str, version: str, to: str | None) -> None:
        super().__init__(files, path, version, to)
        self._copy = Copy(files, path, version, to) if to else None
        self._deletion = TreeRemoval(files, path, version, None)

    def run(self) -> Removed:
        try:
            return super().run()
        except OSError as error:
            if not (self._copy and crosses_mounts(error)):
                raise
        try:
            to = self._copy.make(self._path)
        except (FileChanged, FileNotFoundError):
            if untouched := self._reason_to_leave():
                return untouched
            raise
        deleted = self._deletion.run()
        return deleted if deleted.outcome == Outcome.NEWER else Removed(Outcome.MOVED, to)

    def finish(self) -> Removed | None:
        if self._copy:
            self._copy.discard_partial()
        return super().finish()

    def _dispose_of(self, current: str) -> Removed:
        try:
            return super()._dispose_of(current)
        except OSError as error:
            if not (self._copy and crosses_mounts(error)) or current == self._path:
                raise
        to = self._copy.make(current)
        self._files.delete(current)
        return Removed(Outcome.MOVED, to)
