"""Which of the files that Runs have had is the one that the user means. Two stores can have the same path."""

from collections.abc import Collection, Sequence
from urllib.parse import unquote

from onset.explain.runs import FileTest, RunFile, path_in
from onset.explain.snapshot import Snapshot
from onset.rules.files.entry import DOWNLOADS
from onset.rules.files.sources import BoundSource
from onset.rules.files.traits import traits_of
from onset.rules.runs.record import store_in


def same_file(
    pasted: str, readings: Sequence[tuple[BoundSource, str]], sources: Collection[str], seen: Snapshot, *, guess: bool
) -> FileTest:
    """`sources` names those that the trigger still has. Any other may have been renamed or removed."""
    is_url = "://" in pasted
    known = [(bound.source.name, store_in(bound.store.url_of(path), path), path) for bound, path in readings]
    guesses = _guesses(seen, pasted) if guess else set()
    paths = {*(path for _, path in readings), *(path for _, path in guesses)}
    if is_url:
        paths |= {path_in(pasted), unquote(path_in(pasted))}

    def accepts(file: RunFile) -> bool:
        if any((store, path) == (file.store, file.path) for _, store, path in known):
            return True
        if is_url and file.store:
            return file.store + file.path in (pasted, unquote(pasted)) or (file.store, file.path) in guesses
        if file.source in sources:
            return any((name, path) == (file.source, file.path) for name, _, path in known)
        return file.path in paths

    return FileTest(accepts, list(paths))


def _guesses(seen: Snapshot, pasted: str) -> set[tuple[str | None, str]]:
    """The stores and paths that the user may mean if the source that found the file is gone."""
    stores = [traits_of(connection) for connection in seen.usable_connections.values()]
    if "://" in pasted:
        found = ((store, path) for store in stores if not store.paths_are_urls for path in store.paths_in_url(pasted))
        return {(store_in(store.url_of(path), path), path) for store, path in found}
    absolute = "/" + pasted.removeprefix("/")
    roots = [root for store in stores if store.volume for root in store.roots]
    if absolute.startswith(f"{DOWNLOADS}/"):
        roots.append(f"{DOWNLOADS}/{absolute.removeprefix(f'{DOWNLOADS}/').partition('/')[0]}")
    paths = {pasted, absolute, *(absolute.removeprefix(root) for root in roots if absolute.startswith(f"{root}/"))}
    return {(None, path) for path in paths}
