"""Kubeconfigs, given to gangline and to the real kubectl: both must reach the same server as the same user."""

import asyncio
import base64
import json
import os
import pty
import subprocess
import sys
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import trustme
import yaml

from gangline.formats.errors import InputError
from gangline.formats.quantities import format_time
from gangline.live import clock, credentials, loop
from gangline.live.api import connect
from gangline.live.credentials import CredentialSource
from gangline.live.errors import ApiError
from gangline.live.proxies import proxy_for
from gangline.sandbox.binaries import find_binary
from tests.support.echo_servers import echo_server
from tests.support.live import GANGLINE

V1 = "client.authentication.k8s.io/v1"
ROOT = trustme.CA()
INTERMEDIATE = ROOT.create_child_ca()
ALICE = ROOT.issue_cert("alice")
CERTIFICATE, KEY = ALICE.cert_chain_pems[0].bytes(), ALICE.private_key_pem.bytes()
SERVING = ROOT.issue_cert("127.0.0.1", "api.invalid")


def encoded(data):
    return base64.b64encode(data).decode()


TRUST = {"certificate-authority-data": encoded(ROOT.cert_pem.bytes())}


@pytest.fixture
def server():
    with echo_server(SERVING, clients=ROOT) as running:
        yield running


@pytest.fixture(autouse=True)
def isolated(server, tmp_path, monkeypatch):
    """Neither program may find a cluster or a proxy of the machine's, and kubectl's fallback server is ours too."""
    monkeypatch.setenv("PATH", f"{find_binary('kubectl').parent}{os.pathsep}{os.environ['PATH']}")
    for name in list(os.environ):
        if name.startswith(("KUBE", "XDG_")) or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("KUBERNETES_MASTER", server.url)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kube" / "config"))
    monkeypatch.setattr(credentials, "SERVICE_ACCOUNT", tmp_path / "account")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "kube").mkdir()


