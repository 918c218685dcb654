"""Resource claims: which devices a pod gets, what they cost its queue, and who gives them up."""

import pytest

from gangline.engine.plugins.devices import allocator
from gangline.engine.plugins.devices.candidates import RETRIES_FOR_ONE_POD
from gangline.formats.errors import InputError
from gangline.model.devices import ResourceClaim
from gangline.model.pods import Pod
from gangline.render.documents import allocations
from tests.support import devices as dra
from tests.support.builders import GPU, NOW, container, flatten, gang, node, pod, pods, queue
from tests.support.devices import claiming, dra_node, gpu, having, holding, request, resource_slice
from tests.support.operators import leader_worker_set, lws_pods
from tests.support.planning import Planned, engine_of, read

H100, L4 = having("productName", "H100"), having("productName", "L4")


def planned_with(*manifests, **options):
    return Planned(dra.classes(), *manifests, **options)


def given(planned):
    """The devices of each claim, as in n0/gpu-0."""
    return {key.partition("/")[2]: [x.partition("/")[2] for x in got] for key, _, got in allocations(planned.plan)}


def with_nics(name, gpu_roots, nic_roots):
    cards = [gpu(index, root=root) for index, root in enumerate(gpu_roots)]
    nics = [dra.device(f"nic-{index}", root=root) for index, root in enumerate(nic_roots)]
    return [node(name), resource_slice(name, cards), resource_slice(name, nics, dra.NET)]


def mixed(name, *models):
    return [node(name), resource_slice(name, [gpu(index, model=each) for index, each in enumerate(models)])]


def test_a_claim_that_takes_any_card_leaves_the_only_one_that_suits_another():
    pods_ = claiming(pod("any", age=90)), claiming(pod("picky"), request(where=[H100]))
    assert given(planned_with(mixed("n0", "H100", "L4"), *pods_)) == {"any": ["n0/gpu-1"], "picky": ["n0/gpu-0"]}


def test_a_gang_gets_all_its_devices_or_none():
    cluster = [*dra_node("n0", 4), *dra_node("n1", 3)]
    planned = planned_with(cluster, claiming(gang("g", 4, age=90), request(count=2)), claiming(pod("small")))
    assert given(planned).keys() == {"small"}


def test_like_claims_make_one_shape():
    assert planned_with(dra_node("n0"), claiming(pods("p", 6))).plan.shapes == 1


def test_a_device_is_taken_while_a_claim_lists_it_whatever_became_of_its_pods():
    left = dra.allocated(dra.claim("left"), "n0", [dra.result("n0", "gpu-0")])
    planned = planned_with(dra_node("n0", 1), left, claiming(pod("p", priority=9)))
    assert (planned.binds, planned.nominations) == ({}, {})
    assert "request gpu needs 1: 1 device matches, 1 is taken" in planned.message("p")


@pytest.mark.parametrize("asked", [{"memory": "900Gi"}, {"mem": "1Gi"}])
def test_the_message_says_when_it_is_the_capacity_that_no_device_has(asked):
    planned = planned_with(dra_node("n0", 2), claiming(pod("p"), request(capacity={"requests": asked})))
    assert "0 devices match, 2 more cannot give the capacity that it asks for" in planned.message("p")


def test_a_request_in_the_form_of_v1beta1_is_told_what_to_change():
    planned = planned_with(dra_node("n0"), claiming(pod("p"), {"name": "gpu", "deviceClassName": dra.NVIDIA}))
    assert "v1beta1 (put its `deviceClassName` and the rest under `exactly`)" in planned.message("p")


def test_a_template_with_one_spec_is_refused_and_not_read_as_claiming_nothing():
    with pytest.raises(InputError, match=r"must be under `spec\.spec`"):
        planned_with(dra.claim_template("t") | {"spec": dra.claim("t")["spec"]})


def test_a_pod_is_nominated_until_the_controller_has_freed_the_devices_of_one_that_has_gone():
    claim, _ = holding(pod("gone", on="n0"), 0)
    planned = planned_with(dra_node("n0", 1), claim, claiming(pod("p")))
    assert (planned.binds, planned.nominations) == ({}, {"p": "n0"})


def test_a_pod_that_names_a_claim_on_another_node_takes_no_device_of_its_own_node():
    cluster = [*dra_node("a", 1), *dra_node("b", 1), *holding(pod("r", on="a"), 0), *dra.using(pod("odd", on="b"), "r")]
    assert engine_of(dra.classes(), cluster, claiming(pod("p"))).schedule(NOW).binds


