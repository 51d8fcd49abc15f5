"""Reads and merges kubeconfig files as kubectl does.

The kubernetes package has a loader too, but it drops settings that decide who acts, such as `as`.
"""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import yaml
from pydantic import (
    AfterValidator,
    Base64Bytes,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from onset.text import did_you_mean, quoted


class NoCluster(Exception):
    """There is no way to log in to a cluster."""


def _beside_its_file(path: str, info: ValidationInfo) -> str:
    return os.path.normpath(info.context / path) if info.context else path


def _command_beside_its_file(command: str, info: ValidationInfo) -> str:
    return _beside_its_file(command, info) if os.sep in command else command


_Path = Annotated[str, AfterValidator(_beside_its_file)]


class _Section(BaseModel):
    model_config = ConfigDict(alias_generator=lambda name: name.replace("_", "-"), frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_blanks(cls, value: Any) -> Any:
        # To Go, null and "" mean that a field isn't set.
        if isinstance(value, dict):
            return {key: item for key, item in value.items() if item not in (None, "")}
        return value


class Extension(_Section):
    name: str = ""
    extension: Any = None


class Cluster(_Section):
    server: str = ""
    tls_server_name: str = ""
    insecure_skip_tls_verify: bool = False
    certificate_authority: _Path = ""
    certificate_authority_data: Base64Bytes = b""
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: list[Extension] = []


class Variable(_Section):
    name: str
    value: str = ""


class Plugin(_Section):
    command: Annotated[str, AfterValidator(_command_beside_its_file)]
    args: list[Annotated[str, BeforeValidator(lambda given: "" if given is None else given)]] = []
    env: list[Variable] = []
    api_version: str = Field(alias="apiVersion")
    install_hint: str = Field("", alias="installHint")
    provide_cluster_info: bool = Field(False, alias="provideClusterInfo")
    interactive_mode: Literal["Never", "IfAvailable", "Always"] = Field("IfAvailable", alias="interactiveMode")


class AuthProvider(_Section):
    name: str = ""
    config: dict[str, str | None] = {}


class User(_Section):
    client_certificate: _Path = ""
    client_certificate_data: Base64Bytes = b""
    client_key: _Path = ""
    client_key_data: Base64Bytes = b""
    token: str = ""
    token_file: _Path = Field("", alias="tokenFile")
    username: str = ""
    password: str = ""
    as_user: str = Field("", alias="as")
    as_uid: str = ""
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}
    auth_provider: AuthProvider | None = None
    exec: Plugin | None = None


class _Context(_Section):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class _Entry(_Section):
    """A named cluster, user or context. Only those in use are checked, so a broken one spoils no other."""

    name: str = ""
    cluster: Any = {}
    user: Any = {}
    context: Any = {}


class _File(_Section):
    current_context: str = ""
    clusters: list[_Entry] = []
    users: list[_Entry] = []
    contexts: list[_Entry] = []


S = TypeVar("S", bound=_Section)


@dataclass(frozen=True)
class Selection:
    """What the chosen context names."""

    cluster: Cluster | None = None
    user: User | None = None
    namespace: str = ""


def paths_to_read(given: str | None) -> list[Path]:
    """A file that is named with --kubeconfig must exist. The others need not."""
    if given:
        return [Path(given)]
    listed = os.environ.get("KUBECONFIG") or str(Path("~/.kube/config").expanduser())
    return [Path(path) for path in listed.split(os.pathsep) if path and Path(path).exists()]


def select(paths: Iterable[Path], context_name: str | None) -> Selection:
    """The first file that has an entry or a current-context wins. Entries with one name are never combined."""
    files = {path: _read(path) for path in paths}
    name = context_name or next((file.current_context for file in files.values() if file.current_context), "")
    if not name:
        return Selection()
    context = _find(files, "context", name, _Context)
    return Selection(
        _find(files, "cluster", context.cluster, Cluster) if context.cluster else None,
        _find(files, "user", context.user, User) if context.user else None,
        context.namespace,
    )


def file_or_data(setting: str, path: str, data: bytes = b"") -> bytes:
    """The content of a setting that names a file, or of its twin that ends in -data."""
    if path and data:
        raise NoCluster(f"the kubeconfig sets both {setting} and {setting}-data; keep one of them")
    try:
        return Path(path).read_bytes() if path else data
    except OSError as error:
        raise NoCluster(f"can't read the {setting} {path}: {error.strerror}") from error


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """To kubectl, a name such as 2027-01-01 is text."""


def _int_unless_base_60(loader: Any, node: yaml.ScalarNode) -> object:
    return node.value if ":" in node.value else loader.construct_yaml_int(node)


_Loader.add_constructor("tag:yaml.org,2002:timestamp", _Loader.construct_scalar)
_Loader.add_constructor("tag:yaml.org,2002:int", _int_unless_base_60)


def _read(path: Path) -> _File:
    try:
        content = next(yaml.load_all(file_or_data("kubeconfig", str(path)), _Loader), None)
    except yaml.YAMLError as error:
        # The error's own text may quote a line that holds a credential.
        mark = getattr(error, "problem_mark", None)
        raise NoCluster(
            f"the kubeconfig {path} is not valid YAML" + (f" at line {mark.line + 1}" if mark else "")
        ) from None
    return _parse(_File, content or {}, path, "")


def _find(files: dict[Path, _File], section: str, name: str, model: type[S]) -> S:
    for path, file in files.items():
        entries = [entry for entry in getattr(file, f"{section}s") if entry.name == name]
        if len(entries) > 1:
            raise NoCluster(f"the kubeconfig {path} defines {section} {quoted(name)} twice")
        if entries:
            return _parse(model, getattr(entries[0], section), path, f"{section} {quoted(name)}: ")
    known = [entry.name for file in files.values() for entry in getattr(file, f"{section}s")]
    raise NoCluster(f"the kubeconfig has no {section} {quoted(name)}{did_you_mean(name, known)}")


def _parse(model: type[S], value: Any, path: Path, subject: str) -> S:
    try:
        return model.model_validate(value, context=path.absolute().parent)
    except ValidationError as error:
        first = error.errors()[0]  # Its value is left out, because it may be a credential.
        setting = ".".join(map(str, first["loc"])) or "its content"
        raise NoCluster(f"can't use the kubeconfig {path}: {subject}{setting}: {first['msg']}") from None
