"""Operators' objects, and their pods labelled as each operator's source labels them."""

from tests.support.builders import GPU, KEY, container, node, pod, pods, stamp

KUBEFLOW, JOBSET, LWS = "training.kubeflow.org/", "jobset.sigs.k8s.io/", "leaderworkerset.sigs.k8s.io/"


def custom(api_version, kind, name, spec, *, ns="default", age=600, owner=None, notes=None, labels=None, **rest):
    metadata = {"name": name, "uid": f"uid-{name}", "creationTimestamp": stamp(-age)}
    metadata |= {"annotations": notes or {}, "labels": labels or {}} | ({"namespace": ns} if ns else {})
    if owner:
        metadata["ownerReferences"] = [
            {"kind": owner[0], "name": owner[1], "uid": f"uid-{owner[1]}", "controller": True}
        ]
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec} | rest


def template(gpu=1, notes=None, **spec):
    spec = {"schedulerName": "gangline", "restartPolicy": "Never", "containers": [container(gpu=gpu)]} | spec
    return {"metadata": {"annotations": notes or {}}, "spec": spec}


def job(name, parallelism=None, completions=None, *, succeeded=0, pods=None, **fields):
    spec = {"parallelism": parallelism, "completions": completions, "template": pods}
    spec = {key: value for key, value in spec.items() if value is not None}
    return custom("batch/v1", "Job", name, spec, status={"succeeded": succeeded}, **fields)


def job_pods(name, count, labels=None, first=0, **fields):
    own = {"batch.kubernetes.io/job-name": name, "batch.kubernetes.io/controller-uid": f"uid-{name}"}
    return [
        pod(f"{name}-{index}", labels=own | (labels or {}), **{"gpu": 1, "owner": ("Job", name)} | fields)
        for index in range(first, first + count)
    ]


def replicas(kind, name, count, on=None, pod_fields=None, **fields):
    """A Deployment or StatefulSet, and then its pods. `on` has a node for each."""
    own = {"owner": (kind, name)}
    if kind == "Deployment":
        own = {"owner": ("ReplicaSet", f"{name}-abc"), "labels": {"pod-template-hash": "abc"}}
    members = [pod(f"{name}-{i}", gpu=1, on=on and on[i], **own | (pod_fields or {})) for i in range(count)]
    return [custom("apps/v1", kind, name, {"replicas": count}, **fields), *members]


def kubeflow(kind, name, specs, version="v1", fields=None, **replicas):
    """`specs` is the name of its map of replicas, and None leaves a count out."""
    parts = {role: {"template": template()} | ({} if n is None else {"replicas": n}) for role, n in replicas.items()}
    return custom(f"kubeflow.org/{version}", kind, name, {specs: parts} | (fields or {}))


def kubeflow_pods(kind, name, role, count, role_label="replica-type", **fields):
    labels = {
        KUBEFLOW + "job-name": name,
        KUBEFLOW + "operator-name": f"{kind.lower()}-controller",
        KUBEFLOW + role_label: role,
    }
    fields = {"gpu": 1, "owner": (kind, name)} | fields
    return [
        pod(f"{name}-{role}-{i}", labels=labels | {KUBEFLOW + "replica-index": str(i)}, **fields) for i in range(count)
    ]


def mpi_launcher(name, **fields):
    labels = {KUBEFLOW + "job-name": name, KUBEFLOW + "job-role": "launcher"}
    return [job(f"{name}-launcher", owner=("MPIJob", name)), *job_pods(f"{name}-launcher", 1, labels, **fields)]


def replicated(name, replicas=1, parallelism=1, gpu=1, **more):
    spec = {"parallelism": parallelism, "completions": parallelism, "template": template(gpu)}
    return {"name": name, "replicas": replicas, "template": {"spec": spec}} | more


def jobset(name, *jobs, notes=None, status=None, **spec):
    return custom(
        "jobset.x-k8s.io/v1alpha2",
        "JobSet",
        name,
        {"replicatedJobs": list(jobs)} | spec,
        notes=notes,
        status=status or {},
    )


