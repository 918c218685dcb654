"""The Helm chart, rendered or installed into a control plane that the test has started."""

import json
import os
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import yaml

from gangline.formats.kubernetes.kinds import QUEUE
from gangline.live.discovery import Discovery
from gangline.live.errors import ApiError
from gangline.sandbox.binaries import KUBERNETES_VERSION, find_binary
from tests.support.live import QUEUES, eventually, isolated_environment

CHART = Path(__file__).parents[2] / "charts" / "gangline"


class HelmError(Exception):
    pass


def helm(*arguments, kubeconfig=os.devnull, values=None):
    """Helm reads none of the machine's settings, and leaves nothing in its home."""
    command = [find_binary("helm"), f"--kubeconfig={kubeconfig}", *map(str, arguments)]
    command += [] if values is None else ["--values=-"]
    with tempfile.TemporaryDirectory(prefix="gangline-helm-") as home:
        environment = {key: value for key, value in isolated_environment().items() if not key.startswith("HELM_")}
        environment |= {f"HELM_{kind}_HOME": home for kind in ("CACHE", "CONFIG", "DATA")} | {"KUBECACHEDIR": home}
        done = subprocess.run(
            command, input=json.dumps(values), capture_output=True, text=True, timeout=120, env=environment
        )
    if done.returncode:
        raise HelmError(done.stdout + done.stderr)
    return done.stdout


def render(name="gangline", namespace="gangline", hooks=False, **values):
    """The page's objects are left out, unless the values speak of it."""
    values = {"serve": {"enabled": False}} | values
    flags = [f"--namespace={namespace}", f"--kube-version={KUBERNETES_VERSION}", *["--no-hooks"] * (not hooks)]
    return [
        manifest for manifest in yaml.safe_load_all(helm("template", name, CHART, *flags, values=values)) if manifest
    ]


@dataclass(frozen=True)
class Release:
    name: str
    namespace: str

    @property
    def account(self):
        """The name of its service account, and of its other objects in the namespace."""
        return self.name if self.name.startswith("gangline") else f"gangline-{self.name}"

    @property
    def user(self):
        return f"system:serviceaccount:{self.namespace}:{self.account}"

    @property
    def lease(self):
        """The one value of `--lease` that its account may use."""
        return f"{self.namespace}/{self.account}"


def install_chart(cluster, name="gangline", namespace="gangline", **values):
    """Installs or upgrades, and returns once Queues are served. Admission policies take hold up to a second later.

    There are no replicas, since no kubelet here can run the image.
    """
    flags = ["--install", "--reset-values", f"--namespace={namespace}", "--create-namespace"]
    idle = {"replicas": 0, "serve": {"replicas": 0, "storage": {"existingClaim": "none"}}}
    helm("upgrade", name, CHART, *flags, kubeconfig=cluster.plane.kubeconfig, values=idle | values)
    eventually(lambda: not refusal(cluster, cluster.api.get(QUEUES)))
    eventually(lambda: cluster.call(Discovery(cluster.api).served([QUEUE])))
    return Release(name, namespace)


def uninstall_chart(cluster, release):
    """No kubelet here can run the hook's image."""
    helm(
        "uninstall", release.name, f"--namespace={release.namespace}", "--no-hooks", kubeconfig=cluster.plane.kubeconfig
    )


def account_token(cluster, release, seconds=24 * 3600, suffix=""):
    path = f"/api/v1/namespaces/{release.namespace}/serviceaccounts/{release.account}{suffix}/token"
    answer = cluster.call(cluster.api.post(path, {"spec": {"expirationSeconds": seconds}}))
    return json.loads(answer)["status"]["token"]


def refusal(cluster, request):
    """The server's message if it refuses the request, and otherwise nothing."""
    try:
        cluster.call(request)
    except ApiError as error:
        return str(error)
    return ""


def creation_refusal(cluster, manifest):
    """Of a pod, as a dry run."""
    path = f"/api/v1/namespaces/{manifest['metadata']['namespace']}/pods?dryRun=All"
    return refusal(cluster, cluster.api.post(path, manifest))
