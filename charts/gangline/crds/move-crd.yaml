apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: moves.gangline.dev
spec:
  group: gangline.dev
  scope: Cluster
  names: {kind: Move, listKind: MoveList, plural: moves, singular: move}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: For, type: string, jsonPath: .spec.forGang}
        - {name: Expires, type: string, jsonPath: .spec.expires}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: Room that is held for moved pods until they come back. The scheduler makes and deletes these.
          type: object
          required: [spec]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              required: [time, expires, pods]
              properties:
                forGang: {type: string, description: The gang that the pods make room for.}
                time: {type: string, format: date-time, description: Pods made since then are their replacements.}
                expires: {type: string, format: date-time, description: When the room is no longer held.}
                pods:
                  type: array
                  items:
                    type: object
                    required: [namespace, name, controllerUid, queue, requests, nodeName]
                    properties:
                      namespace: {type: string}
                      name: {type: string}
                      controllerUid: {type: string}
                      gang: {type: string}
                      queue: {type: string}
                      priority: {type: integer, format: int32}
                      requests: {type: object, additionalProperties: {type: string}}
                      nodeName: {type: string, description: Where its room is held.}