def jobset_pods(name, role, index, count, attempt=0, **fields):
    """One Job's."""
    own = {
        "jobset-name": name,
        "jobset-uid": f"uid-{name}",
        "replicatedjob-name": role,
        "restart-attempt": str(attempt),
    }
    job_name = f"{name}-{role}-{index}" + "-again" * attempt
    labels = {JOBSET + key: value for key, value in own.items()} | {JOBSET + "job-key": job_name}
    return [job(job_name, owner=("JobSet", name)), *job_pods(job_name, count, labels, **fields)]


def leader_worker_set(name, size, replicas=1, notes=None, **spec):
    spec |= {"replicas": replicas, "leaderWorkerTemplate": {"size": size, "workerTemplate": template()}}
    return custom("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", name, spec, notes=notes)


def lws_pods(name, group, size, indexes, revision="a", **fields):
    made = []
    for index in indexes:
        own = {"name": name, "group-index": group, "group-key": f"key{group}", "template-revision-hash": revision}
        labels = {LWS + key: str(value) for key, value in (own | {"worker-index": index}).items()}
        owner = "StatefulSet", f"{name}-{group}" if index else name
        made.append(pod(f"{name}-{group}-{index}", gpu=1, labels=labels, owner=owner, **fields))
        made[-1]["metadata"]["annotations"][LWS + "size"] = str(size)
    return made


def ray_cluster(name, autoscaling=False, **group):
    spec = {
        "headGroupSpec": {"template": template(0)},
        "workerGroupSpecs": [{"groupName": "gpu", "template": template()} | group],
    }
    return custom("ray.io/v1", "RayCluster", name, spec | {"enableInTreeAutoscaling": autoscaling})


def ray_pods(name, workers, hosts=1, **fields):
    def labels(kind, group):
        return {"ray.io/cluster": name, "ray.io/node-type": kind, "ray.io/group": group}

    made = [pod(f"{name}-head", labels=labels("head", "headgroup"), owner=("RayCluster", name), **fields)]
    for index in range(workers):
        replica = {"ray.io/worker-group-replica-name": f"gpu-{index // hosts}"} if hosts > 1 else {}
        made.append(
            pod(
                f"{name}-worker-{index}",
                gpu=1,
                labels=labels("worker", "gpu") | replica,
                owner=("RayCluster", name),
                **fields,
            )
        )
    return made


def volcano_group(name, minimum, status=None, **spec):
    return custom(
        "scheduling.volcano.sh/v1beta1",
        "PodGroup",
        name,
        {"minMember": minimum} | spec,
        **{"status": status} if status else {},
    )


def volcano_queue(name, state="Open", **spec):
    return custom("scheduling.volcano.sh/v1beta1", "Queue", name, spec, ns=None, status={"state": state})


def kai_group(name, minimum, **spec):
    return custom("scheduling.run.ai/v2alpha2", "PodGroup", name, {"minMember": minimum} | spec)


def kai_queue(name, gpus, limit=-1, **spec):
    free = {"quota": -1, "limit": -1, "overQuotaWeight": 1}
    resources = {"cpu": free, "memory": free, "gpu": free | {"quota": gpus, "limit": limit}}
    return custom("scheduling.run.ai/v2", "Queue", name, {"resources": resources} | spec, ns=None)


def coscheduling_group(name, minimum, **spec):
    return custom("scheduling.x-k8s.io/v1alpha1", "PodGroup", name, {"minMember": minimum} | spec)


def annotated(pods, **annotations):
    for each in pods:
        each["metadata"]["annotations"] |= annotations
    return pods


def in_volcano_group(name, pods):
    return annotated(pods, **{"scheduling.k8s.io/group-name": name})


def in_kai_group(name, pods):
    return annotated(pods, **{"pod-group-name": name})


