"""Learnt runtimes and recent use, as `run` keeps them in the cluster."""

from gangline.formats.kubernetes.kinds import USAGE_SUMMARY
from tests.support.builders import node, pod, queue
from tests.support.live import PODS, eventually, gangline


def test_what_is_learnt_outlives_a_restart_and_travels_in_a_snapshot(cluster, run, tmp_path):
    def learnt():
        return {
            (x.get("user"), x.get("gpus"))
            for each in cluster.get(USAGE_SUMMARY.path)["items"]
            for x in each["spec"].get("runtimes", ())
        }

    def run_and_end(user, gpus):
        cluster.create(pod(user, gpu=gpus, notes={"user": user}))
        eventually(lambda: cluster.events(user) and user in cluster.running())
        cluster.delete(f"{PODS}/{user}", gracePeriodSeconds=0)
        eventually(lambda: (user, gpus) in learnt())

    cluster.create(node("n0", gpu=2), queue("default"))
    scheduler = run()
    run_and_end("ada", 2)
    scheduler.stop()
    run()
    run_and_end("bo", 1)
    assert learnt() == {("ada", 2), ("ada", None), ("bo", 1), ("bo", None), (None, None)}
    gangline("snapshot", tmp_path / "now.json", "--kubeconfig", cluster.plane.kubeconfig)
    assert '"recentUse"' in (tmp_path / "now.json").read_text()
