"""Kubernetes' $(NAME) syntax in env, command and args."""

import re
from collections.abc import Mapping

# Unbounded, a text of many "$(" would take quadratic time. No variable of ours has a name that long.
_TOKEN = re.compile(r"\$\$|\$\(([^)]{0,256})\)")


def escape(value: str) -> str:
    """An env value that reaches the process, and args through a reference, exactly as given."""
    return value.replace("$", "$$")


def references(text: str) -> list[str]:
    return [name for name in _TOKEN.findall(text) if name]


def expand(text: str, variables: Mapping[str, str]) -> str:
    """As the kubelet does it: one pass, leaving unknown references as they are."""
    return _TOKEN.sub(lambda token: "$" if token[0] == "$$" else variables.get(token[1], token[0]), text)
