"""What wakes a gang that has been refused, and what does not."""

import pytest
from msgspec.structs import replace

from gangline.engine.api.settle import carry_out
from gangline.engine.cluster.state import ClusterState
from gangline.engine.pending import precheck as screening
from gangline.engine.pending import proofs
from gangline.engine.pending.parked import Parking
from gangline.engine.pending.precheck import Screening
from gangline.engine.preemption.candidates import Victims
from gangline.engine.scheduling import allocate as attempts
from gangline.engine.scheduling.schedule import decide
from gangline.model.pods import Pod
from gangline.model.settings import Settings
from tests.support.builders import NOW, beside, flatten, gang, node, nodes, pod, pods, queue
from tests.support.networks import racks
from tests.support.planning import read


class LongLived:
    """Notes the gangs for which each pass searches, and how many proofs it works out."""

    def __init__(self, monkeypatch, *manifests):
        self.ledger = ClusterState(Settings(), map(read, flatten(*manifests)))
        self._parking = Parking(self.ledger, lasting=True)
        search, prove = attempts.Attempts.for_minimum, proofs.Shortage.holds

        def searching(this, turn, *rest):
            self.searched.append(turn.gang.id.name)
            return search(this, turn, *rest)

        def proving(*arguments):
            self.proofs += 1
            return prove(*arguments)

        monkeypatch.setattr(attempts.Attempts, "for_minimum", searching)
        monkeypatch.setattr(proofs.Shortage, "holds", proving)
        self.first = self.after()

    def after(self, *manifests, gone=()):
        for manifest in flatten(*manifests):
            self.ledger.put(read(manifest))
        for name in gone:
            self.ledger.remove(Pod, f"default/{name}")
        self.searched, self.proofs = [], 0
        plan = decide(self.ledger, NOW, parking=self._parking)
        carry_out(self.ledger, plan, NOW)
        return plan


@pytest.fixture
def long_lived(monkeypatch):
    return lambda *manifests: LongLived(monkeypatch, *manifests)


def names(plan):
    return sorted(bind.pod.name for bind in plan.binds)


def stuck(count):
    return [gang(f"stuck{index}", 3, gpu=8) for index in range(count)]


def test_like_gangs_share_one_proof_and_are_reported_once(long_lived):
    engine = long_lived(nodes(2, gpu=8), *stuck(50))
    assert (engine.first.parked, len(engine.first.waiting), engine.searched, engine.proofs) == (50, 50, [], 1)
    plan = engine.after(pod("small", gpu=1))
    assert (names(plan), plan.waiting, engine.searched, engine.proofs) == (["small"], (), ["small"], 1)


def test_gangs_that_no_one_rack_has_room_for_share_one_proof_too(long_lived, monkeypatch):
    waiting = [gang(f"g{index}", 2, gpu=8, notes={"topology-required": "rack"}) for index in range(9)]
    running = pods("busy", 3, gpu=4, on=["a0", "b0", "b0"])
    engine = long_lived(racks(a=2, b=2), running, *waiting)
    with monkeypatch.context() as patch:
        patch.setattr(screening, "cannot_fit", lambda *_: pytest.fail("a gang's own proof was checked"))
        engine.after(gone=["busy-1"])
    assert (engine.first.parked, engine.searched, engine.proofs) == (9, [], 1)
    assert names(engine.after(gone=["busy-2"])) == ["g0-0", "g0-1"]


def test_a_gang_that_joins_a_parked_lot_is_reported_alone(long_lived):
    engine = long_lived(nodes(2, gpu=8), *stuck(3))
    assert [str(entry.gang) for entry in engine.after(gang("late", 3, gpu=8)).waiting] == ["default/late"]


def test_a_new_node_wakes_what_could_never_fit(long_lived):
    engine = long_lived(nodes(2, gpu=8), *stuck(2))
    assert names(engine.after(node("more", gpu=8))) == ["stuck0-0", "stuck0-1", "stuck0-2"]


def test_only_room_that_a_gang_could_use_is_looked_at(long_lived):
    running = pod("near", gpu=8, on="n0"), pod("far", cpu=1, on="cpu")
    engine = long_lived(node("n0", gpu=8, pool="a"), node("cpu"), *running, pod("p", gpu=8, nodeSelector={"pool": "a"}))
    engine.after(gone=["far"])
    assert (engine.searched, engine.proofs) == ([], 0)
    assert names(engine.after(gone=["near"])) == ["p"]


def test_a_pod_that_has_only_started_frees_nothing(long_lived):
    engine = long_lived(node("n0", gpu=8), pod("runs", gpu=8, on="n0"), pod("p", gpu=8))
    engine.ledger.put(replace(engine.ledger.pods["default/runs"], started=NOW + 1))
    engine.after()
    assert (engine.searched, engine.proofs) == ([], 0)


def test_a_lost_search_is_not_repeated_until_its_company_comes(long_lived):
    engine = long_lived(nodes(2), pod("lonely", affinity=beside(app="db")))
    assert engine.searched == ["lonely"]
    engine.after(pod("other"))
    assert engine.searched == ["other"]
    assert names(engine.after(pod("db", on="n1", labels={"app": "db"}))) == ["lonely"]


def test_demand_that_goes_away_in_a_third_queue_gives_a_right_to_reclaim(long_lived):
    queues = [queue(name, 0) for name in "abc"]
    rival = pod("rival", gpu=6, queue="c")
    engine = long_lived(
        node("n0", gpu=6), queues, pods("b", 6, gpu=1, on="n0", queue="b"), rival, pod("a", gpu=3, queue="a")
    )
    assert not engine.first.evictions
    assert len(engine.after(gone=["rival"]).evictions) == 3


def busy_teams(count):
    """Each is within its quota. Its CPU pod could be reclaimed, which would free no GPU."""
    for index in range(count):
        team, name = {"queue": f"q{index}"}, f"n{index}"
        yield [node(name, gpu=8), queue(f"q{index}", 16), pod(f"gpu{index}", gpu=7, cpu=60, on=name, **team)]
        yield [pod(f"cpu{index}", cpu=1, on=name, **team), *gang(f"g{index}", 2, gpu=2, **team)]


def test_work_that_holds_no_gpu_wakes_no_gang_that_lacks_them(long_lived):
    engine = long_lived(*busy_teams(20))
    assert (engine.first.parked, engine.searched) == (20, [])


def test_a_new_pod_is_screened_with_the_lots_of_its_own_queue_alone(long_lived, monkeypatch):
    engine, screened, screen = long_lived(*busy_teams(20)), set(), Screening.grounds_against
    monkeypatch.setattr(Screening, "grounds_against", lambda s, lot: screened.add(lot.sample.queue) or screen(s, lot))
    assert (names(engine.after(pod("new", gpu=1, queue="q3"))), screened) == (["new"], {"q3"})


@pytest.mark.parametrize("fields", [{"cpu": 8}, {"affinity": beside(app="none")}])
def test_a_hopeless_search_looks_at_no_victim(long_lived, monkeypatch, fields):
    monkeypatch.setattr(Victims, "at", lambda *_: pytest.fail("a node's victims were listed"))
    engine = long_lived(*busy_teams(5), pod("hopeless", gpu=1, queue="q0", **fields))
    assert (engine.searched, engine.first.deeds) == (["hopeless"], ((), (), (), ()))
