"""A live pass's budget: what it leaves to the next pass, and what it holds back meanwhile."""

from itertools import count

from gangline.engine.api import Allowance, PassBudget, Reasons
from gangline.model.pods import Pod
from tests.engine.test_calling_off import a_room_that_would_be_taken
from tests.support.builders import NOW, gang, node, nodes, pod, pods, queue
from tests.support.planning import engine_of, read


class Live:
    """An engine that carries out its plans. Each turn costs 1 of the budget."""

    def __init__(self, *manifests, **allowance):
        self.engine = engine_of(*manifests)
        usual = Allowance(3, 9999, 999, for_rivals=999, for_prechecks=9999)
        self.budget = PassBudget(count().__next__, usual._replace(**allowance))

    def step(self, now=NOW):
        self.plan = self.engine.schedule(now, reasons=Reasons.CHANGED, budget=self.budget)
        self.engine.assume(self.plan, now, grace=30)
        return sorted(bind.pod.name for bind in self.plan.binds)

    def searched(self):
        return sorted(entry.gang.name for entry in self.plan.changed)

    def come_to_rest(self, now=NOW):
        bound = self.step(now)
        while self.plan.expires == now:
            bound += self.step(now)
        return bound


def hard(many):
    """Gangs that the precheck lets in, and a search refuses: each needs two nodes, and only one can be reclaimed."""
    cluster = [*nodes(2, gpu=8, cpu=64), queue("a", 16), queue("b", 8), queue("c", 0)]
    running = [pod(f"b{n}", gpu=8, on=f"n{n}", queue="b") for n in range(2)]
    return [cluster, running, *(gang(f"g{i}", 2, gpu=8, cpu=1 + i, queue="a", age=50 - i) for i in range(many))]


def test_a_tenants_searches_go_on_in_order_and_then_end():
    live, passes = Live(*hard(8)), []
    for _ in range(3):
        live.step()
        passes.append((live.searched(), live.budget.unreached.total(), live.plan.expires == NOW))
    assert passes == [(["g0", "g1", "g2"], 5, True), (["g3", "g4", "g5"], 2, True), (["g6", "g7"], 0, False)]


def test_another_tenants_pod_is_bound_in_the_first_pass():
    live = Live(*hard(8), pod("tiny", cpu=1, queue="c"))
    assert (live.step(), live.budget.unreached.total()) == (["tiny"], 5)


def test_slow_prechecks_are_left_to_the_next_pass_in_order():
    unlike = [pod(f"p{i}", gpu=1, cpu=1 + i, age=50 - i) for i in range(5)]
    live = Live(node("n0", gpu=8), unlike, pod("late", gpu=1, ns="other", age=1), for_a_tenant=999, for_prechecks=2)
    assert [live.step() for _ in range(3)] == [["late", "p0", "p1"], ["p2", "p3"], ["p4"]]


def test_slow_prechecks_get_down_the_line_while_the_cluster_keeps_changing():
    stuck = [pod(f"big{i}", gpu=4, cpu=1 + i, age=50 - i) for i in range(3)]
    cluster = node("n0", gpu=8), queue("default", limit=4), pod("kept", gpu=1, on="n0", priority=9)
    live, bound = Live(*cluster, stuck, pod("small", cpu=1, age=10), for_a_tenant=999, for_prechecks=2), []
    for turn in range(4):
        bound += live.step()
        live.engine.put(read(pod("changing", gpu=1 + turn % 2, on="n0", priority=9)))
    assert bound == ["small"]


def test_a_namespace_is_a_tenant_of_its_own_in_one_queue():
    live = Live(node("n0", gpu=64), pods("many", 20, gpu=1), pod("late", gpu=1, ns="other", age=1), gangs=2)
    assert live.step() == ["late", "many-0", "many-1"]


def test_a_pod_is_not_bound_where_a_gang_that_was_not_reached_would_evict_it():
    third = [node("n9", gpu=8, cpu=64, model="x"), pod("kept", gpu=4, on="n9", queue="c")]
    last = pod("last", gpu=8, queue="a", age=1, nodeSelector={"model": "x"})
    waiting = [gang(f"h{i}", 3, gpu=4, cpu=40 + i, queue="a", age=50 - i) for i in range(4)]
    cluster = [*nodes(3, gpu=8, cpu=64), queue("a", 16), queue("b", 16), queue("c", 0)]
    running = [pod(f"b{n}", gpu=8, on=f"n{n}", queue="b") for n in range(3)]
    live = Live(cluster, running, third, *waiting, last, pod("borrower", gpu=4, queue="c"))
    assert (live.step(), {each.name for each in live.plan.skipped.withheld}) == ([], {"borrower"})
    assert live.come_to_rest() == []
    assert live.engine.pods["default/last"].nominated == "n9"


