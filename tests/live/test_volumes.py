"""Claims that wait for their first pod, with the real volume controller. The tests play the provisioner."""

from tests.support.builders import beside, gang, node, nodes, pod
from tests.support.live import eventually, path_of
from tests.support.storage import DRIVER, MANY, SELECTED_NODE, claim, mounting, storage_class, volume, with_own_claims

DYNAMIC = storage_class("dynamic", DRIVER)


def stored(cluster, name):
    return cluster.get(path_of(claim(name)))


def selected(cluster, name):
    return stored(cluster, name)["metadata"].get("annotations", {}).get(SELECTED_NODE)


def provision(cluster, name, on=None):
    made = volume(f"made-for-{name}", "dynamic", on=on or eventually(lambda: selected(cluster, name)), claimed=name)
    made["spec"]["claimRef"]["uid"] = stored(cluster, name)["metadata"]["uid"]
    cluster.create(made)


def submit(cluster, members, **fields):
    cluster.create(with_own_claims(members, **fields)[::-1])


def test_each_member_gets_a_volume_of_its_own_before_any_is_bound(cluster, proxy, run):
    volumes = [volume(f"pv{index}", on=f"n{index % 2}") for index in range(5)]
    cluster.create(nodes(3), storage_class("local"), volumes)
    eventually(lambda: all(cluster.get(path_of(each))["status"]["phase"] == "Available" for each in volumes))
    submit(cluster, gang("a", 3) + gang("b", 3))
    run()
    eventually(lambda: len(cluster.running()) == 3)
    for name, where in cluster.bound().items():
        assert f"n{int(stored(cluster, name)['spec']['volumeName'][-1]) % 2}" == where
    kinds = [path.split("/")[3] if "volumes" in path else path.split("/")[-1] for path, _ in proxy.writes()]
    assert [kind for kind in kinds if kind in ("persistentvolumes", "binding")] == ["persistentvolumes"] * 3 + [
        "binding"
    ] * 3
    (other,) = {"a-0", "b-0"} - cluster.running()
    assert "free volumes of class local" in eventually(lambda: cluster.condition(other))["message"]


def test_a_gang_holds_its_room_through_a_restart_until_all_its_volumes_are_made(cluster, run):
    cluster.create(nodes(2, gpu=1), DYNAMIC)
    submit(cluster, gang("g", 2, gpu=1), storage_class="dynamic")
    scheduler = run()
    provision(cluster, "g-0")
    eventually(lambda: cluster.condition("g-1").get("reason") == "WaitingForVolumes" and cluster.nomination("g-0"))
    scheduler.kill()
    cluster.create(pod("rival", gpu=1))
    run()
    eventually(lambda: cluster.condition("rival"))
    assert not cluster.bound()
    provision(cluster, "g-1")
    eventually(lambda: cluster.running() == {"g-0", "g-1"})


def test_a_failed_provisioning_releases_the_gang(cluster, run):
    cluster.create(nodes(2, gpu=1), DYNAMIC)
    submit(cluster, gang("g", 2, gpu=1), storage_class="dynamic")
    scheduler = run("--listen=127.0.0.1:0")
    eventually(lambda: selected(cluster, "g-1") and cluster.nomination("g-0"))
    cluster.create(gang("next", 2, gpu=1))
    eventually(lambda: cluster.condition("next-1").get("reason") == "Unschedulable")
    cluster.patch(path_of(claim("g-1")), {"metadata": {"annotations": {SELECTED_NODE: None}}})
    eventually(lambda: cluster.running() == {"next-0", "next-1"})
    assert "claim default/g-1 could not be provisioned" in scheduler.log
    assert scheduler.metric('bind_failures_total{cause="volumes"}') == 1
    eventually(lambda: not cluster.nomination("g-0"))


def test_a_provisioning_that_never_ends_times_out(cluster, run, tmp_path):
    (tmp_path / "settings").write_text("volumeTimeout: 1s")
    cluster.create(node("n0", gpu=1), DYNAMIC)
    submit(cluster, [pod("p", gpu=1, priority=9)], storage_class="dynamic")
    cluster.create(pod("next", gpu=1, notes={"preemptible": "false"}))
    scheduler = run(f"--config={tmp_path / 'settings'}")
    eventually(lambda: cluster.running() == {"next"})
    assert "claim default/p was not bound in time" in scheduler.log


def test_a_pod_follows_a_volume_that_was_made_somewhere_else(cluster, run):
    cluster.create(nodes(2), DYNAMIC)
    submit(cluster, [pod("p")], storage_class="dynamic")
    run()
    eventually(lambda: selected(cluster, "p") == "n0")
    provision(cluster, "p", on="n1")
    eventually(lambda: cluster.bound() == {"p": "n1"})


def test_a_gang_that_waits_for_its_volumes_makes_way_for_a_higher_priority(cluster, run):
    cluster.create(node("n0", gpu=1), DYNAMIC)
    submit(cluster, [pod("slow", gpu=1)], storage_class="dynamic")
    run()
    eventually(lambda: selected(cluster, "slow"))
    cluster.create(pod("urgent", gpu=1, priority=9))
    eventually(lambda: cluster.running() == {"urgent"})
    assert "slow" in cluster.pods()


def test_a_claim_that_appears_wakes_its_pod(cluster, run):
    cluster.create(node("n0"), pod("p", volumes=mounting("data")))
    run()
    eventually(lambda: cluster.condition("p").get("reason") == "WaitingForVolumes")
    cluster.create(volume("pv", "manual"), claim("data", "manual"))
    eventually(lambda: cluster.running() == {"p"})


def test_a_gang_whose_provisioning_failed_evicts_nobody_else(cluster, run):
    cluster.create(node("n0", gpu=1), DYNAMIC, pod("first", gpu=1, on="n0"))
    submit(cluster, [pod("p", gpu=1, priority=9)], storage_class="dynamic")
    scheduler = run()
    eventually(lambda: selected(cluster, "p"))
    cluster.create(pod("second", gpu=1))
    eventually(lambda: cluster.condition("second"))
    cluster.patch(path_of(claim("p")), {"metadata": {"annotations": {SELECTED_NODE: None}}})
    eventually(lambda: cluster.running() == {"second"} and cluster.condition("p").get("reason") == "Unschedulable")
    assert scheduler.log.count("event=evicted") == 1


def test_a_pod_that_must_be_near_a_settling_one_waits_and_follows_it(cluster, run):
    cluster.create(nodes(2), DYNAMIC)
    submit(cluster, [pod("db", labels={"app": "db"})], storage_class="dynamic")
    cluster.create(pod("web", affinity=beside(app="db")))
    run()
    eventually(
        lambda: selected(cluster, "db") == "n0" and cluster.condition("web").get("reason") == "WaitingForVolumes"
    )
    provision(cluster, "db", on="n1")
    eventually(lambda: cluster.bound() == {"db": "n1", "web": "n1"})


def test_members_that_share_a_claim_keep_their_room_through_a_restart(cluster, run):
    cluster.create(
        nodes(2, gpu=1), DYNAMIC, claim("common", "dynamic", mode=MANY), gang("g", 2, gpu=1, volumes=mounting("common"))
    )
    scheduler = run()
    eventually(lambda: selected(cluster, "common") and cluster.nomination("g-0") and cluster.nomination("g-1"))
    scheduler.kill()
    cluster.create(pod("rival", gpu=1))
    run()
    eventually(lambda: cluster.condition("rival").get("reason") == "Unschedulable")