def write(server, user=None, cluster=TRUST, file="kube/config", name="a", current=None):
    config = {
        "clusters": [{"name": name, "cluster": {"server": server.url} | cluster}],
        "users": [{"name": name, "user": {"token": name} if user is None else user}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "current-context": name if current is None else current,
    }
    Path(file).parent.mkdir(exist_ok=True)
    Path(file).write_text(yaml.safe_dump(config))


def plugin(script="", status=None, **fields):
    """Writes kube/plugin, which notes what it is told, runs the script, and prints `status`."""
    Path("kube/plugin").write_text(
        f"#!{sys.executable} -IS\n"
        "import json, os, sys\n"
        "info = json.loads(os.environ['KUBERNETES_EXEC_INFO'])\n"
        f"print(json.dumps(info), file=open({str(Path('runs').absolute())!r}, 'a'), flush=True)\n"
        f"status = {status or {'token': 'issued'}!r}\n{script}\n"
        "print(json.dumps({'apiVersion': info['apiVersion'], 'kind': 'ExecCredential', 'status': status}))\n"
    )
    Path("kube/plugin").chmod(0o755)
    return {"exec": {"apiVersion": V1, "command": "./plugin", "interactiveMode": "Never"} | fields}


def runs():
    return [json.loads(line) for line in Path("runs").read_text().splitlines()]


async def ask(source):
    async with connect(source) as api:
        return json.loads(await api.get("/who"))


def ours(given=None, context=None):
    return loop.run(ask(CredentialSource(given and Path(given), context)))


def kubectl(*flags, stdin=subprocess.DEVNULL):
    command = ["kubectl", "get", "--raw=/who", *flags]
    return subprocess.run(command, stdin=stdin, capture_output=True, text=True, timeout=60)


def agreed(given=None, context=None):
    """What the server saw, which must be the same for both."""
    done = kubectl(*[f"--kubeconfig={given}"] * bool(given), *[f"--context={context}"] * bool(context))
    assert done.returncode == 0, done.stderr
    seen = ours(given, context)
    assert seen == json.loads(done.stdout)
    return seen


def refusal():
    """Our words for what kubectl refuses too."""
    assert kubectl().returncode
    with pytest.raises((InputError, ApiError)) as error:
        ours()
    return str(error.value)


def test_of_several_files_the_first_to_give_a_value_wins(server, monkeypatch):
    with echo_server(SERVING) as prod:
        write(server, file="dev", name="dev")
        write(prod, file="prod", name="prod")
        write(prod, file="unset", name="unset", current="")
        write(prod, {"token": "other", "as": "root"}, file="same-names", name="dev")
        Path("empty").touch()
        Path("choice").write_text("current-context: prod\nusers: null\n")
        for files, context, port, token in [
            ("dev:prod", None, server.server_port, "dev"),
            ("absent::empty:unset:prod:dev:prod", None, prod.server_port, "prod"),
            ("dev:unset:empty:same-names", None, server.server_port, "dev"),
            ("choice:dev:prod", None, prod.server_port, "prod"),
            ("dev:prod", "prod", prod.server_port, "prod"),
        ]:
            monkeypatch.setenv("KUBECONFIG", files)
            assert agreed(context=context) == {"port": port, "path": "/who", "authorization": [f"Bearer {token}"]}
        assert agreed("prod")["port"] == prod.server_port


def test_the_home_file_is_read_only_without_the_variable(server, monkeypatch):
    write(server, file=".kube/config", name="home")
    with pytest.raises(InputError, match=r"no cluster to read .*No such file"):
        ours()
    monkeypatch.setenv("KUBECONFIG", "")
    assert agreed()["authorization"] == ["Bearer home"]


@pytest.mark.parametrize("text", ["users: [{token: secret", "kind: Pod\napiVersion: v1", "users: [name: a, name: a]"])
def test_a_broken_file_is_not_passed_over_for_the_next(server, monkeypatch, text):
    write(server)
    Path("broken").write_text(text)
    monkeypatch.setenv("KUBECONFIG", "broken:kube/config")
    assert (words := refusal()).startswith("kubeconfig broken cannot be used: ")
    assert "secret" not in words


def test_paths_are_relative_to_the_file_that_gives_them(server, monkeypatch):
    for name, data in (("ca", ROOT.cert_pem.bytes()), ("crt", CERTIFICATE), ("key", KEY), ("token", b"filed\n")):
        Path("kube", name).write_bytes(data)
    user = {"client-certificate": "crt", "client-key": "../kube/key", "tokenFile": "token"}
    write(server, user, {"certificate-authority": "ca"}, current="")
    Path("first").write_text("current-context: a")
    monkeypatch.setenv("KUBECONFIG", "first:kube/config")
    assert agreed().items() >= {"authorization": ["Bearer filed"], "certificate": "alice"}.items()


@pytest.mark.parametrize(
    ("user", "expected"),
    [
        ({"token": "stale", "tokenFile": "token"}, {"authorization": ["Bearer filed"]}),
        ({"token": "inline", "tokenFile": "absent"}, {"authorization": ["Bearer inline"]}),
        ({"username": "u", "password": "p"}, {"authorization": ["Basic dTpw"]}),
        ({"client-certificate-data": encoded(CERTIFICATE), "client-key-data": encoded(KEY)}, {"certificate": "alice"}),
        (
            {"token": "t", "exec": {"apiVersion": V1, "command": "./absent", "interactiveMode": "Never"}},
            {"authorization": ["Bearer t"]},
        ),
        (
            {"token": "t", "as": "zoë", "as-uid": "7", "as-groups": ["a", "b"], "as-user-extra": {"x.io/y": ["z"]}},
            {
                "authorization": ["Bearer t"],
                "impersonate-user": ["zoë".encode().decode("latin-1")],
                "impersonate-uid": ["7"],
                "impersonate-group": ["a", "b"],
                "impersonate-extra-x.io%2fy": ["z"],
            },
        ),
    ],
)
def test_a_user_is_presented_as_by_kubectl(server, user, expected):
    Path("kube/token").write_text("filed\n")
    write(server, user)
    assert agreed() == {"port": server.server_port, "path": "/who"} | expected


@pytest.mark.parametrize(
    ("user", "cluster", "words"),
    [
        ({"tokenFile": "absent"}, TRUST, "kube/absent: No such file"),
        ({"tokenFile": os.devnull}, TRUST, "is empty"),
        ({"token": "a\nb"}, TRUST, "line break"),
        ({"token": "t", "username": "u"}, TRUST, "both a token and a username"),
        ({"token": "t", "as-groups": ["g"]}, TRUST, "no `as`"),
        ({"client-certificate-data": encoded(CERTIFICATE)}, TRUST, "no client-key"),
        ({"client-certificate-data": encoded(CERTIFICATE), "client-key-data": "eA=="}, TRUST, "not a matching pair"),
        ({"auth-provider": {"name": "azure"}}, TRUST, "azure is not supported; use an exec plugin"),
        (None, {}, "certificate verify failed"),
        (None, TRUST | {"tls-server-name": "other.invalid"}, "not valid for 'other.invalid'"),
        (None, TRUST | {"insecure-skip-tls-verify": True}, "both a certificate-authority and insecure"),
        (None, TRUST | {"certificate-authority": "config"}, "both certificate-authority and"),
        (None, {"certificate-authority": "config"}, "holds no PEM certificate"),
        (None, {"certificate-authority-data": "%"}, "not base64"),
        (None, TRUST | {"proxy-url": "ftp://127.0.0.1"}, "proxy-url is not an address"),
    ],
)
def test_what_kubectl_refuses_is_refused_in_words(server, user, cluster, words):
    write(server, user, cluster)
    assert words in refusal()
    assert "/who" not in server.requests


@pytest.mark.parametrize(
    ("certificate", "cluster"),
    [
        (INTERMEDIATE.issue_cert("127.0.0.1"), {"certificate-authority-data": encoded(INTERMEDIATE.cert_pem.bytes())}),
        (INTERMEDIATE.issue_cert("127.0.0.1"), TRUST),
        (ROOT.issue_cert("api.invalid"), TRUST | {"tls-server-name": "api.invalid"}),
        (trustme.CA().issue_cert("api.invalid"), {"insecure-skip-tls-verify": True}),
    ],
)
def test_a_server_that_kubectl_trusts_is_trusted(certificate, cluster):
    with echo_server(certificate) as other:
        write(other, cluster=cluster)
        assert agreed()["port"] == other.server_port


def test_a_path_in_the_servers_address_is_kept(server):
    write(server, cluster=TRUST | {"server": f"{server.url}/k8s/clusters/c-1/"})
    assert ours()["path"] == "/k8s/clusters/c-1/who"


def test_an_id_token_is_used_as_it_stands_and_the_refresh_token_goes_nowhere(server):
    def log_in(expiry):
        claims = json.dumps({"exp": expiry, "name": "ÿÿÿ???"}, ensure_ascii=False).encode()
        token = f"e30.{base64.urlsafe_b64encode(claims).decode().rstrip('=')}.c2ln"
        config = {"idp-issuer-url": provider.url, "client-id": "c", "id-token": token, "refresh-token": "once"}
        write(server, {"auth-provider": {"name": "oidc", "config": config}})
        return f"Bearer {token}"

    with echo_server() as provider:
        header = log_in(2**33)
        assert agreed()["authorization"] == [header]
        server.refused.add(log_in(1))
        before = Path("kube/config").read_bytes()
        with pytest.raises(ApiError, match="run any kubectl command"):
            ours()
        assert (provider.requests, Path("kube/config").read_bytes()) == ([], before)


@pytest.mark.parametrize("way", ["proxy-url", "HTTPS_PROXY", "https_proxy", "proxy-url with TLS"])
def test_a_proxy_is_used(server, monkeypatch, way):
    with echo_server(SERVING if "TLS" in way else None, leads_to=server.server_port) as proxy:
        url, target = proxy.url.replace("//", "//u:p@"), f"api.invalid:{server.server_port}"
        in_file = {"proxy-url": url} if way.startswith("proxy-url") else {}
        if not in_file:
            monkeypatch.setenv(way, url)
        write(server, cluster=TRUST | {"server": f"https://{target}"} | in_file)
        assert agreed()["authorization"] == ["Bearer a"]
        assert set(proxy.requests) == {(target, "Basic dTpw")}


def test_a_proxy_that_cannot_be_used_is_named_without_its_password(server):
    with echo_server() as proxy:
        write(server, cluster=TRUST | {"proxy-url": proxy.url.replace("//", "//u:secret@")})
        assert refusal() == "the proxy answered 407 Proxy Authentication Required"
        write(server, cluster=TRUST | {"proxy-url": proxy.url.replace("http", "socks5")})
        with pytest.raises(InputError, match="SOCKS proxy, which gangline does not support"):
            ours()


@pytest.mark.parametrize(
    ("host", "exempt", "not_exempt"),
    [
        ("10.96.0.1", ["*", "a, 10.96.0.0/12", "10.96.0.1", "10.96.0.1:443"], ["", "10.0.0.0/16", "10.96.0.1:80", "1"]),
        ("[fd00::1]:6443", ["fd00::/8", "fd00::1", "[fd00::1]:6443"], ["10.0.0.0/8", "[fd00::1]:443"]),
        ("api.corp.test", ["*", "CORP.test", ".corp.test", "*.corp.test", "corp.test:443"], ["", "orp.test", "api"]),
        ("corp.test", ["corp.test"], [".corp.test", "*.corp.test"]),
        ("127.0.0.1", [""], []),
        ("localhost", [""], []),
    ],
)
def test_no_proxy(monkeypatch, host, exempt, not_exempt):
    monkeypatch.setenv("HTTPS_PROXY", "proxy.test:3128")
    for value in exempt + not_exempt:
        monkeypatch.setenv("NO_PROXY", value)
        assert proxy_for(urlsplit(f"https://{host}"), "") == (None if value in exempt else "http://proxy.test:3128")


def test_no_token_crosses_a_network_in_the_clear(server):
    with echo_server() as proxy:
        write(server, cluster={"server": "http://api.invalid", "proxy-url": proxy.url})
        assert agreed() == {"port": proxy.server_port, "path": "http://api.invalid/who"}


@pytest.mark.parametrize("version", [V1, f"{V1}beta1"])
def test_a_plugin_is_told_what_kubectl_tells_it(server, version):
    extension = {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "x", "port": 1, "on": True}}
    script = "status['token'] = sys.argv[1] + os.environ['MORE']"
    fields = {"args": ["a-"], "env": [{"name": "MORE", "value": "b"}], "provideClusterInfo": True}
    cluster = TRUST | {"tls-server-name": "api.invalid", "extensions": [extension]}
    write(server, plugin(script, apiVersion=version, **fields), cluster)
    assert agreed()["authorization"] == ["Bearer a-b"]
    assert runs()[-1] == runs()[0]
    assert runs()[-1]["spec"]["cluster"]["config"] == extension["extension"]


