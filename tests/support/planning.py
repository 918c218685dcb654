"""Plans a declared cluster. Every plan that a test sees has been audited, and made again without batching."""

import copy
import json

from msgspec.structs import replace

from gangline.engine.api import Engine
from gangline.model.dated import DatedReservation
from gangline.model.devices import ResourceClaim, ResourceSlice
from gangline.model.nodes import Node
from gangline.model.plans import Feedback
from gangline.model.pods import Pod
from gangline.model.settings import Settings
from gangline.render.messages import message
from gangline.render.queue_messages import denials_in_words
from tests.oracle.plans import Audit
from tests.support.builders import GPU, NOW, flatten, kind_of


def read(manifest):
    kind = kind_of(manifest)
    return kind.read(kind.decode(json.dumps(manifest).encode()))


def engine_of(*manifests, **settings):
    return Engine(Settings(**settings), map(read, flatten(*manifests)))


def plan_of(objects, settings=None, now=NOW, explained=()):
    """The plan of an engine that has just started. It is not audited."""
    return Engine(settings or Settings(), objects).schedule(now, explain=explained)


class AuditedEngine(Engine):
    """An engine whose plans are audited, and whose cluster state tests may look into."""

    def __init__(self, objects=(), settings=None):
        super().__init__(settings or Settings(), objects)
        self.cluster = self._cluster

    def given_pods(self):
        return [item for item in self.objects() if isinstance(item, Pod)]

    def audited_plan(self, now=NOW, feedback=None):
        """The plan of one pass, which must leave the cluster state as it was."""
        cluster = self.cluster
        self.advance(now)
        before = copy.deepcopy(self.contents())
        plan = self.schedule(now, feedback or Feedback())
        assert self.contents() == before, "the pass left something behind in the cluster state"
        audit, rows = self.audit(now), cluster.nodes.row_of
        audit.check_free(
            *(
                {(name, r): int(view.free(r)[row]) for name, row in rows.items() for r in cluster.nodes.allocatable}
                for view in (cluster.now, cluster.later)
            )
        )
        audit.check_plan(plan)
        audit.check_costs(plan)
        return plan

    def audit(self, now=NOW):
        """The audit of this moment. It takes the engine's word for operators' gangs and other schedulers' queues.

        It does so too for each reservation's nodes, and for how many cards nodes and pods with devices count as, and
        then checks the devices themselves.
        """
        cluster, chosen = self.cluster, {each.reservation.name: each.nodes for each in self.reservations(now)}
        objects = [
            replace(item, nodes=frozenset(chosen[item.name])) if isinstance(item, DatedReservation) else item
            for item in self.objects()
        ]
        if any(isinstance(item, ResourceSlice | ResourceClaim) for item in objects):
            others = [item for item in objects if not isinstance(item, Pod | Node)]
            return Audit([*others, *self.pods.values(), *self.nodes()], self.settings, now, given=objects)
        is_grouped = cluster.owners.members or any(pod.is_placeholder for pod in self.pods.values())
        if not is_grouped and not cluster.queue_sources.foreign:
            return Audit(objects, self.settings, now)
        others = [item for item in objects if not isinstance(item, Pod)]
        grouped = [*others, *self.pods.values(), *self.queues.values()]
        return Audit(grouped, self.settings, now, cluster.queue_sources.default_queues)

    def contents(self):
        """All that the views hold, by node name, so that two engines can be compared."""
        names = self.cluster.nodes.names
        return [
            {key: {names[row]: count for row, count in by_row.items()} for key, by_row in tallies.items()}
            for view in (self.cluster.now, self.cluster.later)
            for tallies in (view.used, view.tags)
        ]

    def is_empty(self):
        """Whether nothing is left of any pod, node or volume."""
        return not (self.claims or any(self.contents()) or self.cluster.nodes.row_of)


class Planned:
    """The plan for some manifests, by pod name."""

    def __init__(self, *manifests, now=NOW, **settings):
        self.objects = [read(manifest) for manifest in flatten(*manifests)]
        self.engine = AuditedEngine(self.objects, Settings(**settings))
        self.plan = self.engine.audited_plan(now)
        reference = plan_of(self.objects, replace(self.engine.settings, batching=False), now)
        # The reference may ask for a needless pass, for a gang whose older twin has shown that waiting will not help.
        assert replace(reference, expires=self.plan.expires) == self.plan
        self.binds = {bind.pod.name: bind.node for bind in self.plan.binds}
        self.nominations = {nomination.pod.name: nomination.node for nomination in self.plan.nominations}
        self.evicted = sorted(eviction.pod.name for eviction in self.plan.evictions)
        self.why = {pod.name: entry.reason for entry in self.plan.waiting for pod in entry.pods}
        self.reasons = {name: reason.code for name, reason in self.why.items()}

    def where(self, name):
        """The nodes given to the pod, or to the pods name-0, name-1 and so on."""
        return sorted(node for pod, node in self.binds.items() if name in (pod, pod.rsplit("-", 1)[0]))

    def count(self, *names):
        return [len(self.where(name)) for name in names]

    def message(self, name):
        return message(self.why[name])

    def shares(self, resource=GPU):
        statuses = self.engine.report(NOW).queues
        return {s.queue.name: s.share.get(resource, 0) for s in statuses if s.queue.name != "default"}

    def denials(self, name):
        plan = self.engine.schedule(NOW, explain=self.engine.waiting_gangs)
        entry = next(entry for entry in plan.waiting if name in [pod.name for pod in entry.pods])
        return [words for words, _ in denials_in_words(entry)]

    def feasible(self, name):
        ((_, nodes),) = self.engine.feasible_nodes(pod for pod in self.engine.pods.values() if pod.name == name)
        return nodes
