"""Days that a Schedule or a deadline leaves out. The text in these fields is read by onset.rules.times."""

from typing import Annotated, Literal

from pydantic import Field

from onset.api.base import Spec
from onset.api.scalars import Flag

Word = Annotated[str, Field(max_length=64)]


class Exclude(Spec):
    dates: list[Word] = Field([], max_length=1000)
    """Dates such as 2027-12-24, and ranges such as 2027-08-01..2027-08-15."""
    holidays: list[Word] = Field([], max_length=20)
    """Countries, regions and markets of the Python holidays package, such as US, DE-BY and XNYS."""
    weekends: Flag = False
    """Exclude Saturdays and Sundays."""
    shift: Literal["Skip", "Next", "Previous"] | None = None
    """What happens to a time on an excluded day: Skip it (the default), or move it to the Next or Previous day that
    isn't excluded. A Schedule's own exclude needs it for yearly, and for monthly without businessDay."""
