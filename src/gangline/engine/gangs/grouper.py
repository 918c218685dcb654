"""One owner group's pods, as their owners and their PodGroup would have them scheduled."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from gangline.engine.gangs import stages
from gangline.engine.gangs.directory import DEFAULT_CLASS, Lookups
from gangline.engine.gangs.stages import Placeholder
from gangline.engine.gangs.topology import TopologyConstraints
from gangline.model.owners import Dialect, Job, Part, PodGroup, PriorityClass, Workload
from gangline.model.pods import GangId, Link, Membership, Pod, Protection
from gangline.model.reasons import Blocker, Invalid, Unsupported, WaitingForCluster
from gangline.model.topologies import TopologyConstraint, TopologyRequest

MAX_PLACEHOLDERS = 10_000

_ESSENTIAL_ROLES = frozenset({"driver", "master", "chief", "head", "leader", "launcher"})
_KAI_PRIORITIES = {"": 50, "train": 50, "build-preemptible": 75, "build": 100, "inference": 125}
_KAI_PROTECTS_FROM = 100


@dataclass(slots=True)
class GangSpec:
    """What the owners say of the owner group as a whole."""

    minimum: int | None = None  # None leaves each pod's own, and 0 makes each a gang of one
    roles: dict[str, int] = field(default_factory=dict)
    placeholders: list[Placeholder] = field(default_factory=list)
    created: float | None = None
    queue: str = ""
    blocker: Blocker | None = None
    group: PodGroup | None = None
    is_one_run: bool = False
    protection: Protection = Protection.NONE
    priority_class: str = ""
    topology_request: TopologyRequest = field(default_factory=TopologyRequest)


class PodGrouper:
    """Works out the gang, minimum, queue, priority and topology of each pod of one owner group.

    The result is `pods`: the members as grouped, and the placeholders. It is empty if the owners have nothing to add.
    """

    def __init__(
        self, members: Sequence[Pod], lookups: Lookups, now: float, repair_timeout: Callable[[Pod], float]
    ) -> None:
        self.pods: dict[str, Pod] = {}
        self.holds_until: float | None = None  # if the time makes a difference
        self.ignored: set[tuple[str, str]] = set()  # whose field, and which
        self._lookups, self._now, self._repair_timeout = lookups, now, repair_timeout
        self._members = members = sorted(members, key=lambda pod: (not stages.counts(pod), pod.key))
        self._link = link = _link_of(members[0])
        self._set_aside: dict[str, tuple[Membership, Blocker | None]] = {}  # the pods that form a gang apart
        spec = self._by_group() if link.group else self._by_workload() if link.workload else self._by_job()
        self._apply_owner_policy(spec)
        self._topology = TopologyConstraints(members, spec.group, spec.topology_request, lookups)
        if spec != GangSpec() or any(_says_more(_link_of(pod)) for pod in members):
            self.pods = {pod.key: self._with_topology(self._grouped(pod, spec)) for pod in members}
            self._add_placeholders(spec)

    def _by_group(self) -> GangSpec:
        """The spec of pods that name a PodGroup."""
        group = self._lookups.find(PodGroup, self._link.group)
        if group is None:
            return GangSpec(blocker=Invalid(f"its {self._link.group} does not exist"))
        self.ignored.update((group.key, name) for name in group.ignored)
        minimum = max(group.minimum, self._own_minimum() or 0)
        spec = GangSpec(minimum, dict(group.roles), created=group.created, queue=group.queue, group=group)
        spec.blocker = Unsupported(f"{group.unsupported} (in its PodGroup)") if group.unsupported else None
        if not minimum:
            return spec
        self._allow_for_deleted(spec, self._deleted_by_jobs(lambda pod: pod.membership.role))
        if not self._allow_for_stages(spec, group):
            covered, rest = stages.rest_of(group.resources, self._members)
            if (rest or covered > minimum) and self._is_holding(spec, min):
                spec.minimum, spec.placeholders = max(spec.minimum or 0, covered), rest
        return spec

    def _allow_for_stages(self, spec: GangSpec, group: PodGroup) -> bool:
        """Lowers the minimum by the pods that are made only once the others run, and tells whether there are any.

        A PodGroup counts those too, so waiting for them would deadlock.
        """
        workload = self._lookups.find(Workload, group.controller)
        parts = workload.parts if workload else ()
        if not {stages.part_of(pod) for pod in self._members} <= {part.role for part in parts}:
            return False
        quorum = self._quorum(spec, parts, self._members)
        if quorum.later:
            spec.minimum, spec.placeholders = (
                min(spec.minimum or 1, sum(quorum.roles.values()) or 1),
                quorum.placeholders,
            )
            spec.roles = {role: min(count, quorum.roles.get(role.lower(), count)) for role, count in spec.roles.items()}
        return bool(quorum.later)

    def _quorum(self, spec: GangSpec, parts: Sequence[Part], members: Sequence[Pod]) -> stages.Quorum:
        quorum = stages.quorum_of(parts, members, is_holding=True)
        is_over = quorum.is_timed and not self._is_holding(spec, max)
        return stages.quorum_of(parts, members, is_holding=False) if is_over else quorum

    def _apply_owner_policy(self, spec: GangSpec) -> None:
        """Adds the owner's topology, protection and priority class to the spec.

        An owner can be edited while its pods run, so only another scheduler's pods take the last two from it.
        """
        job = self._lookups.find(Job, self._members[0].controller)
        owners: list[Job | Workload | None] = [
            job,
            self._workload() if self._link.part or self._link.workload else None,
        ]
        for owner in filter(None, owners):
            spec.topology_request = spec.topology_request or owner.topology_request
            if self._link.dialect:
                spec.protection = max(spec.protection, owner.protection)
                spec.priority_class = spec.priority_class or owner.priority_class
                continue
            lacks_protection = owner.protection > max(pod.policy.protection for pod in self._members)
            lacks_priority = owner.priority_class and not any(pod.priority for pod in self._members)
            for field_name in ["protection"] * lacks_protection + ["priority class"] * bool(lacks_priority):
                self.ignored.add(
                    (f"gang {self._link.owner_group}", f"its owner's {field_name} (put it in the pod template)")
                )
        if job and job.problem:
            spec.blocker = spec.blocker or Invalid(f"its Job: {job.problem}")

    def _of_other_schedulers(self, parts: Sequence[Part]) -> list[Part]:
        """The parts whose templates do not name us although others do, such as a launcher left to kube-scheduler."""
        ours, roles = {pod.scheduler for pod in self._members}, {stages.part_of(pod) for pod in self._members}
        if ours.isdisjoint(part.scheduler for part in parts):
            return []
        others = [part for part in parts if part.minimum and part.scheduler not in ours and part.role not in roles]
        words = "the minimum of role {}, whose template does not name this scheduler"
        self.ignored.update((f"gang {self._link.owner_group}", words.format(part.role)) for part in others)
        return others

    def _by_workload(self) -> GangSpec:
        """The spec of pods that an operator has made for a workload."""
        link, own = self._link, self._own_minimum()
        workload = self._workload()
        if workload is None:
            spec = GangSpec(own or link.size)
            if spec.minimum is None:
                spec.blocker = Invalid(f"its {link.workload} is not known, and it has no gangline.dev/min-members")
            self._allow_for_deleted(spec, self._deleted_by_jobs())
            return spec
        spec = GangSpec(created=workload.created, queue=workload.queue, is_one_run=True)
        parts = _resized(workload.parts, link.size)
        others = self._of_other_schedulers(parts)
        parts = tuple(part for part in parts if part not in others)
        self._set_earlier_runs_aside(workload)
        self._set_extra_bundles_aside(parts)
        members = [pod for pod in self._members if pod.key not in self._set_aside]
        quorum = self._quorum(spec, parts, members)
        spec.minimum, spec.placeholders = sum(quorum.roles.values()), quorum.placeholders
        if own:
            spec.minimum = min(own, spec.minimum) if quorum.later else own
        elif workload.minimum:
            spec.minimum = workload.minimum - quorum.later - sum(part.minimum for part in others)
        elif all(pod.membership.role in quorum.roles for pod in members):
            spec.roles = quorum.roles
        seen = Counter(stages.part_of(pod) for pod in members if stages.has_succeeded(pod))
        self._allow_for_deleted(spec, (stages.finished(parts, members) - seen) | self._deleted_by_jobs())
        return spec

    def _by_job(self) -> GangSpec:
        """The spec of any other pods, to which a Job may give a minimum and a queue."""
        first, own = self._members[0], self._own_minimum()
        job = self._lookups.find(Job, first.controller)
        if self._link.wants_all:
            jobs = [self._lookups.find(Job, controller) for controller in {pod.controller for pod in self._live()}]
            if not all(jobs):
                return GangSpec(blocker=Invalid("gangline.dev/min-members is 'all', but its Job is not known"))
            own = sum(each.size for each in jobs if each)
        elif own is None or first.membership.gang.is_lone:
            own = job.minimum if job else None
        spec = GangSpec(own, queue=job.queue if job else "")
        self._allow_for_deleted(spec, self._deleted_by_jobs() if own else Counter())
        is_as_given = spec.minimum == first.membership.minimum and not first.membership.gang.is_lone
        return GangSpec(queue=spec.queue) if is_as_given else spec

    def _workload(self) -> Workload | None:
        find = self._lookups.find
        return find(Workload, self._top_owner(self._members[0])) or find(Workload, self._link.workload)

    def _top_owner(self, pod: Pod) -> str:
        job = self._lookups.find(Job, pod.controller)
        return job.controller if job else pod.controller

    def _own_minimum(self) -> int | None:
        """The largest minimum that a member gives itself."""
        return max((pod.membership.minimum or 0 for pod in self._members if stages.counts(pod)), default=0) or None

    def _live(self) -> list[Pod]:
        return [pod for pod in self._members if pod.waits or (pod.occupies and pod.deleted is None)]

    def _is_holding(self, spec: GangSpec, pick: Callable[[list[float]], float]) -> bool:
        """Whether placeholders still hold their room.

        They do for the repair timeout, counted from the first or the last start as `pick` chooses.
        """
        starts = [pod.started for pod in self._members if pod.node and stages.counts(pod)]
        if not any(pod.occupies for pod in self._live()):
            return True
        self.holds_until = pick(starts) + self._repair_timeout(self._grouped(self._members[0], spec))
        return self._now < self.holds_until

    def _deleted_by_jobs(self, role_of: Callable[[Pod], str] = stages.part_of) -> Counter[str]:
        """How many members of each role have succeeded, by their Jobs' count, and are gone."""
        seen = Counter(pod.controller for pod in self._members if stages.has_succeeded(pod))
        deleted: Counter[str] = Counter()
        for controller, role in {pod.controller: role_of(pod) for pod in self._live()}.items():
            if job := self._lookups.find(Job, controller):
                deleted[role] += max(job.succeeded - seen[controller], 0)
        return deleted

    def _allow_for_deleted(self, spec: GangSpec, deleted: Counter[str]) -> None:
        if spec.minimum is not None:
            spec.minimum = max(spec.minimum - deleted.total(), 1)
            spec.roles = {role: count - deleted[role] for role, count in spec.roles.items()}

    def _set_earlier_runs_aside(self, workload: Workload) -> None:
        """Blocks the pods of an earlier run, in a gang apart.

        A workload that is made anew has its old name, and its old pods may still be there.
        """
        kind, owner_group = workload.key.partition(" ")[0], self._link.owner_group
        # Only where the chain of controllers can be followed: directly, or through a Job that is known.
        owners = {
            pod.key: self._top_owner(pod)
            for pod in self._members
            if _link_of(pod).controller_kind == kind or self._lookups.find(Job, pod.controller)
        }
        if workload.uid not in owners.values():
            return
        for pod in self._members:
            if owners.get(pod.key, "") not in (workload.uid, ""):
                gang = replace(owner_group, tie=f"{owner_group.tie} {owners[pod.key]}")
                blocker = Invalid(f"it is left from an earlier {kind}")
                self._set_aside[pod.key] = Membership(gang, None, pod.membership.role), blocker

    def _set_extra_bundles_aside(self, parts: Sequence[Part]) -> None:
        """Makes a gang of each bundle beyond the minimum.

        Its pods start and go together, so they cannot be elastic pods, which go singly.
        """
        owner_group = self._link.owner_group
        for part in (part for part in parts if part.bundle > 1):
            pods = [pod for pod in self._live() if stages.part_of(pod) == part.role and _link_of(pod).bundle]
            in_order = sorted(pods, key=lambda pod: (not pod.node, pod.created, _link_of(pod).bundle))
            extra = list(dict.fromkeys(_link_of(pod).bundle for pod in in_order))[part.minimum // part.bundle :]
            has_started = any(pod.node for pod in self._live())
            for pod in self._members:
                if (bundle := _link_of(pod).bundle) in extra:
                    gang = GangId(owner_group.namespace, f"{owner_group.name}-{bundle}", f"{owner_group.tie} {bundle}")
                    blocker = None if has_started else WaitingForCluster(str(owner_group))
                    self._set_aside[pod.key] = Membership(gang, part.bundle, part.role), blocker

    def _grouped(self, pod: Pod, spec: GangSpec) -> Pod:
        """The pod with the membership, policy, priority and blocker that the spec gives it."""
        link, group = _link_of(pod), spec.group
        self.ignored.update((f"gang {link.owner_group}", name) for name in link.ignored)
        membership, blocker = self._set_aside.get(pod.key) or (self._membership(pod, spec), spec.blocker)
        name = (group.priority_class if group else "") or spec.priority_class or link.priority_class
        priority, named = self._priority(pod, link, group, name), self._lookups.find(PriorityClass, name)
        protection = group.protection if group and group.protection is not None else link.protection
        if protection is None and link.dialect == Dialect.KAI and priority >= _KAI_PROTECTS_FROM:
            protection = Protection.NOT_PREEMPTIBLE
        policy = replace(
            pod.policy,
            queue=pod.policy.queue or spec.queue or link.queue,
            protection=max(pod.policy.protection, protection or Protection.NONE, spec.protection),
            may_evict=pod.policy.may_evict and all(each.may_evict for each in (group, named) if each),
        )
        return replace(pod, membership=membership, policy=policy, priority=priority, blocker=pod.blocker or blocker)

    def _with_topology(self, pod: Pod) -> Pod:
        constraints, blocker = self._topology.of(pod, pod.membership.gang), self._topology.blocker_of(pod)
        if not constraints and not blocker:
            return pod
        return replace(pod, spec=replace(pod.spec, topology_constraints=constraints), blocker=pod.blocker or blocker)

    def _membership(self, pod: Pod, spec: GangSpec) -> Membership:
        if spec.minimum is None:
            return pod.membership
        if not spec.minimum:
            return Membership(GangId(pod.namespace, pod.name), 1, created=spec.created)
        return replace(
            pod.membership,
            gang=self._link.owner_group,
            minimum=spec.minimum,
            roles=tuple(sorted((role, count) for role, count in spec.roles.items() if count > 0)),
            created=None if spec.created == math.inf else spec.created,
            is_of_this_run=spec.is_one_run,
            is_essential=stages.part_of(pod).lower() in _ESSENTIAL_ROLES,
            subgroup=_link_of(pod).bundle,
        )

    def _priority(self, pod: Pod, link: Link, group: PodGroup | None, name: str) -> int:
        if group and group.priority is not None:
            return group.priority
        if found := self._lookups.find(PriorityClass, name):
            return found.value
        if link.dialect != Dialect.KAI or (pod.priority and not name):
            return pod.priority
        default = None if name else self._lookups.find(PriorityClass, DEFAULT_CLASS)
        return default.value if default else _KAI_PRIORITIES.get(name, pod.priority or _KAI_PRIORITIES[""])

    def _add_placeholders(self, spec: GangSpec) -> None:
        """Adds the placeholders, once the real members are enough.

        Until then, the gang's reason for waiting should count those alone.
        """
        gang = [pod for pod in self.pods.values() if pod.key not in self._set_aside]
        present = [pod for pod in gang if stages.counts(pod) and (pod.node or not (pod.gates or pod.blocker))]
        placeholders = [each for each in spec.placeholders if each.pods > 0]
        if not placeholders or not present or len(present) < (spec.minimum or 0) or not self._live():
            return
        count = sum(each.pods for each in placeholders)
        if count > MAX_PLACEHOLDERS:
            blocker = Unsupported(f"later stages of more than {MAX_PLACEHOLDERS:,} pods")
            self.pods |= {pod.key: replace(pod, blocker=pod.blocker or blocker) for pod in gang}
            return
        # Nobody is evicted for pods that do not exist, once the gang has started without them.
        may_evict = any(pod.waits for pod in present)
        constraints = self._topology.of(replace(present[0], labels={}, rank=None), present[0].membership.gang)
        self.pods |= {pod.key: pod for pod in _placeholder_pods(present[0], constraints, placeholders, may_evict)}


def _placeholder_pods(
    sample: Pod, constraints: tuple[TopologyConstraint, ...], placeholders: list[Placeholder], may_evict: bool
) -> Iterator[Pod]:
    gang, totals = sample.membership.gang, Counter[str]()
    for each in placeholders:
        totals[each.role] += each.pods
    policy = replace(sample.policy, may_evict=sample.policy.may_evict and may_evict)
    for number, each in enumerate(placeholders):
        role = f"{each.role} (yet to be created)".strip()
        minimum = (sample.membership.minimum or 0) + totals.total()
        membership = replace(sample.membership, minimum=minimum, role=role, role_minimum=totals[each.role])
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


def _says_more(link: Link) -> bool:
    """Whether a link changes its pod even where the owners say nothing."""
    return bool(link.dialect or link.topology_request or link.ignored)


def _link_of(pod: Pod) -> Link:
    assert pod.link
    return pod.link


def _resized(parts: tuple[Part, ...], size: int | None) -> tuple[Part, ...]:
    """The parts, with the last one resized to make up this size.

    During a rollout the owner has the new size, and each gang's pods the one that they were made with.
    """
    if size is None or not parts:
        return parts
    last = max(size - sum(part.count for part in parts[:-1]), 0)
    return (*parts[:-1], replace(parts[-1], count=last, minimum=last))
