"""What an autoscaler is asked for, where the cluster grows."""

import json

import pytest
from msgspec import to_builtins
from msgspec.structs import replace

from gangline.engine.api import Reasons
from gangline.formats.kubernetes.scale_ups import condition_of
from gangline.model.nodes import Node
from gangline.model.scale_ups import ScaleUp
from gangline.model.selectors import Operator, Requirement
from gangline.model.settings import Settings
from gangline.render.messages import waiting_message
from tests.support.builders import GPU, NOW, apart, booting, flatten, gang, node, nodes, pod, pods, queue, stamp
from tests.support.cli import gangline
from tests.support.operators import custom
from tests.support.planning import AuditedEngine, Planned, read
from tests.support.replay import Replay

ZONE = "topology.kubernetes.io/zone"


def zoned(zones, **fields):
    return [node(f"n{index}", gpu=8, **{ZONE: zone}, **fields) for index, zone in enumerate(zones)]


def in_one(key, count, name="g", **fields):
    return gang(name, count, gpu=8, notes={"topology-required": key}, **fields)


class Growing:
    """A long-lived engine, whose plans are carried out and are those of a new one."""

    def __init__(self, *manifests, **settings):
        self.engine = AuditedEngine(map(read, flatten(*manifests)), Settings(cluster_grows=True, **settings))
        self.now = NOW
        self.wait(0)

    def wait(self, seconds):
        self.now += seconds
        for _ in range(2):
            fresh = AuditedEngine(self.engine.objects(), self.engine.settings).audited_plan(self.now)
            self.plan = self.engine.schedule(self.now)
            assert self.plan == fresh
            self.engine.assume(self.plan, self.now)
        return self

    def decline(self, **also):
        (request,) = self.plan.node_requests
        carrier = self.engine.pod_as_given(request.pod.key)
        self.engine.put(replace(carrier, scale_up=replace(carrier.scale_up, is_declined=True, **also)))
        return self.wait(1)

    def add(self, manifest):
        manifest["metadata"]["creationTimestamp"] = stamp(self.now - NOW)
        self.engine.put(read(manifest))
        return self.wait(0)

    @property
    def asked(self):
        """Each set of placeholders: how many, and what they select."""
        shown = (each for request in self.plan.node_requests for each in request.placeholders)
        return [(each.count, *((r.operator, *r.values) for r in each.spec.node_selector)) for each in shown]

    @property
    def reasons(self):
        return {entry.reason.code for entry in self.plan.waiting}

    @property
    def message(self):
        return waiting_message(self.plan.waiting[0])


def test_nothing_is_asked_for_unless_the_cluster_grows():
    planned = Planned(zoned("aabb"), in_one(ZONE, 4))
    assert (planned.plan.node_requests, set(planned.reasons.values())) == ((), {"Unschedulable"})


def test_a_plain_gang_asks_by_its_own_pods():
    cluster = Growing(nodes(1, gpu=8), gang("g", 5, gpu=4))
    assert (cluster.asked, cluster.reasons) == ([], {"Unschedulable"})
    assert cluster.message.startswith(f"waiting for 2 more nodes, asked for at {stamp(0)}; ")


def test_a_gang_that_needs_one_zone_asks_in_the_zone_that_lacks_least():
    cluster = Growing(zoned("abb"), in_one(ZONE, 4))
    assert (cluster.asked, cluster.reasons) == ([(4, ("In", "b"))], {"WaitingForNodes"})
    assert cluster.message.startswith("waiting for 2 more nodes in zone b, ")


def test_with_no_zone_known_one_node_is_asked_for_and_the_rest_follow_it():
    cluster = Growing(in_one(ZONE, 3))
    assert cluster.asked == [(1, ("Exists",))]
    assert cluster.add(booting(zoned("c")[0])).asked == [(3, ("In", "c"))]


def test_a_zone_that_gives_no_nodes_is_left_for_the_next():
    cluster = Growing(zoned("aab"), in_one(ZONE, 4))
    assert cluster.decline().asked == [(4, ("In", "b"))]
    assert "maximum" not in cluster.message
    assert cluster.wait(600).asked == [(1, ("Exists",), ("NotIn", "a", "b"))]
    assert cluster.decline().asked == [(4, ("In", "a"))]
    assert "the pool is at its maximum" in cluster.message


def test_a_label_that_nothing_steers_is_left_to_the_gangs_own_pods():
    cluster = Growing(node("n0", gpu=8, rack="r1"), in_one("rack", 2)).decline().decline()
    assert (cluster.asked, cluster.reasons) == ([], {"Unschedulable"})


def test_a_lost_members_node_is_asked_for_beside_the_others():
    cluster = Growing(zoned("abb"), in_one(ZONE, 2, on=["n0", None]))
    assert cluster.asked == cluster.decline().asked == [(1, ("In", "a"))]


