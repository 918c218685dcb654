"""Dynamic Resource Allocation: a plugin with a store of its own, its filters, and a choice of devices after the pass.

`store` takes the objects. Its `catalog` sorts slices into `pools`, and knows each claim's `candidates` on each node,
once for all `like_nodes`, by `selectors` that `cel` evaluates. `allocations` has what claims hold. `pod_claims` looks a
pod's claims up, and `needs` is what the `filters` see of them. Those ask `rooms`, once for all `like_rows`, and that
asks the `allocator`; `shortages` says why it fails. `choices` picks the devices once the pass is over.

Devices are counted twice. The store adds a node's cards to its allocatable nvidia.com/gpu, and a pod's to its requests.
That count may allow too much and never too little, so quotas, packing, reservations and every bound on resources work
on it unchanged. The filters then have the exact answer.

For example, a node has two shareable cards, and a running pod has a quarter of the first. The node offers 2 GPUs, of
which that pod requests 1. A waiting pod that claims a whole card requests 1, and one that claims a half requests none:
only the filter knows that there is room for three such. At the end the first of those gets the card that is in use.
"""
