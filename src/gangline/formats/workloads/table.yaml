# Which pods are one gang, and how many of them must start together. docs/reference/workload-rows.md describes the fields.
- name: Kubeflow job
  pods: [training.kubeflow.org/job-name]
  owner: labels['training.kubeflow.org/job-name']
  role: first(labels['training.kubeflow.org/replica-type'], labels['training.kubeflow.org/job-role'])
  kinds:
    - {kind: PyTorchJob, apiVersion: kubeflow.org/v1, plural: pytorchjobs}
    - {kind: TFJob, apiVersion: kubeflow.org/v1, plural: tfjobs}
    - {kind: XGBoostJob, apiVersion: kubeflow.org/v1, plural: xgboostjobs}
    - {kind: PaddleJob, apiVersion: kubeflow.org/v1, plural: paddlejobs}
    - {kind: JAXJob, apiVersion: kubeflow.org/v1, plural: jaxjobs}
    - {kind: MXJob, apiVersion: kubeflow.org/v1, plural: mxjobs}
    - {kind: MPIJob, apiVersion: kubeflow.org/v2beta1, plural: mpijobs}
    - {kind: MPIJob, apiVersion: kubeflow.org/v1, plural: mpijobs}
  minimum: spec.runPolicy.schedulingPolicy.minAvailable
  queue: spec.runPolicy.schedulingPolicy.queue
  priorityClass: spec.runPolicy.schedulingPolicy.priorityClass
  suspended: spec.runPolicy.suspend
  finished: first(status.completionTime, ended) if ended else None
  active: sum(each(status.replicaStatuses, 'active'))
  restarting: since(status.conditions, 'Restarting')
  let:
    ended: since(status.conditions, 'Succeeded', 'Failed')
    roles: >-
      first(spec.pytorchReplicaSpecs, spec.tfReplicaSpecs, spec.xgbReplicaSpecs, spec.paddleReplicaSpecs,
            spec.jaxReplicaSpecs, spec.mxReplicaSpecs, spec.mpiReplicaSpecs)
    masters: first(roles.Master.replicas, 1) if roles.Master else 0
    elastic: first(spec.elasticPolicy.minReplicas, spec.elasticPolicy.maxReplicas)
  parts:
    - each: roles
      role: key
      count: first(it.replicas, 0 if kind == 'MPIJob' and role == 'worker' else 1)
      # The PodGroup that the operator makes for Volcano counts every replica.
      minimum: >-
        max(elastic - masters, 0) if role == 'worker' and elastic and it.template.spec.schedulerName != 'volcano'
        else count
      hostsRendezvous: >-
        role == 'worker' and (
          not spec.elasticPolicy.rdzvHost if spec.elasticPolicy
          else not first(roles.Master, roles.Chief, roles.Launcher, roles.Scheduler))
      template: it.template
      afterReady: "'worker' if role == 'launcher' and spec.launcherCreationPolicy == 'WaitForWorkersReady' else None"
  eviction:
    # The operator lists pods by this label. Without replica-type it would miss that they have gone.
    removeLabels: [training.kubeflow.org/operator-name]
    suspend: {fields: [spec.runPolicy.suspend]}
  labels:
    training.kubeflow.org/job-name: name
    training.kubeflow.org/replica-type: role
    training.kubeflow.org/replica-index: index

- name: JobSet
  pods: [jobset.sigs.k8s.io/jobset-uid, jobset.sigs.k8s.io/jobset-name]
  owner: first(labels['jobset.sigs.k8s.io/jobset-name'], labels['jobset.sigs.k8s.io/jobset-uid'])
  runBy: [jobset.sigs.k8s.io/jobset-uid, jobset.sigs.k8s.io/restart-attempt]
  attempt: labels['jobset.sigs.k8s.io/restart-attempt']
  role: labels['jobset.sigs.k8s.io/replicatedjob-name']
  kinds:
    - {kind: JobSet, apiVersion: jobset.x-k8s.io/v1alpha2, plural: jobsets}
    - {kind: TrainJob, apiVersion: trainer.kubeflow.org/v1alpha1, plural: trainjobs}
  # No pod names a TrainJob, which has no parts. It is found as its JobSet's controller.
  called: None if kind == 'TrainJob' else metadata.name
  suspended: spec.suspend
  finished: since(status.conditions, 'Completed', 'Complete', 'Failed')
  restarts: status.restarts
  restarting: status.restarts
  parts:
    - each: spec.replicatedJobs
      let:
        job: it.template.spec
        perJob: min(first(job.parallelism, 1), first(job.completions, job.parallelism, 1))
        isExclusive: >-
          first(it.template.metadata.annotations['alpha.jobset.sigs.k8s.io/exclusive-topology'],
                metadata.annotations['alpha.jobset.sigs.k8s.io/exclusive-topology'])
          and not metadata.annotations['alpha.jobset.sigs.k8s.io/node-selector']
      role: it.name
      count: first(it.replicas, 1) * perJob
      template: job.template
      afterReady: >-
        pick(it.dependsOn, 'status', 'Ready', 'name')
        + ([previous] if spec.startupPolicy.startupPolicyOrder == 'InOrder' else [])
      afterComplete: pick(it.dependsOn, 'status', 'Complete', 'name')
      followers: max(perJob - 1, 0) if isExclusive else 0
      done: sum(pick(status.replicatedJobsStatus, 'name', it.name, 'succeeded')) * perJob
  labels:
    jobset.sigs.k8s.io/jobset-name: name
    jobset.sigs.k8s.io/replicatedjob-name: role

