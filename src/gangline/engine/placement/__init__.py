"""Finds nodes for the members of one gang.

`offer` asks the rules about a shape, `ranking` turns the answer into nodes for a batch of like pods, and `search`
fits a gang's shapes together, keeping its `progress`, with `bounds` to cut it short. Under a topology, `siting`
first tries the `sites` that sums over all `domains` recommend.
"""
