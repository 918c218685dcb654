"""The containers that KubeRay adds to a cluster's pods."""

from msgspec import field

from gangline.formats.kubernetes import wire


class _Options(wire.Wire):
    resources: wire.Resources | None = None


class _HistoryServer(wire.Wire):
    collector_options: _Options | None = None


class _Group(wire.Wire):
    template: wire.Pod = field(default_factory=wire.Pod)


class Cluster(wire.Wire):
    """The fields of a RayCluster's spec that decide its pods."""

    head_group_spec: _Group = field(default_factory=_Group)
    worker_group_specs: list[_Group] = []
    enable_in_tree_autoscaling: bool = False
    autoscaler_options: _Options = field(default_factory=_Options)
    history_server_options: _HistoryServer = field(default_factory=_HistoryServer)


def _container(name: str, cpu: str, memory: str, given: wire.Resources | None = None) -> wire.Container:
    return wire.Container(name, given or wire.Resources({"cpu": cpu, "memory": memory}))


def templates_of(cluster: Cluster, has_submitter: bool) -> list[wire.Pod]:
    """The head's template and then each worker group's, changed in place. One without containers stays so."""
    head, workers = cluster.head_group_spec.template, [group.template for group in cluster.worker_group_specs]
    collector = cluster.history_server_options.collector_options
    in_all = [_container("collector", "50m", "64Mi", collector.resources)] if collector else []
    if head.spec.containers:
        head.spec.containers += in_all + [_container("ray-job-submitter", "500m", "200Mi")] * has_submitter
        if cluster.enable_in_tree_autoscaling:
            head.spec.containers.append(_container("autoscaler", "500m", "512Mi", cluster.autoscaler_options.resources))
    for worker in workers:
        if worker.spec.containers:
            worker.spec.containers += in_all
            worker.spec.init_containers.append(_container("wait-gcs-ready", "200m", "256Mi"))
    return [head, *workers]
