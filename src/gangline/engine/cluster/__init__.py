"""What the engine knows of the cluster between passes, and the undo log through which a pass changes it.

`state` stores the objects and keeps two views of the nodes. `shapes` reduces each pod to what the plugins read, and
`request` each waiting gang to what the searches read. `transaction` applies tentative placements and takes them back.
`running`, `forecast` and `reserved` serve reservations, and `learnt` and `users` the order.

Example: a node has 8 GPUs, with one pod of 4 running and one of 2 terminating. The now view has 2 GPUs free, and the
later view 6. A pod of 4 cannot be bound there. It can be nominated, which leaves 2 free in both views.
"""