def test_a_pod_that_nobody_evicts_after_all_is_bound_once_all_have_been_reached():
    live = Live(*hard(8), node("n9", gpu=8, cpu=64), pod("kept", gpu=4, on="n9", schedulerName="other"))
    live.engine.put(read(pod("borrower", gpu=4, queue="c")))
    assert live.step() == []
    assert live.come_to_rest() == ["borrower"]


def test_a_tenant_that_is_slow_by_its_own_doing_holds_back_anothers_bind_only_for_a_moment():
    live = Live(*hard(30), node("n9", gpu=8, cpu=64), pod("kept", gpu=4, on="n9", schedulerName="other"))
    live.engine.put(read(pod("borrower", gpu=4, queue="c")))
    assert [live.step(NOW + seconds) for seconds in (0, 0.1, 0.5)] == [[], [], ["borrower"]]
    assert live.budget.unreached


def test_a_tenant_that_is_not_slow_goes_on_holding_back_gpus_but_not_a_pod_without_any():
    wide = [gang(f"g{i}", 2, gpu=8, cpu=60 + i / 10, queue="a", age=50 - i) for i in range(9)]
    free = node("n9", gpu=8, cpu=64), pod("kept", gpu=4, on="n9", schedulerName="other")
    others = pod("borrower", gpu=4, queue="c"), pod("tiny", cpu=14, queue="c", ns="other")
    live = Live(*hard(0), *free, *wide, *others, for_a_tenant=99, in_all=1)
    assert [live.step(NOW + seconds) for seconds in (0, 0.5, 1)] == [[], ["tiny"], []]
    assert live.come_to_rest(NOW + 1) == ["borrower"]


def test_other_tenants_backlog_costs_a_tenant_none_of_the_room_that_it_is_first_in_line_for():
    crowds = [pods(f"t{i}", 40, gpu=1, ns=f"t{i}", age=1) for i in range(30)]
    first = pods("first", 60, gpu=1, priority=9, preemptionPolicy="Never")
    assert {name.split("-")[0] for name in Live(node("n0", gpu=60), first, *crowds, for_a_tenant=99).step()} == {
        "first"
    }


def test_tenants_share_the_gangs_that_are_tried_again():
    waiting = [gang(f"g{i}", 2, gpu=8, cpu=1 + i, queue="a", ns=ns, age=50 - i) for i in range(20) for ns in "xy"]
    live = Live(*hard(0), *waiting, for_a_tenant=8, retries=2)
    live.step()
    live.engine.put(read(pod("other", on="n0", schedulerName="other")))
    live.step()
    assert {each.name for each in live.plan.skipped.left_out} == {f"g{i}" for i in range(1, 8)}


def test_a_tenant_whose_pods_all_have_room_is_cut_short_later_than_those_that_search():
    live = Live(*hard(8), pods("tiny", 20, cpu=1, queue="b"), for_a_tenant=99, in_all=6)
    assert (len(live.step()), len(live.searched())) == (6, 3)


def test_a_tenant_that_evicts_has_only_its_even_part_of_a_long_pass():
    low = pods("low", 8, gpu=1, on="n0", priority=-1)
    live = Live(node("n0", gpu=8), low, pods("high", 8, gpu=1), pod("tiny", ns="other"), for_a_tenant=99, in_all=4)
    live.step()
    assert len(live.plan.evictions) == 2


def test_such_a_tenant_still_holds_back_evictions_for_room_that_it_may_take():
    low = pod("low", gpu=4, on="n9", queue="c", priority=-1)
    live = Live(*hard(30), node("n9", gpu=4, cpu=64), low, pod("borrower", gpu=4, queue="c"))
    live.engine.put(read(pod("last", gpu=4, queue="a", age=1)))
    for seconds in range(3):
        live.step(NOW + seconds)
        assert (live.plan.evictions, {each.name for each in live.plan.skipped.withheld}) == ((), {"borrower"})


def test_like_jobs_beyond_the_window_keep_their_places_in_line():
    live = Live(node("n0", gpu=1), [pod(f"p{i}", gpu=1, age=50 - i) for i in range(9)], gangs=3)
    for index in range(4):
        assert live.step() == [f"p{index}"]
        live.engine.remove(Pod, f"default/p{index}")


def test_the_budget_says_which_gangs_took_the_time():
    live = Live(*hard(2), pod("tiny", cpu=1, queue="c"), for_a_tenant=99)
    live.step()
    assert {gang.name for gang in live.budget.spent_on} == {"g0", "g1", "tiny"}


