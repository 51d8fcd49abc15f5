"""Choosing the Runs whose files a Connection's next afterSuccess Job takes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property, partial

from onset.api import kinds, labels
from onset.api.after_success import TASKS_IN_A_JOB, Task
from onset.api.kinds import Connection, Ledger, Run
from onset.api.ledger import TriggerLedger
from onset.api.problems import Invalid
from onset.api.run import AfterSuccessStatus
from onset.controllers import after_success_runs, index, ledgers
from onset.controllers.context import Context
from onset.rules import names
from onset.rules.after_success import holds, progress, tasks
from onset.rules.after_success.holds import Hold, Watcher
from onset.rules.files.coverage import Coverage
from onset.rules.files.traits import traits_of
from onset.rules.runs import failures
from onset.rules.triggers.pages import PageIndex
from onset.rules.validation.checks import file_trigger_problems
from onset.text import quoted

# The plan travels in an annotation, and a pod's annotations may have 256 KiB.
_PLAN_BYTES = 224 * 1024
_NOT_HANDED = "Its files have been dealt with already, or aren't versions that the trigger handed over for afterSuccess"


@dataclass
class Choice:
    tasks: list[Task] = field(default_factory=list)
    statuses: dict[Run, AfterSuccessStatus] = field(default_factory=dict)
    """For the Runs that were looked at, and aren't in the plan."""


class NotNow(Exception):
    pass


async def tasks_left(context: Context, connection: Connection, run: Run) -> list[Task]:
    """Raises NotNow, or Impossible."""
    trigger, ledger = context.trigger_of(run), after_success_runs.ledger_state_of(context, run)
    if ledger is None:
        return []
    if trigger is None or trigger.deleted:
        raise NotNow("Its FileTrigger has been deleted")
    shared = holds.shared_markers(run, after_success_runs.parts_of(context, run), connection.name)
    stores = {connection.name: connection.spec}

    def decide() -> list[Task]:
        try:
            if problems := file_trigger_problems(trigger.spec, stores):
                raise Invalid(*problems)
        except Invalid:
            raise NotNow(f"FileTrigger {trigger.name} is invalid") from None
        return tasks.tasks_of(run, connection.name, Coverage(trigger, stores), ledger, shared)

    return await context.threads.run(run.namespace, decide)


