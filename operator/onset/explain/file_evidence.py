"""What a FileTrigger's Ledger and Report say about one file. The user's role may hide either."""

from base64 import b64decode
from dataclasses import dataclass

from onset.api import kinds, labels
from onset.api.kinds import FileTrigger
from onset.api.ledger import Arrival, TriggerLedger
from onset.api.report import ReportSpec, SourceState
from onset.api.resource import AnyKind, AnyResource
from onset.api.stored import FORMAT
from onset.explain.cluster import Cluster
from onset.explain.runs import FileTest, RunFile
from onset.kube.transport import ApiError
from onset.rules import names
from onset.rules.files import seen
from onset.rules.files.receiving import arrivals_of
from onset.rules.files.sensors import source_states, unacknowledged
from onset.rules.files.table import RECORD_BYTES
from onset.rules.triggers import memory
from onset.rules.triggers.pages import PageIndex, paths_of


@dataclass(frozen=True)
class Memory:
    ledger: TriggerLedger | None = None
    report: ReportSpec | None = None


async def memory_of(cluster: Cluster, name: str, trigger: FileTrigger | None) -> Memory:
    try:
        found = await cluster.all(kinds.LEDGER, f"{labels.TRIGGER}={trigger.name if trigger else name}")
    except ApiError as error:
        if error.status != 403:
            raise
        return Memory()
    ledger = memory.in_use([each for each in found if names.trigger_of_ledger(each)[0] == kinds.FILE_TRIGGER.name])
    if ledger is None or not ledger.readable or (state := ledger.spec.trigger) is None:
        return Memory()
    report = await _readable(cluster, kinds.REPORT, state.report) if state.report else None
    return Memory(state, report.spec if report else None)


async def _readable(cluster: Cluster, kind: AnyKind, name: str) -> AnyResource | None:
    try:
        found = await cluster.client.get(kind, cluster.namespace, name)
    except ApiError as error:
        if error.status != 403:
            raise
        return None
    return found if found and found.readable else None


async def waiting_arrivals(cluster: Cluster, known: Memory, wanted: FileTest) -> list[Arrival]:
    """The versions of the file that have been found, and have no Run yet."""
    if (ledger := known.ledger) is None:
        return []
    arrivals = [*ledger.waiting, *(arrival for dispatch in ledger.outbox for arrival in dispatch.arrivals)]
    if known.report:
        arrivals += (arrival for batch in unacknowledged(ledger, known.report) for arrival in arrivals_of(batch))
    index = PageIndex()
    for name in index.lacks(ledger):
        if page := await _readable(cluster, kinds.LEDGER, name):
            index.add(name, page.spec.arrivals or "")
    keys = {seen.number_of(path) for path in wanted.pieces}
    index.follow(ledger)
    arrivals += index.read(
        [slot for slots in index.sets.values() for slot in slots if not keys.isdisjoint(slot.file_keys)]
    )
    return [
        arrival
        for arrival in arrivals
        if not arrival.reused and any(wanted.accepts(RunFile(path, arrival.source)) for path in paths_of(arrival))
    ]


async def has_seen(cluster: Cluster, known: Memory, source: str, path: str) -> bool | None:
    """Whether the source remembers the file. None if that can't be told."""
    if known.ledger is None or known.report is None:
        return None
    state = source_states(known.ledger, known.report).get(source) or SourceState()
    key = seen.key_of(path)
    if (answer := _last_word(state.recent, key)) is not None:
        return answer
    for reference in reversed(state.pages):
        page = await _readable(cluster, kinds.REPORT, reference.name) if reference.format == FORMAT else None
        if page is None:
            return None
        if (answer := _last_word(page.spec.records or "", key)) is not None:
            return answer
    return False


def _last_word(text: str, key: bytes) -> bool | None:
    """Whether the last record with this key says that the file is known. None if there is no such record."""
    records = b64decode(text)
    start = records.rfind(key)
    while start > 0 and start % RECORD_BYTES:  # The same bytes, but inside or across records.
        start = records.rfind(key, 0, start + len(key) - 1)
    return None if start < 0 else int.from_bytes(records[start + len(key) : start + RECORD_BYTES]) != seen.FORGOTTEN
