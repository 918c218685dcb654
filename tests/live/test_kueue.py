"""`gangline convert` reads Kueue's quotas from a real API server, which takes the Queues that it prints."""

import json
from types import SimpleNamespace

from gangline.formats.kubernetes.kinds import QUEUE
from tests.support.builders import GPU, MODEL
from tests.support.chart import refusal
from tests.support.definitions import CRDS, definition
from tests.support.kueue import cluster_queue, flavor, quotas
from tests.support.live import eventually, gangline

VERSION = "kueue.x-k8s.io/v1beta1"


def test_kueues_quotas_are_converted_from_an_older_version_with_no_cohort_kind(cluster):
    objects = {
        "resourceflavors": flavor("h100", {MODEL: "H100"}) | {"apiVersion": VERSION},
        "clusterqueues": cluster_queue("a", quotas(h100=(4, 2)), version="v1beta1", cohort="lab"),
    }
    try:
        for plural, item in objects.items():
            names = {"group": "kueue.x-k8s.io", "api_version": VERSION, "name": item["kind"], "plural": plural}
            cluster.call(cluster.api.post(CRDS, definition(SimpleNamespace(namespaced=False, **names))))
            path = f"/apis/{VERSION}/{plural}"
            eventually(lambda path=path, item=item: not refusal(cluster, cluster.api.post(path, item)))
        done = gangline("convert", "-o", "json", f"--kubeconfig={cluster.plane.kubeconfig}")
    finally:
        for plural in objects:
            refusal(cluster, cluster.api.delete(f"{CRDS}/{plural}.kueue.x-k8s.io", {}))
    cluster.create(*json.loads(done.stdout)["items"])
    spec = cluster.get(QUEUE.path_of("a"))["spec"]
    assert (spec["parent"], spec["quota"], spec["limit"]) == ("lab", {f"{GPU}@H100": "4"}, {f"{GPU}@H100": "6"})
