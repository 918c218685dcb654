"""An enforced runtime, under the real Job controller."""

from tests.support.builders import KEY, nodes, pod, queue
from tests.support.live import eventually
from tests.support.operators import template


def test_a_job_is_warned_and_evicted_and_does_not_start_again_even_after_a_restart(cluster, run):
    cluster.create(nodes(2, gpu=1), queue("default", defaultRuntime="4s", enforceRuntime=True))
    scheduler = run()
    spec = {"parallelism": 2, "template": template(notes={KEY + "min-members": "all"})}
    metadata = {"name": "train", "namespace": "default"}
    cluster.create({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec})

    def held_back():
        conditions = ((name, x) for name, its in cluster.pods().items() for x in its["status"].get("conditions", []))
        return {name for name, x in conditions if (x["type"], x.get("reason")) == ("PodScheduled", "OutOfTime")}

    def told():
        return {each["reason"] for each in cluster.get("/apis/events.k8s.io/v1/namespaces/default/events")["items"]}

    eventually(lambda: len(held_back()) == 2 == len(cluster.pods()))
    eventually(lambda: {"TimeRunningOut", "OutOfTime"} <= told())
    scheduler.stop()
    cluster.create(pod("later", gpu=1, notes={"max-runtime": "1h"}))
    run()
    eventually(lambda: "later" in cluster.running())
    assert (set(cluster.bound()), len(held_back())) == ({"later"}, 2)
