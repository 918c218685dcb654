"""Filters and scorers: which nodes a pod may go to, and which it prefers.

`interface` says what a plugin is, and `registry` lists them. A new one is a file here and an entry there.

Unlike kube-scheduler's, a filter answers with a count. For example, take a pod with 2 GPUs and host port 80, and three
nodes with 8, 3 and 8 GPUs free, of which the last has that port in use. `Resources` answers `[4, 1, 4]` and `HostPorts`
`[1, 1, 0]`. The least on each node is `[1, 1, 0]`, so two such pods fit.
"""
