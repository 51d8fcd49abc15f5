"""Onset reaches the same server as kubectl, by the same route and as the same user, or it names the obstacle."""

import asyncio
import base64
import json
import os
import pty
import subprocess
import sys

import pytest
from yarl import URL

from onset.kube import login as login_module
from onset.kube.login import NoCluster, log_in
from onset.kube.proxies import proxy_for
from onset.kube.transport import ApiError, HttpTransport, Request
from tests.kube.front_door import Door, Proxy

V1 = "client.authentication.k8s.io/v1"
ANN = {"client-certificate": "ann/public.crt", "client-key": "ann/private.key"}
PLUGIN = """#!/bin/sh
cd "$(dirname "$0")"
printf '%s\\n' "$KUBERNETES_EXEC_INFO" >request.json
echo "$GREETING $*" >>calls
cat reply.json
"""


class Home:
    """A folder with a kubeconfig, which is not the working directory."""

    def __init__(self, folder, door, proxy):
        self.folder, self.door, self.proxy = folder, door, proxy
        (folder / "token").write_text("from-file\n")
        (folder / "plugin").write_text(PLUGIN)
        (folder / "plugin").chmod(0o755)
        self.plugin_gives(token="from-plugin")

    def plugin_gives(self, certificate=None, **status):
        if certificate:
            status["clientCertificateData"] = (self.folder / certificate / "public.crt").read_text()
            status["clientKeyData"] = (self.folder / certificate / "private.key").read_text()
        reply = {"kind": "ExecCredential", "apiVersion": V1, "status": status}
        (self.folder / "reply.json").write_text(json.dumps(reply))

    def encoded(self, file):
        return base64.b64encode((self.folder / file).read_bytes()).decode()

    def write(self, user=None, cluster=None, file="config", **top):
        cluster = {"server": self.door.url, "certificate-authority": "server/ca.crt", **(cluster or {})}
        config = {
            "current-context": "here",
            "contexts": [{"name": "here", "context": {"cluster": "here", "user": "me"}}],
            "clusters": [{"name": "here", "cluster": cluster}],
            "users": [{"name": "me", "user": {"token": "secret"} if user is None else user}],
        }
        text = json.dumps(config | top).replace("PORT", str(self.door.server_port))
        (self.folder / file).write_text(text.replace("PROXY", self.proxy.address))

    def seen(self):
        """The last call, with the route that it took."""
        call = self.door.calls.pop() | ({"proxy": self.proxy.calls[-1]} if self.proxy.calls else {})
        self.proxy.calls.clear()
        return call

    async def onset(self, **options):
        await ask(await log_in(**options))
        return self.seen()

    async def both(self):
        assert (result := await kubectl()).returncode == 0, result.stderr
        theirs = self.seen()
        assert await self.onset() == theirs
        return theirs


async def ask(login):
    async with login.session() as session:
        await HttpTransport(session, login.server).send(Request("GET", "/who"))


async def kubectl(*words):
    command = ["kubectl", *(words or ("get", "--raw", "/who"))]
    return await asyncio.to_thread(subprocess.run, command, stdin=subprocess.DEVNULL, capture_output=True, text=True)


def plugin(**settings):
    return {"exec": {"command": "./plugin", "apiVersion": V1, "interactiveMode": "Never", **settings}}


def id_token(expires):
    return f"e30.{base64.urlsafe_b64encode(json.dumps({'exp': expires}).encode()).decode().rstrip('=')}.c2ln"


def oidc(expires):
    config = {"idp-issuer-url": "https://127.0.0.1:1", "client-id": "k", "id-token": id_token(expires)}
    return {"auth-provider": {"name": "oidc", "config": config}}


