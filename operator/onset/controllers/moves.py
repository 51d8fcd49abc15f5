"""The last two steps of a Run's move to another Pipeline: see rules/moves.py."""

from onset.api import kinds
from onset.api.kinds import Run
from onset.api.run import Phase
from onset.controllers.context import World
from onset.controllers.pruning import make_room
from onset.kube.transport import ApiError
from onset.rules.runs import moves
from onset.rules.runs.admission import Ruling, Surroundings, waits
from onset.rules.runs.outcome import STOP_REQUESTED


async def hand_over(world: World, run: Run, around: Surroundings) -> Ruling:
    """Create the successor that the Run has recorded. Returns what then becomes of the Run."""
    name = run.status.successor or ""
    if successor := world.cache.get(kinds.RUN, run.namespace, name):
        return moves.moved(successor)
    obstacle = Ruling(Phase.STOPPED, STOP_REQUESTED) if run.spec.stop else moves.destination(run, around)
    if not isinstance(obstacle, Ruling):
        try:
            return moves.moved(await world.client.create_or_get(kinds.RUN, moves.successor_of(run, obstacle, around)))
        except ApiError as error:
            if not error.refused:
                raise
            await make_room(world, run, str(error))
            obstacle = waits("RunRefused", f"The API server refuses the Run that is to take over its event: {error}")
    # An earlier try may have made it.
    successor = await world.client.get(kinds.RUN, run.namespace, name)
    return moves.moved(successor) if successor else obstacle