def test_a_gpu_and_a_nic_share_a_pcie_root_and_the_message_says_when_none_do():
    wanted = claiming(pod("p"), request(), request("nic", of=dra.NET), match=dra.ROOT)
    assert given(planned_with(with_nics("n0", "ab", "b"), wanted)) == {"p": ["n0/gpu-1", "n0/nic-0"]}
    planned = planned_with(with_nics("n0", "aabb", "b"), holding(pod("r", on="n0"), 2, 3), wanted)
    assert planned.message("p").endswith(
        f"1 had no free devices that share a {dra.ROOT}"
        " (request gpu needs 1: 4 devices match, 2 are taken; request nic needs 1: 1 device matches)"
    )


def test_the_first_subrequest_that_some_node_can_meet_wins():
    wanted = dra.first_available("gpu", request("big", where=[H100]), request("small", 2, where=[L4]))
    cluster = [*dra_node("a", 2, model="L4"), *dra_node("b", 1)]
    planned = planned_with(cluster, claiming(pod("first", age=90), wanted), claiming(pod("second"), wanted))
    assert given(planned) == {"first": ["b/gpu-0"], "second": ["a/gpu-0", "a/gpu-1"]}


def test_the_pods_of_a_shared_claim_go_where_its_devices_are_and_pay_once():
    cluster = [*dra_node("n0", 1, cpu=2), *dra_node("n1", 1, cpu=3), queue("default", 1, limit=1), dra.claim("both")]
    planned = planned_with(cluster, dra.using(gang("g", 3, cpu=1), "both"))
    assert (planned.where("g"), given(planned)) == (["n1"] * 3, {"both": ["n1/gpu-0"]})


def test_the_nodes_of_a_rack_share_its_pool_and_no_other():
    racks = [*dra_node("a0", rack="a"), *dra_node("a1", rack="a"), *dra_node("b0", rack="b"), *dra_node("b1", rack="b")]
    pools = [resource_slice({"rack": rack}, [dra.device("link")], dra.NET, rack) for rack in "ab"]
    planned = planned_with(racks, pools, claiming(pods("p", 3), request(of=dra.NET)))
    assert sorted(given(planned).values()) == [["a/link"], ["b/link"]]


def test_a_claim_is_reserved_for_no_more_than_256_pods():
    engine = engine_of(dra.classes(), dra_node("n0", 1, slots=300), dra.claim("c"), dra.using(pods("p", 257), "c"))
    plan = engine.schedule(NOW)
    assert (len(plan.binds), plan.waiting[0].reason.blocked.trouble.name) == (256, "FULL")


@pytest.mark.parametrize(
    "slices",
    [
        [resource_slice("n0", [gpu(0)], of=2)],
        [resource_slice("n0", [gpu(0)], of=2), resource_slice("n0", [gpu(0)], of=2, part=1)],
        [resource_slice("n0", [gpu(0)]), resource_slice("n0", [gpu(0)], generation=2, of=2)],
    ],
    ids=["incomplete", "invalid", "superseded"],
)
def test_a_pool_that_is_not_whole_is_not_used(slices):
    assert planned_with(node("n0"), slices, claiming(pod("p"))).binds == {}


def test_a_tainted_device_needs_a_toleration():
    tolerant = claiming(pod("tolerant"), request(tolerations=[{"key": "broken", "operator": "Exists"}]))
    planned = planned_with(dra_node("n0", 2), dra.taint_rule("r", pool="n0"), tolerant, claiming(pod("p")))
    assert list(planned.binds) == ["tolerant"]
    assert "0 devices match, 2 more are tainted" in planned.message("p")


def test_shares_fill_the_cards_that_are_in_use_so_that_whole_ones_stay_free():
    cluster = [*dra_node("a", 2, shared=True), *dra_node("b", 2, shared=True), *holding(pod("r", on="b"), 1, memory=20)]
    planned = planned_with(cluster, claiming(pods("part", 3), request(memory=20)))
    assert list(given(planned).values()) == [["b/gpu-1"]] * 3


def test_a_share_that_must_begin_a_card_leaves_whole_nodes_free():
    cluster = [*dra_node("a", 2, shared=True), *dra_node("b", 2, shared=True), *holding(pod("r", on="b"), 0, memory=80)]
    assert given(planned_with(cluster, claiming(pod("part"), request(memory=20)))) == {"part": ["b/gpu-1"]}


def test_mig_devices_fill_one_card_and_close_it_to_a_claim_for_the_whole():
    small = claiming(pods("small", 3, age=90), request(of=dra.MIG, where=[having("profile", "1g.10gb")]))
    planned = planned_with(node("n0"), dra.partitioned("n0", 2), small, claiming(pods("whole", 2)))
    assert planned.count("small", "whole") == [3, 1]


def test_a_plain_request_is_met_by_a_device_plugin_or_by_a_claim_that_the_plan_makes():
    planned = planned_with(node("plugin", gpu=2), dra_node("driver", 2), pods("p", 2, gpu=2))
    assert planned.where("p") == ["driver", "plugin"]
    assert list(given(planned).values()) == [["driver/gpu-0", "driver/gpu-1"]]