@pytest.mark.parametrize(
    ("script", "fields", "words"),
    [
        ("", {"command": "no-such-login", "installHint": "Get it\nhere"}, "login: it is not installed. Get it here"),
        ("", {"command": "./config"}, "cannot be run: Permission denied"),
        ("", {"interactiveMode": "Always"}, "standard input is not a terminal"),
        ("", {"apiVersion": f"{V1}alpha1"}, "apiVersion is"),
        ("sys.exit(3)", {}, "failed with exit code 3"),
        ("print('Welcome')", {}, "printed no ExecCredential"),
        ("info['apiVersion'] += 'beta1'", {}, "answered with apiVersion"),
        ("status = {}", {}, "neither a token nor a certificate"),
        ("status = {'clientKeyData': 'k'}", {}, "not both"),
    ],
)
def test_a_plugin_that_fails_is_named(server, monkeypatch, script, fields, words):
    monkeypatch.setattr(os, "isatty", lambda _: False)
    write(server, plugin(script, **fields))
    assert words in refusal()


@pytest.mark.parametrize(("mode", "token"), [("IfAvailable", "typed"), ("Always", "typed"), ("Never", "unasked")])
def test_a_plugin_can_prompt_at_a_terminal(server, mode, token):
    script = "print('Code?', file=sys.stderr, flush=True); status['token'] = sys.stdin.readline().strip() or 'unasked'"
    write(server, plugin(script, interactiveMode=mode))
    server.refused.add(f"Bearer {token}")
    keyboard, terminal = pty.openpty()
    with open(keyboard, "wb", 0) as keys, open(terminal, "rb") as stdin:  # noqa: PTH123
        with subprocess.Popen([*GANGLINE, "plan"], stdin=stdin, stderr=subprocess.PIPE, text=True) as process:
            assert process.stderr.readline() == "Code?\n"  # before anything is typed
            keys.write(b"typed\n" * 20)
            assert "401 Unauthorized" in process.stderr.read()
        told = runs()[0]
        assert "logged in" in kubectl(stdin=stdin).stderr
    assert told == runs()[-1] == {"kind": "ExecCredential", "apiVersion": V1, "spec": {"interactive": mode != "Never"}}


