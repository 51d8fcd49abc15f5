import pytest

from onset.api import kinds
from onset.cli.connecting import patiently
from onset.explain.cluster import Cluster
from onset.explain.target import Target
from onset.kube.client import Client
from onset.kube.transport import ApiError, NotServed
from tests.kube.support import Scripted, in_virtual_time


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


def listing_runs(*answers):
    cluster = Cluster(Client(Scripted(*answers)), "data", Target())
    return lambda: cluster.all(kinds.RUN)


@in_virtual_time
async def test_a_command_that_waits_on_a_list_survives_it_too():
    assert await patiently(listing_runs(NotServed(404, "page not found"), {"metadata": {}, "items": []})) == []


@in_virtual_time
async def test_a_command_that_waits_says_in_the_end_which_crd_is_missing():
    with pytest.raises(NotServed, match="no CRD for Run"):
        await patiently(listing_runs(*[NotServed(404, "page not found")] * 100))
