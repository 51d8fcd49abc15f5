"""The calendars of the holidays package, which is imported only when a Schedule names one."""

import warnings
from functools import cache, lru_cache
from typing import NamedTuple

from onset.rules.times.units import day_of
from onset.text import did_you_mean, quoted

# The package has no holidays after this year.
LAST_HOLIDAY_YEAR = 2100


class HolidayCalendar(NamedTuple):
    code: str
    region: str | None = None

    def __str__(self) -> str:
        return f"{self.code}-{self.region}" if self.region else self.code


def read_holiday_calendar(text: str) -> HolidayCalendar:
    """Parses a country (DE), a region (DE-BY) or a market (XNYS). Case doesn't matter."""
    typed_code, dash, typed_region = text.strip().partition("-")
    code = typed_code.upper()
    if code not in _names_by_code():
        raise ValueError(f"{quoted(text)} is not a country, region or market{_suggest_code(text.strip())}")
    if not dash:
        return HolidayCalendar(code)
    regions = _regions_of(code)
    for name, region in regions.items():
        if name.casefold() == typed_region.casefold():
            return HolidayCalendar(code, region)
    # Compare the region alone first. With the country code included, every region would look like a close match.
    hint = did_you_mean(typed_region, regions) and did_you_mean(text, [f"{code}-{name}" for name in regions])
    known = ", ".join(dict.fromkeys(regions.values())) or "none"
    raise ValueError(f"{quoted(text)} is not a region of {code}, which has {known}{hint}")


@cache
def _names_by_code() -> dict[str, str]:
    from holidays.registry import COUNTRIES, FINANCIAL

    entries = [*FINANCIAL.values(), *COUNTRIES.values()]
    return {code: name for name, *codes in entries for code in codes if code.isupper()}


def _regions_of(code: str) -> dict[str, str]:
    """The country's region codes, by code or name."""
    import holidays

    calendar = holidays.country_holidays(code)
    return {region: region for region in calendar.subdivisions} | calendar.subdivisions_aliases


def _suggest_code(typed: str) -> str:
    for code, name in _names_by_code().items():
        if name.casefold() == typed.replace(" ", "").casefold():
            return f"; did you mean {code!r}?"
    if "_" in typed or "/" in typed:
        return f"; did you mean {quoted(typed.replace('_', '-').replace('/', '-').upper())}?"
    return did_you_mean(typed, _names_by_code()) or " such as US, DE-BY or XNYS"


@lru_cache(maxsize=4096)
def holidays_in(calendar: HolidayCalendar, year: int) -> frozenset[int]:
    import holidays

    # Some calendars warn about years for which they have only the fixed holidays. A search visits those years too.
    with warnings.catch_warnings(action="ignore"):
        return frozenset(map(day_of, holidays.country_holidays(calendar.code, subdiv=calendar.region, years=year)))
