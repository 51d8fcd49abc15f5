"""The last two steps of a Run's move to another Pipeline: see rules/runs/moves.py."""

from onset.api import kinds
from onset.api.kinds import Run
from onset.api.reasons import Reason
from onset.api.run import Phase
from onset.controllers.context import Context
from onset.controllers.pruning import make_room
from onset.kube.transport import ApiError
from onset.rules.runs import moves
from onset.rules.runs.admission import GateFacts, RunState, waits
from onset.rules.runs.outcome import STOP_REQUESTED


async def hand_over(context: Context, run: Run, facts: GateFacts) -> RunState:
    """Create the successor that the Run has recorded. Returns the Run's next state."""
    name = run.status.successor or ""
    if successor := context.cache.get(kinds.RUN, run.namespace, name):
        return moves.moved(successor)
    blocker = RunState(Phase.STOPPED, STOP_REQUESTED) if run.spec.stop else moves.destination(run, facts)
    if not isinstance(blocker, RunState):
        try:
            return moves.moved(await context.client.create_or_get(kinds.RUN, moves.successor_of(run, blocker, facts)))
        except ApiError as error:
            if not error.refused:
                raise
            await make_room(context, run, str(error))
            blocker = waits(
                Reason.RUN_REFUSED, f"The API server refuses the Run that is to take over its event: {error}"
            )
    # An earlier attempt may have created the successor.
    successor = await context.client.get(kinds.RUN, run.namespace, name)
    return moves.moved(successor) if successor else blocker
