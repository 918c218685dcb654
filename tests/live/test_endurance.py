"""Faults that need a control plane of their own. SOAK_SECONDS and SOAK_SEED make the soak longer, and another."""

import os
from collections import Counter
from contextlib import ExitStack, contextmanager

from gangline.sandbox.control_plane import control_plane
from gangline.sandbox.nodes import gpu_node, post_all
from tests.support.builders import gang, node
from tests.support.chart import account_token, install_chart
from tests.support.live import PODS, Scheduler, driving, eventually
from tests.support.proxy import Proxy, hold_binds
from tests.support.soak import soaking


@contextmanager
def own_cluster(tmp_path):
    with control_plane(controllers=False) as plane, driving(plane) as cluster, ExitStack() as cleanup:
        release = install_chart(cluster)
        proxy = Proxy(plane, account_token(cluster, release))
        cluster.call(proxy.start())
        cleanup.callback(lambda: cluster.call(proxy.stop()))

        def run():
            cluster.end_leases()
            scheduler = Scheduler(proxy.kubeconfig, tmp_path / "log", f"--lease={release.lease}")
            cleanup.callback(scheduler.kill)
            return scheduler

        yield cluster, proxy, run


def test_killed_twice_while_binding_exactly_the_gangs_that_fit_run_whole(tmp_path):
    with own_cluster(tmp_path) as (cluster, proxy, run):
        cluster.call(post_all(cluster.api, (("/api/v1/nodes", gpu_node(index, 8)) for index in range(400))))
        members = (member for index in range(20) for member in gang(f"g{index}", 200, gpu=1))
        cluster.call(post_all(cluster.api, ((PODS, member) for member in members)))
        for binds in (700, 2100):
            scheduler = run()
            eventually(lambda binds=binds: len(proxy.writes("/binding")) >= binds, seconds=120)
            scheduler.kill()
        scheduler = run()
        eventually(
            lambda: scheduler.log.count("reason=Unschedulable") == 4 and len(cluster.bound()) >= 3200, seconds=120
        )
        assert scheduler.stop() == 0
        bound = cluster.bound()
        assert sorted(Counter(name.split("-")[0] for name in bound).values()) == [200] * 16
        assert set(Counter(bound.values()).values()) == {8}


def test_a_gang_in_mid_bind_is_finished_after_the_api_server_restarts(tmp_path):
    with own_cluster(tmp_path) as (cluster, proxy, run):
        cluster.create(node("n0", gpu=50), gang("a", 50, gpu=1), gang("b", 50, gpu=1))
        release = hold_binds(proxy, "0")
        scheduler = run()
        eventually(lambda: len(cluster.bound()) == 45)
        cluster.plane.stop_api_server()
        cluster.call(release())
        eventually(lambda: "the watch is broken" in scheduler.log)
        cluster.plane.start_api_server()
        eventually(lambda: len(cluster.bound()) >= 50 and cluster.condition("b-49"))
        assert scheduler.stop() == 0
        assert Counter(name[0] for name in cluster.bound()) == {"a": 50}


def test_job_churn_with_every_fault():
    with soaking(int(os.environ.get("SOAK_SEED", "0"))) as soak:
        soak.run(int(os.environ.get("SOAK_SECONDS", "0")))
        soak.check()
        assert soak.logged("bound") > 0