def test_a_pod_without_gpus_is_bound_where_their_holders_would_free_all_that_is_needed():
    cluster = [*nodes(2, gpu=8, cpu=64), queue("a", 16), queue("b", 8), queue("c", 0)]
    running = [pod(f"b{n}", gpu=8, cpu=50, on=f"n{n}", queue="b") for n in range(2)]
    waiting = [gang(f"g{i}", 2, gpu=8, cpu=20 + i / 4, queue="a") for i in range(99)]
    assert Live(cluster, running, *waiting, pod("tiny", cpu=1, queue="c")).step() == ["tiny"]
    assert (
        Live(
            cluster, running, *waiting, pod("wide", cpu=14, queue="c"), gang("last", 2, gpu=8, cpu=60, queue="a", age=1)
        ).step()
        == []
    )


def test_room_that_frees_goes_to_the_head_of_the_line_while_later_gangs_are_being_reached():
    live = Live(*hard(0), *(gang(f"g{i}", 2, gpu=8, queue="a", age=50 - i) for i in range(9)), gangs=3)
    assert live.step() == []
    for name in "b0", "b1":
        live.engine.remove(Pod, f"default/{name}")
    assert live.step() == ["g0-0", "g0-1"]


def test_a_pod_is_not_bound_in_freed_room_that_the_head_of_the_line_would_evict_it_from():
    live = Live(*hard(3), pod("low", gpu=8, queue="a", priority=-1))
    assert live.step() == []
    for name in "b0", "b1":
        live.engine.remove(Pod, f"default/{name}")
    assert live.step() == ["g0-0", "g0-1"]


def test_the_last_gang_is_reached_though_the_cluster_changes_before_each_pass():
    live, told = Live(*hard(8), for_a_tenant=1, gangs=1, prechecks=1), set()
    for index in range(8):
        live.engine.put(read(pod(f"other{index}", on="n0", schedulerName="other")))
        live.step()
        told.update(live.searched())
    assert len(told) == 8


def test_elastic_pods_that_were_nominated_before_the_budget_was_spent_are_told():
    running = [pod(f"b{n}", gpu=1, on=f"n{n}", queue="b", deleted=20) for n in range(1, 7)]
    growing = [gang(q, 7, 1, gpu=1, on=[f"m{n}", *[None] * 6], queue=q) for n, q in enumerate("ab")]
    live = Live(nodes(7, gpu=1)[1:], nodes(2, "m", gpu=1), queue("a", 4), queue("b", 4), running, *growing)
    live.step()
    nominees = {each.pod.key for each in live.plan.nominations}
    assert nominees
    assert nominees <= {each.key for entry in live.plan.changed for each in entry.pods}


def test_a_gang_that_has_lost_its_room_is_told_though_it_is_not_reached():
    cluster = [node("n0", gpu=1), pod("gone", gpu=1, on="n0", deleted=20)]
    nominee = pod("low", gpu=1, nominated="n0", nominated_by="gangline")
    live = Live(cluster, nominee, pod("high", gpu=1, priority=9), for_a_tenant=1)
    live.step()
    assert ([each.pod.name for each in live.plan.nominations], live.searched()) == (["high"], ["high", "low"])


def test_an_incomplete_gang_is_evicted_on_time_after_passes_that_were_cut_short():
    broken = gang("broken", 2, gpu=1, on=["n9", None], queue="a", age=10, nodeSelector={"model": "x"})
    live = Live(*hard(8), node("n9", gpu=1, model="x"), broken)
    live.engine.put(read(queue("a", 24, repairTimeout="20s")))
    live.come_to_rest()
    live.step(live.plan.incomplete[0].evicted_at)
    assert [each.pod.name for each in live.plan.evictions] == ["broken-0"]


def test_passes_stay_short_and_end_while_each_plans_something_that_is_never_written():
    live, searches = Live(*hard(60), pod("tiny", cpu=1, queue="b")), []
    while len(searches) < 200:
        plan = live.engine.schedule(NOW, reasons=Reasons.CHANGED, budget=live.budget)
        searches.append(plan.effort.searches)
        if plan.expires != NOW:
            break
    assert plan.expires != NOW
    assert max(searches) <= 4 * 3 + 1


def test_an_incomplete_gang_is_evicted_though_its_own_search_has_spent_the_budget():
    broken = gang("broken", 2, gpu=1, on=["n0", None], age=9000)
    live = Live(node("n0", gpu=1), broken, pod("tiny", cpu=1, ns="other"), for_a_tenant=1)
    live.step()
    assert [each.pod.name for each in live.plan.evictions] == ["broken-0"]


def test_nobody_is_evicted_for_room_that_a_skipped_gang_would_take():
    live, evicted = Live(a_room_that_would_be_taken(36000), for_a_tenant=1), []
    for _ in range(10):
        live.step()
        evicted += live.plan.evictions
    assert (evicted, live.plan.expires == NOW) == ([], False)
