"""Plans a declared cluster. Every plan that a test sees has been audited, and made again without batching."""

import copy
import json

from msgspec.structs import replace

from gangline.engine.api.reports import survey
from gangline.engine.cluster.state import ClusterState
from gangline.engine.placement.diagnosis import feasible_nodes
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


def contents(ledger):
    """All that the views hold, by node name, so that two ledgers can be compared."""
    names = ledger.nodes.names
    return [
        {key: {names[row]: count for row, count in by_row.items()} for key, by_row in tallies.items()}
        for view in (ledger.now, ledger.later)
        for tallies in (view.used, view.tags)
    ]


def as_cast(ledger, objects):
    """The audit knows only pods as they are cast, and our own Queues."""
    if not ledger.owners.members and not ledger.queue_sources.foreign:
        return objects
    return [*(item for item in objects if not isinstance(item, Pod)), *ledger.pods.values(), *ledger.queues.values()]


def audited_plan(ledger, objects, now=NOW):
    ledger.advance(now)
    before = copy.deepcopy(contents(ledger))
    plan = decide(ledger, now)
    assert contents(ledger) == before, "the pass left something behind in the ledger"
    audit = Audit(as_cast(ledger, objects), ledger.settings, now)
    rows = ledger.nodes.row_of
    audit.check_free(
        *(
            {(name, r): int(view.free(r)[row]) for name, row in rows.items() for r in ledger.nodes.allocatable}
            for view in (ledger.now, ledger.later)
        )
    )
    audit.check_plan(plan)
    return plan


class Planned:
    def __init__(self, *manifests, now=NOW, **settings):
        self.objects = [read(manifest) for manifest in flatten(*manifests)]
        self.ledger = ClusterState(Settings(**settings), self.objects)
        self.plan = audited_plan(self.ledger, self.objects, now)
        assert decide(ClusterState(replace(self.ledger.settings, batching=False), self.objects), now) == self.plan
        self.binds = {bind.pod.name: bind.node for bind in self.plan.binds}
        self.nominations = {nomination.pod.name: nomination.node for nomination in self.plan.nominations}
        self.evicted = sorted(eviction.pod.name for eviction in self.plan.evictions)
        self.why = {pod.name: entry.reason for entry in self.plan.waiting for pod in entry.pods}
        self.reasons = {name: reason.code for name, reason in self.why.items()}

    def audit(self):
        return Audit(as_cast(self.ledger, self.objects), self.ledger.settings, NOW)

    def where(self, name):
        """The nodes given to the pod, or to the pods name-0, name-1 and so on."""
        return sorted(node for pod, node in self.binds.items() if name in (pod, pod.rsplit("-", 1)[0]))

    def count(self, *names):
        return [len(self.where(name)) for name in names]

    def message(self, name):
        return message(self.why[name])

    def shares(self, resource=GPU):
        return {
            s.queue.name: s.share.get(resource, 0) for s in survey(self.ledger, NOW)[0] if s.queue.name != "default"
        }

    def objections(self, name):
        plan = decide(self.ledger, NOW, explained=self.ledger.gang_index.waiting)
        entry = next(entry for entry in plan.waiting if name in [pod.name for pod in entry.pods])
        return [denial_in_words(*objection) for objection in entry.denials]

    def feasible(self, name):
        pod = next(pod for pod in self.ledger.pods.values() if pod.name == name)
        return feasible_nodes(self.ledger, self.ledger.shape_of(pod))
