"""An operator for one namespace, as a local process, for scenarios that only need it gone for a while."""

import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from e2e.support.kube import setting, until

ONSET = Path(sys.executable).with_name("onset")


class LocalOperator:
    def __init__(self, space, *options):
        self._space = space
        where = ["--kubeconfig", space.cluster.kubeconfig, "--namespace", space.name, "--lease-namespace", space.name]
        self._command = [ONSET, "operator", *where, "--image", setting("IMAGE"), *options]

    def __enter__(self):
        self._process = subprocess.Popen(self._command)
        until(lambda: (self._space.get("Lease", "onset") or {"spec": {}})["spec"].get("holderIdentity"), "a leader")
        return self

    def __exit__(self, *_):
        self._process.terminate()
        assert self._process.wait() == 0

    @contextmanager
    def stopped(self):
        self.__exit__()
        try:
            yield
        finally:
            self.__enter__()
