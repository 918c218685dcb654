"""The columns and indexes that the cluster state keeps, and that plugins read.

`nodes` has the nodes as rows, `view` what the pods occupy on them, `taints` what each toleration lets through, and
`terms` which pods each selector picks. `summands` splits selectors so that jobs share the parts that pick many.

For example, with two nodes of 8 GPUs in rows 0 and 1, adding a 2-GPU footprint with the counts `{1: 3}` puts three such
pods on the second. `view.free("nvidia.com/gpu")` then begins `[8, 2]`, and one division of that by 2 says how many more
each node takes: 4 and 1.
"""
