"""A gang's members, and what follows from them by docs/gangs.md."""

import math
from collections import Counter
from collections.abc import Collection, Container, Mapping, Sequence

from gangline.model.pods import Phase, Pod, Protection


class Gang:
    """The pods of one gang, in any state. Those without a live member have no queue, priority or age."""

    def __init__(self, members: Sequence[Pod], default_queue: str, owners_created: Mapping[str, float]) -> None:
        self.id, self.members = members[0].membership.gang, members
        active = [pod for pod in members if pod.phase is Phase.ACTIVE]
        self.live = [pod for pod in active if pod.deleted is None]
        self.running = [pod for pod in self.live if pod.node]
        self.waiting = [pod for pod in self.live if not pod.node]  # with placeholders
        self.placeable = [pod for pod in self.waiting if not pod.gates and not pod.blocker]

        controllers = {"", *(pod.controller for pod in self.live if not pod.is_placeholder)}
        this_run = [pod for pod in members if pod.controller in controllers or pod.membership.is_of_this_run]
        self.succeeded = [pod for pod in this_run if pod.phase is Phase.SUCCEEDED and not pod.disrupted]
        self.terminating = [pod for pod in this_run if pod.phase is Phase.ACTIVE and pod.node and pod.deleted]
        self._this_run = this_run

        self.queues = {pod.policy.queue or default_queue for pod in self.live}
        first = min(self.live or members, key=lambda pod: (-pod.priority, pod.created, len(pod.name), pod.name))
        self.queue, self.priority = first.policy.queue or default_queue, first.priority
        self.may_evict = all(pod.policy.may_evict for pod in self.live)
        self.protection = max((pod.policy.protection for pod in self.running), default=Protection.NONE)
        self.created = min(
            [pod.membership.created for pod in self.live if pod.membership.created is not None]
            or [owners_created[pod.controller] for pod in self.live if pod.controller in owners_created]
            or [pod.created for pod in self.waiting or members]
        )

    def minimum(self, with_placeholders: bool = False) -> tuple[int, Counter[str]]:
        """How many members it needs in all, and of each role. Where members disagree, the largest figure holds."""
        live = [pod for pod in self.live if with_placeholders or not pod.is_placeholder]
        roles: Counter[str] = Counter()
        for listed in {pod.membership.roles for pod in live}:
            roles |= Counter(dict(listed))
        for pod in self._this_run:
            if pod.membership.role_minimum and (with_placeholders or not pod.is_placeholder):
                roles[pod.membership.role] = max(roles[pod.membership.role], pod.membership.role_minimum)
        return max((pod.membership.minimum or 0 for pod in live + self.succeeded), default=0), roles

    def missing(self, present: Collection[Pod], with_placeholders: bool = False) -> int:
        """How many members it lacks with these and those that have succeeded."""
        total, roles = self.minimum(with_placeholders)
        have = Counter(pod.membership.role for pod in (*present, *self.succeeded))
        return max(total - have.total(), (roles - have).total())

    def is_whole(self, starting: Container[str] = (), evicted: Container[str] = ()) -> bool:
        """Whether it has its minimum once these pods have started and those have gone."""
        present = [pod for pod in self.running if pod.key not in evicted]
        present += [pod for pod in self.waiting if pod.key in starting and not pod.is_placeholder]
        return self.minimum()[0] > 0 and not self.missing(present)

    def waits_since(self) -> float:
        """When the last member that its minimum needs was created."""
        needed = max(self.missing(self.running, with_placeholders=True), 1)
        return max(sorted(pod.created for pod in self.placeable)[:needed], default=math.inf)

    def runs_since(self) -> float:
        """When the last member that its minimum needs started."""
        needed = max(self.missing(()), 1) if self.minimum()[0] else len(self.running)
        return max(sorted(pod.started for pod in self.running)[:needed])
