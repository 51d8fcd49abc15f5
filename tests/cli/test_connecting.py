import pytest

from onset.cli.connecting import patiently
from onset.kube.transport import ApiError, NotServed
from tests.kube.support import in_virtual_time


def failing_once_with(error):
    errors = [error]

    async def ask():
        if errors:
            raise errors.pop()
        return "answer"

    return ask


@pytest.mark.parametrize("error", [ApiError(0, "refused"), ApiError(503, "starting"), NotServed(404, "page not found")])
@in_virtual_time
async def test_a_command_that_waits_survives_a_restart_of_the_api_server(error):
    assert await patiently(failing_once_with(error)) == "answer"


@in_virtual_time
async def test_a_command_that_waits_ends_at_a_refusal():
    with pytest.raises(ApiError, match="forbidden"):
        await patiently(failing_once_with(ApiError(403, "forbidden")))