- name: LeaderWorkerSet
  pods: [leaderworkerset.sigs.k8s.io/group-key]
  owner: labels['leaderworkerset.sigs.k8s.io/name']
  gang: >-
    f"{labels['leaderworkerset.sigs.k8s.io/name']}-{labels['leaderworkerset.sigs.k8s.io/group-index']}"
    if labels['leaderworkerset.sigs.k8s.io/name'] else labels['leaderworkerset.sigs.k8s.io/group-key']
  runBy: [leaderworkerset.sigs.k8s.io/group-key, leaderworkerset.sigs.k8s.io/template-revision-hash]
  role: "'leader' if labels['leaderworkerset.sigs.k8s.io/worker-index'] == 0 else 'worker'"
  parent: "None if labels['leaderworkerset.sigs.k8s.io/worker-index'] == 0 else 'leader'"
  size: annotations['leaderworkerset.sigs.k8s.io/size']
  kinds:
    - {kind: LeaderWorkerSet, apiVersion: leaderworkerset.x-k8s.io/v1, plural: leaderworkersets}
  gangs: first(spec.replicas, 1)
  # It has this condition only once it has been available.
  restarting: pick(status.conditions, 'type', 'Available', 'status')
  let:
    group: spec.leaderWorkerTemplate
    isExclusive: metadata.annotations['leaderworkerset.sigs.k8s.io/exclusive-topology']
  parts:
    - role: "'leader'"
      template: first(group.leaderTemplate, group.workerTemplate)
    - role: "'worker'"
      count: first(group.size, 1) - 1
      template: group.workerTemplate
      afterReady: "'leader' if spec.startupPolicy == 'LeaderReady' or isExclusive else None"
      near: isExclusive
  eviction:
    # Otherwise the leader's StatefulSet outlives it, and makes workers again.
    propagationPolicy: Foreground
  labels:
    leaderworkerset.sigs.k8s.io/name: name
    leaderworkerset.sigs.k8s.io/group-index: gang
    leaderworkerset.sigs.k8s.io/group-key: f"{name}-{gang}"
    leaderworkerset.sigs.k8s.io/worker-index: 0 if role == 'leader' else index + 1

- name: RayCluster
  pods: ["ray.io/cluster, ray.io/node-type in (head, worker)"]
  owner: labels['ray.io/cluster']
  role: "'headgroup' if labels['ray.io/node-type'] == 'head' else labels['ray.io/group']"
  bundle: labels['ray.io/worker-group-replica-name']
  kinds:
    - {kind: RayCluster, apiVersion: ray.io/v1, plural: rayclusters}
    - {kind: RayJob, apiVersion: ray.io/v1, plural: rayjobs}
    - {kind: RayService, apiVersion: ray.io/v1, plural: rayservices}
  called: >-
    first(status.rayClusterName, status.activeServiceStatus.rayClusterName,
          status.pendingServiceStatus.rayClusterName, metadata.name)
  suspended: spec.suspend or cluster.suspend  # Kueue holds a RayService by the second
  finished: >-
    first(status.endTime, True)
    if status.jobDeploymentStatus == 'Complete' or status.jobDeploymentStatus == 'Failed' else None
  # A RayJob with deletionRules cannot be suspended, so losing its head costs it a retry.
  comesBack: >-
    not spec.deletionStrategy.deletionRules or max(first(spec.backoffLimit, 0) - first(status.failed, 0), 0)
  active: 1 + status.availableWorkerReplicas if status.availableWorkerReplicas else 0
  let:
    cluster: spec.rayClusterSpec if kind == 'RayJob' else spec.rayClusterConfig if kind == 'RayService' else spec
  parts:
    - role: "'headgroup'"
      count: 1 if cluster else 0
      template: cluster.headGroupSpec.template
    - each: cluster.workerGroupSpecs
      let:
        hosts: 0 if it.suspend else first(it.numOfHosts, 1)
        least: first(it.minReplicas, 0)
        # KAI's pod-grouper takes any minReplicas above 0, with or without autoscaling.
        isElastic: least if it.template.spec.schedulerName == 'kai-scheduler' else cluster.enableInTreeAutoscaling
      role: it.groupName
      count: min(max(first(it.replicas, 0), least), first(it.maxReplicas, 2147483647)) * hosts
      minimum: least * hosts if isElastic else count
      keeps: least * hosts
      template: it.template
      bundle: hosts
  eviction:
    suspend:
      kinds: [RayJob]
      # KubeRay fails a RayJob that is suspended without the second field, or with clusterSelector or deletionRules.
      fields: [spec.suspend, spec.shutdownAfterJobFinishes]
      when: >-
        (status.jobDeploymentStatus == 'Running' or status.jobDeploymentStatus == 'Initializing')
        and not spec.clusterSelector and not spec.deletionStrategy.deletionRules
  labels:
    ray.io/cluster: name
    ray.io/group: role
    ray.io/node-type: "'head' if role == 'headgroup' else 'worker'"

