"""What each queue is owed, and from whom it may take it. It works on sums, and only `capacity` reads nodes.

`tree` arranges the queues, and `usage` keeps each one's use, demand and fair share, which `fair_share` and `shares`
divide. `demand` counts each waiting gang on one GPU model. `order` says which queue has the next turn. `limits` checks
a gang against its queue's caps, `reclaim` judges a set of victims, `wait` says what a gang earns by waiting, and
`sources` says cheaply from whom at most a gang could take.

Example: 16 GPUs, and queues a and b with quotas of 4 each. a uses all 16, and b wants 12. Each gets its quota, and
the other 8 are split evenly, so both fair shares are 8. b may reclaim for a gang of 4, which is within its quota, or
for a gang of 8, which is within its fair share and leaves a at its own. It may not for a gang of 12.
"""