@pytest.mark.parametrize(("lifetime", "kept"), [(3600, 3500), (None, 10**6), (-360, 1)])
def test_a_plugins_certificate_is_kept_until_it_expires_and_never_on_disk(server, monkeypatch, lifetime, kept):
    status = {"clientCertificateData": CERTIFICATE.decode(), "clientKeyData": KEY.decode() + f"\n{lifetime}"}
    status |= {"expirationTimestamp": format_time(clock.local() + lifetime)} if lifetime else {}
    write(server, plugin(status=status))
    assert json.loads(kubectl().stdout)["certificate"] == "alice"
    Path("runs").unlink()
    monkeypatch.setattr(tempfile, "tempdir", "absent")  # so no temporary file can be made
    source = CredentialSource(None, None)
    for seconds, count in ((0, 1), (kept, 1), (kept + 101, 2 if lifetime else 1)):
        monkeypatch.setattr(clock, "monotonic", lambda seconds=seconds: seconds)
        assert (loop.run(ask(source))["certificate"], len(runs())) == ("alice", count)


def test_the_scheduler_and_the_lease_share_one_login_and_one_renewal(server):
    write(server, plugin("status['token'] = str(len(open('runs').readlines()))"))
    server.refused.add("Bearer 1")
    source = CredentialSource(None, None)

    async def both():
        return await asyncio.gather(ask(source), asyncio.to_thread(asyncio.run, ask(source)))

    assert [seen["authorization"] for seen in loop.run(both())] == [["Bearer 2"]] * 2
    assert len(runs()) == 2


