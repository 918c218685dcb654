"""Kubernetes objects, settings, snapshots and job histories into the model.

`sources` finds the objects in files, `kubernetes` reads them, and `dialects` and `workloads` read those of other
schedulers and of operators. `traces` reads job histories, and `snapshots` saves a cluster and opens it again.

Example: a pod has two containers that request 500m and 1 cpu, and an init container that requests 2. It is decoded as
a `wire.Pod`, and becomes a model `Pod` that needs 2000 thousandths of a cpu: the greater of 1500 and 2000.
"""