def test_elastic_pods_ask_in_their_gangs_zone_and_within_the_limit():
    cluster = Growing(zoned("a"), queue("q", limit=24), in_one(ZONE, 5, minimum=1, queue="q"))
    assert (cluster.asked, cluster.reasons) == ([(2, ("In", "a"))], {"WaitingForNodes", "OverLimit"})


def test_nothing_is_asked_for_beyond_a_limit():
    waiting = in_one(ZONE, 2, queue="q", age=90), in_one(ZONE, 2, "h", queue="q")
    cluster = Growing(zoned("a"), queue("q", limit=24), *waiting)
    assert [request.pod.name for request in cluster.plan.node_requests] == ["g-0"]


def test_placeholders_select_the_pool_and_keep_apart_as_the_members_do():
    pool = (Requirement("pool", Operator.IN, ("gpu",)),)
    cluster = Growing(zoned("a", pool="gpu"), in_one(ZONE, 2, affinity=apart(job="g")), pool=pool)
    assert cluster.asked == [(2, ("In", "gpu"), ("In", "a"))]
    assert cluster.plan.node_requests[0].placeholders[0].one_per_node


def test_later_stages_are_asked_for():
    group = custom("scheduling.volcano.sh/v1beta1", "PodGroup", "app", {"minMember": 1, "minResources": {GPU: "12"}})
    driver = pod("driver", gpu=4)
    driver["metadata"]["annotations"]["scheduling.k8s.io/group-name"] = "app"
    cluster = Growing(node("n0", gpu=8), group, driver)
    assert (cluster.asked, cluster.reasons) == ([(2,)], {"Unschedulable"})
    assert cluster.plan.node_requests[0].placeholders[0].spec.requests == ((GPU, 4),)


def test_an_idle_reserve_is_asked_for_once():
    cluster = Growing(
        nodes(2, gpu=8), queue("prod", 16, reserve=16), queue("dev", 32), pods("p", 3, gpu=8, queue="dev")
    )
    assert (cluster.asked, cluster.reasons) == ([(2,)], {"Unschedulable"})


def test_a_reserve_of_one_model_is_asked_for_in_that_model():
    model, reserved = {"nvidia.com/gpu.product": "H100"}, {f"{GPU}@H100": 8}
    queues = queue("prod", reserved, reserve=reserved), queue("dev", reserved)
    assert Growing(node("n0", gpu=8, **model), *queues, pod("p", gpu=8, queue="dev")).asked == [(1, ("In", "H100"))]


def of_models(*models):
    return [node(f"n{index}", gpu=8, **{"nvidia.com/gpu.product": model}) for index, model in enumerate(models)]


def test_a_gang_that_would_fit_across_two_models_asks_for_one_and_then_by_its_own_pods():
    quota = {f"{GPU}@A100": 16, f"{GPU}@H100": 16}
    cluster = Growing(of_models("A100", "H100"), queue("q", quota), gang("g", 2, gpu=8, queue="q"))
    assert (cluster.asked, cluster.reasons) == ([(2, ("In", "A100"))], {"WaitingForNodes"})
    assert cluster.message.startswith("waiting for 1 more node in GPU model A100")
    assert cluster.decline().asked == [(2, ("In", "H100"))]
    assert (cluster.decline().asked, cluster.reasons) == ([], {"Unschedulable"})


def test_only_a_model_that_the_gang_could_get_is_asked_for():
    quota = {f"{GPU}@A100": 8, f"{GPU}@H100": 16}
    limited = Growing(of_models("A100", "H100"), queue("q", quota, limit=quota), gang("g", 2, gpu=8, queue="q"))
    assert limited.asked == [(2, ("In", "H100"))]
    assert limited.decline().asked == []
    busy = pod("busy", gpu=8, on="n1")
    assert Growing(of_models("A100", "H100", "H100"), busy, gang("g", 2, gpu=8)).asked == [(2, ("In", "H100"))]


def test_a_gang_that_gets_no_node_pauses_for_a_time_that_doubles():
    cluster = Growing(nodes(3, gpu=8), gang("g", 6, gpu=8))
    assert cluster.wait(800).add(node("late", gpu=8)).wait(899).reasons == {"Unschedulable"}
    for pause in (900, 1800):
        assert cluster.wait(1).reasons == {"WaitingForNodes"}
        assert cluster.plan.expires == cluster.now + pause
        assert "has stopped asking" in cluster.message
        cluster.engine.remove(Node, "late")
        assert cluster.wait(pause).wait(899).reasons == {"Unschedulable"}


def test_a_gang_that_has_paused_leaves_the_limit_to_the_next():
    cluster = Growing(
        node("cpu"), queue("q", limit=16), gang("g", 2, gpu=8, queue="q", age=90), pod("p", gpu=8, queue="q")
    )
    assert cluster.reasons == {"Unschedulable", "OverLimit"}
    assert [entry.reason.code for entry in cluster.wait(900).plan.waiting] == ["WaitingForNodes", "Unschedulable"]