@pytest.fixture
def home(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.upper().endswith("_PROXY") or name.startswith("KUBERNETES_") or name == "POD_NAMESPACE":
            monkeypatch.delenv(name)
    (folder := tmp_path / "kube").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("KUBECONFIG", str(folder / "config"))
    monkeypatch.chdir(tmp_path)
    with Door(folder) as door, Proxy(door) as proxy:
        yield Home(folder, door, proxy)


@pytest.mark.servers
@pytest.mark.parametrize(
    ("user", "expected"),
    [
        ({"token": "secret", "as": "", "exec": None, "unheard-of": 1}, {"authorization": "Bearer secret"}),
        ({"tokenFile": "token"}, {"authorization": "Bearer from-file"}),
        ({"token": "secret", "tokenFile": "token"}, {"authorization": "Bearer from-file"}),
        ({"token": "secret", "tokenFile": "absent"}, {"authorization": "Bearer secret"}),
        ({"username": "ann", "password": "pä:ss"}, {"authorization": "Basic YW5uOnDDpDpzcw=="}),
        (ANN, {"certificate": "ann"}),
        (ANN | {"token": "secret"}, {"certificate": "ann", "authorization": "Bearer secret"}),
        (plugin(), {"authorization": "Bearer from-plugin"}),
        (plugin() | {"token": "secret"}, {"authorization": "Bearer secret"}),
        (plugin() | ANN, {"certificate": "ann"}),
        (oidc(4_000_000_000), {"authorization": f"Bearer {id_token(4_000_000_000)}"}),
        (oidc(4_000_000_000) | {"token": "secret"}, {"authorization": "Bearer secret"}),
        (
            ANN | {"as": "eve", "as-uid": "7", "as-groups": ["a", "b"], "as-user-extra": {"x.io/Scope": ["1", "2"]}},
            {
                "certificate": "ann",
                "impersonate-user": "eve",
                "impersonate-uid": "7",
                "impersonate-group": "a, b",
                "impersonate-extra-x.io%2fscope": "1, 2",
            },
        ),
    ],
)
async def test_the_user_is_the_one_that_kubectl_acts_as(home, user, expected):
    home.write(user)
    assert await home.both() == {"path": "/who"} | expected


@pytest.mark.servers
async def test_certificates_can_be_inline_or_come_from_a_plugin(home):
    inline = {f"{setting}-data": home.encoded(file) for setting, file in ANN.items()}
    home.write(inline, {"certificate-authority": "", "certificate-authority-data": home.encoded("server/ca.crt")})
    assert (await home.both())["certificate"] == "ann"
    home.write(plugin())
    home.plugin_gives(certificate="bob")
    assert await home.both() == {"path": "/who", "certificate": "bob"}


ELSEWHERE = {"server": "https://api.cluster.test:6443", "tls-server-name": "127.0.0.1"}
# This address reaches the Door too, but Go doesn't count it as loopback.
NEARBY = {"server": "https://0.0.0.0:PORT", "tls-server-name": "127.0.0.1"}


@pytest.mark.servers
@pytest.mark.parametrize(
    ("cluster", "variables", "is_proxied"),
    [
        ({"server": "https://127.0.0.1:PORT/"}, {}, False),
        ({"server": "https://localhost:PORT", "tls-server-name": "127.0.0.1"}, {"HTTPS_PROXY": "PROXY"}, False),
        ({"certificate-authority": None, "insecure-skip-tls-verify": True}, {}, False),
        ({"certificate-authority": "server/public.crt"}, {}, False),
        ({"disable-compression": True}, {}, False),
        ({"proxy-url": "http://PROXY"}, {"NO_PROXY": "*"}, True),
        (ELSEWHERE | {"proxy-url": "http://ann:p%40ss@PROXY"}, {"HTTPS_PROXY": "127.0.0.1:1"}, True),
        (ELSEWHERE, {"HTTPS_PROXY": "http://PROXY", "https_proxy": "127.0.0.1:1"}, True),
        (ELSEWHERE, {"https_proxy": "PROXY", "NO_PROXY": ".api.cluster.test,luster.test,cluster.test:443"}, True),
        ({}, {"HTTPS_PROXY": "http://PROXY"}, False),
        (NEARBY, {"HTTPS_PROXY": "http://PROXY", "NO_PROXY": "10.0.0.0/8,0.0.0.0:1,.0"}, True),
        (NEARBY, {"HTTPS_PROXY": "http://PROXY", "no_proxy": "example.com, 0.0.0.0/8"}, False),
        (NEARBY, {"HTTPS_PROXY": "socks5://PROXY", "NO_PROXY": "*"}, False),
        (NEARBY, {"HTTP_PROXY": "http://PROXY", "ALL_PROXY": "http://PROXY"}, False),
    ],
)
async def test_the_route_is_the_one_that_kubectl_takes(home, monkeypatch, cluster, variables, is_proxied):
    home.write(cluster=cluster)
    for name, value in variables.items():
        monkeypatch.setenv(name, value.replace("PROXY", home.proxy.address))
    assert ("proxy" in await home.both()) == is_proxied


@pytest.mark.parametrize(
    ("server", "no_proxy", "is_direct"),
    [
        ("api.example.com", "EXAMPLE.com", True),
        ("example.com", "example.com:443", True),
        ("example.com", ".example.com", False),
        ("api.example.com", "*.example.com", True),
        ("myexample.com", "example.com,,", False),
        ("[fd00::1]:6443", "fd00::/8", True),
        ("[fd00::1]:6443", "[fd00::1]:6443", True),
        ("[fd00::1]:6443", "10.0.0.0/8", False),
        ("[::1]", "", True),
    ],
)
def test_no_proxy_takes_domains_and_ranges(server, no_proxy, is_direct):
    proxy = proxy_for(URL(f"https://{server}"), "", {"HTTPS_PROXY": "proxy:3128", "NO_PROXY": no_proxy})
    assert (proxy is None) == is_direct


@pytest.mark.servers
@pytest.mark.parametrize("scheme", ["http://", ""])
async def test_no_credentials_are_sent_in_the_clear(home, scheme):
    with Door() as home.door:
        home.write({"token": "secret", "as": "eve"}, {"server": f"{scheme}127.0.0.1:PORT"})
        assert await home.both() == {"path": "/who", "impersonate-user": "eve"}


async def test_a_server_may_have_a_path(home):
    home.write(cluster={"server": "https://127.0.0.1:PORT/k8s/clusters/c-1/"})
    assert (await home.onset())["path"] == "/k8s/clusters/c-1/who"


@pytest.mark.servers
async def test_the_first_file_wins_and_paths_are_relative_to_their_own_file(home, monkeypatch):
    context = {"name": "2027-01-01", "context": {"cluster": "here", "user": "me", "namespace": "data"}}
    home.write({"token": "second", "as": "eve"}, contexts=[context])
    first = "current-context: 2027-01-01\nusers:\n- {name: me, user: {tokenFile: ../token}}\n"
    (home.folder / "ann/first").write_text(first)
    (home.folder / "empty").touch()
    monkeypatch.setenv("KUBECONFIG", "absent::kube/empty:kube/ann/first:kube/config")
    assert await home.both() == {"path": "/who", "authorization": "Bearer from-file"}
    assert (await log_in()).namespace == "data"
    assert (await home.onset(context="2027-01-01", kubeconfig="kube/config"))["authorization"] == "Bearer second"


@pytest.mark.servers
@pytest.mark.parametrize("provide", [True, False])
async def test_a_plugin_is_told_what_kubectl_tells_it(home, provide):
    extensions = [{"name": "client.authentication.k8s.io/exec", "extension": {"audience": "x"}}]
    settings = plugin(provideClusterInfo=provide, args=["a b", None], env=[{"name": "GREETING", "value": "hello"}])
    home.write(settings, ELSEWHERE | {"proxy-url": "http://PROXY", "extensions": extensions})
    await kubectl()
    theirs = json.loads((home.folder / "request.json").read_text())
    await home.onset()
    assert json.loads((home.folder / "request.json").read_text()) == theirs
    assert ("cluster" in theirs["spec"]) == provide
    assert (home.folder / "calls").read_text() == "hello a b \n" * 2


def test_a_plugin_can_prompt_in_a_terminal(home):
    prompt = '#!/bin/sh\necho "Code?" >&2\nread code\necho "{\\"status\\": {\\"token\\": \\"$code\\"}}"\n'
    (home.folder / "plugin").write_text(prompt)
    home.write(plugin(interactiveMode="Always"))
    home.door.reply = b'{"metadata": {}, "items": []}'
    keyboard, terminal = pty.openpty()
    command = [sys.executable, "-c", "from onset.cli.main import main; main()", "next"]
    with subprocess.Popen(command, stdin=terminal, stderr=subprocess.PIPE) as process:
        assert process.stderr.readline() == b"Code?\n"
        os.write(keyboard, b"123456\n")
        process.communicate()
    os.close(keyboard)
    os.close(terminal)
    assert home.seen()["authorization"] == "Bearer 123456"


async def test_a_plugin_runs_again_only_when_its_credentials_expire_or_are_refused(home):
    home.write(plugin())
    home.plugin_gives(certificate="ann", expirationTimestamp="2020-01-01T00:00:00Z")
    login = await log_in()
    async with login.session() as session:

        async def post():
            await HttpTransport(session, login.server).send(Request("POST", "/who", body={"n": 1}))
            return home.seen()

        assert (await post())["certificate"] == "ann"
        home.plugin_gives(certificate="bob")
        assert [call["certificate"] for call in await asyncio.gather(post(), post(), post())] == ["bob"] * 3
        assert len((home.folder / "calls").read_text().splitlines()) == 3
        home.plugin_gives(token="new")
        assert (await post())["certificate"] == "bob"
        home.door.revoked.add("bob")
        assert await post() == {"path": "/who", "authorization": "Bearer new", "body": '{"n":1}'}
        home.door.revoked.add("Bearer new")
        with pytest.raises(ApiError) as refusal:
            await post()
        assert refusal.value.status == 401


@pytest.mark.servers
@pytest.mark.parametrize(
    ("user", "cluster", "setting"),
    [
        ({}, {}, "no token"),
        ({"token": "secret", "as-groups": ["a"]}, {}, "as-groups"),
        ({"token": "secret", "username": "ann"}, {}, "username"),
        ({"token": ["secret"]}, {}, "user 'me': token"),
        ({"tokenFile": "absent"}, {}, "tokenFile"),
        ({"client-certificate": "ann/public.crt"}, {}, "no client-key"),
        (ANN | {"client-key": "bob/private.key"}, {}, "client-key are not"),
        (ANN | {"client-key-data": "c2VjcmV0"}, {}, "client-key-data"),
        ({"auth-provider": {"name": "gcp"}}, {}, "auth-provider 'gcp'"),
        (oidc(1), {}, "id-token"),
        (oidc(4_000_000_000) | plugin(), {}, "exec and auth-provider"),
        (plugin(command="onset-absent", installHint="Ask\nAnn"), {}, "onset-absent.*Ask Ann"),
        (plugin(command="false"), {}, "exit code 1"),
        (plugin(command="echo", args=["secret"]), {}, "ExecCredential"),
        (plugin(command="echo", args=['{"status": {}}']), {}, "must give a token"),
        (plugin(apiVersion=f"{V1}beta1"), {}, "answered with apiVersion"),
        (plugin(apiVersion=f"{V1}alpha1"), {}, "has apiVersion"),
        (plugin(interactiveMode="Always"), {}, "interactiveMode: Always"),
        (plugin(interactiveMode="Maybe"), {}, "exec.interactiveMode"),
        (None, {"insecure-skip-tls-verify": True}, "insecure-skip-tls-verify"),
        (None, {"certificate-authority": "token"}, "certificate-authority holds no"),
        (None, {"certificate-authority-data": "eA=="}, "certificate-authority-data"),
        (None, {"proxy-url": "ftp://ann:secret@PROXY"}, "proxy-url"),
    ],
)
async def test_what_kubectl_refuses_is_refused_by_name(home, user, cluster, setting):
    home.write(user, cluster)
    assert (await kubectl()).returncode != 0
    with pytest.raises(NoCluster, match=setting) as refusal:
        await log_in()
    assert "secret" not in str(refusal.value)
    assert not home.door.calls


async def test_what_only_kubectl_can_do_is_refused_by_name(home, monkeypatch):
    home.write(cluster={"proxy-url": "socks5://PROXY"})
    with pytest.raises(NoCluster, match="proxy-url names a SOCKS proxy"):
        await log_in()
    home.write(cluster=ELSEWHERE)
    monkeypatch.setenv("https_proxy", "socks5h://127.0.0.1:1")
    with pytest.raises(NoCluster, match="https_proxy names a SOCKS proxy"):
        await log_in()


@pytest.mark.parametrize(
    ("top", "options", "cause"),
    [
        ({}, {"context": "hear"}, "no context 'hear'; did you mean 'here'"),
        ({}, {"kubeconfig": "absent"}, "can't read the kubeconfig absent"),
        ({"current-context": ""}, {}, "no current-context"),
        ({"users": None}, {}, "no user 'me'"),
        ({"clusters": [{"name": "here"}] * 2}, {}, "cluster 'here' twice"),
        ({"clusters": [{"name": "here"}]}, {}, "server must be"),
    ],
)
async def test_a_context_that_leads_nowhere_is_explained(home, top, options, cause):
    home.write(**top)
    with pytest.raises(NoCluster, match=cause):
        await log_in(**options)


async def test_a_wrong_server_or_proxy_is_explained_without_the_password(home):
    home.write(cluster={"certificate-authority": "ann/ca.crt"})
    with pytest.raises(ApiError, match="certificate verify failed"):
        await home.onset()
    home.write(cluster={"proxy-url": "http://ann:secret@PROXY"})
    home.door.reply = b"<html>Sign in</html>"
    with pytest.raises(ApiError, match="is not JSON"):
        await home.onset()
    home.proxy.refuses = True
    with pytest.raises(ApiError, match=r"the proxy answered 407 [\w ]+$"):
        await home.onset()


async def test_a_pod_uses_its_service_account_and_only_the_command_line_uses_its_proxy(home, monkeypatch):
    account = home.folder / "server"
    (account / "token").write_text("first")
    (account / "namespace").write_text("data\n")
    monkeypatch.setattr(login_module, "_SERVICE_ACCOUNT", account)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(home.door.server_port))
    login = await log_in()
    (account / "token").write_text("second")
    home.door.revoked.add("Bearer first")
    await ask(login)
    assert (login.namespace, home.seen()["authorization"]) == ("data", "Bearer second")

    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "0.0.0.0")
    monkeypatch.setenv("HTTPS_PROXY", home.proxy.address)
    for proxy_in_pod in (False, True):
        with pytest.raises(ApiError, match="certificate verify failed"):  # It is not for this address.
            await home.onset(proxy_in_pod=proxy_in_pod)
        assert bool(home.proxy.calls) == proxy_in_pod
