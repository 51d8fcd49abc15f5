"""Kubernetes' $(NAME) syntax in env, command and args."""

import re
from collections.abc import Mapping

# Without the length limit, a text with many "$(" would take quadratic time. Our variable names are shorter.
_TOKEN = re.compile(r"\$\$|\$\(([^)]{0,256})\)")


def escape(value: str) -> str:
    """Escape an env value so that the process gets it unchanged, also through a $(NAME) reference in args."""
    return value.replace("$", "$$")


def references(text: str) -> list[str]:
    return [name for name in _TOKEN.findall(text) if name]


def expand(text: str, variables: Mapping[str, str]) -> str:
    """As the kubelet does it: one pass, leaving unknown references as they are."""
    return _TOKEN.sub(lambda token: "$" if token[0] == "$$" else variables.get(token[1], token[0]), text)
