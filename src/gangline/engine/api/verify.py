"""How a long-lived cluster state differs from one that has just been built from the same objects. It should not."""

from gangline.engine.cluster.state import ClusterState
from gangline.engine.tables.view import View


def differences(kept: ClusterState, fresh: ClusterState, now: float) -> list[str]:
    """Names each part that differs."""
    ours, theirs = _parts(kept, now), _parts(fresh, now)
    return [name for name in ours if ours[name] != theirs[name]]


def _parts(cluster: ClusterState, now: float) -> dict[str, object]:
    cluster.advance(now)
    gang_index = cluster.gang_index
    return {
        "objects": (cluster.given, cluster.pods, cluster.queues),
        "gangs": (
            gang_index.gangs,
            gang_index.waiting.keys(),
            gang_index.incomplete.keys(),
            gang_index.giving_way.keys(),
            gang_index.enforced_ends.in_order,
        ),
        "use": {
            (queue, key): {resource: amount for resource, amount in usage.use.items() if amount}
            for queue, usages in gang_index.usage.by_queue.items()
            for key, usage in usages.items()
        },
        "resting": cluster.nodes.resting,
        "reservations": cluster.dated.current,
        "booting": cluster.booting.gpus,
        "replicas": cluster.replicas.nodes,
        "now": _by_name(cluster.now),
        "later": _by_name(cluster.later),
        "foreign": _by_name(cluster.foreign),
    }


def _by_name(view: View) -> object:
    """A view's contents by node name, since row numbers depend on the order of events."""
    names = view.nodes.names
    free = {r: {names[row]: n for row, n in enumerate(view.free(r).tolist()) if n} for r in view.nodes.allocatable}
    return (
        {resource: by_node for resource, by_node in free.items() if by_node},
        {pool: by_node for pool, by_node in view.unowned_slots.items() if by_node},
        {resource: {names[row]: n for row, n in by_row.items()} for resource, by_row in view.used.items()},
        {tag: {names[row]: n for row, n in by_row.items()} for tag, by_row in view.tags.items()},
    )
