apiVersion: gangline.dev/v1alpha1
kind: Reservation
metadata: {name: monday}
spec: {start: "2026-06-08T09:00:00Z", end: "2026-06-09T09:00:00Z", gpus: 16, queues: [launch]}
---
apiVersion: gangline.dev/v1alpha1
kind: Reservation
metadata: {name: rack-7}
spec: {start: "2026-06-05T08:00:00Z", end: "2026-06-05T18:00:00Z", nodeSelector: {rack: r7}}
