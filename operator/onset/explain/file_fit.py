"""Why a source doesn't match a path."""

import posixpath
from contextlib import suppress
from dataclasses import dataclass

from onset.api.problems import Invalid
from onset.rules.files.entry import past_limits, without_query
from onset.rules.files.matching import PathMatcher
from onset.rules.files.sources import BoundSource
from onset.text import quoted

OUTSIDE_PATH = "OutsidePath"


@dataclass(frozen=True)
class Misfit:
    reason: str
    message: str
    is_near: bool = True


def misfit(bound: BoundSource, path: str) -> Misfit | None:
    """None if the source matches the path. Raises Invalid if the source has a mistake."""
    source = bound.source
    if bound.matcher.matches(path):
        return None
    if problem := past_limits(path):
        return Misfit("PathTooLong", f"Onset takes no path that {problem}")
    is_literal = bound.store.paths_are_urls
    without_filters = PathMatcher(source.path, None, [], literal=is_literal)
    if not without_filters.matches(path):
        hint = "" if is_literal else _near_miss(without_filters, path)
        shown = quoted(without_query(source.path) if is_literal else source.path)
        return Misfit(OUTSIDE_PATH, f"It is outside the path {shown} of source {source.name}{hint}", bool(hint))
    if is_literal or PathMatcher(source.path, None, source.ignore).matches(path):
        return Misfit("RegexMismatch", f"It doesn't match the regex {source.regex} of source {source.name}")
    for rule in source.ignore or ():
        if not PathMatcher(source.path, None, [rule]).matches(path):
            return Misfit("Ignored", f"Source {source.name} ignores it because of the rule {quoted(rule)} in `ignore`")
    defaults = "hidden, temporary and system names such as .*, *.tmp, *.part and _temporary/"
    return Misfit("Ignored", f"Source {source.name} has no `ignore`, so it ignores {defaults}, and this is one")


def _near_miss(matcher: PathMatcher, path: str) -> str:
    """The end of a sentence, or nothing."""
    with suppress(Invalid):
        if PathMatcher(matcher.path.lower(), None, []).matches(path.lower()):
            return ": it differs only in upper and lower case"
    directory, name = posixpath.split(path)
    parent = directory
    while parent != (parent := posixpath.dirname(parent)):
        if matcher.matches(posixpath.join(parent, name)):
            return f": it is in a subdirectory of {parent}, and only ** looks into those"
    if matcher.globs_in(directory.removesuffix("/") + "/"):
        return f": the source looks in {directory}, but not for the name {quoted(name)}"
    if matcher.matches(matcher.root + name):
        return f": its name would match in {matcher.root}"
    return ""
