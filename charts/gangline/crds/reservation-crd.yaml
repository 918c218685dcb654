apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: reservations.gangline.dev
spec:
  group: gangline.dev
  scope: Cluster
  names: {kind: Reservation, listKind: ReservationList, plural: reservations, singular: reservation, shortNames: [glr]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Start, type: string, jsonPath: .spec.start}
        - {name: End, type: string, jsonPath: .spec.end}
        - {name: Queues, type: string, jsonPath: .spec.queues}
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: Met, type: boolean, jsonPath: .status.met}
        - {name: GPUs, type: integer, jsonPath: .status.gpus}
        - {name: In-Use, type: integer, jsonPath: .status.gpusInUse}
        - {name: Still-Running, type: integer, jsonPath: .status.stillRunningGpus, priority: 1}
        - {name: Problem, type: string, jsonPath: ".status.problems[0]", priority: 1}
      schema:
        openAPIV3Schema:
          description: Nodes that are set aside from one time to another, for some queues or for maintenance.
          type: object
          required: [spec]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              required: [start, end]
              x-kubernetes-validations:
                - {rule: self.start < self.end, message: end must be after start}
              properties:
                start: {type: string, format: date-time}
                end: {type: string, format: date-time}
                nodeSelector:
                  description: The labels of the nodes that it may take. The default is all nodes.
                  type: object
                  additionalProperties: {type: string}
                gpus:
                  description: It takes whole nodes that add up to this. The default is all that are selected.
                  type: integer
                  minimum: 1
                  maximum: 1000000000
                queues:
                  description: Who may use the nodes, with the queues below them. With none, it is maintenance.
                  type: array
                  items: {type: string, minLength: 1}
                  x-kubernetes-list-type: set
            status:
              description: Written by the scheduler.
              type: object
              properties:
                phase: {type: string, description: "Upcoming, Active or Ended."}
                met: {type: boolean, description: "Whether all that it asks for will be there, as things stand."}
                nodes:
                  description: Its nodes. The scheduler keeps to these, and replaces one that fails.
                  type: array
                  items: {type: string}
                gpus: {type: integer, description: On those of its nodes that have not failed.}
                gpusInUse: {type: integer, description: By its own queues.}
                stillRunningGpus: {type: integer, description: "Of all such work, listed or not."}
                stillRunning:
                  description: Others' work on its nodes that is not declared to end by its start. At most 100 are listed.
                  type: array
                  items:
                    type: object
                    properties:
                      queue: {type: string}
                      pods: {type: integer}
                      gpus: {type: integer}
                      endsAt: {type: string}
                      evictable: {type: boolean}
                problems: {type: array, items: {type: string}}