def test_a_plugin_that_hangs_is_ended_with_us(server):
    write(server, plugin("os.symlink(str(os.getpid()), 'pid'); import time; time.sleep(600)"))

    async def give_up():
        task = asyncio.create_task(ask(CredentialSource(None, None)))
        while not (Path("pid").is_symlink() or task.done()):
            await asyncio.sleep(0.01)
        task.cancel()
        await asyncio.wait([task])

    loop.run(give_up())
    with pytest.raises(ProcessLookupError):
        os.kill(int(str(Path("pid").readlink())), 0)


def test_a_kubeconfig_in_a_pipe_serves_every_load(server):
    write(server)
    with subprocess.Popen(["cat", "kube/config"], stdout=subprocess.PIPE) as cat:
        source = CredentialSource(Path(f"/dev/fd/{cat.stdout.fileno()}"), None)
        assert [loop.run(ask(source))["authorization"] for _ in range(2)] == [["Bearer a"]] * 2


def test_the_first_choice_of_context_or_pods_account_holds(server, monkeypatch):
    Path("account").mkdir()
    Path("account/token").write_text("pod")
    ROOT.cert_pem.write_to_path("account/ca.crt")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(server.server_port))
    monkeypatch.setenv("KUBECONFIG", "first:kube/config")
    in_pod, by_file = CredentialSource(None, None), CredentialSource(None, None)
    assert loop.run(ask(in_pod))["authorization"] == ["Bearer pod"]
    write(server)
    assert loop.run(ask(by_file))["authorization"] == ["Bearer a"]
    write(server, file="first", name="b")
    assert [loop.run(ask(each))["authorization"] for each in (in_pod, by_file)] == [["Bearer pod"], ["Bearer a"]]
    for file in ("first", "kube/config"):
        Path(file).write_text("")
    with pytest.raises(InputError, match="it has no context named a"):
        loop.run(ask(by_file))
