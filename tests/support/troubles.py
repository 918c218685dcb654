"""What happens to gangs after they have started: members fail, stall and are added, and jobs restart and end."""

import copy

from tests.support.builders import KEY, gang, node, pod, pods, queue, stamp
from tests.support.operators import (
    annotated,
    custom,
    in_kai_group,
    in_volcano_group,
    job,
    job_pods,
    jobset,
    jobset_pods,
    kai_group,
    kubeflow,
    kubeflow_pods,
    leader_worker_set,
    lws_pods,
    ray_cluster,
    ray_pods,
    replicated,
    volcano_group,
)


def condition(kind, ago=0, status="True", **fields):
    return {"type": kind, "status": status, "lastTransitionTime": stamp(-ago)} | fields


def with_status(item, **status):
    item["status"] = item.get("status", {}) | status
    return item


def status_written(owner, ago, **status):
    owner["metadata"]["managedFields"] = [{"manager": "operator", "subresource": "status", "time": stamp(-ago)}]
    return with_status(owner, **status)


def at_generation(owner, generation):
    owner["metadata"]["generation"] = generation
    return owner


def failed(member, ago):
    state = {"terminated": {"exitCode": 1, "finishedAt": stamp(-ago)}}
    return with_status(member, phase="Failed", containerStatuses=[{"name": "main", "state": state}])


def stalled(member, reason="ImagePullBackOff"):
    statuses = [{"name": "main", "state": {"waiting": {"reason": reason}}}]
    return with_status(member, phase="Pending", containerStatuses=statuses)


def ready(member, ago):
    """With no time, it is not ready."""
    return with_status(member, conditions=[condition("Ready", ago or 0, "False" if ago is None else "True")])


def terminating(member, by_us=False):
    member["metadata"] |= {"deletionTimestamp": stamp(25), "deletionGracePeriodSeconds": 30}
    return with_status(member, conditions=[condition("DisruptionTarget", message="gangline: preempted")] * by_us)


def deleted(member, ago):
    """The member as a live scheduler remembers it."""
    return copy.deepcopy(member) | {"apiVersion": "gangline.dev/v1", "kind": "DeletedPod", "time": stamp(-ago)}


def gated(member, gate="kueue.x-k8s.io/elastic-job"):
    member["spec"]["schedulingGates"] = [{"name": gate}]
    return with_status(member, conditions=[{"type": "PodScheduled", "status": "False", "reason": "SchedulingGated"}])


def ungated(member, ago):
    return with_status(member, conditions=[condition("PodScheduled", ago, "False", reason="Unschedulable")])


def started_with(size, members):
    return annotated(members, **{KEY + "started-with": str(size)})


def partitioned(name, parts, size=2, minimum=1, **fields):
    """A Volcano PodGroup, and a pod for each letter of `parts`, which names its subgroup."""
    policy = {"name": "replica", "subGroupSize": size, "minSubGroups": minimum, "matchLabelKeys": ["part"]}
    members = [pod(f"{name}-{i}", **{"gpu": 1} | fields, labels={"part": part}) for i, part in enumerate(parts)]
    return [volcano_group(name, size * minimum, subGroupPolicy=[policy]), *in_volcano_group(name, members)]


def in_subgroups(name, members, size):
    """A Volcano PodGroup that needs one subgroup, and these pods in subgroups of this size."""
    for index, member in enumerate(members):
        member["metadata"]["labels"]["part"] = f"p{index // size}"
        member["metadata"]["annotations"].pop(KEY + "min-members", None)
    return partitioned(name, "", size) + in_volcano_group(name, members)


def owned_by_the_first(members):
    """That makes the first essential."""
    first = members[0]["metadata"]
    for member in members[1:]:
        owner = {"kind": "Pod", "name": first["name"], "uid": first["uid"], "controller": True}
        member["metadata"]["ownerReferences"] = [owner]
    return members


def finished(members, ago):
    """A PyTorchJob that has ended, and these pods as the workers that it has left."""
    first = members[0]["metadata"]
    name = first["labels"].get(KEY + "gang", first["name"])
    for member, worker in zip(members, kubeflow_pods("PyTorchJob", name, "worker", len(members)), strict=True):
        metadata = member["metadata"]
        metadata["labels"].pop(KEY + "gang", None)
        metadata["annotations"].pop(KEY + "min-members", None)
        metadata["labels"] |= worker["metadata"]["labels"]
        metadata["ownerReferences"] = worker["metadata"]["ownerReferences"]
    owner = kubeflow("PyTorchJob", name, "pytorchReplicaSpecs", Worker=len(members))
    owner["metadata"]["namespace"] = first["namespace"]
    return [with_status(owner, conditions=[condition("Succeeded", ago)]), *members]


