"""Plans a declared cluster. Every plan that a test sees has been audited, and made again without batching."""

import copy
import json

from msgspec.structs import replace

from gangline.engine.api.reports import survey
from gangline.engine.api.settle import carry_out, settle
from gangline.engine.cluster.state import ClusterState
from gangline.engine.placement.diagnosis import feasible_nodes
from gangline.engine.plugins.volumes.store import VolumeStore
from gangline.engine.scheduling.schedule import decide
from gangline.model.pods import Pod
from gangline.model.settings import Settings
from gangline.render.messages import message
from gangline.render.queue_messages import denial_in_words
from tests.oracle.plans import Audit
from tests.support.builders import GPU, NOW, flatten, kind_of


def read(manifest):
    kind = kind_of(manifest)
    return kind.read(kind.decode(json.dumps(manifest).encode()))


def plan_of(objects, settings=None, now=NOW, explained=()):
    """The plan of an engine that has just started. It is not audited."""
    return decide(ClusterState(settings or Settings(), objects), now, explained=explained)


class AuditedEngine:
    """An engine that is kept from pass to pass, and has each of its plans audited."""

    def __init__(self, objects=(), settings=None):
        self.settings = settings or Settings()
        self.ledger = ClusterState(self.settings, objects)

    def put(self, item):
        self.ledger.put(item)

    def remove(self, kind, key):
        self.ledger.remove(kind, key)

    def objects(self):
        """All that it has been given, as it was given."""
        return list(self.ledger.given.values())

    def pods(self):
        return [item for item in self.objects() if isinstance(item, Pod)]

    def schedule(self, now=NOW):
        """The plan of one pass, which must leave the cluster state as it was."""
        ledger = self.ledger
        ledger.advance(now)
        before = copy.deepcopy(self.contents())
        plan = decide(ledger, now)
        assert self.contents() == before, "the pass left something behind in the cluster state"
        audit, rows = self.audit(now), ledger.nodes.row_of
        audit.check_free(
            *(
                {(name, r): int(view.free(r)[row]) for name, row in rows.items() for r in ledger.nodes.allocatable}
                for view in (ledger.now, ledger.later)
            )
        )
        audit.check_plan(plan)
        return plan

    def carry_out(self, plan, now=NOW):
        carry_out(self.ledger, plan, now)

    def comes_to_rest(self, now=NOW):
        return settle(self.ledger, now)[1]

    def queue_report(self, now=NOW):
        return survey(self.ledger, now)[0]

    def audit(self, now=NOW):
        """The audit of this moment. It takes the engine's word for operators' gangs and other schedulers' queues."""
        ledger, objects = self.ledger, self.objects()
        if not ledger.owners.members and not ledger.queue_sources.foreign:
            return Audit(objects, self.settings, now)
        others = [item for item in objects if not isinstance(item, Pod)]
        grouped = [*others, *ledger.pods.values(), *ledger.queues.values()]
        return Audit(grouped, self.settings, now, ledger.queue_sources.default_queues)

    def contents(self):
        """All that the views hold, by node name, so that two engines can be compared."""
        names = self.ledger.nodes.names
        return [
            {key: {names[row]: count for row, count in by_row.items()} for key, by_row in tallies.items()}
            for view in (self.ledger.now, self.ledger.later)
            for tallies in (view.used, view.tags)
        ]

    def is_empty(self):
        """Whether nothing is left of any pod, node or volume."""
        self.ledger.refresh()
        return not (any(self.contents()) or self.ledger.store(VolumeStore).resolved or self.ledger.nodes.row_of)


class Planned:
    """The plan for some manifests, by pod name."""

    def __init__(self, *manifests, now=NOW, **settings):
        self.objects = [read(manifest) for manifest in flatten(*manifests)]
        self.engine = AuditedEngine(self.objects, Settings(**settings))
        self.ledger, self.plan = self.engine.ledger, self.engine.schedule(now)
        assert plan_of(self.objects, replace(self.engine.settings, batching=False), now) == self.plan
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
        return {s.queue.name: s.share.get(resource, 0) for s in self.engine.queue_report() if s.queue.name != "default"}

    def objections(self, name):
        plan = decide(self.ledger, NOW, explained=self.ledger.gang_index.waiting)
        entry = next(entry for entry in plan.waiting if name in [pod.name for pod in entry.pods])
        return [denial_in_words(*objection) for objection in entry.denials]

    def feasible(self, name):
        pod = next(pod for pod in self.ledger.pods.values() if pod.name == name)
        return feasible_nodes(self.ledger, self.ledger.shape_of(pod))
