import pytest

from onset.api import kinds
from onset.rules.runs.slots import Slots
from tests.builders import condition, read, run, stamp, template


def job(*conditions, **meta):
    return read(kinds.JOB, "job", template()["spec"], {"conditions": list(map(condition, conditions))}, **meta)


def pod(name, owner):
    return read(kinds.POD, name, {"containers": [{"name": "main"}]}, owner=owner)


RUN, JOB, DELETED = run(), job(), {"deletionTimestamp": stamp("10:00")}
PODS = [pod("one", JOB), pod("two", JOB)]
# The started Runs, the Jobs and the pods; the slots that are taken, and how many of those Replace can free.
SLOTS = {
    "nothing": ([], [], [], 0, 0),
    "a Run with its Job and pods": ([(RUN, JOB)], [JOB], PODS, 1, 1),
    "a Job whose Run is gone": ([], [JOB], PODS, 1, 0),
    "pods whose Job is gone": ([], [], PODS, 1, 0),
    "a pod without an owner": ([], [], [pod("one", None)], 0, 0),
    "a Run whose Job is gone": ([(RUN, None)], [], [], 1, 0),
    "a Run whose Job has ended": ([(RUN, job("Failed"))], [], [], 1, 0),
    "a Job that is ending": ([(RUN, job("FailureTarget"))], [JOB], PODS, 1, 0),
    "a Job that is being deleted": ([(RUN, job(**DELETED))], [JOB], PODS, 1, 0),
    "a Run that is being deleted": ([(run(meta=DELETED), JOB)], [JOB], PODS, 1, 0),
    "a Run, and the pods of an earlier Job": ([(RUN, job(uid="later"))], [job(uid="later")], PODS, 2, 1),
}


@pytest.mark.parametrize(("started", "jobs", "pods", "taken", "replaceable"), SLOTS.values(), ids=SLOTS)
def test_slots_that_are_taken(started, jobs, pods, taken, replaceable):
    slots = Slots()
    for subject, its_job in started:
        slots.note_started(subject, its_job)
    for each in jobs:
        slots.note_job(each)
    for each in pods:
        slots.note_pod(each)
    found = [slots.occupancy(replaces=replaces) for replaces in (False, True)]
    assert [(each.total, len(each.replaceable)) for each in found] == [(taken, 0), (taken, replaceable)]
    for each in (*(subject for subject, _ in started), *jobs, *pods):
        slots.forget(each.uid)
    assert (bool(slots), slots.occupancy(replaces=True).total) == (False, 0)
