"""One owner group's pods, as their owners and their PodGroup would have them scheduled."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from gangline.engine.gangs import growth, structure
from gangline.engine.gangs.directory import Lookups
from gangline.engine.gangs.members import counts
from gangline.engine.gangs.owner_group import OwnerGroup
from gangline.engine.gangs.owner_policy import OwnerPolicy
from gangline.engine.gangs.replacements import Replacements
from gangline.engine.gangs.sizing import Size, Sizing
from gangline.engine.gangs.stages import MAX_PLACEHOLDERS, YET_TO_BE_CREATED, Placeholder
from gangline.engine.gangs.surroundings import Clock, Surroundings
from gangline.engine.gangs.topology import TopologyConstraints
from gangline.model.pods import HELD, NO_FACTS, GangId, Membership, OwnerFacts, Pod
from gangline.model.reasons import Blocker, Invalid, Unsupported
from gangline.model.topologies import TopologyConstraint


class PodGrouper:
    """Works out the gang, minimum, queue, priority and topology of each pod of one owner group.

    The result is `pods`: the members as grouped, and the placeholders. It is empty if the owners have nothing to add.
    """

    def __init__(self, owners: OwnerGroup, lookups: Lookups, surroundings: Surroundings, clock: Clock) -> None:
        self.pods: dict[str, Pod] = {}
        self.reads_nodes = False
        self._owners, self._clock, self._policy = owners, clock, OwnerPolicy(owners, lookups)
        self._topology = TopologyConstraints(owners.members, owners.group, self._policy.topology_request, lookups)
        self.ignored = self._policy.ignored  # whose field, and which
        if (finished := owners.finished()) is not None:
            leftover = Membership(self._gang(), 1, facts=OwnerFacts(finished=finished))
            self._add({pod.key: leftover for pod in owners.members}, owners.members, Invalid("its job has ended"))
        else:
            timeout = surroundings.repair_timeout(self._policy.applied_to(owners.sample))
            sizing = Sizing(owners, surroundings, clock, timeout)
            self._add_members(sizing.size(), timeout)
            self.reads_nodes = sizing.reads_nodes
        name, blocker = owners.link.owner_group, Invalid("it is left from an earlier run of its job")
        earlier = {key: Membership(replace(name, tie=f"earlier {run}")) for key, run in owners.earlier_runs.items()}
        self._add(earlier, owners.earlier, blocker)

    def _gang(self) -> GangId:
        """An operator's gang is told from its other runs. Any other goes by its owner group."""
        link = self._owners.link
        return self._owners.sample.membership.gang if link.workload_gang == link.owner_group else link.owner_group

    def _add_members(self, size: Size, timeout: float) -> None:
        members, blocker = self._owners.members, size.blocker or self._policy.blocker
        if size.minimum:
            self._add_gang(size, timeout, blocker)
        elif size.minimum == 0:
            created = self._created()
            self._add(
                {p.key: Membership(GangId(p.namespace, p.name), 1, created=created) for p in members}, members, blocker
            )
        elif blocker or self._policy.says_more:
            self._add({pod.key: pod.membership for pod in members}, members, blocker)

    def _add_gang(self, size: Size, timeout: float, blocker: Blocker | None) -> None:
        owners, group = self._owners, self._owners.group
        start_size = growth.leave_out_growth(size, owners, self._clock)
        essential = structure.essential_members(owners.members, owners)
        may_have_grown = growth.may_have_grown(size, owners, essential)
        own_timeout = owners.link.repair_timeout if not group or group.repair_timeout is None else group.repair_timeout
        timeout = timeout if own_timeout is None or own_timeout == math.inf else own_timeout
        held = Replacements(owners, size, self._clock, timeout).held(may_have_grown)
        facts = OwnerFacts(
            structure.essentials_needed(size, owners) if owners.parts else 0,
            bool(group and group.goes_whole),
            start_size,
            growth.generation_at_start(owners) if start_size else 0,
            may_have_grown,
            math.inf if size.cannot_fit else own_timeout,
            held.due,
            held.is_restarting,
        )
        is_as_given = size.minimum == owners.sample.membership.minimum and not owners.sample.membership.gang.is_lone
        has_more = essential or held.nodes or held.placeholders or blocker or self._policy.says_more
        if is_as_given and facts == NO_FACTS and not has_more:
            return

        pods = [_holding(pod, held.nodes.get(pod.key)) for pod in owners.members] + held.placeholders
        essential |= structure.essential_members(held.placeholders, owners)
        subgroups = structure.subgroups_of(pods, owners, size)
        gang, created, is_one_run = self._gang(), self._created(), bool(owners.parts)
        roles = tuple(sorted((role, count) for role, count in size.roles.items() if count > 0))
        memberships = {
            pod.key: Membership(
                gang,
                size.minimum,
                subgroups.roles.get(pod.key, pod.membership.role),
                pod.membership.role_minimum,
                pod.membership.started_with,
                pod.membership.started_at_generation,
                pod.key in essential,
                *subgroups.of.get(pod.key, ("", 0)),
                facts,
                roles,
                created,
                is_one_run,
            )
            for pod in pods
        }
        self._add(memberships, pods, blocker)
        self._add_later_stages(size)

    def _created(self) -> float | None:
        owners = self._owners
        owner = owners.group or (owners.workload if owners.parts else None)
        return owner.created if owner and owner.created < math.inf else None

    def _add(self, memberships: dict[str, Membership], pods: Sequence[Pod], blocker: Blocker | None) -> None:
        for pod in pods:
            if pod.is_placeholder and not pod.waits:  # it only stood in for a gang without pods
                continue
            membership, spec = memberships[pod.key], pod.spec
            if constraints := self._topology.of(pod, membership.gang):
                spec = replace(spec, topology_constraints=constraints)
            own = pod.blocker or blocker or self._topology.blocker_of(pod)
            grouped = replace(self._policy.applied_to(pod), membership=membership, spec=spec, blocker=own)
            if membership.is_essential and not self._owners.comes_back:
                grouped = replace(grouped, policy=replace(grouped.policy, comes_back=False))
            self.pods[pod.key] = grouped

    def _add_later_stages(self, size: Size) -> None:
        """Adds their placeholders, once the other members are enough.

        Until then, the gang's reason for waiting should count those alone.
        """
        gang = list(self.pods.values())
        present = [pod for pod in gang if counts(pod) and (pod.node or not (pod.gates or pod.blocker))]
        placeholders = [each for each in size.placeholders if each.pods > 0]
        if not placeholders or len(present) < (size.minimum or 0) or not any(p.waits or p.occupies for p in present):
            return
        if sum(each.pods for each in placeholders) > MAX_PLACEHOLDERS:
            blocker = Unsupported(f"later stages of more than {MAX_PLACEHOLDERS:,} pods")
            self.pods |= {pod.key: replace(pod, blocker=pod.blocker or blocker) for pod in gang}
            return
        # Nobody is evicted for pods that do not exist, once the gang has started without them.
        may_evict = any(pod.waits for pod in present)
        constraints = self._topology.of(replace(present[0], labels={}, rank=None), present[0].membership.gang)
        self.pods |= {pod.key: pod for pod in _placeholder_pods(present[0], constraints, placeholders, may_evict)}


