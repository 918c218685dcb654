"""Which members of a gang are not interchangeable: the essential ones, and those in subgroups."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from gangline.engine.gangs.members import counts, link_of
from gangline.engine.gangs.owner_group import OwnerGroup
from gangline.engine.gangs.sizing import Size
from gangline.model.owners import Partitioning
from gangline.model.pods import Pod
from gangline.model.selectors import matches

_ESSENTIAL_ROLES = frozenset({"driver", "master", "chief", "head", "headgroup", "leader", "launcher", "scheduler"})


class Subgroups(NamedTuple):
    """By the key of each pod that has one: its subgroup with that one's size, and the role that its PodGroup gives."""

    of: dict[str, tuple[str, int]]
    roles: dict[str, str]


def essential_members(pods: Sequence[Pod], owners: OwnerGroup) -> set[str]:
    """The keys of the pods that own others, or that their operator makes the job's head or rendezvous host."""
    controllers = {pod.controller for pod in pods} - {""}
    hosts = {part.role for part in owners.workload.parts if part.hosts_rendezvous} if owners.workload else set()
    return {
        pod.key
        for pod in pods
        if (part := link_of(pod).part) in _ESSENTIAL_ROLES
        or pod.uid in controllers
        or (part in hosts and pod.rank and pod.rank[1] == 0)
    }


def essentials_needed(size: Size, owners: OwnerGroup) -> int:
    """How many essential members the workload has at this stage, whether or not they exist."""
    ranked = {link_of(pod).part for pod in owners.members if pod.rank}
    gone, needed = owners.deleted_by_jobs(), 0
    for part in owners.parts:
        now = size.quorum.roles.get(part.role, part.minimum) - max(gone[part.role], part.done)
        if part.role in _ESSENTIAL_ROLES:
            needed += max(now, 0)
        elif part.hosts_rendezvous and part.role in ranked:
            needed += 1
    return needed


def subgroups_of(pods: Sequence[Pod], owners: OwnerGroup, size: Size) -> Subgroups:
    """The multi-host replicas and partitions. A partitioning's minimum is added to the size, as that of a role."""
    subgroups, hosts = Subgroups({}, {}), {part.role: part.bundle for part in owners.parts}
    if replicas := [pod for pod in pods if link_of(pod).bundle]:
        present = Counter(link_of(pod).bundle for pod in replicas if counts(pod))
        for pod in replicas:
            link = link_of(pod)
            if (members := max(hosts.get(link.part, 0), present[link.bundle])) > 1:
                subgroups.of[pod.key] = link.bundle, members
    partitionings = owners.group.partitionings if owners.group else ()
    for each in partitionings:
        theirs = [pod for pod in pods if matches(each.pods, pod.labels) and all(k in pod.labels for k in each.keys)]
        pods = _without(pods, theirs)
        _partition(each, theirs, size, subgroups)
    return subgroups


def _without(pods: Sequence[Pod], others: Sequence[Pod]) -> list[Pod]:
    keys = {pod.key for pod in others}
    return [pod for pod in pods if pod.key not in keys]


def _partition(policy: Partitioning, pods: list[Pod], size: Size, subgroups: Subgroups) -> None:
    names = {pod.key: " ".join([policy.name, *(pod.labels[key] for key in policy.keys)]) for pod in pods}
    present = Counter(names[pod.key] for pod in pods if counts(pod))
    if size.quorum.later and (len(present) < policy.minimum or any(n < policy.size for n in present.values())):
        return  # the rest may be of a later stage
    # The size of a sole subgroup is only its minimum, which the role keeps.
    is_sole = len(present) == 1 and policy.minimum == 1 and present.total() > policy.size
    if policy.size > 1 and not is_sole:
        subgroups.of.update((key, (name, policy.size)) for key, name in names.items())
    if not policy.minimum:
        return
    tasks = {pod.membership.role for pod in pods}
    if tasks.isdisjoint(size.roles) and policy.name not in size.roles:
        subgroups.roles.update(dict.fromkeys(names, policy.name))
        size.roles[policy.name] = min(policy.size * policy.minimum, size.minimum or 0)
    elif len(tasks) == 1 and (task := min(tasks)) in size.roles and not size.quorum.later:
        size.roles[task] = max(size.roles[task], min(policy.size * policy.minimum, size.minimum or 0))
