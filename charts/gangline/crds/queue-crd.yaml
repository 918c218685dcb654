apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: queues.gangline.dev
spec:
  group: gangline.dev
  scope: Cluster
  names: {kind: Queue, listKind: QueueList, plural: queues, singular: queue, shortNames: [glq]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Parent, type: string, jsonPath: .spec.parent}
        - {name: State, type: string, jsonPath: .status.state}
        - {name: Quota, type: string, jsonPath: .status.summary.quota}
        - {name: Share, type: string, jsonPath: .status.summary.fairShare}
        - {name: Use, type: string, jsonPath: .status.summary.use}
        - {name: Waiting, type: integer, jsonPath: .status.waitingPods}
        - {name: Demand, type: string, jsonPath: .status.summary.demand, priority: 1}
        - {name: Limit, type: string, jsonPath: .spec.limit, priority: 1}
        - {name: Weight, type: integer, jsonPath: .spec.weight, priority: 1}
        - {name: Priority, type: integer, jsonPath: .spec.priority, priority: 1}
        - {name: Problem, type: string, jsonPath: ".status.problems[0]", priority: 1}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: A share of the cluster, for the pods that name it with the label gangline.dev/queue.
          type: object
          x-kubernetes-validations:
            - rule: "!has(self.spec) || !has(self.spec.parent) || self.spec.parent != self.metadata.name"
              message: a queue cannot be its own parent
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata:
              type: object
              properties:
                name: {type: string, maxLength: 63}  # pods name it in a label
            spec:
              type: object
              default: {}
              properties:
                parent: {type: string, maxLength: 63, description: The queue above it. Only leaves take work.}
                quota:
                  description: Its own when it wants it, and lent when it does not.
                  type: object
                  additionalProperties: &quantity
                    x-kubernetes-int-or-string: true
                    anyOf: [{type: integer}, {type: string}]
                    minimum: 0
                    pattern: '^\+?([0-9]{1,40}(\.[0-9]{0,40})?|\.[0-9]{1,40})([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,3})?$'
                limit:
                  description: A hard cap. A resource that is left out has none.
                  type: object
                  additionalProperties: *quantity
                reserve:
                  description: The part of its quota that is never lent.
                  type: object
                  additionalProperties: *quantity
                weight: {type: integer, minimum: 0, maximum: 1000000, default: 1, description: Its part of the surplus.}
                priority: {type: integer, format: int32, default: 0, description: Higher tiers get the surplus first.}
                reclaimable: {type: boolean, default: true, description: Whether other queues may evict its work.}
                minRuntime:
                  description: Younger gangs are not evicted. The default is the parent's, else 0.
                  type: string
                  pattern: &duration '^(0|([0-9]{1,12}(\.[0-9]{1,12})?(ms|s|m|h|d))+)$'
                repairTimeout:
                  description: How long a gang below its minimum keeps its nodes. The default is the parent's, else 5m.
                  type: string
                  pattern: *duration
                patience:
                  description: How long its gangs wait for cheap victims. The default is the parent's, else reclaimPatience.
                  type: string
                  pattern: *duration
                maxGracePeriod:
                  description: The most that its evicted pods get to stop. The default is the parent's, else what they ask.
                  type: string
                  pattern: *duration
                userLimit:
                  description: A hard cap for each user in each leaf. The default is the parent's.
                  type: object
                  additionalProperties: *quantity
                defaultRuntime:
                  description: For pods that declare none. The default is the parent's, else maxRuntime; 0 is none.
                  type: string
                  pattern: *duration
                maxRuntime:
                  description: A pod that declares more does not start. The default is the parent's; 0 is none.
                  type: string
                  pattern: *duration
                enforceRuntime:
                  description: Whether a gang past its runtime is evicted for good. The default is the parent's, else false.
                  type: boolean
                movable:
                  description: Whether its running work may be moved to gather scattered room. The default is the parent's, else false.
                  type: boolean
                namespaces:
                  description: Who may submit. The default is all.
                  type: array
                  items: {type: string}
                  x-kubernetes-list-type: set
                suspend: {type: boolean, description: Start nothing new here or below.}
            status:
              description: Written by the scheduler. The amounts cover the queues below it too.
              type: object
              properties:
                state: {type: string, description: "Open, Suspended or OutOfService."}
                scheduler: {type: string, description: The scheduler names of the instance that wrote this.}
                waitingPods: {type: integer}
                use: &amounts {type: object, additionalProperties: {type: string}}
                fairShare: *amounts
                demand: *amounts
                summary: {type: object, additionalProperties: {type: string}, description: The same in a line each.}
                problems: {type: array, items: {type: string}}