class Planner:
    """For one pass."""

    def __init__(self, context: Context, connection: Connection) -> None:
        self._context = context
        self._connection = connection
        self._listings: dict[Ledger, datetime] = {}

    async def choose(self, runs: Sequence[Run]) -> Choice:
        choice, room, sets = Choice(), _PLAN_BYTES, set[str]()
        for run in runs:
            set_id = run.spec.event.part.set if run.spec.event.part else None
            if set_id in sets:  # One part at a time, so that the last knows that it must take the marker.
                continue
            outcome = await self._review(run)
            if isinstance(outcome, AfterSuccessStatus):
                choice.statuses[run] = outcome
                continue
            for task in outcome:
                room -= len(task.model_dump_json().encode())
                if room < 0 and not choice.tasks:
                    choice.statuses[run] = self._failed(run, "Its destinations are too long. Shorten moveTo")
                if room < 0 or len(choice.tasks) == TASKS_IN_A_JOB:
                    return choice
                choice.tasks.append(task)
            sets.update(filter(None, [set_id]))
        return choice

    async def ask_for_listings(self) -> None:
        for ledger, time in self._listings.items():
            current = self._context.cache.get(kinds.LEDGER, ledger.namespace, ledger.name)
            state = current.spec.trigger if current and current.readable else None
            if current and state and (state.catch_up_to is None or state.catch_up_to < time):
                await ledgers.store(self._context, current, state.but(catch_up_to=time))

    async def _review(self, run: Run) -> list[Task] | AfterSuccessStatus:
        before, is_dismissed = progress.pending_in(run)[self._connection.name], labels.DISMISSED in run.annotations
        try:
            wanted = [] if is_dismissed else await tasks_left(self._context, self._connection, run)
        except NotNow as reason:
            return progress.waiting(before, str(reason))
        except tasks.Impossible as reason:
            return self._failed(run, str(reason))
        if first := tasks.clearing_up(run, before.unfinished or (), wanted):
            return [first]
        if not wanted:
            return progress.left(before, "It was dismissed" if is_dismissed else _NOT_HANDED)
        if hold := await self._hold(run, wanted):
            return (progress.left if hold.is_final else progress.waiting)(before, hold.message)
        return wanted

    def _failed(self, run: Run, message: str) -> AfterSuccessStatus:
        return progress.failed(progress.pending_in(run)[self._connection.name], message, self._context.clock())

    async def _hold(self, run: Run, wanted: Sequence[Task]) -> Hold | None:
        """A file goes from a Report to a Ledger, a Run and a stored failure. Looking in that order misses none."""
        context, name = self._context, self._connection.name
        if hold := holds.hold_by_parts(run, after_success_runs.parts_of(context, run)):
            return hold
        files = [file for task in wanted for file in task.files]
        paths = dict.fromkeys(file.path for file in files)
        ask_triggers = partial(
            self._hold_by_triggers, run, after_success_runs.ledger_state_of(context, run), paths, self._watchers
        )
        hold, interested = await context.threads.run(run.namespace, ask_triggers)
        if hold:
            return hold
        keys = set(map(hash, paths))
        others = [
            each for key in keys for each in context.cache.find(kinds.RUN, run.namespace, index.needing_file(key))
        ]
        others += dict.fromkeys(each for key in keys for each in self._runs_with_several_files.get(key, ()))
        if hold := holds.hold_by_runs(files, others, name, traits_of(self._connection.spec)):
            return hold
        return self._hold_by_stored_failures(interested, list(paths))

    def _hold_by_stored_failures(self, triggers: Sequence[str], paths: Sequence[str]) -> Hold | None:
        kind, namespace = kinds.FILE_TRIGGER.name, self._connection.namespace
        for name in triggers:
            if held := self._context.paths_with_compact_failures(kind, namespace, name, paths):
                return Hold(f"An open failure of FileTrigger {name} has {quoted(held[0])}, and a rerun needs it")
        return None

    def _hold_by_triggers(
        self, run: Run, own: TriggerLedger | None, paths: dict[str, None], watchers: dict[Ledger, Watcher | None]
    ) -> tuple[Hold | None, list[str]]:
        """Also returns the triggers that look for some of the files."""
        name, interested = self._connection.name, []
        for ledger, watcher in watchers.items():
            if watcher is None:
                return Hold(f"Ledger {ledger.name} or its Report can't be read, and may have these files"), []
            if not watcher.sees_any(name, paths):
                continue
            if hold := watcher.hold(name, paths, run, is_its_own=own is not None and own.id == watcher.ledger.id):
                if time := hold.wants_listing_from:
                    self._listings[ledger] = max(time, self._listings.get(ledger, time))
                return hold, []
            interested.append(watcher.name)
        return None, interested

    @cached_property
    def _runs_with_several_files(self) -> dict[int, list[Run]]:
        """By the key of each file."""
        found: dict[int, list[Run]] = {}
        for run in self._context.cache.find(kinds.RUN, self._connection.namespace, index.needing_file(None)):
            for key in failures.item_keys(run):
                found.setdefault(key, []).append(run)
        return found

    @cached_property
    def _watchers(self) -> dict[Ledger, Watcher | None]:
        return dict(self._find_watchers())

    def _find_watchers(self) -> Iterator[tuple[Ledger, Watcher | None]]:
        cache, namespace = self._context.cache, self._connection.namespace
        for ledger in cache.find(kinds.LEDGER, namespace, index.of_connection(self._connection.name)):
            state = ledger.spec.trigger if ledger.readable else None
            report = cache.get(kinds.REPORT, namespace, state.report) if state and state.report else None
            if not (state and report and report.readable):
                yield ledger, None
                continue
            pages = self._context.page_indexes.get(ledger)
            yield (
                ledger,
                Watcher(names.trigger_of_ledger(ledger)[1], state, report.spec, pages[1] if pages else PageIndex()),
            )
