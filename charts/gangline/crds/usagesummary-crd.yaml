apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: usagesummaries.gangline.dev
spec:
  group: gangline.dev
  scope: Cluster
  names: {kind: UsageSummary, listKind: UsageSummaryList, plural: usagesummaries, singular: usagesummary}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          description: What the scheduler has learnt from finished gangs. Deleting it loses only its guesses.
          type: object
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              properties:
                runtimes:
                  type: array
                  items:
                    type: object
                    required: [seconds]
                    properties:
                      user: {type: string, description: The default is anyone.}
                      gpus: {type: integer, minimum: 0, description: The default is any number above 0.}
                      seconds: {type: number, minimum: 1, maximum: 1000000000000}
                      longestSeconds: {type: number, minimum: 1, maximum: 1000000000000, description: Of the last few.}
                recentUse:
                  type: array
                  items:
                    type: object
                    required: [queue, user, gpuSeconds, time, lastSubmitted, lastStarted]
                    properties:
                      queue: {type: string}
                      user: {type: string}
                      gpuSeconds: {type: number, minimum: 0, description: As of `time`. It halves each day.}
                      time: {type: string, format: date-time}
                      lastSubmitted: {type: string, format: date-time, description: Of the gang that started last.}
                      lastStarted: {type: string, format: date-time}
