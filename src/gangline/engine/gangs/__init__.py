"""Pods into gangs. It gives pods what their owners and PodGroups say, so that the rest of the engine needs only pods.

`owners` keeps the *owner groups*, the pods that are grouped together, and has `grouper` group one again when it, an
object in the `directory` or its `surroundings` change. Each step of that has a module:

1. `group_links`, `runs` and `owner_group` settle who the members are, and find their owners.
2. `sizing` gives the minimum, with placeholders for later `stages`, and `growth` lowers it to what the gang started
   with.
3. `replacements` holds the room of lost members, and `structure` marks essential members and subgroups.
4. `owner_policy` adds the queue, priority and protection, and `topology` the constraints on the network.

`index` then keeps the gangs, which `assembly` makes of the pods; `minimums` says what each lacks, and `queues` where it
is.

For example, a PyTorchJob has 1 master and 3 workers. Each of its pods gets a minimum of 4. With 3 of them created the
gang is blocked, waiting for members. When the fourth arrives, all 4 become schedulable together.
"""
