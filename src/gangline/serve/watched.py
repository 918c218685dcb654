"""The cluster as the watches show it, for a process that never writes to it."""

from collections.abc import Callable

from gangline.engine.api import Engine
from gangline.formats.kubernetes import wire
from gangline.history.records import Ending
from gangline.live import clock
from gangline.live.cache import Cache, Key
from gangline.model.cluster import ClusterObject
from gangline.model.pods import GangId, Pod
from gangline.serve.disruptions import disruption_of, with_its_preemptor


class WatchedCluster(Cache):
    """A cache that tells of each change. Its engine only groups pods, and never plans."""

    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        self._disruptions: dict[str, Ending] = {}  # by the pod's UID
        self._pod_keys: dict[str, str] = {}  # likewise
        self.on_change: Callable[[Key], None] = lambda key: None
        self.on_pod: Callable[[Pod], None] = lambda pod: None
        self.before_pod_stops: Callable[[Pod], None] = lambda pod: None
        self.before_pod_goes: Callable[[Pod], None] = lambda pod: None

    def pod(self, key: str) -> Pod | None:
        return pod if isinstance(pod := self.seen.get((Pod, key)), Pod) else None

    def disruption(self, pod: Pod) -> Ending | None:
        """What its DisruptionTarget condition says."""
        found = self._disruptions.get(pod.uid)
        return found and with_its_preemptor(found, self._gang_of)

    def is_in_sync(self) -> bool:
        return not self.out_of_sync

    def tidy(self) -> None:
        """Lets go of what is kept for the next pass, since none comes."""
        self.engine.advance(clock.now())
        self.forget_old_pods()
        self.forget_node_changes()

    def put(self, item: ClusterObject) -> None:
        if self.seen.get(key := (type(item), item.key)) != item:
            self.on_change(key)
        super().put(item)

    def put_pod(self, pod: Pod, source: wire.Pod) -> None:
        if (old := self.pod(pod.key)) and old.uid != pod.uid:
            self._let_go(old)
        elif old and old.deleted is None and pod.deleted is not None:
            self.before_pod_stops(old)
        if disruption := disruption_of(source.status):
            self._disruptions[pod.uid] = disruption
        else:
            self._disruptions.pop(pod.uid, None)
        self._pod_keys[pod.uid] = pod.key
        super().put_pod(pod, source)
        self.on_pod(pod)

    def remove(self, kind: type[ClusterObject], key: str) -> None:
        if kind is Pod and (old := self.pod(key)):
            self._let_go(old)
        self.on_change((kind, key))
        super().remove(kind, key)

    def _let_go(self, pod: Pod) -> None:
        self.before_pod_goes(pod)
        self._disruptions.pop(pod.uid, None)
        self._pod_keys.pop(pod.uid, None)

    def _gang_of(self, uid: str) -> GangId | None:
        pod = self.engine.pods.get(self._pod_keys.get(uid, ""))
        return pod.membership.gang if pod else None
