apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: enforcedends.gangline.dev
spec:
  group: gangline.dev
  scope: Cluster
  names: {kind: EnforcedEnd, listKind: EnforcedEndList, plural: enforcedends, singular: enforcedend}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Gang, type: string, jsonPath: .spec.gang}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: >-
            A gang that is evicted as OutOfTime, until the pods that are made in its place have been held back.
            The scheduler makes and deletes these.
          type: object
          required: [spec]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              required: [schedulerName, members]
              properties:
                gang: {type: string}
                schedulerName: {type: string, description: That of its pods. Only that scheduler deletes this.}
                members:
                  description: Its running and waiting pods. Each holds back one new pod of its owner.
                  type: array
                  items:
                    type: object
                    required: [podUids]
                    properties:
                      ownerUid: {type: string}
                      podUids: {type: array, items: {type: string}}
