"""What a pass tells an autoscaler, once it has decided who starts.

An autoscaler buys a node for each `Unschedulable` pod that does not fit, and knows nothing of gangs or queues.
`limits` works out for which waiting pods the queues' limits leave room, so that nothing is bought for the others.
With `clusterGrows`, `requests` has each gang's request for nodes: `needs` says for which members, `progress` in which
domain and for how long, and `placeholders` which pods show that. `outlook` keeps both from pass to pass, and has the
last word on the pods' reasons.

Example: a queue has a limit of 8 GPUs, no node has any, and five pods of 8 wait. Each alone is within the limit. The
first is `Unschedulable`, so one node is bought, and the other four are `OverLimit`.
"""
