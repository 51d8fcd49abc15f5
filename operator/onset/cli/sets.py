"""`onset release`, and `onset dismiss` for a trigger."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from onset.actions import given_times, sets
from onset.api import kinds
from onset.api.kinds import Trigger
from onset.api.requests import SetAction
from onset.cli import rerunning
from onset.cli.control import print_current, tell
from onset.cli.output import Format, remark
from onset.explain.cluster import Cluster, only_one
from onset.explain.errors import CommandError
from onset.explain.references import TRIGGERS, read_reference, read_references, reference_to


async def release(cluster: Cluster, word: str, key: Mapping[str, str], output: Format | None) -> None:
    trigger = await cluster.find(read_reference(word, TRIGGERS))
    await _ask(cluster, trigger, SetAction.RELEASE, key, output)
    if trigger.spec.suspend:
        command = cluster.target.onset("resume", reference_to(trigger))
        remark(f"warning: it is suspended, and makes no Run until you run: {command}")


async def dismiss(cluster: Cluster, words: Sequence[str], key: Mapping[str, str], output: Format | None) -> None:
    """Each word is a Run, unless there is only one and it is a trigger that makes sets."""
    reference, *others = read_references(words, [kinds.RUN, kinds.FILE_TRIGGER, kinds.PIPELINE_TRIGGER])
    found = []
    with suppress(CommandError):  # An open failure may have no Run object.
        found = [] if others else await cluster.matches(reference)
    triggers = [resource for resource in found if resource.kind is not kinds.RUN]
    if any(key or not trigger.readable or trigger.spec.forms_sets for trigger in triggers):
        await _ask(cluster, only_one(reference, found), SetAction.DISMISS, key, output)
    elif key:
        raise CommandError("--key needs the name of one trigger")
    else:
        await rerunning.dismiss(cluster, words, output)


async def _ask(
    cluster: Cluster, trigger: Trigger, action: SetAction, key: Mapping[str, str], output: Format | None
) -> None:
    chosen = await sets.ask(cluster, trigger, action, key, given_times.now())
    for each in chosen:
        tell(trigger, f"asked to {action.lower()} {each}", output)
    shown, count = sets.waiting_sets(trigger)
    if not chosen or count > len(shown):
        tell(trigger, f"asked to {action.lower()} any such set that its status doesn't show", output)
    await print_current(cluster, [trigger], output)