def random_workloads(rng):
    """Owners, groups and some of their pods, in any state, under the same few names."""
    pick = rng.choice

    def state():
        return pick(
            [{}, {}, {}, {"on": pick(["n0", "n1"]), "age": pick([60, 290])}, {"on": "n0", "phase": "Succeeded"}]
        )

    staged = pick([{}, {"launcherCreationPolicy": "WaitForWorkersReady"}])
    after = [{"name": "a", "status": pick(["Ready", "Complete"])}]
    exclusive = pick([{}, {f"alpha.{JOBSET}exclusive-topology": "rack"}])
    topology = pick([{}, {"topologyConstraint": {"requiredTopologyLevel": "rack"}}])
    made = [
        *(node(f"n{index}", gpu=pick([2, 4, 6]), rack=pick("ab")) for index in range(3)),
        kubeflow("MPIJob", "pi", "mpiReplicaSpecs", "v2beta1", staged, Launcher=1, Worker=2),
        *kubeflow_pods("MPIJob", "pi", "worker", 2, "job-role", priority=pick([0, 5]), **state()),
        *pick([[], mpi_launcher("pi", **state())]),
        jobset("js", replicated("a"), replicated("b", 1, 2, dependsOn=after), notes=exclusive),
        *jobset_pods("js", "a", 0, 1, **state()),
        *jobset_pods("js", "b", 0, pick([0, 1, 2]), **state()),
        ray_cluster("rc", True, replicas=2, minReplicas=pick([0, 1]), numOfHosts=2),
        *ray_pods("rc", 4, 2, **state()),
        volcano_queue("v", deserved={GPU: str(pick([0, 2, 4]))}),
        volcano_group("g", pick([0, 1, 2]), queue="v", minResources={GPU: str(pick([0, 3]))}),
        *in_volcano_group("g", [pod(f"g-{index}", gpu=1, **state()) for index in range(2)]),
        kai_queue("k", pick([0, 2, 4])),
        kai_group("k", 2, queue="k", priorityClassName=pick(["train", "build"]), **topology),
        *in_kai_group("k", pods("k", 3, gpu=1, **state())),
        job("j", 2, succeeded=pick([0, 1]), notes=pick([{}, {KEY + "min-members": "all"}])),
        *job_pods("j", pick([1, 2]), **state()),
        *pods("lone", 2, gpu=1, priority=pick([0, 9]), **state()),
    ]
    return [each for each in made if rng.random() < 0.9]


def train_job(name, spec=None, **fields):
    made = custom("trainer.kubeflow.org/v1alpha1", "TrainJob", name, spec or {}, **fields)
    made["metadata"]["uid"] = f"uid-{name}-train"
    return made


def runtime_job(name, ancestor=None, **more):
    labels = {"trainer.kubeflow.org/trainjob-ancestor-step": ancestor} if ancestor else {}
    pods = template(containers=[container("node")], notes={"example.com/token": "secret"})
    return {"name": name, "template": {"metadata": {"labels": labels}, "spec": {"template": pods}}} | more


def training_runtime(*steps, ns=None, **policy):
    spec = {"mlPolicy": {"numNodes": 1} | policy, "template": {"spec": {"replicatedJobs": list(steps)}}}
    return custom("trainer.kubeflow.org/v1alpha1", f"{'Cluster' * (not ns)}TrainingRuntime", "rt", spec, ns=ns)


def made_by_train_job(item):
    name = item["metadata"]["name"]
    owner = {"kind": "TrainJob", "name": name, "uid": f"uid-{name}-train", "controller": True}
    item["metadata"]["ownerReferences"] = [owner]
    return item


def spark_application(name, executor=None, status=None, **spec):
    ours = {"schedulerName": "gangline"}
    executor = ours | {"gpu": {"name": GPU, "quantity": 1}} | (executor or {})
    spec = {"driver": ours, "executor": executor} | spec
    return custom("sparkoperator.k8s.io/v1beta2", "SparkApplication", name, spec, status=status or {})


def spark_pod(name, index=None, **fields):
    """The driver, or the executor with this index."""
    labels = {"sparkoperator.k8s.io/app-name": name, "spark-role": "driver" if index is None else "executor"}
    if index is None:
        return pod(f"{name}-driver", labels=labels, owner=("SparkApplication", name), **fields)
    made = pod(f"{name}-exec-{index}", gpu=1, labels=labels, owner=("Pod", f"{name}-driver"), **fields)
    made["metadata"]["ownerReferences"][0]["uid"] = f"uid-default-{name}-driver"
    return made


def in_kueue_group(name, size, members, place="labels"):
    for each in members:
        each["metadata"][place]["kueue.x-k8s.io/pod-group-name"] = name
    return annotated(members, **{"kueue.x-k8s.io/pod-group-total-count": str(size)})
