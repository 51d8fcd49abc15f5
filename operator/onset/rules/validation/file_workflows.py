"""The checks of a FileTrigger's `batch`, and of its sources' `covers` and `afterSuccess`."""

from collections.abc import Iterator

from onset.api.connection import ConnectionSpec
from onset.api.filetrigger import Change, FileTriggerSpec, Source
from onset.api.problems import FieldError, Invalid
from onset.api.scalars import format_duration
from onset.api.sensor_config import Scope
from onset.api.trigger import Match
from onset.rules.after_success import destinations
from onset.rules.files import covers, placeholders
from onset.rules.files.matching import PathMatcher
from onset.rules.files.sources import BoundSource, cover_matcher_of
from onset.rules.files.traits import traits_of


def batch_problems(spec: FileTriggerSpec) -> Iterator[FieldError]:
    if (batch := spec.batch) is None:
        return
    if spec.match is Match.ALL:
        yield FieldError("spec.batch", "batch needs match: Any", depends_on=("spec.match",))
    if "run_per" in spec.model_fields_set and spec.run_per == "File":
        yield FieldError("spec.runPer", "batch makes a Run for each batch, so remove runPer: File")
    if batch.longest_wait < batch.quiet:
        message = f"{format_duration(batch.longest_wait)} is shorter than quiet, {format_duration(batch.quiet)}"
        yield FieldError("spec.batch.maxWait", message, depends_on=("spec.batch.quiet",))


def cover_matcher_for(source: Source, connection: ConnectionSpec | None) -> PathMatcher | None:
    """Raises Invalid."""
    if connection:
        return BoundSource(source, connection).cover_matcher
    return cover_matcher_of(Scope(connection=source.connection, path="/", ignore=source.ignore, covers=source.covers))


def source_problems(source: Source, connection: ConnectionSpec | None, matcher: PathMatcher) -> Iterator[FieldError]:
    """The fields are relative to the source. Without its Connection, `matcher` has only the regex and ignore."""
    if connection and traits_of(connection).paths_are_urls:
        if source.covers:
            yield FieldError("covers", f"needs a listing, and Connection {source.connection} is a web server")
        if source.after_success:
            yield FieldError(
                "afterSuccess", f"can't change files on a web server, as Connection {source.connection} is"
            )
        return
    for index, text in enumerate(source.covers or ()):
        yield from (FieldError(f"covers[{index}]", each) for each in placeholders.mistakes(text, matcher.group_names))
    try:
        covers.read_covers(source.covers or ())
        matchers = [matcher, *filter(None, [cover_matcher_for(source, connection)])]
    except Invalid as error:
        yield from error.problems
        return
    if (action := source.after_success) is None:
        return
    if (action.move_to is not None) == action.delete:
        yield FieldError("afterSuccess", "set either moveTo or delete: true")
    if source.reuse:
        yield FieldError("afterSuccess", "can't go with reuse, because later Runs need the file")
    if set(source.changes) != set(Change):
        why = "a new file can take a name before a poll has seen that it is free"
        yield FieldError("afterSuccess", f"needs both Created and Modified in changes, because {why}")
    if connection and _is_read_only(connection):
        yield FieldError("afterSuccess", f"needs a writable volume, and Connection {source.connection} says readOnly")
    if action.move_to is not None:
        mistakes = destinations.mistakes(action.move_to, matcher.group_names, matchers if connection else [])
        yield from (FieldError("afterSuccess.moveTo", mistake) for mistake in mistakes)


def _is_read_only(connection: ConnectionSpec) -> bool:
    volume = traits_of(connection).volume
    settings = volume.source.values() if volume else ()
    return any(isinstance(each, dict) and each.get("readOnly") is True for each in settings)
