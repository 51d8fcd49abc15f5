import asyncio
import random
from datetime import timedelta

import pytest

from onset.kube.lease import Lease, NotLeader
from onset.kube.transport import ApiError, Conflict, Reply
from tests.kube.support import clock, elapsed, in_virtual_time, start

DOWN, LOST, SILENCE = "the request fails", "an error", "silence"


class Server:
    def __init__(self):
        self.lease, self.version = None, 0

    def handle(self, request):
        if request.method == "GET" and self.lease is None:
            raise ApiError(404, "not found")
        if request.method != "GET":
            if request.body["metadata"].get("resourceVersion") != (self.lease and str(self.version)):
                raise Conflict(409, "changed")
            self.version += 1
            self.lease = request.body | {"metadata": {"resourceVersion": str(self.version)}}
        return Reply(self.lease)


class Replica:
    """Takes the Lease whenever it can. `faults` befall its next requests."""

    def __init__(self, server, name, skew=timedelta(0)):
        self.server, self.faults, self.terms = server, [], []
        self.latency = lambda: 0.01
        self.lease = Lease(self, "onset", "leader", name, lambda: clock() + skew)
        self.task = start(self.run())

    async def run(self):
        while True:
            await self.lease.acquire()
            self.terms.append(elapsed())
            await self.lease.keep()

    async def send(self, request):
        fault = self.faults.pop(0) if self.faults else None
        await asyncio.sleep(self.latency())
        if fault == DOWN:
            raise ApiError(503, "down")
        reply = self.server.handle(request)
        if fault == SILENCE:
            await asyncio.Event().wait()
        if fault == LOST:
            raise ApiError(0, "no answer")
        return reply


async def pair(skew=timedelta(0)):
    server = Server()
    leader, standby = Replica(server, "one"), Replica(server, "two", skew)
    await asyncio.sleep(5)
    return leader, standby


@pytest.mark.parametrize("hours", [0, 5, -5], ids=["clocks agree", "the standby's is ahead", "the standby's is behind"])
@in_virtual_time
async def test_of_two_that_start_together_one_leads_and_stays(hours):
    leader, standby = await pair(timedelta(hours=hours))
    await asyncio.sleep(120)
    leader.lease.check()
    assert (len(leader.terms), standby.terms) == (1, [])
    with pytest.raises(NotLeader):
        standby.lease.check()


@in_virtual_time
async def test_a_clean_stop_hands_over_promptly():
    leader, standby = await pair()
    leader.task.cancel()
    await leader.lease.release()
    await asyncio.sleep(1.5)
    assert (leader.lease.held, standby.lease.held) == (False, True)
    assert {"holderIdentity": "two", "leaseTransitions": 1}.items() <= leader.server.lease["spec"].items()


@in_virtual_time
async def test_a_frozen_leader_knows_that_it_is_deposed_well_before_a_standby_takes_over():
    leader, standby = await pair()
    leader.task.cancel()
    await asyncio.sleep(10)
    assert not leader.lease.held
    await asyncio.sleep(20)
    assert 19 < standby.terms[0] < 22
    await leader.lease.keep()
    await leader.lease.release()
    assert (leader.lease.held, leader.server.lease["spec"]["holderIdentity"]) == (False, "two")


@pytest.mark.parametrize("fault", [DOWN, LOST, SILENCE])
@in_virtual_time
async def test_one_lost_reply_does_not_cost_the_lease(fault):
    leader, standby = await pair()
    leader.faults = [fault]
    await asyncio.sleep(60)
    assert (len(leader.terms), standby.terms) == (1, [])


@in_virtual_time
async def test_a_hold_that_lapsed_in_an_outage_is_won_anew_and_not_resumed():
    alone = Replica(Server(), "one")
    await asyncio.sleep(5)
    alone.faults = [DOWN] * 1000
    await asyncio.sleep(11)
    assert not alone.lease.held
    alone.faults = []
    await asyncio.sleep(2)
    assert (alone.lease.held, len(alone.terms)) == (True, 2)


@in_virtual_time
async def test_a_leader_steps_down_as_soon_as_it_finds_the_lease_taken():
    leader, _ = await pair()
    taken = leader.server.lease["spec"] | {"holderIdentity": "someone"}
    leader.server.version += 1
    leader.server.lease = {"metadata": {"resourceVersion": str(leader.server.version)}, "spec": taken}
    await asyncio.sleep(2)
    assert not leader.lease.held


@in_virtual_time
async def test_through_any_faults_no_two_replicas_hold_the_lease_at_once():
    server, chance = Server(), random.Random(0)
    replicas = [Replica(server, name) for name in "abc"]
    for _ in range(10_000):
        await asyncio.sleep(0.5)
        if chance.random() < 0.05:
            mixed = chance.choices([DOWN, LOST, SILENCE], k=chance.randint(1, 20))
            chance.choice(replicas).faults = chance.choice([[], mixed, [DOWN] * 100])
        if chance.random() < 0.02:
            slowest = chance.choice([0.01, 0.01, 3, 30])
            chance.choice(replicas).latency = lambda slowest=slowest: chance.uniform(0, slowest)
        assert sum(each.lease.held for each in replicas) <= 1
    assert all(each.terms for each in replicas), [each.terms for each in replicas]


def duration(replica):
    return replica.server.lease["spec"]["leaseDurationSeconds"]


@pytest.mark.parametrize("seed", range(5))
@in_virtual_time
async def test_on_a_slow_server_one_replica_soon_leads_for_good_and_afterwards_failover_is_quick_again(seed):
    replicas, chance = await pair(), random.Random(seed)
    for each in replicas:
        each.latency = lambda: chance.uniform(5, 30)
    await asyncio.sleep(180)
    (leader,) = [each for each in replicas if each.lease.held]
    terms = len(leader.terms)
    await asyncio.sleep(1800)
    assert (leader.lease.held, len(leader.terms), duration(leader)) == (True, terms, 150)
    for each in replicas:
        each.latency = lambda: 0.01
    await asyncio.sleep(60)
    assert (leader.lease.held, len(leader.terms), duration(leader)) == (True, terms, 15)


@in_virtual_time
async def test_a_shorter_duration_that_lands_unanswered_shortens_the_hold_too():
    leader, standby = await pair()
    leader.latency = lambda: 3.9
    await asyncio.sleep(30)
    leader.latency, handle = lambda: 0.01, leader.server.handle

    def cut_off_once_it_is_short(request):
        reply = handle(request)
        if request.method == "PUT" and duration(leader) == 15:
            leader.server.handle, leader.faults = handle, [DOWN] * 1000
            raise ApiError(0, "no answer")
        return reply

    leader.server.handle = cut_off_once_it_is_short
    while not standby.lease.held:
        await asyncio.sleep(0.1)
    assert not leader.lease.held


@in_virtual_time
async def test_a_replica_begins_a_new_term_when_it_wins_the_lease_back_without_an_answer():
    first, second = await pair()
    first.faults = [DOWN] * 1000
    await asyncio.sleep(30)
    second.task.cancel()
    await second.lease.release()
    first.faults = [None, LOST]
    await asyncio.sleep(5)
    assert len(first.terms) == 2
