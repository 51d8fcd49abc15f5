"""The credentials of a kubeconfig's user, chosen in kubectl's order."""

import asyncio
import base64
import json
import os
import subprocess
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import partial
from urllib.parse import quote

from pydantic import AwareDatetime, ValidationError

from onset.api.base import Json, Model
from onset.kube.kubeconfig import AuthProvider, Cluster, NoCluster, Plugin, User, file_or_data
from onset.text import listed, quoted

_PLUGIN_VERSIONS = ("client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1")
_PLUGIN_EXTENSION = "client.authentication.k8s.io/exec"
_REREAD_TOKEN = timedelta(minutes=1)


@dataclass(frozen=True)
class Credentials:
    authorization: str = field(default="", repr=False)
    certificate: bytes = field(default=b"", repr=False)
    """A client certificate and its key, in PEM."""
    expires: datetime | None = field(default=None, compare=False)

    @property
    def has_expired(self) -> bool:
        return self.expires is not None and self.expires <= datetime.now(UTC)


Source = Callable[[], Awaitable[Credentials]]


def source_of(user: User, cluster: Cluster) -> Source:
    has_password = user.username or user.password
    if has_password and (user.token or user.token_file):
        raise NoCluster("the kubeconfig's user has both a token and a username or password; keep one of them")
    if user.exec and user.auth_provider:
        raise NoCluster("the kubeconfig's user has both exec and auth-provider; keep one of them")
    certificate = _certificate_of(user)
    if user.token or user.token_file or has_password or certificate or user.auth_provider:
        return partial(_stored_credentials, user, certificate)
    if user.exec:
        return partial(_run_plugin, user.exec, cluster)
    raise NoCluster("the kubeconfig's user has no token, tokenFile, client-certificate, username or exec")


def impersonation_headers(user: User) -> list[tuple[str, str]]:
    details = [("Impersonate-Uid", user.as_uid)] if user.as_uid else []
    details += [("Impersonate-Group", group) for group in user.as_groups]
    for key, values in user.as_user_extra.items():
        details += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    if details and not user.as_user:
        raise NoCluster("the kubeconfig's user has as-uid, as-groups or as-user-extra, and so needs `as` too")
    return [("Impersonate-User", user.as_user), *details] if user.as_user else []


def _certificate_of(user: User) -> bytes:
    if not (certificate := file_or_data("client-certificate", user.client_certificate, user.client_certificate_data)):
        return b""
    if not (key := file_or_data("client-key", user.client_key, user.client_key_data)):
        raise NoCluster("the kubeconfig's user has a client-certificate, but no client-key")
    return certificate + b"\n" + key


async def _stored_credentials(user: User, certificate: bytes) -> Credentials:
    if user.token_file and (not user.token or os.access(user.token_file, os.R_OK)):
        # The kubelet, for example, replaces the file before its token expires.
        if token := file_or_data("tokenFile", user.token_file).decode(errors="replace").strip() or user.token:
            return Credentials(f"Bearer {token}", certificate, datetime.now(UTC) + _REREAD_TOKEN)
        raise NoCluster(f"the tokenFile {user.token_file} is empty")
    if user.token:
        return Credentials(f"Bearer {user.token.strip()}", certificate)
    if user.username or user.password:
        return Credentials(f"Basic {_in_base64(f'{user.username}:{user.password}'.encode())}", certificate)
    if user.auth_provider:
        return replace(_id_token(user.auth_provider), certificate=certificate)
    return Credentials(certificate=certificate)


def _id_token(provider: AuthProvider) -> Credentials:
    if provider.name != "oidc":
        raise NoCluster(f"the auth-provider {quoted(provider.name)} isn't supported. Use its exec plugin instead")
    token = provider.config.get("id-token") or ""
    with suppress(IndexError, KeyError, TypeError, ValueError, OverflowError):
        claims = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
        credentials = Credentials(f"Bearer {token}", expires=datetime.fromtimestamp(claims["exp"], UTC))
        if not credentials.has_expired:
            return credentials
    # A renewal can use up the refresh token, so it is left to kubectl, which saves the new one.
    raise NoCluster("the id-token of the auth-provider oidc is missing or has expired. To renew it: kubectl version")


class _PluginStatus(Model):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: AwareDatetime | None = None


class _PluginReply(Model):
    api_version: str | None = None
    status: _PluginStatus


async def _run_plugin(plugin: Plugin, cluster: Cluster) -> Credentials:
    subject = f"the kubeconfig's exec plugin {plugin.command}"
    if plugin.api_version not in _PLUGIN_VERSIONS:
        raise NoCluster(f"{subject} has apiVersion {plugin.api_version}, not {listed(_PLUGIN_VERSIONS, 'or')}")
    interactive = plugin.interactive_mode != "Never" and os.isatty(0)
    if plugin.interactive_mode == "Always" and not interactive:
        raise NoCluster(f"{subject} has interactiveMode: Always, but standard input is not a terminal")
    spec = {"interactive": interactive} | ({"cluster": _described(cluster)} if plugin.provide_cluster_info else {})
    request = json.dumps({"kind": "ExecCredential", "apiVersion": plugin.api_version, "spec": spec})
    variables = {variable.name: variable.value for variable in plugin.env}
    try:
        # It shares our standard error, where it shows its prompts.
        process = await asyncio.create_subprocess_exec(
            plugin.command,
            *plugin.args,
            env={**os.environ, **variables, "KUBERNETES_EXEC_INFO": request},
            stdin=None if interactive else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
        )
    except OSError as error:
        raise NoCluster(
            f"can't run {subject}: {error.strerror}. {' '.join(plugin.install_hint.split())}".strip()
        ) from error
    output, _ = await process.communicate()
    if process.returncode:
        raise NoCluster(f"{subject} failed with exit code {process.returncode}")
    return _read_reply(output, plugin.api_version, subject)


def _read_reply(output: bytes, api_version: str, subject: str) -> Credentials:
    try:
        reply = _PluginReply.model_validate_json(output)
    except ValidationError:
        raise NoCluster(f"{subject} didn't print an ExecCredential with a status, in JSON") from None
    if reply.api_version not in (None, api_version):
        raise NoCluster(f"{subject} answered with apiVersion {reply.api_version}, not {api_version}")
    status = reply.status
    pair = [part for part in (status.client_certificate_data, status.client_key_data) if part]
    if len(pair) == 1 or not (pair or status.token):
        raise NoCluster(f"{subject} must give a token, or both clientCertificateData and clientKeyData")
    authorization = f"Bearer {status.token}" if status.token else ""
    return Credentials(authorization, "\n".join(pair).encode(), status.expiration_timestamp)


def _described(cluster: Cluster) -> Json:
    """What provideClusterInfo tells a plugin."""
    authority = file_or_data("certificate-authority", cluster.certificate_authority, cluster.certificate_authority_data)
    settings = {
        "server": cluster.server,
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": _in_base64(authority),
        "proxy-url": cluster.proxy_url,
        "disable-compression": cluster.disable_compression,
    }
    config = next((entry.extension for entry in cluster.extensions if entry.name == _PLUGIN_EXTENSION), None)
    return {name: value for name, value in settings.items() if value} | {"config": config}


def _in_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
