"""The resources of Onset's own containers: a Connection's settings over the chart's, and advice if they are refused."""

import re
from decimal import Decimal

from onset.api.base import Json
from onset.rules.validation.template import without_nulls
from onset.text import listed

_QUANTITY = re.compile(r"\+?([0-9]{1,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})([eE][-+]?[0-9]{1,2}|[KMGTPE]i|[numkMGTPE])?")
_MULTIPLES = {suffix: Decimal(1000) ** power for power, suffix in enumerate(["n", "u", "m", "", *"kMGTPE"], -3)}
_MULTIPLES |= {f"{letter}i": Decimal(1024) ** power for power, letter in enumerate("KMGTPE", 1)}

# The admission plugins for ResourceQuota and LimitRange tell these things only in their messages.
_UNSPECIFIED = re.compile(r"(?:must specify |; )((?:limits|requests)\.)?([-a-z]+) for: ([-a-z0-9,]+)")
_OUT_OF_RANGE = re.compile(r"usage per (?:Container|Pod) is|limit to request ratio|requested: \S*(?:cpu|memory)")


def merged(defaults: Json, own: Json | None) -> Json:
    """A default gives way where it would put a request above its limit, which Kubernetes refuses."""
    own = own or {}
    given = {side: values if isinstance(values := own.get(side), dict) else {} for side in ("requests", "limits")}
    # As in a Helm value, null removes a default.
    requests, limits = (without_nulls({**(defaults.get(side) or {}), **values}) for side, values in given.items())
    for name in requests.keys() & limits.keys():
        request, limit = _amount(requests[name]), _amount(limits[name])
        if request is not None and limit is not None and request > limit:
            if name not in given["requests"]:
                requests[name] = limits[name]
            elif name not in given["limits"]:
                limits[name] = requests[name]
    whole = defaults | own | {"requests": requests, "limits": limits}
    return {key: value for key, value in whole.items() if value}


def _amount(quantity: object) -> Decimal | None:
    if (match := _QUANTITY.fullmatch(str(quantity))) is None:
        return None
    number, suffix = match.groups("")
    return Decimal(number) * _MULTIPLES[suffix] if suffix in _MULTIPLES else Decimal(number + suffix)


def with_advice(refusal: str, container: str) -> str:
    """The refusal of a pod, and which setting to change if Onset's container, known by its prefix, may be the cause."""
    missing = [
        f"sensor.resources.{side or 'requests.'}{resource}"
        for side, resource, containers in _UNSPECIFIED.findall(refusal)
        if any(name.startswith(container) for name in containers.split(","))
    ]
    if missing:
        return f"{refusal}. Set {listed(missing)} in the Connection, or in Onset's chart for all Connections"
    if _OUT_OF_RANGE.search(refusal):
        return f"{refusal}. Container {container} takes its resources from sensor.resources in the Connection"
    return refusal
