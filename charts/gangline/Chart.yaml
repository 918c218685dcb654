apiVersion: v2
name: gangline
description: A Kubernetes scheduler for shared GPU clusters, on which whole jobs start together.
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"  # ValidatingAdmissionPolicy v1
keywords: [scheduler, gang-scheduling, gpu]
