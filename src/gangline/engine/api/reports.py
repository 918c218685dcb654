"""How each queue stands, and which GPUs lie idle, before any pass."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from msgspec import Struct

from gangline.engine.cluster.shapes import Shape
from gangline.engine.cluster.state import ClusterState
from gangline.engine.cluster.transaction import AssignmentKind, Transaction
from gangline.engine.context.context import Draft
from gangline.engine.context.nominations import honour_nominations
from gangline.engine.pending.classes import Lots
from gangline.engine.pending.demand import schedulable
from gangline.engine.pending.parked import Parking
from gangline.engine.placement.fit import allowed_room, filter_results, room_under
from gangline.engine.quota.tree import warnings_on
from gangline.engine.quota.usage import QuotaTree
from gangline.model.queues import QueueStatus


class IdleGpus(Struct, frozen=True):
    """Of one kind."""

    count: int
    waiting_pods: int  # that ask for this kind, and have no room held
    unusable: dict[str, int]  # by node: those where none of the waiting pods fits. Empty if nothing waits.


def survey(
    cluster: ClusterState, now: float, parking: Parking | None = None
) -> tuple[list[QueueStatus], dict[str, int]]:
    """Parents before their children, and queues that are out of service last; and what there is to share."""
    with _before_any_turn(cluster, now, parking) as (draft, _):
        books = draft.books
    standings = [
        QueueStatus(
            a.queue,
            len(a.path) - 1,
            tuple(warnings_on(a)),
            True,
            a.governed,
            a.share,
            _nonzero(a.use),
            _nonzero(a.demand),
        )
        for a in books.tree.walk()
        if a.name
    ]
    broken = [QueueStatus(books.tree.queues[name], 0, (fault,), False) for name, fault in books.tree.broken.items()]
    return standings + broken, books.capacity


def idle_gpus(cluster: ClusterState, now: float) -> dict[str, IdleGpus]:
    """By resource. Each pod is judged alone, by its hard constraints: gangs and queues are left aside."""
    with _before_any_turn(cluster, now) as (draft, lots):
        shapes: Counter[Shape] = Counter()
        for lot in lots.all.values():
            for group in lot.pod_sets:
                shapes[group.shape] += len(lot.gangs) * len(group.without(draft.seats).members)
        kinds = (resource for resource in cluster.nodes.gpu_resources if cluster.nodes.allocatable[resource].any())
        return {resource: _idle(draft.transaction, resource, +shapes) for resource in kinds}


@contextmanager
def _before_any_turn(cluster: ClusterState, now: float, parking: Parking | None = None) -> Iterator[tuple[Draft, Lots]]:
    """Nominees hold their room, and count as use. The books are its own, and stay as they are afterwards."""
    cluster.advance(now)
    parking, transaction = parking or Parking(cluster), Transaction(cluster)
    parking.catch_up()
    with transaction.savepoint():
        draft = Draft(transaction, QuotaTree(cluster, parking.lots, with_shares=True))
        honour_nominations(draft)
        yield draft, parking.lots


def _idle(transaction: Transaction, resource: str, shapes: Counter[Shape]) -> IdleGpus:
    cluster, nodes = transaction.cluster, transaction.cluster.nodes
    idle = np.minimum(cluster.now.free(resource), cluster.later.free(resource)) * schedulable(nodes)
    asking = [shape for shape in shapes if resource in shape.amounts]
    is_unusable = (idle > 0) & bool(asking)
    for shape in asking:
        is_unusable &= (
            room_under(filter_results(transaction, shape, AssignmentKind.BIND), allowed_room(nodes, shape)) <= 0
        )
    unusable = sorted((nodes.names[row], int(idle[row])) for row in np.flatnonzero(is_unusable).tolist())
    return IdleGpus(sum(idle.tolist()), sum(shapes[shape] for shape in asking), dict(unusable))


def _nonzero(amounts: dict[str, int]) -> dict[str, int]:
    return {resource: amount for resource, amount in amounts.items() if amount}
