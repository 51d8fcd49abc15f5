import json

import pytest
from typer.testing import CliRunner

from onset.cli.main import app
from tests.cli.fake_api import FakeApi


@pytest.fixture(autouse=True)
def _no_cluster(monkeypatch, tmp_path):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def onset():
    def invoke(*words, stdin=None):
        result = CliRunner().invoke(app, words, input=stdin, catch_exceptions=False, prog_name="onset")
        assert "This is unexpected" not in result.stderr
        return result

    return invoke


@pytest.fixture
def api(tmp_path):
    """The cluster in KUBECONFIG, whose context has the namespace `data`."""
    with FakeApi() as server:
        config = {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": "data"}}],
            "clusters": [{"name": "test", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}],
            "users": [{"name": "test", "user": {"token": "test"}}],
        }
        (tmp_path / "kubeconfig").write_text(json.dumps(config))
        server.add("namespaces", "data", {})
        yield server
        server.shutdown()
