"""Pods into gangs. It gives pods what their owners and PodGroups say, so that the rest of the engine needs only pods.

`owners` keeps the *owner groups*, the pods that are grouped together, and has `grouper` group one again when it or an
object in the `directory` changes. `stages` adds placeholders for pods that are yet to be made, and `topology` the
constraints on the network. `queues` says which queue a pod is in, and `index` assembles the gangs.

For example, a PyTorchJob has 1 master and 3 workers. Each of its pods gets a minimum of 4. With 3 of them created the
gang is blocked, waiting for members. When the fourth arrives, all 4 become schedulable together.
"""