@pytest.mark.parametrize(("limit", "then"), [(8, "WaitingForNodes"), (16, "Unschedulable")])
def test_a_lone_pod_that_gets_no_node_pauses_only_if_it_keeps_another_from_the_limit(limit, then):
    stuck = pod("stuck", gpu=8, queue="q", age=90, nodeSelector={"rack": "misspelt"})
    stuck["status"]["conditions"] = [to_builtins(condition_of(ScaleUp(NOW, is_declined=True)))]
    cluster = Growing(node("cpu"), queue("q", limit=limit), stuck, pod("p", gpu=8, queue="q"))
    assert cluster.wait(899).plan.waiting[0].reason.code == "Unschedulable"
    assert [entry.reason.code for entry in cluster.wait(1).plan.waiting] == [then, "Unschedulable"]
    assert cluster.wait(900).wait(0).plan.waiting[0].reason.code == "Unschedulable"


@pytest.mark.parametrize(("limit", "held_at_first"), [(32, 0), (48, 4)])
def test_idle_nodes_are_kept_for_a_gang_that_reserves_them_only_while_it_asks(limit, held_at_first):
    running = pods("r", 2, gpu=8, on=["n0", "n1"], queue="q", notes={"max-runtime": "10d"})
    cluster = Growing(nodes(4, gpu=8), queue("q", limit=limit), running, gang("g", 4, gpu=8, queue="q", age=4000))
    assert cluster.plan.waiting[0].reserved
    assert [len(cluster.wait(seconds).plan.held_nodes) for seconds in (0, 900)] == [held_at_first, 0]


def test_evictions_wait_three_minutes_or_until_the_autoscaler_declines():
    crowded = nodes(2, gpu=8), pods("low", 2, gpu=8, on=["n0", "n1"]), gang("g", 2, gpu=8, priority=9)
    assert Growing(*crowded).wait(119).reasons == {"Unschedulable"}
    assert Growing(*crowded).wait(120).reasons == Growing(*crowded).decline().reasons == {"WaitingForRoom"}
    assert Growing(*crowded).decline(is_granted=True).reasons == {"Unschedulable"}
    assert Growing(*crowded, eviction_delay=0).reasons == {"WaitingForRoom"}


def test_nominated_nodes_are_held_and_the_request_ends():
    cluster = Growing(zoned("aa"), pod("low", gpu=8, on="n0"), in_one(ZONE, 2, priority=9), node("other", gpu=8))
    assert cluster.wait(120).plan.held_nodes == {"n0", "n1"}
    assert cluster.wait(0).plan.node_requests == ()


def test_a_pass_in_which_nothing_has_changed_judges_no_request_again():
    cluster = Growing(zoned("a"), [each for name in "ghi" for each in in_one(ZONE, 2, name)]).wait(1)
    first, second = (cluster.engine.schedule(NOW + 2, reasons=Reasons.CHANGED) for _ in range(2))
    assert (len(first.node_requests), second.changed) == (3, ())
    assert second.node_requests is first.node_requests


def test_a_request_survives_a_snapshot_and_its_redaction(tmp_path):
    members, key = in_one("secret.com/secret", 3), "secret.com/secret"
    was = ScaleUp(NOW - 60, key=key, domain="secret-b", domain_since=NOW - 30, tried=("secret-a",))
    members[0]["status"]["conditions"] = [to_builtins(condition_of(was))]
    machines = [node(f"n{index}", gpu=8, **{key: f"secret-{zone}"}) for index, zone in enumerate("aab")]
    replay = Replay(tmp_path, machines, members, cluster_grows=True)
    assert [request.scale_up for request in replay.plan.node_requests] == [was]
    assert "secret" not in replay.redacted
    (tmp_path / "public.json").write_text(replay.redacted)
    (asked,) = json.loads(gangline("plan", "-f", tmp_path / "public.json", "-o", "json").stdout)["scaleUps"]
    assert (asked["nodes"], asked["placeholders"], asked["since"]) == (2, 3, stamp(-60))


def test_plan_and_explain_say_what_is_asked_for(tmp_path):
    members = in_one(ZONE, 4)
    was = ScaleUp(NOW - 200, key=ZONE, domain="a", domain_since=NOW - 200)
    members[0]["status"]["conditions"] = [to_builtins(condition_of(was))]
    (path := tmp_path / "cluster.json").write_text(json.dumps([*zoned("aabb"), *members]))
    for command in ("plan", "explain"):
        shown = gangline(command, "-f", path, "--now", stamp(0)).stdout
        assert "aiting for 2 more nodes in zone a, asked for 3 minutes ago" in " ".join(shown.split())


@pytest.mark.parametrize("message", ["", "[", '{"since": "x"}', '{"since": 1e300}', '{"since": 0, "pauses": -1}'])
def test_a_condition_that_cannot_be_read_counts_as_none(message):
    member = pod("p")
    member["status"]["conditions"] = [{"type": "gangline.dev/ScaleUp", "status": "True", "message": message}]
    assert read(member).scale_up is None
