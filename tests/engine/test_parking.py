"""What wakes a gang that has been refused, and what does not."""

import pytest
from msgspec.structs import replace

from gangline.engine.api import Reasons
from gangline.model.pods import Pod
from tests.support.builders import NOW, beside, flatten, gang, node, nodes, pod, pods, queue
from tests.support.networks import racks
from tests.support.planning import engine_of, read


class LongLived:
    """An engine that carries out its plans. `effort` is the last one's searches and proofs."""

    def __init__(self, *manifests):
        self.engine = engine_of(*manifests)
        self.first = self.after()

    def after(self, *manifests, gone=()):
        for manifest in flatten(*manifests):
            self.engine.put(read(manifest))
        for name in gone:
            self.engine.remove(Pod, f"default/{name}")
        plan = self.engine.schedule(NOW, reasons=Reasons.CHANGED)
        self.engine.assume(plan, NOW)
        self.searches, self.proofs = plan.effort.searches, plan.effort.proofs
        return plan


def names(plan):
    return sorted(bind.pod.name for bind in plan.binds)


def stuck(count):
    return [gang(f"stuck{index}", 3, gpu=8) for index in range(count)]


def test_like_gangs_share_one_proof_and_are_reported_once():
    cluster = LongLived(nodes(2, gpu=8), *stuck(50))
    assert (cluster.first.parked, len(cluster.first.changed), cluster.searches, cluster.proofs) == (50, 50, 0, 1)
    plan = cluster.after(pod("small", gpu=1))
    assert (names(plan), plan.changed, cluster.searches, cluster.proofs) == (["small"], (), 1, 0)


def test_gangs_that_no_one_rack_has_room_for_share_one_proof_too():
    waiting = [gang(f"g{index}", 2, gpu=8, notes={"topology-required": "rack"}) for index in range(9)]
    running = pods("busy", 3, gpu=4, on=["a0", "b0", "b1"])
    cluster = LongLived(racks(a=2, b=2), running, *waiting)
    cluster.after(gone=["busy-1"])
    assert (cluster.first.parked, cluster.searches, cluster.proofs) == (9, 0, 1)
    assert names(cluster.after(gone=["busy-2"])) == ["g0-0", "g0-1"]


def test_a_gang_that_joins_a_parked_class_is_reported_alone():
    cluster = LongLived(nodes(2, gpu=8), *stuck(3))
    assert [str(entry.gang) for entry in cluster.after(gang("late", 3, gpu=8)).changed] == ["default/late"]


def test_a_new_node_wakes_what_could_never_fit():
    cluster = LongLived(nodes(2, gpu=8), *stuck(2))
    assert names(cluster.after(node("more", gpu=8))) == ["stuck0-0", "stuck0-1", "stuck0-2"]


def test_only_room_that_a_gang_could_use_is_looked_at():
    running = pod("near", gpu=8, on="n0"), pod("far", cpu=1, on="cpu")
    cluster = LongLived(node("n0", gpu=8, pool="a"), node("cpu"), *running, pod("p", gpu=8, nodeSelector={"pool": "a"}))
    cluster.after(gone=["far"])
    assert (cluster.searches, cluster.proofs) == (0, 0)
    assert names(cluster.after(gone=["near"])) == ["p"]


def test_a_pod_that_has_only_started_frees_nothing():
    cluster = LongLived(node("n0", gpu=8), pod("runs", gpu=8, on="n0"), pod("p", gpu=8))
    cluster.engine.put(replace(cluster.engine.pods["default/runs"], started=NOW + 1))
    cluster.after()
    assert (cluster.searches, cluster.proofs) == (0, 0)


def test_a_lost_search_is_not_repeated_until_a_pod_for_its_affinity_comes():
    cluster = LongLived(nodes(2), pod("lonely", affinity=beside(app="db")))
    assert cluster.searches == 1
    cluster.after(pod("other"))
    assert cluster.searches == 1
    assert names(cluster.after(pod("db", on="n1", labels={"app": "db"}))) == ["lonely"]


def test_demand_that_goes_away_in_a_third_queue_gives_a_right_to_reclaim():
    queues = [queue(name, 0) for name in "abc"]
    rival = pod("rival", gpu=6, queue="c")
    cluster = LongLived(
        node("n0", gpu=6), queues, pods("b", 6, gpu=1, on="n0", queue="b"), rival, pod("a", gpu=3, queue="a")
    )
    assert not cluster.first.evictions
    assert len(cluster.after(gone=["rival"]).evictions) == 3


def busy_teams(count):
    """Each is within its quota. Its CPU pod could be reclaimed, which would free no GPU."""
    for index in range(count):
        team, name = {"queue": f"q{index}"}, f"n{index}"
        yield [node(name, gpu=8), queue(f"q{index}", 16), pod(f"gpu{index}", gpu=7, cpu=60, on=name, **team)]
        yield [pod(f"cpu{index}", cpu=1, on=name, **team), *gang(f"g{index}", 2, gpu=2, **team)]


def test_work_that_holds_no_gpu_wakes_no_gang_that_lacks_them():
    cluster = LongLived(*busy_teams(20))
    assert (cluster.first.parked, cluster.searches) == (20, 0)


def test_a_new_pod_is_prechecked_with_the_classes_of_its_own_queue_alone():
    few, many = (LongLived(*busy_teams(teams)).after(pod("new", gpu=1, queue="q3")) for teams in (5, 20))
    assert (names(many), many.effort.prechecks) == (["new"], few.effort.prechecks)


@pytest.mark.parametrize("fields", [{"cpu": 8}, {"affinity": beside(app="none")}])
def test_a_hopeless_search_prices_no_node(fields):
    plan = LongLived(*busy_teams(5), pod("hopeless", gpu=1, queue="q0", **fields)).first
    assert (plan.effort.searches, plan.effort.nodes_priced, any(plan.actions)) == (1, 0, False)


def test_a_gang_with_a_nominee_is_not_explained_with_the_figures_of_a_like_gang():
    def team(name, **fields):
        return gang(name, 2, gpu=2, queue="b", **fields)

    nominee, other = team("nominee"), team("other")
    nominee[0]["status"]["nominatedNodeName"] = "n0"
    engine = engine_of(
        node("n0", gpu=4), queue("a", 2), queue("b", 2), pod("runs", gpu=2, on="n0", queue="a"), nominee, other
    )
    together = engine.schedule(NOW, explain=engine.waiting_gangs).waiting
    alone = [engine.schedule(NOW, explain=[entry.gang]).waiting[index] for index, entry in enumerate(together)]
    assert list(together) == alone
    assert together[0].denials != together[1].denials