@pytest.mark.parametrize(
    ("wanted", "fitting"),
    [
        (request(), 2),
        (request(of="other"), 2),
        (request(memory=20), 8),
        (dra.first_available("gpu", request("two", 2), request("one")), 1),
    ],
    ids=["whole", "by another class", "quarters", "at its dearest"],
)
def test_a_limit_counts_claims_by_their_devices(wanted, fitting):
    cluster = [*dra_node("n0", 4, shared=True), dra.device_class("other"), queue("default", 2, limit=2)]
    planned = planned_with(cluster, claiming(pods("p", 9), wanted))
    assert (len(planned.binds), set(planned.reasons.values())) == (fitting, {"OverLimit"})


def test_a_model_is_what_the_devices_say_unless_the_node_has_a_label():
    cluster = [*dra_node("a", 2), *dra_node("b", 2, model="L4"), queue("default", limit={f"{GPU}@H100": 1})]
    assert planned_with(cluster, claiming(pods("p", 4))).where("p") == ["a", "b", "b"]


def test_a_gang_reclaims_devices_and_the_work_lost_counts_them():
    running = [*holding(pod("old", on="n0", queue="b", age=9000), 0, 1), *holding(pod("new", on="n0", queue="b"), 2, 3)]
    planned = planned_with(dra_node("n0", 4), queue("a", 2), queue("b", 2), running, claiming(gang("g", 2, queue="a")))
    assert (planned.evicted, planned.nominations) == (["new"], {"g-0": "n0", "g-1": "n0"})
    assert planned.plan.evictions[0].work_lost == 120


def test_only_the_pod_whose_device_suits_is_evicted():
    running = [*holding(pod("dear", on="n0", age=9000), 0), *holding(pod("cheap", on="n0"), 1)]
    urgent = claiming(pod("p", priority=5), request(where=[H100]))
    assert planned_with(mixed("n0", "H100", "L4"), running, urgent).evicted == ["dear"]


@pytest.mark.parametrize(("priority", "evicted"), [(0, ["r-0", "r-1"]), (9, [])])
def test_a_shared_claim_is_freed_only_if_all_its_pods_go(priority, evicted):
    sharers = dra.using([pod("r-0", on="n0"), pod("r-1", on="n0", priority=priority)], "both")
    claim = dra.allocated(dra.claim("both"), "n0", [dra.result("n0", "gpu-0")], *sharers)
    assert planned_with(dra_node("n0", 1), claim, sharers, claiming(pod("p", priority=5))).evicted == evicted


def test_a_whole_card_is_freed_where_the_fewest_shares_are_lost():
    shares = [holding(pod(f"r{n}", on="n0"), card, memory=20) for n, card in enumerate([0, 0, 0, 1])]
    assert planned_with(dra_node("n0", 2, shared=True), *shares, claiming(pod("p", priority=5))).evicted == ["r3"]


def test_a_share_loses_only_its_part_of_a_cards_work():
    shares = [holding(pod(f"r{n}", on="n0", age=600), 0, memory=20) for n in range(4)]
    whole = holding(pod("whole", on="n0", age=900), 1)
    planned = planned_with(dra_node("n0", 2, shared=True), *shares, whole, claiming(pod("p", priority=5)))
    assert [(each.pod.name[0], each.work_lost) for each in planned.plan.evictions] == [("r", 150)] * 4


def test_a_nomination_holds_the_very_device_that_its_pod_needs():
    cluster = [*mixed("n0", "H100", "H100", "L4"), *holding(pod("leaving", on="n0", deleted=20), 0)]
    nominee = claiming(pod("nominee", nominated="n0"), request(count=2, where=[H100]))
    assert given(planned_with(cluster, nominee, claiming(pods("small", 2)))) == {"small-0": ["n0/gpu-2"]}


@pytest.mark.parametrize("small", [request(), request(memory=10)], ids=["a card", "a share"])
def test_backfill_keeps_devices_for_a_gang_that_has_waited(small):
    running = holding(pod("running", on="n0", age=1800, notes={"max-runtime": "90m"}), 0)
    others = claiming([pod("long"), pod("short", notes={"max-runtime": "5m"})], small)
    planned = planned_with(dra_node("n0", 3, shared=True), running, claiming(gang("big", 3, age=900)), others)
    assert (list(planned.binds), planned.plan.waiting[0].reserved.start) == (["short"], NOW + 3600)


def in_cliques(*cliques):
    made = [dra_node(f"n{index}", 1, **{dra.CLIQUE: clique}) for index, clique in enumerate(cliques)]
    channels = [resource_slice(f"n{n}", [dra.device("channel-0")], dra.CHANNELS) for n in range(len(cliques))]
    return flatten(*made, channels, dra.channel("domain"), dra.claim_template("card"))


