"""The placeholders that ask for what a gang's own pods cannot show: one domain, later stages, and idle reserves."""

from collections.abc import Iterator
from itertools import compress
from typing import NamedTuple

from msgspec.structs import replace

from gangline.engine.cluster.shapes import Shape
from gangline.engine.context.context import PassContext
from gangline.engine.gangs.stages import YET_TO_BE_CREATED
from gangline.engine.placement.fit import allowed_room, room_for
from gangline.engine.scale_up.needs import HOSTNAME, Need
from gangline.model.pod_spec import PodSpec
from gangline.model.pods import Pod
from gangline.model.scale_ups import Placeholders, ScaleUp
from gangline.model.selectors import Operator, Requirement, Selector
from gangline.model.topologies import WITHIN, narrowest_label


class IdleReserve(NamedTuple):
    """The resource of which others' idle reserve keeps a gang waiting, and its member that is charged most of that."""

    resource: str
    shape: Shape  # as confined to a GPU model, where that matters


def for_later_stages(context: PassContext, need: Need) -> Iterator[Placeholders]:
    largest = max((each.shape.gpus for each, pods in need.members.items() if not pods[0].is_placeholder), default=0)
    for each, pods in need.members.items():
        if later := [pod for pod in pods if pod.is_placeholder and not pod.holds_for_a_replacement]:
            shown = _like(context, later[0], len(later), ())
            is_from_min_resources = later[0].membership.role == YET_TO_BE_CREATED and each.shape.gpus == 1
            yield _joined(shown, largest) if is_from_min_resources and largest and len(later) % largest == 0 else shown


def _joined(small: Placeholders, each: int) -> Placeholders:
    """The same room in placeholders that are so many times as large.

    cluster-autoscaler scatters small ones over the nodes that it has just bought, and then buys more for a large pod.
    """
    requests = tuple((resource, amount * each) for resource, amount in small.spec.requests)
    return replace(small, spec=replace(small.spec, requests=requests), count=small.count // each)


def in_one_domain(context: PassContext, need: Need, scale_up: ScaleUp) -> Iterator[Placeholders]:
    """One for each member, since the autoscaler itself counts the room that the domain has already.

    While no domain is chosen there is only one. The node that comes for it shows which domain the rest should follow.
    """
    key = scale_up.key
    if not scale_up.domain:
        first, label = (
            next(pods[0] for each, pods in need.members.items() if need.is_confined(each)),
            narrowest_label(key),
        )
        elsewhere = Requirement(label, Operator.NOT_IN, tuple(sorted(set(map(narrowest_label, scale_up.tried)))))
        yield _like(context, first, 1, (Requirement(label, Operator.EXISTS), *[elsewhere] * bool(scale_up.tried)))
        return
    for each, pods in need.members.items():
        domain = need.joined(each, key) or scale_up.domain
        labels = zip(key.split(WITHIN), domain.split(WITHIN), strict=False) if need.is_confined(each) else ()
        pin = tuple(Requirement(label, Operator.IN, (value,)) for label, value in labels if value)
        yield _like(context, pods[0], len(pods), pin)


def for_the_reserve(context: PassContext, need: Need, reserve: IdleReserve) -> Iterator[Placeholders]:
    """Copies of a member that fill the idle reserve, so that the autoscaler does not take it for free room."""
    quota, (resource, shape) = context.quota, reserve
    each, free = dict(shape.charge)[resource], quota.reservable[resource] - quota.use.get(resource, 0)
    allowed = allowed_room(context.nodes, shape)
    room = room_for(shape.requests, context.cluster.later.free, allowed)
    elsewhere = max(free - each * int(room.sum()), 0)  # no such member could use it, and it serves the reserve
    idle = quota.committed(resource, {}) - quota.use.get(resource, 0)
    pod = next((pods[0] for pod_set, pods in need.members.items() if pod_set.shape is shape.base), None)
    if pod and idle > elsewhere:
        label = context.settings.gpu_model_label
        nodes = filter(None, compress(context.nodes.nodes, allowed)) if shape.flavor.model else ()
        models = tuple(sorted({node.labels[label] for node in nodes if label in node.labels}))
        yield _like(
            context, pod, -((elsewhere - idle) // each), (Requirement(label, Operator.IN, models),) * bool(models)
        )


def _like(context: PassContext, pod: Pod, count: int, also: Selector) -> Placeholders:
    spec = pod.spec
    selector = tuple(sorted({*spec.node_selector, *context.settings.pool, *also}))
    keeps_apart = (each.pods for each in spec.anti_affinity if each.topology_key == HOSTNAME)
    one_per_node = bool(spec.ports) or any(each.selects(pod.labels, pod.namespace, {}) for each in keeps_apart)
    return Placeholders(PodSpec(spec.requests, spec.tolerations, selector, spec.node_terms), count, one_per_node)
