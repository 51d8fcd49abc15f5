"""A Git repository that holds a user's copy of the chart and the GitOps examples."""

import os
import shutil
import subprocess
from contextlib import contextmanager

import yaml

from e2e.support.kube import ROOT


class Repository:
    def __init__(self, folder):
        self.folder = folder
        self.url = folder.as_uri()
        for part in ("helm", "gitops"):
            shutil.copytree(ROOT / part, folder / part)
        self._git("init", "--initial-branch=main")
        self.commit()

    @contextmanager
    def editing(self, file):
        """The documents of a file in gitops/example, as a list to change."""
        path = self.folder / "gitops/example" / file
        documents = list(yaml.safe_load_all(path.read_text()))
        yield documents
        path.write_text(yaml.safe_dump_all(documents))

    def commit(self):
        self._git("add", "--all")
        self._git("-c", "user.name=Test", "-c", "user.email=test@example.com", "commit", "--message=Change")

    def _git(self, *words):
        # Without the user's settings, which may sign commits or run hooks.
        environment = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
        subprocess.run(["git", *words], cwd=self.folder, env=environment, check=True, stdout=subprocess.DEVNULL)
