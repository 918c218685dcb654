"""Finds nodes for the members of one gang. It knows nothing of queues or victims.

`fit` runs the filters for one shape, and `ranking` turns their answer into nodes for a batch of like pods. `search`
fits a gang's pod sets together, with `bounds` to cut it short. Under a topology constraint, `topology_search` first
tries the domains that `domain_ranking` recommends. `diagnosis` says why a gang does not fit.

Example: three nodes have 8, 6 and 3 GPUs free, and a gang has four pods of 3. The filters give room for 2, 2 and 1
such pods. The ranking fills the tightest node first: one pod on the third node, two on the second, one on the first.
"""
