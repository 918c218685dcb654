"""A pod's spec into its `PodSpec`. Like pods are read once, and share the value."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import compress

import msgspec

from gangline.formats.kubernetes import wire
from gangline.formats.kubernetes.requests import pod_requests
from gangline.model.nodes import Toleration
from gangline.model.pod_spec import ANY_ADDRESS, HostPort, PodSpec, PodTerm, Spread
from gangline.model.selectors import Labels, NodeTerm, Operator, PodSelector, Requirement, Selector

RESTART_ALL = "RestartAllContainers"
# Those that kube-scheduler infers from a pod's spec.
FEATURES = "RestartAllContainersOnContainerExits", "UserNamespacesHostNetworkSupport", "VolumeBindMountOptions"

_NO_AFFINITY = wire.Affinity()


def read_pod_spec(pod: wire.Pod) -> PodSpec:
    return _needs_of(msgspec.json.encode(_essence(pod)))


def _essence(pod: wire.Pod) -> wire.Pod:
    """The pod with all that its `PodSpec` depends on, and nothing in which like pods differ."""
    spec, status, metadata = pod.spec, pod.status, pod.metadata
    keys = [key for spread in spec.topology_spread_constraints for key in spread.match_label_keys]
    if spec.affinity:
        for term in spec.affinity.pod_affinity.terms() + spec.affinity.pod_anti_affinity.terms():
            if metadata.resource_version:  # the server has merged these keys into the selector already
                term.match_label_keys, term.mismatch_label_keys = [], []
            keys += term.match_label_keys + term.mismatch_label_keys
    selects_pods = spec.affinity or spec.topology_spread_constraints
    labels = {key: metadata.labels[key] for key in keys if key in metadata.labels}
    return wire.Pod(
        wire.Metadata(namespace=metadata.namespace_or_default if selects_pods else "", labels=labels),
        wire.PodSpec(
            spec.containers,
            spec.init_containers,
            spec.resources,
            spec.overhead,
            spec.host_network,
            spec.tolerations,
            spec.node_selector,
            spec.affinity,
            spec.topology_spread_constraints,
            spec.host_users,
            resource_claims=[each for each in spec.resource_claims if each.resource_claim_template_name],
        ),
        wire.PodStatus(
            status.container_statuses,
            status.init_container_statuses,
            status.resources,
            status.allocated_resources,
            status.node_allocatable_resource_claim_statuses,
            conditions=[
                wire.Condition(c.type, reason=c.reason) for c in status.conditions if c.type == "PodResizePending"
            ],
        ),
    )


@lru_cache(maxsize=1024)
def _needs_of(essence: bytes) -> PodSpec:
    pod = wire.decode(essence, wire.Pod)
    spec, affinity = pod.spec, pod.spec.affinity or _NO_AFFINITY
    required_nodes = affinity.node_affinity.required
    return PodSpec(
        requests=pod_requests(spec, pod.status),
        tolerations=tuple(sorted({Toleration(t.key, t.operator, t.value, t.effect) for t in spec.tolerations})),
        node_selector=read_selector(wire.LabelSelector(spec.node_selector)),
        node_terms=tuple(map(read_node_term, required_nodes.node_selector_terms)) if required_nodes else None,
        ports=tuple(sorted(set(_host_ports(spec)))),
        affinity=tuple(_pod_term(term, pod.metadata) for term in affinity.pod_affinity.required),
        anti_affinity=tuple(_pod_term(term, pod.metadata) for term in affinity.pod_anti_affinity.required),
        spread=tuple(_spread(constraint, pod.metadata) for constraint in spec.topology_spread_constraints),
        preferred_nodes=tuple(
            (term.weight, read_node_term(term.preference)) for term in affinity.node_affinity.preferred
        ),
        preferred_pods=tuple(
            (sign * term.weight, _pod_term(term.pod_affinity_term, pod.metadata))
            for sign, terms in ((1, affinity.pod_affinity), (-1, affinity.pod_anti_affinity))
            for term in terms.preferred
        ),
        features=_features(spec),
        claim_templates=tuple(each.resource_claim_template_name for each in spec.resource_claims),
    )


def _features(spec: wire.PodSpec) -> tuple[str, ...]:
    containers = spec.containers + spec.init_containers
    is_needed = (
        any(rule.action == RESTART_ALL for each in containers for rule in each.restart_policy_rules),
        spec.host_network and not spec.host_users,
        any(mount.bind_mount_options for each in containers for mount in each.volume_mounts),
    )
    return tuple(compress(FEATURES, is_needed))


def _host_ports(spec: wire.PodSpec) -> Iterator[HostPort]:
    for container in spec.containers + [init for init in spec.init_containers if init.is_sidecar]:
        for port in container.ports:
            number = port.host_port or (port.container_port if spec.host_network else 0)
            if number > 0:
                yield HostPort(number, port.protocol or "TCP", port.host_ip or ANY_ADDRESS)


def _requirements(expressions: list[wire.Expression]) -> Selector:
    return tuple(sorted({Requirement(e.key, e.operator, tuple(sorted(set(e.values)))) for e in expressions}))


def read_selector(selector: wire.LabelSelector) -> Selector:
    equalities = [wire.Expression(key, Operator.IN, [value]) for key, value in selector.match_labels.items()]
    return _requirements(equalities + selector.match_expressions)


def read_node_term(term: wire.NodeSelectorTerm) -> NodeTerm:
    return NodeTerm(_requirements(term.match_expressions), _requirements(term.match_fields))


def _like_own(keys: list[str], operator: Operator, labels: Labels) -> list[Requirement]:
    return [Requirement(key, operator, (labels[key],)) for key in keys if key in labels]


def _narrowed(selector: wire.LabelSelector | None, further: list[Requirement]) -> Selector | None:
    return None if selector is None else tuple(sorted({*read_selector(selector), *further}))


def _pod_term(term: wire.PodAffinityTerm, owner: wire.Metadata) -> PodTerm:
    further = _like_own(term.match_label_keys, Operator.IN, owner.labels)
    further += _like_own(term.mismatch_label_keys, Operator.NOT_IN, owner.labels)
    by_label = None if term.namespace_selector is None else read_selector(term.namespace_selector)
    namespaces = term.namespaces if term.namespaces or by_label is not None else [owner.namespace]
    return PodTerm(
        PodSelector(_narrowed(term.label_selector, further), frozenset(namespaces), by_label), term.topology_key
    )


def _spread(constraint: wire.SpreadConstraint, owner: wire.Metadata) -> Spread:
    labels = _narrowed(constraint.label_selector, _like_own(constraint.match_label_keys, Operator.IN, owner.labels))
    return Spread(
        PodSelector(labels, frozenset({owner.namespace})),
        constraint.topology_key,
        constraint.max_skew,
        required=constraint.when_unsatisfiable == "DoNotSchedule",
        min_domains=constraint.min_domains,
        honours_affinity=constraint.node_affinity_policy == "Honor",
        honours_taints=constraint.node_taints_policy == "Honor",
    )
