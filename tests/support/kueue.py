"""Kueue's quotas as manifests."""

from tests.support.builders import GPU


def _object(kind, name, spec, version="v1beta2", **metadata):
    return {
        "apiVersion": f"kueue.x-k8s.io/{version}",
        "kind": kind,
        "metadata": {"name": name, **metadata},
        "spec": spec,
    }


def quotas(**by_flavor):
    """Resource groups for GPUs. Each flavor has a nominal quota, or that with a borrowing and a lending limit."""

    def resource(figures):
        names = "nominalQuota", "borrowingLimit", "lendingLimit"
        return {"name": GPU} | dict(zip(names, figures if isinstance(figures, tuple) else [figures], strict=False))

    flavors = [{"name": name, "resources": [resource(figures)]} for name, figures in by_flavor.items()]
    return [{"coveredResources": [GPU], "flavors": flavors}]


def flavor(name, labels):
    return _object("ResourceFlavor", name, {"nodeLabels": labels})


def cluster_queue(name, groups, version="v1beta2", **spec):
    return _object("ClusterQueue", name, {"resourceGroups": groups, "namespaceSelector": {}} | spec, version)


def cohort(name, groups, **spec):
    return _object("Cohort", name, {"resourceGroups": groups} | spec)


def local_queue(namespace, name, cluster_queue):
    return _object("LocalQueue", name, {"clusterQueue": cluster_queue}, namespace=namespace)