def _holding(pod: Pod, node: str | None) -> Pod:
    return replace(pod, nominated=node, nominated_by=HELD) if node and not pod.nominated else pod


def _placeholder_pods(
    sample: Pod, constraints: tuple[TopologyConstraint, ...], placeholders: list[Placeholder], may_evict: bool
) -> Iterator[Pod]:
    gang, totals = sample.membership.gang, Counter[str]()
    for each in placeholders:
        totals[each.role] += each.pods
    policy = replace(sample.policy, may_evict=sample.policy.may_evict and may_evict)
    for number, each in enumerate(placeholders):
        role = f"{each.role} {YET_TO_BE_CREATED}".strip()
        minimum = (sample.membership.minimum or 0) + totals.total()
        membership = replace(
            sample.membership,
            minimum=minimum,
            role=role,
            role_minimum=totals[each.role],
            is_essential=False,
            subgroup="",
            subgroup_size=0,
        )
        pod_spec = replace(each.spec, topology_constraints=constraints)
        for index in range(each.pods):
            name = f"{gang.name} {gang.tie} {number} {index}"
            pod = Pod(
                f"{gang.namespace}/{name}",
                gang.namespace,
                name,
                "",
                each.labels,
                pod_spec,
                membership,
                sample.scheduler,
            )
            yield replace(pod, policy=policy, priority=sample.priority, created=sample.created, is_placeholder=True)
