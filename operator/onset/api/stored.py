"""What all stored models share. They outlive releases, and two releases may use them at once during an upgrade.

An optional field can be added freely. Any other change needs a new FORMAT, a migration and a sample in tests/stored.
"""

from typing import Annotated

from pydantic import AfterValidator, ConfigDict

from onset.api.base import Model

FORMAT = 2


class Stored(Model):
    """Keeps the fields that it doesn't know, so that an older release can't erase what a newer one wrote.

    It must not embed a model that users write, because those refuse unknown fields and change with the API.
    """

    model_config = ConfigDict(extra="allow")


def _readable(format: int) -> int:
    if not 1 <= format <= FORMAT:
        raise ValueError(f"it has stored format {format}, and this release reads formats 1 to {FORMAT}")
    return format


Format = Annotated[int, AfterValidator(_readable)]
