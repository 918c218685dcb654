"""The room that is held for pods that have been moved.

It is held from when such a pod is told to stop, as a nomination that is written nowhere: first a placeholder's, and
then its replacement's. The hold ends when the replacement is bound, or the Move expires.
"""

import math
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from gangline.model.moves import Move, MovedPod
from gangline.model.nodes import Toleration
from gangline.model.pod_spec import PodSpec
from gangline.model.pods import HELD, GangId, Membership, Pod, PodPolicy

_MOVED = "moved"

_Maker = tuple[str, str]  # a controller's UID, or a gang's namespace and name


class MoveIndex:
    """The Moves, and the pods that could be their replacements. It must be told of every pod while there are any."""

    def __init__(self, pods: Mapping[str, Pod]) -> None:
        self.declared: dict[str, Move] = {}
        self.holding: set[str] = set()  # the Moves that hold room, as of the last `refresh`
        self.next_expiry: float | None = None
        self._pods, self._now, self._is_outdated = pods, -math.inf, False
        self._theirs: dict[_Maker, dict[str, None]] = {}  # the keys of the pods that each maker of a moved pod has had
        self._placeholders: set[str] = set()
        self._nominated: dict[str, tuple[Pod, Pod]] = {}  # replacements, as they came and as they were given a node

    def set(self, name: str, move: Move | None) -> None:
        self.declared.pop(name, None)
        if move:
            self.declared[name] = move
        moved = (pod for each in self.declared.values() for pod in each.pods)
        self._theirs, self._is_outdated = {maker: {} for pod in moved for maker in _makers_of_moved(pod)}, True
        for pod in self._pods.values() if self._theirs else ():
            self.note(pod)

    def note(self, pod: Pod) -> None:
        """Takes note that a pod has come, changed or gone."""
        for maker in _makers(pod):
            if maker in self._theirs and not pod.is_placeholder:
                self._theirs[maker][pod.key], self._is_outdated = None, True

    def advance(self, now: float) -> None:
        self._is_outdated |= any((self._now < each.expires) != (now < each.expires) for each in self.declared.values())
        self._now = now

    def is_being_moved(self, pod: Pod) -> bool:
        """Whether some pod of its controller or gang is. Two such Moves could not tell their replacements apart."""
        return any(maker in self._theirs for maker in _makers(pod))

    def refresh(self, scheduler: str) -> Iterator[tuple[str, Pod | None]]:
        """Yields each pod as it should be now, or None for a placeholder that is gone."""
        if not self._is_outdated:
            return
        plain = {key: came for key, (came, given) in self._nominated.items() if self._pods.get(key) == given}
        pods: dict[str, Pod | None] = dict.fromkeys(self._placeholders) | plain
        self.holding, self._placeholders, self._nominated = set(), set(), {}
        for _, move in sorted(self.declared.items()):
            for moved, pod in self._awaited(move) if self._now < move.expires else ():
                self.holding.add(move.name)
                if pod is None:
                    placeholder = _placeholder(moved, move.time, scheduler)
                    pods[placeholder.key] = placeholder
                    self._placeholders.add(placeholder.key)
                elif not pod.nominated or pod.nominated_by == HELD:
                    pods[pod.key] = given = replace(pod, nominated=moved.node, nominated_by=HELD)
                    self._nominated[pod.key] = plain.get(pod.key, pod), given
        self.next_expiry = min((self.declared[name].expires for name in self.holding), default=None)
        yield from pods.items()
        self._is_outdated = False

    def _awaited(self, move: Move) -> Iterator[tuple[MovedPod, Pod | None]]:
        """The pods that have been told to stop and do not run again, each with any waiting replacement."""
        left = [each for each in move.pods if not self._still_runs(each, move.time)]
        keys = {key for each in left for maker in _makers_of_moved(each) for key in self._theirs[maker]}
        made = (pod for key in sorted(keys) if (pod := self._pods.get(key)) and move.time <= pod.created)
        alike: dict[tuple[_Maker, object], dict[str, Pod]] = {}
        for pod in sorted(
            (pod for pod in made if pod.waits or (pod.node and not pod.is_rejected)), key=lambda pod: not pod.node
        ):
            for maker in _makers(pod):
                alike.setdefault((maker, pod.spec.requests), {})[pod.key] = pod
        matched: dict[MovedPod, Pod] = {}
        # A namesake first, then one that is bound where the room was held, and then any.
        for suits in (lambda x, pod: pod.name == x.name, lambda x, pod: pod.node == x.node, lambda x, pod: True):
            for each in (each for each in left if each not in matched):
                pods = (
                    pod for maker in _makers_of_moved(each) for pod in alike.get((maker, each.requests), {}).values()
                )
                if found := next((pod for pod in pods if suits(each, pod)), None):
                    matched[each] = found
                    for maker in _makers(found):
                        del alike[maker, found.spec.requests][found.key]
        return ((each, matched.get(each)) for each in left if each not in matched or matched[each].waits)

    def _still_runs(self, moved: MovedPod, time: float) -> bool:
        """Whether its eviction has been called off, or is yet to be carried out."""
        pod = self._pods.get(moved.key)
        return pod is not None and pod.occupies and pod.deleted is None and pod.created < time


def _makers(pod: Pod) -> tuple[_Maker, ...]:
    gang = pod.membership.gang
    return ((pod.controller, ""),) if gang.is_lone else ((pod.controller, ""), (gang.namespace, gang.name))


def _makers_of_moved(moved: MovedPod) -> tuple[_Maker, ...]:
    return ((moved.controller, ""), (moved.namespace, moved.gang)) if moved.gang else ((moved.controller, ""),)


def _placeholder(moved: MovedPod, time: float, scheduler: str) -> Pod:
    """It passes every filter that the pod did, and is gated so that it keeps to its node."""
    name = f"{moved.name} ({_MOVED})"
    return Pod(
        f"{moved.namespace}/{name}",
        moved.namespace,
        name,
        "",
        {},
        PodSpec(moved.requests, tolerations=(Toleration(operator="Exists"),)),
        Membership(GangId(moved.namespace, moved.name, _MOVED), 1),
        scheduler,
        PodPolicy(moved.queue, may_evict=False, runtime=0),
        moved.priority,
        time,
        gates=(_MOVED,),
        nominated=moved.node,
        nominated_by=HELD,
        is_placeholder=True,
    )
