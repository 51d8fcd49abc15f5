"""The cluster and namespace that the user asked for."""

import shlex
import sys
from dataclasses import dataclass
from pathlib import Path


def program() -> str:
    return "kubectl onset" if Path(sys.argv[0]).stem == "kubectl-onset" else "onset"


@dataclass(frozen=True)
class Target:
    namespace: str | None = None
    context: str | None = None
    kubeconfig: str | None = None

    def onset(self, *words: str) -> str:
        """An `onset` command that the user can paste, with the same cluster and namespace options."""
        return f"{program()} {shlex.join([*words, *self._options()])}"

    def kubectl(self, *words: str) -> str:
        return shlex.join(["kubectl", *words, *self._options()])

    def _options(self) -> list[str]:
        given = {"-n": self.namespace, "--context": self.context, "--kubeconfig": self.kubeconfig}
        return [word for option, value in given.items() if value for word in (option, value)]