def upstream_group(name, minimum, members, **spec):
    for member in members:
        member["spec"]["schedulingGroup"] = {"podGroupName": name}
    spec |= {"schedulingPolicy": {"gang": {"minCount": minimum}}}
    return [custom("scheduling.k8s.io/v1beta1", "PodGroup", name, spec), *members]


def random_troubles(rng):
    """A few gangs of different owners under the same few names, with each pod in any state."""
    pick = rng.choice

    def troubled(manifests):
        has_started = rng.random() < 0.7
        for member in (each for each in manifests if each["kind"] == "Pod"):
            if has_started and rng.random() < 0.8:
                member["spec"]["nodeName"] = pick(["n0", "n1", "n2"])
                member["metadata"]["creationTimestamp"] = stamp(-500)
                with_status(member, phase="Running", startTime=stamp(-pick([500, 490])))
                started_with(pick([2, 3]), [member] * (rng.random() < 0.3))
                fates = [lambda p: failed(p, pick([5, 400])), lambda p: terminating(p, pick([True, False])), stalled]
                pick([*fates, *[lambda p: ready(p, pick([None, 10, 400]))] * 7])(member)
            else:
                member["metadata"]["creationTimestamp"] = stamp(-pick([5, 400]))
                pick([gated, lambda p: ungated(p, 2), *[lambda p: p] * 8])(member)
        kept = [each for each in manifests if rng.random() < 0.92]
        gone = [
            each for each in manifests if each not in kept and each["kind"] == "Pod" and each["spec"].get("nodeName")
        ]
        return kept + [deleted(each, 5) for each in gone[::2]]

    def owner(manifest, **status):
        return status_written(at_generation(manifest, pick([1, 2])), pick([5, 900]), **status)

    ends = [condition("Succeeded", pick([10, 400]))] * (rng.random() < 0.3)
    elastic = pick([{}, {"elasticPolicy": {"minReplicas": 2}}])
    order = pick([{}, {"startupPolicy": {"startupPolicyOrder": "InOrder"}}])
    ray = ray_pods("rc", 4, 2)
    parted = partitioned("v", "xyxyz")
    for member in parted[1:4:2]:  # so that x is preferred to y or not, and may fit less well
        member["spec"]["nodeSelector"] = pick([{}, {"kubernetes.io/hostname": "n0"}, {"pool": "none"}])
    gangs = [
        [
            owner(kubeflow("PyTorchJob", "t", "pytorchReplicaSpecs", fields=elastic, Worker=3), conditions=ends),
            *kubeflow_pods("PyTorchJob", "t", "worker", 3),
        ],
        [
            owner(jobset("js", replicated("a"), replicated("b", 1, 2), **order), restarts=pick([0, 0, 1])),
            *jobset_pods("js", "a", 0, 1, attempt=pick([0, 0, 1])),
            *jobset_pods("js", "b", 0, pick([0, 2]), attempt=pick([0, 0, 1])),
        ],
        [
            owner(leader_worker_set("l", 3, pick([1, 2])), conditions=[condition("Available", 5, "False")]),
            *lws_pods("l", 0, 3, [0], revision=pick("aab")),
            *lws_pods("l", 0, 3, [1, 2]),
        ],
        [ray_cluster("rc", pick([True, False]), replicas=2, minReplicas=pick([0, 1]), numOfHosts=2), *ray],
        [
            owner(job("j", 3, notes={KEY + "min-members": "all"}), active=pick([2, 3]), failed=pick([0, 6])),
            *job_pods("j", 3),
        ],
        parted,
        gang("g", 3, minimum=pick([2, 3]), gpu=1, owner=("StatefulSet", "g")),
        upstream_group("u", 2, pods("u", 3, gpu=1), **pick([{}, {"disruptionMode": {"all": {}}}])),
    ]
    in_kai_group("k", ray[: pick([0, 0, 2, 5])])
    return [
        *(node(f"n{index}", gpu=pick([4, 6])) for index in range(3)),
        queue("default", repairTimeout=pick(["5m", "1m"])),
        kai_group("k", 3, **pick([{}, {"stalenessGracePeriod": pick(["-1s", "30s"])}])),
        *(each for manifests in rng.sample(gangs, 3) for each in troubled(manifests)),
        *pods("lone", 3, gpu=pick([1, 2]), priority=pick([0, 0, 9]), age=pick([60, 900])),
    ]
