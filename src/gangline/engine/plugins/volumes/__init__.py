"""Volumes: a plugin with a store of its own, its filters, and a choice of volumes at the end of the pass.

`store` takes the objects, and keeps `claims`, `supply` and `attachments`. The filters see a pod as its `mounts`. Those
in `locations` say where its volumes can be had, those in `sharing` what pods take from each other, and `binding`
whether enough `free_volumes` are left. `choices` picks the volumes once the pass is over.

For example, a node has free local volumes of 10, 10 and 50 GiB, and each pod of a gang claims 10 GiB. The node has room
for 3 of them. If a pod that claims 40 GiB is placed there first, it has room for 2. Only at the end does that pod get
the 50 GiB volume by name, and the plan a prebind for each of the three claims.
"""
