"""The second, minute and hour fields of a cron expression, in words."""

from itertools import product

from onset.rules.times import wording
from onset.rules.times.units import HOUR, MINUTE

_MOST_TIMES_LISTED = 6


def describe_times(hours: tuple[int, ...], minutes: tuple[int, ...], seconds: tuple[int, ...]) -> str:
    if len(hours) * len(minutes) * len(seconds) <= _MOST_TIMES_LISTED:
        times = (hour * HOUR + minute * MINUTE + second for hour, minute, second in product(hours, minutes, seconds))
        return f"At {wording.listed(map(wording.time_of_day, times))}"

    # cron_descriptor would describe "0/5 14,18" as "Every 5 minutes, at 14:00 and 18:00", which is misleading.
    if len(minutes) * len(seconds) > 1 and "," in _plainest(hours, 24):
        periods = (f"between {run[0]:02}:00 and {run[-1]:02}:59" for run in wording.runs(hours, shortest=2))
        return f"{_described(tuple(range(24)), minutes, seconds)}, {wording.listed(periods)}"
    return _described(hours, minutes, seconds)


def _described(hours: tuple[int, ...], minutes: tuple[int, ...], seconds: tuple[int, ...]) -> str:
    from cron_descriptor import Options, get_description  # type: ignore[import-untyped]

    options = Options(locale_code="en_US", use_24hour_time_format=True)
    # The day fields are left out, because cron_descriptor can get their numbering and their OR rule wrong.
    expression = f"{_plainest(seconds, 60)} {_plainest(minutes, 60)} {_plainest(hours, 24)} * * ?"
    return str(get_description(expression, options))


def _plainest(values: tuple[int, ...], size: int) -> str:
    """Writes the values as a cron field. Uses a step only if the spacing is even: */45 is not every 45 minutes."""
    if len(values) == size:
        return "*"
    step = size // len(values)
    if len(values) > 1 and size % step == 0 and values == tuple(range(0, size, step)):
        return f"*/{step}"
    runs = wording.runs(values)
    return f"{values[0]}-{values[-1]}" if len(runs) == 1 < len(values) else ",".join(map(str, values))
