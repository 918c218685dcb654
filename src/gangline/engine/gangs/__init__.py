"""Gives pods what their owners and groups say of them, so that the rest of the engine need know only pods.

`families` keeps the pods that are cast together, and casts them again when they or their `directory` change.
`cast` makes a family into gangs, with `stages` for the pods that are yet to be made and `bonds` for their topology.
`queue_sources` merges other schedulers' queues with ours.
"""
