"""What the operator and its afterSuccess Job tell each other."""

from onset.api.base import Model
from onset.api.connection import ConnectionSpec

TASKS_IN_A_JOB = 50
"""The result must fit in a container's termination message, which has 4,096 bytes."""


class Settings(Model):
    """The value of ONSET_AFTER_SUCCESS."""

    connection: ConnectionSpec
    secret_directory: str | None = None
    plan_file: str


class FileVersion(Model):
    path: str
    """The path within the Connection."""
    version: str
    """The version that may be taken."""


class Removal(FileVersion):
    to: str | None = None
    """The file's new path. Without one, the file is deleted."""


class Task(Model):
    """The files of one Run."""

    run: str
    """The Run's UID."""
    markers: list[FileVersion] = []
    """If one of these has been replaced, nothing is touched, because the new marker will hand the set over again."""
    files: list[Removal]
    """They are taken in this order, and an error ends the task."""
    only_clear_up: bool = False
    """Only finish what an interrupted Job had begun with these files."""


class Plan(Model):
    tasks: list[Task]


class Result(Model):
    """The termination message. It names tasks by their position in the plan. A task that it doesn't name has failed."""

    done: dict[int, int] = {}
    """For each finished task, how many of its files were left because they have a newer version."""
    replaced: list[int] = []
    """The tasks whose marker has been replaced."""
    errors: dict[int, str] = {}
    """Why tasks have failed, for as many as fit."""
    error: str | None = None
    """Why the other tasks have failed."""
    login_rejected: bool = False
