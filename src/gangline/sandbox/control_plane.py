"""etcd, kube-apiserver and kube-controller-manager on loopback, with their data in a temporary folder."""

import http.client
import json
import secrets
import ssl
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from gangline.formats.errors import InputError
from gangline.sandbox.binaries import find_binary
from gangline.sandbox.processes import Child, free_ports

_START_SECONDS = 120
_CONTROLLERS = (
    "job,deployment,replicaset,statefulset,garbagecollector,disruption,namespace,"
    "persistentvolume-binder,pvc-protection,pv-protection,resourceclaim-controller"
)
# These are on by default from Kubernetes 1.36.
DEVICE_FEATURES = ",".join(
    f"DRA{name}=true"
    for name in (
        "PartitionableDevices",
        "ConsumableCapacity",
        "DeviceBindingConditions",
        "DeviceTaints",
        "ExtendedResource",
    )
)


class ControlPlane:
    """The processes of one control plane, and the administrator's kubeconfig for it."""

    def __init__(self, folder: Path, cleanup: ExitStack) -> None:
        self.folder = folder
        self.kubeconfig = folder / "kubeconfig"
        self.certificate = folder / "certificates" / "apiserver.crt"
        self.token = secrets.token_hex(24)
        self._etcd_port, self._peer_port, self.port = free_ports(3)
        self._children: list[Child] = []
        self._cleanup = cleanup
        self._api_server: Child | None = None

    def launch(self, program: str, flags: Sequence[str]) -> Child:
        """Starts a Kubernetes program, which is stopped with the control plane."""
        child = Child([find_binary(program), *flags], self.folder / f"{program}.log")
        self._children.append(child)
        self._cleanup.callback(child.stop)
        return child

    def check(self) -> None:
        """Raises `InputError` if one of the processes has exited."""
        for child in self._children:
            child.check()

    def start_etcd(self) -> None:
        clients, peers = f"http://127.0.0.1:{self._etcd_port}", f"http://127.0.0.1:{self._peer_port}"
        self.launch(
            "etcd",
            [
                f"--data-dir={self.folder / 'etcd'}",
                f"--listen-client-urls={clients}",
                f"--advertise-client-urls={clients}",
                f"--listen-peer-urls={peers}",
                f"--initial-advertise-peer-urls={peers}",
                f"--initial-cluster=default={peers}",
            ],
        )

    def stop_api_server(self) -> None:
        """Kills the API server, as in a crash. It can be started again, and finds its data."""
        if self._api_server:
            self._api_server.stop()
            self._children.remove(self._api_server)

    def start_api_server(self) -> None:
        (self.folder / "tokens.csv").write_text(f"{self.token},admin,admin,system:masters\n")
        key = self.certificate.with_suffix(".key")  # the server makes it before it reads it
        self._api_server = self.launch(
            "kube-apiserver",
            [
                "--bind-address=127.0.0.1",
                "--advertise-address=127.0.0.1",
                f"--secure-port={self.port}",
                "--endpoint-reconciler-type=none",
                f"--etcd-servers=http://127.0.0.1:{self._etcd_port}",
                f"--cert-dir={self.certificate.parent}",
                f"--token-auth-file={self.folder / 'tokens.csv'}",
                "--authorization-mode=RBAC",
                f"--service-account-key-file={key}",
                f"--service-account-signing-key-file={key}",
                "--service-account-issuer=https://kubernetes.default.svc",
                "--service-cluster-ip-range=10.96.0.0/24",
                f"--feature-gates=SizeBasedListCostEstimate=false,{DEVICE_FEATURES}",
                "--runtime-config=resource.k8s.io/v1alpha3=true",  # for DeviceTaintRules
                # No controller makes service accounts here, and no kubelet reports that a node is ready.
                "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            ],
        )
        self._write_kubeconfig()
        deadline = time.monotonic() + _START_SECONDS
        while not self._is_ready():
            self.check()
            if time.monotonic() > deadline:
                raise InputError(f"kube-apiserver was not ready after {_START_SECONDS} seconds")
            time.sleep(0.1)

    def start_controllers(self) -> None:
        self.launch(
            "kube-controller-manager",
            [
                f"--kubeconfig={self.kubeconfig}",
                "--bind-address=127.0.0.1",
                "--secure-port=0",
                "--leader-elect=false",
                f"--flex-volume-plugin-dir={self.folder / 'flex'}",
                f"--controllers={_CONTROLLERS}",
                f"--feature-gates={DEVICE_FEATURES}",
                "--kube-api-qps=200",
                "--kube-api-burst=400",
            ],
        )

    def _write_kubeconfig(self) -> None:
        cluster = {"server": f"https://127.0.0.1:{self.port}", "certificate-authority": str(self.certificate)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": "admin", "user": {"token": self.token}}],
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "admin"}}],
            "current-context": "sandbox",
        }
        self.kubeconfig.touch(0o600)
        self.kubeconfig.write_text(json.dumps(config, indent=2))

    def _is_ready(self) -> bool:
        try:
            tls = ssl.create_default_context(cafile=self.certificate)
            for path in ("/readyz", "/api/v1/namespaces/default"):
                with closing(http.client.HTTPSConnection("127.0.0.1", self.port, timeout=5, context=tls)) as connection:
                    connection.request("GET", path, headers={"Authorization": f"Bearer {self.token}"})
                    if connection.getresponse().status != http.client.OK:
                        return False
        except (OSError, http.client.HTTPException):
            return False
        return True


@contextmanager
def control_plane(controllers: bool = True) -> Iterator[ControlPlane]:
    """A running control plane, which is removed with its data when the block ends."""
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="gangline-sandbox-")))
        plane = ControlPlane(folder, cleanup)
        plane.start_etcd()
        plane.start_api_server()
        if controllers:
            plane.start_controllers()
        yield plane
