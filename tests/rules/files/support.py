"""A FileTrigger's Ledger and Report, and the steps that a sensor takes on them."""

from onset.api import kinds
from onset.api.report import ReportSpec
from onset.api.stored import FORMAT
from onset.rules.files import first_listing, polling, reporting, sensors
from onset.rules.files.diff import ListingDiff
from onset.rules.files.entry import Entry
from onset.rules.files.file_arrivals import FileArrivals
from onset.rules.files.seen import Seen
from onset.rules.files.sources import matcher_of
from onset.rules.files.table import Table
from onset.rules.files.time_shifts import ShiftDetector
from onset.rules.files.visibility import Visibility
from tests.builders import CONNECTIONS, at, file_trigger, read
from tests.rules.support import configured


def file(name, modified="08:00", size=7, tag="", checksum=""):
    return Entry(f"/in/{name}", size, modified and int(at(modified).timestamp()) * 10**9, tag, checksum)


def table(records):
    result = Table()
    result.update(records)
    return result


def report(**fields):
    return ReportSpec(format=FORMAT, **fields)


def objects(state, spec=None):
    """The Ledger and the Report."""
    ledger = read(kinds.LEDGER, "files.files", {"format": FORMAT, "trigger": state.but(report="report").to_json()})
    return ledger, read(kinds.REPORT, "report", (spec or report()).to_json(), owner=ledger)


def polled(state, spec=None, name="in"):
    return sensors.PolledSource(*objects(state, spec), name, state.config)


class Sensor:
    """It reads all from the Report for each listing, and so knows no more files than fit there without pages."""

    def __init__(self, *sources, **options):
        self.ledger, self.report, self.settling, self.last_listing = None, report(), {}, None
        self.edit(*sources, **options)

    def edit(self, *sources, connections=CONNECTIONS, **spec):
        self.files = FileArrivals(file_trigger(*sources, **spec), connections, self.report)
        self.ledger = configured(self.files, self.ledger)

    def poll(self, *entries, now="10:00", name=None):
        """The names of the files that fire."""
        source, now = polled(self.ledger, self.report, name or self.files.source_names[0]), at(now)
        state, seen = source.state, {}
        for each, other in {source.source: state, **first_listing.relatives_of(source)}.items():
            seen[each] = Seen()
            seen[each].load_recent(other.recent)
        diff = ListingDiff(
            seen[source.source],
            matcher_of(source.scope),
            {},
            first_listing.policy_for(source, {each: records.values for each, records in seen.items()}),
            None,
            Visibility(),
            shifts=self.last_listing and ShiftDetector(self.last_listing, state.time_shift),
            expects_copies=first_listing.expects_copies(state, now),
        )
        diff.take(entries, 0)
        self.result = diff.finish(now, Visibility(), source.is_new_scope)
        room = polling.Quota.of(source)
        accepted = polling.accept_files(source.source_config, self.result, self.settling, room, (now, now))
        self.settling, self.last_listing = accepted.settling, now
        batch = reporting.batch_of(source, state, accepted, room.losses, now)
        state = state.but(
            listed=source.source_config,
            revision=state.revision + 1,
            moved_at=now if first_listing.has_moved(source) else state.moved_at,
            time_shift=self.result.time_shift or state.time_shift,
            recent=seen[source.source].record(accepted.changes, state).recent,
        )
        self.report = reporting.with_listing(self.report, source, state, batch)
        return [path.removeprefix("/in/") for path, *_ in accepted.files]
