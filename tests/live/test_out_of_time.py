"""An enforced runtime, under the real Job controller."""

import asyncio
from itertools import count

import pytest

from gangline.formats.kubernetes.kinds import ENFORCED_END
from tests.support.builders import KEY, nodes, pod, queue
from tests.support.live import PODS, eventually
from tests.support.operators import template
from tests.support.proxy import refusal


def submit_a_job(cluster, runtime="4s"):
    spec = {"parallelism": 2, "template": template(notes={KEY + "min-members": "all"})}
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "train", "namespace": "default"}, "spec": spec}
    cluster.create(nodes(3, gpu=1), queue("default", defaultRuntime=runtime, enforceRuntime=True), job)


def held_back(cluster):
    conditions = ((name, x) for name, its in cluster.pods().items() for x in its["status"].get("conditions", []))
    return {name for name, x in conditions if (x["type"], x.get("reason")) == ("PodScheduled", "OutOfTime")}


def is_held_back(cluster):
    return len(held_back(cluster)) == 2 == len(cluster.pods())


def binds(proxy):
    return len({path for path, _ in proxy.writes("/binding")})


def test_a_job_is_warned_and_evicted_and_does_not_start_again_even_after_a_restart(cluster, run):
    submit_a_job(cluster)
    scheduler = run()

    def told():
        return {each["reason"] for each in cluster.get("/apis/events.k8s.io/v1/namespaces/default/events")["items"]}

    eventually(lambda: is_held_back(cluster))
    eventually(lambda: {"TimeRunningOut", "OutOfTime"} <= told())
    eventually(lambda: not cluster.get(ENFORCED_END.path)["items"])
    scheduler.stop()
    cluster.create(pod("later", gpu=1, notes={"max-runtime": "1h"}))
    run()
    eventually(lambda: "later" in cluster.running())
    assert (set(cluster.bound()), len(held_back(cluster))) == ({"later"}, 2)
    cluster.create(pod("next", gpu=2))
    assert eventually(lambda: cluster.condition("next"))["message"].endswith("number 1 in line in queue default")
    for name in held_back(cluster):
        cluster.delete(f"{PODS}/{name}")
    eventually(lambda: len(cluster.bound()) == 3)


# Two marks, the record, two detachments, two deletes, and the conditions of two new pods.
@pytest.mark.parametrize(("writes", "has_a_standby"), [*((each, False) for each in range(2, 10)), (7, True)])
def test_a_job_does_not_start_again_after_a_kill_at_any_write(cluster, proxy, run, writes, has_a_standby):
    made, one_at_a_time, deleted = count(1), asyncio.Lock(), []

    async def intercept(request, forward):
        is_about_it = request.path.startswith((PODS, ENFORCED_END.path)) and request.method != "GET"
        if not is_about_it or "dryRun" in request.query or b"dryRun" in await request.read() or binds(proxy) < 2:
            return await forward()
        async with one_at_a_time:
            if scheduler.process.returncode is not None:
                return refusal(503, "it was never sent")
            response = await forward()
            deleted.extend([request.path.rpartition("/")[2]] * (request.method == "DELETE"))
            if not request.path.endswith("/binding") and next(made) == writes:
                scheduler.kill()
            return response

    proxy.intercept, scheduler = intercept, run()
    if has_a_standby:
        scheduler.logs("event=scheduling")
        standby = run("--listen", "127.0.0.1:0")
        eventually(lambda: standby.metric("in_sync") == 1)
    submit_a_job(cluster, "2s")
    eventually(lambda: scheduler.process.returncode is not None)
    eventually(lambda: len(pods := cluster.pods()) == 2 and pods.keys().isdisjoint(deleted))
    proxy.intercept = None
    cluster.end_leases() if has_a_standby else run()
    eventually(lambda: is_held_back(cluster) or binds(proxy) > 2)
    assert binds(proxy) == 2
    eventually(lambda: not cluster.get(ENFORCED_END.path)["items"])


def test_an_end_is_put_off_while_its_record_fails_and_not_if_that_is_forbidden(cluster, proxy, run):
    status = 503

    async def intercept(request, forward):
        is_hit = (request.method, request.path) == ("POST", ENFORCED_END.path)
        return refusal(status, "not now") if is_hit else await forward()

    submit_a_job(cluster, "2s")
    proxy.intercept, scheduler = intercept, run()
    scheduler.logs("cannot record an enforced end")
    assert (len(cluster.running()), binds(proxy), held_back(cluster)) == (2, 2, set())
    status = 403
    eventually(lambda: is_held_back(cluster))
    scheduler.logs("may not record an enforced end")
