"""Finds whom to evict for a gang. It works as kube-scheduler's preemption does, but for a whole gang at once.

`candidates` keeps who is on each node, as `gang_victims` makes them, and `victim_table` has them as columns.

1. `possible` rules out, all at once, the victims that the gang has no right to. `precheck` sums the others, and
   refuses the hopeless.
2. `cost_bounds` gives each node a lower bound on the cost of evicting there, and `node_order` visits them in that
   order.
3. `node_victims` finds the cheapest victims that make room for one pod on a node. `victim_set` has the cost, and asks
   the gang's `VictimPolicy` whether the set is allowed.
4. `search` takes the cheapest node, removes its victims from the later view and places pods there, until the gang
   fits. Under a topology constraint, `domain_costs` picks the domain first. `cap_victims` adds those that a
   limit or a reserve needs.
5. `reprieve` puts back every victim that the gang turns out not to need. Only then is the policy asked for the last
   time, so that no pod is evicted merely to bring a queue under its quota.

`evictions` keeps the pass's evictions, each with its `grounds`, `later_reprieves` looks at them again, and
`denials` explains why there are none. `refusals` keeps what the precheck has refused, until `gains` shows a node that
could be of use.

Example: a pod needs 8 GPUs. On n1 a job of 8 has run for 10 hours; on n2 two jobs of 4 have run for 1 hour each. All
may be reclaimed. n1 costs 80 GPU-hours and n2 costs 8, so the two jobs on n2 are evicted.
"""
