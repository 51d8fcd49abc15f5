"""Reading a Ledger of stored format 1, in which the operator and the sensors wrote the same object.

The migration is one write: the operator stores what it has read here as format 2. Old sensors can't read that, so they
stop, and whatever they wrote before it is included. What the sources had seen stays in the Ledger as `inherited` until
a new sensor has copied it to the Report.
"""

from base64 import b64decode, b64encode

from onset.api.base import Json

_RECORD_BYTES = 16
_KEY_BYTES = 10
_UNKNOWN_CONTENT = bytes(6)


def in_todays_shape(spec: Json) -> Json:
    """`format` stays 1, which tells the operator that the migration is still to be written."""
    spec = dict(spec)
    try:
        if spec.get("trigger"):
            spec["trigger"] = _trigger(dict(spec["trigger"]))
        if spec.get("sensor"):  # A rest is for a digest of the old configuration, so it has ended.
            spec["sensor"] = {"lockout": spec["sensor"].get("lockout")}
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"it is not a Ledger of format 1: {error!r}") from error
    return spec


def widened(records: bytes) -> bytes:
    """Records of seen files in today's layout, with nothing known about the content."""
    if len(records) % _RECORD_BYTES:
        raise ValueError("the records are cut short")
    return b"".join(
        records[start : start + _KEY_BYTES] + _UNKNOWN_CONTENT + records[start + _KEY_BYTES : start + _RECORD_BYTES]
        for start in range(0, len(records), _RECORD_BYTES)
    )


def _trigger(ledger: Json) -> Json:
    memories = ledger.pop("memories", {})
    if orders := ledger.pop("orders", None):
        config = {key: value for key, value in orders.items() if key != "watches"}
        ranks = {name: memory["rank"] for name, memory in memories.items()}
        poll = {key: value for key, value in orders["poll"].items() if key != "timeout"}
        ledger["config"] = config | {"sources": orders["watches"], "ranks": ranks, "poll": poll}
    if memories:
        ledger["inherited"] = {name: _source_state(dict(memory)) for name, memory in memories.items()}
    # Sensors could write the outbox. An entry that the operator can't have made goes back to be judged again.
    outbox = ledger.get("outbox", [])
    planted = [entry for entry in outbox if not _is_well_formed(entry, "file" if orders else "upstream")]
    ledger["outbox"] = [entry for entry in outbox if entry not in planted]
    ledger["waiting"] = ledger.get("waiting", []) + [arrival for entry in planted for arrival in entry["arrivals"]]
    return ledger


def _is_well_formed(entry: Json, field: str) -> bool:
    sizes, arrivals = entry["sizes"], entry["arrivals"]
    adds_up = len(entry["runs"]) == len(sizes) and min(sizes, default=0) > 0 and sum(sizes) == len(arrivals)
    return adds_up and all(arrival.keys() & {"file", "upstream"} == {field} for arrival in arrivals)


def _source_state(memory: Json) -> Json:
    summary = dict(memory.pop("report", {}))
    summary["error"] = summary.pop("fault", None)
    pages = [page | {"format": 1} for page in memory.get("pages", ())]
    recent = b64encode(widened(b64decode(memory.get("recent", ""), validate=True))).decode()
    return memory | {"summary": summary, "pages": pages, "recent": recent}
