"""Weighs what a server says about a file after its download against what it said before."""

from enum import Enum, auto

from onset.stores.sftp.attributes import Attributes


class Verdict(Enum):
    SAME = auto()
    SAME_UNLESS_IT_READS_DIFFERENTLY = auto()
    CHANGED_UNLESS_IT_READS_THE_SAME = auto()
    CHANGED = auto()


def confirms(stated: Attributes, later: Attributes) -> bool | None:
    """None if there is nothing to compare. A time of 0 is no time."""
    pairs = ((stated.size, later.size), (stated.modified_ns or None, later.modified_ns or None))
    matches = [old == new for old, new in pairs if None not in (old, new)]
    return all(matches) if matches else None


def weigh(
    stated: Attributes, received: int, by_name: Attributes, by_handle: Attributes, *, trusts_handle: bool
) -> Verdict:
    """A size other than `received` proves nothing alone, because servers convert line ends, decrypt and decompress."""
    name, handle = confirms(stated, by_name), confirms(stated, by_handle)
    is_exact = received == stated.size
    is_emptied = is_exact and received > 0 and (by_handle if name is None else by_name).size == 0
    match name, handle:
        case (True, _) | (None, True | None):
            return Verdict.SAME
        case _ if is_emptied:  # Some mailboxes mark a file as delivered in this way.
            return Verdict.SAME
        case _, bool() if trusts_handle:
            return Verdict.SAME if handle else Verdict.CHANGED
        case False, True if is_exact or by_name.size != received:
            # The name has passed to the next file, or the handle only remembers the file as it was opened.
            return Verdict.SAME_UNLESS_IT_READS_DIFFERENTLY
        case False, None if is_exact and by_name.size not in (None, received):
            # What has the name now isn't what we read, so it may be the next file.
            return Verdict.CHANGED_UNLESS_IT_READS_THE_SAME
        case None, False if is_exact or not _was_resized(stated, by_handle):
            # The file was rewritten and moved, or the server makes up the attributes of open files.
            return Verdict.CHANGED_UNLESS_IT_READS_THE_SAME
    return Verdict.CHANGED


def _was_resized(stated: Attributes, later: Attributes) -> bool:
    """A greater size with the same time may only correct the stated one."""
    if not stated.size or later.size in (None, stated.size):
        return False
    return (later.size or 0) < stated.size or confirms(stated, later._replace(size=None)) is False
