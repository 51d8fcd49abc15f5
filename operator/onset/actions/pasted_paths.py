"""From any of the names that a file goes by back to its path within a Connection."""

from collections.abc import Iterator
from urllib.parse import unquote

from onset.rules.files.entry import address_of, url_of, without_query
from onset.rules.files.sources import DOWNLOADS, BoundSource


def path_within(bound: BoundSource, pasted: str) -> str | None:
    """None if the source doesn't cover the file."""
    return next(filter(bound.matcher.matches, _readings(bound, pasted)), None)


def _readings(bound: BoundSource, pasted: str) -> Iterator[str]:
    connection, source = bound.connection, bound.source
    if connection.http:
        file = bound.describe(source.path)
        url = url_of(connection, source.path)
        if pasted in (source.path, source.path.removeprefix("/"), url, without_query(url), file.local_path):
            yield source.path
        return
    if "://" in pasted:
        for address in _addresses(bound):
            if pasted.startswith(f"{address}/"):
                yield pasted[len(address) :] if connection.s3 else unquote(pasted[len(address) :])
        return
    absolute = "/" + pasted.removeprefix("/")
    tops = [f"{DOWNLOADS}/{source.name}"]
    if connection.volume:
        tops.append(connection.volume.mount_path.rstrip("/"))
    yield from (absolute[len(top) :] for top in tops if absolute.startswith(f"{top}/"))
    yield absolute
    if connection.s3:
        yield absolute.removeprefix(f"/{connection.s3.bucket}")


def _addresses(bound: BoundSource) -> list[str]:
    address = address_of(bound.connection)
    if sftp := bound.connection.sftp:
        plain = [address, address.rpartition(":")[0]]
        return plain + [each.replace("://", f"://{sftp.username}@") for each in plain]
    return [address]