- name: SparkApplication
  pods: ["sparkoperator.k8s.io/app-name, spark-role in (driver, executor)"]
  owner: labels['sparkoperator.k8s.io/app-name']
  runBy: [sparkoperator.k8s.io/submission-id]
  role: labels['spark-role']
  kinds:
    - {kind: SparkApplication, apiVersion: sparkoperator.k8s.io/v1beta2, plural: sparkapplications}
  queue: spec.batchSchedulerOptions.queue
  priorityClass: spec.batchSchedulerOptions.priorityClassName
  suspended: spec.suspend
  finished: first(status.terminationTime, True) if state == 'COMPLETED' or state == 'FAILED' else None
  let:
    state: status.applicationState.state
    conf: spec.sparkConf
    isDynamic: spec.dynamicAllocation.enabled or lower(conf['spark.dynamicAllocation.enabled']) == 'true'
  parts:
    - role: "'driver'"
      count: 0 if spec.mode == 'client' else 1
      template: spec.driver.template
    - role: "'executor'"
      # Spark gives back the executors above minExecutors when they idle, so no room is held for those.
      count: >-
        first(spec.dynamicAllocation.minExecutors, conf['spark.dynamicAllocation.minExecutors'], 0) if isDynamic
        else first(spec.executor.instances, conf['spark.executor.instances'], 1)
      template: spec.executor.template
      afterReady: None if spec.mode == 'client' else 'driver'
  eviction:
    # As the operator marks an application whose spec was edited. `suspend` is in 2.4 and later only, and each resume
    # spends one of onFailureRetries.
    restart:
      status: {applicationState: {state: INVALIDATING}, driverInfo: {}}  # the schema requires the second
      # Once its driver has ended, this would run it again. In client mode the driver is no pod, and goes on.
      when: >-
        not spec.suspend and spec.mode != 'client'
        and status.applicationState.state != 'SUCCEEDING' and status.applicationState.state != 'FAILING'
        and status.applicationState.state != 'COMPLETED' and status.applicationState.state != 'FAILED'
  labels:
    sparkoperator.k8s.io/app-name: name
    spark-role: role

# Its pods link to a PodGroup, which comes first. The row tells whose that group is, and what pods it will have.
- name: Volcano Job
  pods: [volcano.sh/job-name]
  owner: labels['volcano.sh/job-name']
  role: labels['volcano.sh/task-spec']
  kinds:
    - {kind: Job, apiVersion: batch.volcano.sh/v1alpha1, plural: jobs}
  minimum: spec.minAvailable
  queue: spec.queue
  priorityClass: spec.priorityClassName
  scheduler: first(spec.schedulerName, 'volcano')
  suspended: phase == 'Aborting' or phase == 'Aborted'
  finished: >-
    first(status.state.lastTransitionTime, True)
    if phase == 'Completing' or phase == 'Completed' or phase == 'Terminating' or phase == 'Terminated'
    or phase == 'Failed' else None
  active: status.running
  restarting: status.retryCount
  let:
    phase: status.state.phase
  parts:
    - each: spec.tasks
      role: first(it.name, f"default{key}")
      count: first(it.replicas, 0)
      minimum: >-
        first(it.minAvailable,
              first(it.partitionPolicy.minPartitions, 0) * first(it.partitionPolicy.partitionSize, 0)
              if it.partitionPolicy else count)
      template: it.template
      afterReady: it.dependsOn.name
  eviction:
    # As the controller marks the pods that it restarts itself, so that no policy reacts to them.
    addAnnotations: {volcano.sh/controller-out-of-sync: "true"}
  labels:
    volcano.sh/job-name: name
    volcano.sh/task-spec: role