@pytest.mark.parametrize(("cliques", "where"), [("abb", ["n1", "n2"]), ("abc", [])])
def test_a_compute_domain_stays_in_one_clique(cliques, where):
    assert planned_with(in_cliques(*cliques), dra.using(gang("g", 2), templates=["domain", "card"])).where("g") == where


def test_a_job_that_says_how_to_span_cliques_may_do_so():
    members = dra.using(gang("g", 2, notes={"topology-preferred": dra.CLIQUE}), templates=["domain", "card"])
    assert planned_with(in_cliques(*"ab"), members).count("g") == [2]


@pytest.mark.parametrize(("cards", "started"), [(3, 1), (2, 0)])
def test_a_later_stage_counts_the_claims_of_its_template(cards, started):
    workload = leader_worker_set("serve", 3, startupPolicy="LeaderReady")
    claims = {"resourceClaims": [{"name": "card", "resourceClaimTemplateName": "card"}], "containers": [container()]}
    for template in (x for x in workload["spec"]["leaderWorkerTemplate"].values() if isinstance(x, dict)):
        template["spec"] |= claims
    leader = lws_pods("serve", 0, 3, [0], **claims)
    assert len(planned_with(dra_node("n0", cards), dra.claim_template("card"), workload, leader).binds) == started


@pytest.mark.parametrize(
    ("manifests", "words"),
    [
        (dra.using(pod("p"), "c"), "the ResourceClaim default/c does not exist"),
        (dra.using(pod("p"), templates=["t"]), "the ResourceClaimTemplate default/t does not exist"),
        (claiming(pod("p"), request(of="absent")), "needs the DeviceClass absent, which does not exist"),
    ],
)
def test_a_pod_whose_claim_cannot_be_used_evicts_nobody_and_says_why(manifests, words):
    manifests[-1]["spec"]["priority"] = 5
    planned = planned_with(dra_node("n0", 1), holding(pod("r", on="n0"), 0), manifests)
    assert (planned.evicted, words in planned.message("p")) == ([], True)


def test_a_parked_gang_wakes_when_a_claim_is_released_or_a_device_is_published():
    left = dra.allocated(dra.claim("left"), "n0", [dra.result("n0", "gpu-0")])
    engine = engine_of(dra.classes(), dra_node("n0", 1), left, claiming(pods("p", 2)))
    assert engine.schedule(NOW).parked == 2
    engine.remove(ResourceClaim, "default/left")
    engine.assume(plan := engine.schedule(NOW), NOW)
    assert (len(plan.binds), engine.schedule(NOW).parked) == (1, 1)
    engine.put(read(resource_slice("n0", [gpu(0), gpu(1)], generation=2)))
    assert len(engine.schedule(NOW).binds) == 1


def test_a_refusal_is_not_kept_past_the_release_of_a_claim_that_no_pod_has():
    left = dra.allocated(dra.claim("left"), "n0", [dra.result("n0", "gpu-0")])
    urgent = claiming(pod("p", priority=5), request(count=2))
    engine = engine_of(dra.classes(), dra_node("n0", 2), left, holding(pod("r", on="n0"), 1), urgent)
    assert not any(engine.schedule(NOW).actions)
    engine.put(read(dra.claim("left")))
    assert [each.pod.name for each in engine.schedule(NOW).evictions] == ["r"]
    engine.remove(Pod, "default/r")
    assert not engine.schedule(NOW).binds


@pytest.mark.parametrize(
    ("fields", "memory"),
    [
        ({"containers": [container(resources={"limits": {"nvidia.com/gpumem": "3000"}})]}, "3000Mi"),
        ({"containers": [container(resources={"limits": {"volcano.sh/vgpu-number": "1"}})]}, "SIZE"),
    ],
)
def test_another_schedulers_fraction_is_given_the_claim_to_write(fields, memory):
    claim = f"exactly: {{deviceClassName: gpu.nvidia.com, capacity: {{requests: {{memory: {memory}}}}}}}"
    assert claim in Planned(node("n0", gpu=1), pod("p", **fields)).message("p")


@pytest.mark.parametrize(("requests", "fits"), [(8, True), (9, False)])
def test_more_requests_than_devices_are_refused_without_trying_every_order(monkeypatch, requests, fits):
    taken, take = [], allocator.take
    monkeypatch.setattr(allocator, "take", lambda *arguments: taken.append(1) or take(*arguments))
    all_but_one = (request(f"r{n}", where=[f"!({having('uuid', f'GPU-{n}')})"]) for n in range(requests))
    plan = engine_of(dra.classes(), dra_node("n0", 8), claiming(pod("p"), *all_but_one)).schedule(NOW)
    assert (bool(plan.binds), len(taken) < RETRIES_FOR_ONE_POD) == (fits, True)
