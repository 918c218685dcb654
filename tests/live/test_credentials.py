import json
import socket
import sys

import pytest

from gangline.live import credentials
from gangline.live.api import connect
from gangline.live.credentials import CredentialSource
from gangline.live.errors import ApiError
from tests.support.builders import node, pod
from tests.support.chart import refusal
from tests.support.live import LEASES, eventually, gangline


def kubeconfig_with(plane, folder, user=None, server=None):
    config = json.loads(plane.kubeconfig.read_text())
    config["users"][0]["user"] = user or config["users"][0]["user"]
    config["clusters"][0]["cluster"] |= {"server": server} if server else {}
    (folder / "kubeconfig").write_text(json.dumps(config))
    return folder / "kubeconfig"


async def names_of_nodes(source, before=lambda: None):
    async with connect(source) as api:
        before()
        return [item["metadata"]["name"] for item in json.loads(await api.get("/api/v1/nodes"))["items"]]


def test_a_pod_uses_its_service_account(cluster, tmp_path, monkeypatch):
    cluster.create(node("n0"))
    (tmp_path / "token").write_text(cluster.plane.token)
    (tmp_path / "ca.crt").symlink_to(cluster.plane.certificate)
    monkeypatch.setattr(credentials, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(cluster.plane.port))
    assert cluster.call(names_of_nodes(CredentialSource(None, None))) == ["n0"]


def test_a_token_file_is_read_again_when_the_server_refuses_the_old_token(cluster, tmp_path):
    cluster.create(node("n0"))
    token = tmp_path / "token"
    token.write_text("expired\n")
    source = CredentialSource(kubeconfig_with(cluster.plane, tmp_path, {"tokenFile": str(token)}), None)
    assert cluster.call(names_of_nodes(source, lambda: token.write_text(cluster.plane.token + "\n"))) == ["n0"]


def test_a_token_file_that_is_read_while_empty_does_not_make_us_anonymous(cluster, tmp_path):
    token = tmp_path / "token"
    token.write_text("expired")
    source = CredentialSource(kubeconfig_with(cluster.plane, tmp_path, {"tokenFile": str(token)}), None)
    with pytest.raises(ApiError, match="Unauthorized"):  # an anonymous client would be forbidden
        cluster.call(names_of_nodes(source, lambda: token.write_text("")))


def test_an_exec_plugin_gives_the_token(cluster, tmp_path):
    version = "client.authentication.k8s.io/v1"
    status = {"token": cluster.plane.token, "expirationTimestamp": "2099-01-01T00:00:00Z"}
    credential = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": status})
    plugin = {"apiVersion": version, "command": sys.executable, "args": ["-c", f"print({credential!r})"]}
    cluster.create(node("n0"), pod("p"))
    done = gangline("plan", "-o", "json", KUBECONFIG=str(kubeconfig_with(cluster.plane, tmp_path, {"exec": plugin})))
    assert json.loads(done.stdout)["binds"] == [{"pod": "default/p", "node": "n0"}]


def test_the_documented_role_is_enough(cluster, tmp_path, run, request):
    cluster.kubectl("apply", "-f", request.config.rootpath / "examples" / "rbac.yaml")
    token = cluster.kubectl("create", "token", "gangline", "-n", "kube-system").strip()
    kubeconfig = kubeconfig_with(cluster.plane, tmp_path, {"token": token})
    account = cluster.enter(connect(CredentialSource(kubeconfig, None)))
    for path in ("/api/v1/nodes", f"{LEASES.format('kube-system')}/gangline"):  # the server reads roles from a cache
        eventually(lambda path=path: "forbidden" not in refusal(cluster, account.get(path)))
    cluster.create(node("n0"), pod("fits"), pod("big", gpu=1))
    scheduler = run(kubeconfig=kubeconfig)
    eventually(lambda: cluster.events("fits") and cluster.events("big"))
    assert "level=warning" not in scheduler.log


@pytest.mark.parametrize("command", ["plan", "run"])
def test_a_server_that_cannot_be_used_gets_one_message(cluster, tmp_path, command):
    def error_with(**changes):
        done = gangline(command, "--kubeconfig", kubeconfig_with(cluster.plane, tmp_path, **changes))
        assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1), done.stderr
        return done.stderr

    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        server = f"https://127.0.0.1:{deaf.getsockname()[1]}"
        assert error_with(server=server).startswith(f"error: cannot reach the API server at {server}: ")
    assert "Unauthorized" in error_with(user={"token": "wrong"})
    assert 'User "nobody" cannot list' in error_with(user={"token": cluster.plane.token, "as": "nobody"})
    expired = {"auth-provider": {"name": "oidc", "config": {"id-token": "expired"}}}
    assert "Unauthorized (gangline does not renew" in error_with(user=expired)
