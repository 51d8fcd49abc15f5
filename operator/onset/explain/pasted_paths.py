"""Turns a file's path, URL or local path into its path within a Connection."""

from collections.abc import Iterator

from onset.rules.files.entry import DOWNLOADS, without_query
from onset.rules.files.sources import BoundSource


def path_within(bound: BoundSource, pasted: str) -> str | None:
    """None if the source doesn't cover the file."""
    return next(filter(bound.matcher.matches, readings(bound, pasted)), None)


def readings(bound: BoundSource, pasted: str) -> Iterator[str]:
    store, source = bound.store, bound.source
    if store.paths_are_urls:
        url, local_path = store.url_of(source.path), bound.describe(source.path).local_path
        if pasted in (source.path, source.path.removeprefix("/"), url, without_query(url), local_path):
            yield source.path
    elif "://" in pasted:
        yield from store.paths_in_url(pasted)
    else:
        absolute = "/" + pasted.removeprefix("/")
        # Try the directories in the Job's pod first, as they are more likely. A bucket's name may also be a directory
        # in that bucket.
        local_roots = [f"{DOWNLOADS}/{source.name}", *(store.roots if store.volume else ())]
        for root in (*local_roots, "", *store.roots):
            if absolute.startswith(f"{root}/"):
                yield absolute.removeprefix(root)
        if store.has_home and not pasted.startswith(("/", "~/")):
            yield "/~/" + pasted.removeprefix("./")  # As in triggerfile.
